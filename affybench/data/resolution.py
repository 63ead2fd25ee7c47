"""Resolve the user's data-set names, paths and options to data sets, and open their arrays."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

from affybench.data.arrays import open_arrays
from affybench.data.designs import create_replicate_design, warn_if_unreplicated
from affybench.model.arguments import to_list
from affybench.model.chip import Arrays
from affybench.model.dataset import Dataset
from affybench.model.design import Design, DesignKind, Replicates
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import (
    find_names,
    get_array_name,
    match_names,
    normalise_file_name,
)
from affybench.options.data import ArrayOptions, DataOptions
from affybench.options.declaration import create_missing_option_error, reject_unused_options
from affybench.options.types import ArrayItem, PathLike
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.paths import to_absolute_path

# These import pandas, which takes as long as RMA on 50 arrays.
lazy from affybench.data.dataset_registry import (
    find_series,
    is_accession,
    list_dataset_names,
    list_default_datasets,
    load_dataset,
)
lazy from affybench.data.design_sheets import read_design
lazy from affybench.data.geo_series import GeoSeries
lazy from affybench.formats.tables.reader import get_source_name
lazy from affybench.formats.tables.sample_sheets import list_candidate_array_names

ARRAYS_NOT_IN_DESIGN = DiagnosticType(
    "arrays_not_in_design",
    Severity.WARNING,
    "{subject} that the design does not list are omitted: {arrays:list}.",
)
SIMULATED_ARRAYS = DiagnosticType(
    "simulated_arrays", Severity.INFO, "The arrays of {dataset} are simulated."
)


@dataclass(frozen=True, eq=False)
class Study:
    """The arrays that a data set's design lists, in its order and under its names."""

    dataset: Dataset
    arrays: Arrays
    replicates: Replicates | None
    reopen: Callable[[], Arrays] | None
    """Opens a superset of ``arrays`` in any process. None if the user passed them open."""


@dataclass(frozen=True)
class _FileOpener:
    """Opens the user's files once in each process."""

    paths: tuple[Path, ...]
    options: ArrayOptions

    def __call__(self) -> Arrays:
        return self._arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return _FileOpener, (self.paths, self.options)

    @cached_property
    def _arrays(self) -> Arrays:
        return open_arrays(self.paths, **asdict(self.options))


def resolve_datasets(
    names: Iterable[ArrayItem], options: DataOptions, *, has_matrices: bool = False
) -> list[Dataset]:
    """Return the data sets ``names``, or else that of ``options.arrays``, or else none.

    An option that could have no effect raises ``InputError``. With ``has_matrices``, finished
    matrices are to be scored, which may need no arrays.
    """
    items = tuple(dict.fromkeys(names))
    sources = [item for item in items if not isinstance(item, Arrays)]
    if len(sources) < len(items):
        options, sources = replace(options, arrays=(*options.arrays, *items)), []
    has_design = options.design.design is not None
    if not has_design:
        # A GEO series includes a sheet, whose columns can define the groups.
        unused = options.design.find_set_options("fold_changes", *["group"] * (not sources))
        reject_unused_options(unused, f"without {format_option('design')}.")
    if len(sources) > 1:
        unused = ["arrays"] * bool(options.arrays) + ["design"] * has_design
        unused += options.reading.find_set_options("layout", "chip", "exclude")
        reject_unused_options(unused, "for several data sets. Pass one at a time.")
    datasets = [_load_named_dataset(name, options, has_matrices) for name in sources]
    if len({dataset.name for dataset in datasets}) < len(datasets):
        raise InputError("two of the data sets have the same name. Rename one of the files.")
    if datasets:
        return datasets
    if options.arrays:
        return [_load_user_dataset(options)]
    applicable = {"exclude": has_design, "allow_identical": has_matrices}
    unused = [name for name in options.reading.find_set_options() if not applicable.get(name)]
    reject_unused_options(unused, f"without {format_option('arrays')}.")
    return []


def load_default_datasets(options: DataOptions) -> list[Dataset]:
    """Return the simulated data sets: spike-ins first, and then by decreasing size."""
    quick, seed, kinds = options.simulation.quick, options.simulation.seed, get_args(DesignKind)
    return sorted(
        (load_dataset(name, quick=quick, seed=seed) for name in list_default_datasets()),
        key=lambda dataset: (kinds.index(dataset.design.kind), -len(dataset.design.arrays)),
    )


