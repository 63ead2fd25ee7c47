import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.results.overall_score import add_overall_score, normalise_score
from affybench.results.ranking import (
    compare_scores,
    compute_score_interval,
    find_best_methods,
    rank_methods,
)
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    METRICS,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_mixed_status_result,
)


def rank_by_method(results, **options):
    return {
        each.method: each
        for each in rank_methods(results, results.datasets[0], **options).method_ranks
    }


def test_the_overall_score_is_the_weighted_mean_per_resample():
    good = create_mixed_status_result().datasets[0].get_assessments()["good"]
    assert good.scores["overall"] == pytest.approx((3 * 0.7 + 0.8) / 4)
    expected = (3 * good.resamples["detection"] + np.minimum(good.resamples["linearity"], 1)) / 4
    np.testing.assert_allclose(good.resamples["overall"], expected)


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [
        ("auc_fp100", 0.4, 0.5),
        ("signal_slope", 0.75, 0.75),
        ("signal_slope", 1.25, 0.75),
        ("signal_slope", -3, 0),
        ("sd_median", 0.25, 0.8),
        ("afp", 0, 1),
    ],
)
def test_scores_are_normalised_to_the_unit_interval(metric, value, expected):
    assert normalise_score(value, METRICS[metric], create_assessment()) == pytest.approx(expected)


def test_users_weights_replace_the_declared_ones_and_persist():
    original = create_mixed_status_result()
    weighted = add_overall_score(add_overall_score(original, {"sd_median": 1, "auc_fp100": 3}))
    assert rank_by_method(weighted)["good"].value == pytest.approx((1 / 1.2 + 3 * 0.5 / 0.8) / 4)
    assert rank_by_method(original)["good"].value == pytest.approx(0.725)


@pytest.mark.parametrize(
    ("weights", "code"),
    [
        ({"sd_medain": 1}, "misspelt_name"),
        ({"afp": -1}, "weight_invalid"),
        ({"afp": float("nan")}, "weight_invalid"),
        ({"afp": 0}, "weights_all_zero"),
    ],
)
def test_invalid_weights_are_rejected(weights, code):
    with raises_diagnostic(code):
        add_overall_score(create_mixed_status_result(), weights)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_a_score_never_depends_on_the_other_methods(others):
    weights = {"detection": 1, "sd_median": 2}
    competitors = {
        f"m{i}": create_assessment(i, detection=x, sd_median=x) for i, x in enumerate(others)
    }
    alone = add_overall_score(
        create_benchmark_result(create_dataset_result({"me": create_assessment()})), weights
    )
    with_competitors = add_overall_score(
        create_benchmark_result(create_dataset_result({"me": create_assessment(), **competitors})),
        weights,
    )
    assert rank_by_method(alone)["me"].value == rank_by_method(with_competitors)["me"].value
    assert rank_by_method(alone)["me"].interval == rank_by_method(with_competitors)["me"].interval


def test_an_interval_is_the_central_90_percent():
    scores = create_assessment()
    assert compute_score_interval(scores, "afp") == pytest.approx(
        np.quantile(scores.resamples["afp"], [0.05, 0.95])
    )


def test_ties_come_from_paired_differences_not_from_overlap():
    pair = {"a": create_assessment(1, detection=0.64), "b": create_assessment(2, detection=0.6)}
    table = rank_by_method(create_benchmark_result(create_dataset_result(pair)))
    assert table["a"].interval[0] < table["b"].interval[1]
    assert (table["a"].tied_with, table["a"].rank_interval) == ((), (1, 1))


def test_groups_are_ranked_separately():
    results = create_mixed_status_result()
    ranking = rank_methods(results, results.datasets[0])
    assert [
        (each.method, each.group, each.rank, each.rank_interval) for each in ranking.method_ranks
    ] == [
        ("good", "ranked", 1, (1, 2)),
        ("twin", "ranked", 2, (1, 2)),
        ("poor", "ranked", 3, (3, 3)),
        ("flat", "apart", 1, (1, 1)),
        ("truth", "control", 1, (1, 1)),
    ]
    assert ranking.method_ranks[0].tied_with == ("twin",)
    assert {name: reason.code for name, reason in ranking.unranked.items()} == {
        "pooled": "no_overall_components"
    }


def test_scores_that_differ_by_rounding_share_a_rank():
    pair = {"a": create_assessment(), "halved": create_assessment(detection=0.6 + 1e-13)}
    table = rank_by_method(create_benchmark_result(create_dataset_result(pair)))
    assert [(each.rank, each.rank_interval) for each in table.values()] == [(1, (1, 1))] * 2
    assert table["a"].tied_with == ("halved",)


def test_a_slope_ranks_by_its_distance_from_the_ideal():
    slopes = {"steep": 1.6, "near": 1.1, "shallow": 0.7}
    entries = {
        name: create_assessment(common_sd=0.01, signal_slope=x) for name, x in slopes.items()
    }
    table = rank_by_method(
        create_benchmark_result(create_dataset_result(entries)),
        by="signal_slope",
        reference="shallow",
    )
    assert list(table) == ["near", "shallow", "steep"]
    assert table["steep"].difference.value == pytest.approx(0.9)
    assert (table["steep"].difference.verdict, table["near"].difference.verdict) == (
        "worse",
        "better",
    )
    assert table["shallow"].difference is None


def test_a_design_without_resamples_has_no_comparison():
    entries = {
        "a": create_assessment(common_sd=0, detection=0.9),
        "b": create_assessment(common_sd=0),
    }
    first = rank_by_method(create_benchmark_result(create_dataset_result(entries)), reference="b")[
        "a"
    ]
    assert (first.interval, first.rank_interval, first.difference.verdict) == (None, None, None)
    assert find_best_methods(entries, METRICS["detection"]) == ["a"]


def test_a_nan_score_is_not_ranked():
    results = create_benchmark_result(
        create_dataset_result({"a": create_assessment(), "b": create_assessment(detection=np.nan)})
    )
    assert list(rank_methods(results, results.datasets[0]).unranked) == ["b"]


@given(st.floats(0, 2), st.floats(0, 2), st.sampled_from(list(METRICS)))
def test_comparisons_are_antisymmetric(x, y, id):
    one, two = create_assessment(1, **{id: x}), create_assessment(2, **{id: y})
    forward, back = compare_scores(one, two, METRICS[id]), compare_scores(two, one, METRICS[id])
    assert forward.interval == pytest.approx((-back.interval[1], -back.interval[0]))
    assert {forward.verdict, back.verdict} in ({"tied"}, {"better", "worse"})


@pytest.mark.parametrize("options", [{"by": "signal-slope"}, {"reference": "god"}])
def test_unknown_options_are_rejected(options):
    with raises_diagnostic("misspelt_name"):
        rank_by_method(create_mixed_status_result(), **options)
