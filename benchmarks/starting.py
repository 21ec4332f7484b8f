"""The short runs that everyone tries first, beside the importing that they can't do without."""

import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import DATA, Cost, Result, process

SURVEYS = Path(__file__).resolve().parents[1] / "tests" / "searching" / "conftest.py"
FLOOR = "floor: importing the same modules"

_LISTING = """
import atexit, importlib, sys
atexit.register(lambda: print("\\n", *list(sys.modules)))
del sys.argv[0]
importlib.import_module(sys.argv[0] + ".cli").main()
"""
# This spares the garbage collector as the commands do. Some names are only aliases.
_IMPORTING = """
import atexit, contextlib, gc, importlib, sys
gc.set_threshold(300_000)
atexit.register(gc.freeze)
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
"""


def run(size: str) -> Iterator[Result]:
    made_up = runpy.run_path(str(SURVEYS))["made_up_survey"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, some = folder / "few.csv", folder / "some.csv"
        made_up(1, sources=20, epochs=10, fields=1)[0].to_csv(few, index=False)
        made_up(1, 0.05, sources=300)[0].to_csv(some, index=False)
        options = ("--jobs", 1, "--overwrite", "-o")

        features = ("trainkit", "features", few, *options, folder / "features.csv")
        yield beside_imports("trainkit features, 20 sources", features)
        for job in ("search", "classify"):
            command = ("trainkit", job, some, "--seed", 1, *options, folder / job)
            yield (warm := beside_imports(f"trainkit {job}, 300 sources, with its report", command))
            first = process(*command, NUMBA_CACHE_DIR=str(folder / f"no cache for {job}"))
            yield Result("the same, first after installing", first, FLOOR, warm.theirs)
        if DATA.is_dir():
            like = ("simgen", "stable", "--like", DATA / "lofar-rsm" / "stable_sources.csv")
            case = "simgen stable --like, 26,585 LOFAR rows"
            yield beside_imports(case, (*like, *options, folder / "stable.h5"))


def beside_imports(case: str, command: tuple[object, ...]) -> Result:
    floor = importing(command)  # This runs the command, and so compiles what it needs.
    return Result(case, process(*command, repeats=3), FLOOR, floor)


def importing(command: tuple[object, ...]) -> Cost:
    """Time a process that only imports the modules that a command ends up with."""
    listing = [sys.executable, "-c", _LISTING, *map(str, command)]
    for _ in range(2):  # Compiling imports more.
        modules = subprocess.check_output(listing, text=True).splitlines()[-1].split()
    return process("python", "-c", _IMPORTING, *modules, repeats=3)
