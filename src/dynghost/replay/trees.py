"""Tensors within tuples, lists and dataclasses. A dataclass without `==` counts as one leaf."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

_WRITING = {"__setitem__", "__iand__", "__ior__", "__ixor__"}
"""These change their first operand, as do all whose names end in a single underscore."""


def leaves(tree: Any) -> list[Any]:
    """All its parts in turn.

    >>> leaves((1, [2, (3, None)]))
    [1, 2, 3, None]
    """
    found, waiting = [], [tree]
    while waiting:
        if isinstance(part := waiting.pop(), tuple | list):
            waiting += part[::-1]
        elif names := _fields(part):
            waiting += [getattr(part, name) for name in names[::-1]]
        else:
            found.append(part)
    return found


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def written(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """The tensors that PyTorch's operation of this name writes into."""
    in_place = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    return tensors(args[0] if in_place else kwargs.get("out"))


def mapped(tree: Any, change: Callable[[Any], Any], kind: type = Tensor) -> Any:
    """A tree like it, with `change` made to each leaf of that `kind`."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([mapped(part, change, kind) for part in tree])
    if names := _fields(tree):
        return type(tree)(*(mapped(getattr(tree, name), change, kind) for name in names))
    return tree


def _fields(part: Any) -> tuple[str, ...]:
    kind: Any = type(part)
    compares = hasattr(kind, "__dataclass_fields__") and kind.__eq__ is not object.__eq__
    return tuple(kind.__dataclass_fields__) if compares else ()
