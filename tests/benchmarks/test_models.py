import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import attach_sequences, preprocess_probes, run_recipe
from affybench.runtime.parallel import use_job_count
from affybench.steps.contract import ProbeSets
from affybench.steps.summary.plm import summarise_plm

# Debian has no gcrma. On 47 arrays it took 62 s where affy's rma took 11, both after ReadAffy.
GCRMA_PER_RMA = 62 / 11
CPU_SECONDS_PER_ARRAY = 4 / 59


@pytest.fixture(scope="module")
def arrays(cels, layout, sequences):
    """Return arrays in memory, with added noise, since identical arrays make a fit faster."""
    opened = attach_sequences(open_arrays(cels, layout, sequences))

    @cache
    def read(index):
        return opened.read(index) * np.random.default_rng(index).lognormal(
            0, 0.05, opened.chip.cells
        )

    for index in range(len(opened.names)):
        read(index)
    return replace(opened, read=read)


def measure_cpu_seconds(function):
    """Time the second call on one thread. The first compiles the kernels."""
    with use_job_count(1):
        function()
        started = time.process_time()
        function()
        return time.process_time() - started


def test_gcrma_from_cel_files(express, sequences, r_process, compare):
    printed = r_process(
        """read <- system.time(batch <- ReadAffy(filenames = files, cdfname = "chip"))
           cat(read[["elapsed"]], system.time(rma(batch, verbose = FALSE))[["elapsed"]])"""
    ).stdout
    reading, rma = map(float, printed.split()[-2:])
    ours = express("gcrma", "--sequences", sequences).seconds
    compare(
        "gcrma", ours, reading + GCRMA_PER_RMA * rma, "ReadAffy and gcrma (scaled from rma)", 15
    )


@pytest.mark.parametrize("method", ["gcrma", "gcrma-pm", "gcrma-eb", "plm", "vsn", "farms", "dfw"])
def test_cpu_time(arrays, record, method):
    count = len(arrays.names)
    seconds = measure_cpu_seconds(lambda: run_recipe(load_recipe(method), arrays))
    record(f"{method}, {count} arrays in memory", f"{seconds:.2f} CPU-seconds")
    assert seconds < CPU_SECONDS_PER_ARRAY * count or count < 40


def test_plm_summary(arrays, r, tmp_path, compare):
    log_pm, offsets = np.log2(preprocess_probes(load_recipe("plm"), arrays).pm), arrays.chip.offsets
    log_pm.tofile(tmp_path / "pm")
    np.savetxt(tmp_path / "offsets", offsets)
    printed = r(
        """setwd(args[1]); offsets <- scan("offsets")
           y <- matrix(readBin("pm", "double", file.size("pm") / 8), max(offsets))
           fit <- function(s) rcModelPLM(y[(offsets[s] + 1):offsets[s + 1], , drop = FALSE])
           cat(system.time(for (s in seq_along(offsets[-1])) fit(s))[["user.self"]])""",
        tmp_path,
        packages=["preprocessCore"],
    )
    ours = measure_cpu_seconds(lambda: summarise_plm(ProbeSets(log_pm, offsets)))
    compare("plm summary, one thread", ours, float(printed), "rcModelPLM", 5)
