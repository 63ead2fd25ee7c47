"""Write arrays, layouts and probe sequences in the vendor's formats, which R's affy reads."""

import struct
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from isal import igzip

from affybench.formats.cel.binary import (
    CONSOLE_FLOAT,
    CONSOLE_KIND,
    CONSOLE_MAGIC,
    CONSOLE_SHORT,
    XDA_CELL,
    XDA_MAGIC,
)
from affybench.model.chip import Chip
from affybench.model.types import Bytes, Floats
from affybench.runtime.paths import write_atomically

CelFormat = Literal["text", "xda", "console"]

_ALGORITHM = "Percentile"
_ALGORITHM_PARAMETERS = "Percentile:75;CellMargin:2;OutlierHigh:1.500;OutlierLow:1.004"
_PIXEL_COUNT = 25


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path, follow_symlinks=True) as temporary_path:
        is_gzipped = path.suffix.lower() == ".gz"
        temporary_path.write_bytes(igzip.compress(content, mtime=0) if is_gzipped else content)


def write_cel(path: Path, chip: Chip, values: Floats, format: CelFormat = "text") -> None:
    """Write every cell's intensity, gzipped if the name ends in .gz.

    As in scanner output, text has one decimal and the binary formats have single precision.
    """
    if values.shape != (chip.cells,) or not 0 <= values.min() <= values.max() < 1e12:
        raise ValueError(f"values must be {chip.cells} intensities from 0 to 1e12")
    encode = {"text": _encode_text, "xda": _encode_xda, "console": _encode_console}[format]
    _write_file(path, encode(chip, values))


def _format_dat_header(chip: Chip) -> str:
    scan = f"[0..65535]  scan:CLS={chip.cols} RWS={chip.rows} XIN=3 YIN=3 01/01/00 00:00:00"
    return " \x14 ".join([scan, "", f"{chip.name}.1sq", *[""] * 8, "6"])


def _format_header(chip: Chip) -> str:
    cols, rows = chip.cols, chip.rows
    return (
        f"Cols={cols}\nRows={rows}\nTotalX={cols}\nTotalY={rows}\nOffsetX=0\nOffsetY=0\n"
        f"GridCornerUL=0 0\nGridCornerUR={cols} 0\nGridCornerLR={cols} {rows}\n"
        f"GridCornerLL=0 {rows}\nAxis-invertX=0\nAxisInvertY=0\nswapXY=0\n"
        f"DatHeader={_format_dat_header(chip)}\nAlgorithm={_ALGORITHM}\n"
        f"AlgorithmParameters={_ALGORITHM_PARAMETERS}\n"
    )


def _encode_rows(texts: Iterable[str]) -> Bytes:
    """Return one row of ASCII for each text, padded with zeros."""
    padded = np.array(list(texts), dtype=bytes)
    return padded.view(np.uint8).reshape(len(padded), -1)


@cache
def _create_line_suffixes() -> Bytes:
    """Return each line suffix from the hundreds digit: without leading zeros, then with them."""
    return _encode_rows(
        f"{tenths / 10:0{width}.1f}\t0.0\t {_PIXEL_COUNT}\n"
        for width in (1, 5)
        for tenths in range(10_000)
    )


def _encode_text(chip: Chip, values: Floats) -> bytes:
    # Indexing tables of preformatted fields is far faster than formatting each line.
    high, low = np.divmod(np.rint(values * 10).astype(np.int64), 10_000)
    thousands = np.unique(high)
    coordinates = _encode_rows(
        f"{coordinate:3d}\t" for coordinate in range(max(chip.rows, chip.cols))
    )
    fields = [
        np.tile(coordinates[: chip.cols], (chip.rows, 1)),
        np.repeat(coordinates[: chip.rows], chip.cols, axis=0),
        _encode_rows(str(count or "") for count in thousands).take(
            thousands.searchsorted(high), axis=0
        ),
        _create_line_suffixes().take(low + 10_000 * (high > 0), axis=0),
    ]
    header = (
        f"[CEL]\nVersion=3\n\n[HEADER]\n{_format_header(chip)}\n[INTENSITY]\nNumberCells={chip.cells}\n"
        "CellHeader=X\tY\tMEAN\tSTDV\tNPIXELS\n"
    )
    footer = "".join(
        f"\n[{section}]\nNumberCells=0\nCellHeader=X\tY{extra_columns}\n"
        for section, extra_columns in (("MASKS", ""), ("OUTLIERS", ""), ("MODIFIED", "\tORIGMEAN"))
    )
    return header.encode() + np.hstack(fields).tobytes().translate(None, b"\0") + footer.encode()


