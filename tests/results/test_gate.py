import math
import os
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench.api.score_frame import create_score_frame
from affybench.model.results import Assessment, MethodResult
from affybench.render.text.regression_report import format_checked_scope
from affybench.results.baseline import format_baseline, read_baseline
from affybench.results.baseline_update import create_empty_baseline, update_baseline
from affybench.results.gate import compare_with_baseline
from affybench.results.overall_score import add_overall_score
from affybench.results.storage import save_results
from affybench.testing import assert_no_regression
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    SPECIAL_CHARACTER_NAMES,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_special_names_result,
)


def create_results(**scores):
    return create_benchmark_result(
        create_dataset_result({"a": create_assessment(**scores), "b": create_assessment()})
    )


def read_toml(path):
    return tomllib.loads(path.read_text())


@pytest.fixture
def baseline(tmp_path):
    """A baseline that gates every metric."""
    save_results(create_results(), tmp_path / "before")
    affybench.check(tmp_path / "before", tmp_path / "baseline.toml", update=True, metrics="*")
    return tmp_path / "baseline.toml"


@pytest.fixture
def check(tmp_path, baseline):
    def run_check(after, **options):
        save_results(after, tmp_path / "after")
        changes = affybench.check(tmp_path / "after", baseline, **options)
        return [tuple(row) for row in changes[["method", "metric", "change", "fails"]].to_numpy()]

    return run_check


@pytest.mark.parametrize(
    ("metric", "value", "change"),
    [
        ("auc_fp100", 0.496, None),
        ("auc_fp100", 0.494, "worse"),
        ("auc_fp100", 0.506, "better"),
        ("signal_slope", 0.69, "worse"),
        ("signal_slope", 1.2, "better"),
        ("signal_slope", 1.4, "worse"),
        ("sd_median", 0.2019, None),
        ("sd_median", 0.2021, "worse"),
        ("afp", 20.19, None),
        ("afp", 20.21, "worse"),
        ("afp", 19, "better"),
        ("afp", math.nan, "not a number"),
    ],
)
def test_changes_are_classified_by_direction_and_tolerance(check, metric, value, change):
    expected = [("a", metric, change, change != "better")] if change else []
    assert check(create_results(**{metric: value})) == expected


def test_exact_allows_only_differences_below_the_stored_precision(check):
    assert check(create_results(afp=20 + 1e-12), exact=True) == []
    assert check(create_results(afp=20 - 1e-9), exact=True) == [("a", "afp", "better", True)]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({}, [("a", "", "vanished", True)]),
        (
            {"a": MethodResult("skipped", reason=create_diagnostic("no MMs"))},
            [("a", "", "vanished", True)],
        ),
        (
            {"a": MethodResult("failed", reason=create_diagnostic("it broke"))},
            [("a", "", "failed", True)],
        ),
        ({"a": create_assessment(), "pooled": Assessment({})}, []),
        ({"a": create_assessment(), "c": create_assessment()}, [("c", "", "new", False)]),
    ],
)
def test_missing_failed_and_new_methods_are_reported(check, entries, expected):
    assert (
        check(create_benchmark_result(create_dataset_result({"b": create_assessment(), **entries})))
        == expected
    )


def test_a_vanished_metric_or_data_set_fails(check):
    after = create_results()
    del after.datasets[0].get_assessments()["a"].scores["afp"]
    assert check(after) == [("a", "afp", "vanished", True)]
    check(
        create_benchmark_result(
            create_results().datasets[0], create_dataset_result({"a": create_assessment()}, "other")
        ),
        update=True,
    )
    assert check(create_results()) == [("", "", "vanished", True)]


def test_other_data_are_rejected_until_updated(check):
    after = create_results()
    after.datasets[0].identity["seed"] = "1"
    with raises_diagnostic("gate_different_identity", dataset="toy"):
        check(after)
    with raises_diagnostic("gate_different_datasets"):
        check(create_benchmark_result(create_dataset_result({"a": create_assessment()}, "other")))
    assert check(after, update=True) == []


