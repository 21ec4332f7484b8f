"""The margin of TraP's new-source rule (Rowlinson et al. 2019, section 4.1.3)."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import numpy as np

from simgen.core.errors import unknown
from simgen.table import Array
from trainkit.evaluation.metrics import ROUNDING
from trainkit.models.base import Classifier
from trainkit.settings import NEW_SOURCE_PREVALENCE, Region

MARGINS = np.arange(51)


@dataclass(eq=False, repr=False)
class NewSourceMargin(Classifier):
    """Select new sources that an earlier image would have shown at threshold + margin sigma.

    Whole margins from 0 to 50 are tried, and the best F-score wins; of ties, the lowest margin.
    The score is the natural log of the significance over threshold + margin.

    Parameters
    ----------
    region : str
        Whether the significance is against the `worst` or the `best` rms of that image.
    prevalence : float or None
        The share of variables to which the rows are weighted; None counts each once.

    Attributes
    ----------
    margin_
        The margin, in sigma.
    precision_curve_, recall_curve_, f_curve_
        For each of `MARGINS`.

    Examples
    --------
    >>> rows = {"sigma_worst": [9, 10.5, 20, 40], "threshold": [8, 8, 8, 8]}
    >>> trainkit.NewSourceMargin().fit(rows, [0, 0, 1, 1]).margin_
    3
    """

    stored: ClassVar = {"margin_": 0}

    region: Region = "worst"
    prevalence: float | None = NEW_SOURCE_PREVALENCE

    @property
    def features(self) -> tuple[str, str]:  # type: ignore[override]
        """The significance, and the detection threshold."""
        if self.region not in get_args(Region):
            raise unknown("region", self.region, get_args(Region))
        return f"sigma_{self.region}", "threshold"

    def describe(self) -> dict[str, Any]:
        """Give the margin, also as TraP's configuration takes it."""
        return {
            "margin": self.margin_,
            "region": self.region,
            "trap": f"[transient_search]\nnew_source_sigma_margin = {self.margin_}",
        }

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        excess = values[:, 0] - values[:, 1]
        tp, fp = (
            rows.sum() - np.searchsorted(np.sort(excess[rows]), MARGINS, side="right")
            for rows in (positive, ~positive)
        )
        self.recall_curve_ = tp / positive.sum()
        with np.errstate(invalid="ignore"):
            self.precision_curve_ = tp / (tp + fp / weight)
        self.f_curve_ = 2 * tp / (tp + positive.sum() + fp / weight)
        self.margin_ = int(MARGINS[np.argmax(self.f_curve_ >= self.f_curve_.max() - ROUNDING)])

    def _score(self, values: Array) -> Array:
        significance, limit = np.maximum([values[:, 0], values[:, 1] + self.margin_], ROUNDING)
        return np.log(significance / limit)
