"""dChip's summary: the multiplicative model of Li and Wong, with its three kinds of outlier."""

import numpy as np

from affybench.model.types import Bools, Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median, select_rank
from affybench.runtime.jit import kernel
from affybench.steps.contract import LINEAR, Axis, ProbeSets, Summary, step

# An array or probe is an outlier if its residual SD exceeds this factor times the median SD. A
# single value is one if its residual exceeds the factor times this quantile of absolute residuals.
_OUTLIER_FACTOR = 3.0
_RESIDUAL_QUANTILE = 0.9
# An array or probe with a larger fraction of the sum of squared effects is an outlier.
_MAX_LEVERAGE = 0.8
# An array or probe with a larger fraction of large residuals gets no single outliers.
_MAX_SINGLE_FRACTION = 0.14
_TOLERANCE = 1e-6
_MAX_SWEEPS = 50
_MAX_OUTLIER_ITERATIONS = 17
# Residuals below this, relative to the data, are rounding error and never outliers.
_ROUNDING_ERROR = 1e-10
_REORDER_SUMS = {"reassoc", "contract"}


@step(
    "summary",
    "li-wong",
    takes=LINEAR,
    axes={
        "array_outliers": (Axis.PROBE_SET, Axis.ARRAY),
        "probe_outliers": (Axis.PROBE,),
        "single_outliers": (Axis.PROBE, Axis.ARRAY),
    },
    extra_tables=3.2,
)
def summarise_li_wong(block: ProbeSets, *, remove_outliers: bool = True) -> Summary:
    """Fit y = θ φ by least squares, with θ for each array, φ for each probe and mean φ² = 1.

    Iteratively, single outliers are replaced by their fitted values, outlying arrays are excluded
    from φ, and outlying probes from θ. The standard error of θ is its array's residual SD over the
    square root of the number of probes, or NaN for a set of one probe. Li and Wong (2001), PNAS
    98:31. The thresholds, and the order of the checks, are those of affy.
    """
    by_probe = np.ascontiguousarray(block.pm.T)
    theta, se = np.empty((2, len(block), len(block.pm)))
    outliers = {
        "array_outliers": np.zeros(theta.shape, dtype=bool),
        "probe_outliers": np.zeros(len(by_probe), dtype=bool),
        "single_outliers": np.zeros(by_probe.shape, dtype=bool),
    }
    max_iter = _MAX_OUTLIER_ITERATIONS if remove_outliers else 0
    _fit_sets(by_probe, block.offsets, max_iter, theta, se, *outliers.values())
    return Summary(theta, se, outliers if remove_outliers else {})


@kernel
def _fit_sets(
    by_probe: Floats,
    offsets: Ints,
    max_iter: int,
    theta: Floats,
    se: Floats,
    array_flags: Bools,
    probe_flags: Bools,
    single_flags: Bools,
) -> None:
    for s in range(len(theta)):
        rows = slice(offsets[s], offsets[s + 1])
        _fit_set(
            by_probe[rows],
            max_iter,
            theta[s],
            se[s],
            array_flags[s],
            probe_flags[rows],
            single_flags[rows],
        )


