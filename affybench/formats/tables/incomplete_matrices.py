"""Read matrices that may have missing values, log ratios, or columns of row statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from affybench.formats.tables.cell_parsing import format_cells
from affybench.formats.tables.matrices import write_matrix
from affybench.formats.tables.numeric import read_array_matrix
from affybench.formats.tables.reader import TableSource, get_source_name, read_cells, set_row_names
from affybench.formats.tables.scale_detection import TO_LOG2, resolve_scale
from affybench.formats.tables.value_checks import format_exclude_option, reject_identical_columns
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.name_matching import match_names, require_unique
from affybench.model.types import Floats, Ints
from affybench.options.tables import TableReadOptions
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputFile

# Parameters of ``find_row_statistics``.
_SCREENING_ROW_COUNT = 32
_SAMPLE_ROW_COUNT = 1000
# Up to this width every range of columns is tried. Above it, only ranges that end near the edges.
_MAX_EXHAUSTIVE_WIDTH = 30
_EDGE_WIDTH = 8
# Rounding to four significant digits.
_RELATIVE_TOLERANCE = 5e-4
_MIN_MATCH_FRACTION = 0.95
_MAX_CHANCE_PROBABILITY = 1e-9

EMPTY_COLUMNS = DiagnosticType(
    "empty_columns", Severity.ERROR, "{source} has no value for {columns:list}.", "Add {exclusion}."
)
STATISTIC_COLUMNS_DROPPED = DiagnosticType(
    "statistic_columns_dropped",
    Severity.WARNING,
    "{source}: dropped {columns:list30}, computed in each row from other columns "
    "({statistics:list30}).",
    "To keep such a column as an array, pass {@trust_values}.",
)
INVALID_CALLS = DiagnosticType(
    "invalid_calls", Severity.ERROR, "{source}: detection calls must be P, M or A ({cells})."
)


@dataclass(frozen=True, eq=False)
class IncompleteMatrix:
    """Genes × arrays on their original ``scale``, with NaN for a missing value."""

    table: pd.DataFrame
    scale: str
    source_name: str

    def to_log2(self) -> Floats:
        """Return the log2 values. A linear value of 0 or less becomes NaN."""
        values: Floats = self.table.to_numpy()
        if self.scale == "linear":
            return np.asarray(np.log2(np.where(values > 0, values, np.nan)))
        return values * TO_LOG2[self.scale]

    def from_log2(self, logs: Floats) -> Floats:
        return np.exp2(logs) if self.scale == "linear" else logs / TO_LOG2[self.scale]


def read_incomplete_matrix(
    source: TableSource, options: TableReadOptions = TableReadOptions()
) -> IncompleteMatrix:
    """Read a matrix that may have missing values."""
    exclude, trust_values = options.exclude, options.trust_values
    source_name = get_source_name(source)
    table = read_array_matrix(source, exclude, missing=[str(code) for code in options.missing])
    if absent := [name for name in exclude if name not in table.attrs["excluded"]]:
        raise create_unknown_name_error("column to exclude", absent[0], table.columns)
    if len(empty_columns := table.columns[np.isnan(table.to_numpy()).all(axis=0)]):
        raise InputError(
            EMPTY_COLUMNS(
                source=source_name,
                columns=empty_columns,
                exclusion=format_exclude_option(empty_columns),
            )
        )
    if not trust_values and (statistics := find_row_statistics(table.to_numpy())):
        columns = table.columns[list(statistics)]
        emit_diagnostic(
            STATISTIC_COLUMNS_DROPPED(
                source=source_name, columns=columns, statistics=statistics.values()
            )
        )
        table = table.drop(columns=columns)
    scale = resolve_scale(
        table, source_name, options.scale, trust_values=trust_values, allow_ratios=True
    )
    if not options.allow_identical:
        reject_identical_columns(table, source_name)
    return IncompleteMatrix(table, scale, source_name)


def write_matrix_frame(output: OutputFile, table: pd.DataFrame) -> None:
    rows, columns = table.index.tolist(), table.columns.tolist()
    write_matrix(output.path, rows, columns, table.to_numpy(), str(table.index.name or "gene"))


def read_present_fractions(calls: TableSource, matrix: IncompleteMatrix) -> Floats:
    """Return, for each gene of ``matrix``, the fraction of arrays on which it is called present."""
    source_name = get_source_name(calls)
    table = set_row_names(read_cells(calls), source_name)
    require_unique(matrix.table.index, "gene", matrix.source_name)
    rows = match_names(matrix.table.index.tolist(), table.index.tolist(), "gene", source_name)
    columns = match_names(
        matrix.table.columns.tolist(), table.columns.tolist(), "array", source_name
    )
    table = table.iloc[rows, columns].astype(str).apply(lambda cells: cells.str.strip().str.upper())
    is_call = table.isin(("P", "M", "A", "PRESENT", "MARGINAL", "ABSENT")).to_numpy()
    if not is_call.all():
        raise InputError(INVALID_CALLS(source=source_name, cells=format_cells(table, ~is_call)))
    return np.asarray(table.isin(["P", "PRESENT"]).to_numpy().mean(axis=1))


def find_row_statistics(values: Floats) -> dict[int, str]:
    """Map the index of each column that is a statistic of other columns to the statistic's name."""
    sample = values[:: 1 + len(values) // _SAMPLE_ROW_COUNT]
    # Complete rows come first, and among them those that vary most, since they discriminate best.
    ranges = np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1)
    sample = sample[np.lexsort((-ranges, np.isnan(sample).sum(axis=1)))]
    statistics: dict[int, str] = {}
    remaining = np.arange(values.shape[1])
    with np.errstate(all="ignore"):
        while len(remaining) > 2 and (matches := _match_columns(sample[:, remaining])):
            statistics |= {int(remaining[index]): name for index, name in matches.items()}
            remaining = np.delete(remaining, list(matches))
    return dict(sorted(statistics.items()))


