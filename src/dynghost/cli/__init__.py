"""The `dynghost` command. Each command imports what it needs, so that `--help` is quick."""

import io
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Annotated

import typer

import dynghost
from dynghost.cli.options import GroupedCommand, say
from dynghost.errors import InputError
from dynghost.startup import importing, run_process

COMMANDS = (
    "demo",
    "patterns",
    "info",
    "simulate",
    "reconstruct",
    "live",
    "plan",
    "evaluate",
    "train",
    "calibrate",
    "bench",
)
"""Each is the function of that name, in the module of that name."""


def application(names: Sequence[str] = COMMANDS) -> typer.Typer:
    """The program with these commands. Typer takes a millisecond for each of their options."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        app.command(cls=GroupedCommand)(getattr(import_module(f"dynghost.cli.{name}"), name))
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Video from the readings of one light detector. Start with: dynghost demo"""
    if version or context.invoked_subcommand is None:
        typer.echo(f"dynghost {dynghost.__version__}" if version else context.get_help())
        raise typer.Exit


def run() -> None:
    """The program itself."""
    run_process(partial(_status, sys.argv[1:]))


def main(arguments: list[str] | None = None) -> None:
    """The same within another program, which gets a `SystemExit`."""
    sys.exit(_status(sys.argv[1:] if arguments is None else arguments))


def _status(arguments: list[str]) -> int:
    # Leaving by an exception lets a half-written file be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A console may lack σ, or a file name's letters.
            stream.reconfigure(errors="backslashreplace")
    try:
        command = shlex.join(["dynghost", *arguments])
        with importing():
            app = application([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
        status = app(arguments, "dynghost", standalone_mode=False, obj=command)
    except InputError as error:
        status = _fail(str(error), 1)
    except OSError as error:
        status = _fail(f"{error.filename or 'a file'}: {error.strerror}; check the path", 1)
    except (MemoryError, RuntimeError) as error:
        # PyTorch reports it as a RuntimeError.
        if isinstance(error, RuntimeError) and not re.search(
            "allocate memory|out of memory|not enough memory", str(error)
        ):
            raise
        status = _fail("out of memory; use fewer frames, or fewer or smaller patterns", 1)
    except typer.TyperException as error:
        status = _fail(f"{error.format_message().rstrip('.')}; see --help", 2)
    return status or 0


def _fail(message: str, status: int) -> int:
    say(f"dynghost: {message}", err=True)
    return status
