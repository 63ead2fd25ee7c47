"""Distribute one recipe's arrays and probe sets over a Dask cluster with a shared directory.

The intensities are in that directory. A task never modifies what it reads, so it can run again
if its worker is killed. Results are consumed in order, so they equal those of one machine.
"""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from numba.core.dispatcher import Dispatcher
from numpy.typing import DTypeLike

from affybench.data.array_validation import compute_sketch
from affybench.harness.cache_keys import check_worker_matches, get_environment
from affybench.model.chip import Arrays
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import match_names
from affybench.model.types import Floats
from affybench.pipeline.saved_fits import hash_layout
from affybench.runtime.cluster import Cluster, connect_to_cluster
from affybench.runtime.config import get_config
from affybench.runtime.memory import (
    BoundedWorkspace,
    MemoryBudget,
    MemoryEstimate,
    Workspace,
    allocate_memory_budget,
    get_cluster_scratch_directory,
)
from affybench.runtime.parallel import split_range, use_job_count
from affybench.runtime.scratch import (
    DiskTable,
    SharedFile,
    Table,
    create_scratch_error,
    create_shared_directory,
    require_disk_space,
)
from affybench.runtime.workers import WorkerReply

# Machines that write within one page of a network file can overwrite each other's data.
_PAGE_BYTES = 1 << 16
_MAX_ITEMS_PER_TASK = 8
_MAX_READ_BYTES = 1 << 26

SCRATCH_NOT_SHARED = DiagnosticType(
    "scratch_not_shared",
    Severity.ERROR,
    "a worker cannot access the scratch directory {directory}.",
    "Set {@scratch} to a directory that all the machines share.",
)


@contextmanager
def open_cluster_workspace(
    address: str, arrays: Arrays, reopen: Callable[[], Arrays]
) -> Iterator[tuple[Arrays, Callable[[MemoryEstimate], Workspace]]]:
    """Yield the runner's ``arrays`` and ``workspace``. Each worker calls ``reopen`` once."""
    with (
        connect_to_cluster(replace(get_config(), scheduler=address)) as cluster,
        create_shared_directory(get_cluster_scratch_directory()) as directory,
    ):
        cluster.wait_for_worker()
        reader = _RemoteReader.create(arrays, reopen, directory)

        def reject_duplicate_arrays() -> None:
            for index in range(len(arrays.names)):
                if arrays.admit:
                    arrays.admit(index, reader.sketches[index])

        def create_workspace(estimate: MemoryEstimate) -> Workspace:
            # A pass writes a new copy of the intensities before it deletes the previous one.
            require_disk_space(directory, 2 * estimate.table_bytes)
            budget = allocate_memory_budget(estimate)
            return _ClusterWorkspace(cluster, budget, directory, reject_duplicate_arrays)

        yield replace(arrays, read=reader.read_array), create_workspace


@dataclass(frozen=True, eq=False)
class _RemoteReader:
    """Reads arrays on a worker, and stores a sketch of each for the detection of duplicates."""

    opener_path: Path
    sketches: DiskTable

    @classmethod
    def create(cls, arrays: Arrays, reopen: Callable[[], Arrays], directory: Path) -> _RemoteReader:
        opener_path = directory / "arrays"
        _write_pickle(opener_path, (reopen, arrays.names, _get_identity(arrays)))
        shape = len(arrays.names), len(compute_sketch(np.zeros(arrays.chip.cells), arrays.chip))
        return cls(opener_path, DiskTable(SharedFile(directory), shape, float, _PAGE_BYTES))

    def read_array(self, index: int) -> Floats:
        arrays = _reopen_arrays(self.opener_path)
        values = arrays.read(index)
        self.sketches[index] = compute_sketch(values, arrays.chip)
        return values


def _get_identity(arrays: Arrays) -> dict[str, object]:
    return {"layout": hash_layout(arrays.chip), "data": arrays.fingerprint(0)}


@lru_cache(maxsize=1)
def _reopen_arrays(opener_path: Path) -> Arrays:
    reopen, names, expected = pickle.loads(opener_path.read_bytes())
    all_arrays: Arrays = reopen()
    arrays = all_arrays.take(match_names(names, all_arrays.names, "array", "a worker"))
    check_worker_matches(_get_identity(arrays), expected)
    return arrays


class _ClusterWorkspace(BoundedWorkspace):
    allows_overwrite = False

    def __init__(
        self,
        cluster: Cluster,
        budget: MemoryBudget,
        directory: Path,
        after_first_pass: Callable[[], None],
    ) -> None:
        thread_count = max(cluster.count_threads(), 1)
        read_bytes = min(budget.read_bytes, _MAX_READ_BYTES)
        budget = replace(budget, thread_count=thread_count, read_bytes=read_bytes)
        super().__init__(budget, directory)
        self._cluster = cluster
        self._after_first_pass: Callable[[], None] | None = after_first_pass

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """On a worker, a task that refers to the workspace gets a local one."""
        return Workspace, ()

    def allocate_plane(
        self, array_count: int, cell_count: int, dtype: DTypeLike = np.float64
    ) -> Table:
        alignment = _PAGE_BYTES if 8 * cell_count > _PAGE_BYTES else _PAGE_BYTES // 16
        return DiskTable(SharedFile(self._directory), (array_count, cell_count), dtype, alignment)

    def map_ordered[T, R](self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        cluster, all_items = self._cluster, list(items)
        thread_count = max(cluster.count_threads(), 1)
        batch_size = min(max(len(all_items) // (4 * thread_count), 1), _MAX_ITEMS_PER_TASK)
        # The scheduler would send the function with every batch, or lose it with a worker.
        file = SharedFile(self._directory)
        _write_pickle(file.path, task)
        pending: deque[Future[WorkerReply[list[Any]]]] = deque()
        for span in split_range(len(all_items), batch_size):
            pending.append(cluster.submit(run_batch, file.path, get_environment(), all_items[span]))
            if len(pending) > 2 * thread_count:
                yield from cluster.get_result(pending.popleft())
        while pending:
            yield from cluster.get_result(pending.popleft())
        if self._after_first_pass:
            callback, self._after_first_pass = self._after_first_pass, None
            callback()


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles numba kernels by name, because a kernel pickled by value is compiled again."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Dispatcher):
            return resolve_name, (f"{value.py_func.__module__}:{value.py_func.__qualname__}",)
        return super().reducer_override(value)


def _write_pickle(path: Path, value: object) -> None:
    content = io.BytesIO()
    _KernelPickler(content).dump(value)
    try:
        path.write_bytes(content.getbuffer())
    except OSError as error:
        raise create_scratch_error(path.parent, error) from None


@lru_cache(maxsize=1)
def _load_function(path: Path) -> Callable[[Any], Any]:
    if not path.is_file():
        raise InputError(SCRATCH_NOT_SHARED(directory=path.parent.parent))
    function: Callable[[Any], Any] = pickle.loads(path.read_bytes())
    return function


def run_batch(function_path: Path, expected: dict[str, object], items: list[Any]) -> list[Any]:
    """On a worker, apply the function that is pickled at ``function_path`` to each item."""
    check_worker_matches(get_environment(), expected)
    function = _load_function(function_path)
    # Dask runs one batch per thread. Loading the function may have loaded another BLAS library.
    with use_job_count(1):
        return list(map(function, items))
