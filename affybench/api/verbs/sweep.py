"""``sweep``: score a family of recipes on one data set, and test its winner on the others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list, to_tuple
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option, get_invocation
from affybench.options.benchmark import ExecutionOptions, ScoringOptions
from affybench.options.data import (
    ARRAYS,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
    validate_arrays,
    validate_sources,
)
from affybench.options.declaration import Option, create_missing_option_error
from affybench.options.types import ArraySource, ByteSize, Names, PathLike, TableSource
from affybench.runtime.diagnostics import emit_diagnostic
lazy from affybench.api.execution import use_execution_options
lazy from affybench.api.result_writer import format_csv, validate_output, write_results
lazy from affybench.data.resolution import (
    load_default_datasets,
    require_simulation,
    resolve_datasets,
)
lazy from affybench.harness.benchmark import run_benchmark
lazy from affybench.model.dataset import Dataset
lazy from affybench.model.results import OVERALL
lazy from affybench.pipeline.recipes import Recipe, format_recipe, load_recipe
lazy from affybench.render.pages.sweep import find_trade_off_metrics, render_sweep_page
lazy from affybench.steps.contract import Stage
lazy from affybench.tracks.expression.methods import load_method
lazy from affybench.tracks.expression.sweep import (
    RECIPE_SELECTED_ON_DATA,
    build_grid_family,
    build_recipe_table,
    build_stage_family,
    build_variance_table,
    build_winner_table,
    mark_frontier,
)
lazy from affybench.tracks.expression.task import ExpressionTask

PAGE, WINNER = "sweep.html", "winner.toml"
_RECIPE_TABLE, _VARIANCE_TABLE = "sweep.csv", "explained.csv"
_REFERENCE = "rma"
# This many of the best recipes are scored on the other data sets.
_FINALIST_COUNT = 5
_STEPS = Option(
    'Steps to try at this stage: names, FILE.py:NAME, "none" or "all". Default: the menu of '
    "Bioconductor's affy.",
    "STEP,...",
    python_doc="A step may also be a function.",
    is_repeatable=True,
)

SWEEP_STARTED = DiagnosticType(
    "sweep_started", Severity.INFO, "Trying {recipe_count:#recipe} on {dataset}."
)
INVALID_COMBINATIONS = DiagnosticType(
    "invalid_combinations", Severity.INFO, "{count:,} more combinations of steps are invalid."
)
WINNER_NOT_WRITTEN = DiagnosticType(
    "winner_not_written",
    Severity.WARNING,
    "{file} is not written, because the winner uses functions that no file can import: "
    "{functions:list}.",
    'Move them to a .py file, and pass each as "mine.py:NAME".',
)
MIXED_SWEEP = DiagnosticType(
    "mixed_sweep",
    Severity.ERROR,
    "pass {@method} with {@grid}, or else steps by stage, but not a mixture.",
)
GRID_WITHOUT_RECIPE = DiagnosticType(
    "grid_without_recipe",
    Severity.ERROR,
    "{method} is not a recipe, and {@grid} varies the parameters of a recipe's steps.",
    'Make your code a step, such as {{ summary = "mine.py:summarise", k = 1 }}.',
)

type Steps = str | Callable[..., Any] | Iterable[str | Callable[..., Any]] | None


@declare_verb(
    ArrayOptions,
    DesignOptions,
    SimulationOptions,
    ScoringOptions,
    ExecutionOptions,
    datasets=Option(
        "The first selects the winner, and the others test it. Default: the simulated ones, unless "
        "there are {@arrays}.",
        "NAME|FILE",
        item_name="dataset",
        is_repeatable=True,
    ),
    method=Option("The recipe whose parameters {@grid} varies.", "NAME|FILE"),
    grid=Option(
        "The values to try for each parameter, named as PARAMETER or STEP.PARAMETER.",
        "PARAMETER=A,B,...",
        is_repeatable=True,
    ),
    background=_STEPS,
    normalise=_STEPS,
    correct=_STEPS,
    summary=_STEPS,
    arrays=ARRAYS,
    rank_by=Option("The metric that selects the winner, in place of the overall score.", "METRIC"),
    out=Option(
        "The directory for the results, the page and winner.toml.", "DIR", "Default: write nothing."
    ),
)
def sweep(
    datasets: ArraySource | None = None,
    *,
    method: PathLike | Recipe | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    background: Steps = None,
    normalise: Steps = None,
    correct: Steps = None,
    summary: Steps = None,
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
    split_half: bool = False,
    rank_by: str | None = None,
    quick: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    memory: ByteSize | None = None,
    scratch: PathLike | None = None,
    scheduler: str | None = None,
    cache: bool = True,
    out: PathLike | None = None,
) -> dict[str, pd.DataFrame]:
    """Score every combination of steps, or a grid of one recipe's parameters.

    {parameters}

    Returns
    -------
    dict of pandas.DataFrame
        "recipes" has every recipe, best first, with its scores on the first data set.
        "explained" has the share of each metric's variance due to each factor that was varied.
        "winner" has its paired difference from ``rma``, and from ``method``, on every data set.
        "scores" has the leaders and those two on every data set, as ``run`` gives them.

    Examples
    --------
    >>> tables = affybench.sweep("sim-dense", method="rma", grid={"max_iter": [1, 10]}, quick=True)
    >>> sorted(tables["recipes"].index)
    ['rma max_iter=1', 'rma max_iter=10']
    """
    stages: dict[Stage, list[Any]] = {
        "background": to_list(background),
        "normalise": to_list(normalise),
        "correct": to_list(correct),
        "summary": to_list(summary),
    }
    if bool(method) != bool(grid) or (grid and any(stages.values())):
        raise InputError(MIXED_SWEEP())
    references = _load_references(method)
    family = build_grid_family(references[-1], grid) if grid else build_stage_family(stages)
    data = DataOptions(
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
    )
    execution = ExecutionOptions(
        jobs=jobs, memory=memory, scratch=scratch, scheduler=scheduler, cache=cache
    )
    create_task = partial(ExpressionTask, seed=seed, options=ScoringOptions(split_half=split_half))
    output = validate_output(out, (PAGE, _RECIPE_TABLE, _VARIANCE_TABLE, WINNER))
    with use_execution_options(execution) as config:
        tuning_dataset, *test_datasets = _resolve_sweep_datasets(datasets, data)
        search = create_task(family.recipes, dataset=tuning_dataset, resample=False)
        search.get_metrics({rank_by or OVERALL} - {OVERALL})
        emit_diagnostic(
            SWEEP_STARTED(recipe_count=len(family.recipes), dataset=search.source.label)
        )
        if family.rejection_counts:
            emit_diagnostic(INVALID_COMBINATIONS(count=family.rejection_counts.total()))
        search_results = run_benchmark([search], config, seed=seed, cache_outputs=False)
        recipes = build_recipe_table(family, search_results, rank_by)
        mark_frontier(recipes, find_trade_off_metrics(recipes))
        variances = build_variance_table(family, search_results, recipes)

        by_name = {recipe.name: recipe for recipe in family.recipes}
        finalists = [by_name[name] for name in recipes["rank"].dropna().index[:_FINALIST_COUNT]]
        winner, methods = finalists[0], [*finalists, *references]
        tasks = [create_task(methods, dataset=each) for each in (tuning_dataset, *test_datasets)]
        results = replace(
            run_benchmark(tasks, config, seed=seed), reference=_REFERENCE, rank_by=rank_by
        )
        results.provenance["command"] = get_invocation()
        results.datasets[0].notes.append(
            RECIPE_SELECTED_ON_DATA(recipe=winner.name, count=len(recipes))
        )

        texts = {}
        if output:
            texts[PAGE] = render_sweep_page(
                search_results,
                results,
                recipes,
                variances,
                family.rejection_counts,
                rank_by,
                _REFERENCE,
            )
            texts[_RECIPE_TABLE] = format_csv(recipes.reset_index())
            texts[_VARIANCE_TABLE] = format_csv(
                variances.assign(simulated=tuning_dataset.simulated).reset_index()
            )
            if text := _format_winner(winner, tuning_dataset.name, output.path):
                texts[WINNER] = text
        scores = write_results(results, output, texts)
    comparisons = build_winner_table(
        results, winner.name, [each.name for each in references], rank_by
    )
    return {"recipes": recipes, "explained": variances, "winner": comparisons, "scores": scores}


def _resolve_sweep_datasets(names: ArraySource | None, options: DataOptions) -> list[Dataset]:
    datasets = resolve_datasets(validate_sources(names), options)
    if not datasets and options.design.design is not None:
        raise create_missing_option_error("arrays", f"is required with {format_option('design')}.")
    datasets = datasets or load_default_datasets(options)
    require_simulation(datasets, options.simulation.find_set_options("quick"))
    return datasets


def _format_winner(winner: Recipe, dataset_name: str, output_directory: Path) -> str | None:
    """Return the text of the winner's recipe file, or None if no file can refer to its steps."""
    if in_memory := [
        step.name for step in winner.steps if step.plugin and not step.plugin.reference
    ]:
        emit_diagnostic(WINNER_NOT_WRITTEN(file=WINNER, functions=in_memory))
        return None
    tuned_on = tuple(dict.fromkeys([*winner.tuned_on, dataset_name]))
    return format_recipe(replace(winner, tuned_on=tuned_on), output_directory)


def _load_references(method: PathLike | Recipe | None) -> list[Recipe]:
    """Return the standard reference, and then any other recipe whose parameters are varied."""
    reference = load_recipe(_REFERENCE)
    base = load_method(method or reference)
    if not isinstance(base, Recipe):
        raise InputError(GRID_WITHOUT_RECIPE(method=base.name))
    if base.name != reference.name:
        return [reference, base]
    if base.steps == reference.steps:
        return [reference]
    return [reference, replace(base, name=f"your {base.name}")]
