"""A slow counter that follows every arrival, and shares no formula with the product."""

import heapq
import math

import numpy as np


def count(counter, photons, windows, seed):
    """Counts of consecutive windows. Times are in windows."""
    rng = np.random.default_rng(seed)
    dead = counter.dead_time_ns * 1e-9 / (counter.window_ms * 1e-3)
    light = rng.uniform(-1, windows, rng.poisson(photons * (windows + 1)))
    dark_rate = counter.dark_counts_per_s * counter.window_ms * 1e-3
    dark = rng.uniform(-1, windows, rng.poisson(dark_rate * (windows + 1)))
    arrivals = np.sort(np.concatenate([light[rng.random(len(light)) < counter.efficiency], dark]))
    neighbours = -math.log(1 - counter.crosstalk_probability)
    crosstalk = _endless(lambda: rng.poisson(neighbours, 4096))
    chance = _endless(lambda: rng.random(4096))
    # Traps release their charge some dead times later, and well within a window.
    delay = _endless(lambda: rng.exponential(8 * dead, 4096))

    counts, afterpulses, live_from = [0] * (windows + 1), [], -1.0
    for time in _merged(arrivals.tolist(), afterpulses):
        if time >= live_from:
            live_from, waiting = time + dead, 1
            while waiting:
                counts[int(time + 1)] += 1
                waiting += next(crosstalk) - 1
                if next(chance) < counter.afterpulse_probability:
                    heapq.heappush(afterpulses, time + dead + next(delay))
        elif counter.paralysable:
            live_from = time + dead
    return np.array(counts[1:])


def _merged(arrivals, afterpulses):
    for arrival in arrivals:
        while afterpulses and afterpulses[0] < arrival:
            yield heapq.heappop(afterpulses)
        yield arrival


def _endless(draw):
    while True:
        yield from draw().tolist()
