"""Read the vendor's library files, as the documentation of Affymetrix Power Tools specifies them.

A PGF lists the probes of each probe set, a CLF the cell of each probe, and an MPS the probe sets
of each gene. All are tab-separated text of up to 13 million lines, so NumPy splits the lines into
fields a block at a time.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from affybench.formats import limits
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts.probe_groups import (
    GroupMembership,
    ProbeCells,
    group_probes,
    look_up_values,
    reject_target,
)
from affybench.formats.streams import (
    CorruptFileError,
    InputFile,
    Stream,
    TruncatedFileError,
    check_grid,
    create_syntax_error,
    translate_read_errors,
)
from affybench.model.chip import PROBE_LENGTH, Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bytes, Ints

_BLOCK_BYTES = 1 << 20
_MAX_FIELD_BYTES = 32
_TAB, _NEWLINE, _HASH, _ZERO = b"\t\n#0"
_PM, _MM = np.frombuffer(b"pmmm", np.uint16)
_EMPTY_INTEGERS = np.empty(0, np.int64)

PROBE_NOT_IN_CLF = DiagnosticType(
    "probe_not_in_clf",
    Severity.ERROR,
    "{file} has no cell for the PGF's probe {probe_id}. It is truncated, or for another chip.",
    "Put the matching CLF in the directory of the PGF.",
)
PROBE_SETS_NOT_IN_PGF = DiagnosticType(
    "probe_sets_not_in_pgf",
    Severity.ERROR,
    "{file} lacks {count:,} of the probe sets that {mps} lists, such as {example}.",
    "The PGF is truncated, or the two are of different releases. Download them again, together.",
)
MISSING_MPS_NAMES = DiagnosticType(
    "missing_mps_names",
    Severity.ERROR,
    "{file} has no MPS file in its directory to name the genes.",
    "Add that file, or pass the chip's pd.* package as {@layout}.",
)
MISSING_MPS = DiagnosticType(
    "missing_mps",
    Severity.ERROR,
    "{file} has no MPS file in its directory to define the genes of the target {target!r}.",
    "Add that file, or pass {alternative:@target}.",
)


@dataclass(frozen=True)
class LibraryHeader:
    """The ``#%key=value`` lines at the top of a file. A key may be repeated."""

    values: dict[str, list[str]]
    line_count: int

    def get(self, key: str) -> str:
        return self.values.get(key, [""])[0].strip()

    def get_columns(self, level: int) -> dict[str, int]:
        """Return the position of each column on the lines that begin with ``level`` tabs."""
        names = self.get(f"header{level}").split("\t")
        return {name.strip(): position for position, name in enumerate(names, level)}


def _read_header(stream: Stream) -> LibraryHeader:
    """Read up to the first line of data. A plain line of column names counts as ``header0``."""
    values: dict[str, list[str]] = defaultdict(list)
    line_count = 0
    while stream.peek()[:1] in (b"#", b"\r", b"\n") or "header0" not in values:
        line = stream.readline(limits.MAX_LINE_BYTES).decode("utf-8-sig", "replace")
        if not line:
            raise TruncatedFileError
        line_count += 1
        limits.check_limit(stream.tell(), limits.MAX_HEADER_BYTES, "bytes of header")
        if line.startswith("#%"):
            key, _, value = line[2:].partition("=")
            values[key.strip()].append(value.strip())
        elif line.strip() and not line.startswith("#"):
            values["header0"].append(line)
    return LibraryHeader(dict(values), line_count)


def _find_column(header: LibraryHeader, level: int, name: str) -> int:
    if name not in header.get_columns(level):
        raise CorruptFileError(f"its header has no column {name}")
    return header.get_columns(level)[name]


