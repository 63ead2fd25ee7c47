"""Diagnostics: notes, warnings, validity failures and reasons for a skip, as values.

Code and tests read a diagnostic's ``code``, ``severity`` and ``details``. Only
``format_diagnostic`` turns one into text, and nothing reads that text.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from numbers import Integral, Real
from string import Formatter
from typing import Any, override

from affybench.model.interface import format_option

type Detail = str | int | float | bool | tuple[Detail, ...] | None


class Severity(StrEnum):
    INFO = "info"
    """The result does not depend on it. It goes to the logger ``affybench``."""
    WARNING = "warning"
    """Data were dropped, changed or assumed. It is issued as a ``ResultWarning``."""
    ERROR = "error"
    """There is no result: the input was refused, or a method was skipped or failed."""


@dataclass(frozen=True)
class Diagnostic:
    """One occurrence of a ``DiagnosticType``.

    It carries its templates, so stored results can be formatted by any later release.
    """

    code: str
    severity: Severity
    details: frozendict[str, Detail]
    template: str
    hint: str = ""
    caveat: str = ""

    @override
    def __str__(self) -> str:
        return format_diagnostic(self)


@dataclass(frozen=True)
class DiagnosticType:
    """The declaration of a diagnostic, beside the code that detects it. Call it with the details.

    ``template`` states the fact, ``hint`` the remedy, and ``caveat`` a consequence for the scores,
    which a report states once for all the methods that share it. All three are ``str.format``
    templates over the details, with these additions:

    ====================== =======================================================================
    ``{rows:list}``        ``a, b and 3 more``; ``{rows:list30}`` shows up to 30 names.
    ``{count:#array}``     ``1 array`` or ``1,200 arrays``; ``{count:#matrix|matrices}``.
    ``{@layout}``          The option ``layout``, as the user's interface spells it.
    ``{names:option}``     The option, or options, that the detail ``names`` holds.
    ``{arrays:@exclude}``  The option ``exclude``, with the detail ``arrays`` as its value.
    ====================== =======================================================================
    """

    code: str
    severity: Severity
    template: str
    hint: str = ""
    caveat: str = ""

    def __call__(self, /, **details: object) -> Diagnostic:
        converted = frozendict({name: _convert_detail(value) for name, value in details.items()})
        return Diagnostic(
            self.code, self.severity, converted, self.template, self.hint, self.caveat
        )


def prefix_diagnostic(diagnostic: Diagnostic, prefix: str, **details: Detail) -> Diagnostic:
    """Prepend the template ``prefix``, with its ``details``. The code and severity are kept."""
    return replace(
        diagnostic, details=diagnostic.details | details, template=prefix + diagnostic.template
    )


def _convert_detail(value: object) -> Detail:
    """Convert paths, NumPy scalars and collections to values that JSON can store."""
    match value:
        case None | bool():
            return value
        case str() | os.PathLike():
            return str(value)
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case Iterable():
            return tuple(map(_convert_detail, value))
    return str(value)


class _TemplateFormatter(Formatter):
    @override
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[object, str]:
        # Templates are also read from stored results, so attribute access is not supported.
        if field_name.startswith("@"):
            return format_option(field_name[1:]), field_name
        return kwargs[field_name], field_name

    @override
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("list"):
            return format_name_list(value, int(format_spec.removeprefix("list") or 8))
        if format_spec.startswith("#"):
            return format_count(value, *format_spec[1:].split("|"))
        if format_spec == "option":
            return ", ".join(map(format_option, value if type(value) is tuple else [value]))
        if format_spec.startswith("@"):
            return format_option(format_spec[1:], list(value) if type(value) is tuple else value)
        return format(value, format_spec)


def format_diagnostic(diagnostic: Diagnostic, *, with_hint: bool = True) -> str:
    """Return the message and caveat of ``diagnostic``, followed by its remedy if ``with_hint``."""
    templates = [diagnostic.template, diagnostic.caveat, diagnostic.hint if with_hint else ""]
    return format_template(" ".join(filter(None, templates)), diagnostic.details)


def format_template(template: str, details: Mapping[str, Detail] = frozendict()) -> str:
    """Fill in a template of the kind that ``DiagnosticType`` describes."""
    return _TemplateFormatter().vformat(template, (), details)


def format_name_list(names: Iterable[object], limit: int = 8) -> str:
    """Join at most ``limit`` names for a message: ``a, b and 3 more``."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + suffix


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return ``count`` with its noun: ``1 array``, ``1,200 arrays``."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
