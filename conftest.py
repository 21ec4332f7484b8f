"""How the tests share the cores, and how the examples in docstrings are run."""

import gc
import importlib.util
import os

import numpy as np
import pytest

import simgen
import trainkit


def pytest_configure(config):
    # As in our programs: importing and compiling make many objects, and little garbage.
    gc.set_threshold(100_000)
    if config.getoption("numprocesses", None):  # Each process has a core, so one thread.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        config.option.loadscopereorder = False  # Keep the order that is set below.


def pytest_collection_modifyitems(items):
    """Keep one worker on the radio tests while the other compiles the shape features.

    Otherwise both would spend 35 s on compiling them.
    """
    items.sort(
        key=lambda item: (item.path.name != "test_classify.py", "/radio/" not in item.nodeid)
    )


def pytest_ignore_collect(collection_path, config):
    """Import only the source files that have examples."""
    packages = [config.rootpath / name for name in ("simgen", "trainkit")]
    if collection_path.suffix == ".py" and any(map(collection_path.is_relative_to, packages)):
        return b">>>" not in collection_path.read_bytes() or None
    return None


@pytest.fixture(autouse=True)
def _example(request, doctest_namespace):
    """Run each example in an empty folder, with `np`, `simgen` and `trainkit` imported."""
    if isinstance(request.node, pytest.DoctestItem):
        source = "".join(example.source for example in request.node.dtest.examples)
        if "radio.ms(" in source and not importlib.util.find_spec("casacore"):
            pytest.skip("measurement sets need python-casacore")
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(np=np, simgen=simgen, trainkit=trainkit)