class _LineBlock:
    """Complete lines, split into fields. Methods take line indices and a field position."""

    def __init__(self, content: bytes, first_line: int) -> None:
        self._content, self._first_line = content, first_line
        self._text = np.frombuffer(content + bytes(_MAX_FIELD_BYTES), np.uint8)
        self._stops = np.flatnonzero(self._text[: len(content)] <= _NEWLINE)
        self._starts = np.append(0, self._stops[:-1] + 1)
        separators = self._text[self._stops]
        # The indices of each line's last and first fields, among all fields of the block.
        self._last_fields = np.flatnonzero(separators == _NEWLINE)
        self._first_fields = np.append(0, self._last_fields[:-1] + 1)
        if separators.min() < _TAB:
            raise self.create_error(
                "text", int(self._last_fields.searchsorted(separators.argmin()))
            )
        line_starts = self._starts[self._first_fields]
        first_bytes, second_bytes = self._text[line_starts], self._text[line_starts + 1]
        # The number of tabs that begin each line, or -1 for a comment or an empty line.
        self.levels = np.where(first_bytes == _TAB, 1 + (second_bytes == _TAB), 0)
        tab_counts = self._last_fields - self._first_fields
        is_blank = self._stops[self._last_fields] - line_starts == tab_counts
        self.levels[(first_bytes == _HASH) | is_blank] = -1

    def create_error(self, expected: str, line: int) -> CorruptFileError:
        start, stop = self._starts[self._first_fields[line]], self._stops[self._last_fields[line]]
        text = self._content[start:stop].decode("utf-8", "replace")
        return create_syntax_error(expected, text, self._first_line + line)

    def _get_spans(self, lines: Ints, position: int) -> tuple[Ints, Ints]:
        """Return the field's start on each line, and its length: 0 if the line lacks it."""
        requested, last = self._first_fields[lines] + position, self._last_fields[lines]
        field = np.minimum(requested, last)
        return self._starts[field], (self._stops[field] - self._starts[field]) * (requested <= last)

    def get_field_bytes(self, lines: Ints, position: int, width: int) -> tuple[Bytes, Ints]:
        """Return ``width`` bytes from the start of each field, and the fields' lengths."""
        starts, lengths = self._get_spans(lines, position)
        return np.lib.stride_tricks.sliding_window_view(self._text, width)[starts], lengths

    def parse_integers(self, lines: Ints, position: int, name: str) -> Ints:
        starts, lengths = self._get_spans(lines, position)
        values, is_invalid = np.zeros(len(lines), np.int64), (lengths < 1) | (lengths > 12)
        for offset in range(min(int(lengths.max(initial=0)), 12)):
            digits, is_in_field = self._text[starts + offset] - _ZERO, offset < lengths
            is_invalid |= is_in_field & (digits > 9)
            values = np.where(is_in_field, values * 10 + digits, values)
        if is_invalid.any():
            raise self.create_error(f"an integer as the {name}", int(lines[is_invalid.argmax()]))
        return values

    def decode_field(self, lines: Ints, position: int) -> list[str]:
        starts, lengths = self._get_spans(lines, position)
        return [
            self._content[start : start + length].decode("utf-8", "replace").strip()
            for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
        ]


def _read_blocks(stream: Stream, header: LibraryHeader, last_position: int) -> Iterator[_LineBlock]:
    """Yield the lines after the header. A last line with all its fields needs no newline."""
    line_number = header.line_count + 1
    while content := stream.read(_BLOCK_BYTES):
        content = (content + stream.readline(_BLOCK_BYTES)).replace(b"\r", b"")
        last_line = content.rpartition(b"\n")[2]
        line_count = content.count(b"\n")
        if last_line and stream.peek():
            raise limits.LimitExceededError(
                f"line {line_number + line_count:,} exceeds the limit of {_BLOCK_BYTES:,} bytes"
            )
        if last_line[:1] not in (b"", b"#") and not any(last_line.split(b"\t")[last_position:]):
            raise TruncatedFileError(line_number + line_count)
        limits.check_limit(line_number + line_count, 4 * limits.MAX_PROBES, "lines")
        yield _LineBlock(content + b"\n" if last_line or not content else content, line_number)
        line_number += line_count


@dataclass(frozen=True, eq=False)
class Pgf:
    chip_types: list[str]
    probe_set_ids: Ints
    # Empty if the file has no such column.
    probe_set_names: list[str]
    # For each PM probe: the index of its probe set, its probe_id, and that of its MM or -1.
    probe_set_indices: Ints
    pm_ids: Ints
    mm_ids: Ints
    # From 5' to 3', with zeros if unknown. Empty unless ``with_sequences`` was given.
    sequences: Bytes


