"""Recording a function's operations, and running them again."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, TypeVarTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dynghost.replay.steps import COMPOSED, Step, in_numpy, in_torch
from dynghost.replay.trees import leaves, mapped, tensors, written

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_KEPT = 4
"""Tapes of one function."""
_BLIND = {
    "__len__",
    "numel",
    "dim",
    "size",
    "is_contiguous",
    "is_complex",
    "new_tensor",
    "new_ones",
}
"""Operations that read none of a tensor's values."""


class Replay(Generic[*Arguments, Result]):
    """`function`, without gradients. On the CPU it is recorded once for each layout of arguments.

    Arguments and results are `trees` of tensors. The layout is their shapes and types, and all
    other leaves. The function must change no argument, and no shape may depend on a value. Tensors
    that it finds elsewhere, such as weights, are taken as constant. If it reads a value into
    Python, it can't be recorded, and is called each time.

    >>> hypotenuse = Replay(lambda a, b: (a * a + b * b).sqrt())
    >>> [hypotenuse(*torch.tensor(sides)) for sides in [(3.0, 4.0), (5.0, 12.0)]]
    [tensor(5.), tensor(13.)]
    """

    def __init__(self, function: Callable[[*Arguments], Result]) -> None:
        self._function, self._tapes = function, dict[Hashable, Callable[..., Result]]()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tapes": {}}  # Copies of views would share no memory.

    @torch.inference_mode()
    def __call__(self, *arguments: *Arguments) -> Result:
        parts = leaves(arguments)
        if not all(part.is_cpu for part in parts if isinstance(part, Tensor)):
            return self._function(*arguments)
        layout = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in parts)
        # A tape is taken out while it runs, so that two threads never share its arrays.
        tape = self._tapes.pop(layout, None) or self._recorded(arguments)
        result = tape(*arguments)
        self._tapes[layout] = tape
        for unused in list(self._tapes)[:-_KEPT]:
            self._tapes.pop(unused, None)
        return result

    def _recorded(self, arguments: tuple[*Arguments]) -> Callable[..., Result]:
        try:
            return _Tape(self._function, arguments)
        except _ValueReadError:
            return self._function


class _ValueReadError(Exception):
    """An operation has taken a varying tensor's values out of PyTorch."""


class _Tape:
    """A function's steps for one layout, with the arrays that they work on."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        own = mapped(arguments, partial(torch.clone, memory_format=torch.contiguous_format))
        with _Recorder(inputs := tensors(own)) as recorder:
            result = function(*own)
        uses = [inputs, *(tensors(step.arguments) for step in recorder.steps), tensors(result)]
        array = partial(_array, _blocks(uses, recorder.varying))
        self._inputs, self._result = mapped(inputs, array), mapped(result, array)
        self._steps = [
            (call, mapped(given, (lambda x: torch.from_numpy(array(x))) if in_torch else array))
            for call, given, in_torch in recorder.steps
        ]

    def __call__(self, *arguments: Any) -> Any:
        for array, tensor in zip(self._inputs, tensors(arguments), strict=True):
            array[...] = tensor.numpy()
        with np.errstate(all="ignore"):  # As PyTorch does.
            for call, given in self._steps:
                call(*given)
        return mapped(self._result, lambda array: torch.from_numpy(array.copy()), np.ndarray)


class _Recorder(TorchFunctionMode):
    """Notes each operation that depends on the `inputs`. A view needs no step.

    Attributes:
        varying: The `_memory` of the inputs, and of all that is worked out from them.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps, self.varying = list[Step](), set(map(_memory, inputs))

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in _BLIND or name == "__get__":  # A property is a view at most.
            return function(*args, **kwargs)
        given = set(map(_memory, tensors((*args, *kwargs.values()))))
        if self.varying.isdisjoint(given):
            return function(*args, **kwargs)
        if name in COMPOSED:
            with self:
                return COMPOSED[name](*args, **kwargs)
        for tensor in (targets := written(name, args, kwargs)):
            self._renew(tensor)
        result = function(*args, **kwargs)
        if not (outs := targets or tensors(result)):
            raise _ValueReadError(name)
        if targets or not given.issuperset(map(_memory, outs)):
            self.varying.update(map(_memory, outs))
            quick = in_numpy(name, args, kwargs, outs[0])
            self.steps += quick or [in_torch(function, args, kwargs, [] if targets else outs)]
        return result

    def _renew(self, tensor: Tensor) -> None:
        """A constant that is written to must begin each replay as it was."""
        if _memory(tensor) not in self.varying:
            whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            self.steps.insert(0, Step(np.copyto, (whole, whole.clone())))


def _blocks(uses: Sequence[Sequence[Tensor]], varying: set[int]) -> dict[int, Tensor]:
    """Bytes for each varying `_memory`, from the tensors that each step uses in turn.

    What no later step uses is handed on, so that all stays in the processor's cache.
    """
    last = {_memory(tensor): step for step, used in enumerate(uses) for tensor in used}
    blocks, free = dict[int, Tensor](), dict[int, list[Tensor]]()
    for step, used in enumerate(uses):
        sizes = {_memory(x): 2 ** x.untyped_storage().nbytes().bit_length() for x in used}
        for memory in sizes:
            if memory in varying and memory not in blocks:
                spare = free.setdefault(size := sizes[memory], [])
                blocks[memory] = spare.pop() if spare else torch.empty(size, dtype=torch.uint8)
        for memory, size in sizes.items():
            if memory in varying and last[memory] == step:
                free[size].append(blocks[memory])
    return blocks


def _array(blocks: dict[int, Tensor], tensor: Tensor) -> Any:
    """What stands for the tensor in a replay."""
    if (block := blocks.get(_memory(tensor))) is None:
        return tensor.numpy(force=True)
    own = tensor.numpy()
    start = int(tensor.storage_offset()) * own.itemsize
    return np.ndarray(own.shape, own.dtype, block.numpy(), start, own.strides)


def _memory(tensor: Tensor) -> int:
    """The same for all views of a tensor."""
    return tensor.untyped_storage().data_ptr()
