import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

import affybench
from affybench.cli.flag_syntax import FlagSyntax
from affybench.harness import cluster_workspace
from affybench.harness.cache_keys import get_environment
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, MethodFailed, ResultWarning
from affybench.model.interface import format_option, use_option_syntax
from affybench.runtime import cluster as cluster_module
from affybench.runtime.config import ExecutionConfig
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.tracks.expression import method_runner
from tests.raising import raises_diagnostic

distributed = pytest.importorskip("distributed")

CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": 50,
    "protocol": "tcp",
}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS
    ) as local_cluster:
        yield local_cluster


@contextmanager
def kill_busy_worker(cluster, condition=lambda: True):
    """Kill a busy worker as soon as ``condition()`` is true."""
    killed, is_finished = [], threading.Event()

    def kill():
        pids = client.run(os.getpid)
        while not killed and not is_finished.wait(0.002):
            busy = [worker for worker, tasks in client.processing().items() if tasks]
            if busy and condition():
                os.kill(pids[busy[0]], signal.SIGKILL)
                killed.append(busy[0])

    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        thread = threading.Thread(target=kill)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()
    assert killed


def test_cluster_that_loses_a_worker_gives_the_single_machine_scores(cluster, monkeypatch):
    options = {
        "datasets": ["sim-hgu95a", "sim-dense"],
        "methods": ["rma", "plm", "mas5", "rma-halved"],
    }
    options |= {"quick": True, "cache": False}
    with kill_busy_worker(cluster), monkeypatch.context() as patch:
        patch.setattr(method_runner, "run_recipes", lambda *_: pytest.fail("ran locally"))
        remote = affybench.run(**options, scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(remote, affybench.run(**options), check_exact=True)


def test_express_is_bit_identical_on_a_cluster_that_loses_a_worker(cluster, tmp_path):
    options = {"method": "rma", "paths": "sim-hgu95a", "quick": True}

    def is_midway():
        files = list(tmp_path.glob("*/*"))
        with suppress(OSError):
            return sum(file.stat().st_blocks for file in files) * 512 > 1_500_000

    with kill_busy_worker(cluster, is_midway):
        remote = affybench.express(**options, scheduler=cluster.scheduler_address, scratch=tmp_path)
    pd.testing.assert_frame_equal(remote, affybench.express(**options), check_exact=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("method", "extra"), [("mas5", "calls"), ("dchip", "se"), ("gla", None)])
def test_other_measures_are_bit_identical_on_a_cluster(cluster, experiment, method, extra):
    options = {
        "method": method,
        "paths": experiment,
        "layout": experiment / "chip.cdf",
        "extras": extra,
    }
    remote, local = (
        affybench.express(**options, scheduler=cluster.scheduler_address),
        affybench.express(**options),
    )
    for name in ("values", extra) if extra else [slice(None)]:
        pd.testing.assert_frame_equal(remote[name], local[name], check_exact=True)


def test_duplicate_arrays_on_different_workers_are_rejected(cluster, experiment, tmp_path):
    shutil.copy(experiment / "array0.CEL", tmp_path / "copy.CEL")
    files = [experiment / "array0.CEL", tmp_path / "copy.CEL"]
    with pytest.raises(InputError, match=r"copy.*array0"):
        affybench.express(
            "rma", files, layout=experiment / "chip.cdf", scheduler=cluster.scheduler_address
        )


def test_error_names_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        with raises_diagnostic("scheduler_unreachable", address=address):
            affybench.run("sim-dense", "rma", quick=True, scheduler=address)


def test_worker_with_other_data_is_rejected(
    cluster, user_dataset_options, empty_cache, monkeypatch
):
    monkeypatch.setattr(method_runner.ExpressionRunner, "get_cache_key", lambda *_: "other")
    with pytest.raises(InputError) as excinfo:
        affybench.run(methods="rma", scheduler=cluster.scheduler_address, **user_dataset_options)
    assert excinfo.value.diagnostic.details["differences"] == ("data",)


def test_worker_returns_notices_and_uses_the_callers_option_syntax(cluster):
    def warn_and_format():
        emit_diagnostic(DiagnosticType("test", Severity.WARNING, "from the worker")())
        return format_option("jobs")

    config = ExecutionConfig(scheduler=cluster.scheduler_address)
    with (
        use_option_syntax(FlagSyntax({})),
        cluster_module.connect_to_cluster(config) as connection,
        pytest.warns(ResultWarning, match="from the worker"),
    ):
        assert connection.get_result(connection.submit(warn_and_format)) == "--jobs"


def test_express_fails_when_the_last_worker_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 1)
    submit = cluster_module.Cluster.submit
    with distributed.LocalCluster(n_workers=1, processes=False, **CLUSTER_OPTIONS) as cluster:

        def stop_worker_and_submit(*arguments):
            cluster.scale(0)
            cluster.sync(cluster._correct_state)
            return submit(*arguments)

        monkeypatch.setattr(cluster_module.Cluster, "submit", stop_worker_and_submit)
        options = {"scheduler": cluster.scheduler_address, "scratch": tmp_path}
        with pytest.raises(MethodFailed) as excinfo:
            affybench.express("rma", "sim-dense", quick=True, **options)
    assert excinfo.value.diagnostic.code == "workers_lost"
    assert list(tmp_path.iterdir()) == []


def test_killed_scheduler_gives_an_error_without_a_traceback(tmp_path, empty_cache):
    script = (
        "import distributed, time\n"
        f"cluster = distributed.LocalCluster(n_workers=0, **{CLUSTER_OPTIONS})\n"
        "print(cluster.scheduler_address, flush=True); time.sleep(300)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as scheduler:
        address = scheduler.stdout.readline().decode().strip()
        arguments = (
            f"-m affybench run --quick --dataset sim-dense --method rma --scheduler {address}"
        )
        with subprocess.Popen([sys.executable, *arguments.split()], cwd=tmp_path, **pipes) as run:
            first_line = run.stdout.readline()
            time.sleep(0.2)
            scheduler.kill()
            output = run.stdout.read()
    assert address in first_line
    assert run.returncode == 1
    assert address in output
    assert "Traceback" not in output, output
    assert "distributed.client" not in output, output


def test_scratch_directory_that_a_worker_cannot_access_is_named(tmp_path):
    with pytest.raises(InputError) as excinfo:
        cluster_workspace.run_batch(tmp_path / "job" / "task", get_environment(), [0])
    assert excinfo.value.diagnostic.details["directory"] == str(tmp_path)