def read_library_header(file: InputFile) -> LibraryHeader:
    with file.open() as stream:
        return _read_header(stream)


def read_pgf(file: InputFile, with_sequences: bool = False) -> Pgf:
    ids, names, sequences = [_EMPTY_INTEGERS], [], [np.empty((0, PROBE_LENGTH), np.uint8)]
    set_indices, pm, mm, pm_atoms, mm_atoms = ([_EMPTY_INTEGERS] for _ in range(5))
    set_count = atom_count = probe_count = 0
    with file.open() as stream:
        header = _read_header(stream)
        id_column = _find_column(header, 0, "probeset_id")
        name_column = header.get_columns(0).get("probeset_name")
        probe_column = _find_column(header, 2, "probe_id")
        type_column = _find_column(header, 2, "type")
        sequence_column = header.get_columns(2).get("probe_sequence") if with_sequences else None
        for block in _read_blocks(stream, header, max(header.get_columns(2).values())):
            set_lines, probe_lines = (np.flatnonzero(block.levels == level) for level in (0, 2))
            ids.append(block.parse_integers(set_lines, id_column, "probeset_id"))
            if name_column is not None:
                names += block.decode_field(set_lines, name_column)
            set_index = set_count - 1 + set_lines.searchsorted(probe_lines)
            if len(set_index) and set_index[0] < 0:
                raise block.create_error("a probe set before its probes", probe_lines[0])
            # A new probe set ends an atom too.
            atom_lines = np.flatnonzero((block.levels == 0) | (block.levels == 1))
            atom_index = atom_count + atom_lines.searchsorted(probe_lines)
            probe_ids = block.parse_integers(probe_lines, probe_column, "probe_id")
            types, lengths = block.get_field_bytes(probe_lines, type_column, 2)
            is_pm, is_mm = (
                (types.view(np.uint16)[:, 0] == probe_type) & (lengths > 1)
                for probe_type in (_PM, _MM)
            )
            set_indices.append(set_index[is_pm])
            pm.append(probe_ids[is_pm])
            pm_atoms.append(atom_index[is_pm])
            mm.append(probe_ids[is_mm])
            mm_atoms.append(atom_index[is_mm])
            if sequence_column is not None:
                bases, lengths = block.get_field_bytes(
                    probe_lines[is_pm], sequence_column, PROBE_LENGTH
                )
                is_known = (lengths == PROBE_LENGTH) & np.isin(bases, list(b"ACGT")).all(axis=1)
                # A PGF lists the bases from the substrate outwards, which is 3' to 5'.
                sequences.append(bases[:, ::-1] * is_known[:, None])
            set_count += len(set_lines)
            atom_count += len(atom_lines)
            probe_count += len(probe_lines)
            limits.check_limit(set_count, limits.MAX_PROBE_SETS, "probe sets")
            limits.check_limit(probe_count, limits.MAX_PROBES, "probes")
        unique_ids, counts = np.unique(np.concatenate(ids), return_counts=True)
        if (counts > 1).any():
            raise CorruptFileError(f"probe set {unique_ids[counts.argmax()]} is listed twice")
    return Pgf(
        header.values.get("chip_type", []),
        np.concatenate(ids),
        names,
        np.concatenate(set_indices),
        np.concatenate(pm),
        look_up_values(np.concatenate(mm_atoms), np.concatenate(mm), np.concatenate(pm_atoms)),
        np.concatenate(sequences),
    )


@dataclass(frozen=True, eq=False)
class Clf:
    name: str
    rows: int
    cols: int
    # Each probe_id and its cell, or None where probe n lies in cell n - 1.
    cell_table: tuple[Ints, Ints] | None

    def get_cells(self, probe_ids: Ints) -> Ints:
        """Return each probe's cell. An id of -1 stays -1."""
        cells = (
            probe_ids - 1
            if self.cell_table is None
            else look_up_values(*self.cell_table, probe_ids)
        )
        is_unknown = (probe_ids >= 0) & ((cells < 0) | (cells >= self.rows * self.cols))
        if is_unknown.any():
            raise InputError(
                PROBE_NOT_IN_CLF(file=self.name, probe_id=probe_ids[is_unknown.argmax()])
            )
        return np.maximum(cells, -1)


