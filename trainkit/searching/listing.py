"""The list of a search: its sources under their names, in order, in the columns for people."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgen import table
from simgen.core.photometry import in_given_unit
from simgen.io.parts.pieces import Pieces
from simgen.pipeline.merging import stacked
from simgen.table import Table
from trainkit.searching.feedback import with_feedback
from trainkit.searching.labels import UNVETTED, VERDICTS
from trainkit.settings import PAPER_FEATURES

FEATURES = (
    *(*PAPER_FEATURES, "points", "median_flux", "median_snr", "eta_sigma", "robust_eta"),
    *("excess_v", "max_sigma", "min_sigma", "von_neumann"),
)
"""The usual statistics that accompany the tests, of each source's most variable band."""

_LARGE = 0.1
_LEADING = (
    *("source_id", "field", "band", "catalogue", "rank", "status", "score", "p_value", "q_value"),
    *("flags", "confirmed_by", "kind", "amplitude", "excess_rms", "timescale", "period"),
    *("event_mjd", "duplicate_of", "vetted", "blind_score", "known", "known_separation"),
    *("ra", "dec"),
)
_PLACES = ("group", "input", "curve", "patch", "batch", "row", "length", "label", "on_sky")


def listed(ranked: Table) -> Table:
    """Keep the columns that are meant for people."""
    tests = [name for name in ranked if name.endswith("_sigma") and name not in FEATURES]
    copies = [name for name in ranked if name.startswith(("median_mag", "median_flux_"))]
    return {n: ranked[n] for n in (*_LEADING, *tests, *FEATURES, *copies, "note") if n in ranked}


def counted(ranked: Table) -> dict[str, Any]:
    """Count the sources of a list by what was found, and each source on the sky once."""
    first = ranked.get("duplicate_of", np.full(len(ranked["status"]), "")) == ""
    chosen, suspect = (first & (ranked["status"] == name) for name in ("candidate", "suspect"))
    large = (ranked["excess_rms"] > _LARGE) | np.isnan(ranked["amplitude"])
    flags = Counter(
        name for names in ranked["flags"][suspect].tolist() for name in names.split(";")
    )
    return {
        "sources": int(first.sum()),
        "duplicates": int(np.sum(~first)),
        "candidates": int(chosen.sum()),
        "over_10_percent": int(np.sum(chosen & large)),
        "confirmed": int(np.sum(chosen & (ranked["confirmed_by"] != ""))),
        "kinds": dict(Counter(ranked["kind"][chosen].tolist()).most_common()),
        "suspects": int(suspect.sum()),
        "flags": {name: count for name, count in flags.most_common() if name},
        "not_judged": int(np.sum(first & (ranked["status"] == "not_judged"))),
    }


def every_source(catalogues: Sequence[Pieces], names: list[str]) -> Table:
    """List the IDs, fields, groups and positions of the catalogues' sources, end to end."""
    number = np.repeat(np.arange(len(catalogues)), [*map(len, catalogues)])
    found = {"catalogue": np.array(names)[number]} if len(catalogues) > 1 else {}
    found |= stacked([c.sources for c in catalogues])
    if len(catalogues) > 1 and "ra" not in found:  # The same ID is another source in each.
        found["group"] = table.group_keys(found["group"], number)
    return found


def named(sources: Table, catalogues: Sequence[Pieces], names: list[str]) -> Table:
    """Give searched sources what `every_source` has for them, and their flux in its own unit."""
    row = sources["curve"] + np.cumsum([0, *map(len, catalogues)])[sources["input"]]
    has_bands = np.any(sources["band"] != "")
    own = {name: column for name, column in sources.items() if name != "band" or has_bands}
    units = {c.like.meta.get("flux_unit") for c in catalogues}
    if len(units) == 1:
        own |= in_given_unit({"median_flux": own["median_flux"]}, units.pop())
    return own | table.take(every_source(catalogues, names), row)


def in_order(sources: Table) -> Table:
    """Sort sources by `score`, and add `rank` and any twin above. It uses them up."""
    if np.any(sources.get("label", UNVETTED) != UNVETTED):
        sources = with_feedback(sources) | {"vetted": np.array(VERDICTS)[sources["label"]]}
    order = np.lexsort((sources["curve"], sources["input"], -sources["score"]))
    _, first, place = np.unique(sources["on_sky"][order], return_index=True, return_inverse=True)
    kept = [*listed(sources), *(name for name in _PLACES if name in sources)]
    # A column at a time, so that the table is not held twice.
    rows = {name: sources.pop(name)[order] for name in kept}
    rows["rank"] = np.arange(len(order)) + 1
    if len(twin := np.flatnonzero(first[place] != np.arange(len(order)))):
        names = np.array([*map(str, rows["source_id"][first[place[twin]]].tolist())])
        rows["duplicate_of"] = np.zeros(len(order), names.dtype)
        rows["duplicate_of"][twin] = names
    return rows
