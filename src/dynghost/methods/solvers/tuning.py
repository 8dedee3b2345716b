"""The weights and the model of `tv3d`, chosen by how well they predict held-out buckets.

The numbers here were fitted to the best weights of 125 validation cases of `benchmarks/sweep.py`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost import progress
from dynghost.methods.solvers.data_term import DataTerm, dot, slow_cosines
from dynghost.methods.solvers.variation import Descent, Weights
from dynghost.model.measurements import Measurements
from dynghost.patterns import Operator

TRIAL_PIXELS = 2**17
"""A trial solves at least this many."""
_FOLDS, _MOST_FOLDS, _ENOUGH = 10, 3, 200
"""A trial holds out one bucket in ten, and on small scenes goes on to other tenths until enough."""
_STEPS = 10
"""Iterations of a trial, and of each leg of the way that all trials share."""
_JOLT, _SETTLING = 1.15, 30
"""If a step either way raises the squared errors by this factor, it has only jolted the solution.
Trials then take that many iterations."""
_MOST_LEGS, _GAIN = 14, 0.88
"""That way goes on while a leg cuts the errors to this share, as it does for a few sharp edges."""
_SMALL, _PATIENCE, _WALKS = 2**15, 2, 4
"""Up to this many pixels it may take two legs to do so, since points of light swing as they
emerge. And if a lower μ clearly wins, the way goes on from there: the errors were not noise."""
_FAINTEST = 0.005
"""The least share of the buckets' power that is put down to the scene."""
_CHANGING = 1.3
"""The first guess of time's weight if the patterns change, when other frames have more to tell."""
_MOST = 3.0
"""μ over the guess from its own errors. Trials can favour far more, which damps their swings."""
_REACH = 4
"""The most steps that a weight takes from its first guess."""
_SPACE, _TIME = (3.0, 0.6), (2.0, 1.5)
"""The factor of a step in μ and in time's weight, and the steps by which a guess tends to miss."""


class Choice(NamedTuple):
    """All that is found from the data: `Weights`, and the arguments of `DataTerm`."""

    space: float | None
    time: float
    sign: int
    sequential: bool
    slow: int

    @property
    def weights(self) -> Weights:
        return Weights(*self[:3])


