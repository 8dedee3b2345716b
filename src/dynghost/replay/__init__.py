"""A function of small tensors, recorded once and then replayed in about half the time.

On maps of 48×48, PyTorch spends more on each operation than its arithmetic takes: in Python, on
views, and on memory for the result. A tape holds only the arithmetic, on arrays that stay.
"""

from dynghost.replay.tape import Replay

__all__ = ["Replay"]
