"""Illumination patterns, and the operator that takes frames to buckets."""

from dynghost.patterns.factored import Factored
from dynghost.patterns.operator import Operator
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.sources import load_patterns
from dynghost.patterns.specs import DEFAULT_PATTERNS, make_patterns

__all__ = ["DEFAULT_PATTERNS", "Factored", "Operator", "Schedule", "load_patterns", "make_patterns"]
