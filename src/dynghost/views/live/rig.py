"""The simulated rig of `dynghost live --demo`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from dynghost.detectors import Detector, Readings
from dynghost.detectors.catalogue import DETECTORS
from dynghost.detectors.photodiode import Photodiode
from dynghost.errors import check_number, choose
from dynghost.files.arrays import Array
from dynghost.methods.catalogue import UNTRAINED
from dynghost.patterns import Fast, Schedule
from dynghost.patterns.grids import coarse_grid
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.vetting import saturation
from dynghost.scenes import Clock, Staging, open_scenes

_SCENE_SPEED = 4
"""Pixels a frame at 256×256. The speed control plays the scene faster or slower than that."""
_FRAMES_A_SCENE, _MEAN_BRIGHTNESS = 240, 0.1
_PIXELS_AHEAD = 2**16
"""Of the frames that are simulated at once. More would make the video stutter."""
_HADAMARD = "hadamard:size=64,count=188,pairs=true"
"""Small, since changing patterns take longer; in pairs, since a counter takes no negative light."""
_SPECS = {"fixed": _HADAMARD, "video": f"{_HADAMARD},order=video"}


class Controls(NamedTuple):
    """What the page's controls are set to.

    Attributes:
        detector: A key of `DemoRig.detectors`.
        light: log10 of the mean photons a bucket.
        patterns: A key of `DemoRig.patterns`.
        speed: Of the scene, in pixels a frame at 256×256.
    """

    detector: str = "snspd"
    light: float = 4.0
    patterns: str = "given"
    speed: float = 1.0


class MeasuredFrame(NamedTuple):
    """One frame's readings. Only the demo gives more than the buckets.

    Attributes:
        buckets: (M,), with NaN for lost ones.
        pictures: To show beside the result, by their panels' names.
        saturation: The warning about it, if any: the demo's buckets have their detector undone.
    """

    buckets: Array
    pictures: Mapping[str, Array] = {}
    saturation: list[str] | None = None


class _LinearClock(Clock):
    """The demo's paths are straight, so no spline need be fitted to them."""

    def follow(self, make_path: Callable[[int], Array]) -> Array:
        assert self.times is not None
        start, after = make_path(2)
        return np.asarray(start + np.multiply.outer(self.times, after - start))


class _Projector:
    """One choice of patterns, with its reconstructors and scenes of its size."""

    def __init__(self, camera: Reconstructor) -> None:
        self.camera, schedule = camera, camera.schedule
        DETECTORS["snspd"].check_patterns(schedule.operator)
        if not isinstance(schedule.operator, Fast):
            # A coarse grid is all that they see, and leaves the cores to the reconstruction.
            coarse = schedule.dense().operator.coarse(coarse_grid(schedule.shape, 64))
            schedule = Schedule(coarse, schedule.parts, schedule.steps, window=schedule.window)
        self.schedule, self.dgi = schedule, Reconstructor(schedule, "dgi")
        self.level = _MEAN_BRIGHTNESS * float(schedule.operator.totals.mean())
        speed = _SCENE_SPEED * math.sqrt(math.prod(camera.schedule.shape)) / 256
        staging = Staging(camera.schedule.shape, "test", "linear", speed, 3)
        self.scenes = open_scenes("shapes", staging)


class DemoRig:
    """Moving shapes. Its buckets have the detector undone, so that one camera suits all.

    Args:
        camera: For the patterns that it starts with.
        name: Of those patterns.
        options: Those that `camera` was made with.
        recorded: Its buckets go to a file, so its patterns must neither change nor start again.

    Attributes:
        patterns: The choices, with their labels.
    """

    detectors: Mapping[str, Detector] = {**DETECTORS, "analog": Photodiode()}

    def __init__(
        self, camera: Reconstructor, name: str, options: Mapping[str, Any], recorded: bool
    ) -> None:
        changing = "changing" if camera.schedule.sets > 1 else "one fixed set"
        self.patterns = {"given": f"{name}: {changing}"}
        # A network other than `unrolled` has learned one set of patterns.
        if not recorded and camera.settings["method"] in (*UNTRAINED, "unrolled"):
            self.patterns |= {
                "fixed": "Hadamard: one fixed set",
                "video": "Hadamard: video schedule",
            }
        self.controls = self._applied = self._simulated = Controls()
        self._ahead: list[MeasuredFrame] = []
        self._options = {
            k: options[k] for k in ("method", "model", "as_recorded", "device") if k in options
        }
        self._projectors, self._recorded = {"given": _Projector(camera)}, recorded
        self._time, self._frame, self._generator = 0.0, 0, torch.Generator().manual_seed(0)

    @property
    def camera(self) -> Reconstructor:
        """The reconstructor for the patterns of the latest frame."""
        return self._projectors[self._applied.patterns].camera

    def adjust(self, **changes: Any) -> None:
        """Set some of the `controls`, and leave the others as another page may have set them."""
        wanted = self.controls._replace(**changes)
        check_number("light", wanted.light, 0, 8)
        check_number("speed", wanted.speed, 0, 100)
        self.controls = wanted._replace(
            detector=choose("detector", wanted.detector, {name: name for name in self.detectors}),
            patterns=choose("patterns", wanted.patterns, {name: name for name in self.patterns}),
        )

    def measure(self) -> MeasuredFrame:
        """The next frame under the present controls."""
        controls = self.controls
        if controls.patterns not in self._projectors:
            camera = Reconstructor(_SPECS[controls.patterns], **self._options)
            self._projectors[controls.patterns] = _Projector(camera)
        projector = self._projectors[controls.patterns]
        # Earlier frames had other noise, or other patterns.
        changed = controls._replace(speed=0) != self._applied._replace(speed=0)
        if changed and not (self._recorded and self._frame % projector.schedule.sets):
            self._applied, self._frame, self._ahead = controls, 0, []
            projector.camera.reset()
        if not self._ahead or controls != self._simulated:
            self._ahead, self._simulated = self._simulate(projector, controls), controls
        self._time, self._frame = self._time + controls.speed / _SCENE_SPEED, self._frame + 1
        return self._ahead.pop(0)

    def _simulate(self, projector: _Projector, controls: Controls) -> list[MeasuredFrame]:
        """The next few frames of this scene, which take little longer than one does."""
        schedule, (index, time) = projector.schedule, divmod(self._time, _FRAMES_A_SCENE - 1)
        ahead = max(1, _PIXELS_AHEAD // max(math.prod(schedule.shape), 64**2))
        times = time + np.arange(ahead) * controls.speed / _SCENE_SPEED
        clock = _LinearClock(_FRAMES_A_SCENE, times[times < _FRAMES_A_SCENE - 1])
        scene = projector.scenes.at(int(index), clock, schedule.shape)
        lamp, detector = 10**controls.light / projector.level, self.detectors[controls.detector]
        light = schedule.forward(scene, self._frame).double().relu() * lamp
        counts = detector.draw(light, self._generator)
        buckets = detector.read(counts).values / lamp
        plain = projector.dgi.from_readings(Readings(buckets), self._frame).frames
        return [
            MeasuredFrame(
                row,
                {"dgi": picture, "truth": truth},
                saturation(counts[t], detector) if np.isnan(row).any() else [],
            )
            for t, (row, picture, truth) in enumerate(
                zip(buckets.numpy(), plain.numpy(), scene.numpy(), strict=True)
            )
        ]
