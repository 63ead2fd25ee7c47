import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from affybench.numerics.two_way_lad import fit_lad, fit_median_polish
from tests.steps.assertions import raises_unsupported


@st.composite
def generate_tables(draw):
    """Draw arrays × probes and each array's group. Few levels produce many ties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    array_count, probe_count = draw(st.integers(1, 14)), draw(st.integers(1, 12))
    level_count = draw(st.sampled_from([1, 2, 3, 10, 10**9]))
    y = 3 + 10 * rng.integers(level_count, size=(array_count, probe_count)) / level_count
    return y, rng.permutation(np.arange(array_count) % draw(st.integers(1, array_count)))


def fit_table(y, group_indices):
    offsets = np.array([0, y.shape[1]])
    fit = fit_lad(y, offsets, group_indices)
    return fit, np.nansum(np.abs(fit.compute_residuals(y, offsets, group_indices)))


def build_linear_programme(y, group_indices):
    """Return the arguments of ``linprog``, over effects, affinities and signed residual parts."""
    arrays, probes = np.nonzero(~np.isnan(y))
    design = np.hstack(
        [np.eye(group_indices.max() + 1)[group_indices[arrays]], np.eye(y.shape[1])[probes]]
    )
    count, free = design.shape
    return {
        "c": np.r_[np.zeros(free), np.ones(2 * count)],
        "A_eq": np.hstack([design, np.eye(count), -np.eye(count)]),
        "b_eq": y[arrays, probes],
        "bounds": [(None, None)] * free + [(0, None)] * (2 * count),
    }


@settings(max_examples=150)
@given(generate_tables())
def test_minimum_matches_linear_programming(table):
    assert fit_table(*table)[1] == pytest.approx(
        linprog(**build_linear_programme(*table)).fun, abs=1e-9
    )


@given(generate_tables())
def test_missing_observations_are_ignored(table):
    y, group_indices = table
    extra = np.full((2, y.shape[1]), np.nan)
    extra[0, 0], extra[1, -1] = -5, y[0, -1]
    table = np.vstack([y, extra]), np.r_[group_indices, 0, group_indices[0]]
    assert fit_table(*table)[1] == pytest.approx(
        linprog(**build_linear_programme(*table)).fun, abs=1e-9
    )


@settings(max_examples=150)
@given(generate_tables())
def test_fit_is_independent_of_array_probe_and_group_order(table):
    y, group_indices = table
    rng = np.random.default_rng(0)
    arrays, probes, labels = map(rng.permutation, (*y.shape, group_indices.max() + 1))
    fit = fit_table(y, group_indices)[0]
    shuffled = fit_table(y[arrays][:, probes], labels[group_indices[arrays]])[0]
    np.testing.assert_allclose(shuffled.effects[:, labels], fit.effects, rtol=0, atol=1e-11)
    np.testing.assert_allclose(shuffled.affinities, fit.affinities[probes], rtol=0, atol=1e-11)


@given(generate_tables())
def test_fit_is_symmetric_under_negation(table):
    y, group_indices = table
    np.testing.assert_allclose(
        fit_table(-y, group_indices)[0].effects, -fit_table(*table)[0].effects, atol=1e-11
    )


def test_non_unique_log_ratio_is_the_midpoint_of_its_range():
    y = np.array([[0.0, 0, 0, 0], [0, 1, 4, 9]])
    assert np.diff(fit_table(y, np.arange(2))[0].effects).item() == pytest.approx(2.5)


def test_median_polish_can_stall_above_the_minimum():
    y = np.random.default_rng(0).normal(size=(9, 8 * 50))
    offsets, group_indices = np.arange(51) * 8, np.arange(9)
    exact, polished = (
        np.add.reduceat(
            np.abs(fit.compute_residuals(y, offsets, group_indices)).sum(axis=0), offsets[:-1]
        )
        for fit in (
            fit_lad(y, offsets, group_indices),
            fit_median_polish(y, offsets, group_indices, 30),
        )
    )
    assert (exact <= polished + 1e-9).all()
    assert (polished > exact + 0.01).any()
    assert (polished < 1.05 * exact).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_cell_without_a_finite_value_is_rejected(value):
    with raises_unsupported("non_finite_intensities"):
        fit_table(np.array([[1, 2], [3, value]]), np.arange(2))
