"""Products with a matrix or a filter that stays the same, several times as quick as `@`.

`rows @ matrix.T` rearranges the whole matrix at every call, which for a few rows takes longer than
the arithmetic. And PyTorch's BLAS leaves out the widest instructions on AMD's processors. oneDNN,
which comes with PyTorch, does neither. Its operators are those that `torch.compile` calls.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import has_torch_function

_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_LEAST_WORK, _READING = 2**21 + 2**19, 2
"""Below that many multiplications, a call to oneDNN costs more than it saves. Reading the matrix
counts as that many more rows."""
_USUAL_ROWS = 16
_PLAIN: tuple[str, list[float], str] = "none", [], ""
"""No other operation is fused with the product."""


class _Fixed:
    """Keeps a second copy of its weights, in oneDNN's own order, from its first use."""

    def __init__(self, weights: Tensor, bias: Tensor | None = None) -> None:
        self.weights, self.bias = weights, bias
        self._packed = dict[object, Tensor]()
        self._packs = _ONEDNN and weights.dtype == torch.float32 and not weights.requires_grad

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packed": {}}  # That order has no form that can be stored.

    def placed(self, device: torch.device) -> Self:
        """A copy on that device."""
        other = copy.copy(self)
        other.weights = self.weights.to(device)
        other.bias = None if self.bias is None else self.bias.to(device)
        return other

    def _weights(self, key: object, pack: Callable[[], Tensor]) -> Tensor:
        if key not in self._packed:
            self._packed[key] = pack()
        return self._packed[key]

    def _suits(self, values: Tensor) -> bool:
        """oneDNN has no gradients here, and would pass over `torch.autocast` and a `Replay`."""
        plain = values.requires_grad or values.dtype != torch.float32
        plain |= has_torch_function((values,))
        plain |= not (values.is_cpu and self.weights.is_cpu)
        return self._packs and not (plain or torch.is_autocast_enabled("cpu"))


class Product(_Fixed):
    """rows (..., K) → rows · weightsᵀ + bias, (..., N), for weights (N, K).

    >>> Product(torch.tensor([[1.0, 1.0], [1.0, -1.0]]))(torch.tensor([3.0, 1.0]))
    tensor([4., 2.])
    """

    def __call__(self, rows: Tensor) -> Tensor:
        outputs, inputs = self.weights.shape
        work = (rows.numel() + _READING * inputs) * outputs
        if work < _LEAST_WORK or rows.ndim < 2 or not self._suits(rows):
            return functional.linear(rows, self.weights, self.bias)
        onednn = torch.ops.mkldnn
        packed = self._weights(
            None, lambda: onednn._reorder_linear_weight(self.weights.contiguous(), _USUAL_ROWS)
        )
        return onednn._linear_pointwise.default(rows, packed, self.bias, *_PLAIN)


class Filter(_Fixed):
    """Maps (B, h, w, K) → their correlation with weights (N, K, n, n), plus the bias.

    The maps have zeros around them. The result is (B, h / stride, w / stride, N).
    """

    def __init__(self, weights: Tensor, bias: Tensor | None, stride: int = 1) -> None:
        super().__init__(weights, bias)
        self._stride, self._padding = [stride] * 2, [(weights.shape[2] - stride) // 2] * 2

    def __call__(self, maps: Tensor) -> Tensor:
        maps = maps.permute(0, 3, 1, 2)
        if not self._suits(maps):
            found = functional.conv2d(maps, self.weights, self.bias, self._stride, self._padding)
            return found.permute(0, 2, 3, 1)
        onednn, layout = torch.ops.mkldnn, (self._padding, self._stride, [1, 1], 1)
        packed = self._weights(  # One frame has another order than many do.
            len(maps) == 1,
            lambda: onednn._reorder_convolution_weight(self.weights, *layout, maps.shape),
        )
        found = onednn._convolution_pointwise.default(maps, packed, self.bias, *layout, *_PLAIN)
        return found.permute(0, 2, 3, 1)