def require_simulation(datasets: Iterable[Dataset], option_names: Iterable[str]) -> None:
    """Reject the options ``option_names`` unless the simulator generates one of ``datasets``."""
    if not any(dataset.identity for dataset in datasets):
        reject_unused_options(option_names, "for data that are not simulated.")


def open_study(options: DataOptions, dataset_name: PathLike | None = None) -> Study:
    """Open the data set ``dataset_name``, or else ``options.arrays``, which may also name one."""
    if dataset_name is None and not options.arrays:
        raise InputError("pass at least one CEL file, directory or archive, or else a data set.")
    match options.arrays:
        case [str() | Path() as item] if dataset_name is None and _is_dataset_name(item):
            dataset_name, options = item, replace(options, arrays=())
    dataset, *others = resolve_datasets(to_list(dataset_name), options)
    if others:
        raise InputError(f"pass one data set, not {1 + len(others)}.")
    require_simulation([dataset], options.simulation.find_set_options())
    if dataset.simulated:
        emit_diagnostic(SIMULATED_ARRAYS(dataset=dataset.name))
    design, all_arrays = dataset.design, dataset.open()
    for note in (*dataset.notes, *diagnose_unused_arrays(all_arrays.names, design, "Arrays")):
        emit_diagnostic(note)
    has_groups = options.design.find_set_options() or len(set(design.groups)) < len(design.groups)
    return Study(
        dataset,
        select_design_arrays(dataset, all_arrays),
        design.get_replicates() if has_groups else None,
        None if any(isinstance(item, Arrays) for item in options.arrays) else dataset.open,
    )


def select_design_arrays(dataset: Dataset, all_arrays: Arrays) -> Arrays:
    """Return the arrays that the design of ``dataset`` lists, in its order and under its names."""
    names, source = dataset.design.arrays, f"the data for {dataset.name}"
    return all_arrays.take(match_names(names, all_arrays.names, "array", source), names)


def diagnose_unused_arrays(names: Sequence[str], design: Design, subject: str) -> list[Diagnostic]:
    """Return a note on the arrays in ``names`` that the design does not list, if there are any."""
    listed = set(find_names(design.arrays, names, subject).values())
    unlisted = [name for index, name in enumerate(names) if index not in listed]
    return [ARRAYS_NOT_IN_DESIGN(subject=subject, arrays=unlisted)] if unlisted else []


def load_sheet_dataset(
    options: DataOptions,
    probe_sets: Sequence[str],
    array_names: Sequence[str],
    name: str | None = None,
) -> Dataset:
    """Return the data set that the design sheet describes. It cannot open any arrays."""
    sheet, exclude = options.design.design, options.reading.exclude
    assert sheet is not None
    if not options.arrays:
        match_names(exclude, list_candidate_array_names(sheet), "excluded array", "the sheet")
    design, notes = read_design(
        sheet,
        probe_sets,
        fold_changes=options.design.fold_changes,
        exclude=exclude,
        group=options.design.group,
        arrays=array_names,
        # Split-half agreement ranks methods on arrays that have no replicates.
        requires_groups=not options.arrays,
    )
    warn_if_unreplicated(design, get_source_name(sheet))
    name = name or get_source_stem(sheet, "design")
    return _record_options(Dataset(name, name, design, _raise_no_arrays, notes=notes), options)


def get_source_stem(source: object, default: str) -> str:
    """Return the name of the file ``source`` without its suffixes, or ``default`` for a table."""
    if not isinstance(source, str | Path):
        return default
    return normalise_file_name(Path(re.sub(r"(?i)\.(gz|bz2|xz)$", "", str(source))).stem)


def _is_dataset_name(item: PathLike) -> bool:
    """A file or directory of the same name takes precedence, unless it is a data-set file."""
    text = os.fspath(item)
    if text.casefold().endswith(".toml"):
        return True
    # Unlike pathlib, os.path accepts any text.
    if os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111
        return False
    if text.casefold() in list_dataset_names() or is_accession(text):
        return True
    if text.replace("-", "").isalnum():
        raise create_unknown_name_error("file, directory or data set", text, list_dataset_names())
    return False