def test_tolerances_and_their_comments_survive_an_update(check, baseline):
    tolerances = '[tolerances]\n# Noisy on ARM.\nafp = 5\n"a*" = "1%"\nspread = "50%"\n'
    baseline.write_text(baseline.read_text().replace("[tolerances]\n", tolerances))
    before = baseline.read_text()
    check(create_results(), update=True)
    assert baseline.read_text() == before
    assert check(create_results(afp=24, sd_median=0.29)) == []
    assert check(create_results(afp=24), tolerances={"count": "10%"}) == [
        ("a", "afp", "worse", True)
    ]


def test_tolerances_at_the_end_of_the_file_survive_too(check, baseline):
    text = baseline.read_text().replace("[tolerances]\n", "")
    baseline.write_text(f"{text}\n[tolerances]\nafp = 5\n")
    check(create_results(), update=True)
    assert check(create_results(afp=24)) == []


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("[tolerances]", "[tolerances]\nsd_medain = 1", "misspelt_name"),
        ("[tolerances]", "[tolerances]\nafp = -1", "tolerance_invalid"),
        ("[tolerances]", "[tolerance]", "baseline_invalid"),
        ("[tolerances]", "<<<<<<< HEAD", "baseline_invalid"),
        ("format = 3", "format = 4\nfuture = 1", "baseline_format_unsupported"),
        ("a.afp = 20.0", 'a.afp = "20"', "baseline_invalid"),
        ('toy = ["*"]', 'toy = ["overall", "sd_medain"]', "misspelt_name"),
        ('toy = ["*"]', "toy = []", "gate_no_comparable_scores"),
    ],
)
def test_an_invalid_baseline_is_rejected(check, baseline, old, new, code):
    baseline.write_text(baseline.read_text().replace(old, new))
    with raises_diagnostic(code):
        check(create_results())


def test_an_update_refuses_invalid_results_and_foreign_files(check, baseline):
    with raises_diagnostic("baseline_invalid_results"):
        check(create_results(afp=math.nan), update=True)
    baseline.write_text("[project]\n")
    with raises_diagnostic("baseline_invalid"):
        check(create_results(), update=True)
    assert baseline.read_text() == "[project]\n"


@given(st.text(min_size=1), st.floats(-1e12, 1e12))
def test_any_name_and_value_are_read_back(name, value):
    results = create_benchmark_result(
        create_dataset_result({name: create_assessment(afp=value)}, name)
    )
    text = format_baseline(update_baseline(create_empty_baseline(Path()), results))
    assert tomllib.loads(text)["scores"][name][name]["afp"] == pytest.approx(value, rel=1e-11)


def test_the_command_exits_with_1_and_writes_markdown(cli, tmp_path, baseline):
    save_results(create_special_names_result(), tmp_path / "after")
    status, stdout, _ = cli("check", tmp_path / "after", "--baseline", baseline)
    assert status == 1
    assert all(name in stdout for name in SPECIAL_CHARACTER_NAMES)
    summary = (tmp_path / "after" / "check.md").read_text()
    assert "Failed: 2 results" in summary
    assert r"| \<b\>a\_b \& 50%\</b\> |" in summary
    status, stdout, _ = cli("check", tmp_path / "before", "--baseline", baseline)
    assert (status, stdout[:7]) == (0, "Passed:")


def test_the_assertion_reports_changes_and_updates_on_request(tmp_path, baseline, monkeypatch):
    save_results(create_results(afp=30), tmp_path / "after")
    with pytest.raises(AssertionError, match=r"WORSE +toy +a +afp +20 +30 +\+10 +1%"):
        assert_no_regression(tmp_path / "after", baseline)
    monkeypatch.setenv("AFFYBENCH_UPDATE", "1")
    assert_no_regression(tmp_path / "after", baseline)
    assert "a.afp = 30.0" in baseline.read_text()


