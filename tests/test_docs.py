"""The examples in the docs and in each command's help."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import dynghost
from dynghost.cli import application

ROOT = Path(__file__).parent.parent
PAGES = {file.stem: file for file in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
WALK = runpy.run_path(str(ROOT / "docs" / "walk.py"))
COMMANDS = typer.main.get_command(application()).commands
SOONER = {
    "plan": "--size 8 --counts 16 --sequences 1 --frames 1 --photons 1e4",
    "live": "--seconds 0.3 --port 0",
    "train": "--steps 1 --patterns random:count=8,size=16 --set validations=1 --quiet",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def commands_of(page):
    return re.findall(r"^dynghost (.*?)(?: +#.*)?$", "".join(blocks(page, "sh")), re.MULTILINE)


@pytest.fixture
def run(command, recording):
    """Runs an example among the files that examples name."""
    recording.save("recording.h5")
    for name in ("buckets", "patterns"):
        np.save(name, getattr(recording, name))
    np.save("frames", recording.truth)
    np.savetxt("growing.txt", recording.buckets[0])
    counter = dynghost.detector("spad")
    np.save("counts", [counter.sample(np.full(300, 500.0 * n), n) for n in (0, 1, 3, 10, 30)])

    def run(line):
        words = shlex.split(line)
        status, _, err = command(*words, *SOONER.get(words[0], "").split())
        assert status == 0, f"{line}: {err}"

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_that_runs(name, run):
    (example,) = re.findall(r"Example: dynghost (.*)", COMMANDS[name].help)
    assert example.split()[0] == name
    if name not in ("demo", "bench"):  # Their own tests run them.
        run(example)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_in_the_docs_parses_and_every_link_leads_somewhere(page):
    for name, *words in map(shlex.split, commands_of(page)):
        COMMANDS[name].make_context(name, words)
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")
    ):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in (re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles)


@pytest.mark.parametrize("page", ["README", "guide", "viewing", "planning", "researchers"])
def test_the_docs_examples_run(page, run):
    for line in commands_of(page):
        if line != "demo" and "DATA/" not in line:  # Their own tests run those.
            run(line)
    if code := blocks(page, "python"):
        names = {}
        exec("\n".join(code), names)
        assert np.isfinite(names["result"].frames).all()


@pytest.mark.parametrize("page", WALK["PAGES"])
def test_a_walk_through_runs_without_a_warning_and_draws_its_pictures(page, command, capsys):
    pictures = WALK["walk"](page)
    assert pictures
    assert all(Path(name).is_file() for name in pictures)
    assert capsys.readouterr().err == ""


def test_the_rig_guide_runs(run, data):
    trace = dynghost.simulate("shapes", "speckle:size=32,count=200", frames=2).buckets.repeat(10)
    columns = np.c_[trace, np.arange(len(trace)) % 10 < 2]
    np.savetxt("scope.csv", columns, delimiter=",", header="CH1,CH2", comments="")
    for line in commands_of("rig"):
        run(line.replace("DATA", shlex.quote(str(data))) + " --method gp" * ("--stills" in line))
    assert np.load("blocks.npy").shape == (404, 33, 33)


def test_the_benchmarks_page_is_that_of_the_committed_results():
    page = runpy.run_path(str(ROOT / "benchmarks" / "document.py"))["page"]()
    assert PAGES["benchmarks"].read_text("utf-8") == page
