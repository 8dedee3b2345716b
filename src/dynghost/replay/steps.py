"""PyTorch's operations as steps that write into given memory, most of them by way of NumPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.replay.trees import tensors

_FEW_ROWS = 4
"""Up to so many, one product for each row is quicker than BLAS's rearranging of the matrix."""
_UNTHREADED, _UNTHREADED_ROW = 500_000, 450_000
"""Multiplications in a product of matrices, and in that of one row. For more, OpenBLAS wakes
threads, which on a busy machine wait for each other. So larger products go in pieces."""
_UFUNCS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "log": np.log,
    "reciprocal": np.reciprocal,
    "conj_physical": np.conjugate,
    "lt": np.less,
    "gt": np.greater,
    "matmul": np.matmul,
    "bmm": np.matmul,
}
_REDUCTIONS = {"sum": np.add.reduce, "amax": np.maximum.reduce}


class Step(NamedTuple):
    """`call(*arguments)`, with NumPy's arrays for the tensors unless it is `in_torch`."""

    call: Callable[..., object]
    arguments: tuple[Any, ...]
    in_torch: bool = False


def in_numpy(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], out: Tensor) -> list[Step]:
    """The steps that put an operation's result into `out`; none if NumPy has no quick way."""
    name, given = name.removesuffix("_"), {*kwargs}
    like = tensors(args)[0] if out.dtype == torch.bool else out
    if name in _UFUNCS and not given and _is_inexact(like):
        operands = (x if isinstance(x, Tensor) else like.new_tensor(x) for x in args)
        return [Step(_UFUNCS[name], (*operands, out))]
    if name in ("reshape", "flatten", "contiguous") and out.is_contiguous():
        return [Step(np.copyto, (out.view(args[0].shape), args[0]))]
    if name == "copy" and args[1].dtype == out.dtype:
        return [Step(np.copyto, (out, args[1]))]
    if name == "new_zeros":
        return [Step(np.ndarray.fill, (out, 0))]
    if name == "cat" and len(args) == 2 and not given:
        return [Step(np.concatenate, (*args, out))]
    if name in _REDUCTIONS and len(args) == 2 and given <= {"keepdim"} and _is_inexact(args[0]):
        return [Step(_REDUCTIONS[name], (*args, None, out, kwargs.get("keepdim", False)))]
    if name == "flip" and len(args) == 2:
        return [Step(_flip, (*args, out))]
    if name == "clamp" and given <= {"min", "max"}:
        limits, steps = dict(zip(("min", "max"), args[1:], strict=False), **kwargs), list[Step]()
        for end, ufunc in (("min", np.maximum), ("max", np.minimum)):
            if (limit := limits.get(end)) is not None:
                # Against a single number, these two use none of the processor's wide instructions.
                limit = limit if isinstance(limit, Tensor) else torch.full_like(out, limit)
                steps.append(Step(partial(_into, ufunc), (out if steps else args[0], limit, out)))
        return steps
    return []


def in_torch(
    function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any], outs: Sequence[Tensor]
) -> Step:
    """The operation itself. Its results are copied into `outs`, unless there are none."""

    def call(args: Any, values: Any, *outs: Tensor) -> None:
        result = function(*args, **dict(zip(kwargs, values, strict=True)))
        if len(outs) == 1 and isinstance(result, Tensor):
            outs[0].copy_(result)
        elif outs:
            for out, part in zip(outs, result, strict=True):
                out.copy_(part)

    return Step(call, (args, tuple(kwargs.values()), *outs), True)


def _is_inexact(values: Tensor) -> bool:
    """The two libraries promote whole numbers differently."""
    return values.is_floating_point() or values.is_complex()


def _flip(values: Any, axis: int, out: Any) -> None:
    out[...] = np.flip(values, axis)


def _into(ufunc: np.ufunc, a: Any, b: Any, out: Any) -> None:
    ufunc(a, b, out=out)


def _times(values: Tensor, factor: float) -> Tensor:
    return values if factor == 1 else values * factor


def _linear(rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """As a sum of products that BLAS does quickly, on one core."""
    flat = rows.reshape(-1, rows.shape[-1])
    if len(flat) <= _FEW_ROWS:
        flat, pieces = flat[:, None], math.ceil(weights.numel() / _UNTHREADED_ROW)
    else:
        pieces = math.ceil(len(flat) * weights.numel() / _UNTHREADED)
        weights = weights.T.contiguous().T
    parts = zip(flat.tensor_split(pieces, -1), weights.T.tensor_split(pieces), strict=True)
    found = reduce(Tensor.add_, (left @ right for left, right in parts))
    if bias is not None:  # Written out, it is added in one run.
        found.add_(bias.expand(found.shape).contiguous())
    return found.view(*rows.shape[:-1], -1)


def _conv2d(
    maps: Tensor, weights: Tensor, bias: Tensor | None, stride: list[int], padding: list[int]
) -> Tensor:
    """As one product, with a row for the neighbourhood of each place."""
    (count, inputs, height, width), (top, left) = maps.shape, padding
    padded = maps.new_zeros(count, height + 2 * top, width + 2 * left, inputs)
    padded[:, top : top + height, left : left + width].copy_(maps.permute(0, 2, 3, 1))
    cells = padded.unfold(1, weights.shape[2], stride[0]).unfold(2, weights.shape[3], stride[1])
    rows = cells.permute(0, 1, 2, 4, 5, 3).flatten(3)
    return _linear(rows, weights.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


COMPOSED: Mapping[str, Callable[..., Tensor]] = {
    "addcmul": lambda base, a, b, value=1: base + _times(a * b, value),
    "addcmul_": lambda base, a, b, value=1: base.add_(_times(a * b, value)),
    "baddbmm": lambda base, a, b, alpha=1: base + _times(a @ b, alpha),
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "__rsub__": lambda values, number: values.new_tensor(number) - values,
    "__rdiv__": lambda values, number: values.new_tensor(number) / values,
    "rsqrt": lambda values: values.sqrt().reciprocal_(),
    "relu": lambda values: values.clamp(0),
    "relu_": lambda values: values.clamp_(0),
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "conj": torch.conj_physical,
    "linear": _linear,
    "conv2d": _conv2d,
}
"""Operations that are recorded as simpler ones."""
