"""GCRMA's background correction: non-specific binding predicted from each probe's sequence.

Wu et al. (2004), Journal of the American Statistical Association 99:909. A probe's affinity is the
sum, over its bases, of a smooth function of position: Naef and Magnasco (2003), Physical Review E
68:011906.
"""

from functools import cache, partial
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Bytes, Extras, Floats, Ints
from affybench.numerics.smoothing import compute_running_median, fit_lowess
from affybench.runtime.jit import kernel
from affybench.runtime.parallel import map_parallel, split_range
from affybench.steps.contract import Axis, Between, Fit, Learned, Need, OneArray, Study, step

AffinitySource = Literal["published", "fitted"]

TOO_FEW_SEQUENCES = DiagnosticType(
    "too_few_sequences",
    Severity.ERROR,
    "the sequences of at least {minimum} probes are required, and {count} are known.",
)
CONSTANT_AFFINITY = DiagnosticType(
    "constant_affinity",
    Severity.ERROR,
    "all probes have the same affinity, so it cannot predict their background.",
)

# Spline coefficients for A, C and G (T is 0), as distributed with Bioconductor's gcrma.
PUBLISHED_COEFFICIENTS = np.array(
    [
        [-0.55004170727, -0.58579090943, -0.08870556542, -0.47774242173, 0.23205569778],
        [0.58002746138, 0.61274424747, 0.10294308617, 0.57388807626, -0.28334367372],
        [0.01350914375, -0.02030805246, -0.14747468998, 0.05436462905, -0.10124882144],
    ]
)
_PROBE_LENGTH = 25
_MIDDLE_INDEX = 12
_BASES = np.frombuffer(b"ACGT", np.uint8)
_COMPLEMENT = np.frombuffer(bytes.maketrans(b"ACGT", b"TGCA"), np.uint8)
_MIN_SEQUENCES = 100

# The curve of log MM on affinity.
_BIN_COUNT = 25
_POINTS_PER_BIN = 200
_MEDIAN_WIDTH = 21
_SPAN = 0.2
_MAD_TO_SD = 1.4826

# The table of posterior means.
_TABLE_ROWS = 128
_TABLE_COLUMNS = 768
# A smaller SD has almost no effect on the result, and would need more quadrature nodes.
_MIN_SD = 0.01


def _subtract_optical_background(array: OneArray, *, affinities: AffinitySource) -> Learned:
    pm, mm = array.planes()[:2]
    optical = min(pm.min(), mm.min()) - 1
    pm -= optical
    mm -= optical
    return {"log2_pm": np.log2(pm)} | ({"log2_mm": np.log2(mm)} if affinities == "fitted" else {})


def _apply_shrinkage(
    array: OneArray, learned: Learned, *, rho: float, k: float, stretch: float
) -> Extras:
    mu, residual, sigma = _estimate_non_specific_binding(array, learned)
    background = np.exp(mu + rho * residual + (1 - rho**2) * sigma**2 / 2)
    variance = np.exp(2 * mu + sigma**2) * (np.exp(sigma**2) - np.exp((rho * sigma) ** 2))
    excess = np.maximum(array.pm - background, 0) + k
    log_ratio = np.log(excess / k)
    unbiased = log_ratio + k / excess
    weight = log_ratio * unbiased / (unbiased**2 + variance / excess**2)
    _adjust_for_affinity(array, np.log(k) + weight * log_ratio, learned, k, stretch)
    return {"background_log_sd": np.array(sigma)}


def _apply_posterior(array: OneArray, learned: Learned, *, rho: float, k: float) -> Extras:
    mu, residual, sigma = _estimate_non_specific_binding(array, learned)
    log_signal = compute_posterior_log_signal(
        array.pm, mu + rho * residual, sigma * np.sqrt(1 - rho**2), k
    )
    _adjust_for_affinity(array, log_signal, learned, k, stretch=1)
    return {"background_log_sd": np.array(sigma)}


