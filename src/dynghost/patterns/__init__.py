"""Illumination patterns, and the operator that takes frames to buckets."""

from dynghost.patterns.operator import Operator
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.specs import DEFAULT_PATTERNS, load_patterns, make_patterns

__all__ = ["DEFAULT_PATTERNS", "Operator", "Schedule", "load_patterns", "make_patterns"]
