"""Run steps on a study, in as few passes over its arrays as the fits between them allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from affybench.model.chip import Arrays
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodFailed
from affybench.model.expression import Expression
from affybench.model.types import Extras
from affybench.pipeline import passes
from affybench.pipeline.blinding import Blinding, blind_arrays
from affybench.pipeline.passes import ArrayOperation
from affybench.pipeline.plan import can_store_ranks, get_remaining_needs
from affybench.pipeline.postprocessing import (
    require_finite,
    require_log_scale,
    rescale_by_columns,
    to_numpy_expression,
)
from affybench.pipeline.recipes import Recipe, Step, get_output_scale, requires_log_transform
from affybench.pipeline.step_invocation import StepCall
from affybench.runtime.memory import Workspace
from affybench.steps.contract import CellBlock, Fit, Learned, Need, OneArray, Scale, Study

MATRIX_SHAPE_CHANGED = DiagnosticType(
    "matrix_shape_changed",
    Severity.ERROR,
    "{step} must keep the matrix's shape, {expected}, and returned {actual}.",
)


@dataclass(frozen=True, eq=False)
class FittedStepState:
    """What one step learned that also applies to new arrays."""

    # The ``learned`` of its ``Fit``.
    chip_wide: Learned = field(default_factory=dict)
    # The ``learned`` of its ``Summary``, with a row for each probe set or probe.
    by_row: Learned = field(default_factory=dict)


# By the index of the step in its recipe.
type FittedStates = dict[int, FittedStepState]


@dataclass(frozen=True, eq=False)
class RunContext:
    """The inputs that all recipes of one run share."""

    arrays: Arrays
    replicates: Replicates | None
    workspace: Workspace
    # If given, the steps apply these states and fit nothing.
    frozen: FittedStates | None = None
    # Cells to store although no step needs them.
    retained: Need = Need.NOTHING
    # Called on each raw array as it is read. Its result is added to the extras.
    inspect_array: Callable[[OneArray], Extras] | None = None

    @cached_property
    def blinding(self) -> Blinding | None:
        return blind_arrays(self.arrays)


@dataclass(frozen=True)
class ExecutionState:
    """The result of the first ``depth`` steps of some recipes."""

    # None before the arrays are read, and after the intensities are released.
    study: Study | None = None
    depth: int = 0
    scale: Scale = Scale.POSITIVE
    extras: Extras = field(default_factory=dict)
    fitted: FittedStates = field(default_factory=dict)
    seconds: float = 0.0
    # Both are set at the first plug-in step on simulated arrays.
    blinding: Blinding | None = None
    unblinded_extras: Extras = field(default_factory=dict)


def run_steps(
    context: RunContext,
    start: ExecutionState | None,
    steps: Sequence[Step],
    recipes: Sequence[Recipe],
    in_place: bool,
) -> ExecutionState:
    """Run ``steps``, the next steps of ``recipes``. If ``start`` is None, read the arrays first."""
    start = start or ExecutionState()

    def get_needs(depth: int) -> Need:
        return get_remaining_needs(recipes, depth) | context.retained

    executor = StepExecutor(context, start, in_place, get_needs(start.depth))
    for depth, step in enumerate(steps, start.depth):
        executor.add_step(
            step, get_needs(depth), can_store_ranks(recipes, depth, context.arrays.chip)
        )
    return executor.finish(get_needs(start.depth + len(steps)))


class StepExecutor:
    """Defers the operations on single arrays until a fit needs them, then fuses them in one pass.

    In every method, ``needs`` are those of the current step and all that follow.
    """

    def __init__(
        self, context: RunContext, state: ExecutionState, in_place: bool, needs: Need
    ) -> None:
        self._context, self._state, self._start_time = context, state, perf_counter()
        self._in_place = in_place and context.workspace.allows_overwrite
        self._pending: list[ArrayOperation] = []
        self._totals: Learned = {}
        # Set if the next pass cannot read the state's study as it is.
        self._loader: passes.ArrayLoader | None = None
        if state.study is None:
            self._loader = passes.create_cell_loader(
                context.arrays.read, context.arrays.chip, needs
            )
            if context.inspect_array:
                call = StepCall("Inspecting arrays", context.inspect_array, {})
                self._pending.append(ArrayOperation(call, needs))

    def add_step(self, step: Step, needs: Need, as_ranks: bool) -> None:
        """Run or defer ``step``. With ``as_ranks``, it may store ranks in single precision."""
        self.blind_if_plugin(step, needs)
        if step.type.shape is OneArray:
            self._pending.append(ArrayOperation(StepCall.from_step(step), needs))
        else:
            if step.type.first:
                call = StepCall.from_step(step, step.type.first)
                self._pending.append(ArrayOperation(call, needs, is_summed=True))
            # A buffer that can be overwritten gains nothing from a second, smaller one.
            allocates = not self._in_place or self._loader is not None
            as_ranks = as_ranks and allocates and self._context.frozen is None
            fit = self._fit_step(step, needs, np.float32 if as_ranks else np.float64)
            if step.type.apply:
                self._apply_fit(step, fit, needs, as_ranks)
        state = self._state
        self._state = replace(
            state, depth=state.depth + 1, scale=get_output_scale(step, state.scale)
        )

    def blind_if_plugin(self, step: Step, needs: Need) -> None:
        """Shuffle and rename simulated arrays if ``step`` is the first plug-in to see them."""
        if not step.is_plugin or self._state.blinding or not (blinding := self._context.blinding):
            return
        study = self._flush(needs)
        self._loader = passes.create_study_loader(study, blinding.array_order, blinding.probe_order)
        extras = self._state.extras
        self._state = replace(self._state, blinding=blinding, extras={}, unblinded_extras=extras)

    def finish(self, needs: Need) -> ExecutionState:
        self._flush(needs)
        return replace(self._state, seconds=self._state.seconds + perf_counter() - self._start_time)

    def _fit_step(self, step: Step, needs: Need, dtype: type) -> Fit:
        if self._context.frozen is not None:
            return Fit(self._context.frozen[self._state.depth].chip_wide)
        study = replace(self._flush(needs, dtype), totals=self._totals)
        call = StepCall.from_step(step)
        fit = call.check_result(call(_prepare_study(self._context, self._state, study, step)), Fit)
        state, self._totals = self._state, {}
        fitted = state.fitted | {state.depth: FittedStepState(fit.learned)}
        self._state = replace(state, extras=state.extras | fit.extras, fitted=fitted)
        return fit

    def _apply_fit(self, step: Step, fit: Fit, needs: Need, as_ranks: bool) -> None:
        call = StepCall.from_step(step, step.type.apply)
        if as_ranks:
            study = self._flush(needs)
            planes: dict[Any, Any] = {
                plane: passes.RankTable(ranks, plane, call, fit.learned)
                for plane, ranks in study.tables().items()
            }
            self._set_study(replace(study, **planes), {})
        elif step.type.applies_to is CellBlock and not step.type.by_rank:
            source = self._flush(needs)
            target = source if self._in_place else self._allocate_study(needs)
            passes.run_cell_pass(call, fit, source, target)
            self._set_study(target, {})
        else:
            self._pending.append(ArrayOperation(call, needs, fit, by_rank=step.type.by_rank))

    def _flush(self, needs: Need, dtype: type = np.float64) -> Study:
        """Run the pending operations, and return the study with the planes in ``needs``."""
        study, pending, loader = self._state.study, self._pending, self._loader
        if study and not pending and not loader:
            return passes.select_planes(study, needs)
        if loader is None:
            assert study is not None
            loader = passes.create_study_loader(passes.select_planes(study, pending[0].needs))
        if study and self._in_place and self._loader is None:
            target = passes.select_planes(study, needs)
        else:
            target = self._allocate_study(needs, dtype)
        label = "Reading arrays" if study is None else pending[0].call.label if pending else None
        extras, self._totals = passes.run_array_pass(loader, pending, target, label)
        self._loader, self._pending = None, []
        self._set_study(target, extras)
        return target

    def _allocate_study(self, needs: Need, dtype: type = np.float64) -> Study:
        arrays, workspace = _get_visible_arrays(self._context, self._state), self._context.workspace
        return passes.allocate_study(arrays.chip, len(arrays.names), needs, workspace, dtype)

    def _set_study(self, study: Study, extras: Extras) -> None:
        """Continue from ``study``, a buffer that no other recipe reads."""
        self._state = replace(self._state, study=study, extras=self._state.extras | extras)
        self._in_place = self._context.workspace.allows_overwrite


def _get_visible_arrays(context: RunContext, state: ExecutionState) -> Arrays:
    return state.blinding.blinded if state.blinding else context.arrays


def _prepare_study(context: RunContext, state: ExecutionState, study: Study, step: Step) -> Study:
    """Add what ``step`` may see. Replicate labels leak the truth, so it must declare them."""
    replicates = context.replicates if Need.REPLICATES in step.needs else None
    if state.blinding:
        replicates = state.blinding.blind_replicates(replicates)
    extras = {name: value for name, value in state.extras.items() if value.ndim < 2}
    return replace(study, replicates=replicates, extras=extras)


def run_summary_step(
    context: RunContext, state: ExecutionState, step: Step
) -> tuple[Expression, ExecutionState]:
    """Run the summary ``step``. The expression is blinded if the returned state is."""
    executor = StepExecutor(context, state, False, step.needs)
    executor.blind_if_plugin(step, step.needs)
    state, start_time = executor.finish(step.needs), perf_counter()
    assert state.study is not None
    study = _prepare_study(context, state, passes.select_planes(state.study, step.needs), step)
    study = replace(study, take_logs=requires_log_transform(step, state.scale))
    groups = study.replicates if step.type.pools_replicates else None
    columns = groups.names if groups else _get_visible_arrays(context, state).names

    fit, call, frozen_rows = Fit(), StepCall.from_step(step), None
    if context.frozen is not None:
        frozen = context.frozen[state.depth]
        fit = Fit(frozen.chip_wide)
        if step.type.apply:
            call, frozen_rows = StepCall.from_step(step, step.type.apply), frozen.by_row
    elif step.type.fit:
        fit_call = StepCall.from_step(step, step.type.fit)
        fit = fit_call.check_result(fit_call(study), Fit)
    summary = passes.run_summary_pass(
        call, study, len(columns), fit.learned | fit.per_array, frozen_rows, step.type
    )

    expression = Expression(
        study.chip.probe_sets,
        columns,
        summary.values,
        "log2" if get_output_scale(step, state.scale) is Scale.LOG2 else "linear",
        summary.se,
        state.extras | fit.extras | summary.extras,
        "groups" if groups else "arrays",
    )
    if step.is_plugin and expression.scale == "log2":
        require_log_scale(expression, str(step))
    fitted = state.fitted | {state.depth: FittedStepState(fit.learned, summary.learned)}
    seconds = state.seconds + perf_counter() - start_time
    return expression, replace(state, depth=state.depth + 1, fitted=fitted, seconds=seconds)


def run_scaling_steps(
    context: RunContext, state: ExecutionState, expression: Expression, recipe: Recipe
) -> Expression:
    """Run the steps of ``recipe`` that follow its summary, and undo any blinding."""
    blinding, unblinded_extras = state.blinding, state.unblinded_extras
    for step in recipe.steps[state.depth :]:
        if step.is_plugin and not blinding and context.blinding:
            blinding, unblinded_extras = context.blinding, expression.extras
            expression = to_numpy_expression(replace(expression, extras={}))
            expression = blinding.blind_expression(expression, context.replicates)
        call = StepCall.from_step(step)
        if step.can_freeze:
            expression = rescale_by_columns(call, expression, context.workspace)
            continue
        expected = expression.values.shape
        expression = call.check_result(call(to_numpy_expression(expression)), Expression)
        if (actual := expression.values.shape) != expected:
            raise MethodFailed(
                MATRIX_SHAPE_CHANGED(step=str(step), expected=expected, actual=actual)
            )
    if blinding:
        expression = blinding.unblind_expression(
            to_numpy_expression(expression), context.replicates, recipe.axes
        )
        expression = replace(expression, extras=unblinded_extras | expression.extras)
    require_finite(expression)
    return expression
