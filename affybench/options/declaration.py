"""How an option is declared, and how a verb's parameters are matched to declarations."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields, replace
from types import UnionType
from typing import Any, get_args

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error

UNUSED_OPTIONS = DiagnosticType(
    "unused_options", Severity.ERROR, "{options:option} would have no effect {context}"
)
MISSING_OPTION = DiagnosticType("missing_option", Severity.ERROR, "{option:option} {requirement}")
OUT_OF_RANGE = DiagnosticType(
    "out_of_range", Severity.ERROR, "{option:option} must be {allowed_range}, not {value}."
)


@dataclass(frozen=True)
class Option:
    """What the command line and the docstrings need to know about one option.

    Attributes
    ----------
    doc
        The help text. ``{@name}`` stands for another option, as in a diagnostic's template.
    metavar
        The placeholder for the value in the command's help, or one for each of several values.
    python_doc
        Sentences that only the Python docstring shows.
    item_name
        For a plural option, the name of one item. The command line takes items one at a time.
    is_repeatable
        Whether the option takes several items.
    value_type
        What the command line converts each value to.
    choices
        The only valid values, if there are any.
    minimum, maximum
        The inclusive limits of a number.
    """

    doc: str
    metavar: str | tuple[str, ...] | None = None
    python_doc: str = ""
    item_name: str | None = None
    is_repeatable: bool = False
    value_type: type = str
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_file(self) -> bool:
        """Whether the value may name a file."""
        return self.metavar in ("FILE", "NAME|FILE", "PATH", "SHEET")

    def validate_value(self, name: str, value: Any) -> None:
        """Raise ``InputError`` unless ``value`` is None, or within the choices and the limits."""
        if value is None:
            return
        if self.choices and value not in self.choices:
            raise create_unknown_name_error(name, str(value), self.choices)
        if self.minimum is not None:
            validate_range(name, value, self.minimum, self.maximum)


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """The base of the option groups, which validates each field against its declaration."""

    def __post_init__(self) -> None:
        for each in fields(self):
            each.metadata[Option].validate_value(each.name, getattr(self, each.name))

    def find_set_options(self, *names: str) -> list[str]:
        """Return those of ``names`` (default: all the fields) that differ from their defaults."""
        return [
            each.name
            for each in fields(self)
            if each.name in (names or [each.name])
            and _is_set(getattr(self, each.name), each.default)
        ]


def _is_set(value: Any, default: object) -> bool:
    # A DataFrame or an array does not compare to a single truth value.
    if isinstance(default, tuple | frozendict):
        return len(value) > 0
    return value is not None if default is None else bool(value != default)


def declare_option[T](
    default: T,
    doc: str,
    metavar: str | tuple[str, ...] | None = None,
    **settings: Any,
) -> T:
    """Declare a field of an option group, with the ``settings`` of ``Option``.

    An empty collection as ``default`` makes the option repeatable.
    """
    is_repeatable = isinstance(default, tuple | frozendict)
    option = Option(doc, metavar, is_repeatable=is_repeatable, **settings)
    return field(default=default, metadata={Option: option})


def get_options(group: type[OptionGroup]) -> dict[str, Option]:
    """Return the declarations of the fields of the dataclass ``group``, by name."""
    return {each.name: _get_option(each) for each in fields(group)}


def _get_option(declared: Field[Any]) -> Option:
    option: Option = declared.metadata[Option]
    is_union = isinstance(declared.type, UnionType)
    annotated_types = get_args(declared.type) if is_union else (declared.type,)
    number_type = next((each for each in (float, int) if each in annotated_types), None)
    return replace(option, value_type=number_type or option.value_type)


def reject_unused_options(names: Iterable[str], context: str) -> None:
    """Raise if there are ``names``: options that are set, but have no effect in ``context``."""
    if names := list(names):
        raise InputError(UNUSED_OPTIONS(options=names, context=context))


def create_missing_option_error(name: str, requirement: str) -> InputError:
    """Create the error for the absent option ``name``. ``requirement`` completes the sentence."""
    return InputError(MISSING_OPTION(option=name, requirement=requirement))


def validate_range(name: str, value: float | None, low: float, high: float | None = None) -> None:
    """Raise unless the option ``name`` is None or lies from ``low`` to ``high`` inclusive."""
    if value is None or (low <= value and (high is None or value <= high)):
        return
    allowed_range = f"at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise InputError(OUT_OF_RANGE(option=name, allowed_range=allowed_range, value=value))
