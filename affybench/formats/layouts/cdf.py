"""Chip description files, as text or binary (XDA).

Both are described in Affymetrix's developer notes, "CDF data file format".
"""

import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

import numpy as np

from affybench.formats import limits
from affybench.formats.streams import (
    CorruptFileError,
    InputFile,
    Stream,
    check_grid,
    create_syntax_error,
    read_exactly,
    read_struct,
    read_to_end,
)
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Ints

NOT_EXPRESSION_CHIP = DiagnosticType(
    "not_expression_chip",
    Severity.ERROR,
    "{source} is for a {purpose} chip, which does not measure gene expression.",
    "affybench reads only expression chips.",
)

_XDA_MAGIC = b"\x43\0\0\0"
_XDA_CELL = np.dtype(
    [("atom", "<i4"), ("x", "<u2"), ("y", "<u2"), ("_", "<i4"), ("probe", "u1"), ("target", "u1")]
)
# The middle base of a perfect match is the complement of its target's.
_COMPLEMENTS = [probe << 21 | target for probe, target in b"AT TA CG GC at ta cg gc".split()]
_COLUMNS = ("ATOM", "X", "Y", "PBASE", "TBASE")
# Keyed by unit type. In text files 1 is resequencing, but custom CDFs also use it for expression.
_TEXT_PURPOSES = {2: "genotyping (SNP)", 8: "copy-number", 9: "genotyping (SNP)"}
_XDA_PURPOSES = {2: "genotyping (SNP)", 3: "resequencing", 5: "copy-number", 6: "genotyping (SNP)"}


def is_cdf(prefix: bytes) -> bool:
    return prefix.startswith(_XDA_MAGIC) or bool(re.match(rb"(\xef\xbb\xbf)?\s*\[CDF\]", prefix))


def create_chip_purpose_error(source: str, purpose: str) -> InputError:
    return InputError(NOT_EXPRESSION_CHIP(source=source, purpose=purpose))


def read_cdf(file: InputFile) -> Chip:
    """Read a CDF. The chip's name is empty for a binary file, which does not store one."""
    with file.open() as stream:
        if stream.peek().startswith(_XDA_MAGIC):
            return _read_xda(stream, file.name)
        return _read_text(stream, file.name)


def assemble_chip(
    name: str, rows: int, cols: int, probe_sets: list[str], set_indices: Ints, pm: Ints, mm: Ints
) -> Chip:
    """Create a chip with its probe sets sorted by name, keeping the order of their probes.

    ``set_indices``, ``pm`` and ``mm`` give each probe's index in ``probe_sets`` and its cells.
    """
    limits.check_limit(len(probe_sets), limits.MAX_PROBE_SETS, "probe sets")
    if not probe_sets:
        raise CorruptFileError("it holds no probe sets")
    repeated_name, repeat_count = Counter(probe_sets).most_common(1)[0]
    if repeat_count > 1:
        raise CorruptFileError(f"{repeat_count} probe sets are named {repeated_name!r}")
    sizes = np.bincount(set_indices, minlength=len(probe_sets))
    if not sizes.all():
        raise CorruptFileError(f"probe set {probe_sets[sizes.argmin()]!r} has no perfect match")
    name_order = sorted(range(len(probe_sets)), key=probe_sets.__getitem__)
    order = np.argsort(np.argsort(name_order)[set_indices], kind="stable")
    offsets = np.concatenate([[0], np.cumsum(sizes[name_order])])
    return Chip(name, rows, cols, tuple(sorted(probe_sets)), offsets, pm[order], mm[order])


