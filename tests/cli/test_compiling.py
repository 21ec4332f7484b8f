import os
import subprocess
import sys
from pathlib import Path

TABLE = "source_id,mjd,flux_jy,flux_err_jy\n1,59000,1.0,0.1\n1,59001,1.2,0.1\n"


def stderr_of(folder, *command):
    (folder / "in.csv").write_text(TABLE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **options).stderr


def test_a_command_says_once_that_it_compiles_and_never_again(tmp_path):
    program = Path(sys.executable).with_name("trainkit")
    command = (program, "features", "in.csv", "--features", "robust_v", "--overwrite")
    (notice,) = stderr_of(tmp_path, *command).splitlines()
    assert notice.startswith("compiling")
    assert len(list(tmp_path.glob("cache/**/*.nbi"))) > 1
    assert stderr_of(tmp_path, *command) == ""


def test_python_compiles_in_silence(tmp_path):
    script = "from simgen.sources.processes import sine; sine(0.25)"
    assert stderr_of(tmp_path, sys.executable, "-c", script) == ""
    assert any(tmp_path.glob("cache/**/*.nbi"))


def test_the_run_that_compiles_measures_stamps_as_later_runs_do(tmp_path):
    script = (
        "import sys, numpy as np; from trainkit.stamps.measures import standardise; "
        "images = np.random.default_rng(1).standard_normal((50, 31, 31), np.float32); "
        "print(standardise(images)[1].tolist(), file=sys.stderr)"
    )
    first, later = (stderr_of(tmp_path, sys.executable, "-c", script) for _ in range(2))
    assert first.startswith("[") and first == later
