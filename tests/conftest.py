import os
from pathlib import Path

import pytest
from hypothesis import settings

import dynghost
from dynghost.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data():
    path = Path(os.environ.get("DYNGHOST_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not path.is_dir():
        pytest.skip("no data sets: point DYNGHOST_DATA at them")
    return path


@pytest.fixture(scope="session")
def patterns():
    """Not square, so that a swapped axis shows."""
    return dynghost.make_patterns("speckle:count=60,size=24x32,grain=2.5")


@pytest.fixture(scope="session")
def recording(patterns):
    return dynghost.simulate("shapes", patterns, snr=45, sequences=3, speed=0.5)


@pytest.fixture(scope="session")
def tied_model(patterns, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tied.safetensors"
    options = {"hidden": 128, "validations": 2, "ssim_weight": 0}
    dynghost.train(
        output=path, patterns=patterns, scenes="shapes", snr=45, steps=250, set=options, quiet=True
    )
    return path


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `dynghost ...` in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run
