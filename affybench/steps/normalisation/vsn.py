"""VSN: calibration and variance stabilisation in one fit."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
lazy from scipy.optimize import fmin_l_bfgs_b

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Bools, Floats
from affybench.runtime.jit import kernel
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

TOO_FEW_CELLS = DiagnosticType(
    "too_few_unclipped_cells",
    Severity.ERROR,
    "at least {minimum} cells must be strictly between the minimum and maximum intensity on "
    "every array, and there are {count}.",
)
IDENTICAL_ARRAYS = DiagnosticType(
    "identical_arrays",
    Severity.ERROR,
    "the arrays are identical, so their noise cannot be estimated.",
)

_MIN_CELLS = 50
_SAMPLE_SIZE = 30_000
_STRATUM_COUNT = 5
_BLOCK_VALUES = 1 << 15
_ROUNDS = 7


def _get_needs(*, cells: str, **_: object) -> Need:
    return Need.MM_IF_ANY | Need.OTHER_CELLS if cells == "all" else Need.NOTHING


def _apply_vsn(array: OneArray, learned: Learned) -> None:
    for row in array.planes():
        stabilised = np.arcsinh(np.exp(learned["log_scale"]) * (row - learned["offset"]))
        row[:] = (stabilised - learned["mean_log_scale"]) / np.log(2) - 1


@step(
    "normalise",
    "vsn",
    takes=LINEAR,
    gives=Scale.LOG2,
    needs=_get_needs,
    min_arrays=2,
    axes=dict.fromkeys(["vsn_offset", "vsn_scale"], (Axis.ARRAY,)),
    apply=_apply_vsn,
    derives=2 * _SAMPLE_SIZE,
)
def fit_vsn(
    study: Study,
    *,
    cells: Literal["all", "pm"] = "all",
    keep: Annotated[float, Between(0.5, 1)] = 0.9,
    sample: Annotated[int, Between(1000)] = _SAMPLE_SIZE,
    common: Literal["fitted", "fixed"] = "fitted",
) -> Fit:
    """Fit each array's offset and scale, so that after arsinh the arrays agree most closely.

    The likelihood is maximised over the fraction ``keep`` of cells with the smallest variance,
    among about ``sample`` evenly spaced ones. High intensities are mapped to the log2 scale.

    The likelihood is nearly flat in the offset and scale that are ``common`` to all arrays. "fixed"
    holds them at 0 and e, where Bioconductor's search starts and usually stops. Huber et al.
    (2002), Bioinformatics 18:S96.
    """
    sampled, order = _sample_cells(study, sample, cells == "all")
    offset, log_scale = _fit_calibration(sampled, keep, common == "fixed")[:, np.argsort(order)]
    return Fit(
        {"mean_log_scale": np.array(log_scale.mean())},
        {"offset": offset, "log_scale": log_scale},
        {"vsn_offset": offset, "vsn_scale": np.exp(log_scale)},
    )


def _sample_cells(study: Study, count: int, all_cells: bool) -> tuple[Study, list[int]]:
    """Return about ``count`` evenly spaced cells, excluding any at an array's minimum or maximum.

    Rounding affects the last step of the search, so the arrays are sorted by mean. Their order is
    also returned.
    """
    sizes = [table.shape[1] for table in study.tables().values()][: None if all_cells else 1]
    fraction = min(count / sum(sizes), 1)
    indices = [(np.arange(int(size * fraction)) / fraction).astype(int) for size in sizes]
    sample = study.derive(
        lambda array: np.concatenate(list(map(np.take, array.planes(), indices, strict=False)))
    )

    # Clipped cells are identical across arrays, which would make the likelihood unbounded.
    is_unclipped = np.ones(sample.pm.shape[1], dtype=bool)
    for unclipped in sample.by_array(_get_unclipped_mask):
        is_unclipped &= unclipped
    if is_unclipped.sum() < _MIN_CELLS:
        raise Unsupported(TOO_FEW_CELLS(minimum=_MIN_CELLS, count=is_unclipped.sum()))
    first = sample.array(0).pm[is_unclipped]
    if all(sample.by_array(lambda array: np.array_equal(array.pm[is_unclipped], first))):
        raise Unsupported(IDENTICAL_ARRAYS())
    means = list(sample.by_array(lambda array: array.pm[is_unclipped].mean()))
    order = np.argsort(means, kind="stable").tolist()
    return sample.derive(partial(_select_cells, kept=is_unclipped), order), order


def _get_unclipped_mask(array: OneArray) -> Bools:
    mask: Bools = (array.pm > array.pm.min()) & (array.pm < array.pm.max())
    return mask


def _select_cells(array: OneArray, kept: Bools) -> Floats:
    return array.pm[kept]


def _estimate_location_and_scale(array: OneArray) -> tuple[float, float]:
    origin = np.quantile(array.pm, 0.1)
    return origin, np.log1p(np.abs(array.pm - origin)).mean()


def _fit_calibration(study: Study, keep: float, is_common_fixed: bool) -> Floats:
    """Return each array's offset and log scale, by alternately fitting and trimming."""
    # In these units the parameters are about equally scaled, so the search does not stall.
    origin, log_unit = np.array(list(study.by_array(_estimate_location_and_scale))).T.copy()
    unit = np.exp(log_unit)

    def get_calibration(theta: Floats) -> tuple[Floats, Floats]:
        """Return each array's offset and log scale."""
        shifts, log_factors = theta.reshape(2, -1)
        offset, log_scale = origin + unit * shifts, log_factors - np.log(unit)
        if is_common_fixed:
            return offset - offset.mean(), log_scale - log_scale.mean() + 1
        return offset, log_scale

    def evaluate_cost(theta: Floats, trimmed: Study, blocks: list[slice]) -> tuple[float, Floats]:
        value, gradient = _compute_cost(*get_calibration(theta), trimmed, blocks)
        if is_common_fixed:
            gradient -= gradient.mean(axis=1, keepdims=True)
        return value, np.concatenate([unit * gradient[0], gradient[1]])

    theta = np.zeros(2 * len(study))
    bounds = [(None, None)] * len(study) + [(-50, 50)] * len(study)
    spans = split_range(study.pm.shape[1], max(_BLOCK_VALUES // len(study), 256))
    kept = np.ones(study.pm.shape[1], dtype=bool)
    for _ in range(_ROUNDS):
        ends = np.cumsum([0, *(kept[span].sum() for span in spans)]).tolist()
        blocks = [slice(start, stop) for start, stop in pairwise(ends)]
        trimmed = study.derive(partial(_select_cells, kept=kept))
        theta, *_ = fmin_l_bfgs_b(
            evaluate_cost, theta, args=(trimmed, blocks), bounds=bounds, m=30, factr=1e4
        )
        del trimmed
        offset, log_scale = get_calibration(theta)
        moments = study.by_cells(
            partial(_compute_moments, offset=offset, log_scale=log_scale), spans
        )
        mean, variance = np.hstack(list(moments))
        kept = _select_least_variable(mean, variance, keep)
    return np.stack([offset, log_scale])


def _compute_moments(y: Floats, offset: Floats, log_scale: Floats) -> Floats:
    """Return each cell's mean and variance after the transformation."""
    h = np.arcsinh(np.exp(log_scale)[:, None] * (y - offset[:, None]))
    return np.stack([h.mean(axis=0), h.var(axis=0)])


def _select_least_variable(mean: Floats, variance: Floats, keep: float) -> Bools:
    """Trim within strata of intensity, so that the whole range stays represented."""
    strata = np.searchsorted(np.quantile(mean, np.arange(1, _STRATUM_COUNT) / _STRATUM_COUNT), mean)
    kept = np.ones(len(mean), dtype=bool)
    # The lowest stratum is not expressed, so none of its cells is differentially expressed.
    for in_stratum in (strata == index for index in np.unique(strata)[1:]):
        kept[in_stratum] = variance[in_stratum] <= np.quantile(variance[in_stratum], keep)
    return kept


def _compute_cost(
    offset: Floats, log_scale: Floats, study: Study, blocks: list[slice]
) -> tuple[float, Floats]:
    """Return the negative log-likelihood, with cell means and σ profiled out, and its gradient."""
    scale = np.exp(log_scale)

    def sum_block(y: Floats) -> Floats:
        z, root, h = np.empty((3, *y.shape))
        # This is arsinh, which NumPy computes slowly on most processors.
        _calibrate(y, offset, scale, z, root, h)
        _copy_signs(np.log(h, out=h), z)
        return np.concatenate(
            [_sum_logs(root)[None], _sum_gradient_terms(z, root, h, h.mean(axis=0))]
        )

    totals = sum_vectors(study.by_cells(sum_block, blocks))
    cell_count = study.pm.shape[1]
    count = cell_count * len(scale)
    variance = totals[1].sum() / count + 1e-20
    cost = (
        count / 2 * (np.log(2 * np.pi * variance) + 1) + (totals[0] - cell_count * log_scale).sum()
    )
    z_gradient, log_scale_gradient = totals[2:4] / variance + totals[4:6]
    return cost, np.stack([-scale * z_gradient, log_scale_gradient - cell_count])


@kernel
def _calibrate(
    y: Floats, offset: Floats, scale: Floats, z: Floats, root: Floats, exp_h: Floats
) -> None:
    """Fill ``z`` = scale (y − offset), ``root`` = √(1 + z²) and ``exp_h`` = exp |arsinh z|."""
    for i in range(len(y)):
        row, roots, exp_row, shift, factor = z[i], root[i], exp_h[i], offset[i], scale[i]
        # A separate loop, since ``y`` is not contiguous and would prevent vectorisation.
        for cell in range(len(row)):
            row[cell] = (y[i, cell] - shift) * factor
        for cell in range(len(row)):
            roots[cell] = length = np.sqrt(1 + row[cell] * row[cell])
            exp_row[cell] = abs(row[cell]) + length


@kernel
def _copy_signs(magnitudes: Floats, signed: Floats) -> None:
    for i in range(len(magnitudes)):
        row, signs = magnitudes[i], signed[i]
        for cell in range(len(row)):
            row[cell] = np.copysign(row[cell], signs[cell])


@kernel
def _sum_logs(factors: Floats) -> Floats:
    """Return each row's sum of logs, taking a log only before overflow. Factors are at least 1."""
    logs, products = np.zeros(len(factors)), np.ones(len(factors))
    # Column by column, because consecutive multiplications within a row are dependent.
    for cell in range(factors.shape[1]):
        for i in range(len(factors)):
            product = products[i] * factors[i, cell]
            if product > 1e150:
                logs[i] += np.log(product)
                product = 1.0
            products[i] = product
    for i in range(len(factors)):
        logs[i] += np.log(products[i])
    return logs


@kernel(fastmath={"reassoc", "contract"})
def _sum_gradient_terms(z: Floats, root: Floats, h: Floats, mean: Floats) -> Floats:
    """Return 5 × arrays: the sum of squared residuals, and four sums of derivatives in z.

    The derivatives are those of half the squared residual and of ln ``root``. Each is summed as it
    is, and multiplied by z.
    """
    sums = np.empty((5, len(z)))
    for i in range(len(z)):
        squares = residual_sum = residual_z_sum = jacobian_sum = jacobian_z_sum = 0.0
        for cell in range(z.shape[1]):
            residual, slope = h[i, cell] - mean[cell], 1 / root[i, cell]
            residual_term, jacobian_term = residual * slope, z[i, cell] * slope * slope
            squares += residual * residual
            residual_sum += residual_term
            residual_z_sum += residual_term * z[i, cell]
            jacobian_sum += jacobian_term
            jacobian_z_sum += jacobian_term * z[i, cell]
        sums[0, i], sums[1, i], sums[2, i] = squares, residual_sum, residual_z_sum
        sums[3, i], sums[4, i] = jacobian_sum, jacobian_z_sum
    return sums
