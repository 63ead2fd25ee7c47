"""Recipes: measures as lists of steps, which are parsed, validated and formatted as TOML."""

import os
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from importlib import import_module
from operator import or_
from pathlib import Path
from typing import Any, get_args

lazy import tomlkit

from affybench import steps as steps_package
from affybench.model.chip import Chip
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, Unsupported, create_unknown_name_error
from affybench.model.expression import Expression
from affybench.pipeline.method_files import (
    METHOD_FILE_FORMAT,
    check_settings,
    find_method_file,
    list_measure_names,
    read_method_file,
    resolve_parameters,
)
from affybench.runtime.cache import hash_values
from affybench.runtime.diagnostics import add_context, emit_diagnostic
from affybench.steps.contract import (
    DECLARED,
    Axes,
    Need,
    OneArray,
    ProbeSets,
    Scale,
    Stage,
    StepType,
)
lazy from affybench.model.results import MethodInfo

MM_REQUIRED = DiagnosticType(
    "mm_required",
    Severity.ERROR,
    "{subject} needs an MM (mismatch) probe for every PM, and {chip} has none "
    "for {missing_count:#PM}.",
)
REPLICATES_REQUIRED = DiagnosticType(
    "replicates_required",
    Severity.ERROR,
    "{subject} needs to know the replicates.",
    "Give {@design}.",
)
TOO_FEW_ARRAYS = DiagnosticType(
    "too_few_arrays_for_step", Severity.ERROR, "{step} needs {minimum} arrays, not {count}."
)
STAGE_MISSING = DiagnosticType(
    "step_stage_missing",
    Severity.ERROR,
    "the step {table} names no stage.",
    "The stages are {stages:list}.",
)
SUMMARY_COUNT = DiagnosticType(
    "recipe_summary_count",
    Severity.ERROR,
    "a recipe needs exactly one summary, and this has {count}.",
    'Its steps should include one such as {{ summary = "median-polish" }}.',
)
STEP_OUT_OF_ORDER = DiagnosticType(
    "step_out_of_order", Severity.ERROR, "{step} must come {side} the summary."
)
SCALE_MISMATCH = DiagnosticType(
    "step_scale_mismatch", Severity.ERROR, "{step} takes {accepted}, but {producer} gives {scale}."
)
CELLS_UNAVAILABLE = DiagnosticType(
    "step_cells_unavailable",
    Severity.ERROR,
    "{step} needs cells other than the PMs, but only the PMs remain after {consumer}.",
)
STEP_HAS_NO_FILE = DiagnosticType(
    "step_has_no_file",
    Severity.INFO,
    "{step} is not defined in a file.",
    "Save it in one, and replace FILE.py in the recipe's file with that path.",
)

STAGES: tuple[Stage, ...] = get_args(Stage)
ANY_MM = Need.MM | Need.MM_IF_ANY

_SCALE_NAMES = {
    Scale.POSITIVE: "positive intensities",
    Scale.SIGNED: "values that may be negative",
    Scale.LOG2: "log2 values",
}


@cache
def get_step_types() -> dict[tuple[Stage, str], StepType]:
    """Return every built-in step, by stage and name."""
    for module in pkgutil.walk_packages(steps_package.__path__, "affybench.steps."):
        import_module(module.name)
    return dict(sorted(DECLARED.items(), key=lambda item: (STAGES.index(item[0][0]), item[0][1])))


@dataclass(frozen=True)
class PluginStep:
    """A user's step, loaded. Those of one origin are equal, so that recipes share their work."""

    # A reference to the function, or the function itself if it was passed as an object.
    origin: object
    type: StepType = field(compare=False)
    # How a recipe file in any directory can name it; empty if the function is only in memory.
    reference: str = field(compare=False)
    description: str = field(compare=False)
    citations: tuple[str, ...] = field(compare=False)
    # A hash of its own file or outer function. Fits of format 1 store it, so it must not change.
    source_key: str = field(compare=False)
    # Returns a hash that also covers the user's code and values that it uses.
    compute_code_hash: Callable[[], str] = field(compare=False)
    # Returns None unless the step asks to be cached.
    get_cache_key: Callable[[], str | None] = field(compare=False)
    # Called before each of its functions, which may import modules from its directory.
    activate_imports: Callable[[], None] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Step:
    """A step with every parameter filled in, so that equal steps compare equal."""

    stage: Stage
    name: str
    parameters: tuple[tuple[str, Any], ...] = field(hash=False)
    plugin: PluginStep | None = field(default=None, hash=False, repr=False)

    def __str__(self) -> str:
        return f'{self.stage} "{self.name}"'

    @property
    def is_plugin(self) -> bool:
        return self.plugin is not None

    @property
    def type(self) -> StepType:
        return self.plugin.type if self.plugin else get_step_types()[self.stage, self.name]

    @property
    def needs(self) -> Need:
        needs = self.type.needs
        return needs if isinstance(needs, Need) else needs(**dict(self.parameters))

    @property
    def can_freeze(self) -> bool:
        """Whether it can process a new array from a saved fit, without any other new array."""
        if self.type.shape is OneArray or (self.stage == "summary" and self.type.apply):
            return True
        freezes = self.type.freezes
        return freezes if isinstance(freezes, bool) else freezes(**dict(self.parameters))

    def to_table(self) -> dict[str, Any]:
        """Return the step as a table of a recipe file."""
        return {self.stage: self.name, **dict(self.parameters)}

    def with_parameters(self, changes: dict[str, Any]) -> Step:
        """Return this step with ``changes`` validated, and defaults for the other parameters."""
        arguments = dict(self.parameters) | changes
        return replace(
            self, parameters=resolve_parameters(str(self), self.type.parameters, arguments)
        )

    def get_info(self) -> dict[str, Any]:
        description = {"description": self.plugin.description} if self.plugin else {}
        return {**dict(self.parameters), **description, "stage": self.stage, "name": self.name}


