"""A full-size AffyBatch must convert within a minute and 2 GB, and then open from the cache."""

import sys

import pytest

from tests.benchmarks.conftest import ARRAY_COUNT, time_process

# The Latin square's 59 arrays, each made distinct so that xz cannot drop repeats. Version 2 spells
# out the 409,600 row names, as old files do. The level changes only the time taken to save.
SAVE_SCRIPT = """
files <- rep_len(list.files(args[1], "CEL.gz$", full.names = TRUE), as.integer(args[3]))
batch <- ReadAffy(filenames = files, sampleNames = paste0("array", seq_along(files), ".CEL"))
set.seed(1)
exprs(batch) <- round(exprs(batch) * runif(length(exprs(batch)), 0.9, 1.1), 1)
save(batch, file = args[2], compress = "xz", compression_level = 1, version = 2)
cat(format(sum(exprs(batch)[, length(files)]), digits = 15))
"""
OPEN_SCRIPT = """
import sys
from affybench.data.arrays import open_arrays
arrays = open_arrays(sys.argv[1], sys.argv[2])
print([arrays.read(index).sum() for index in range(len(arrays.names))][-1])
"""


def test_full_size_affybatch(r, shared, layout, tmp_path, empty_cache, record):
    array_count = 59 if ARRAY_COUNT >= 40 else ARRAY_COUNT
    file = tmp_path / "batch.rda"
    total = float(
        r(SAVE_SCRIPT, shared / "data/hgu95a-spikein", file, array_count, packages=["affy"])
    )

    first, second = (
        time_process([sys.executable, "-c", OPEN_SCRIPT, file, layout]) for _ in range(2)
    )

    record(
        f"convert a {array_count}-array AffyBatch",
        f"{first.seconds:.1f} s, {first.megabytes:.0f} MB",
    )
    record("read it again", f"{second.seconds:.1f} s, {second.megabytes:.0f} MB")
    assert float(first.stdout) == float(second.stdout) == pytest.approx(total, rel=1e-12)
    assert first.seconds < 60
    assert first.megabytes < 2000
    assert second.seconds < first.seconds / 2
