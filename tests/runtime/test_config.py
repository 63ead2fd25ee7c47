import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import affybench
from affybench.runtime.config import get_config
from affybench.runtime.memory import get_cluster_scratch_directory
from affybench.runtime.paths import get_cache_directory


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_overlapping_runs_affect_neither_each_other_nor_the_process(user_dataset_options):
    first_started, second_started, observed = threading.Event(), threading.Event(), {}

    def run_benchmark(job_count, cache, synchronise):
        def measure(pm):
            synchronise()
            config = get_config()
            observed[job_count] = config.job_count, config.use_cache, get_blas_thread_counts()
            return np.log2(pm).groupby("probe_set").mean()

        affybench.run(methods=measure, jobs=job_count, cache=cache, **user_dataset_options)

    affybench.run(methods="rma", **user_dataset_options)
    config = get_config()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        thread_counts = get_blas_thread_counts()
        first = pool.submit(
            run_benchmark, 1, False, lambda: (first_started.set(), second_started.wait(60))
        )
        assert first_started.wait(60)
        # The first run ends while the second is in progress.
        second = pool.submit(run_benchmark, 3, True, lambda: (second_started.set(), first.result()))
        second.result()
        assert get_blas_thread_counts() == thread_counts
    assert observed == {1: (1, False, {1}), 3: (3, True, {1})}
    assert get_config() is config


def test_job_count_of_zero_is_rejected():
    with pytest.raises(affybench.InputError) as excinfo:
        affybench.run(jobs=0)
    assert excinfo.value.diagnostic.code == "out_of_range"


def test_workers_get_absolute_paths_for_a_relative_cache(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AFFYBENCH_CACHE", "cache")
    assert get_cache_directory() == tmp_path / "cache"
    assert get_cluster_scratch_directory() == tmp_path / "cache/scratch"


def test_run_accepts_open_arrays_as_its_data_set(user_dataset_options):
    arrays = affybench.open_arrays(
        user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )
    expected = affybench.run(methods=["rma"], arrays=arrays)
    pd.testing.assert_frame_equal(affybench.run(arrays, ["rma"]), expected)
    with pytest.raises(affybench.InputError):
        affybench.run([arrays, "sim-dense"], ["rma"])
