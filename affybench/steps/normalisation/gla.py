"""GLA's generalised log and lowess normalisation.

Zhou and Rocke (2005), Bioinformatics 21:3983; Durbin and Rocke (2003), Bioinformatics 19:1360.
"""

from typing import Annotated, Literal

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Floats, Ints
from affybench.numerics.logarithms import compute_generalised_log
from affybench.numerics.order_statistics import compute_average_ranks
from affybench.numerics.smoothing import Curve, fit_lowess
from affybench.runtime.parallel import split_range
from affybench.steps.contract import (
    LINEAR,
    Axis,
    Between,
    Fit,
    Learned,
    Need,
    OneArray,
    Scale,
    Study,
    step,
)
from affybench.steps.step_data import sum_vectors

NO_MAXIMUM = DiagnosticType(
    "glog_no_maximum",
    Severity.ERROR,
    "the likelihood of α and λ has no maximum, because the noise does not grow with the intensity.",
)
NO_RESIDUAL_VARIANCE = DiagnosticType(
    "glog_no_residual_variance",
    Severity.ERROR,
    "α and λ cannot be estimated, because the arrays or replicates have no residual variance.",
)

_BLOCK_VALUES = 1 << 15
# A fit to about this many probes initialises the fit to all of them.
_SAMPLE_SIZE = 4000
_MAX_ITERATIONS = 1000
# The smallest improvement in log-likelihood per observation that continues the search.
_TOLERANCE = 1e-13
_MIN_KNEE = 1e-3


def _get_needs(*, effects: str, **_: object) -> Need:
    return Need.REPLICATES if effects == "probe-by-group" else Need.NOTHING


def _apply_glog(array: OneArray, learned: Learned) -> None:
    array.pm[:] = compute_generalised_log(array.pm - learned["alpha"], float(learned["knee"]))


