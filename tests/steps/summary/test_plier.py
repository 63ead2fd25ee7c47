"""PLIER against plier 1.77.0, and against its own objective."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench.steps.contract import ProbeSets
from affybench.steps.summary.plier import _search_candidates, summarise_plier


@pytest.mark.parametrize("study", ["hgu95a-spikein", "hgu95a-cell-lines"])
def test_plier16_agrees_with_r(shared, study):
    layout = shared / "data/layouts/HG_U95A.CDF.gz"
    actual = affybench.express("plier16", shared / "data" / study, layout=layout)
    stored = pd.read_csv(shared / "reference" / study / "plier.csv.gz", index_col=0)
    assert stored.shape == actual.shape
    distance = (actual - np.log2(2**stored + 16)).abs().to_numpy()
    assert np.median(distance) < 0.001
    assert np.mean(distance < 0.05) > 0.99


def test_plier16_is_plier_plus_16(experiment):
    unshifted, shifted = (
        affybench.express(name, experiment, layout=experiment / "chip.cdf", scale="linear")
        for name in ("plier", "plier16")
    )
    assert (unshifted > 0).all(axis=None)
    pd.testing.assert_frame_equal(shifted, unshifted + 16)


def test_known_concentrations_are_recovered_despite_an_outlying_pair():
    rng = np.random.default_rng(0)
    concentrations, affinities = 2 ** rng.uniform(6, 12, 8), rng.uniform(0.3, 3, 11)
    mm = np.tile(rng.uniform(50, 200, 11), (8, 1))
    pm = mm + np.outer(concentrations, affinities / affinities.mean())
    pm[2, 5] *= 30
    estimates = summarise_plier(ProbeSets(pm, np.array([0, 11]), mm)).values[0]
    np.testing.assert_allclose(estimates, concentrations, rtol=0.01)


@given(st.integers(0, 10_000), st.integers(1, 80))
def test_pruned_search_finds_the_best_candidate(seed, pair_count):
    rng = np.random.default_rng(seed)
    pm, mm = 2 ** rng.normal(8, 1.5, (1, pair_count)), 2 ** rng.normal(7, 1, (1, pair_count))
    column_effects, start = rng.normal(0, 1, pair_count), rng.normal(4, 3)

    def compute_loss(log_value):
        signal = np.exp(log_value + column_effects)
        error = np.log((signal + np.sqrt(signal**2 + 4 * pm * mm)) / (2 * pm))
        return np.sum(error**2 / (1 + error**2 / 0.15))

    candidates = np.log((pm - mm)[pm > mm]) - column_effects[(pm > mm)[0]]
    row_effects = np.array([start])
    improvement = _search_candidates(0.5 / pm, mm / pm, row_effects, column_effects, 1e-3)
    best = min(map(compute_loss, [start, *candidates]))
    assert compute_loss(row_effects[0]) == pytest.approx(best, abs=1e-9)
    assert improvement == pytest.approx(compute_loss(start) - best, abs=1e-9)
