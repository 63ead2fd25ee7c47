"""Compute one measure and write its tables. This never imports pandas, which is slow to load."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from affybench.api.execution import use_execution_options
from affybench.data.resolution import Study, open_study
from affybench.formats.tables.matrices import stage_matrix, validate_matrix_path
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, Unsupported
from affybench.model.expression import Expression
from affybench.model.interface import format_call, format_option
from affybench.options.benchmark import ExecutionOptions, ExpressOptions
from affybench.options.data import DataOptions
from affybench.options.declaration import reject_unused_options
from affybench.options.types import ArrayItem, PathLike
from affybench.pipeline.freezing import apply_fit, create_fit, require_freezable
from affybench.pipeline.postprocessing import convert_scale
from affybench.pipeline.recipes import Recipe
from affybench.pipeline.runner import run_recipe_in_workspace
from affybench.pipeline.saved_fits import SavedFit, load_fit, write_fit
from affybench.pipeline.step_invocation import resolve_axes
from affybench.runtime.diagnostics import add_context, emit_diagnostic
from affybench.runtime.memory import MemoryEstimate, Workspace, create_local_workspace
from affybench.runtime.outputs import OutputFile
from affybench.runtime.paths import to_absolute_path
from affybench.runtime.scratch import iterate_row_chunks
from affybench.steps.contract import Axes, Axis
from affybench.tracks.expression.controls import Control
from affybench.tracks.expression.methods import Measure, MethodSpec, load_method
lazy from affybench.data.dataset_files import read_dataset_file
lazy from affybench.harness.cluster_workspace import open_cluster_workspace

VALUES = "values"

UNKNOWN_EXTRAS = DiagnosticType(
    "unknown_extras",
    Severity.ERROR,
    "this measure has no table {names:list}.",
    "It has {available}.",
)
SHARED_OUTPUT = DiagnosticType(
    "shared_output",
    Severity.ERROR,
    "{@out}, {@save_fit} and each of {@extras} need their own file.",
)


class LabelledTable(NamedTuple):
    row_names: Sequence[str]
    column_names: Sequence[str]
    values: Any
    """An array, or a table on disk that can be sliced like one."""


@dataclass(frozen=True, kw_only=True)
class ExpressRequest:
    """The arguments of ``affybench.express``."""

    method: MethodSpec
    extras: Mapping[str, PathLike | None]
    """By name, each further table to return, with the file to write it to, if any."""
    options: ExpressOptions
    data: DataOptions
    execution: ExecutionOptions


def compute_expression(request: ExpressRequest) -> tuple[Expression, dict[str, LabelledTable]]:
    """Compute the measure and write its outputs. Return it, with ``VALUES`` and the extras."""
    outputs = _validate_outputs(request)
    measure = _load_measure(request)
    with use_execution_options(request.execution):
        study = open_study(request.data)
        try:
            expression, fit = _run_measure(measure, study, request)
            expression = _convert_scale(expression, request.options, measure.name)
        except Unsupported as error:
            context = f"{measure.name} cannot run on these arrays"
            raise add_context(error, "context", context) from None
        axes = measure.axes if isinstance(measure, Recipe) else {}
        tables = _select_tables(expression, study.arrays.chip, axes, [VALUES, *request.extras])
        # No file is replaced until all are complete.
        with ExitStack() as stack:
            for name, output in outputs.items():
                rows, columns, values = tables[name]
                stack.enter_context(stage_matrix(output, rows, columns, iterate_row_chunks(values)))
            if fit and (path := request.options.save_fit):
                write_fit(stack.enter_context(_validate_fit_path(path).stage()), fit)
                # Another process may have created the file in the meantime.
                _validate_fit_path(path)
    return expression, tables


def _validate_fit_path(path: PathLike) -> OutputFile:
    return OutputFile.validate(path, "save_fit", can_overwrite=False)


def _validate_outputs(request: ExpressRequest) -> dict[str, OutputFile]:
    """Return the file of each table that is to be written."""
    options, data = request.options, request.data
    if VALUES in request.extras:
        raise InputError(
            f"the values are always included. Remove them from {format_option('extras')}."
        )
    inputs = (
        *data.arrays,
        *_list_referenced_files(data.arrays),
        data.design.design,
        data.reading.layout,
        data.reading.sequences,
        options.fit,
    )
    outputs = {
        name: validate_matrix_path(path, "out" if name == VALUES else "extras", inputs)
        for name, path in {VALUES: options.out, **request.extras}.items()
        if path is not None
    }
    files = [
        *outputs.values(),
        *([_validate_fit_path(options.save_fit)] if options.save_fit else []),
    ]
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError(SHARED_OUTPUT())
    return outputs


def _list_referenced_files(items: Iterable[ArrayItem]) -> Iterator[Path]:
    """Yield the tables that the data-set files among ``items`` refer to."""
    for file in (to_absolute_path(item) for item in items if isinstance(item, str | Path)):
        if file.suffix.casefold() == ".toml" and file.is_file():
            content = read_dataset_file(file)
            source = content.source
            names = (content.sheet, content.fold_changes, source.layout, source.sequences)
            yield from (file.parent / Path(name).expanduser() for name in names if name)


def _load_measure(request: ExpressRequest) -> Measure:
    """Load the method, and reject the options that it cannot honour."""
    measure, options = load_method(request.method), request.options
    if isinstance(measure, Control):
        raise InputError(f"{measure.name} is a control, which only {format_call('run')} computes.")
    if options.fit:
        reject_unused_options(options.find_set_options("save_fit"), f"with {format_option('fit')}.")
    if not isinstance(measure, Recipe):
        unused = options.find_set_options("save_fit", "fit")
        unused += request.execution.find_set_options("memory", "scratch", "scheduler")
        reject_unused_options(
            unused, f"for {measure.name}: a function or a command gets all the arrays at once."
        )
        return measure
    if options.fit or options.save_fit:
        require_freezable(measure, is_new_fit=options.save_fit is not None)
    if request.execution.scheduler and not measure.is_portable:
        raise InputError(f"{measure.name} has plug-in steps, which run only on this machine.")
    return measure


def _run_measure(
    measure: Measure, study: Study, request: ExpressRequest
) -> tuple[Expression, SavedFit | None]:
    """Return the expression, and the new fit if one is to be saved."""
    arrays, replicates, options = study.arrays, study.replicates, request.options
    if not isinstance(measure, Recipe):
        expression = measure.compute_expression(arrays, replicates)
        se = None if expression.se is None else np.array(expression.se)
        return replace(expression, values=np.array(expression.values), se=se), None
    workspace: Callable[[MemoryEstimate], Workspace] = create_local_workspace
    fit = load_fit(to_absolute_path(options.fit), measure, arrays.chip) if options.fit else None
    with ExitStack() as stack:
        if scheduler := request.execution.scheduler:
            if study.reopen is None:
                raise InputError("a cluster's workers open the arrays themselves. Pass the paths.")
            arrays, workspace = stack.enter_context(
                open_cluster_workspace(scheduler, arrays, study.reopen)
            )
        if options.save_fit:
            return create_fit(measure, arrays, replicates, workspace)
        if fit:
            return apply_fit(fit, arrays, replicates, workspace), None
        return run_recipe_in_workspace(measure, arrays, replicates, workspace=workspace)[0], None


def _convert_scale(expression: Expression, options: ExpressOptions, method_name: str) -> Expression:
    # With a frozen fit, not even the floor may depend on the other arrays.
    converted = convert_scale(expression, options.scale, floor_each=options.fit is not None)
    if diagnostic := converted.describe_floor(method_name):
        details = diagnostic.details | {"scale": "linear"}
        emit_diagnostic(replace(diagnostic, hint="{scale:@scale} keeps them.", details=details))
    return converted


def _select_tables(
    expression: Expression, chip: Chip, declared_axes: Mapping[str, Axes], names: list[str]
) -> dict[str, LabelledTable]:
    """Return the tables ``names``, of those with a row for each probe set or for each probe."""
    lengths = {Axis.PROBE_SET: len(chip.probe_sets), Axis.PROBE: len(chip.pm)}
    available = {VALUES: (Axis.PROBE_SET, expression.values)}
    if expression.se is not None:
        available["se"] = Axis.PROBE_SET, expression.se
    if expression.columns_are == "arrays":
        lengths[Axis.ARRAY] = len(expression.columns)
        for name, values in expression.extras.items():
            match resolve_axes(name, values.shape, declared_axes, lengths):
                case [Axis.PROBE_SET | Axis.PROBE as axis] | [
                    Axis.PROBE_SET | Axis.PROBE as axis,
                    Axis.ARRAY,
                ]:
                    available[name] = axis, values
    if missing := [name for name in names if name not in available]:
        extras = ", ".join(list(available)[1:]) or "none"
        raise InputError(UNKNOWN_EXTRAS(names=missing, available=extras))

    def label_table(name: str) -> LabelledTable:
        (row_axis, values), rows = available[name], expression.probe_sets
        if row_axis is Axis.PROBE:
            rows = tuple(np.repeat(np.array(chip.probe_sets, object), np.diff(chip.offsets)))
        if values.ndim == 1:
            return LabelledTable(rows, [name], values[:, None])
        return LabelledTable(rows, expression.columns, values)

    return {name: label_table(name) for name in names}
