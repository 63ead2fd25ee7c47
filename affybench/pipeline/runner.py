"""Run recipes on arrays. Common first steps run once, and only a branch copies the buffer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from affybench.model.chip import Arrays, Chip
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, MethodFailed, Unsupported
from affybench.model.expression import Expression
from affybench.model.types import Extras, Floats
from affybench.pipeline.plan import (
    estimate_memory,
    get_remaining_needs,
    get_shared_steps,
    group_by_next_step,
    is_summary,
)
from affybench.pipeline.postprocessing import to_numpy_expression
from affybench.pipeline.recipes import Recipe
from affybench.pipeline.step_executor import (
    ExecutionState,
    FittedStates,
    RunContext,
    run_scaling_steps,
    run_steps,
    run_summary_step,
)
from affybench.runtime.memory import MemoryEstimate, Workspace, create_local_workspace
from affybench.runtime.scratch import to_numpy_array
from affybench.steps.contract import Need, OneArray, Scale
lazy from affybench.model.results import MethodOutput

SEQUENCES_REQUIRED = DiagnosticType(
    "sequences_required", Severity.ERROR, "it needs the probes' sequences.", "Give {@sequences}."
)
SEQUENCES_UNAVAILABLE = DiagnosticType(
    "sequences_unavailable", Severity.ERROR, "it needs the probes' sequences: {cause}"
)

type WorkspaceFactory = Callable[[MemoryEstimate], Workspace]


@dataclass(frozen=True, eq=False)
class ProbeValues:
    """Intensities after some of a recipe's steps, as arrays × probes."""

    chip: Chip
    pm: Floats
    mm: Floats | None
    scale: Scale


def run_recipe(recipe: Recipe, arrays: Arrays, replicates: Replicates | None = None) -> Expression:
    """Return the result of ``recipe``, or raise ``Unsupported`` or ``MethodFailed``."""
    return to_numpy_expression(run_recipe_in_workspace(recipe, arrays, replicates)[0])


def run_recipe_in_workspace(
    recipe: Recipe,
    arrays: Arrays,
    replicates: Replicates | None = None,
    *,
    frozen: FittedStates | None = None,
    workspace: WorkspaceFactory = create_local_workspace,
    inspect_array: Callable[[OneArray], Extras] | None = None,
) -> tuple[Expression, FittedStates]:
    """Run one recipe, fitting it unless ``frozen`` is given, and return its fitted states too.

    The expression's tables may be on disk: read them in chunks, or use ``to_numpy_expression``.
    ``inspect_array`` is called on each raw array, and its result is added to the extras.
    """
    arrays = _prepare_arrays(recipe, arrays, replicates, frozen is not None)
    estimate = estimate_memory([recipe], arrays.chip, len(arrays.names), frozen is not None)
    context = RunContext(
        arrays, replicates, workspace(estimate), frozen, inspect_array=inspect_array
    )
    state = run_steps(context, None, get_shared_steps([recipe], 0), [recipe], in_place=True)
    expression, state = run_summary_step(context, state, recipe.steps[state.depth])
    # Release the intensities before the matrix is copied for scaling.
    state = replace(state, study=None)
    return run_scaling_steps(context, state, expression, recipe), state.fitted


def preprocess_probes(
    recipe: Recipe, arrays: Arrays, replicates: Replicates | None = None, keep: Need = Need.NOTHING
) -> ProbeValues:
    """Return the intensities that the summary of ``recipe`` gets, before any logs are taken.

    The MMs are included if the summary needs them, or ``keep`` does.
    """
    arrays = _prepare_arrays(recipe, arrays, replicates)
    keep |= get_remaining_needs([recipe], len(get_shared_steps([recipe], 0)))
    recipe = replace(recipe, steps=tuple(get_shared_steps([recipe], 0)))
    estimate = estimate_memory([recipe], arrays.chip, len(arrays.names))
    context = RunContext(arrays, replicates, create_local_workspace(estimate), retained=keep)
    state = run_steps(context, None, recipe.steps, [recipe], in_place=True)
    assert state.study is not None
    pm, mm = to_numpy_array(state.study.pm), to_numpy_array(state.study.mm)
    if state.blinding:
        real_order = np.ix_(
            np.argsort(state.blinding.array_order), np.argsort(state.blinding.probe_order)
        )
        pm, mm = pm[real_order], None if mm is None else mm[real_order]
    return ProbeValues(arrays.chip, pm, mm, state.scale)


