"""The names of the methods."""

from collections.abc import Callable, Mapping
from functools import partial

from dynghost.methods.base import Method
from dynghost.methods.dgi import Differential
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.networks.base import Network
from dynghost.methods.networks.cnn import Cnn
from dynghost.methods.networks.ghost_gpt import GhostGpt
from dynghost.methods.networks.transformer import DynGhost
from dynghost.methods.networks.unet import UNet
from dynghost.methods.pinv import PseudoInverse
from dynghost.methods.solvers.base import Options, Solver
from dynghost.methods.solvers.convex import Admm, Fista
from dynghost.methods.solvers.iht import HardThresholding
from dynghost.methods.solvers.tv3d import SpaceTimeVariation
from dynghost.methods.unrolled.method import Unrolled
from dynghost.patterns import Schedule

SOLVERS: Mapping[str, type[Solver]] = {"fista": Fista, "iht": HardThresholding, "admm": Admm}
UNTRAINED: Mapping[str, type[Method]] = {
    "dgi": Differential,
    "pinv": PseudoInverse,
    **SOLVERS,
    "gp": GaussianProcess,
}
NETWORKS: Mapping[str, type[Network]] = {
    network.name: network for network in (Cnn, UNet, GhostGpt, DynGhost, Unrolled)
}


def choose_solver(name: str, options: Options) -> Callable[[Schedule], Method]:
    """What prepares a solver. `admm` with `tv3d` is the one that doesn't go frame by frame."""
    in_time = name == "admm" and str(options.basis).lower() == "tv3d"
    return partial(SpaceTimeVariation if in_time else SOLVERS[name], options=options)
