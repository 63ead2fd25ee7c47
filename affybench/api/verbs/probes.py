"""``open_arrays``, ``probe_matrix`` and ``export``: probe-level data for the user's own code."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

lazy import numpy as np
lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_tuple
from affybench.model.errors import InputError, Unsupported, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.options.benchmark import ExecutionOptions
from affybench.options.data import (
    ARRAYS,
    ARRAYS_OR_DATASET,
    DATASET,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
)
from affybench.options.declaration import Option, create_missing_option_error, validate_range
from affybench.options.types import ArraySource, ByteSize, Names, PathLike, Paths, TableSource
from affybench.runtime.outputs import OutputDirectory
lazy from affybench.api.execution import use_execution_options
lazy from affybench.api.verbs.recipe import StepSpec, parse_steps
lazy from affybench.data.resolution import open_study
lazy from affybench.model.chip import Arrays
lazy from affybench.pipeline.plan import get_shared_steps
lazy from affybench.pipeline.recipes import (
    Recipe,
    Step,
    check_step_order,
    get_output_scale,
    parse_step,
)
lazy from affybench.pipeline.runner import preprocess_probes
lazy from affybench.plugins.anonymised_tables import build_probe_tables, write_probe_tables
lazy from affybench.steps.contract import Need, Scale
lazy from affybench.tracks.expression.methods import load_method

_EXPORT_FILES = ("pm.csv", "mm.csv", "probes.csv", "groups.csv")


@declare_verb(ArrayOptions, SimulationOptions, source=replace(ARRAYS_OR_DATASET, python_doc=""))
def open_arrays(
    source: Paths,
    *,
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    quick: bool = False,
    seed: int = 0,
) -> Arrays:
    """Open CEL files or a data set. Intensities are read only when they are requested.

    {parameters}

    Returns
    -------
    Arrays
        It has the arrays' ``names``, their ``chip``, and ``read(index)``, which gives every cell
        of one array; ``chip.pm`` and ``chip.mm`` index those. ``express`` and ``probe_matrix``
        take it in place of paths, and so does ``arrays=`` in ``run``, ``sweep`` and ``export``.

    Examples
    --------
    >>> arrays = affybench.open_arrays("sim-dense", quick=True)
    >>> len(arrays.chip.probe_sets)
    1000
    >>> arrays.read(0)[arrays.chip.pm].shape == arrays.chip.pm.shape
    True
    """
    return open_study(
        DataOptions(
            arrays=to_tuple(source),
            reading=ArrayOptions(
                layout=layout,
                sequences=sequences,
                target=target,
                chip=chip,
                exclude=to_tuple(exclude),
                allow_identical=allow_identical,
            ),
            simulation=SimulationOptions(quick=quick, seed=seed),
        )
    ).arrays


@declare_verb(
    ArrayOptions,
    DesignOptions,
    SimulationOptions,
    ExecutionOptions,
    method=Option(
        "A measure's name, a recipe or its file; or a list of steps, each a dict as in a recipe "
        "file, which needs no summary. An empty list gives the raw intensities."
    ),
    paths=ARRAYS_OR_DATASET,
    after=Option(
        "The last step to run: its stage, its name, or a number of steps. Default: all those "
        "before the summary."
    ),
    cells=Option("The perfect-match probes, or their mismatch partners.", choices=("pm", "mm")),
)
def probe_matrix(
    method: PathLike | Recipe | StepSpec | Iterable[StepSpec],
    paths: ArraySource,
    *,
    after: str | int | None = None,
    cells: Literal["pm", "mm"] = "pm",
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    quick: bool = False,
    seed: int = 0,
    design: TableSource | None = None,
    group: Names | None = None,
    memory: ByteSize | None = None,
    scratch: PathLike | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Return every probe's value after some of a measure's steps, before the summary.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row per probe, under its probe set's name, and a column per array. The values are on the
        scale that the last step gives, which ``attrs["scale"]`` names: "linear" or "log2".

    Examples
    --------
    >>> raw = affybench.probe_matrix([], "sim-dense", quick=True)
    >>> corrected = affybench.probe_matrix("rma", "sim-dense", quick=True, after="background")
    >>> corrected.attrs["scale"]
    'linear'
    >>> bool((corrected.median() < raw.median()).all())
    True
    """
    data = DataOptions(
        arrays=to_tuple(paths),
        reading=ArrayOptions(
            layout=layout,
            sequences=sequences,
            target=target,
            chip=chip,
            exclude=to_tuple(exclude),
            allow_identical=allow_identical,
        ),
        design=DesignOptions(design=design, group=to_tuple(group)),
        simulation=SimulationOptions(quick=quick, seed=seed),
    )
    steps = _truncate_steps(_get_steps_before_summary(method), after)
    if cells == "mm" and (consumers := [step for step in steps if step.type.uses_up_mm]):
        raise InputError(
            f"after {consumers[0]} only the PMs remain. Stop earlier with {format_option('after')}."
        )
    with use_execution_options(ExecutionOptions(jobs=jobs, memory=memory, scratch=scratch)):
        study = open_study(data)
        arrays = study.arrays
        if cells == "mm" and not arrays.chip.has_mm:
            raise Unsupported(f"{arrays.chip.name} does not have an MM for every probe.")
        retained = Need.MM if cells == "mm" else Need.NOTHING
        probes = preprocess_probes(Recipe("", tuple(steps)), arrays, study.replicates, retained)
    rows = pd.Index(arrays.chip.probe_sets, name="probe_set").repeat(np.diff(arrays.chip.offsets))
    frame = pd.DataFrame(getattr(probes, cells).T, rows, list(arrays.names), copy=False)
    frame.attrs["scale"] = "log2" if probes.scale is Scale.LOG2 else "linear"
    return frame


