"""How far a long computation has come, for whoever wants to show it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LISTENER: ContextVar[Callable[[float], None]] = ContextVar("listener", default=lambda done: None)


def report(done: float) -> None:
    """Tell the share of the present stage that is done, from 0 to 1."""
    _LISTENER.get()(done)


@contextmanager
def watch(listener: Callable[[float], None]) -> Iterator[None]:
    """Have the reports from within go to `listener`."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


@contextmanager
def stage(start: float, stop: float) -> Iterator[None]:
    """What is reported from within covers this part of the enclosing stage."""
    outer = _LISTENER.get()
    with watch(lambda done: outer(start + done * (stop - start))):
        yield
    outer(stop)


def each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, as equal parts of the enclosing stage."""
    results = []
    for number, item in enumerate(items):
        with stage(number / len(items), (number + 1) / len(items)):
            results.append(work(item))
    return results
