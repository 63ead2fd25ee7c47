"""The overall score: a weighted mean of normalised scores, independent of the other methods."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.results import OVERALL, Assessment, BenchmarkResult, DatasetResult, Metric
from affybench.model.types import Floats
from affybench.tracks.registry import get_track_of_kind

METRIC_NOT_SCORED = DiagnosticType(
    "metric_not_scored",
    Severity.ERROR,
    "no method has a score for {metric} on these data.",
    "Choose another metric.",
)
INVALID_WEIGHT = DiagnosticType(
    "weight_invalid",
    Severity.ERROR,
    "the weight of {metric} must be a number from 0 up, not {weight}.",
)
ZERO_WEIGHTS = DiagnosticType(
    "weights_all_zero",
    Severity.ERROR,
    "every weight is 0.",
    "Give at least one metric a positive weight.",
)

OVERALL_COMPONENTS_MISSING = DiagnosticType(
    "overall_components_missing", Severity.INFO, "it has no {metrics:list}"
)
NO_OVERALL_COMPONENTS = DiagnosticType(
    "no_overall_components", Severity.INFO, "it has no part of the overall score"
)


def get_ideal_value(metric: Metric, assessment: Assessment) -> float | None:
    return assessment.ideals.get(metric.id, metric.ideal)


def compute_loss(values: float | Floats, metric: Metric, assessment: Assessment) -> Floats:
    """Return the distance of ``values`` from the ideal, so that lower is always better."""
    excess = np.asarray(values, dtype=np.float64) - (get_ideal_value(metric, assessment) or 0.0)
    if metric.better == "nearer":
        return np.abs(excess)
    return -excess if metric.better == "higher" else excess


def normalise_score(values: float | Floats, metric: Metric, assessment: Assessment) -> Floats:
    """Normalise ``values`` to the range 0 to 1, where 1 is the ideal of ``metric``."""
    distance: Floats = np.maximum(compute_loss(values, metric, assessment), 0.0)
    ideal = get_ideal_value(metric, assessment)
    if ideal or metric.unit == "score":
        return np.maximum(1 - distance / abs(ideal or 1.0), 0.0)
    # A spread or a count whose ideal is 0 has no worst value to scale by.
    return 1 / (1 + distance)


def get_weighted_metrics(results: BenchmarkResult, dataset: DatasetResult) -> list[Metric]:
    """Return the weighted metrics that ``dataset`` supports."""
    return [
        metric
        for metric in get_scored_metrics(results, dataset)
        if metric.get_weight(dataset.kind) > 0
    ]


def compute_weight_fractions(results: BenchmarkResult, dataset: DatasetResult) -> dict[str, float]:
    """Return the fraction of the overall score that each component contributes, by metric id."""
    metrics = get_weighted_metrics(results, dataset)
    weights = {metric.id: metric.get_weight(dataset.kind) for metric in metrics}
    return {id: weight / sum(weights.values()) for id, weight in weights.items()}


def get_scored_metrics(results: BenchmarkResult, dataset: DatasetResult) -> list[Metric]:
    """Return the metrics that any method has on ``dataset``, in display order."""
    present = {id for assessment in dataset.get_assessments().values() for id in assessment.scores}
    return [metric for id, metric in results.metrics.items() if id in present]


def require_scored_metric(results: BenchmarkResult, id: str) -> None:
    scored = {
        each.id: each for data in results.datasets for each in get_scored_metrics(results, data)
    }
    if id in results.metrics and id not in scored:
        raise InputError(METRIC_NOT_SCORED(metric=id))
    if id not in scored:
        raise create_unknown_name_error("metric on these data:", id, scored)


def add_overall_score(
    results: BenchmarkResult, weights: Mapping[str, float] | None = None
) -> BenchmarkResult:
    """Return the results with the metric "overall" first, replacing any earlier one.

    ``weights`` replace the declared ones, and are kept in the declarations that are returned.
    """
    metrics = {id: metric for id, metric in results.metrics.items() if id != OVERALL}
    if weights:
        _validate_weights(weights, replace(results, metrics=metrics))
        metrics = {
            id: replace(each, weight=weights.get(id, 0.0), weighted_kinds=())
            for id, each in metrics.items()
        }
    weighted = replace(results, metrics=metrics)
    datasets = [
        _score_dataset(dataset, get_weighted_metrics(weighted, dataset))
        for dataset in results.datasets
    ]
    kinds = tuple(dict.fromkeys(dataset.kind for dataset in datasets))
    overall = Metric(
        id=OVERALL,
        label="Overall score",
        meaning="The score that methods are ranked by: a weighted mean of its parts, from 0 to 1.",
        ideal=1.0,
        better="higher",
        unit="score",
        kinds=kinds,
        section=next((each.section for each in metrics.values() if each.weight), "Overall"),
        headline=kinds,
        lowest=0.0,
        highest=1.0,
        version=_get_overall_version(results),
    )
    return replace(results, datasets=datasets, metrics={OVERALL: overall, **metrics})


def _get_overall_version(results: BenchmarkResult) -> int:
    """Return the stored version, if any. Version 2 has other components for data with a design."""
    if OVERALL in results.metrics:
        return results.metrics[OVERALL].version
    return 2 if any(get_track_of_kind(each.kind).has_design for each in results.datasets) else 1


def _validate_weights(weights: Mapping[str, float], results: BenchmarkResult) -> None:
    for id, weight in weights.items():
        require_scored_metric(results, id)
        if not 0 <= weight < math.inf:
            raise InputError(INVALID_WEIGHT(metric=id, weight=weight))
    if not any(weights.values()):
        raise InputError(ZERO_WEIGHTS())


def _score_dataset(dataset: DatasetResult, components: list[Metric]) -> DatasetResult:
    entries = {
        name: replace(
            entry, assessment=entry.assessment and _score_assessment(entry.assessment, components)
        )
        for name, entry in dataset.entries.items()
    }
    return replace(dataset, entries=entries)


def _score_assessment(old: Assessment, components: list[Metric]) -> Assessment:
    new = replace(
        old,
        scores=dict(old.scores),
        resamples=dict(old.resamples),
        ideals=dict(old.ideals),
        omitted_metrics=dict(old.omitted_metrics),
    )
    for table in (new.scores, new.resamples, new.ideals, new.omitted_metrics):
        table.pop(OVERALL, None)

    def compute_mean(values: Mapping[str, float | Floats]) -> Floats:
        normalised = [normalise_score(values[metric.id], metric, old) for metric in components]
        return np.asarray(
            np.average(normalised, axis=0, weights=[metric.weight for metric in components])
        )

    # A mean over fewer components would not be comparable with the other methods' means.
    missing = [metric.id for metric in components if metric.id not in old.scores]
    if missing:
        new.omitted_metrics[OVERALL] = (
            OVERALL_COMPONENTS_MISSING(metrics=missing)
            if len(missing) < len(components)
            else old.omitted_metrics.get(missing[0], NO_OVERALL_COMPONENTS())
        )
    elif components:
        new.scores = {OVERALL: float(compute_mean(old.scores)), **new.scores}
        new.ideals[OVERALL] = 1.0
        if all(metric.id in old.resamples for metric in components):
            new.resamples[OVERALL] = compute_mean(old.resamples)
    return new
