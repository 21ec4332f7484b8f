import json
from pathlib import Path

import h5py
import jsonschema
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from simgen.core.results import plain

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data (../shared/data) is not beside this checkout")
    return folder


def outline(item):
    """Describe an open HDF5 file in the form that its schema takes."""
    attributes = plain(dict(item.attrs))
    if isinstance(item, h5py.Dataset):
        return {"kind": item.dtype.kind, "axes": item.ndim} | attributes
    parts = {name: outline(part) for name, part in item.items()}
    return parts | ({"@": attributes} if attributes else {})


@pytest.fixture(scope="session")
def follows_its_schema():
    from trainkit.schemas import schemas

    known = schemas()

    def check(path):
        if path.suffix == ".json":
            content = json.loads(path.read_text())
            return jsonschema.validate(content, known[content["format"]])
        with h5py.File(path) as file:
            return jsonschema.validate(outline(file), known[f"hdf5-{file.attrs['format']}"])

    return check


class Commands:
    """Runs `simgen ...` or `trainkit ...` in this process."""

    def __call__(self, program, *arguments, code=0):
        app = __import__(f"{program}.cli", fromlist=["app"]).app
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def error(self, *arguments):
        """Expect exit code 2, and give the message."""
        return self(*arguments, code=2).stderr


@pytest.fixture(scope="session")
def cli():
    return Commands()


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster
