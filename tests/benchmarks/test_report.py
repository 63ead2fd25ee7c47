"""The time and size of the pages, and their growth with the number of arrays."""

import time

import numpy as np
import pytest

import affybench
from affybench.analyses.lad import fit_lad_analysis
from affybench.render.pages.lad import render_lad_page


def measure_report(directory, **options):
    start_time = time.process_time()
    report = affybench.report(directory, **options)
    return time.process_time() - start_time, report.stat().st_size / 1e6


@pytest.mark.parametrize("size", [["--quick"], []], ids=["quick", "default"])
def test_report_time_and_size(affybench_process, record, tmp_path, size):
    affybench_process("run", *size, "--out", tmp_path)
    for reference in (None, "rma"):
        seconds, megabytes = measure_report(tmp_path, reference=reference)
        name = f"report {' '.join(size)} with {reference or 'no'} reference"
        record(name, f"{seconds:.1f} CPU s; {megabytes:.1f} MB")
        assert seconds < (4 if reference else 2)
        assert megabytes < 10


def test_a_report_of_500_arrays(record, tmp_path):
    affybench.simulate(
        "sim-hgu95a", tmp_path / "study", arrays=500, probe_sets=500, format="binary"
    )
    methods = ["rma", "plm", "gla", "mas5"]
    affybench.run(tmp_path / "study" / "dataset.toml", methods, out=tmp_path / "results")
    seconds, megabytes = measure_report(tmp_path / "results", reference="rma")
    record("report of 500 arrays", f"{seconds:.1f} CPU s; {megabytes:.1f} MB")
    assert seconds < 2
    assert megabytes < 5


@pytest.mark.parametrize(("array_count", "max_seconds"), [(200, 4), (2000, 10)])
def test_lad_page_time(record, array_count, max_seconds):
    set_count, probe_count = 20, 16
    log_pm = np.random.default_rng(0).normal(8, 1, (array_count, set_count * probe_count))
    names = [f"array{index}" for index in range(array_count)]
    treatments = {"a": names[: array_count // 2], "b": names[array_count // 2 :]}
    analysis = fit_lad_analysis(
        log_pm, np.arange(set_count + 1) * probe_count, list(map(str, range(set_count))), treatments
    )
    start_time = time.process_time()
    render_lad_page(analysis)
    seconds = time.process_time() - start_time
    record(f"lad page of {array_count} arrays", f"{seconds:.1f} CPU s")
    assert seconds < max_seconds
