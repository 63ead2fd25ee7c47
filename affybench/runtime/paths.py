"""The locations of the catalogue and the cache, atomic writes, and temporary paths."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path
lazy import psutil

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]

_PARTIAL_PREFIX = ".partial-"
_TEMPORARY_PREFIX = "affybench-temporary-"
# A temporary name is a prefix, a random part, and its owner's host id and process id.
# Releases up to 0.2.0 wrote no owner.
_TEMPORARY_NAME = re.compile(
    rf"(?:{re.escape(_PARTIAL_PREFIX)}|{_TEMPORARY_PREFIX})[0-9a-f]{{12}}"
    r"(?:-(?P<host_id>[0-9a-f]{8})-(?P<pid>\d{1,9}))?(?:\..*)?"
)
# A process on another host cannot be checked, so its path must be unmodified for this long.
_ABANDONED_SECONDS = 24 * 3600


def get_catalogue_directory(name: Literal["methods", "datasets", "reports"]) -> Path:
    """Return the directory ``name``: inside an installed package, or beside it in a checkout."""
    installed = PACKAGE_DIRECTORY / name
    return installed if installed.is_dir() else PACKAGE_DIRECTORY.parent / name


def to_absolute_path(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def get_cache_directory() -> Path:
    return to_absolute_path(os.environ.get("AFFYBENCH_CACHE") or user_cache_path("affybench"))


@contextmanager
def write_atomically(
    target: Path, *, follow_symlinks: bool = False, remove_abandoned: bool = True
) -> Iterator[Path]:
    """Yield a temporary path that replaces ``target`` only if the block completes.

    A killed process or a full disk therefore leaves the previous file intact. A symbolic link is
    replaced, since another user may have created it; ``follow_symlinks`` is for a path that the
    user specified. ``remove_abandoned`` first removes killed processes' files from the directory.
    """
    if follow_symlinks and (target.is_fifo() or target.is_char_device()):
        # Such as /dev/stdout, which must be written to and not replaced.
        yield target
        return
    target = target.resolve() if follow_symlinks and target.is_symlink() else target
    target.parent.mkdir(parents=True, exist_ok=True)
    if remove_abandoned:
        remove_abandoned_paths(target.parent)
    suffix = "".join(target.suffixes[-2:])
    temporary_path = target.with_name(_create_temporary_name(_PARTIAL_PREFIX) + suffix)
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory. If this process is killed, the next call removes it."""
    parent = to_absolute_path(tempfile.gettempdir())
    remove_abandoned_paths(parent)
    directory = parent / _create_temporary_name(_TEMPORARY_PREFIX)
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_paths(directory: Path) -> None:
    """Remove the temporary files and directories in ``directory`` whose process has ended."""
    with suppress(OSError):
        for match in filter(None, map(_TEMPORARY_NAME.fullmatch, os.listdir(directory))):  # noqa: PTH208
            path = directory / match[0]
            # Another process may remove it first, or it may belong to another user.
            with suppress(OSError):
                if match["host_id"] == _get_host_id():
                    is_abandoned = not psutil.pid_exists(int(match["pid"]))
                else:
                    is_abandoned = time.time() - path.lstat().st_mtime > _ABANDONED_SECONDS
                if is_abandoned and match[0].startswith(_TEMPORARY_PREFIX):
                    shutil.rmtree(path)
                elif is_abandoned:
                    path.unlink()


def _create_temporary_name(prefix: str) -> str:
    return f"{prefix}{os.urandom(6).hex()}-{_get_host_id()}-{os.getpid()}"


@cache
def _get_host_id() -> str:
    """Identify the scope of process ids: the machine and, in a container, its PID namespace."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(f"{platform.node()} {namespace}".encode()).hexdigest()[:8]
