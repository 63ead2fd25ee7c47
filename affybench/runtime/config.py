"""The execution configuration: the settings that change how work runs, and never its result.

The current ``ExecutionConfig`` is in one ``ContextVar``, so concurrent calls in different threads
each have their own. While one is current, BLAS uses one thread, because its rounding depends on
its thread count.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

type Advance = Callable[[int], None]
"""Reports that this many more units of work are complete."""


class ProgressListener:
    """Receives progress. This base class ignores it."""

    @contextmanager
    def track_progress(self, label: str, total: int | None) -> Iterator[Advance]:
        """Track a block of work. The amounts passed to the yielded function sum to ``total``."""
        yield lambda amount: None


@dataclass(frozen=True, kw_only=True)
class ExecutionConfig:
    """Resources and reporting for one call. Derive another with ``dataclasses.replace``."""

    job_count: int = field(default_factory=lambda: os.process_cpu_count() or 1)
    """The total number of threads in all local processes."""
    memory_limit: int | None = None
    """The size in bytes above which tables are stored on disk. Default: the available memory."""
    scratch_directory: Path | None = None
    """The absolute path for scratch files. Default: ``TMPDIR``, or else the cache."""
    scheduler: str | None = None
    """The address of a Dask scheduler. Default: run on this machine."""
    use_cache: bool = True
    """If False, results are computed again and replace their cache entries."""
    progress_listener: ProgressListener = field(default_factory=ProgressListener)


_DEFAULT_CONFIG = ExecutionConfig()
_config = ContextVar("execution_config", default=_DEFAULT_CONFIG)

type _LimitKey = tuple[str, int | None]

_blas_lock = threading.Lock()
_context_counts: Counter[_LimitKey] = Counter()
_original_thread_counts: dict[_LimitKey, int] = {}


def get_config() -> ExecutionConfig:
    """Return the configuration of the innermost ``config_context``, or the default one."""
    return _config.get()


@contextmanager
def config_context(config: ExecutionConfig) -> Iterator[None]:
    """Make ``config`` current in this context, with BLAS on one thread."""
    with _config.set(config), limit_blas_threads():
        yield


def set_job_count(job_count: int) -> None:
    """Change the job count until the innermost ``config_context`` exits."""
    _config.set(replace(get_config(), job_count=job_count))


def use_progress_listener(listener: ProgressListener) -> AbstractContextManager[None]:
    """Report the progress of this context to ``listener``."""
    return config_context(replace(get_config(), progress_listener=listener))


def track_progress(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Return a context that yields ``advance``, and reports its calls to the current listener."""
    return get_config().progress_listener.track_progress(label, total)


def iterate_with_progress[R](results: Iterator[R], count: int, label: str | None) -> Iterator[R]:
    """Yield the ``count`` items of ``results``, reporting progress unless ``label`` is None."""
    if label is None:
        yield from results
        return
    with track_progress(label, count) as advance:
        for result in results:
            yield result
            advance(1)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit each loaded BLAS library to one thread until the last such context exits.

    ``threadpoolctl.threadpool_limits`` is not enough for overlapping calls: the first to exit would
    restore a process-wide limit that the others still need. Here each limit is reference-counted.
    """
    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    libraries = {_get_limit_key(library): library for library in controllers}
    with _blas_lock:
        for key, library in libraries.items():
            _context_counts[key] += 1
            _original_thread_counts.setdefault(key, library.num_threads)
            _set_thread_count(library, 1)
    try:
        yield
    finally:
        with _blas_lock:
            for key, library in libraries.items():
                _context_counts[key] -= 1
                if not _context_counts[key]:
                    _set_thread_count(library, _original_thread_counts.pop(key))


def _get_limit_key(library: LibController) -> _LimitKey:
    """Return the library's path and, if its limit is per thread, the id of this thread."""
    is_per_thread = library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )
    return library.filepath, threading.get_ident() if is_per_thread else None


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl ignores every thread but the first that set an OpenBLAS limit.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()
