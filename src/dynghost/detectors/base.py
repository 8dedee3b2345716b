"""What every detector does."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import InputError, check_seed
from dynghost.files.arrays import as_array
from dynghost.patterns import Fast, Operator
from dynghost.patterns.steps import mix, mixing


class Readings(NamedTuple):
    """Buckets as methods take them: Σ pattern · frame plus noise of mean zero, in float64.

    NaN marks a lost value. `variance` has the shape of `values`, or is None if unknown.
    """

    values: Tensor
    variance: Tensor | None = None

    def select(self, frames: int | slice | Tensor | None) -> "Readings":
        return Readings(
            self.values[frames], None if self.variance is None else self.variance[frames]
        )

    def of_planes(self, frames: slice) -> "Readings":
        """Some frames of values (P, T, M)."""
        return Readings(
            self.values[:, frames], None if self.variance is None else self.variance[:, frames]
        )

    def scaled(self, factor: float) -> "Readings":
        variance = None if self.variance is None else self.variance * factor**2
        return Readings(self.values * factor, variance)

    def differences(self, steps: int) -> "Readings":
        """The buckets of `Schedule.differences`."""
        if steps == 1:
            return self
        variance = None if self.variance is None else mix(self.variance, mixing(steps) ** 2)
        return Readings(mix(self.values, mixing(steps)), variance)


class Detector(ABC):
    """What turns light into readings. `dynghost.detector` gives one.

    `sample`, `mean_response` and `undo` take arrays or tensors of any shape, such as buckets
    (T, M). For a counter, light is in mean photons that arrive in a window, and readings are
    counts. The other methods are for a subclass to fill in, and get checked float64 tensors.

    Example:
        >>> import dynghost
        >>> spad = dynghost.detector("spad")
        >>> photons, variance = spad.undo(spad.sample(np.full((8, 188), 100.0), seed=0))
        >>> round(photons.mean(), -1).item()
        100.0
    """

    def sample(self, light: Any, seed: int | None = None) -> Any:
        """Draw noisy readings. They carry no gradient; `mean_response` does.

        Args:
            light: Σ pattern · frame, of any shape: the mean photons that arrive for a counter,
                and in the readings' units for an analog detector.
            seed: The same seed gives the same noise. By default it is new at each call.

        Returns:
            Float64 counts or readings in that shape: a tensor for a tensor, and else an array.

        Example:
            >>> import dynghost
            >>> dynghost.detector("spad").sample(np.full((8, 188), 100.0), seed=0).shape
            (8, 188)
        """
        signal = _tensor(light, "the light")
        if not signal.isfinite().all():
            raise InputError("the light holds infinite or NaN values; give finite ones")
        self.check_light(signal)
        generator = torch.Generator(signal.device)
        if seed is None:
            generator.seed()
        else:
            check_seed(seed)
            generator.manual_seed(int(seed))
        readings = self.draw(signal, generator)
        return readings if isinstance(light, Tensor) else readings.numpy()

    def undo(self, readings: Any) -> tuple[Any, Any]:
        """Estimate the light behind each reading: the inverse of `mean_response`.

        Args:
            readings: Counts, or an analog detector's readings, of any shape. NaN is a lost one.

        Returns:
            The light and its variance, in that shape, and for a counter in photons that arrive.
            Both are NaN where the detector saturated, and the variance also if it is unknown.

        Example:
            >>> import dynghost
            >>> photons, variance = dynghost.detector("snspd").undo([915])
            >>> photons.round(), variance.round()
            (array([1000.]), array([1092.]))
        """
        values = _tensor(readings, "the readings")
        self.check_readings(values, "the readings")
        light, variance = self.read(values)
        variance = torch.full_like(light, torch.nan) if variance is None else variance
        variance = variance.masked_fill(light.isnan(), torch.nan)
        if isinstance(readings, Tensor):
            return light, variance
        return light.numpy(), variance.numpy()

    def mean_response(self, light: Any) -> Any:
        """The mean of the readings that `sample` draws, as a differentiable function of the light.

        It takes in a counter's efficiency, dark counts, dead time, afterpulses and crosstalk, and
        an analog detector's clipping. docs/detectors.md has the equations.

        Args:
            light: Σ pattern · frame, of any shape: the mean photons that arrive for a counter,
                and in the readings' units for an analog detector.

        Returns:
            The mean counts or readings, in that shape. A tensor gives a tensor that carries its
            gradient, and anything else an array.

        Example:
            >>> import dynghost
            >>> photons = torch.tensor(1000.0, requires_grad=True)
            >>> counts = dynghost.detector("snspd").mean_response(photons)
            >>> counts.backward()
            >>> round(counts.item()), round(photons.grad.item(), 2)
            (915, 0.88)
        """
        signal = light.double() if isinstance(light, Tensor) else _tensor(light, "the light")
        self.check_light(signal.detach().nan_to_num())
        mean = self.mean(signal)
        if not isinstance(light, Tensor):
            return mean.numpy()
        return mean.to(light.dtype) if light.is_floating_point() else mean

    def mean(self, light: Tensor) -> Tensor:
        """The mean of `draw`. A detector that isn't linear overrides this."""
        return light

    def check_light(self, light: Tensor) -> None:  # noqa: B027
        """Refuse light that this detector can't receive."""

    def check_patterns(self, operator: Operator) -> None:
        """Refuse signed patterns if it can't take negative light."""
        if isinstance(operator, Fast) and operator.signed:
            self.check_light(torch.tensor(-1.0))
        elif operator.signed:
            # A camera's pictures of patterns dip below zero once its dark frame is taken off.
            negative = sum(part.clamp(max=0).sum() for part in operator.typical.blocks())
            if -negative > 0.01 * operator.typical.totals.sum():
                self.check_light(torch.as_tensor(negative))

    def check_readings(self, readings: Tensor, name: str) -> None:
        """Refuse readings that this detector can't have given."""
        if not math.isfinite(readings.sum()) and readings.isinf().any():  # A sum is quicker.
            raise InputError(f"{name}: holds infinite values; mark lost buckets with NaN")

    @abstractmethod
    def draw(self, light: Tensor, generator: torch.Generator) -> Tensor:
        """Noisy readings of the mean light, in its shape and in float64."""

    @abstractmethod
    def read(self, readings: Tensor) -> Readings:
        """The light that these readings stand for, with NaN where it can't be told."""

    def weigh(self, readings: Tensor) -> Readings:
        """`read` for sequences (..., T, M), with variances fit to serve as weights."""
        return self.read(readings)


def _tensor(value: Any, name: str) -> Tensor:
    # Float64 from the start, so that unsigned counts can't wrap around.
    if isinstance(value, Tensor):
        return value.detach().double()
    return torch.from_numpy(np.array(as_array(value, name), np.float64, order="C"))
