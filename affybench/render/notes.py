"""Notes on data sets and methods, and the reasons why a method has no rank."""

from collections.abc import Iterable, Mapping

from affybench.model.diagnostics import Diagnostic, format_diagnostic, prefix_diagnostic
from affybench.model.results import Assessment, DatasetResult, MethodInfo, Metric
from affybench.render.formatting import (
    ensure_full_stop,
    format_method_clauses,
    group_names_by_text,
    join_names,
)
from affybench.results.ranking import Ranking
from affybench.tracks.registry import get_track_of_kind

APART_FOOTNOTE = "Ranked apart: excluded from the ranking, since its scores would be misleading."
CONTROL_FOOTNOTE = "A control, made to show what the scores reward. It is not for use."
_ZERO_SPREAD_NOTE = (
    "An SD or IQR of 0.000 comes from a floor, rounding or flattening, and is no sign of precision."
)


def is_user_method(method: MethodInfo) -> bool:
    """Return True if ``method`` is neither built in nor a control."""
    return not method.built_in and method.kind != "control"


def is_shrinkable_spread(metric: Metric) -> bool:
    """Return True if ``metric`` is a spread that improves when all values are scaled down."""
    is_error = any(get_track_of_kind(kind).spreads_are_errors for kind in metric.kinds)
    return metric.unit == "spread" and not is_error


def collect_notes(
    dataset: DatasetResult, labels: Mapping[str, str] | None = None
) -> list[Diagnostic]:
    """Return the notes on ``dataset``, and then those on its methods.

    ``labels`` selects methods, and maps them to display names. Default: all, under their own
    names. A note is prefixed with its methods, unless it applies to every scored method.
    """
    assessments = dataset.get_assessments()
    if labels is None:
        labels = {name: name for name in assessments}
    # Notes are grouped by their text, because details may differ in an undisplayed digit.
    groups: dict[str, tuple[Diagnostic, list[str]]] = {}
    for name, label in labels.items():
        for note in assessments[name].notes:
            groups.setdefault(format_diagnostic(note), (note, []))[1].append(label)
    return dataset.notes + [
        note
        if len(names) == len(assessments) > 1
        else prefix_diagnostic(note, "{methods}: ", methods=join_names(names))
        for note, names in groups.values()
    ]


def describe_unscored(dataset: DatasetResult, status: str) -> list[str]:
    """Return a sentence for each reason why methods have ``status``, "skipped" or "failed"."""
    names_by_reason = group_names_by_text(
        (name, format_diagnostic(entry.reason) if entry.reason else "no reason was given")
        for name, entry in dataset.entries.items()
        if entry.status == status
    )
    return [
        ensure_full_stop(f"{status.capitalize()}: {join_names(names)}: {reason}")
        for reason, names in names_by_reason.items()
    ]


def describe_exclusions(dataset: DatasetResult, ranking: Ranking) -> list[str]:
    """Return the sentences on why scored methods are ranked apart or unranked."""
    apart = format_method_clauses(
        (name, format_diagnostic(reason))
        for name, assessment in dataset.get_assessments().items()
        for reason in assessment.exclusion_reasons
    )
    unranked = group_names_by_text(
        (name, format_diagnostic(reason)) for name, reason in ranking.unranked.items()
    )
    return [f"Ranked apart: {text}" for text in apart] + [
        ensure_full_stop(f"Not ranked: {join_names(names)}: {reason}")
        for reason, names in unranked.items()
    ]


def describe_tuning(method: MethodInfo, label: str, datasets: list[DatasetResult]) -> list[str]:
    """Return a caveat if ``method``, displayed as ``label``, was tuned on any of ``datasets``."""
    names = [dataset.name for dataset in datasets if dataset.name in method.tuned_on]
    scope = "these data sets" if len(names) == len(datasets) > 1 else join_names(names)
    return [f"{label} was tuned on {scope}, which may flatter it there."] if names else []


def describe_zero_spreads(
    assessments: Iterable[Assessment], metrics: Iterable[Metric]
) -> list[str]:
    """Return a caveat if a spread among ``metrics`` rounds to 0 in any of ``assessments``."""
    ids = [metric.id for metric in metrics if is_shrinkable_spread(metric)]
    has_zero = any(round(each.scores.get(id, 1), 3) == 0 for each in assessments for id in ids)
    return [_ZERO_SPREAD_NOTE] if has_zero else []
