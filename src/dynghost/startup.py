"""Loading libraries and leaving, which take most of a short command's time."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_own_process, _hasty = False, True


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, which would go through PyTorch's objects again and again.

    In a process of our own it never looks at them afterwards either.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _own_process:
            gc.freeze()
        if collecting:
            gc.enable()


def run_process(command: Callable[[], int]) -> None:
    """Run a command that has the process to itself, and end with the status that it gives."""
    global _own_process
    _own_process, succeeded = True, False

    @atexit.register  # The first to be registered is the last to run.
    def leave() -> None:
        """Without taking PyTorch apart. Our files are closed by now, and our threads joined."""
        if not _hasty:
            gc.unfreeze()
        elif succeeded:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)

    succeeded = not (status := _with_room(command))
    sys.exit(status)


def leave_in_order() -> None:
    """For a user's code, which may count on Python to close its files."""
    global _hasty
    _hasty = False


def _with_room(command: Callable[[], int]) -> int:
    """Run it with a megabyte of stack to spare.

    CPython keeps its frames in blocks of 16 kB. A loop whose calls cross the end of one maps and
    unmaps the next at every call, as happens 20,000 times in loading PyTorch. A frame of just
    over a megabyte gets a block of two, whose rest serves all that it calls.
    """

    def call() -> int:
        return command()

    call.__code__ = call.__code__.replace(co_stacksize=2**17)
    return call()