class Trials:
    """Each trial takes up the same unfinished solution, so that a few iterations can rank them."""

    def __init__(self, operator: Operator, data: Measurements, dark: Tensor, first: Choice) -> None:
        self._operator, self._data = operator, data
        tenths = torch.randint(_FOLDS, data.seen.shape, generator=torch.Generator().manual_seed(0))
        # Nothing predicts the few huge buckets of Hadamard's coarsest patterns, so they stay in.
        sizes = (data.values[0] - data.values[0].nanmedian(1, keepdim=True).values).abs()
        usual = sizes <= 10 * sizes.nanmedian(1, keepdim=True).values
        affordable = 1 + TRIAL_PIXELS // (8 * len(data) * dark.numel())
        folds = min(-(-_ENOUGH * _FOLDS // sizes.numel()), affordable, _MOST_FOLDS)
        self._held = [(tenths == fold) & usual for fold in range(folds)]
        self._terms: dict[tuple[bool, int], list[DataTerm]] = {}
        self._errors: dict[Choice, Tensor] = {}
        self._steps = _STEPS
        self._shared, self._done = [Descent(term, dark) for term in self.terms(first)], 0
        blind = torch.cat([term.errors(dark.new_zeros(term.shape)) for term in self.terms(first)])
        self._blind = float(blind.abs().mean().nan_to_num()) + 1e-30

    def terms(self, choice: Choice) -> list[DataTerm]:
        """One for each fold."""
        if (key := choice[3:]) not in self._terms:
            self._terms[key] = [DataTerm(self._operator, self._data, *key, h) for h in self._held]
        return self._terms[key]

    def first_guess(self, errors: Tensor) -> float:
        """Of μ. It goes with the noise that the buckets put into a pixel, which `errors` bound."""
        term = self._shared[0].term
        bound = 0.15 * float(errors.median().nan_to_num())
        filled = min(1, self._data.count / math.prod(term.shape[1:]))
        return (bound if term.noise is None else 0.8 * term.noise) * math.sqrt(filled)

    def share(self, errors: Tensor) -> float:
        """Their mean over that of a blank scene's, up to 1."""
        return min(float(errors.mean().nan_to_num()) / self._blind, 1)

    def second_guess(self, errors: Tensor) -> float:
        """The less of the buckets' power is the scene's, the less detail is worth keeping."""
        noise = self._shared[0].term.noise
        share = self.share(errors if noise is None else errors.new_tensor(0.8 * noise))
        return self.first_guess(errors) / math.sqrt(1 - share**2 + _FAINTEST)

    def advance(self, choice: Choice) -> tuple[Tensor, Tensor]:
        """Take the shared solution further: the sizes of its held-out errors, and its scene."""
        self._errors.clear()
        return self._run(self._shared, choice)

    def errors(self, choice: Choice) -> Tensor:
        """The sizes of this choice's errors on the held-out buckets."""
        if choice not in self._errors:
            branches = list(map(Descent.branch, self._shared, self.terms(choice)))
            self._errors[choice] = self._run(branches, choice)[0]
        return self._errors[choice]

    def better(self, new: Choice, old: Choice, deviations: float) -> bool:
        """True if the errors fall by more than that many deviations of chance."""
        gains = self.errors(old) - self.errors(new)
        return len(gains) > 1 and bool(gains.sum() > deviations * gains.std() * len(gains) ** 0.5)

    def settle(self, best: Choice, factor: float) -> None:
        """Lengthen later trials, if these are too short to judge a step in time's weight."""
        each = (self.errors(best._replace(time=best.time * factor**k)) for k in (0, 1, -1))
        own = dot(errors := next(each), errors)
        if all(dot(other, other) > _JOLT * own for other in each):
            self._steps, self._errors = _SETTLING, {}

    def walk(self, best: Choice, name: str, factor: float, spread: float) -> tuple[Choice, float]:
        """The likeliest choice in steps of `factor`, and a parabola's minimum through its costs.

        The steps are taken as Gaussian, with the deviation `spread`, and the errors as Laplacian.
        Where something moves quickly, two or three buckets can hold most of the squared error.
        """
        value = getattr(best, name)
        steps = {k: best._replace(**{name: value * factor**k}) for k in range(-_REACH, _REACH + 1)}

        def cost(k: int) -> float:
            errors = self.errors(steps[k])
            return 2 * len(errors) * math.log(float(errors.sum()) + 1e-30) + (k / spread) ** 2

        way, at = 1 if cost(1) < cost(0) else -1, 0
        while abs(at) < _REACH and cost(at + way) < cost(at):
            at += way
        if abs(at) == _REACH:
            return steps[at], value * factor**at
        low, middle, high = (cost(at + k) for k in (-1, 0, 1))
        shift = (low - high) / (2 * max(low + high - 2 * middle, 1e-30))
        return steps[at], value * factor ** (at + shift)

    def _run(self, descents: list[Descent], choice: Choice) -> tuple[Tensor, Tensor]:
        self._done += 1
        with progress.stage(*[1 - 0.8**self._done] * 2):
            scenes = [descent.run(choice.weights, self._steps) for descent in descents]
        errors = [d.term.errors(scene) for d, scene in zip(descents, scenes, strict=True)]
        return torch.cat(errors).abs(), scenes[0]


def choose(
    operator: Operator, data: Measurements, dark: Tensor, timing: str, nonnegative: bool | None
) -> tuple[Choice, float]:
    """Change one thing at a time, and keep what predicts held-out buckets better.

    The number is the size of their errors then, over that of a blank scene's.
    """
    best = Choice(
        None, 1.0 if data.one_set else _CHANGING, 0, timing == "sequential", slow_cosines(data)
    )
    trials, against = Trials(operator, data, dark, best), 0.0
    before, waited, small = math.inf, 0, len(data) * dark.numel() <= _SMALL
    for _ in range(_MOST_LEGS):
        errors, scene = trials.advance(best)
        best = best._replace(space=trials.first_guess(errors))
        if not best.sign:
            sign = -1 if scene.sum() < -0.1 * scene.abs().sum() else 1
            against = float((sign * scene).clamp(max=0).norm() / (scene.norm() + 1e-30))
            # Ringing leaves a scene of one sign with less than half its norm on the other side.
            held = against < 0.5 if nonnegative is None else nonnegative
            best = best._replace(sign=sign * held)
        if float(errors.sum()) < _GAIN * before:
            before, waited = float(errors.sum()), 0
        elif (waited := waited + 1) == (_PATIENCE if small else 1):
            break
    best = best._replace(space=trials.second_guess(errors))  # Any sooner, it could hide a point.
    other = best._replace(sign=0 if best.sign else sign)
    if nonnegative is None and against > 0.02 and trials.better(other, best, 2):
        best = other
    if not trials.better(best, steady := best._replace(slow=1), 2):
        best = steady
    if timing == "auto" and len(data) > 1:
        best = timed if trials.better(timed := best._replace(sequential=True), best, 3) else best
    for left in reversed(range(_WALKS if small else 1)):
        guess, (best, space) = best, trials.walk(best, "space", *_SPACE)
        if not (left and space < (guess.space or 0) and trials.better(best, guess, 2)):
            break
        trials.advance(best := best._replace(space=space))
    errors, time = trials.errors(best), 1.0
    if len(data) > 1:
        trials.settle(best, _TIME[0])
        time = trials.walk(best, "time", *_TIME)[1]
    space = min(space, _MOST * trials.second_guess(errors))
    return best._replace(space=space, time=time), trials.share(errors)
