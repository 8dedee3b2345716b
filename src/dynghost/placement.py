"""How a reconstruction runs on a GPU, with code that never names a device.

`placed` puts a method's arrays and the buckets there. Within `working_on`, whatever meets them
follows. Lists of patterns' numbers, masks and seeded draws are thus made on the CPU, where reading
them waits for no GPU, and where a seed means the same on every machine.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.backends import cuda, cudnn
from torch.overrides import TorchFunctionMode

from dynghost.devices import CPU
from dynghost.replay.trees import tensors, written

T = TypeVar("T")

_TRANSFERS = {"to", "copy_"}
_TO_NUMPY = {"numpy", "__array__"}
_TF32: tuple[str, object, list[object]] = (
    ("fp32_precision", "ieee", [cuda.matmul, cudnn.conv])
    if hasattr(cudnn, "conv")
    else ("allow_tf32", False, [cuda.matmul, cudnn])
)
"""The setting, its value for full precision, and what has it. PyTorch 2.9 renamed it, and refuses
to read the old name once a program has used the new."""


def placed(value: T, device: torch.device) -> T:
    """A copy whose tensors are on `device`, within collections, networks and our own objects.

    Parts that were shared stay so. A class can give its own way, as a method `placed(device)`.
    """
    copies: dict[int, Any] = {}

    def place(part: Any) -> Any:
        if id(part) in copies:
            return copies[id(part)]
        made = part
        if isinstance(part, Tensor):
            made = part.to(device)
        elif isinstance(part, torch.nn.Module):
            made = copy.deepcopy(part).to(device)
        elif isinstance(part, list | tuple):
            made = getattr(part, "_make", type(part))(map(place, part))
        elif isinstance(part, dict):
            made = type(part)({key: place(each) for key, each in part.items()})
        elif type(part).__module__.startswith("dynghost.") and not isinstance(part, Enum):
            if hasattr(part, "placed"):
                made = part.placed(device)
            else:
                made = copies[id(part)] = copy.copy(part)  # Its own parts may point back to it.
                vars(made).update(place(vars(part)))
        copies[id(part)] = made
        return made

    result: T = place(value)
    return result


def working_on(device: torch.device) -> AbstractContextManager[Any]:
    """Within, tensors of the CPU and of `device` can be mixed, and float32 keeps all its bits.

    For the CPU it does nothing.
    """
    return nullcontext() if device == CPU else _on_gpu(device)


@contextmanager
def _on_gpu(device: torch.device) -> Iterator[None]:
    """cuDNN rounds to TF32 by default, and a program may have asked for that or for autocast."""
    name, exact, switches = _TF32
    before, casting = [getattr(each, name) for each in switches], torch.is_autocast_enabled("cuda")
    for each in switches:
        setattr(each, name, exact)
    torch.set_autocast_enabled("cuda", False)
    try:
        with _Following(device):
            yield
    finally:
        torch.set_autocast_enabled("cuda", casting)
        for each, was in zip(switches, before, strict=True):
            setattr(each, name, was)


class _Following(TorchFunctionMode):
    """An operation on both devices runs on the GPU, unless it writes into a tensor of the CPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in _TO_NUMPY:
            return function(args[0].cpu(), *args[1:], **kwargs)
        if name in _TRANSFERS or len({x.is_cpu for x in tensors([*args, *kwargs.values()])}) < 2:
            return function(*args, **kwargs)
        targets = written(name, args, kwargs)
        args, kwargs = placed((args, kwargs), targets[0].device if targets else self._device)
        return function(*args, **kwargs)
