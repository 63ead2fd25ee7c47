"""Text CEL files (version 3), and recovery of those that have a few garbled lines."""

import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from affybench.formats import limits
from affybench.formats.cel.header import CelData, CelHeader, parse_cel_header, parse_header_integer
from affybench.formats.streams import (
    CorruptFileError,
    Stream,
    TruncatedFileError,
    create_syntax_error,
)
from affybench.model.types import Floats

# Reading a header does not need numba, which is slow to import.
lazy from affybench.formats.cel.text_kernels import PADDING_BYTES, UNSET, create_line_parser

_COLUMNS = '"X Y MEAN STDV NPIXELS"'
_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
# The standard deviation is unused. These are the spellings of a missing one.
_DEVIATION = rf"(?:{_NUMBER}|[-+]?(?:nan?(?:\(\w*\))?|inf(?:inity)?|1\.[#$][a-z]*\d*))"
_CELL_LINE = rf"(?ai)\s*(\d{{1,9}})\s+(\d{{1,9}})\s+{_NUMBER}\s+{_DEVIATION}\s+\d+\s*"
# printf always signs an exponent, so after a scanner's coordinates "105e8" is a garbled "105.8".
_UNSIGNED_EXPONENT = r"(?a)[ \d]{3,4}\t[ \d]{3,4}\t[\d.]+[eE]\d"
# Small enough for the text to stay in the CPU cache between decompression and parsing.
_CHUNK_BYTES = 1 << 19
# A scanner's line has about 25 bytes.
_MAX_BYTES_PER_CELL = 64
_DECIMAL = r"\d{1,9}\.\d{1,9}"


class InvalidCellsError(CorruptFileError):
    """A line of the intensity section is invalid. ``recover_cells`` may still read the file."""


def read_text_header(stream: Stream) -> tuple[CelHeader, int]:
    """Read up to the first cell. Return the header and its number of lines."""
    lines: list[bytes] = []
    while not (lines and lines[-1].lstrip().startswith(b"CellHeader")):
        lines.append(stream.readline(limits.MAX_LINE_BYTES))
        if not lines[-1]:
            raise TruncatedFileError
        limits.check_limit(stream.tell(), limits.MAX_HEADER_BYTES, "bytes of header")
    text = b"".join(lines).decode("latin-1")
    header = parse_cel_header(text)
    if (cell_count := parse_header_integer(text, "NumberCells")) != header.cells:
        raise CorruptFileError(
            f"it lists {cell_count:,} cells for a grid of {header.rows} × {header.cols}"
        )
    columns = lines[-1].decode("latin-1")
    if columns.partition("=")[2].upper().split() != _COLUMNS.strip('"').split():
        raise create_syntax_error(f"the columns {_COLUMNS}", columns, len(lines))
    return header, len(lines)


def open_text(stream: Stream) -> tuple[CelHeader, Callable[[], Floats]]:
    """Return the header, and a function that reads the intensities."""
    header, line_count = read_text_header(stream)
    return header, partial(_read_cells, stream, header, line_count + 1)


def parse_cell_line(line: str) -> tuple[int, int, float] | None:
    """Return the x, y and intensity of ``line``, or None if it is malformed."""
    match = re.fullmatch(_CELL_LINE, line)
    if not match or re.match(_UNSIGNED_EXPONENT, line):
        return None
    return int(match[1]), int(match[2]), float(match[3])


def _read_cells(stream: Stream, header: CelHeader, first_line: int) -> Floats:
    values = np.full(header.cells, UNSET)
    buffer = bytearray(_CHUNK_BYTES + PADDING_BYTES)
    parse_lines = create_line_parser(buffer, values, header.cols)
    cell_count = position = size = 0
    while cell_count < header.cells:
        remainder = size - position
        buffer[:remainder] = buffer[position:size]
        position, size = 0, remainder + stream.readinto(memoryview(buffer)[remainder:_CHUNK_BYTES])
        end = buffer.rfind(b"\n", 0, size) + 1
        if not end and size == _CHUNK_BYTES:
            raise create_syntax_error(_COLUMNS, buffer.decode("latin-1"), first_line + cell_count)
        if not end:
            raise TruncatedFileError(first_line + cell_count)
        while True:
            position, cell_count = parse_lines(position, end, cell_count)
            if position == end or cell_count == header.cells:
                break
            stop = buffer.index(b"\n", position) + 1
            line = buffer[position:stop].decode("latin-1")
            try:
                _store_line(line, first_line + cell_count, values, header)
            except CorruptFileError as error:
                raise InvalidCellsError(error.cause, error.line) from None
            position, cell_count = stop, cell_count + 1
    return values


def _store_line(line: str, line_number: int, values: Floats, header: CelHeader) -> None:
    """Store a line that the kernel rejected: one with an exponent or over 15 digits is valid."""
    fields = parse_cell_line(line)
    if not fields:
        raise create_syntax_error(_COLUMNS, line, line_number)
    x, y, mean = fields
    if x >= header.cols or y >= header.rows:
        cause = f"is outside the grid of {header.rows} × {header.cols}"
    elif values[y * header.cols + x] >= 0:
        cause = "is listed twice"
    elif not 0 <= mean < math.inf:
        cause = f"has the intensity {mean:g}"
    else:
        values[y * header.cols + x] = mean
        return
    raise CorruptFileError(f"cell ({x}, {y}) {cause}", line_number)


