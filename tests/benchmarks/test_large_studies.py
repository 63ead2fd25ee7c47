"""Bounded memory, a cluster, and every measure's memory against its estimate.

``AFFYBENCH_BENCHMARK_MANY`` changes the 2,000 arrays, which take 3 GB of disk and 2 GB of scratch.
"""

import filecmp
import os
import shutil

import pytest

import affybench
from affybench.pipeline.method_files import list_measure_names
from affybench.pipeline.plan import estimate_memory
from affybench.pipeline.recipes import load_recipe
from affybench.runtime.memory import compute_peak_bytes
from tests.runtime.test_cluster import CLUSTER_OPTIONS, kill_busy_worker

LARGE_ARRAY_COUNT = int(os.environ.get("AFFYBENCH_BENCHMARK_MANY", 2000))


def get_peak_megabytes(cost):
    """Return the peak memory in millions of bytes, the unit of ``--memory``."""
    return cost.megabytes * 2**20 / 1e6


def test_rma_within_a_gigabyte(affybench_process, make_cels, layout, tmp_path, record):
    limit = max(LARGE_ARRAY_COUNT // 2, 400)
    cels = make_cels(LARGE_ARRAY_COUNT, "binary")
    command = ("express", "rma", "--layout", layout, "--scratch", tmp_path)
    affybench_process(*command, *sorted(cels.iterdir())[:2], "--out", tmp_path / "first.csv")
    unbounded = affybench_process(*command, cels, "--out", tmp_path / "unbounded.csv")
    bounded = affybench_process(
        *command, cels, "--memory", f"{limit}MB", "--out", tmp_path / "bounded.csv"
    )
    ratio = bounded.seconds / unbounded.seconds
    record(
        f"`rma` on {LARGE_ARRAY_COUNT} arrays",
        f"{unbounded.seconds:.1f} s, {get_peak_megabytes(unbounded):.0f} MB",
    )
    record(
        f"The same with `--memory {limit}MB`",
        f"{bounded.seconds:.1f} s, {ratio:.2f}× (limit 1.5); {get_peak_megabytes(bounded):.0f} MB",
    )
    assert filecmp.cmp(tmp_path / "unbounded.csv", tmp_path / "bounded.csv", shallow=False)
    assert get_peak_megabytes(bounded) < limit < get_peak_megabytes(unbounded)
    assert ratio <= 1.5


def test_rma_on_a_cluster_that_loses_a_worker(affybench_process, cels, layout, tmp_path, record):
    distributed = pytest.importorskip("distributed")
    command = ("express", "rma", cels, "--layout", layout, "--scratch", tmp_path)
    affybench_process(*command, "--out", tmp_path / "local.csv")

    def is_midway():
        stored = sum(file.stat().st_blocks * 512 for file in tmp_path.glob("*/*") if file.exists())
        return stored > 400_000 * len(list(cels.iterdir()))

    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster:
        command += ("--scheduler", cluster.scheduler_address)
        affybench_process(*command, "--out", tmp_path / "first.csv")
        intact = affybench_process(*command, "--out", tmp_path / "intact.csv")
        with kill_busy_worker(cluster, is_midway):
            interrupted = affybench_process(*command, "--out", tmp_path / "interrupted.csv")
    record(
        "`rma` on two local workers",
        f"{intact.seconds:.1f} s; {interrupted.seconds:.1f} s if one dies",
    )
    for name in ("intact.csv", "interrupted.csv"):
        assert filecmp.cmp(tmp_path / "local.csv", tmp_path / name, shallow=False)


@pytest.fixture(scope="module")
def small_chips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("many") / "arrays"
    affybench.simulate(
        "sim-dense", directory, arrays=LARGE_ARRAY_COUNT, probe_sets=500, format="binary"
    )
    yield directory
    shutil.rmtree(directory)


@pytest.mark.parametrize(
    "method", [name for name in list_measure_names() if name != "lad-treatment"]
)
def test_peak_memory_is_below_the_estimate(
    affybench_process, small_chips, tmp_path, record, method
):
    layout = small_chips / "chip.CDF"
    command = ("express", method, "--layout", layout, "--sequences", small_chips / "probes.tsv")
    command += ("--jobs", 2, "--scratch", tmp_path)
    first_files = sorted(small_chips.glob("*.CEL*"))[:6]
    affybench_process(*command, *first_files, "--out", tmp_path / "first.csv")
    chip = affybench.open_arrays(first_files, layout=layout).chip
    estimate = estimate_memory([load_recipe(method)], chip, LARGE_ARRAY_COUNT)
    peak = compute_peak_bytes(estimate, thread_count=2) / 1e6
    limit = round(peak - estimate.table_bytes / 1e6) + 20
    unbounded = affybench_process(*command, small_chips, "--out", tmp_path / "unbounded.csv")
    bounded = affybench_process(
        *command, small_chips, "--memory", f"{limit}MB", "--out", tmp_path / "bounded.csv"
    )
    record(
        f"`{method}`, {LARGE_ARRAY_COUNT} simulated arrays of 500 probe sets",
        f"{unbounded.seconds:.0f} s, {get_peak_megabytes(unbounded):.0f} MB "
        f"(estimate {peak:.0f}); within {limit} MB: "
        f"{bounded.seconds:.0f} s, {get_peak_megabytes(bounded):.0f} MB",
    )
    assert filecmp.cmp(tmp_path / "unbounded.csv", tmp_path / "bounded.csv", shallow=False)
    assert get_peak_megabytes(unbounded) < peak
    assert get_peak_megabytes(bounded) < limit
