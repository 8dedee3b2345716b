"""The amplifier's lag: the one under which no reading is related to the pattern before it."""

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import least_noise
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.terms import Explained

_SURE, _LEAST = 6.0, 0.01
"""In standard errors; and the share below which a lag isn't worth a repair."""
_BRIEF = 10.0
"""In −2 log p a frame: what a brief lag must gain over an RC filter's."""


def find_lag(known: Explained, told: float | None) -> Lag:
    """Solves Σ zᵢ (Q H⁻¹ y)ᵢ = 0, where zᵢ is what the pattern before reading i should have given.

    With the earlier reading itself for z, noise that is slow would pass for a lag.
    """
    if told is not None:
        forms = [Lag(told), Lag(told, brief=True)]
    elif known.blind or (lag := _solved(known, Lag(known.terms.lag.share))) is None:
        return Lag()
    else:
        forms = [lag, _solved(known, Lag(min(lag.share, 0.4), brief=True)) or lag]
    if not forms[0].share or not forms[1].reversible or known.blind:
        return forms[0]
    return forms[_cost(known, forms[1]) + _BRIEF < _cost(known, forms[0])]


def _solved(known: Explained, lag: Lag) -> Lag | None:
    """By Newton's method from this one, if it stands out from its error."""
    layout, model = known.layout, known.model
    weights = known.witness(_instrument(known))

    def products(share: float) -> Array:
        return weights * _rows(known, lag._replace(share=share)) * (1 - share)

    for _ in range(3 if lag.brief else 1):
        score = products(lag.share).sum()
        slope = (products(lag.share + 0.01).sum() - score) / 0.01
        if not slope < 0 or not (lag := lag._replace(share=lag.share - score / slope)).reversible:
            return None
    if lag.share < _LEAST:
        return None
    # A still scene repeats its errors, so a pattern's count once, however many frames there are.
    terms = _instrument(known) * known.witness(_rows(known, lag)) * (1 - lag.share)
    runs = terms.reshape(len(terms), -1, model.steps).sum(2)
    patterns = model.places(layout.frames)[:, :: model.parts]
    error = np.sqrt(np.square(np.bincount(patterns.ravel(), runs.ravel())).sum()) / -slope
    return lag if lag.share > _SURE * error else None


def _instrument(known: Explained) -> Array:
    model, weights, layout = known.model, known.weights, known.layout
    expected = known.rows
    if not model.balanced:
        values = model.differences(known.rows)
        held_out = values - weights.scene.times(values) / weights.scene.diagonal
        expected = model.from_differences(held_out)
    low, centre, high = quantiles(expected, 0.02, 0.5, 0.98)
    before = layout.rows(np.roll(layout.stream(expected.clip(low, high) - centre), 1), 0)
    # Within a pair, a leak can't be told from two arms that differ.
    return before * (np.arange(model.count) % model.steps == 0)


def _rows(known: Explained, lag: Lag) -> Array:
    """What `known.rows` would be under another lag."""
    change = known.undone(lag) - known.undone(known.terms.lag)
    change[known.terms.flashes] = change[0] = 0
    return known.rows + known.layout.rows(change, 0)


def _cost(known: Explained, lag: Lag) -> float:
    """A frame's mean −2 log p, from its held-out errors, with the Jacobian of H."""
    rows = _rows(known, lag) * (1 - lag.share)
    model, weights = known.model, known.model.fit(rows, known.layout.frames, least_noise(rows))
    part, values = (weights.sums, model.sums(rows)) if weights.sums else (weights.scene, None)
    errors = part.times(model.differences(rows) if values is None else values) / part.diagonal
    sizes = np.log(quantiles(np.square(errors), 0.6, 0.9)).mean(0)[known.usable]
    return float(sizes.mean()) * errors.shape[1] if len(sizes) else 0.0
