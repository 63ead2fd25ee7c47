"""Read any sheet or matrix as cells: delimited text, Excel, Parquet and R data."""

import csv
import io
import re
import zipfile
from collections.abc import Collection
from os import PathLike
from pathlib import Path

import msgspec
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
lazy from pyarrow.parquet import ParquetFile
lazy from python_calamine import CalamineError, CalamineWorkbook

from affybench.formats import limits
from affybench.formats.r.objects import EMPTY_GEO_TABLE, is_r_data, read_r_table
from affybench.formats.streams import InputFile
from affybench.formats.tables.cell_parsing import (
    could_be_names,
    get_cell_texts,
    is_identifier_heading,
    is_name_heading,
)
from affybench.formats.tables.delimited import EMPTY_TABLE, parse_table
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import normalise_file_name, unescape_formula
from affybench.runtime.diagnostics import emit_diagnostic

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_CELLS = 200_000_000
MAX_WORKSHEET_CELLS = 30_000_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1252"]
_ZIP_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ROW_NAME = re.compile(r"(?i).*(_at|_st|\.cel|\.cel\.gz)")
_GEO_MARKER = re.compile(rb"(?i)![a-z_]+_table_(?:begin|end)[^\n]*")
_GCT_HEADER = re.compile(
    rb'"?#1\.[23]\W*\n"?(\d+)[^\w\n]+(\d+)(?:[^\w\n]+(\d+)[^\w\n]+(\d+))?[^\n]*'
)

TableSource = str | Path | pd.DataFrame

LINES_SKIPPED = DiagnosticType(
    "lines_skipped",
    Severity.WARNING,
    "{source}: skipped titles, notes or comments: {labels:list20}.",
)
INVALID_TABLE_TYPE = DiagnosticType(
    "invalid_table_type",
    Severity.ERROR,
    "a table must be a file or a pandas DataFrame, not {type_name}.",
)
UNNAMED_ROWS = DiagnosticType(
    "unnamed_rows",
    Severity.ERROR,
    "{source}, {unit} {rows:list}: there is no name in column {column}.",
    "Name the row, or remove it.",
)
MULTI_INDEX = DiagnosticType(
    "multi_index",
    Severity.ERROR,
    "{source} has a MultiIndex.",
    "Give each row and column a single name.",
)
BINARY_TABLE = DiagnosticType(
    "binary_table",
    Severity.ERROR,
    "{source} holds bytes that are not text, such as NUL.",
    "Save it as CSV.",
)
UNREADABLE_TABLE = DiagnosticType(
    "unreadable_table", Severity.ERROR, "{source} is corrupt, too large or not a table: {cause}"
)
SEVERAL_GEO_TABLES = DiagnosticType(
    "several_geo_tables",
    Severity.ERROR,
    "{source} holds several GEO tables.",
    "Pass the series matrix instead.",
)
TRUNCATED_GEO_TABLE = DiagnosticType(
    "truncated_geo_table",
    Severity.ERROR,
    "{source} is truncated: its table lacks a begin or end marker.",
    "Download it again.",
)
GCT_SHAPE_MISMATCH = DiagnosticType(
    "gct_shape_mismatch",
    Severity.ERROR,
    "{source}, line 2 declares {gene_count} genes on {array_count} arrays, but there are "
    "{row_count} on {column_count}.",
    "Correct that line or, if the file is truncated, copy it again.",
)
UNREADABLE_WORKBOOK = DiagnosticType(
    "unreadable_workbook",
    Severity.ERROR,
    "{source} is not a readable workbook ({cause}).",
    "If it is an archive, extract it. Otherwise look for a stray cell far from the table, or "
    "save the table as CSV.",
)
SEVERAL_WORKSHEETS = DiagnosticType(
    "several_worksheets",
    Severity.ERROR,
    "{source} has tables on several worksheets: {names:list}.",
    "Save the one to use as a separate file.",
)
SPARSE_WORKSHEET = DiagnosticType(
    "sparse_worksheet",
    Severity.ERROR,
    "{source} reaches row {row:,} and column {column:,}: too far for its {cell_count:,} filled "
    "cells.",
    "Delete any stray cell, or save the table as CSV.",
)


def get_source_name(source: TableSource) -> str:
    """Return the name of ``source`` for messages."""
    if isinstance(source, pd.DataFrame):
        return str(source.attrs.get("described_as", "the DataFrame"))
    return normalise_file_name(str(source))


def set_source_name(source: TableSource, name: str) -> TableSource:
    """Return ``source`` such that messages call a DataFrame ``name``. A path is unchanged."""
    if isinstance(source, pd.DataFrame):
        source = source.copy(deep=False)
        source.attrs["described_as"] = name
    return source


