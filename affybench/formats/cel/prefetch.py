"""Decompress the first CEL files in a background thread while NumPy and numba are imported.

This module must import neither. Errors are suppressed, since the reader of the file reports them.
"""

import io
import mmap
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from isal import igzip
from isal.igzip_lib import IsalError

from affybench.model.name_matching import has_cel_name

# Approximately the amount that can be decompressed during those imports.
_DEFAULT_MAX_BYTES = 224 << 20
# The runner later allocates at least 2 bytes per cell of each array, so buffering about as much
# does not raise peak memory. A text file has 24 bytes per cell, and a binary file has 10.
_TEXT_FRACTION, _BINARY_FRACTION = 3 / 24, 3 / 10

_prefetched: dict[str, _MappedBuffer] = {}
_stop_event = threading.Event()


class _MappedBuffer(io.RawIOBase):
    """A buffer in an anonymous memory map, which unlike the heap is released as soon as freed."""

    def __init__(self, size: int) -> None:
        # Windows has no flags, and only Linux has huge pages, which need far fewer page faults.
        mmap_options: dict[str, Any] = (
            {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        )
        self.pages = mmap.mmap(-1, size, **mmap_options)
        with suppress(AttributeError, OSError):
            self.pages.madvise(mmap.MADV_HUGEPAGE)
        self._position = 0

    def seek(self, position: int, whence: int = 0) -> int:
        self._position = position + self._position * (whence == io.SEEK_CUR)
        return self._position

    def readinto(self, buffer: Any) -> int:
        chunk = memoryview(self.pages)[self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


@contextmanager
def prefetch_cel_files(
    paths: Iterable[Path], max_bytes: int = _DEFAULT_MAX_BYTES
) -> Iterator[None]:
    """Prefetch the gzipped CEL files in ``paths``, up to ``max_bytes`` when decompressed."""
    _stop_event.clear()
    thread = threading.Thread(target=_decompress_files, args=(list(paths), max_bytes), daemon=True)
    thread.start()
    try:
        yield
    finally:
        _stop_event.set()
        thread.join()
        _prefetched.clear()


def take_prefetched_content(path: Path) -> IO[bytes] | None:
    """Return a file's decompressed content if it is ready, and stop prefetching."""
    _stop_event.set()
    content = _prefetched.pop(os.path.realpath(path), None) if _prefetched else None
    return cast("IO[bytes] | None", content)


def _decompress_files(paths: list[Path], max_bytes: int) -> None:
    # isal's stubs declare its error as an instance, not a class.
    with suppress(OSError, EOFError, IsalError):  # type: ignore[arg-type]
        listings = [sorted(path.iterdir()) if path.is_dir() else [path] for path in paths]
        files = [file for listing in listings for file in listing if has_cel_name(file.name)]
        for count, file in enumerate(files, 1):
            if _stop_event.is_set() or not file.is_file():
                return
            with file.open("rb") as raw_file:
                magic = raw_file.read(2)
                # A gzip file ends with its decompressed size.
                raw_file.seek(-4, io.SEEK_END)
                size = int.from_bytes(raw_file.read(), "little")
                if magic != b"\x1f\x8b" or not 0 < size <= max_bytes:
                    return
                raw_file.seek(0)
                content = _MappedBuffer(size)
                stream = igzip.open(raw_file)  # type: ignore[no-untyped-call]
                if stream.readinto(content.pages) != size or stream.read(1):
                    return
            _prefetched[os.path.realpath(file)] = content
            max_bytes -= size
            fraction = _TEXT_FRACTION if content.pages[:5] == b"[CEL]" else _BINARY_FRACTION
            if count + 1 > fraction * len(files):
                return
