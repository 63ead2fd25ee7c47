"""Plug-in methods: a user's Python function or external command that computes a measure."""

import logging
import shutil
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from affybench.formats.tables.matrices import SCALES, read_matrix
from affybench.formats.tables.scale_detection import SCALE_GIVEN
from affybench.model.chip import Arrays
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, MethodFailed
from affybench.model.expression import Expression
from affybench.model.name_matching import match_names
from affybench.model.results import MethodInfo
from affybench.model.types import Floats, Ints
from affybench.pipeline.blinding import blind_arrays
from affybench.pipeline.method_files import check_settings
from affybench.pipeline.recipes import check_needs
from affybench.plugins.anonymised_tables import (
    build_probe_tables,
    restore_array_names,
    write_probe_tables,
)
from affybench.plugins.code_hash import (
    OBJECT_NOT_CACHED,
    Dependencies,
    find_argument_files,
    track_dependencies,
)
from affybench.plugins.module_loader import FunctionReference
from affybench.plugins.subprocesses import (
    FUNCTION_RAISED,
    call_function,
    call_in_worker,
    create_timeout_error,
    describe_function,
    run_program,
)
from affybench.runtime.diagnostics import LOGGER, describe_user_error, emit_diagnostic
from affybench.runtime.paths import create_temporary_directory
from affybench.steps.contract import Need

METHOD_NOT_LOADED = DiagnosticType(
    "method_not_loaded", Severity.ERROR, 'cannot load the method "{name}": {cause}'
)
INVALID_SIGNATURE = DiagnosticType(
    "invalid_method_signature",
    Severity.ERROR,
    'the function "{name}" takes ({parameters:list30}).',
    "It must take pm, and may take {optional:list}.",
)
TIMEOUT_UNAVAILABLE = DiagnosticType(
    "timeout_unavailable",
    Severity.ERROR,
    "a function object can have a timeout only in the main thread, and not on Windows.",
    "Name the function by its file.",
)
OUTPUT_MISSING = DiagnosticType(
    "command_output_missing", Severity.ERROR, "it wrote nothing to {{output}}."
)
RESULT_UNUSABLE = DiagnosticType(
    "method_result_unusable", Severity.ERROR, "its result cannot be used: {cause}"
)
NATURAL_LOGS_UNDECLARED = DiagnosticType(
    "natural_logs_undeclared",
    Severity.ERROR,
    "its values look like natural logs, but a function that declares no scale must return log2.",
    'Set its attribute scale to "ln" or, if they are log2, to "log2".',
)

DEFAULT_TIMEOUT = 3600
# With fewer probe sets, the slope in ``_are_natural_logs`` is too noisy.
_MIN_SET_COUNT = 200

_ARGUMENT_NEEDS = {
    "pm": Need.NOTHING,
    "mm": Need.MM,
    "positions": Need.NOTHING,
    "sequences": Need.SEQUENCES,
    "groups": Need.REPLICATES,
}