def recover_cells(stream: Stream) -> CelData | None:
    """Read a file with garbled lines, or return None if it is truncated or has too many.

    Cells are listed in row-major order. A run of garbled lines therefore ends at the next two
    consecutive valid lines, and holds exactly the cells that precede them.
    """
    header, _ = read_text_header(stream)
    content = stream.read(_MAX_BYTES_PER_CELL * header.cells)
    end = content.rfind(b"\n") + 1
    values = np.full(header.cells, UNSET)
    parse_lines = create_line_parser(
        bytearray(content + bytes(PADDING_BYTES)), values, header.cols, is_ordered=True
    )
    max_garbled_count = max(1, int(limits.MAX_GARBLED_FRACTION * header.cells))
    position = cell = garbled_count = 0
    while True:
        position, cell = parse_lines(position, end, cell)
        if cell == header.cells:
            break
        # A corrupt byte joins two lines or splits one, so it affects at most two lines or cells.
        max_run_length = 2 * (max_garbled_count - garbled_count)
        run = _find_garbled_run(content, position, cell, header, max_run_length)
        if run is None:
            return None
        lines, next_cell = run
        cells = range(cell, next_cell)
        position += sum(map(len, lines))
        if not lines and not cells:
            # A valid line that the kernel does not parse, such as one with an exponent.
            (line,) = _split_lines(content, position, 1)
            values[cell] = _parse_indexed_line(line, header)[1]
            position, cell = position + len(line), cell + 1
            continue
        garbled_count += _recover_run(lines, cells, header, values)
        if garbled_count > max_garbled_count:
            return None
        cell = next_cell
    unreliable_cells = np.flatnonzero(values == UNSET)
    if len(unreliable_cells) == header.cells:
        return None
    values[unreliable_cells] = np.median(values[values != UNSET])
    return CelData(values, garbled_count, tuple(unreliable_cells.tolist()))


def _split_lines(content: bytes, position: int, max_count: int) -> list[str]:
    """Return up to ``max_count`` complete lines from ``position``, with their line endings."""
    lines: list[str] = []
    while len(lines) < max_count and (stop := content.find(b"\n", position) + 1):
        lines.append(content[position:stop].decode("latin-1"))
        position = stop
    return lines


def _parse_indexed_line(line: str, header: CelHeader) -> tuple[int, float]:
    """Return the cell index and intensity of ``line``. The index is -1 if the line is invalid."""
    match parse_cell_line(line):
        case x, y, mean if x < header.cols and y < header.rows and 0 <= mean < np.inf:
            return y * header.cols + x, mean
    return -1, UNSET


def _find_garbled_run(
    content: bytes, position: int, cell: int, header: CelHeader, max_length: int
) -> tuple[list[str], int] | None:
    """Return the garbled lines at ``position``, and the index of the cell that follows them."""
    lines = _split_lines(content, position, max_length + 3)
    indices = [_parse_indexed_line(line, header)[0] for line in lines]
    for offset, (line, index) in enumerate(zip(lines, indices, strict=True)):
        # A garbled coordinate can name another cell, so the next line must confirm an index.
        is_confirmed = index == header.cells - 1 or indices[offset + 1 : offset + 2] == [index + 1]
        if (offset == 0 and index == cell) or (is_confirmed and 0 <= index - cell <= max_length):
            return lines[:offset], index
        if line.startswith("[MASKS]") and header.cells - cell <= max_length:
            return lines[:offset], header.cells
    return None


def _recover_run(lines: list[str], cells: range, header: CelHeader, values: Floats) -> int:
    """Store the unambiguous intensities of ``cells``, and return the number of garbled lines."""
    if cells.stop == header.cells:
        # A blank line ends the section.
        lines = [line for line in lines if line.strip()]
    if not lines and cells.start:
        # Bytes were lost, so the previous line may end with the digits of another cell.
        values[cells.start - 1] = UNSET
    indexed_lines = (_parse_indexed_line(line, header) for line in lines)
    valid_count = len({index for index, _ in indexed_lines if index in cells})
    for cell in cells:
        y, x = divmod(cell, header.cols)
        label = f"{x:3d}\t{y:3d}"
        values[cell] = _find_mean_after_label("".join(lines), label)
        # In a longer run, a line without coordinates could belong to any of the cells.
        if values[cell] == UNSET and len(lines) == len(cells) == 1:
            values[cell] = _find_mean_after_garbled_label(lines[0], len(label))
    min_count, max_count = sorted(count - valid_count for count in (len(lines), len(cells)))
    return max(1, min_count, (max_count + 1) // 2)


def _find_mean_after_label(text: str, label: str) -> float:
    """Return the intensity after the coordinates ``label``, if it and both its ends are intact."""
    means = re.findall(
        rf"(?a){label}[^\d.]({_DECIMAL})(?=\D{_DECIMAL}\D|\t[^\t\n]{{1,12}}\t *\d+\s)", text
    )
    return float(means[0]) if len(means) == 1 else UNSET


def _find_mean_after_garbled_label(line: str, label_length: int) -> float:
    """Return the intensity of a line that is intact from the tab before that intensity."""
    # Valid coordinates of another cell mean that the intensity may be that cell's. After a much
    # shorter label, the intensity may start with the digits of the y coordinate.
    label = rf"(?! *\d+\t *\d+\t).{{{label_length - 1},{label_length}}}"
    match = re.fullmatch(rf"(?a){label}\t({_DECIMAL})\t{_DECIMAL}\t *\d+\s*", line)
    return float(match[1]) if match else UNSET
