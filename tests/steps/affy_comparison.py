"""Run a step here and in Bioconductor's affy, on the same intensities."""

from functools import cache

import numpy as np

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import parse_recipe, parse_step
from affybench.pipeline.runner import run_recipe
from affybench.steps.contract import Study
from tests.fixtures import build_arrays, fit_and_apply

# Each probe's PM is in the first column of cells, and its MM in the second.
_BATCH = """
sizes <- scan(file.path(args[1], "sizes"), quiet = TRUE)
n <- sum(sizes)
cells <- matrix(readBin(file.path(args[1], "cells"), "double", 1e8), 2 * n)
colnames(cells) <- seq_len(ncol(cells))
sets <- split(seq_len(n), rep(sprintf("%06d", seq_along(sizes)), sizes))
chip <- list2env(lapply(sets, function(at) cbind(pm = at, mm = n + at)))
batch <- new("AffyBatch", exprs = cells, cdfName = "chip", nrow = n, ncol = 2)
"""


@cache
def _read_intensities(shared, dataset):
    arrays = open_arrays([shared / "data" / dataset], shared / "data/layouts/HG_U95A.CDF.gz")
    cells = np.array([arrays.read(index) for index in range(len(arrays.names))])
    return cells[:, arrays.chip.pm], cells[:, arrays.chip.mm], arrays.chip.offsets


def load_real_intensities(shared, dataset, set_count, arrays=slice(None)):
    """Return PM, MM and offsets of the first ``set_count`` probe sets of real arrays."""
    pm, mm, offsets = _read_intensities(shared, dataset)
    return (
        pm[arrays, : offsets[set_count]],
        mm[arrays, : offsets[set_count]],
        offsets[: set_count + 1],
    )


def run_in_affy(r, directory, intensities, code):
    """Return the numbers that R ``code`` computes from the AffyBatch ``batch`` and ``sets``."""
    pm, mm, offsets = intensities
    np.hstack([pm, mm]).tofile(directory / "cells")
    np.savetxt(directory / "sizes", np.diff(offsets), "%d")
    result = f'writeBin(as.double(unlist({{{code}}})), file.path(args[1], "result"))'
    r(_BATCH + result, directory, packages=["affy"])
    return np.fromfile(directory / "result")


def run_normalisation(intensities, name, **parameters):
    """Return arrays × (PMs, then any MMs) after the normalisation ``name``."""
    planes = [plane.copy() for plane in intensities[:2] if plane is not None]
    study = Study(build_arrays(*intensities).chip, *planes)
    fit_and_apply(parse_step({"normalise": name}).type.function, study, **parameters)
    return np.hstack(planes)


def run_steps(intensities, *steps):
    return run_recipe(parse_recipe("test", {"steps": list(steps)}), build_arrays(*intensities))


def compute_log_distance(actual, expected):
    """Return the absolute log2 ratios, or infinity for values of opposite sign."""
    ratios = actual / expected.reshape(actual.shape)
    return np.where(ratios > 0, np.abs(np.log2(np.abs(ratios))), np.inf)
