"""Normalisation by one factor for each array."""

from typing import Literal

import numpy as np

from affybench.model.errors import Unsupported
from affybench.steps.contract import Fit, Learned, Need, OneArray, Study, step
from affybench.steps.normalisation.curve_fitting import (
    NO_POSITIVE_INTENSITY,
    Intensities,
    concatenate_planes,
)
from affybench.steps.step_data import PLANES

AveragedCells = Literal["pm", "all"]


def _get_needs(*, cells: str) -> Need:
    return Need.MM_IF_ANY | Need.OTHER_CELLS if cells == "all" else Need.NOTHING


def _apply_scale_factor(array: OneArray, learned: Learned, *, cells: AveragedCells) -> None:
    mean = concatenate_planes(array, PLANES if cells == "all" else ["pm"]).mean()
    if mean <= 0:
        raise Unsupported(NO_POSITIVE_INTENSITY())
    for plane in array.planes():
        plane *= learned["mean"] / mean


@step("normalise", "constant", needs=_get_needs, apply=_apply_scale_factor, freezes=True)
def fit_constant(study: Study, *, cells: AveragedCells = "pm") -> Fit:
    """Scale each array so that its mean of ``cells`` equals that of the baseline array.

    The baseline is the array with the median mean. Bolstad et al. (2003), Bioinformatics 19:185.
    """
    intensities = Intensities(study, PLANES if cells == "all" else ("pm",))
    return Fit({"mean": np.array(intensities.get_array(intensities.find_baseline()).mean())})
