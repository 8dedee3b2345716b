"""Options are the same in Python and in the command, and can be found."""

import inspect
import re
import typing
from dataclasses import fields
from operator import attrgetter

import numpy as np
import pytest
import typer
from matplotlib.figure import Figure

import dynghost
from dynghost.cli import application
from dynghost.files.looks import Look
from dynghost.methods.solvers.base import Options
from dynghost.options import definitions
from dynghost.patterns.sources import Storage
from dynghost.pipeline.job import Job
from dynghost.recordings.options import FileOptions

COMMANDS = typer.main.get_command(application()).commands
FUNCTIONS = [
    *(getattr(dynghost, name) for name in ("reconstruct", "report", "live", "info")),
    dynghost.Reconstructor,
    dynghost.Reconstruction.save,
    dynghost.Reconstruction.plot,
    Job.save,
]


def names(function):
    return set(inspect.signature(function).parameters) - {"self"}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_option_is_in_the_signature_with_its_type_and_in_the_help(function):
    typed = function.__init__ if isinstance(function, type) else function
    hints = typing.get_type_hints(typed, localns={"Figure": Figure})
    for name in names(function):
        assert inspect.signature(function).parameters[name].kind != inspect.Parameter.VAR_KEYWORD
        assert name in hints
        assert f"\n    {name}: " in function.__doc__


@pytest.mark.parametrize(
    ("command", "functions", "only_python", "only_command"),
    [
        ("info", [dynghost.info], set(), set()),
        ("live", [dynghost.live], {"started", "warned"}, {"browser"}),
        (
            "reconstruct",
            [dynghost.reconstruct, dynghost.report, dynghost.Reconstruction.save],
            {"output", "path", "command", "progress"},
            {"target"},
        ),
    ],
)
def test_a_command_takes_what_python_takes(command, functions, only_python, only_command):
    flags = {parameter.name for parameter in COMMANDS[command].params}
    assert flags - only_command == set().union(*map(names, functions)) - only_python


@pytest.mark.parametrize("reader", [FileOptions, Storage, Look, Options])
def test_what_the_code_reads_is_an_option(reader):
    known = definitions.ReconstructCommandOptions.__annotations__
    assert {field.name for field in fields(reader)} <= set(known)


@pytest.mark.parametrize(
    ("function", "name", "way_out"),
    [
        (dynghost.reconstruct, "nosie_std", "did you mean 'noise_std'?"),
        (dynghost.reconstruct, "methd", "did you mean 'method'?"),
        (dynghost.reconstruct, "cmap", "save() or plot()"),
        (dynghost.report, "ouput", "did you mean 'output'?"),
        (dynghost.live, "Seconds", "did you mean 'seconds'?"),
        (dynghost.info, "colum", "did you mean 'column'?"),
        (dynghost.train, "step", "did you mean 'steps'?"),
        (dynghost.bench, "methods", "did you mean 'method'?"),
        (dynghost.plan, "detector", "did you mean 'detectors'?"),
        (dynghost.Reconstructor, "xyz", "help(Reconstructor)"),
        (dynghost.Reconstruction.plot, "cmapp", "did you mean 'cmap'?"),
    ],
)
def test_a_typo_names_the_function_and_the_nearest_option(function, name, way_out):
    with pytest.raises(dynghost.InputError) as caught:
        function("missing.npy", **{name: None})
    assert isinstance(caught.value, TypeError)
    assert str(caught.value).startswith(f"{function.__qualname__}() takes no option {name!r}")
    assert way_out in str(caught.value)


def test_the_help_of_reconstruct_is_grouped_with_the_common_options_first(command):
    _, *parts = re.split(r"^(\w.*):\n", command("reconstruct", "--help")[1], flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == ["Arguments", *(group.value for group in definitions.Group)]
    assert all(f"--{name}" in sections["Common options"] for name in ("output", "patterns"))
    assert "--trigger" in sections[definitions.Group.TRACES.value]


def test_live_takes_a_window_and_a_flat_from_a_file(command):
    spec = "random:count=96,size=8"
    np.savetxt("blank.txt", dynghost.make_patterns(spec).sum((1, 2)))
    np.savetxt("b.txt", np.tile(np.loadtxt("blank.txt"), 2) / 2)
    options = "--window 48 --flat blank.txt --method gp --port 0 --seconds 1 --record r.h5"
    status, out, _ = command("live", "b.txt", "--patterns", spec, *options.split())
    assert (status, "4 frames" in out) == (0, True)
    frames = dynghost.reconstruct("r.h5", method="gp", flat="blank.txt").frames
    np.testing.assert_allclose(frames, np.full((4, 8, 8), 0.5), atol=0.02)


def described(thing):
    """Whether its docstring has an example, and which parameters it leaves out."""
    text, is_error = inspect.getdoc(thing), thing is dynghost.InputError
    missing = [name for name in ([] if is_error else names(thing)) if f" {name}: " not in text]
    return "Example:" in text, missing


@pytest.mark.parametrize("name", dynghost.__all__)
def test_a_public_name_describes_its_arguments_and_has_an_example(name):
    assert described(getattr(dynghost, name)) == (True, [])


@pytest.mark.parametrize(
    "method",
    [
        *(f"Reconstructor.{name}" for name in ("__call__", "push", "reset", "job")),
        *(f"Detector.{name}" for name in ("sample", "mean_response", "undo")),
        *(f"{kind}.{name}" for kind in ("Recording", "Model") for name in ("save", "load")),
        *(f"Reconstruction.{name}" for name in ("save", "plot")),
    ],
)
def test_so_does_a_method_that_the_manual_names(method):
    assert described(attrgetter(method)(dynghost)) == (True, [])
