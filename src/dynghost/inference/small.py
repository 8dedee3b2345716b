"""Products of NumPy's arrays, for searches whose arrays are too small to gain by PyTorch."""

import torch

from dynghost.files.arrays import Array

_UNTHREADED = 2**18
"""Multiplications in a product, below which OpenBLAS keeps to one thread."""


def dot(left: Array, right: Array) -> Array:
    """A large one goes through PyTorch, whose threads those of NumPy's BLAS would fight."""
    if left.size * right.shape[-1] < _UNTHREADED:
        return left @ right
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
