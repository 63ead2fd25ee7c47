"""Emit diagnostics as warnings or log records, and add the location of an error to it."""

import inspect
import logging
import sys
import traceback
import warnings
from importlib import import_module
from pkgutil import resolve_name

from affybench.model.diagnostics import Diagnostic, Severity, format_diagnostic, prefix_diagnostic
from affybench.model.errors import DiagnosticException, ResultWarning
from affybench.runtime.paths import PACKAGE_DIRECTORY

LOGGER = logging.getLogger("affybench")


def emit_diagnostic(diagnostic: Diagnostic, category: type[ResultWarning] = ResultWarning) -> None:
    """Log ``diagnostic`` if its severity is ``INFO``; otherwise issue a ``category`` warning."""
    if diagnostic.severity is Severity.INFO:
        LOGGER.info(format_diagnostic(diagnostic), extra={"diagnostic": diagnostic})
        return
    caller = sys._getframe()
    while caller.f_back and caller.f_code.co_filename.startswith(str(PACKAGE_DIRECTORY)):
        caller = caller.f_back
    # With no registry, a second warning from the same line is shown too.
    warnings.warn_explicit(
        category(diagnostic), category, caller.f_code.co_filename, caller.f_lineno
    )


def add_context[E: DiagnosticException](error: E, detail: str, value: object) -> E:
    """Return ``error`` with ``value`` as the prefix of its message, and with the same code.

    ``detail`` names the new detail. An error that has it already is returned unchanged.
    """
    diagnostic = error.diagnostic
    if detail in diagnostic.details:
        return error
    return type(error)(prefix_diagnostic(diagnostic, f"{{{detail}}}: ", **{detail: str(value)}))


def format_exception_line(error: BaseException) -> str:
    """Return the type and message of ``error`` on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def describe_user_error(error: BaseException) -> dict[str, str]:
    """Return the details ``cause`` (one line) and ``traceback``, without our own outer frames."""
    report = traceback.TracebackException.from_exception(error)
    loader_files = inspect.getfile(resolve_name), inspect.getfile(import_module)
    internal_prefixes = str(PACKAGE_DIRECTORY), *loader_files, "<frozen"
    while report.stack and report.stack[0].filename.startswith(internal_prefixes):
        del report.stack[0]
    cause = format_exception_line(error)
    if not report.stack:
        return {"cause": cause}
    last = [frame for frame in report.stack if frame.filename == report.stack[0].filename][-1]
    return {
        "cause": f"{cause} ({last.filename}, line {last.lineno})",
        "traceback": "".join(report.format()).rstrip(),
    }
