"""The JSON Schemas in schemas/. To write them again: `python -m trainkit.schemas schemas`.

An HDF5 schema describes a file's outline: each group as an object, with its attributes under
`@`, and each dataset as {"kind": NumPy's letter for its type, "axes": their number, "unit": ...}.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from simgen.io.formats import format_version
from simgen.radio.campaigns.running import CampaignFigures
from simgen.radio.settings import CampaignRecipe
from simgen.runtime.output import write_json
from simgen.stamps import cutouts
from simgen.table import UNITS
from trainkit.learning.json_files import (
    ClassMetricsFile,
    Document,
    MetricsFile,
    ModelFile,
    SearchFile,
)
from trainkit.learning.validation import Validation
from trainkit.recovery.results import Completeness
from trainkit.recovery.settings import CompletenessRecipe
from trainkit.workflows.recipes import Recipe, StampRecipe
from trainkit.workflows.survey_recipes import SurveyRecipe


@dataclass(frozen=True, kw_only=True)
class CampaignFile(CampaignFigures, Document):
    """campaign.json, which `simgen campaign` writes."""

    beam_arcsec: Annotated[list[float], Field(min_length=2, max_length=2)]
    origin: str
    recipe: dict[str, Any]


MODELS = {
    "recipe-curves": Recipe,
    "recipe-completeness": CompletenessRecipe,
    "recipe-campaign": CampaignRecipe,
    "recipe-stamps": StampRecipe,
    "recipe-survey": SurveyRecipe,
    "metrics": MetricsFile,
    "class-metrics": ClassMetricsFile,
    "model": ModelFile,
    "search": SearchFile,
    "campaign": CampaignFile,
    "completeness": Completeness,
    "validation": Validation,
}

# Each column: the kinds of type that it may have, and its meaning. A table may have others.
_COLUMNS = {
    "source_id": ("iS", "The source's name; with field, it identifies the source."),
    "object_id": ("S", "What a stamp shows."),
    "group": ("i", "Rows of one group stay on one side of any split."),
    "family": ("S", "The shape of the light curve, or the kind of stamp."),
    "peak": ("f", "The true flux where the shape is 1."),
    "quiescent": ("f", "The true flux where the shape is 0."),
    "t0": ("f", "Time of the event, from the first epoch; NaN if the family has none."),
    "field": ("S", "The pointing."),
    "band": ("S", "The band's name, usually its frequency in MHz."),
    "mjd": ("f", "Start of the exposure."),
    "epoch": ("iu", "A row of epochs."),
    "flux": ("f", "Integrated flux density; NaN for an upper limit."),
    "flux_err": ("f", "Its quoted error; for an upper limit, the rms."),
    "kind": ("u", "0 blind detection, 1 forced fit, 2 upper limit."),
    "new_source": ("i", "TraP's rule: -1 not new, 0 possibly new, 1 likely new."),
    "sigma_best": ("f", "First peak flux over the lowest rms of the best earlier image."),
    "sigma_worst": ("f", "The same over its highest rms."),
    "label": ("i", "1 variable or real, 0 stable or bogus, -1 unknown."),
    "origin": ("S", "real, simulated, or hybrid: an injection into real data."),
    "input": ("i", "The row's entry in meta's inputs, and its group under curves."),
    "curve": ("i", "The row's source in that group; -1 if it has no light curve."),
    "offsets": ("i", "Source i has the measurements offsets[i]:offsets[i + 1]."),
    **dict.fromkeys(("difference", "science", "template"), ("f", "Axes (stamp, y, x).")),
}


def _dataset(name: str) -> dict[str, Any]:
    kinds, meaning = _COLUMNS[name]
    unit = {"unit": {"const": UNITS[name]}} if name in UNITS else {}
    properties = {"kind": {"enum": list(kinds)}} | unit
    return {"description": meaning, "properties": properties, "required": list(properties)}


def _table(required: str, optional: str = "") -> dict[str, Any]:
    columns = {name: _dataset(name) for name in f"{required} {optional}".split()}
    return {"type": "object", "properties": columns, "required": required.split()}


def _file(kind: str, parts: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    as_json = {"type": "string", "contentMediaType": "application/json"}
    head = {"format": {"const": kind}, "format_version": {"const": format_version(kind)}}
    attributes = head | {"versions": as_json, "meta": as_json}
    parts = {"@": {"properties": attributes, "required": list(attributes)}} | parts
    return {
        "title": f"The outline of an HDF5 file of the format '{kind}'",
        "type": "object",
        "properties": parts | optional,
        "required": list(parts),
        "additionalProperties": False,
    }


def schemas() -> dict[str, dict[str, Any]]:
    """Give every schema, by name."""
    curves = {
        "offsets": _dataset("offsets"),
        "sources": _table(
            "source_id group", "field family peak quiescent t0 new_source sigma_best sigma_worst"
        ),
        "epochs": _table("mjd", "field band"),
        "measurements": _table("epoch flux flux_err kind"),
    }
    images = _table("difference", "science template")
    rows = _table("source_id label group family origin", "field band new_source input curve")
    each_input = {"additionalProperties": {"properties": curves, "required": list(curves)}}
    batch = {"raw": each_input["additionalProperties"], "corrected": {"type": "object"}}
    files = {
        "truth": (
            {"sources": _table("source_id group family peak quiescent", "t0")},
            {"epochs": _table("mjd")},
        ),
        "lightcurves": (curves, {}),
        "dataset": ({"rows": rows}, {"curves": each_input, "images": images}),
        "search": (
            {
                "ranked": _table("source_id group", "field"),
                "injections": {"type": "object"},
                "searcher": {"type": "object", "description": "The calibration."},
                "batches": {"additionalProperties": {"properties": batch, "required": [*batch]}},
            },
            {"epochs": {"type": "object"}, "update": {"type": "object"}},
        ),
        cutouts.FORMAT: (
            {"rows": _table("source_id object_id label family"), "images": images},
            {},
        ),
    }
    found = {f"hdf5-{kind}": _file(kind, *parts) for kind, parts in files.items()}
    found |= {name: TypeAdapter(model).json_schema() for name, model in MODELS.items()}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: dialect | schema for name, schema in found.items()}


if __name__ == "__main__":
    for title, content in schemas().items():
        write_json(Path(sys.argv[1]) / f"{title}.json", content)
