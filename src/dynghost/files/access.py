"""Opening files: one-line errors on the way in, whole or nothing on the way out."""

import logging
import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dynghost.errors import InputError

PathLike = str | os.PathLike[str]


def split_variable(source: PathLike) -> tuple[Path, str | None]:
    """`file.mat:name` as the file and the name, unless a file is called just that."""
    text = os.fspath(source)
    match = re.fullmatch(r"(.+?\.\w{2,4}):(.+)", text)
    if match and not os.path.exists(text):
        return Path(match[1]), match[2]
    return Path(text), None


@contextmanager
def reading(path: Path, kind: str, check: bool = True) -> Iterator[None]:
    """Turn whatever a parser raises about `path`, a `kind` of file, into one line."""
    if check and not os.path.isfile(path):
        cause = "is a folder, not a file" if os.path.isdir(path) else "no such file"
        raise InputError(f"{path}: {cause}; check the path")
    if check and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty; save or copy it again")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{path}: no permission to read it; check its access rights") from error
    except Exception as error:  # Parsers raise every type there is on damaged bytes.
        detail = " ".join(str(error).split())[:120] or type(error).__name__
        raise InputError(
            f"{path}: cut off, damaged or not {kind} ({detail}); save or copy it again"
        ) from error


@contextmanager
def complaints(library: str) -> Iterator[None]:
    """Raise for a library that reads what it can of a cut-off file, and only logs that it did."""
    damage = []

    def listen(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.levelno >= logging.ERROR or re.search("corrupt|less data|not a multiple", text):
            damage.append(text)
        return False

    names = [name for name in logging.root.manager.loggerDict if name.startswith(library)]
    loggers = [logging.getLogger(name) for name in {library, *names}]
    for logger in loggers:
        logger.addFilter(listen)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(listen)
    if damage:
        raise ValueError("part of it is missing")


def check_version(path: Path, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path}: format version {version} is unknown to this release, which reads up to "
            f"{newest}; upgrade dynghost"
        )


def check_output(path: Path, suffixes: Collection[str], inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, an output that can't be written or would replace an input."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: unknown output format; end the name in {', '.join(suffixes)}")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if os.path.isdir(path):
        raise InputError(f"{path}: is a folder; give a file name")
    for source in inputs:
        file = split_variable(source)[0] if isinstance(source, str | os.PathLike) else None
        if file and os.path.exists(file) and os.path.exists(path) and path.samefile(file):
            raise InputError(f"{path}: is also an input and would be lost; choose another output")
    with _draft(path):
        path.exists()  # Fails for a name that the file system can't take.


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only once it is complete."""
    with _draft(path) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: can't be made a folder ({error.strerror}); choose another with -o"
        ) from error


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    # No format's suffix, so that what a killed process leaves can't pass for a result.
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.touch()
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise InputError(
            f"{path}: can't be written ({cause}); free some space or choose another place"
        ) from error