@kernel
def _fit_set(
    observed: Floats,
    max_iter: int,
    theta: Floats,
    se: Floats,
    array_flags: Bools,
    probe_flags: Bools,
    single_flags: Bools,
) -> None:
    """Fit ``observed``, probes × arrays, and set the flags of the three kinds of outlier.

    The model is refitted only after the flag of an array or a probe changes. The search ends when
    the last check of each kind changed nothing, when a fit does not converge, or when fewer than
    three arrays or probes remain.
    """
    y, residuals, detected = observed.copy(), observed.copy(), single_flags.copy()
    phi, probe_sd = np.empty(len(y)), np.empty(len(y))
    scratch = np.empty(y.size)
    min_limit = 0.0
    for value in y.ravel():
        min_limit = max(min_limit, _ROUNDING_ERROR * abs(value))

    converged = _fit_effects(y, array_flags, probe_flags, theta, phi, residuals, scratch)
    arrays_changed = probes_changed = True
    for iteration in range(max_iter if len(y) > 1 else 0):
        singles_changed = _flag_singles(
            residuals, array_flags, probe_flags, min_limit, single_flags, detected, scratch
        )
        if not converged or not (singles_changed or arrays_changed or probes_changed):
            break

        _compute_array_sds(residuals, probe_flags, se)
        arrays_changed = _flag_effects(theta, se, min_limit, -np.inf, array_flags, scratch)
        singles_changed = _impute_singles(
            observed, theta, phi, array_flags, probe_flags, False, single_flags, detected, y
        )
        if _count_inliers(array_flags) < 3 or iteration + 1 == max_iter:
            break
        if not (singles_changed or arrays_changed or probes_changed):
            break
        if arrays_changed:
            converged = _fit_effects(y, array_flags, probe_flags, theta, phi, residuals, scratch)

        _compute_probe_sds(residuals, array_flags, probe_sd)
        probes_changed = _flag_effects(phi, probe_sd, min_limit, 0.0, probe_flags, scratch)
        singles_changed = _impute_singles(
            observed, theta, phi, array_flags, probe_flags, True, single_flags, detected, y
        )
        if _count_inliers(probe_flags) < 3 or not converged:
            break
        if not (singles_changed or arrays_changed or probes_changed):
            break
        if probes_changed:
            converged = _fit_effects(y, array_flags, probe_flags, theta, phi, residuals, scratch)

    # If fewer than two probes are inliers, estimate the error from all of them.
    excluded = probe_flags if _count_inliers(probe_flags) > 1 else np.zeros(len(y), np.bool_)
    _compute_array_sds(residuals, excluded, se)
    root_count = _count_inliers(excluded) ** 0.5
    for i in range(len(se)):
        se[i] = se[i] / root_count if len(y) > 1 else np.nan


@kernel
def _count_inliers(outliers: Bools) -> int:
    count = 0
    for outlier in outliers:
        count += not outlier
    return count


@kernel(fastmath=_REORDER_SUMS)
def _fit_effects(
    y: Floats,
    array_flags: Bools,
    probe_flags: Bools,
    theta: Floats,
    phi: Floats,
    residuals: Floats,
    weights: Floats,
) -> bool:
    """Fit θ and φ by alternating least squares from the probes' means. Return True if converged."""
    probe_count, array_count = y.shape
    inlier_count = _count_inliers(probe_flags)
    for i in range(array_count):
        weights[i] = 1.0
    sweep_count = 0
    while True:
        squares = 0.0
        for j in range(probe_count):
            total = 0.0
            for i in range(array_count):
                total += y[j, i] * weights[i]
            phi[j] = total
            squares += 0.0 if probe_flags[j] else total * total
        scale = (inlier_count / squares) ** 0.5 if squares > 0 else 0.0
        for i in range(array_count):
            theta[i] = 0.0
        for j in range(probe_count):
            phi[j] = phi[j] * scale if scale else 1.0
            coefficient = 0.0 if probe_flags[j] else phi[j] / inlier_count
            for i in range(array_count):
                theta[i] += coefficient * y[j, i]
        changed_count = 0
        for i in range(array_count):
            weight = 0.0 if array_flags[i] else theta[i]
            changed_count += abs(weight - weights[i]) > _TOLERANCE
            weights[i] = weight
        if sweep_count == _MAX_SWEEPS or (sweep_count > 1 and not changed_count):
            break
        sweep_count += 1

    negative_count = 0
    for j in range(probe_count):
        negative_count += phi[j] < 0 and not probe_flags[j]
    sign = -1.0 if 2 * negative_count > inlier_count else 1.0
    for i in range(array_count):
        theta[i] *= sign
    for j in range(probe_count):
        phi[j] = effect = sign * phi[j]
        for i in range(array_count):
            residuals[j, i] = y[j, i] - theta[i] * effect
    return sweep_count < _MAX_SWEEPS


@kernel
def _compute_array_sds(residuals: Floats, probe_flags: Bools, sds: Floats) -> None:
    for i in range(len(sds)):
        sds[i] = 0.0
    for j in range(len(probe_flags)):
        if not probe_flags[j]:
            for i in range(len(sds)):
                sds[i] += residuals[j, i] * residuals[j, i]
    degrees_of_freedom = _count_inliers(probe_flags) - 1
    for i in range(len(sds)):
        sds[i] = np.sqrt(sds[i] / degrees_of_freedom)