def _match_columns(sample: Floats) -> dict[int, str]:
    """Return the statistics of the first set of columns that has any."""
    # A column and its inputs are each rounded, usually to the same number of decimals.
    steps = _find_rounding_steps(sample)
    tolerances = 0.51 * (steps + np.median(steps)) + _RELATIVE_TOLERANCE * np.abs(sample)
    rows, row_tolerances = sample[:_SCREENING_ROW_COUNT], tolerances[:_SCREENING_ROW_COUNT]
    # An array that is at a floor in these rows would equal the minimum of most sets.
    is_variable = (np.diff(np.sort(rows, axis=0), axis=0) > 0).sum(axis=0) >= len(rows) // 4
    for inputs in _list_input_sets(rows, row_tolerances):
        outputs = np.delete(np.arange(sample.shape[1]), inputs)
        statistics = _compute_statistics(rows[:, inputs])
        errors = np.abs(np.array(list(statistics.values()))[:, :, None] - rows[:, outputs])
        is_candidate = (errors <= row_tolerances[:, outputs]).mean(axis=1) > 0.8
        is_candidate &= is_variable[outputs]
        matches: dict[int, str] = {}
        for statistic, output in np.argwhere(is_candidate):
            name, index = list(statistics)[statistic], int(outputs[output])
            if _is_statistic(sample[:, index], name, sample[:, inputs], tolerances[:, index]):
                matches.setdefault(index, name)
        if matches:
            return matches
    return {}


def _find_rounding_steps(sample: Floats) -> Floats:
    """Return the unit of each column's last decimal, or 0 if it has more than six."""
    steps = np.zeros(sample.shape[1])
    for decimals in reversed(range(7)):
        steps[~(np.abs(sample - sample.round(decimals)) > 1e-10).any(axis=0)] = 10.0**-decimals
    return steps


