"""The two values that are passed around: what was measured, and what was made of it."""

from dynghost.recordings.reconstruction import Reconstruction
from dynghost.recordings.recording import Recording
from dynghost.recordings.repairs import Fault, Repair

__all__ = ["Fault", "Reconstruction", "Recording", "Repair"]
