"""What the benchmark scripts share."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from dynghost.pipeline.evaluation import score_sequences


def parser(description: str, parts: Iterable[str]) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("parts", nargs="+", choices=list(parts))
    made.add_argument(
        "--data", type=Path, default=os.environ.get("DYNGHOST_DATA", "../shared/data")
    )
    return made


def run(parts: Mapping[str, Callable], options: argparse.Namespace) -> None:
    for name in options.parts:
        parts[name](options)
        print()


def header(*cells: str) -> None:
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def scores(method: Callable, buckets: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Of each sequence, a few at a time. `method` turns buckets into frames."""
    parts = [
        score_sequences(method(buckets[i : i + 4]), truth[i : i + 4])
        for i in range(0, len(truth), 4)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def with_intervals(found: Mapping[str, np.ndarray]) -> list[str]:
    """MSE and SSIM, each with its 95% interval over sequences."""
    cells = []
    for values, digits in ((found["mse"], 5), (found["ssim"], 3)):
        half = 1.96 * values.std(ddof=1) / len(values) ** 0.5
        cells.append(f"{values.mean():.{digits}f} ± {half:.{digits}f}")
    return cells