def read_cells(
    source: TableSource,
    headings: Collection[str] = (),
    *,
    skip_pattern: bytes = b"",
    quiet: bool = False,
) -> pd.DataFrame:
    """Read every cell of a table, omitting columns that are entirely empty.

    A line with any of the lower-case ``headings`` is the header. Text that matches ``skip_pattern``
    is ignored. ``quiet`` suppresses the warning about skipped lines.
    """
    source_name = get_source_name(source)
    if isinstance(source, pd.DataFrame):
        table = _convert_index_to_column(source, source_name)
    elif isinstance(source, str | PathLike):
        table = _read_file(Path(source).expanduser(), source_name, headings, skip_pattern)
    else:
        raise InputError(INVALID_TABLE_TYPE(type_name=type(source).__name__))
    if table.empty:
        raise InputError(EMPTY_TABLE(source=source_name))
    if (skipped := table.attrs.pop("skipped", None)) and not quiet:
        labels = [f'line {line} ("{text}")' for line, text in skipped]
        lines = [line for line, _ in skipped]
        emit_diagnostic(LINES_SKIPPED(source=source_name, lines=lines, labels=labels))
    names = [
        re.sub(r"^Unnamed: \d+$", "", name) for name in get_cell_texts(table.columns.to_series())
    ]
    is_used = [
        bool(name) or any(get_cell_texts(table.iloc[:, index])) for index, name in enumerate(names)
    ]
    return table.set_axis(list(map(unescape_formula, names)), axis="columns").loc[:, is_used]


def set_row_names(
    table: pd.DataFrame, source_name: str, position: int | None = None
) -> pd.DataFrame:
    """Index ``table`` by the column at ``position``, or by the first that can hold row names."""
    first_cells = get_cell_texts(table.iloc[:, 0])
    has_row_numbers = table.columns[0] in ("", "X", "...1") and all(map(str.isdigit, first_cells))
    if position is None:
        name_columns = (
            index
            for index, (heading, cells) in enumerate(table.iloc[:30].items())
            if is_name_heading(str(heading)) or any(map(_ROW_NAME.fullmatch, get_cell_texts(cells)))
        )
        starts_with_row_numbers = (
            has_row_numbers and first_cells[0] in ("0", "1") and table.shape[1] > 2
        )
        second_cells = get_cell_texts(table.iloc[:, 1]) if starts_with_row_numbers else [""]
        is_named = could_be_names(second_cells) or (
            all(second_cells) and is_identifier_heading(table.columns[1])
        )
        position = 0 if could_be_names(first_cells) else next(name_columns, int(is_named))
    names = list(
        map(unescape_formula, get_cell_texts(table.iloc[:, position]) if position else first_cells)
    )
    if unnamed := [table.index[row] for row, name in enumerate(names) if not name]:
        raise InputError(
            UNNAMED_ROWS(
                source=source_name, unit=table.index.name, rows=unnamed, column=position + 1
            )
        )
    other_columns = [index for index in range(has_row_numbers, table.shape[1]) if index != position]
    return table.iloc[:, other_columns].set_axis(pd.Index(names, name=table.columns[position]))


def _convert_index_to_column(frame: pd.DataFrame, source_name: str) -> pd.DataFrame:
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError(MULTI_INDEX(source=source_name))
    numeric = list(map(pd.api.types.is_numeric_dtype, [frame.index, *frame.dtypes[:1]]))
    # An unnamed numeric index before a text column holds row numbers, not names.
    if frame.index.name is not None or numeric != [True, False]:
        frame = frame.reset_index(names=[frame.index.name or ""], allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def convert_to_utf8(content: bytes, source_name: object) -> bytes:
    """Convert text in any common encoding to UTF-8 with LF line endings."""
    text = str(from_bytes(content, threshold=1, cp_isolation=_ENCODINGS).best() or "\0")
    if "\0" in text:
        raise InputError(BINARY_TABLE(source=source_name))
    del content  # It may be a gigabyte.
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).encode()


def _read_decompressed(path: Path) -> bytes:
    with InputFile.from_path(path).open("Copy or export it again.", MAX_TABLE_BYTES) as stream:
        return b"".join(iter(lambda: stream.read(1 << 20), b""))


def _read_file(
    path: Path, source_name: str, headings: Collection[str], skip_pattern: bytes
) -> pd.DataFrame:
    prefix = InputFile.from_path(path).read_prefix()
    try:
        if is_r_data(prefix):
            return _convert_index_to_column(read_r_table(path), source_name)
        if prefix.startswith(b"PAR1"):
            return _convert_index_to_column(_read_parquet(_read_decompressed(path)), source_name)
        convert_to_text = (
            _convert_worksheet if prefix.startswith((_ZIP_MAGIC, _XLS_MAGIC)) else convert_to_utf8
        )
        content = convert_to_text(_read_decompressed(path), source_name)
        content = _extract_geo_table(
            re.sub(skip_pattern, b"", content) if skip_pattern else content, source_name
        )
        gct = _GCT_HEADER.match(content)
        content = b"\n" + content[gct.end() :] if gct else content
        table = parse_table(content, source_name, headings)
        return _drop_gct_annotation(table, gct, source_name) if gct else table
    except (csv.Error, pa.ArrowException, limits.LimitExceededError) as error:
        raise InputError(UNREADABLE_TABLE(source=source_name, cause=error)) from None


