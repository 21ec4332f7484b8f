"""What a search found, and how it was run."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.results import Tabular, plain
from simgen.core.settings import Variability
from simgen.io.options import where_it_applies
from simgen.io.parts.pieces import Pieces
from simgen.io.parts.scratch import Scratch
from simgen.io.recipe import validate
from simgen.io.settings import Reading
from simgen.io.tables.reading import TableLike
from simgen.pipeline.joining import keys_of
from simgen.pipeline.merging import merged, with_used_epochs
from simgen.runtime.limits import require_memory
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run, scratch_run
from simgen.table import Array, Table
from trainkit.quality.epochs import EpochQuality
from trainkit.searching.applying import judge_curves
from trainkit.searching.batches import Batch, catalogues_of
from trainkit.searching.labels import UNVETTED
from trainkit.searching.listing import counted, in_order, listed
from trainkit.searching.searcher import Searcher
from trainkit.searching.settings import Search
from trainkit.searching.survey import batches_in, run_search
from trainkit.variability.settings import Quality

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUTDATED = (
    "The search was stored by an earlier release, so its curves are searched again for their "
    "calibration. Scores and candidates differ from those that it lists."
)

_BYTES_OF_A_ROW = 100  # While it is joined to others.
_MOST_THAT_VARY = 0.4
_VERDICTS: dict[str, Any] = {"label": UNVETTED, "known": "", "known_separation": np.nan}


@dataclass(frozen=True, kw_only=True)
class SearchRecipe:
    """The settings with which a search was run."""

    search: Search
    variability: Variability
    quality: Quality | None
    reading: Reading | None

    @classmethod
    def of(cls, provenance: dict[str, Any]) -> "SearchRecipe":
        """Take them from a search's provenance, or from the content of its `search.json`."""
        return validate(plain(provenance.get("recipe", {})), cls, "search.json")

    def reading_again(self) -> Reading | None:
        """Give the options with which to read more of the same survey."""
        if self.reading is None:
            return None
        if (listed := self.reading.epoch_table) is not None and not Path(listed).exists():
            raise InputError(
                f"the search took its images from {listed}, which is not here; give `epoch_table`."
            )
        return where_it_applies(self.reading)


@dataclass(frozen=True, eq=False)
class Update:
    """What an update added to an `earlier` search, and the `changes` that came of it."""

    earlier: str
    rows_added: int
    rows_repeated: int
    sources_added: int
    changes: Table
    warnings: list[str]

    def summary(self) -> dict[str, Any]:
        """Count what was added, and the changes of each sort."""
        added = {n: c for n, c in vars(self).items() if n not in ("changes", "warnings")}
        return added | {"changes": dict(Counter(self.changes["change"].tolist()))}


