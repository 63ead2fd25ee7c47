from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.model.results import Assessment, MethodResult
from affybench.render.tables.frames import create_verdict_frame
from affybench.render.tables.verdict import summarise_verdicts
from affybench.results.overall_score import add_overall_score
from affybench.results.verdict import compute_verdicts
from tests.synthetic_results import (
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
)


def create_scored_dataset(name="toy", kind="spike-in", simulated=True, **overall):
    """A data set on which each method has the given overall score."""
    entries = {
        method: create_assessment(seed, detection=score, linearity=score)
        for seed, (method, score) in enumerate(overall.items())
    }
    return create_dataset_result(entries, name, simulated, kind)


def create_three_datasets():
    return [
        create_scored_dataset("square-1", a=0.9, b=0.7, c=0.5),
        create_scored_dataset("square-2", a=0.7, b=0.5, c=0.5),
        create_scored_dataset("dense", "two-group", a=0.4, b=0.7, c=0.5),
    ]


def format_verdict(results):
    (summary,) = summarise_verdicts(results)
    return " ".join(summary.sentences + (summary.table.notes if summary.table else []))


def test_kinds_count_equally_per_resample():
    results = create_benchmark_result(*create_three_datasets())
    (verdict,) = compute_verdicts(results, "c")
    ranks = {each.method: each for each in verdict.ranking.method_ranks}
    assert {name: each.value for name, each in ranks.items()} == pytest.approx(
        {"b": 0.65, "a": 0.6, "c": 0.5}
    )

    def average_resamples(method):
        one, two, dense = (
            each.get_assessments()[method].resamples["overall"] for each in results.datasets
        )
        return ((one + two) / 2 + dense) / 2

    assert ranks["b"].interval == pytest.approx(np.quantile(average_resamples("b"), [0.05, 0.95]))
    expected_interval = np.quantile(average_resamples("b") - average_resamples("c"), [0.05, 0.95])
    assert ranks["b"].difference.interval == pytest.approx(expected_interval)
    assert verdict.winner == "b"
    assert verdict.leaders == {"square-1": "a", "square-2": "a", "dense": "b"}
    deficit = verdict.largest_deficits["a"]
    assert (deficit.size, deficit.dataset) == (pytest.approx(0.3), "dense")
    assert "Use b: its overall score, 0.650" in format_verdict(results)


def test_lead_fraction_is_the_fraction_of_weights_that_favour_a_method():
    # a gains 0.2 on the squares and loses 0.3 on dense, so it leads when they weigh over 0.6.
    (verdict,) = compute_verdicts(create_benchmark_result(*create_three_datasets()))
    assert verdict.lead_fractions == pytest.approx({"a": 0.4, "b": 0.6, "c": 0}, abs=0.04)
    detector = create_assessment(detection=0.9, linearity=0.1)
    linear = create_assessment(detection=0.6, linearity=0.2)
    (verdict,) = compute_verdicts(
        create_benchmark_result(create_dataset_result({"detector": detector, "linear": linear}))
    )
    assert verdict.lead_fractions == pytest.approx({"detector": 0.75, "linear": 0.25}, abs=0.04)


def test_real_and_simulated_have_separate_verdicts_but_share_exclusions():
    simulated, real = (
        create_scored_dataset(a=0.9, b=0.7, c=0.8),
        create_scored_dataset("real", simulated=False, a=1, b=0.8, c=0),
    )
    simulated.get_assessments()["a"].exclusion_reasons.append(
        create_diagnostic("invents {value:.0%} of its changes", value=0.87)
    )
    results = create_benchmark_result(simulated, real)
    assert [(each.data_origin, each.winner) for each in compute_verdicts(results)] == [
        ("real", "b"),
        ("simulated", "c"),
    ]
    row = create_verdict_frame(results).set_index(["data", "method"]).loc["real", "a"]
    assert (row.score, row.apart) == (1, "invents 87% of its changes (seen on toy)")
    assert row.isna()["rank"]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (MethodResult("failed"), "failed"),
        (MethodResult("skipped"), "was skipped"),
        (None, "was not run"),
    ],
)
def test_a_method_that_lacks_a_dataset_is_not_ranked(entry, reason):
    datasets = create_three_datasets()
    del datasets[2].entries["a"]
    datasets[2].entries |= {"a": entry} if entry else {}
    results = create_benchmark_result(*datasets)
    assert [each.method for each in compute_verdicts(results)[0].ranking.method_ranks] == ["b", "c"]
    assert f"Not ranked: a {reason} on dense." in format_verdict(results)
    assert "is not ranked, but scores above b on square-1 and square-2" in format_verdict(results)


def create_single_method_results():
    return create_benchmark_result(create_scored_dataset(a=0.9, truth=1.0), controls=["truth"])


def create_sd_weighted_results():
    return add_overall_score(create_benchmark_result(*create_three_datasets()), {"sd_median": 1})


def create_results_without_truth():
    spreads = {name: Assessment({"sd_median": sd}) for name, sd in [("a", 0.1), ("b", 0.2)]}
    return create_benchmark_result(create_dataset_result(spreads, kind="replicates"))


def create_disjoint_results():
    return create_benchmark_result(
        create_scored_dataset("one", a=0.9, b=0.1), create_scored_dataset("two", c=0.8, d=0.1)
    )


def create_noise_results():
    return create_benchmark_result(create_scored_dataset(a=0.03, b=0.01))


@pytest.mark.parametrize(
    "create_results",
    [
        create_single_method_results,
        create_sd_weighted_results,
        create_results_without_truth,
        create_disjoint_results,
        create_noise_results,
    ],
)
def test_no_winner_without_two_valid_methods(create_results):
    assert compute_verdicts(create_results())[0].winner is None
    assert format_verdict(create_results()).startswith("No method is recommended")
    assert create_verdict_frame(create_results())["rank"].isna().all()


def test_verdict_claims_no_significance_without_intervals():
    datasets = create_three_datasets()
    for each in datasets[0].get_assessments().values():
        each.resamples.clear()
    assert "too few to say whether its lead is more than chance" in format_verdict(
        create_benchmark_result(*datasets)
    )


def test_weighted_kinds_limit_a_weight_to_those_kinds():
    results = create_benchmark_result(
        create_dataset_result({"a": create_assessment(detection=0.2, linearity=1.0)})
    )
    results.metrics["linearity"] = replace(
        results.metrics["linearity"], weighted_kinds=("replicates",)
    )
    assert add_overall_score(results).datasets[0].get_assessments()["a"].scores[
        "overall"
    ] == pytest.approx(0.2)
    reweighted = add_overall_score(results, {"linearity": 1})
    assert reweighted.datasets[0].get_assessments()["a"].scores["overall"] == 1


@given(st.lists(st.tuples(*[st.floats(0.1, 1)] * 3), min_size=1, max_size=4), st.randoms())
def test_a_score_depends_on_neither_other_methods_nor_order(scores, random):
    def create_datasets(*names):
        return [
            create_scored_dataset(
                str(i), ["spike-in", "dilution"][i % 2], **dict(zip(names, row, strict=False))
            )
            for i, row in enumerate(scores)
        ]

    (full,) = compute_verdicts(create_benchmark_result(*create_datasets("a", "b", "c")))
    (few,) = compute_verdicts(
        create_benchmark_result(*random.sample(create_datasets("a"), len(scores)))
    )
    assert few.averages["a"].scores == pytest.approx(full.averages["a"].scores)
    assert sum(full.lead_fractions.values()) == pytest.approx(1)
