"""Parse delimited text: detect its separator and header, and skip titles and footnotes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, pairwise
from statistics import median
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from affybench.formats.tables.cell_parsing import (
    SPREADSHEET_ERROR_PATTERN,
    could_be_names,
    is_missing_text,
    is_name_heading,
    is_number,
)
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError

# "#3" and "#N/A" are row names, not comments.
_COMMENT = re.compile(
    rf'["\s]*(?!(#\d+|{SPREADSHEET_ERROR_PATTERN})(["\s,;|]|$))(#|![Ss][a-z]+_|```|sep=)'
)
_KEEP_ALL_LINES = {"newlines_in_values": True, "ignore_empty_lines": False}
# The cells of each line, keyed by line number.
type _Rows = dict[int, list[str]]

EMPTY_TABLE = DiagnosticType(
    "empty_table",
    Severity.ERROR,
    "{source} holds no values.",
    "A table needs a header and at least one row.",
)
REPEATED_HEADER = DiagnosticType(
    "repeated_header",
    Severity.ERROR,
    "{source}, line {line} repeats the header.",
    "Remove that line.",
)
ROW_WIDTH_MISMATCH = DiagnosticType(
    "row_width_mismatch",
    Severity.ERROR,
    "{source}, line {line}: expected {expected} cells, found {actual} after {first_cell!r}.",
    "Look for a missing cell, an extra separator or a truncated file.",
)
HEADER_WIDTH_MISMATCH = DiagnosticType(
    "header_width_mismatch",
    Severity.ERROR,
    "{source}, line {line}: the header has {actual} cells, but the rows have {expected}.",
)
UNCLOSED_QUOTE = DiagnosticType(
    "unclosed_quote", Severity.ERROR, "{source}, line {line}: a quotation mark is never closed."
)


def parse_table(content: bytes, source_name: str, headings: Collection[str] = ()) -> pd.DataFrame:
    """Parse UTF-8 text as cells, indexed by line number.

    ``attrs["skipped"]`` has the number and first cell of each skipped line that needs a warning.
    """
    lines = (line.decode().strip(" \n") for line in io.BytesIO(content) if line.strip(b' \t\n,;|"'))
    sample = list(islice((line for line in lines if not _COMMENT.match(line)), 200))[-30:]
    if not sample:
        raise InputError(EMPTY_TABLE(source=source_name))
    separator, width = _detect_separator(sample)
    table, rows = _split_lines(content, separator, width, source_name)
    header_line = _find_header_line(rows, headings)
    skipped, is_in_footer = {line: row for line, row in rows.items() if line < header_line}, True
    for line in reversed([line for line in rows if line > header_line]):
        row, filled_cells = rows[line], _drop_empty(rows[line])
        is_phrase = len(filled_cells) == 1 and re.search(
            r"(?i)^(?!.*\.cel).*(: | .* )", filled_cells[0]
        )
        is_in_footer = is_in_footer and (
            not filled_cells or bool(is_phrase or _COMMENT.match(row[0]))
        )
        if filled_cells == _drop_empty(rows[header_line]):
            raise InputError(REPEATED_HEADER(source=source_name, line=line))
        if is_in_footer or not filled_cells or _COMMENT.match(row[0]):
            skipped[line] = row
        elif len(row) != width:
            raise InputError(
                ROW_WIDTH_MISMATCH(
                    source=source_name,
                    line=line,
                    expected=width,
                    actual=len(row),
                    first_cell=row[0][:40],
                )
            )
        is_in_footer = is_in_footer and line - 1 in rows
    table = table.loc[header_line + 1 :]
    if table.index.isin(skipped).any():
        table = table.drop(list(skipped), errors="ignore")
    table.columns = pd.Index(_resize_header(rows[header_line], table, source_name, header_line))
    # Comments are skipped without a warning, unless they are data rows that were commented out.
    table.attrs["skipped"] = [
        (line, _drop_empty(row)[0][:40])
        for line, row in sorted(skipped.items())
        if any(row) and (not _COMMENT.match(row[0]) or (line > header_line and any(row[1:])))
    ]
    table.attrs["separator"] = separator
    return table


def _drop_empty(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _detect_separator(sample: list[str]) -> tuple[str, int]:
    """Return the separator that gives the most lines the same cell count, and that count."""
    agreement, modal_widths = {}, {}
    for separator in "\t;|, ":
        width_counts = Counter(
            map(len, csv.reader(sample, delimiter=separator, skipinitialspace=True))
        )
        modal_widths[separator] = modal_width = max(
            width_counts, key=lambda size: (size > 1, width_counts[size], size)
        )
        # R omits the first cell of the header.
        agreement[separator] = (modal_width > 1) * (
            width_counts[modal_width] + min(width_counts[modal_width - 1], 1)
        )
    # Commas that occur only between digits are decimal marks, if another separator fits.
    if not re.search(r"(?<!\d),|,(?!\d)", "\n".join(sample)):
        agreement[","] = min(agreement[","], 1)
    # Names and titles contain spaces, so a space is the separator only if no other fits well.
    agreement[" "] *= 2 * max(agreement[separator] for separator in "\t;|,") <= len(sample)
    # In a tie, the mark that makes fewer cells is punctuation within one column.
    best = max(
        agreement,
        key=lambda candidate: (agreement[candidate], candidate != " " and modal_widths[candidate]),
    )
    return best, modal_widths[best]


def _split_lines(
    content: bytes, separator: str, width: int, source_name: str
) -> tuple[pd.DataFrame, _Rows]:
    """Return the lines that have ``width`` cells, and the cells of lines that may not be data."""
    if separator == " ":
        content = re.sub(rb'(?m)("[^"\n]*")|^ +| +$|( ) +', rb"\1\2", content)
    if b'"' in content:  # Arrow treats a quotation mark after a space as text.
        content = content.replace(f'{separator} "'.encode(), f'{separator}"'.encode())
    names, rows = list(map(str, range(width))), {}

    def record_invalid_row(row: Any) -> str:
        rows[row.number] = next(csv.reader([row.text], delimiter=separator))
        return "skip"

    table: pd.DataFrame = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
        arrow_csv.ParseOptions(
            delimiter=separator, invalid_row_handler=record_invalid_row, **_KEEP_ALL_LINES
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas(use_threads=False)
    table.index = pd.RangeIndex(1, len(table) + len(rows) + 1, name="line").drop(list(rows))
    if b'"' in content and content.count(b"\n") > len(table) + len(rows):
        quoted_row_pattern = rf"\n(?:[^\n{separator}]*[{separator}]){{{width - 1}}}"
        has_quoted_row = table.apply(lambda cells: cells.str.contains(quoted_row_pattern)).any(
            axis=1
        )
        if has_quoted_row.any():
            raise InputError(UNCLOSED_QUOTE(source=source_name, line=has_quoted_row.idxmax()))
    first_cells = table.iloc[:, 0].str.strip()
    needs_inspection = first_cells.str.match("[#!`]|$")
    # Also inspect the first lines, any with the same first cell, and the last lines.
    needs_inspection |= first_cells.isin(first_cells[~needs_inspection].head(40)) | (
        table.index > table.index.max() - 20
    )
    rows.update(
        zip(table.index[needs_inspection], table[needs_inspection].to_numpy().tolist(), strict=True)
    )
    return table, {line: [cell.strip() for cell in rows[line]] for line in sorted(rows)}


def _find_header_line(rows: _Rows, headings: Collection[str]) -> int:
    """Return the header's line number, skipping comments and lines with too few cells."""
    candidates: list[int] = []
    for line, row in rows.items():
        is_commented = row[0].startswith("#") and is_name_heading(row[0].strip("# "))
        is_known = is_commented or any(cell.casefold() in headings for cell in row)
        if is_known and len(_drop_empty(row)) > 1 and len(candidates) < 30:
            return line
        if any(row) and not _COMMENT.match(row[0]):
            candidates.append(line)
    median_width = median([len(_drop_empty(rows[line])) for line in candidates] or [0])
    for line, next_line in pairwise(candidates):
        next_cells = _drop_empty(rows[next_line][1:])
        is_text = not any(
            is_number(cell) or is_missing_text(cell) for cell in next_cells[len(next_cells) // 2 :]
        )
        is_next_header = is_text and len(next_cells) > len(_drop_empty(rows[line][1:]))
        if 2 * len(_drop_empty(rows[line])) >= median_width and not is_next_header:
            return line
    return min(candidates or rows)


def _resize_header(
    header: list[str], table: pd.DataFrame, source_name: str, line: int
) -> list[str]:
    """Pad or trim ``header`` to the width of the rows. Either may have trailing separators."""
    used_width = width = table.shape[1]
    while used_width > len(header) and not table.iloc[:, used_width - 1].str.strip().any():
        used_width -= 1
    # R's write.table gives the row names no heading. If the first heading is that of the names,
    # then another is missing, and shifting would put values under the wrong headings.
    if len(header) == used_width - 1 and header[0]:
        has_name_heading = is_name_heading(header[0]) and not could_be_names(
            table.iloc[:, 1].tolist()
        )
        header = header if has_name_heading else ["", *header]
    if len(header) < used_width or any(header[width:]):
        raise InputError(
            HEADER_WIDTH_MISMATCH(
                source=source_name, line=line, expected=used_width, actual=len(header)
            )
        )
    return (header + [""] * width)[:width]
