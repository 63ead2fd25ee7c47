"""Summaries by exact least absolute deviations.

Ge (2008), Analysis of robustness and residuals in the Affymetrix gene expression microarray
summarization. MS thesis, University of Southern California.
"""

import numpy as np

from affybench.numerics.lad_inference import DensityEstimator, TwoTreatmentFit
from affybench.numerics.two_way_lad import fit_lad
from affybench.steps.contract import Axis, Need, ProbeSets, Scale, Summary, step


@step("summary", "lad", takes=(Scale.LOG2,))
def summarise_lad(block: ProbeSets) -> Summary:
    """Fit probe and array effects with the least sum of absolute residuals.

    If the minimum is not unique, take the centre of the optimal fits. Ge (2008), model 3.1.
    """
    return Summary(fit_lad(block.pm, block.offsets, np.arange(len(block.pm))).effects)


@step(
    "summary",
    "lad-treatment",
    takes=(Scale.LOG2,),
    needs=Need.REPLICATES,
    pools_replicates=True,
    # The second axis is that of the comparisons.
    axes=dict.fromkeys(["log_ratio", "standardised_log_ratio"], (Axis.PROBE_SET, Axis.OTHER)),
)
def summarise_lad_treatment(
    block: ProbeSets, *, density: DensityEstimator = "hall-sheather"
) -> Summary:
    """Fit probe and treatment effects with the least sum of absolute residuals.

    Each comparison's log-ratio comes from a fit to its own arrays. It is standardised with the
    ``density`` of the residuals at zero, and is 0 if that has no estimate. Ge (2008), model 3.2.
    """
    assert block.replicates is not None
    comparisons = block.replicates.comparisons
    log_ratio, se = np.empty((2, len(block), len(comparisons)))
    for column, comparison in enumerate(comparisons):
        fit = TwoTreatmentFit.from_comparison(block.pm, block.offsets, comparison)
        log_ratio[:, column] = fit.log_ratio
        se[:, column] = fit.compute_standard_error(fit.estimate_sparsity(density))
    return Summary(
        fit_lad(block.pm, block.offsets, block.replicates.group_of).effects,
        extras={"log_ratio": log_ratio, "standardised_log_ratio": np.nan_to_num(log_ratio / se)},
    )
