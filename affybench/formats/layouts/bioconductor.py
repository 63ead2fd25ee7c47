"""Read Bioconductor's data structures: the AffyBatch, cdf environments and pd.* packages.

A pd.* package has its layout in an SQLite database and its sequences in an R file. The type of
chip is inferred from the tables, because the package's R code cannot be run.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
lazy import sqlite3

import numpy as np

from affybench.formats import limits
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts.cdf import assemble_chip, create_chip_purpose_error
from affybench.formats.layouts.probe_groups import (
    TARGETS,
    GroupMembership,
    ProbeCells,
    group_probes,
    look_up_values,
    reject_target,
)
from affybench.formats.r.objects import RValue, read_r_objects
from affybench.formats.streams import CorruptFileError, InputFile, check_grid, translate_read_errors
from affybench.model.chip import PROBE_LENGTH, Chip
from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError
from affybench.model.interface import format_call, format_option
from affybench.model.name_matching import get_array_name
from affybench.model.types import Bytes, Floats, Ints
from affybench.runtime.paths import create_temporary_directory

AFFYBATCH_COUNT = DiagnosticType(
    "affybatch_count",
    Severity.ERROR,
    "{file} must hold one AffyBatch, and it holds {batches:list}.",
    "Save the arrays in a separate file. For expression values, use {call}.",
)
TARGET_NOT_IN_LAYOUT = DiagnosticType(
    "target_not_in_layout",
    Severity.ERROR,
    "{target:@target}: {file} has only the targets {targets:list}.",
)

# Biostrings encodes each base as one bit of a byte.
_BASES = np.zeros(256, np.uint8)
_BASES[[1, 2, 4, 8]] = list(b"ACGT")


@dataclass(frozen=True, eq=False)
class AffyBatchHeader:
    """The metadata of an AffyBatch."""

    grid: CelHeader
    names: tuple[str, ...]
    # The numeric columns of its phenoData.
    phenotypes: dict[str, Floats]
    # From the environment named by its cdfName, if that is in the same file.
    layout: Chip | None


def read_affybatch(file: InputFile) -> tuple[AffyBatchHeader, Floats]:
    """Read a file's only AffyBatch, with its unvalidated intensities as arrays × cells."""
    objects = read_r_objects(file)
    batch_names = [name for name, value in objects.items() if value.has_class("AffyBatch")]
    if len(batch_names) != 1:
        raise InputError(
            AFFYBATCH_COUNT(
                file=file.name, batches=batch_names or ["none"], call=format_call("score")
            )
        )
    batch = objects[batch_names[0]]
    with translate_read_errors(file.name):
        try:
            # Before Bioconductor 2.0 the matrix was a slot.
            values = batch.get_members().get("assayData", batch)["exprs"]
            samples = batch["phenoData"].get_members().get("data") or batch["phenoData"]["pData"]
            chip, rows, cols = (batch[slot].data[0] for slot in ("cdfName", "nrow", "ncol"))
            grid = CelHeader(chip or "", int(rows), int(cols))
            intensities = np.asarray(values.data, dtype=np.float64).T
            names = tuple(
                map(get_array_name, values.get_dimnames(1) or samples.get_strings("row.names"))
            )
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise CorruptFileError(f"its AffyBatch is incomplete ({error})") from None
        if intensities.shape != (len(names), grid.cells):
            raise CorruptFileError(
                f"its matrix is not {len(names)} arrays of {rows} × {cols} cells"
            )
        phenotypes = {
            name: column.data.astype(np.float64)
            for name, column in samples.get_members().items()
            if _is_numeric(column) and column.data.shape == (len(names),)
        }
        environment = objects.get(grid.chip)
        layout = (
            _convert_environment(environment, grid)
            if environment and isinstance(environment.data, dict)
            else None
        )
    return AffyBatchHeader(grid, names, phenotypes, layout), intensities


def _is_numeric(value: RValue) -> bool:
    return isinstance(value.data, np.ndarray) and value.data.dtype.kind in "if"


