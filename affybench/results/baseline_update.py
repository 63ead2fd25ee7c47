"""Record results in a baseline. No recorded score is removed unless pruning is requested."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error, validate_names
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult
from affybench.results.baseline import (
    ALL_METRICS,
    DEFAULT_PREAMBLE,
    Baseline,
    BaselineDataset,
    ScoreKey,
    collect_scores,
    compute_stored_weights,
    match_metrics,
    round_score,
)
from affybench.results.gate import find_invalid_results
from affybench.results.ranking import get_headline_metrics
from affybench.runtime.diagnostics import emit_diagnostic

NOTHING_TO_RECORD = DiagnosticType(
    "baseline_nothing_to_record",
    Severity.ERROR,
    "these results cannot be a baseline: nothing was scored.",
)
INVALID_RESULTS = DiagnosticType(
    "baseline_invalid_results",
    Severity.ERROR,
    "these results cannot be a baseline: {faults:list}.",
    "Correct those methods, or run without them.",
)
_SCORES_LACKING = (
    "{count:#score} that these results lack (data sets: {datasets:list}; methods: {methods:list})"
)
STALE_SCORES = DiagnosticType(
    "baseline_stale_scores",
    Severity.ERROR,
    f"{{path}} holds {_SCORES_LACKING}, which come from other data, weights or metric definitions "
    "and cannot be kept beside the new ones.",
    "Include them in the run, or remove them with {@prune}.",
)
SCORES_KEPT = DiagnosticType(
    "baseline_scores_kept",
    Severity.WARNING,
    f"{{path}} keeps {_SCORES_LACKING}, and a check still expects them.",
    "Select data sets with {@datasets}, or remove the scores with {@prune}.",
)
SCORES_REMOVED = DiagnosticType(
    "baseline_scores_removed", Severity.INFO, f"Removed from {{path}}: {_SCORES_LACKING}."
)


def create_empty_baseline(path: Path) -> Baseline:
    return Baseline(path, {}, {}, {}, {}, DEFAULT_PREAMBLE)


def update_baseline(
    baseline: Baseline,
    results: BenchmarkResult,
    *,
    datasets: Sequence[str] = (),
    gated_metrics: Sequence[str] = (),
    prune: bool = False,
) -> Baseline:
    """Return ``baseline`` with the scores of ``results`` added or replaced.

    Parameters
    ----------
    datasets
        The only data sets that may change. By default, all.
    gated_metrics
        Ids or patterns to gate on the updated data sets. By default, the selection is kept.
    prune
        Remove the scores of ``datasets`` that ``results`` lack.
    """
    selected = _select_datasets(results, datasets)
    new_scores = {key: round_score(value) for key, value in collect_scores(selected).items()}
    _require_valid(selected, new_scores)
    new_versions = {key.metric: results.metrics[key.metric].version for key in new_scores}
    for pattern in gated_metrics:
        if not match_metrics([pattern], new_versions):
            raise create_unknown_name_error("metric", pattern, sorted(new_versions))
    new_datasets = {
        dataset.name: BaselineDataset(
            identity=dataset.identity,
            weights=compute_stored_weights(results, dataset),
            gated_metrics=gated_metrics or _choose_gated_metrics(baseline, results, dataset),
        )
        for dataset in selected
        if collect_scores([dataset])
    }
    lacking = [key for key in baseline.scores if key not in new_scores]
    lacking_in_scope = [key for key in lacking if not datasets or key.dataset in datasets]
    removed = set(lacking_in_scope if prune else ())
    kept = {key: baseline.scores[key] for key in lacking if key not in removed}
    if stale := [key for key in kept if _is_stale(key, baseline, new_datasets, new_versions)]:
        raise InputError(STALE_SCORES(path=baseline.path, **_summarise_keys(stale)))
    if lacking_in_scope:
        diagnostic_type = SCORES_REMOVED if prune else SCORES_KEPT
        details = _summarise_keys(lacking_in_scope)
        emit_diagnostic(diagnostic_type(path=baseline.path, **details))
    kept_versions = {key.metric: baseline.metric_versions[key.metric] for key in kept}
    return Baseline(
        path=baseline.path,
        tolerances=baseline.tolerances,
        metric_versions=kept_versions | new_versions,
        datasets={key.dataset: baseline.datasets[key.dataset] for key in kept} | new_datasets,
        scores=kept | new_scores,
        preamble=baseline.preamble,
    )


def _select_datasets(results: BenchmarkResult, names: Sequence[str]) -> list[DatasetResult]:
    validate_names("data set", names, (dataset.name for dataset in results.datasets))
    return [dataset for dataset in results.datasets if not names or dataset.name in names]


def _require_valid(datasets: Iterable[DatasetResult], scores: dict[ScoreKey, float]) -> None:
    faults = [
        f"{' '.join(filter(None, [each.method, each.metric]))} on {each.dataset} ({each.change})"
        for each in find_invalid_results(datasets, scores)
    ]
    if faults:
        raise InputError(INVALID_RESULTS(faults=faults))
    if not scores:
        raise InputError(NOTHING_TO_RECORD())


def _choose_gated_metrics(
    baseline: Baseline, results: BenchmarkResult, dataset: DatasetResult
) -> Sequence[str]:
    """Keep the selection of ``baseline``. Add the default for a new data set or new weights."""
    if {tuple(each.gated_metrics) for each in baseline.datasets.values()} == {ALL_METRICS}:
        return ALL_METRICS
    existing = baseline.datasets.get(dataset.name)
    components = compute_stored_weights(results, dataset).keys()
    if existing and existing.weights.keys() >= components:
        return existing.gated_metrics
    ids = [OVERALL, *components] if components else []
    # A method with no component of the overall score would otherwise not be gated at all.
    scores = [assessment.scores for assessment in dataset.get_assessments().values()]
    if any(each and each.keys().isdisjoint(ids) for each in scores):
        ids += [metric.id for metric in get_headline_metrics(results, dataset)]
    return list(dict.fromkeys([*(existing.gated_metrics if existing else ()), *ids]))


def _is_stale(
    key: ScoreKey,
    baseline: Baseline,
    new_datasets: dict[str, BaselineDataset],
    new_versions: dict[str, int],
) -> bool:
    """Return True if the updated identity, weights or versions would misdescribe this score."""
    old = baseline.datasets[key.dataset]
    new = new_datasets.get(key.dataset, old)
    old_version = baseline.metric_versions[key.metric]
    return (
        new.identity != old.identity
        or new_versions.get(key.metric, old_version) != old_version
        or (key.metric == OVERALL and bool(old.weights) and new.weights != old.weights)
    )


def _summarise_keys(keys: Sequence[ScoreKey]) -> dict[str, object]:
    return {
        "count": len(keys),
        "datasets": list(dict.fromkeys(key.dataset for key in keys)),
        "methods": list(dict.fromkeys(key.method for key in keys)),
    }
