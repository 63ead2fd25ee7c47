"""Find a user's Python function, load it and read its settings."""

import inspect
import os
import sys
import sysconfig
import threading
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import invalidate_caches
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
lazy from importlib.metadata import EntryPoints, entry_points

from affybench.model.arguments import to_list
from affybench.model.errors import InputError
from affybench.pipeline.method_files import METHOD_FILE_NOT_FOUND
from affybench.runtime.paths import PACKAGE_DIRECTORY


@dataclass
class _CodeDirectory:
    """A directory of user code. Two may each have a ``helper.py``, so one is active at a time."""

    root: Path
    # The modules that were imported before any of this directory's files was run.
    imported_before: set[str] = field(default_factory=lambda: set(sys.modules))
    inactive_modules: dict[str, Any] = field(default_factory=dict)

    def unload_modules(self) -> dict[str, Any]:
        names = [
            name
            for name in sys.modules.keys() - self.imported_before
            if self._contains_module(name)
        ]
        return {name: sys.modules.pop(name) for name in names}

    def _contains_module(self, module: str) -> bool:
        top, file = module.partition(".")[0], getattr(sys.modules[module], "__file__", None)
        if not _is_user_source(top, file):
            return False
        path = Path(str(file))
        return path == self.root / f"{top}.py" or path.is_relative_to(self.root / top)


# In order of use: the last one's modules are those in ``sys.modules``.
_directories: dict[Path, _CodeDirectory] = {}
_IMPORT_LOCK = threading.Lock()


def get_entry_points(kind: str) -> EntryPoints:
    """Return the entry points of installed packages; ``kind`` is "methods" or "steps"."""
    return entry_points(group=f"affybench.{kind}")


@dataclass(frozen=True)
class FunctionReference:
    """The location of a function: a module name or an absolute file path, and an attribute."""

    source: str
    attribute: str

    @classmethod
    def parse(cls, text: str, directory: Path, default: str) -> FunctionReference | None:
        """Parse ``FILE.py``, ``FILE.py:NAME`` or ``MODULE:NAME``. Return None for other text."""
        source, _, attribute = (text, "", "") if text.endswith(".py") else text.rpartition(":")
        if not source.endswith(".py"):
            return cls(source, attribute) if source else None
        path = directory / Path(source).expanduser()
        if not path.is_file():
            raise InputError(METHOD_FILE_NOT_FOUND(path=path))
        return cls(str(path.resolve()), attribute or default)

    @property
    def files(self) -> list[str]:
        return [self.source] if self.source.endswith(".py") else []

    @cached_property
    def _file(self) -> Path | None:
        """The user's own source file, or None for an installed library's module."""
        if self.files:
            return Path(self.source)
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        spec = None if self.source == "__main__" else find_spec(self.source)
        if spec is None or not _is_user_source(self.source.partition(".")[0], spec.origin):
            return None
        return Path(str(spec.origin)).resolve()

    @cached_property
    def _root(self) -> Path | None:
        return self._file and find_import_root(self._file)[0]

    def load(self, modules: dict[str, Any]) -> Any:
        """Return the function. A user's file that is not in ``modules`` is executed again."""
        if self._file is None:
            return resolve_name(f"{self.source}:{self.attribute}")
        if self.source not in modules:
            modules[self.source] = _run_file(self._file)
        try:
            return attrgetter(self.attribute)(modules[self.source])
        except AttributeError:
            raise LookupError(f"{self.source} defines no function named {self.attribute}") from None

    def activate_imports(self) -> None:
        """Make ``import`` find the modules in this function's directory."""
        if self._root:
            _activate_directory(self._root)


def _is_user_source(package: str, file: str | None) -> bool:
    """Return True if ``file`` may be executed again. Some libraries cannot be imported twice."""
    return package != "affybench" and str(file).endswith(".py") and not is_library_file(str(file))


def is_library_file(file: str) -> bool:
    """Return True if ``file`` belongs to Python, to an installed package or to affybench."""
    path = Path(file)
    if file.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return path.is_relative_to(sysconfig.get_path("stdlib")) or path.is_relative_to(
        PACKAGE_DIRECTORY
    )


def find_import_root(path: Path) -> tuple[Path, str]:
    """Return the directory above the package of ``path``, and its module name."""
    root, name = path.parent, path.stem
    while (root / "__init__.py").exists() and root != root.parent:
        root, name = root.parent, f"{root.name}.{name}"
    return root, name


def _prepend_search_path(directory: Path) -> None:
    sys.path[:] = [str(directory), *(other for other in sys.path if other != str(directory))]


def _activate_directory(root: Path) -> _CodeDirectory:
    with _IMPORT_LOCK:
        last = next(reversed(_directories.values()), None)
        if last and last.root == root:
            return last
        if last:
            last.inactive_modules = last.unload_modules()
        directory = _directories[root] = (
            _directories.pop(root) if root in _directories else _CodeDirectory(root)
        )
        sys.modules.update(directory.inactive_modules)
        _prepend_search_path(root)
        return directory


def _run_file(path: Path) -> Any:
    """Run ``path`` as a registered module, so that relative imports and multiprocessing work."""
    root, name = find_import_root(path)
    _activate_directory(root).unload_modules()
    _prepend_search_path(root)
    _prepend_search_path(path.parent)
    invalidate_caches()
    spec = spec_from_file_location(f"{name}_method" if name in sys.modules else name, path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Python takes a .pyc as current if an edit keeps the file's size and mtime.
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = previous_setting
    return module


def get_function_settings(function: Any) -> dict[str, Any]:
    """Return the attributes of ``function`` that correspond to keys of a method file."""
    names = ("description", "scale", "timeout", "cache")
    settings = {name: getattr(function, name) for name in names if hasattr(function, name)}
    # A callable object's docstring is that of its class, which for a partial says nothing.
    documented = function.func if isinstance(function, partial) else function
    settings.setdefault("description", (inspect.getdoc(documented) or "").partition("\n")[0])
    cited = [getattr(function, name, None) for name in ("citation", "citations")]
    settings["citations"] = [citation for value in cited for citation in to_list(value)]
    settings["depends"] = [os.fspath(path) for path in to_list(getattr(function, "depends", ()))]
    return settings


def get_source_files(function: Any) -> list[str]:
    """Return the file of the module that defines ``function``, if it has one."""
    file = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
    return [file] if file else []
