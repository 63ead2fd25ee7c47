"""Sweeps: a family of recipes, and the tables that compare its members.

A family is every combination of steps, or a grid over one recipe's parameters.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from math import comb, nan, prod
from typing import Any

import numpy as np
import pandas as pd

from affybench.model.arguments import to_list
from affybench.model.diagnostics import (
    Diagnostic,
    DiagnosticType,
    Severity,
    format_diagnostic,
    format_name_list,
)
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.results import BenchmarkResult
from affybench.model.types import Bools, Floats
from affybench.pipeline.recipes import Recipe, Step, check_step_order, get_step_types, parse_step
from affybench.plugins.steps import StepFinder
from affybench.results.ranking import compare_scores, get_headline_metrics, has_score, rank_methods
from affybench.steps.contract import Stage

NO_STEP = "none"
MAX_RECIPES = 5000

# The choices of Bioconductor's affy::expresso.
DEFAULT_STEPS: dict[Stage, tuple[str, ...]] = {
    "background": (NO_STEP, "rma", "mas"),
    "normalise": ("constant", "quantiles", "loess", "contrasts", "invariant-set", "qspline"),
    "correct": (NO_STEP, "subtract-mm", "ideal-mismatch"),
    "summary": ("average-difference", "li-wong", "biweight", "median-polish", "playerout"),
}

RECIPE_SELECTED_ON_DATA = DiagnosticType(
    "recipe_selected_on_data",
    Severity.INFO,
    "{recipe} was chosen from {count} recipes on these data, so its scores here are optimistic.",
    caveat="Evaluate it on other data sets.",
)


@dataclass(frozen=True)
class RecipeFamily:
    """Recipes, with the level of every factor (a stage or a parameter) in each."""

    factors: tuple[str, ...]
    recipes: list[Recipe]
    levels: dict[str, tuple[str, ...]]
    rejection_counts: Counter[Diagnostic]
    """The number of invalid combinations, by reason."""


def _build_family[T](
    choices: Mapping[str, Mapping[str, T]], build: Callable[[dict[str, str], list[T]], Recipe]
) -> RecipeFamily:
    """Call ``build`` with the labels and levels of each combination, and keep the valid recipes.

    ``choices`` maps each factor to its levels by label.
    """
    count = prod(map(len, choices.values()))
    if count > MAX_RECIPES:
        raise InputError(
            f"the sweep has {count:,} recipes, and the limit is {MAX_RECIPES:,}. Pass fewer levels."
        )
    family = RecipeFamily(tuple(choices), [], {}, Counter())
    for labels in product(*choices.values()):
        labels_by_factor = dict(zip(choices, labels, strict=True))
        recipe = build(
            labels_by_factor, [choices[factor][label] for factor, label in labels_by_factor.items()]
        )
        try:
            check_step_order(recipe.steps)
        except InputError as error:
            family.rejection_counts[error.diagnostic] += 1
        else:
            family.recipes.append(recipe)
            family.levels[recipe.name] = labels
    if not family.recipes:
        raise InputError(f"no combination is valid: {format_name_list(family.rejection_counts, 3)}")
    return family


def build_stage_family(requested_steps: Mapping[Stage, Sequence[Any]]) -> RecipeFamily:
    """Build every valid combination. A stage that is not given takes its ``DEFAULT_STEPS``."""
    choices = {
        str(stage): _parse_levels(stage, requested_steps.get(stage) or defaults)
        for stage, defaults in DEFAULT_STEPS.items()
    }

    def build_recipe(labels: dict[str, str], steps: list[Step | None]) -> Recipe:
        return Recipe("/".join(labels.values()), tuple(filter(None, steps)))

    return _build_family(choices, build_recipe)


def _parse_levels(stage: Stage, requested: Sequence[Any]) -> dict[str, Step | None]:
    optional = [] if stage == "summary" else [NO_STEP]
    known = optional + [name for step_stage, name in get_step_types() if step_stage == stage]
    levels: dict[str, Step | None] = {}
    finder = StepFinder()
    for spec in [name for word in requested for name in (known if word == "all" else [word])]:
        step = None if spec in optional else parse_step({stage: spec}, finder)
        label = step.name if step else NO_STEP
        if levels.setdefault(label, step) != step:
            raise InputError(f"two {stage} steps are named {label}. Rename one of the functions.")
    return levels


def build_grid_family(base: Recipe, grid: Mapping[str, Iterable[Any]]) -> RecipeFamily:
    """Vary parameters of one recipe, each named as ``parameter`` or ``step.parameter``."""
    locations = _locate_parameters(base, grid)
    choices = {key: {str(value): value for value in to_list(grid[key])} for key in grid}
    for key in choices:
        if not choices[key]:
            raise InputError(f"{format_option('grid')} has no values for {key}.")

    def build_recipe(labels: dict[str, str], values: list[Any]) -> Recipe:
        steps = list(base.steps)
        for key, value in zip(labels, values, strict=True):
            step_index, parameter = locations[key]
            steps[step_index] = steps[step_index].with_parameters({parameter: value})
        name = " ".join([base.name, *(f"{key}={label}" for key, label in labels.items())])
        return replace(base, name=name, steps=tuple(steps))

    return _build_family(choices, build_recipe)


def _locate_parameters(base: Recipe, keys: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Return the step index and the parameter name that each key refers to."""
    spellings: dict[str, list[tuple[int, str]]] = {}
    for step_index, step in enumerate(base.steps):
        for parameter in dict.fromkeys([*dict(step.parameters), *step.type.parameters]):
            # "huber.py:summarise.k" may be shortened to "summarise.k" or "summary.k".
            prefixes = ("", f"{step.name}.", f"{step.name.rpartition(':')[2]}.", f"{step.stage}.")
            for prefix in dict.fromkeys(prefixes):
                spellings.setdefault(prefix + parameter, []).append((step_index, parameter))
    locations: dict[str, tuple[int, str]] = {}
    for key in keys:
        if key not in spellings:
            unqualified = [spelling for spelling in spellings if "." not in spelling]
            raise create_unknown_name_error(
                f"parameter of {base.name}:", key, unqualified or ["none"]
            )
        if len(spellings[key]) > 1 or spellings[key][0] in locations.values():
            full = [f"{base.steps[step_index].name}.{name}" for step_index, name in spellings[key]]
            raise InputError(
                f'"{key}" is ambiguous or repeated. Name each once: {format_name_list(full)}.'
            )
        locations[key] = spellings[key][0]
    return locations


