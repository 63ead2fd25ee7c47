"""Cache keys, and the software environment on which they and a worker's results depend."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from operator import attrgetter

from affybench import __version__
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.runtime.cache import hash_package_source, hash_values

_LIBRARIES = ("numpy", "scipy", "numba", "pandas", "scikit-learn")

WORKER_MISMATCH = DiagnosticType(
    "worker_mismatch",
    Severity.ERROR,
    "a worker differs from this machine in its {differences:list}.",
    "Give the workers the same environment, and the same files at the same paths.",
)


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of affybench, Python and the numerical libraries."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"affybench": __version__, "python": platform.python_version(), **libraries}


def get_environment() -> dict[str, object]:
    """Return what must be equal on a worker for its results to equal this machine's."""
    return {"code": hash_package_source(), **get_versions()}


def check_worker_matches(actual: Mapping[str, object], expected: Mapping[str, object]) -> None:
    """Raise ``InputError`` if a worker's ``actual`` values differ from the caller's."""
    if differences := [key for key, value in actual.items() if value != expected.get(key)]:
        raise InputError(WORKER_MISMATCH(differences=differences))


def compute_cache_key(*parts: object) -> str:
    """Hash ``parts``, with every field of each dataclass in them, and the environment."""
    return hash_values(_flatten_value(parts), get_environment(), sys.platform)


def _flatten_value(value: object) -> object:
    """Convert dataclasses, mappings and paths to the values that ``hash_values`` accepts."""
    match value:
        case list() | tuple():
            return value if set(map(type, value)) <= {str} else list(map(_flatten_value, value))
        case Mapping():
            return _flatten_value([list(value), list(value.values())])
        case os.PathLike():
            return os.fspath(value)
    if is_dataclass(value):
        values = {field.name: attrgetter(field.name)(value) for field in fields(value)}
        return type(value).__qualname__, _flatten_value(values)
    return value
