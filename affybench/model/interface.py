"""The interface that the user called: how it spells options, and the call for the manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class OptionSyntax(Protocol):
    """Spells options and verbs for one interface. Implementations are picklable."""

    def format_option(self, name: str, value: object = None) -> str: ...

    def format_call(self, verb: str, *arguments: object, **options: object) -> str: ...


class PythonSyntax:
    """Spells an option as a keyword argument, and a verb as a function of the package."""

    def format_option(self, name: str, value: object = None) -> str:
        return f"`{name}`" if value is None else f"`{name}={value!r}`"

    def format_call(self, verb: str, *arguments: object, **options: object) -> str:
        keywords = (f"{name}={value!r}" for name, value in options.items())
        return f"`affybench.{verb}({', '.join([*map(repr, arguments), *keywords])})`"


_syntax: ContextVar[OptionSyntax] = ContextVar("option_syntax")


def get_option_syntax() -> OptionSyntax:
    return _syntax.get(PythonSyntax())


@contextmanager
def use_option_syntax(syntax: OptionSyntax) -> Iterator[None]:
    """Spell the options in every message of this context with ``syntax``."""
    with _syntax.set(syntax):
        yield


def format_option(name: str, value: object = None) -> str:
    """Spell the Python parameter ``name``, with ``value`` if that is not None."""
    return get_option_syntax().format_option(name, value)


def format_call(verb: str, *arguments: object, **options: object) -> str:
    """Spell a call of the public function ``verb``."""
    return get_option_syntax().format_call(verb, *arguments, **options)


_invocation: ContextVar[str] = ContextVar("invocation", default="")


def get_invocation() -> str:
    return _invocation.get()


@contextmanager
def record_invocation(text: str) -> Iterator[None]:
    """Record ``text`` for this context, unless an outer call has been recorded."""
    with _invocation.set(_invocation.get() or text):
        yield
