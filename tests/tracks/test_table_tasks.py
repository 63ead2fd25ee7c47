import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import affybench
from affybench import InputError, MethodWarning
from affybench.harness.protocols import BenchmarkRequest
from affybench.harness.scoring import score_methods
from affybench.options.benchmark import ExecutionOptions, MatrixOptions, ScoringOptions
from affybench.options.data import DataOptions, SimulationOptions
from affybench.results.storage import read_results_directories
from affybench.tracks.imputation.matrices import read_complete_submatrix, simulate_matrix
from affybench.tracks.registry import TRACKS, get_track, get_track_of_kind
from affybench.tracks.two_colour.slides import simulate_slides
from tests.raising import raises_diagnostic


def run_and_pivot(**options):
    table = affybench.run(quick="datasets" not in options, **options)
    assert table["low"].le(table["value"]).all()
    assert table["value"].le(table["high"]).all()
    return table.pivot(index="method", columns="metric", values="value")


def read_failure_codes(directory):
    (dataset,) = read_results_directories(directory).datasets
    entries = dataset.entries.items()
    return {name: entry.reason.code for name, entry in entries if entry.status == "failed"}


def test_imputation_results_support_report_check_and_table(tmp_path):
    out, baseline = tmp_path / "results", tmp_path / "baseline.json"
    scores = run_and_pivot(track="imputation", methods=["zero", "knn", "entropy"], out=out)
    assert list(scores["overall"].sort_values().index) == ["zero", "knn", "entropy"]
    report = (out / "report.html").read_text()
    assert all(
        text in report for text in ("Imputed against hidden", "entropy: chose lsa", "brock2008")
    )
    affybench.check(out, baseline=baseline, update=True)
    assert affybench.check(out, baseline=baseline).empty
    assert affybench.table(out) is not None


def test_error_of_zero_imputation_equals_the_magnitude_of_the_values(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).choice([-3.0, 3.0], (300, 10)))
    table.iloc[:5, 0] = table.iloc[:100, 1] = np.nan
    table.rename(index="g{}".format, columns="a{}".format).to_csv(path := tmp_path / "m.csv")
    scores = run_and_pivot(track="imputation", datasets=path, methods="zero")
    assert scores.filter(like="lrmse").to_numpy() == pytest.approx(3)
    assert read_complete_submatrix(path).values.shape == (295, 9)


def test_a_sorted_file_gives_the_same_scores(tmp_path):
    table = pd.DataFrame(simulate_matrix(200, seed=0).values)
    table = table.rename(index="g{}".format, columns="a{}".format)
    table.to_csv(tmp_path / "m.csv")
    table.sort_values("a0").to_csv(tmp_path / "n.csv")
    first, second = (
        run_and_pivot(track="imputation", datasets=tmp_path / name, methods="knn")
        for name in ("m.csv", "n.csv")
    )
    assert first.equals(second)


def test_transformer_that_changes_the_scale_is_not_scored(tmp_path):
    methods = {"scaled": make_pipeline(StandardScaler(), SimpleImputer()), "zero": "zero"}
    with pytest.warns(MethodWarning, match="scaled"):
        scores = run_and_pivot(track="imputation", methods=methods, out=tmp_path)
    assert list(scores.index) == ["zero"]
    assert read_failure_codes(tmp_path) == {"scaled": "observed_values_changed"}


def test_user_transformers_are_scored_or_reported_as_failed(tmp_path):
    methods = {
        "mine": SimpleImputer(strategy="constant"),
        "identity": FunctionTransformer(),
        "z": "zero",
    }
    with pytest.warns(MethodWarning, match="identity"):
        scores = run_and_pivot(track="imputation", methods=methods, out=tmp_path)
    assert read_failure_codes(tmp_path) == {"identity": "values_not_imputed"}
    assert scores.loc["mine"].equals(scores.loc["z"])


def test_normalisation_scores_match_the_simulated_bias():
    scores = run_and_pivot(track="two-colour")
    assert scores.loc["none", "overall"] == 0
    assert scores.loc["median", "ratio_rmse"] > scores.loc["lowess", "ratio_rmse"]
    assert scores.loc["lowess", "ratio_rmse"] > scores.loc["print-tip", "ratio_rmse"]
    slides = simulate_slides(0, row_count=8)
    oriented = pd.DataFrame(slides.m * np.tile([1, -1], 3))
    variance = np.average(oriented.var(axis=1), weights=oriented.count(axis=1) - 1)
    assert scores.loc["none", "replicate_sd"] == pytest.approx(np.sqrt(variance))
    tip_means = pd.DataFrame(slides.m).groupby(slides.positions[:, 0]).mean()
    assert scores.loc["none", "tip_bias"] == pytest.approx(np.sqrt((tip_means**2).mean(axis=None)))


@pytest.mark.parametrize(("track", "method"), [("imputation", "knn"), ("two-colour", "lowess")])
def test_a_task_is_pickled_without_its_data(track, method):
    request = BenchmarkRequest(
        datasets=None,
        methods=method,
        data=DataOptions(simulation=SimulationOptions(quick=True, seed=3)),
        matrices=MatrixOptions(),
        scoring=ScoringOptions(),
        execution=ExecutionOptions(),
    )
    (task,) = get_track(track).load_planner()(request)
    (expected,) = score_methods(task, task.methods, cache_outputs=False)
    pickled = pickle.dumps(task)
    assert len(pickled) < 1000
    (actual,) = score_methods(pickle.loads(pickled), task.methods, cache_outputs=False)
    assert actual.entry.assessment.scores == expected.entry.assessment.scores
    assert get_track_of_kind(task.source.describe_dataset([]).kind) is TRACKS[track]


@pytest.mark.parametrize(
    ("track", "option", "value"),
    [
        ("imputation", "layout", "chip.cdf"),
        ("imputation", "floor", "affycomp"),
        ("imputation", "matrices", ["m.csv"]),
        ("imputation", "memory", "1GB"),
        ("two-colour", "scale", "log2"),
        ("two-colour", "exclude", "a"),
    ],
)
def test_option_that_the_track_does_not_use_is_rejected(track, option, value):
    with raises_diagnostic("unused_options", options=(option,)):
        affybench.run(track=track, **{option: value})


def test_misspelt_method_gets_a_suggestion():
    with raises_diagnostic("misspelt_name", suggestion="knn"):
        affybench.run(track="imputation", methods="kn")


@pytest.mark.parametrize(
    ("options", "valid_value"),
    [({"datasets": "golub"}, "sim-matrix"), ({"rank_by": "iqr"}, "lrmse")],
)
def test_error_for_an_unknown_name_lists_a_valid_value(options, valid_value):
    with pytest.raises(InputError, match=valid_value):
        affybench.run(track="imputation", **options)


def test_list_shows_each_track():
    assert {"bpca", "sim-matrix", "lrmse"} <= set(affybench.list("imputation")["name"])
    assert {"print-tip", "sim-slides", "dye_bias"} <= set(affybench.list("two-colour")["name"])
