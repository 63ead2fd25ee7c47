"""Ranks, ties and paired differences, computed per resample within one data set."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import numpy as np

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import create_unknown_name_error
from affybench.model.results import OVERALL, Assessment, BenchmarkResult, DatasetResult, Metric
from affybench.model.types import Floats
from affybench.results.overall_score import (
    compute_loss,
    get_scored_metrics,
    require_scored_metric,
)
from affybench.tracks.registry import get_track_of_kind

type Interval = tuple[float, float]
type RankingGroup = Literal["ranked", "apart", "control"]
RANKING_GROUPS: tuple[RankingGroup, ...] = ("ranked", "apart", "control")

_INTERVAL_QUANTILES = np.array([0.05, 0.95])
# Scores this close are equal: a rescaled copy of a method differs from it only by rounding.
ROUNDING_TOLERANCE = 1e-9

NO_APPLICABLE_METRIC = DiagnosticType("no_applicable_metric", Severity.INFO, "no metric applies")
METRIC_VALUE_MISSING = DiagnosticType(
    "metric_value_missing", Severity.INFO, "it has no value for {metric}"
)


@dataclass(frozen=True)
class PairedDifference:
    """One method's score minus another's."""

    value: float
    interval: Interval | None
    verdict: Literal["better", "worse", "tied"] | None
    """None if the scores differ but the design gives no interval."""


@dataclass(frozen=True)
class MethodRank:
    method: str
    group: RankingGroup
    value: float
    interval: Interval | None
    rank: int
    """The rank within ``group``."""
    rank_interval: tuple[int, int] | None
    tied_with: tuple[str, ...]
    """The methods of ``group`` that do not differ significantly, best first."""
    difference: PairedDifference | None
    """The difference from the reference method."""


@dataclass(frozen=True)
class Ranking:
    metric: Metric | None
    """None if nothing was scored."""
    method_ranks: list[MethodRank]
    """Sorted by group, then by rank."""
    unranked: dict[str, Diagnostic]
    """By scored method, the reason why it lacks ``metric``."""
    reference: str | None
    """None unless a reference was requested and has ``metric`` on this data set."""
    is_meaningful: bool = False
    """False if ``metric`` is only a fallback, whose order does not show the better method."""

    def get_group(self, group: RankingGroup) -> list[MethodRank]:
        return [each for each in self.method_ranks if each.group == group]


def compute_score_interval(assessment: Assessment, metric: str) -> Interval | None:
    """Return the 90% interval of a score, or None if the design is too small for one."""
    resamples = assessment.resamples.get(metric)
    return None if resamples is None else _compute_interval(resamples)


def _compute_interval(resamples: Floats) -> Interval | None:
    ordered = np.sort(resamples[np.isfinite(resamples)])
    if 2 * ordered.size <= resamples.size:
        return None
    # Equivalent to np.quantile, whose overhead would dominate the time of a report.
    low, high = np.interp(
        _INTERVAL_QUANTILES * (ordered.size - 1), np.arange(ordered.size), ordered
    )
    return float(low), float(high)


def has_score(assessment: Assessment, metric: str) -> bool:
    return math.isfinite(assessment.scores.get(metric, math.nan))


def _compute_score_loss(assessment: Assessment, metric: Metric) -> float:
    return float(compute_loss(assessment.scores[metric.id], metric, assessment))


def compare_scores(method: Assessment, other: Assessment, metric: Metric) -> PairedDifference:
    """Return the paired difference, in which resampling error common to both methods cancels."""
    value = method.scores[metric.id] - other.scores[metric.id]
    loss = _compute_score_loss(method, metric) - _compute_score_loss(other, metric)
    interval = loss_interval = None
    if metric.id in method.resamples and metric.id in other.resamples:
        resamples, other_resamples = method.resamples[metric.id], other.resamples[metric.id]
        interval = _compute_interval(resamples - other_resamples)
        loss_interval = _compute_interval(
            compute_loss(resamples, metric, method) - compute_loss(other_resamples, metric, other)
        )
    if abs(loss) <= ROUNDING_TOLERANCE:
        return PairedDifference(value, interval, "tied")
    if loss_interval is None:
        return PairedDifference(value, interval, None)
    if max(loss, loss_interval[1]) < -ROUNDING_TOLERANCE:
        return PairedDifference(value, interval, "better")
    is_worse = min(loss, loss_interval[0]) > ROUNDING_TOLERANCE
    return PairedDifference(value, interval, "worse" if is_worse else "tied")


def get_ranking_group(
    results: BenchmarkResult, dataset: DatasetResult, method: str
) -> RankingGroup:
    if results.methods[method].kind == "control":
        return "control"
    assessment = dataset.entries[method].assessment
    return "apart" if assessment and assessment.exclusion_reasons else "ranked"


def get_ranked_assessments(
    results: BenchmarkResult, dataset: DatasetResult
) -> dict[str, Assessment]:
    """Return the scored methods that are neither controls nor excluded."""
    return {
        name: assessment
        for name, assessment in dataset.get_assessments().items()
        if get_ranking_group(results, dataset, name) == "ranked"
    }


def get_headline_metrics(results: BenchmarkResult, dataset: DatasetResult) -> list[Metric]:
    """Return the metrics of a data set's default table."""
    present = get_scored_metrics(results, dataset)
    return [metric for metric in present if dataset.kind in metric.headline] or present[:6]