def build_recipe_table(
    family: RecipeFamily, search_results: BenchmarkResult, rank_by: str | None
) -> pd.DataFrame:
    """Return each recipe's rank, factor levels, status and scores, in order of rank."""
    (dataset,) = search_results.datasets
    ranked = rank_methods(search_results, dataset, by=rank_by).get_group("ranked")
    if not ranked:
        reasons = dict.fromkeys(entry.reason for entry in dataset.entries.values() if entry.reason)
        raise InputError(
            f"no recipe can be ranked on {dataset.name}. {format_name_list(reasons, 3)}"
        )
    ranks = {method_rank.method: method_rank.rank for method_rank in ranked}
    rows = {}
    for name in dict.fromkeys((*ranks, *dataset.entries)):
        entry = dataset.entries[name]
        remarks = entry.assessment.exclusion_reasons if entry.assessment else [entry.reason]
        rows[name] = {
            "rank": ranks.get(name),
            **dict(zip(family.factors, family.levels[name], strict=True)),
            "status": entry.status,
            "remark": "; ".join(format_diagnostic(remark) for remark in remarks if remark),
            "simulated": dataset.simulated,
            "frontier": False,
            **(entry.assessment.scores if entry.assessment else {}),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("recipe")
    return table.astype({"rank": "Int64"})


def mark_frontier(recipes: pd.DataFrame, spread_and_slope: tuple[str, str] | None) -> None:
    """Set the column "frontier" for the ranked recipes that are Pareto-optimal in two metrics."""
    if spread_and_slope:
        ranked = recipes["rank"].notna()
        spread, slope = recipes.loc[ranked, list(spread_and_slope)].to_numpy().T
        recipes.loc[ranked, "frontier"] = find_frontier(np.abs(slope - 1), spread)


def build_variance_table(
    family: RecipeFamily, search_results: BenchmarkResult, recipes: pd.DataFrame
) -> pd.DataFrame:
    """Return metrics × factors: the fraction of the ranked recipes' variance that each explains.

    A factor with only one level among those recipes has no column.
    """
    (dataset,) = search_results.datasets
    ranked = recipes[recipes["rank"].notna()]
    headline_ids = [metric.id for metric in get_headline_metrics(search_results, dataset)]
    ordered_ids = dict.fromkeys((*headline_ids, *search_results.metrics))
    metric_ids = [metric_id for metric_id in ordered_ids if metric_id in ranked]
    values = ranked[metric_ids].dropna(axis=1)
    levels = pd.DataFrame([family.levels[name] for name in ranked.index], columns=family.factors)
    varied = levels.loc[:, levels.nunique() > 1]
    metrics = values.columns.rename("metric")
    if varied.columns.empty:
        return pd.DataFrame(index=metrics[:0])
    fractions = decompose_variance(varied.to_numpy(str).tolist(), values.to_numpy(float))
    table = pd.DataFrame(fractions.T, metrics, varied.columns)
    if len(varied.columns) > 1:
        table["interactions"] = (1 - fractions.sum(axis=0)).clip(0)
    return table


def build_winner_table(
    results: BenchmarkResult, winner: str, references: Sequence[str], rank_by: str | None
) -> pd.DataFrame:
    """Return the winner's score minus each reference's, on the selection and test data sets."""
    rows = []
    for dataset in results.datasets:
        metric = rank_methods(results, dataset, by=rank_by).metric
        assessments = dataset.get_assessments()
        for reference in references:
            row = {
                "dataset": dataset.name,
                "role": "chose it" if dataset is results.datasets[0] else "test",
                "simulated": dataset.simulated,
                "against": reference,
                "metric": metric.id if metric else "",
                **dict.fromkeys(("difference", "low", "high"), nan),
                "comparison": "not scored",
            }
            pair = [assessments[name] for name in (winner, reference) if name in assessments]
            if metric and len(pair) == 2 and all(has_score(each, metric.id) for each in pair):
                difference = compare_scores(pair[0], pair[1], metric)
                low, high = difference.interval or (nan, nan)
                row |= {"difference": difference.value, "low": low, "high": high}
                row["comparison"] = difference.verdict or "no interval"
            rows.append(row)
    return pd.DataFrame(rows)


def find_frontier(bias: Floats, spread: Floats) -> Bools:
    """Return which points are Pareto-optimal: no other is better in one and as good in both."""
    no_worse = (bias[:, None] >= bias) & (spread[:, None] >= spread)
    better = (bias[:, None] > bias) | (spread[:, None] > spread)
    return np.asarray(~(no_worse & better).any(axis=1))


def decompose_variance(levels: Sequence[Sequence[str]], values: Floats) -> Floats:
    """Return each factor's fraction of the variance in ``values``, as factors × columns.

    Invalid combinations unbalance the design, so a factor's gain in R² depends on which others
    are already in the model. This averages it over all orders (Lindeman, Merenda and Gold 1980).
    """
    labels = np.array(levels)
    count = labels.shape[1]
    indicators = [labels[:, [index]] == np.unique(labels[:, index]) for index in range(count)]
    centred = values - values.mean(axis=0)
    total = np.square(centred).sum(axis=0)
    varies = total > 1e-18 * len(values)

    @cache
    def compute_r_squared(factors: tuple[int, ...]) -> Floats:
        design = np.hstack([np.ones((len(values), 1)), *(indicators[index] for index in factors)])
        fitted = design @ np.linalg.lstsq(design, centred)[0]
        return np.asarray(np.square(fitted).sum(axis=0) / np.where(varies, total, np.inf))

    fractions = np.zeros((count, values.shape[1]))
    for factor in range(count):
        for size in range(count):
            for others in combinations([index for index in range(count) if index != factor], size):
                with_factor = tuple(sorted((*others, factor)))
                gain = compute_r_squared(with_factor) - compute_r_squared(others)
                fractions[factor] += gain / (count * comb(count - 1, size))
    return np.where(varies, np.maximum(fractions, 0), np.nan)
