"""Compare results with a baseline, and classify each change."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_diagnostic
from affybench.model.errors import InputError, create_unknown_name_error, validate_names
from affybench.model.results import (
    OVERALL,
    Assessment,
    BenchmarkResult,
    DatasetResult,
    MethodResult,
    Metric,
)
from affybench.results.baseline import (
    ALL_METRICS,
    Baseline,
    ScoreKey,
    Tolerance,
    collect_scores,
    compute_stored_weights,
    match_metrics,
    round_score,
)
from affybench.results.overall_score import compute_loss

DEFAULT_TOLERANCES = {
    "score": Tolerance(0.005, is_relative=False),
    "spread": Tolerance(0.01, is_relative=True),
    "count": Tolerance(0.01, is_relative=True),
}
# A relative tolerance of a zero score is zero, which rounding error would exceed.
_MINIMUM_TOLERANCE = 1e-9

_UPDATE_HINT = "Renew it with {@update}."
_DATA_HINT = "Run on the baseline's data, or record the new data with {@update}."
NO_COMPARABLE_SCORES = DiagnosticType(
    "gate_no_comparable_scores",
    Severity.ERROR,
    "{path} holds no gated score that follows the definitions of these results.",
    _UPDATE_HINT,
)
METRIC_NOT_RECORDED = DiagnosticType(
    "gate_metric_not_recorded", Severity.ERROR, "{path} has no score for {pattern}.", _UPDATE_HINT
)
METRIC_REDEFINED = DiagnosticType(
    "gate_metric_redefined",
    Severity.ERROR,
    "{path} follows another definition of {pattern}.",
    _UPDATE_HINT,
)
DIFFERENT_DATASETS = DiagnosticType(
    "gate_different_datasets",
    Severity.ERROR,
    "{path} was made from other data: {expected:list}, not {actual:list}.",
    _DATA_HINT,
)
DIFFERENT_IDENTITY = DiagnosticType(
    "gate_different_identity",
    Severity.ERROR,
    "{path} was made from other data. On {dataset}, {differences:list}.",
    _DATA_HINT,
)
DIFFERENT_WEIGHTS = DiagnosticType(
    "gate_different_weights",
    Severity.ERROR,
    "{path} weights the overall score of {dataset} differently: {weights:list}.",
    "Run with the same {@weights}, or record the new weights with {@update}.",
)

type ChangeKind = Literal[
    "worse", "better", "vanished", "not a number", "failed", "new", "redefined"
]


@dataclass(frozen=True)
class ScoreChange:
    """One row of the report. A name is empty if the change covers all its values."""

    dataset: str
    method: str
    metric: str
    change: ChangeKind
    baseline: float = math.nan
    value: float = math.nan
    detail: str = ""
    """The tolerance that was exceeded, or the reason why there is no score."""


@dataclass(frozen=True)
class RegressionReport:
    changes: list[ScoreChange]
    """Missing and failed methods first, then the overall score, its components and the rest."""
    checked: list[ScoreKey]
    """The scores that both the baseline and the results have, and that were compared."""
    recorded_count: int
    """The number of scores in the baseline."""
    unchecked_datasets: list[str]
    """The data sets of the baseline or of the results on which no score was compared."""
    simulated_datasets: set[str]
    overall_components: set[str]
    """The ids of the weighted metrics."""
    exact: bool

    def is_failure(self, change: ScoreChange) -> bool:
        return _is_failure(change, exact=self.exact)

    @property
    def passed(self) -> bool:
        return not any(map(self.is_failure, self.changes))


def compare_with_baseline(
    results: BenchmarkResult,
    baseline: Baseline,
    *,
    exact: bool = False,
    datasets: Sequence[str] = (),
    metrics: Sequence[str] = (),
    tolerances: Mapping[str, Tolerance] = frozendict(),
) -> RegressionReport:
    """Compare ``results`` with ``baseline``.

    Parameters
    ----------
    exact
        Allow no change in either direction, and by default check every recorded metric.
    datasets
        The only data sets to check. By default, all.
    metrics
        Ids or patterns to check, in place of those that the baseline gates.
    tolerances
        They take precedence over the tolerances of the baseline.
    """
    if not baseline.scores:
        raise InputError(NO_COMPARABLE_SCORES(path=baseline.path))
    expected_names = validate_names(
        "data set in the baseline:", datasets or baseline.datasets, baseline.datasets
    )
    selected = {each.name: each for each in results.datasets if each.name in expected_names}
    if not selected:
        actual_names = [dataset.name for dataset in results.datasets]
        raise InputError(
            DIFFERENT_DATASETS(path=baseline.path, expected=expected_names, actual=actual_names)
        )
    redefined = [
        id
        for id, metric in results.metrics.items()
        if metric.version != baseline.metric_versions.get(id, metric.version)
    ]
    for dataset in selected.values():
        _require_same_identity(baseline, dataset)
        if OVERALL not in redefined:
            _require_same_weights(baseline, results, dataset)
    known_ids = list(dict.fromkeys([*results.metrics, *baseline.metric_versions]))
    tolerance_layers = [tolerances, baseline.tolerances]
    _validate_patterns(baseline, metrics, tolerance_layers, known_ids, redefined)

    # A tolerance for a metric would have no effect unless that metric were checked.
    with_tolerance = [*tolerances, *baseline.tolerances]
    patterns = metrics or (ALL_METRICS if exact else ())
    gated_ids = {
        name: match_metrics(
            patterns or [*baseline.datasets[name].gated_metrics, *with_tolerance], known_ids
        )
        for name in expected_names
    }
    failed_validity = set() if metrics else set(_find_validity_failures(results, selected.values()))

    def select_scores(scores: Mapping[ScoreKey, float]) -> dict[ScoreKey, float]:
        return {
            key: value
            for key, value in scores.items()
            if key.metric not in redefined
            and (key.metric in gated_ids.get(key.dataset, ()) or key in failed_validity)
        }

    expected = select_scores(baseline.scores)
    actual = select_scores(collect_scores(selected.values()))
    if not expected:
        raise InputError(NO_COMPARABLE_SCORES(path=baseline.path))
    checked = [key for key in actual if key in expected]
    in_scope = list(selected.values()) if datasets else results.datasets
    changes = [
        *find_invalid_results(in_scope, actual),
        *_find_vanished(expected, actual, selected),
        *_find_new(expected, actual, baseline),
        *(ScoreChange(each.name, "", "", "new") for each in in_scope if each.name not in selected),
    ]
    for key in checked:
        metric = results.metrics[key.metric]
        tolerance = None if exact else _resolve_tolerance(metric, tolerance_layers)
        assessment = selected[key.dataset].get_assessments()[key.method]
        if kind := _classify_change(expected[key], metric, assessment, tolerance):
            detail = str(tolerance or "exact")
            changes.append(ScoreChange(*key, kind, expected[key], actual[key], detail))
    all_gated_ids = set().union(*gated_ids.values())
    changes += [ScoreChange("", "", id, "redefined") for id in redefined if id in all_gated_ids]
    return _create_report(changes, checked, results, baseline, exact=exact)


def find_invalid_results(
    datasets: Iterable[DatasetResult], scores: Mapping[ScoreKey, float]
) -> Iterator[ScoreChange]:
    """Yield the failed methods and the non-finite ``scores``, which fail against any baseline."""
    for dataset in datasets:
        for method, entry in dataset.entries.items():
            if entry.status == "failed":
                yield ScoreChange(
                    dataset.name, method, "", "failed", detail=_format_reason(entry.reason)
                )
    for key, value in scores.items():
        if not math.isfinite(value):
            yield ScoreChange(*key, "not a number", value=value)


def _is_failure(change: ScoreChange, *, exact: bool) -> bool:
    return change.change not in ("new", "redefined") and (exact or change.change != "better")


def _create_report(
    changes: list[ScoreChange],
    checked: list[ScoreKey],
    results: BenchmarkResult,
    baseline: Baseline,
    *,
    exact: bool,
) -> RegressionReport:
    components = {id for id, metric in results.metrics.items() if metric.weight}

    def get_sort_key(change: ScoreChange) -> tuple[bool, ...]:
        is_failure = _is_failure(change, exact=exact)
        return (
            change.change in ("new", "redefined"),
            bool(change.metric),
            change.metric != OVERALL,
            change.metric not in components,
            not is_failure,
        )

    checked_names = {key.dataset for key in checked}
    names = dict.fromkeys([*baseline.datasets, *(dataset.name for dataset in results.datasets)])
    return RegressionReport(
        changes=sorted(changes, key=get_sort_key),
        checked=checked,
        recorded_count=len(baseline.scores),
        unchecked_datasets=[name for name in names if name not in checked_names],
        simulated_datasets={dataset.name for dataset in results.datasets if dataset.simulated},
        overall_components=components,
        exact=exact,
    )


def _require_same_identity(baseline: Baseline, dataset: DatasetResult) -> None:
    old, new = baseline.datasets[dataset.name].identity, dataset.identity
    differences = [
        f"{key} was {old.get(key, 'absent'):.16} and is {new.get(key, 'absent'):.16}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if differences:
        raise InputError(
            DIFFERENT_IDENTITY(path=baseline.path, dataset=dataset.name, differences=differences)
        )


def _require_same_weights(
    baseline: Baseline, results: BenchmarkResult, dataset: DatasetResult
) -> None:
    """Other weights define another overall score, which could hide a regression."""
    old, new = baseline.datasets[dataset.name].weights, compute_stored_weights(results, dataset)
    if old and new and old != new:
        weights = [f"{id} {fraction:.0%}" for id, fraction in old.items()]
        raise InputError(
            DIFFERENT_WEIGHTS(path=baseline.path, dataset=dataset.name, weights=weights)
        )


def _validate_patterns(
    baseline: Baseline,
    metrics: Sequence[str],
    tolerance_layers: Sequence[Mapping[str, Tolerance]],
    known_ids: list[str],
    redefined: list[str],
) -> None:
    """Reject a pattern that would have no effect, since the check would then pass silently."""
    tolerance_keys = [*DEFAULT_TOLERANCES, *known_ids]
    for pattern in (key for layer in tolerance_layers for key in layer):
        if not match_metrics([pattern], tolerance_keys):
            raise create_unknown_name_error("metric in a tolerance:", pattern, tolerance_keys)
    gated = [pattern for each in baseline.datasets.values() for pattern in each.gated_metrics]
    for pattern in [*metrics, *gated]:
        if not match_metrics([pattern], known_ids):
            raise create_unknown_name_error("metric", pattern, sorted(known_ids))
    for pattern in metrics:
        recorded = match_metrics([pattern], baseline.metric_versions)
        if recorded <= set(redefined):
            diagnostic_type = METRIC_REDEFINED if recorded else METRIC_NOT_RECORDED
            raise InputError(diagnostic_type(path=baseline.path, pattern=pattern))


def _find_validity_failures(
    results: BenchmarkResult, datasets: Iterable[DatasetResult]
) -> Iterator[ScoreKey]:
    """Yield the scores beyond their limit of each method that is excluded from the ranking.

    They are always gated, because a method can raise its overall score by becoming invalid.
    """
    for dataset in datasets:
        for method, assessment in dataset.get_assessments().items():
            for id, value in assessment.scores.items():
                metric = results.metrics[id]
                if not assessment.exclusion_reasons or metric.limit is None:
                    continue
                if compute_loss(value, metric, assessment) > compute_loss(
                    metric.limit, metric, assessment
                ):
                    yield ScoreKey(dataset.name, method, id)


def _find_vanished(
    expected: Mapping[ScoreKey, float],
    actual: Mapping[ScoreKey, float],
    datasets: Mapping[str, DatasetResult],
) -> list[ScoreChange]:
    """Return one change for each data set, method or single score that the results lack."""
    changes = []
    for key in (key for key in expected if key not in actual):
        if key.dataset not in datasets:
            changes.append(ScoreChange(key.dataset, "", "", "vanished"))
            continue
        entry = datasets[key.dataset].entries.get(key.method, MethodResult("skipped"))
        if entry.assessment:
            reason = _format_reason(entry.assessment.omitted_metrics.get(key.metric))
            changes.append(ScoreChange(*key, "vanished", expected[key], detail=reason))
        elif entry.status == "skipped":
            changes.append(
                ScoreChange(
                    key.dataset, key.method, "", "vanished", detail=_format_reason(entry.reason)
                )
            )
    return _drop_duplicates(changes)


def _find_new(
    expected: Mapping[ScoreKey, float], actual: Mapping[ScoreKey, float], baseline: Baseline
) -> list[ScoreChange]:
    """Return one change for each method or single score that the baseline lacks."""
    recorded_methods = {(key.dataset, key.method) for key in baseline.scores}
    changes = [
        ScoreChange(*key, "new", value=value)
        if (key.dataset, key.method) in recorded_methods
        else ScoreChange(key.dataset, key.method, "", "new")
        for key, value in actual.items()
        if key not in expected
    ]
    return _drop_duplicates(changes)


def _drop_duplicates(changes: Iterable[ScoreChange]) -> list[ScoreChange]:
    return list({(each.dataset, each.method, each.metric): each for each in changes}.values())


def _resolve_tolerance(metric: Metric, layers: Sequence[Mapping[str, Tolerance]]) -> Tolerance:
    """Search each layer for the metric's id, then its last matching pattern, then its unit."""
    for layer in layers:
        patterns = [pattern for pattern in reversed(list(layer)) if fnmatchcase(metric.id, pattern)]
        for key in (metric.id, *patterns, metric.unit):
            if key in layer:
                return layer[key]
    return DEFAULT_TOLERANCES[metric.unit]


def _classify_change(
    old: float, metric: Metric, assessment: Assessment, tolerance: Tolerance | None
) -> ChangeKind | None:
    """Return None within ``tolerance``, and for a non-finite score, which is reported before."""
    new = assessment.scores[metric.id]
    if not math.isfinite(old):
        return "not a number"
    if not math.isfinite(new) or round_score(new) == old:
        return None
    if tolerance:
        allowed = tolerance.size * abs(old) if tolerance.is_relative else tolerance.size
        if abs(new - old) <= max(allowed, _MINIMUM_TOLERANCE):
            return None
    return (
        "worse"
        if compute_loss(new, metric, assessment) > compute_loss(old, metric, assessment)
        else "better"
    )


def _format_reason(reason: Diagnostic | None) -> str:
    return format_diagnostic(reason) if reason else ""
