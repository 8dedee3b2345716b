"""Illumination patterns, and the operator that takes frames to buckets."""

from dynghost.patterns.dense import Dense
from dynghost.patterns.fast import Fast
from dynghost.patterns.operator import Operator, Sampling
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.sources import load_patterns
from dynghost.patterns.specs import DEFAULT_PATTERNS, make_patterns

__all__ = [
    "DEFAULT_PATTERNS",
    "Dense",
    "Fast",
    "Operator",
    "Sampling",
    "Schedule",
    "load_patterns",
    "make_patterns",
]
