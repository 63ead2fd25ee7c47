"""Find and read the TOML files that describe methods, and validate settings and parameters."""

import tomllib
from collections.abc import Mapping
from inspect import Parameter
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np
from msgspec import UNSET, Meta, UnsetType

from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.runtime.diagnostics import add_context, emit_diagnostic
from affybench.runtime.paths import get_catalogue_directory
from affybench.steps.contract import Between

METHOD_FILE_FORMAT = 1
MAX_TIMEOUT = 10**8

METHOD_FILE_NOT_FOUND = DiagnosticType(
    "method_file_not_found", Severity.ERROR, "{path}: no such file.", "Check the method's path."
)
METHOD_FILE_NOT_TOML = DiagnosticType(
    "method_file_not_toml", Severity.ERROR, "{path}: not TOML in UTF-8: {cause}."
)
METHOD_FORMAT_UNKNOWN = DiagnosticType(
    "method_format_unknown",
    Severity.ERROR,
    "{path}: format = {value}, and this release reads format {supported}.",
    "Upgrade affybench.",
)
INVALID_SETTING = DiagnosticType(
    "invalid_method_setting", Severity.ERROR, "{source}: {key} must be {expected}, not {value}."
)
CONFLICTING_KINDS = DiagnosticType(
    "conflicting_method_kinds", Severity.ERROR, "{path}: give {first} or {second}, not both."
)
UNUSED_SETTING = DiagnosticType(
    "unused_method_setting",
    Severity.WARNING,
    "{path}: {key} has no effect with {kind}, and is ignored.",
    "Remove it.",
)
MISSING_PARAMETER = DiagnosticType(
    "missing_step_parameter",
    Severity.ERROR,
    "{step} needs a value for {parameter}.",
    "Add it to the step's table.",
)
INVALID_PARAMETER = DiagnosticType(
    "invalid_step_parameter",
    Severity.ERROR,
    "{parameter} of {step} must be {expected}, not {value}.",
)

_Text = Annotated[str, Meta(description="text in quotes")]
_TextList = Annotated[list[str], Meta(description="a list whose items are text in quotes")]
_Boolean = Annotated[bool, Meta(description="true or false")]
_Number = Annotated[float, Meta(description="a number")]
_Timeout = Annotated[
    float,
    Meta(gt=0, le=MAX_TIMEOUT, description=f"greater than 0 and at most {MAX_TIMEOUT:,} seconds"),
]
_StepList = Annotated[
    list[dict[str, Any]], Meta(description='a list such as [{ background = "rma" }, ...]')
]
_TYPE_NAMES = {float: "a number", int: "an integer", bool: "true or false"}


class MethodFileV1(msgspec.Struct, frozen=True):
    """The keys of a recipe, function or command file. They are released: never rename one."""

    format: _Number | UnsetType = UNSET
    name: _Text | UnsetType = UNSET
    description: _Text | UnsetType = UNSET
    citations: _TextList | UnsetType = UNSET
    steps: _StepList | UnsetType = UNSET
    tuned_on: _TextList | UnsetType = UNSET
    command: _TextList | UnsetType = UNSET
    function: _Text | UnsetType = UNSET
    scale: _Text | UnsetType = UNSET
    cache: _Boolean | UnsetType = UNSET
    depends: _TextList | UnsetType = UNSET
    timeout: _Timeout | UnsetType = UNSET
    sequences: _Boolean | UnsetType = UNSET
    replicates: _Boolean | UnsetType = UNSET


_KEY_TYPES = {field.name: get_args(field.type)[0] for field in msgspec.structs.fields(MethodFileV1)}
# The key that identifies each kind of method, with the keys that have no effect on that kind.
_UNUSED_KEYS = {
    "steps": ("scale", "timeout", "sequences", "replicates"),
    "function": ("sequences", "replicates", "tuned_on"),
    "command": ("tuned_on",),
}


def list_measure_names() -> list[str]:
    """Return the names of the built-in measures."""
    return sorted(path.stem for path in get_catalogue_directory("methods").glob("*.toml"))


def find_method_file(name_or_path: str | Path) -> Path:
    """Return the path of a built-in measure's file, or of a user's."""
    text = str(name_or_path)
    if text.casefold() in list_measure_names():
        return get_catalogue_directory("methods") / f"{text.casefold()}.toml"
    if Path(text).suffix.casefold() != ".toml":
        raise create_unknown_name_error("method", text, list_measure_names())
    if not Path(text).is_file():
        raise InputError(METHOD_FILE_NOT_FOUND(path=text))
    return Path(text)


