"""The simulated rig of `dynghost live --demo`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from dynghost.detectors import Detector
from dynghost.detectors.catalogue import DETECTORS
from dynghost.detectors.photodiode import Photodiode
from dynghost.errors import check_number, choose
from dynghost.files.arrays import Array
from dynghost.patterns import Schedule
from dynghost.patterns.grids import coarse_grid
from dynghost.pipeline.camera import Reconstructor
from dynghost.scenes import Clock, Staging, open_scenes

_SPEED, _LOOP, _BRIGHTNESS = 4, 240, 0.1
"""The scene's own pixels a frame, its frames before the next scene, and about its mean."""


class Controls(NamedTuple):
    """`light` is log10 of the mean photons a bucket."""

    detector: str = "snspd"
    light: float = 4.0
    speed: float = 3.0


class DemoRig:
    """Moving shapes. Its buckets have the detector undone, so that one camera suits all."""

    detectors: Mapping[str, Detector] = {**DETECTORS, "analog": Photodiode()}

    def __init__(self, schedule: Schedule) -> None:
        # A coarse grid is all that the patterns see, and leaves the cores to the reconstruction.
        self.grid = coarse_grid(schedule.shape, 64)
        coarse = schedule.dense().operator.coarse(self.grid)
        self.schedule = Schedule(coarse, schedule.sets, schedule.steps)
        DETECTORS["snspd"].check_patterns(schedule.operator)
        self.dgi = Reconstructor(self.schedule, "dgi")
        speed = _SPEED * math.sqrt(math.prod(schedule.shape)) / 256
        self.scenes = open_scenes("shapes", Staging(schedule.shape, "test", "linear", speed, 3))
        self.controls, self._time, self._frame = Controls(), 0.0, 0
        self._level = _BRIGHTNESS * float(coarse.totals.mean())
        self._generator = torch.Generator().manual_seed(0)

    def adjust(self, detector: Any, light: Any, speed: Any) -> None:
        name = choose("detector", detector, {name: name for name in self.detectors})
        check_number("light", light, 0, 8)
        check_number("speed", speed, 0, 100)
        self.controls = Controls(name, light, speed)

    def measure(self) -> tuple[Array, Array]:
        """The next frame's buckets, and its scene."""
        controls, (index, time) = self.controls, divmod(self._time, _LOOP - 1)
        scene = self.scenes.at(int(index), Clock(_LOOP, np.array([time])), self.grid)
        lamp, detector = 10**controls.light / self._level, self.detectors[controls.detector]
        light = self.schedule.forward(scene, self._frame)[0].double().relu() * lamp
        self._time, self._frame = self._time + controls.speed / _SPEED, self._frame + 1
        readings = detector.read(detector.draw(light, self._generator))
        return (readings.values / lamp).numpy(), scene[0].numpy()
