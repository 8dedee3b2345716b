"""`iht`: iterative hard thresholding, with the steps of Blumensath and Davies (2010)."""

from torch import Tensor

from dynghost.errors import InputError
from dynghost.methods.solvers.base import Solver, Task

_BUCKETS_A_TERM = 5


class HardThresholding(Solver):
    """min ‖W (A x − b)‖ over frames of few terms: a fifth as many as buckets, over `weight`.

    Their number grows from 1, and terms that the noise could explain are dropped.
    """

    bases = ("dct", "wavelet")
    signed_below = 0.5  # It cuts the negative part only at the end, which spoils its fit.

    def check(self) -> None:
        if self.basis_name not in self.bases or self.options.penalty != "l1":
            raise InputError(
                "iht counts the terms of a basis, so it has no tv and no penalty; "
                "use --basis dct or wavelet alone, or --method fista"
            )

    def minimise(self, task: Task) -> Tensor:
        fidelity, basis, options = task.fidelity, self.basis, self.options
        terms = task.target.new_zeros(len(task.target), 1, *self.grid)
        most = fidelity.seen.sum(1, keepdim=True) / (_BUCKETS_A_TERM * options.weight)
        most = most.clamp(max=terms[0].numel()).expand(len(terms), 1)
        residual, chance = task.target, self.chance(task)
        for iteration in range(self.iterations):
            slope = basis.analyse(fidelity.adjoint(residual))
            # Settled terms have a slope that is rounding error, which must not set the step.
            steady = 0.03 * slope.abs().amax((1, 2, 3), keepdim=True) * terms.sign()
            along = slope * (terms != 0) + steady if iteration else slope
            curvature = fidelity.forward(basis.synthesise(along)).square().sum(1)
            # Half the exact step on the present terms stays safe when they change.
            step = 0.5 * along.square().sum((1, 2, 3)) / curvature.clamp(min=1e-30)
            terms = terms + step.reshape(-1, 1, 1, 1) * slope

            count = (most * min(1, 2 * (iteration + 1) / self.iterations)).ceil().long()
            sizes = terms.abs() * basis.penalised
            ranked = sizes.flatten(1).topk(max(1, int(count.max()))).values
            least = ranked.gather(1, (count - 1).clamp(min=0)).reshape(-1, 1, 1, 1)
            noise = task.noise.minimum(task.rms(residual)) * chance * step.reshape(-1, 1, 1, 1)
            terms = terms * (sizes >= least.maximum(options.weight**0.5 * noise) * basis.penalised)
            residual = task.target - fidelity.forward(basis.synthesise(terms))
        frames = basis.synthesise(terms) * (3 * self.lit).clamp(max=1)
        return frames.relu() if task.nonnegative else frames
