"""Conformance tests for every recipe in methods/."""

from dataclasses import replace

import numpy as np
import pytest

from affybench.model.design import Replicates
from affybench.model.errors import Unsupported
from affybench.pipeline import postprocessing
from affybench.pipeline.method_files import list_measure_names
from affybench.pipeline.recipes import load_recipe, parse_recipe
from affybench.pipeline.runner import run_recipe, run_recipe_in_workspace, run_recipes
from affybench.runtime import scratch
from affybench.runtime.parallel import use_job_count
from affybench.steps.contract import Need
from tests.fixtures import build_arrays, create_small_arrays, simulate_intensities, use_memory_limit

# Options that no recipe uses, and that take another path through their step.
OPTIONS = {
    "fitted-affinities": {"background": "gcrma", "affinities": "fitted"},
    "rho-1": {"background": "gcrma-eb", "rho": 1},
    "fitted-vsn": {"normalise": "vsn"},
}
RECIPES = [load_recipe(name) for name in list_measure_names()] + [
    parse_recipe(name, {"steps": [step, {"summary": "median-polish"}]})
    for name, step in OPTIONS.items()
]
parametrise_recipes = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)


def create_two_groups(group_of):
    group_of = np.array(group_of)
    sides = tuple(tuple(np.flatnonzero(group_of == group).tolist()) for group in (0, 1))
    if not all(sides):
        return Replicates(("a",), group_of)
    return Replicates(("a", "b"), group_of, (sides,))


def create_edge_cases():
    pm, mm, offsets = simulate_intensities()
    rng = np.random.default_rng(1)
    is_zero = rng.random(pm.shape) < 0.05
    one_flat = np.vstack([pm[:-1], np.full(pm.shape[1], 100.0)])
    gains = np.array([[1], [2], [3]])
    is_selected = np.repeat(np.arange(len(offsets) - 1) % 3 == 0, np.diff(offsets))
    return {
        "one array": (pm[:1], mm[:1], offsets),
        "two identical arrays": (pm[[0, 0]], mm[[0, 0]], offsets),
        "six identical arrays": (pm[[0] * 6], mm[[0] * 6], offsets),
        "scaled copies": (pm[:1] * gains, mm[:1] * gains, offsets),
        "sets of one and two probes": (pm, mm, [0, 1, 3, *offsets[1:]]),
        "only one-probe sets": (pm, mm, np.arange(pm.shape[1] + 1)),
        "one probe in all": (pm[:, :1], mm[:, :1], [0, 1]),
        "constant": (np.full_like(pm, 100), np.full_like(mm, 100), offsets),
        "one constant array": (one_flat, mm, offsets),
        "all zero": (pm * 0, mm * 0, offsets),
        "some zero": (np.where(is_zero, 0, pm), np.where(is_zero[::-1], 0, mm), offsets),
        "half zero": (*(np.where(y < np.median(y), 0, y) for y in (pm, mm)), offsets),
        "sets at zero": (pm * ~is_selected, mm * ~is_selected, offsets),
        "saturated sets": (*np.where(is_selected, 46_000, [pm, mm]), offsets),
        "saturated": (np.minimum(pm * 300, 65_535), np.minimum(mm * 300, 65_535), offsets),
        "PM only": (pm, None, offsets),
    }


EDGE_CASES = create_edge_cases()


def get_tables(expression):
    return [expression.values, *([] if expression.se is None else [expression.se])]


@parametrise_recipes
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_case_gives_finite_values_or_a_reason(recipe, case):
    arrays = build_arrays(*EDGE_CASES[case])
    replicates = create_two_groups(np.arange(len(arrays.names)) % 2)
    (output,) = run_recipes([recipe], arrays, replicates)
    if isinstance(output.result, Exception):
        assert isinstance(output.result, Unsupported), output.result
        assert case not in ("sets of one and two probes", "saturated sets")
        # These leave GLA no noise from which to estimate its transform.
        assert case not in ("scaled copies", "saturated") or recipe.name == "gla"
        assert case != "PM only" or Need.MM in recipe.needs
    else:
        expression = output.result
        assert len(expression.values) == len(arrays.chip.probe_sets)
        if recipe.name in ("dchip", "dchip-pm"):
            # One probe leaves no residual, and so no standard error.
            expression = replace(expression, se=expression.se[np.diff(arrays.chip.offsets) > 1])
        for table in get_tables(expression) + list(expression.extras.values()):
            assert table.dtype.kind != "f" or np.isfinite(table).all()


