"""Video from the readings of one light detector."""

import sys
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dynghost.startup import importing

if TYPE_CHECKING:
    from dynghost.detectors import Detector as Detector
    from dynghost.detectors import detector as detector
    from dynghost.detectors.calibration import calibrate as calibrate
    from dynghost.errors import InputError as InputError
    from dynghost.methods.models import Model as Model
    from dynghost.patterns import make_patterns as make_patterns
    from dynghost.patterns.differentiable import operator as operator
    from dynghost.patterns.showing import export_patterns as export_patterns
    from dynghost.pipeline.camera import Reconstructor as Reconstructor
    from dynghost.pipeline.describing import info as info
    from dynghost.pipeline.evaluation import evaluate as evaluate
    from dynghost.pipeline.photons import count_photons as count_photons
    from dynghost.pipeline.reconstruction import reconstruct as reconstruct
    from dynghost.pipeline.simulation import simulate as simulate
    from dynghost.recordings import Reconstruction as Reconstruction
    from dynghost.recordings import Recording as Recording
    from dynghost.studies.plan import plan as plan
    from dynghost.studies.run import bench as bench
    from dynghost.training.run import train as train
    from dynghost.views.live.run import live as live
    from dynghost.views.report import report as report

__version__ = "0.2.0"

# Loaded on first use, so that `dynghost --help` doesn't wait for PyTorch.
_HOMES = {
    "Detector": "detectors",
    "InputError": "errors",
    "Model": "methods.models",
    "Reconstruction": "recordings",
    "Reconstructor": "pipeline.camera",
    "Recording": "recordings",
    "bench": "studies.run",
    "calibrate": "detectors.calibration",
    "count_photons": "pipeline.photons",
    "detector": "detectors",
    "evaluate": "pipeline.evaluation",
    "export_patterns": "patterns.showing",
    "info": "pipeline.describing",
    "live": "views.live.run",
    "make_patterns": "patterns",
    "operator": "patterns.differentiable",
    "reconstruct": "pipeline.reconstruction",
    "plan": "studies.plan",
    "report": "views.report",
    "simulate": "pipeline.simulation",
    "train": "training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dynghost' has no attribute {name!r}")
    home = f"dynghost.{_HOMES[name]}"
    with nullcontext() if home in sys.modules else importing():
        return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
