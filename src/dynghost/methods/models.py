"""Trained networks and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dynghost.errors import InputError
from dynghost.files.access import PathLike, check_output, reading
from dynghost.files.tensors import read_tensors, write_tensors
from dynghost.methods.catalogue import NETWORKS
from dynghost.methods.networks.base import Network

FORMAT_VERSION = 1
SHIPPED = ("general", "digits")


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network, as `train` or `Model.load` gives it. Pass it as `model=` to reconstruct.

    An `unrolled` model takes buckets (T, M) in any unit, under any patterns (M, H, W). The other
    kinds know only the patterns and the noise that they were trained with.

    Args:
        network: The PyTorch module, with its weights.
        settings: How it was trained: the options, the seed, the steps and the validation scores.

    Example:
        >>> model = Model.load("digits")
        >>> model.method, model.parameters > 100_000
        ('unrolled', True)
    """

    network: Network
    settings: Mapping[str, Any]

    @property
    def method(self) -> str:
        """The name of the method that it belongs to, such as "unrolled"."""
        return self.network.name

    @property
    def parameters(self) -> int:
        """The number of its weights."""
        return sum(weights.numel() for weights in self.network.parameters())

    def save(self, path: PathLike) -> None:
        """Write the weights and the settings.

        Args:
            path: A .safetensors file.

        Example:
            >>> Model.load("digits").save("copy.safetensors")
        """
        check_output(Path(path), [".safetensors"])
        header = {**self.settings, "method": self.method, "network": self.network.describe()}
        write_tensors(Path(path), "model", FORMAT_VERSION, header, self.network.state_dict())

    @classmethod
    def load(cls, source: PathLike) -> "Model":
        """Read a model onto the CPU. No file can run code by being loaded.

        Args:
            source: A .safetensors file from `train`, or "general" or "digits" for a shipped one.

        Example:
            >>> Model.load("general").method
            'unrolled'
        """
        path = Path(source)
        if isinstance(source, str) and source.lower() in SHIPPED:
            path = Path(__file__).with_name("shipped") / f"{source.lower()}.safetensors"
        elif not path.suffix and not path.exists():
            raise InputError(
                f"unknown model {str(source)!r}; give a file, or {' or '.join(SHIPPED)}"
            )
        header, tensors = read_tensors(path, "model", FORMAT_VERSION)
        with reading(path, "a dynghost model"):
            if (method := header.pop("method")) not in NETWORKS:
                raise InputError(f"{path}: its method {method!r} is unknown; upgrade dynghost")
            # Without memory of its own, so that the header can't ask for more than the file holds.
            with torch.device("meta"):
                network = NETWORKS[method].build(header.pop("network"))
            # A shipped model may be stored in half precision, for its size.
            for name, tensor in tensors.items():
                tensors[name] = tensor.float() if tensor.dtype == torch.half else tensor
            network.load_state_dict(tensors, assign=True)
            if not all(tensor.isfinite().all() for tensor in tensors.values()):
                raise ValueError("it holds infinite or NaN weights")
        return cls(network.eval(), header)
