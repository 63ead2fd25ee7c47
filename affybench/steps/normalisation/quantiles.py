"""Quantile normalisation."""

from functools import partial

import numpy as np

from affybench.model.types import Floats
from affybench.numerics.order_statistics import rank_in_place
from affybench.runtime.jit import kernel
from affybench.steps.contract import CellBlock, Fit, Learned, Need, OneArray, Scale, Study, step
from affybench.steps.step_data import PLANES


def _rank_planes(array: OneArray) -> Learned:
    """Replace the intensities by their ranks, and return each plane's sorted values."""
    rows = {plane: getattr(array, plane) for plane in PLANES}
    return {plane: rank_in_place(row) for plane, row in rows.items() if row is not None}


def _apply_target(ranks: CellBlock, learned: Learned) -> None:
    _replace_ranks(ranks.values.reshape(-1), learned[ranks.plane])


_quantile_step = partial(step, "normalise", takes=tuple(Scale), by_rank=True, freezes=True)


@_quantile_step("quantiles", first=_rank_planes, apply=_apply_target)
def fit_quantiles(study: Study) -> Fit:
    """Give every array the mean of all arrays' sorted values; PMs and MMs separately.

    Tied values get the target at their average rank. Bolstad et al. (2003), Bioinformatics 19:185.
    """
    return Fit({plane: total / len(study) for plane, total in study.totals.items()})


def _rank_pooled(array: OneArray) -> Learned:
    pm, mm = array.planes()[:2]
    pool = np.concatenate([pm, mm])
    ascending = rank_in_place(pool)
    pm[:], mm[:] = np.split(pool, 2)
    if array.other is not None:
        # Non-probe cells get the rank that they would have in the pool.
        array.other[:] = np.searchsorted(ascending, array.other).clip(max=len(pool) - 1) + 1
    return {"pool": ascending}


def _apply_pooled_target(ranks: CellBlock, learned: Learned) -> None:
    _replace_ranks(ranks.values.reshape(-1), learned["pool"])


@_quantile_step("pooled-quantiles", needs=Need.MM, first=_rank_pooled, apply=_apply_pooled_target)
def fit_pooled_quantiles(study: Study) -> Fit:
    """Quantile-normalise each array's PMs and MMs together, which preserves their order.

    Bolstad et al. (2003), Bioinformatics 19:185.
    """
    return fit_quantiles(study)


@kernel
def _replace_ranks(ranks: Floats, target: Floats) -> None:
    """Replace each rank by its ``target`` value; a half-integer rank by the mean of two."""
    for i in range(len(ranks)):
        # With unsigned indices, numba omits the check for negative ones.
        below, above = np.uint32(ranks[i] - 1), np.uint32(ranks[i] - 0.5)
        ranks[i] = (target[below] + target[above]) / 2
