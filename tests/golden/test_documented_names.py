"""The deep imports and the attributes that the manual of release 0.2.0 shows."""

import inspect
from pkgutil import resolve_name

import numpy as np
import pytest
from sklearn.base import clone

import affybench

IMPORTS = {
    "": "InputError ResultWarning MethodWarning Arrays Recipe Explanation Unsupported MethodFailed",
    ".steps.contract": "step ProbeSets Scale Summary LINEAR OneArray Study Fit CellBlock Need "
    "Between Expression",
    ".testing": "assert_no_regression",
    ".tracks.imputation.masks": "entropy",
    ".data.designs": "spike_in_design",
    ".data.simulator.chip": "ChipPlan",
    ".data.simulator.experiment": "simulate_arrays",
}
IMPUTERS = {
    "base": "Zero RowMean",
    "neighbours": "KNN OLS LocalSVD LSA LLS",
    "components": "SVD PLS BPCA",
    "selection": "EntropySelection SelfTraining",
}
PARAMETERS = {
    "steps.contract:step": "stage name takes gives needs min_arrays uses_up_mm pools_replicates "
    "first fit apply by_rank freezes holds extra_tables derives",
    "testing:assert_no_regression": "results baseline exact metrics tolerances",
}


def list_names(names_by_module):
    return [f"{module}:{name}" for module, text in names_by_module.items() for name in text.split()]


@pytest.mark.parametrize("name", list_names(IMPORTS))
def test_name_is_importable(name):
    assert resolve_name(f"affybench{name}") is not None


@pytest.mark.parametrize("name", PARAMETERS)
def test_function_keeps_its_keywords(name):
    parameters = inspect.signature(resolve_name(f"affybench.{name}")).parameters
    assert set(PARAMETERS[name].split()) <= parameters.keys()


@pytest.mark.parametrize("name", list_names(IMPUTERS))
def test_imputer_is_a_scikit_learn_transformer(name):
    imputer = clone(resolve_name(f"affybench.tracks.imputation.{name}")())
    assert callable(imputer.fit_transform)


def test_simulator_example_runs():
    from affybench.data.designs import spike_in_design
    from affybench.data.simulator.chip import ChipPlan
    from affybench.data.simulator.experiment import simulate_arrays

    design = spike_in_design(["a1", "a2", "b1", "b2"], ["spike_at"], [[4], [4], [8], [8]])
    arrays = simulate_arrays(design, ChipPlan(probe_sets=500, seed=1), seed=2)
    assert len(arrays.chip.probe_sets) == 500
    assert len(arrays.chip.pm) == len(arrays.chip.mm)
    assert arrays.take([2]).names == (arrays.names[2],)
    np.testing.assert_array_equal(arrays.take([2]).read(0), arrays.read(2))


def test_fast_step_example_gives_the_built_in_mean():
    from affybench.steps.contract import ProbeSets, Scale, Summary, step

    @step("summary", takes=(Scale.LOG2,))
    def summarise(block: ProbeSets) -> Summary:
        sums = np.add.reduceat(block.pm, block.offsets[:-1], axis=1)
        return Summary((sums / np.diff(block.offsets)).T)

    actual, expected = (
        affybench.express(affybench.recipe({"summary": each}, base="rma"), "sim-dense", quick=True)
        for each in (summarise, "mean")
    )
    np.testing.assert_allclose(actual, expected)
