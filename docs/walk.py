"""Run the walk-throughs' code, as the tests do, and keep the pictures that it draws.

python docs/walk.py [PAGE ...]
"""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot

from dynghost.cli import application

DOCS = Path(__file__).resolve().parent
PAGES = ["first-picture", "micromirrors", "speckle", "photon-counting", "time-tags", "colour"]


def walk(page):
    """Run a page's blocks in order, in the current folder. Gives the pictures that it shows."""
    text, names = (DOCS / f"{page}.md").read_text("utf-8"), {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            # The demo has a test of its own, and no later step needs it.
            if program == "dynghost" and words != ["demo"]:
                application()(words, "dynghost", standalone_mode=False)
    pyplot.close("all")
    return re.findall(r"\]\(figures/(.*?)\)", text)


if __name__ == "__main__":
    for name in sys.argv[1:] or PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for picture in walk(name):
                shutil.copy(picture, DOCS / "figures")
