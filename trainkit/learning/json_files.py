"""The content of the JSON files that commands write."""

from dataclasses import dataclass
from typing import Any

from simgen.core.settings import Policy
from trainkit.evaluation.metrics import Metrics
from trainkit.settings import Training


@dataclass(frozen=True, kw_only=True)
class Document:
    """The header of every JSON result."""

    format: str
    format_version: int
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Figures:
    """A fitted classifier's parameters, and how it did."""

    parameters: dict[str, Any]
    held_out: Metrics
    in_sample: Metrics


@dataclass(frozen=True, kw_only=True)
class MetricsFile(Figures, Document):
    """metrics.json. `new_source` describes the margin that accompanies a variable search.

    For stamps it also has `measured_on`, `on_sky`, `figure_of_merit` and `families`.
    """

    model: str
    channel: str
    not_judged: int
    new_source: Figures | None
    confusion: dict[str, dict[str, int]] | None
    warnings: list[str]
    settings: dict[str, Any]
    seed: int
    dataset: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ClassMetricsFile(Document):
    """metrics.json of a model of classes. `confusion` is {true: {named: count}}."""

    held_out: dict[str, Any]
    confusion: dict[str, dict[str, int]]
    settings: dict[str, Any]
    seed: int


@dataclass(frozen=True, kw_only=True)
class StoredClassifier:
    """One channel of a model. A flexible one has a `probe`: some features and their scores."""

    type: str
    features: list[str]
    parameters: dict[str, Any]
    fitted: dict[str, Any]
    probe: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class ModelFile(Document):
    """model.json."""

    model: str
    kind: str
    policy: Policy | None
    units: dict[str, str]
    ranges: dict[str, tuple[float, float]]
    settings: Training
    seed: int
    classifiers: dict[str, StoredClassifier]
    meta: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SearchFile(Document):
    """search.json. `checksum` is that of search.h5, which the first release didn't write."""

    sources: int
    candidates: int
    false_discovery_rate: float | None
    kinds: dict[str, int]
    not_judged: int
    injections: int
    injections_recovered: float | None
    epochs_rejected: int
    warnings: list[str]
    catalogues: list[str]
    read: dict[str, dict[str, Any]]
    labels: str | None
    known: str | None = None
    recipe: dict[str, Any]
    seed: int
    update: dict[str, Any] | None = None
    checksum: str | None = None
    duplicates: int = 0
    over_10_percent: int | None = None
    confirmed: int = 0
    suspects: int = 0
    flags: dict[str, int] | None = None
