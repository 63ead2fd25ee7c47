import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.model.expression import Expression
from affybench.pipeline.plan import estimate_memory
from affybench.pipeline.postprocessing import convert_scale
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe, run_recipe_in_workspace
from affybench.runtime import memory, scratch
from affybench.runtime.memory import read_cgroup_limits
from affybench.runtime.parallel import use_job_count
from affybench.runtime.scratch import DiskTable, PrivateFile, create_shared_directory
from affybench.steps import step_data
from tests.fixtures import create_small_arrays, use_memory_limit
from tests.raising import raises_diagnostic


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("5:cpu:/\n4:memory:/slurm/job/step\n0::/", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_memory_limit_is_read_from_cgroup_v1_and_v2(tmp_path, groups, file):
    for name, text in (("proc/self/cgroup", groups), (f"sys/fs/cgroup/{file}", "4096")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_cgroup_limits(tmp_path) == [4096]


@pytest.mark.parametrize(
    ("text", "size"), [("1GB", 1e9), ("1.5 g", 1.5e9), ("512MiB", 512 << 20), (4096, 4096)]
)
def test_parse_size_converts_units(text, size):
    assert memory.parse_size(text) == size


@pytest.mark.parametrize("text", ["4", "lots", "0GB", "-1GB", "1e3GB", 0])
def test_parse_size_rejects_text_without_a_valid_size_and_unit(text):
    with raises_diagnostic("invalid_memory_size", size=str(text)):
        memory.parse_size(text)


def create_unreadable_arrays(count):
    return replace(create_small_arrays(), names=tuple(map(str, range(count))), read=None)


def test_tables_over_the_available_memory_use_scratch_files_by_default(
    monkeypatch, tmp_path, diagnostics
):
    arrays, recipe = create_small_arrays(), load_recipe("rma")
    expected = run_recipe(recipe, arrays).values
    monkeypatch.setattr(memory, "_SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(memory, "_OVERHEAD_BYTES", 0)
    estimate = estimate_memory([recipe], arrays.chip, 6)
    monkeypatch.setattr(memory, "get_available_memory", lambda: estimate.bytes_per_thread + 1000)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    expression, _ = run_recipe_in_workspace(recipe, arrays)
    assert isinstance(expression.values, DiskTable)
    np.testing.assert_array_equal(expression.values[:], expected)
    assert diagnostics.get_details("using_scratch_files")["directory"] == str(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_disk_is_checked_before_any_array_is_read(monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    with (
        use_memory_limit("1GB", tmp_path),
        raises_diagnostic("scratch_too_small", required="1.4 GB", free="1.0 GB"),
    ):
        run_recipe(load_recipe("rma"), create_unreadable_arrays(200_000))


def test_fit_too_large_even_for_scratch_files_is_rejected(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10**9)
    with raises_diagnostic("out_of_memory_with_scratch", job="200,000 arrays of Tiny") as excinfo:
        run_recipe(load_recipe("gla"), create_unreadable_arrays(200_000))
    assert 19e9 <= memory.parse_size(excinfo.value.diagnostic.details["required"]) < 20e9


def test_error_names_an_unusable_scratch_directory(tmp_path):
    (tmp_path / "file").touch()
    with raises_diagnostic("scratch_unusable", directory=str(tmp_path / "file")):
        use_memory_limit(None, tmp_path / "file")


@pytest.mark.parametrize("method", ["rma", "mas5", "dchip", "flw1", "gcrma", "gla", "vsn"])
def test_estimate_bounds_the_peak_allocation(method, monkeypatch):
    arrays, recipe = create_small_arrays(array_count=150, set_count=400), load_recipe(method)
    run_recipe(recipe, arrays.take(list(range(4))))
    # Shrink the fixed-size blocks, so that allocations that grow with the study dominate.
    monkeypatch.setattr(step_data, "_BLOCK_VALUES", 1 << 12)
    monkeypatch.setattr("affybench.steps.normalisation.vsn._ROUNDS", 1)
    monkeypatch.setattr("affybench.pipeline.passes._WORKING_BYTES", 0)
    estimate = estimate_memory([recipe], arrays.chip, 150)
    tracemalloc.start()
    with use_job_count(1):
        run_recipe(recipe, arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    total_bytes = estimate.table_bytes + estimate.fit_bytes + estimate.bytes_per_thread
    assert peak < total_bytes
    assert peak > total_bytes / (4 if method == "vsn" else 1.6)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 64]), st.data())
def test_disk_table_is_indexed_like_a_numpy_array(row_count, column_count, alignment, data):
    table = DiskTable(
        PrivateFile(Path(gettempdir())), (row_count, column_count), np.float32, alignment
    )
    expected = np.zeros((row_count, column_count), np.float32)

    def generate_slices(size):
        return st.tuples(*[st.integers(0, size)] * 2).map(lambda ends: slice(*sorted(ends)))

    keys = (
        st.integers(0, row_count - 1)
        | generate_slices(row_count)
        | st.tuples(st.just(slice(None)), generate_slices(column_count))
    )
    for number in range(4):
        key = data.draw(keys)
        table[key] = expected[key] = number + np.arange(expected[key].size).reshape(
            expected[key].shape
        )
        key = data.draw(keys)
        np.testing.assert_array_equal(table[key], expected[key])
    np.testing.assert_array_equal(table.T.map_to_memory(), expected.T)


@given(st.integers(0, 10_000), st.integers(2, 700), st.floats(-2, 3))
def test_chunked_log2_conversion_equals_the_unchunked_one(seed, row_count, centre):
    values = np.random.default_rng(seed).normal(centre, 1, (row_count, 3)).round(2)
    values[0, 0] = 1
    expression = Expression(("set",) * row_count, ("a", "b", "c"), values, "linear", np.abs(values))
    expected = expression.as_log2()
    with patch.object(scratch, "CHUNK_VALUES", 30):
        actual = convert_scale(expression, "log2")
    np.testing.assert_array_equal([actual.values, actual.se], [expected.values, expected.se])
    assert actual.floored_fraction == expected.floored_fraction


def test_next_run_removes_only_the_shared_directories_of_killed_processes(tmp_path):
    code = f"""if True:
        import os, pathlib, signal
        from affybench.runtime.scratch import create_shared_directory
        with create_shared_directory(pathlib.Path({str(tmp_path)!r})) as directory:
            (directory / "table").touch()
            os.kill(os.getpid(), signal.SIGKILL)"""
    with create_shared_directory(tmp_path) as live:
        subprocess.run([sys.executable, "-c", code], check=False)
        assert len(list(tmp_path.glob("*/"))) == 2
        with use_memory_limit(None, tmp_path):
            run_recipe(load_recipe("rma"), create_small_arrays())
        assert list(tmp_path.glob("*/")) == [live]
    assert list(tmp_path.iterdir()) == []
