"""The header fields and intensities that are common to all CEL formats."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime

import numpy as np

from affybench.formats.streams import CorruptFileError, check_grid
from affybench.model.types import Floats


@dataclass(frozen=True)
class CelHeader:
    """The chip name and grid size of an array."""

    # Empty if the file does not name its chip.
    chip: str
    rows: int
    cols: int
    scan_date: date | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_grid(self.rows, self.cols)

    @property
    def cells(self) -> int:
        return self.rows * self.cols


@dataclass(frozen=True, eq=False)
class CelData:
    """The intensities of one array, at index ``y * cols + x``."""

    values: Floats
    garbled_line_count: int = 0
    # Cells whose intensity was lost in a garbled line. They hold the median of the other cells.
    unreliable_cells: tuple[int, ...] = ()


def parse_header_integer(text: str, key: str) -> int:
    match = re.search(rf"^[ \t]*{key}[ \t]*=[ \t]*(\d{{1,18}})\s*$", text, re.MULTILINE | re.ASCII)
    if not match:
        raise CorruptFileError(f'its header has no line "{key}=" with an integer')
    return int(match[1])


def parse_chip_name(text: str) -> str:
    """Return the chip name, which a DatHeader gives as the name of a .1sq file."""
    match = re.search(r"(?<![\w.+-])([\w.+-]{1,200})\.1sq", text, re.IGNORECASE | re.ASCII)
    return match[1] if match else ""


def parse_scan_date(text: str) -> date | None:
    """Return the date in a DatHeader, where a space may replace a zero: ``07/13/ 1``."""
    match = re.search(r"([ \d]\d/[ \d]\d/[ \d]\d) +\d?\d:[ \d]\d:", text, re.ASCII)
    try:
        return datetime.strptime(match[1].replace(" ", "0"), "%m/%d/%y").date() if match else None
    except ValueError:
        return None


def parse_cel_header(text: str) -> CelHeader:
    """Parse the ``Key=value`` lines of the header of a text or XDA file."""
    rows, cols = parse_header_integer(text, "Rows"), parse_header_integer(text, "Cols")
    return CelHeader(
        parse_chip_name(text), rows, cols, parse_scan_date(text.partition("DatHeader")[2])
    )


def validate_intensities(values: Floats, header: CelHeader) -> Floats:
    """Return ``values``, or raise if any is negative, infinite or NaN."""
    if not (values.min() >= 0 and values.max() < np.inf):
        cell = int(np.argmin((values >= 0) & (values < np.inf)))
        y, x = divmod(cell, header.cols)
        raise CorruptFileError(f"cell ({x}, {y}) has the intensity {values[cell]:g}")
    return values
