import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from affybench.steps.contract import ProbeSets
from affybench.steps.summary.playerout import summarise_playerout
from tests.fixtures import simulate_intensities
from tests.raising import raises_diagnostic
from tests.steps.affy_comparison import (
    compute_log_distance,
    load_real_intensities,
    run_in_affy,
    run_steps,
)


def test_difference_from_affy_is_at_most_that_between_its_seeds(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-spikein", 40)
    first, second = run_in_affy(
        r,
        tmp_path,
        intensities,
        """y <- pm(batch)
           lapply(1:2, function(seed) {
             set.seed(seed)
             lapply(sets, function(at) generateExprVal.method.playerout(y[at, ])$exprs)
           })""",
    ).reshape(2, 40, -1)
    actual = run_steps(intensities, {"summary": "playerout"}).values
    seed_distance = compute_log_distance(first, second)
    for expected in (first, second):
        assert np.median(compute_log_distance(actual, expected)) <= np.median(seed_distance)
        assert (compute_log_distance(actual, expected) > 0.01).sum() <= (seed_distance > 0.01).sum()


def test_weights_minimise_the_published_cost():
    y, _, offsets = simulate_intensities(8, 1)

    def compute_cost(w):
        return np.square(w * y - ((y @ w)[:, None] - w * y) / (w.sum() - w)).sum() / 1e4

    weights = minimize(compute_cost, np.ones(y.shape[1])).x
    actual = summarise_playerout(ProbeSets(y, offsets)).values[0]
    np.testing.assert_allclose(actual, y @ weights / weights.sum(), rtol=1e-5)


@given(st.integers(1, 12), st.integers(1, 20), st.integers(0, 999))
def test_result_is_within_the_probe_range_and_independent_of_array_order(
    array_count, probe_count, seed
):
    y = np.random.default_rng(seed).lognormal(3, 3, (array_count, probe_count))
    offsets = np.array([0, probe_count])
    actual, reversed_result = (
        summarise_playerout(ProbeSets(item, offsets)).values[0] for item in (y, y[::-1].copy())
    )
    assert (y.min(axis=1) <= actual * (1 + 1e-12)).all()
    assert (actual <= y.max(axis=1) * (1 + 1e-12)).all()
    np.testing.assert_allclose(reversed_result[::-1], actual, rtol=1e-9)


def test_signed_input_is_rejected():
    with raises_diagnostic("step_scale_mismatch", producer='correct "subtract-mm"'):
        run_steps(simulate_intensities(), {"correct": "subtract-mm"}, {"summary": "playerout"})
