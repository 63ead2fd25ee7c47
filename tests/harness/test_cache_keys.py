import copy
import pickle
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.data.dataset_registry import load_dataset
from affybench.harness.cache_keys import compute_cache_key
from affybench.pipeline.recipes import load_recipe
from affybench.runtime.paths import get_catalogue_directory
from affybench.tracks.expression.task import ExpressionTask
from affybench.tracks.imputation.task import ImputationTask
from affybench.tracks.two_colour.task import TwoColourTask


def create_task(name):
    table_tasks = {task_type.SIMULATED: task_type for task_type in (ImputationTask, TwoColourTask)}
    if name in table_tasks:
        return table_tasks[name]([], name=name, path=None, seed=0, quick=True)
    return ExpressionTask([load_recipe("rma")], dataset=load_dataset(name, quick=True))


def generate_mutations(value, path="scorer"):
    """Yield a path and a copy of ``value`` that differs there, for every nested field."""
    if is_dataclass(value):
        for field in fields(value):
            for subpath, changed in generate_mutations(getattr(value, field.name), field.name):
                # Unlike dataclasses.replace, this does not validate the value of an option.
                mutated = copy.copy(value)
                vars(mutated)[field.name] = changed
                yield f"{path}.{subpath}", mutated
    elif isinstance(value, np.ndarray) and value.size:
        changed = value.copy()
        changed.flat[changed.size // 2] = not changed.flat[changed.size // 2]
        yield path, changed
    elif isinstance(value, list | tuple) and value:
        for subpath, changed in generate_mutations(value[-1], path):
            yield subpath, type(value)([*value[:-1], changed])
    elif isinstance(value, dict) and value:
        yield path, value | {next(reversed(value)): "changed"}
    else:
        yield path, "changed"


@pytest.mark.parametrize("name", ["sim-hgu95a", "sim-dense", "sim-matrix", "sim-slides"])
def test_every_input_of_a_scorer_changes_its_key(name):
    task = create_task(name)
    key = compute_cache_key(task.scorer)
    assert compute_cache_key(pickle.loads(pickle.dumps(task)).scorer) == key
    mutations = dict(generate_mutations(task.scorer))
    assert len(mutations) >= len(fields(task.scorer))
    assert [path for path, scorer in mutations.items() if compute_cache_key(scorer) == key] == []


def test_a_matrix_is_scored_again_when_only_the_simulated_truth_changes(tmp_path, empty_cache):
    definition = (get_catalogue_directory("datasets") / "sim-dense.toml").read_text()
    variant = tmp_path / "sim-dense.toml"
    variant.write_text(definition.replace("sample_sd = 0.15", "sample_sd = 0.6"))
    matrix = {"mine": affybench.express("rma", variant, quick=True)}
    original = affybench.score(matrix, "sim-dense", scale="log2", quick=True)
    actual = affybench.score(matrix, variant, scale="log2", quick=True)
    expected = affybench.score(matrix, variant, scale="log2", quick=True, cache=False)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert not actual.equals(original)
