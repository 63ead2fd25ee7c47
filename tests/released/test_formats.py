"""Files that a release stored load completely. The sample files are never regenerated."""

import json
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import affybench
from affybench.api.score_frame import create_score_table
from affybench.data.dataset_registry import load_dataset
from affybench.pipeline.recipes import load_recipe
from affybench.results.baseline import read_baseline
from affybench.results.gate import compare_with_baseline
from affybench.results.storage import read_results_directories
from affybench.tracks.expression.dataset_reader import DatasetReader


def parametrize_formats(name):
    """Run a test on the directory of each format in which this file was stored."""
    directories = [path.parent for path in sorted(Path(__file__).parent.glob(f"format-*/{name}"))]
    return pytest.mark.parametrize("stored", directories, ids=lambda path: path.name, indirect=True)


@pytest.fixture
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


@parametrize_formats("results")
def test_a_results_directory_gives_its_scores_intervals_and_figures(stored, tmp_path):
    saved = pd.read_csv(stored / "results/scores.csv")
    pd.testing.assert_frame_equal(
        create_score_table(read_results_directories(stored / "results")), saved
    )
    affybench.report(stored / "results", out=tmp_path / "report.html")
    assert "ROC: all pairs" in (tmp_path / "report.html").read_text()


@parametrize_formats("results")
def test_the_overall_score_keeps_the_meaning_that_it_was_stored_with(stored):
    saved = pd.read_csv(stored / "results/scores.csv").query("metric == 'overall'")
    verdict = affybench.verdict(stored / "results").set_index("method").loc[saved["method"]]
    assert verdict[["score", "low", "high"]].to_numpy() == pytest.approx(
        saved[["value", "low", "high"]].to_numpy()
    )


def test_a_baseline_of_format_1_checks_newer_results_on_unchanged_metrics(tmp_path, diagnostics):
    released_directory = Path(__file__).parent
    old = (
        (released_directory / "format-1/baseline.toml").read_text().replace("format-1", "format-2")
    )
    (tmp_path / "old.toml").write_text(old)
    changes = affybench.check(
        released_directory / "format-2/results",
        tmp_path / "old.toml",
        summary=tmp_path / "check.md",
    )
    assert diagnostics.codes == ["check_metrics_redefined"]
    redefined = set(changes.query("change == 'redefined'")["metric"])
    assert redefined == {"overall", "linearity", "precision"}
    # The two directories come from different synthetic matrices, so the scores differ.
    changed = set(changes.query("change in ('better', 'worse')")["metric"])
    assert "signal_slope" in changed
    assert not changed & redefined


@parametrize_formats("baseline.toml")
def test_a_baseline_still_passes_its_results(stored):
    assert affybench.check(stored / "results", stored / "baseline.toml", exact=True).empty


@parametrize_formats("baseline.toml")
def test_a_baseline_gates_every_score_before_and_after_an_update(stored):
    path = stored / "baseline.toml"
    original = tomllib.loads(path.read_text())
    for _ in range(2):
        report = compare_with_baseline(
            read_results_directories(stored / "results"), read_baseline(path)
        )
        assert len(report.checked) == len(pd.read_csv(stored / "results/scores.csv"))
        affybench.check(stored / "results", path, update=True)
    updated = tomllib.loads(path.read_text())
    for table in original.keys() - {"format"}:
        assert updated[table] == original[table]


def test_results_of_format_1_gain_the_sources_of_their_published_scores(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "format-1/results", tmp_path / "results")
    manifest = json.loads((directory / "manifest.json").read_text())
    current = load_dataset("hgu95a")
    method = next(iter(current.published))
    manifest["datasets"][0].update(name="hgu95a", published={method: current.published[method]})
    (directory / "manifest.json").write_text(json.dumps(manifest))
    (dataset,) = read_results_directories(directory).datasets
    assert dataset.published == current.published
    assert dataset.published_sources[method] == current.published_sources[method]


@pytest.mark.parametrize("format_name", ["format-1", "format-2"])
def test_a_stored_leaderboard_entry_gets_its_own_name(format_name, tmp_path):
    stored = Path(__file__).parent / format_name
    directory = shutil.copytree(stored / "results", tmp_path / "results")
    manifest = json.loads((directory / "manifest.json").read_text())
    entry = load_dataset("hgu95a").published["affycomp-q-FARMS"]
    manifest["datasets"][0].update(name="hgu95a", published={"farms": entry})
    (directory / "manifest.json").write_text(json.dumps(manifest))
    published = read_results_directories(directory).datasets[0].published
    assert "farms" not in published
    assert published["affycomp-q-FARMS"] == entry


@parametrize_formats("recipe.toml")
def test_a_recipe_keeps_its_steps(stored):
    steps = [step.to_table() for step in load_recipe(stored / "recipe.toml").steps]
    assert steps[2] == {"summary": "median-polish", "max_iter": 20, "tol": 0.001}
    assert steps[3]["target"] == 100


@parametrize_formats("dataset.toml")
def test_a_dataset_file_keeps_its_identity_digest(stored):
    (scored,) = read_results_directories(stored / "results").datasets
    dataset = load_dataset(stored / "dataset.toml")
    assert dataset.name == scored.name
    assert DatasetReader(dataset).design_key == scored.identity["design"]


def test_results_of_format_3_keep_their_reference_and_diagnostics():
    results = read_results_directories(Path(__file__).parent / "format-3/results")
    notes = results.datasets[0].get_assessments()["noisier"].notes
    (floor_note,) = (note for note in notes if note.code == "values_floored")
    assert (results.reference, floor_note.details["non_positive_count"]) == ("noisier", 1)