_background_step = partial(
    step,
    "background",
    needs=Need.MM | Need.SEQUENCES,
    uses_up_mm=True,
    first=_subtract_optical_background,
    freezes=True,
    axes={"background_log_sd": (Axis.ARRAY,)},
)


@_background_step("gcrma", apply=_apply_shrinkage)
def fit_gcrma(
    study: Study,
    *,
    rho: Annotated[float, Between(0, 1)] = 0.7,
    k: Annotated[float, Between(0.01, 1000)] = 6.0,
    stretch: Annotated[float, Between(0.1, 10)] = 1.15,
    affinities: AffinitySource = "published",
) -> Fit:
    """Subtract the background expected from sequence and MM, and shrink the log towards ``k``.

    ``rho`` is the correlation of a PM's log background with its MM's. If it is 0, a probe's own MM
    is ignored, but all the MMs still determine the background at each affinity.
    """
    return _fit_binding_model(study, affinities)


@_background_step("gcrma-eb", apply=_apply_posterior)
def fit_gcrma_eb(
    study: Study,
    *,
    rho: Annotated[float, Between(0, 1)] = 0.7,
    k: Annotated[float, Between(0.01, 0.99)] = 0.5,
    affinities: AffinitySource = "published",
) -> Fit:
    """GCRMA's empirical Bayes form: the posterior mean log signal, with a 1/S prior above ``k``."""
    return _fit_binding_model(study, affinities)


def _fit_binding_model(study: Study, source: AffinitySource) -> Fit:
    sequences = study.chip.sequences
    assert sequences is not None
    coefficients = PUBLISHED_COEFFICIENTS
    pm_affinity = compute_affinities(sequences, coefficients)
    is_known = np.isfinite(pm_affinity)
    if is_known.sum() < _MIN_SEQUENCES:
        raise Unsupported(TOO_FEW_SEQUENCES(minimum=_MIN_SEQUENCES, count=is_known.sum()))
    mm_sequences = get_mm_sequences(sequences)
    if source == "fitted":
        mean_mm = study.totals["log2_mm"] / len(study)
        coefficients = fit_affinity_coefficients(mm_sequences[is_known], mean_mm[is_known])
        pm_affinity = compute_affinities(sequences, coefficients)
    learned = _prepare_binding_curve(pm_affinity, compute_affinities(mm_sequences, coefficients))

    # Specific binding also increases with affinity.
    centred = np.where(is_known, pm_affinity - pm_affinity[is_known].mean(), 0)
    slope = (centred * (study.totals["log2_pm"] / len(study))).sum() / np.square(centred).sum()
    learned["specific_binding"] = np.exp2(-slope * centred)
    return Fit(learned, extras={"affinity_slope": np.array(slope)})


def _adjust_for_affinity(
    array: OneArray, log_signal: Floats, learned: Learned, k: float, stretch: float
) -> None:
    logs = np.log(k + (np.exp(log_signal) - k) * learned["specific_binding"])
    np.exp(stretch * logs + (1 - stretch) * logs.mean(), out=array.pm)


def _prepare_binding_curve(pm_affinity: Floats, mm_affinity: Floats) -> Learned:
    """Precompute the parts of the curve of log MM on affinity that depend only on the chip."""
    unknown_indices = np.flatnonzero(np.isnan(mm_affinity))
    # NaN sorts last. A stable sort puts equal sequences in the same order on every machine.
    order = np.argsort(mm_affinity, kind="stable")[: len(mm_affinity) - len(unknown_indices)]
    ascending = mm_affinity[order]
    low, high = np.quantile(ascending, [0.001, 0.999])
    if high - low < 1e-9:
        raise Unsupported(CONSTANT_AFFINITY())
    ranks = _sample_ranks(ascending, low, high)
    sampled = ascending[ranks]
    knots = fit_lowess(sampled, sampled, span=_SPAN, iterations=0).x
    learned: Learned = {
        "unknown": unknown_indices,
        "order": order,
        "ranks": ranks,
        "sampled": sampled,
    }
    learned["pm_knot"], learned["pm_onward"] = _locate_between_knots(pm_affinity, knots)
    learned["mm_knot"], learned["mm_onward"] = _locate_between_knots(mm_affinity, knots)
    return learned


