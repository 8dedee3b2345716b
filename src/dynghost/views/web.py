"""What both pages share: their templates, and pictures that need no other file."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dynghost.files.arrays import Array
from dynghost.files.exports import to_grey

MAX_SIDE = 512
_PAGES = Environment(
    loader=PackageLoader("dynghost.views", "pages"), autoescape=True, undefined=StrictUndefined
)


def render(page: str, **values: Any) -> str:
    # A file's name may hold bytes that are no text.
    return _PAGES.get_template(page).render(values).encode(errors="replace").decode()


def picture(frame: Array, black: float, white: float, side: int = MAX_SIDE) -> str:
    """A data URL: exact for a small frame, whose single pixels can be seen, and else a JPEG."""
    image, buffer = Image.fromarray(to_grey(frame, black, white)), io.BytesIO()
    image.thumbnail((side, side))
    kind = "png" if image.width * image.height <= 128**2 else "jpeg"
    image.save(buffer, kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
