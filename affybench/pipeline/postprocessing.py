"""Scale, validate and convert a summarised matrix in chunks, since it may be stored on disk."""

from dataclasses import replace
from math import floor, prod
from typing import Any

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodFailed, Unsupported
from affybench.model.expression import Expression, get_floor_quantile
from affybench.model.types import Extras, Floats
from affybench.pipeline.step_invocation import StepCall
from affybench.runtime.memory import Workspace
from affybench.runtime.parallel import split_range
from affybench.runtime.scratch import (
    CHUNK_VALUES,
    Table,
    iterate_row_chunks,
    split_rows,
    to_numpy_array,
)

NON_FINITE_VALUES = DiagnosticType(
    "non_finite_result",
    Severity.ERROR,
    "{count} values are missing or infinite, such as {example}.",
)
NOT_LOG_SCALE = DiagnosticType(
    "summary_not_log_scale",
    Severity.ERROR,
    "{step} returned {largest:.4g}, which is too large for log2.",
    "Return log2 values, or declare it with @step(..., gives=Scale.POSITIVE).",
)
NO_POSITIVE_VALUES = DiagnosticType(
    "no_positive_result", Severity.ERROR, "none of its values is positive.", "Give {scale:@scale}."
)

# No intensity is as large as 2⁴⁰.
_MAX_LOG2 = 40


def to_numpy_expression(expression: Expression) -> Expression:
    """Return ``expression`` with NumPy arrays only: tables on disk are memory-mapped."""
    extras = {name: to_numpy_array(table) for name, table in expression.extras.items()}
    values, se = to_numpy_array(expression.values), to_numpy_array(expression.se)
    return replace(expression, values=values, se=se, extras=extras)


def rescale_by_columns(call: StepCall, expression: Expression, workspace: Workspace) -> Expression:
    """Apply ``call``, which treats each column independently, to chunks of columns."""
    row_count, column_count = expression.values.shape
    width = max(
        CHUNK_VALUES // row_count, workspace.get_columns_per_read(expression.values) // 4, 1
    )
    tables: dict[str, Any] = {}
    extras_by_chunk: list[Extras] = []
    for span in split_range(column_count, width):
        chunk = replace(
            expression,
            columns=expression.columns[span],
            values=expression.values[:, span],
            se=None if expression.se is None else expression.se[:, span],
            extras={},
        )
        result = call.check_result(call(chunk), Expression)
        for name, values in ("values", result.values), ("se", result.se):
            if values is not None:
                if name not in tables:
                    tables[name] = workspace.allocate_table((row_count, column_count))
                tables[name][:, span] = values
        extras_by_chunk.append(result.extras)
    extras = {
        name: np.concatenate([part[name] for part in extras_by_chunk], axis=-1)
        for name in extras_by_chunk[0]
    }
    return replace(
        expression,
        values=tables["values"],
        se=tables.get("se"),
        scale=result.scale,
        extras=expression.extras | extras,
    )


def require_finite(expression: Expression) -> None:
    """Raise ``MethodFailed`` if any value of ``expression`` is NaN or infinite."""
    count, first_location = 0, ""
    for rows in split_rows(expression.values):
        is_invalid = ~np.isfinite(expression.values[rows])
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            location = f"{expression.probe_sets[rows.start + row]} on {expression.columns[column]}"
            count, first_location = count + int(is_invalid.sum()), first_location or location
    if count:
        raise MethodFailed(NON_FINITE_VALUES(count=count, example=first_location))


def require_log_scale(expression: Expression, label: str) -> None:
    """Raise ``MethodFailed`` if the plug-in summary ``label`` returned intensities, not logs."""
    largest = max(np.abs(expression.values[rows]).max() for rows in split_rows(expression.values))
    if _MAX_LOG2 < largest < np.inf:
        raise MethodFailed(NOT_LOG_SCALE(step=label, largest=largest))


def convert_scale(expression: Expression, scale: str, floor_each: bool = False) -> Expression:
    """Convert values and errors to ``scale``, in place, as ``as_log2`` and ``as_linear`` would.

    With ``floor_each``, each column gets the floor that it would have alone.
    """
    if expression.scale == scale:
        return expression
    size = len(expression.probe_sets) * len(expression.columns)
    positive_count, floors = size, np.array(-np.inf)
    if scale == "log2":
        positive_count = _count_positive(expression.values)
        if positive_count < size:
            floors = (
                _compute_column_floors(expression.values)
                if floor_each
                else np.array(_compute_floor(expression.values))
            )
    floored_count = 0
    for rows in split_rows(expression.values):
        values = expression.values[rows]
        floored_count += int(np.count_nonzero(values < floors))
        se = None if expression.se is None else expression.se[rows]
        chunk = replace(expression, values=np.maximum(values, floors), se=se)
        chunk = chunk.as_log2() if scale == "log2" else chunk.as_linear()
        expression.values[rows] = chunk.values
        if expression.se is not None:
            expression.se[rows] = chunk.se
    return replace(
        expression,
        scale=chunk.scale,
        floored_fraction=(size - positive_count) / size,
        floored_count=floored_count,
    )


def _count_positive(values: Table) -> int:
    return sum(int(np.count_nonzero(chunk > 0)) for chunk in iterate_row_chunks(values))


def _compute_column_floors(values: Table) -> Floats:
    row_count, column_count = values.shape
    spans = split_range(column_count, max(CHUNK_VALUES // row_count, 1))
    return np.array([_compute_floor(column) for span in spans for column in values[:, span].T])


def _compute_floor(values: Table) -> float:
    """Return the floor of ``values``, holding only the smallest positive ones in memory."""
    positive_count, size = _count_positive(values), prod(values.shape)
    if positive_count == size:
        return -np.inf
    if not positive_count:
        raise Unsupported(NO_POSITIVE_VALUES(scale="linear"))
    position = (positive_count - 1) * get_floor_quantile((size - positive_count) / size)
    kept_count = floor(position) + 2
    lowest, bound = np.empty(0), np.inf
    for chunk in iterate_row_chunks(values):
        lowest = np.append(lowest, chunk[(chunk > 0) & (chunk < bound)])
        if len(lowest) > 2 * kept_count:
            lowest = np.partition(lowest, kept_count - 1)[:kept_count]
            bound = lowest[-1]
    neighbours = np.sort(lowest)[kept_count - 2 : kept_count]
    return float(np.quantile(neighbours, position - floor(position)))
