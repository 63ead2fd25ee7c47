"""Hash a user's code and the files that it depends on, so that fits and caches detect edits."""

import ast
import dis
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError
from affybench.plugins.module_loader import find_import_root, is_library_file
from affybench.runtime.cache import hash_file, hash_values
from affybench.runtime.diagnostics import emit_diagnostic

DEPENDS_WITHOUT_CACHE = DiagnosticType(
    "depends_without_cache",
    Severity.INFO,
    "{subject} runs every time, since depends applies only with cache = true.",
)
OBJECT_NOT_CACHED = DiagnosticType(
    "object_not_cached",
    Severity.INFO,
    "{subject} is not cached: only a function named by its file can be.",
)


def hash_source_files(path: Path) -> str:
    """Hash the file ``path`` and, transitively, the user's modules that it imports."""
    roots = [path.parent, find_import_root(path)[0]]
    files = [path]
    for file in files:
        if file.suffix == ".py" and not is_library_file(str(file)):
            for imported in _find_imported_files(file, roots):
                if imported not in files and not is_library_file(str(imported)):
                    files.append(imported)
    return hash_values([hash_file(file) for file in files])


def _find_imported_files(path: Path, roots: list[Path]) -> Iterator[Path]:
    """Yield the files under ``roots`` that any import statement of ``path`` can load."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        # It cannot run, so it imports nothing.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                modules, directories = [alias.name for alias in aliases], roots
            case ast.ImportFrom(module=package, names=aliases, level=level):
                modules = [f"{package or ''}.{alias.name}".lstrip(".") for alias in aliases]
                directories = list(path.parents[level - 1 : level]) if level else roots
            case _:
                continue
        for directory in directories:
            for module in modules:
                base = directory
                for part in module.split("."):
                    base /= part
                    yield from filter(Path.is_file, [base / "__init__.py", base.with_suffix(".py")])


def hash_callable(function: object) -> str:
    """Hash a callable with its nested code, defaults, closure, state and the globals it names.

    A library's functions and classes count by their names alone.
    """
    return hash_values(_Describer(function).describe(function))


class _Describer:
    """Converts objects to nested plain values that are equal in every process."""

    def __init__(self, root: object) -> None:
        self._root = root
        # The objects being described, outermost first, by which a cycle is detected.
        self._stack: list[object] = []
        # Each function and class is described once, and later referred to by its index here.
        self._definitions: list[object] = []

    def describe(self, value: Any) -> object:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        for depth, outer in enumerate(self._stack):
            if outer is value:
                return "cycle", depth
        if isinstance(value, FunctionType | type):
            if value in self._definitions:
                return "definition", self._definitions.index(value)
            self._definitions.append(value)
        self._stack.append(value)
        try:
            return self._describe_object(value)
        finally:
            self._stack.pop()

    def _describe_all(self, values: Iterable[object]) -> list[object]:
        return [self.describe(value) for value in values]

    def _describe_object(self, value: Any) -> object:
        match value:
            case np.ndarray() if type(value) is np.ndarray:
                return (
                    self.describe(value.tolist()) if value.dtype.hasobject else hash_values(value)
                )
            case list() | tuple():
                return self._describe_all(value)
            case set() | frozenset():
                return sorted(map(hash_values, self._describe_all(value)))
            case dict() | frozendict():
                return self._describe_all(value.items())
            case CodeType():
                parts = value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
                return value.co_code, self._describe_all(parts)
            case ModuleType():
                return value.__name__
            case type():
                return self._describe_class(value)
            case FunctionType() if value is self._root or _is_user_code(value.__code__):
                return self._describe_function(value)
            case property():
                return self.describe(value.fget)
            case FunctionType() if not hasattr(value, "__wrapped__"):
                return value.__module__, value.__qualname__
        # A decorator's own state, such as a cache or compiled code, changes as it is used.
        if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(
            value, staticmethod | classmethod
        ):
            return self.describe(value.__wrapped__)
        if inspect.ismethod(value):
            return self._describe_all([value.__func__, value.__self__])
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            # It has no state that could be pickled, like a lock or an open file.
            return self._describe_all([type(value), getattr(value, "func", None)])
        if isinstance(reduced, str):
            return reduced
        return self._describe_all(
            list(part) if isinstance(part, Iterator) else part for part in reduced
        )

    def _describe_class(self, cls: type) -> object:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if cls.__module__.partition(".")[0] in sys.stdlib_module_names or (
            file and is_library_file(file)
        ):
            return cls.__module__.partition(".")[0], cls.__qualname__
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__")
            or (isinstance(member, FunctionType) and "annotate" not in name)
        }
        return self._describe_all([cls.__bases__, members])

    def _describe_function(self, function: FunctionType) -> object:
        codes = list(_walk_code(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        global_names = {
            instruction.argval
            for code in codes
            for instruction in dis.get_instructions(code)
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
        }
        cells = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            # An unassigned variable has an empty cell.
            with suppress(ValueError):
                cells[name] = cell.cell_contents
        scope = {
            name: function.__globals__[name]
            for name in sorted(global_names & function.__globals__.keys())
        }
        modules = [value for value in (scope | cells).values() if _is_user_module(value)]
        attributes = {}
        for module in modules:
            for name in names:
                if name in vars(module):
                    value = attributes[f"{module.__name__}.{name}"] = vars(module)[name]
                    if _is_user_module(value) and value not in modules:
                        modules.append(value)
        defaults = function.__defaults__, function.__kwdefaults__
        return self._describe_all([function.__code__, defaults, cells, scope, attributes])


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code`` and all the code nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _is_user_code(code: CodeType) -> bool:
    return not is_library_file(code.co_filename)


def _is_user_module(value: object) -> bool:
    file = vars(value).get("__file__") if isinstance(value, ModuleType) else None
    return file is not None and not is_library_file(file)


class Dependencies:
    """Files and directories, with the hashes that they had when the code was loaded."""

    def __init__(self, paths: Iterable[str | Path], subject: object) -> None:
        self._paths = sorted({Path(path).absolute() for path in paths})
        missing = [path for path in self._paths if not path.exists()]
        if missing:
            raise InputError(
                f"{subject}: `depends` lists missing paths: {format_name_list(missing)}."
            )
        self._initial_hashes = self._hash_files()

    def get_cache_key(self, *settings: object) -> str | None:
        """Return None after an edit, since it is then unknown which version ran."""
        hashes = self._hash_files()
        return hash_values(hashes, settings) if hashes == self._initial_hashes else None

    def _hash_files(self) -> dict[str, str]:
        files = (file for path in self._paths for file in (path, *path.rglob("*")))
        return {
            str(file): hash_file(file) for file in files if file.is_file() and file.suffix != ".pyc"
        }


def track_dependencies(
    settings: dict[str, Any], source_files: Iterable[str | Path], subject: object
) -> Dependencies | None:
    """Return None unless ``settings`` ask for caching, since a program may read any file."""
    if settings.get("cache"):
        return Dependencies([*source_files, *settings.get("depends", ())], subject)
    if settings.get("depends"):
        emit_diagnostic(DEPENDS_WITHOUT_CACHE(subject=str(subject)))
    return None


def find_argument_files(arguments: Iterable[str], directory: Path) -> list[Path]:
    """Return the files in a command, also those of ``--config=a.yml`` and ``sh -c "R a.R"``."""
    words = []
    for argument in arguments:
        words += [argument, argument.partition("=")[2], *re.split(r"[\s=;'\"]", argument)]
    # Unlike pathlib, os.path answers False for text that is too long to be a path.
    return [directory / word for word in words if os.path.isfile(directory / word)]  # noqa: PTH113
