"""How often the 90% intervals cover each score's long-run mean, over simulated experiments.

Each experiment has its own small chips, and so its own spikes and nulls, and its own arrays.
docs/uncertainty.md holds the table that this prints.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from affybench.data.dataset_registry import load_dataset
from affybench.data.designs import spike_in_design
from affybench.metrics.registry import METRICS
from affybench.metrics.scoring import score_expression
from affybench.model.results import BenchmarkResult, DatasetResult, MethodResult
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipes
from affybench.results.overall_score import add_overall_score
from affybench.results.verdict import compute_verdicts
from affybench.runtime.parallel import map_parallel, use_job_count
from tests.benchmarks.conftest import ARRAY_COUNT

EXPERIMENTS = 200 if ARRAY_COUNT >= 40 else 3
# The reference, one method close to it, and one far from it.
METHODS = ("rma", "plm", "mas5")
VERDICT_STUDIES = ("sim-hgu95a", "sim-hgu133a", "sim-dilution", "sim-dense")
STUDIES = (*VERDICT_STUDIES, "3 + 3 spike-in")
DOCUMENTED_METRICS = (
    "signal_slope",
    "auc_fp100",
    "auc_weighted",
    "iqr",
    "sd_median",
    "moderated_t_auc",
)


@cache
def get_simulation(name):
    if name in VERDICT_STUDIES:
        return load_dataset(name, quick=True).open
    simulation = get_simulation("sim-hgu95a")
    latin = simulation.study
    indices = [index for index, group in enumerate(latin.groups) if group in ("a", "b")]
    names = [latin.arrays[index] for index in indices]
    design = spike_in_design(names, latin.spikes, latin.concentrations[indices])
    return replace(simulation, study=design)


def score_study(name, seed):
    study = get_simulation(name)
    chip = replace(study.plan, seed=len(STUDIES) * seed + STUDIES.index(name))
    simulation = replace(study, plan=chip, seed=seed)
    design, entries = simulation.build_design(), {}
    for output in run_recipes([load_recipe(method) for method in METHODS], simulation(), None):
        assessment = score_expression(
            replace(output.result, se=None), design, seed=seed, curves=False
        )
        entries[output.name] = MethodResult("scored", assessment)
    return DatasetResult(name, name, design.kind, True, {}, list(design.arrays), 0, entries)


def run_experiment(seed):
    """By study and metric: methods × (the score, then its resamples)."""
    methods = {name: load_recipe(name).get_info() for name in METHODS}
    results = add_overall_score(
        BenchmarkResult([score_study(name, seed) for name in STUDIES], methods, METRICS)
    )
    (verdict,) = compute_verdicts(
        replace(results, datasets=results.datasets[: len(VERDICT_STUDIES)])
    )

    def create_table(assessments, id):
        rows = [
            [assessments[name].scores[id], *assessments[name].resamples[id]] for name in METHODS
        ]
        return np.array(rows, dtype=np.float32)

    tables = {("verdict", "overall"): create_table(verdict.averages, "overall")}
    for dataset in results.datasets:
        for id, metric in results.metrics.items():
            if dataset.kind in metric.headline:
                tables[dataset.name, id] = create_table(dataset.get_assessments(), id)
    return tables


def compute_coverage(values):
    """``values`` is experiments × (the score, then its resamples)."""
    low, high = np.quantile(values[:, 1:], [0.05, 0.95], axis=1)
    mean = values[:, 0].mean()
    return 100 * np.mean((low <= mean) & (mean <= high))


def compute_coverages(experiments):
    """By study and metric: of each method, and then of each difference from the first."""
    by_key = {}
    for key in experiments[0]:
        reference, *others = np.stack([tables[key] for tables in experiments], axis=1)
        differences = [other - reference for other in others]
        by_key[key] = [compute_coverage(values) for values in (reference, *others, *differences)]
    return by_key


@pytest.fixture(scope="module")
def coverage_by_metric():
    with use_job_count(None):
        return compute_coverages(map_parallel(run_experiment, range(EXPERIMENTS)))


@pytest.mark.parametrize("study", ["verdict", *STUDIES])
def test_coverage(study, coverage_by_metric, record):
    coverages = {
        id: percentages for (name, id), percentages in coverage_by_metric.items() if name == study
    }
    for id, percentages in coverages.items():
        text = "rma {:.1f}%, plm {:.1f}%, mas5 {:.1f}%, plm − rma {:.1f}%, mas5 − rma {:.1f}%"
        record(f"{study}, `{id}`", text.format(*percentages))
    if EXPERIMENTS < 200:
        return
    assert min(coverages["overall"]) >= 80
    if study == "verdict" or study in VERDICT_STUDIES:
        for id in coverages.keys() & {"accuracy", "overall"}:
            assert all(85 <= percentage <= 97 for percentage in coverages[id]), id
    for id in DOCUMENTED_METRICS if study == "sim-hgu95a" else ():
        assert all(82 <= percentage <= 97 for percentage in coverages[id][:3]), id
