"""The prior on a scene: Matérn in space, where the cosine basis makes it diagonal, and in time."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

_STILL_DURATION = 1000.0
"""Frames. A background does change in the end, and a kernel of exactly 1 would be singular."""


class Prior(NamedTuple):
    """A scene's covariance and the noise's, for an amplitude of 1.

    Attributes:
        length: 1/κ of the spectrum (κ² + k²)^-(ν+1), as a fraction of the frame.
        smoothness: Its ν. At −1 the pixels are independent.
        noise: The noise's variance, as a power of ten times `Rig.unit`.
        duration: The correlation time, in frames. At 0 the frames are independent.
        time_smoothness: The ν in time: 1/2, 3/2 or 5/2.
        still: The share of the scene's variance that stays, as a background does.
    """

    length: float = 0.5
    smoothness: float = 0.5
    noise: float = -11.0
    duration: float = 0.0
    time_smoothness: float = 0.5
    still: float = 0.0

    @property
    def in_space(self) -> tuple[float, float]:
        return self.length, self.smoothness

    @property
    def in_time(self) -> tuple[float, float, float]:
        return self.duration, self.time_smoothness, self.still

    def spectrum(self, frequencies: Tensor, resolved: float) -> Tensor:
        """The variance of the cosine modes of these squared frequencies, in half cycles a frame.

        It is 1 at `resolved`, about the finest that the patterns tell. So `noise` means much the
        same under every prior, and a search can move one number at a time.
        """
        knee = (math.pi * self.length) ** -2
        return ((knee + frequencies) / (knee + resolved)) ** -(self.smoothness + 1)

    def correlation(self, lags: Tensor) -> Tensor:
        """Of the scene with itself `lags` frames later."""
        if self.duration == 0:
            changing = (lags == 0).double()
        else:
            r = lags.abs().mul_(math.sqrt(2 * self.time_smoothness) / self.duration)
            changing = r.neg().exp_()
            if self.time_smoothness > 1:
                changing.addcmul_(changing, r.addcmul(r, r / 3) if self.time_smoothness > 2 else r)
        if not self.still:
            return changing
        return changing.lerp_(lags.abs().div_(-_STILL_DURATION).exp_(), self.still)

    def time_modes(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """The eigenvalues (K,) and eigenvectors (K, K) of the correlations between K times."""
        return _time_modes(self.in_time, ((array := times.numpy()) - array[0]).tobytes())


@lru_cache(maxsize=2048)
def _time_modes(in_time: tuple[float, float, float], packed: bytes) -> tuple[Tensor, Tensor]:
    times = torch.frombuffer(bytearray(packed), dtype=torch.float64)
    prior = Prior(0, 0, 0, *in_time)
    values, vectors = torch.linalg.eigh(prior.correlation(times[:, None] - times))
    return values.clamp(min=0), vectors