def validate_ranking_options(
    results: BenchmarkResult, by: str | None, reference: str | None
) -> None:
    """Reject a metric or a reference that no data set has."""
    if by is not None:
        require_scored_metric(results, by)
    if reference is not None and reference not in results.methods:
        raise create_unknown_name_error("reference method", reference, results.methods)


def rank_methods(
    results: BenchmarkResult,
    dataset: DatasetResult,
    *,
    by: str | None = None,
    reference: str | None = None,
) -> Ranking:
    """Rank by ``by`` if the data set has it, else by the overall score or its first metric."""
    validate_ranking_options(results, by, reference)
    present = {metric.id: metric for metric in get_scored_metrics(results, dataset)}
    if not present:
        return Ranking(
            None, [], dict.fromkeys(dataset.get_assessments(), NO_APPLICABLE_METRIC()), None
        )
    metric = (
        present.get(by or OVERALL)
        or present.get(OVERALL)
        or get_headline_metrics(results, dataset)[0]
    )
    scored = dataset.get_assessments()
    usable = {name: each for name, each in scored.items() if has_score(each, metric.id)}
    unranked = {
        name: each.omitted_metrics.get(metric.id, METRIC_VALUE_MISSING(metric=metric.id))
        for name, each in scored.items()
        if name not in usable
    }
    reference = reference if reference in usable else None
    groups = {name: get_ranking_group(results, dataset, name) for name in usable}
    method_ranks = []
    for group in RANKING_GROUPS:
        members = {name: each for name, each in usable.items() if groups[name] == group}
        ranks = _rank_group(members, metric)
        for name, (rank, rank_interval) in ranks.items():
            assessment, difference = members[name], None
            if reference and reference != name:
                difference = compare_scores(assessment, usable[reference], metric)
            ties = [other for other in ranks if _is_tied(assessment, members[other], metric)]
            method_ranks.append(
                MethodRank(
                    method=name,
                    group=group,
                    value=assessment.scores[metric.id],
                    interval=compute_score_interval(assessment, metric.id),
                    rank=rank,
                    rank_interval=rank_interval,
                    tied_with=tuple(other for other in ties if other != name),
                    difference=difference,
                )
            )
    return Ranking(metric, method_ranks, unranked, reference, metric.id in (by, OVERALL))


def _is_tied(method: Assessment, other: Assessment, metric: Metric) -> bool:
    return compare_scores(method, other, metric).verdict == "tied"


def _rank_group(
    members: dict[str, Assessment], metric: Metric
) -> dict[str, tuple[int, tuple[int, int] | None]]:
    """Return each method's rank and its 90% interval, best first."""
    assessments = members.values()
    ranks = _compute_ranks([_compute_score_loss(each, metric) for each in assessments])
    intervals: list[tuple[int, int] | None] = [None] * len(members)
    if members and all(compute_score_interval(each, metric.id) for each in assessments):
        losses = [compute_loss(each.resamples[metric.id], metric, each) for each in assessments]
        bounds = np.quantile(_compute_ranks(losses), _INTERVAL_QUANTILES, 1, method="inverted_cdf")
        intervals = [
            (int(min(low, rank)), int(max(high, rank)))
            for rank, low, high in zip(ranks, *bounds, strict=True)
        ]
    items = zip(members, zip(map(int, ranks), intervals, strict=True), strict=True)
    return dict(sorted(items, key=lambda item: item[1][0]))


def _compute_ranks(losses: list[float] | list[Floats]) -> Floats:
    """Return 1 plus the number of better methods. NaN ranks last."""
    table = np.nan_to_num(np.array(losses), nan=np.inf)
    return np.array(
        [1 + (table < row - ROUNDING_TOLERANCE).sum(axis=0) for row in table], dtype=np.float64
    )


def find_best_methods(members: dict[str, Assessment], metric: Metric) -> list[str]:
    """Return the best of ``members`` on ``metric``, followed by those that tie with it."""
    usable = {name: each for name, each in members.items() if has_score(each, metric.id)}
    order = sorted(usable, key=lambda name: _compute_score_loss(usable[name], metric))
    return [name for name in order if _is_tied(usable[name], usable[order[0]], metric)]


def rewards_shrinkage(metric: Metric, dataset: DatasetResult) -> bool:
    """Return True if a method could improve on ``metric`` by scaling down all its values."""
    is_spread_or_error_count = metric.unit != "score" and metric.better == "lower"
    return is_spread_or_error_count and get_track_of_kind(dataset.kind).has_design


def find_highlighted_methods(
    results: BenchmarkResult,
    dataset: DatasetResult,
    metric: Metric,
    among: Container[str] | None = None,
) -> list[str]:
    """Return the ranked methods with the best value, unless ``metric`` cannot rank methods."""
    losses = {
        name: _compute_score_loss(each, metric)
        for name, each in get_ranked_assessments(results, dataset).items()
        if has_score(each, metric.id) and (among is None or name in among)
    }
    has_overall_score = any(OVERALL in each.scores for each in dataset.get_assessments().values())
    if not has_overall_score or metric.limit is not None or rewards_shrinkage(metric, dataset):
        return []
    leaders = [
        name for name, value in losses.items() if value <= min(losses.values()) + ROUNDING_TOLERANCE
    ]
    return leaders if len(leaders) < len(losses) else []
