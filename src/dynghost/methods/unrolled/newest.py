"""gp's picture of a stream's newest frame, straight on the working grid."""

import torch
from torch import Tensor

from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.patterns.operator import PIECE
from dynghost.products import Product


def is_plain(posterior: Posterior) -> bool:
    """True for frozen frames of one set, with even noise and nothing lost."""
    data = posterior.data
    even = not (posterior.fit.sequential or data.lost) and data.unevenness < 1e-6
    return even and has_eigenvectors(posterior.rig, data)


def newest_frame(grid: WorkingGrid, posterior: Posterior, scale: float) -> Tensor:
    """The last frame of a posterior that `is_plain`, (1, h, w), in units of `scale`.

    It is `Kronecker`'s mean. With A C Aᵀ = V Λ Vᵀ, each picture C Aᵀ V Λ^−½ is worked out once.
    They are all of about the same size, so single precision then does for their sum.
    """
    rig, data, prior = grid.rig, posterior.data, posterior.fit.prior
    patterns = rig.select(data.numbers[0])
    (values, vectors), (times, in_time) = patterns.eigen(prior), prior.time_modes(data.frame_times)

    def pictures() -> Product:
        spectrum = rig.spectrum(prior)
        rows = (vectors / values.sqrt()).T.split(4 * PIECE // spectrum.numel() + 1)
        parts = [grid.on_grid(patterns.operator.adjoint(part) * spectrum) for part in rows]
        return Product(torch.cat(parts).flatten(1).T)

    key = "eigenpictures", grid.shape, patterns.key, prior.in_space
    parts = in_time.T @ data.values[0] @ vectors / (times.outer(values) + rig.noise(prior))
    loads = (in_time[-1:] * times) @ parts * (values.sqrt() / scale)
    picture = rig.cache(key, pictures, data.count * grid.lit.numel())(loads.float())
    return picture.view(1, *grid.shape)
