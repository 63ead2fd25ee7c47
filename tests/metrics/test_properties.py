"""Invariants of scoring, for every design and matrix."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from affybench.data.designs import (
    create_dilution_design,
    create_replicate_design,
    create_two_group_design,
    spike_in_design,
)
from affybench.metrics.registry import METRICS, get_matrix_metrics, get_metric
from affybench.metrics.scoring import score_expression
from affybench.model.errors import InputError
from tests.metrics import cases

pytestmark = pytest.mark.filterwarnings("error")
parametrize_kinds = pytest.mark.parametrize("kind", cases.DESIGN_FACTORIES)
seeds = st.integers(0, 10_000)


def reorder_design(design, order, spike_order):
    """The design that the same sheet gives with its rows and spike columns shuffled."""
    arrays, groups, blocks, tissues, amounts = (
        [column[index] for index in order] if column else []
        for column in (design.arrays, design.groups, design.blocks, design.tissues, design.amounts)
    )
    spikes = [design.spikes[index] for index in spike_order]
    if design.kind == "spike-in":
        levels = design.concentrations[order][:, spike_order]
        return spike_in_design(arrays, spikes, levels, blocks)
    if design.kind == "dilution":
        controls = dict(zip(spikes, design.concentrations[0, spike_order], strict=True))
        return create_dilution_design(arrays, tissues, amounts, controls)
    if design.kind == "two-group":
        return create_two_group_design(arrays, groups, "control", design.fold_changes)
    return create_replicate_design(arrays, groups)


@parametrize_kinds
@settings(max_examples=5)
@given(seed=seeds, decimals=st.sampled_from([1, 9]), shift=st.floats(-20, 20))
def test_scores_are_invariant_to_order_and_offset(kind, seed, decimals, shift):
    rng = np.random.default_rng(seed)
    design = cases.DESIGN_FACTORIES[kind]()
    if kind == "spike-in":
        design = cases.create_latin_square((3, 4, 3, 2, 3), blocks=bool(seed % 2))
    expression = cases.simulate_expression(design, seed=seed)
    values, se = expression.values.round(decimals), rng.lognormal(size=expression.values.shape)
    before = score_expression(replace(expression, values=values, se=se), design)

    rows, columns = map(rng.permutation, values.shape)
    design = reorder_design(design, columns, rng.permutation(len(design.spikes)))
    probe_sets = tuple(expression.probe_sets[row] for row in rows)
    values, se = values[rows][:, columns] + shift, se[rows][:, columns]
    after = score_expression(
        replace(expression, probe_sets=probe_sets, values=values, se=se), design
    )
    assert after.scores == pytest.approx(before.scores, abs=1e-9)
    assert after.resamples.keys() == before.resamples.keys()
    for id in before.resamples if decimals == 9 else ():
        np.testing.assert_allclose(after.resamples[id], before.resamples[id], atol=1e-6, err_msg=id)


@parametrize_kinds
def test_an_exact_matrix_scores_every_ideal(kind):
    design = cases.DESIGN_FACTORIES[kind]()
    assessment = score_expression(cases.simulate_expression(design, noise=0), design)
    assert assessment.scores == pytest.approx(assessment.ideals, abs=1e-9)
    omitted_ids = {id for id in assessment.omitted_metrics if get_metric(id).limit is None}
    assert omitted_ids == {"se_log_ratio_iqr", "se_correlation"}
    assert not assessment.exclusion_reasons
    if kind == "spike-in":
        assert assessment.ideals["auc_fp25"] == pytest.approx(1 - 11 / (2 * (12 + 25 - 1)))
        assert assessment.ideals["atp"] == pytest.approx(12)


def test_noise_scores_near_chance():
    def score_noise(design, probe_sets, seed=0):
        expression = cases.simulate_expression(design, probe_sets=probe_sets)
        noise = np.random.default_rng(seed).normal(size=expression.values.shape)
        return score_expression(replace(expression, values=noise), design, resamples=0).scores

    square = cases.create_latin_square()
    spike_ins = [score_noise(square, 2000, seed) for seed in range(20)]
    # By 50 false positives, on average, a random ranking has also passed 50 in 2,000 of the spikes.
    for id in ("auc_fp100", "step_auc_fp100", "t_auc", "moderated_t_auc", "auc_weighted"):
        assert np.mean([each[id] for each in spike_ins]) == pytest.approx(50 / 2000, abs=0.008)
    dense = score_noise(cases.create_two_groups(probe_sets=2000), 2000)
    for id in ("full_auc_fc", "full_auc_t", "full_auc_welch", "full_auc_moderated_t"):
        assert dense[id] == pytest.approx(0.5, abs=0.05)


@st.composite
def generate_degenerate_designs(draw):
    sizes = st.lists(st.integers(1, 4), min_size=1, max_size=4)
    kind = draw(st.sampled_from([*cases.DESIGN_FACTORIES, "spike-in"]))
    if kind == "replicates":
        return cases.create_replicates(draw(sizes))
    if kind == "two-group":
        return cases.create_two_groups((draw(st.integers(1, 4)), draw(st.integers(1, 4))), 10)
    if kind == "dilution":
        tissues = ("liver", "brain", "heart")[: draw(st.integers(1, 3))]
        amounts = (1, 4, 10)[: draw(st.integers(1, 3))]
        return cases.create_dilution(
            tissues, amounts, draw(st.integers(1, 3)), draw(st.integers(0, 10))
        )
    rng = np.random.default_rng(draw(seeds))
    counts, spikes = draw(sizes), draw(st.sampled_from([1, 3, 10]))
    choices = draw(st.sampled_from([[0, 1], [1, 2], [0, 1, 2, 3, 8, 16, 64, 128]]))
    levels = np.repeat(rng.choice(choices, (len(counts), spikes)), counts, axis=0)
    blocks = rng.choice(list("abc"), len(levels)).tolist() if draw(st.booleans()) else ()
    arrays = cases.create_names("array", len(levels))
    return spike_in_design(arrays, cases.create_names("set", spikes), levels, blocks)


@settings(max_examples=250)
@given(
    generate_degenerate_designs(),
    st.sampled_from([10, 11, 40, 130]),
    st.sampled_from([0, 0.3]),
    st.booleans(),
)
def test_every_metric_has_a_score_or_an_omission_reason(design, probe_sets, noise, constant):
    expression = cases.simulate_expression(design, noise, probe_sets=probe_sets)
    baseline = score_expression(
        cases.simulate_expression(design, probe_sets=probe_sets), design, resamples=0, curves=False
    )
    if constant:
        expression = replace(expression, values=np.full_like(expression.values, 7.1))
    floored = 0.1 if probe_sets == 40 else 0
    truth = cases.simulate_true_amounts(design, probe_sets) if probe_sets % 2 == 0 else None
    expression = replace(expression, se=expression.values, floored_fraction=floored)
    assessment = score_expression(expression, design, truth=truth, resamples=40)

    declared = {metric.id for metric in get_matrix_metrics(design.kind)}
    assert (
        assessment.scores.keys() | assessment.omitted_metrics.keys()
    ) & METRICS.keys() == declared
    assert not assessment.scores.keys() & assessment.omitted_metrics.keys()
    assert assessment.ideals.keys() == assessment.scores.keys() >= assessment.resamples.keys()
    curves = [
        array
        for id in assessment.curves.keys() - {"false_positives"}
        for array in assessment.curves[id].values()
    ]
    assert not any(np.isnan(array).any() for array in curves if array.dtype.kind == "f")
    assert np.isfinite([*assessment.scores.values(), *assessment.ideals.values()]).all()
    assert all(np.isfinite(values).all() for values in assessment.resamples.values())
    # The overall score has the same components for every method.
    components = [
        {id for id in each.scores if get_metric(id).weight} for each in (assessment, baseline)
    ]
    assert components[0] == components[1]


def test_invalid_matrices_are_rejected():
    design = cases.create_latin_square()
    expression = cases.simulate_expression(design)
    with pytest.raises(InputError, match="no row for the spikes set0"):
        score_expression(
            replace(expression, probe_sets=("other", *expression.probe_sets[1:])), design
        )
    expression.values[20, 3] = np.nan
    with pytest.raises(InputError, match="finite"):
        score_expression(expression, design)
    design = cases.create_two_groups()
    with pytest.raises(InputError, match="100 of the matrix's probe sets a change and 0"):
        score_expression(cases.simulate_expression(design, probe_sets=100), design)
