"""What a user can set about training and validation."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from simgen.core.errors import InputError
from simgen.core.settings import Mix
from simgen.core.settings_base import Floats, Settings, setting
from simgen.core.table_arguments import as_words

PAPER_FEATURES = ("eta", "v", "max_flux", "flux_ratio")

# The class ratios of Rowlinson et al.'s hybrid set, in the variable search and among new sources.
PREVALENCE = 320 / 24_776
NEW_SOURCE_PREVALENCE = 109 / 1_918

Region = Literal["worst", "best"]


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """Which model to fit, and what to ask of it.

    Examples
    --------
    >>> trainkit.Training(model="thresholds", sigma_eta=3)
    Traceback (most recent call last):
    simgen.core.errors.InputError: fixed cuts need both `sigma_eta` and `sigma_v`.
    """

    model: str | None = setting(
        None,
        "thresholds, logistic, margin, boosted, forest, svm, mlp or isolation; by default "
        "logistic. Or classes, which gives the probability of each class. For stamps: morphology "
        "(the default), forest, svm, mlp, vote, mean or stacked.",
    )
    prevalence: float | None = setting(
        None,
        "Share of sources that are truly variable, to which training and precision are "
        "weighted. By default the paper's: 320/24776, and 109/1918 for the margin.",
        gt=0,
        lt=1,
    )
    precision: float | None = setting(
        None,
        "Precision to aim for. By default 0.95 for thresholds; other models cut at even odds.",
        gt=0,
        le=1,
    )
    recall: float = setting(0.95, "Recall to aim for (thresholds).", gt=0, le=1)
    sigma_eta: float | None = setting(None, "Fixed cut on eta, in sigma (thresholds).")
    sigma_v: float | None = setting(None, "Fixed cut on V, in sigma (thresholds).")
    penalty: float = setting(0.1, "The paper's lambda (logistic).", ge=0)
    region: Region = setting("worst", "Rms of the earlier image that a new source must beat.")
    features: tuple[str, ...] = setting((), "Features to learn from; by default all in the set.")
    target: Literal["variable", "family"] = setting(
        "variable", "With 'family', also learn each variable's family (boosted, forest, svm, mlp)."
    )
    folds: int = setting(5, "Grouped folds for the held-out figures.", ge=2, le=100)
    false_positive_rate: float | None = setting(
        None,
        "Share of the stable or bogus rows to let pass. For stamps the default is 0.01, or up to "
        "0.1 if they are few.",
        gt=0,
        lt=1,
    )
    images: Literal["all", "difference"] = setting("all", "Images to learn from (stamps).")
    group_by: Literal["object", "object-night", "night"] = setting(
        "object", "What a split keeps together (stamps)."
    )
    test_share: float | None = setting(
        None, "Hold out this share once, in place of folds (stamps).", ge=0.05, le=0.5
    )
    bogus_ratio: float | None = setting(
        None, "Keep at most this many bogus for each real; by default all (stamps).", gt=0
    )
    trees: int = setting(1000, "Trees in Wright et al.'s forest (stamps).", ge=1, le=10_000)
    search: tuple[str, ...] = setting(
        (), "Of forest, svm and mlp, those whose parameters to search in folds (stamps)."
    )
    search_rows: int = setting(6000, "Most rows that a search uses (stamps).", ge=100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.sigma_eta is None) != (self.sigma_v is None):
            raise InputError("fixed cuts need both `sigma_eta` and `sigma_v`.")


@dataclass(frozen=True, kw_only=True)
class Classifying(Settings):
    """Which classes to tell apart, and how common to expect them to be.

    Examples
    --------
    >>> trainkit.Classifying(classes="mira,cepheid", prior="mira=3").classes
    ('mira', 'cepheid')
    """

    classes: tuple[str, ...] = setting((), "Classes to name; by default all that suit the bands.")
    mix: Mix = setting((), "Recipe whose [[mix]] gives your own classes, in place of the library.")
    prior: str = setting(
        "auto",
        "equal: the variable classes are equally likely. sky: those that are common on the sky "
        "count more. auto: sky if most sources are steady, or else equal. estimate: fit every "
        "share. Or give weights, as in mira=3,steady=100.",
    )
    examples: int | None = setting(
        None, "Simulated sources of each class; by default 18,000 in all.", ge=20, le=100_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weights()

    def weights(self) -> dict[str, float]:
        """Give the weights that `prior` states."""
        if self.prior in ("auto", "equal", "sky", "estimate"):
            return {}
        pairs = [pair.partition("=")[::2] for pair in as_words(self.prior)]
        with suppress(ValueError):
            weights = {name.strip(): float(weight) for name, weight in pairs}
            if weights and all(0 < weight < math.inf for weight in weights.values()):
                return weights
        raise InputError(
            "`prior` is auto, equal, sky, estimate, or weights above 0 as in mira=3; "
            f"not '{self.prior}'."
        )


@dataclass(frozen=True, kw_only=True)
class Splits(Settings):
    """How a set's examples are shared out and weighted for another model.

    Examples
    --------
    >>> trainkit.Splits(test_share=0.2)
    Splits(validation_share=0.15, test_share=0.2, prevalence=0.5)
    """

    validation_share: float = setting(0.15, "Share of the groups for validation.", ge=0, lt=1)
    test_share: float = setting(0.15, "Share of the groups for the test.", ge=0, lt=1)
    prevalence: float = setting(0.5, "The positives' share of the total weight.", gt=0, lt=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_share + self.test_share >= 1:
            raise InputError("`validation_share` and `test_share` leave nothing to train on.")


@dataclass(frozen=True, kw_only=True)
class Validating(Settings):
    """How many fits the validation suite makes.

    Examples
    --------
    >>> trainkit.Validating(repeats=100)
    Validating(repeats=100, curve_repeats=None, sizes=None)
    """

    repeats: int | None = setting(
        None,
        "Random 60/30/10 splits; by default 1000, and 20 for a flexible model.",
        ge=1,
        le=100_000,
    )
    curve_repeats: int | None = setting(
        None,
        "Splits behind each point of a curve; by default 10, and 2 for a flexible model.",
        ge=1,
        le=1000,
    )
    sizes: int | None = setting(
        None,
        "Points on the learning curve; by default 50, and 8 for a flexible model.",
        ge=2,
        le=1000,
    )


@dataclass(frozen=True, kw_only=True)
class Planning(Settings):
    """How surveys are compared, and what counts as finding a source.

    Examples
    --------
    >>> trainkit.Planning(cadences=[1, 7]).cadences
    (1, 7)
    """

    injections: int = setting(2000, "Sources of each component, for each survey.", ge=1)
    cadences: Floats = setting((), "Also try each survey at these cadences.", "d", gt=0)
    detections: int = setting(2, "Blind detections that a source needs.", ge=1)
    min_sigma: float = setting(5.0, "Significance of eta at which a source is seen to vary.")
