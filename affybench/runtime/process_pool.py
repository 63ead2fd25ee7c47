"""Local processes, for work that is mostly Python and so cannot use several cores from threads.

Workers are new interpreters: loky's start method neither forks this process, which has threads,
nor imports ``__main__``, so scripts without a guard and notebooks work. The caller processes items
too, and a worker gets none until it has started, so short items do not wait for a worker.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any
lazy import multiprocessing
lazy from concurrent.futures.process import ProcessPoolExecutor
lazy from multiprocessing.connection import Connection
lazy from multiprocessing.shared_memory import SharedMemory

import numpy as np
from numpy.typing import NDArray
lazy from joblib.externals.loky.backend import get_context  # type: ignore[import-untyped]

from affybench.model.interface import format_option
from affybench.runtime.config import Advance, ExecutionConfig, config_context, set_job_count
from affybench.runtime.workers import WorkerCall, WorkerReply

_POLL_SECONDS = 0.2
_GC_THRESHOLD = 100_000
_PROGRESS_DTYPE = np.dtype([("completed_units", np.int64), ("is_finished", np.int64)])


@dataclass(frozen=True)
class _SharedProgress:
    """The progress of each item, in shared memory. Only its own process writes an item's row."""

    memory: SharedMemory
    item_count: int
    job_count: int
    process_count: int

    @property
    def _rows(self) -> NDArray[np.void]:
        return np.ndarray(self.item_count, _PROGRESS_DTYPE, self.memory.buf)

    def count_completed_units(self) -> int:
        return int(self._rows["completed_units"].sum())

    def run_item[T, R](
        self,
        function: Callable[[T, Advance], R],
        index: int,
        item: T,
        on_progress: Callable[[], object] = lambda: None,
    ) -> R:
        def advance(amount: int) -> None:
            self._rows["completed_units"][index] += amount
            on_progress()
            self._rebalance_threads()

        self._rebalance_threads()
        result = function(item, advance)
        self._rows["is_finished"][index] = True
        return result

    def _rebalance_threads(self) -> None:
        """Divide the jobs among the busy processes, so the last items get those of idle ones."""
        unfinished_count = self.item_count - int(self._rows["is_finished"].sum())
        set_job_count(self.job_count // min(unfinished_count, self.process_count))


def map_in_processes[T, R](
    function: Callable[[T, Advance], R],
    items: Sequence[T],
    config: ExecutionConfig,
    advance: Advance,
    *,
    process_count: int,
    preload_modules: Collection[str] = (),
) -> list[R]:
    """Return ``function(item, advance)`` for each item, using up to ``process_count`` processes.

    This process is one of them. They divide ``config.job_count``, and each has the whole
    ``config.memory_limit``. The function, the items and the results must be picklable. A worker
    imports ``preload_modules`` before it gets an item.
    """
    process_count = min(process_count, len(items), config.job_count)
    # A daemonic process, such as a worker of ``multiprocessing.Pool``, cannot have children.
    if process_count < 2 or multiprocessing.current_process().daemon:
        with config_context(config):
            return [function(item, advance) for item in items]
    # The pool is stopped first, which unblocks the dispatcher threads.
    with (
        _create_shared_memory(len(items) * _PROGRESS_DTYPE.itemsize) as memory,
        ThreadPoolExecutor(process_count - 1, "affybench-dispatcher") as dispatchers,
        _start_pool(process_count - 1, preload_modules) as pool,
    ):
        progress = _SharedProgress(memory, len(items), config.job_count, process_count)
        try:
            return _ItemQueue(function, items, config, progress, advance).run(pool, dispatchers)
        except BrokenExecutor:
            raise ChildProcessError(
                "a worker process was killed, possibly because memory ran out. "
                f"Run in one process with {format_option('jobs', 1)}."
            ) from None


class _ItemQueue[T, R]:
    """The items of one map. The caller and a dispatcher thread per worker take them in order."""

    def __init__(
        self,
        function: Callable[[T, Advance], R],
        items: Sequence[T],
        config: ExecutionConfig,
        progress: _SharedProgress,
        advance: Advance,
    ) -> None:
        self._function, self._items, self._config = function, items, config
        self._progress, self._advance = progress, advance
        self._worker_call = WorkerCall(progress.run_item, config)
        self._lock = threading.Lock()
        self._indices = iter(range(len(items)))
        self._futures: dict[int, Future[WorkerReply[Any]]] = {}
        self._results: dict[int, R] = {}
        self._reported_units = 0
        self._emitted_messages: set[str] = set()

    def run(self, pool: Executor, dispatchers: Executor) -> list[R]:
        """Process items here until none remains, and then wait for those of the workers."""
        for _ in range(self._progress.process_count - 1):
            dispatchers.submit(self._dispatch_items, pool, pool.submit(os.getpid))
        while (index := self._take_index()) is not None:
            with config_context(self._config):
                self._results[index] = self._progress.run_item(
                    self._function, index, self._items[index], self._poll_workers
                )
        while pending := self._poll_workers():
            wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
        return [self._results[index] for index in range(len(self._items))]

    def _take_index(self) -> int | None:
        with self._lock:
            return next(self._indices, None)

    def _dispatch_items(self, pool: Executor, started: Future[int]) -> None:
        """Submit one item at a time. If the worker does not start, the caller processes all."""
        started.result()
        while True:
            with self._lock:
                if (index := next(self._indices, None)) is None:
                    return
                future: Future[WorkerReply[Any]] = Future()
                self._futures[index] = future
            try:
                arguments = self._function, index, self._items[index]
                future.set_result(pool.submit(self._worker_call, *arguments).result())
            except Exception as error:
                future.set_exception(error)
                return

    def _poll_workers(self) -> list[Future[WorkerReply[Any]]]:
        """Report progress, collect the workers' results or errors, and return pending futures."""
        completed_units = self._progress.count_completed_units()
        self._advance(completed_units - self._reported_units)
        self._reported_units = completed_units
        with self._lock:
            futures = {i: future for i, future in self._futures.items() if i not in self._results}
        for index, future in futures.items():
            if future.done():
                self._results[index] = future.result().get_value(self._emitted_messages)
        return [future for index, future in futures.items() if index not in self._results]


@contextmanager
def _create_shared_memory(size: int) -> Iterator[SharedMemory]:
    with closing(SharedMemory(create=True, size=size)) as memory:
        try:
            yield memory
        finally:
            memory.unlink()


@contextmanager
def _start_pool(worker_count: int, modules: Collection[str]) -> Iterator[Executor]:
    context = get_context("loky")
    reader, writer = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(worker_count, context, _start_worker, (reader, modules))
    # Closing the pipe first ends the workers, so an error or Ctrl-C waits for no item.
    with reader, pool, writer:
        yield pool


def _start_worker(parent_pipe: Connection, modules: Collection[str]) -> None:
    def exit_with_parent() -> None:
        # The pipe closes when the parent exits, even by SIGKILL.
        with suppress(EOFError):
            parent_pipe.recv_bytes()
        os._exit(0)

    # Ctrl-C goes to the whole process group, and the parent handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.set_threshold(_GC_THRESHOLD)
    # For the BLAS libraries that load after ``config_context`` has limited the loaded ones.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for module in modules:
        import_module(module)