def combine_needs(steps: Iterable[Step]) -> Need:
    return reduce(or_, (step.needs for step in steps), Need.NOTHING)


def check_needs(subject: str, needs: Need, chip: Chip, replicates: Replicates | None) -> None:
    """Raise ``Unsupported`` if the data lack MMs or replicates that ``subject`` needs."""
    if Need.MM in needs and not chip.has_mm:
        missing_count = (chip.mm < 0).sum()
        raise Unsupported(MM_REQUIRED(subject=subject, chip=chip.name, missing_count=missing_count))
    if Need.REPLICATES in needs and replicates is None:
        raise Unsupported(REPLICATES_REQUIRED(subject=subject))


@dataclass(frozen=True)
class Recipe:
    """A measure: probe-level steps, exactly one summary, and then any scaling steps."""

    name: str
    steps: tuple[Step, ...]
    description: str = ""
    citations: tuple[str, ...] = ()
    tuned_on: tuple[str, ...] = ()

    @property
    def needs(self) -> Need:
        return combine_needs(self.steps)

    @property
    def axes(self) -> dict[str, Axes]:
        """The declared axes of its extras. A later step's extra replaces an earlier one's."""
        return {name: axes for step in self.steps for name, axes in step.type.axes.items()}

    @property
    def is_portable(self) -> bool:
        """Whether any machine with affybench can run it."""
        return not any(step.is_plugin for step in self.steps)

    def _hash_source(self) -> str:
        """Hash the steps, with the source of any plug-ins."""
        sources = [step.plugin.source_key for step in self.steps if step.plugin]
        return hash_values([step.to_table() for step in self.steps], *sources)

    def get_cache_key(self) -> str | None:
        """Return the cache key, or None if a plug-in step must run every time."""
        keys = [step.plugin.get_cache_key() for step in self.steps if step.plugin]
        return hash_values(self._hash_source(), keys) if all(keys) else None

    def get_info(self) -> MethodInfo:
        cited = [
            citation for step in self.steps if step.plugin for citation in step.plugin.citations
        ]
        citations = list(dict.fromkeys([*self.citations, *cited]))
        steps = [step.get_info() for step in self.steps]
        return MethodInfo(
            self.name,
            "recipe",
            self.description,
            steps,
            citations,
            self._is_built_in,
            list(self.tuned_on),
        )

    @property
    def _is_built_in(self) -> bool:
        return self.name in list_measure_names() and self.steps == load_recipe(self.name).steps

    def check_data(self, chip: Chip, array_count: int, replicates: Replicates | None) -> None:
        """Raise ``Unsupported`` if the data lack something that a step needs."""
        for step in self.steps:
            check_needs(str(step), step.needs, chip, replicates)
            if array_count < (minimum := step.type.min_arrays):
                raise Unsupported(TOO_FEW_ARRAYS(step=step, minimum=minimum, count=array_count))


def load_recipe(name_or_path: str | Path) -> Recipe:
    path = find_method_file(name_or_path)
    return parse_recipe(path.stem, read_method_file(path), str(path))


# Loads the plug-in step that a stage's value names, and removes its settings from the step's
# table. Returns None if the value names no such step.
type PluginLoader = Callable[[Stage, Any, dict[str, Any]], PluginStep | None]


