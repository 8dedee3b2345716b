"""The names of the methods."""

from collections.abc import Mapping

from dynghost.methods.base import Method
from dynghost.methods.dgi import Differential
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.networks.base import Network
from dynghost.methods.networks.transformer import DynGhost
from dynghost.methods.pinv import PseudoInverse
from dynghost.methods.unrolled.network import Unrolled

UNTRAINED: Mapping[str, type[Method]] = {
    "dgi": Differential,
    "pinv": PseudoInverse,
    "gp": GaussianProcess,
}
NETWORKS: Mapping[str, type[Network]] = {network.name: network for network in (DynGhost, Unrolled)}
