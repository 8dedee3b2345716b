"""From the name or path of a source to its scenes."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from dynghost.errors import InputError
from dynghost.files.access import PathLike
from dynghost.scenes.base import Scenes, Staging
from dynghost.scenes.footage import Footage, list_pictures
from dynghost.scenes.mixed import open_mixed
from dynghost.scenes.mnist import MovingDigits
from dynghost.scenes.shapes import Shapes


def open_scenes(
    source: PathLike, staging: Staging, data: PathLike | None = None, limit: int | None = None
) -> Scenes:
    """`data` is the root of the data sets, or one set's folder. `limit`: frames read of a clip."""
    if isinstance(source, str) and source.lower() in SOURCES:
        return SOURCES[source.lower()](staging, None if data is None else Path(data))
    path = Path(source)
    if path.is_dir():
        return _folder(staging, path, limit)
    if not path.exists():
        raise InputError(
            f"{os.fspath(source)}: no such file, folder or scene source; "
            f"give a path or one of {', '.join(SOURCES)}"
        )
    return Footage(staging, [path], shared=True, limit=limit)


def _folder(staging: Staging, folder: Path, limit: int | None = None) -> Scenes:
    """`train` and `test` folders are honoured. Every tenth training file is for validation."""
    part = folder / ("test" if staging.split == "test" else "train")
    folder = part if part.is_dir() else folder
    files = list_pictures(folder)
    shared = len(files) < 10
    if not shared and staging.split != "test":
        validating = staging.split == "validation"
        files = [file for i, file in enumerate(files) if (i % 10 == 9) == validating]
    return Footage(staging, files, shared=shared, limit=limit)


def _kvasir(staging: Staging, data: Path | None) -> Scenes:
    if data is None or not data.is_dir():
        raise InputError(
            f"{data or 'kvasir'}: Kvasir-SEG is not here; get it from "
            "https://datasets.simula.no/kvasir-seg/ and pass its folder as --data"
        )
    places = (data / "kvasir", data / "Kvasir-SEG" / "images", data / "images", data)
    return _folder(staging, next(place for place in places if place.is_dir()))


SOURCES: Mapping[str, Callable[[Staging, Path | None], Scenes]] = {
    "mnist": MovingDigits,
    "kvasir": _kvasir,
    "mixed": open_mixed,
    "shapes": lambda staging, data: Shapes(staging),
}
