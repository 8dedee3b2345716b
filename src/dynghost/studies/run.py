"""`bench`: from a study's name to its JSON, table and figure."""

import json
import os
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import dynghost
from dynghost.errors import InputError, check_number, choose
from dynghost.files.access import PathLike, make_folder, reading, write_text
from dynghost.precision import single_precision
from dynghost.studies import figures, tables
from dynghost.studies.entrants import Entrant, Own
from dynghost.studies.experiments import BY_FRAME, REFERENCES, STUDIES, Point, Study
from dynghost.studies.paper import PAPER
from dynghost.studies.protocol import DATASETS, SEED, Protocol, Setting
from dynghost.studies.scoring import milliseconds, score, thumbnail
from dynghost.studies.workshop import Workshop


@single_precision()
def bench(
    study: str,
    *,
    data: PathLike | None = None,
    output: PathLike | None = None,
    quick: bool = False,
    method: str | Sequence[str] = (),
    steps: int | None = None,
    quiet: bool = False,
) -> dict[str, dict[str, Any]]:
    """Run a study, or "all", and return what each one's JSON holds. docs/studies.md has more."""
    names = choose("study", study, {name: [name] for name in STUDIES} | {"all": list(STUDIES)})
    if steps is not None:
        check_number("steps", steps, 1, whole=True)
    own = [Own(name) for name in ([method] if isinstance(method, str) else method)]
    for entrant in own:
        entrant.find()
    protocol = Protocol(None if data is None else Path(data), quick)
    studies = {name: _shrunk(STUDIES[name]) if quick else STUDIES[name] for name in names}
    folder = Path(output or "dynghost-bench" + "-quick" * quick)
    for name, each in studies.items():
        _check(protocol, each, folder / f"{name}.json")
    make_folder(folder)
    say: Callable[[str], None] = (lambda text: None) if quiet else _print
    workshop, results = Workshop(folder, protocol, steps, None if quiet else say), {}
    for name, each in studies.items():
        results[name] = _run(workshop, name, each, own)
        say(f"\n{tables.markdown(results[name])}\nWrote {folder / name}.json, .md and .png\n")
    return results


def environment() -> dict[str, Any]:
    """The versions and the hardware that figures were measured with."""
    from cpuinfo import get_cpu_info

    versions = {name: metadata.version(name) for name in ("torch", "numpy", "scipy")}
    hardware = {
        "cpu": get_cpu_info().get("brand_raw", platform.machine()),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": platform.system(),
    }
    versions = {"dynghost": dynghost.__version__, "python": platform.python_version(), **versions}
    return {"versions": versions, "hardware": hardware}


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # That of a Windows console may lack σ.
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _check(protocol: Protocol, study: Study, result: Path) -> None:
    """Find missing data now, and not after an hour of training."""
    for dataset in dict.fromkeys(point.setting.dataset for point in study.points):
        setting = next(p.setting for p in study.points if p.setting.dataset == dataset)
        protocol.digest(setting)
        protocol.digest(Setting(dataset, split="validation"))
    if protocol.quick and result.exists():
        with reading(result, "a study's result"):
            if not json.loads(result.read_bytes())["settings"]["quick"]:
                raise InputError(f"{result}: is of a full run and would be lost; choose another -o")


def _shrunk(study: Study) -> Study:
    """The two ends of each curve, on two sequences."""
    places = [point.x for point in study.points]
    points = [point for point in study.points if point.x in (places[0], places[-1])]
    few = [point._replace(setting=replace(point.setting, sequences=2)) for point in points]
    return study._replace(points=few)


def _run(workshop: Workshop, name: str, study: Study, own: Sequence[Own]) -> dict[str, Any]:
    # A user's method goes first, so that its faults show before any training.
    theirs = [[_row(workshop, study, point, e) for e in own] for point in study.points]
    rows = []
    for point, added in zip(study.points, theirs, strict=True):
        if workshop.say:
            workshop.say(f"{name}: {point.panel}{f', {point.x}' * (point.x is not None)}")
        rows += [_row(workshop, study, point, e) for e in (*REFERENCES, *point.entrants)] + added
    samples = [(row["method"], row["x"], row.pop("sample")) for row in rows]
    for row in rows:
        by_frame = row.pop("by_frame")
        row |= {"by_frame": by_frame} if study.axis == BY_FRAME else {}
    protocol = workshop.protocol
    datasets = {point.setting.dataset for point in study.points}
    result = {
        "study": name,
        "caption": study.caption,
        "axis": study.axis,
        "settings": {
            "quick": protocol.quick,
            "seed": SEED,
            "patterns": {d: protocol.patterns(d) for d in DATASETS if d in datasets},
            "points": [{"panel": p.panel, "x": p.x, **asdict(p.setting)} for p in study.points],
        },
        **environment(),
        "rows": rows,
        "paper": PAPER.get(name, []),
    }
    stem = workshop.folder / name
    write_text(stem.with_suffix(".json"), json.dumps(result, indent=1) + "\n")
    write_text(stem.with_suffix(".md"), tables.markdown(result))
    figures.plot(stem.with_suffix(".png"), result)
    if study.samples:
        first = study.points[0].setting
        truth = thumbnail(protocol.scenes(first).draw([0], first.frames)[0, 0])
        shown = [sample for sample in samples if sample[0] not in (r.name for r in REFERENCES)]
        figures.grid(stem.with_name(f"{name}-frames.png"), truth, shown, str(study.axis))
    return result


def _row(workshop: Workshop, study: Study, point: Point, entrant: Entrant) -> dict[str, Any]:
    setting = replace(point.setting.clean(), timing="frozen") if entrant.blind else point.setting

    def make() -> dict[str, Any]:
        solve, facts = entrant.prepare(workshop, setting)
        return {**score(solve, workshop.protocol, setting, entrant.sampled), **facts}

    identity = entrant.identity(workshop, setting)
    scores = make() if identity is None else workshop.kept(identity, setting, make)
    if study.timed and not entrant.blind:  # Never stored: the machine may have been busy.
        solve = entrant.prepare(workshop, setting).solve
        scores["ms_a_frame"] = milliseconds(solve, workshop.protocol, setting)
    return {"panel": point.panel, "method": entrant.name, "x": point.x, **scores}
