"""``qc`` and ``lad``: analyses of a study's arrays that need no known truth."""

from dataclasses import replace
from functools import partial

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list, to_tuple
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import escape_formula, match_names
from affybench.options.benchmark import ExecutionOptions
from affybench.options.data import (
    ARRAYS,
    DATASET,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
)
from affybench.options.declaration import Option, reject_unused_options
from affybench.options.types import ArraySource, Names, PathLike, Paths, TableSource
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputDirectory, has_marker
lazy from affybench.analyses.lad import (
    LadAnalysis,
    add_concentrations,
    compute_log_intensities,
    fit_lad_analysis,
)
lazy from affybench.analyses.quality import measure_quality
lazy from affybench.analyses.quality_flags import diagnose_study_quality, flag_outlier_arrays
lazy from affybench.api.execution import use_execution_options
lazy from affybench.api.result_writer import format_csv
lazy from affybench.data.dataset_registry import find_series
lazy from affybench.data.resolution import open_study, require_simulation, resolve_datasets
lazy from affybench.data.simulator.parameters import SIMULATED_CHIP_PREFIX
lazy from affybench.formats.tables.sample_sheets import SampleSheet, read_sample_annotation
lazy from affybench.model.design import Design, group_indices
lazy from affybench.model.quality import STATISTICS
lazy from affybench.numerics.lad_inference import DensityEstimator
lazy from affybench.pipeline.recipes import load_recipe
lazy from affybench.pipeline.runner import preprocess_probes
lazy from affybench.render.pages.lad import render_lad_page
lazy from affybench.render.pages.quality import (
    QUALITY_PAGE_MARKER,
    QualityReport,
    format_quality_summary,
    render_quality_page,
)

QUALITY_PAGE, QUALITY_TABLE = "qc.html", "qc.csv"
LAD_PAGE, LAD_TABLE = "lad.html", "lad.csv"
# The text that identifies each file as one that ``lad`` wrote.
_LAD_MARKERS = {LAD_TABLE: ",polish_sae,", LAD_PAGE: "<h1>Least absolute dev"}

ARRAYS_NOT_ANNOTATED = DiagnosticType(
    "arrays_not_annotated",
    Severity.WARNING,
    "The sheet has no row for {arrays:list}, which are not coloured.",
)
SINGLE_GROUP = DiagnosticType(
    "single_group", Severity.ERROR, 'every array is in the group "{group}", and LAD compares two.'
)
GROUPS_NOT_SELECTED = DiagnosticType(
    "groups_not_selected",
    Severity.ERROR,
    "{@compare} must name two of the {group_count} groups of the design.",
    "They are, with an array of each: {groups:list30}.",
)


