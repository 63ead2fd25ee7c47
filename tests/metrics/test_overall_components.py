"""Detection, accuracy, linearity and precision: definitions and invariances."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from affybench.metrics.registry import get_metric
from affybench.metrics.scoring import score_expression
from tests.metrics import cases


def get_scale_invariant_scores(assessment):
    return {id: assessment.scores[id] for id in ("detection", "linearity", "precision")}


def compute_overall_score(assessment):
    return sum(score * get_metric(id).weight for id, score in assessment.scores.items())


def test_scale_invariance_holds_if_most_variances_are_zero():
    design = cases.create_latin_square((3, 3))
    expression = cases.simulate_expression(design, noise=0.8)
    expression.values[200:] = 3
    small = replace(expression, values=expression.values / 1000)
    assert get_scale_invariant_scores(score_expression(small, design)) == pytest.approx(
        get_scale_invariant_scores(score_expression(expression, design))
    )


@pytest.mark.parametrize("kind", ["spike-in", "dilution", "two-group"])
def test_precision_is_zero_for_floored_replicates(kind):
    design = cases.DESIGN_FACTORIES[kind]()
    expression = cases.simulate_expression(design)
    values = np.where(expression.values < 8, -5, expression.values)
    method_floored = score_expression(replace(expression, values=values), design)
    floored = score_expression(replace(expression, values=values, floored_fraction=0.3), design)
    assert floored.scores["precision"] < score_expression(expression, design).scores["precision"]
    assert get_scale_invariant_scores(method_floored) == get_scale_invariant_scores(floored)
    assert method_floored.notes[0].code == "values_on_floor"
    assert floored.notes[0].details["fraction"] == pytest.approx(0.3, abs=5e-4)


@pytest.mark.parametrize("kind", ["spike-in", "dilution", "two-group"])
def test_negative_or_constant_response_scores_zero(kind):
    design = cases.DESIGN_FACTORIES[kind]()
    expression = cases.simulate_expression(design)
    for factor in (-1, 0):
        scores = score_expression(
            replace(expression, values=factor * expression.values), design
        ).scores
        assert scores["linearity"] == scores["precision"] == 0


@pytest.mark.parametrize("perturbation", ["one lower cell", "jitter"])
def test_floor_is_detected_without_exact_ties(perturbation):
    design = cases.create_latin_square()
    expression = cases.simulate_expression(design)
    values = np.maximum(expression.values, 8)
    exact = score_expression(replace(expression, values=values.copy()), design, resamples=0)
    if perturbation == "jitter":
        values += np.random.default_rng(0).normal(0, 0.02, values.shape)
    else:
        values[values.argmin() // values.shape[1], values.argmin() % values.shape[1]] -= 0.001
    perturbed = score_expression(replace(expression, values=values), design, resamples=0)
    assert perturbed.notes[0].code == "values_on_floor"
    assert perturbed.scores["precision"] == pytest.approx(exact.scores["precision"], abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_noise_scores_near_zero_on_two_levels(seed):
    design = cases.create_latin_square((3, 3))
    expression = cases.simulate_expression(design, probe_sets=5000)
    noise = np.random.default_rng(seed).normal(0, 0.001, expression.values.shape)
    values = expression.values.mean(axis=1, keepdims=True) + noise
    assessment = score_expression(replace(expression, values=values), design, resamples=0)
    assert assessment.scores["signal_r2"] > 0.8
    assert assessment.scores["linearity"] < 0.1
    assert assessment.scores["precision"] == 0
    assert compute_overall_score(assessment) < 0.05


@pytest.mark.parametrize("kind", ["spike-in", "dilution", "two-group"])
@pytest.mark.parametrize("factor", [0, 0.5, 1, 1.2, 3])
def test_accuracy_of_a_rescaled_truth(kind, factor):
    design = cases.DESIGN_FACTORIES[kind]()
    exact = cases.simulate_expression(design, noise=0)
    assessment = score_expression(replace(exact, values=factor * exact.values), design, resamples=0)
    assert assessment.scores["accuracy"] == pytest.approx(max(1 - (factor - 1) ** 2, 0), abs=1e-9)


def test_accuracy_and_detection_match_definitions():
    def compute_accuracy(ratios):
        observed, true = np.concatenate(ratios, axis=-1)
        return 1 - np.sum((observed - true) ** 2) / np.sum(true**2)

    design = cases.create_latin_square((2, 3, 2, 2, 1), blocks=True)
    expression = cases.simulate_expression(design)
    levels, ratios = design.concentrations, []
    for first, second in design.pairs:
        for spike in np.flatnonzero(levels[first] * levels[second]):
            true = np.log2(levels[second, spike] / levels[first, spike])
            if 0 < abs(true) <= 2:
                ratios.append([np.diff(expression.values[spike, [first, second]]), [true]])
    scores = score_expression(expression, design).scores
    assert scores["accuracy"] == pytest.approx(compute_accuracy(ratios))
    components = [scores[f"detection_{part}"] for part in ("fc", "t", "small")]
    assert scores["detection"] == pytest.approx(np.mean(components))

    design = cases.create_dilution()
    expression = cases.simulate_expression(design)
    groups, ratios = np.array(design.groups), []
    for tissue, (low, high) in product(["liver", "brain"], combinations([1.25, 5, 20], 2)):
        first, second = (expression.values[:, groups == f"{tissue} {a}"] for a in (low, high))
        ratio = second.mean(axis=1) - first.mean(axis=1)
        ratios.append([ratio[8:] - ratio[:8].mean(), np.full(492, np.log2(high / low))])
    scores = score_expression(expression, design).scores
    assert scores["accuracy"] == pytest.approx(compute_accuracy(ratios))
    assert scores["detection"] == scores["consistency"]
