"""The names of the methods."""

from collections.abc import Mapping

from dynghost.methods.base import Method
from dynghost.methods.dgi import Differential
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.networks.base import Network
from dynghost.methods.networks.cnn import Cnn
from dynghost.methods.networks.ghost_gpt import GhostGpt
from dynghost.methods.networks.transformer import DynGhost
from dynghost.methods.networks.unet import UNet
from dynghost.methods.pinv import PseudoInverse
from dynghost.methods.solvers.base import Solver
from dynghost.methods.solvers.convex import Admm, Fista
from dynghost.methods.solvers.iht import HardThresholding
from dynghost.methods.unrolled.method import Unrolled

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
