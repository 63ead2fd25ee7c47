"""Score an ``Expression`` against a ``Design``: scores, resamples and figure data.

The metrics take ``values`` as arrays × probe sets, with the columns in this order: the *nulls*
(known not to change), the probe sets that change, and the excluded probe sets.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from affybench.metrics.assessment_builder import (
    UNMET_REQUIREMENTS,
    AssessmentBuilder,
    create_omission_reason,
)
from affybench.metrics.dilution import score_dilution
from affybench.metrics.group_comparisons import score_pooled_log_ratios, score_two_groups
from affybench.metrics.registry import METRICS, get_matrix_metrics
from affybench.metrics.replicates import (
    GroupMoments,
    ReplicateGroups,
    score_replicates,
    score_standard_errors,
)
from affybench.metrics.resampling import DEFAULT_RESAMPLE_COUNT, ResamplingPlan
from affybench.metrics.spike_in import estimate_unreplicated_sd, score_spike_in
from affybench.metrics.summary_statistics import EPSILON, interpolate_quantiles
from affybench.metrics.true_variation import TrueVariation
from affybench.metrics.validity_checks import (
    ValidityRecorder,
    check_changed_noise,
    check_false_alarms,
    check_small_change_slope,
    check_unchanged_noise,
)
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError
from affybench.model.expression import Expression
from affybench.model.name_matching import find_names, match_names
from affybench.model.results import Assessment
from affybench.model.types import Floats, Ints

_DISPLAY_INDICES = {id: index for index, id in enumerate(METRICS)}
_LOCAL_SLOPES_INDEX = _DISPLAY_INDICES["auc_weighted"] + 0.5
_DETECTION_COMPONENTS = ("detection_fc", "detection_t", "detection_small", "consistency")

_MAX_FLOORED_FRACTION = 0.01
# Flooring 1% of the values also raises the lowest 1% of the rest.
_MAX_FRACTION_AT_MINIMUM = 0.02
# The bands that are searched for a floor, as fractions of the range of the values.
_FLOOR_BAND_WIDTHS = (0.0, 0.0025, 0.005, 0.01, 0.02, 0.04)
_MIN_FLOOR_DENSITY_RATIO = 4

REPLICATES_POOLED = DiagnosticType(
    "replicates_pooled", Severity.INFO, "The method pools replicates, so it has no value per array."
)
TOO_FEW_ARRAYS_FOR_INTERVALS = DiagnosticType(
    "too_few_arrays_for_intervals",
    Severity.INFO,
    "The design has too few arrays or replicates for intervals.",
)
NON_POSITIVE_VALUES_FLOORED = DiagnosticType(
    "non_positive_values_floored",
    Severity.WARNING,
    "{fraction:.1%} of the values were not positive and were raised to a floor.",
    caveat="Replicates that touch it earn no precision.",
)
VALUES_ON_FLOOR = DiagnosticType(
    "values_on_floor",
    Severity.INFO,
    "{fraction:.1%} of the values lie on a floor.",
    caveat="Replicates that touch it earn no precision.",
)
NO_DETECTION_COMPONENTS = create_omission_reason(
    "no_detection_components", "The design supports none of its parts."
)


@dataclass(frozen=True, eq=False)
class _ScoringContext:
    """What scoring derives from a data set. It is the same for every method."""

    design: Design
    rows: Ints
    """The matrix row of each column of ``values``."""
    probe_sets: list[str]
    null_count: int
    scored_count: int
    true_ratios: Floats
    """The true log2 ratio of each scored probe set. Empty unless the design has two groups."""
    change_count: int
    """The number of changed probe sets, or of the steps between each spike's concentrations."""
    plan: ResamplingPlan
    groups: ReplicateGroups
    true_variation: TrueVariation | None
    unsupported_metrics: dict[str, Diagnostic]

    def arrange_values(self, matrix: Floats) -> Floats:
        return np.ascontiguousarray(matrix[self.rows].T, dtype=np.float64)


def score_expression(
    expression: Expression,
    design: Design,
    *,
    truth: Expression | None = None,
    seed: int = 0,
    resamples: int = DEFAULT_RESAMPLE_COUNT,
    curves: bool = True,
) -> Assessment:
    """Compute every metric that ``design`` supports.

    Parameters
    ----------
    expression
        The values to score, with the columns in the order of ``design.arrays``.
    truth
        A simulation's true amounts in pM, which some validity checks need.
    seed
        With the same ``design`` and probe sets, it gives every method the same resamples.
    resamples
        The number of resamples, or 0 for no intervals. It affects no score or exclusion.
    curves
        Whether to store the figure data.
    """
    expression = expression.as_log2()
    # An undefined metric evaluates to NaN, which the builder records as an omission.
    with np.errstate(divide="ignore", invalid="ignore"):
        context = _create_context(design, tuple(expression.probe_sets), truth, seed, resamples)
        builder = AssessmentBuilder(curves, context.change_count, context.probe_sets)
        if expression.columns_are == "arrays":
            builder.assessment.omitted_metrics.update(context.unsupported_metrics)
            _score_arrays(builder, expression, context)
        else:
            ids = [metric.id for metric in get_matrix_metrics(design.kind)]
            builder.omit_metrics(REPLICATES_POOLED(), *ids)
            if design.kind in METRICS["log_ratio_auc"].kinds:
                rows = context.rows[: context.scored_count]
                score_pooled_log_ratios(
                    builder, expression.extras, rows, context.null_count, design, context.plan
                )
    assessment = builder.assessment
    if resamples and assessment.scores and not assessment.resamples:
        builder.add_note(TOO_FEW_ARRAYS_FOR_INTERVALS())
    order = sorted(assessment.scores, key=lambda id: _DISPLAY_INDICES.get(id, _LOCAL_SLOPES_INDEX))
    assessment.scores = {id: assessment.scores[id] for id in order}
    return assessment