def _estimate_non_specific_binding(
    array: OneArray, learned: Learned
) -> tuple[Floats, Floats, float]:
    """Return μ_PM, ln MM − μ_MM and σ for one array."""
    assert array.mm is not None
    log_mm, unknown_indices = np.log(array.mm), learned["unknown"]
    smoothed = compute_running_median(log_mm[learned["order"]], _MEDIAN_WIDTH, learned["ranks"])
    heights = fit_lowess(learned["sampled"], smoothed, span=_SPAN).y
    heights = np.concatenate([[heights.min()], heights, [heights.max()]])
    increments = np.append(np.diff(heights), 0)
    mu_pm = heights[learned["pm_knot"]] + learned["pm_onward"] * increments[learned["pm_knot"]]
    mu_mm = heights[learned["mm_knot"]] + learned["mm_onward"] * increments[learned["mm_knot"]]
    if len(unknown_indices):
        for mu in (mu_pm, mu_mm):
            mu[unknown_indices] = np.median(np.delete(mu, unknown_indices))
    residual = log_mm - mu_mm
    # Positive residuals include specific signal, so σ is estimated from the negative ones.
    negative = residual[residual < 0]
    return mu_pm, residual, -_MAD_TO_SD * float(np.median(negative)) if len(negative) else 0.0


def _sample_ranks(ascending: Floats, low: float, high: float) -> Ints:
    """Return ranks that cover ``low`` to ``high`` evenly, so extreme affinities are represented."""
    edges = np.searchsorted(ascending, np.linspace(low, high, _BIN_COUNT + 1))
    edges[-1] = np.searchsorted(ascending, high, "right")
    return np.concatenate(
        [
            np.linspace(start, stop - 1, min(stop - start, _POINTS_PER_BIN)).astype(np.int64)
            for start, stop in pairwise(edges)
        ]
    )


def _locate_between_knots(values: Floats, knots: Floats) -> tuple[Ints, Floats]:
    """Return the number of the knot below each value, and the fraction of the way to the next.

    Knots are numbered from 1. Values outside their range get 0 or ``len(knots) + 1``.
    """
    knot_numbers = np.arange(1, len(knots) + 1)
    position = np.interp(np.nan_to_num(values), knots, knot_numbers, left=0, right=len(knots) + 1)
    return position.astype(np.int64), position % 1


def compute_affinities(sequences: Bytes, coefficients: Floats) -> Floats:
    """Return each probe's affinity, or NaN if any of its bases is unknown."""
    effects = np.full((256, _PROBE_LENGTH), np.nan)
    effects[_BASES] = np.vstack([coefficients @ compute_spline_basis().T, np.zeros(_PROBE_LENGTH)])
    return _sum_effects(np.ascontiguousarray(sequences), effects)


def get_mm_sequences(sequences: Bytes) -> Bytes:
    """Return the PM ``sequences`` with the middle base complemented."""
    mm_sequences = sequences.copy()
    mm_sequences[:, _MIDDLE_INDEX] = _COMPLEMENT[sequences[:, _MIDDLE_INDEX]]
    return mm_sequences


def fit_affinity_coefficients(sequences: Bytes, log_intensity: Floats) -> Floats:
    """Regress ``log_intensity`` on the spline terms of ``sequences``, whose bases are all known."""

    def compute_normal_equations(probes: slice) -> Floats:
        counts = [(sequences[probes] == base) @ compute_spline_basis() for base in _BASES[:3]]
        columns = np.column_stack([*counts, np.ones(len(counts[0])), log_intensity[probes]])
        return columns[:, :-1].T @ columns

    blocks = map_parallel(compute_normal_equations, split_range(len(sequences), 8192))
    total = np.sum(blocks, axis=0)
    solution: Floats = np.linalg.lstsq(total[:, :-1], total[:, -1], rcond=None)[0]
    return solution[:-1].reshape(PUBLISHED_COEFFICIENTS.shape)


