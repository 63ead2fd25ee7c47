"""Convert a parsed TOML document to a ``msgspec.Struct``, with errors for the file's author.

msgspec does the validation. Its message has neither the value nor the valid keys, so on a failure
the invalid entry is located by converting each entry separately.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from reprlib import repr as abbreviate
from types import UnionType
from typing import Any, get_args, get_origin

import msgspec
lazy from msgspec import inspect

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError

UNKNOWN_KEY = DiagnosticType(
    "unknown_key", Severity.ERROR, '{file}: unknown key "{key}".', "Known: {known:list40}."
)
MISSPELT_KEY = DiagnosticType(
    "misspelt_key", Severity.ERROR, UNKNOWN_KEY.template, 'Did you mean "{suggestion}"?'
)
MISSING_KEYS = DiagnosticType(
    "missing_keys", Severity.ERROR, "{file} lacks {keys:list}.", "Add the missing keys."
)
INVALID_VALUE = DiagnosticType(
    "invalid_value", Severity.ERROR, '{file}: "{key}" is {value}.', "It must be {expected}."
)


def convert_document[T: msgspec.Struct](
    document: Mapping[str, Any], schema: type[T], file: object
) -> T:
    """Convert ``document``, or raise ``InputError`` with ``file``, the invalid key and value."""
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError:
        raise InputError(_diagnose_value(document, schema, file, ())) from None


def _diagnose_value(value: Any, annotation: Any, file: object, path: tuple[str, ...]) -> Diagnostic:
    """Return the diagnostic of the innermost invalid entry of ``value``, which is invalid."""

    def qualify(key: str) -> str:
        return ".".join((*path, key))

    # The only union that includes a table type is ``table_type | None``.
    table_type = get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation
    is_struct = isinstance(table_type, msgspec.StructMeta)
    entry_types: dict[str, Any] = {}
    if isinstance(value, dict) and get_origin(table_type) is dict:
        entry_types = dict.fromkeys(value, get_args(table_type)[1])
    elif isinstance(value, dict) and is_struct:
        fields = msgspec.structs.fields(table_type)
        entry_types = {field.encode_name: field.type for field in fields}
        for key in (key for key in value if key not in entry_types):
            if closest := get_close_matches(key.casefold(), entry_types, n=1):
                return MISSPELT_KEY(file=file, key=qualify(key), suggestion=closest[0])
            return UNKNOWN_KEY(file=file, key=qualify(key), known=entry_types)
        required = [field.encode_name for field in fields if field.required]
        if missing := [qualify(key) for key in required if key not in value]:
            return MISSING_KEYS(file=file, keys=missing)
    for key in (key for key in entry_types if key in value):
        try:
            msgspec.convert(value[key], entry_types[key])
        except msgspec.ValidationError:
            return _diagnose_value(value[key], entry_types[key], file, (*path, key))
    expected = _describe_type(inspect.type_info(annotation))
    return INVALID_VALUE(file=file, key=".".join(path), value=abbreviate(value), expected=expected)


def _describe_type(info: inspect.Type) -> str:
    match info:
        case inspect.UnionType(types=types):
            alternatives = [member for member in types if not isinstance(member, inspect.NoneType)]
            return " or ".join(map(_describe_type, alternatives))
        case inspect.IntType() | inspect.FloatType():
            noun = "an integer" if isinstance(info, inspect.IntType) else "a number"
            return noun if info.ge is None else f"{noun} from {info.ge} to {info.le}"
        case inspect.ListType(item_type=item_type, min_length=min_length):
            return f"a {'non-empty ' * bool(min_length)}list, each item {_describe_type(item_type)}"
        case inspect.StrType():
            return "a string in quotes"
        case inspect.BoolType():
            return "true or false"
    return "a table"