def _score_arrays(
    builder: AssessmentBuilder, expression: Expression, context: _ScoringContext
) -> None:
    design, null_count, groups = context.design, context.null_count, context.groups
    if expression.values.shape[1] != len(design.arrays) or not np.isfinite(expression.values).all():
        raise InputError("Scoring needs a finite value for each probe set and array of the design.")
    values = context.arrange_values(expression.values)
    scored_values = values[:, : context.scored_count]
    floor = _determine_floor(builder, values, expression)
    builder.add_score("floored_fraction", np.array([expression.floored_fraction]), None)
    moments = groups.compute_moments(values)

    if design.kind == "spike-in":
        score_spike_in(builder, values, null_count, design, groups, floor)
    elif design.kind == "dilution":
        score_dilution(builder, scored_values, null_count, design, groups, floor)
    elif design.kind == "two-group":
        score_two_groups(builder, values, context.true_ratios, design, context.plan, floor)
    if design.kind != "replicates":
        _score_detection(builder)
        scored_moments = moments.truncate_columns(context.scored_count)
        _check_validity(builder, scored_values, scored_moments, context)

    score_replicates(builder, values, moments, groups, design.kind == "dilution")
    se = None if expression.se is None else context.arrange_values(expression.se)
    score_standard_errors(builder, se, moments, groups)
    if builder.store_curves:
        medians = interpolate_quantiles(np.sort(values, axis=0).T, 0.5)
        deviations = np.sort(values - medians, axis=1)
        quantiles = interpolate_quantiles(deviations, [0.05, 0.25, 0.5, 0.75, 0.95])
        builder.add_curve("relative_expression", quantiles=quantiles)


def _score_detection(builder: AssessmentBuilder) -> None:
    """Average the components that the design supports, which are the same for every method."""
    scores, resamples = builder.assessment.scores, builder.assessment.resamples
    ids = [id for id in _DETECTION_COMPONENTS if id in scores]
    if not ids:
        builder.omit_metrics(NO_DETECTION_COMPONENTS, "detection")
        return
    scores["detection"] = float(np.mean([scores[id] for id in ids]))
    builder.assessment.ideals["detection"] = 1.0
    if all(id in resamples for id in ids):
        resamples["detection"] = np.mean([resamples[id] for id in ids], axis=0)


def _check_validity(
    builder: AssessmentBuilder, values: Floats, moments: GroupMoments, context: _ScoringContext
) -> None:
    design, null_count = context.design, context.null_count
    recorder = ValidityRecorder(builder, context.plan)
    if design.kind != "dilution":
        check_false_alarms(recorder, moments.truncate_columns(null_count))
        check_changed_noise(recorder, moments, null_count)
    if design.kind == "two-group":
        control, treated = (values[list(side)].mean(axis=0) for side in design.comparisons[0])
        check_small_change_slope(recorder, treated - control, context.true_ratios)
    elif design.spikes:
        sd = 0.0 if moments.sizes.size else estimate_unreplicated_sd(values[:, null_count:], design)
        check_unchanged_noise(recorder, values, moments, null_count, sd)
    if context.true_variation:
        context.true_variation.run_checks(recorder, values)


def _determine_floor(builder: AssessmentBuilder, values: Floats, expression: Expression) -> float:
    """Return and note the floor that the method or the log transform applied; −inf if none."""
    if note := expression.describe_floor("the matrix"):
        builder.add_note(note)
    floor = _detect_floor(values)
    if expression.floored_fraction > _MAX_FLOORED_FRACTION:
        floor = max(floor, float(values.min()) + EPSILON)
        builder.add_note(NON_POSITIVE_VALUES_FLOORED(fraction=expression.floored_fraction))
    elif floor > -np.inf:
        builder.add_note(VALUES_ON_FLOOR(fraction=np.mean(values <= floor)))
    return floor


