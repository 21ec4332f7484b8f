"""The page of a search, on which its candidates are judged.

It is written by every search, so the browser draws it, and matplotlib is not imported.
"""

import base64
import textwrap
import time
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.results import plain
from simgen.table import Array, Table
from trainkit.report.page import Listing, Section, by_family, write_page
from trainkit.report.quality import quality_section
from trainkit.report.search_data import LISTED, MOST_ON_MAPS, page_data
from trainkit.searching.found import Found
from trainkit.searching.settings import Search

_EDGES = {"true_amplitude": (0, 0.1, 0.3, 1, 3, 10), "snr": (1, 5, 10, 30, 100)}


def write_report(path: Path, found: Found, classes: Table | None = None) -> None:
    """Write the page, with the `classes` of any of its sources as classes.csv holds them."""
    sections = [_completeness(found.injections)] if found.injections else []
    if found.epochs and table.length(found.epochs.epochs):
        sections.append(quality_section(found.epochs))
    names = [Path(name).name for name in found.provenance["catalogues"]]
    write_page(
        path,
        f"Search of {textwrap.shorten(', '.join(names), 100)}",
        f"{_answer(found)} {_asked(found)}",
        sections,
        warnings=found.warnings,
        provenance=found.provenance,
        **_vetting(found, classes or {}) if np.isin(found.ranked["status"], LISTED).any() else {},
    )


def _answer(found: Found) -> str:
    """Say how many candidates there are, and at what false discovery rate."""
    settings, q_value = found.settings, found.ranked["q_value"]
    chosen = found.ranked["status"] == "candidate"
    summary, rate = found.summary(), f"a false discovery rate of {100 * settings.fdr:g}%"
    count, sources = summary["candidates"], summary["sources"]
    answer = f"{count:,} of {sources:,} sources are candidates"
    if settings.top is not None:
        answer += (
            f": the top {100 * settings.top:g}%, as asked. That cut has no false discovery rate; "
            f"{np.sum(q_value[chosen] <= settings.fdr):,} of them would pass at {rate}."
        )
    elif count:
        answer += (
            f", at {rate}: on average, up to that share of such a list are steady sources that "
            "pass by chance. Artefacts are not counted in that rate."
        )
    else:
        answer = f"None of {sources:,} sources is a candidate at {rate}."
    if suspects := summary["suspects"]:
        answer += f" The list ends with {suspects:,} suspects: changed, but flagged or rejected."
    return answer


def _asked(found: Found) -> str:
    """Name the settings that are not the defaults, and the files of labels and known sources."""
    usual, settings = plain(Search()), plain(found.settings)
    changed = [f"{name} = {value}" for name, value in settings.items() if value != usual[name]]
    labels, known = (Path(found.provenance[name] or "none").name for name in ("labels", "known"))
    return f"Settings: {', '.join(changed) or 'defaults'}. Labels: {labels}. Known: {known}."


def _vetting(found: Found, classes: Table) -> dict[str, Any]:
    """Give the template of the tool for vetting, and what fills it."""
    data, points = page_data(found, classes)
    left_out = []
    if data["without_curve"]:
        left_out.append(f"the light curves of {data['without_curve']:,} candidates")
    if data["without_neighbours"]:
        left_out.append(f"the neighbours and gains of {data['without_neighbours']:,} candidates")
    # An import map of data addresses lets the scripts stay modules inside the one file.
    modules = {
        file.name: "data:text/javascript;base64," + base64.b64encode(file.read_bytes()).decode()
        for file in resources.files("trainkit.report").joinpath("templates").iterdir()
        if file.name.endswith(".js")
    }
    return {
        "template": "search.html",
        "data": data | {"written": round(1000 * time.time())},
        "points": points,
        "modules": modules,
        "left_out": left_out,
        "most_on_maps": MOST_ON_MAPS,
    }


def _completeness(injections: Table) -> Section:
    found, family = injections["score"] > 0, injections["family"]
    unseen = {"Never detected": by_family(family, ~injections["detected"])["Found"]}
    sizes = pd.DataFrame({name: _ranges(injections[name], _EDGES[name]) for name in _EDGES})
    cells = sizes.assign(found=found)[injections["quiescent"] > 0].groupby([*_EDGES], observed=True)
    shares = cells["found"].agg(lambda one: f"{one.mean():.0%} of {len(one):,}").unstack()
    parts: list[str | Listing] = [
        f"Of all injections, {found.mean():.0%} would have been candidates. They were put into "
        "sources that the survey found, at random times, so some fall in its gaps.",
        Listing(
            by_family(family, found) | unseen,
            "Binomial 95% intervals, which take the injections as independent.",
        ),
        Listing(
            shares.sort_index(axis=1).add_prefix("S/N ").reset_index(names="Amplitude"),
            "For detected injections with a quiescent flux. Amplitude is (peak - quiescent) / "
            "quiescent, and S/N the median flux over its error.",
        ),
    ]
    return Section("Completeness", parts)


def _ranges(values: Array, edges: tuple[float, ...]) -> pd.Categorical:
    names = [*map("{} to {}".format, edges, edges[1:]), f"over {edges[-1]}"]
    return pd.cut(values, [*edges, np.inf], right=False, labels=names)