def _load_named_dataset(name: PathLike, options: DataOptions, has_matrices: bool) -> Dataset:
    reading, has_design = options.reading, options.design.design is not None
    needs_arrays = has_design or not has_matrices
    if series := find_series(name, needs_arrays=needs_arrays):
        reject_unused_options(["arrays"] * bool(options.arrays), f"with {series.name}.")
        dataset = _load_series_dataset(series, options, needs_arrays)
        return replace(dataset, name=series.name, title=series.title)
    if has_design:
        raise InputError(
            f"the data set {name} includes a design. Remove it or {format_option('design')}."
        )
    reject_unused_options(
        options.design.find_set_options(), f"with {name}, which defines its groups."
    )
    if reading.exclude:
        raise InputError(
            f"the scores of the data set {name} require all its arrays. To use "
            f"{format_option('exclude')}, replace it with a sheet in {format_option('design')}."
        )
    paths = [item for item in options.arrays if not isinstance(item, Arrays)]
    if len(paths) < len(options.arrays):
        raise InputError(f"with the data set {name}, pass the arrays' paths, not open arrays.")
    dataset = load_dataset(
        name,
        quick=options.simulation.quick,
        seed=options.simulation.seed,
        layout=reading.layout,
        sequences=reading.sequences,
        arrays=paths,
    )
    if dataset.identity:
        unused = reading.find_set_options(
            "target", "chip", *["allow_identical"] * (not has_matrices)
        )
        reject_unused_options(unused, f"with {dataset.name}, which is simulated.")
        return dataset
    settings: dict[str, Any] = {
        "target": reading.target,
        "chip": reading.chip,
        "allow_identical": reading.allow_identical,
    }
    return _record_options(replace(dataset, open=partial(dataset.open, **settings)), options)


def _load_series_dataset(series: GeoSeries, options: DataOptions, needs_arrays: bool) -> Dataset:
    """Without ``needs_arrays``, CEL files are downloaded only if a measure opens them."""
    exclude, design = options.reading.exclude, options.design
    # A misspelt column is rejected before gigabytes are downloaded.
    columns = series.find_columns(design.group) if design.design is None else []
    directory = series.fetch_cel_directory(exclude) if needs_arrays else None
    files = series.cel_cache.list_files() if directory else series.list_annotated_files()
    if columns:
        design = replace(design, design=series.create_sheet(files, exclude)[columns])
    else:
        series.warn_of_repeated_scans(files, exclude)
    if directory:
        return _load_user_dataset(replace(options, arrays=(directory,), design=design))
    names = list(map(get_array_name, files))
    excluded = match_names(exclude, names, "excluded array", series.name)
    names = [name for index, name in enumerate(names) if index not in excluded]
    opener = partial(_open_series_arrays, series.name, options.reading)
    if columns:
        return replace(load_sheet_dataset(replace(options, design=design), (), names), open=opener)
    dataset = Dataset(series.name, series.title, create_replicate_design(names, names), opener)
    return _record_options(dataset, options)


def _open_series_arrays(accession: str, reading: ArrayOptions) -> Arrays:
    (dataset,) = resolve_datasets([accession], DataOptions(reading=reading))
    return dataset.open()


def _load_user_dataset(options: DataOptions) -> Dataset:
    reading = options.reading
    opener: Callable[[], Arrays]
    paths = tuple(to_absolute_path(item) for item in options.arrays if not isinstance(item, Arrays))
    match options.arrays:
        case [Arrays() as arrays]:
            reject_unused_options(reading.find_set_options(), "for arrays that are already open.")
            name, opener = "arrays", lambda: arrays
        case items if len(paths) < len(items):
            raise InputError("open arrays cannot be combined with other arrays or data sets.")
        case _:
            directory = paths[0] if len(paths) == 1 else paths[0].parent
            name = normalise_file_name(directory.resolve().name).partition(".")[0] or "arrays"
            # A worker has another working directory.
            layout, sequences = (
                path and to_absolute_path(path) for path in (reading.layout, reading.sequences)
            )
            opener = _FileOpener(paths, replace(reading, layout=layout, sequences=sequences))
    arrays = opener()
    if options.design.design is None:
        design = create_replicate_design(arrays.names, arrays.names)
        return _record_options(Dataset(name, name, design, opener), options)
    dataset = load_sheet_dataset(options, arrays.chip.probe_sets, arrays.names, name)
    return replace(dataset, open=opener)


def _record_options(dataset: Dataset, options: DataOptions) -> Dataset:
    """Add the exclusions and the layout's name, which the results report."""
    reading = options.reading
    layout = normalise_file_name(Path(reading.layout).name) if reading.layout else ""
    return replace(
        dataset, excluded=tuple(map(normalise_file_name, reading.exclude)), layout=layout
    )


def _raise_no_arrays() -> Arrays:
    raise create_missing_option_error("arrays", "is required to compute a measure.")
