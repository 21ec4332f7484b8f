"""The catalogues of a search: each read into pieces, and those of one survey joined."""

from dataclasses import replace
from typing import Any

from simgen.core.lightcurves import LightCurves
from simgen.io.options import reading_for
from simgen.io.parts.pieces import Pieces
from simgen.io.parts.scratch import Scratch
from simgen.io.readers.groups import with_groups
from simgen.io.settings import Reading
from simgen.pipeline.coverage import judge_again
from simgen.pipeline.joining import join, sketch, surveys_among
from trainkit.catalogues import name_of


def read_each(given: list[Any], reading: Reading | None, scratch: Scratch) -> dict[str, Pieces]:
    """Read catalogues, each under a name that no other has."""
    reading, names = reading_for(given, reading), [*map(name_of, given)]
    names = [f"{n} ({i + 1})" if names.count(n) > 1 else n for i, n in enumerate(names)]
    read = (scratch.read(item, reading, alone=len(given) == 1) for item in given)
    return dict(zip(names, read, strict=True))


def as_surveys(read: dict[str, Pieces], scratch: Scratch) -> dict[str, Pieces]:
    """Join the catalogues that are parts of one survey, under the name of the first."""
    names, catalogues, joined = [*read], [*read.values()], {}
    if len(read) == 1:
        return read
    for numbers in surveys_among(sketch(pieces.parts) for pieces in catalogues):
        own = [catalogues[number] for number in numbers]
        joined[names[numbers[0]]] = scratch.joined(own, as_one) if own[1:] else own[0]
    return joined


def as_one(parts: list[LightCurves]) -> LightCurves:
    """Join parts of a survey, with the positions and twins that one table of them would give."""
    joined = judge_again(join(parts))
    if "ra" not in joined.measurements or not joined.counts.all():
        return joined
    return with_groups(replace(joined, meta=joined.meta | {"source": "the catalogues together"}))
