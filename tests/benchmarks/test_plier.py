"""Debian has no plier, so its time elsewhere is scaled by what affy's rma takes on both."""

import time

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.runtime.parallel import use_job_count

# justPlier took 9 s on 13 arrays, and rma 11 s on 47, both after ReadAffy.
PLIER_PER_RMA = (9 / 13) / (11 / 47)


def test_plier_against_just_plier(shared, layout, r_process, compare):
    printed = r_process(
        """batch <- ReadAffy(filenames = files, cdfname = "chip")
           cat(system.time(rma(batch, verbose = FALSE))[["elapsed"]] / length(files))"""
    ).stdout
    arrays = open_arrays(shared / "data/hgu95a-cell-lines", layout)
    with use_job_count(None):
        run_recipe(load_recipe("plier"), arrays)
        started = time.perf_counter()
        run_recipe(load_recipe("plier"), arrays)
        ours = time.perf_counter() - started
    theirs = PLIER_PER_RMA * float(printed.split()[-1]) * len(arrays.names)
    compare("plier, 13 cell lines, reading included", ours, theirs, "justPlier (scaled)", 5)


def test_plm_decompressed_takes_at_most_twice_the_time_of_plm(express, compare):
    compare(
        "plm-decompressed", express("plm-decompressed").seconds, express("plm").seconds, "plm", 0.5
    )
