"""Merge the results of several runs, if their scores are comparable."""

from collections.abc import Sequence
from dataclasses import replace

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_diagnostic
from affybench.model.errors import InputError
from affybench.model.results import (
    OVERALL,
    BenchmarkResult,
    Curves,
    DatasetResult,
    Metric,
    Provenance,
)
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.tracks.registry import get_track_of_kind

NO_RESULTS = DiagnosticType(
    "no_results", Severity.ERROR, "no results were given.", "Pass at least one results directory."
)
DIFFERENT_DEFINITIONS = DiagnosticType(
    "merge_different_definitions",
    Severity.ERROR,
    "{source} and the results before it follow different definitions of {metrics:list}.",
    "Read each alone, or score the older methods again.",
)
DIFFERENT_RELEASE_OR_SEED = DiagnosticType(
    "merge_different_release_or_seed",
    Severity.ERROR,
    "{source} was made with affybench {release} and seed {seed}, and the results before it with "
    "affybench {first_release} and seed {first_seed}.",
    "Score the methods in one run.",
)
DIFFERENT_TRACKS = DiagnosticType(
    "merge_different_tracks",
    Severity.ERROR,
    "{source} and the results before it are of different tracks, in which {metric} means "
    "different things.",
    "Read each alone.",
)
DIFFERENT_DATA = DiagnosticType(
    "merge_different_data",
    Severity.ERROR,
    "{source} cannot share a table with the results before it: on {dataset}, they differ in "
    "{keys:list}.",
    "Score the methods in one run.",
)
INCOMPATIBLE_WEIGHTS = DiagnosticType(
    "merge_incompatible_weights",
    Severity.ERROR,
    "{source} has other weights and metrics than the results before it, so their overall scores "
    "cannot be merged.",
    "Pass {@weights}, or read each alone.",
)
WEIGHTS_IGNORED = DiagnosticType(
    "merge_weights_ignored",
    Severity.WARNING,
    "{source} was run with other weights. Those of the results before it are used.",
    "Pass {@weights} to choose.",
)
REFERENCE_IGNORED = DiagnosticType(
    "merge_reference_ignored",
    Severity.WARNING,
    "{source} was run with the reference {ignored}, and the results before it with {used}, which "
    "is used.",
    "Pass {@reference} to choose.",
)
RANK_BY_IGNORED = DiagnosticType(
    "merge_rank_by_ignored",
    Severity.WARNING,
    "{source} was ranked by {ignored}, and the results before it by {used}, which is used.",
    "Pass {@rank_by} to choose.",
)


def merge_results(
    runs: Sequence[tuple[str, BenchmarkResult]], *, reweighted: bool = False
) -> BenchmarkResult:
    """Merge ``runs``, which are pairs of a source name and its results, without modifying them.

    If two runs use one name for different methods, the later source name is appended to it. The
    first weights, ``reference`` and ``rank_by`` take precedence. ``reweighted`` means that the
    caller will replace the weights, so they need not agree.
    """
    if not runs:
        raise InputError(NO_RESULTS())
    merged = runs[0][1]
    for source, other in runs[1:]:
        _require_same_definitions(merged, other, source)
        _require_same_release_and_seed(merged, other, source)
        _require_same_data(merged, other, source)
        if not reweighted:
            _check_weights(merged, other, source)
        merged = _merge_pair(merged, other, source)
    return merged


def _require_same_definitions(first: BenchmarkResult, other: BenchmarkResult, source: str) -> None:
    shared = [id for id in other.metrics if id in first.metrics and id != OVERALL]
    for id in shared:
        if set(other.metrics[id].kinds).isdisjoint(first.metrics[id].kinds):
            raise InputError(DIFFERENT_TRACKS(source=source, metric=id))
    # Each track versions its overall score separately.
    if _get_track_names(first) & _get_track_names(other):
        redefined = [id for id in shared if first.metrics[id].version != other.metrics[id].version]
        if first.has_original_overall_score != other.has_original_overall_score:
            redefined.insert(0, OVERALL)
        if redefined:
            raise InputError(DIFFERENT_DEFINITIONS(source=source, metrics=redefined))


def _require_same_release_and_seed(
    first: BenchmarkResult, other: BenchmarkResult, source: str
) -> None:
    """Resamples are paired by index, and the methods text states one seed and one release."""
    (first_release, first_seed), (release, seed) = (
        (run.provenance.get("versions", {}).get("affybench"), run.provenance.get("seed"))
        for run in (first, other)
    )
    if (release, seed) != (first_release, first_seed):
        raise InputError(
            DIFFERENT_RELEASE_OR_SEED(
                source=source,
                release=release,
                seed=seed,
                first_release=first_release,
                first_seed=first_seed,
            )
        )


