"""The unrolled network: learned refinements in turn with steps back to the buckets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from dynghost.errors import check_number
from dynghost.methods.base import Method
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled import motion
from dynghost.methods.unrolled.method import UnrolledMethod
from dynghost.methods.unrolled.passage import Passage, full_precision
from dynghost.methods.unrolled.problem import FACTS, Optics, Problem
from dynghost.methods.unrolled.refiner import Refiner
from dynghost.patterns import Schedule


@dataclass(frozen=True)
class Sizes:
    """`unit_range` says that scenes lie in [0, 1]; without it, any units give the same picture."""

    stages: int = 4
    data_steps: int = 4
    fine_width: int = 32
    middle_width: int = 64
    coarse_width: int = 80
    side: int = 48
    unit_range: bool = False

    def __post_init__(self) -> None:
        for name in ("stages", "data_steps"):
            check_number(name, vars(self)[name], 1, 32, whole=True)
        for name in ("fine_width", "middle_width", "coarse_width", "side"):
            check_number(name, vars(self)[name], 8, 512, whole=True)


class Unrolled(Network):
    """`least_black` is the share of a frame that is black in nearly every training scene."""

    name = "unrolled"
    presets: ClassVar[Mapping[str, Sizes]] = {"small": Sizes()}

    def __init__(self, sizes: Sizes, least_black: float = 0.0) -> None:
        super().__init__(sizes, least_black=least_black)
        self.least_black = least_black
        widths = sizes.fine_width, sizes.middle_width // 2 * 2, sizes.coarse_width
        # Each gives a change and a share of the aligned mean; then the error's three sizes
        # for the data step or, from the last, the size of the final error.
        outputs = [5] * (sizes.stages - 1) + [3]
        self.refiners = nn.ModuleList(Refiner(4, FACTS + 2, n, widths) for n in outputs)

    def forward(self, problem: Problem, optics: Optics) -> tuple[Tensor, Tensor]:
        """Frames (S, T, h, w), before their negative part is cut, and the log of their error."""
        frames, passage = problem.start, Passage(self, problem)
        for stage in range(len(self.refiners)):
            with full_precision(frames):
                if stage == 0:
                    shifts = motion.search(frames, optics.lit)
                shifts = motion.refine(frames, optics.lit, shifts)
                toward = shifts.disagreement(frames)
            frames, errors = passage.refine(stage, frames, toward)
            if stage < len(self.refiners) - 1:
                frames = passage.correct(frames, errors, shifts, optics)
        return frames, errors[0]

    def prepare(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)
