"""The shared thread pool. Results are returned in order, so no job count changes them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import replace
from functools import cache

from affybench.runtime.config import config_context, get_config, iterate_with_progress

_thread_state = threading.local()


@cache
def _get_thread_pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "affybench", lambda: setattr(_thread_state, "is_worker", True))


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def get_job_count() -> int:
    return get_config().job_count


def use_job_count(job_count: int | None) -> AbstractContextManager[None]:
    """Use ``job_count`` threads in this context (None keeps the number), and one for BLAS."""
    return config_context(replace(get_config(), job_count=job_count or get_job_count()))


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int | None = None
) -> Iterator[R]:
    """Yield ``function(item)`` in order, with at most about two pending results per thread.

    ``thread_count`` defaults to the job count. A call from a thread of the pool runs serially.
    """
    thread_count = thread_count or get_job_count()
    if thread_count == 1 or getattr(_thread_state, "is_worker", False):
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(
                _get_thread_pool(thread_count).submit(copy_context().run, function, item)
            )
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_parallel[T, R](
    function: Callable[[T], R], items: Iterable[T], label: str | None = None
) -> list[R]:
    """Return ``function(item)`` for every item, reporting progress unless ``label`` is None."""
    item_list = list(items)
    return list(iterate_with_progress(map_ordered(function, item_list), len(item_list), label))


def split_range(total: int, size: int) -> list[slice]:
    """Split ``range(total)`` into slices of ``size``, which must not depend on the job count."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
