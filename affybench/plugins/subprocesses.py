"""Run an external program, or a user's Python function, in a subprocess with a timeout.

A new process has no stale modules, can be killed, and does not end the run if it crashes.
"""

import inspect
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodFailed
from affybench.plugins.module_loader import (
    FunctionReference,
    get_function_settings,
    get_source_files,
)
from affybench.runtime.diagnostics import describe_user_error
from affybench.runtime.paths import PACKAGE_DIRECTORY, create_temporary_directory
lazy from affybench.plugins import watchdog

METHOD_TIMED_OUT = DiagnosticType(
    "method_timed_out",
    Severity.ERROR,
    "it was stopped at its timeout of {timeout:g} s.",
    "Increase its timeout.",
)
PROGRAM_FAILED = DiagnosticType(
    "program_failed", Severity.ERROR, "it exited with status {status}: {output}"
)
PROGRAM_NOT_STARTED = DiagnosticType(
    "program_not_started", Severity.ERROR, "cannot start {program}: {cause}."
)
FUNCTION_RAISED = DiagnosticType("function_raised", Severity.ERROR, "{cause}")
FUNCTION_EXITED = DiagnosticType("function_exited", Severity.ERROR, "it exited without returning.")

_LOG_TAIL_BYTES = 4000


def create_timeout_error(timeout: float) -> MethodFailed:
    return MethodFailed(METHOD_TIMED_OUT(timeout=timeout))


def run_program(
    command: Sequence[str], directory: Path | None, timeout: float, temporary_directory: Path
) -> None:
    """Run ``command``, without a shell. On failure, the error quotes the end of its output.

    If this process is killed, a watchdog kills the program and removes ``temporary_directory``.
    """
    watchdog_command = [sys.executable, "-P", watchdog.__file__, str(temporary_directory)]
    with (
        subprocess.Popen(
            watchdog_command, stdin=subprocess.PIPE, start_new_session=True
        ) as watchdog_process,
        (temporary_directory / "log").open("w+b") as log,
    ):
        try:
            status = _wait_for_program(command, directory, timeout, log.fileno(), watchdog_process)
        finally:
            watchdog_process.kill()
        if status:
            log.seek(max(0, log.seek(0, 2) - _LOG_TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
            tail = " ".join(lines[-4:]) or "no message"
            traceback = "\n".join(lines) if len(lines) > 4 else ""
            raise MethodFailed(PROGRAM_FAILED(status=status, output=tail, traceback=traceback))


def _wait_for_program(
    command: Sequence[str],
    directory: Path | None,
    timeout: float,
    log: int,
    watchdog_process: subprocess.Popen[bytes],
) -> int:
    assert watchdog_process.stdin
    try:
        process = subprocess.Popen(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    except OSError as error:
        raise MethodFailed(PROGRAM_NOT_STARTED(program=command[0], cause=error.strerror)) from None
    try:
        watchdog_process.stdin.write(b"%d\n" % process.pid)
        watchdog_process.stdin.flush()
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise create_timeout_error(timeout) from None
    finally:
        watchdog.kill_process_tree(process.pid)
        process.wait()


def describe_function(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the parameters, settings and source files of ``function``, as picklable values."""
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {
        "parameters": [parameter.name for parameter in parameters],
        "required": [
            parameter.name
            for parameter in parameters
            if parameter.default is parameter.empty and parameter.kind not in variadic
        ],
        "settings": get_function_settings(function),
        "files": get_source_files(function),
    }


def call_function(function: Callable[..., Any], arguments: dict[str, Any]) -> list[Any]:
    """Return the function's values, and then any standard errors."""
    result = function(**arguments)
    tables = result if isinstance(result, tuple) and len(result) == 2 else [result]
    for table in tables:
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"it returned a {type(table).__name__}, not a pandas DataFrame")
    # Plain DataFrames, because the run cannot import a user's own classes.
    return [pd.DataFrame(table.to_numpy(), table.index, table.columns) for table in tables]


def call_in_worker(
    reference: FunctionReference, arguments: dict[str, Any] | None, timeout: float
) -> Any:
    """Run ``call_function`` in a subprocess or, if ``arguments`` is None, ``describe_function``."""
    # The worker must import this copy of the package, even if it is not installed.
    script = (
        f"import sys; sys.path.insert(0, {os.fspath(PACKAGE_DIRECTORY.parent)!r}); "
        f"from {__name__} import serve_request; serve_request(sys.argv[1])"
    )
    with create_temporary_directory() as directory:
        (directory / "request").write_bytes(pickle.dumps((sys.path, reference, arguments)))
        # -B, because Python takes a .pyc as current if an edit keeps the file's size and mtime.
        command = [sys.executable, "-B", "-P", "-c", script, str(directory)]
        run_program(command, None, timeout, directory)
        if not (directory / "reply").exists():
            raise MethodFailed(FUNCTION_EXITED())
        result, error_details = pickle.loads((directory / "reply").read_bytes())
    if error_details:
        raise MethodFailed(FUNCTION_RAISED(**error_details))
    return result


def serve_request(directory: str) -> None:
    """In the subprocess of ``call_in_worker``, read the request and write the reply."""
    sys.path[:], reference, arguments = pickle.loads(Path(directory, "request").read_bytes())
    result: object = None
    error_details = None
    try:
        function = reference.load({})
        result = (
            describe_function(function) if arguments is None else call_function(function, arguments)
        )
    except Exception as error:
        error_details = describe_user_error(error)
    Path(directory, "reply").write_bytes(pickle.dumps((result, error_details)))