def _detect_floor(values: Floats) -> float:
    """Return the top of the narrowest low band that is far denser than the next band, or −inf.

    The bands are centred on the 0.5% quantile and have a positive width, so that neither a few
    lower values nor added jitter hides a floor.
    """
    ordered = np.sort(values, axis=None)
    bottom, top = interpolate_quantiles(ordered, [0.005, 0.995])
    for relative_width in _FLOOR_BAND_WIDTHS:
        width = EPSILON + relative_width * (top - bottom)
        band_count, next_count = np.diff(
            ordered.searchsorted(bottom + np.array([-1, 1, 2]) * width)
        )
        # A few probe sets can be similar by chance, and a single constant one is not a floor.
        min_probe_sets = 20 if relative_width else 1
        min_count = max(_MAX_FRACTION_AT_MINIMUM * values.size, len(values) * min_probe_sets)
        if band_count > max(min_count, _MIN_FLOOR_DENSITY_RATIO * next_count):
            return float(bottom + width)
    return -np.inf


@lru_cache(maxsize=1)
def _create_context(
    design: Design, probe_sets: tuple[str, ...], truth: Expression | None, seed: int, resamples: int
) -> _ScoringContext:
    nulls, changed = _partition_probe_sets(probe_sets, design)
    row_by_name = {name: row for row, name in enumerate(probe_sets)}
    scored_rows = np.array([row_by_name[name] for name in nulls + changed], dtype=np.int64)
    excluded_rows = np.setdiff1d(np.arange(len(probe_sets)), scored_rows, assume_unique=True)
    rows = np.concatenate([scored_rows, excluded_rows])
    names = [probe_sets[row] for row in rows.tolist()]
    if design.kind == "two-group":
        resampled, change_count = nulls + changed, len(changed)
        true_ratios = np.log2([design.fold_changes[name] for name in resampled])
    else:
        resampled, true_ratios = changed, np.empty(0)
        steps = np.diff(np.sort(design.concentrations, axis=0), axis=0)
        change_count = int(np.count_nonzero(steps))
    plan = ResamplingPlan(design.arrays, resampled, names, seed, resamples)
    true_variation = None
    if truth is not None and design.kind != "replicates":
        amounts = _align_true_amounts(truth, nulls + changed, design)
        true_variation = TrueVariation(amounts, len(nulls), design)
    return _ScoringContext(
        design=design,
        rows=rows,
        probe_sets=names,
        null_count=len(nulls),
        scored_count=len(scored_rows),
        true_ratios=true_ratios,
        change_count=change_count,
        plan=plan,
        groups=ReplicateGroups(design.groups, plan),
        true_variation=true_variation,
        unsupported_metrics=_find_unsupported_metrics(design, len(nulls), truth is not None),
    )


def _partition_probe_sets(
    probe_sets: tuple[str, ...], design: Design
) -> tuple[list[str], list[str]]:
    """Return the nulls and the changed probe sets."""
    excluded = set(design.excluded)
    if design.kind != "two-group":
        present = set(probe_sets)
        if missing := [name for name in design.spikes if name not in present]:
            raise InputError(f"The matrix has no row for the spikes {format_name_list(missing)}.")
        excluded.update(design.spikes)
        return [name for name in probe_sets if name not in excluded], list(design.spikes)
    listed = [name for name in probe_sets if name in design.fold_changes and name not in excluded]
    nulls = [name for name in listed if design.fold_changes[name] == 1]
    changed = [name for name in listed if design.fold_changes[name] != 1]
    if not nulls or not changed:
        raise InputError(
            f"The table of fold changes gives {len(changed)} of the matrix's probe sets a "
            f"change and {len(nulls)} a ratio of 1. Scoring needs some of each: check the "
            "table's names."
        )
    return nulls, changed


def _align_true_amounts(truth: Expression, names: list[str], design: Design) -> Floats:
    """Return arrays × ``names``. A probe set that ``truth`` lacks has the amount 0."""
    row_by_name = find_names(names, truth.probe_sets, "the simulation")
    columns = [column for column, name in enumerate(names) if name in row_by_name]
    arrays = match_names(design.arrays, truth.columns, "array", "the simulation")
    amounts = np.zeros((len(arrays), len(names)))
    rows = [row_by_name[names[column]] for column in columns]
    amounts[:, columns] = truth.as_linear().values[np.ix_(rows, arrays)].T
    return amounts


def _find_unsupported_metrics(
    design: Design, null_count: int, has_truth: bool
) -> dict[str, Diagnostic]:
    """Return, by metric id, the first requirement that ``design`` does not meet."""
    is_spike_in = design.kind == "spike-in"
    sizes = [len(first) + len(second) for first, second in design.comparisons]
    is_unmet = {
        "replicates": len(set(design.groups)) == len(design.groups),
        "nulls": not null_count,
        "pairs": is_spike_in and not len(design.pairs),
        "two-fold pairs": not len(design.twofold_pairs),
        "core pairs": is_spike_in and not design.get_core_pair_mask().any(),
        "comparisons": not sizes,
        "replicated comparisons": max(sizes, default=0) <= 2,
        "controls": design.kind == "dilution" and not design.spikes,
        "true amounts": not has_truth,
    }
    return {
        metric.id: UNMET_REQUIREMENTS[unmet[0]]
        for metric in get_matrix_metrics(design.kind)
        if (unmet := [need for need in metric.needs if is_unmet[need]])
    }
