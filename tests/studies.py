"""Small simulated studies, and the coverage of the split-half intervals over many of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from affybench.data.dataset_registry import load_dataset
from affybench.data.designs import create_replicate_design
from affybench.model.dataset import Dataset
from affybench.pipeline.recipes import load_recipe
from affybench.runtime.parallel import use_job_count
from affybench.tracks.expression.task import ExpressionTask


def simulate_study(arrays=12, probe_sets=1000, seed=0, **parameters):
    """Simulate two groups of arrays. ``seed`` determines both the chip and the intensities."""
    base = load_dataset("sim-dense", quick=True).open.resize_chip(probe_sets)
    return replace(
        base,
        study=replace(base.study, arrays_per_group=arrays // 2),
        plan=replace(base.plan, seed=seed),
        parameters=replace(base.parameters, **parameters),
        seed=seed,
    )()


def modify_array(arrays, index, change):
    """Return ``arrays`` with ``change`` applied to the rows × columns grid of array ``index``."""

    def read_array(array_index):
        grid = arrays.read(array_index).reshape(arrays.chip.rows, -1)
        return (change(grid.copy()) if array_index == index else grid).ravel()

    def get_fingerprint(array_index):
        return read_array(array_index).tobytes().hex()[::97]

    return replace(arrays, read=read_array, fingerprint=get_fingerprint)


def add_blemish(grid):
    """Triple the intensities in a square that covers 4% of the chip."""
    fifth = len(grid) // 5
    grid[fifth : 2 * fifth, 2 * fifth : 3 * fifth] *= 3
    return grid


def score_study(seed, methods, array_count, probe_set_count):
    """Return methods × (the split-half agreement of one study, and then its resamples)."""
    arrays = simulate_study(array_count, probe_set_count, seed)
    design = create_replicate_design(arrays.names, arrays.names)
    study = Dataset("study", "", design, lambda: arrays)
    task = ExpressionTask([load_recipe(name) for name in methods], dataset=study, seed=seed)
    outputs = {output.name: output.result for output in task.runner.compute_outputs(task.methods)}
    assessments = [task.scorer.score_output(outputs[method.name]) for method in task.methods]
    return [[each.scores["split_half"], *each.resamples["split_half"]] for each in assessments]


def score_studies(study_count, methods, array_count, probe_set_count):
    """Return studies × (score, resamples) for each method, and for the first minus each other."""
    with use_job_count(1):
        scores = [
            score_study(seed, methods, array_count, probe_set_count) for seed in range(study_count)
        ]
    tables = dict(zip(methods, np.swapaxes(scores, 0, 1), strict=True))
    first = methods[0]
    return tables | {f"{first} − {name}": tables[first] - tables[name] for name in methods[1:]}


def compute_coverage(tables, width=1.0):
    """Return the percentage of 90% intervals, scaled by ``width``, that contain the mean score."""
    covered = {}
    for name, table in tables.items():
        scores = table[:, 0]
        low, high = scores + width * (np.quantile(table[:, 1:], [0.05, 0.95], axis=1) - scores)
        covered[name] = 100 * np.mean((low <= scores.mean()) & (scores.mean() <= high))
    return pd.Series(covered)