def parse_recipe(
    name: str,
    table: dict[str, Any],
    source: str | None = None,
    load_plugin: PluginLoader | None = None,
) -> Recipe:
    """Build a recipe from the ``table`` of the file ``source``. ``name`` is its default name."""
    check_settings(table, source or name)
    try:
        steps = tuple(parse_step(item, load_plugin) for item in table.get("steps", ()))
        check_step_order(steps)
    except InputError as error:
        raise add_context(error, "recipe", source or name) from None
    citations, tuned_on = (tuple(table.get(key, ())) for key in ("citations", "tuned_on"))
    return Recipe(table.get("name", name), steps, table.get("description", ""), citations, tuned_on)


def parse_step(table: dict[str, Any], load_plugin: PluginLoader | None = None) -> Step:
    """Build a step from a table such as ``{"summary": "plm", "k": 2}``."""
    arguments = dict(table)
    spellings: dict[str, Stage] = {stage: stage for stage in STAGES} | {"normalize": "normalise"}
    # The first match is the stage, since a parameter may have a stage's name.
    stage_key = next((key for key in arguments if key in spellings), None)
    if stage_key is None:
        raise InputError(STAGE_MISSING(table=repr(table), stages=STAGES))
    stage, target = spellings[stage_key], arguments.pop(stage_key)
    if isinstance(target, str) and (stage, target) in get_step_types():
        return Step(stage, target, ()).with_parameters(arguments)
    plugin = load_plugin(stage, target, arguments) if load_plugin else None
    if plugin is None:
        known = [name for step_stage, name in get_step_types() if step_stage == stage]
        raise create_unknown_name_error(f"{stage} step", str(target), known)
    return Step(stage, plugin.type.name, (), plugin).with_parameters(arguments)


def requires_log_transform(step: Step, scale: Scale) -> bool:
    """Return True if the runner must take logs of values on ``scale`` for the summary ``step``."""
    takes = step.type.takes
    is_summary = step.type.shape is ProbeSets
    return is_summary and scale is Scale.POSITIVE and scale not in takes and Scale.LOG2 in takes


def get_output_scale(step: Step, scale: Scale) -> Scale:
    """Return the scale of the result of ``step`` for values on ``scale``."""
    return step.type.gives or (Scale.LOG2 if requires_log_transform(step, scale) else scale)


def check_step_order(steps: tuple[Step, ...]) -> None:
    """Raise ``InputError`` unless each of ``steps`` can take the result of those before it."""
    summary_indices = [index for index, step in enumerate(steps) if step.type.shape is ProbeSets]
    if len(summary_indices) != 1:
        raise InputError(SUMMARY_COUNT(count=len(summary_indices)))
    scale, producer = Scale.POSITIVE, "the CEL file"
    mm_consumer: Step | None = None
    for index, step in enumerate(steps):
        is_scaling = step.type.shape is Expression
        if is_scaling != (index > summary_indices[0]):
            raise InputError(STEP_OUT_OF_ORDER(step=step, side="after" if is_scaling else "before"))
        if scale not in step.type.takes and not requires_log_transform(step, scale):
            accepted = " or ".join(_SCALE_NAMES[option] for option in step.type.takes)
            raise InputError(
                SCALE_MISMATCH(
                    step=step, accepted=accepted, producer=producer, scale=_SCALE_NAMES[scale]
                )
            )
        if mm_consumer and step.needs & (ANY_MM | Need.OTHER_CELLS):
            raise InputError(CELLS_UNAVAILABLE(step=step, consumer=mm_consumer))
        if get_output_scale(step, scale) is not scale:
            scale, producer = get_output_scale(step, scale), str(step)
        if step.type.uses_up_mm:
            mm_consumer = step


def format_recipe(recipe: Recipe, directory: Path) -> str:
    """Return ``recipe`` as TOML, with plug-ins' paths relative to ``directory``."""
    steps = tomlkit.array().multiline(True)
    for step in recipe.steps:
        table = tomlkit.inline_table()
        table.update(step.to_table() | {step.stage: _get_reference(step, directory)})
        steps.append(table)
    description = f"{recipe.description} {recipe.name}".strip()
    content = {
        "format": METHOD_FILE_FORMAT,
        "description": description,
        "citations": recipe.get_info().citations,
        "tuned_on": list(recipe.tuned_on),
    }
    return tomlkit.dumps({key: value for key, value in content.items() if value} | {"steps": steps})


def _get_reference(step: Step, directory: Path) -> str:
    if step.plugin is None:
        return step.name
    if not step.plugin.reference:
        emit_diagnostic(STEP_HAS_NO_FILE(step=step))
        return f"FILE.py:{step.name}"
    source, _, attribute = step.plugin.reference.rpartition(":")
    if not source.endswith(".py") or Path(source).anchor != directory.resolve().anchor:
        return step.plugin.reference
    return f"{Path(os.path.relpath(source, directory.resolve())).as_posix()}:{attribute}"
