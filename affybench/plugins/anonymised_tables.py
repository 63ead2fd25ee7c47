"""Probe-level tables for plug-in methods, under anonymised array names."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import csv

from affybench.model.chip import Arrays
from affybench.model.design import Replicates
from affybench.model.expression import Expression
from affybench.model.name_matching import escape_formula
from affybench.pipeline.runner import attach_sequences
from affybench.runtime.memory import require_memory
from affybench.runtime.outputs import OutputDirectory
from affybench.runtime.parallel import map_parallel


def anonymise_name(name: str) -> str:
    """Hash ``name`` alone, so that a matrix's columns can be identified without the arrays."""
    return "array_" + hashlib.sha256(name.encode()).hexdigest()[:10]


def restore_array_names(expression: Expression, names: Sequence[str]) -> Expression:
    real_names = {anonymise_name(name): name for name in names}
    return replace(
        expression, columns=tuple(real_names.get(name, name) for name in expression.columns)
    )


def build_probe_tables(
    arrays: Arrays, with_sequences: bool, replicates: Replicates | None
) -> dict[str, pd.DataFrame]:
    """Return the tables ``pm`` and ``probes`` and, if the data have them, ``mm`` and ``groups``.

    Columns are sorted by anonymised name, because a design's order follows the concentrations.
    """
    chip = (attach_sequences(arrays) if with_sequences else arrays).chip
    order = sorted(range(len(arrays.names)), key=lambda index: anonymise_name(arrays.names[index]))
    columns = [anonymise_name(arrays.names[index]) for index in order]
    cells = {"pm": chip.pm, "mm": chip.mm} if chip.has_mm else {"pm": chip.pm}
    require_memory(3 * 8 * len(order) * len(chip.pm) * len(cells), f"{len(order)} arrays' tables")
    planes = {plane: np.empty((len(order), len(chip.pm))) for plane in cells}

    def read_array(column: int) -> None:
        intensities = arrays.read(order[column])
        for plane, values in planes.items():
            values[column] = intensities[cells[plane]]

    map_parallel(read_array, range(len(order)), "Reading arrays")
    rows = pd.Index(chip.probe_sets, name="probe_set").repeat(np.diff(chip.offsets))
    tables = {plane: pd.DataFrame(values.T, rows, columns) for plane, values in planes.items()}
    probes: dict[str, Any] = {"x": chip.pm % chip.cols, "y": chip.pm // chip.cols}
    if with_sequences and chip.sequences is not None:
        probes["sequence"] = np.ascontiguousarray(chip.sequences).view("S25")[:, 0].astype(str)
    tables["probes"] = pd.DataFrame(probes, rows)
    if replicates is not None:
        codes = pd.factorize(replicates.group_of[order])[0]
        labels = [f"group_{code + 1}" for code in codes]
        tables["groups"] = pd.DataFrame({"group": labels}, pd.Index(columns, name="array"))
    return tables


def write_probe_tables(
    tables: dict[str, pd.DataFrame], directory: Path, for_spreadsheets: bool = False
) -> None:
    """Write each table as CSV. ``for_spreadsheets`` escapes row names such as ``=1+1``."""

    def write_table(name: str) -> None:
        table = tables[name]
        if for_spreadsheets:
            table = table.rename(index={row: escape_formula(row) for row in table.index.unique()})
        csv.write_csv(pa.Table.from_pandas(table.reset_index()), staged_paths[name])

    with OutputDirectory(directory).stage() as stage_file:
        staged_paths = {name: stage_file(f"{name}.csv") for name in tables}
        map_parallel(write_table, tables, "Writing tables")
