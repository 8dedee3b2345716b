"""Write docs/benchmarks.md and its figures, from `template.md` and `results/*.json`.

In the template, `{{NAME}}` stands for a result with its command, and `{{machine:NAME}}` for its
hardware. `{{NAME; ROW; ...; COLUMN}}` is one cell, whose row is named by its first cells.
"""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

from dynghost.studies import figures, tables

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


def load(name):
    return json.loads((HERE / "results" / f"{name}.json").read_text("utf-8"))


def cell(name, *keys):
    """Of a study, the row is named by its panel and method, and the cell has its MSE and SSIM."""
    result = load(name)
    if "study" in result:
        (row,) = (row for row in result["rows"] if (row["panel"], row["method"]) == keys)
        return f"{row['mse']:.2g} / {row['ssim']:.3f}"
    *labels, column = keys
    found = [row for row in result["rows"] if list(map(str, row[: len(labels)])) == labels]
    if len(found) != 1 or column not in result["header"]:
        raise LookupError(f"results/{name}.json has no single cell {keys}; mend template.md")
    return str(found[0][result["header"].index(column)]).split(" ± ")[0].split(" (")[0]


def section(name):
    if ";" in name:
        return cell(*name.split("; "))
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
    # Only times and sizes make a table say more than its plot.
    if any("ms_a_frame" in row for row in result["rows"]):
        words = tables.markdown(result)
    else:
        sizes = sorted({row["sequences"] for row in result["rows"]})
        words = (
            f"{result['caption']} A point has {' or '.join(map(str, sizes))} sequences, and "
            f"[{name}.json](../benchmarks/results/{name}.json) has the numbers.\n"
        )
    return f"`dynghost bench {name}`. {words}\n![{name}](figures/{name}.png)"


def page():
    template = (HERE / "template.md").read_text("utf-8")
    return re.sub(r"{{(.+?)}}", lambda match: section(match[1]), template)


def plot_peers():
    result, panels = load("peers"), {}
    for (title, *_), row in zip(result["rows"], result["measured"], strict=True):
        panels.setdefault(title, []).append(row)
    figure = Figure((11, 6.5), layout="constrained")
    *places, key = figure.subplots(2, 3, sharex=True).flat
    marks = {}
    for axes, (title, rows) in zip(places, panels.items(), strict=False):
        for row in rows:
            name, theirs = row["method"], "version" in row
            earlier = sum((" " in other) == theirs for other in marks)
            mark = ("sD^vP*X<>"[earlier], "0.35") if theirs else ("o", f"C{earlier}")
            marker, colour = marks.setdefault(name, mark)
            axes.plot(row["ms"], row["error"], marker, color=colour, markersize=8, alpha=0.85)
        error = "Held-out error" if rows[0]["case"] == "measured" else "MSE"
        axes.set(xscale="log", xlabel="ms a frame", ylabel=error, title=title)
        axes.set_ylim(0, 1.15 * max(row["error"] for row in rows))
        axes.tick_params(labelbottom=True)
        axes.grid(alpha=0.25)
    for name, (marker, colour) in sorted(marks.items(), key=lambda item: " " in item[0]):
        key.plot([], [], marker, color=colour, markersize=8, label=name)
    key.legend(loc="center", frameon=False)
    key.set_axis_off()
    figures.save(DOCS / "figures" / "peers.png", figure)


if __name__ == "__main__":
    (DOCS / "benchmarks.md").write_text(page(), "utf-8")
    for file in (HERE / "results").glob("*.json"):
        if "study" in (result := load(file.stem)):
            figures.plot(DOCS / "figures" / f"{file.stem}.png", result)
    plot_peers()
