"""The controls, the verdict and the gate on complete runs of the simulator."""

import warnings

import pytest

import affybench
from affybench.metrics.validity_checks import USES_REPLICATE_LABELS
from affybench.results.ranking import compare_scores
from affybench.results.storage import read_results_directories
from affybench.results.verdict import compute_verdicts
from affybench.runtime.paths import get_catalogue_directory

INVALID_CONTROLS = {
    "rma-clustered",
    "rma-clustered-hits",
    "rma-components",
    "rma-flattened",
    "rma-shrunk",
    "farms-jittered",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("controls")
    with warnings.catch_warnings(action="ignore", category=affybench.MethodWarning):
        affybench.run(
            methods=["rma", "controls", "lad-treatment"], quick=True, out=output_directory
        )
    return read_results_directories(output_directory)


def test_shrinkage_controls_are_excluded_from_ranking_and_rescalings_are_not(results):
    (verdict,) = compute_verdicts(results)
    excluded = {name for name, average in verdict.averages.items() if average.exclusion_reasons}
    assert excluded - {"truth"} == INVALID_CONTROLS


def test_overall_score_is_one_for_truth_and_near_zero_without_signal(results):
    for dataset in results.datasets:
        assessments = dataset.get_assessments()
        assert assessments["truth"].scores["overall"] == pytest.approx(1, abs=1e-6)
        assert max(assessments[name].scores["overall"] for name in ("noise", "no-signal")) < 0.05


def test_halving_fold_changes_lowers_the_overall_score_but_not_detection(results):
    for dataset in results.datasets:
        halved, rma = (dataset.get_assessments()[name] for name in ("rma-halved", "rma"))
        assert halved.scores["detection"] == pytest.approx(rma.scores["detection"], abs=1e-9)
        assert compare_scores(halved, rma, results.metrics["overall"]).verdict == "worse"


def test_flattening_is_better_on_a_latin_square_and_worse_on_dense_changes(results):
    assessments = {dataset.name: dataset.get_assessments() for dataset in results.datasets}
    differences = [
        compare_scores(
            assessments[name]["rma-flattened"], assessments[name]["rma"], results.metrics["overall"]
        )
        for name in ("sim-hgu95a", "sim-dense")
    ]
    assert [difference.verdict for difference in differences] == ["better", "worse"]


def test_replicate_labels_are_marked(results):
    assessment = results.datasets[0].get_assessments()["lad-treatment"]
    assert USES_REPLICATE_LABELS() in assessment.exclusion_reasons


def test_gate_is_independent_of_job_count_and_detects_a_worse_summary(tmp_path):
    def run_gate(recipe, job_count, **options):
        affybench.run(
            "sim-hgu133a",
            {"mine": recipe},
            quick=True,
            jobs=job_count,
            cache=False,
            out=tmp_path / "out",
        )
        return affybench.check(tmp_path / "out", tmp_path / "baseline.toml", **options)

    rma, mean = get_catalogue_directory("methods") / "rma.toml", tmp_path / "mean.toml"
    mean.write_text(rma.read_text().replace("median-polish", "mean"))
    run_gate(rma, 1, update=True, metrics="*")
    assert run_gate(rma, 3, exact=True).empty
    changes = run_gate(mean, 1)
    assert "worse" in set(changes[changes.fails].change)
