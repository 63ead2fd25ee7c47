"""Read numeric tables with named rows and columns, and separate arrays from annotation."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from affybench.formats.tables.cell_parsing import (
    NUMBER_PATTERN,
    format_cells,
    get_cell_texts,
    is_identifier_heading,
    is_missing_text,
    is_name_heading,
    is_number,
    is_statistic_heading,
    normalise_heading,
    parse_numbers,
)
from affybench.formats.tables.reader import TableSource, get_source_name, read_cells, set_row_names
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_call, format_option
from affybench.model.name_matching import (
    find_listed_names,
    find_names,
    get_array_name,
    match_names,
    require_unique,
)
from affybench.model.types import Floats
from affybench.runtime.diagnostics import emit_diagnostic

_SUMMARY_ROW_NAMES = (
    "total",
    "grand total",
    "sum",
    "mean",
    "average",
    "median",
    "sd",
    "stdev",
    "std",
)
# Second header lines: of Stanford's PCL and CDT files, of MAGE-TAB, and of class labels.
_EXTRA_HEADER_ROW = re.compile(
    r"(?i)eweight|eorder|aid|(reporter|composite ?element) ref|class|group|batch|condition"
)
_PROBE_SET = re.compile(r".*_[as]t|TC\w+\.(hg|mm|rn)\.\d")

HEADER_ROWS_DROPPED = DiagnosticType(
    "header_rows_dropped",
    Severity.WARNING,
    "{source}: dropped rows that are not genes: {rows:list}.",
)
TEXT_COLUMNS_DROPPED = DiagnosticType(
    "text_columns_dropped",
    Severity.WARNING,
    "{source}: dropped text columns: {columns:list30}.",
)
ANNOTATION_COLUMNS_DROPPED = DiagnosticType(
    "annotation_columns_dropped",
    Severity.WARNING,
    "{source}: dropped columns whose headings denote annotation: {columns:list30}.",
    "If one is an array, rename it.",
)
EMPTY_COLUMNS_DROPPED = DiagnosticType(
    "empty_columns_dropped", Severity.WARNING, "{source}: dropped empty columns: {columns:list}."
)
MATRIX_TRANSPOSED = DiagnosticType(
    "matrix_transposed",
    Severity.WARNING,
    "{source}: its columns are probe sets, so its rows were read as arrays.",
)
MISSING_STANDARD_ERRORS = DiagnosticType(
    "missing_standard_errors",
    Severity.WARNING,
    "{source}: {count:,} missing standard errors are excluded from the scores that use them.",
)
SUMMARY_ROW = DiagnosticType(
    "summary_row",
    Severity.ERROR,
    '{source}: the row "{row}", at the end, is not a probe set.',
    "Remove it.",
)
MISSING_HEADER = DiagnosticType(
    "missing_header",
    Severity.ERROR,
    '{source} must have a header, but starts with "{first_cell}" and numbers.',
    "Add a line that names the arrays. If those numbers are their names, head the first column "
    '"id".',
)
MISSING_ROW_NAMES = DiagnosticType(
    "missing_row_names",
    Severity.ERROR,
    '{source}: the first column must name the rows, but holds {first_cell} under "{heading}".',
    'If it is an array, add a column of names. If those are names, head it "id".',
)
NO_NUMERIC_COLUMNS = DiagnosticType(
    "no_numeric_columns",
    Severity.ERROR,
    "{source} holds no values: it has no column of numbers.",
    "It needs a header, then a row for each probe set that starts with its name.",
)
UNNAMED_COLUMN = DiagnosticType(
    "unnamed_column",
    Severity.ERROR,
    "{source} has a column of numbers with no heading.",
    "Name or remove it.",
)
INFINITE_VALUES = DiagnosticType(
    "infinite_values",
    Severity.ERROR,
    "{source} has infinite values: {cells}.",
    "If they are logs of 0, pass the linear values instead.",
)
MISSING_VALUES = DiagnosticType(
    "missing_values",
    Severity.ERROR,
    "{source} has missing values: {cells}.",
    "Every probe set needs a value on every array: fill them in with {command}, or remove those"
    " rows.",
)
NEGATIVE_STANDARD_ERRORS = DiagnosticType(
    "negative_standard_errors", Severity.ERROR, "{source} has negative standard errors: {cells}."
)


def get_numeric_fraction(column: pd.Series[str]) -> float:
    """Return the fraction of non-missing cells that are numbers, or NaN if all are missing."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return 1.0 if column.notna().any() else np.nan
    counts = column.astype("str").str.strip().value_counts()
    is_numeric = counts.index.str.fullmatch(NUMBER_PATTERN)
    text_counts = counts[~is_numeric]
    # Only a text column has over 50 distinct texts, and there the result is near 0 anyway.
    missing_count = sum(
        count for text, count in text_counts.head(50).items() if is_missing_text(str(text))
    )
    known_count = counts.sum() - missing_count
    return float(counts[is_numeric].sum() / known_count) if known_count else np.nan


