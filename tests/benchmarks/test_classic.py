"""Time dChip, and the steps that affy implements in R, against affy."""

import time
from functools import partial

import numpy as np
import pytest

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import parse_recipe
from affybench.runtime.parallel import map_parallel, use_job_count
from affybench.steps.contract import ProbeSets, Study
from tests.fixtures import fit_and_apply

# The step, its cells, its name in affy and the maximum number of arrays to time.
NORMALISATIONS = [
    ("constant", "all", "constant", None),
    ("invariant-set", "separate", "invariantset", None),
    ("qspline", "together", "qspline", None),
    ("loess", "together", "loess", 10),
    ("contrasts", "together", "contrasts", 10),
]
# The summary, its name in affy and the number of probe sets to time.
SUMMARIES = [("li-wong", "liwong", 4000), ("playerout", "playerout", 100)]

# affy's invariant set fails if arrays tie for the median mean, as repeated files do.
READ = """batch <- ReadAffy(filenames = files, cdfname = "chip")
          pair <- chip[[ls(chip)[1]]][1, ]
          exprs(batch)[pair, ] <- exprs(batch)[pair, ] + rep(seq_along(files), each = 2) / 1000\n"""


@pytest.fixture(scope="module")
def study(cels, layout):
    arrays = open_arrays([cels], layout)
    chip, cells = arrays.chip, np.array(map_parallel(arrays.read, range(len(arrays.names))))
    return Study(
        chip,
        *(cells.take(indices, axis=1) for indices in (chip.pm, chip.mm, chip.other_cells())),
    )


@pytest.fixture(scope="module")
def affy_seconds(r_process):
    """The time of each step in affy, with the arrays in memory."""
    code = f"""{READ} y <- pm(batch)
              sizes <- lengths(pmindex(batch))
              sets <- split(seq_len(nrow(y)), rep(seq_along(sizes), sizes))
              timed <- function(name, work)
                cat("\\nseconds", name, system.time(work)[3], "\\n")\n"""
    for name, _, method, max_arrays in NORMALISATIONS:
        code += f"""some <- batch[, head(seq_along(files), {max_arrays or "length(files)"})]
                    timed("{name}", normalize(some, "{method}"))\n"""
    for name, method, count in SUMMARIES:
        code += f"""timed("{name}", for (at in sets[1:{count}])
                      generateExprVal.method.{method}(y[at, , drop = FALSE]))\n"""
    lines = (line.split() for line in r_process(code).stdout.splitlines())
    return {line[1]: float(line[2]) for line in lines if line[:1] == ["seconds"]}


def get_step_function(*steps):
    return parse_recipe("timed", {"steps": list(steps)}).steps[0].type.function


def measure_seconds(function, create_argument, **parameters):
    """Return the median time of three runs, after one that loads the kernels."""
    times = []
    for _ in range(4):
        argument = create_argument()
        with use_job_count(None):
            started = time.perf_counter()
            function(argument, **parameters)
            times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def test_dchip_pm(express, r_process, compare):
    theirs = r_process(
        f"""{READ}
           fit <- expresso(batch, bg.correct = FALSE, normalize.method = "invariantset",
                           pmcorrect.method = "pmonly", summary.method = "liwong", verbose = FALSE)
           write.csv(log2(exprs(fit)), out)"""
    )
    compare("dchip-pm", express("dchip-pm").seconds, theirs.seconds, "expresso", target=25)


@pytest.mark.parametrize(("name", "cells", "method", "max_arrays"), NORMALISATIONS)
def test_normalisation(study, affy_seconds, compare, name, cells, method, max_arrays):
    planes = [
        plane[:max_arrays] for plane in list(study.tables().values())[: 3 if cells == "all" else 2]
    ]
    function = partial(fit_and_apply, get_step_function({"normalise": name}, {"summary": "mean"}))
    ours = measure_seconds(function, lambda: Study(study.chip, *map(np.copy, planes)), cells=cells)
    label = f"normalise {name}, PM and MM of {len(planes[0])} arrays in memory"
    compare(label, ours, affy_seconds[name], f'normalize(, "{method}")', target=10)


@pytest.mark.parametrize(("name", "method", "count"), SUMMARIES)
def test_summary(study, affy_seconds, compare, name, method, count):
    offsets = study.chip.offsets[: count + 1]
    block = ProbeSets(study.pm[:, : offsets[-1]].copy(), offsets)
    ours = measure_seconds(get_step_function({"summary": name}), lambda: block)
    label = f"summary {name}, {count} probe sets of {len(study)} arrays in memory, one thread"
    compare(label, ours, affy_seconds[name], method, target=10)
