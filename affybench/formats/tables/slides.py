"""Read two-colour slides from Spot, GenePix and ScanAlyze, and GenePix array lists (GAL)."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from affybench.formats.tables.cell_parsing import get_cell_texts, parse_numbers
from affybench.formats.tables.reader import read_cells
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bools, Floats, Ints

# ScanAlyze's remarks, and the version, sizes and "Key=value" lines that begin a GenePix file.
_PREAMBLE_PATTERN = (
    rb'(?m)^"*(?:(?:REMARK\b|ATF\b|[A-Za-z][\w :]*=).*|\d+[^\w\n]+\d+[^\w\n]*(?=\n"*[A-Z]))'
)
_HEADINGS = ("block", "grid", "grid.r")

UNKNOWN_SLIDE_FORMAT = DiagnosticType(
    "unknown_slide_format",
    Severity.ERROR,
    "{file} is not a two-colour slide from Spot, GenePix or ScanAlyze: its columns are "
    "{columns:list}.",
    'A GenePix file needs two columns such as "F635 Median" and "F532 Median".',
)
INVALID_SLIDE_COLUMNS = DiagnosticType(
    "invalid_slide_columns",
    Severity.ERROR,
    "{file}: a {format} file needs one column each of {columns:list}.",
)
DUPLICATE_SPOT = DiagnosticType(
    "duplicate_spot", Severity.ERROR, "{file}, {line}: this spot is listed twice."
)


@dataclass(frozen=True, eq=False)
class Slide:
    """The spots of one slide, sorted by position."""

    # Spots × (block, row, column), 1-based. Each block is printed by one tip.
    positions: Ints
    # Spots × (red, green).
    foreground: Floats
    background: Floats
    flagged: Bools
    # "ID" and "Name", where the file has them.
    labels: dict[str, list[str]]


@dataclass(frozen=True)
class _SlideFormat:
    name: str
    position_columns: tuple[str, ...]
    # Red and green, and then their backgrounds.
    channel_columns: tuple[str, ...]
    flag_column: str
    is_flagged: Callable[[Floats], Bools] = lambda flags: flags != 0


_SPOT = _SlideFormat(
    "Spot",
    ("grid.r", "grid.c", "spot.r", "spot.c"),
    ("rmean", "gmean", "morphr", "morphg"),
    "badspot",
)
_SCANALYZE = _SlideFormat(
    "ScanAlyze", ("grid", "row", "col"), ("ch2i", "ch1i", "ch2b", "ch1b"), "flag"
)
_GENEPIX_POSITION_COLUMNS = ("block", "row", "column")


def _detect_format(headings: list[str], path: Path) -> _SlideFormat:
    for slide_format in (_SPOT, _SCANALYZE):
        if slide_format.position_columns[0] in headings:
            return slide_format
    wavelengths = [int(name[1:4]) for name in headings if re.fullmatch(r"f\d{3} median", name)]
    if len(wavelengths) != 2:
        raise InputError(UNKNOWN_SLIDE_FORMAT(file=path, columns=headings))
    channel_columns = tuple(
        f"{prefix}{wavelength} median"
        for prefix in "fb"
        for wavelength in sorted(wavelengths, reverse=True)
    )
    return _SlideFormat(
        "GenePix", _GENEPIX_POSITION_COLUMNS, channel_columns, "flags", lambda flags: flags < 0
    )


def _read_spot_table(path: Path) -> pd.DataFrame:
    table = read_cells(path, _HEADINGS, skip_pattern=_PREAMBLE_PATTERN)
    return table.rename(columns=lambda name: str(name).strip().casefold(), index="line {}".format)


def _parse_columns(
    table: pd.DataFrame, names: tuple[str, ...], path: Path, format_name: str
) -> Floats:
    if invalid := [name for name in names if list(table.columns).count(name) != 1]:
        raise InputError(INVALID_SLIDE_COLUMNS(file=path, format=format_name, columns=invalid))
    return parse_numbers(table[list(names)], path)


def _sort_positions(positions: Floats, table: pd.DataFrame, path: Path) -> tuple[Ints, Ints]:
    """Return the sorted (block, row, column) of each spot, and its row index in ``table``."""
    is_valid = ((positions >= 1) & (positions < 1e6) & (positions == positions.round())).all(axis=1)
    if not is_valid.all():
        line = table.index[is_valid.argmin()]
        raise InputError(f"{path}, {line}: the position of a spot must be positive integers.")
    if positions.shape[1] == 4:
        # Spot identifies a block by its row and column in the grid of blocks.
        blocks = (positions[:, 0] - 1) * positions[:, 1].max() + positions[:, 1]
        positions = np.c_[blocks, positions[:, 2:]]
    order = np.lexsort(positions.T[::-1])
    if (is_duplicate := (np.diff(positions[order], axis=0) == 0).all(axis=1)).any():
        raise InputError(DUPLICATE_SPOT(file=path, line=table.index[order[1:][is_duplicate][0]]))
    return positions[order].astype(np.int64), order


def _get_labels(table: pd.DataFrame, order: Ints) -> dict[str, list[str]]:
    headings = [heading for heading in ("ID", "Name") if heading.lower() in table]
    return {heading: get_cell_texts(table[heading.lower()].iloc[order]) for heading in headings}


def read_slide(path: Path) -> Slide:
    table = _read_spot_table(path)
    slide_format = _detect_format(list(table.columns), path)
    positions = _parse_columns(table, slide_format.position_columns, path, slide_format.name)
    sorted_positions, order = _sort_positions(positions, table, path)
    value_columns = (*slide_format.channel_columns, slide_format.flag_column)
    values = _parse_columns(table, value_columns, path, slide_format.name)[order]
    flagged = slide_format.is_flagged(np.nan_to_num(values[:, 4]))
    return Slide(
        sorted_positions, values[:, :2], values[:, 2:4], flagged, _get_labels(table, order)
    )


def read_array_list(path: Path) -> tuple[Ints, dict[str, list[str]]]:
    """Return the sorted spot positions of a GAL file, and their labels."""
    table = _read_spot_table(path)
    positions, order = _sort_positions(
        _parse_columns(table, _GENEPIX_POSITION_COLUMNS, path, "GAL"), table, path
    )
    return positions, _get_labels(table, order)
