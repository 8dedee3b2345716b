"""The paper's results, from it and from its authors' result files, as (MSE, SSIM)."""

from collections.abc import Mapping
from typing import Any

_METHODS = {
    "Moving MNIST": {
        "dynghost": (0.0044, 0.917),
        "ghost-gpt": (0.008, 0.788),
        "fista": (0.041, 0.371),
        "pinv": (0.081, 0.078),
        "dgi": (0.180, 0.058),
    },
    "Kvasir": {
        "dynghost": (0.0140, 0.611),
        "ghost-gpt": (0.0133, 0.622),
        "cnn": (0.0252, 0.566),
        "unet": (0.0553, 0.434),
        "fista": (0.077, 0.249),
        "pinv": (0.048, 0.269),
        "dgi": (0.091, 0.306),
    },
}
_ABLATIONS = {
    "dynghost": (0.0044, 0.917),
    "no-temporal-attention": (0.0101, 0.89),
    "no-temporal-embedding": (0.0099, 0.89),
    "one-temporal-block": (0.0091, 0.90),
    "no-temporal-loss": (0.0104, 0.89),
    "mse-only": (0.0046, 0.67),
}
SNR = {
    0: (0.333, 0.228),
    5: (0.242, 0.308),
    10: (0.182, 0.405),
    15: (0.127, 0.530),
    20: (0.073, 0.645),
    25: (0.034, 0.744),
    30: (0.014, 0.830),
    40: (0.0055, 0.905),
}
LOSS = {5: 0.634, 10: 0.566, 20: 0.489, 30: 0.414, 50: 0.308}
SPEED = {1: 0.921, 2: 0.921, 5: 0.915, 10: 0.899, 15: 0.884, 20: 0.852, 30: 0.770, 50: 0.708}
_DETECTORS = {"SNSPD": (0.0195, 0.838), "SPAD": (0.0243, 0.815), "SiPM": (0.089, 0.730)}


def _row(panel: str, method: str, x: float | None, scores: tuple[Any, Any]) -> dict[str, Any]:
    return {"panel": panel, "method": method, "x": x, "mse": scores[0], "ssim": scores[1]}


PAPER: Mapping[str, list[dict[str, Any]]] = {
    "methods": [_row(p, m, None, s) for p, table in _METHODS.items() for m, s in table.items()],
    "ablations": [_row("Moving MNIST", m, None, s) for m, s in _ABLATIONS.items()],
    "snr": [_row("Moving MNIST", "dynghost", x, s) for x, s in SNR.items()],
    "loss": [_row("Moving MNIST", "dynghost", x, (None, s)) for x, s in LOSS.items()],
    "speed": [_row("Frozen frames", "dynghost", x, (None, s)) for x, s in SPEED.items()],
    "detectors": [
        *(_row(name, "quantum model", 100, s) for name, s in _DETECTORS.items()),
        _row("SNSPD", "base model", 100, (0.092, 0.63)),
    ],
    "normalisations": [_row("SNSPD, 100 photons", "anscombe", None, _DETECTORS["SNSPD"])],
}
