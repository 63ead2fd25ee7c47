"""``run`` and ``score``: compute methods, and score them and finished matrices."""

from collections.abc import Mapping

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import pair_with_names, to_list, to_tuple
from affybench.model.errors import validate_names
from affybench.model.interface import get_invocation
from affybench.model.types import Floor
from affybench.options.benchmark import ExecutionOptions, MatrixOptions, ScoringOptions
from affybench.options.data import (
    ARRAYS,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
    validate_arrays,
)
from affybench.options.declaration import Option
from affybench.options.results import RankingOptions
from affybench.options.types import (
    ArraySource,
    ByteSize,
    Names,
    PathLike,
    Paths,
    Scales,
    TableSource,
    TableSources,
)
from affybench.tracks.registry import DEFAULT_TRACK, TRACKS, get_track
lazy from affybench.api.execution import use_execution_options
lazy from affybench.api.result_loading import apply_ranking_options
lazy from affybench.api.result_writer import validate_output, write_results
lazy from affybench.harness.benchmark import run_benchmark
lazy from affybench.harness.protocols import AnyTask, BenchmarkRequest
lazy from affybench.model.results import OVERALL
lazy from affybench.tracks.expression.methods import MethodSpecs

_GROUPS = (
    ArrayOptions,
    DesignOptions,
    SimulationOptions,
    MatrixOptions,
    ScoringOptions,
    ExecutionOptions,
    RankingOptions,
)
_OUT = Option("The directory for the results and the report.", "DIR", "Default: write nothing.")


@declare_verb(
    *_GROUPS,
    datasets=Option(
        "Data sets by name, data-set files or GEO accessions. Default: the simulated ones, unless "
        "there are {@arrays} or {@matrices}.",
        "NAME|FILE",
        item_name="dataset",
        is_repeatable=True,
    ),
    methods=Option(
        'Measures by name, "all" (the default), "controls", .toml or .py files, or '
        "MODULE:FUNCTION.",
        "NAME|FILE",
        python_doc="Each may also be a function, or what ``recipe`` returned. A dict names them.",
        item_name="method",
        is_repeatable=True,
    ),
    arrays=ARRAYS,
    track=Option(
        "The kind of benchmark. All but the first take their data from {@datasets}.",
        choices=tuple(TRACKS),
    ),
    out=_OUT,
)
def run(
    datasets: ArraySource | None = None,
    methods: MethodSpecs | None = None,
    matrices: TableSources | None = None,
    *,
    arrays: ArraySource | None = None,
    design: TableSource | None = None,
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    fold_changes: TableSource | None = None,
    group: Names | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    se: TableSources | None = None,
    scale: Scales | None = None,
    trust_values: bool = False,
    floor: Floor = "quantile",
    common_rows: bool = False,
    split_half: bool = False,
    track: str = DEFAULT_TRACK.name,
    quick: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    memory: ByteSize | None = None,
    scratch: PathLike | None = None,
    scheduler: str | None = None,
    cache: bool = True,
    reference: str | None = None,
    rank_by: str | None = None,
    weights: Mapping[str, float] | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Compute methods, score them on data sets and write a report.

    A method that is skipped or fails has no rows, and gives a ``MethodWarning``. An option that
    could have no effect raises ``InputError``.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row per ``dataset``, ``method`` and ``metric``, with its ``value``, a 90% interval from
        ``low`` to ``high``, and whether the data are ``simulated``. ``table``, ``figure``,
        ``report``, ``check``, ``verdict`` and ``explain`` take it as it is.

    Examples
    --------
    >>> scores = affybench.run("sim-dense", ["rma", "mas5"], quick=True, reference="mas5")
    >>> overall = scores[scores.metric == "overall"].set_index("method")
    >>> gap = overall.value["rma"] - overall.value["mas5"]
    >>> bool(abs(overall.difference["rma"] - gap) < 1e-9)
    True
    """
    request = BenchmarkRequest(
        datasets=datasets,
        methods=methods,
        data=DataOptions(
            arrays=validate_arrays(arrays),
            reading=ArrayOptions(
                layout=layout,
                sequences=sequences,
                target=target,
                chip=chip,
                exclude=to_tuple(exclude),
                allow_identical=allow_identical,
            ),
            design=DesignOptions(design=design, fold_changes=fold_changes, group=to_tuple(group)),
            simulation=SimulationOptions(quick=quick, seed=seed),
        ),
        matrices=MatrixOptions(
            matrices=pair_with_names(matrices),
            se=pair_with_names(se),
            scale=pair_with_names(scale),
            trust_values=trust_values,
        ),
        scoring=ScoringOptions(floor=floor, common_rows=common_rows, split_half=split_half),
        execution=ExecutionOptions(
            jobs=jobs, memory=memory, scratch=scratch, scheduler=scheduler, cache=cache
        ),
    )
    ranking = RankingOptions(reference=reference, rank_by=rank_by, weights=weights or {})
    selected_track = get_track(track)
    selected_track.reject_unsupported_options(request.find_set_options())
    output = validate_output(out)
    with use_execution_options(request.execution) as config:
        tasks = selected_track.load_planner()(request)
        _validate_ranking_options(ranking, tasks)
        results = apply_ranking_options(run_benchmark(tasks, config, seed=seed), ranking)
        results.provenance["command"] = get_invocation()
        return write_results(results, output)


@declare_verb(
    *_GROUPS,
    dataset=Option(
        "The data sets that the matrices were made from. Pass these or {@design}, unless the "
        "arrays' names identify a built-in data set.",
        "NAME|FILE",
        is_repeatable=True,
    ),
    out=_OUT,
)
def score(
    matrices: TableSources,
    dataset: Paths | None = None,
    *,
    design: TableSource | None = None,
    fold_changes: TableSource | None = None,
    group: Names | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    se: TableSources | None = None,
    scale: Scales | None = None,
    trust_values: bool = False,
    floor: Floor = "quantile",
    common_rows: bool = False,
    quick: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    cache: bool = True,
    reference: str | None = None,
    rank_by: str | None = None,
    weights: Mapping[str, float] | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Score finished expression matrices. No arrays are read.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row per ``dataset``, ``method`` and ``metric``, with its ``value``, a 90% interval from
        ``low`` to ``high``, and whether the data are ``simulated``. ``table``, ``figure``,
        ``report``, ``check``, ``verdict`` and ``explain`` take it as it is.

    Examples
    --------
    >>> import numpy as np
    >>> pm = affybench.export("sim-dense", quick=True)["pm"]
    >>> mine = np.log2(pm).groupby("probe_set").median()
    >>> scores = affybench.score({"mine": mine}, "sim-dense", scale="log2", quick=True)
    >>> set(scores.method)
    {'mine'}
    """
    return run(
        dataset,
        [],
        matrices,
        design=design,
        fold_changes=fold_changes,
        group=group,
        exclude=exclude,
        allow_identical=allow_identical,
        se=se,
        scale=scale,
        trust_values=trust_values,
        floor=floor,
        common_rows=common_rows,
        quick=quick,
        seed=seed,
        jobs=jobs,
        cache=cache,
        reference=reference,
        rank_by=rank_by,
        weights=weights,
        out=out,
    )


def _validate_ranking_options(options: RankingOptions, tasks: list[AnyTask]) -> None:
    """Detect a misspelt method or metric before the work, not after it."""
    method_names = [method.name for task in tasks for method in task.methods]
    validate_names("reference method", to_list(options.reference), method_names)
    tasks[0].get_metrics({*options.weights, *to_list(options.rank_by)} - {OVERALL})
