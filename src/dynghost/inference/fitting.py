"""Choosing the prior, the noise, the timing and the offset of a sequence."""

import math

import torch
from torch import Tensor

from dynghost.inference import likelihood as samples
from dynghost.inference.choice import (
    choose_solver,
    has_eigenvectors,
    kronecker,
    misses_coarse,
    window_size,
)
from dynghost.inference.iterative import Iterative
from dynghost.inference.kronecker import Kronecker
from dynghost.inference.likelihood import GRID, SAMPLE, Fit, Likelihood, moved
from dynghost.inference.noise import noise_ceiling
from dynghost.inference.solver import Solution, System
from dynghost.inference.timing import ripples, slope
from dynghost.model.cache import digest
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

LONG_LIST = 512
"""Buckets a frame from which one frame alone can show that the scene moved."""
_EVIDENCE = 12.0
"""In −2 log p: what a richer model must gain."""
_MOST_GROWTH = 10.0
"""Of the amplitude that single frames show. Their changes alone can't tell it from the duration."""
_HINT, _SURE, _SURE_IF_COMPLETE = 3.0, 4.0, 6.0
"""For an offset, in standard errors. Under a complete set it is one pixel, which may be odd."""


def fit_sequence(
    rig: Rig, data: Measurements, timing: str, offset: bool = True
) -> tuple[Fit, Solution | None]:
    """By marginal likelihood. `timing` is "frozen", "sequential" or "auto".

    An offset passes for noise or detail in the first fit, so the two are found in turn.

    Returns:
        The fit, and the exact solution under it if the search had prepared that.
    """
    if not data.light().any():
        return Fit(Prior(), (data.noise or 0) / rig.noise(Prior())), None
    plain, likelihood = _fit_prior(rig, data, timing)
    solver = first = likelihood.solvers[0]
    if data.at_most and _has_less_noise(rig, data, plain, solver):
        found, solution = fit_sequence(rig, data.without_noise(), timing, offset)
        return found._replace(less_noise=True), solution
    found, error = plain, math.inf
    for attempt in range(5 * offset):
        more, error = _offset(solver, found)
        if not abs(more) > (1 if attempt else _HINT) * error:
            break
        total = found.offset + more
        found, again = _fit_prior(rig, data.with_values(data.values - total), timing)
        found, solver = found._replace(offset=total), again.solvers[0]
    sure = _SURE_IF_COMPLETE if data.count >= math.prod(rig.shape) else _SURE
    # Pairs leave a little, where their two arms differ. If it is nearly all, it is a corner pixel.
    little = not rig.schedule.differenced or 2 * found.offset**2 < data.values.square().nanmean()
    if little and abs(found.offset) > sure * error:
        return found, None
    whole = first.data is data and not (first.sample or plain.sequential)
    exact = whole and type(first) is type(kronecker(rig, data)) and has_eigenvectors(rig, data)
    return plain, likelihood.solutions(plain.prior)[0] if exact else None


def _has_less_noise(rig: Rig, data: Measurements, fit: Fit, sample: System) -> bool:
    """True if the buckets, or a complete set's inverse, scatter far less than `data` says."""
    if not data.noise or fit.prior.noise == GRID["noise"][0]:
        return False
    quadratic, _, count = sample.likelihood(sample.data.values)(fit.prior)
    ceiling = noise_ceiling(rig, data)
    if ceiling and 0 < ceiling.variance < data.noise / 2:
        return True
    return quadratic / fit.amplitude < count * (1 - max(0.2, 4 * math.sqrt(2 / max(count, 1))))


def fit_space(likelihood: Likelihood, shorten: bool = False) -> Prior:
    """The spatial prior and the noise. `shorten` halves the likeliest length."""
    prior = likelihood.climb(likelihood.scan_noise(Prior()), noise=4, length=1, smoothness=1)
    # Points and lines lie beyond a ridge, where noise or a huge amplitude explains them.
    rough = likelihood.scan_noise(prior._replace(length=2.0, smoothness=-1.0))
    if likelihood(rough := likelihood.climb(rough, noise=4)) < likelihood(prior):
        prior = likelihood.climb(rough, noise=4, length=1, smoothness=1)
    return likelihood.climb(moved(prior, "length", int(shorten)), noise=1)


def _fit_prior(rig: Rig, data: Measurements, timing: str) -> tuple[Fit, Likelihood]:
    """Also the likelihood of the sample that it was fitted on."""
    ceiling = noise_ceiling(rig, data) if data.noise is None else None
    if ceiling is not None and ceiling.reached:
        data = data.with_noise(ceiling.variance)
    # The likelihood sees only lit pixels, and its own length carries their edge too far out.
    likelihood = samples.in_space(rig, data)
    prior = fit_space(likelihood, shorten=rig.partly_lit)
    amplitude = likelihood.fit(prior).amplitude
    if len(data) > 1 or data.count > SAMPLE:
        likelihood = samples.in_time(rig, data)
        likelihood.most = _MOST_GROWTH * amplitude
        if data.count > SAMPLE and not rig.coherent:
            prior = likelihood.climb(likelihood.scan_noise(prior), noise=4)
    # A stream is sequential, unless all of its buckets say otherwise later.
    if timing == "auto" and rig.schedule.window and not data.one_set and not rig.coherent:
        timing = "sequential"
    alone = prior
    if timing != "sequential" or rig.coherent:
        prior = _fit_time(likelihood, prior, data)
    found = likelihood.fit(prior)
    if timing != "frozen" and (moving := _sequential(rig, data, likelihood, found, alone, timing)):
        found, likelihood = moving
    if data.noise is None:
        silent = found.prior._replace(noise=GRID["noise"][0])
        # To patterns that are rough themselves, a rough scene is just like noise.
        rough = [silent._replace(length=2.0**-5, smoothness=nu) for nu in (0.0, -1.0)]
        rivals = [silent, *rough * (likelihood.solvers[0].data.count <= SAMPLE)]
        least = found.cost + _EVIDENCE / 2
        seen = all(likelihood(rival) - likelihood.penalty(rival) > least for rival in rivals)
        found = found._replace(noise_seen=seen)
        if likelihood(silent) < least and isinstance(_solver(rig, data, found), Iterative):
            # All the buckets will be asked. Start from above, where they are quick to solve.
            allowed = (found.prior._replace(noise=noise) for noise in GRID["noise"][::-4])
            prior = next(p for p in allowed if likelihood(p) < least)
            found = found._replace(prior=prior if not rig.coherent else found.prior)
    if ceiling is not None and not ceiling.reached:
        if found.amplitude * rig.noise(found.prior) > ceiling.variance:
            found, likelihood = _fit_prior(rig, data.with_noise(ceiling.variance / 1.5), timing)
            return found._replace(noise_seen=False), likelihood
        found = found._replace(hidden_error=ceiling.in_a_pixel * (not found.noise_seen))
    return found, likelihood


