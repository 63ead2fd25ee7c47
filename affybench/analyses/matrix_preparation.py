"""Clip and transform the values of a matrix, filter its genes, and detect outlier arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
lazy from scipy.optimize import minimize_scalar
lazy from scipy.special import boxcox

from affybench.formats.tables.incomplete_matrices import IncompleteMatrix
from affybench.formats.tables.scale_detection import TO_LOG2
from affybench.formats.tables.value_checks import MAX_LOG_VALUE
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.model.types import Bools, Floats
from affybench.numerics.logarithms import compute_generalised_log
from affybench.options.tables import FilterOptions, TransformOptions
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.parallel import split_range

_BLOCK_CELLS = 1 << 18
# A transform's parameter is fitted to an evenly spaced sample of at most this many genes.
_MAX_FITTED_GENES = 2000

VALUES_BELOW_DOMAIN = DiagnosticType(
    "values_below_domain",
    Severity.WARNING,
    "{count:,} values are below the domain of {transform}, and were set to missing.",
    "Set {@floor} to retain them.",
)
LIMITS_OUTSIDE_VALUES = DiagnosticType(
    "limits_outside_values",
    Severity.ERROR,
    "{@floor} and {@ceiling} must be in the units of {source}, whose {scale} values range from "
    "{low:.4g} to {high:.4g}.",
)
ALL_GENES_FILTERED = DiagnosticType(
    "all_genes_filtered",
    Severity.ERROR,
    "the filters removed every gene ({counts}).",
    "Relax them. For log ratios, set {no_routine} and only the filters that apply.",
)


def _clip_values(values: Floats, options: TransformOptions) -> Floats:
    return np.clip(values, options.floor, options.ceiling)


def _convert_to_linear(values: Floats, scale: str, options: TransformOptions) -> Floats:
    values = _clip_values(values, options)
    linear = values if scale == "linear" else np.exp2(values * TO_LOG2[scale])
    return linear * options.multiply + options.shift


def _add_routine_limits(filters: FilterOptions) -> FilterOptions:
    """Return a copy with the routine limits in place of those that are None."""
    return replace(
        filters,
        max_missing=0.2 if filters.max_missing is None else filters.max_missing,
        min_mean=7 if filters.min_mean is None else filters.min_mean,
        min_sd=0.4 if filters.min_sd is None else filters.min_sd,
    )


@dataclass(frozen=True, eq=False)
class PreparedMatrix:
    # Retained genes × arrays.
    values: Floats
    kept: Bools
    # The number of genes that each filter removed.
    removed: dict[str, int]
    parameter: float | None
    correlations: Floats
    flagged: Bools


def prepare_matrix(
    matrix: IncompleteMatrix,
    options: TransformOptions,
    filters: FilterOptions,
    present_fractions: Floats | None = None,
) -> PreparedMatrix:
    """Transform and filter ``matrix``. ``present_fractions`` are of P calls, by gene."""
    raw, parameter = matrix.table.to_numpy(), options.parameter
    filters = _add_routine_limits(filters) if filters.routine else filters
    _check_range(matrix, options)
    if options.transform in ("box-cox", "glog") and parameter is None:
        parameter = _fit_transform_parameter(
            _convert_to_linear(raw, matrix.scale, options), options.transform
        )
    # Values that are already on the target scale skip the round trip, and its rounding.
    is_on_target_scale = (options.transform, options.multiply, options.shift) == (
        matrix.scale,
        1,
        0,
    )
    values, correlations = np.empty(raw.shape), CorrelationAccumulator(raw.shape[1])
    mean, sd, linear_mean, linear_sd = np.empty((4, len(raw)))
    undefined_count = 0
    for rows in split_range(len(raw), 1 + _BLOCK_CELLS // raw.shape[1]):
        linear = _convert_to_linear(raw[rows], matrix.scale, options)
        result = _apply_transform(linear, options.transform, parameter)
        values[rows] = _clip_values(raw[rows], options) if is_on_target_scale else result
        undefined_count += int((np.isnan(values[rows]) & ~np.isnan(linear)).sum())
        logs = (
            values[rows]
            if options.transform in ("log2", "glog")
            else _apply_transform(linear, "log2")
        )
        correlations.add(logs)
        mean[rows], sd[rows] = _compute_row_moments(logs)
        if filters.min_cv:
            linear_mean[rows], linear_sd[rows] = _compute_row_moments(linear)
    if undefined_count:
        emit_diagnostic(VALUES_BELOW_DOMAIN(count=undefined_count, transform=options.transform))

    is_retained, removed = np.ones(len(raw), bool), {}

    def apply_filter(reason: str, passes: Bools) -> None:
        removed[reason] = int((is_retained & ~passes).sum())
        is_retained[~passes] = False

    if filters.max_missing is not None:
        missing = np.isnan(values).mean(axis=1)
        apply_filter(f"over {100 * filters.max_missing:g}% missing", missing <= filters.max_missing)
    if present_fractions is not None:
        min_present = 0.25 if filters.min_present is None else filters.min_present
        apply_filter(
            f"present on under {100 * min_present:g}% of arrays", present_fractions >= min_present
        )
    if filters.min_mean is not None:
        apply_filter(f"mean under {filters.min_mean:g}", mean >= filters.min_mean)
    if filters.min_sd:
        apply_filter(f"SD under {filters.min_sd:g}", sd >= filters.min_sd)
    if filters.min_cv:
        varies = (linear_mean > 0) & (linear_sd >= filters.min_cv * linear_mean)
        apply_filter(f"CV under {filters.min_cv:g}", varies)
    if filters.top:
        ranks = np.argsort(
            np.where(is_retained, -np.nan_to_num(sd), np.inf), kind="stable"
        ).argsort()
        apply_filter(f"outside the top {filters.top:,} by SD", ranks < filters.top)
    if not is_retained.any():
        counts = ", ".join(f"{count:,} for {reason}" for reason, count in removed.items())
        raise InputError(
            ALL_GENES_FILTERED(counts=counts, no_routine=format_option("routine", False))
        )
    pearson = correlations.compute_matrix()
    values = values if is_retained.all() else values[is_retained]
    return PreparedMatrix(
        values, is_retained, removed, parameter, pearson, find_outlier_arrays(pearson)
    )


def _check_range(matrix: IncompleteMatrix, options: TransformOptions) -> None:
    low, high = np.nanmin(matrix.table.to_numpy()), np.nanmax(matrix.table.to_numpy())
    # For log values, a ceiling above MAX_LOG_VALUE must be in linear units.
    highest = np.inf if matrix.scale == "linear" else MAX_LOG_VALUE
    is_floor_invalid = options.floor is not None and not options.floor < high
    is_ceiling_invalid = options.ceiling is not None and not low < options.ceiling <= highest
    if is_floor_invalid or is_ceiling_invalid:
        raise InputError(
            LIMITS_OUTSIDE_VALUES(source=matrix.source_name, scale=matrix.scale, low=low, high=high)
        )
    if _convert_to_linear(np.array([high]), matrix.scale, options)[0] <= 0:
        raise InputError(
            f"no value of {matrix.source_name} is positive after clipping and shifting. "
            f"Increase {format_option('shift')} or {format_option('ceiling')}."
        )


def _apply_transform(values: Floats, name: str, parameter: float | None = None) -> Floats:
    """Apply the transform ``name`` to linear values. The result is NaN where it is undefined."""
    if name == "glog" and parameter is not None:
        if parameter <= 0:
            raise InputError(
                f"glog's {format_option('parameter')} must be positive, not {parameter}."
            )
        return compute_generalised_log(values, parameter)
    positive = np.where(values > 0, values, np.nan)
    if name == "box-cox" and parameter is not None:
        return _apply_box_cox(positive, parameter)[0]
    if parameter is not None:
        raise InputError(f"{format_option('parameter')} is for box-cox and glog, not {name}.")
    if name == "sqrt":
        return np.sqrt(np.where(values >= 0, values, np.nan))
    logs = {"log2": np.log2, "log10": np.log10, "ln": np.log}
    return logs[name](positive) if name in logs else values


def _fit_transform_parameter(values: Floats, name: str) -> float:
    """Fit the Box-Cox power, or the constant of the generalised log, to linear values."""
    if name == "box-cox":
        return _maximise_likelihood(np.where(values > 0, values, np.nan), (-2, 2), _apply_box_cox)
    log_max = np.log(np.nanmax(values))
    return float(np.exp(_maximise_likelihood(values, (log_max - 16, log_max), _apply_glog)))


def _apply_box_cox(values: Floats, power: float) -> tuple[Floats, Floats]:
    return np.asarray(boxcox(values, power), float), (power - 1) * np.log(values)


def _apply_glog(values: Floats, log_constant: float) -> tuple[Floats, Floats]:
    constant = np.exp(log_constant)
    return compute_generalised_log(values, constant), -np.log(np.hypot(values, constant))


def _maximise_likelihood(
    values: Floats,
    bounds: tuple[float, float],
    family: Callable[[Floats, float], tuple[Floats, Floats]],
) -> float:
    """Return the maximum-likelihood parameter, for Gaussian genes with a common variance.

    ``family`` gives the transformed values and the logs of its derivative. Box and Cox (1964),
    Journal of the Royal Statistical Society B 26:211.
    """
    varying = np.flatnonzero(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
    if not len(varying):
        raise InputError(
            f"no gene varies between arrays, so the transform cannot be fitted. "
            f"Set {format_option('parameter')}."
        )
    sample = values[varying[:: 1 + len(varying) // _MAX_FITTED_GENES]]

    def compute_cost(parameter: float) -> float:
        result, log_derivatives = family(sample, parameter)
        residuals = result - np.nanmean(result, axis=1, keepdims=True)
        return float(np.log(np.nanmean(residuals**2)) / 2 - np.nanmean(log_derivatives))

    return float(minimize_scalar(compute_cost, bounds=bounds, method="bounded").x)


def _compute_row_moments(values: Floats) -> tuple[Floats, Floats]:
    """Return each gene's mean and SD, or NaN if it has too few values."""
    table = pd.DataFrame(values, copy=False)
    return table.mean(axis=1).to_numpy(), table.std(axis=1).to_numpy()


