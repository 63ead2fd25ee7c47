"""Probe sequences, from the vendor's probe table or a probe package."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from affybench.formats.r.objects import convert_to_table, read_r_objects
from affybench.formats.streams import InputFile
from affybench.formats.tables.reader import read_cells
from affybench.model.chip import PROBE_LENGTH
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bytes, Ints

NOT_A_PROBE_TABLE = DiagnosticType(
    "not_a_probe_table",
    Severity.ERROR,
    "{file} is not a probe table with the columns Probe Set Name (or ID), Probe X, Probe Y and "
    "Probe Sequence.",
    "Pass such a table or a probe package as {@sequences}.",
)
INVALID_PROBE = DiagnosticType(
    "invalid_probe",
    Severity.ERROR,
    "{file}, probe {row} ({probe_set}): expected a cell's X and Y and a sequence of A, C, G and T.",
    "The file is corrupt. Download it again.",
)

_PROBE_SET_COLUMNS = ("setname", "setid", "transcriptclusterid")


@dataclass(frozen=True, eq=False)
class ProbeTable:
    x: Ints
    y: Ints
    # An integer code that is equal for the probes of one probe set.
    probe_set: Ints
    # Shape (probes, 25), upper-case ASCII. Zeros for a probe of another length.
    sequences: Bytes


def read_probe_table(path: Path) -> ProbeTable:
    return _parse_probes(read_cells(path, ["probe x"]), path.name)


def read_probe_package_data(file: InputFile) -> ProbeTable:
    """Read the table in a probe package's data file."""
    tables = (
        convert_to_table(value, file.name)
        for value in read_r_objects(file).values()
        if value.has_class("data.frame")
    )
    return _parse_probes(next(tables, pd.DataFrame()), file.name)


def _parse_probes(table: pd.DataFrame, file_name: str) -> ProbeTable:
    # The vendor writes "Probe X" and "Probe Sequence", and a package "x" and "sequence".
    columns = {
        re.sub("^probe|[^a-z]", "", str(name).lower()): cells for name, cells in table.items()
    }
    names = next((columns[key] for key in _PROBE_SET_COLUMNS if key in columns), None)
    if names is None or not columns.keys() >= {"x", "y", "sequence"}:
        raise InputError(NOT_A_PROBE_TABLE(file=file_name))
    x, y = (pd.to_numeric(columns[axis], errors="coerce").astype(float) for axis in "xy")
    sequences = columns["sequence"].fillna("").astype(str).str.strip().str.upper()
    is_valid = sequences.str.fullmatch("[ACGT]+").to_numpy(bool)
    for axis in (x, y):
        is_valid = is_valid & (axis.between(0, 1 << 30) & (axis % 1 == 0)).to_numpy()
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(INVALID_PROBE(file=file_name, row=row + 1, probe_set=names.iloc[row]))
    bases = np.array(
        sequences.where(sequences.str.len() == PROBE_LENGTH, "").tolist(), f"S{PROBE_LENGTH}"
    )
    return ProbeTable(
        np.asarray(x, np.int64),
        np.asarray(y, np.int64),
        pd.factorize(names)[0],
        bases.view(np.uint8).reshape(-1, PROBE_LENGTH),
    )