def read_layout_environment(file: InputFile, cel_header: CelHeader | None) -> Chip:
    """Read a cdf package's layout. ``cel_header`` gives the grid if the package does not."""
    rows, cols = (cel_header.rows, cel_header.cols) if cel_header else (0, 0)
    objects = read_r_objects(file)
    environment_names = [
        name
        for name, value in objects.items()
        if isinstance(value.data, dict) and name[-3:] != "dim"
    ]
    if len(environment_names) != 1:
        option = format_option("layout")
        raise InputError(f"{file.name} holds no layout. Pass a CDF or a cdf package as {option}.")
    name = environment_names[0].removesuffix("cdf")
    with translate_read_errors(file.name):
        if dimensions := objects.get(f"{name}dim"):
            try:
                rows, cols = (int(dimensions[key].data[0]) for key in ("NROW", "NCOL"))
            except KeyError, IndexError, TypeError, ValueError:
                raise CorruptFileError(f"{name}dim does not give the chip's size") from None
        return _convert_environment(objects[environment_names[0]], CelHeader(name, rows, cols))


def _convert_environment(environment: RValue, grid: CelHeader) -> Chip:
    """Convert entries that are matrices of 1-based PM and MM cells, with NA for no MM."""
    probe_sets = environment.get_members()
    for name, value in probe_sets.items():
        if not _is_numeric(value) or value.data.shape[1:] != (2,):
            raise CorruptFileError(f"probe set {name!r} is not a matrix of PM and MM cells")
    matrices = [value.data for value in probe_sets.values()]
    pm, mm = np.concatenate([np.empty((0, 2)), *matrices]).T - 1
    set_indices = np.repeat(np.arange(len(probe_sets)), [len(matrix) for matrix in matrices])
    is_on_grid = (pm >= 0) & (pm < grid.cells) & (np.isnan(mm) | ((mm >= 0) & (mm < grid.cells)))
    if not is_on_grid.all():
        name = list(probe_sets)[set_indices[is_on_grid.argmin()]]
        raise InputError(
            f"probe set {name!r} of the layout {grid.chip} is "
            f"outside the grid of {grid.rows} × {grid.cols}. Pass the layout of the arrays' chip."
        )
    cells = (np.nan_to_num(column, nan=-1).astype(np.int64) for column in (pm, mm))
    return assemble_chip(grid.chip, grid.rows, grid.cols, list(probe_sets), set_indices, *cells)


