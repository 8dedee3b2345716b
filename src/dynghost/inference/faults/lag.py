"""The amplifier's lag: the one under which no reading is related to the pattern before it."""

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.edges import sharpness, steps_of
from dynghost.inference.faults.spectra import middle, quantiles
from dynghost.inference.faults.terms import Explained

_SURE, _LEAST = 5.0, 0.01
"""In standard errors; and the share below which a lag isn't worth a repair."""
_BRIEF = 10.0
"""In −2 log p: what a brief lag must gain over an RC filter's."""
_ECHO = 50.0
"""The same for a lag that only its ghost shows."""
_CLEAR = 30.0
"""The same for a lag that only the largest buckets show, if it leaves them no more than noise."""
_LEAST_ALONE = 0.06
"""The least share without pairs, where so small a lag hardly shows in the picture."""
_LARGE = 0.02
"""The share of the readings, at either end, that count as large."""


def find_lag(known: Explained, told: float | None) -> Lag:
    """Solves Σ zᵢ (Q H⁻¹ y)ᵢ = 0, where zᵢ is what the pattern before reading i should have given.

    With the earlier reading itself for z, noise that is slow would pass for a lag.
    """
    if told == 0 or known.blind:
        return Lag(told) if told is not None else _from_echoes(known)
    expected = _expected(known)
    if told is not None:
        forms = [Lag(told), Lag(told, brief=True)]
    elif lag := _solved(known, expected, Lag(known.terms.lag.share)):
        forms = [lag, _solved(known, expected, Lag(min(lag.share, 0.4), brief=True)) or lag]
    else:
        return Lag()
    if told is None and not known.model.balanced and forms[0].share < _LEAST_ALONE:
        return Lag()
    if not forms[1].reversible:
        return forms[0]
    return forms[_is_brief(known, forms, told is not None)]


def _from_echoes(known: Explained) -> Lag:
    """The lag that the first and the last of the fullest frames agree on."""
    seen = known.seen.sum(1)
    first, last = int(seen.argmax()), len(seen) - 1 - int(seen[::-1].argmax())
    lag = _from_ghost(known, last)
    agreed = not lag.share or abs(_from_ghost(known, first).share - lag.share) < 0.05
    return lag if agreed else Lag()


def _from_ghost(known: Explained, frame: int) -> Lag:
    """For coherent patterns alone, where a lag lays a ghost over the picture.

    The share is the one whose removal leaves the fewest edges. That of one frame must be clear.
    """
    model, layout = known.model, known.layout
    if model.steps > 1 or not known.usable[frame]:
        return Lag()
    both = layout.rows(np.stack([known.readings, np.roll(known.readings, 1)]), 0)[:, frame]
    both = (both - middle(both)) * (known.seen[frame] & (layout.index[frame] > 0))
    if abs(both[1]).max() < 10 * np.median(abs(both[1])):  # Points can be each other's ghosts.
        return Lag()
    rest = both * (abs(both[1]) < 0.7 * abs(both[1]).max())
    steps = steps_of(model, np.vstack([both, rest]), layout.frames[frame])

    def gain(share: float, own: Array = steps[0], ghost: Array = steps[1]) -> float:
        floor = 0.02 * abs(own).mean() + 1e-30
        before, after = (np.sqrt(abs(v) + floor).mean() for v in (own, own - share * ghost))
        return float(4 * model.count * np.log(before / after))

    share = max(np.arange(0, 0.6, 0.04), key=gain)
    share = max(np.arange(max(share - 0.04, 0), share + 0.04, 0.002), key=gain) if share else 0
    # Stripes can be the ghost of all-on or of each other, so many other buckets must show it too.
    if gain(share) < _ECHO or gain(share, *steps[2:]) < _BRIEF:
        return Lag()
    clear = sharpness(model, both[:1] - share * both[1:], layout.frames[frame])[0] > _BRIEF
    return Lag(float(share) if clear else 0)


