"""Named tensors with a JSON header, in one safetensors file: no code, and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dynghost.errors import InputError
from dynghost.files.access import check_version, reading, writing


def write_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "format": f"dynghost {kind}",
        "format_version": str(version),
        "settings": text,
        "crc32": _checksum(text, stored),
    }
    with writing(path) as draft:
        mode = draft.stat().st_mode
        try:
            save_file(stored, draft, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(mode)  # safetensors leaves a file that only its owner can read.


def read_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with reading(path, f"a dynghost {kind}"), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != f"dynghost {kind}":
            raise InputError(f"{path}: is not a dynghost {kind}; make one with `dynghost train`")
        check_version(path, int(metadata["format_version"]), newest)
        # Copies, since a mapped file can't be replaced on Windows.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["settings"], tensors) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        return json.loads(metadata["settings"]), tensors


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