@dataclass(frozen=True, eq=False)
class Found(Tabular):
    """What a search found. `to_pandas` gives the list, and `curve` a source's light curve.

    Attributes
    ----------
    candidates : dict of arrays
        Every source, best first, with its `status`, `p_value`, `q_value`, `kind` and `flags`.
    flag_reasons : dict
        What each name among the `flags` means.
    injections : dict of arrays
        The truth of each injection, and what the search made of it.
    changes : dict of arrays or None
        After an update: the sources that became candidates, ceased to be, or changed.
    epochs : EpochQuality or None
        The gain of each image that had enough sources to tell, and which were rejected.
    warnings : list of str
        What a reader of the list should know.
    """

    ranked: Table
    injections: Table
    searcher: Searcher | None
    batches: Sequence[Batch]
    image_count: int
    epochs: EpochQuality | None
    accounts: dict[str, Account]
    provenance: dict[str, Any]
    update: Update | None = None

    @property
    def candidates(self) -> Table:
        """Every source, best first, as `candidates.csv` holds them."""
        return listed(self.ranked)

    @cached_property
    def recipe(self) -> SearchRecipe:
        """All the settings with which the search was run."""
        return SearchRecipe.of(self.provenance)

    @property
    def settings(self) -> Search:
        """What was searched for."""
        return self.recipe.search

    @property
    def flag_reasons(self) -> dict[str, str]:
        """What each name in the column `flags` means."""
        return self.searcher.reasons if self.searcher else {}

    @property
    def changes(self) -> Table | None:
        """After an update, what `changes.csv` holds."""
        return self.update.changes if self.update else None

    @property
    def names(self) -> list[str]:
        """The names of the `catalogues`."""
        if "catalogue" not in self.ranked:
            return self.provenance["catalogues"][:1]
        first = np.unique(self.ranked["input"], return_index=True)[1]
        return self.ranked["catalogue"][first].tolist()

    @property
    def warnings(self) -> list[str]:
        """What a reader of the list should know, each said once."""
        found = list(self.update.warnings) if self.update else []
        if self.epochs is not None:
            least = self.epochs.settings.min_sources
            if few := self.image_count - self._images(self.epochs.epochs["references"] >= least):
                found.append(
                    f"{few:,} of {self.image_count:,} images have under {least} bright sources, "
                    "so their gains are corrected only in part."
                )
        q_value = self.ranked["q_value"][np.isfinite(self.ranked["q_value"])]
        if (share := np.mean(q_value <= self.settings.fdr)) > _MOST_THAT_VARY:
            found.append(
                f"{share:.0%} of the sources change. If that is not what you expect, check their "
                "errors. If it is, slight changes may have been taken for noise."
            )
        return found

    def summary(self) -> dict[str, Any]:
        """Count what was found, with each source on the sky once, and the injections."""
        chosen, made = self.ranked["status"] == "candidate", table.length(self.injections)
        # A share of the list is no cut on q, so it has no stated rate.
        by_q = chosen.any() and self.settings.top is None
        return counted(self.ranked) | {
            "false_discovery_rate": float(self.ranked["q_value"][chosen].max()) if by_q else None,
            "injections": made,
            "injections_recovered": float(np.mean(self.injections["score"] > 0)) if made else None,
            "epochs_rejected": self._images(self.epochs.epochs["rejected"]) if self.epochs else 0,
            "update": self.update and self.update.summary(),
            "seed": self.provenance["seed"],
            "warnings": self.warnings,
            "read": {name: dict(account) for name, account in self.accounts.items()},
        }

    def table(self) -> Table:
        """Give every source, best first."""
        return self.candidates

    def curve(self, rank: int) -> Table:
        """Give the measurements of the source of this rank, which counts from 1.

        Beside the catalogue's columns are the `corrected` flux that was tested, its
        `corrected_err`, and `rejected`, which marks the epochs that were dropped. After an update,
        `added` marks the rows that it brought.
        """
        return next(self.curves(self._rows([rank])))[1].curve(0)

    def light_curves(self, rows: Array) -> LightCurves:
        """Give the corrected curves of these rows of the list, which count from 0, in that order.

        They keep their own bands, and lack the epochs that were rejected.
        """
        found, parts = zip(*self.curves(np.asarray(rows)), strict=True)
        whole = merged([with_used_epochs(_as_corrected(part)) for part in parts])
        return whole.select(table.rows_with(np.concatenate(found), np.asarray(rows)))

    def plot(self, first: Any = 1, count: int = 12) -> "Figure":
        """Draw the corrected curves of `count` sources from the rank `first`, or of any sources.

        For those, give as `first` a list of ranks, or some rows of `to_pandas`.
        """
        if np.ndim(first) == 0:
            first = range(first, max(first + 1, min(first + count, len(self.ranked["rank"]) + 1)))
        rows = self._rows(first["rank"] if np.ndim(first) == 2 else first)
        titles = [
            "{rank}. {field} {source_id}\n{kind} {flags}".format_map({"field": ""} | one)
            for one in (table.take(self.ranked, row) for row in rows)
        ]
        shown = replace(self.light_curves(rows), sources={"source_id": np.array(titles)})
        return shown.plot(len(rows))

    def judge(self, curves: "TableLike | LightCurves", workers: Workers | None = None) -> Table:
        """Judge other curves of the survey, as `apply_search` does, in the order of their sources.

        Each gets its `status`, `q_value`, `flags` and the other columns of the list.
        """
        with scratch_run() as run:
            scratch = Scratch(run, workers)
            return self.judge_pieces(scratch.read(curves, self.recipe.reading_again()), scratch)

    def judge_pieces(self, curves: Pieces, scratch: Scratch) -> Table:
        """Do what `judge` does, for curves that have been read into a `scratch` space."""
        current, searcher = self.calibrated(scratch.workers)
        known = self._images(np.isfinite(self.epochs.epochs["gain"])) if self.epochs else 0
        needs_gains = bool(2 * known > self.image_count)  # If not, the null allows for that.
        return judge_curves(searcher, current.pieces(scratch), curves, needs_gains, scratch)

    def score(self, curves: "TableLike | LightCurves", workers: Workers | None = None) -> Array:
        """Give the scores of `judge`: above zero for a candidate, and NaN if there is none."""
        return self.judge(curves, workers)["score"]

    def calibrated(self, workers: Workers | None = None) -> tuple["Found", Searcher]:
        """Give the search and its calibration. One from an earlier release is searched again."""
        if self.searcher is not None:
            return self, self.searcher
        logging.getLogger("simgen").warning(OUTDATED)
        held = [Pieces.of([curves]) for curves in self.catalogues()]
        searcher, sources, blocks = run_search(
            held, self.names, self.settings, self.recipe.quality, (), Run(0), workers
        )
        sources |= verdicts_in(self.recorded(), sources)
        ranked, batches = in_order(sources), batches_in(blocks)
        return replace(self, searcher=searcher, ranked=ranked, batches=batches), searcher

    def catalogues(self) -> list[LightCurves]:
        """Give the raw curves of each catalogue that was searched, whole and in memory."""
        size = _BYTES_OF_A_ROW * int(self.ranked["length"].sum())
        require_memory("the search's curves", size, "`update` the search, which streams them")
        held = catalogues_of([batch.raw for batch in self.batches])
        return [pieces.selection(np.arange(len(pieces))).read() for pieces in held]

    def pieces(self, scratch: Scratch) -> list[Pieces]:
        """Give the raw curves of each catalogue, copied to where any source is quick to read."""
        size = int(self.ranked["length"].sum())
        return catalogues_of(scratch.keep(lambda batch: batch.raw, self.batches, size))

    def recorded(self) -> Table:
        """Give the little that a later search needs of each source, with a `key` to find it by."""
        names = ("status", "kind", "q_value", *_VERDICTS)
        return {"key": _keys(self.ranked)} | {n: self.ranked[n] for n in names if n in self.ranked}

    def curves(self, rows: Array) -> Iterator[tuple[Array, LightCurves]]:
        """Yield these rows of the ranking a batch at a time, with the measurements of `curve`."""
        numbers = self.ranked["batch"][rows]
        for number in np.unique(numbers).tolist():
            batch, own = self.batches[number], rows[numbers == number]
            raw, kept = (c.select(self.ranked["row"][own]) for c in (batch.raw, batch.corrected))
            place = raw.offsets[kept.owner] + kept.measurements["row"]
            flux, error = np.full((2, raw.offsets[-1]), np.nan)
            flux[place], error[place] = kept.measurements["flux"], kept.measurements["flux_err"]
            rejected = np.bincount(place, minlength=len(flux)) == 0
            added = {"corrected": flux, "corrected_err": error, "rejected": rejected}
            yield own, replace(raw, measurements=raw.measurements | added)

    def _images(self, marked: Array) -> int:
        """Count the images among some rows of the epochs."""
        assert self.epochs is not None
        return len(np.unique(self.epochs.epochs["image"][marked]))

    def _rows(self, ranks: Any) -> Array:
        ranks, size = np.asarray(ranks), table.length(self.ranked)
        if ranks.size == 0 or not np.isin(ranks, self.ranked["rank"]).all():
            raise InputError(f"`rank` must be from 1 to {size}, not {ranks.squeeze().tolist()}.")
        return ranks.astype(int) - 1


def rows_in(recorded: Table, sources: Table) -> Array:
    """Give the row that each source has in what an earlier search `recorded`, or -1."""
    return table.rows_with(recorded["key"], _keys(sources))


def verdicts_in(recorded: Table, sources: Table) -> Table:
    """Give sources what the user had said of them: their verdicts, and which were known."""
    rows = rows_in(recorded, sources)
    return {n: np.append(recorded[n], v)[rows] for n, v in _VERDICTS.items() if n in recorded}


def _keys(sources: Table) -> Array:
    return table.group_keys(sources["input"], keys_of(sources))


def _as_corrected(curves: LightCurves) -> LightCurves:
    rows = curves.measurements
    corrected = {"flux": rows["corrected"], "flux_err": rows["corrected_err"]}
    kept = {name: rows[name] for name in ("epoch", "kind")} | corrected
    return replace(curves, measurements=kept).where(~rows["rejected"])
