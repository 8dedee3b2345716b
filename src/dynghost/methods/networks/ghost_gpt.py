"""`ghost-gpt`: DynGhost's forerunner, with the same tokens and no attention across frames."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from dynghost.errors import InputError
from dynghost.methods.networks.transformer import DynGhost, Sizes
from dynghost.patterns.grids import Shape


class GhostGpt(DynGhost):
    name = "ghost-gpt"
    frame_by_frame = True
    presets: ClassVar[Mapping[str, Sizes]] = {
        preset: replace(
            DynGhost.presets[preset],
            spatial_blocks=blocks,
            temporal_blocks=0,
            temporal_embedding=False,
        )
        for preset, blocks in (("small", 4), ("paper", 12))
    }

    def __init__(self, sizes: Sizes, count: int, shape: Shape, frames: int) -> None:
        if sizes.temporal_blocks or sizes.temporal_embedding:
            raise InputError("ghost-gpt takes each frame alone; use --method dynghost")
        super().__init__(sizes, count, shape, frames)