def read_clf(file: InputFile, cel_header: CelHeader | None) -> Clf:
    """Read a CLF. ``cel_header`` gives the grid if the file does not."""
    with file.open() as stream:
        header = _read_header(stream)
        dimensions = header.get("rows"), header.get("cols")
        if all(re.fullmatch("[0-9]{1,9}", size) for size in dimensions):
            rows, cols = map(int, dimensions)
        elif cel_header and not any(dimensions):
            rows, cols = cel_header.rows, cel_header.cols
        else:
            raise CorruptFileError("its header does not give rows and cols")
        check_grid(rows, cols)
        # Both values of order mean row-major. Some files that declare sequential=0 start at 1.
        if header.get("sequential") == "1" and header.get("order") in ("row_major", "col_major"):
            return Clf(file.name, rows, cols, None)
        positions = {name: _find_column(header, 0, name) for name in ("probe_id", "x", "y")}
        ids, cells = [_EMPTY_INTEGERS], [_EMPTY_INTEGERS]
        for block in _read_blocks(stream, header, max(positions.values())):
            lines = np.flatnonzero(block.levels >= 0)
            probe_ids, x, y = (
                block.parse_integers(lines, position, name) for name, position in positions.items()
            )
            is_outside = (x >= cols) | (y >= rows)
            if is_outside.any():
                raise block.create_error(
                    f"a cell on the grid of {rows} × {cols}", lines[is_outside.argmax()]
                )
            ids.append(probe_ids)
            cells.append(y * cols + x)
            limits.check_limit(sum(map(len, ids)), limits.MAX_CELLS, "cells")
        cell_table = np.concatenate(ids), np.concatenate(cells)
        is_conflict = look_up_values(*cell_table, cell_table[0]) != cell_table[1]
        if is_conflict.any():
            raise CorruptFileError(
                f"probe {cell_table[0][is_conflict.argmax()]} is assigned to two cells"
            )
    return Clf(file.name, rows, cols, cell_table)


@dataclass(frozen=True, eq=False)
class Mps:
    name: str
    membership: GroupMembership
    # Whether genes have names such as TC0100006437.hg.1, and not numbers.
    has_names: bool
    # Whether every gene is a single probe set, so that the file only renames them.
    is_one_to_one: bool


def read_mps(file: InputFile) -> Mps:
    genes: list[str] = []
    clusters: list[str] = []
    sizes: list[int] = []
    ids = [_EMPTY_INTEGERS]
    with file.open() as stream:
        header = _read_header(stream)
        gene_column = _find_column(header, 0, "probeset_id")
        list_column = _find_column(header, 0, "probeset_list")
        cluster_column = header.get_columns(0).get("transcript_cluster_id", gene_column)
        for block in _read_blocks(stream, header, max(header.get_columns(0).values())):
            lines = np.flatnonzero(block.levels >= 0)
            block_genes = block.decode_field(lines, gene_column)
            id_lists = block.decode_field(lines, list_column)
            for line, gene, id_list in zip(lines.tolist(), block_genes, id_lists, strict=True):
                if not gene or not re.fullmatch("([0-9]{1,12}( +[0-9]{1,12})*)?", id_list):
                    raise block.create_error("a name and a list of probe set ids", line)
                sizes.append(len(id_list.split()))
            genes += block_genes
            clusters += block.decode_field(lines, cluster_column)
            ids.append(np.array(" ".join(id_lists).split(), np.int64))
            limits.check_limit(len(genes), limits.MAX_PROBE_SETS, "probe sets")
            limits.check_limit(sum(map(len, ids)), limits.MAX_PROBES, "listed probe sets")
        if not genes:
            raise CorruptFileError("it lists no genes")
        unique_genes, counts = np.unique(np.array(genes, object), return_counts=True)
        if counts.max() > 1:
            raise CorruptFileError(
                f"the probeset_id {unique_genes[counts.argmax()]!r:.60} is listed twice"
            )
    names = [
        gene if cluster in ("", "---") else cluster
        for gene, cluster in zip(genes, clusters, strict=True)
    ]
    has_names = not "".join(names).isdecimal()
    groups = np.repeat(np.array(names if has_names else genes, object), sizes).tolist()
    return Mps(file.name, GroupMembership(np.concatenate(ids), groups), has_names, max(sizes) == 1)


