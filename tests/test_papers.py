"""The papers' printed values, on the whole real experiments. The layouts are rebuilt."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import affybench
from scripts.claims import reproduction
from tests.real_data import real_data, real_data_cache  # noqa: F401

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.fixture(scope="module")
def get_scores(real_data):  # noqa: F811
    """Return a function from a data set and a method to its scores, each computed once."""
    return cache(
        lambda name, method: affybench.run(name, method).set_index("metric")["value"].to_dict()
    )


@pytest.mark.parametrize(
    ("name", "entry", "method", "pattern"),
    [
        ("hgu95a", "rma", "rma", "slope|r2|auc"),
        ("hgu133a", "rma", "rma", "slope|r2|auc"),
        ("hgu133a", "mas5", "mas5", "slope|r2|auc"),
        # This entry was not scaled, which shows in the scores of single concentrations.
        ("hgu95a", "mas5", reproduction.RECIPES["mas5-unscaled"], "slope|r2|auc"),
        ("hgu95a", "mas5", "mas5", "^signal_|^fc_slope|^slope_|auc"),
    ],
    ids=["rma-95", "rma-133", "mas5-133", "mas5-unscaled-95", "mas5-95"],
)
def test_published_slopes_r2_and_aucs(get_scores, shared, name, entry, method, pattern):
    published = pd.read_csv(shared / "reference/published.csv", index_col=[0, 1, 2]).sort_index()
    expected = published.loc[name, entry]["value"].filter(regex=pattern).to_dict()
    assert {"signal_slope", "signal_r2", "fc_slope"} <= expected.keys()
    scores = get_scores(name, method)
    # Most are printed with two decimals.
    assert {metric: scores[metric] for metric in expected} == pytest.approx(expected, abs=0.01)


def test_zhou_and_rocke_twofold_calls(get_scores):
    scores = get_scores("hgu95a", "gla")
    assert [scores["fc2_afp"], scores["fc2_atp"]] == pytest.approx([0.678, 1.036], abs=0.001)


def test_aout_precision_and_detection(get_scores):
    scores = get_scores("hgu95a", "flw-pm")
    assert scores["sd_median"] <= 0.078
    assert scores["auc_fp100"] >= 0.73


def test_ge_table_4_3(shared):
    expected = pd.read_csv(shared / "reference/ge-2008-table-4.3.csv", index_col="probe_set")
    table = reproduction.compute_lad_table("hgu133a").loc[expected.index]
    differences = (table["log_ratio"] - expected["lad_log_ratio"]).abs()
    assert differences.median() <= 0.001
    assert differences.max() <= 0.05
    np.testing.assert_allclose(table["sae"], expected["lad_sae"], rtol=0.005)


def test_order_of_the_lectures_correlations():
    ascending = ["mas5", "dchip", "dchip-pm", "rma", "gcrma", "gcrma-pm"]
    correlations = reproduction.compute_replicate_correlations(ascending)
    for group in correlations:
        assert correlations[group].sort_values().index.tolist() == ascending
