"""Run recipes, functions, commands and controls, on all probes or on each half of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from affybench.harness.cache_keys import compute_cache_key
from affybench.harness.scoring import load_or_compute_outputs
from affybench.metrics.scoring import REPLICATES_POOLED
from affybench.model.chip import Arrays
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, prefix_diagnostic
from affybench.model.errors import MethodFailed, Unsupported
from affybench.model.expression import Expression
from affybench.model.results import MethodOutput
from affybench.model.types import Floats
from affybench.pipeline.recipes import Recipe
from affybench.pipeline.runner import run_recipes
from affybench.runtime.cache import hash_values
from affybench.runtime.parallel import split_range
from affybench.steps.contract import Need
from affybench.tracks.expression.controls import Control
from affybench.tracks.expression.dataset_reader import DatasetReader
from affybench.tracks.expression.methods import ExpressionMethod, Measure, PrecomputedMatrix
from affybench.tracks.expression.scorer import ExpressionOutput, HalfExpressions, align_expression
from affybench.tracks.expression.split_half import ProbeSplit

# The extras that metrics read. The others would only enlarge the cache.
_SCORED_EXTRAS = ("log_ratio", "standardised_log_ratio")
# The matrices of the halves are buffered until their method is complete, up to about this size.
_MAX_BUFFERED_BYTES = 1 << 30

POOLING_NEEDS_REPLICATES = DiagnosticType(
    "pooling_needs_replicates",
    Severity.ERROR,
    "it pools replicates, and so needs a {@design} with replicates.",
)
MATRIX_NOT_SPLIT = DiagnosticType(
    "matrix_not_split",
    Severity.ERROR,
    "A finished matrix cannot be split in halves.",
    "Pass the method itself, with the CEL files.",
)
TRUTH_NOT_SPLIT = DiagnosticType(
    "truth_not_split",
    Severity.INFO,
    "It is computed from the design and not from the probes, so it has no halves.",
)


@dataclass(frozen=True, eq=False)
class ExpressionRunner:
    """The ``MethodRunner`` of the expression track."""

    reader: DatasetReader
    split: ProbeSplit | Diagnostic | None
    """A diagnostic is the reason why the probes cannot be split. None if no split is required."""
    probe_sets: tuple[str, ...]

    def get_cache_key(self, method: ExpressionMethod) -> str | None:
        reader = self.reader
        if isinstance(method, PrecomputedMatrix):
            return compute_cache_key(method.expression, self.split is None)
        if isinstance(method, Control):
            base_key = self.get_cache_key(method.load_base_recipe())
            return hash_values(method.description, base_key, reader.design_key, self.probe_sets)
        method_key = method.get_cache_key()
        sequences_key = reader.sequences_key if Need.SEQUENCES in method.needs else None
        design_key = reader.design_key if Need.REPLICATES in method.needs else None
        # With a split, the design determines whether the method also runs on all probes.
        split_key = None if self.split is None else reader.design_key
        return method_key and hash_values(
            method_key, reader.data_key, sequences_key, design_key, split_key
        )

    def group_portable_methods(
        self, methods: Sequence[ExpressionMethod]
    ) -> list[list[ExpressionMethod]]:
        groups: dict[object, list[ExpressionMethod]] = {}
        for method in methods:
            recipe = method.load_base_recipe() if isinstance(method, Control) else method
            if isinstance(recipe, Recipe) and recipe.is_portable:
                groups.setdefault(recipe.steps[0], []).append(method)
        return list(groups.values())

    def compute_outputs(
        self, methods: Sequence[ExpressionMethod]
    ) -> Iterator[MethodOutput[ExpressionOutput]]:
        measures = [
            method for method in methods if not isinstance(method, Control | PrecomputedMatrix)
        ]
        supervised_names = {method.name for method in measures if Need.REPLICATES in method.needs}
        for output in self._run_measures(measures) if measures else ():
            if output.name in supervised_names and isinstance(output.result, ExpressionOutput):
                yield replace(output, result=replace(output.result, uses_replicate_labels=True))
            else:
                yield output
        yield from self._run_controls([method for method in methods if isinstance(method, Control)])
        for method in methods:
            if isinstance(method, PrecomputedMatrix):
                halves = None if self.split is None else MATRIX_NOT_SPLIT()
                yield MethodOutput(method.name, ExpressionOutput(method.expression, halves))

    def _run_measures(self, measures: list[Measure]) -> Iterator[MethodOutput[ExpressionOutput]]:
        arrays, design, split = self.reader.arrays, self.reader.dataset.design, self.split
        if isinstance(split, ProbeSplit):
            brightness = self.reader.brightness[split.probe_set_indices]
            yield from run_on_probe_halves(measures, arrays, design, split, brightness)
        else:
            for output in run_on_all_probes(measures, arrays, design):
                yield _attach_halves(output, split)

    def _run_controls(self, controls: list[Control]) -> Iterator[MethodOutput[ExpressionOutput]]:
        pairs = [(control, control.load_base_recipe()) for control in controls]
        base_recipes: dict[str, ExpressionMethod] = {recipe.name: recipe for _, recipe in pairs}
        for base in load_or_compute_outputs(self, list(base_recipes.values())):
            for control in (control for control, recipe in pairs if recipe.name == base.name):
                result = base.result
                if isinstance(result, ExpressionOutput):
                    design = self.reader.dataset.design
                    result = apply_control(control, result, self.probe_sets, design)
                yield MethodOutput(control.name, result)


def run_on_all_probes(
    measures: Sequence[Measure], arrays: Arrays, design: Design
) -> Iterator[MethodOutput[Expression]]:
    """Run the recipes together, so that they share their first steps, and then the plug-ins."""
    recipes = [measure for measure in measures if isinstance(measure, Recipe)]
    for output in run_recipes(recipes, arrays, design.get_replicates()) if recipes else ():
        result = output.result
        if isinstance(result, Expression):
            extras = {key: result.extras[key] for key in _SCORED_EXTRAS if key in result.extras}
            result = replace(result, extras=extras)
        yield replace(output, result=result)
    for measure in measures:
        if not isinstance(measure, Recipe):
            start_time = perf_counter()
            try:
                expression = measure.compute_expression(arrays, design.get_replicates())
            except (Unsupported, MethodFailed) as error:
                yield MethodOutput(measure.name, error)
            else:
                yield MethodOutput(measure.name, expression, perf_counter() - start_time)


def run_on_probe_halves(
    measures: Sequence[Measure],
    arrays: Arrays,
    design: Design,
    split: ProbeSplit,
    brightness: Floats,
) -> Iterator[MethodOutput[ExpressionOutput]]:
    """Run each measure on both halves, and also on all probes if the design can score that."""
    needs_whole = design.kind != "replicates" or len(set(design.groups)) < len(design.groups)
    batch_size = max(1, _MAX_BUFFERED_BYTES // (2 * 8 * len(brightness) * len(design.arrays)))
    for is_plugin in (False, True):
        selected = [measure for measure in measures if _has_plugin_code(measure) == is_plugin]
        for span in split_range(len(selected), batch_size):
            half_arrays = split.split_arrays(arrays, is_plugin=is_plugin)
            outputs = _compute_halves(selected[span], half_arrays, design, split, brightness)
            remaining = []
            for measure in selected[span]:
                halves, seconds = outputs[measure.name].result, outputs[measure.name].seconds
                if needs_whole and not isinstance(halves, MethodFailed):
                    remaining.append(measure)
                elif isinstance(halves, HalfExpressions):
                    yield MethodOutput(measure.name, ExpressionOutput(None, halves), seconds)
                else:
                    yield MethodOutput(measure.name, halves)
            for whole in run_on_all_probes(remaining, arrays, design):
                halves = outputs.pop(whole.name).result
                if isinstance(whole.result, Expression) and whole.result.columns_are == "groups":
                    yield _attach_halves(whole, REPLICATES_POOLED())
                elif isinstance(halves, HalfExpressions):
                    yield _attach_halves(whole, halves)
                else:
                    prefix = "It cannot run on half of the probes: "
                    yield _attach_halves(whole, prefix_diagnostic(halves.diagnostic, prefix))


def _has_plugin_code(measure: Measure) -> bool:
    return not (isinstance(measure, Recipe) and measure.is_portable)


def _attach_halves(
    whole: MethodOutput[Expression], halves: HalfExpressions | Diagnostic | None
) -> MethodOutput[ExpressionOutput]:
    result = whole.result
    combined = ExpressionOutput(result, halves) if isinstance(result, Expression) else result
    return MethodOutput(whole.name, combined, whole.seconds, whole.fitted)


def _compute_halves(
    measures: Sequence[Measure],
    half_arrays: tuple[Arrays, Arrays],
    design: Design,
    split: ProbeSplit,
    brightness: Floats,
) -> dict[str, MethodOutput[HalfExpressions]]:
    """Return each measure's values on both halves, or its first failure."""
    outputs: dict[str, MethodOutput[HalfExpressions]] = {
        measure.name: MethodOutput(measure.name, Unsupported(POOLING_NEEDS_REPLICATES()))
        for measure in measures
        if isinstance(measure, Recipe) and any(step.type.pools_replicates for step in measure.steps)
    }
    expressions: dict[str, list[Expression]] = {measure.name: [] for measure in measures}
    seconds, probe_sets = dict.fromkeys(expressions, 0.0), split.probe_sets
    for arrays in half_arrays:
        runnable = [measure for measure in measures if measure.name not in outputs]
        for output in run_on_all_probes(runnable, arrays, design):
            name, result = output.name, output.result
            if isinstance(result, Expression):
                values = replace(result, se=None, extras={})
                expressions[name].append(align_expression(values, probe_sets, design))
                seconds[name] += output.seconds or 0.0
            elif isinstance(result, MethodFailed):
                reason = prefix_diagnostic(
                    result.diagnostic, "on half of each probe set's probes, "
                )
                outputs[name] = MethodOutput(name, MethodFailed(reason))
            else:
                outputs[name] = MethodOutput(name, result)
    for name in expressions.keys() - outputs.keys():
        first, second = expressions[name]
        outputs[name] = MethodOutput(
            name, HalfExpressions(first, second, brightness), seconds[name]
        )
    return outputs


def apply_control(
    control: Control, base: ExpressionOutput, probe_sets: tuple[str, ...], design: Design
) -> ExpressionOutput:
    """Apply ``control`` to each matrix in the output of its base recipe."""

    def transform_expression(expression: Expression, order: tuple[str, ...]) -> Expression:
        logs = align_expression(expression.as_log2(), order, design)
        return replace(logs, values=control.transform(logs.values, order, design))

    halves = base.halves
    if isinstance(halves, HalfExpressions) and control.name == "truth":
        halves = TRUTH_NOT_SPLIT()
    elif isinstance(halves, HalfExpressions):
        order = halves.first.probe_sets
        # In the same order, a control's seeded noise would be equal in both halves.
        shuffled = tuple(np.random.default_rng(0).permutation(order).tolist())
        second = align_expression(transform_expression(halves.second, shuffled), order, design)
        halves = replace(halves, first=transform_expression(halves.first, order), second=second)
    return ExpressionOutput(base.whole and transform_expression(base.whole, probe_sets), halves)