class _Database:
    """Validated, read-only access to the database of a pd.* package."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._execute("pragma trusted_schema = off")
        # A view might never terminate, so it is treated as absent.
        self._table_names = {
            str(name).lower()
            for (name,) in self._execute("select name from sqlite_master where rootpage > 0")
        }

    def get_columns(self, table: str) -> set[str]:
        if table.lower() not in self._table_names:
            return set()
        return {str(row[1]).lower() for row in self._execute(f"pragma table_info({table})")}

    def validate_table(self, table: str, *columns: str) -> int:
        """Return the row count of ``table``, which must exist and have ``columns``."""
        missing = [column for column in columns if column not in self.get_columns(table)]
        if missing:
            raise CorruptFileError(
                f"the database has no table {table} with {format_name_list(missing)}"
            )
        row_count: int = self._execute(f"select count(*) from {table}").fetchone()[0]
        limits.check_limit(row_count, limits.MAX_PROBES, f"rows of {table}")
        return row_count

    def _verify_against_index(self, table: str, probe_set_ids: Ints) -> None:
        """Compare ``probe_set_ids`` with their copy in the index, since SQLite has no checksums."""
        (total,) = self._execute(f"select sum(fsetid) from {table}").fetchone()
        if (total or 0) != probe_set_ids.sum():
            raise CorruptFileError(f"the table {table} is inconsistent with its index")

    def read_integers(self, table: str, *columns: str) -> list[Ints]:
        """Read each column as one string, which is several times faster than reading by row."""
        row_count = self.validate_table(table, *columns)
        selected = ", ".join(f"cast(group_concat({column}) as blob)" for column in columns)
        arrays = []
        texts = self._execute(f"select {selected} from {table} not indexed").fetchone()
        for column, text in zip(columns, texts, strict=True):
            is_numeric = (
                text and not text.translate(None, b"0123456789,") and b",," not in b",%b," % text
            )
            numbers = np.fromstring(text if is_numeric else "", np.int64, sep=",")
            if len(numbers) != row_count:
                raise CorruptFileError(f"not every {column} of the table {table} is an integer")
            if column == "fsetid":
                self._verify_against_index(table, numbers)
            arrays.append(numbers)
        return arrays

    def read_membership(self, table: str, *name_columns: str) -> GroupMembership:
        """Return the probe sets of ``table``, named by the first non-empty name column."""
        self.validate_table(table, "fsetid", *name_columns)
        name_expressions = ", ".join(
            f"nullif(cast({column} as text), '')" for column in name_columns
        )
        rows = self._execute(
            f"select fsetid, coalesce({name_expressions}, cast(fsetid as text)) from {table} "
            "not indexed where fsetid is not null"
        ).fetchall()
        if not all(type(row[0]) is int for row in rows):
            raise CorruptFileError(f"not every fsetid of the table {table} is an integer")
        ids = np.array([row[0] for row in rows], np.int64)
        self._verify_against_index(table, ids)
        return GroupMembership(ids, [row[1] for row in rows])


def is_sqlite_database(prefix: bytes) -> bool:
    return prefix.startswith(b"SQLite format 3\0")


@contextmanager
def _open_database(file: InputFile) -> Iterator[_Database]:
    """Open a temporary copy of ``file``, which may be compressed or in an archive."""
    with create_temporary_directory() as directory, file.open() as stream:
        database_path = directory / "layout.sqlite"
        with database_path.open("wb") as output:
            shutil.copyfileobj(stream, output, 1 << 20)
        try:
            with closing(
                sqlite3.connect(f"{database_path.as_uri()}?immutable=1", uri=True)
            ) as connection:
                yield _Database(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise CorruptFileError(f"the database cannot be read ({error!s:.100})") from None


def read_pd_layout(file: InputFile, cel_header: CelHeader | None, target: str | None) -> Chip:
    """Read the layout in a package's database, grouped as oligo's ``rma`` groups it."""
    name = file.name.partition(".sqlite")[0].removeprefix("pd.")
    with _open_database(file) as database:
        pm_columns = database.get_columns("pmfeature")
        if "allele" in pm_columns or database.get_columns("featureSet") & {
            "allele_a",
            "dbsnp_rs_id",
        }:
            raise create_chip_purpose_error(file.name, "genotyping (SNP)")
        if "position" in pm_columns:
            raise create_chip_purpose_error(file.name, "tiling")
        if database.get_columns("mps1pm"):
            raise InputError(
                f"{file.name} is a custom layout of oligo's generic type, which affybench does "
                "not read. Pass the cdf package of the same layout."
            )
        targets = [prefix for prefix in TARGETS if database.get_columns(f"{prefix}_mps")]
        has_names = "man_fsetid" in database.get_columns("featureSet")
        if not targets:
            probes = _read_probes(database, cel_header, with_background=True)
            reject_target(target, file.name)
            return group_probes(
                name, probes, database.read_membership("featureSet", "man_fsetid"), ""
            )
        target = target or "core"
        if target not in (*targets, "probeset"):
            raise InputError(
                TARGET_NOT_IN_LAYOUT(target=target, file=file.name, targets=[*targets, "probeset"])
            )
        probes = _read_probes(database, cel_header, with_background=False)
        if target != "probeset":
            # Only HTA-like chips name their probe sets. Their genes are named by cluster.
            names = ["transcript_cluster_id", "meta_fsetid"] if has_names else ["meta_fsetid"]
            membership = database.read_membership(f"{target}_mps", *names)
        elif has_names:
            membership = database.read_membership("featureSet", "man_fsetid")
        else:
            membership = GroupMembership.from_probe_sets(probes.probe_set_ids)
        return group_probes(name, probes, membership, target)


def _read_probes(
    database: _Database, cel_header: CelHeader | None, with_background: bool
) -> ProbeCells:
    fid, ids, x, y = database.read_integers("pmfeature", "fid", "fsetid", "x", "y")
    if not len(fid):
        raise CorruptFileError("it holds no probes")
    # fid = 1 + y × cols + x, which determines cols and validates every row of the table.
    bottom_probe = y.argmax()
    cols = int(
        (fid[bottom_probe] - 1 - x[bottom_probe]) // y[bottom_probe]
        if y[bottom_probe]
        else x.max() + 1
    )
    if cel_header and not y[bottom_probe]:
        cols = max(cols, cel_header.cols)
    check_grid(int(y[bottom_probe]) + 1, cols)
    is_invalid = (fid != y * cols + x + 1) | (x >= cols)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise CorruptFileError(
            f"probe {fid[index]} cannot be at ({x[index]}, {y[index]}) of {cols} columns"
        )
    pm, mm = fid - 1, np.full(len(fid), -1)
    if "fidpm" in database.get_columns("mmfeature"):
        mm_fid, partner_fid = database.read_integers("mmfeature", "fid", "fidpm")
        mm = look_up_values(partner_fid, mm_fid - 1, fid)
    elif "atom" in database.get_columns("mmfeature"):
        mm_fid, mm_ids, mm_atoms = database.read_integers("mmfeature", "fid", "fsetid", "atom")
        # A few mismatches among the controls are not used by any measure.
        if len(mm_fid) >= len(fid):
            (atoms,) = database.read_integers("pmfeature", "atom")
            mm = look_up_values(mm_ids << 32 | mm_atoms, mm_fid - 1, ids << 32 | atoms)
    if with_background and "fsetid" in database.get_columns("bgfeature"):
        background_fid, background_ids = database.read_integers("bgfeature", "fid", "fsetid")
        pm, ids = np.append(pm, background_fid - 1), np.append(ids, background_ids)
        mm = np.append(mm, np.full(len(background_fid), -1))
    if pm.min() < 0:
        raise CorruptFileError("it has a probe with fid 0")
    # The last rows of a chip may hold no probes.
    rows = max(int(max(pm.max(), mm.max())) // cols + 1, cel_header.rows if cel_header else 0)
    check_grid(rows, cols)
    return ProbeCells(rows, cols, ids, pm, mm)


def _is_built_from_pgf(file: InputFile) -> bool:
    """Return True for a whole-transcript package. Only a PGF gives its probe sets a type."""
    with _open_database(file) as database:
        return "type" in database.get_columns("featureSet") or bool(
            database.get_columns("core_mps")
        )


def read_pd_sequences(file: InputFile, database_file: InputFile) -> tuple[Ints, Bytes]:
    """Return cells and their sequences from 5' to 3', from a package's pmSequence.rda."""
    objects = read_r_objects(file)
    with translate_read_errors(file.name):
        try:
            columns = objects["pmSequence"]["listData"]
            cells = columns["fid"].data.astype(np.int64) - 1
            strings = columns["sequence"]
            pools = [pointer.data[1].data for pointer in strings["pool"]["xp_list"].data]
            group, start, width = (
                strings["ranges"][key].data for key in ("group", "start", "width")
            )
            offsets = np.cumsum([0, *map(len, pools)])[group - 1] + start - 1
            bases = _BASES[np.concatenate([*pools, np.zeros(PROBE_LENGTH, np.uint8)])]
            sequences = np.lib.stride_tricks.sliding_window_view(bases, PROBE_LENGTH)[offsets]
            is_known = (width == PROBE_LENGTH) & sequences.all(axis=1)
            cells, sequences = cells[is_known], sequences[is_known]
        except KeyError, IndexError, TypeError, ValueError, AttributeError:
            raise CorruptFileError("it holds no table of probes and their sequences") from None
    # A PGF lists bases from 3' to 5'. The probe tables of 3' chips list them from 5' to 3'.
    return cells, sequences[:, ::-1] if _is_built_from_pgf(database_file) else sequences
