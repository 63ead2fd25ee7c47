"""A connection to a running Dask cluster, as a ``concurrent.futures`` executor with timeouts."""

import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic, sleep

lazy import distributed

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, MethodFailed
from affybench.model.interface import format_option
from affybench.runtime.config import ExecutionConfig
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.workers import WorkerCall, WorkerReply

CONNECT_TIMEOUT_SECONDS = 10
# Long enough for Dask's nanny to restart a worker.
WORKER_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.5

SCHEDULER_UNREACHABLE = DiagnosticType(
    "scheduler_unreachable", Severity.ERROR, "no Dask scheduler answers at {address}: {cause}"
)
SCHEDULER_LOST = DiagnosticType(
    "scheduler_lost",
    Severity.ERROR,
    "the Dask scheduler at {address} stopped before the work was complete.",
    "Restart the cluster, and run the command again.",
)
WORKERS_LOST = DiagnosticType(
    "workers_lost",
    Severity.ERROR,
    "the last worker of the Dask scheduler at {address} stopped, and none joined in {timeout} s.",
    "Start a worker, and run the command again.",
)
TASK_KILLED_WORKERS = DiagnosticType(
    "task_killed_workers",
    Severity.ERROR,
    "every worker that ran it was killed, possibly because memory ran out.",
)
WAITING_FOR_WORKER = DiagnosticType(
    "waiting_for_worker", Severity.INFO, "Waiting for a worker to join {address}."
)


class WorkerKilledError(MethodFailed):
    """Every worker that ran a task was killed. Other tasks can still succeed."""


class Cluster:
    """Runs calls on Dask workers. A lost scheduler or last worker raises ``MethodFailed``."""

    def __init__(self, client: distributed.Client, config: ExecutionConfig) -> None:
        self._client, self._config = client, config
        self._executor: Executor = client.get_executor(pure=False)
        self._emitted_messages: set[str] = set()

    def wait_for_worker(self) -> None:
        """Wait for the first worker, with no timeout, since it may be in a batch queue."""
        if not self.count_threads():
            emit_diagnostic(WAITING_FOR_WORKER(address=self._config.scheduler))
            while not self.count_threads():
                sleep(_POLL_SECONDS)

    def count_threads(self) -> int:
        """Return the number of threads of all connected workers."""
        with self._translate_connection_errors():
            return sum(self._client.nthreads().values())

    def submit[R](self, function: Callable[..., R], *arguments: object) -> Future[WorkerReply[R]]:
        """Schedule ``function(*arguments)``. Pass the future to ``get_result``."""
        call = WorkerCall(function, self._config)
        with self._translate_connection_errors():
            return self._executor.submit(_call_with_worker_threads, call, *arguments)

    def wait_for_any[R](self, futures: Collection[Future[R]]) -> set[Future[R]]:
        """Wait until at least one of ``futures`` is done, and return those that are."""
        last_worker_time = monotonic()
        while not (done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
            if self.count_threads():
                last_worker_time = monotonic()
            elif monotonic() - last_worker_time > WORKER_TIMEOUT_SECONDS:
                address = self._config.scheduler
                raise MethodFailed(WORKERS_LOST(address=address, timeout=WORKER_TIMEOUT_SECONDS))
        return done

    def get_result[R](self, future: Future[WorkerReply[R]]) -> R:
        """Wait for ``future``, emit its notices, and return its value or raise its error."""
        self.wait_for_any([future])
        if future.cancelled() or isinstance(future.exception(), CancelledError):
            raise MethodFailed(SCHEDULER_LOST(address=self._config.scheduler))
        if isinstance(future.exception(), distributed.KilledWorker):
            raise WorkerKilledError(TASK_KILLED_WORKERS())
        return future.result().get_value(self._emitted_messages)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # A client without a scheduler raises errors of many types.
            if isinstance(error, OSError) or self._client.status != "running":
                raise MethodFailed(SCHEDULER_LOST(address=self._config.scheduler)) from None
            raise


@contextmanager
def connect_to_cluster(config: ExecutionConfig) -> Iterator[Cluster]:
    """Connect to ``config.scheduler``. Workers run each call with ``config``."""
    try:
        client_type = distributed.Client
    except ImportError:
        raise InputError(
            f"{format_option('scheduler')} requires Dask, which is not installed. "
            'Run: pip install "dask[distributed]"'
        ) from None
    address = config.scheduler
    try:
        client = client_type(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(SCHEDULER_UNREACHABLE(address=address, cause=str(error))) from None

    def is_connected(record: logging.LogRecord) -> bool:
        return bool(client.status == "running")

    # A client that loses its scheduler logs tracebacks. ``SCHEDULER_LOST`` reports that failure.
    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_connected)
    try:
        with client:
            yield Cluster(client, config)
    finally:
        logger.removeFilter(is_connected)


def _call_with_worker_threads[R](call: WorkerCall[R], *arguments: object) -> WorkerReply[R]:
    config = replace(call.config, job_count=distributed.get_worker().state.nthreads)
    return replace(call, config=config)(*arguments)