@cache
def compute_spline_basis() -> Floats:
    """Return R's ``ns(1:25, df = 5)``, positions × 5, which the published coefficients assume."""
    x = np.arange(1.0, _PROBE_LENGTH + 1)[:, None]
    knots = np.pad(np.linspace(1, _PROBE_LENGTH, 6), 3, mode="edge")
    # Cubic B-splines by the Cox-de Boor recursion. The last interval includes its end.
    splines = np.eye(len(knots) - 1)[np.searchsorted(knots[:-4], x[:, 0], "right") - 1]
    for degree in (1, 2, 3):
        widths = knots[degree:] - knots[:-degree]
        rising = (x - knots[:-degree]) / np.where(widths > 0, widths, np.inf) * splines
        splines = (rising + np.roll(splines - rising, -1, axis=1))[:, :-1]
    splines = splines[:, 1:]
    # Keep the combinations with no curvature at either end; this difference is exact for a cubic.
    curvature = np.array([2, -5, 4, -1]) @ np.stack([splines[:4], splines[:-5:-1]])
    basis: Floats = splines @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return basis


@kernel
def _sum_effects(sequences: Bytes, effects: Floats) -> Floats:
    totals = np.zeros(len(sequences))
    for probe in range(len(sequences)):
        total = 0.0
        for position in range(_PROBE_LENGTH):
            total += effects[sequences[probe, position], position]
        totals[probe] = total
    return totals


def compute_posterior_log_signal(pm: Floats, mean: Floats, sd: float, k: float) -> Floats:
    """Return E(ln S | PM), where ln(PM − S) is normal and S has the prior 1/S above ``k`` < PM.

    It depends only on ln(PM − k), the upper limit of the log background, and on z, that limit's
    distance above ``mean`` in units of ``sd``. It is tabulated on those two and interpolated, with
    an error of up to about 0.002.
    """
    sd = max(sd, _MIN_SD)
    limit = np.log(pm - k)
    # The result changes quickly only where PM is within a few SDs of the background.
    transformed_z = np.arcsinh((limit - mean) / (4 * sd))
    limits, row = _create_grid(limit, _TABLE_ROWS)
    z_grid, column = _create_grid(transformed_z, _TABLE_COLUMNS)
    return _interpolate_bilinear(
        _tabulate_posterior(limits, 4 * np.sinh(z_grid), sd, k), row, column
    )


def _create_grid(values: Floats, count: int) -> tuple[Floats, Floats]:
    """Return ``count`` evenly spaced points enclosing ``values``, and their fractional indices."""
    low = values.min()
    spacing = max(values.max() - low, 1e-6) / (count - 1.5)
    return low + spacing * np.arange(count), (values - low) / spacing


def _tabulate_posterior(limits: Floats, z: Floats, sd: float, k: float) -> Floats:
    # Integrate over the log background's distance below its limit, in SDs. The nodes are dense near
    # 0, where the prior peaks, and evenly spaced where the normal density dominates.
    v = np.arange(-30, max(z[-1], 0) + 8, 0.6)
    depth = np.logaddexp(0, v)
    log_density = (v - depth)[:, None] - np.square(z - depth[:, None]) / 2
    # The floor keeps the products below out of the slow subnormal range.
    density = np.exp(np.maximum(log_density - log_density.max(axis=0), -200))
    signal = k - np.exp(limits)[:, None] * np.expm1(-sd * depth)
    table: Floats = ((np.log(signal) / signal) @ density) / ((1 / signal) @ density)
    return table


@kernel
def _interpolate_bilinear(table: Floats, row: Floats, column: Floats) -> Floats:
    values = np.empty(len(row))
    for probe in range(len(row)):
        i, j = int(row[probe]), int(column[probe])
        row_fraction, column_fraction = row[probe] - i, column[probe] - j
        upper = table[i, j] + column_fraction * (table[i, j + 1] - table[i, j])
        lower = table[i + 1, j] + column_fraction * (table[i + 1, j + 1] - table[i + 1, j])
        values[probe] = upper + row_fraction * (lower - upper)
    return values
