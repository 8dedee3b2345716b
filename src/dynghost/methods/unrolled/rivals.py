"""Where total variation or gp may beat the network, held-out buckets weigh the three answers.

Total variation finds a few points or flat shapes exactly, and a network only nearly. And a scene
that gp takes for noise gives the network a poor start.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.methods.base import Estimate
from dynghost.methods.unrolled.held_out import HeldOut
from dynghost.methods.unrolled.run import NOTHING_RESOLVED, Run
from dynghost.model.measurements import Measurements
from dynghost.patterns import Fast

_QUICK, _AFFORDABLE = 2**19, 2**21
"""Values of written-out patterns, for which total variation is quick, and bearable. A single frame
may have twice the second. A transform of up to 64×64 pixels is quick too."""
_EDGES_A_BUCKET, _EDGES_IF_QUICK, _EDGES_A_PIXEL = 0.4, 1.2, 0.2
"""On validation scenes with more edges than these, total variation seldom repaid its time."""
_SPARSE, _FOR_SPARSE = 0.15, 2**23
"""With fewer edges a bucket than this, as a few points or beads have, total variation tends to be
many times nearer than the network. It is then worth this many values of patterns, on any grid."""
_TELLING = 300
"""With fewer noisy buckets than this, the held-out ones can't tell the answers apart."""
_FAVOUR = 2.0
"""The log of the odds for the network, before any bucket is seen. Chosen on validation cases."""
_FOLDS, _ENOUGH = 2, 200
"""A second tenth of the patterns is held out, unless the first had this many."""
_HOPELESS, _WORTH, _WORTH_OVER_GP = 0.1, 0.35, 0.4
"""Shares of total variation below which the trial ends, and below which it is left out. Buckets
that tell nothing give it 0.27, or 0.34 where gp stands in, and it can then be far off."""


class Shares(NamedTuple):
    """Of each answer in the mixture, and the RMS of its held-out error over the network's."""

    network: float
    gp: float
    variation: float
    left: float


def edges(frames: Tensor) -> float:
    """The number of pixels that the gradient g of a frame lies in: (Σ |g|)² / Σ g², on average."""
    squares = frames.diff(dim=1, append=frames[:, -1:]).square_()
    squares += frames.diff(dim=2, append=frames[..., -1:]).square_()
    return float(squares.sqrt().sum()) ** 2 / (float(squares.sum()) + 1e-30) / len(frames)


def is_sparse(run: Run) -> bool:
    """True if the network's frames have very few edges for the buckets that could be used."""
    if run.needless == NOTHING_RESOLVED:  # Its frames would tell nothing.
        return False
    zoom = math.sqrt(math.prod(run.rig.shape) / math.prod(run.grid.shape))
    return zoom * edges(run.coarse[0].relu()) < _SPARSE * _buckets_within(_FOR_SPARSE, run)


def affordable(run: Run) -> Tensor:
    """The places in a frame whose buckets total variation gets: all, or a part spread over it."""
    data = run.start.data
    most = _FOR_SPARSE if is_sparse(run) else _AFFORDABLE * (2 if len(data) == 1 else 1)
    return torch.linspace(0, data.count - 1, _buckets_within(most, run)).round().long()


def _buckets_within(values: int, run: Run) -> int:
    """How many a frame may have, if their patterns are written out in at most so many values."""
    data = run.start.data
    if isinstance(run.rig.operator, Fast):
        return data.count
    share = values / (len(data.distinct[0]) * math.prod(run.rig.modes))
    return int(min(share, 1) * data.count)