def _is_annotation(table: pd.DataFrame, column: int, all_headings: Collection[str]) -> bool:
    heading = table.columns[column]
    if is_statistic_heading(heading, all_headings):
        return True
    # An array called "start" or "donor_id" has fractions, unless every array holds integers.
    return is_identifier_heading(heading) and not any(
        re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*", cell)
        for cell in get_cell_texts(table.iloc[:100, column])
    )


def read_numeric_table(
    source: TableSource,
    exclude: Collection[str] = (),
    required: Collection[str] = (),
    missing: Collection[str] = (),
) -> pd.DataFrame:
    """Read floats, with NaN for a missing value, and drop annotation columns. Names may repeat.

    Columns in ``required`` are never treated as annotation. ``missing`` lists missing-value codes.
    ``attrs["excluded"]`` lists the names in ``exclude`` that were found.
    """
    source_name = get_source_name(source)
    table = set_row_names(read_cells(source), source_name)
    _check_names(table, source_name)
    if header_rows := [name for name in table.index[:3] if _EXTRA_HEADER_ROW.fullmatch(name)]:
        emit_diagnostic(HEADER_ROWS_DROPPED(source=source_name, rows=header_rows))
        table = table.drop(header_rows)
    axis = 0 if _is_transposed(table) else 1
    excluded = find_names(list(exclude), list(table.axes[axis]), source_name) if exclude else {}
    if excluded:
        kept_indices = np.delete(np.arange(table.shape[axis]), list(excluded.values()))
        table = table.iloc[:, kept_indices] if axis else table.iloc[kept_indices]
    if text_codes := [code for code in missing if not is_number(code)]:
        table = table.mask(table.isin(text_codes))
    table = _drop_annotation(table, required, source_name)
    if summary_rows := [name for name in table.index[-8:] if name.casefold() in _SUMMARY_ROW_NAMES]:
        raise InputError(SUMMARY_ROW(source=source_name, row=summary_rows[0]))
    values = parse_numbers(table, source_name)
    # R's NA is a signalling NaN, which would raise a warning in every sum.
    values[np.isnan(values)] = np.nan
    if codes := [code for code in missing if is_number(code)]:
        numeric_codes = parse_numbers(pd.DataFrame(codes), format_option("missing"))
        values[np.isin(values, numeric_codes)] = np.nan
    table = pd.DataFrame(values, table.index, table.columns, copy=False)
    # The text was several times the size of the numbers, and Arrow's pool would retain its memory.
    pa.default_memory_pool().release_unused()
    table.attrs["excluded"] = list(excluded)
    return table


def _is_transposed(table: pd.DataFrame) -> bool:
    return 2 * sum(bool(_PROBE_SET.fullmatch(name)) for name in table.columns) > table.shape[1]


def _check_names(table: pd.DataFrame, source_name: str) -> None:
    """Reject a table with no header or no row names, which would lose a gene or an array."""
    first_heading, names = str(table.index.name), table.index[:1000].tolist()
    has_name_heading = is_name_heading(first_heading) or is_identifier_heading(first_heading)
    headings = [name for name in table.columns if not is_missing_text(name)][-3:]
    if not has_name_heading and first_heading and headings and all(map(is_number, headings)):
        raise InputError(MISSING_HEADER(source=source_name, first_cell=first_heading))
    if not all(is_number(name) or is_missing_text(name) for name in names) or table.columns.empty:
        return
    are_integers = not any(re.search(r"\d[.,]\d*[1-9]", name) for name in names)
    if are_integers and (has_name_heading or first_heading in ("", "...1")):
        return
    if not has_name_heading:
        raise InputError(
            MISSING_ROW_NAMES(source=source_name, first_cell=names[0], heading=first_heading)
        )


