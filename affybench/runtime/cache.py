"""The content-addressed cache. Entries are checksummed and written atomically."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from isal.isal_zlib import crc32

from affybench.runtime.config import get_config
from affybench.runtime.paths import (
    PACKAGE_DIRECTORY,
    get_cache_directory,
    remove_abandoned_paths,
    write_atomically,
)

# Incremented when pickled classes are renamed, so that no release loads another's entries.
_VERSION_DIRECTORY = "v2"
# The kinds of entry that hold results, as opposed to converted inputs.
_RESULT_KINDS = ("outputs", "scores", "figures")


def hash_values(*parts: object) -> str:
    """Hash NumPy arrays, bytes, and plain values nested in lists, tuples and dicts."""
    state = hashlib.sha256()

    def add_part(part: Any) -> None:
        if isinstance(part, bytes):
            state.update(b"bytes %d:" % len(part) + part)
        elif hasattr(part, "tobytes"):
            add_part((part.dtype.str, part.shape, part.tobytes()))
        elif isinstance(part, dict):
            add_part(sorted(part.items()))
        elif isinstance(part, list | tuple) and not all(type(item) is str for item in part):
            state.update(b"sequence %d:" % len(part))
            for item in part:
                add_part(item)
        elif part is None or isinstance(part, str | int | float | list | tuple):
            state.update(repr(part).encode() + b";")
        else:
            # The repr of anything else may be abridged, which would let two inputs share a key.
            raise TypeError(f"cannot hash a {type(part).__name__}")

    add_part(parts)
    return state.hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def hash_package_source(*subpackages: str) -> str:
    """Hash the Python version and the source of ``subpackages``, by default of all of them."""
    roots = [PACKAGE_DIRECTORY / name for name in subpackages] or [PACKAGE_DIRECTORY]
    files = sorted(file for root in roots for file in root.rglob("*.py"))
    return hash_values(sys.version, [file.read_bytes() for file in files])


def get_entry_directory(kind: str) -> Path:
    """Return the directory of one kind of entry. Kernels pickle none of our classes."""
    root = get_cache_directory()
    return root / kind if kind == "kernels" else root / _VERSION_DIRECTORY / kind


# Once per process, since a directory can hold many thousands of entries.
_clean_directory = cache(remove_abandoned_paths)


def _compute_checksum(key: str, payload: bytes | memoryview) -> bytes:
    return crc32(payload, crc32(key.encode())).to_bytes(4)


def load_cache_entry(kind: str, key: str) -> Any:
    """Return an entry, or None if it is missing or corrupt."""
    if kind in _RESULT_KINDS and not get_config().use_cache:
        return None
    try:
        content = memoryview((get_entry_directory(kind) / key).read_bytes())
    except OSError:
        return None
    return pickle.loads(content[4:]) if content[:4] == _compute_checksum(key, content[4:]) else None


def save_cache_entry(kind: str, key: str, value: object) -> None:
    """Store an entry. If the cache is full or read-only, do nothing."""
    payload = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    target = get_entry_directory(kind) / key
    _clean_directory(target.parent)
    with (
        suppress(OSError),
        write_atomically(target, remove_abandoned=False) as temporary_path,
        temporary_path.open("wb") as stream,
    ):
        stream.write(_compute_checksum(key, payload))
        stream.write(payload)


def get_or_compute[T](kind: str, key: str, compute: Callable[[], T]) -> T:
    """Return the cached value, or else call ``compute`` and store its result."""
    value: T | None = load_cache_entry(kind, key)
    if value is None:
        value = compute()
        save_cache_entry(kind, key, value)
    return value