def test_the_summary_overwrites_no_other_file(tmp_path, baseline):
    (user_file := tmp_path / "before/check.md").write_text("my checklist")
    for summary, code in ((None, "check_summary_conflict"), (baseline, "output_is_input")):
        with raises_diagnostic(code):
            affybench.check(tmp_path / "before", baseline, summary=summary)
    assert user_file.read_text() == "my checklist"
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        affybench.check(tmp_path / "before", baseline, summary=pipe)
        assert "Passed" in reader.read()
    (link := tmp_path / "link.toml").symlink_to(baseline)
    affybench.check(tmp_path / "before", link, update=True, summary=tmp_path / "new.md")
    assert link.is_symlink()


def test_only_the_selected_metrics_are_gated(check):
    after = create_results(afp=30, auc_fp100=0.4, sd_median=math.nan)
    assert check(after, metrics=["signal_slope", "overall"]) == []
    assert check(after, metrics="auc_*") == [("a", "auc_fp100", "worse", True)]
    broken = create_benchmark_result(
        create_dataset_result(
            {"a": MethodResult("failed", reason=create_diagnostic("no")), "b": create_assessment()}
        )
    )
    assert check(broken, metrics="afp") == [("a", "", "failed", True)]
    with raises_diagnostic("misspelt_name"):
        check(after, metrics="afpp")
    with raises_diagnostic("misspelt_name"):
        check(create_results(), metrics="afpp", update=True)


def test_redefined_metrics_are_named_and_the_rest_are_checked(check, baseline, diagnostics):
    baseline.write_text(baseline.read_text().replace("overall = 2\n", ""))
    after = create_results(linearity=0.1, afp=30)
    after.metrics["linearity"] = replace(after.metrics["linearity"], version=2)
    assert check(after, exact=True) == [
        ("a", "afp", "worse", True),
        ("", "overall", "redefined", False),
        ("", "linearity", "redefined", False),
    ]
    assert diagnostics.get_details("check_metrics_redefined")["metrics"] == ("overall", "linearity")
    with raises_diagnostic("gate_metric_redefined"):
        check(after, metrics=["afp", "overall"])
    assert check(after, update=True) == []
    assert read_toml(baseline)["versions"] == {"overall": 2, "linearity": 2}


def test_an_overall_score_of_other_weights_is_rejected(tmp_path, user_dataset_options):
    baseline = tmp_path / "baseline.toml"
    affybench.check(affybench.run(methods="rma", **user_dataset_options), baseline, update=True)
    assert affybench.check(
        affybench.run(methods="rma", **user_dataset_options), baseline, exact=True
    ).empty
    other = affybench.run(methods="rma", weights={"detection": 1}, **user_dataset_options)
    with raises_diagnostic("gate_different_weights"):
        affybench.check(other, baseline)


def create_two_datasets(**scores):
    return create_benchmark_result(
        create_results(**scores).datasets[0],
        create_dataset_result({"a": create_assessment()}, "other"),
    )


def test_an_update_keeps_the_scores_that_the_results_lack(check, baseline, diagnostics):
    check(create_two_datasets(), update=True)
    expected = read_toml(baseline)
    expected["scores"]["toy"]["a"]["afp"] = 30
    subset = create_benchmark_result(create_dataset_result({"a": create_assessment(afp=30)}))
    del subset.datasets[0].get_assessments()["a"].scores["sd_median"]
    assert check(subset, update=True) == []
    assert read_toml(baseline) == expected
    details = diagnostics.get_details("baseline_scores_kept")
    assert (details["count"], set(details["datasets"])) == (15, {"toy", "other"})
    assert check(create_two_datasets(afp=30), exact=True) == []


def test_pruning_removes_scores_only_from_the_selected_datasets(check, baseline):
    check(create_two_datasets(), update=True)
    subset = create_benchmark_result(create_dataset_result({"a": create_assessment()}))
    with raises_diagnostic("check_prune_without_update"):
        check(subset, prune=True)
    for options, expected in (({"datasets": "toy"}, {"toy", "other"}), ({}, {"toy"})):
        check(subset, update=True, prune=True, **options)
        stored = read_toml(baseline)
        assert list(stored["scores"]["toy"]) == ["a"]
        assert all(stored[key].keys() == expected for key in ("scores", "identity", "gated"))


