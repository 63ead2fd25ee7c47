"""Interval coverage, and the run time of ranking and quality control, on an ordinary study."""

import pandas as pd
import pytest

from tests.benchmarks.conftest import ARRAY_COUNT
from tests.studies import compute_coverage, score_studies

STUDY_COUNT = 200 if ARRAY_COUNT >= 40 else 5


@pytest.mark.parametrize("array_count", [6, 12])
def test_coverage_of_split_half(array_count, record):
    percentages = compute_coverage(
        score_studies(STUDY_COUNT, ("rma", "plm", "mas5", "dfw"), array_count, 400)
    )
    summary = ", ".join(f"{name} {percentage:.1f}%" for name, percentage in percentages.items())
    title = f"Coverage of `split_half`, {STUDY_COUNT} simulated studies of {array_count} arrays"
    record(title, summary)
    assert percentages.between(85, 97).all() or STUDY_COUNT < 200


@pytest.mark.parametrize("replicates", [False, True])
def test_run_time_of_ranking_every_measure(
    affybench_process, cels, layout, sequences, tmp_path, record, replicates
):
    names = sorted(file.name for file in cels.iterdir())

    def run_benchmark(names, output_directory):
        options = [
            "--layout",
            layout,
            "--sequences",
            sequences,
            "--no-cache",
            "--out",
            output_directory,
        ]
        if replicates:
            groups = ["ab"[index % 2] for index in range(len(names))]
            sheet = pd.DataFrame({"array": names, "group": groups})
            sheet.to_csv(tmp_path / "sheet.csv", index=False)
            options += ["--design", tmp_path / "sheet.csv"]
        return affybench_process("run", *(f"--arrays={cels / name}" for name in names), *options)

    run_benchmark(names[:6], tmp_path / "compiling")
    cost = run_benchmark(names, tmp_path / "results")
    sheet = "with replicates" if replicates else "with no sheet"
    record(
        f"`run --arrays`, every measure on {len(names)} arrays {sheet}",
        f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB (target 60 s)",
    )
    assert cost.seconds <= 60 or ARRAY_COUNT < 40


def test_run_time_of_qc(affybench_process, cels, layout, tmp_path, record):
    _, cost = (affybench_process("qc", cels, "--layout", layout, "--out", tmp_path) for _ in "12")
    page_mb = (tmp_path / "qc.html").stat().st_size / 1e6
    record(
        f"`qc`, {ARRAY_COUNT} arrays",
        f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB, a page of {page_mb:.1f} MB (target 10 s)",
    )
    assert cost.seconds <= 10 or ARRAY_COUNT < 40
