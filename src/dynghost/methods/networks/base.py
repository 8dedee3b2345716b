"""The one interface of every network, which the training loop and model files rely on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, Self

from torch import nn

from dynghost.methods.base import Method
from dynghost.patterns import Schedule


class Network(nn.Module, ABC):
    """Built from `sizes`, a frozen dataclass like those in `presets`, and other `arguments`."""

    name: ClassVar[str]
    presets: ClassVar[Mapping[str, Any]]

    def __init__(self, sizes: Any, **arguments: Any) -> None:
        super().__init__()
        self.sizes, self.arguments = sizes, arguments

    def describe(self) -> dict[str, Any]:
        """What `build` needs, as JSON values."""
        return {"sizes": asdict(self.sizes), **self.arguments}

    @classmethod
    def build(cls, description: Mapping[str, Any]) -> Self:
        sizes = type(cls.presets["small"])(**description["sizes"])
        return cls(**{**description, "sizes": sizes})

    @abstractmethod
    def prepare(self, schedule: Schedule) -> Method:
        """This network as a method for these patterns."""

    def become(self, schedule: Schedule) -> Method:
        """As `prepare`, for a network that has no other use, so that the method may change it."""
        return self.prepare(schedule)
