import os
import shutil
import subprocess
import sys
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


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no browser: install Debian's chromium to test the pages")
    from playwright.sync_api import sync_playwright  # No other test needs it installed.

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens an address in a new tab, which must log no error and fetch nothing from elsewhere."""
    context, faults, own = browser.new_context(), [], ["data:"]
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda dialog: faults.append(dialog.message))
    context.on("request", lambda r: r.url.startswith(tuple(own)) or faults.append(r.url))

    def go(address, screen=(1366, 650)):
        own.append(address)
        page = context.new_page()
        page.set_viewport_size({"width": screen[0], "height": screen[1]})
        page.goto(address)
        return page

    yield go
    context.close()
    assert not faults


@pytest.fixture
def start_live(tmp_path):
    """Starts `dynghost live ...` with a pipe to it, and gives the process and its address."""
    running = []

    def start(*arguments):
        line = [sys.executable, "-m", "dynghost", "live", "--port", "0", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        running.append(subprocess.Popen(line, cwd=tmp_path, text=True, bufsize=1, **pipes))
        return running[-1], running[-1].stdout.readline().split()[1]

    yield start
    for process in running:
        with process:
            process.kill()
