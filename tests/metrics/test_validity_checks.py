"""Methods that distort the data are excluded, and valid measures are not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import f_oneway

from affybench.data.dataset_registry import load_dataset
from affybench.data.design_sheets import read_design
from affybench.metrics.registry import METRICS
from affybench.metrics.scoring import score_expression
from affybench.metrics.validity_checks import EXCLUSION_REASONS
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.tracks.expression.controls import CONTROLS
from tests.metrics import cases

SIMULATED = ("sim-hgu133a", "sim-dilution", "sim-dense")


@cache
def compute_simulated(name, method="rma"):
    dataset = load_dataset(name, quick=True)
    expression = run_recipe(load_recipe(method), dataset.open()).as_log2()
    return expression, dataset.design, dataset.truth()


def score_transformed(name, transform, method="rma"):
    expression, design, truth = compute_simulated(name, method)
    values = transform(expression.values, expression.probe_sets, design)
    return score_expression(replace(expression, values=values), design, truth=truth, resamples=0)


def has_failed(assessment, id):
    return any(reason.code == EXCLUSION_REASONS[id].code for reason in assessment.exclusion_reasons)


def decompose(values, design):
    """Return each gene's mean, and its between-group and within-group deviations."""
    is_same_group = np.array(design.groups)[:, None] == np.array(design.groups)
    mean, groups = (
        values.mean(axis=1, keepdims=True),
        values @ (is_same_group / is_same_group.sum(axis=0)),
    )
    return mean, groups - mean, values - groups


def create_noise(values, sd):
    return np.random.default_rng(0).normal(0, sd, values.shape)


def test_every_check_has_an_exclusion_reason():
    assert EXCLUSION_REASONS.keys() == {
        id for id, metric in METRICS.items() if metric.limit is not None
    }


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.parametrize("method", ["rma", "mas5", "gcrma-pm"])
def test_valid_measures_are_not_excluded_at_any_scale(name, method):
    def scale_by_brightness(values, probe_sets, design):
        mean = values.mean(axis=1, keepdims=True)
        return mean + (values - mean) * (1 + 1 / (1 + np.exp2(mean - np.median(mean))))

    for transform in (
        lambda values, *_: values,
        lambda values, *_: values / 2,
        scale_by_brightness,
    ):
        assert not score_transformed(name, transform, method).exclusion_reasons


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.parametrize("jitter", [0, 0.05])
def test_retention_equals_the_shrinkage_factor_despite_added_noise(name, jitter):
    def shrink_within_groups(values, probe_sets, design):
        mean, between, within = decompose(values, design)
        return mean + between + within / 2 + create_noise(values, jitter)

    assessment = score_transformed(name, shrink_within_groups)
    id = "variation_kept" if name == "sim-dilution" else "variation_kept_unchanged"
    assert assessment.scores[id] == pytest.approx(0.5, abs=0.12)
    assert has_failed(assessment, id)


@pytest.mark.parametrize(
    ("control", "name", "check_id"),
    [
        ("rma-clustered", "sim-hgu133a", "false_alarms"),
        ("rma-clustered", "sim-dense", "false_alarms"),
        ("rma-clustered-hits", "sim-hgu133a", "changed_noise"),
        ("rma-clustered-hits", "sim-dense", "variation_kept"),
        ("rma-components", "sim-dense", "variation_kept"),
        ("rma-shrunk", "sim-hgu133a", "small_response_abundant"),
        ("rma-flattened", "sim-dilution", "unchanged_noise"),
        ("farms-jittered", "sim-hgu133a", "small_response_rare"),
        ("farms-jittered", "sim-dense", "small_response"),
    ],
)
def test_controls_are_excluded(control, name, check_id):
    assert has_failed(
        score_transformed(name, CONTROLS[control].transform, CONTROLS[control].base), check_id
    )


def test_farms_fails_only_the_shrinkage_checks():
    for name in SIMULATED:
        assessment = score_transformed(name, lambda values, *_: values, "farms")
        validity = [id for id, metric in METRICS.items() if metric.section == "Validity"]
        assert not any(has_failed(assessment, id) for id in validity)
    assert has_failed(assessment, "small_response")


