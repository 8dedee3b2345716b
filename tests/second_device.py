"""A stand-in for a GPU. Its tensors report the meta device, but hold values, on the CPU.

As on CUDA, an operation on tensors of both devices fails, and so does `numpy()`.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

CPU, DEVICE = torch.device("cpu"), torch.device("meta", 1)
"""Its number keeps it apart from the plain meta device, in caches that outlast a test."""
aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_, aten.to, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        with torch.inference_mode(False):
            made = cls._make_wrapper_subclass(
                cls, held.shape, held.stride(), dtype=held.dtype, device=DEVICE
            )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        with Kernels(Counter()):
            return function(*args, **kwargs or {})


class Kernels(TorchDispatchMode):
    """Runs each operation on the CPU, and adds its arithmetic to the `work` of its device."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Or else the compiler is imported, which takes seconds.

    def __init__(self, work):
        super().__init__()
        self.work = work

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is aten._conj.default:  # At this level a lazy conjugate would be passed over.
            function = aten._conj_physical.default
        name, kwargs = function.overloadpacket, kwargs or {}
        if name not in flop_registry:  # In inference mode, products and convolutions come whole.
            with self:
                if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        tensors = tensors_in([*args, *kwargs.values()])
        remote = any(x.is_meta for x in tensors)
        if remote and name not in COPIES:
            operands = [args[0], *args[2:3]] if name in INDEXING else tensors
            written = function._schema.is_mutable and not kwargs.get("out", args[0]).is_meta
            if written or any(x.ndim and not x.is_meta for x in operands):
                raise RuntimeError(f"{function}: expected all tensors to be on the same device")
        if kwargs.get("device"):
            remote, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": CPU}
            assert not (remote and kwargs.get("generator")), "a generator of the CPU"
        if remote and torch.Tag.inplace_view in function.tags:  # The shell takes the new shape too.
            with torch._C._DisableTorchDispatch():
                function(*args, **kwargs)
        owners = {id(values_of(x)): x for x in tensors}
        args, kwargs = each(values_of, args), {k: each(values_of, v) for k, v in kwargs.items()}
        result = function(*args, **kwargs)
        self.work[DEVICE if remote else CPU] += arithmetic(function, args, kwargs, result)
        return each(lambda x: owners.get(id(x), Remote(x) if remote else x), result)


def values_of(tensor):
    return tensor.held if tensor.is_meta else tensor


def each(change, value):
    """With `change` made to the tensors within lists."""
    if isinstance(value, list | tuple):
        return type(value)(each(change, part) for part in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def tensors_in(values):
    each((found := []).append, values)
    return found


def arithmetic(function, args, kwargs, result):
    """PyTorch's count for products and convolutions, n³ for factors, or else 1 for each value."""
    name = function.overloadpacket
    if name is aten.addmm_ or name in flop_registry:
        count = flop_registry[aten.addmm if name is aten.addmm_ else name]
        return count(*args, **kwargs, out_val=result)
    tensors = tensors_in([args, result])
    if function.is_view or name in COPIES or not tensors:
        return 0
    factors = any(word in name.__name__ for word in ("eigh", "cholesky", "_qr", "_svd", "solve"))
    return max(x.numel() for x in tensors) * (min(args[0].shape[-2:]) if factors else 1)


class Literals(TorchFunctionMode):
    """Takes lists and arrays by way of the CPU, where PyTorch would expect no values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.tolist or (function is torch.Tensor.numpy and kwargs):
            return function(args[0].cpu(), **kwargs)
        if function is torch.Tensor.new_tensor and args[0].is_meta:
            return Remote(args[0].held.new_tensor(*args[1:], **kwargs))
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            held, index, *value = args
            index = index if isinstance(index, tuple) else (index,)
            index = tuple(torch.tensor(x) if isinstance(x, list | range) else x for x in index)
            value = [x if torch.is_tensor(x) else torch.tensor(x, dtype=held.dtype) for x in value]
            args = held, index, *value
        return function(*args, **kwargs)


@contextmanager
def second_device():
    """Within, `DEVICE` works. It gives the arithmetic that each device has done."""
    with Kernels(work := Counter()), Literals():
        yield work