class CorrelationAccumulator:
    """Accumulates pairwise-complete Pearson correlations of arrays over blocks of genes."""

    def __init__(self, array_count: int) -> None:
        # Element (i, j) sums over the genes observed on arrays i and j, using the values of i.
        self._counts, self._sums, self._squares, self._products = np.zeros(
            (4, array_count, array_count)
        )

    def add(self, block: Floats) -> None:
        is_missing = np.isnan(block)
        values = np.where(is_missing, 0.0, block)
        # With no missing value, broadcasting one column saves three matrix products.
        observed = (~is_missing if is_missing.any() else ~is_missing[:, :1]).astype(float)
        self._counts += observed.T @ observed
        self._sums += values.T @ observed
        self._squares += (values**2).T @ observed
        self._products += values.T @ values

    def compute_matrix(self) -> Floats:
        """Return the correlations. Those of a constant array are 0, so that it is flagged."""
        variance = self._counts * self._squares - self._sums**2
        variance[variance <= 1e-12 * self._counts * self._squares] = np.nan
        covariance = self._counts * self._products - self._sums * self._sums.T
        return np.clip(np.nan_to_num(covariance / np.sqrt(variance * variance.T)), -1, 1)


def find_outlier_arrays(correlations: Floats) -> Bools:
    """Mark the arrays whose distance from the others, 1 − r, is an outlier.

    Either the distance to the closest array is an outlier, or the median distance is and no
    array is close. A small group of good replicates is therefore not flagged.
    """
    count = len(correlations)
    if count < 3:
        return np.zeros(count, bool)
    distances = 1 - correlations[~np.eye(count, dtype=bool)].reshape(count, -1)
    closest, median_distances = distances.min(axis=1), np.median(distances, axis=1)
    isolated = _is_outlier(median_distances, 1.25) & (closest > np.quantile(closest, 0.75))
    return np.asarray(_is_outlier(closest, 2) | isolated)


def _is_outlier(distances: Floats, factor: float) -> Bools:
    """Mark distances over ``factor`` times the median, and over four robust SDs above it."""
    median = np.median(distances)
    robust_sd = 1.4826 * np.median(np.abs(distances - median))
    return np.asarray(distances > max(factor * median, median + 4 * robust_sd, 1e-3))