@parametrise_recipes
def test_every_extra_and_learned_table_declares_its_axes(recipe):
    expression, states = run_recipe_in_workspace(
        recipe, create_small_arrays(), create_two_groups([0, 0, 0, 1, 1, 1])
    )
    ranks = {name: extra.ndim for name, extra in expression.extras.items() if extra.ndim}
    assert ranks.items() <= {name: len(axes) for name, axes in recipe.axes.items()}.items()
    for index, state in states.items():
        assert state.by_row.keys() <= recipe.steps[index].type.learned_axes.keys()


@parametrise_recipes
def test_result_is_independent_of_job_count(recipe):
    arrays, replicates = create_small_arrays(set_count=600), create_two_groups([0, 0, 0, 1, 1, 1])
    with use_job_count(1):
        serial = run_recipe(recipe, arrays, replicates)
    with use_job_count(3):
        threaded = run_recipe(recipe, arrays, replicates)
    np.testing.assert_array_equal(get_tables(serial), get_tables(threaded))


@parametrise_recipes
def test_result_is_independent_of_array_order(recipe):
    arrays, groups, order = create_small_arrays(), np.array([0, 0, 0, 1, 1, 1]), [4, 2, 5, 0, 3, 1]
    original = run_recipe(recipe, arrays, create_two_groups(groups))
    shuffled = run_recipe(recipe, arrays.take(order), create_two_groups(groups[order]))
    columns = order if original.columns_are == "arrays" else slice(None)
    for first, second in zip(get_tables(original), get_tables(shuffled), strict=True):
        np.testing.assert_allclose(second, first[:, columns], rtol=0, atol=1e-8)


SWEEP_RECIPES = [
    parse_recipe(name, {"steps": [{"normalise": name}, {"summary": summary}]})
    for name, summary in [
        ("constant", "playerout"),
        ("qspline", "mean"),
        ("invariant-set", "biweight"),
        ("loess", "mean"),
        ("contrasts", "mean"),
    ]
]


@pytest.mark.parametrize("recipe", RECIPES + SWEEP_RECIPES, ids=lambda recipe: recipe.name)
def test_result_is_bit_identical_with_scratch_files(recipe, monkeypatch, tmp_path):
    arrays, replicates = create_small_arrays(set_count=600), create_two_groups([0, 0, 0, 1, 1, 1])
    with use_job_count(None):
        in_memory = run_recipe(recipe, arrays, replicates)
    for module in (scratch, postprocessing):
        monkeypatch.setattr(module, "CHUNK_VALUES", 1500)
    with use_memory_limit("1kB", tmp_path):
        on_disk, _ = run_recipe_in_workspace(recipe, arrays, replicates)
    assert isinstance(on_disk.values, scratch.DiskTable)
    on_disk = postprocessing.to_numpy_expression(on_disk)
    np.testing.assert_array_equal(get_tables(on_disk), get_tables(in_memory))
    np.testing.assert_equal(on_disk.extras, in_memory.extras)


FREEZABLE_RECIPES = [
    recipe
    for recipe in RECIPES + SWEEP_RECIPES
    if all(step.can_freeze and not step.type.attenuates for step in recipe.steps)
]


@pytest.mark.parametrize("recipe", FREEZABLE_RECIPES, ids=lambda recipe: recipe.name)
def test_frozen_fit_reproduces_the_values_of_its_reference_arrays(recipe):
    pm, mm, offsets = simulate_intensities(array_count=8)
    arrays = build_arrays(pm, mm, [0, 1, 3, *offsets[1:]])
    joint, states = run_recipe_in_workspace(recipe, arrays)
    together, _ = run_recipe_in_workspace(recipe, arrays, frozen=states)
    alone, _ = run_recipe_in_workspace(recipe, arrays.take([5]), frozen=states)
    np.testing.assert_array_equal(get_tables(alone), np.array(get_tables(together))[..., [5]])
    # The probe-level model stops short of convergence; a frozen array's mean does not.
    uses_plm = any(step.name.startswith("plm") for step in recipe.steps)
    np.testing.assert_allclose(together.values, joint.values, 1e-9, 0.02 if uses_plm else 1e-9)
    assert np.median(np.abs(together.values - joint.values)) < 1e-4
    assert (together.se is None) == (joint.se is None)
    if joint.se is not None:
        np.testing.assert_allclose(np.median(together.se / joint.se), 1, atol=0.03)


def test_result_is_independent_of_shared_steps():
    arrays, replicates = create_small_arrays(), create_two_groups([0, 0, 0, 1, 1, 1])
    recipes = {name: load_recipe(name) for name in list_measure_names()}
    together = list(run_recipes(list(recipes.values()), arrays, replicates))
    assert sorted(output.name for output in together) == list_measure_names()
    for output in together:
        alone = run_recipe(recipes[output.name], arrays, replicates)
        np.testing.assert_array_equal(output.result.values, alone.values, output.name)