def _extract_geo_table(content: bytes, source_name: str) -> bytes:
    """Extract the table of a series matrix or a SOFT file, preserving its line numbers."""
    preamble, *parts = _GEO_MARKER.split(content) if b"!" in content else [content]
    if len(parts) > 2:
        raise InputError(SEVERAL_GEO_TABLES(source=source_name))
    if len(parts) == 1:
        raise InputError(TRUNCATED_GEO_TABLE(source=source_name))
    if parts and parts[0].count(b"\n") < 3:
        raise InputError(EMPTY_GEO_TABLE(source=source_name))
    return b"\n" * preamble.count(b"\n") + parts[0].rstrip(b'"') if parts else content


def _drop_gct_annotation(
    table: pd.DataFrame, sizes: re.Match[bytes], source_name: str
) -> pd.DataFrame:
    """Drop the annotation that a GCT file declares, which in version 1.2 is one column."""
    gene_count, array_count, annotation_row_count = int(sizes[1]), int(sizes[2]), int(sizes[4] or 0)
    first_array_column = 1 + int(sizes[3] or 1)
    actual_shape = (
        len(table) - annotation_row_count,
        sum(map(bool, table.columns[first_array_column:])),
    )
    if actual_shape != (gene_count, array_count):
        raise InputError(
            GCT_SHAPE_MISMATCH(
                source=source_name,
                gene_count=gene_count,
                array_count=array_count,
                row_count=actual_shape[0],
                column_count=actual_shape[1],
            )
        )
    return table.iloc[annotation_row_count:, [0, *range(first_array_column, table.shape[1])]]


def _read_parquet(content: bytes) -> pd.DataFrame:
    try:
        file = ParquetFile(pa.BufferReader(content))
        limits.check_limit(file.metadata.num_rows * len(file.schema), MAX_TABLE_CELLS, "cells")
        return pd.DataFrame(file.read(use_threads=False).to_pandas(use_threads=False))
    # Corrupt pandas metadata gives any of the last three.
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise pa.ArrowInvalid(error) from None


def _convert_worksheet(content: bytes, source_name: str) -> bytes:
    """Convert the only worksheet that holds a table to CSV."""
    try:
        if content.startswith(_ZIP_MAGIC):
            _check_extent(zipfile.ZipFile(io.BytesIO(content)), source_name)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = workbook.sheet_names
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(UNREADABLE_WORKBOOK(source=source_name, cause=error)) from None
    tables = [sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1]
    if len(tables) > 1:
        raise InputError(
            SEVERAL_WORKSHEETS(source=source_name, names=[sheet.name for sheet in tables])
        )
    text = io.StringIO()
    for sheet in tables:
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True):
            csv.writer(text, lineterminator="\n").writerow(map(_format_cell, row[-sheet.width :]))
    return text.getvalue().encode()


def _format_cell(cell: object) -> object:
    # Excel stores 1001 as 1001.0. msgspec prints a float three times as fast as str.
    return msgspec.json.encode(cell).decode().removesuffix(".0") if type(cell) is float else cell


def _check_extent(workbook: zipfile.ZipFile, source_name: str) -> None:
    """Reject a stray cell before calamine allocates memory for every cell up to it."""
    limits.check_limit(sum(part.file_size for part in workbook.filelist), MAX_TABLE_BYTES, "bytes")
    for xml in (workbook.read(name) for name in workbook.namelist() if "worksheets/" in name):
        # Each row's last filled cell. One that is only formatted has no closing tag.
        last_cells = [
            row.rpartition(b"c>")[0].rpartition(b' r="')[2][:12] for row in xml.split(b"row>")
        ]
        addresses = re.findall(rb'(?m)^([A-Z]+)(\d+)"', b"\n".join([b'A1"', *last_cells]))
        letters = max((letters for letters, _ in addresses), key=lambda letters: letters.rjust(3))
        width = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
        height, cell_count = int(addresses[-1][1]), xml.count(b"c>")
        if height * width > min(MAX_WORKSHEET_CELLS, 1_000_000 + 10 * cell_count):
            raise InputError(
                SPARSE_WORKSHEET(
                    source=source_name, row=height, column=width, cell_count=cell_count
                )
            )
