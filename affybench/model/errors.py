"""The exceptions and warnings that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches

from affybench.model.diagnostics import (
    Diagnostic,
    DiagnosticType,
    Severity,
    format_diagnostic,
)

UNSTRUCTURED_ERROR = DiagnosticType("error", Severity.ERROR, "{message}")
UNKNOWN_NAME = DiagnosticType(
    "unknown_name", Severity.ERROR, 'unknown {kind} "{name}".', "Known: {known:list30}."
)
MISSPELT_NAME = DiagnosticType(
    "misspelt_name",
    Severity.ERROR,
    UNKNOWN_NAME.template,
    'Did you mean "{suggestion}"? ' + UNKNOWN_NAME.hint,
)


class DiagnosticException(Exception):
    """An exception or warning whose ``diagnostic`` has a code and details for programs.

    A detail named ``traceback`` holds the frames or the log of a user's code. No template refers
    to it: it follows the exception's message, and is not stored with results.
    """

    def __init__(self, message: Diagnostic | str = "") -> None:
        super().__init__(message)
        self.diagnostic = (
            message if isinstance(message, Diagnostic) else UNSTRUCTURED_ERROR(message=str(message))
        )

    def __str__(self) -> str:
        message = format_diagnostic(self.diagnostic)
        traceback = self.diagnostic.details.get("traceback")
        return f"{message}\n{traceback}" if traceback else message


class InputError(DiagnosticException, ValueError):
    """Bad input or usage. The message names the parameter or file, the cause and the remedy."""


class Unsupported(InputError):
    """The data lack what a method requires. A run lists the method as skipped."""


class MethodFailed(DiagnosticException, RuntimeError):
    """A method ran and returned no usable result. A run lists it as failed and continues."""


class ResultWarning(DiagnosticException, UserWarning):
    """Data were dropped, changed or assumed, and the result depends on it."""


class MethodWarning(ResultWarning):
    """A method was skipped or failed, and so has no scores."""


def create_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Create the error for an unknown ``name``, suggesting the closest of ``known``."""
    by_folded = {choice.casefold(): choice for choice in known}
    details = {"kind": kind, "name": name, "known": by_folded.values()}
    if closest := get_close_matches(name.casefold(), by_folded, n=1):
        return InputError(MISSPELT_NAME(suggestion=by_folded[closest[0]], **details))
    return InputError(UNKNOWN_NAME(**details))


def validate_names(kind: str, names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return ``names`` without repeats, or raise for the first that is not among ``known``."""
    unique_names, known_names = list(dict.fromkeys(names)), list(known)
    for name in unique_names:
        if name not in known_names:
            raise create_unknown_name_error(kind, name, known_names)
    return unique_names
