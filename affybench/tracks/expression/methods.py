"""Load the methods that a user specifies: measures, controls, plug-ins and precomputed matrices."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from affybench.model.arguments import pair_with_names
from affybench.model.diagnostics import format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.expression import Expression
from affybench.model.interface import format_option
from affybench.pipeline.method_files import find_method_file, list_measure_names, read_method_file
from affybench.pipeline.recipes import Recipe, parse_recipe
from affybench.plugins.module_loader import FunctionReference, get_entry_points
from affybench.plugins.steps import StepFinder
from affybench.runtime.cache import hash_values
from affybench.tracks.expression.controls import CONTROLS, Control
lazy from affybench.model.results import MethodInfo
lazy from affybench.plugins.methods import CommandMethod, FunctionMethod, PluginMethod

type MethodSpec = str | os.PathLike[str] | Callable[..., Any] | Recipe
type MethodSpecs = MethodSpec | Iterable[MethodSpec] | Mapping[str, MethodSpec]

_METHOD_GROUPS = ("all", "controls")


@dataclass(frozen=True, eq=False)
class PrecomputedMatrix:
    """An expression matrix from the user, which is scored like the output of a method."""

    name: str
    source: str
    """The file name in messages."""
    expression: Expression

    @cached_property
    def content_hash(self) -> str:
        table = self.expression
        return hash_values(table.probe_sets, table.columns, table.values, table.scale, table.se)

    def get_info(self) -> MethodInfo:
        return MethodInfo(self.name, "matrix", f"A finished matrix, from {Path(self.source).name}.")


type Measure = Recipe | PluginMethod
type ComputedMethod = Measure | Control
type ExpressionMethod = ComputedMethod | PrecomputedMatrix


def load_methods(specs: MethodSpecs) -> list[ComputedMethod]:
    """Load each of ``specs`` once, expanding the groups "all" and "controls"."""
    methods: list[ComputedMethod] = []
    for name, spec in pair_with_names(specs):
        keyword = spec.casefold() if isinstance(spec, str) else ""
        if keyword in _METHOD_GROUPS:
            members = (
                [*list_measure_names(), *get_entry_points("methods").names]
                if keyword == "all"
                else CONTROLS
            )
            loaded = [load_method(member) for member in sorted(members)]
        else:
            loaded = [replace(load_method(spec), name=name) if name else load_method(spec)]
        methods += [method for method in loaded if method not in methods]
    require_distinct_names(method.name for method in methods)
    return methods


def require_distinct_names(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"more than one method is named {format_name_list(repeated)}. Name each, as NAME=FILE."
        )


def load_method(spec: MethodSpec) -> ComputedMethod:
    """Load a method from a name, a file, a function reference, a function or a recipe."""
    if isinstance(spec, Recipe):
        return spec
    if callable(spec):
        return FunctionMethod.load(getattr(spec, "__name__", "function"), spec)
    if not isinstance(spec, str | os.PathLike):
        raise InputError(
            f"a {type(spec).__name__} is not a method. Pass a name, a file, a function or an "
            f"affybench.recipe(...). Pass a finished matrix with {format_option('matrices')}."
        )
    text = os.fspath(spec)
    if text.casefold() in CONTROLS:
        return CONTROLS[text.casefold()]
    if text.casefold() in list_measure_names() or text.casefold().endswith(".toml"):
        return _load_method_file(find_method_file(text))
    entry_points = get_entry_points("methods")
    if text in entry_points.names:
        return FunctionMethod.load(
            text, FunctionReference(entry_points[text].module, entry_points[text].attr)
        )
    if reference := FunctionReference.parse(text, Path(), "measure"):
        return FunctionMethod.load(
            Path(text).stem if text.endswith(".py") else reference.attribute, reference
        )
    if Path(text).is_file():
        option = format_option("matrices")
        raise InputError(f"{text} is not a .toml or .py file. Pass a matrix with {option}.")
    if text.casefold() in _METHOD_GROUPS:
        raise InputError(f'"{text}" is several methods, and a single one is required.')
    raise create_unknown_name_error(
        "method", text, [*list_measure_names(), *entry_points.names, *CONTROLS, *_METHOD_GROUPS]
    )


def _load_method_file(path: Path) -> ComputedMethod:
    table = read_method_file(path)
    if "command" in table:
        return CommandMethod.load(path, table)
    if "function" in table:
        reference = FunctionReference.parse(table["function"], path.parent, "measure")
        if reference is None:
            raise InputError(
                f"{path}: specify the function as FILE.py, FILE.py:NAME or MODULE:NAME."
            )
        return FunctionMethod.load(table.get("name", path.stem), reference, table)
    return parse_recipe(path.stem, table, str(path), StepFinder(path.parent, table))
