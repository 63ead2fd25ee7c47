"""The entry point: dispatch to a command, and turn errors into exit statuses."""

import argparse
import atexit
import errno
import gc
import io
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from affybench import __version__
from affybench.cli.commands import COMMANDS
from affybench.cli.flag_syntax import FlagSyntax
from affybench.cli.parser import Command, ExitStatus, parse_arguments
from affybench.cli.signals import unwind_on_sigterm
from affybench.cli.terminal import configure_terminal_output
from affybench.model.errors import InputError, MethodFailed
from affybench.model.interface import record_invocation, use_option_syntax
from affybench.model.name_matching import normalise_file_name

_EXIT_STATUS_HELP = (
    "Exit status: 0 success; 1 a regression, or a method failed; 2 bad input or usage."
)


def main() -> None:
    """Run the command in ``sys.argv``, and exit with its status."""
    # Our threads do the work; BLAS would only spend time starting its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching the libraries' objects for cycles, as they load and at exit, slows a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Not every locale has × or −. A redirected table must keep them; a terminal can do without.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    words = sys.argv[1:]
    if not words or words[0] not in COMMANDS:
        _exit_without_command(words)
    command = COMMANDS[words[0]]
    with use_option_syntax(FlagSyntax.from_options(command.options)), unwind_on_sigterm():
        sys.exit(_execute_command(command, words))


def _exit_without_command(words: Sequence[str]) -> NoReturn:
    """Handle a command line that starts with no command: print help, the version or an error."""
    parser = argparse.ArgumentParser(
        "affybench",
        description="Benchmark Affymetrix expression measures.",
        epilog=_EXIT_STATUS_HELP,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"affybench {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparsers.add_parser(name, help=command.summary)
    parser.parse_args(words[:1])
    parser.exit(ExitStatus.BAD_INPUT, parser.format_help())


def _execute_command(command: Command, words: Sequence[str]) -> int:
    try:
        arguments = parse_arguments(command, words[1:])
        command_line = normalise_file_name(shlex.join(["affybench", *words]))
        with configure_terminal_output(), record_invocation(command_line):
            return command.execute(arguments) or ExitStatus.SUCCESS
    except MethodFailed as error:
        return _report_error(str(error), ExitStatus.FAILURE)
    except InputError as error:
        return _report_error(str(error))
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Python would report it again at shutdown.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.FAILURE
    except OSError as error:
        return _report_error(_describe_os_error(error))
    except MemoryError:
        return _report_error(
            "out of memory. Use a larger machine or, with express, run and sweep, give a lower "
            "--memory, so that more goes to scratch files."
        )
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED


def _report_error(message: str, status: ExitStatus = ExitStatus.BAD_INPUT) -> ExitStatus:
    print(f"error: {message}", file=sys.stderr)
    return status


def _describe_os_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"a file could not be written: {os.strerror(error.errno)}. Earlier files are intact. "
            "Free space at --out, in the cache (AFFYBENCH_CACHE) and for temporary files (TMPDIR)."
        )
    return (f"{error.filename}: " if error.filename else "") + str(error.strerror or error)