@dataclass(frozen=True, kw_only=True)
class PluginMethod(ABC):
    """A method that gets anonymised probe-level tables, and returns a matrix."""

    name: str
    description: str
    citations: tuple[str, ...]
    needs: Need
    # None if a function declares no scale, which means log2.
    scale: str | None
    timeout: float | None
    # None unless the method sets ``cache``.
    dependencies: Dependencies | None = field(compare=False)
    trust_values: bool = False

    @abstractmethod
    def get_info(self) -> MethodInfo: ...

    @abstractmethod
    def get_cache_key(self) -> str | None:
        """Return a hash of its code and files, or None if it must run every time."""

    @abstractmethod
    def _compute_matrices(self, tables: dict[str, Any], temporary_directory: Path) -> list[Any]:
        """Return the values and then any standard errors, as DataFrames or paths."""

    def compute_expression(self, arrays: Arrays, replicates: Replicates | None) -> Expression:
        check_needs("it", self.needs, arrays.chip, replicates)
        labels = replicates if Need.REPLICATES in self.needs else None
        blinding = blind_arrays(arrays)
        if blinding is None:
            return self._run_on_tables(arrays, labels)
        return blinding.unblind_expression(
            self._run_on_tables(blinding.blinded, blinding.blind_replicates(labels))
        )

    def _read_result(self, values: Any, errors: Any) -> Expression:
        def should_log(record: logging.LogRecord) -> bool:
            # The method declared its scale, so the user needs no notice of it.
            diagnostic = getattr(record, "diagnostic", None)
            return diagnostic is None or diagnostic.code != SCALE_GIVEN.code

        LOGGER.addFilter(should_log)
        try:
            return read_matrix(
                values,
                scale=self.scale or "log2",
                se=errors,
                allow_identical=True,
                trust_values=self.trust_values,
            )
        finally:
            LOGGER.removeFilter(should_log)

    def _run_on_tables(self, arrays: Arrays, replicates: Replicates | None) -> Expression:
        tables = build_probe_tables(arrays, Need.SEQUENCES in self.needs, replicates)
        # Computed first, since a function object can modify its arguments.
        input_levels = None
        if self.scale is None and not self.trust_values:
            input_levels = _compute_mean_logs(tables["pm"].to_numpy(), arrays.chip.offsets)
        with create_temporary_directory() as temporary_directory:
            values, *errors = self._compute_matrices(tables, temporary_directory)
            try:
                matrix = self._read_result(values, errors[0] if errors else None)
                matrix = restore_array_names(matrix, arrays.names)
                rows = match_names(arrays.chip.probe_sets, matrix.probe_sets, "probe set", "it")
                columns = match_names(arrays.names, matrix.columns, "array", "it")
            except InputError as error:
                raise MethodFailed(
                    RESULT_UNUSABLE(cause=str(error), cause_code=error.diagnostic.code)
                ) from None
        values = matrix.values[rows][:, columns]
        if input_levels is not None and _are_natural_logs(values.mean(axis=1), input_levels):
            raise MethodFailed(NATURAL_LOGS_UNDECLARED())
        return replace(
            matrix,
            probe_sets=arrays.chip.probe_sets,
            columns=arrays.names,
            values=values,
            se=None if matrix.se is None else matrix.se[rows][:, columns],
        )


@dataclass(frozen=True, kw_only=True)
class FunctionMethod(PluginMethod):
    """A function that returns a DataFrame. Its parameter names select its inputs."""

    parameters: tuple[str, ...]
    target: Callable[..., Any] | FunctionReference

    @classmethod
    def load(
        cls,
        name: str,
        target: Callable[..., Any] | FunctionReference,
        table: dict[str, Any] | None = None,
    ) -> FunctionMethod:
        """Inspect ``target``. The keys of a method file's ``table`` override its attributes."""
        table, source = table or {}, f'the function "{name}"'
        try:
            if isinstance(target, FunctionReference):
                description = call_in_worker(target, None, table.get("timeout", DEFAULT_TIMEOUT))
                description["files"] += target.files
            else:
                description = describe_function(target)
        except MethodFailed as error:
            cause, traceback = error.diagnostic, error.diagnostic.details.get("traceback")
            raise InputError(
                METHOD_NOT_LOADED(name=name, cause=cause, traceback=traceback)
            ) from None
        parameters = tuple(key for key in description["parameters"] if key in _ARGUMENT_NEEDS)
        if "pm" not in parameters or set(description["required"]) - set(parameters):
            raise InputError(
                INVALID_SIGNATURE(
                    name=name,
                    parameters=description["parameters"],
                    optional=list(_ARGUMENT_NEEDS)[1:],
                )
            )
        settings = check_settings(description["settings"], source) | table
        _check_scale(settings.get("scale", "log2"), source)
        uses_worker = isinstance(target, FunctionReference)
        if settings.get("cache") and not uses_worker:
            emit_diagnostic(OBJECT_NOT_CACHED(subject=name))
        return cls(
            name=name,
            description=settings.get("description", ""),
            citations=tuple(settings["citations"]),
            needs=Need(sum(_ARGUMENT_NEEDS[parameter].value for parameter in parameters)),
            scale=settings.get("scale"),
            timeout=settings.get("timeout", DEFAULT_TIMEOUT if uses_worker else None),
            dependencies=track_dependencies(settings, description["files"], source)
            if uses_worker
            else None,
            parameters=parameters,
            target=target,
        )

    def get_info(self) -> MethodInfo:
        return MethodInfo(self.name, "function", self.description, citations=list(self.citations))

    def get_cache_key(self) -> str | None:
        settings = (str(self.target), self.scale, self.trust_values)
        return self.dependencies.get_cache_key(settings) if self.dependencies else None

    def _compute_matrices(self, tables: dict[str, Any], temporary_directory: Path) -> list[Any]:
        probes = tables["probes"]
        available = tables | {"positions": probes[["x", "y"]], "sequences": probes.get("sequence")}
        if "groups" in tables:
            available["groups"] = tables["groups"]["group"]
        arguments = {parameter: available[parameter] for parameter in self.parameters}
        if isinstance(self.target, FunctionReference):
            return list(call_in_worker(self.target, arguments, self.timeout or DEFAULT_TIMEOUT))
        with _apply_timeout(self.timeout):
            try:
                return call_function(self.target, arguments)
            except (Exception, SystemExit) as error:
                raise MethodFailed(FUNCTION_RAISED(**describe_user_error(error))) from error


