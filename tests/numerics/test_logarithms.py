import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.numerics.logarithms import compute_fast_log


@given(st.floats(1e-300, 1e300))
def test_fast_log_matches_numpy(value):
    assert compute_fast_log(value) == pytest.approx(np.log(value), abs=1e-12, rel=1e-15)
