"""Benchmarks time affybench beside its peer in one run, and check the ratio.

Run them alone on an idle machine: ``tox -e benchmarks``. ``AFFYBENCH_BENCHMARK_ARRAYS`` changes
the number of arrays (targets are checked only from 40 up), and ``AFFYBENCH_BENCHMARK_CELS``
names a directory of other HG-U95A or HG-U95Av2 files.
"""

import gzip
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.benchmarks.distinct_cels import write_distinct_cels

ARRAY_COUNT = int(os.environ.get("AFFYBENCH_BENCHMARK_ARRAYS", 50))
REPORT_LINES = []
# An installed package has its bytecode, so do not time compiling it at every start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass(frozen=True)
class ProcessCost:
    seconds: float
    megabytes: float
    stdout: str


def time_process(command, stdin=None, **environment):
    """Return the wall time and peak memory of a whole process."""
    start_time = time.perf_counter()
    # GNU time starts the command from a small process; a fork of pytest would inherit its peak.
    process = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *map(str, command)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    seconds = time.perf_counter() - start_time
    assert process.returncode == 0, process.stderr
    return ProcessCost(seconds, int(process.stderr.split()[-1]) / 1024, process.stdout)


@pytest.fixture(scope="session")
def layout(shared):
    return shared / "data/layouts/HG_U95A.CDF.gz"


@pytest.fixture(scope="session")
def sequences(shared):
    return shared / "data/layouts/HG-U95Av2_probe_tab.gz"


@pytest.fixture(scope="session")
def make_cels(shared, tmp_path_factory):
    """``make_cels(500, "binary")``: a directory of distinct CEL.gz files, from 19 real arrays."""
    sources = sorted(shared.glob("data/hgu95a-*/*.CEL.gz"))
    directories = {}

    def make(count, format="text"):
        if (count, format) not in directories:
            directory = tmp_path_factory.mktemp(f"{count}-{format}-cels")
            directories[count, format] = write_distinct_cels(directory, sources, count, format)
        return directories[count, format]

    yield make
    for directory in directories.values():
        shutil.rmtree(directory)


@pytest.fixture(scope="session")
def cels(make_cels):
    """The directory of text CEL.gz files that most benchmarks use."""
    if "AFFYBENCH_BENCHMARK_CELS" in os.environ:
        return Path(os.environ["AFFYBENCH_BENCHMARK_CELS"])
    return make_cels(ARRAY_COUNT)


@pytest.fixture(scope="session")
def affybench_process():
    """Time the command line: ``affybench_process("--help")``."""
    return lambda *arguments, **environment: time_process(
        [sys.executable, "-m", "affybench", *arguments], **environment
    )


@pytest.fixture(scope="session")
def express(affybench_process, cels, layout, tmp_path_factory):
    """``express("rma", *options)``: CEL files to a written matrix, as a whole process.

    The median of three runs, after one that compiles the kernels and caches the layout.
    """
    out = tmp_path_factory.mktemp("matrices") / "matrix.csv"

    def run(method, *options, cels=cels):
        command = ("express", method, cels, "--layout", layout, "--out", out, *options)
        costs = [affybench_process(*command) for _ in range(4)][1:]
        return sorted(costs, key=lambda cost: cost.seconds)[1]

    return run


@pytest.fixture(scope="session")
def r_process(r, cels, layout, tmp_path_factory):
    """Time R code as a whole process on two threads, its layout converted beforehand.

    The code has affy attached, ``files`` (the CEL files), ``out`` (a path to write to) and the
    layout as ``cdfname = "chip"``.
    """
    directory = tmp_path_factory.mktemp("r")
    (directory / "chip.cdf").write_bytes(gzip.decompress(layout.read_bytes()))
    r(
        """chip <- make.cdf.env("chip.cdf", args[1])
           save(chip, file = file.path(args[1], "chip.rda"))""",
        directory,
        packages=["makecdfenv"],
    )
    start = """suppressMessages(library(affy)); args <- commandArgs(TRUE); load(args[1])
               files <- list.files(args[2], full.names = TRUE); out <- args[3]\n"""
    command = ["Rscript", "--vanilla", "-", directory / "chip.rda"]
    return lambda code, cels=cels: time_process(
        [*command, cels, directory / "matrix.csv"], start + code, R_THREADS="2"
    )


@pytest.fixture
def record(benchmark):
    """Record a figure for the closing table, and for pytest-benchmark's ``--benchmark-json``."""
    benchmark.pedantic(lambda: None)

    def record_figure(label, figure):
        benchmark.extra_info[label] = figure
        REPORT_LINES.append(f"| {label} | {figure} |")

    return record_figure


@pytest.fixture
def compare(record):
    """``compare("rma", 1.0, 8.0, "justRMA", target=6)``: record the speed-up and check it."""

    def check(label, seconds, peer_seconds, peer, target):
        ratio = peer_seconds / seconds
        record(
            label,
            f"{seconds:.2f} s; {peer} {peer_seconds:.2f} s; {ratio:.1f}× (target {target:.3g}×)",
        )
        assert ratio >= target or ARRAY_COUNT < 40

    return check


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in REPORT_LINES:
        terminalreporter.line(line)
