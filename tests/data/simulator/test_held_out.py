"""The simulator was tuned on RMA and MAS 5.0 alone. The other published measures test it."""

import pandas as pd
import pytest

import affybench
from affybench.data.dataset_registry import load_dataset

MEASURES = ["dchip", "dchip-pm", "dfw", "farms", "gcrma", "mas5", "rma", "vsn"]
# Leaderboard entries that other versions of our measures made.
MEASURE_BY_ENTRY = {
    "affycomp-dChipwMM": "dchip",
    "affycomp-dChip": "dchip-pm",
    "affycomp-q-FARMS": "farms",
    "affycomp-gcrma113": "gcrma",
    "affycomp-vsn": "vsn",
}


@pytest.mark.parametrize("name", ["hgu95a", "hgu133a"])
def test_simulated_and_published_scores_rank_the_measures_alike(name):
    published = pd.DataFrame(load_dataset(name).published).T.rename(MEASURE_BY_ENTRY).loc[MEASURES]
    # The published scores were made with affycomp's floor.
    scores = affybench.run(f"sim-{name}", MEASURES, floor="affycomp")
    simulated = scores.pivot(index="method", columns="metric", values="value")
    for metric in ("signal_slope", "sd_median"):
        assert simulated[metric].corr(published[metric], method="spearman") >= 0.8
