"""Test each spot of normalised slides for differential expression."""

import numpy as np

from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.model.types import Floats
from affybench.tracks.two_colour.slides import Contrast, Slides
lazy from affybench.analyses.two_colour_hierarchical import fit_hierarchical_model
lazy from affybench.analyses.two_colour_tests import (
    compute_mean_log_ratio,
    fit_chen_model,
    fit_newton_model,
    run_anova,
    run_permutation_test,
    run_t_test,
)

# With fewer housekeeping spots, Chen's coefficient of variation is estimated from all spots.
_MIN_HOUSEKEEPING_SPOTS = 20


def compute_spot_statistics(
    slides: Slides, log_ratios: Floats, contrast: Contrast, test: str, seed: int
) -> dict[str, Floats]:
    """Return the result columns of ``test``, from the normalised spots × slides ``log_ratios``."""
    ratios, sides = log_ratios * contrast.signs, contrast.sides
    counts = np.count_nonzero(~np.isnan(ratios[:, sides != 0]), axis=1)
    with np.errstate(invalid="ignore"):
        intensity = np.nansum(slides.a[:, sides != 0], axis=1) / counts
    columns = {
        "slides": counts,
        "intensity": intensity,
        "log_ratio": compute_mean_log_ratio(ratios, sides),
    }
    match test:
        case "hierarchical":
            return columns | fit_hierarchical_model(ratios, sides, slides.experiments)
        case "t":
            return columns | run_t_test(ratios, sides)
        case "anova":
            return columns | run_anova(ratios, sides, contrast.signs)
        case "permutation":
            return columns | run_permutation_test(ratios, sides, seed)
    if sides.min() < 0:
        raise InputError(
            f"{test} tests single slides, and no slide has both samples. "
            f"Choose another {format_option('test')}."
        )
    return columns | _test_each_slide(slides, ratios, test)


def _test_each_slide(slides: Slides, ratios: Floats, test: str) -> dict[str, Floats]:
    columns = {}
    for name, m, a in zip(slides.names, ratios.T, slides.a.T, strict=True):
        usable = ~np.isnan(m)
        if test == "chen":
            is_reference = slides.housekeeping[usable]
            if is_reference.sum() < _MIN_HOUSEKEEPING_SPOTS:
                is_reference = np.ones_like(is_reference)
            statistics = fit_chen_model(m[usable], is_reference)
        else:
            statistics = fit_newton_model(m[usable], a[usable])
        for statistic, values in statistics.items():
            header = f"{statistic} {name}" if len(slides.names) > 1 else statistic
            columns[header] = np.full(len(m), np.nan)
            columns[header][usable] = values
    return columns
