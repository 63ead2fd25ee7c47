"""Input files as size-limited, decompressing streams, and the errors that their parsers raise."""

import bz2
import hashlib
import io
import lzma
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast
from zipfile import BadZipFile

from isal import igzip
from isal.igzip_lib import IsalError

from affybench.formats import limits
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError

Stream = io.BufferedReader

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# isal's stubs declare its error as an instance, not a class.
_DECOMPRESSION_ERRORS: tuple[Any, ...] = (
    OSError,
    IsalError,
    zlib.error,
    lzma.LZMAError,
    BadZipFile,
)
_DEFAULT_HINT = "Download it again."

FILE_NOT_FOUND = DiagnosticType(
    "file_not_found", Severity.ERROR, "{path}: no such file or directory."
)
CORRUPT_FILE = DiagnosticType(
    "corrupt_file", Severity.ERROR, "{location}: {cause}.", "The file is corrupt. {hint}"
)
TRUNCATED_FILE = replace(CORRUPT_FILE, code="truncated_file")
FILE_LIMIT_EXCEEDED = replace(
    CORRUPT_FILE, code="file_limit_exceeded", hint="The file is probably corrupt. {hint}"
)


class CorruptFileError(Exception):
    """A parser found invalid content. ``translate_read_errors`` adds the file name."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line = cause, line


class TruncatedFileError(CorruptFileError):
    """The file ends before its content is complete."""

    def __init__(self, line: int | None = None) -> None:
        super().__init__("unexpected end of file", line)


def create_syntax_error(expected: str, actual: str, line: int) -> CorruptFileError:
    """Create the error for a malformed line, quoting a printable excerpt of ``actual``."""
    excerpt = "".join(c if c.isprintable() else "?" for c in " ".join(actual[:200].split())[:60])
    return CorruptFileError(f'expected {expected}, found "{excerpt}"', line)


@contextmanager
def translate_read_errors(file_name: str, hint: str = _DEFAULT_HINT) -> Iterator[None]:
    """Convert the errors of parsers and decompressors to an ``InputError`` that names the file."""
    try:
        yield
    except limits.LimitExceededError as error:
        diagnostic_type, cause, line = FILE_LIMIT_EXCEEDED, str(error), None
    except CorruptFileError as error:
        diagnostic_type = TRUNCATED_FILE if isinstance(error, TruncatedFileError) else CORRUPT_FILE
        cause, line = error.cause, error.line
    except EOFError:
        diagnostic_type, cause, line = TRUNCATED_FILE, TruncatedFileError().cause, None
    except _DECOMPRESSION_ERRORS as error:
        # gzip and bz2 raise OSErrors with no errno. The others come from the file system.
        if isinstance(error, OSError) and error.errno:
            raise
        diagnostic_type, cause, line = CORRUPT_FILE, f"decompression failed ({error})", None
    else:
        return
    location = f"{file_name}, line {line}" if line else file_name
    raise InputError(
        diagnostic_type(file=file_name, line=line, location=location, cause=cause, hint=hint)
    ) from None


class _BoundedReader(io.RawIOBase):
    """Decompresses a file, and raises as soon as its size or compression ratio exceeds a limit."""

    def __init__(self, raw_file: IO[bytes], limit: int) -> None:
        magic = raw_file.read(6)
        raw_file.seek(0)
        decompress = next(
            (_DECOMPRESSORS[key] for key in _DECOMPRESSORS if magic.startswith(key)), None
        )
        self._source: Any = decompress(raw_file) if decompress else raw_file
        self._raw_file, self._limit, self._position = raw_file, limit, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto(memoryview(buffer)[: 1 << 20])
        self._position += count
        limits.check_limit(self._position, self._limit, "decompressed bytes")
        check_compression_ratio(self._position, self._raw_file.tell())
        return count


def check_compression_ratio(decompressed_size: int, compressed_size: int) -> None:
    if (
        decompressed_size
        > limits.RATIO_EXEMPT_BYTES + limits.MAX_COMPRESSION_RATIO * compressed_size
    ):
        raise limits.LimitExceededError(
            f"its compression ratio exceeds the limit of {limits.MAX_COMPRESSION_RATIO}"
        )


@dataclass(frozen=True)
class InputFile:
    """A file on disk or in an archive. Several threads may open it at once."""

    name: str
    # The path of the parent directory or archive.
    container: str
    # Opens the file without decompressing it.
    open_raw: Callable[[], IO[bytes]]

    @classmethod
    def from_path(cls, path: Path) -> InputFile:
        if not path.exists():
            raise InputError(FILE_NOT_FOUND(path=path))
        if not path.is_file():
            raise InputError(f"{path}: expected a regular file, not a directory or a pipe.")
        return cls(path.name, str(path.parent), lambda: path.open("rb"))

    @contextmanager
    def open(
        self, hint: str = _DEFAULT_HINT, limit: int = limits.MAX_DECOMPRESSED_BYTES
    ) -> Iterator[Stream]:
        """Yield the decompressed content, up to ``limit`` bytes. ``hint`` ends error messages."""
        with translate_read_errors(self.name, hint), self.open_raw() as raw_file:
            yield io.BufferedReader(_BoundedReader(raw_file, limit))

    def read_prefix(self) -> bytes:
        """Return the first decompressed bytes, which identify the format."""
        with self.open() as stream:
            return stream.read(512)

    def compute_digest(self) -> str:
        """Return the SHA-256 of the file as stored, without decompressing it."""
        with translate_read_errors(self.name), self.open_raw() as raw_file:
            return hashlib.file_digest(cast(Stream, raw_file), "sha256").hexdigest()


def read_exactly(stream: Stream, count: int, limit: int = limits.MAX_HEADER_BYTES) -> bytes:
    """Read exactly ``count`` bytes, where ``count`` may come from the file itself."""
    if not 0 <= count <= limit:
        raise CorruptFileError(f"the field at byte {stream.tell():,} declares {count:,} bytes")
    content = stream.read(count)
    if len(content) < count:
        raise TruncatedFileError
    return content


def read_struct(stream: Stream, struct_format: str) -> tuple[Any, ...]:
    return struct.unpack(struct_format, read_exactly(stream, struct.calcsize(struct_format)))


def read_to_end(stream: Stream) -> None:
    """Read to the end, where a compressed file's checksum is verified."""
    while stream.read(1 << 16):
        pass


def check_grid(rows: int, cols: int) -> None:
    if rows < 1 or cols < 1:
        raise CorruptFileError(f"its header declares {rows} rows and {cols} columns")
    limits.check_limit(rows * cols, limits.MAX_CELLS, "cells")
