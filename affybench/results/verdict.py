"""The verdict across data sets: overall scores averaged by kind of data, per resample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.results import (
    OVERALL,
    Assessment,
    BenchmarkResult,
    DatasetResult,
    MethodResult,
    Metric,
)
from affybench.model.types import Floats
from affybench.results.overall_score import get_weighted_metrics, normalise_score
from affybench.results.ranking import (
    ROUNDING_TOLERANCE,
    Ranking,
    find_best_methods,
    has_score,
    rank_methods,
    rewards_shrinkage,
)
from affybench.tracks.registry import get_track_of_kind

DETECTION = "detection"
ACCURACY = "accuracy"
RANDOM_WEIGHTING_COUNT = 1000
# The approximate upper bound of the overall score of pure noise.
_NOISE_SCORE = 0.05

METHOD_FAILED = DiagnosticType("method_failed", Severity.INFO, "failed")
METHOD_NOT_RUN = DiagnosticType("method_not_run", Severity.INFO, "was not run")
METHOD_SKIPPED = DiagnosticType("method_skipped", Severity.INFO, "was skipped")
NO_OVERALL_SCORE = DiagnosticType("no_overall_score", Severity.INFO, "has no overall score")


@dataclass(frozen=True)
class ScoreDeficit:
    """How far a method's overall score falls below a data set's leader."""

    size: float
    dataset: str


@dataclass(frozen=True, eq=False)
class Verdict:
    """One track's verdict on the real data sets, or on the simulated ones."""

    simulated: bool
    datasets: list[DatasetResult]
    """The data sets that have an overall score."""
    datasets_without_score: list[DatasetResult]
    averages: dict[str, Assessment]
    """The mean scores and resamples of each method with an overall score on all ``datasets``."""
    ranking: Ranking
    """The ranking of ``averages`` by the overall score."""
    exclusion_reasons: dict[str, dict[Diagnostic, list[str]]]
    """By method and reason for its exclusion, the names of the data sets."""
    missing_reasons: dict[str, dict[Diagnostic, list[str]]]
    """By method and reason why it has no average, the names of the data sets."""
    leaders: dict[str, str]
    """By data set, the best method that is neither excluded nor a control."""
    largest_deficits: dict[str, ScoreDeficit]
    """By method, except one that leads on every data set."""
    lead_fractions: dict[str, float]
    """The fraction of random weightings in which each method is first. Empty with one weight."""
    best_by_component: dict[str, list[str]]
    """For ``DETECTION`` and ``ACCURACY``, the best ranked method, then those tied with it."""
    no_winner_reason: str
    """Empty if the first method of ``ranking`` is recommended."""

    @property
    def data_origin(self) -> str:
        return "simulated" if self.simulated else "real"

    @property
    def winner(self) -> str | None:
        return None if self.no_winner_reason else self.ranking.method_ranks[0].method


def compute_verdicts(
    results: BenchmarkResult, reference: str | None = None, datasets: Sequence[DatasetResult] = ()
) -> list[Verdict]:
    """Return the verdicts on real and then on simulated ``datasets``, by default all of them."""
    groups: dict[tuple[bool, str], list[DatasetResult]] = {}
    for dataset in sorted(datasets or results.datasets, key=lambda each: each.simulated):
        track = get_track_of_kind(dataset.kind)
        groups.setdefault((dataset.simulated, track.name), []).append(dataset)
    return [_compute_verdict(results, group, reference) for group in groups.values()]


def propagate_exclusions(results: BenchmarkResult) -> BenchmarkResult:
    """Return ``results`` with each method's exclusion reasons applied to every data set."""
    reasons = {name: list(_collect_exclusion_reasons(results, name)) for name in results.methods}

    def set_reasons(name: str, entry: MethodResult) -> MethodResult:
        assessment = entry.assessment and replace(entry.assessment, exclusion_reasons=reasons[name])
        return replace(entry, assessment=assessment)

    datasets = [
        replace(
            each, entries={name: set_reasons(name, entry) for name, entry in each.entries.items()}
        )
        for each in results.datasets
    ]
    return replace(results, datasets=datasets)


