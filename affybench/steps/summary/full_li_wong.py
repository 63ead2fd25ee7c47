"""The full Li-Wong models. Aout (2007), Journal of Data Science 5:425.

PM = ν + θα + θφ and MM = ν + θα, with θ per array and ν, α and φ per probe. Each array has its
own error covariance. ``updates`` selects the algorithm:

- ``"sequential"`` is the paper's: one parameter at a time. It starts from the reduced model, the
  step ``li-wong``, whose outliers it excludes.
- ``"joint"`` converges to a maximum of the likelihood, and flags no outliers.

The model needs three constraints:

- Scale and sign: the mean of φ² is 1, and the mean of θ is not negative.
- Without MMs, θ can also shift. Sequential updates start at ν = 0 and need no constraint. After
  joint ones, θ's mean is set to the root mean square of the probes' means, as in the reduced model.
- The likelihood has no maximum if an array may be fitted exactly. So every variance, in any
  direction, is at least ``variance_floor`` times the median array's smallest at the start.
"""

from typing import Annotated, Literal

import numpy as np

from affybench.model.types import Extras, Floats, Ints
from affybench.numerics.li_wong_fitting import (
    ReducedFit,
    anchor_origin,
    fit_jointly,
    fit_sequentially,
)
from affybench.numerics.li_wong_likelihood import ONE_VARIANCE, PM_ONLY, TWO_VARIANCES, FullFit
from affybench.steps.contract import LINEAR, Axis, Between, Need, ProbeSets, Scale, Summary, step
from affybench.steps.summary.li_wong import summarise_li_wong

Updates = Literal["joint", "sequential"]
VarianceFloor = Annotated[float, Between(0.001, 1)]
IterationCount = Annotated[int, Between(1, 100_000)]
Tolerance = Annotated[float, Between(0, 1)]

_BY_ARRAY = (Axis.PROBE_SET, Axis.ARRAY)
_PM_AXES = frozendict(
    pm_error_sd=_BY_ARRAY, probe_nu=(Axis.PROBE,), probe_phi=(Axis.PROBE,), rounds=(Axis.PROBE_SET,)
)
_MM_AXES = frozendict(
    pm_sd=_BY_ARRAY,
    mm_sd=_BY_ARRAY,
    pm_mm_correlation=_BY_ARRAY,
    mm_error_sd=_BY_ARRAY,
    error_correlation=_BY_ARRAY,
    variance_ratio=_BY_ARRAY,
    probe_alpha=(Axis.PROBE,),
)


@step(
    "summary",
    "full-li-wong",
    takes=LINEAR,
    gives=Scale.SIGNED,
    needs=Need.MM,
    min_arrays=3,
    axes={**_PM_AXES, **_MM_AXES},
    extra_tables=4.5,
)
def summarise_full_li_wong(
    block: ProbeSets,
    *,
    variances: Literal["one", "two"] = "one",
    updates: Updates = "joint",
    variance_floor: VarianceFloor = 0.25,
    max_iter: IterationCount = 200,
    tol: Tolerance = 0.001,
) -> Summary:
    """Fit PM and MM together, with a correlation and one or two ``variances`` per array.

    Stops when no θ changes by more than ``tol`` standard errors.
    """
    assert block.mm is not None
    error_model = ONE_VARIANCE if variances == "one" else TWO_VARIANCES
    fit = _fit_block(block, block.mm, updates, error_model, variance_floor, max_iter, tol)
    pm_variance, mm_variance, covariance = fit.covariance.transpose(1, 0, 2)
    reduced_variance = (pm_variance + mm_variance - 2 * covariance) / fit.inlier_counts[:, None]
    extras = _compute_probe_spreads(block.pm, block.mm, block.offsets) | {
        "mm_error_sd": np.sqrt(mm_variance),
        "error_correlation": covariance / np.sqrt(pm_variance * mm_variance),
        # Formula 2.3 over 2.4, or 2.5 over 2.6.
        "variance_ratio": fit.variance / reduced_variance,
        "probe_alpha": fit.probes[:, 1],
    }
    return _build_summary(fit, extras)


@step(
    "summary",
    "full-li-wong-pm",
    takes=LINEAR,
    gives=Scale.SIGNED,
    min_arrays=3,
    axes=_PM_AXES,
    extra_tables=1.5,
)
def summarise_full_li_wong_pm(
    block: ProbeSets,
    *,
    updates: Updates = "joint",
    variance_floor: VarianceFloor = 0.25,
    max_iter: IterationCount = 200,
    tol: Tolerance = 0.001,
) -> Summary:
    """Fit PM = ν + θφ, with a variance per array.

    Stops when no θ changes by more than ``tol`` standard errors.
    """
    fit = _fit_block(
        block, np.zeros_like(block.pm), updates, PM_ONLY, variance_floor, max_iter, tol
    )
    if updates == "joint":
        anchor_origin(fit, block.pm, block.offsets)
    return _build_summary(fit, {})


def _fit_block(
    block: ProbeSets,
    mm: Floats,
    updates: Updates,
    error_model: int,
    variance_floor: float,
    max_iter: int,
    tol: float,
) -> FullFit:
    settings = error_model, variance_floor, max_iter, tol
    if updates == "joint":
        return fit_jointly(block.pm, mm, block.offsets, *settings)
    reduced = summarise_li_wong(ProbeSets(block.pm - mm, block.offsets))
    start = ReducedFit(reduced.values, **reduced.extras)
    return fit_sequentially(block.pm, mm, block.offsets, start, *settings)


def _build_summary(fit: FullFit, extras: Extras) -> Summary:
    extras = extras | {
        "pm_error_sd": np.sqrt(fit.covariance[:, 0]),
        "probe_nu": fit.probes[:, 0],
        "probe_phi": fit.probes[:, 2],
    }
    # Single precision, because the extras are several times the size of the values.
    extras = {name: extra.astype(np.float32) for name, extra in extras.items()}
    return Summary(fit.theta, np.sqrt(fit.variance), extras | {"rounds": fit.iteration_counts})


def _compute_probe_spreads(pm: Floats, mm: Floats, offsets: Ints) -> Extras:
    """Return the SDs and PM-MM correlation of each set's probes per array (figures 1 to 4)."""
    sizes = np.diff(offsets)

    def sum_by_set(values: Floats) -> Floats:
        return np.add.reduceat(values, offsets[:-1], axis=1)

    pm, mm = (plane - np.repeat(sum_by_set(plane) / sizes, sizes, axis=1) for plane in (pm, mm))
    degrees_of_freedom = np.maximum(sizes - 1, 1)
    pm_sd = np.sqrt(sum_by_set(pm * pm) / degrees_of_freedom)
    mm_sd = np.sqrt(sum_by_set(mm * mm) / degrees_of_freedom)
    correlation = (
        sum_by_set(pm * mm)
        / degrees_of_freedom
        / np.where(pm_sd * mm_sd > 1e-9, pm_sd * mm_sd, np.inf)
    )
    return {"pm_sd": pm_sd.T, "mm_sd": mm_sd.T, "pm_mm_correlation": correlation.T}