@declare_verb(
    ArrayOptions,
    SimulationOptions,
    ExecutionOptions,
    paths=ARRAYS,
    dataset=replace(DATASET, doc="In place of CEL files: a GEO accession, or another data set."),
    design=Option(
        "A sheet with a row for each array, whose columns colour the principal components. A GEO "
        "series has its own.",
        "SHEET",
    ),
    group=Option("Colour by only these columns of the sheet.", "COLUMN", is_repeatable=True),
    out=Option(f"The directory for {QUALITY_PAGE} and {QUALITY_TABLE}.", "DIR"),
)
def qc(
    paths: ArraySource | None = None,
    *,
    dataset: PathLike | None = None,
    layout: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    design: TableSource | None = None,
    group: Names | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    quick: bool = False,
    jobs: int | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Measure the quality of each array of a study, and flag the outliers.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row per array, with the columns of qc.csv. ``flags`` says why an array is doubtful, and
        is empty if it is not. A statistic that the chip cannot give is NaN, and
        ``attrs["left_out"]`` has the reason. ``attrs["summary"]`` is the text that the command
        prints.

    Examples
    --------
    >>> table = affybench.qc(dataset="sim-dense", quick=True)
    >>> list(table.index[table["flags"] != ""])
    []
    >>> bool(table["nuse_median"].between(0.95, 1.05).all())
    True
    """
    data = DataOptions(
        arrays=to_tuple(paths),
        reading=ArrayOptions(
            layout=layout,
            target=target,
            chip=chip,
            exclude=to_tuple(exclude),
            allow_identical=allow_identical,
        ),
        simulation=SimulationOptions(quick=quick),
    )
    colouring = DesignOptions(design=design, group=to_tuple(group))
    if bool(data.arrays) == (dataset is not None):
        raise InputError(f"pass either CEL files or {format_option('dataset')}.")
    if out is None:
        reject_unused_options(colouring.find_set_options(), f"without {format_option('out')}.")
    columns = ["array", *STATISTICS, "scan_date", "flags", "simulated"]
    markers = {QUALITY_PAGE: QUALITY_PAGE_MARKER, QUALITY_TABLE: ",".join(columns) + "\n"}
    output = (
        None
        if out is None
        else OutputDirectory.validate(out, markers, partial(has_marker, markers))
    )
    with use_execution_options(ExecutionOptions(jobs=jobs)):
        (source,) = resolve_datasets(to_list(dataset), data)
        require_simulation([source], data.simulation.find_set_options())
        # Arrays that the design omits are checked too.
        arrays = source.open()
        if output and design is None and (series := find_series(dataset)):
            colouring = replace(colouring, design=series.annotation)
        annotation = _read_colour_columns(colouring, arrays.names)
        quality = measure_quality(arrays)
    report = QualityReport(
        source.name,
        quality,
        flag_outlier_arrays(quality),
        diagnose_study_quality(quality),
        annotation,
        source.excluded,
    )
    table = _create_quality_table(report).reindex(columns=columns[1:])
    if output:
        output.write_texts(
            {
                QUALITY_TABLE: format_csv(table.reset_index()),
                QUALITY_PAGE: render_quality_page(report),
            }
        )
    table.attrs = {
        "left_out": {name: str(reason) for name, reason in quality.omitted_statistics.items()},
        "summary": format_quality_summary(report),
    }
    return table


@declare_verb(
    ArrayOptions,
    DesignOptions,
    ExecutionOptions,
    paths=ARRAYS,
    compare=Option(
        "The two groups, if there are more. Log ratios are the second minus the first.", ("A", "B")
    ),
    density=Option(
        "How the density of the residuals at zero is estimated.",
        choices=("hall-sheather", "kernel"),
    ),
    probe_sets=Option(
        "The probe sets that the page shows in detail. Default: four of the strongest.",
        "NAME",
        item_name="probe_set",
        is_repeatable=True,
    ),
    out=Option(f"The directory for {LAD_TABLE} and {LAD_PAGE}.", "DIR"),
)
def lad(
    paths: Paths,
    design: TableSource,
    *,
    layout: PathLike | None = None,
    compare: tuple[str, str] | None = None,
    group: Names | None = None,
    exclude: Names = (),
    target: str | None = None,
    chip: str | None = None,
    allow_identical: bool = False,
    density: DensityEstimator = "hall-sheather",
    probe_sets: Names = (),
    out: PathLike | None = None,
    jobs: int | None = None,
) -> LadAnalysis:
    """Compare two groups of arrays by least absolute deviations, with Ge's (2008) diagnostics.

    Only the arrays of those groups are read, corrected and normalised, as in RMA.

    {parameters}

    Returns
    -------
    LadAnalysis
        Its ``table`` has a row for each probe set, and its ``probe_set(name)`` gives residuals
        and sensitivity curves.

    Examples
    --------
    >>> sheet = affybench.simulate("sim-dense", out="cels", quick=True)
    >>> analysis = affybench.lad("cels", "cels/design.csv", layout="cels/chip.CDF")
    >>> "log_ratio" in analysis.table
    True
    """
    data = DataOptions(
        arrays=to_tuple(paths),
        reading=ArrayOptions(
            layout=layout,
            target=target,
            chip=chip,
            exclude=to_tuple(exclude),
            allow_identical=allow_identical,
        ),
        design=DesignOptions(design=design, group=to_tuple(group)),
    )
    requested = to_list(probe_sets)
    if out is None:
        reject_unused_options(["probe_sets"] * bool(requested), f"without {format_option('out')}.")
    is_replaceable = partial(has_marker, _LAD_MARKERS)
    output = None if out is None else OutputDirectory.validate(out, _LAD_MARKERS, is_replaceable)
    with use_execution_options(ExecutionOptions(jobs=jobs)):
        study = open_study(data)
        arrays, names = study.arrays, study.arrays.chip.probe_sets
        indices = match_names(requested, names, "probe set", f"the chip {arrays.chip.name}")
        groups = _select_groups(study.dataset.design, compare)
        selected = arrays.take([index for group in groups.values() for index in group])
        log_pm = compute_log_intensities(preprocess_probes(load_recipe("lad"), selected).pm)
        array_names = {name: [arrays.names[index] for index in groups[name]] for name in groups}
        analysis = fit_lad_analysis(log_pm, arrays.chip.offsets, names, array_names, density)
        if study.dataset.design.kind == "spike-in":
            add_concentrations(analysis, study.dataset.design)
        if output:
            simulated = arrays.chip.name.startswith(SIMULATED_CHIP_PREFIX)
            table = analysis.table.assign(simulated=simulated).rename(index=escape_formula)
            page = render_lad_page(
                analysis, [names[index] for index in indices], simulated=simulated
            )
            output.write_texts({LAD_TABLE: table.to_csv(lineterminator="\n"), LAD_PAGE: page})
    return analysis


def _read_colour_columns(options: DesignOptions, array_names: tuple[str, ...]) -> pd.DataFrame:
    """Return the columns of the sheet that colour the arrays."""
    if options.design is None:
        reject_unused_options(options.find_set_options(), f"without {format_option('design')}.")
        return pd.DataFrame(index=list(array_names))
    annotation = read_sample_annotation(options.design, array_names)
    if len(unannotated := annotation.index[(annotation == "").all(axis=1)]):
        emit_diagnostic(ARRAYS_NOT_ANNOTATED(arrays=unannotated))
    columns = {heading: SampleSheet(annotation).find_factor(heading) for heading in options.group}
    for heading, column in columns.items():
        if column is None:
            raise create_unknown_name_error("column", heading, map(str, annotation))
    return annotation[list(dict.fromkeys(columns.values()))] if columns else annotation


def _create_quality_table(report: QualityReport) -> pd.DataFrame:
    quality = report.quality
    table = pd.DataFrame(quality.statistics, pd.Index(quality.arrays, name="array"))
    table["scan_date"] = [str(day or "") for day in quality.scan_dates]
    table["flags"] = [
        " ".join(str(flag.reason) for flag in report.flags.get(name, ())) for name in quality.arrays
    ]
    table["simulated"] = quality.simulated
    return table


def _select_groups(design: Design, compare: tuple[str, str] | None) -> dict[str, tuple[int, ...]]:
    """Return the array indices of the two groups to compare, in order."""
    groups = group_indices(design.groups)
    if len(groups) < 2:
        raise InputError(SINGLE_GROUP(group=design.groups[0]))
    names = sorted(groups) if compare is None else list(map(str, compare))
    if len(names) != 2 or len(groups.keys() & names) != 2:
        examples = (f'"{name}" ({design.arrays[indices[0]]})' for name, indices in groups.items())
        raise InputError(GROUPS_NOT_SELECTED(group_count=len(groups), groups=examples))
    return {name: groups[name] for name in names}
