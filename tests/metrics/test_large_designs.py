"""Scoring pairs in blocks bounds the memory, and changes no result."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from affybench.metrics import array_pairs, null_curve
from affybench.metrics.replicates import ReplicateGroups
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.scoring import score_expression
from tests.metrics import cases


@pytest.mark.parametrize("both_directions", [True, False])
@pytest.mark.parametrize("decimals", [1, 9])
@pytest.mark.parametrize("drift", [null_curve.MAX_MEDIAN_DRIFT, 0])
def test_block_size_changes_no_score_or_resample(monkeypatch, both_directions, decimals, drift):
    """With a drift of 0, the medians leave their window and need another pass."""
    design = replace(cases.create_latin_square((4,) * 12), both_directions=both_directions)
    expression = cases.simulate_expression(design)
    expression = replace(expression, values=expression.values.round(decimals))
    monkeypatch.setattr(null_curve, "MAX_MEDIAN_DRIFT", 100)
    unblocked = score_expression(expression, design, resamples=50)
    monkeypatch.setattr(null_curve, "MAX_MEDIAN_DRIFT", drift)
    monkeypatch.setattr(array_pairs, "PAIRS_PER_BLOCK", 70)
    blocked = score_expression(expression, replace(design), resamples=50)
    assert blocked.scores == pytest.approx(unblocked.scores, abs=1e-10)
    for id, resamples in unblocked.resamples.items():
        np.testing.assert_allclose(blocked.resamples[id], resamples, atol=1e-8, err_msg=id)
    np.testing.assert_allclose(
        blocked.curves["changes"]["found"], unblocked.curves["changes"]["found"]
    )


def test_memory_does_not_grow_with_the_pairs():
    def measure_peak_memory(replicates):
        design = cases.create_latin_square((replicates,) * 12)
        expression = cases.simulate_expression(design, probe_sets=150)
        tracemalloc.start()
        score_expression(expression, design, resamples=20)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(1)
    # Nine times as many pairs.
    assert measure_peak_memory(24) < 2 * measure_peak_memory(8)


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_without_each_array_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1, 2], [3, 4, 2]).tolist()
    groups = ReplicateGroups(
        labels, ResamplingPlan(cases.create_names("array", 9), [], ["set"], seed, 10)
    )
    table = rng.normal(size=(groups.subset_weights.shape[1], 30)).round(seed)
    table[rng.random(table.shape) < 0.2] = np.inf
    probabilities = [0, 0.25, 0.5, 1]
    subsets = [table[rows > 0] for rows in groups.subset_weights]
    expected = [np.quantile(values[np.isfinite(values)], probabilities) for values in subsets]
    assert len(expected) == 8
    np.testing.assert_allclose(groups.compute_quantiles(table, probabilities), expected)