class _TimeoutSignal(BaseException):
    """Not an ``Exception``, so that the user's handlers do not catch it."""


@contextmanager
def _apply_timeout(timeout: float | None) -> Iterator[None]:
    """Apply ``timeout`` to a function that runs in this process."""
    if timeout is None:
        yield
        return
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        raise MethodFailed(TIMEOUT_UNAVAILABLE())

    def raise_timeout(*_: object) -> None:
        raise _TimeoutSignal

    previous = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    except _TimeoutSignal:
        raise create_timeout_error(timeout) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@dataclass(frozen=True, kw_only=True)
class CommandMethod(PluginMethod):
    """A program that reads a directory of tables and writes a matrix."""

    arguments: tuple[str, ...]
    directory: Path

    @classmethod
    def load(cls, path: Path, table: dict[str, Any]) -> CommandMethod:
        arguments, directory = tuple(table["command"]), path.resolve().parent
        for placeholder in ("{input}", "{output}"):
            if not any(placeholder in argument for argument in arguments):
                raise InputError(f'{path}: the command must contain "{placeholder}".')
        _check_scale(table.get("scale"), path)
        need_by_key = (("sequences", Need.SEQUENCES), ("replicates", Need.REPLICATES))
        files = [
            *find_argument_files(arguments, directory),
            *filter(None, [shutil.which(arguments[0])]),
        ]
        return cls(
            name=table.get("name", path.stem),
            description=table.get("description") or " ".join(arguments),
            citations=tuple(table.get("citations", ())),
            needs=Need(sum(need.value for key, need in need_by_key if table.get(key))),
            scale=table["scale"],
            timeout=table.get("timeout"),
            dependencies=track_dependencies(table, files, path),
            arguments=arguments,
            directory=directory,
        )

    def get_info(self) -> MethodInfo:
        return MethodInfo(self.name, "command", self.description, citations=list(self.citations))

    def get_cache_key(self) -> str | None:
        inputs = self.arguments, str(self.directory), self.needs.value
        settings = *inputs, self.scale, self.trust_values
        return self.dependencies.get_cache_key(settings) if self.dependencies else None

    def _compute_matrices(self, tables: dict[str, Any], temporary_directory: Path) -> list[Any]:
        write_probe_tables(tables, temporary_directory / "input")
        output = temporary_directory / "output.csv"
        command = [
            argument.replace("{input}", str(temporary_directory / "input")).replace(
                "{output}", str(output)
            )
            for argument in self.arguments
        ]
        run_program(command, self.directory, self.timeout or DEFAULT_TIMEOUT, temporary_directory)
        if not output.exists():
            raise MethodFailed(OUTPUT_MISSING())
        return [output]


def _check_scale(scale: object, source: object) -> None:
    if scale not in SCALES:
        raise InputError(
            f"{source}: scale must be one of {format_name_list(SCALES)}, not {scale!r}."
        )


def _compute_mean_logs(pm: Floats, offsets: Ints) -> Floats:
    """Return each probe set's mean log2 intensity in ``pm``, which is probes × arrays."""
    totals = sum(np.log2(np.maximum(column, 1)) for column in pm.T)
    means: Floats = np.add.reduceat(totals, offsets[:-1]) / (np.diff(offsets) * pm.shape[1])
    return means


def _are_natural_logs(levels: Floats, input_levels: Floats) -> bool:
    """Return True if the probe sets' ``levels`` are about ln 2 times their mean log2 PM.

    Background is negligible in the brightest tenth. There, a log2 measure has about the mean and
    the slope of its input. Normalisation can change the mean, and shrinkage the slope, so both
    ratios must be near 0.69.
    """
    is_bright = input_levels >= np.quantile(input_levels, 0.9)
    inputs, outputs = input_levels[is_bright], levels[is_bright]
    if len(levels) < _MIN_SET_COUNT or not np.ptp(inputs):
        return False
    slope = np.cov(inputs, outputs)[0, 1] / inputs.var(ddof=1)
    return bool(0.6 < outputs.mean() / inputs.mean() < 0.8 and 0.55 < slope < 0.85)
