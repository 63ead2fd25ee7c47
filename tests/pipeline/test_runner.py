from dataclasses import replace

import numpy as np
import pytest

from affybench.model.design import Replicates
from affybench.model.errors import MethodFailed, Unsupported
from affybench.pipeline.recipes import get_step_types, load_recipe, parse_recipe
from affybench.pipeline.runner import run_recipe, run_recipes
from affybench.tracks.expression.sweep import build_stage_family
from tests.fixtures import create_small_arrays
from tests.raising import raises_diagnostic

RMA = [{"background": "rma"}, {"normalise": "quantiles"}]
POLISH = {"summary": "median-polish"}


@pytest.mark.parametrize(
    ("steps", "code", "details"),
    [
        (RMA, "recipe_summary_count", {"count": 0}),
        ([POLISH, {"summary": "mean"}], "recipe_summary_count", {"count": 2}),
        ([POLISH, {"background": "rma"}], "step_out_of_order", {"side": "before"}),
        ([{"scale": "trimmed-mean"}, POLISH], "step_out_of_order", {"side": "after"}),
        (
            [{"correct": "subtract-mm"}, POLISH],
            "step_scale_mismatch",
            {"producer": 'correct "subtract-mm"'},
        ),
        (
            [*RMA, {"correct": "ideal-mismatch"}, POLISH],
            "step_cells_unavailable",
            {"consumer": 'background "rma"'},
        ),
        ([{"normalise": "quantile"}, POLISH], "misspelt_name", {"suggestion": "quantiles"}),
        ([{"sumary": "mean"}], "step_stage_missing", {}),
        ([POLISH | {"maxiter": 3}], "misspelt_name", {"suggestion": "max_iter"}),
        ([POLISH | {"max_iter": 2.5}], "invalid_step_parameter", {"value": "2.5"}),
        ([POLISH | {"max_iter": True}], "invalid_step_parameter", {"value": "True"}),
        ([POLISH | {"max_iter": 0}], "invalid_step_parameter", {"parameter": "max_iter"}),
        ([POLISH | {"tol": float("nan")}], "invalid_step_parameter", {"parameter": "tol"}),
    ],
)
def test_invalid_recipe_is_rejected_with_the_reason(steps, code, details):
    with raises_diagnostic(code, recipe="mine", **details):
        parse_recipe("mine", {"steps": steps})


@pytest.mark.parametrize(
    ("text", "code", "details"),
    [
        ("steps = [", "method_file_not_toml", {}),
        ("format = 2", "method_format_unknown", {"value": "2"}),
        ("step = []", "misspelt_name", {"suggestion": "steps"}),
        ("steps = 'rma'", "invalid_method_setting", {"key": "steps", "value": "'rma'"}),
        ("citations = [1]", "invalid_method_setting", {"key": "citations", "value": "[1]"}),
        ("timeout = 0", "invalid_method_setting", {"key": "timeout", "value": "0"}),
        ("timeout = nan", "invalid_method_setting", {"key": "timeout"}),
        ("cache = 1", "invalid_method_setting", {"key": "cache"}),
        ("steps = []\ncommand = []", "conflicting_method_kinds", {}),
    ],
)
def test_invalid_recipe_file_is_named(tmp_path, text, code, details):
    (path := tmp_path / "mine.toml").write_text(text)
    with raises_diagnostic(code, **details) as excinfo:
        load_recipe(path)
    assert str(path) in str(excinfo.value)


@pytest.fixture
def wrap_step(monkeypatch):
    """Replace a step's function by ``wrapper(original, subject)``."""

    def install(stage, name, wrapper):
        step_type = get_step_types()[stage, name]
        changed = replace(
            step_type, function=lambda subject, **parameters: wrapper(step_type.function, subject)
        )
        vars(changed).update(shape=step_type.shape, parameters=step_type.parameters)
        monkeypatch.setitem(get_step_types(), (stage, name), changed)

    return install


def test_recipes_with_common_first_steps_share_the_work_and_see_no_labels(wrap_step):
    studies, read_indices = [], []
    wrap_step("normalise", "quantiles", lambda run, study: studies.append(study) or run(study))
    arrays = create_small_arrays()
    recorded_arrays = replace(
        arrays, read=lambda index: read_indices.append(index) or arrays.read(index)
    )
    recipes = [load_recipe(name) for name in ("rma", "plm", "mas5", "lad-treatment")]
    replicates = Replicates(("a", "b"), np.arange(6) // 3, (((0, 1, 2), (3, 4, 5)),))
    outputs = list(run_recipes(recipes, recorded_arrays, replicates))
    assert not any(isinstance(output.result, Exception) for output in outputs)
    assert sorted(read_indices) == list(range(6))
    (study,) = studies
    assert study.replicates is None
    assert study.mm is None


def test_one_failure_does_not_affect_other_recipes(wrap_step):
    wrap_step("summary", "biweight", lambda run, block: 1 / 0)
    recipes = [load_recipe(name) for name in ("mas5", "rma", "lad-treatment")]
    results = {output.name: output.result for output in run_recipes(recipes, create_small_arrays())}
    assert isinstance(results["mas5"], MethodFailed)
    assert results["mas5"].diagnostic.code == "step_raised"
    assert isinstance(results["lad-treatment"], Unsupported)
    assert results["lad-treatment"].diagnostic.code == "replicates_required"
    assert results["rma"].values.shape == (120, 6)


def test_every_menu_recipe_is_the_same_in_a_sweep_as_alone():
    arrays, recipes = create_small_arrays(array_count=4), build_stage_family({}).recipes
    results = {output.name: output.result for output in run_recipes(recipes, arrays)}
    assert [str(output) for output in results.values() if isinstance(output, Exception)] == []
    for recipe in recipes[::7]:
        np.testing.assert_array_equal(
            results[recipe.name].values, run_recipe(recipe, arrays).values
        )
