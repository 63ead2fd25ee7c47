"""Call a function in another process, with the caller's settings, and return its notices."""

import logging
import os
import platform
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

from affybench.model.errors import DiagnosticException, ResultWarning
from affybench.model.interface import OptionSyntax, get_option_syntax, use_option_syntax
from affybench.runtime.config import ExecutionConfig, ProgressListener, config_context
from affybench.runtime.diagnostics import LOGGER, emit_diagnostic

type Notice = ResultWarning | logging.LogRecord

_captured_notices: ContextVar[list[Notice] | None] = ContextVar("captured_notices", default=None)


def _get_process_id() -> tuple[str, int]:
    return platform.node(), os.getpid()


@dataclass(frozen=True)
class WorkerReply[R]:
    """The return value or the error of a ``WorkerCall``, and the notices that it emitted."""

    notices: list[Notice]
    value: R | None = None
    error: DiagnosticException | None = None

    def get_value(self, emitted_messages: set[str]) -> R:
        """Emit the notices in this process, and then return the value or raise the error.

        Every worker opens the same inputs, so notices in ``emitted_messages`` are omitted. The
        others are added to it.
        """
        for notice in self.notices:
            message = str(notice) if isinstance(notice, ResultWarning) else notice.getMessage()
            if message in emitted_messages:
                continue
            emitted_messages.add(message)
            if isinstance(notice, ResultWarning):
                emit_diagnostic(notice.diagnostic, type(notice))
            elif LOGGER.isEnabledFor(notice.levelno):
                LOGGER.handle(notice)
        if self.error is not None:
            raise self.error
        return cast(R, self.value)


@dataclass(frozen=True)
class WorkerCall[R]:
    """A picklable call of ``function``. Create it in the caller's context."""

    function: Callable[..., R]
    config: ExecutionConfig
    option_syntax: OptionSyntax = field(default_factory=get_option_syntax)
    caller_id: tuple[str, int] = field(default_factory=_get_process_id)

    def __post_init__(self) -> None:
        # The listener belongs to the caller's terminal, and a worker submits no further tasks.
        config = replace(self.config, progress_listener=ProgressListener(), scheduler=None)
        object.__setattr__(self, "config", config)

    def __call__(self, *arguments: object) -> WorkerReply[R]:
        # A Dask worker can be a thread of the caller, whose handlers then get the notices.
        if _get_process_id() != self.caller_id:
            _install_notice_hooks()
        captured: list[Notice] = []
        with (
            _captured_notices.set(captured),
            config_context(self.config),
            use_option_syntax(self.option_syntax),
        ):
            try:
                return WorkerReply(captured, self.function(*arguments))
            except DiagnosticException as error:
                return WorkerReply(captured, error=error)


@cache
def _install_notice_hooks() -> None:
    """Route each notice to the call whose context emits it.

    ``warnings.catch_warnings`` cannot, because a Dask worker runs calls in several threads.
    """
    show_warning = warnings.showwarning

    def capture_notice(notice: Notice) -> bool:
        captured = _captured_notices.get()
        if captured is not None:
            captured.append(notice)
        return captured is not None

    def capture_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (isinstance(message, ResultWarning) and capture_notice(message)):
            show_warning(message, *arguments, **keywords)

    warnings.simplefilter("always", ResultWarning)
    warnings.showwarning = capture_warning
    LOGGER.setLevel(logging.INFO)
    LOGGER.addFilter(lambda record: not capture_notice(record))
