"""Time exact LAD against quantreg, and GLA and the full Li-Wong measures against our RMA."""

import time

import numpy as np
import pytest

from affybench.data.arrays import open_arrays
from affybench.numerics.two_way_lad import fit_lad
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import preprocess_probes
from affybench.runtime.parallel import split_range

SAMPLED_SETS = 100

# Only rq.fit is timed, not the building of its design matrices.
RQ = """options(warn = -1)
lines <- readLines(args[1]); group <- scan(text = lines[1], quiet = TRUE); seconds <- 0
for (line in lines[-1]) {
  y <- scan(text = line, quiet = TRUE)
  probe <- rep(seq_len(length(y) / length(group)), each = length(group))
  x <- model.matrix(~ factor(rep(group, max(probe))) + factor(probe))
  started <- Sys.time(); fit <- rq.fit(x, y)
  seconds <- seconds + as.numeric(Sys.time() - started, units = "secs")
  cat(format(sum(abs(fit$residuals)), digits = 17), "")
}
cat(seconds)"""


@pytest.fixture(scope="module")
def log_intensities(cels, layout):
    arrays = open_arrays(cels, layout)
    log_pm = np.log2(preprocess_probes(load_recipe("lad"), arrays).pm)
    # Repeated arrays would tie exactly, which real ones never do.
    return log_pm + np.random.default_rng(0).normal(0, 0.1, log_pm.shape), arrays.chip.offsets


@pytest.fixture(scope="module")
def rma(express):
    return express("rma")


@pytest.mark.parametrize(("name", "replicates"), [("lad", 1), ("lad-treatment", 3)])
def test_lad_against_rq(log_intensities, r, compare, tmp_path, name, replicates):
    """Both on one thread. Ours fits every probe set; rq's time is scaled from a sample."""
    log_pm, offsets = log_intensities
    group_indices = np.arange(len(log_pm)) % max(len(log_pm) // replicates, 2)

    def compute_minima(sets):
        block_offsets = offsets[sets.start : sets.stop + 1]
        block = (
            log_pm[:, block_offsets[0] : block_offsets[-1]],
            block_offsets - block_offsets[0],
            group_indices,
        )
        errors = np.abs(fit_lad(*block).compute_residuals(*block)).sum(axis=0)
        return np.add.reduceat(errors, block[1][:-1])

    compute_minima(slice(0, 1))
    started = time.perf_counter()
    ours = np.concatenate([compute_minima(sets) for sets in split_range(len(offsets) - 1, 256)])
    seconds = time.perf_counter() - started

    sample = np.linspace(0, len(ours) - 1, SAMPLED_SETS).astype(int)
    rows = [group_indices, *(log_pm[:, offsets[s] : offsets[s + 1]].T.flat for s in sample)]
    (tmp_path / "tables").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    *theirs, rq_seconds = map(float, r(RQ, tmp_path / "tables", packages=["quantreg"]).split())
    np.testing.assert_allclose(ours[sample], theirs, rtol=0, atol=1e-9)
    peer = f"rq.fit, scaled from {SAMPLED_SETS} probe sets,"
    scaled = rq_seconds * len(ours) / SAMPLED_SETS
    compare(f"{name}: the fit alone, one thread", seconds, scaled, peer, target=20)


@pytest.mark.parametrize("name", ["gla", "flw1", "flw2", "flw-pm"])
def test_time_is_at_most_three_times_that_of_rma(express, rma, compare, name):
    compare(f"{name}: CEL files to matrix", express(name).seconds, rma.seconds, "our rma", 1 / 3)
