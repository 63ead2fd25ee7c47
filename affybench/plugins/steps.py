"""Load a user's step from a file, a module, an entry point or a Python object."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.pipeline.method_files import check_settings
from affybench.pipeline.recipes import PluginStep
from affybench.plugins.code_hash import (
    OBJECT_NOT_CACHED,
    hash_callable,
    hash_source_files,
    track_dependencies,
)
from affybench.plugins.function_adapters import create_step_type
from affybench.plugins.module_loader import (
    FunctionReference,
    get_entry_points,
    get_function_settings,
    get_source_files,
)
from affybench.runtime.cache import hash_file, hash_values
from affybench.runtime.diagnostics import describe_user_error, emit_diagnostic
from affybench.steps.contract import Stage

STEP_NOT_LOADED = DiagnosticType("step_not_loaded", Severity.ERROR, "cannot load {step}: {cause}")

# The default function of a file that is named without one.
_DEFAULT_NAMES = {"summary": "summarise", "detection": "detect"}
# Keys of a step's table that are not parameters, unless the function names them.
_SETTING_KEYS = ("description", "citation", "citations", "cache")


@dataclass(frozen=True)
class StepFinder:
    """Finds steps for one recipe, whose file is in ``directory`` and has the keys ``recipe``."""

    directory: Path = Path()
    recipe: dict[str, Any] = field(default_factory=dict)
    # Each file is run once for the recipe, so that its steps share their globals.
    _modules: dict[str, Any] = field(default_factory=dict, init=False)

    def __call__(self, stage: Stage, target: Any, table: dict[str, Any]) -> PluginStep | None:
        origin = target if callable(target) else self._find_reference(stage, str(target))
        if origin is None:
            return None
        name = getattr(target, "__name__", type(target).__name__) if callable(target) else target
        label = f'{stage} "{name}"'
        try:
            function = (
                origin.load(self._modules) if isinstance(origin, FunctionReference) else origin
            )
        except (Exception, SystemExit) as error:
            raise InputError(STEP_NOT_LOADED(step=label, **describe_user_error(error))) from error
        if not callable(function):
            raise InputError(f"{label} is a {type(function).__name__}, not a function.")
        step_type = replace(create_step_type(function, stage, label), name=name)
        inline = {
            key: table.pop(key)
            for key in _SETTING_KEYS
            if key in table.keys() - step_type.parameters
        }
        settings = self._merge_settings(function, inline, label)
        files = get_source_files(function) + (
            origin.files if isinstance(origin, FunctionReference) else []
        )
        if settings.get("cache") and not isinstance(origin, FunctionReference):
            emit_diagnostic(OBJECT_NOT_CACHED(subject=label))
            settings["cache"] = False
        dependencies = track_dependencies(settings, files, label)
        # A file is hashed as it was loaded. An object can still change, so it is hashed when used.
        file_hashes = [hash_source_files(Path(file)) for file in files if not callable(origin)]
        return PluginStep(
            origin=origin,
            type=step_type,
            reference=_format_reference(origin, name),
            description=settings["description"],
            citations=tuple(settings["citations"]),
            source_key=_hash_outer_source(function, origin),
            compute_code_hash=lambda: hash_values(file_hashes or _hash_object(function)),
            get_cache_key=lambda: dependencies.get_cache_key(str(origin)) if dependencies else None,
            activate_imports=origin.activate_imports
            if isinstance(origin, FunctionReference)
            else None,
        )

    def _find_reference(self, stage: Stage, text: str) -> FunctionReference | None:
        entry_points = get_entry_points("steps")
        if text in entry_points.names:
            return FunctionReference(entry_points[text].module, entry_points[text].attr)
        return FunctionReference.parse(text, self.directory, _DEFAULT_NAMES.get(stage, stage))

    def _merge_settings(self, function: Any, inline: dict[str, Any], label: str) -> dict[str, Any]:
        """The step's table overrides the recipe's keys, and those the function's attributes."""
        settings = get_function_settings(function)
        for key in settings.keys() & {"scale", "timeout"}:
            raise InputError(
                f"{label} sets {key}, which applies only to a whole method. Remove it."
            )
        if "cache" in self.recipe:
            settings["cache"] = self.recipe["cache"]
        settings["depends"] += self.recipe.get("depends", [])
        if "citation" in inline:
            settings["citations"].append(inline.pop("citation"))
        return check_settings(settings | inline, label)


def _format_reference(origin: FunctionReference | Callable[..., Any], name: str) -> str:
    if isinstance(origin, FunctionReference):
        return f"{origin.source}:{origin.attribute}" if origin.files else name
    module = inspect.getmodule(origin)
    # Loading a script again would run it again.
    if module and module.__name__ != "__main__" and getattr(module, name, None) is origin:
        return "".join(
            f"{file}:{name}" for file in get_source_files(origin) if file.endswith(".py")
        )
    return ""


def _hash_object(function: Callable[..., Any]) -> list[str]:
    """Hash ``function`` with the functions and scales that its ``@step`` declares."""
    parts: list[object] = [function]
    if declared := getattr(function, "step_type", None):
        parts += [declared.first, declared.fit, declared.apply, declared.takes, declared.gives]
    return [hash_callable(part) for part in parts]


def _hash_outer_source(function: Callable[..., Any], origin: object) -> str:
    if isinstance(origin, FunctionReference):
        return hash_values([hash_file(Path(file)) for file in get_source_files(function)])
    code = getattr(function, "__code__", None)
    if code is None:
        return type(function).__name__
    constants = [repr(value) for value in code.co_consts if not inspect.iscode(value)]
    return hash_values(code.co_code, code.co_names, constants)
