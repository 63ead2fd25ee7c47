"""Declare a public function as a verb, from which its docstring and its command are generated."""

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from numbers import Integral
from types import FunctionType
from typing import Any

from affybench.model.diagnostics import format_template
from affybench.model.interface import PythonSyntax, record_invocation, use_option_syntax
from affybench.options.declaration import Option, OptionGroup, get_options

_PARAMETERS_PLACEHOLDER = "{parameters}"


@dataclass(frozen=True)
class Verb:
    """A public function, with the declaration of each of its parameters, in order."""

    function: Callable[..., Any]
    signature: inspect.Signature
    options: dict[str, Option]


_VERBS: dict[str, Verb] = {}


def declare_verb[**Parameters, Result](
    *groups: type[OptionGroup], **options: Option
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Match each parameter of a function to a field of ``groups``, or to one of ``options``.

    ``options`` declares what only this verb takes, and overrides ``groups``. The line
    ``{parameters}`` of the docstring is replaced by their descriptions, and each call is recorded
    for the manifest.
    """
    declared = {name: each for group in groups for name, each in get_options(group).items()}
    declared |= options

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = _get_unannotated_signature(function)

        @wraps(function)
        def call_verb(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            kwargs.update({name: _convert_integer(value) for name, value in kwargs.items()})
            arguments = signature.bind(*args, **kwargs).arguments
            for name in arguments.keys() & options.keys():
                options[name].validate_value(name, arguments[name])
            with record_invocation(_format_invocation(function.__name__, arguments)):
                return function(*args, **kwargs)

        verb = Verb(call_verb, signature, {name: declared[name] for name in signature.parameters})
        call_verb.__doc__ = (function.__doc__ or "").replace(
            _PARAMETERS_PLACEHOLDER, _format_parameters(verb)
        )
        _VERBS[function.__name__] = verb
        return call_verb

    return decorate


def get_verb(function: Callable[..., Any]) -> Verb:
    """Return the declaration of the public ``function``."""
    return _VERBS[function.__name__]


def _convert_integer(value: object) -> object:
    """Convert a NumPy integer, which can overflow and is no ``int``. Return other values as is."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, int) else value


def _get_unannotated_signature(function: Any) -> inspect.Signature:
    """Reading annotations, even as strings, would resolve their lazy imports, such as pandas."""
    bare_function = FunctionType(
        function.__code__, {}, argdefs=function.__defaults__, kwdefaults=function.__kwdefaults__
    )
    return inspect.signature(bare_function)


def _format_parameters(verb: Verb) -> str:
    """Return the numpydoc section "Parameters" of ``verb``."""
    lines = ["Parameters", "----------"]
    for name, parameter in verb.signature.parameters.items():
        option = verb.options[name]
        choices = f"One of {', '.join(map(repr, option.choices))}." if option.choices else ""
        with use_option_syntax(PythonSyntax()):
            text = format_template(" ".join(filter(None, [option.doc, choices, option.python_doc])))
        lines.append(f"*{name}" if parameter.kind is parameter.VAR_POSITIONAL else name)
        lines += textwrap.wrap(text, 96, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)


def _format_invocation(name: str, arguments: Mapping[str, object]) -> str:
    keywords = (f"{key}={_format_argument(value)}" for key, value in arguments.items())
    return f"affybench.{name}({', '.join(keywords)})"


def _format_argument(value: object) -> str:
    match value:
        case os.PathLike():
            return repr(os.fspath(value))
        case Mapping():
            items = (f"{key!r}: {_format_argument(item)}" for key, item in value.items())
            return "{" + ", ".join(items) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_format_argument, value)) + "]"
        case None | str() | int() | float():
            return repr(value)
    return getattr(value, "__name__", f"<{type(value).__name__}>")
