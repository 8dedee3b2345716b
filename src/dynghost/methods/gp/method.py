"""The `gp` method."""

import itertools

from dynghost.detectors import Readings
from dynghost.methods.base import Estimate, Method
from dynghost.methods.gp.fitting import MAX_SEARCHED
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import LENGTHS, SMOOTHNESS, Hyper, Space
from dynghost.methods.gp.trust import NO_PICTURE, holds_picture
from dynghost.patterns import Schedule
from dynghost.patterns.schedule import TIMINGS


class GaussianProcess(Method):
    """x = C Aᵀ (A C Aᵀ + Σ)⁻¹ b, with C and Σ fitted to each sequence."""

    timings = TIMINGS

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.space = space = Space.of(schedule)
        # Where that is quick, every prior is prepared now. Otherwise each waits to be needed.
        quick = space.count * space.schedule.operator.matrix.numel() < 5e8
        if quick and schedule.sets == 1 and space.count <= MAX_SEARCHED:
            for prior in itertools.product(range(len(LENGTHS)), range(len(SMOOTHNESS))):
                space.eigen(Hyper(*prior), 0)

    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        return self.estimate(Posterior(self.space, readings, timing, first))

    @staticmethod
    def estimate(found: Posterior) -> Estimate:
        def doubts() -> list[str]:
            return [] if holds_picture(found) else [NO_PICTURE]

        return Estimate(
            found.frames(), found.std, found.misfit, found.noise_std, found.fit.timing, doubts
        )
