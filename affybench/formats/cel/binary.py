"""Binary CEL files: XDA (version 4) and Command Console.

Both are described in Affymetrix's developer notes, "CEL data file format" and "Command Console
generic data file format".
"""

from collections.abc import Callable
from datetime import date

import numpy as np

from affybench.formats import limits
from affybench.formats.cel.header import (
    CelHeader,
    parse_cel_header,
    parse_chip_name,
    parse_scan_date,
    validate_intensities,
)
from affybench.formats.streams import (
    CorruptFileError,
    Stream,
    TruncatedFileError,
    read_exactly,
    read_struct,
)
from affybench.model.types import Floats

XDA_MAGIC = b"\x40\0\0\0\x04\0\0\0"
XDA_CELL = np.dtype([("mean", "<f4"), ("sd", "<f4"), ("pixels", "<i2")])
CONSOLE_MAGIC = b"\x3b\x01"
CONSOLE_KIND = b"affymetrix-calvin-intensity"
CONSOLE_SHORT, CONSOLE_FLOAT = 2, 6
_CHUNK_CELLS = 1 << 15
# Keyed by the column's type code and item size. Some converters store 16-bit integers.
_INTENSITY_TYPES = {(CONSOLE_SHORT, 2): ">i2", (3, 2): ">u2", (CONSOLE_FLOAT, 4): ">f4"}


def _read_means(stream: Stream, header: CelHeader, cell_dtype: np.dtype) -> Floats:
    """Read the intensities in chunks, converting each while it is in the CPU cache."""
    values, chunk = np.empty(header.cells), np.empty(_CHUNK_CELLS, cell_dtype)
    for start in range(0, header.cells, _CHUNK_CELLS):
        cells = chunk[: header.cells - start]
        if stream.readinto(cells.view(np.uint8).data) < cells.nbytes:
            raise TruncatedFileError
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values[start : start + _CHUNK_CELLS] = cells["mean"]
    return validate_intensities(values, header)


def open_xda(stream: Stream) -> tuple[CelHeader, Callable[[], Floats]]:
    """Return the header, and a function that reads the intensities."""
    # Writers differ in the order of these two dimensions, so the text header is authoritative.
    *dimensions, cell_count = read_struct(stream, "<8x3i")
    limits.check_limit(cell_count, limits.MAX_CELLS, "cells")
    text, _, _ = (read_exactly(stream, *read_struct(stream, "<i")) for _ in range(3))
    header = parse_cel_header(text.decode("latin-1").rstrip("\0"))
    if cell_count != header.cells or sorted(dimensions) != sorted([header.rows, header.cols]):
        raise CorruptFileError(
            f"its binary header conflicts with the grid of {header.rows} × {header.cols}"
        )
    outlier_count, masked_count = read_struct(stream, "<4x2I4x")

    def read_values() -> Floats:
        values = _read_means(stream, header, XDA_CELL)
        read_exactly(stream, 4 * (outlier_count + masked_count), 8 * header.cells)
        return values

    return header, read_values


def _read_string(stream: Stream, character_size: int = 1) -> bytes:
    return read_exactly(stream, character_size * read_struct(stream, ">i")[0])


def _decode_utf16(content: bytes) -> str:
    return content.decode("utf-16-be", "replace").partition("\0")[0]


def _read_parameters(stream: Stream) -> dict[str, bytes]:
    parameters = {}
    for _ in range(*read_struct(stream, ">i")):
        name, value, _type = _read_string(stream, 2), _read_string(stream), _read_string(stream, 2)
        parameters[_decode_utf16(name)] = value
        limits.check_limit(stream.tell(), limits.MAX_HEADER_BYTES, "bytes of header")
    return parameters


def _read_until(stream: Stream, position: int) -> bytes:
    return read_exactly(stream, position - stream.tell())


def _skip_until(stream: Stream, position: int, limit: int) -> None:
    """Advance to ``position`` without keeping the skipped bytes in memory."""
    if not 0 <= position - stream.tell() <= limit:
        raise CorruptFileError(f"the field at byte {stream.tell():,} points to byte {position:,}")
    while stream.tell() < position:
        read_exactly(stream, min(position - stream.tell(), 1 << 18))


def _select_scan_date(file_date: str, parent_text: str) -> date | None:
    """Return the date from the file's header, its parent's, or a converted file's DatHeader."""
    iso_date = file_date or parent_text.partition("affymetrix-scan-date")[2][1:]
    try:
        return date.fromisoformat(iso_date[:10])
    except ValueError:
        return parse_scan_date(parent_text)


def open_console(stream: Stream) -> tuple[CelHeader, Callable[[], Floats]]:
    """Return the header, and a function that reads the intensities."""
    (group_offset,) = read_struct(stream, ">6xI")
    for character_size in (1, 1, 2, 2):  # file type, identifier, date and locale
        _read_string(stream, character_size)
    parameters = _read_parameters(stream)
    parent_headers = _read_until(stream, group_offset)
    rows, cols = (
        int.from_bytes(parameters.get(f"affymetrix-cel-{axis}", b"")[:4], signed=True)
        for axis in ("rows", "cols")
    )
    chip = _decode_utf16(parameters.get("affymetrix-array-type", b"")).strip()
    parent_text = parent_headers.replace(b"\0", b"").decode("latin-1")
    file_date = _decode_utf16(parameters.get("affymetrix-scan-date", b""))
    header = CelHeader(
        chip or parse_chip_name(parent_text), rows, cols, _select_scan_date(file_date, parent_text)
    )

    def read_values() -> Floats:
        table_offset, table_count = read_struct(stream, ">4xIi")
        _read_until(stream, table_offset)
        cells_offset, next_offset = read_struct(stream, ">2I")
        name = _decode_utf16(_read_string(stream, 2))
        _read_parameters(stream)
        (column_count,) = read_struct(stream, ">I")
        _read_string(stream, 2)
        type_code, item_size, row_count = read_struct(stream, ">biI")
        dtype = _INTENSITY_TYPES.get((type_code, item_size))
        if dtype is None or (name, column_count, row_count) != ("Intensity", 1, header.cells):
            raise CorruptFileError(f"its first table does not hold {header.cells:,} intensities")
        _read_until(stream, cells_offset)
        values = _read_means(stream, header, np.dtype([("mean", dtype)]))
        # The tables that follow are read only to detect truncation.
        for _ in range(table_count - 1):
            _skip_until(stream, next_offset, 4 * header.cells + limits.MAX_HEADER_BYTES)
            _, next_offset = read_struct(stream, ">2I")
        return values

    return header, read_values