@declare_verb(
    ArrayOptions,
    DesignOptions,
    SimulationOptions,
    ExecutionOptions,
    dataset=DATASET,
    arrays=ARRAYS,
    with_sequences=Option("Add each probe's sequence to the table of probes."),
    with_replicates=Option("Add the table of groups, which reveals some of the truth."),
    out=Option("The directory for the tables, as CSV files.", "DIR", "Default: write nothing."),
)
def export(
    dataset: PathLike | None = None,
    *,
    arrays: ArraySource | None = None,
    design: TableSource | None = None,
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    group: Names | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    with_sequences: bool = False,
    with_replicates: bool = False,
    quick: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    out: PathLike | None = None,
) -> dict[str, pd.DataFrame]:
    """Give the probes' intensities as tables, for a method in another language.

    The arrays have anonymous names, which ``score`` and ``run`` match back to the design.

    {parameters}

    Returns
    -------
    dict of pandas.DataFrame
        "pm" and, if the chip has them, "mm" are probes × arrays, indexed by ``probe_set``.
        "probes" has the same rows, with each PM's ``x`` and ``y``.

    Examples
    --------
    >>> tables = affybench.export("sim-dense", quick=True)
    >>> sorted(tables)
    ['mm', 'pm', 'probes']
    """
    data = DataOptions(
        arrays=to_tuple(arrays),
        reading=ArrayOptions(
            layout=layout,
            sequences=sequences,
            target=target,
            chip=chip,
            exclude=to_tuple(exclude),
            allow_identical=allow_identical,
        ),
        design=DesignOptions(design=design, group=to_tuple(group)),
        simulation=SimulationOptions(quick=quick, seed=seed),
    )
    if with_replicates and dataset is None and design is None:
        raise create_missing_option_error(
            "design", f"is required with {format_option('with_replicates')}."
        )
    output = None if out is None else OutputDirectory.validate(out, _EXPORT_FILES)
    with use_execution_options(ExecutionOptions(jobs=jobs)):
        study = open_study(data, dataset)
        replicates = study.dataset.design.get_replicates() if with_replicates else None
        tables = build_probe_tables(
            study.arrays, with_sequences or sequences is not None, replicates
        )
        if output:
            write_probe_tables(tables, output.path, for_spreadsheets=True)
    return tables


def _get_steps_before_summary(method: Any) -> list[Step]:
    if isinstance(method, str | Path | Recipe):
        measure = load_method(method)
        if not isinstance(measure, Recipe):
            raise InputError(f"{measure.name} is not a recipe, so it has no steps to stop between.")
        return get_shared_steps([measure], 0)
    steps, scale = parse_steps([method]), Scale.POSITIVE
    for step in steps:
        scale = get_output_scale(step, scale)
    if not any(step.stage == "summary" for step in steps):
        # This lets the order be validated. It never runs.
        steps.append(
            parse_step({"summary": "mean" if scale is Scale.LOG2 else "average-difference"})
        )
    check_step_order(tuple(steps))
    return get_shared_steps([Recipe("", tuple(steps))], 0)


def _truncate_steps(steps: list[Step], after: str | int | None) -> list[Step]:
    if after is None:
        return steps
    if not isinstance(after, str):
        validate_range("after", after, 0, len(steps))
        return steps[:after]
    # A stage's name takes precedence over a step's, and a later step over an earlier one.
    ends = {step.name: end for end, step in enumerate(steps, 1)}
    ends |= {step.stage: end for end, step in enumerate(steps, 1)}
    name = "normalise" if after == "normalize" else after
    if name not in ends:
        raise create_unknown_name_error("step before the summary", after, ends or ["none"])
    return steps[: ends[name]]