@pytest.mark.parametrize("changed", ["identity", "version", "weight"])
def test_kept_scores_are_never_relabelled(check, baseline, changed):
    subset = create_benchmark_result(create_dataset_result({"a": create_assessment()}))
    if changed == "identity":
        subset.datasets[0].identity["seed"] = "1"
    else:
        subset.metrics["linearity"] = replace(subset.metrics["linearity"], **{changed: 2})
    before = baseline.read_text()
    with raises_diagnostic("baseline_stale_scores", methods=("b",)):
        check(subset, update=True)
    assert baseline.read_text() == before
    assert check(subset, update=True, prune=True) == check(subset, exact=True) == []


def test_a_test_of_one_dataset_shares_a_baseline_with_a_larger_run(
    check, baseline, monkeypatch, diagnostics
):
    check(create_two_datasets(), update=True)
    before, scores = baseline.read_text(), create_score_frame(create_results())
    assert_no_regression(scores, baseline, datasets="toy")
    with pytest.raises(AssertionError, match=r"VANISHED +other"):
        assert_no_regression(scores, baseline)
    for mode in ("1", "prune"):
        monkeypatch.setenv("AFFYBENCH_UPDATE", mode)
        assert_no_regression(scores, baseline, datasets="toy")
        assert baseline.read_text() == before
    assert diagnostics == []


def test_a_pass_names_only_the_datasets_that_were_checked(baseline):
    report = compare_with_baseline(create_two_datasets(), read_baseline(baseline))
    assert report.passed
    assert {key.dataset for key in report.checked} == {"toy"}
    assert (len(report.checked), report.unchecked_datasets) == (14, ["other"])
    assert "toy (simulated)" in format_checked_scope(report)
    assert "other" not in format_checked_scope(report)


def test_a_new_baseline_gates_the_overall_score_and_its_components(check, baseline):
    baseline.unlink()
    check(create_results(), update=True)
    assert read_toml(baseline)["gated"] == {"toy": ["overall", "detection", "linearity"]}
    after = create_results(detection=0.7, afp=30)
    improvements = [("a", "overall", "better", False), ("a", "detection", "better", False)]
    assert check(after) == improvements
    for options in ({"metrics": "*"}, {"tolerances": {"afp": 1}}):
        assert check(after, **options) == [*improvements, ("a", "afp", "worse", True)]
    assert check(create_results(afp=30), exact=True) == [("a", "afp", "worse", True)]


def test_an_update_with_new_weights_gates_the_new_components(check, baseline):
    check(create_results(), update=True, metrics="afp")
    check(add_overall_score(create_results(), {"signal_slope": 1}), update=True)
    assert read_toml(baseline)["gated"] == {"toy": ["afp", "overall", "signal_slope"]}


def test_a_dataset_without_an_overall_score_gates_its_headline_metrics(check, baseline):
    baseline.unlink()
    check(
        create_benchmark_result(create_dataset_result({"a": Assessment({"sd_median": 0.2})})),
        update=True,
    )
    after = create_benchmark_result(create_dataset_result({"a": Assessment({"sd_median": 0.3})}))
    assert check(after) == [("a", "sd_median", "worse", True)]


def test_a_new_validity_failure_is_gated_though_the_overall_score_improves(check, baseline):
    baseline.unlink()
    check(create_results(), update=True)
    after = create_results(
        detection=0.9, signal_slope=0.3, exclusion_reasons=["compresses small changes"]
    )
    after.metrics["signal_slope"] = replace(after.metrics["signal_slope"], limit=0.5)
    assert check(after)[-1] == ("a", "signal_slope", "worse", True)


def test_the_overall_score_is_reported_before_its_components_and_other_metrics(check, tmp_path):
    changes = check(create_results(afp=30, auc_fp100=0.4, linearity=0.7, detection=0.9))
    metrics = [metric for _, metric, _, _ in changes]
    assert metrics == ["overall", "linearity", "detection", "auc_fp100", "afp"]
    conclusion = (tmp_path / "after/check.md").read_text().splitlines()[2]
    assert conclusion.startswith("**Failed: no regression in the overall score")
