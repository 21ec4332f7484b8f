"""New rows joined to those of a stored search, and marked as `added`."""

from dataclasses import replace
from functools import partial

import numpy as np

from simgen.core.lightcurves import LightCurves
from simgen.io.parts.pieces import Pieces
from simgen.io.parts.scratch import Scratch
from simgen.pipeline import joining
from trainkit.searching.found import OUTDATED, Found, Update
from trainkit.searching.reading import as_one

_UNUSED = {"ra", "dec", "peak_flux_err"}


def grow(
    earlier: Found, folder: str, read: dict[str, Pieces], scratch: Scratch
) -> tuple[dict[str, Pieces], Update]:
    """Join each of the catalogues that were `read` to the stored one that it continues.

    The `Update` counts what was added to the search in `folder`; its changes are yet to be found.
    """
    names, stored = earlier.names, earlier.pieces(scratch)
    surveys = [[pieces] for pieces in stored]
    sketches = [joining.sketch(pieces.parts) for pieces in stored] if read else []
    for name, pieces in read.items():
        home, new = joining.home_of(joining.sketch(pieces.parts), sketches)
        if home is None:
            if len(stored) == 1:
                joining.require_other_sky(new, sketches[0], name)
            surveys.append([scratch.changed(pieces, _as_added)])
            sketches.append(new)
            names.append(f"{name} ({len(surveys)})" if name in names else name)
            continue
        if joining.is_renumbered(new, sketches[home]):
            raise joining.other_ids(name)
        surveys[home].append(scratch.changed(pieces, partial(_as_added, like=sketches[home])))
        if "match_radius" in new.meta:  # The next one must be matched with this one's too.
            surveys[home] = [scratch.joined(surveys[home], _join)]
            sketches[home] = joining.sketch(surveys[home][0].parts)
    joined = [scratch.joined(parts, _join) if parts[1:] else parts[0] for parts in surveys]
    lost = {
        name
        for old, new in zip(stored, joined, strict=False)
        for name in _columns(old) - _columns(new) - _UNUSED
    }
    lack = f"The new rows lack {', '.join(sorted(lost))}, so the earlier ones' are no longer used."
    warnings = [lack] * bool(lost) + [OUTDATED] * (earlier.searcher is None)
    before, given, after = (sum(p.measurements for p in c) for c in (stored, read.values(), joined))
    sources = sum(map(len, joined)) - sum(map(len, stored))
    update = Update(folder, after - before, before + given - after, sources, {}, warnings)
    return dict(zip(names, joined, strict=True)), update


def _as_added(curves: LightCurves, like: LightCurves | None = None) -> LightCurves:
    named = curves if like is None else joining.named_like(curves, like)
    added = np.ones(curves.offsets[-1], bool)
    return replace(named, measurements=curves.measurements | {"added": added})


def _join(parts: list[LightCurves]) -> LightCurves:
    stored, *new = parts
    unmarked = {"added": np.zeros(stored.offsets[-1], bool)}
    return as_one([replace(stored, measurements=unmarked | stored.measurements), *new])


def _columns(pieces: Pieces) -> set[str]:
    return {*pieces.like.measurements, *pieces.like.epochs}
