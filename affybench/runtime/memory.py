"""Memory budgets, and the workspaces that store a run's tables in memory or on disk."""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf, prod
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
lazy import psutil

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.runtime.config import ExecutionConfig, get_config
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.parallel import get_job_count, map_ordered
from affybench.runtime.paths import get_cache_directory, to_absolute_path
from affybench.runtime.scratch import (
    DiskTable,
    PrivateFile,
    Table,
    format_byte_count,
    remove_abandoned_directories,
    require_disk_space,
)

# The memory of the interpreter, the libraries and the layout.
_OVERHEAD_BYTES = 250_000_000
# Below this estimate, the available memory is not queried.
_SMALL_JOB_BYTES = 500_000_000
# Reading a table by columns takes one read for each row, which is efficient from about this size.
_EFFICIENT_READ_BYTES = 1 << 16
_MIN_READ_BYTES = 1 << 20
_SIZE_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?)b?", re.IGNORECASE)
# The file with a group's limit in cgroup v2 and v1, by the controller's name.
_LIMIT_FILES = {
    "": "sys/fs/cgroup{}/memory.max",
    "memory": "sys/fs/cgroup/memory{}/memory.limit_in_bytes",
}

INVALID_MEMORY_SIZE = DiagnosticType(
    "invalid_memory_size",
    Severity.ERROR,
    "{@memory} takes a size with its unit, such as 4GB or 800MB, not {size}.",
)
OUT_OF_MEMORY = DiagnosticType(
    "out_of_memory",
    Severity.ERROR,
    "{job} need about {required} of memory, and {free} is free.",
    "Use a machine with more memory.",
)
OUT_OF_MEMORY_WITH_SCRATCH = DiagnosticType(
    "out_of_memory_with_scratch",
    Severity.ERROR,
    "{job} need about {required} of memory even with scratch files, and {free} is free.",
    "Use a machine with more memory, or another measure.",
)
MEMORY_LIMIT_TOO_LOW = DiagnosticType(
    "memory_limit_too_low", Severity.INFO, "{job} need about {required}, which exceeds {@memory}."
)
USING_SCRATCH_FILES = DiagnosticType(
    "using_scratch_files",
    Severity.INFO,
    "To save memory, {job} use up to {size} of scratch files in {directory}. "
    "The results are the same.",
)


def read_cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Return the memory limits of this process's cgroups, which containers and Slurm set."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for level in (group, *Path(group).parents):
                with suppress(KeyError, OSError, ValueError):
                    limits.append(int((root / _LIMIT_FILES[controller].format(level)).read_text()))
    return limits


def get_available_memory() -> int:
    """Return the bytes that this process can allocate, given its cgroups and ``ulimit -v``."""
    limits = [psutil.virtual_memory().available, *read_cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return min(limits)


def require_memory(buffer_bytes: int, description: str) -> None:
    """Raise ``InputError`` if ``buffer_bytes``, which cannot be stored on disk, do not fit."""
    required = buffer_bytes + _OVERHEAD_BYTES
    if required > _SMALL_JOB_BYTES and required > (free := get_available_memory()):
        sizes = {"required": format_byte_count(required), "free": format_byte_count(free)}
        raise InputError(OUT_OF_MEMORY(job=description, **sizes))


def parse_size(size: str | int) -> int:
    """Convert a number, or text such as 4GB, 512M or 1.5GiB, to bytes."""
    if isinstance(size, int | float) and size >= 1:
        return int(size)
    match = _SIZE_PATTERN.fullmatch(str(size).strip())
    if not match or not float(match[1]):
        raise InputError(INVALID_MEMORY_SIZE(size=str(size)))
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))


def apply_memory_options(
    config: ExecutionConfig, memory: str | int | None, scratch: str | Path | None
) -> ExecutionConfig:
    """Validate the options ``memory`` and ``scratch``, and set those that are not None."""
    if scratch is not None:
        require_disk_space(to_absolute_path(scratch), 0)
        config = replace(config, scratch_directory=to_absolute_path(scratch))
    return config if memory is None else replace(config, memory_limit=parse_size(memory))


def get_scratch_directory() -> Path:
    # The default is not /tmp, which is often a file system in memory.
    default = to_absolute_path(os.environ.get("TMPDIR") or get_cache_directory() / "scratch")
    return get_config().scratch_directory or default


