import pickle
from dataclasses import replace

import pandas as pd
import pytest

import affybench
from affybench import verdict
from affybench.api.result_loading import load_results
from affybench.api.score_frame import create_score_frame, get_frame_results
from affybench.cli.benchmark_output import print_scores
from affybench.options.results import RankingOptions
from affybench.results.storage import save_results
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_mixed_status_result,
    create_special_names_result,
)


@pytest.fixture
def scores():
    return create_score_frame(replace(create_mixed_status_result(), reference="poor"))


def test_a_reference_adds_the_paired_differences(scores):
    good = scores.set_index(["method", "metric"]).loc["good", "detection"]
    assert (good.difference, good.comparison) == (pytest.approx(0.3), "better")
    assert 0.28 < good.difference_low < good.difference_high < 0.32
    assert scores.query("method == 'poor'")["difference"].isna().all()


def test_a_directory_and_a_frame_keep_the_options_of_their_run(tmp_path, user_dataset_options):
    options = {"reference": "mas5", "rank_by": "iqr", "weights": {"signal_slope": 1}}
    directory = tmp_path / "results"
    frame = affybench.run(methods=["rma", "mas5"], out=directory, **options, **user_dataset_options)
    written_report = (directory / "report.html").read_text()
    for source in (frame, directory, [frame, directory]):
        for verb in (affybench.table, verdict, affybench.figure):
            pd.testing.assert_frame_equal(verb(source), verb(frame))
        assert verdict(source).set_index("method")["difference"].notna().to_dict() == {
            "rma": True,
            "mas5": False,
        }
        assert affybench.explain(source).reference == "mas5"
    for source in (frame, [directory]):
        assert affybench.report(source, out=tmp_path / "r.html").read_text() == written_report
    assert affybench.explain(directory, reference="rma").reference == "rma"
    assert "difference" not in verdict(directory, reference="")


def test_the_first_reference_and_ranking_metric_take_precedence(diagnostics):
    frames = [
        create_score_frame(
            replace(create_mixed_status_result(), reference=reference, rank_by=rank_by)
        )
        for reference, rank_by in ((None, None), ("poor", "afp"), ("good", "sd_median"))
    ]
    merged = load_results(frames, RankingOptions(reference="twin", rank_by="linearity"))
    assert (merged.reference, merged.rank_by, diagnostics) == ("twin", "linearity", [])
    merged = load_results(frames)
    assert (merged.reference, merged.rank_by) == ("poor", "afp")
    assert diagnostics.codes == ["merge_reference_ignored", "merge_rank_by_ignored"]


def test_a_reference_follows_its_method_when_that_is_renamed(scores):
    other = create_score_frame(
        create_benchmark_result(create_dataset_result({"poor": create_assessment(detection=0.1)}))
    )
    assert load_results([other, scores]).reference == "poor (run 2)"


@pytest.mark.parametrize(("source", "code"), [([], "no_results"), (3, "invalid_results_source")])
def test_an_invalid_source_is_rejected(source, code):
    with raises_diagnostic(code):
        verdict(source)


def test_the_gate_takes_a_frame_or_a_directory(tmp_path):
    save_results(create_special_names_result(), tmp_path / "results")
    affybench.check(tmp_path / "results", tmp_path / "baseline.toml", update=True)
    assert affybench.check(
        create_score_frame(create_special_names_result()), tmp_path / "baseline.toml", exact=True
    ).empty


def test_ordinary_use_copies_no_results(scores, tmp_path):
    original = get_frame_results(scores)
    for same in (
        scores.copy(),
        scores.sort_values("value"),
        scores.assign(width=1),
        scores.set_index("method").reset_index(),
        scores.merge(pd.DataFrame({"dataset": ["toy"], "year": [2002]})),
        pd.concat([scores[10:], scores[:10]]),
    ):
        assert get_frame_results(same) is original
    assert list(get_frame_results(pickle.loads(pickle.dumps(scores))).methods) == list(
        original.methods
    )
    scores.to_parquet(tmp_path / "scores.parquet")
    assert len(pd.concat([scores, create_score_frame(create_special_names_result())])) > len(scores)
    assert scores.attrs == {"notes": {"toy": []}}
    with raises_diagnostic("frame_without_results"):
        get_frame_results(pd.read_parquet(tmp_path / "scores.parquet"))


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[table["method"] != "good"],
        lambda table: table.round(2),
        lambda table: table.replace({"method": {"good": "mine"}}),
        lambda table: table.assign(difference=0.0),
        lambda table: table.drop(columns="low"),
        lambda table: pd.concat([table, table]),
    ],
)
def test_a_filtered_or_edited_frame_is_rejected(scores, change):
    with raises_diagnostic("frame_modified"):
        affybench.table(change(scores))


def test_a_frame_that_is_edited_in_place_is_rejected(scores):
    scores.loc[0, "value"] = 1.0
    with raises_diagnostic("frame_modified"):
        affybench.table(scores)


def test_merging_does_not_modify_the_runs(scores):
    assert {"good", "=1+1"} <= set(
        affybench.table(scores, create_score_frame(create_special_names_result()))["method"]
    )
    assert "=1+1" not in set(affybench.table(scores)["method"])


def test_a_run_prints_its_own_results_and_not_those_in_the_directory(scores, tmp_path, capsys):
    save_results(create_special_names_result(), tmp_path)
    print_scores(scores, tmp_path / "report.html", details=False)
    stdout = capsys.readouterr().out
    assert "twin" in stdout
    assert "=1+1" not in stdout
