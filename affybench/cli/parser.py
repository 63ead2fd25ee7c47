"""Generate a command's argument parser from the declaration of its verb."""

import argparse
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NoReturn, override

import affybench
from affybench.api.declaration import Verb, get_verb
from affybench.cli.flag_syntax import get_flag_name
from affybench.cli.key_value_options import CONVERTERS
from affybench.model.diagnostics import format_template
from affybench.model.errors import InputError
from affybench.options.declaration import Option

type Arguments = dict[str, Any]
"""The options that the user gave, and the command's defaults, by Python parameter name."""

# argparse reads a word with a leading dash as a flag. No command-line word contains this prefix.
_VALUE_PREFIX = "\0"


class ExitStatus(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    BAD_INPUT = 2
    INTERRUPTED = 130


@dataclass(frozen=True)
class Command:
    """A verb on the command line. Every parameter of the verb becomes an option.

    Attributes
    ----------
    verb_name
        The name of the public function.
    execute
        Calls the verb and prints its outcome. It returns an exit status, or None for success.
    positionals
        The parameters that are given without a flag.
    required
        The parameters that the command line requires, beyond those without a default.
    optional
        The parameters without a default that the command line does not require.
    defaults
        Defaults that differ from the verb's.
    switches
        The help of each boolean option that only the command line has.
    overrides
        Declarations that replace or add to the verb's. None removes an option.
    """

    verb_name: str
    execute: Callable[[Arguments], ExitStatus | None]
    positionals: Sequence[str] = ()
    _: KW_ONLY
    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    defaults: Mapping[str, object] = frozendict()
    switches: Mapping[str, str] = frozendict()
    overrides: Mapping[str, Option | None] = frozendict()

    @property
    def name(self) -> str:
        return self.verb_name.replace("_", "-")

    @cached_property
    def verb(self) -> Verb:
        return get_verb(getattr(affybench, self.verb_name))

    @property
    def summary(self) -> str:
        return (self.verb.function.__doc__ or "").partition("\n")[0]

    @property
    def options(self) -> dict[str, Option]:
        switches = {name: Option(text) for name, text in self.switches.items()}
        merged = {**self.verb.options, **self.overrides, **switches}
        return {name: option for name, option in merged.items() if option}

    def get_default(self, name: str) -> object:
        """Return the default of the option ``name``, or ``inspect.Parameter.empty``."""
        if parameter := self.verb.signature.parameters.get(name):
            return self.defaults.get(name, parameter.default)
        return False if name in self.switches else None

    def is_required(self, name: str) -> bool:
        has_no_default = self.get_default(name) is inspect.Parameter.empty
        return name in self.required or (has_no_default and name not in self.optional)


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _StoreOnce(argparse.Action):
    """Refuses a second value, which would otherwise replace the first in silence."""

    @override
    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        if self.dest in namespace:
            raise InputError(
                f"{option_string} is given twice, and `{parser.prog}` takes it once. Remove one."
            )
        setattr(namespace, self.dest, values)


def build_parser(command: Command) -> argparse.ArgumentParser:
    """Build the parser of ``command``. Options that are not given stay out of its namespace."""
    positional_usage = (_format_positional(command, name) for name in command.positionals)
    parser = _Parser(
        f"affybench {command.name}",
        usage=" ".join(["%(prog)s [OPTIONS]", *positional_usage]),
        description=command.summary,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, option in command.options.items():
        if name in command.positionals:
            _add_positional(parser, command, name, option)
        else:
            _add_flag(parser, command, name, option)
    return parser


def parse_arguments(command: Command, words: Sequence[str]) -> Arguments:
    """Parse the ``words`` that follow the command's name."""
    parsed = vars(build_parser(command).parse_intermixed_args(_prefix_values(command, words)))
    arguments = dict(command.defaults)
    for name, value in parsed.items():
        convert = CONVERTERS.get(name, tuple) if isinstance(value, list) else None
        arguments[name] = convert(value) if convert else value
    return arguments


def _prefix_values(command: Command, words: Sequence[str]) -> list[str]:
    """Prefix the values of flags, so that they may start with a dash, as in ``--missing ---``.

    Another flag of the command is never a value, so an omitted value remains an error.
    """
    value_counts = {"--help": 0}
    for name, option in command.options.items():
        flag, default = get_flag_name(name, option), command.get_default(name)
        if isinstance(default, bool):
            value_counts |= {f"--{flag}": 0, f"--no-{flag}": 0}
        elif name not in command.positionals:
            value_counts[f"--{flag}"] = _get_value_count(option) or 1
    prefixed, remaining_count = list(words), 0
    for index, word in enumerate(words):
        if word.partition("=")[0] in value_counts:
            remaining_count = value_counts.get(word, 0)
        elif remaining_count:
            prefixed[index] = _VALUE_PREFIX + word
            remaining_count -= 1
        elif word == "--":
            break
    return prefixed


def _get_value_count(option: Option) -> int | None:
    """Return argparse's ``nargs`` for a flag: None for a single value."""
    return len(option.metavar) if isinstance(option.metavar, tuple) else None


def _convert_value(option: Option, word: str) -> object:
    text = word.removeprefix(_VALUE_PREFIX)
    # An unset shell variable must not select the default, or the working directory.
    if not text and option.is_file:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return option.value_type(text)
    except ValueError:
        expected = "an integer" if option.value_type is int else "a number"
        raise argparse.ArgumentTypeError(f'"{text}" is not {expected}') from None


def _format_positional(command: Command, name: str) -> str:
    option = command.options[name]
    usage = f"{option.metavar}{'...' * option.is_repeatable}"
    return usage if command.is_required(name) else f"[{usage}]"


def _add_positional(
    parser: argparse.ArgumentParser, command: Command, name: str, option: Option
) -> None:
    required_count, optional_count = ("+", "*") if option.is_repeatable else (None, "?")
    count: Any = required_count if command.is_required(name) else optional_count
    parser.add_argument(name, metavar=option.metavar, nargs=count, help=_format_help(option))


def _add_flag(parser: argparse.ArgumentParser, command: Command, name: str, option: Option) -> None:
    default, help_text = command.get_default(name), _format_help(option)
    settings: dict[str, Any]
    if isinstance(default, bool):
        settings = {"action": argparse.BooleanOptionalAction if default else "store_true"}
    else:
        settings = {
            "action": "append" if option.is_repeatable else _StoreOnce,
            "metavar": option.metavar or "|".join(option.choices),
            "nargs": _get_value_count(option),
            "type": partial(_convert_value, option),
            "required": command.is_required(name),
        }
        help_text += " Repeatable." * option.is_repeatable + " Required." * settings["required"]
        if isinstance(default, str | int | float):
            help_text += f" Default: {default}."
    parser.add_argument(f"--{get_flag_name(name, option)}", dest=name, help=help_text, **settings)


def _format_help(option: Option) -> str:
    return format_template(option.doc).replace("%", "%%")
