"""Random square pictures in [0, 1], from which mixed scenes are put together."""

import math
import string
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from dynghost.patterns.grids import Shape
from dynghost.scenes.base import resize

SIDE = 192


def lighting(rng: Generator) -> Tensor:
    """Even, or falling off smoothly from 1."""
    if rng.random() < 0.4:
        return torch.ones(SIDE, SIDE)
    knots = rng.integers(2, 5)
    field = torch.from_numpy(rng.random((1, 1, knots, knots))).float()
    field = torch.nn.functional.interpolate(field, SIDE, mode="bicubic")[0, 0]
    return 1 - rng.uniform(0, 0.6) * _stretch(field)


def texture(rng: Generator, photos: Sequence[Tensor]) -> Tensor:
    """Part of a photograph, dead leaves, clouds or fringes."""
    kind = rng.random()
    if photos and kind < 0.55:
        return photograph(rng, photos)
    picture = _dead_leaves(rng) if kind < 0.85 else _clouds(rng) if kind < 0.95 else fringes(rng)
    return picture * lighting(rng)


def photograph(rng: Generator, photos: Sequence[Tensor]) -> Tensor:
    """A square from one of them, with 15 to 100% of its shorter side."""
    photo = photos[int(rng.integers(len(photos)))]
    side = max(2, round(min(photo.shape) * 0.15 ** (rng.random() ** 1.5)))
    return crop(rng, photo, side, SIDE)


def crop(rng: Generator, photo: Tensor, side: int, size: int) -> Tensor:
    """Any side×side pixels of a photograph as size×size, turned any way and with any gamma."""
    top, left = (rng.integers(max(1, n - side + 1)) for n in photo.shape)
    part = resize(photo[None, top : top + side, left : left + side].float(), (size, size))[0]
    part = part.flip([1] * (rng.random() < 0.5)).rot90(int(rng.choice([0, 0, 0, 1, 2, 3])))
    return part.clamp(min=0) ** math.exp(rng.normal(0, 0.3))


def fringes(rng: Generator, shape: Shape = (SIDE, SIDE), phases: Tensor | float = 0.0) -> Tensor:
    """Interference of two waves with a tilt and a curvature between them, or a ruled grating."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in shape), indexing="ij")
    terms = torch.stack([y, x, y * y, x * x, x * y], -1)
    weights = rng.normal(0, 15 ** rng.random(), 5) * [1, 1, *[rng.random() ** 2] * 3]
    waves = 0.5 + 0.5 * (terms @ torch.from_numpy(weights).float() + phases).cos()
    waves = waves**8 ** rng.random() ** 3
    return 1 - rng.uniform(0.3, 1) * (1 - waves)


def outline(rng: Generator) -> Tensor:
    """What an object covers: a blob, a box, a polygon, letters, a pen stroke, bars or beads."""
    image = Image.new("L", (SIDE, SIDE))
    pen, kind = ImageDraw.Draw(image), rng.integers(9)
    half = rng.uniform(0.15, 0.48, 2) * SIDE
    box = (*(SIDE / 2 - half), *(SIDE / 2 + half))
    if kind == 0:
        pen.ellipse(box, 255 if rng.random() < 0.7 else None, 255, int(rng.integers(8, 30)))
    elif kind in (1, 2):
        pen.rounded_rectangle(box, int(half.min() * rng.random() * (kind - 1)), 255)
    elif kind == 3:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 12)))
        reach = rng.uniform(0.15, 0.48, len(angles)) * SIDE
        corners = SIDE / 2 + reach * np.stack([np.cos(angles), np.sin(angles)])
        pen.polygon(corners.T.ravel().tolist(), 255)
    elif kind in (4, 5):
        text = "".join(
            rng.choice(list(string.ascii_letters + string.digits), rng.choice([1, 1, 2, 3]))
        )
        font, weight = _font(round(0.95 * SIDE / len(text) ** 0.75)), int(rng.integers(0, 7))
        pen.text((SIDE / 2, SIDE / 2), text, 255, font, "mm", stroke_width=weight)
    elif kind == 6:
        waves = rng.normal(0, 1, (2, 3)) @ np.cos(
            np.outer([1, 2, 3], np.linspace(0, rng.uniform(1.5, 4), 40)) + rng.uniform(0, 7, (3, 1))
        )
        waves -= waves.mean(1, keepdims=True)
        points = SIDE * (0.5 + 0.4 * waves / np.abs(waves).max())
        pen.line(points.T.ravel().tolist(), 255, int(rng.integers(8, 30)), "curve")
    elif kind == 7:
        edges = np.linspace(box[0], box[2], 2 * rng.integers(2, 6)).reshape(-1, 2)
        for left, right in edges:
            pen.rectangle((left, box[1], right, box[3]), 255)
    else:
        radius = rng.uniform(0.03, 0.1) * SIDE
        for centre in rng.uniform(0.1, 0.9, (rng.integers(2, 12), 2)) * SIDE:
            pen.ellipse((*(centre - radius), *(centre + radius)), 255)
    cover = _tensor(
        image.transpose(Image.Transpose.TRANSPOSE) if kind == 7 and rng.random() < 0.5 else image
    )
    return _defocus(rng, cover)


def _dead_leaves(rng: Generator) -> Tensor:
    """Discs and boxes of all sizes that hide each other, as things in real pictures do."""
    mean, contrast = rng.uniform(0.25, 0.75), rng.uniform(0.05, 0.3)
    image = Image.new("L", (SIDE, SIDE), round(255 * mean))
    pen, count, boxes = ImageDraw.Draw(image), round(5 * 60 ** rng.random()), rng.random() ** 0.5
    radii = np.minimum(0.5 / count**0.5 * (1 - rng.random(count)) ** -0.5, 0.6)
    halves = SIDE * radii[:, None] * np.exp(rng.normal(0, 0.6, (count, 2)))
    places = rng.uniform(-0.1, 1.1, (count, 2)) * SIDE
    greys = (255 * rng.normal(mean, contrast, count)).clip(0, 255).astype(int).tolist()
    corners = np.hstack([places - halves, places + halves]).tolist()
    for box, grey, square in zip(corners, greys, rng.random(count) < boxes, strict=True):
        (pen.rectangle if square else pen.ellipse)(box, grey)
    return _defocus(rng, _tensor(image))


def _clouds(rng: Generator) -> Tensor:
    frequency = torch.hypot(torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE))
    noise = torch.from_numpy(rng.standard_normal((*frequency.shape, 2), np.float32))
    spectrum = torch.view_as_complex(noise) * (frequency + 1 / SIDE) ** -rng.uniform(1.1, 3.5)
    low, high = np.sort(rng.random(2))
    return low * 0.6 + (high - low * 0.6) * _stretch(torch.fft.irfft2(spectrum))


def _defocus(rng: Generator, picture: Tensor) -> Tensor:
    if rng.random() < 0.7:
        return picture
    side = int(rng.integers(12, 64))
    return resize(resize(picture[None], (side, side)), (SIDE, SIDE))[0]


def _stretch(field: Tensor) -> Tensor:
    return (field - field.min()) / (field.max() - field.min() + 1e-12)


def _tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.asarray(image) / np.float32(255))


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
