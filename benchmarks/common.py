"""What the benchmark scripts share. Each part's table goes into `results/PART.json`."""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from dynghost.pipeline.evaluation import score_sequences
from dynghost.studies.run import environment
from dynghost.studies.tables import table

RESULTS = Path(__file__).with_name("results")


def parser(description: str, parts: Iterable[str]) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("parts", nargs="+", choices=list(parts))
    made.add_argument(
        "--data", type=Path, default=os.environ.get("DYNGHOST_DATA", "../shared/data")
    )
    made.add_argument("-o", "--output", type=Path, default=RESULTS)
    return made


def run(parts: Mapping[str, Callable], options: argparse.Namespace) -> None:
    """A part yields its header, and then its rows."""
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        header, *rows = ([str(cell) for cell in row] for row in parts[name](options))
        command = f"python benchmarks/{Path(sys.argv[0]).name} {name}"
        result = {"command": command, **environment(), "header": header, "rows": rows}
        (options.output / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n", "utf-8")
        print(table(header, rows), end="\n\n", flush=True)


def scores(method: Callable, buckets: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Of each sequence, a few at a time. `method` turns buckets into frames."""
    parts = [
        score_sequences(method(buckets[i : i + 4]), truth[i : i + 4])
        for i in range(0, len(truth), 4)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def seconds(job: Callable, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def as_installed(source: Path) -> None:
    """Compile it, as pip does. Under PYTHONDONTWRITEBYTECODE every start would do that again."""
    compileall.compile_dir(source, quiet=1)


def process(*words: object, env: Mapping[str, str] | None = None) -> tuple[str, float, float]:
    """A command's output, its seconds, and its peak memory in GB."""
    import psutil

    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True, env=env) as child:
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        taken, output = time.perf_counter() - start, child.stdout.read()
    if child.returncode:
        raise SystemExit(f"{words} failed")
    return output, taken, peak / 1e9