def test_false_alarms_are_those_of_an_f_test():
    design = cases.create_latin_square((3, 4, 2))
    expression = cases.simulate_expression(design)
    mean, between, within = decompose(expression.values, design)
    values = mean + between + within / 5
    p = f_oneway(*np.split(values[12:], [3, 7], axis=1), axis=1).pvalue
    assessment = score_expression(replace(expression, values=values), design)
    assert assessment.scores["false_alarms"] == pytest.approx(np.mean(p < 1e-4))
    assert assessment.exclusion_reasons == [
        EXCLUSION_REASONS["false_alarms"](value=np.mean(p < 1e-4))
    ]


@pytest.mark.parametrize("sizes", [(1,) * 12, (1, 1), (2, 2)])
def test_flattening_is_detected_with_few_or_no_replicates(sizes):
    design = cases.create_latin_square(sizes)
    expression = cases.simulate_expression(design)
    assert not score_expression(expression, design).exclusion_reasons
    nulls = expression.values[12:]
    nulls += 0.99 * (nulls.mean(axis=1, keepdims=True) - nulls)
    assert has_failed(score_expression(expression, design), "unchanged_noise")


def test_shrinkage_is_detected_without_true_amounts():
    design = cases.create_two_groups(probe_sets=3000)
    expression = cases.simulate_expression(design, probe_sets=3000)
    assert not score_expression(expression, design).exclusion_reasons
    mean, between, within = decompose(expression.values, design)
    values = mean + (between + within) * np.where(between.std(axis=1, keepdims=True) < 0.55, 0.4, 1)
    assert has_failed(
        score_expression(replace(expression, values=values), design), "small_change_slope"
    )


def test_one_sided_changes_are_not_reported_as_shrinkage():
    """Normalisation then moves every log ratio down, as on the Golden Spike arrays."""
    design = cases.create_two_groups(probe_sets=3000)
    positive_changes = {name: max(ratio, 1 / ratio) for name, ratio in design.fold_changes.items()}
    design = replace(design, fold_changes=positive_changes)
    expression = cases.simulate_expression(design, probe_sets=3000)
    expression.values[:, design.comparisons[0][1]] -= 0.5
    assessment = score_expression(expression, design)
    assert assessment.scores["small_change_slope"] == pytest.approx(1, abs=0.25)
    assert not assessment.exclusion_reasons


def test_matrix_from_another_seed_gets_a_note():
    expression, design, truth = compute_simulated("sim-dense")
    assert not score_expression(expression, design, truth=truth, resamples=0).notes
    other = load_dataset("sim-dense", quick=True, seed=1).truth()
    notes = score_expression(expression, design, truth=other, resamples=0).notes
    assert notes[0].code == "simulated_samples_mismatch"


def test_exclusions_depend_on_neither_seed_nor_resamples():
    expression, design, truth = compute_simulated("sim-dense")
    expression = replace(
        expression, values=CONTROLS["rma-clustered"].transform(expression.values, (), design)
    )
    assessment = [
        score_expression(
            expression, design, truth=truth, seed=seed, resamples=count
        ).exclusion_reasons
        for seed, count in ((0, 0), (1, 50))
    ]
    assert assessment[0] == assessment[1] != []


@pytest.mark.parametrize("method", ["rma", "vsn", "gcrma-pm", "plier", "farms"])
def test_only_farms_is_excluded_on_real_arrays(shared, method):
    directory = shared / "reference/hgu95a-spikein"
    probe_sets = pd.read_csv(directory / "rma.csv.gz", index_col=0).index
    design, _ = read_design(shared / "data/hgu95a-spikein/sampleinfo.txt", list(probe_sets))
    expression = cases.read_expression(directory / f"{method}.csv.gz", design)
    for jitter in (0, 0.02, 0.05):
        values = expression.values + create_noise(expression.values, jitter)
        assessment = score_expression(replace(expression, values=values), design, resamples=0)
        assert (
            len(assessment.exclusion_reasons)
            == has_failed(assessment, "unchanged_noise")
            == (method == "farms")
        )

    values = CONTROLS["no-signal"].transform(expression.values, (), design)
    scores = score_expression(replace(expression, values=values), design, resamples=0).scores
    assert max(scores[id] for id in ("detection", "accuracy", "linearity", "precision")) < 0.05
