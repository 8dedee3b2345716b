"""A frame as a level and a few bright points or beads, found by matching pursuit."""

import torch
from torch import Tensor

from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet, Rig

_POINTS = 6
_BEADS = (Prior(smoothness=-1.0), 128), (Prior(2.0**-6, 1.5), 64), (Prior(2.0**-4, 1.5), 32)
"""Each has the shape of that prior's covariance, and may lie at so many nodes a side."""


def as_points(rig: Rig, frame: Measurements, orders: Tensor) -> Tensor:
    """The cost, in −2 log p, of one frame with its buckets in each of these orders (K, M).

    The atoms are the columns of `PatternSet.at_nodes`. They would take 170 kB for each bucket, so
    they are applied through the patterns, and only those that are chosen are written out.
    """
    patterns, each = rig.select(frame.numbers[0]), torch.arange(len(orders))
    level = torch.linalg.qr(torch.stack([torch.ones(frame.count).double(), patterns.totals], 1)).Q
    weights = rig.cache((patterns.key, "atoms"), lambda: _weights(patterns, level))
    spectra = [(rig.spectrum(prior), nodes) for prior, nodes in _BEADS]
    residual = frame.values[0, 0, orders] / frame.values.abs().max()
    basis = level.expand(len(orders), -1, -1)
    for _ in range(_POINTS):
        residual = _beside(basis, residual)
        back, matches, beads = patterns.operator.adjoint(residual), [], []
        for (spectrum, nodes), weight in zip(spectra, weights, strict=True):
            best, places = (rig.at_nodes(back * spectrum, nodes).flatten(1) * weight).abs().max(1)
            matches.append(best)
            beads.append(rig.node_coefficients(places, nodes) * spectrum)
        atoms = patterns.operator.forward(torch.stack(beads)[torch.stack(matches).argmax(0), each])
        basis = torch.linalg.qr(torch.cat([basis, atoms[..., None]], 2)).Q
    return (_beside(basis, residual).square().sum(1) + 1e-24).log() * frame.count / 1.5


def _beside(basis: Tensor, rows: Tensor) -> Tensor:
    """What is left of each row (K, M) beside its own orthonormal columns (K, M, n)."""
    return rows - (basis @ (basis.mT @ rows[..., None]))[..., 0]


def _weights(patterns: PatternSet, level: Tensor) -> list[Tensor]:
    """For each bead, about 1 over the norm that each of its atoms has beside the `level` (M, 2)."""
    norms = []
    for bead in _BEADS:
        squares, along, done = level.new_zeros(()), level.new_zeros(()), 0
        for rows in patterns.rows_at_nodes(*bead):
            along = along + level[done : (done := done + len(rows))].T @ rows
            squares = squares + rows.square_().sum(0)
        norms.append((squares - along.square().sum(0)).relu().sqrt())
    least = 1e-3 * max(float(norm.max()) for norm in norms) + 1e-300
    return [1 / (norm + least) for norm in norms]