def _drop_annotation(
    table: pd.DataFrame, required: Collection[str], source_name: str
) -> pd.DataFrame:
    is_required = np.array(find_listed_names(table.columns, required), bool)
    # A sample of rows classifies most columns.
    sample = table.iloc[:: 1 + len(table) // 8].to_numpy(object).T
    numeric_fractions = np.array(
        [
            1.0
            if sum(is_number(str(cell)) for cell in cells) > len(cells) / 2
            else get_numeric_fraction(table.iloc[:, index])
            for index, cells in enumerate(sample)
        ]
    )
    # Gene symbols include a few numbers, such as Excel's dates. A column with more numbers is
    # probably an array with invalid cells, which parsing reports.
    is_text = numeric_fractions < 0.05
    all_headings = set(map(normalise_heading, table.columns))
    is_annotation = np.array(
        [_is_annotation(table, index, all_headings) for index in range(table.shape[1])]
    )
    is_annotation &= ~is_required
    if (is_text | is_annotation).all():
        is_annotation[:] = False
    if is_text.all():
        raise InputError(NO_NUMERIC_COLUMNS(source=source_name))
    headings = np.array([heading or "(no heading)" for heading in table.columns])
    if is_text.any():
        emit_diagnostic(TEXT_COLUMNS_DROPPED(source=source_name, columns=headings[is_text]))
    if (is_annotation := is_annotation & ~is_text).any():
        emit_diagnostic(
            ANNOTATION_COLUMNS_DROPPED(source=source_name, columns=headings[is_annotation])
        )
    return table.iloc[:, np.flatnonzero(~(is_text | is_annotation))]


def read_array_matrix(
    source: TableSource,
    exclude: Collection[str] = (),
    required: Collection[str] = (),
    missing: Collection[str] = (),
) -> pd.DataFrame:
    """Read probe sets × arrays, with unique array names. Each cell is finite or NaN."""
    source_name = get_source_name(source)
    table = read_numeric_table(source, exclude, required, missing)
    if _is_transposed(table):
        emit_diagnostic(MATRIX_TRANSPOSED(source=source_name))
        table = table.T
    table = table.rename(columns=get_array_name)
    if "" in table.columns:
        raise InputError(UNNAMED_COLUMN(source=source_name))
    require_unique(table.columns, "array", source_name)
    if (is_infinite := np.isinf(table.to_numpy())).any():
        raise InputError(
            INFINITE_VALUES(source=source_name, cells=format_cells(table, is_infinite))
        )
    if np.isnan(table.to_numpy()).all():
        raise InputError(NO_NUMERIC_COLUMNS(source=source_name))
    return table


def read_complete_matrix(
    source: TableSource, exclude: Collection[str] = (), required: Collection[str] = ()
) -> pd.DataFrame:
    """Read probe sets × arrays, with unique names and a finite number in every cell."""
    source_name = get_source_name(source)
    table = read_array_matrix(source, exclude, required)
    require_unique(table.index.tolist(), "probe set", source_name)
    # If an empty column was an array, matching it to the design fails later.
    if (is_empty := table.isna().all()).any():
        emit_diagnostic(EMPTY_COLUMNS_DROPPED(source=source_name, columns=table.columns[is_empty]))
        table = table.loc[:, ~is_empty]
    if (is_missing := np.isnan(table.to_numpy())).any():
        raise InputError(
            MISSING_VALUES(
                source=source_name,
                cells=format_cells(table, is_missing),
                command=format_call("impute"),
            )
        )
    return table


def read_standard_errors(source: TableSource, matrix: pd.DataFrame) -> Floats:
    """Read standard errors in the row and column order of ``matrix``, with NaN if missing."""
    source_name = get_source_name(source)
    table = read_array_matrix(source)
    require_unique(table.index.tolist(), "probe set", source_name)
    if (is_negative := table.to_numpy() < 0).any():
        raise InputError(
            NEGATIVE_STANDARD_ERRORS(source=source_name, cells=format_cells(table, is_negative))
        )
    rows = match_names(matrix.index.tolist(), table.index.tolist(), "probe set", source_name)
    columns = match_names(matrix.columns.tolist(), table.columns.tolist(), "array", source_name)
    standard_errors = np.ascontiguousarray(table.to_numpy()[np.ix_(rows, columns)])
    if missing_count := np.isnan(standard_errors).sum():
        emit_diagnostic(MISSING_STANDARD_ERRORS(source=source_name, count=missing_count))
    return standard_errors
