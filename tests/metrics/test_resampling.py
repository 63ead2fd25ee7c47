from dataclasses import replace

import numpy as np
import pytest

from affybench.metrics.registry import get_matrix_metrics
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.scoring import score_expression
from tests.metrics import cases


@pytest.mark.parametrize("kind", cases.DESIGN_FACTORIES)
def test_resamples_depend_on_the_seed_and_scores_do_not(kind):
    design = cases.DESIGN_FACTORIES[kind]()
    expression = cases.simulate_expression(design)
    first, repeated, other = (score_expression(expression, design, seed=seed) for seed in (1, 1, 2))
    scores_only = score_expression(expression, design, resamples=0, curves=False)
    assert not scores_only.resamples
    assert not scores_only.curves
    assert scores_only.scores == pytest.approx(first.scores, abs=1e-12)
    for id in (metric.id for metric in get_matrix_metrics(kind) if kind in metric.headline):
        np.testing.assert_array_equal(first.resamples[id], repeated.resamples[id])
        assert not np.array_equal(first.resamples[id], other.resamples[id])
        low, high = np.quantile(first.resamples[id], [0.05, 0.95])
        assert low <= first.scores[id] <= high


def test_resamples_of_similar_methods_are_correlated():
    design = cases.create_latin_square()
    first, second = (
        score_expression(cases.simulate_expression(design, noise), design).resamples
        for noise in (0.5, 0.51)
    )
    for id in ("signal_slope", "auc_fp100", "iqr", "moderated_t_auc", "precision"):
        assert np.corrcoef(first[id], second[id])[0, 1] > 0.9, id


@pytest.mark.parametrize("sizes", [(40,), (10, 30), (400,), (4,) * 100])
def test_the_jackknife_gives_a_stratified_means_variance(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    values = 10 * groups + np.random.default_rng(0).normal(size=len(groups))
    plan = ResamplingPlan(cases.create_names("array", len(groups)), [], ["set"], 0, 4000)
    weights = plan.get_between_weights(dict(enumerate(groups)))
    variance = sum(size * values[groups == g].var(ddof=1) for g, size in enumerate(sizes))
    resamples = weights.compute_resamples(weights.array_weights @ values)
    assert len(weights.deleted_arrays) < 100
    assert resamples.std() == pytest.approx(
        np.sqrt(variance), rel=0.08 if len(groups) < 100 else 0.25
    )


def test_intervals_include_variance_of_spikes_arrays_and_nulls():
    design = cases.create_latin_square()
    rng = np.random.default_rng(0)
    x = np.log2(np.maximum(design.concentrations.T, 0.25))

    by_spike = cases.simulate_expression(design, noise=0)
    slopes = rng.normal(0, 0.2, 12)
    by_spike.values[:12] += slopes[:, None] * (x - 4)
    sd = score_expression(by_spike, design).resamples["signal_slope"].std()
    assert sd == pytest.approx(slopes.std(ddof=1) / np.sqrt(12), rel=0.25)

    by_array = cases.simulate_expression(design, noise=0)
    slopes = rng.normal(0, 0.2, 36)
    by_array.values[:12] += slopes * (x - 4)
    sd = score_expression(by_array, design).resamples["signal_slope"].std()
    assert sd == pytest.approx(slopes.std(ddof=1) / np.sqrt(36), rel=0.4)

    assessments = [
        score_expression(cases.simulate_expression(design, seed=seed), design, resamples=100)
        for seed in range(25)
    ]
    for id in ("iqr", "afp", "sd_median", "null_q99", "replicate_correlation"):
        stated = np.mean([each.resamples[id].std() for each in assessments])
        assert stated == pytest.approx(
            np.std([each.scores[id] for each in assessments]), rel=0.45
        ), id


def test_a_small_design_gets_no_interval():
    design = cases.create_latin_square((2, 2))
    assessment = score_expression(cases.simulate_expression(design), design)
    assert not assessment.resamples
    assert assessment.notes[-1].code == "too_few_arrays_for_intervals"

    design = cases.create_dilution(controls=3)
    resamples = score_expression(cases.simulate_expression(design), design).resamples
    assert "dilution_r2" in resamples
    assert "dilution_slope" not in resamples


def test_intervals_at_the_bounds_have_the_mid_p_width():
    design = cases.create_latin_square((3, 3))
    # The mid-P limit for 0 in 12, as each of the twelve spikes changes once.
    margin = 1 - 0.1 ** (1 / 12)
    expression = cases.simulate_expression(design, noise=0.01)
    all_detected = score_expression(expression, design).resamples
    expression.values[:12] = 8
    none_detected = score_expression(expression, design).resamples
    for id in ("step_auc_fp100", "detection_fc", "bh_power"):
        assert np.quantile(none_detected[id], [0.05, 0.95]) == pytest.approx([0, margin], abs=0.002)
        assert np.quantile(1 - all_detected[id], [0.05, 0.95]) == pytest.approx(
            [0, margin], abs=0.002
        )


@pytest.mark.parametrize("kind", ["spike-in", "dilution", "two-group"])
def test_intervals_have_nominal_coverage_and_halved_ones_do_not(kind):
    """Each experiment has new arrays, and gene-specific slopes."""
    design = (
        cases.create_latin_square((3,) * 6)
        if kind == "spike-in"
        else cases.DESIGN_FACTORIES[kind]()
    )
    assessments = []
    for seed in range(100):
        exact = cases.simulate_expression(design, noise=0, seed=seed)
        noise = cases.simulate_expression(design, noise=0.4, seed=seed).values - exact.values
        responses = np.random.default_rng([seed, 1]).normal(0.7, 0.15, (cases.PROBE_SET_COUNT, 1))
        expression = replace(exact, values=exact.values * responses + noise)
        assessments.append(
            score_expression(expression, design, seed=seed, resamples=100, curves=False)
        )

    for weights in ({"accuracy": 1}, {"detection": 2 / 3, "accuracy": 1 / 3}):
        scores = sum(
            w * np.array([each.scores[id] for each in assessments]) for id, w in weights.items()
        )
        resamples = sum(
            w * np.array([each.resamples[id] for each in assessments]) for id, w in weights.items()
        )
        below, above = np.quantile(resamples, [0.05, 0.95], axis=1) - scores
        errors = scores.mean() - scores
        stated, halved = (np.mean((below * f <= errors) & (errors <= above * f)) for f in (1, 0.5))
        assert halved < 0.82 <= stated
