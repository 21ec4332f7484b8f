"""The manual as a site: sphinx-build -W docs build/manual

The pages are plain Markdown. What only a site needs is added to them here, as they are read.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import simgen
import trainkit
import trainkit.testing
from simgen.core.account import Account
from trainkit.workflows.recipes import CurveRun, StampRun

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = (simgen, simgen.radio, simgen.stamps, trainkit)
STANDS_FOR = {"index": ROOT / "README.md", "searching": ROOT / "docs" / "search.md"}

project = html_title = "simgen + trainkit"
release = simgen.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
source_suffix = {".md": "markdown", ".myst": "markdown"}
exclude_patterns = ["search.md"]
myst_heading_anchors = 3
default_role = "literal"
suppress_warnings = ["ref.python"]  # A word in a type may be the name of several attributes.

autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "inherited-members": "BaseException, Summary, Mapping, dict",
}
autodoc_typehints = "none"  # The docstrings give the types, with their units.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def side_bar(readme: str) -> str:
    """List the pages as the README's last table does. Sphinx warns of any that it leaves out."""
    manual, lines = readme.split("## Manual")[1], []
    for part, links in re.findall(r"^\| (\w+) \| (\[.*)", manual, re.MULTILINE):
        pages = re.findall(r"\]\(([\w-]+)\.", links)
        lines += ["", "```{toctree}", ":hidden:", f":caption: {part}", *pages, "```"]
    return "\n".join(lines)


def entry(module: str, name: str, found: object) -> str:
    kind = "class" if inspect.isclass(found) else "function"
    return f"```{{eval-rst}}\n.. auto{kind}:: {module}.{name}\n```"


def reference() -> Iterator[str]:
    """List every public name, and then the results that are reached only through them."""
    public = []
    for package in PACKAGES:
        yield f"## {package.__name__}"
        for name in sorted(package.__all__, key=lambda name: (name[0].isupper(), name)):
            if callable(found := getattr(package, name)):
                public.append(found)
                yield entry(package.__name__, name, found)
    yield entry("trainkit.testing", "assert_complete", trainkit.testing.assert_complete)

    yield "## Results"
    returned = [inspect.signature(f).return_annotation for f in filter(inspect.isfunction, public)]
    kinds = {kind for one in returned for kind in (one, *get_args(one)) if inspect.isclass(kind)}
    kinds |= {Account, CurveRun, StampRun}  # No annotation that can be followed names these.
    for kind in sorted(kinds - set(public), key=lambda kind: kind.__name__):
        if kind.__module__.startswith(("simgen.", "trainkit.")):
            yield entry(kind.__module__, kind.__name__, kind)


def complete(app, page: str, source: list[str]) -> None:
    text = source[0]
    if page in STANDS_FOR:
        app.env.note_dependency(STANDS_FOR[page])
        text = STANDS_FOR[page].read_text(encoding="utf-8")
    if page == "index":
        text = re.sub(r"\]\((?!http|#)", "](../", text).replace("](../docs/", "](")
    text = text.replace("](search.md", "](searching.myst")
    text = re.sub(r"\[([^]]+)\]\(\.\./[\w/]+\)", r"`\1`", text)  # A site can't offer a folder.
    if page == "index":
        text += side_bar(text)
    source[0] = "\n\n".join([text, *reference()]) if page == "api" else text


def shorten(app, what, name, found, options, signature: str | None, returns) -> tuple | None:
    """Show a default that is a whole set of settings by its class alone."""
    nested = r"=([A-Z]\w+)\((?:[^()]|\([^()]*\))*\)"
    return (re.sub(nested, r"=\1(...)", signature), returns) if signature else None


def is_sklearns(app, what, name: str, found, skip: bool, options) -> bool | None:
    """Leave out the methods that scikit-learn gives every estimator."""
    return (getattr(found, "__module__", None) or "").startswith("sklearn.") or None


def setup(app) -> None:
    app.connect("source-read", complete)
    app.connect("autodoc-skip-member", is_sklearns)
    app.connect("autodoc-process-signature", shorten)
