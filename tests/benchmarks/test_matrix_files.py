import subprocess
import sys
from timeit import repeat

import numpy as np

from affybench.formats.tables.matrices import read_matrix, write_matrix
from tests.benchmarks.conftest import ARRAY_COUNT


def test_writing_and_reading_at_full_precision(tmp_path, record):
    values = np.random.default_rng(0).uniform(2, 14, (12626, 59))
    rows, columns = (
        [f"{n}_{kind}" for n in range(size)]
        for kind, size in zip(("at", "array"), values.shape, strict=True)
    )
    path = tmp_path / "matrix.csv"
    write_seconds = min(
        repeat(lambda: write_matrix(path, rows, columns, values), number=1, repeat=5)
    )
    read_seconds = min(repeat(lambda: read_matrix(path), number=1, repeat=5))
    record("12,626 × 59 CSV", f"written in {write_seconds:.3f} s, read in {read_seconds:.3f} s")
    assert (write_seconds < 0.1 and read_seconds < 0.2) or ARRAY_COUNT < 40


def test_peak_memory_of_prepare_is_bounded_by_the_file_size(tmp_path, record):
    values = np.random.default_rng(0).uniform(2, 14, (12626, 1)) + np.random.default_rng(1).normal(
        0, 0.5, (12626, 590)
    )
    path = tmp_path / "matrix.csv"
    write_matrix(path, [f"{n}_at" for n in range(12626)], [f"a{n}" for n in range(590)], values)
    code = """import sys, affybench
affybench.prepare(sys.argv[1], out=sys.argv[2])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    output = subprocess.check_output([sys.executable, "-c", code, path, tmp_path / "kept.csv"])
    ratio = 1024 * int(output) / path.stat().st_size
    record("prepare, 12,626 × 590", f"peaks at {ratio:.1f} times the size of its CSV")
    assert ratio < 4.5
