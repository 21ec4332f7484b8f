"""Each page's `sh` and `python` examples run, in order, in a folder of their own.

With REDRAW=1 in the environment, the pictures that they draw replace those in docs/pictures.
"""

import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# bash runs the script, but hands our two programs to this process, which has their libraries
# loaded already. It sends a line of its folder and their words, and waits for the exit code.
RELAY = r"""
exec 8>&1 9<&0 1>&2 0</dev/null
relay() { (IFS=$'\037'; echo "$PWD$IFS$*" >&8; read -r code <&9; exit "$code"); }
simgen() { relay simgen "$@"; }
trainkit() { relay trainkit "$@"; }
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the examples need a POSIX shell")


def examples(page, kind):
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return "\n".join(text for language, text in found if language == kind)


def run_shell(script, folder):
    """Give the exit code of a script that stops at its first failure."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # A script's `python` is this one, though its environment may not be active.
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-ec", RELAY + script], cwd=folder, env=env, **pipes) as shell:
        for line in shell.stdout:
            where, program, *arguments = line.removesuffix("\n").split("\037")
            app = importlib.import_module(f"{program}.cli").app
            with chdir(where):
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            print("$", program, *arguments, "\n", result.output)
            print(result.exit_code, file=shell.stdin, flush=True)
    return shell.returncode


def test_a_failing_command_stops_a_script(tmp_path):
    script = "mkdir a; cd a; simgen grid -o 'b c.h5'; simgen info absent.h5; touch after"
    assert run_shell(script, tmp_path) == 2
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b c.h5"]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p, "sh") or examples(p, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, capsys):
    if "simgen ms" in examples(page, "sh"):
        pytest.importorskip("casacore")
    assert run_shell(examples(page, "sh"), tmp_path) == 0
    if page.name == "tutorial-train.md":
        summaries = capsys.readouterr().out
        assert "sampling_auc" in summaries
        assert "warnings" not in summaries
    # Python examples on one page build on each other, so they run as one program, after the rest.
    (tmp_path / "examples.py").write_text(examples(page, "python"), encoding="utf-8")
    with chdir(tmp_path):
        runpy.run_path("examples.py")

    for name in re.findall(r"\]\(pictures/(.+)\)", page.read_text(encoding="utf-8")):
        drawn = sorted(tmp_path.rglob(name), key=os.path.getmtime)
        assert drawn, f"the examples don't draw {name}"
        if os.environ.get("REDRAW"):
            shutil.copy(drawn[-1], page.parent / "pictures")


def test_the_readmes_model_lists_sources_of_a_survey_with_heavy_tails(tmp_path, capsys):
    section = PAGES[0].read_text(encoding="utf-8").split("\n## ")[1]
    survey = "simgen stable --sources 1000 --scatter-spread 0.5 --seed 1 -o survey.csv"
    script = "\n".join([survey, *re.findall(r"^\$ (.+)", section, re.MULTILINE)])
    assert run_shell(script, tmp_path) == 0
    assert "The cut passes only" not in capsys.readouterr().out
    assert '"candidate"' in (tmp_path / "candidates.csv").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