def get_overall_scores(dataset: DatasetResult) -> dict[str, float]:
    scored = dataset.get_assessments()
    return {name: each.scores[OVERALL] for name, each in scored.items() if has_score(each, OVERALL)}


def _compute_verdict(
    results: BenchmarkResult, all_datasets: list[DatasetResult], reference: str | None
) -> Verdict:
    datasets = [dataset for dataset in all_datasets if get_overall_scores(dataset)]
    names = [name for name in results.methods if any(name in each.entries for each in all_datasets)]
    exclusions = {
        name: each for name in names if (each := _collect_exclusion_reasons(results, name))
    }
    missing = {name: each for name in names if (each := _collect_missing_reasons(datasets, name))}
    averages = {
        name: _average_scores(datasets, name, list(exclusions.get(name, ())))
        for name in names
        if datasets and name not in missing
    }
    entries = {name: MethodResult("scored", average) for name, average in averages.items()}
    ranking = rank_methods(results, replace(all_datasets[0], entries=entries), reference=reference)
    ranked = {each.method: averages[each.method] for each in ranking.get_group("ranked")}
    candidates = [
        name for name in names if name not in exclusions and results.methods[name].kind != "control"
    ]
    leaders = _find_leaders(datasets, candidates)
    no_winner_reason = _explain_no_recommendation(results, datasets, ranking)
    return Verdict(
        simulated=all_datasets[0].simulated,
        datasets=datasets,
        datasets_without_score=[dataset for dataset in all_datasets if dataset not in datasets],
        averages=averages,
        ranking=ranking,
        exclusion_reasons=exclusions,
        missing_reasons=missing,
        leaders=leaders,
        largest_deficits=_find_deficits(datasets, leaders, averages),
        lead_fractions={}
        if no_winner_reason
        else _compute_lead_fractions(results, datasets, list(ranked)),
        best_by_component={
            id: find_best_methods(ranked, results.metrics[id])
            for id in (DETECTION, ACCURACY)
            if not no_winner_reason
            and get_track_of_kind(all_datasets[0].kind).has_design
            and all(id in average.scores for average in ranked.values())
        },
        no_winner_reason=no_winner_reason,
    )


def _group_by_reason(pairs: Iterable[tuple[Diagnostic, str]]) -> dict[Diagnostic, list[str]]:
    groups: dict[Diagnostic, list[str]] = {}
    for reason, dataset in pairs:
        groups.setdefault(reason, []).append(dataset)
    return groups


def _collect_exclusion_reasons(
    results: BenchmarkResult, method: str
) -> dict[Diagnostic, list[str]]:
    """Return the data sets by reason. A validity failure on one applies to every verdict."""
    return _group_by_reason(
        (reason, dataset.name)
        for dataset in results.datasets
        if method in dataset.get_assessments()
        for reason in dataset.get_assessments()[method].exclusion_reasons
    )


def _collect_missing_reasons(
    datasets: list[DatasetResult], method: str
) -> dict[Diagnostic, list[str]]:
    """Return the data sets that lack an overall score, by reason. A partial average is biased."""

    def get_reason(entry: MethodResult | None) -> Diagnostic:
        if entry is None:
            return METHOD_NOT_RUN()
        if entry.assessment is None:
            return METHOD_FAILED() if entry.status == "failed" else METHOD_SKIPPED()
        return NO_OVERALL_SCORE()

    return _group_by_reason(
        (get_reason(dataset.entries.get(method)), dataset.name)
        for dataset in datasets
        if method not in dataset.get_assessments()
        or not has_score(dataset.get_assessments()[method], OVERALL)
    )


def _compute_dataset_weights(datasets: Sequence[DatasetResult]) -> Floats:
    """Return each data set's weight, such that every kind has the same total weight."""
    kinds = [dataset.kind for dataset in datasets]
    return np.array([1 / kinds.count(kind) / len(set(kinds)) for kind in kinds])


