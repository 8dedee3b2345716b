"""The scene of `dynghost demo`: detail that stands still, and something that moves before it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dynghost.files.arrays import Array

_SIDE = 512


def pendulum(frames: int, size: int) -> Array:
    """One swing to and fro, before a brick wall with a sign: (frames, size, size), in [0, 1]."""
    rng, wall = np.random.default_rng(0), Image.new("L", (_SIDE, _SIDE), 25)
    pen = ImageDraw.Draw(wall)
    for row, top in enumerate(range(-16, _SIDE, 46)):
        for left in range(-45 * (row % 2) - 20, _SIDE, 90):
            pen.rectangle((left, top, left + 79, top + 35), int(rng.integers(70, 150)))
    pen.rounded_rectangle((60, 50, 452, 180), 14, 210)
    pen.text((256, 115), "GHOST", 15, ImageFont.load_default(100), "mm", stroke_width=2)
    video = []
    for phase in np.linspace(0, 2 * np.pi, frames, endpoint=False):
        picture, angle = wall.copy(), 0.55 * np.sin(phase)
        x, y = 256 + 225 * np.sin(angle), 180 + 225 * np.cos(angle)
        pen = ImageDraw.Draw(picture)
        pen.line((256, 180, x, y), 235, 8)
        pen.ellipse((x - 52, y - 52, x + 52, y + 52), 250)
        video.append(np.asarray(picture.resize((size, size), Image.Resampling.BOX)))
    return np.stack(video).astype(np.float32) / 255