def _solver(rig: Rig, data: Measurements, fit: Fit) -> System:
    window = data.select(slice(window_size(rig, data, fit.sequential)[0]))
    return choose_solver(rig, window, fit.prior, fit.sequential)


def _fit_time(likelihood: Likelihood, prior: Prior, data: Measurements) -> Prior:
    solver = likelihood.solvers[0]
    if len(data) == 1 and not solver.sequential:
        return likelihood.climb(prior, noise=1)
    if prior.duration == 0:
        prior = prior._replace(duration=4.0, time_smoothness=1.5)
    prior = likelihood.climb(prior, duration=2, noise=4, time_smoothness=1)
    if misses_coarse(likelihood.rig, data):  # With a mean of 0, frames would fade in between.
        prior = likelihood.climb(prior._replace(still=GRID["still"][4]), noise=4, duration=1)
    elif not data.one_set:
        prior = likelihood.climb(prior, still=1, duration=1, noise=4)
    if isinstance(solver, Kronecker) or likelihood.rig.coherent:
        if prior.noise <= GRID["noise"][16]:
            # Weak noise on a still scene can pass for change, with nothing leading away from that.
            still = likelihood.scan_noise(prior._replace(duration=GRID["duration"][-1]), 8)
            prior = likelihood.climb(min(prior, still, key=likelihood), noise=4, duration=2)
        prior = likelihood.climb(prior, noise=1, duration=1)
    return prior


def _sequential(
    rig: Rig, data: Measurements, frozen: Likelihood, fit: Fit, alone: Prior, timing: str
) -> tuple[Fit, Likelihood] | None:
    """The fit under sequential timing, if that was asked for or is clearly the likelier."""
    told = timing == "sequential"
    if rig.coherent:
        if not (told or (len(data) > 1 and ripples(rig, data, fit.prior))):
            return None
        # Nothing in a sample of these ties a frame's start to its end, so the frozen fit stays.
        prior = fit.prior._replace(duration=max(fit.prior.duration, 4.0 if len(data) == 1 else 1.0))
        return fit._replace(prior=prior, sequential=True), frozen
    hint = 0.0 if told else slope(frozen, fit)
    # A scene that changes within a frame has no rate of change that frames can show.
    fast = (
        data.count >= LONG_LIST and fit.prior.duration <= 1 and fit.prior.noise > GRID["noise"][16]
    )
    if not (told or hint > 0.25 or fast):
        return None
    likelihood = samples.in_time(rig, data, sequential=True)
    likelihood.most = frozen.most
    prior = _fit_time(likelihood, alone, data)
    found = likelihood.fit(prior._replace(duration=max(prior.duration, GRID["duration"][1])))
    if not told and hint <= 0.5:
        sample = likelihood.solvers[0]
        rival = Likelihood([type(sample)(rig, sample.data, False, sample.sample)], data.noise)
        if rival(rival.climb(fit.prior, noise=4, duration=2)) < found.cost + _EVIDENCE * (
            hint == 0
        ):
            return None
    return found, likelihood


def _offset(solver: System, fit: Fit) -> tuple[float, float]:
    """Generalised least squares for an offset and its error, with the scene's level left free.

    Where all patterns have the same total light the two can't be told apart: the error is infinite.
    """
    data, rig = solver.data, solver.rig

    def shapes() -> Tensor:
        """What an offset and the level add to the buckets, (2, T, M); empty if they are alike."""
        (numbers, places), seen = data.distinct, data.seen
        totals, ones = rig.select(numbers, solver.sample).totals[places], seen.double()
        if (power := float(totals[seen].square().sum())) > 0:
            # Only this part of a constant could not be the scene's level.
            ones = ones - totals * float(totals[seen].sum()) / power
        told = seen.sum() >= 16 and ones[seen].abs().max() >= 1e-4
        return torch.stack([ones, totals])[: 2 * bool(told)]

    usual = data.one_set and not data.lost  # Other layouts seldom come again.
    key = "offset", len(data), digest(data.numbers[0])
    if not len(both := rig.cache(key, shapes) if usual else shapes()):
        return 0.0, math.inf
    columns = torch.cat([both, solver.known(data.values).mean(0, keepdim=True)]).flatten(1)
    products = solver.solve(fit.prior, both).alpha.flatten(1) @ columns.T
    (precision, shared, along), (_, level, along_level) = products.tolist()
    share = shared / (level or 1)
    if not (precision := precision - share * shared) > 0:
        return 0.0, math.inf
    return (along - share * along_level) / precision, math.sqrt(fit.amplitude / precision)
