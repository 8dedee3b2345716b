"""Moving scenes to simulate and to train on, with values in [0, 1]."""

from dynghost.scenes.base import Clock, Scenes, Staging
from dynghost.scenes.sources import open_scenes

__all__ = ["Clock", "Scenes", "Staging", "open_scenes"]
