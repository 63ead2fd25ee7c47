"""Write a simulation as CEL files with their layout, design sheet and data-set file."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
lazy from filelock import FileLock, Timeout

from affybench.data.simulator.dataset import Simulation
from affybench.formats import writers
from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.runtime.parallel import map_parallel

INSUFFICIENT_DISK_SPACE = DiagnosticType(
    "simulation_exceeds_disk_space",
    Severity.ERROR,
    "{directory}: these arrays need about {required_gb:.1f} GB, and {free_gb:.1f} GB is free.",
    "Reduce {@arrays} or {@probe_sets}, or choose another disk.",
)

OutputFormat = Literal["text", "binary"]

DATASET_FILE_NAME, _SHEET_FILE_NAME, _FOLD_CHANGES_FILE_NAME = (
    "dataset.toml",
    "design.csv",
    "fold_changes.csv",
)
_LAYOUT_FILE_NAME, _SEQUENCES_FILE_NAME = "chip.CDF", "probes.tsv"
# For each format: the writer's name for it, the file suffix, and the maximum bytes per cell.
_FORMATS: dict[OutputFormat, tuple[writers.CelFormat, str, int]] = {
    "text": ("text", ".CEL.gz", 7),
    "binary": ("xda", ".CEL", 10),
}

DIRECTORY_LOCKED = DiagnosticType(
    "simulation_directory_locked",
    Severity.ERROR,
    "another simulation is being written to {directory}.",
    "Wait for it to finish.",
)
DIRECTORY_NOT_EMPTY = DiagnosticType(
    "simulation_directory_not_empty",
    Severity.ERROR,
    "{directory} already contains {files:list3}.",
    "Set {@out} to a new or empty directory.",
)

_STAGING_NAME = ".unfinished-simulation"


def write_simulation(
    simulation: Simulation,
    title: str,
    directory: Path,
    array_count: int | None,
    format: OutputFormat,
) -> pd.DataFrame:
    """Write ``array_count`` arrays, or as many as the design has, and return the design sheet."""
    design = simulation.build_design()
    design = _resize_design(design, array_count or len(design.arrays))
    cel_format, suffix, cell_bytes = _FORMATS[format]
    sheet = _create_sheet(design)
    texts = {
        _SHEET_FILE_NAME: sheet.to_csv(lineterminator="\n"),
        DATASET_FILE_NAME: _format_dataset_file(title, design, simulation.get_identity()),
    }
    if design.fold_changes:
        texts[_FOLD_CHANGES_FILE_NAME] = _format_fold_changes(design)
    arrays = simulation.simulate_design(design)
    with _stage_directory(directory, last_name=DATASET_FILE_NAME) as staging_directory:
        _check_disk_space(directory, len(arrays.names) * arrays.chip.cells * cell_bytes)

        def write_array(index: int) -> None:
            path = staging_directory / f"{arrays.names[index]}{suffix}"
            writers.write_cel(path, arrays.chip, arrays.read(index), cel_format)

        map_parallel(write_array, range(len(arrays.names)), "Writing arrays")
        writers.write_cdf(staging_directory / _LAYOUT_FILE_NAME, arrays.chip)
        writers.write_probe_table(staging_directory / _SEQUENCES_FILE_NAME, arrays.chip)
        for name, text in texts.items():
            (staging_directory / name).write_bytes(text.encode())
    return sheet


def _check_disk_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            INSUFFICIENT_DISK_SPACE(
                directory=directory, required_gb=required_bytes / 1e9, free_gb=free_bytes / 1e9
            )
        )


def _resize_design(design: Design, array_count: int) -> Design:
    """Truncate ``design`` to ``array_count`` arrays, or repeat it on new wafers."""
    repeat_numbers, rows = np.divmod(np.arange(array_count), len(design.arrays))

    def add_repeat_suffixes(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            f"{names[row]}-{number + 1}" if number else names[row]
            for number, row in zip(repeat_numbers, rows, strict=True)
        )

    def expand_indices(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.isin(rows, indices)).tolist())

    return replace(
        design,
        arrays=add_repeat_suffixes(design.arrays),
        blocks=add_repeat_suffixes(design.blocks or ("wafer",) * len(design.arrays)),
        groups=tuple(design.groups[row] for row in rows),
        tissues=design.tissues and tuple(design.tissues[row] for row in rows),
        amounts=design.amounts and tuple(design.amounts[row] for row in rows),
        concentrations=design.concentrations[rows] if design.spikes else design.concentrations,
        comparisons=tuple(
            (expand_indices(first), expand_indices(second)) for first, second in design.comparisons
        ),
    )


def _create_sheet(design: Design) -> pd.DataFrame:
    columns: dict[str, object] = {"block": design.blocks, "group": design.groups}
    # A dilution that is truncated to one amount is a design of replicates.
    if len(set(design.amounts)) > 1:
        columns |= {"tissue": design.tissues, "amount": design.amounts}
    columns |= zip(design.spikes, design.concentrations.T, strict=True)
    return pd.DataFrame(columns, index=pd.Index(design.arrays, name="array"))


def _format_fold_changes(design: Design) -> str:
    control, other = (design.groups[side[0]] for side in design.comparisons[0])
    ratios = pd.Series(design.fold_changes, name=f"{other}/{control}")
    return ratios.to_csv(index_label="probe_set", lineterminator="\n")


def _format_dataset_file(title: str, design: Design, identity: dict[str, str]) -> str:
    settings: dict[str, object] = {
        "format": 1,
        "title": title,
        "simulated": True,
        "sheet": _SHEET_FILE_NAME,
    }
    if design.fold_changes:
        settings["fold_changes"] = _FOLD_CHANGES_FILE_NAME
    if design.excluded:
        settings["excluded"] = design.excluded
    source = {"arrays": ".", "layout": _LAYOUT_FILE_NAME, "sequences": _SEQUENCES_FILE_NAME}

    def format_table(table: dict[str, object] | dict[str, str], prefix: str = "") -> str:
        # These values have the same syntax in JSON and TOML.
        return "".join(
            f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in table.items()
        )

    tables = f"{format_table(settings)}\n[source]\n{format_table(source)}"
    return f"{tables}\n# Made with:\n{format_table(identity, '# ')}"


@contextmanager
def _stage_directory(directory: Path, last_name: str) -> Iterator[Path]:
    """Yield a hidden directory, whose files move into ``directory`` if the block succeeds.

    The file ``last_name`` is moved last. ``directory`` must be empty apart from the files of an
    interrupted call, which are deleted: otherwise two simulations could be mixed.
    """
    staging_directory = directory / _STAGING_NAME
    files, journal = staging_directory / "files", staging_directory / "moving"
    if directory.exists():
        _list_interrupted_files(directory, journal)
    staging_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(staging_directory / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(DIRECTORY_LOCKED(directory=directory)) from None
    try:
        with lock:
            for path in _list_interrupted_files(directory, journal):
                path.unlink()
            journal.unlink(missing_ok=True)
            shutil.rmtree(files, ignore_errors=True)
            files.mkdir()
            yield files
            names = sorted(
                (path.name for path in files.iterdir()), key=lambda name: name == last_name
            )
            journal.write_text("/".join(names), encoding="utf-8")
            for name in names:
                (files / name).rename(directory / name)
            journal.unlink()
    finally:
        if not journal.exists():
            shutil.rmtree(staging_directory, ignore_errors=True)


def _list_interrupted_files(directory: Path, journal: Path) -> list[Path]:
    """Return the files that an interrupted call had moved. Raise ``InputError`` for others."""
    moved = journal.read_text(encoding="utf-8").split("/") if journal.is_file() else []
    present = [
        path for path in directory.iterdir() if path.name != _STAGING_NAME or path.is_symlink()
    ]
    unexpected = sorted(path.name for path in present if path.name not in moved)
    if unexpected:
        raise InputError(DIRECTORY_NOT_EMPTY(directory=directory, files=unexpected))
    return present
