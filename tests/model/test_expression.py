import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench.model.expression import Expression


def create_expression(non_positive_count):
    """Return 10,001 positive values, 1 to 10,001, after ``non_positive_count`` others."""
    values = np.r_[-np.arange(non_positive_count), 1:10_002].astype(float)[:, None]
    return Expression(tuple(map(str, range(len(values)))), ("a",), values, "linear")


@pytest.mark.parametrize(
    ("non_positive_count", "floor", "level", "floored_count"),
    [
        (0, "quantile", 1, 0),
        (1, "quantile", 1 + 10_000 / 10_002, 2),
        (50, "quantile", 1 + 10_000 * 50 / 10_051, 100),
        (3000, "quantile", 101, 3100),
        (3000, "affycomp", 1, 3000),
    ],
)
def test_floor_level_and_count(non_positive_count, floor, level, floored_count):
    logs = create_expression(non_positive_count).as_log2(floor)
    assert 2 ** logs.values.min() == pytest.approx(level)
    assert logs.floored_count == floored_count
    assert logs.floored_fraction == non_positive_count / (10_001 + non_positive_count)


@given(st.integers(1, 5000))
def test_floor_changes_no_more_positive_than_non_positive_values(non_positive_count):
    details = create_expression(non_positive_count).as_log2().describe_floor("m").details
    assert details["non_positive_count"] == non_positive_count
    assert non_positive_count < details["floored_count"] <= 2 * non_positive_count


def test_one_zero_leaves_the_scores_of_mas5_unchanged(shared):
    original = pd.read_csv(shared / "data/matrices/hgu95a-mas5.csv.gz", index_col=0)
    edited = original.copy()
    edited.iloc[100, 3] = 0
    scores = affybench.score({"original": original, "edited": edited}, dataset="hgu95a")
    values = scores.pivot(index="metric", columns="method", values="value")
    values = values.loc[["auc_fp100", "signal_slope", "sd_median", "overall"]]
    np.testing.assert_allclose(values["edited"], values["original"], atol=5e-4)
