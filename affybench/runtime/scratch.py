"""Tables in scratch files, for studies that do not fit in memory, and for clusters.

They use reads and writes, not memory maps, since mapped pages count as the process's memory.
"""

import os
import platform
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from math import ceil, prod
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy from filelock import FileLock

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.runtime.parallel import split_range

# The number of values of a summarised table that are processed at once.
CHUNK_VALUES = 1 << 20
_SHARED_PREFIX = "affybench-scratch-"
# A network file system may hide another host's lock, so its directory must be this old.
_ABANDONED_SECONDS = 24 * 3600

SCRATCH_TOO_SMALL = DiagnosticType(
    "scratch_too_small",
    Severity.ERROR,
    "the scratch files need about {required}, and {directory} has {free} free.",
    "Free some space there, or set {@scratch} to another directory.",
)
SCRATCH_UNUSABLE = DiagnosticType(
    "scratch_unusable",
    Severity.ERROR,
    "{directory} cannot hold scratch files: {cause}.",
    "Set {@scratch} to a writable directory with free space.",
)


class Table(Protocol):
    """A NumPy array, or a table on disk whose rows or columns are read as NumPy arrays."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, values: Any, /) -> None: ...


class ScratchFile(Protocol):
    directory: Path

    @contextmanager
    def open(self) -> Iterator[BinaryIO]: ...


class PrivateFile:
    """An unnamed file, whose space the operating system reclaims however the process exits."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._lock:
            yield self._file


class SharedFile:
    """A named file that workers can open. It is deleted with this object, not with its copies."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / os.urandom(8).hex()
        self.path.touch()
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        # A network file system publishes writes to other hosts only when the file is closed.
        with self.path.open("r+b", buffering=0) as stream:
            yield stream


class DiskTable:
    """A matrix in a file, indexed by a row, a slice of rows, or ``[:, columns]``.

    Each row is padded to a multiple of ``alignment`` bytes.
    """

    ndim = 2

    def __init__(
        self, file: ScratchFile, shape: tuple[int, ...], dtype: DTypeLike, alignment: int = 1
    ) -> None:
        self.shape, self.dtype, self._file = shape, np.dtype(dtype), file
        self._row_bytes = ceil(shape[1] * self.dtype.itemsize / alignment) * alignment
        require_disk_space(file.directory, shape[0] * self._row_bytes)
        with self._open() as stream:
            stream.truncate(shape[0] * self._row_bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        rows, columns = self._get_ranges(key)
        values = np.empty((len(rows), len(columns)), self.dtype)
        with self._open() as stream:
            for offset, part in self._iterate_extents(rows, columns, values):
                stream.seek(offset)
                while part:
                    if not (count := stream.readinto(part)):  # type: ignore[attr-defined]
                        raise OSError("unexpected end of file")
                    part = part[count:]
        return values[0] if isinstance(key, int) else values

    def __setitem__(self, key: Any, values: Any) -> None:
        rows, columns = self._get_ranges(key)
        buffer = np.ascontiguousarray(
            np.broadcast_to(values, (len(rows), len(columns))), self.dtype
        )
        with self._open() as stream:
            for offset, part in self._iterate_extents(rows, columns, buffer):
                stream.seek(offset)
                while part:
                    part = part[stream.write(part) :]

    @property
    def T(self) -> TransposedTable:
        return TransposedTable(self)

    def take_first_rows(self, row_count: int) -> DiskTable:
        view = copy(self)
        view.shape = (row_count, self.shape[1])
        return view

    def map_to_memory(self) -> NDArray[Any]:
        """Return a copy-on-write memory map of the table."""
        with self._open() as stream:
            width = self._row_bytes // self.dtype.itemsize
            padded = np.memmap(stream, self.dtype, "c", shape=(len(self), width))
        return np.asarray(padded)[:, : self.shape[1]]

    def _get_ranges(self, key: Any) -> tuple[range, range]:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        rows = slice(rows, rows + 1) if isinstance(rows, int) else rows
        return range(*rows.indices(self.shape[0])), range(*columns.indices(self.shape[1]))

    def _iterate_extents(
        self, rows: range, columns: range, values: NDArray[Any]
    ) -> Iterator[tuple[int, memoryview]]:
        """Yield the offset of each contiguous range of the file, with its bytes of ``values``."""
        content = values.reshape(-1).view(np.uint8).data
        length = len(columns) * self.dtype.itemsize
        start = rows.start * self._row_bytes + columns.start * self.dtype.itemsize
        if length == self._row_bytes:
            yield start, content
            return
        for row in range(len(rows)):
            yield start + row * self._row_bytes, content[row * length : (row + 1) * length]

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with self._file.open() as stream:
                yield stream
        except OSError as error:
            raise create_scratch_error(self._file.directory, error) from None


class TransposedTable:
    """The transposed view of a ``DiskTable``, indexed by a slice of rows."""

    ndim = 2

    def __init__(self, table: DiskTable) -> None:
        self._table, self.shape, self.dtype = table, table.shape[::-1], table.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self._table[:, rows].T

    def map_to_memory(self) -> NDArray[Any]:
        return self._table.map_to_memory().T


def to_numpy_array(table: Any) -> Any:
    """Return a memory map of ``table`` if it is on disk, and otherwise ``table`` itself."""
    return table.map_to_memory() if isinstance(table, DiskTable | TransposedTable) else table


def split_rows(table: Table) -> list[slice]:
    """Split the rows of ``table`` into slices of at most about ``CHUNK_VALUES`` values."""
    return split_range(table.shape[0], max(CHUNK_VALUES // max(prod(table.shape[1:]), 1), 1))


def iterate_row_chunks(table: Table) -> Iterator[NDArray[Any]]:
    return (table[rows] for rows in split_rows(table))


def format_byte_count(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{ceil(size / 1e6)} MB"


def require_disk_space(directory: Path, required_bytes: int) -> None:
    """Create ``directory``, and raise ``InputError`` unless it can store ``required_bytes``."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        free = shutil.disk_usage(directory).free
    except OSError as error:
        raise create_scratch_error(directory, error) from None
    if required_bytes > free:
        sizes = {"required": format_byte_count(required_bytes), "free": format_byte_count(free)}
        raise InputError(SCRATCH_TOO_SMALL(directory=directory, **sizes))


def create_scratch_error(directory: Path, error: OSError) -> InputError:
    return InputError(SCRATCH_UNUSABLE(directory=directory, cause=error.strerror or str(error)))


@contextmanager
def create_shared_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in ``parent``, which is locked during the block and then removed."""
    require_disk_space(parent, 0)
    remove_abandoned_directories(parent)
    directory = parent / f"{_SHARED_PREFIX}{os.urandom(6).hex()}@{platform.node()}"
    with FileLock(_get_lock_path(directory)):
        try:
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            _remove_directory(directory)


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the shared directories in ``parent`` whose process was killed."""
    for directory in parent.glob(f"{_SHARED_PREFIX}*/"):
        with suppress(OSError):
            is_local = directory.name.endswith(f"@{platform.node()}")
            if is_local or time.time() - directory.stat().st_mtime > _ABANDONED_SECONDS:
                with FileLock(_get_lock_path(directory), blocking=False):
                    _remove_directory(directory)


def _get_lock_path(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.lock")


def _remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        _get_lock_path(directory).unlink()
