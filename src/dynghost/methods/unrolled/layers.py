"""The network's linear layers, on features (B, h, w, C).

Each has the weights of the convolution that it equals, as model files store them. With the channels
last, most are one matrix product, and that is far quicker on maps as small as these.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from dynghost.products import Filter, Product

Kernel = Callable[[Tensor], Tensor]


class Layer(nn.Module):
    """`arranged` puts its weights in order: at every call, until the network is `fixed`."""

    weight: Tensor
    bias: Any
    fixed = False
    _kernel: Kernel | None = None

    def reset_parameters(self) -> None:
        """A model that is being loaded has no memory yet, and PyTorch is slow to draw into none."""
        if not self.weight.is_meta:
            super().reset_parameters()  # type: ignore[misc]

    def arranged(self) -> Kernel:
        return Product(self.weight.flatten(1), self.bias)

    def kernel(self) -> Kernel:
        if self._kernel is None and self.fixed:
            self._kernel = self.arranged()
        return self._kernel or self.arranged()

    def __call__(self, features: Tensor) -> Tensor:
        return self.kernel()(features)

    def _apply(self, *arguments: Any, **more: Any) -> Self:
        """PyTorch calls this to move the weights."""
        self._kernel = None
        return super()._apply(*arguments, **more)  # type: ignore[no-untyped-call]


class Linear(Layer, nn.Linear):
    """Of the last axis."""


class Convolution(Layer, nn.Conv2d):
    """With zeros around the maps."""

    def arranged(self) -> Kernel:
        if self.kernel_size == (1, 1):
            return super().arranged()
        return Filter(self.weight, self.bias, self.stride[0])


class Halve(Layer, nn.Conv2d):
    """Each 2×2 cells become one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 2, 2)

    def arranged(self) -> Kernel:
        return Product(self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)

    def __call__(self, features: Tensor) -> Tensor:
        count, height, width, _ = features.shape
        cells = features.reshape(count, height // 2, 2, width // 2, -1).transpose(2, 3)
        return self.kernel()(cells.flatten(3))


class Double(Layer, nn.Conv2d):
    """Each cell becomes 2×2, which are added to the `finer` features."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, 4 * outputs, 1)

    def arranged(self) -> Kernel:
        weights, bias = (
            part.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1)
            for part in (self.weight.flatten(1), self.bias)
        )
        return Product(weights, bias)

    def onto(self, finer: Tensor, features: Tensor) -> Tensor:
        count, height, width, _ = features.shape
        cells = self.kernel()(features).view(count, height, width, 2, -1).transpose(2, 3)
        return (finer.reshape(cells.shape) + cells).reshape(finer.shape)


class FromPixels(Layer, nn.Conv2d):
    """Maps (B, C, H, W) → features, with one cell for each `patch`×`patch` pixels."""

    def __init__(self, inputs: int, outputs: int, patch: int) -> None:
        super().__init__(inputs, outputs, patch, patch)

    def __call__(self, maps: Tensor) -> Tensor:
        (count, inputs, height, width), patch = maps.shape, self.stride[0]
        cells = maps.reshape(count, inputs, height // patch, patch, width // patch, patch)
        return self.kernel()(_reordered(cells, 0, 2, 4, 1, 3).flatten(3))


class ToPixels(Layer, nn.Conv2d):
    """The way back from `FromPixels`."""

    def __init__(self, inputs: int, outputs: int, patch: int) -> None:
        super().__init__(inputs, outputs * patch**2, 1)
        self.patch = patch

    def __call__(self, features: Tensor) -> Tensor:
        (count, height, width, _), patch = features.shape, self.patch
        cells = self.kernel()(features).view(count, height, width, -1, patch, patch)
        return _reordered(cells, 0, 3, 1, 4, 2).view(count, -1, height * patch, width * patch)


def _reordered(cells: Tensor, *axes: int) -> Tensor:
    """A copy with all axes but the last in this order."""
    if cells.dtype != torch.float32 or cells.requires_grad or not cells.is_cpu:
        return cells.permute(*axes, -1).contiguous()
    # The last axis is short. Copied as one wide number, it goes several times as quickly.
    wide = torch.complex128 if cells.shape[-1] == 4 else torch.complex64
    return cells.view(wide).permute(*axes, -1).contiguous().view(cells.dtype)


def fix(network: nn.Module) -> None:
    """Let a network's weights stand as they are, so that each layer arranges its own only once."""
    for layer in network.requires_grad_(False).modules():
        if isinstance(layer, Layer):
            layer.fixed = True
