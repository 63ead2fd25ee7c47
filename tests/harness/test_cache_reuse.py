"""What a run reuses from the cache, also after corruption or an interruption."""

import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import affybench
from affybench.runtime import cache
from affybench.tracks.expression.method_runner import ExpressionRunner


@pytest.fixture
def computed_names(monkeypatch, empty_cache):
    """The names of the recipes that are computed."""
    names, compute_outputs = [], ExpressionRunner.compute_outputs

    def record_methods(runner, methods):
        names.extend(method.name for method in methods)
        return compute_outputs(runner, methods)

    monkeypatch.setattr(ExpressionRunner, "compute_outputs", record_methods)
    return names


def test_adding_a_method_computes_only_that_method(user_dataset_options, computed_names):
    first = affybench.run(methods="rma", **user_dataset_options)
    both = affybench.run(methods=["rma", "mas5"], **user_dataset_options)
    affybench.run(methods=["rma", "mas5"], seed=1, **user_dataset_options)
    assert computed_names == ["rma", "mas5"]
    pd.testing.assert_frame_equal(both[both.method == "rma"], first)


def test_changed_arrays_recipes_or_source_are_computed_again(
    user_dataset_options, computed_names, tmp_path, monkeypatch
):
    arrays = shutil.copytree(user_dataset_options["arrays"], tmp_path / "arrays")
    recipe, options = tmp_path / "mine.toml", user_dataset_options | {"arrays": arrays}
    recipe.write_text('steps = [{ summary = "median-polish" }]')
    affybench.run(methods=recipe, **options)
    recipe.write_text('steps = [{ summary = "median-polish", max_iter = 1 }]')
    affybench.run(methods=recipe, **options)
    shutil.copy2(arrays / "array0.CEL", arrays / "array1.CEL")
    options["allow_identical"] = True
    affybench.run(methods=recipe, **options)
    monkeypatch.setattr(
        "affybench.harness.cache_keys.hash_package_source", lambda *directories: "edited"
    )
    affybench.run(methods=recipe, **options)
    assert computed_names == ["mine"] * 4


def test_corrupt_cache_entries_are_computed_again(user_dataset_options, computed_names):
    first = affybench.run(methods="rma", **user_dataset_options)
    for kind in ("layouts", "outputs", "scores"):
        for entry in cache.get_entry_directory(kind).iterdir():
            content = bytearray(entry.read_bytes())
            content[len(content) // 2] ^= 1
            entry.write_bytes(content)
    pd.testing.assert_frame_equal(affybench.run(methods="rma", **user_dataset_options), first)
    assert computed_names == ["rma", "rma"]


def test_an_edited_callee_in_another_file_is_compiled_again(tmp_path):
    header = "from affybench.runtime.jit import kernel\n"
    (tmp_path / "outer.py").write_text(
        header + "from inner import one\n@kernel\ndef two():\n    return 2 * one()\nprint(two())"
    )

    def run_with_callee(value):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef one():\n    return {value}")
        return int(subprocess.check_output([sys.executable, "-B", tmp_path / "outer.py"]))

    assert [run_with_callee(1), run_with_callee(5)] == [2, 10]


def start_run(out, *methods):
    flags = [part for method in methods for part in ("--method", method)]
    command = [sys.executable, "-m", "affybench", "run", "--quick", "--dataset", "sim-dense"]
    return subprocess.Popen(
        [*command, *flags, "--out", out],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell's background job ignores SIGINT, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes_from_the_cache(tmp_path, computed_names, signal_number):
    pid_file = tmp_path / "pid"
    (tmp_path / "slow.py").write_text(
        "import os, time\ndef measure(pm):\n"
        f"    print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True)\n"
        "    time.sleep(100)"
    )
    process = start_run(tmp_path / "results", "rma", tmp_path / "slow.py")
    while not (pid_file.exists() and pid_file.read_text()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
    process.send_signal(signal_number)
    output, _ = process.communicate(timeout=30)
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert "Traceback" not in output
    assert not (tmp_path / "results/manifest.json").exists()
    affybench.run("sim-dense", ["rma", "mas5"], quick=True)
    assert computed_names == ["mas5"]


def test_concurrent_runs_share_a_cache(tmp_path, empty_cache):
    processes = [start_run(tmp_path / name, "rma", "mas5") for name in "ab"]
    for process in processes:
        output, _ = process.communicate()
        assert process.returncode == 0, output
    assert (tmp_path / "a/scores.csv").read_text() == (tmp_path / "b/scores.csv").read_text()
