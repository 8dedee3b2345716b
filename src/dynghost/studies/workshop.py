"""The folder in which studies keep their models and their finished scores."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import dynghost
from dynghost.files.access import reading, write_text
from dynghost.methods.models import Model
from dynghost.studies.protocol import Protocol, Setting

_QUICK = {"steps": 2, "set": {"validations": 1, "batch_frames": 8}}


@dataclass(frozen=True)
class Workshop:
    """Each file's name holds a hash of what went into it. `steps` replaces every training's."""

    folder: Path
    protocol: Protocol
    steps: int | None = None
    say: Callable[[str], None] | None = None

    def model(self, name: str, dataset: str, options: Mapping[str, Any]) -> Model:
        protocol = self.protocol
        options = {**options, **(_QUICK if protocol.quick else {})}
        options |= {"steps": self.steps or options["steps"], "scenes": protocol.source(dataset)}
        options["patterns"] = protocol.patterns(dataset)
        digest = protocol.digest(Setting(dataset, split="validation"))
        path = self._path("models", options["method"], [options, digest], ".safetensors")
        if path.exists():
            return Model.load(path)
        from dynghost.training.run import train

        if self.say:
            self.say(f"Training {name} on {options['scenes']}, seed {options['seed']}: {path}")
        quiet = self.say is None or protocol.quick
        return train(output=path, data=protocol.data, quiet=quiet, **options)

    def kept(
        self, identity: object, setting: Setting, make: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """`make()`, or what it gave before."""
        protocol = self.protocol
        scenes = [asdict(setting), protocol.patterns(setting.dataset), protocol.digest(setting)]
        path = self._path(
            "scores", setting.dataset, [identity, scenes, dynghost.__version__], ".json"
        )
        if not path.exists():
            write_text(path, json.dumps(make()))
        with reading(path, "a stored score, which may be deleted"):
            return dict(json.loads(path.read_bytes()))

    def _path(self, kind: str, name: str, key: object, suffix: str) -> Path:
        (self.folder / kind).mkdir(exist_ok=True)
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
        return self.folder / kind / f"{re.sub(r'[^a-z]+', '-', name.lower())}-{digest}{suffix}"