@kernel(fastmath=_REORDER_SUMS)
def _compute_probe_sds(residuals: Floats, array_flags: Bools, sds: Floats) -> None:
    degrees_of_freedom = _count_inliers(array_flags) - 1
    for j in range(len(sds)):
        total = 0.0
        for i in range(len(array_flags)):
            total += (not array_flags[i]) * residuals[j, i] * residuals[j, i]
        sds[j] = np.sqrt(total / degrees_of_freedom)


@kernel
def _flag_effects(
    effects: Floats,
    sds: Floats,
    min_limit: float,
    min_effect: float,
    outliers: Bools,
    scratch: Floats,
) -> bool:
    """Flag a large SD, high leverage or an effect under ``min_effect``. Return True on a change."""
    squares = 0.0
    for k in range(len(effects)):
        squares += effects[k] * effects[k]
        scratch[k] = sds[k]
    limit = max(_OUTLIER_FACTOR * compute_prefix_median(scratch, len(sds)), min_limit)
    changed = False
    for k in range(len(effects)):
        is_dominant = effects[k] * effects[k] > _MAX_LEVERAGE * squares and len(effects) > 1
        is_outlier = sds[k] > limit or is_dominant or effects[k] < min_effect
        changed |= is_outlier != outliers[k]
        outliers[k] = is_outlier
    return changed


@kernel
def _flag_singles(
    residuals: Floats,
    array_flags: Bools,
    probe_flags: Bools,
    min_limit: float,
    single_flags: Bools,
    detected: Bools,
    scratch: Floats,
) -> bool:
    """Store isolated large residuals in ``single_flags`` and ``detected``.

    Return True if ``detected`` changed.
    """
    probe_count, array_count = residuals.shape
    limit = max(_OUTLIER_FACTOR * _compute_residual_quantile(residuals.ravel(), scratch), min_limit)
    for i in range(array_count):
        scratch[i] = 0.0
    for j in range(probe_count):
        for i in range(array_count):
            scratch[i] += residuals[j, i] > limit
    max_per_array = _MAX_SINGLE_FRACTION * _count_inliers(probe_flags)
    max_per_probe = _MAX_SINGLE_FRACTION * _count_inliers(array_flags)
    changed_count = 0
    for j in range(probe_count):
        count = 0
        for i in range(array_count):
            is_single = (residuals[j, i] > limit) & (scratch[i] <= max_per_array)
            single_flags[j, i] = is_single
            count += is_single
        for i in range(array_count):
            is_single = single_flags[j, i] & (count <= max_per_probe)
            changed_count += is_single != detected[j, i]
            single_flags[j, i] = detected[j, i] = is_single
    return changed_count > 0


@kernel
def _compute_residual_quantile(residuals: Floats, scratch: Floats) -> float:
    count = len(residuals)
    for k in range(count):
        scratch[k] = abs(residuals[k])
    position = _RESIDUAL_QUANTILE * (count - 1)
    below = int(position)
    lower, upper = select_rank(scratch, count, below), np.inf
    for k in range(below + 1, count):
        upper = min(upper, scratch[k])
    return lower + (position - below) * (upper - lower)


@kernel
def _impute_singles(
    observed: Floats,
    theta: Floats,
    phi: Floats,
    array_flags: Bools,
    probe_flags: Bools,
    check_probes: bool,
    single_flags: Bools,
    detected: Bools,
    y: Floats,
) -> bool:
    """Fill ``y`` with ``observed``, replacing single outliers by their fitted values.

    Flags in outlying arrays, and with ``check_probes`` in outlying probes, are cleared instead.
    Return True if the flags then differ from ``detected``.
    """
    cleared_count = 0
    for j in range(len(phi)):
        is_included, effect = not (check_probes and probe_flags[j]), phi[j]
        for i in range(len(theta)):
            is_single = single_flags[j, i] & is_included & (not array_flags[i])
            single_flags[j, i] = is_single
            cleared_count += is_single != detected[j, i]
            y[j, i] = theta[i] * effect if is_single else observed[j, i]
    return cleared_count > 0