def get_cluster_scratch_directory() -> Path:
    # TMPDIR is ignored, because it is local to each machine.
    return get_config().scratch_directory or get_cache_directory() / "scratch"


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that a run requires."""

    description: str
    # The peak total size of its tables, which can be stored on disk.
    table_bytes: int
    # The size of the steps' fits, which stay in memory.
    fit_bytes: int
    bytes_per_thread: int


@dataclass(frozen=True)
class MemoryBudget:
    """The allocation of the memory limit within a run."""

    thread_count: int
    # The maximum total size of the tables in memory.
    table_bytes: float
    # The maximum size of one read of columns from a table on disk.
    read_bytes: int
    fits_in_memory: bool


def compute_peak_bytes(estimate: MemoryEstimate, thread_count: int) -> int:
    """Return the peak memory of a run that stores no table on disk."""
    thread_bytes = thread_count * estimate.bytes_per_thread
    return _OVERHEAD_BYTES + estimate.fit_bytes + thread_bytes + estimate.table_bytes


def allocate_memory_budget(estimate: MemoryEstimate) -> MemoryBudget:
    """Divide the memory limit between threads and tables, or raise if one thread cannot run."""
    limit, thread_count = get_config().memory_limit, get_job_count()
    peak = compute_peak_bytes(estimate, thread_count)
    if limit is None and peak < _SMALL_JOB_BYTES:
        return MemoryBudget(thread_count, inf, estimate.bytes_per_thread, fits_in_memory=True)
    minimum = compute_peak_bytes(estimate, 1) - estimate.table_bytes
    details = {"job": estimate.description, "required": format_byte_count(minimum)}
    # The interpreter, about half of the overhead, is already loaded.
    free = get_available_memory() + _OVERHEAD_BYTES // 2
    if minimum > free:
        raise InputError(OUT_OF_MEMORY_WITH_SCRATCH(**details, free=format_byte_count(free)))
    limit = min(limit or free, free)
    if minimum > limit:
        emit_diagnostic(MEMORY_LIMIT_TOO_LOW(**details))
    fits_in_memory, surplus = peak <= limit, max(limit - minimum, 0)
    if not fits_in_memory:
        thread_count = min(thread_count, 1 + surplus // (2 * estimate.bytes_per_thread))
    surplus = max(surplus - (thread_count - 1) * estimate.bytes_per_thread, 0)
    # Each thread holds one read, and the results that the caller has not yet consumed.
    read_bytes = max(surplus // (8 * thread_count), _MIN_READ_BYTES)
    table_bytes = surplus if fits_in_memory else surplus // 2
    return MemoryBudget(thread_count, table_bytes, read_bytes, fits_in_memory)


class Workspace:
    """Allocates tables and runs tasks. This base class uses memory and local threads."""

    # False if a task can run twice, and so must not modify its input.
    allows_overwrite = True

    def allocate_table(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Table:
        """Return an uninitialised table that only the calling process writes to."""
        return np.empty(shape, dtype)

    def allocate_plane(
        self, array_count: int, cell_count: int, dtype: DTypeLike = np.float64
    ) -> Table:
        """Return an uninitialised table whose rows are written by tasks."""
        return self.allocate_table((array_count, cell_count), dtype)

    def get_columns_per_read(self, table: Table) -> int:
        """Return the number of columns of ``table`` that is efficient to read at once."""
        return 1

    def map_ordered[T, R](self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map_ordered(task, items)


class BoundedWorkspace(Workspace):
    """Allocates tables in memory up to the budget, and then in scratch files."""

    def __init__(self, budget: MemoryBudget, directory: Path) -> None:
        self._budget, self._directory, self._available_bytes = budget, directory, budget.table_bytes

    def allocate_table(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Table:
        size = prod(shape) * np.dtype(dtype).itemsize
        can_use_disk = size > 0 and len(shape) == 2 and not np.dtype(dtype).hasobject
        if can_use_disk and size > self._available_bytes:
            require_disk_space(self._directory, size)
            return DiskTable(PrivateFile(self._directory), shape, dtype)
        table = np.empty(shape, dtype)
        self._reserve_bytes(size)
        weakref.finalize(table, self._reserve_bytes, -size)
        return table

    def get_columns_per_read(self, table: Table) -> int:
        stored = getattr(table, "stored", table)
        if not isinstance(stored, DiskTable):
            return 1
        row_count, column_count = table.shape
        max_columns = min(self._budget.read_bytes // row_count, _EFFICIENT_READ_BYTES) // 8
        return max(min(max_columns, column_count // (2 * self._budget.thread_count)), 1)

    def map_ordered[T, R](self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map_ordered(task, items, self._budget.thread_count)

    def _reserve_bytes(self, size: int) -> None:
        self._available_bytes -= size


def create_local_workspace(estimate: MemoryEstimate) -> Workspace:
    """Allocate the memory budget, and check the disk space before any array is read."""
    budget, directory = allocate_memory_budget(estimate), get_scratch_directory()
    remove_abandoned_directories(get_cluster_scratch_directory())
    if not budget.fits_in_memory and estimate.table_bytes > budget.table_bytes:
        require_disk_space(directory, estimate.table_bytes)
        details = {"job": estimate.description, "size": format_byte_count(estimate.table_bytes)}
        emit_diagnostic(USING_SCRATCH_FILES(**details, directory=directory))
    return BoundedWorkspace(budget, directory)