def _list_input_sets(rows: Floats, tolerances: Floats) -> Iterator[Ints]:
    """Yield ranges of adjacent columns, widest first, and then sets that need not be adjacent."""
    width = rows.shape[1]
    bounds = [
        bound
        for bound in range(width + 1)
        if width <= _MAX_EXHAUSTIVE_WIDTH or min(bound, width - bound) <= _EDGE_WIDTH
    ]
    for start, stop in sorted(combinations(bounds, 2), key=lambda pair: pair[0] - pair[1]):
        if 2 <= stop - start < width:
            yield np.arange(start, stop)
    # The members of a group are the columns nearest to the group's mean.
    is_known, filled = ~np.isnan(rows), np.nan_to_num(rows)
    for index in range(width):
        order = np.abs(filled - filled[:, [index]]).sum(axis=0).argsort()
        order = order[order != index]
        means = filled[:, order].cumsum(axis=1) / is_known[:, order].cumsum(axis=1)
        match_counts = (np.abs(means - rows[:, [index]]) <= tolerances[:, [index]]).sum(axis=0)
        if match_counts[1:].max() > len(rows) / 2:
            yield order[: match_counts[1:].argmax() + 2]
        if width <= _MAX_EXHAUSTIVE_WIDTH:
            yield order


def _compute_statistics(inputs: Floats) -> dict[str, Floats]:
    """Return the usual statistics of each row, ignoring missing values."""
    counts = (~np.isnan(inputs)).sum(axis=1)
    low, lower_quartile, median, upper_quartile, high = _compute_quartiles(inputs, counts)
    mad = _compute_quartiles(np.abs(inputs - median[:, None]), counts)[2]
    total = np.nansum(inputs, axis=1)
    mean = total / counts
    variance = np.nansum((inputs - mean[:, None]) ** 2, axis=1) / (counts - 1)
    sd = np.sqrt(variance)
    return {
        "mean": mean,
        "median": median,
        "sum": total,
        "minimum": low,
        "maximum": high,
        "range": high - low,
        "lower quartile": lower_quartile,
        "upper quartile": upper_quartile,
        "interquartile range": upper_quartile - lower_quartile,
        "median absolute deviation": mad,
        "scaled median absolute deviation": 1.4826 * mad,
        "variance": variance,
        "population variance": variance * (1 - 1 / counts),
        "SD": sd,
        "population SD": sd * np.sqrt(1 - 1 / counts),
        "standard error": sd / np.sqrt(counts),
        "CV": sd / mean,
        "CV in percent": 100 * sd / mean,
        "geometric mean": np.exp(np.nansum(np.log(inputs), axis=1) / counts),
        "log2 of the linear mean": np.log2(np.nansum(np.exp2(inputs), axis=1) / counts),
    }


def _compute_quartiles(inputs: Floats, counts: Ints) -> Floats:
    """Return quartiles 0 to 4 of each row's ``counts`` known values, as 5 × rows.

    ``np.nanquantile`` gives the same values, but loops over the rows in Python.
    """
    ascending, rows = np.sort(inputs), np.arange(len(inputs))
    positions = np.outer(np.arange(5) / 4, counts - 1)
    below, above = (ascending[rows, bound(positions).astype(int)] for bound in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (positions % 1))


def _is_statistic(column: Floats, name: str, inputs: Floats, tolerances: Floats) -> bool:
    """Return True if ``column`` equals the statistic in more rows than a replicate could."""
    statistics = _compute_statistics(inputs)
    is_informative = (statistics["range"] > 2 * tolerances) & ~np.isnan(column)
    is_match = (np.abs(statistics[name] - column) <= tolerances)[is_informative]
    if not is_match.any() or is_match.mean() < _MIN_MATCH_FRACTION:
        return False
    # How often the column equals its closest input estimates the chance of a match in one row.
    is_equal = np.abs(inputs - column[:, None]) <= tolerances[:, None]
    chance = np.clip(1.5 * is_equal[is_informative].mean(axis=0).max(), 0.1, 1)
    distinct_count = len(np.unique(column[is_informative][is_match]))
    return bool(chance**distinct_count < _MAX_CHANCE_PROBABILITY)
