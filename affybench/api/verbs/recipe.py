"""``recipe``: build a measure from steps in Python."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list
from affybench.model.errors import InputError
from affybench.options.declaration import (
    Option,
)
from affybench.options.types import Names, PathLike
lazy from affybench.pipeline.method_files import check_settings
lazy from affybench.pipeline.recipes import STAGES, Recipe, Step, check_step_order, parse_step
lazy from affybench.plugins.steps import StepFinder
lazy from affybench.tracks.expression.methods import load_method

type StepSpec = Mapping[str, Any] | Step


@declare_verb(
    steps=Option(
        "The steps in order, singly or as a list. Each is a dict as in a recipe file: "
        '``{{"summary": "median-polish", "max_iter": 20}}``. A function, or ``"FILE.py:NAME"``, '
        "may replace a step's name."
    ),
    base=Option(
        "A measure's name, a recipe file or a recipe to start from. Each of {@steps} then replaces "
        "its step of the same stage, or is added if it has none."
    ),
    name=Option("Its name in results. Default: the names of the steps."),
    description=Option("A sentence for the report and the methods text."),
    citations=Option("Whole BibTeX entries, for references.bib."),
)
def recipe(
    *steps: StepSpec | Iterable[StepSpec],
    base: PathLike | Recipe | None = None,
    name: str | None = None,
    description: str = "",
    citations: Names = (),
) -> Recipe:
    """Build a measure from built-in steps or your own. It is accepted wherever a method is.

    {parameters}

    Returns
    -------
    Recipe
        Checked already: steps that make no sense together raise ``InputError``.

    Examples
    --------
    >>> def trimmed_mean(values, cut=2):
    ...     by_brightness = values[values.mean(axis=1).argsort()]
    ...     return by_brightness[cut:-cut].mean(axis=0)
    >>> mine = affybench.recipe({"summary": trimmed_mean, "cut": 1}, base="rma", name="mine")
    >>> [step.name for step in mine.steps]
    ['rma', 'quantiles', 'trimmed_mean']
    """
    new_steps = parse_steps(steps)
    original = Recipe("", ()) if base is None else load_method(base)
    if not isinstance(original, Recipe):
        raise InputError(f"{original.name} is not a recipe, so it has no steps to start from.")
    name = name or "/".join(filter(None, [original.name, *(step.name for step in new_steps)]))
    entries = to_list(citations)
    check_settings({"name": name, "description": description, "citations": entries}, "the recipe")
    result = replace(
        original,
        name=name,
        steps=tuple(_replace_stages(original.steps, new_steps) if original.steps else new_steps),
        description=description or ("" if new_steps else original.description),
        citations=(*original.citations, *entries),
    )
    check_step_order(result.steps)
    return result


def parse_steps(arguments: Iterable[StepSpec | Iterable[StepSpec]]) -> list[Step]:
    """Return the steps in ``arguments``, each of which is one step or an iterable of them."""
    finder, steps = StepFinder(), []
    for argument in arguments:
        for spec in [argument] if isinstance(argument, Mapping) else to_list(argument):
            if not isinstance(spec, Mapping | Step):
                raise InputError(f'a step is a dict such as {{"background": "rma"}}, not {spec!r}.')
            steps.append(spec if isinstance(spec, Step) else parse_step(dict(spec), finder))
    return steps


def _replace_stages(original: tuple[Step, ...], replacements: list[Step]) -> list[Step]:
    """Replace the steps of each stage in ``replacements``, or insert them in the stages' order."""
    steps = list(original)
    for stage in dict.fromkeys(step.stage for step in replacements):
        offsets = [STAGES.index(step.stage) - STAGES.index(stage) for step in steps]
        later = [index for index, offset in enumerate(offsets) if offset > 0]
        position = offsets.index(0) if 0 in offsets else [*later, len(steps)][0]
        steps = [step for step in steps if step.stage != stage]
        steps[position:position] = [step for step in replacements if step.stage == stage]
    return steps
