"""All the spike-in metrics of the real 12,626 × 59 MAS 5.0 matrix, against affycomp's time.

Debian has no affycomp. Its two spike-in assessments took 3.3 s on a machine where ``justRMA`` took
12 s for 47 arrays, so that time is scaled by what ``justRMA`` takes here.
"""

import time
import tracemalloc

import pytest

from affybench.data.dataset_registry import load_dataset
from affybench.metrics.resampling import DEFAULT_RESAMPLE_COUNT
from affybench.metrics.scoring import score_expression
from tests.benchmarks.conftest import ARRAY_COUNT
from tests.metrics import cases
from tests.metrics.cases import read_expression

AFFYCOMP_PER_JUSTRMA_ARRAY = 3.3 / (12 / 47)


def measure_median_seconds(function):
    def measure_seconds():
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    function()
    return sorted(measure_seconds() for _ in range(5))[2]


def test_spike_in_metrics(shared, cels, r_process, compare, record):
    design = load_dataset("hgu95a").design
    expression = read_expression(shared / "data/matrices/hgu95a-mas5.csv.gz", design, "linear")
    peer = r_process(
        'write.csv(exprs(justRMA(filenames = files, celfile.path = "", cdfname = "chip")), out)'
    )
    affycomp = AFFYCOMP_PER_JUSTRMA_ARRAY * peer.seconds / len(list(cels.iterdir()))

    resampled = measure_median_seconds(lambda: score_expression(expression, design))
    record(f"spike-in metrics with {DEFAULT_RESAMPLE_COUNT} resamples", f"{resampled:.2f} s")
    scores = measure_median_seconds(lambda: score_expression(expression, design, resamples=0))
    compare("spike-in metrics and curves", scores, affycomp, "affycomp, scaled,", target=5)


@pytest.mark.parametrize("arrays", [204, 804] if ARRAY_COUNT >= 40 else [24])
def test_memory_of_a_spike_in_with_no_blocks(arrays, record):
    design = cases.create_latin_square((arrays // 12,) * 12)
    expression = cases.simulate_expression(design)
    tracemalloc.start()
    score_expression(expression, design)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    record(f"scoring {arrays} arrays of 500 probe sets, no blocks", f"{peak:.0f} MB allocated")
    assert peak < 200
