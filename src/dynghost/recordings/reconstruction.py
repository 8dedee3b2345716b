"""Frames, and what the method can tell about them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dynghost.files.access import PathLike
from dynghost.files.arrays import Array
from dynghost.files.exports import Export, export
from dynghost.recordings.repairs import Repair, with_repairs


class Reconstruction:
    """`frames` have the buckets' leading shape, then (H, W), in float32.

    `noise_std` is the buckets' noise, found or told, or None for a method that has no model of
    it, and `offset` a constant that was found in them and taken off. `settings` names the method,
    the model and the timing. `notes` say how the input was read, and `sources` are its files, which
    `save` won't replace. `repairs` are the rig's faults that were mended: each is a sentence, with
    a `kind` and a span of `frames`.
    """

    def __init__(
        self,
        frames: Array,
        settings: Mapping[str, Any],
        noise_std: float | None = None,
        std: Callable[[], Array] | None = None,
        misfit: Callable[[], Array] | None = None,
        doubts: Callable[[], list[str]] = list,
        offset: float = 0.0,
        notes: Sequence[str] = (),
        sources: Sequence[Path] = (),
        times: Array | None = None,
        repairs: Sequence[Repair] = (),
    ) -> None:
        self.offset, self.notes, self.sources = offset, list(notes), list(sources)
        self.times, self.repairs = times, list(repairs)
        self.frames, self.settings, self.noise_std = frames, settings, noise_std
        self._std, self._misfit, self._doubts = std, misfit, doubts

    @cached_property
    def std(self) -> Array | None:
        """Each pixel's expected error, worked out when first read. None if the method has none."""
        return None if self._std is None else self._std()

    @cached_property
    def misfit(self) -> Array | None:
        """For each frame, the error on held-out buckets over the error expected: about 1."""
        return None if self._misfit is None else self._misfit()

    @cached_property
    def doubts(self) -> list[str]:
        """Reasons not to trust the frames, a sentence each."""
        return self._doubts()

    @property
    def timing(self) -> str:
        """ "frozen" or "sequential": what was used for most sequences."""
        return str(self.settings["timing"])

    def save(self, path: PathLike, fps: float = 10) -> None:
        """Write .npy, .npz, .h5, .mat or .tif (the numbers), or .gif or .mp4 (pictures)."""

        def extras() -> dict[str, Array]:
            both = {"std": self.std, "misfit": self.misfit, "times": self.times}
            return {name: values for name, values in both.items() if values is not None}

        settings = with_repairs(self.settings, self.repairs)
        content = Export.of(self.frames, extras, settings=settings, fps=fps)
        export(Path(path), content, self.sources)

    def __getstate__(self) -> dict[str, Any]:
        """For pickling, as between processes: what is worked out lazily can't travel undone."""
        done = {"std": self.std, "misfit": self.misfit, "doubts": self.doubts}
        return done | {name: value for name, value in vars(self).items() if name[0] != "_"}

    def __repr__(self) -> str:
        return f"Reconstruction(frames of shape {self.frames.shape}, {dict(self.settings)})"
