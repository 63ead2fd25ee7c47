"""The texts and curve ids of formats 1 and 2 are upgraded at load."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from affybench.metrics.validity_checks import EXCLUSION_REASONS
from affybench.model.diagnostics import format_diagnostic
from affybench.results.storage import CORRUPT_RESULTS, read_results_directories, save_results
from tests.raising import raises_diagnostic

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def load_edited(tmp_path):
    """Load a copy of released results, after ``edit(dataset, assessment)`` on its first entry."""

    def load(edit, version=2):
        shutil.copytree(RELEASED / f"format-{version}/results", tmp_path, dirs_exist_ok=True)
        manifest = json.loads((tmp_path / "manifest.json").read_text())
        dataset = manifest["datasets"][0]
        edit(dataset, dataset["entries"][0]["assessment"])
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        migrated = read_results_directories(tmp_path).datasets[0]
        return migrated, next(iter(migrated.get_assessments().values()))

    return load


@pytest.mark.parametrize("version", [1, 2])
def test_texts_are_displayed_unchanged(load_edited, version):
    text = "It wrote nothing to {output} or {@seed}. Twice }{."

    def edit(dataset, assessment):
        dataset.update(notes=[text], flagged={"a": [text]})
        assessment.update(notes=[text], apart=[text], left_out={"afp": text})

    dataset, assessment = load_edited(edit, version)
    messages = [
        *dataset.notes,
        *dataset.flagged["a"],
        *assessment.notes,
        *assessment.exclusion_reasons,
    ]
    assert [*map(format_diagnostic, [*messages, assessment.omitted_metrics["afp"]])] == [text] * 5


@pytest.mark.parametrize("check_id", EXCLUSION_REASONS)
def test_a_validity_failure_recovers_its_code_and_value(load_edited, check_id):
    expected = EXCLUSION_REASONS[check_id](value=0.57)
    _, assessment = load_edited(lambda _, each: each.update(apart=[format_diagnostic(expected)]))
    assert assessment.exclusion_reasons == [expected]


def test_a_remedy_becomes_the_hint(load_edited):
    hint = "If they were made from arrays of another --seed, score them with that seed."
    _, assessment = load_edited(lambda _, each: each.update(notes=[f"They differ. {hint}"]))
    assert assessment.notes[0].hint == hint


@pytest.mark.parametrize("has_overall", [True, False])
def test_a_caveat_on_the_overall_score_is_kept_only_with_that_score(load_edited, has_overall):
    caveat = "Replicates that touch it earn no precision in the overall score."

    def edit(dataset, assessment):
        assessment["notes"] = [f"2.5% of the values lie on a floor. {caveat}"]
        for entry in [] if has_overall else dataset["entries"]:
            del entry["assessment"]["scores"]["overall"]

    _, assessment = load_edited(edit, 1)
    assert assessment.notes[0].caveat == caveat * has_overall


@pytest.mark.parametrize(
    ("metric", "expected_id"),
    [
        ("full_auc_moderated_t", "roc_full"),
        ("standardised_auc", "roc_full_standardised"),
        ("log_ratio_auc", "roc_full_log_ratio"),
        ("full_auc_fc", "roc_full_fc"),
    ],
)
def test_the_full_roc_curve_gets_the_id_of_its_statistic(
    load_edited, tmp_path, metric, expected_id
):
    def edit(dataset, assessment):
        assessment["scores"][metric] = 0.9
        assessment["curves"].append("roc_full")
        with np.load(tmp_path / dataset["data"]) as archive:
            arrays = dict(archive) | {"0/roc_full/x": np.arange(3)}
        np.savez(tmp_path / dataset["data"], **arrays)

    _, assessment = load_edited(edit, 1)
    assert [id for id in assessment.curves if id.startswith("roc_full")] == [expected_id]
    assert assessment.curves[expected_id]["x"].tolist() == [0, 1, 2]


def test_a_template_without_its_details_is_rejected_at_load(tmp_path):
    save_results(read_results_directories(RELEASED / "format-2/results"), tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["datasets"][0]["notes"][0]["template"] = "{absent}"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with raises_diagnostic(CORRUPT_RESULTS.code):
        read_results_directories(tmp_path)
