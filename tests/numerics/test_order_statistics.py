import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from affybench.numerics.order_statistics import compute_average_ranks, compute_prefix_median


@given(st.lists(st.integers(-5, 5)))
def test_ranks_match_scipy(values):
    np.testing.assert_array_equal(compute_average_ranks(np.array(values, float)), rankdata(values))


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=8), st.data())
def test_adjacent_doubles_get_distinct_ranks(centres, data):
    with np.errstate(over="ignore"):
        candidates = [
            *centres,
            *np.nextafter(centres, np.inf),
            *np.nextafter(centres, -np.inf),
            0.0,
            -0.0,
        ]
    values = np.array(data.draw(st.lists(st.sampled_from(candidates), max_size=60)), float)
    np.testing.assert_array_equal(compute_average_ranks(values), rankdata(values))


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=200))
def test_prefix_median_matches_numpy(values):
    assert compute_prefix_median(np.array(values, float), len(values)) == np.median(values)