def _average_scores(
    datasets: list[DatasetResult], method: str, exclusions: list[Diagnostic]
) -> Assessment:
    average = Assessment({}, exclusion_reasons=exclusions)
    for id in (OVERALL, DETECTION, ACCURACY):
        # An ordinary study has no known changes, so it has neither detection nor accuracy.
        applicable = [
            dataset
            for dataset in datasets
            if any(has_score(each, id) for each in dataset.get_assessments().values())
        ]
        assessments = [dataset.get_assessments()[method] for dataset in applicable]
        if not assessments or not all(has_score(each, id) for each in assessments):
            continue
        dataset_weights = _compute_dataset_weights(applicable)
        average.scores[id] = float(dataset_weights @ [each.scores[id] for each in assessments])
        if all(id in each.resamples for each in assessments):
            resamples = np.array([each.resamples[id] for each in assessments])
            average.resamples[id] = dataset_weights @ resamples
    return average


def _find_leaders(datasets: list[DatasetResult], candidates: list[str]) -> dict[str, str]:
    leaders = {}
    for dataset in datasets:
        scores = get_overall_scores(dataset)
        present = [name for name in candidates if name in scores]
        if len(present) > 1:
            leaders[dataset.name] = max(present, key=scores.__getitem__)
    return leaders


def _find_deficits(
    datasets: list[DatasetResult], leaders: Mapping[str, str], methods: Iterable[str]
) -> dict[str, ScoreDeficit]:
    scores = {dataset.name: get_overall_scores(dataset) for dataset in datasets}
    deficits = {}
    for method in methods:
        differences = {
            name: scores[name][leader] - scores[name][method] for name, leader in leaders.items()
        }
        if differences and max(differences.values()) > ROUNDING_TOLERANCE:
            worst_dataset = max(differences, key=differences.__getitem__)
            deficits[method] = ScoreDeficit(differences[worst_dataset], worst_dataset)
    return deficits


def _compute_lead_fractions(
    results: BenchmarkResult, datasets: list[DatasetResult], methods: list[str]
) -> dict[str, float]:
    """Return how often each method is first under uniformly random weights of metrics and kinds."""
    components = [get_weighted_metrics(results, dataset) for dataset in datasets]
    kinds = sorted({dataset.kind for dataset in datasets})
    if len(kinds) == 1 and all(len(each) == 1 for each in components):
        return {}
    ids = sorted({metric.id for each in components for metric in each})
    # Exponential variates, divided by their sum, are uniform on the simplex.
    rng = np.random.default_rng(0)
    metric_weights = {id: rng.exponential(size=RANDOM_WEIGHTING_COUNT) for id in ids}
    kind_weights = {kind: rng.exponential(size=RANDOM_WEIGHTING_COUNT) for kind in kinds}
    totals = np.zeros((len(methods), RANDOM_WEIGHTING_COUNT))
    for dataset, metrics, dataset_weight in zip(
        datasets, components, _compute_dataset_weights(datasets), strict=True
    ):
        weights = np.array([metric_weights[metric.id] for metric in metrics])
        scores = _normalise_scores(dataset, methods, metrics) @ (weights / weights.sum(axis=0))
        totals += dataset_weight * kind_weights[dataset.kind] * scores
    leads = totals >= totals.max(axis=0) - ROUNDING_TOLERANCE
    return dict(zip(methods, (leads / leads.sum(axis=0)).mean(axis=1).tolist(), strict=True))


def _normalise_scores(dataset: DatasetResult, methods: list[str], metrics: list[Metric]) -> Floats:
    """Return the normalised scores, as methods × metrics."""
    assessments = [dataset.get_assessments()[name] for name in methods]
    return np.array(
        [
            [normalise_score(each.scores[metric.id], metric, each) for metric in metrics]
            for each in assessments
        ]
    )


def _explain_no_recommendation(
    results: BenchmarkResult, datasets: list[DatasetResult], ranking: Ranking
) -> str:
    ranked = ranking.get_group("ranked")
    if not datasets:
        return "nothing here shows which method is closer to the truth"
    if not ranked:
        return "no method can be ranked"
    if len(ranked) == 1:
        return f"{ranked[0].method} is the only ranked method, so it has beaten nothing"
    if all(
        rewards_shrinkage(metric, each)
        for each in datasets
        for metric in get_weighted_metrics(results, each)
    ):
        return "these weights reward only quiet values, which any method gets by shrinking them"
    if ranked[0].value < _NOISE_SCORE:
        return "every ranked method scores about as noise would"
    return ""
