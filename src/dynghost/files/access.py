"""Opening files: one-line errors on the way in, whole or nothing on the way out."""

import itertools
import logging
import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dynghost.errors import InputError
from dynghost.files.measurements import may_be_measured

PathLike = str | os.PathLike[str]
STILL_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".pbm", ".webp")
TIFF_SUFFIXES = (".tif", ".tiff")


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
def overheard(library: str) -> Iterator[list[logging.LogRecord]]:
    """Collect what a library logs, in place of printing it: some only log what they can't read."""
    said: list[logging.LogRecord] = []

    def listen(record: logging.LogRecord) -> bool:
        said.extend([record] * (record.levelno >= logging.WARNING))
        return False

    names = [name for name in logging.root.manager.loggerDict if name.startswith(library)]
    loggers = [logging.getLogger(name) for name in {library, *names}]
    for logger in loggers:
        logger.addFilter(listen)
    try:
        yield said
    finally:
        for logger in loggers:
            logger.removeFilter(listen)


def check_version(path: Path, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path}: format version {version} is unknown to this release, which reads up to "
            f"{newest}; upgrade dynghost"
        )


def input_files(sources: Iterable[object]) -> list[Path]:
    """The files that these arguments name, with the pictures of a folder. Others are ignored."""
    files = []
    for source in sources:
        if isinstance(source, str | os.PathLike) and os.fspath(source):
            path = split_variable(source)[0].absolute()
            files += list_stills(path) if os.path.isdir(path) else [path] * os.path.isfile(path)
    return files


def list_stills(folder: Path) -> list[Path]:
    """The pictures in a folder, without hidden files."""
    files = (file for file in folder.iterdir() if not file.name.startswith("."))
    return [file for file in files if file.suffix.lower() in STILL_SUFFIXES + TIFF_SUFFIXES]


def check_output(path: Path, suffixes: Collection[str], inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, an output that can't be written or would replace what matters.

    Args:
        path: The output.
        suffixes: Those of the formats that can be written.
        inputs: The arguments of the job. The files that they name must not be replaced.
    """
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: unknown output format; end the name in {', '.join(suffixes)}")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if os.path.isdir(path):
        raise InputError(f"{path}: is a folder; give a file name")
    with _draft(path):
        if not path.exists():  # This fails for a name that the file system can't take.
            return
    if any(file.exists() and path.samefile(file) for file in input_files(inputs)):
        raise InputError(f"{path}: is also an input and would be lost; choose another output")
    if may_be_measured(path):
        raise InputError(
            f"{path}: may hold a measurement, which would be lost; "
            "choose another output, or delete it first"
        )


def check_new(path: Path) -> None:
    """Refuse a name that is taken, for a recording that never replaces anything."""
    if os.path.lexists(path):
        raise InputError(f"{path}: exists, and could not be measured again; choose another")


@contextmanager
def writing(path: Path, new: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only once it is complete.

    Args:
        path: The output. If it can't be replaced in the end, the file gets another name, which
            the error gives.
        new: Refuse if `path` exists by then, even if another process has only just made it.
    """
    with _draft(path) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if new:
            try:
                path.touch(exist_ok=False)  # Of two processes, only one can.
            except FileExistsError:
                check_new(path)
                raise
        elif may_be_measured(path):
            raise _kept_aside(draft, path, "may by now hold a measurement")
        try:
            draft.replace(path)
        except OSError as error:
            cause = f"can't be replaced ({error.strerror}), as when another program has it open"
            raise _kept_aside(draft, path, cause) from error
        _sync_folder(path.parent)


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


def _kept_aside(draft: Path, path: Path, cause: str) -> InputError:
    """Give a finished file a free name beside `path`, and return the error that says so."""
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    spare = next(name for name in names if not os.path.lexists(name))
    draft.rename(spare)
    return InputError(f"{path}: {cause}; the result is in {spare} instead")


def _sync_folder(folder: Path) -> None:
    """Put a new file's name on the disk. Windows and some network drives can't be asked to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