def _solved(known: Explained, expected: Array, lag: Lag) -> Lag | None:
    """The lag of this form, if it stands out from its error.

    The largest buckets tell the most, but a real detector treats them oddly. So they only sharpen
    what the others show.
    """
    low, high = quantiles(expected, _LARGE, 1 - _LARGE)
    near = np.zeros(expected.shape, bool)
    if known.model.coherent:
        large = (expected < low) | (expected > high)
        near = known.model.sums(large | np.roll(large, 1, 1)).repeat(known.model.steps, 1) > 0
    instrument = _delayed(known, np.minimum(np.maximum(expected, low), high)) * ~near
    found, slope = _root(known, instrument, lag)
    # A sure share is five errors, and the sharper one at most four more.
    least = _LEAST if known.model.balanced or lag.brief else _LEAST_ALONE / 2
    if found.share <= least and not near.any():
        return None
    sharp, error = _root(known, _delayed(known, expected), lag)[0], np.inf
    if found.reversible:
        terms = instrument * known.witness(_rows(known, found))
        error = float(np.linalg.norm(_by_pattern(known, terms))) / -slope
    sure = found.share > max(_LEAST, _SURE * error)
    if not (sharp.reversible and sharp.share > _LEAST):
        return found if sure else None
    if near.any():  # Under a smooth scene only they show it, and then it must explain them all.
        near[:, : known.model.steps] = False  # The amplifier may have had a pause before those.
        before, after = (_unevenness(known, each) for each in (Lag(), sharp))
        without, left, noise = before[near].sum(), after[near].sum(), after[~near].mean()
        gain = (without - left) / known.model.steps
        to_noise = gain > _CLEAR * noise and left < 1.5 * noise * near.sum()
        to_noise &= known.model.balanced and sharp.share > _LEAST_ALONE
        if (without > 10 * left or to_noise) and sharp.share < 0.6:
            return sharp
    return (sharp if abs(sharp.share - found.share) < 4 * error else found) if sure else None


def _unevenness(known: Explained, lag: Lag) -> Array:
    """The squared deviation of each pair's sum from its frame's median, (T, M)."""
    sums = known.model.sums(_rows(known, lag))
    return np.square(sums - middle(sums)).repeat(known.model.steps, 1) * known.usable


def _root(known: Explained, instrument: Array, lag: Lag) -> tuple[Lag, float]:
    """By Newton's method from this lag; also the score's slope."""
    weights = known.witness(instrument)
    for _ in range(3 if lag.brief else 1):
        score, further = (
            (weights * _rows(known, lag._replace(share=lag.share + more))).sum()
            for more in (0, 0.01)
        )
        slope = (further - score) / 0.01
        lag = lag._replace(share=lag.share - score / slope if slope < 0 else -1)
        if not lag.reversible:
            break
    return lag, slope


def _is_brief(known: Explained, forms: list[Lag], told: bool) -> bool:
    """True if the second form is clearly the likelier on the mean frame."""
    model, rows = known.model, np.stack([_rows(known, form) for form in forms])
    part, values = known.weights.scene, model.differences(rows)
    if told and known.weights.sums:
        part, values = known.weights.sums, model.sums(rows)
    errors = part.times(values) / np.sqrt(part.diagonal) * known.usable
    costs = 5 * np.log1p(np.square(errors) / 4) / len(known.rows)
    if told or not model.coherent:
        return bool((costs[0] - costs[1]).sum() > _BRIEF)
    # Each form can make the sums constant. The wrong one then leaves an echo of each pattern in
    # the next, which blurs the picture's edges.
    fullest = int(known.seen.sum(1).argmax())
    if np.diff(sharpness(model, rows[:, fullest], known.layout.frames[fullest])) > _BRIEF / 2:
        return True
    # It shows in their signs too. A scene may have such an echo, so that of all-on must agree.
    echo = (np.tanh(errors) * np.roll(np.tanh(errors), 1, 2)).sum(1)
    signs = np.square(echo.sum(1)) / (np.square(echo).sum(1) + 1e-300)
    after = np.roll(model.all_on[model.places(known.layout.frames)], 1, 1)
    level = (costs[0] - costs[1])[after].sum()
    return bool(level > 0 and level + signs[0] - signs[1] > _BRIEF)


def _by_pattern(known: Explained, terms: Array) -> Array:
    """A score's part from each pattern. A still scene repeats its errors, so those add up."""
    model = known.model
    patterns = model.places(known.layout.frames)[:, :: model.parts]
    return np.bincount(patterns.ravel(), terms.reshape(-1, model.steps).sum(1))


def _expected(known: Explained) -> Array:
    """Each reading less its frame's level, (T, M): without sums, as the others predict it."""
    model, scene = known.model, known.weights.scene
    values = model.differences(known.rows)
    if not model.balanced:
        plain = model.steps == 1 and known.seen.all()
        values = values - (known.errors if plain else scene.times(values) / scene.diagonal)
    return model.from_differences(values - middle(values))


def _delayed(known: Explained, rows: Array) -> Array:
    """By one reading, and at the first of a pair only: within one, a leak is like unequal arms."""
    layout, model = known.layout, known.model
    stream = np.concatenate([[0], layout.stream(rows)[:-1]]) * ~known.unknown
    stream[layout.beginnings] = 0
    return layout.rows(stream, 0) * (np.arange(model.count) % model.steps == 0)


def _rows(known: Explained, lag: Lag) -> Array:
    """What `known.rows` would be under another lag, times 1 − share, which makes it linear."""
    if lag == known.terms.lag:
        return known.rows * (1 - lag.share)
    change = (known.undone(lag) - known.undone(known.terms.lag)) * ~known.unknown
    return (known.rows + known.layout.rows(change, 0)) * (1 - lag.share)