def _encode_xda(chip: Chip, values: Floats) -> bytes:
    cells = np.zeros(chip.cells, XDA_CELL)
    cells["mean"], cells["pixels"] = values, _PIXEL_COUNT
    texts = (text.encode() for text in (_format_header(chip), _ALGORITHM, _ALGORITHM_PARAMETERS))
    return b"".join(
        [
            XDA_MAGIC,
            struct.pack("<3i", chip.rows, chip.cols, chip.cells),
            *(struct.pack("<i", len(text)) + text for text in texts),
            struct.pack("<4i", 2, 0, 0, 0),  # the margin, outliers, masks and sub-grids
            cells.tobytes(),
        ]
    )


def _encode_bytes(content: bytes) -> bytes:
    return struct.pack(">i", len(content)) + content


def _encode_utf16(text: str) -> bytes:
    content = text.encode("utf-16-be")
    return struct.pack(">i", len(content) // 2) + content


def _encode_console_parameter(name: str, value: str | int | float) -> bytes:
    if isinstance(value, str):
        content, mime_subtype = value.encode("utf-16-be"), "plain"
    elif isinstance(value, int):
        content, mime_subtype = struct.pack(">i12x", value), "x-calvin-integer-32"
    else:
        content, mime_subtype = struct.pack(">f12x", value), "x-calvin-float"
    return (
        _encode_utf16(f"affymetrix-{name}")
        + _encode_bytes(content)
        + _encode_utf16(f"text/{mime_subtype}")
    )


def _encode_console(chip: Chip, values: Floats) -> bytes:
    corners = (f"Grid{corner}{axis}" for corner in ("UL", "UR", "LR", "LL") for axis in "XY")
    parameters: dict[str, str | int | float] = {
        "array-type": chip.name,
        "cel-cols": chip.cols,
        "cel-rows": chip.rows,
        "dat-header": _format_dat_header(chip),
        "scan-date": "2000-01-01T00:00:00Z",
        "algorithm-name": _ALGORITHM,
        **{f"algorithm-param-{corner}": 0.0 for corner in corners},
        "algorithm-param-Percentile": 75,
        "algorithm-param-CellMargin": 2,
        "algorithm-param-OutlierHigh": 1.5,
        "algorithm-param-OutlierLow": 1.004,
    }
    header = b"".join(
        [
            _encode_bytes(CONSOLE_KIND) + _encode_bytes(b"0"),
            _encode_utf16("") + _encode_utf16("en-US"),
            struct.pack(">i", len(parameters)),
            *(_encode_console_parameter(name, value) for name, value in parameters.items()),
            struct.pack(">i", 0),  # no parent files
        ]
    )
    tables: dict[str, tuple[list[str], np.ndarray]] = {
        "Intensity": (["Intensity"], values.astype(">f4")),
        "StdDev": (["StdDev"], np.zeros(chip.cells, ">f4")),
        "Pixel": (["Pixel"], np.full(chip.cells, _PIXEL_COUNT, ">i2")),
        "Outlier": (["X", "Y"], np.zeros(0, ">i2")),
        "Mask": (["X", "Y"], np.zeros(0, ">i2")),
    }
    group_offset, group_name = 10 + len(header), _encode_utf16("Default Group")
    content = bytearray(CONSOLE_MAGIC + struct.pack(">iI", 1, group_offset) + header)
    content += struct.pack(">2Ii", 0, group_offset + 12 + len(group_name), len(tables)) + group_name
    for name, (columns, cells) in tables.items():
        code = CONSOLE_FLOAT if cells.dtype.kind == "f" else CONSOLE_SHORT
        description = b"".join(
            [
                _encode_utf16(name) + struct.pack(">iI", 0, len(columns)),
                *(
                    _encode_utf16(column) + struct.pack(">bi", code, cells.itemsize)
                    for column in columns
                ),
                struct.pack(">I", len(cells)),
            ]
        )
        cells_offset = len(content) + 8 + len(description)
        content += struct.pack(">2I", cells_offset, cells_offset + cells.nbytes) + description
        content += cells.tobytes()
    return bytes(content)


def write_cdf(path: Path, chip: Chip) -> None:
    """Write a text CDF, gzipped if the name ends in .gz."""
    unit_count = len(chip.probe_sets)
    lines = [
        f"[CDF]\nVersion=GC3.0\n\n[Chip]\nName={chip.name}\nRows={chip.rows}\nCols={chip.cols}\n"
        f"NumberOfUnits={unit_count}\nMaxUnit={unit_count}\nNumQCUnits=0\nChipReference=\n"
    ]
    middle_bases = (
        b"A" * len(chip.pm) if chip.sequences is None else chip.sequences[:, 12].tobytes()
    )
    bases = middle_bases.replace(b"\0", b"A").decode()
    targets = bases.translate(str.maketrans("ACGT", "TGCA"))
    pm, mm = chip.pm.tolist(), chip.mm.tolist()
    for unit, (start, stop) in enumerate(pairwise(chip.offsets.tolist()), 1):
        name, atom_count = chip.probe_sets[unit - 1], stop - start
        cells = [
            f"{cell % chip.cols}\t{cell // chip.cols}\tN\tcontrol\t{name}\t{atom}\t13\t"
            f"{targets[probe]}\t{base}\t{targets[probe]}\t{atom}\t{cell}\t-1\t-1\t99\t\n"
            for atom, probe in enumerate(range(start, stop))
            for cell, base in ((pm[probe], bases[probe]), (mm[probe], targets[probe]))
            if cell >= 0
        ]
        sizes = f"NumAtoms={atom_count}\nNumCells={len(cells)}\n"
        lines.append(
            f"\n[Unit{unit}]\nName=NONE\nDirection=2\n{sizes}UnitNumber={unit}\nUnitType=3\n"
            f"NumberBlocks=1\n\n[Unit{unit}_Block1]\nName={name}\nBlockNumber=1\n{sizes}"
            f"StartPosition=0\nStopPosition={atom_count - 1}\nCellHeader=X\tY\tPROBE\tFEAT\tQUAL"
            "\tEXPOS\tPOS\tCBASE\tPBASE\tTBASE\tATOM\tINDEX\tCODONIND\tCODON\tREGIONTYPE\tREGION\n"
        )
        lines += (f"Cell{number}={cell}" for number, cell in enumerate(cells, 1))
    _write_file(path, "".join(lines).encode())


def write_probe_table(path: Path, chip: Chip) -> None:
    """Write the known PM sequences as a probe table, gzipped if the name ends in .gz."""
    if chip.sequences is None:
        raise ValueError("chip.sequences is None, so there is no probe table to write")
    lines = [
        "Probe Set Name\tProbe X\tProbe Y\tProbe Interrogation Position\tProbe Sequence\t"
        "Target Strandedness\n"
    ]
    names = np.repeat(chip.probe_sets, np.diff(chip.offsets)).tolist()
    sequences = np.ascontiguousarray(chip.sequences).view("S25").ravel().tolist()
    lines += (
        f"{name}\t{cell % chip.cols}\t{cell // chip.cols}\t0\t{sequence.decode()}\tAntisense\n"
        for name, cell, sequence in zip(names, chip.pm.tolist(), sequences, strict=True)
        if sequence
    )
    _write_file(path, "".join(lines).encode())
