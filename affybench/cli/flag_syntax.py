"""Spell the options in messages as command-line flags."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from affybench.options.declaration import Option


def get_flag_name(name: str, option: Option | None = None) -> str:
    """Return the flag, without its dashes, of the Python parameter ``name``."""
    return ((option and option.item_name) or name).replace("_", "-")


@dataclass(frozen=True)
class FlagSyntax:
    """The ``OptionSyntax`` of the command line. ``flag_names`` is keyed by parameter name."""

    flag_names: Mapping[str, str]

    @classmethod
    def from_options(cls, options: Mapping[str, Option]) -> Self:
        return cls({name: get_flag_name(name, option) for name, option in options.items()})

    def format_option(self, name: str, value: object = None) -> str:
        flag = self.flag_names.get(name) or get_flag_name(name)
        if value is None or isinstance(value, bool):
            return f"--no-{flag}" if value is False else f"--{flag}"
        values = value if isinstance(value, list | tuple) else [value]
        return " ".join(f"--{flag} {shlex.quote(str(item))}" for item in values)

    def format_call(self, verb: str, *arguments: object, **options: object) -> str:
        words = [verb.replace("_", "-"), *(shlex.quote(str(item)) for item in arguments)]
        words += [self.format_option(name, value) for name, value in options.items()]
        return f"`affybench {' '.join(words)}`"
