"""Metrics, scores and results. Results describe themselves, so reports need nothing else."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

from numpy.typing import NDArray

from affybench.model.design import DesignKind
from affybench.model.diagnostics import Diagnostic
from affybench.model.errors import MethodFailed, Unsupported
from affybench.model.types import Floats

OVERALL = "overall"
"""The id of the metric that ranks methods by default."""

# Figure data: named arrays for each figure id.
type Curves = dict[str, dict[str, NDArray[Any]]]

# How a metric is resampled (docs/uncertainty.md). A "fit" is a slope or an R², whose resamples keep
# all the variance of the arrays. A "share" is a fraction of true changes, whose interval is widened
# near 0 and 1. An "error" is treated as a fit on under 12 spikes, and otherwise as "plain".
type IntervalMethod = Literal["plain", "fit", "share", "error", "none"]


@dataclass(frozen=True)
class Metric:
    """The one declaration that tables, the ranking, the gate, ``list`` and the docs read."""

    id: str
    label: str
    meaning: str
    # None where it depends on the design, as an AUC's ceiling does; see ``Assessment.ideals``.
    ideal: float | None
    # "nearer" means nearer to the ideal, from either side.
    better: Literal["higher", "lower", "nearer"]
    # The gate's tolerance is absolute for a score, and relative for a spread or a count.
    unit: Literal["score", "spread", "count"]
    # The kinds of data set that can support it.
    kinds: tuple[str, ...]
    # The heading under which tables group it.
    section: str
    # The kinds of data set whose default table shows it.
    headline: tuple[str, ...] = ()
    # Its weight in the overall score. Only metrics that run from 0 to an ideal of 1 have one.
    weight: float = 0.0
    # The kinds of data set on which that weight counts, if not on all of ``kinds``.
    weighted_kinds: tuple[str, ...] = ()
    # Scores and resamples are clipped to these. "ideal" is the best that the design allows.
    lowest: float | None = None
    highest: float | Literal["ideal"] | None = None
    interval: IntervalMethod = "plain"
    # What it requires of a design, beyond its kind.
    needs: tuple[str, ...] = ()
    # A key of reports/references.bib.
    citation: str = ""
    # Incremented whenever the definition changes. Scores of different versions are never compared.
    version: int = 1
    # For a validity check: a method that clearly violates this limit is ranked apart.
    limit: float | None = None

    def get_weight(self, kind: str) -> float:
        """Return its weight in the overall score of a data set of this kind."""
        return self.weight if not self.weighted_kinds or kind in self.weighted_kinds else 0.0


@dataclass(eq=False)
class Assessment:
    """One method's scores on one data set."""

    scores: dict[str, float]
    # Resampled values, whose 5% and 95% quantiles are the 90% interval. Index i is the same
    # resample for every method and metric, so differences and ranks are paired.
    # A metric has none where the design is too small.
    resamples: dict[str, Floats] = field(default_factory=dict)
    # The best value that this design allows, for every scored metric.
    ideals: dict[str, float] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    # Why a metric has no score.
    omitted_metrics: dict[str, Diagnostic] = field(default_factory=dict)
    # Why the method must be ranked apart from the others, as clauses that follow its name.
    exclusion_reasons: list[Diagnostic] = field(default_factory=list)
    # Anything else that a reader of the scores should know.
    notes: list[Diagnostic] = field(default_factory=list)


@dataclass
class MethodInfo:
    """The description of a method. ``name`` and every other text here may come from a user."""

    name: str
    kind: Literal["recipe", "function", "command", "matrix", "control"]
    description: str = ""
    # A recipe's steps in order, each with "stage", "name" and every parameter.
    steps: list[dict[str, Any]] = field(default_factory=list)
    # BibTeX keys of reports/references.bib, or whole BibTeX entries in a user's recipe.
    citations: list[str] = field(default_factory=list)
    # Whether it is a built-in method, unchanged, so that its name and citation describe it.
    built_in: bool = False
    # The data sets that its parameters were chosen on.
    tuned_on: list[str] = field(default_factory=list)


@dataclass(eq=False)
class MethodResult:
    """The outcome of one method on one data set. Only a scored one has an assessment."""

    status: Literal["scored", "skipped", "failed"]
    assessment: Assessment | None = None
    reason: Diagnostic | None = None
    # The time that its steps took when it was computed, shared ones included.
    seconds: float | None = None
    fitted: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class DatasetResult:
    """The results of all methods on one data set."""

    name: str
    title: str
    # A design's kind, or one that another track declares in ``tracks.registry``.
    kind: str
    simulated: bool
    # The gate compares these to verify that two runs used the same data: hashes of the arrays
    # and the design, or the simulator's version, seeds and size.
    identity: dict[str, str]
    arrays: list[str]
    # How many probe sets, or rows, every method was scored on.
    row_count: int
    entries: dict[str, MethodResult]
    # Published scores on the same data: method, then metric.
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[Diagnostic] = field(default_factory=list)
    # Figure data that belong to no method, such as the raw intensities' quantiles.
    curves: Curves = field(default_factory=dict)
    # Where each method's published scores were printed.
    published_sources: dict[str, str] = field(default_factory=dict)
    # The arrays that the user excluded.
    excluded: list[str] = field(default_factory=list)
    # The chip layout that the arrays were read with. Empty if only matrices were scored.
    layout: str = ""
    # The arrays that failed a quality check, each with its reasons.
    flagged: dict[str, list[Diagnostic]] = field(default_factory=dict)

    def get_assessments(self) -> dict[str, Assessment]:
        return {name: entry.assessment for name, entry in self.entries.items() if entry.assessment}


class Provenance(TypedDict, total=False):
    """How the results were computed."""

    created: str
    """An ISO 8601 timestamp in UTC."""
    versions: dict[str, str]
    """The versions of affybench, Python and the numerical libraries."""
    seed: int
    seconds: float
    inputs: dict[str, str]
    """The digest of each input, by name."""
    reused: dict[str, list[str]]
    """By data set, the methods whose result came from the cache."""
    command: str


@dataclass(eq=False)
class BenchmarkResult:
    """The complete results of one run, or of several merged runs."""

    datasets: list[DatasetResult]
    methods: dict[str, MethodInfo]
    metrics: dict[str, Metric]
    """In display order."""
    provenance: Provenance = field(default_factory=Provenance)
    reference: str | None = None
    """The method that the others are compared with."""
    rank_by: str | None = None
    """The metric that orders each data set's table, in place of the overall score."""

    @property
    def has_original_overall_score(self) -> bool:
        """Whether expression measures have version 1 of the overall score, from release 0.1."""
        overall = self.metrics.get(OVERALL)
        has_design = any(dataset.kind in get_args(DesignKind) for dataset in self.datasets)
        return has_design and overall is not None and overall.version == 1


Failure = Unsupported | MethodFailed


@dataclass(frozen=True)
class MethodOutput[T]:
    """A method's result, or the error that explains why it has none."""

    name: str
    result: T | Failure
    seconds: float | None = None
    """The time of all steps, including shared ones. None for a finished matrix or a control."""
    fitted: dict[str, float] = field(default_factory=dict)
    is_cached: bool = False
    """Whether it was loaded from the cache."""
