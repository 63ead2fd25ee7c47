"""The decompressed probe-level model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench.pipeline.recipes import load_recipe, parse_recipe
from affybench.pipeline.runner import run_recipe
from tests.fixtures import build_arrays, simulate_intensities

DECOMPRESSED = parse_recipe("alone", {"steps": [{"summary": "plm-decompressed"}]})
PLM = parse_recipe("plain", {"steps": [{"summary": "plm", "k": 2}]})


def simulate_doubling(seed=0):
    """Simulate 3 + 3 arrays of 600 probe sets, of which half are absent and the first 60 double."""
    rng = np.random.default_rng(seed)
    amounts = np.tile(2 ** rng.uniform(5, 10, 600) * (np.arange(600) < 300), (6, 1))
    amounts[3:, :60] *= 2
    signal = np.repeat(amounts, 11, axis=1) * 2 ** rng.normal(0, 0.5, 6600)
    background = 100 * 2 ** rng.normal(0, 0.3, 6600)
    pm, mm = ((background + fraction * signal) for fraction in (1, 0.3))
    noise = 2 ** rng.normal(0, 0.1, (2, 6, 6600))
    return pm * noise[0], mm * noise[1], np.arange(0, 6601, 11)


@pytest.mark.parametrize("has_mm", [True, False])
def test_fold_change_is_similar_at_low_and_high_intensity(has_mm):
    pm, mm, offsets = simulate_doubling()
    arrays = build_arrays(pm, mm if has_mm else None, offsets)
    uncorrected, actual = (run_recipe(recipe, arrays).values[:60] for recipe in (PLM, DECOMPRESSED))
    low, high = np.array_split(np.argsort(uncorrected.mean(axis=1)), 2)

    def compute_change_ratio(values):
        changes = values[:, 3:].mean(axis=1) - values[:, :3].mean(axis=1)
        return changes[low].mean() / changes[high].mean()

    assert compute_change_ratio(uncorrected) < 0.7
    assert compute_change_ratio(actual) > 0.85


def test_belief_is_high_only_where_probes_agree():
    belief = run_recipe(DECOMPRESSED, build_arrays(*simulate_doubling())).extras["belief"]
    assert np.median(belief[:60]) > 0.8
    assert np.median(belief[60:]) == 0


@given(st.integers(0, 1000), st.integers(2, 12), st.booleans())
def test_order_and_range_of_each_probe_set_are_preserved(seed, count, has_mm):
    pm, mm, offsets = simulate_intensities(count, 60, seed)
    arrays = build_arrays(pm, mm if has_mm else None, offsets)
    uncorrected, actual = (run_recipe(recipe, arrays).values for recipe in (PLM, DECOMPRESSED))
    np.testing.assert_array_equal(np.argsort(actual), np.argsort(uncorrected))
    assert (np.ptp(actual, axis=1) >= 0.9 * np.ptp(uncorrected, axis=1)).all()


def test_fold_changes_are_independent_of_scanner_gain():
    pm, mm, offsets = simulate_intensities()
    recipe = load_recipe("plm-decompressed")
    low, high = (run_recipe(recipe, build_arrays(pm * gain, mm * gain, offsets)) for gain in (1, 8))
    np.testing.assert_allclose(high.values, low.values + 3, atol=1e-8)
    np.testing.assert_allclose(high.se, low.se, atol=1e-8)


def test_standard_errors_follow_the_slope_of_the_curve():
    arrays = build_arrays(*simulate_intensities(200, 40))
    uncorrected, actual = (run_recipe(recipe, arrays) for recipe in (PLM, DECOMPRESSED))
    for row in range(40):
        order = np.argsort(uncorrected.values[row])
        slopes = np.gradient(actual.values[row, order], uncorrected.values[row, order])
        stated = (actual.se / uncorrected.se)[row, order]
        np.testing.assert_allclose(stated[20:-20], slopes[20:-20], rtol=0.01)


def test_detection_is_at_least_that_of_plm_on_the_real_spike_in(shared):
    directory = shared / "data/hgu95a-spikein"
    scores = affybench.run(
        methods=["plm-decompressed", "plm"],
        arrays=directory,
        design=directory / "sampleinfo.txt",
        layout=shared / "data/layouts/HG_U95A.CDF.gz",
    ).set_index(["method", "metric"])["value"]
    assert scores["plm-decompressed", "detection"] >= scores["plm", "detection"]
    assert scores["plm-decompressed", "fc_slope"] >= 0.8


def test_verdict_and_methods_text_name_the_tuning_data_set(tmp_path):
    scores = affybench.run("sim-hgu133a", ["plm-decompressed", "rma"], quick=True, out=tmp_path)
    caveat = "plm-decompressed was tuned on sim-hgu133a, which may flatter it there."
    assert caveat in affybench.verdict(scores).attrs["text"]
    assert caveat in (tmp_path / "methods.txt").read_text()
