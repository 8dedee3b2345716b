"""Write docs/benchmarks.md and its figures, from `template.md` and `results/*.json`."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

from dynghost.studies import figures, tables

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


def load(name):
    return json.loads((HERE / "results" / f"{name}.json").read_text("utf-8"))


def section(name):
    if name.startswith("machine"):
        result = load(name.partition(":")[2] or "methods")
        versions, hardware = result["versions"], result["hardware"]
        return (
            f"{hardware['cores']} cores of an {hardware['cpu']}, with Python {versions['python']} "
            f"and PyTorch {versions['torch']}"
        )
    result = load(name)
    if "study" not in result:
        return f"`{result['command']}`\n\n{tables.table(result['header'], result['rows'])}"
    return f"`dynghost bench {name}`. {tables.markdown(result)}\n![{name}](figures/{name}.png)"


def page():
    return re.sub(
        r"{{([\w:]+)}}", lambda m: section(m[1]), (HERE / "template.md").read_text("utf-8")
    )


def plot_peers():
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, settings, error, _, time, _ in load("peers")["rows"]:
        place, theirs = (float(time), float(error)), " " in name
        axes.plot(*place, "s" if theirs else "o", color="grey" if theirs else "C0")
        label = f"{name}, {settings}" if name == "fista" else name
        axes.annotate(
            label, place, (0, 6 if theirs else -13), textcoords="offset points", ha="center"
        )
    axes.set(xscale="log", yscale="log", xlabel="ms a frame", ylabel="MSE on Moving MNIST")
    axes.margins(0.13)
    axes.grid(alpha=0.25)
    figures.save(DOCS / "figures" / "peers.png", figure)


if __name__ == "__main__":
    (DOCS / "benchmarks.md").write_text(page(), "utf-8")
    for file in (HERE / "results").glob("*.json"):
        if "study" in (result := load(file.stem)):
            figures.plot(DOCS / "figures" / f"{file.stem}.png", result)
    plot_peers()
