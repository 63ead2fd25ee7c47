"""Rules of the design that import-linter, ruff and mypy cannot express."""

import ast
import re

import pytest

from affybench.cli.commands import COMMANDS
from affybench.cli.parser import build_parser
from affybench.tracks.registry import DEFAULT_TRACK, TRACKS
from tests.conftest import ROOT

MODULES = {
    path.relative_to(ROOT / "affybench").as_posix(): ast.parse(path.read_bytes())
    for path in (ROOT / "affybench").rglob("*.py")
}


def find_nodes(predicate, include="", exclude=()):
    """Return the locations of matching nodes, in modules selected by path prefixes."""
    return [
        f"{name}:{node.lineno}"
        for name, tree in MODULES.items()
        if name.startswith(include) and not name.startswith(exclude)
        for node in ast.walk(tree)
        if predicate(node)
    ]


def is_call_of(node, *names):
    return isinstance(node, ast.Call) and ast.unparse(node.func) in names


def get_string(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_no_module_uses_locals_or_global():
    assert not find_nodes(lambda node: isinstance(node, ast.Global) or is_call_of(node, "locals"))


def test_harness_uses_only_its_protocols():
    assert not find_nodes(lambda node: is_call_of(node, "getattr", "hasattr"), "harness/")


def test_only_the_command_line_spells_flags():
    flags = {
        flag
        for command in COMMANDS.values()
        for action in build_parser(command)._actions
        for flag in action.option_strings
        if flag.startswith("--")
    }
    pattern = re.compile(rf"(?<![\w(-])({'|'.join(flags)})(?![\w-])")
    assert not find_nodes(lambda node: pattern.search(get_string(node)), exclude="cli/")
    templates = (ROOT / "reports").glob("*.j2")
    assert not [path.name for path in templates if pattern.search(path.read_text("utf-8"))]


@pytest.mark.parametrize("name", sorted(TRACKS.keys() - {DEFAULT_TRACK.name}))
def test_only_the_tracks_name_a_track(name):
    assert not find_nodes(lambda node: get_string(node) == name, exclude="tracks/")


def test_no_function_imports_a_module():
    def has_import(node):
        is_function = isinstance(node, ast.FunctionDef)
        return is_function and any(
            isinstance(each, ast.Import | ast.ImportFrom) for each in ast.walk(node)
        )

    assert not find_nodes(has_import)