def worth_a_trial(run: Run) -> bool:
    """True if a rival may well be better, and can be tried in reasonable time.

    Either most of the buckets pass for noise, which under rough patterns is just what thin lines
    look like; or the network's frames have few enough edges for the buckets to settle them; or
    scrambled patterns spread what moves, and the network's few stages gather only a part of it.
    """
    data, pixels = run.start.data, math.prod(run.rig.shape)
    fast = isinstance(run.rig.operator, Fast)
    if fast and data.count >= pixels:  # A complete set misses no edge.
        return False
    if is_sparse(run):
        return True
    if run.needless == NOTHING_RESOLVED and not fast and run.rig.modes == run.rig.shape:
        return True  # Under random pixels it may be a point, which a part of the buckets can show.
    if run.grid.shape != run.rig.shape:  # Any other scene then has far more edges than buckets.
        return False
    if (used := len(affordable(run))) < data.count:  # So many must settle the scene by themselves.
        enough = data.one_set and 2 * used >= pixels
        return enough and edges(run.coarse[0].relu()) < _EDGES_A_PIXEL * pixels
    written_out = 0 if fast else len(data.numbers.unique()) * pixels
    quick = written_out <= _QUICK and pixels <= 64**2 and data.count < pixels
    noise = 1 - run.resolved / data.count
    if run.needless == NOTHING_RESOLVED or (noise > 0.5 and not run.posterior.fit.noise_seen):
        return True
    if run.grid.scrambled or (quick and noise > 0.75 and data.seen.numel() >= _TELLING):
        return True
    sets = 1 if run.rig.coherent else min(len(data), run.rig.schedule.sets)
    settled = data.count * sets**0.5
    most = min(_EDGES_A_BUCKET * settled, _EDGES_A_PIXEL * pixels)
    return edges(run.coarse[0].relu()) < (_EDGES_IF_QUICK * settled if quick else most)


def trial(excerpt: Run, variation: Callable[[Measurements], Estimate], stands_in: bool) -> Shares:
    """Weigh the three answers on a few frames. If gp `stands_in` for the network, there are two."""
    errors, patterns, shares = [], 0, Shares(1.0, 0.0, 0.0, 1.0)
    for fold in range(_FOLDS):
        judge = HeldOut(excerpt, fold)
        found = judge.rig.coefficients(variation(judge.rest.start.data).frames)
        ours, theirs = judge.both
        each = theirs if stands_in else ours, theirs, *judge.errors(found[None])
        if not (seen := ~ours.isnan()).any():
            break
        errors.append((torch.stack(each) / judge.sizes.sqrt())[:, seen])
        patterns += len(judge.data.numbers[seen].unique())
        shares = weigh(torch.cat(errors, 1), patterns)
        if shares.variation < _HOPELESS or patterns > _ENOUGH:
            break
    if shares.variation >= (_WORTH_OVER_GP if stands_in else _WORTH):
        return shares
    return shares._replace(network=shares.network + shares.variation, variation=0.0)


def weigh(errors: Tensor, patterns: int) -> Shares:
    """The mean of the shares w under the likelihood of the errors Σ wᵢ eᵢ, of unknown variance.

    Args:
        errors: e, of the three answers on n held-out buckets, (3, n).
        patterns: How many different ones those had. Frames share their errors, so it is mostly
            the patterns that count.
    """
    steps = (1 - torch.linspace(0, torch.pi, 41, dtype=torch.float64).cos()) / 2
    last, middle = torch.cartesian_prod(steps, steps[::4]).T
    shares = torch.stack([(1 - last) * (1 - middle), (1 - last) * middle, last], 1)
    squares = (shares @ (errors @ errors.T) * shares).sum(1).clamp(min=1e-300)
    count = math.sqrt(patterns * errors.shape[1])
    likely = (_FAVOUR * shares[:, 0] - count / 2 * squares.log()).softmax(0)
    network, gp, variation = (likely @ shares).tolist()
    return Shares(network, gp, variation, float(likely @ squares / squares[0]) ** 0.5)


def mixture(answers: Sequence[Tensor], shares: Shares) -> tuple[Tensor, Tensor]:
    """Their mean under these shares, and their deviation about it: any may be the right one."""
    stacked, weights = torch.stack(list(answers)), torch.tensor(shares[: len(answers)])
    mean = torch.tensordot(weights, stacked, 1)
    unit = float(mean.abs().max()) or 1.0  # Float32 can't hold the squares of extreme units.
    return mean, torch.tensordot(weights, ((stacked - mean) / unit).square(), 1).sqrt() * unit
