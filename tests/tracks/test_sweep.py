from itertools import product

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.pipeline.recipes import load_recipe
from affybench.tracks.expression.sweep import (
    build_grid_family,
    build_stage_family,
    decompose_variance,
    find_frontier,
)
from tests.raising import raises_diagnostic


def test_default_family_has_every_valid_combination_and_counts_invalid_ones():
    family = build_stage_family({})
    assert len(family.recipes) + family.rejection_counts.total() == 3 * 6 * 3 * 5
    assert "rma/quantiles/none/median-polish" in family.levels
    assert "none/constant/subtract-mm/median-polish" not in family.levels
    assert "rma/quantiles/subtract-mm/li-wong" not in family.levels


def test_variance_fractions_of_a_balanced_design_equal_anova():
    levels = list(product("ab", "xy"))
    first, second = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])
    values = np.column_stack([2 * first + second + first * second, np.ones(4)])
    fractions = decompose_variance(levels, values.astype(float))
    np.testing.assert_allclose(fractions[:, 0], [4 / 6, 1 / 6])
    assert np.isnan(fractions[:, 1]).all()


def test_confounded_factors_get_equal_fractions():
    fractions = decompose_variance([("a", "x"), ("b", "y")], np.array([[0.0], [1.0]]))
    np.testing.assert_allclose(fractions[:, 0], [0.5, 0.5])


def test_frontier_includes_ties_and_excludes_dominated_points():
    bias, spread = np.array([[1, 2, 2, 3, 1], [3, 2, 3, 1, 3]], dtype=float)
    assert find_frontier(bias, spread).tolist() == [True, True, False, True, True]


def test_unknown_grid_parameter_is_rejected():
    with raises_diagnostic("misspelt_name", name="iters", suggestion="max_iter"):
        build_grid_family(load_recipe("rma"), {"iters": [1]})


def test_out_of_range_grid_value_is_rejected():
    with pytest.raises(affybench.InputError, match=r"tol.*\b1\b.*\b7\b"):
        build_grid_family(load_recipe("rma"), {"tol": [0.1, 7]})


def test_the_winner_is_chosen_on_one_data_set_and_reported_on_the_other(cli, tmp_path):
    status, stdout, _ = cli(
        *("sweep", "--quick", "--dataset", "sim-hgu95a", "--dataset", "sim-dense"),
        *("--background", "none,rma", "--normalise", "quantiles"),
        *("--summary", "median-polish,biweight"),
    )
    assert status == 0
    recipes = pd.read_csv(tmp_path / "sweep/sweep.csv", index_col=0)
    winner = recipes["overall"].idxmax()
    assert f"Winner (simulated): {winner}" in stdout
    assert recipes["frontier"][recipes["sd_median"].idxmin()]
    reported = pd.read_csv(tmp_path / "sweep/scores.csv").set_index(["dataset", "method", "metric"])
    assert load_recipe(tmp_path / "sweep/winner.toml").tuned_on == ("sim-hgu95a",)
    rerun = affybench.run("sim-dense", tmp_path / "sweep/winner.toml", quick=True)
    overall = rerun.set_index("metric").value["overall"]
    assert reported.value["sim-dense", winner, "overall"] == pytest.approx(overall, abs=1e-12)


def test_no_recipe_file_is_written_for_an_in_memory_winner(
    user_dataset_options, tmp_path, diagnostics
):
    def summarise(pm):
        return np.log2(pm).mean(axis=0)

    stages = {"background": "none", "normalise": "quantiles", "correct": "none"}
    affybench.sweep(summary="median-polish", out=tmp_path, **stages, **user_dataset_options)
    assert (tmp_path / "winner.toml").exists()
    affybench.sweep(summary=summarise, out=tmp_path, **stages, **user_dataset_options)
    assert diagnostics.get_details("winner_not_written")["functions"] == ("summarise",)
    assert not (tmp_path / "winner.toml").exists()


def test_a_grid_varies_one_recipe(user_dataset_options):
    tables = affybench.sweep(
        method="rma", grid={"max_iter": [1, 10], "tol": [0.01]}, **user_dataset_options
    )
    expected = affybench.run(methods="rma", **user_dataset_options).set_index("metric").value
    assert tables["recipes"].loc["rma max_iter=10 tol=0.01", "sd_median"] == expected["sd_median"]
    assert tables["explained"].loc["sd_median", "max_iter"] == pytest.approx(1)