def run_recipes(
    recipes: Sequence[Recipe], arrays: Arrays, replicates: Replicates | None = None
) -> Iterator[MethodOutput[Expression]]:
    """Yield each recipe's output or failure when it is ready. Only invalid input raises."""
    runnable = []
    for recipe in recipes:
        try:
            arrays = _prepare_arrays(recipe, arrays, replicates)
            runnable.append(recipe)
        except Unsupported as error:
            yield MethodOutput(recipe.name, error)
    if runnable:
        estimate = estimate_memory(runnable, arrays.chip, len(arrays.names))
        context = RunContext(arrays, replicates, create_local_workspace(estimate))
        yield from _run_branch(context, runnable, None, in_place=True)


def attach_sequences(arrays: Arrays) -> Arrays:
    """Return ``arrays`` on a chip that has its probes' sequences, or raise ``Unsupported``."""
    if arrays.chip.sequences is not None:
        return arrays
    if arrays.find_sequences is None:
        raise Unsupported(SEQUENCES_REQUIRED())
    try:
        sequences = arrays.find_sequences()
    except InputError as error:
        raise Unsupported(SEQUENCES_UNAVAILABLE(cause=str(error))) from None
    return replace(arrays, chip=replace(arrays.chip, sequences=sequences))


def _prepare_arrays(
    recipe: Recipe, arrays: Arrays, replicates: Replicates | None, is_frozen: bool = False
) -> Arrays:
    array_count = len(arrays.names)
    if is_frozen:
        # Only a fit needs several arrays, or their replicates.
        array_count = max(step.type.min_arrays for step in recipe.steps)
        replicates = Replicates((), np.empty(0, np.int64))
    recipe.check_data(arrays.chip, array_count, replicates)
    return attach_sequences(arrays) if Need.SEQUENCES in recipe.needs else arrays


def _run_branch(
    context: RunContext, recipes: list[Recipe], start: ExecutionState | None, in_place: bool
) -> Iterator[MethodOutput[Expression]]:
    """Run the steps that the recipes share from ``start`` on, and then each branch."""
    steps = get_shared_steps(recipes, start.depth if start else 0)
    try:
        state = run_steps(context, start, steps, recipes, in_place)
    except (Unsupported, MethodFailed) as failure:
        yield from _create_failures(recipes, failure)
        return
    branches = group_by_next_step(recipes, state.depth)
    for branch in branches:
        if is_summary(branch[0].steps[state.depth]):
            yield from _summarise_and_scale(context, branch, state)
        else:
            yield from _run_branch(context, branch, state, in_place=branch is branches[-1])


def _summarise_and_scale(
    context: RunContext, recipes: list[Recipe], state: ExecutionState
) -> Iterator[MethodOutput[Expression]]:
    try:
        summary, state = run_summary_step(context, state, recipes[0].steps[state.depth])
    except (Unsupported, MethodFailed) as failure:
        yield from _create_failures(recipes, failure)
        return
    for recipe in recipes:
        start_time = perf_counter()
        try:
            expression = to_numpy_expression(run_scaling_steps(context, state, summary, recipe))
        except (Unsupported, MethodFailed) as failure:
            yield from _create_failures([recipe], failure)
            continue
        fitted = {
            name: float(value)
            for name, value in expression.extras.items()
            if value.ndim == 0 and value.dtype.kind in "fiub"
        }
        seconds = state.seconds + perf_counter() - start_time
        yield MethodOutput(recipe.name, expression, seconds, fitted)


def _create_failures(
    recipes: list[Recipe], failure: Unsupported | MethodFailed
) -> list[MethodOutput[Expression]]:
    # The traceback would keep the branch's buffer alive.
    return [MethodOutput(recipe.name, type(failure)(failure.diagnostic)) for recipe in recipes]
