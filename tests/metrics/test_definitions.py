"""Metrics with no external reference, against direct implementations of their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from affybench.data.designs import spike_in_design
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.roc import AverageRoc, SpikeRanks
from affybench.metrics.scoring import score_expression
from affybench.model.expression import Expression
from tests.metrics import cases


def compute_true_positives(nulls, positives, depth=200):
    """The expected TP(k): each probe set counts for the fraction of positives among its ties."""
    ordered = np.sort(np.append(nulls, positives))[::-1]
    return np.cumsum([np.sum(positives == s) / np.sum(ordered == s) for s in ordered[:depth]])


def compute_auc(comparisons, limit, comparison_weights=None):
    true = np.average(
        [compute_true_positives(*each) for each in comparisons], 0, comparison_weights
    )
    positives = np.average([len(each[1]) for each in comparisons], 0, comparison_weights)
    return true[np.arange(1, len(true) + 1) - true < limit - 1e-7].mean() / positives


@given(st.integers(0, 10_000), st.integers(0, 2))
def test_each_resample_of_the_roc_is_that_of_the_resampled_data(seed, decimals):
    rng = np.random.default_rng(seed)
    nulls = list(rng.normal(0, 1, (3, 250)).round(decimals))
    spikes = rng.normal(1.5, 1, (3, 8)).round(decimals)
    positive = rng.random((3, 8)) < 0.8
    plan = ResamplingPlan(
        cases.create_names("array", 6), cases.create_names("set", 8), ["set0"], seed, 3
    )
    weights = plan.get_between_weights(dict.fromkeys(range(6), "one group"))
    comparison_weights = rng.random((len(weights.array_weights), 3))
    roc = AverageRoc(weights, 250)
    roc.add_comparisons(SpikeRanks.from_keys(positive, np.sort(nulls), spikes), comparison_weights)
    for row in (0, 2, 8, -1):
        weighting, resample = (index[row] for index in weights.row_indices)
        resampled = [
            np.repeat(spikes[c], plan.spike_counts[resample] * positive[c]) for c in range(3)
        ]
        expected = compute_auc(
            list(zip(nulls, resampled, strict=True)), 25, comparison_weights[weighting]
        )
        assert roc.compute_auc(25)[0][row] == pytest.approx(expected)


def test_spike_in_with_ties_and_unchanged_spikes_matches_definitions():
    levels = np.repeat([[1, 2, 0, 4, 8], [2, 2, 1, 8, 4], [2, 0.5, 1, 8, 64]], [2, 1, 3], axis=0)
    design = spike_in_design(cases.create_names("array", 6), cases.create_names("set", 5), levels)
    expression = cases.simulate_expression(design, noise=0.5)
    values = expression.values.round(1)
    scores = score_expression(replace(expression, values=values), design).scores

    directed_pairs = [*design.pairs, *design.pairs[:, ::-1]]
    m = np.array(
        [values[:, later] - values[:, earlier] for earlier, later in directed_pairs]
    ).round(9)
    before, after = (levels[list(side)] for side in zip(*directed_pairs, strict=True))
    nulls, spikes, positive = m[:, 5:], m[:, :5], before != after
    comparisons = [(abs(n), abs(s[p])) for n, s, p in zip(nulls, spikes, positive, strict=True)]
    present = positive & (before * after > 0)
    curve = np.median(np.sort(nulls, axis=1), axis=0)
    small = present & (np.maximum(before, after) <= np.minimum(4, 2 * np.minimum(before, after)))
    counts = np.array([np.sum(abs(curve).round(9) >= size) for size in abs(spikes[small])])
    passed = [
        np.mean([(np.sum(n > s) + ties) <= np.arange(101) for ties in range(np.sum(n == s) + 1)])
        for n, positives in comparisons
        for s in positives
    ]
    fits = [
        stats.linregress(np.log2(c[c > 0]), y[c > 0])
        for c, y in zip(levels.T, values, strict=False)
        if len(set(c[c > 0])) > 1
    ]
    expected = {
        "auc_fp10": compute_auc(comparisons, 10),
        "auc_fp100": compute_auc(comparisons, 100),
        "step_auc_fp100": np.mean(passed),
        "afp": np.mean(np.sum(abs(nulls) >= 1, axis=1)),
        "atp": np.sum(abs(spikes[positive]) >= 1) / len(m),
        "affycomp_iqr": np.diff(np.quantile(nulls, [100 / 495, 0.25], axis=1), axis=0).mean(),
        "fc_slope": np.polyfit(np.log2(after[present] / before[present]), spikes[present], 1)[0],
        "null_iqr": stats.iqr(curve),
        "null_q999": np.quantile(abs(curve), 0.999),
        "auc_low": np.mean(counts[:, None] <= np.minimum(np.arange(101), 99)),
        "gene_slope_mean": np.mean([fit.slope for fit in fits]),
        "gene_r2_mean": np.mean([fit.rvalue**2 for fit in fits]),
    }
    assert {id: scores[id] for id in expected} == pytest.approx(expected)


def test_t_tests_exclude_unchanged_spikes():
    levels = np.repeat([[1, 2, 4, 8, 16, 3], [2, 4, 8, 4, 8, 3]], [3, 4], axis=0)
    design = spike_in_design(cases.create_names("array", 7), cases.create_names("set", 6), levels)
    expression = cases.simulate_expression(design, noise=0.4)
    expression.values[5:12, 3:] += 3
    scores = score_expression(expression, design).scores
    for id, equal in (("t_auc", True), ("welch_auc", False)):
        p = stats.ttest_ind(*np.hsplit(expression.values, [3]), axis=1, equal_var=equal).pvalue
        assert scores[id] == pytest.approx(compute_auc([(-p[6:], -p[:5])], 100))
    true = round(scores["bh_power"] * 5)
    assert scores["bh_fdp"] == pytest.approx(6 / (6 + true))


def test_standard_error_metrics_match_definitions():
    design = cases.create_replicates((3, 4))
    expression = cases.simulate_expression(design)
    se = np.random.default_rng(0).lognormal(size=expression.values.shape)
    se[0] = np.nan
    assessment = score_expression(replace(expression, se=se), design)
    stated = np.log2([np.mean(part**2, axis=1) for part in np.hsplit(se[1:], [3])]).ravel() / 2
    sds = [part.std(axis=1, ddof=1) for part in np.hsplit(expression.values[1:], [3])]
    observed = np.log2(sds).ravel()
    assert assessment.scores["se_log_ratio_iqr"] == pytest.approx(stats.iqr(stated - observed))
    assert assessment.scores["se_correlation"] == pytest.approx(np.corrcoef(stated, observed)[0, 1])
    # With seven arrays the interval is wider than a correlation's 1 / √n.
    assert 1 < np.std(assessment.resamples["se_correlation"]) * np.sqrt(len(stated)) < 2


@pytest.mark.parametrize("kind", ["spike-in", "two-group"])
def test_pooled_standardised_auc_equals_t_auc(kind):
    design = cases.DESIGN_FACTORIES[kind]()
    arrays = cases.simulate_expression(design, noise=0.6)
    sides = [[arrays.values[:, side] for side in sides] for sides in design.comparisons]
    extras = {
        "log_ratio": np.column_stack([b.mean(axis=1) - a.mean(axis=1) for a, b in sides]),
        "standardised_log_ratio": np.column_stack([stats.ttest_ind(*s, axis=1)[0] for s in sides]),
    }
    pooled = Expression(arrays.probe_sets, ("all",), arrays.values[:, :1], extras=extras)
    assessment = score_expression(replace(pooled, columns_are="groups"), design)
    assert (
        list(assessment.scores)
        == list(assessment.resamples)
        == ["log_ratio_auc", "standardised_auc"]
    )
    same = score_expression(arrays, design).scores["t_auc" if kind == "spike-in" else "full_auc_t"]
    assert assessment.scores["standardised_auc"] == pytest.approx(same)
    assert assessment.omitted_metrics["fc_slope"].code == "replicates_pooled"
