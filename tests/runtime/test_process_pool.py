import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import affybench
from affybench import InputError
from affybench.cli.flag_syntax import FlagSyntax
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.interface import format_option, use_option_syntax
from affybench.runtime.config import ExecutionConfig, get_config
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.process_pool import map_in_processes

WARNING = DiagnosticType("worker_warning", Severity.WARNING, "{@jobs}")
NOTICE = DiagnosticType("worker_notice", Severity.INFO, "pid {pid}")


def call_item(item, advance):
    return item(advance)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run_in_worker(function):
    """Return the result of ``function`` in a worker. The caller's item waits for its progress."""
    amounts = []

    def wait_for_progress(advance):
        wait_until(lambda: advance(0) or sum(amounts))

    items, config = [wait_for_progress, function], ExecutionConfig(job_count=2)
    results = map_in_processes(call_item, items, config, amounts.append, process_count=2)
    assert sum(amounts) == 3
    return results[1]


def describe_worker(advance):
    job_count = get_config().job_count
    emit_diagnostic(WARNING())
    emit_diagnostic(NOTICE(pid=os.getpid()))
    advance(3)
    return os.getpid(), job_count, format_option("jobs")


def raise_input_error(advance):
    raise InputError(WARNING())


def kill_process(advance):
    os.kill(os.getpid(), signal.SIGKILL)


def test_worker_reports_progress_and_diagnostics_in_the_callers_syntax(diagnostics):
    with use_option_syntax(FlagSyntax({})):
        pid, job_count, option = run_in_worker(describe_worker)
    assert (job_count, option) == (1, "--jobs")
    assert diagnostics.codes == ["worker_warning", "worker_notice"]
    assert diagnostics.get_details("worker_notice")["pid"] == pid != os.getpid()
    wait_until(lambda: not psutil.pid_exists(pid))


def test_error_in_a_worker_interrupts_the_caller():
    with pytest.raises(InputError) as excinfo:
        run_in_worker(raise_input_error)
    assert excinfo.value.diagnostic == WARNING()


def test_killed_worker_raises_an_error():
    with pytest.raises(ChildProcessError):
        run_in_worker(kill_process)


def test_short_items_run_in_the_caller_before_a_worker_starts():
    items, config = [lambda advance: os.getpid()] * 3, ExecutionConfig(job_count=2)
    pids = map_in_processes(call_item, items, config, lambda amount: None, process_count=2)
    assert pids == [os.getpid()] * 3


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_worker_of_a_script_without_a_main_guard_exits_with_it(tmp_path, signal_number):
    (tmp_path / "job.py").write_text(
        "import os, time\n"
        "def sleep(item, advance):\n"
        "    print(os.getpid(), flush=True)\n"
        "    time.sleep(300)"
    )
    (tmp_path / "script.py").write_text(
        "import job, signal\n"
        "from affybench.runtime.config import ExecutionConfig\n"
        "from affybench.runtime.process_pool import map_in_processes\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "map_in_processes(job.sleep, [0, 1], ExecutionConfig(job_count=2), id, process_count=2)"
    )
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as script:
        assert len({script.stdout.readline(), script.stdout.readline()}) == 2
        script.send_signal(signal_number)
        # The pipe closes only when every process that inherited it has exited.
        assert script.communicate(timeout=30)[0] == b""


def test_job_count_changes_no_score():
    options = {"methods": ["rma", "mas5", "noise"], "quick": True, "cache": False}
    serial, parallel = (affybench.run(jobs=job_count, **options) for job_count in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
