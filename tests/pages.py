"""Reading the report and the live page in a browser."""

import base64
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

NAME = "<img src=x onerror=alert(1)>&'{{7}}.h5"
SCREENS = (1366, 650), (390, 720)
expect.set_options(timeout=30_000)


def painted(page, figure):
    """The colours (H, W, 3) of a picture."""
    address = page.locator(f"{figure} canvas").evaluate("(canvas) => canvas.toDataURL()")
    with Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))) as image:
        return np.asarray(image.convert("RGB"))


def in_view(page, *selectors):
    """The boxes of these parts, which must lie wholly in a window that doesn't scroll sideways."""
    width, height = page.viewport_size["width"], page.viewport_size["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = [page.locator(selector).bounding_box() for selector in selectors]
    for selector, box in zip(selectors, boxes, strict=True):
        assert 0 <= box["x"] <= width - box["width"], selector
        assert 0 <= box["y"] <= height - box["height"], selector
    return boxes
