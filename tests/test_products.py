"""Products with packed weights, against NumPy and SciPy in double precision."""

import copy

import numpy as np
import pytest
import torch
from scipy.signal import correlate

from dynghost.products import Filter, Product


@pytest.mark.parametrize("shape", [(700,), (1, 700), (3, 5, 700), (2, 1, 4, 700), (0, 700)])
def test_a_product_is_the_plain_one(shape):
    torch.manual_seed(0)
    weights, bias = torch.randn(700, 130).T, torch.randn(130)
    rows = torch.randn(*shape, 2)[..., 0]
    expected = rows.double().numpy() @ weights.double().numpy().T + bias.numpy()
    product = Product(weights, bias)
    for each in (product, product, copy.deepcopy(product)):
        np.testing.assert_allclose(each(rows), expected, atol=2e-4)


def test_gradients_pass_through_a_product():
    weights, rows = torch.rand(300, 400), torch.rand(20, 400, requires_grad=True)
    Product(weights)(rows).sum().backward()
    torch.testing.assert_close(rows.grad, weights.sum(0).expand(20, -1))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2)])
def test_a_filter_is_a_correlation(size, stride):
    torch.manual_seed(0)
    weights, bias = torch.randn(5, 7, size, size), torch.randn(5)
    layer = Filter(weights, bias, stride)
    for shape in ((1, 6, 8, 7), (3, 6, 8, 7), (3, 2, 4, 7)):
        maps = torch.randn(shape)
        padded = np.pad(maps.double().numpy(), [(0, 0), (1, 1), (1, 1), (0, 0)])
        each = [correlate(padded, w.permute(1, 2, 0)[None].double(), "valid") for w in weights]
        expected = np.concatenate(each, -1)[:, ::stride, ::stride] + bias.numpy()
        np.testing.assert_allclose(layer(maps), expected, atol=1e-4)