def read_method_file(path: Path) -> dict[str, Any]:
    """Return the validated keys of ``path``, with ``depends`` resolved against its directory."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(METHOD_FILE_NOT_TOML(path=path, cause=str(error))) from None
    table = check_settings(_migrate_table(table, path), path)
    kinds = [kind for kind in _UNUSED_KEYS if kind in table]
    if len(kinds) > 1:
        raise InputError(CONFLICTING_KINDS(path=path, first=kinds[0], second=kinds[1]))
    for kind in kinds:
        for key in sorted(table.keys() & _UNUSED_KEYS[kind]):
            emit_diagnostic(UNUSED_SETTING(path=path, key=key, kind=kind))
    if "depends" in table:
        table["depends"] = [str(path.parent / name) for name in table["depends"]]
    return table


def _migrate_table(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return ``table`` in the current format, which so far is the only one."""
    if (version := table.get("format", METHOD_FILE_FORMAT)) != METHOD_FILE_FORMAT:
        raise InputError(
            METHOD_FORMAT_UNKNOWN(path=path, value=repr(version), supported=METHOD_FILE_FORMAT)
        )
    return table


def check_settings(table: dict[str, Any], source: object) -> dict[str, Any]:
    """Validate the keys of a method file, or a function's attributes, and return ``table``.

    Keys are converted one by one, since msgspec's error does not name the invalid value.
    """
    for key, value in table.items():
        if key not in _KEY_TYPES:
            raise add_context(create_unknown_name_error("key", key, _KEY_TYPES), "source", source)
        try:
            msgspec.convert(value, _KEY_TYPES[key])
        except msgspec.ValidationError:
            expected = get_args(_KEY_TYPES[key])[1].description
            raise InputError(
                INVALID_SETTING(source=str(source), key=key, expected=expected, value=repr(value))
            ) from None
    return table


def resolve_parameters(
    label: str, signature: Mapping[str, Parameter], arguments: Mapping[str, Any]
) -> tuple[tuple[str, Any], ...]:
    """Return the value of each parameter in ``signature``, for the step that ``label`` names.

    A default that no recipe file could hold, such as None, is left to the function.
    """
    declared = {name: item for name, item in signature.items() if item.kind is not item.VAR_KEYWORD}
    undeclared = sorted(arguments.keys() - declared.keys())
    accepts_any_keyword = len(declared) < len(signature)
    if undeclared and not accepts_any_keyword:
        raise create_unknown_name_error(
            f"parameter of {label}:", undeclared[0], declared or ["none"]
        )
    annotations = {name: parameter.annotation for name, parameter in declared.items()}
    values = {}
    for name, parameter in declared.items():
        if name in arguments:
            values[name] = arguments[name]
        elif parameter.default is parameter.empty:
            raise InputError(MISSING_PARAMETER(step=label, parameter=name))
        elif _is_storable(parameter.default):
            values[name] = parameter.default
    values |= {name: arguments[name] for name in undeclared}
    return tuple(
        (name, _convert_value(label, name, value, annotations.get(name)))
        for name, value in values.items()
    )


def _is_storable(value: object) -> bool:
    """Return True if a recipe file and a manifest can hold ``value``."""
    if isinstance(value, list | tuple):
        return all(map(_is_storable, value))
    return isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))


def _convert_value(label: str, name: str, value: Any, annotation: Any) -> Any:
    """Return ``value`` as the type ``annotation``, or raise ``InputError``."""
    if isinstance(value, np.generic):
        value = value.item()

    def create_error(expected: str) -> InputError:
        details = {"step": label, "parameter": name, "expected": expected, "value": repr(value)}
        return InputError(INVALID_PARAMETER(**details))

    value_type, *metadata = (
        get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    )
    if get_origin(value_type) is Literal:
        if value not in get_args(value_type):
            raise create_error(f"one of {format_name_list(get_args(value_type))}")
        return value
    if value_type not in (float, int, bool):
        if not _is_storable(value):
            raise create_error("a number, text, true or false, or a list of those")
        return value
    try:
        number = msgspec.convert(value, value_type)
    except msgspec.ValidationError:
        raise create_error(_TYPE_NAMES[value_type]) from None
    if not isfinite(number):
        raise create_error(_TYPE_NAMES[value_type])
    for bounds in metadata:
        if isinstance(bounds, Between) and not bounds.low <= number <= bounds.high:
            upper = f" and at most {bounds.high:g}" if isfinite(bounds.high) else ""
            raise create_error(f"at least {bounds.low:g}{upper}")
    return number
