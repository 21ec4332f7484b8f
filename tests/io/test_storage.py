import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simgen
from simgen import table
from simgen.core.lightcurves import LightCurves, offsets_of
from simgen.io.batches import batches

NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)


@st.composite
def light_curves(draw):
    bands = sorted(draw(st.lists(st.sampled_from("abc"), min_size=1, max_size=6)))
    epochs = st.lists(st.integers(0, len(bands) - 1), max_size=5).map(sorted)
    curves = draw(st.lists(epochs, min_size=1, max_size=8))
    epoch = np.array([e for curve in curves for e in curve], np.int32)
    flux = np.array(draw(st.lists(st.floats(), min_size=len(epoch), max_size=len(epoch))), float)
    ids = draw(st.lists(NAMES, min_size=len(curves), max_size=len(curves)))
    return LightCurves(
        sources={"source_id": np.array(ids), "group": np.arange(len(ids))},
        epochs={"mjd": np.arange(len(bands)) * 1.0, "band": np.array(bands)},
        measurements={"epoch": epoch, "flux": flux},
        offsets=offsets_of(np.array(list(map(len, curves)))),
        policy="vast",
    )


@given(light_curves())
def test_curves_written_one_by_one_come_back_whole(curves):
    def narrowest(block):
        block.sources["source_id"] = np.array(block.sources["source_id"].tolist())
        return block

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "é curves.h5"
        simgen.write_curves(
            (narrowest(curves.select(np.array([i]))) for i in range(len(curves))), path
        )
        read = simgen.read_curves(path)
    for part in ("sources", "epochs", "measurements", "offsets", "policy"):
        np.testing.assert_equal(getattr(read, part), getattr(curves, part))


@given(light_curves())
def test_splitting_by_band(curves):
    source, offsets = curves.by_band()
    found = [(s, n) for s, n in zip(source.tolist(), np.diff(offsets).tolist(), strict=True)]
    expected = [
        (index, count)
        for index in range(len(curves))
        for count in np.unique(curves.curve(index)["band"], return_counts=True)[1].tolist() or [0]
    ]
    assert found == expected


def test_blocks_cover_a_file_once(tmp_path):
    path = tmp_path / "stable.h5"
    simgen.write_stable(
        path, simgen.Stable(sources=3000), survey=simgen.Survey(epochs=1000), seed=1
    )
    parts = list(batches(path))
    assert len(parts) > 1
    whole = simgen.read_curves(path)
    np.testing.assert_array_equal(
        LightCurves.concatenate(parts).measurements["flux"], whole.measurements["flux"]
    )


def test_a_range_of_sources_is_read_as_asked_or_refused(tmp_path):
    simgen.write_curves(simgen.stable(simgen.Stable(sources=9), seed=1), path := tmp_path / "a.h5")
    assert len(simgen.read_curves(path, slice(6, 2))) == 0
    with pytest.raises(simgen.InputError, match="no step"):
        simgen.read_curves(path, slice(0, 6, 2))


def test_group_keys_of_distinct_rows_differ():
    field, source = np.repeat(["a", "b", "ab"], 100_000), np.tile(np.arange(100_000), 3)
    assert len(np.unique(table.group_keys(field, source))) == 300_000