def _pair_cells(name: str, rows: int, cols: int, probe_sets: list[str], cells: Ints) -> Chip:
    """Pair cells, given as rows of (probe set, atom, x, y, probe base, target base)."""
    cells = cells[np.lexsort((cells[:, 1], cells[:, 0]))]
    set_index, atom, x, y, probe, target = cells.T
    is_outside = (x < 0) | (x >= cols) | (y < 0) | (y >= rows)
    if is_outside.any():
        position = is_outside.argmax()
        raise CorruptFileError(
            f"cell ({x[position]}, {y[position]}) of probe set {probe_sets[set_index[position]]!r} "
            f"is outside the grid of {rows} × {cols}"
        )
    is_pm = np.isin(probe << 21 | target, _COMPLEMENTS)
    is_atom_start = (np.diff(set_index, prepend=-1) != 0) | (np.diff(atom, prepend=0) != 0)
    pair = np.cumsum(is_atom_start) - 1
    is_unpaired = (np.bincount(pair, is_pm) != 1) | (np.bincount(pair) > 2)
    if is_unpaired.any():
        position = np.flatnonzero(is_atom_start)[is_unpaired.argmax()]
        raise CorruptFileError(
            f"atom {atom[position]} of probe set {probe_sets[set_index[position]]!r} is not one "
            "perfect match with at most one mismatch, as on an expression chip"
        )
    index = y * cols + x
    mm = np.full(len(is_unpaired), -1)
    mm[pair[~is_pm]] = index[~is_pm]
    return assemble_chip(name, rows, cols, probe_sets, set_index[is_pm], index[is_pm], mm)


