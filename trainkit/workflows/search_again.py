"""A stored search, used on other curves of its survey."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simgen import table
from simgen.io.parts.pieces import by_name
from simgen.io.parts.scratch import Scratch
from simgen.io.settings import Reading
from simgen.io.tables.writing import check_table_output, write_table
from simgen.pipeline.merging import stacked
from simgen.runtime.inputs import expand, note_inputs, spares_inputs
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import resumable, scratch_run
from trainkit.catalogues import Catalogues, files_read, name_of
from trainkit.searching.found import OUTDATED, Found
from trainkit.searching.listing import counted, in_order, listed
from trainkit.searching.reading import as_surveys, read_each
from trainkit.workflows.search import FILES, read_search

if TYPE_CHECKING:
    import pandas as pd


@spares_inputs
def apply_search(
    search: Found | PathLike,
    catalogue: Catalogues,
    *,
    output: PathLike | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> "pd.DataFrame":
    """Judge other curves of a survey with the calibration of its search.

    They are corrected with the survey's own references, and a curve that has a stored field and
    ID takes that one's place. Curves of other fields or times need references of their own. A
    catalogue that the calibration doesn't fit is refused: one of another band, depth or length.

    Parameters
    ----------
    search : Found or path
        A search, or its folder.
    catalogue : path, table, LightCurves, or a list of them
        The light curves.
    output : path, optional
        A table to write; its extension picks the format.
    reading : Reading, optional
        What the catalogue leaves open; by default as for the search.
    workers : Workers, optional
        Where the work runs.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    pandas.DataFrame
        Every source, best first, with the columns of `candidates.csv`. A `q_value` is what the
        source would have as one more of the survey's. A `note` says why one doesn't fit, and
        `attrs` holds the counts.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=100, min_flux=0.5), seed=1)
    >>> found = trainkit.search(curves, trainkit.Search(injections=0))
    >>> curves.measurements["flux"][curves.offsets[7] + 4] *= 3
    >>> print(*apply_search(found, curves.select([6, 7])).loc[0, ["source_id", "status", "kind"]])
    7 candidate flare
    """
    import pandas as pd

    if output is not None:
        check_table_output(output, overwrite)
    if not isinstance(search, Found):
        note_inputs(*(Path(search, name) for name in FILES))
    found = search if isinstance(search, Found) else read_search(search)
    given, reading = expand(catalogue), reading or found.recipe.reading_again()
    files, token = files_read([*given, search], reading, [Path(output or "")])
    outdated, found, parts = found.searcher is None, found.calibrated(workers)[0], []
    with resumable(output, [reading, token], 0, files) as run, scratch_run(run) as on_disk:
        read = read_each(given, reading, scratch := Scratch(on_disk, workers))
        for number, (name, curves) in enumerate((surveys := as_surveys(read, scratch)).items()):
            rows, size = found.judge_pieces(curves, scratch), len(curves)
            rows = table.take(rows, by_name(rows))
            rows |= {"input": np.full(size, number), "curve": np.arange(size)}
            rows["on_sky"] = table.group_keys(rows["on_sky"], rows["input"])
            parts.append(rows | ({"catalogue": np.full(size, name)} if len(surveys) > 1 else {}))
    del found  # Its list may be as large as this one.
    rows = listed(in_order(stacked(parts)))
    if output is not None:
        meta = {"search": name_of(search), "catalogues": list(read)}
        write_table(rows, output, meta=meta, overwrite=overwrite)
    frame = pd.DataFrame(rows)
    frame.attrs = {
        "output": output,
        **counted(rows),
        "warnings": [OUTDATED] * outdated,
        "not_fitted": dict(Counter(filter(None, rows["note"].tolist()))),
        "read": {name: dict(pieces.like.account) for name, pieces in read.items()},
    }
    return frame
