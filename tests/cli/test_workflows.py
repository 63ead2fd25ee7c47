"""Sequences of commands, as the manual shows them."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

import affybench
from tests.conftest import ROOT


def test_results_directory_keeps_its_reference_and_ranking_metric(cli):
    ranking = ["--reference", "mas5", "--rank-by", "accuracy"]
    run = ["run", "--quick", "--dataset", "sim-dense", "--method", "rma", "--method", "mas5"]
    assert cli(*run, *ranking)[0] == 0
    assert affybench.explain("results").reference == "mas5"
    for command in ("verdict", "table"):
        stored = cli(command, "results")
        assert stored == cli(command, "results", *ranking)
        assert stored != cli(command, "results", "--reference", "")
        assert stored != cli(command, "results", "--rank-by", "")
    original_page = Path("results/report.html").read_text("utf-8")
    assert affybench.report("results").read_text("utf-8") == original_page


def test_verdict_accepts_a_list_of_runs():
    runs = [affybench.run("sim-dense", method, quick=True) for method in ("rma", "mas5")]
    expected = affybench.verdict(affybench.run("sim-dense", ["rma", "mas5"], quick=True))
    pd.testing.assert_frame_equal(affybench.verdict(runs), expected)


def test_gate_writes_its_summary_after_a_method_fails(cli):
    method = Path("mine.toml")
    method.write_text('format = 1\nsteps = [{ summary = "median-polish" }]\n')
    run = ["run", "--quick", "--dataset", "sim-dense", "--method"]
    check = ["check", "results", "--baseline", "baseline.toml"]
    assert (cli(*run, method)[0], cli(*check, "--update")[0]) == (0, 0)
    Path("mine.py").write_text("def measure(pm):\n    raise ValueError('no convergence')\n")
    assert (cli(*run, "mine.py")[0], cli(*check, "--summary", "summary.md")[0]) == (1, 1)
    assert "no convergence" in Path("summary.md").read_text("utf-8")
    # The documented workflow must reach that step although the one before it failed.
    page = (ROOT / "docs/gate.md").read_text("utf-8")
    assert re.search(r"- run: affybench check .*\n +if: .*!cancelled\(\)", page)


def test_parallel_run_never_forks_the_interpreter(tmp_path):
    script = (
        "import os\n"
        "os.register_at_fork(before=lambda: os._exit(99))\n"
        "from affybench.cli.app import main\n"
        "main()"
    )
    arguments = ["run", "--quick", "--method", "rma", "--jobs", "2", "--no-cache"]
    command = [sys.executable, "-W", "error", "-c", script, *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr


def test_qc_checks_the_arrays_that_the_sheet_of_a_data_set_omits(tmp_path):
    array_count = len(affybench.simulate("sim-dense", tmp_path, probe_sets=100))
    sheet = tmp_path / "design.csv"
    pd.read_csv(sheet)[:-1].to_csv(sheet, index=False)
    assert len(affybench.qc(dataset=tmp_path / "dataset.toml")) == array_count
