"""What follows the scoring of a default run: the verdict, and the gate on 3,600 scores."""

from dataclasses import replace

import pytest

import affybench
from affybench.api.score_frame import create_score_frame
from affybench.render.text.terminal import format_run_summary
from affybench.results.overall_score import add_overall_score
from tests.synthetic_results import (
    METRICS,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
)


@pytest.fixture(scope="module")
def results():
    extra_scores = {f"metric_{i}": 0.5 for i in range(43)}
    datasets = [
        create_dataset_result(
            {f"m{i}": create_assessment(i, **extra_scores) for i in range(18)}, f"set-{number}"
        )
        for number in range(4)
    ]
    original = create_benchmark_result(*datasets)
    declared = {id: replace(METRICS["signal_slope"], id=id) for id in extra_scores}
    return add_overall_score(replace(original, metrics=original.metrics | declared))


def test_verdict(benchmark, results):
    assert "Verdict on 4 simulated data sets" in benchmark(format_run_summary, results)


def test_update_and_check_a_baseline(benchmark, results, tmp_path):
    path = tmp_path / "baseline.toml"
    assert benchmark(affybench.check, create_score_frame(results), path, update=True).empty
    assert len(path.read_text().splitlines()) > 3600
