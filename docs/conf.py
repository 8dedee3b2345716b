"""The manual as a site: `make docs`.

Sphinx reads a copy of docs/ under build/, with some pages added: the API from the docstrings, the
commands from their help, and the repository's own README, changelog and CONTRIBUTING.
"""

import contextlib
import inspect
import io
import os
import re
import shutil
import textwrap
from pathlib import Path

import typer

import dynghost
from dynghost.cli import application

ROOT = Path(__file__).resolve().parent.parent
FROM_THE_ROOT = {name: f"{name.lower()}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")}
RETURNED = [
    "patterns.differentiable.PatternOperator",
    "pipeline.job.Job",
    "detectors.calibration.Calibration",
    "recordings.tags.file.PhotonCounts",
    "studies.plan.Plan",
]
"""Classes that public functions return."""

project, release = "dynghost", dynghost.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"dynghost {release}", False
myst_heading_anchors, default_role, smartquotes = 3, "literal", False
autodoc_member_order, autodoc_typehints = "bysource", "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar, autodoc_inherit_docstrings = True, False
strip_signature_backslash = True  # Without it, the argument `from_` loses its underscore.
html_static_path, html_css_files = ["site.css"], ["site.css"]


def api_pages():
    """One page for each public name, and their list."""
    names = sorted(dynghost.__all__, key=lambda name: (name[0].isupper(), name))
    pages, rows = {}, []
    for name in [*names, *RETURNED]:
        module, _, short = f"dynghost.{name}".rpartition(".")
        thing = getattr(__import__(module, fromlist=[short]), short)
        kind = "autoclass" if inspect.isclass(thing) else "autofunction"
        members = "   :members:\n   :special-members: __call__\n" * inspect.isclass(thing)
        # `detector` and `Detector` would be one file where names take any letter case.
        page = f"api/{short.lower()}{'-class' * inspect.isclass(thing)}"
        pages[f"{page}.rst"] = (
            f"``{short}``\n{'=' * (len(short) + 4)}\n\n.. {kind}:: {module}.{short}\n{members}"
        )
        summary = inspect.getdoc(thing).partition("\n")[0].replace("|", r"\|")
        rows.append(f"| [`{short}`]({page}.rst) | {summary} |")
    listed = "\n".join(["| Name | What it is |", "|---|---|", *rows])
    tree = "\n".join(["```{toctree}", ":hidden:", "", *pages, "```"])
    return pages | {"api.md": f"# Python API\n\n{listed}\n\n{tree}\n"}


def commands_page():
    commands = application()
    parts = ["# Commands\n\nThis is what `dynghost COMMAND --help` prints."]
    for name in typer.main.get_command(commands).commands:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            commands([name, "--help"], "dynghost", standalone_mode=False, terminal_width=84)
        parts.append(f"## {name}\n\n```text\n{printed.getvalue()}```")
    return "\n\n".join(parts) + "\n"


def relinked(page, folder):
    """A page's text, with its links as they must be from Sphinx's `folder`."""

    def moved(match):
        file = (page.parent / match[1]).resolve()
        if file.parent == ROOT and file.stem in FROM_THE_ROOT:
            return f"]({FROM_THE_ROOT[file.stem]}"
        start = ROOT / "docs" if file.is_relative_to(ROOT / "docs") else folder
        return f"]({Path(os.path.relpath(file, start)).as_posix()}"

    return re.sub(r"\]\((?!http)([^)#]+)", moved, page.read_text("utf-8"))


def write_sources(app):
    folder = Path(app.srcdir)
    shutil.copytree(ROOT / "docs", folder, dirs_exist_ok=True)
    pages = {page.name: relinked(page, folder) for page in (ROOT / "docs").glob("*.md")}
    pages |= {new: relinked(ROOT / f"{old}.md", folder) for old, new in FROM_THE_ROOT.items()}
    (folder / "api").mkdir(exist_ok=True)
    for name, text in (pages | api_pages() | {"commands.md": commands_page()}).items():
        (folder / name).write_text(text, "utf-8")


def unfence(app, what, name, thing, options, lines):
    """Examples too slow for a doctest are fenced as in Markdown, which autodoc doesn't read."""

    def block(match):
        code = textwrap.indent(match[2], "    ")
        return f"{match[1]}.. code-block:: python\n\n{code}"

    lines[:] = re.sub(r"( *)```python\n(.*?) *```", block, "\n".join(lines), flags=re.S).split("\n")


def setup(app):
    app.connect("builder-inited", write_sources)
    app.connect("autodoc-process-docstring", unfence, priority=100)
