"""Data sets by name: the TOML files of ``datasets/``, a user's file, or a GEO series."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from affybench.data import designs
from affybench.data.dataset_files import (
    DatasetFile,
    LatinSquareTable,
    SourceTable,
    SubsetTable,
    read_dataset_file,
)
from affybench.data.design_sheets import read_design
from affybench.formats.tables.sample_sheets import SampleSheet
from affybench.model.arguments import to_list
from affybench.model.chip import Arrays
from affybench.model.dataset import Dataset
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import find_names, match_names, normalise_file_name
from affybench.options.types import PathLike
from affybench.runtime.paths import get_catalogue_directory
lazy from affybench.data.arrays import open_source
lazy from affybench.data.geo_series import GeoSeries, load_series
lazy from affybench.data.simulator.dataset import create_simulated_dataset

OPTION_UNUSED_BY_SIMULATOR = DiagnosticType(
    "option_unused_by_simulator", Severity.ERROR, "{dataset} is simulated, so it takes no {option}."
)
FILE_NOT_FOUND = DiagnosticType(
    "dataset_file_not_found", Severity.ERROR, "{file}: there is no such data-set file."
)
NOT_A_SERIES = DiagnosticType(
    "not_a_series_accession",
    Severity.ERROR,
    "{name} is not a GEO series.",
    "Specify an accession that starts with GSE.",
)
REFERENCE_WITHOUT_SHEET = DiagnosticType(
    "referenced_dataset_without_sheet",
    Severity.ERROR,
    '{file}: the data set "{name}" has no "sheet" key.',
    "Refer to a data set that has one.",
)
UNEXPECTED_CONTROLS = DiagnosticType(
    "unexpected_controls",
    Severity.ERROR,
    "{file}: [controls] is for a dilution whose sheet lists no controls.",
)
EXCLUDED_SPIKES = DiagnosticType(
    "excluded_spikes", Severity.ERROR, "{file}: {names:list} cannot be both a spike and excluded."
)
INVALID_SUBSET = DiagnosticType(
    "invalid_subset",
    Severity.ERROR,
    "{file}: [subset] names {experiments:list}.",
    "It must name two or more experiments of a Latin square.",
)

_ACCESSION = re.compile(r"(GSE\d+)(?:[-_:](GPL\d+))?")


def _list_built_in_files() -> dict[str, Path]:
    files = get_catalogue_directory("datasets").glob("*.toml")
    return dict(sorted((file.stem, file) for file in files if file.stem != "packages"))


def list_dataset_names() -> list[str]:
    return list(_list_built_in_files())


def list_default_datasets() -> list[str]:
    """Return the names of the data sets of a run that specifies none."""
    files = _list_built_in_files()
    return [name for name, file in files.items() if read_dataset_file(file).default]


def is_accession(name: object) -> bool:
    """Return whether ``name`` is a GEO series, such as GSE33146 or GSE4922-GPL96, and no file."""
    return bool(_ACCESSION.fullmatch(str(name).upper())) and not Path(str(name)).is_file()


def find_series(name: object, *, needs_arrays: bool = True) -> GeoSeries | None:
    """Load the GEO series ``name``. Return None if ``name`` is not an accession."""
    matched = _ACCESSION.fullmatch(str(name).upper())
    if not matched or not is_accession(name):
        return None
    return load_series(matched[1], matched[2], needs_arrays=needs_arrays)


def identify_datasets(
    array_names: Sequence[str], format_name: Callable[[str], str] = str
) -> list[str]:
    """Return the built-in data sets whose arrays best match ``array_names``, real ones first.

    A partial match counts, so that a matrix which lacks an array is reported instead of being
    scored on a subset. ``format_name`` maps a data set's array to its expected name.
    """
    jaccard_indices = {}
    for dataset in sorted(map(load_dataset, list_dataset_names()), key=attrgetter("simulated")):
        arrays = [format_name(name) for name in dataset.design.arrays]
        match_count = len(find_names(arrays, array_names, "the matrix"))
        jaccard_indices[dataset.name] = match_count / (len(arrays) + len(array_names) - match_count)
    threshold = max(*jaccard_indices.values(), 0.5)
    return [name for name, index in jaccard_indices.items() if index == threshold]


def load_dataset(
    name_or_file: PathLike,
    *,
    quick: bool = False,
    seed: int = 0,
    arrays: PathLike | Sequence[PathLike] | None = None,
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
) -> Dataset:
    """Describe a data set without reading its arrays.

    ``arrays``, ``layout`` and ``sequences`` override those of its ``[source]`` table.
    """
    overrides = _resolve_paths(Path(), arrays, layout, sequences)
    if series := find_series(name_or_file):
        source = structs.replace(SourceTable(arrays=str(series.fetch_cel_directory())), **overrides)
        names = list(series.annotation.index)
        design = designs.create_replicate_design(names, names)
        return Dataset(series.name, series.title, design, partial(_open_arrays, source))
    file = _find_dataset_file(name_or_file, Path())
    content = read_dataset_file(file)
    name = normalise_file_name(file.resolve().parent.name if file.stem == "dataset" else file.stem)
    title = name if content.title is None else content.title
    if content.simulator is not None:
        if overrides:
            option = format_option(next(iter(overrides)))
            raise InputError(OPTION_UNUSED_BY_SIMULATOR(dataset=name, option=option))
        study = None if content.design_of is None else _build_design(content, file)[0]
        return create_simulated_dataset(
            name, title, content.simulator, study, quick=quick, seed=seed
        )
    design, notes = _build_design(content, file)
    source = content.source
    paths = _resolve_paths(file.parent, source.arrays, source.layout, source.sequences)
    return Dataset(
        name,
        title,
        design,
        partial(_open_arrays, structs.replace(source, **paths | overrides), design=design),
        simulated=content.simulated,
        published=content.published,
        published_sources=content.published_sources,
        notes=notes,
        probe_sets=content.probe_sets,
    )


def _open_arrays(source: SourceTable, **options: Any) -> Arrays:
    """Defer the import of the array readers until a data set is opened."""
    return open_source(source, **options)


def _find_dataset_file(name_or_file: PathLike, directory: Path) -> Path:
    built_in_files, file = _list_built_in_files(), directory / Path(name_or_file).expanduser()
    if str(name_or_file).casefold() in built_in_files:
        return built_in_files[str(name_or_file).casefold()]
    if file.is_file():
        return file
    if file.suffix.lower() == ".toml":
        raise InputError(FILE_NOT_FOUND(file=file))
    if re.fullmatch(r"(?i)(GSM|GDS|GPL)\d+|E-[A-Z]{4}-\d+", str(name_or_file)):
        raise InputError(NOT_A_SERIES(name=name_or_file))
    raise create_unknown_name_error("data set", str(name_or_file), built_in_files)


def _resolve_paths(
    directory: Path,
    arrays: PathLike | Sequence[PathLike] | None,
    layout: PathLike | None,
    sequences: PathLike | None,
) -> dict[str, object]:
    """Return the paths that are set, made absolute, as fields of a ``SourceTable``."""

    def resolve_path(path: PathLike) -> str:
        return str((directory / Path(path).expanduser()).absolute())

    paths = {
        "arrays": arrays and list(map(resolve_path, to_list(arrays))),
        "layout": layout and resolve_path(layout),
        "sequences": sequences and resolve_path(sequences),
    }
    return {key: value for key, value in paths.items() if value}


def _read_referenced_file(name: str, file: Path) -> tuple[DatasetFile, Path]:
    """Read the data set that ``file`` refers to. It must have a sheet, which prevents cycles."""
    referenced_file = _find_dataset_file(name, file.parent)
    content = read_dataset_file(referenced_file)
    if content.sheet is None:
        raise InputError(REFERENCE_WITHOUT_SHEET(file=file, name=name))
    return content, referenced_file


def _build_design(content: DatasetFile, file: Path) -> tuple[Design, tuple[Diagnostic, ...]]:
    """Return the design, and the notes about its sheet."""
    notes: tuple[Diagnostic, ...] = ()
    if content.subset is not None:
        design = _build_subset_design(content.subset, file)
    elif content.design_of is not None:
        design = _build_design(*_read_referenced_file(content.design_of, file))[0]
    elif content.latin_square is not None:
        design = _build_latin_square_design(content.latin_square, content, file)
    else:
        design, notes = read_design(
            _get_sheet_path(content, file),
            None,
            fold_changes=file.parent / content.fold_changes if content.fold_changes else None,
            group=content.group,
            ignore=content.ignore,
        )
        designs.warn_if_unreplicated(design, file)
    if content.controls:
        if design.kind != "dilution" or design.spikes:
            raise InputError(UNEXPECTED_CONTROLS(file=file))
        design = designs.create_dilution_design(
            design.arrays, design.tissues, design.amounts, content.controls, design.blocks
        )
    excluded = sorted({*design.excluded, *content.excluded})
    if excluded_spikes := [name for name in design.spikes if name in excluded]:
        raise InputError(EXCLUDED_SPIKES(file=file, names=excluded_spikes))
    return replace(design, excluded=tuple(excluded)), notes


def _get_sheet_path(content: DatasetFile, file: Path) -> Path:
    assert content.sheet is not None  # read_dataset_file checks the key combinations.
    return file.parent / content.sheet


class _SquareRow(NamedTuple):
    array: str
    block: str
    experiment: str


def _read_square_rows(square: LatinSquareTable, sheet_path: Path) -> list[_SquareRow]:
    """Return the rows of the sheet, sorted by block and then in the order of ``square``."""
    sheet = SampleSheet(sheet_path)
    order = [name for names in square.experiments for name in names]
    experiments = sheet.read_labels("experiment")
    if not experiments or not set(experiments) <= set(order):
        raise InputError(
            f'{sheet_path} requires an "experiment" column with values among '
            f"{format_name_list(order)}."
        )
    blocks = sheet.read_labels("block") or [""] * len(experiments)
    rows = map(_SquareRow, sheet.arrays, blocks, experiments, strict=True)
    return sorted(rows, key=lambda row: (row.block, order.index(row.experiment)))


def _build_latin_square_design(
    square: LatinSquareTable, content: DatasetFile, file: Path
) -> Design:
    rows = _read_square_rows(square, _get_sheet_path(content, file))
    arrays, blocks, experiments = zip(*rows, strict=True)
    starts = {name: start for start, names in enumerate(square.spikes) for name in names}
    shifts = {name: shift for shift, names in enumerate(square.experiments) for name in names}
    levels = square.levels
    concentrations = [
        [levels[(start + shifts[experiment]) % len(levels)] for start in starts.values()]
        for experiment in experiments
    ]
    design = designs.spike_in_design(
        arrays, list(starts), concentrations, blocks if any(blocks) else (), experiments
    )
    if (selection := content.selection) is None:
        return design
    for comparison in selection.comparisons:
        if len(comparison) != 2 or not set(comparison) <= set(experiments):
            raise InputError(f"{file}: the comparison {comparison} must name two experiments.")
    return designs.apply_selection(
        design,
        experiments,
        comparisons=[(first, second) for first, second in selection.comparisons],
        unpaired=match_names(selection.unpaired, arrays, "array", file),
        not_twofold=match_names(selection.not_twofold, arrays, "array", file),
        core=match_names(selection.core, arrays, "array", file),
    )


def _build_subset_design(subset: SubsetTable, file: Path) -> Design:
    """Build the design of some experiments of a Latin square, with no blocks or selection."""
    content, referenced_file = _read_referenced_file(subset.of, file)
    full_design = _build_design(content, referenced_file)[0]
    square = content.latin_square
    rows = _read_square_rows(square, _get_sheet_path(content, referenced_file)) if square else []
    experiments = {array: name for array, _, name in rows if name in subset.experiments}
    if not len(set(experiments.values())) == len(subset.experiments) > 1:
        raise InputError(INVALID_SUBSET(file=file, experiments=subset.experiments))
    arrays = sorted(experiments)
    design = designs.spike_in_design(
        arrays,
        full_design.spikes,
        full_design.concentrations[[full_design.arrays.index(array) for array in arrays]],
        experiments=[experiments[array] for array in arrays],
    )
    return replace(design, excluded=full_design.excluded)
