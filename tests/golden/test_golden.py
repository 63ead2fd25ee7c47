"""The interface and the behaviour of the last release, recorded as a black box."""

import csv
import inspect
import math
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

import affybench
from affybench.cli.commands import COMMANDS
from affybench.cli.parser import build_parser

DIRECTORY = Path(__file__).parent
INTERFACE = tomllib.loads((DIRECTORY / "interface.toml").read_text(encoding="utf-8"))


def sum_absolute_values(path):
    total = 0.0
    with Path(path).open(encoding="utf-8", newline="") as stream:
        for cell in [cell for row in list(csv.reader(stream))[1:] for cell in row[1:]]:
            with suppress(ValueError):
                total += abs(float(cell)) if math.isfinite(float(cell)) else 0
    return total


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_function_keeps_its_parameters_and_defaults(name):
    function = eval(f"lambda {INTERFACE['signatures'][name][1:-1]}: None", {"inf": math.inf})
    released = inspect.signature(function).parameters.values()
    current = inspect.signature(getattr(affybench, name)).parameters.values()
    current = [parameter.replace(annotation=parameter.empty) for parameter in current]
    additions = [parameter for parameter in current if parameter not in released]
    assert [parameter for parameter in current if parameter in released] == list(released)
    assert all(
        each.kind is each.KEYWORD_ONLY and each.default is not each.empty for each in additions
    )


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_command_keeps_its_flags(name):
    flags = {
        flag for action in build_parser(COMMANDS[name])._actions for flag in action.option_strings
    }
    assert set(INTERFACE["flags"][name].split()) <= flags


def test_commands_give_the_recorded_statuses_files_and_numbers(cli, shared):
    for command in tomllib.loads((DIRECTORY / "commands.toml").read_text("utf-8"))["commands"]:
        line = command["line"]
        words = [word.replace("$SHARED", str(shared / "data")) for word in shlex.split(line)]
        status, _, stderr = cli(*words)
        assert status == command["status"], f"{line}\n{stderr}"
        assert all(Path(file).is_file() for file in command.get("files", ())), line
        sums = {file: sum_absolute_values(file) for file in command.get("sums", ())}
        # Another processor may change the last digits.
        assert sums == pytest.approx(command.get("sums", {}), rel=1e-7), line
