"""Paths: where a scene is in each frame, as (T, 2) shifts (y, x) in pixels."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator

from dynghost.files.arrays import Array

Motion = Callable[[Generator, int, float], Array]


def linear(rng: Generator, frames: int, speed: float) -> Array:
    return np.outer(speed * np.arange(frames), _heading(rng))


def oscillatory(rng: Generator, frames: int, speed: float) -> Array:
    return _ellipse(frames, speed, 3 * speed, rng.uniform(0.5, 1.5))


def random_walk(rng: Generator, frames: int, speed: float) -> Array:
    return _follow(rng.normal(0, speed / 2, (frames - 1, 2)))


def circular(rng: Generator, frames: int, speed: float) -> Array:
    return _ellipse(frames, 3 * speed, 3 * speed, rng.choice([-1, 1]), rng.uniform(0, 2 * np.pi))


def accelerating(rng: Generator, frames: int, speed: float) -> Array:
    """From rest, at 0.2·speed pixels a frame²."""
    return np.outer(0.2 * speed * np.arange(frames) ** 2 / 2, _heading(rng))


def stop_and_go(rng: Generator, frames: int, speed: float) -> Array:
    """Every 3 frames a new heading, moving with probability 0.7."""
    legs = [speed * _heading(rng) * (rng.random() < 0.7) for _ in range(0, frames, 3)]
    return _follow(np.repeat(legs, 3, axis=0)[: frames - 1])


MOTIONS: Mapping[str, Motion] = {
    "linear": linear,
    "oscillatory": oscillatory,
    "random-walk": random_walk,
    "circular": circular,
    "accelerating": accelerating,
    "stop-and-go": stop_and_go,
}


def any_motion(rng: Generator, frames: int, speed: float) -> Array:
    return list(MOTIONS.values())[rng.integers(len(MOTIONS))](rng, frames, speed)


def headline(rng: Generator, frames: int, index: int) -> Array:
    """The three motions of the Moving MNIST benchmark in turn, for a 256×256 frame."""
    if index % 3 == 0:
        return linear(rng, frames, rng.uniform(2, 8))
    if index % 3 == 1:
        reach = rng.uniform(10, 30)
        return _ellipse(frames, 0.3 * reach, reach, rng.uniform(0.5, 2))
    return random_walk(rng, frames, 10)


def _heading(rng: Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.sin(angle), np.cos(angle)])


def _ellipse(frames: int, y: float, x: float, cycles: float, start: float = 0) -> Array:
    phase = start + 2 * np.pi * cycles * np.arange(frames) / frames
    return np.stack([y * np.cos(phase), x * np.sin(phase)], axis=1)


def _follow(steps: Array) -> Array:
    return np.concatenate([np.zeros((1, 2)), np.cumsum(steps, axis=0)])
