"""What takes part in a study: constant images, methods, trained networks and a user's own."""

import importlib
import os
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from dynghost.errors import InputError, dimensions
from dynghost.files.arrays import Array, as_array
from dynghost.methods.catalogue import SOLVERS
from dynghost.methods.models import Model
from dynghost.pipeline.camera import Reconstructor
from dynghost.studies.protocol import DATASETS, Protocol, Setting
from dynghost.studies.scoring import score
from dynghost.studies.workshop import Workshop


class Ready(NamedTuple):
    """`solve` turns one sequence's buckets (T, M) into frames. `facts` go into its row."""

    solve: Callable[[Array], Array]
    facts: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Entrant(ABC):
    name: str
    blind: ClassVar[bool] = False
    """True if it never looks at the buckets."""
    sampled: ClassVar[bool] = False
    """True if it is scored on one frame of each sequence."""

    def identity(self, workshop: Workshop, setting: Setting) -> object:
        """What its stored scores depend on, or None if they must not be stored."""
        return self.name

    @abstractmethod
    def prepare(self, workshop: Workshop, setting: Setting) -> Ready: ...


@dataclass(frozen=True)
class Constant(Entrant):
    """The training scenes' mean, or black."""

    black: bool = False
    blind = True

    def prepare(self, workshop: Workshop, setting: Setting) -> Ready:
        image = _mean_image(workshop.protocol, setting.dataset) * (not self.black)
        return Ready(lambda buckets: np.broadcast_to(image, (len(buckets), *image.shape)))


@dataclass(frozen=True)
class Untrained(Entrant):
    def prepare(self, workshop: Workshop, setting: Setting) -> Ready:
        return Ready(_camera(workshop, setting, method=self.name))


@dataclass(frozen=True)
class Tuned(Entrant):
    """A solver, with the basis and the weight that give validation scenes the least MSE."""

    sampled = True

    def prepare(self, workshop: Workshop, setting: Setting) -> Ready:
        count = min(setting.sequences, 16)
        validation = replace(setting, split="validation", sequences=count)
        iterations = 10 if workshop.protocol.quick else 200

        def options(basis: str, power: int) -> dict[str, Any]:
            return {"basis": basis, "weight": 2.5**power, "iterations": iterations}

        @cache
        def error(basis: str, power: int) -> float:
            solve = _camera(workshop, validation, method=self.name, **options(basis, power))
            return float(score(solve, workshop.protocol, validation, sampled=True)["mse"])

        def climb(basis: str) -> tuple[str, int]:
            power = 0
            for step in (1, -1):
                while abs(power) < 5 and error(basis, power + step) < 0.99 * error(basis, power):
                    power += step
            return basis, power

        def tune() -> dict[str, Any]:
            starts = {basis: error(basis, 0) for basis in SOLVERS[self.name].bases}
            close = [basis for basis in starts if starts[basis] <= 1.5 * min(starts.values())]
            return options(*min(map(climb, close), key=lambda choice: error(*choice)))

        best = workshop.kept(["tuning", self.name], validation, tune)
        return Ready(_camera(workshop, setting, method=self.name, **best), {"options": best})


@dataclass(frozen=True)
class Shipped(Entrant):
    model: str = "general"
    stills: bool = False

    def load(self, workshop: Workshop, setting: Setting) -> Model:
        return Model.load(self.model)

    def identity(self, workshop: Workshop, setting: Setting) -> object:
        weights = self.load(workshop, setting).network.state_dict().values()
        return [zlib.crc32(b"".join(part.numpy().tobytes() for part in weights)), self.stills]

    def prepare(self, workshop: Workshop, setting: Setting) -> Ready:
        model = self.load(workshop, setting)
        training = {key: model.settings[key] for key in ("seed", "steps_run")}
        solve = _camera(workshop, setting, model=model, stills=self.stills)
        return Ready(solve, {"parameters": model.parameters, "training": training})


@dataclass(frozen=True)
class Trained(Shipped):
    """Trained on the setting's data set, with these options of `train`."""

    options: Mapping[str, Any] = field(default_factory=dict)

    def load(self, workshop: Workshop, setting: Setting) -> Model:
        defaults = {"method": "dynghost", "seed": 0, "steps": DATASETS[setting.dataset].steps}
        return workshop.model(self.name, setting.dataset, {**defaults, **self.options})


@dataclass(frozen=True)
class Own(Entrant):
    """`module:name`, a function of (buckets, patterns), or a class like `Reconstructor`."""

    def identity(self, workshop: Workshop, setting: Setting) -> None:
        """Its author is likely to have changed it."""

    def find(self) -> Any:
        module, _, name = self.name.partition(":")
        if not (module and name):
            raise InputError(f"--method {self.name}: give your own method as my_module:my_method")
        if os.getcwd() not in sys.path:  # As `python -m` has it.
            sys.path.append(os.getcwd())
        try:
            found = getattr(importlib.import_module(module), name)
        except Exception as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"--method {self.name}: can't be imported ({cause}); "
                "put its module in the current folder, and check its name"
            ) from error
        if not callable(found):
            raise InputError(f"--method {self.name}: is no function or class; name one that is")
        return found

    def prepare(self, workshop: Workshop, setting: Setting) -> Ready:
        found, schedule = self.find(), workshop.protocol.measure(setting).schedule
        patterns = schedule.patterns.numpy().copy()
        call: Any = found(patterns) if isinstance(found, type) else lambda b: found(b, patterns)

        def solve(buckets: Array) -> Array:
            result, wanted = call(buckets.copy()), (len(buckets), *schedule.shape)
            frames = as_array(getattr(result, "frames", result), self.name)
            if frames.shape != wanted:
                raise InputError(
                    f"{self.name}: gave {dimensions(frames.shape)} values; "
                    f"return frames (T, H, W), here {dimensions(wanted)}"
                )
            if not np.isfinite(frames).all():
                raise InputError(
                    f"{self.name}: gave NaN or infinity; return finite frames, "
                    "and mind that lost buckets are NaN"
                )
            return frames

        return Ready(solve)


def _camera(workshop: Workshop, setting: Setting, **options: Any) -> Callable[[Array], Array]:
    """It is told the detector, but neither an analog one's noise nor the timing."""
    schedule = workshop.protocol.measure(setting).schedule
    camera = Reconstructor(schedule, detector=setting.detector, **options)
    return lambda buckets: camera(buckets).frames


@lru_cache(4)
def _mean_image(protocol: Protocol, dataset: str) -> Array:
    scenes, count = protocol.scenes(Setting(dataset, split="train")), 4 if protocol.quick else 256
    return torch.stack([scenes.draw([i], 8)[0].mean(0) for i in range(count)]).mean(0).numpy()
