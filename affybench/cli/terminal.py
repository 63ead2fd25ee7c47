"""Progress bars and diagnostics on standard error."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from rich import progress
lazy from rich.console import Console

from affybench.model.errors import ResultWarning
from affybench.runtime.config import Advance, ProgressListener, use_progress_listener
from affybench.runtime.diagnostics import LOGGER


class _ProgressBars(ProgressListener):
    """Draws one bar per open task on a terminal. A log file gets none."""

    def __init__(self) -> None:
        self._bars: progress.Progress | None = None
        self._lock = threading.Lock()

    @contextmanager
    def track_progress(self, label: str, total: int | None) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            yield lambda amount: None
            return
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(label, total=total)
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


class _DeduplicatingHandler(logging.Handler):
    """Prints each distinct message once, since a run may open its arrays more than once."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._printed:
            self._printed.add(message)
            print(message, file=sys.stderr)


@contextmanager
def configure_terminal_output() -> Iterator[None]:
    """Show progress, and print our warnings and log as plain lines."""
    handler, level, show_other_warning = _DeduplicatingHandler(), LOGGER.level, warnings.showwarning

    def show_warning(
        message: Warning | str, category: type[Warning], *location: Any, **options: Any
    ) -> None:
        if issubclass(category, ResultWarning):
            LOGGER.warning(str(message))
        else:
            show_other_warning(message, category, *location, **options)

    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), use_progress_listener(_ProgressBars()):
            warnings.simplefilter("always", ResultWarning)
            warnings.showwarning = show_warning
            yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(level)


def _start_bars() -> progress.Progress:
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