@dataclass
class _Section:
    name: str
    line: int
    fields: dict[str, str] = field(default_factory=dict)
    # Each cell's line number and tab-separated values.
    cells: list[tuple[int, str]] = field(default_factory=list)

    def __getitem__(self, key: str) -> str:
        if key not in self.fields:
            raise CorruptFileError(f"the section has no key {key}", self.line)
        return self.fields[key]

    def get_integer(self, key: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", self[key]):
            raise create_syntax_error(f"an integer as the section's {key}", self[key], self.line)
        return int(self[key])


def _is_truncated(last_line: str) -> bool:
    """Return True if ``last_line`` is a cell that lacks any of the 11 columns up to ATOM."""
    return last_line.startswith("Cell") and last_line.count("\t") < 11


def _read_sections(stream: Stream) -> Iterator[_Section]:
    text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
    section, section_names = _Section("", 1), set()
    for line_number, line in enumerate(iter(partial(text.readline, limits.MAX_LINE_BYTES), ""), 1):
        key, _, value = line.partition("=")
        limits.check_limit(
            line_number - section.line, limits.MAX_SECTION_LINES, "lines in a section"
        )
        if line[-1] != "\n" and (len(line) == limits.MAX_LINE_BYTES or _is_truncated(line)):
            raise CorruptFileError("the line is truncated or too long", line_number)
        if key[:4] == "Cell" and key != "CellHeader":
            section.cells.append((line_number, value))
        elif key[:1] == "[":
            yield section
            section = _Section(key.strip(), line_number)
            if section.name in section_names:
                raise create_syntax_error("a new section", line, line_number)
            section_names.add(section.name)
        else:
            section.fields[key.strip()] = value.strip()
    yield section


def _parse_block_cells(block: _Section, set_index: int) -> list[int]:
    if len(block.cells) != block.get_integer("NumCells"):
        cause = f"the block has {len(block.cells)} cells, but declares {block['NumCells']}"
        raise CorruptFileError(cause, block.line)
    names = block["CellHeader"].split("\t")
    if not set(names).issuperset(_COLUMNS):
        raise create_syntax_error(
            f"the columns {', '.join(_COLUMNS)}", block["CellHeader"], block.line
        )
    get_fields = itemgetter(*map(names.index, _COLUMNS))
    cells: list[int] = []
    for line_number, line in block.cells:
        try:
            atom, x, y, probe, target = get_fields(line.split("\t"))
            cells += set_index, int(atom), int(x), int(y), ord(probe), ord(target)
        except ValueError, IndexError, TypeError:
            raise create_syntax_error(
                "a cell's position, bases and atom", line, line_number
            ) from None
    return cells


def _check_purpose(unit: _Section, file_name: str) -> None:
    unit_type = unit.get_integer("UnitType") if "UnitType" in unit.fields else 0
    if unit_type in _TEXT_PURPOSES:
        raise create_chip_purpose_error(file_name, _TEXT_PURPOSES[unit_type])
    if unit_type == 1 and unit.get_integer("NumCells") == 4 * unit.get_integer("NumAtoms"):
        raise create_chip_purpose_error(file_name, "resequencing")


def _read_text(stream: Stream, file_name: str) -> Chip:
    sections = _read_sections(stream)
    chip = next((section for section in sections if section.name == "[Chip]"), None)
    if chip is None:
        raise CorruptFileError("it has no [Chip] section")
    rows, cols, expected_unit_count = map(chip.get_integer, ("Rows", "Cols", "NumberOfUnits"))
    check_grid(rows, cols)
    limits.check_limit(expected_unit_count, limits.MAX_PROBE_SETS, "probe sets")
    probe_sets: list[str] = []
    cells = array("i")
    unit_count = expected_block_count = 0
    for section in sections:
        if "_Block" in section.name:
            try:
                cells.extend(_parse_block_cells(section, len(probe_sets)))
            except OverflowError:
                raise CorruptFileError(
                    "a cell of the block exceeds 32-bit integers", section.line
                ) from None
            probe_sets.append(section["Name"])
            limits.check_limit(len(cells) // 12, limits.MAX_PROBES, "probes")
        elif section.name.startswith("[Unit"):
            _check_purpose(section, file_name)
            unit_count += 1
            expected_block_count += section.get_integer("NumberBlocks")
    if (unit_count, len(probe_sets)) != (expected_unit_count, expected_block_count):
        raise CorruptFileError(f"it has {len(probe_sets):,} of {expected_unit_count:,} probe sets")
    table = np.frombuffer(cells, np.intc).reshape(-1, 6).astype(np.int64)
    return _pair_cells(chip.fields.get("Name", ""), rows, cols, probe_sets, table)


def _decode_name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "replace").strip()


def _read_xda(stream: Stream, file_name: str) -> Chip:
    version, cols, rows, unit_count, qc_unit_count, reference_length = read_struct(
        stream, "<4xi2H3i"
    )
    if version != 1:
        raise InputError(
            f"{file_name}: this binary CDF is of version {version}, as genotyping chips' are, and "
            "affybench reads version 1. If it is for an expression chip, pass the text CDF or the "
            "cdf package."
        )
    check_grid(rows, cols)
    limits.check_limit(max(unit_count, qc_unit_count), limits.MAX_PROBE_SETS, "probe sets")
    read_exactly(stream, reference_length)
    # Skip the table of unit names and file offsets, and then the QC units.
    read_exactly(stream, 68 * unit_count + 4 * qc_unit_count, 72 * limits.MAX_PROBE_SETS)
    for _ in range(qc_unit_count):
        read_exactly(stream, 7 * read_struct(stream, "<2xi")[0], 7 * rows * cols)
    probe_sets, blocks, total_cell_count = [], [], 0
    for _ in range(unit_count):
        unit_type, block_count = read_struct(stream, "<H5xi9x")
        if unit_type in _XDA_PURPOSES:
            raise create_chip_purpose_error(file_name, _XDA_PURPOSES[unit_type])
        for _ in range(block_count):
            cell_count, name = read_struct(stream, "<4xi10x64s")
            total_cell_count += cell_count
            limits.check_limit(total_cell_count // 2, limits.MAX_PROBES, "probes")
            blocks.append(
                read_exactly(
                    stream, cell_count * _XDA_CELL.itemsize, _XDA_CELL.itemsize * rows * cols
                )
            )
            probe_sets.append(_decode_name(name))
            limits.check_limit(len(blocks), limits.MAX_PROBE_SETS, "probe sets")
    read_to_end(stream)
    cells = np.frombuffer(b"".join(blocks), _XDA_CELL)
    sizes = [len(block) // _XDA_CELL.itemsize for block in blocks]
    columns = [cells[name] for name in ("atom", "x", "y", "probe", "target")]
    set_index = np.repeat(np.arange(len(blocks)), sizes)
    return _pair_cells("", rows, cols, probe_sets, np.column_stack([set_index, *columns]))