def read_library_layout(
    pgf_file: InputFile,
    clf_file: InputFile,
    mps_file: InputFile | None,
    cel_header: CelHeader | None,
    target: str | None,
) -> tuple[Chip, list[str]]:
    """Return the layout that oligo derives from these files, and its chip's names."""
    pgf, clf = read_pgf(pgf_file), read_clf(clf_file, cel_header)
    mps = read_mps(mps_file) if mps_file else None
    if mps:
        is_absent = ~np.isin(mps.membership.probe_set_ids, pgf.probe_set_ids)
        if is_absent.any():
            raise InputError(
                PROBE_SETS_NOT_IN_PGF(
                    file=pgf_file.name,
                    count=is_absent.sum(),
                    mps=mps.name,
                    example=mps.membership.probe_set_ids[is_absent.argmax()],
                )
            )
    chip_types = pgf.chip_types or [pgf_file.name.partition(".")[0]]
    membership, target = _select_membership(pgf, mps, chip_types[0], target, pgf_file.name)
    cells = clf.get_cells(pgf.pm_ids), clf.get_cells(pgf.mm_ids)
    probes = ProbeCells(clf.rows, clf.cols, pgf.probe_set_ids[pgf.probe_set_indices], *cells)
    with translate_read_errors(pgf_file.name):
        return group_probes(chip_types[0], probes, membership, target), chip_types


def _select_membership(
    pgf: Pgf, mps: Mps | None, chip_type: str, target: str | None, file_name: str
) -> tuple[GroupMembership, str]:
    """Return the groups and their target, which is empty if the chip has only one grouping."""
    ids = pgf.probe_set_ids.tolist()
    pgf_names = pgf.probe_set_names or [""] * len(ids)
    names = {set_id: name or str(set_id) for set_id, name in zip(ids, pgf_names, strict=True)}
    # Gene ST and Exon ST chips use numeric ids, even where their PGF has names too.
    uses_names = (
        mps.has_names if mps else any(pgf_names) and not re.search(r"(?i)[-_]st\b", chip_type)
    )
    has_genes = (
        not mps.is_one_to_one if mps else bool(re.match(r"(?i)[hmr]ta-|clariom_d", chip_type))
    )
    if uses_names and not has_genes:
        # As on Clariom S, where each probe set is a gene already.
        reject_target(target, file_name)
        if mps:
            names.update(
                zip(mps.membership.probe_set_ids.tolist(), mps.membership.groups, strict=True)
            )
        elif 2 * sum(name.isdigit() for name in names.values()) > len(names):
            raise InputError(MISSING_MPS_NAMES(file=file_name))
        return GroupMembership(pgf.probe_set_ids, list(names.values())), ""
    if target == "probeset":
        labels = list(names.values() if uses_names else map(str, ids))
        return GroupMembership(pgf.probe_set_ids, labels), target
    if mps is None:
        raise InputError(
            MISSING_MPS(file=file_name, target=target or "core", alternative="probeset")
        )
    return mps.membership, target or "core"


def read_pgf_sequences(pgf_file: InputFile, clf_file: InputFile, chip: Chip) -> tuple[Ints, Bytes]:
    """Return cells and their sequences from 5' to 3', or none if the PGF has no such column."""
    pgf = read_pgf(pgf_file, with_sequences=True)
    clf = read_clf(clf_file, CelHeader(chip.name, chip.rows, chip.cols))
    return clf.get_cells(pgf.pm_ids[: len(pgf.sequences)]), pgf.sequences