def _require_same_data(first: BenchmarkResult, other: BenchmarkResult, source: str) -> None:
    for left, right in _pair_datasets(first, other):
        shared_keys = sorted(left.identity.keys() & right.identity.keys())
        if keys := [key for key in shared_keys if left.identity[key] != right.identity[key]]:
            raise InputError(DIFFERENT_DATA(source=source, dataset=left.name, keys=keys))


def _check_weights(first: BenchmarkResult, other: BenchmarkResult, source: str) -> None:
    """The weights of ``first`` take precedence, but do not cover metrics that it lacks."""
    shared = first.metrics.keys() & other.metrics.keys()
    if any(first.metrics[id].weight != other.metrics[id].weight for id in shared):
        if other.metrics.keys() - shared:
            raise InputError(INCOMPATIBLE_WEIGHTS(source=source))
        emit_diagnostic(WEIGHTS_IGNORED(source=source))


def _pair_datasets(
    first: BenchmarkResult, other: BenchmarkResult
) -> list[tuple[DatasetResult, DatasetResult]]:
    by_name = {dataset.name: dataset for dataset in first.datasets}
    return [(by_name[each.name], each) for each in other.datasets if each.name in by_name]


def _is_same_method(first: BenchmarkResult, other: BenchmarkResult, name: str) -> bool:
    def get_scores(dataset: DatasetResult) -> object:
        assessment = dataset.entries[name].assessment
        return assessment and assessment.scores | {OVERALL: None}

    method = other.methods[name]
    existing = first.methods.get(name, method)
    return (existing.kind, existing.steps) == (method.kind, method.steps) and all(
        get_scores(left) == get_scores(right)
        for left, right in _pair_datasets(first, other)
        if name in left.entries and name in right.entries
    )


def _merge_pair(first: BenchmarkResult, other: BenchmarkResult, source: str) -> BenchmarkResult:
    new_names = {
        name: name if _is_same_method(first, other, name) else f"{name} ({source})"
        for name in other.methods
    }
    methods = dict(first.methods)
    for name, method in other.methods.items():
        methods.setdefault(new_names[name], replace(method, name=new_names[name]))
    datasets = {dataset.name: dataset for dataset in first.datasets}
    for right in other.datasets:
        left = datasets.get(right.name, replace(right, entries={}))
        datasets[right.name] = replace(
            left,
            entries=left.entries | {new_names[name]: each for name, each in right.entries.items()},
            curves=_merge_curves(left.curves, right.curves),
            identity=left.identity | right.identity,
            notes=_merge_notes(left.notes, right.notes),
            layout=left.layout or right.layout,
            flagged=right.flagged | left.flagged,
        )
    other_reference = other.reference and new_names.get(other.reference)
    return BenchmarkResult(
        datasets=list(datasets.values()),
        methods=methods,
        metrics=_merge_metrics(first.metrics, other.metrics),
        provenance=_merge_provenance(first.provenance, other.provenance),
        reference=_merge_option(first.reference, other_reference, source, REFERENCE_IGNORED),
        rank_by=_merge_option(first.rank_by, other.rank_by, source, RANK_BY_IGNORED),
    )


def _merge_option(
    first: str | None, other: str | None, source: str, conflict: DiagnosticType
) -> str | None:
    if first and other and first != other:
        emit_diagnostic(conflict(source=source, used=first, ignored=other))
    return first or other


def _merge_metrics(first: dict[str, Metric], other: dict[str, Metric]) -> dict[str, Metric]:
    metrics = first | {id: metric for id, metric in other.items() if id not in first}
    # Results of several tracks take the highest version of their overall scores.
    if OVERALL in other and other[OVERALL].version > metrics[OVERALL].version:
        metrics[OVERALL] = other[OVERALL]
    return metrics


def _merge_curves(first: Curves, other: Curves) -> Curves:
    """Keep both ``probes`` tables, since each covers the false positives of its own run."""
    curves = other | first
    if first is not other and "probes" in first and "probes" in other:
        curves[f"probes {1 + sum(id.startswith('probes') for id in first)}"] = other["probes"]
    return curves


def _merge_provenance(first: Provenance, other: Provenance) -> Provenance:
    provenance = first.copy()
    provenance["inputs"] = other.get("inputs", {}) | first.get("inputs", {})
    provenance["reused"] = other.get("reused", {}) | first.get("reused", {})
    if commands := [run["command"] for run in (first, other) if run.get("command")]:
        provenance["command"] = "; ".join(dict.fromkeys(commands))
    return provenance


def _get_track_names(results: BenchmarkResult) -> set[str]:
    return {get_track_of_kind(dataset.kind).name for dataset in results.datasets}


def _merge_notes(left: list[Diagnostic], right: list[Diagnostic]) -> list[Diagnostic]:
    """Keep one of the notes that display alike: a migrated one lacks the details of a new one."""
    return list({format_diagnostic(note): note for note in left + right}.values())