@step(
    "transform",
    "glog",
    takes=LINEAR,
    gives=Scale.LOG2,
    needs=_get_needs,
    min_arrays=2,
    uses_up_mm=True,
    apply=_apply_glog,
    freezes=lambda *, alpha, **_: alpha == "common",
    axes={"array_alpha": (Axis.ARRAY,)},
    holds=lambda count: 3 * _SAMPLE_SIZE * count,
)
def fit_glog(
    study: Study,
    *,
    effects: Literal["probe", "probe-by-group"] = "probe",
    alpha: Literal["common", "per-array"] = "common",
) -> Fit:
    """Take log2((z + √(z² + λ)) / 2) of z = PM − α, which is log2 z at high intensity.

    α and λ maximise the likelihood, Jacobian included, of a model with a constant for each
    array and an effect for each probe, or for each probe in each group of replicates.
    """
    array_count = len(study)
    group_indices = np.zeros(array_count, dtype=np.int64)
    if effects == "probe-by-group" and study.replicates:
        group_indices = study.replicates.group_of
    alpha_indices = (
        np.arange(array_count) if alpha == "per-array" else np.zeros(array_count, dtype=np.int64)
    )

    stride = max(study.pm.shape[1] // _SAMPLE_SIZE, 1)
    sample = np.array(list(study.by_array(lambda array: array.pm[::stride].copy())))
    low, median = np.quantile(sample, [0.01, 0.5])
    scale = max(median - low, 1.0) / 2
    parameters = np.r_[np.full(alpha_indices[-1] + 1, low), scale]
    inverse_hessian = np.diag(np.r_[array_count / np.bincount(alpha_indices), 1.0]) * scale**2
    for probes in (Study(study.chip, sample), study):
        parameters, inverse_hessian = _maximise_likelihood(
            probes, group_indices, alpha_indices, parameters, inverse_hessian
        )

    alphas, knee = parameters[alpha_indices], np.array(_get_knee(parameters))
    extras = {
        "alpha": np.asarray(alphas.mean()),
        "lambda": np.asarray(round(parameters[-1] ** 2, 6)),
    }
    if alpha == "per-array":
        return Fit({"knee": knee}, {"alpha": alphas}, extras | {"array_alpha": alphas})
    return Fit({"knee": knee, "alpha": np.array(parameters[0])}, extras=extras)


def _smooth_by_rank(pm: Floats, learned: Learned, span: float) -> Curve:
    return fit_lowess(learned["ranks"], pm.take(learned["order"]), span=span)


def _apply_rank_lowess(array: OneArray, learned: Learned, *, span: float) -> None:
    # The fit holds the smooths of its own arrays. Those of new arrays are computed here.
    smooth = (
        learned["smooth"] if "smooth" in learned else _smooth_by_rank(array.pm, learned, span).y
    )
    shift = np.interp(learned["ranks"], learned["anchors"], learned["mean_smooth"] - smooth)
    array.pm[learned["order"]] += shift


@step(
    "normalise",
    "rank-lowess",
    takes=(Scale.LOG2,),
    uses_up_mm=True,
    first=lambda array: {"pm": array.pm},
    apply=_apply_rank_lowess,
    freezes=True,
)
def fit_rank_lowess(study: Study, *, span: Annotated[float, Between(0.01, 1)] = 0.1) -> Fit:
    """Smooth each array against the probes' rank by mean; replace its smooth by the mean smooth."""
    # Rounded, so that the order of summation over arrays does not break ties.
    ranks = compute_average_ranks((study.totals["pm"] / len(study)).round(9))
    order = np.argsort(ranks)
    ranking: Learned = {"order": order, "ranks": ranks[order]}
    curves = list(study.by_array(lambda array: _smooth_by_rank(array.pm, ranking, span)))
    smooths = np.array([curve.y for curve in curves])
    # Every smooth has the same anchors, as they depend on the ranks alone.
    mean_smooth = {"anchors": curves[0].x, "mean_smooth": smooths.mean(axis=0)}
    return Fit(ranking | mean_smooth, {"smooth": smooths})


def _get_knee(parameters: Floats) -> float:
    """Return √λ. Its parameter has either sign, so the common case λ = 0 is not a boundary."""
    return float(np.hypot(parameters[-1], _MIN_KNEE))


def _maximise_likelihood(
    study: Study,
    group_indices: Ints,
    alpha_indices: Ints,
    parameters: Floats,
    inverse_hessian: Floats,
) -> tuple[Floats, Floats]:
    """Run BFGS from ``parameters`` (the αs and ±√λ) and ``inverse_hessian``, and return both."""
    # Beyond this limit, the transform is not logarithmic for any probe.
    limit = max(study.by_array(lambda array: max(array.pm.max(), -array.pm.min())))
    value, gradient = _compute_deviance(study, group_indices, alpha_indices, parameters)
    for _ in range(_MAX_ITERATIONS):
        increment = -inverse_hessian @ gradient
        increment /= max(np.abs(increment).max() / np.abs(parameters).max(), 1.0)
        while -gradient @ increment > _TOLERANCE:
            trial = _compute_deviance(study, group_indices, alpha_indices, parameters + increment)
            if trial[0] < value:
                break
            increment /= 2
        else:
            return parameters, inverse_hessian
        gradient_change = trial[1] - gradient
        if (curvature := gradient_change @ increment) > 0:
            projection = np.eye(len(parameters)) - np.outer(increment, gradient_change) / curvature
            inverse_hessian = (
                projection @ inverse_hessian @ projection.T
                + np.outer(increment, increment) / curvature
            )
        else:
            inverse_hessian = 2 * inverse_hessian
        parameters, (value, gradient) = parameters + increment, trial
        if np.abs(parameters).max() > limit:
            break
    raise Unsupported(NO_MAXIMUM())


def _compute_deviance(
    study: Study, group_indices: Ints, alpha_indices: Ints, parameters: Floats
) -> tuple[float, Floats]:
    """Return the negative profile log-likelihood per observation, and its gradient.

    With u = z / √λ, the transform is asinh u plus a constant, and its Jacobian is slope / √λ.
    """
    alphas, knee = parameters[alpha_indices, None], _get_knee(parameters)
    membership = np.equal.outer(np.arange(group_indices.max() + 1), group_indices)
    group_weights = membership / membership.sum(axis=1, keepdims=True)

    def sum_block(pm: Floats) -> Floats:
        u = (pm - alphas) / knee
        slope = 1 / np.sqrt(1 + u * u)
        u_slope = u * slope
        residual = np.arcsinh(u)
        residual -= (group_weights @ residual)[group_indices]
        sums = [term.sum(axis=1) for term in (residual, slope, u_slope, np.log(slope))]
        pairs = (
            (residual, residual),
            (residual, slope),
            (residual, u_slope),
            (slope, slope),
            (slope, u_slope),
        )
        return np.array(sums + [np.vecdot(*pair) for pair in pairs])

    array_count, probe_count = study.pm.shape
    blocks = split_range(probe_count, max(_BLOCK_VALUES // array_count, 1))
    means = sum_vectors(study.by_cells(sum_block, blocks)) / probe_count
    residual, log_slope = means[0], means[3]
    # Centring each array's products fits its constant.
    squares, residual_slope, residual_u_slope = means[4:7] - residual * means[:3]
    slope_squared, slope_u_slope = means[7:]
    variance = squares.mean()
    if not variance > 1e-20:
        raise Unsupported(NO_RESIDUAL_VARIANCE())
    alpha_gradient = -(residual_slope / variance + slope_u_slope) / (knee * array_count)
    knee_gradient = (
        (slope_squared.mean() - residual_u_slope.mean() / variance) * parameters[-1] / knee**2
    )
    value = np.log(variance) / 2 + np.log(knee) - log_slope.mean()
    return float(value), np.r_[np.bincount(alpha_indices, alpha_gradient), knee_gradient]
