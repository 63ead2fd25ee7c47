"""``fetch`` and ``simulate``: put the files of a data set on disk."""

from pathlib import Path

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.options.benchmark import ExecutionOptions
from affybench.options.data import SimulationOptions
from affybench.options.declaration import Option, reject_unused_options, validate_range
from affybench.options.types import PathLike, Paths
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputDirectory
lazy from affybench.api.execution import use_execution_options
lazy from affybench.data.arrays import open_arrays
lazy from affybench.data.dataset_registry import (
    find_series,
    is_accession,
    list_dataset_names,
    list_default_datasets,
    load_dataset,
)
lazy from affybench.data.geo_series import GeoSeries, save_sample_sheet
lazy from affybench.data.layouts import fetch_chip
lazy from affybench.data.packages import find_known_chip, list_chip_names
lazy from affybench.data.simulator.chip import PROBE_SET_RANGE
lazy from affybench.data.simulator.dataset import Simulation
lazy from affybench.data.simulator.dataset_writer import OutputFormat, write_simulation
lazy from affybench.model.chip import Arrays

SERIES_UNUSABLE = DiagnosticType(
    "series_unusable",
    Severity.WARNING,
    "{series} is downloaded, but cannot be used as it is: {cause}",
)
NO_DOWNLOAD_NEEDED = DiagnosticType(
    "no_download_needed", Severity.INFO, "{dataset} is simulated, and needs no download."
)
NOT_A_SIMULATION = DiagnosticType(
    "not_a_simulation",
    Severity.ERROR,
    "{dataset} does not come from the simulator.",
    "Choose one of {simulations:list}, or a data-set file with a [simulator] table.",
)

_FETCH_COLUMNS = ["chip", "arrays", "probe_sets", "folder", "sheet"]


@declare_verb(
    names=Option(
        "Data sets (hgu95a), GEO accessions (GSE33146, GSE4922-GPL96) or chips (HG-U133A). Each "
        "comes with its layout and any probe sequences.",
        "NAME",
        is_repeatable=True,
    )
)
def fetch(names: Paths) -> pd.DataFrame:
    """Download data sets, GEO series or chips into the cache, to work offline later.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row for each, with its ``chip`` and its numbers of ``arrays`` and ``probe_sets``. For a
        GEO series, ``folder`` holds its CEL files and ``sheet`` its samples' annotation: a CSV
        file in the working directory, which is never overwritten.

    Examples
    --------
    A simulated data set needs no download, and so gets no row.

    >>> len(affybench.fetch("sim-hgu95a"))
    0
    """
    requested, datasets = list(map(str, to_list(names))), list_dataset_names()
    if not requested:
        raise InputError("name a data set, a GEO series or a chip to fetch.")
    for name in requested:
        is_dataset = name.casefold() in datasets or is_accession(name) or Path(name).is_file()
        if not (is_dataset or find_known_chip(name)):
            raise create_unknown_name_error(
                "data set or chip", name, [*datasets, *list_chip_names()]
            )
    rows = {}
    for name in requested:
        # "hgu95a" is a data set; its chip is "HG_U95A".
        if name.casefold() not in datasets and (chip := find_known_chip(name)):
            rows[name] = [chip.name, 0, len(fetch_chip(chip).probe_sets), "", ""]
        elif series := find_series(name):
            rows[name] = _fetch_series(series)
        elif (dataset := load_dataset(name)).simulated:
            emit_diagnostic(NO_DOWNLOAD_NEEDED(dataset=name))
        else:
            rows[name] = [*_fetch_sequences(dataset.open()), "", ""]
    table = pd.DataFrame.from_dict(rows, "index", columns=_FETCH_COLUMNS)
    return table if table["folder"].any() else table.drop(columns=["folder", "sheet"])


@declare_verb(
    SimulationOptions,
    ExecutionOptions,
    dataset=Option(
        "A simulated data set such as sim-hgu95a, or a data-set file with a [simulator] table.",
        "DATASET",
    ),
    out=Option("A new or empty directory.", "DIR"),
    arrays=Option(
        "Truncate the design, or repeat it on new wafers, to give this many arrays.",
        "N",
        value_type=int,
        minimum=2,
        maximum=100_000,
    ),
    probe_sets=Option("The size of the chip. Default: that of the data set.", "N", value_type=int),
    format=Option("Gzipped text, or binary (XDA) CEL files.", choices=("text", "binary")),
)
def simulate(
    dataset: PathLike,
    out: PathLike,
    *,
    arrays: int | None = None,
    probe_sets: int | None = None,
    format: OutputFormat = "text",
    quick: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Write a simulated data set as CEL files, with its CDF, probe table and design sheet.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        The design sheet, with a row per array.

    Examples
    --------
    >>> sheet = affybench.simulate("sim-dense", "simulated-study", arrays=4, probe_sets=100)
    >>> list(sheet["group"])
    ['control', 'treated', 'control', 'treated']
    """
    options = SimulationOptions(quick=quick, seed=seed)
    validate_range("probe_sets", probe_sets, *PROBE_SET_RANGE)
    if probe_sets:
        reject_unused_options(
            options.find_set_options("quick"), f"with {format_option('probe_sets')}."
        )
    source = load_dataset(dataset, quick=options.quick, seed=options.seed)
    if not isinstance(source.open, Simulation):
        raise InputError(NOT_A_SIMULATION(dataset=source.name, simulations=list_default_datasets()))
    simulation = source.open.resize_chip(probe_sets) if probe_sets else source.open
    output = OutputDirectory.validate(out, ())
    with use_execution_options(ExecutionOptions(jobs=jobs)):
        return write_simulation(simulation, source.title, output.path, arrays, format)


def _fetch_series(series: GeoSeries) -> list[object]:
    """Download ``series``, and return its row of the table."""
    directory, sheet = series.fetch_cel_directory(), save_sample_sheet(series, Path.cwd())
    try:
        sizes = _fetch_sequences(open_arrays([directory]))
    except InputError as error:
        # The files are still of use, with a layout or without some of the arrays.
        emit_diagnostic(SERIES_UNUSABLE(series=series.name, cause=error))
        sizes = ["", len(series.annotation), 0]
    return [*sizes, str(directory), str(sheet or "")]


def _fetch_sequences(arrays: Arrays) -> list[object]:
    """Download any published sequences. Return the chip's name and the size of the data."""
    chip = find_known_chip(arrays.chip.name)
    if arrays.find_sequences and chip and chip.sequences:
        arrays.find_sequences()
    return [arrays.chip.name, len(arrays.names), len(arrays.chip.probe_sets)]
