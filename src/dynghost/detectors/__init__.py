"""Detectors: from light to readings, and from readings back to an estimate of the light."""

from dynghost.detectors.acquisition import Acquisition
from dynghost.detectors.analog import Analog
from dynghost.detectors.base import Detector, Readings
from dynghost.detectors.catalogue import detector
from dynghost.detectors.counter import PhotonCounter

__all__ = ["Acquisition", "Analog", "Detector", "PhotonCounter", "Readings", "detector"]
