"""Read the members of tar and zip archives as streams. No member name is used as a path."""

import io
import re
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from affybench.formats import limits
from affybench.formats.streams import (
    CorruptFileError,
    InputFile,
    check_compression_ratio,
    translate_read_errors,
)
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError

UNSAFE_MEMBER = DiagnosticType(
    "unsafe_member",
    Severity.ERROR,
    "{archive}: the member {member!r} points outside the archive, which is unsafe.",
    "Download the archive again.",
)
LINK_MEMBER = DiagnosticType(
    "link_member",
    Severity.ERROR,
    "{member!r} is a link or a sparse file in its archive.",
    "Extract the archive, and pass the directory.",
)

_ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")


def is_archive(prefix: bytes) -> bool:
    return prefix.startswith(_ZIP_MAGIC) or _is_tar(prefix)


def _is_tar(prefix: bytes) -> bool:
    return prefix[257:262] == b"ustar"


def list_archive_members(path: Path) -> dict[str, InputFile]:
    """Return an archive's files, sorted and keyed by their path in it."""
    file = InputFile.from_path(path)
    with file.open_raw() as raw_file:
        prefix = raw_file.read(512)
    with translate_read_errors(path.name):
        if prefix.startswith(_ZIP_MAGIC):
            entries = _list_zip_members(path)
        else:
            entries = _list_tar_members(
                path.open("rb") if _is_tar(prefix) else _decompress_to_temporary_file(file)
            )
    members: dict[str, InputFile] = {}
    for name, opener in sorted(entries, key=lambda member: member[0]):
        parts = re.split(r"[/\\]", name)
        if ".." in parts or not parts[0]:
            raise InputError(UNSAFE_MEMBER(archive=path.name, member=name))
        if name in members:
            raise InputError(f"{path.name} has two members named {name!r}. Extract it first.")
        members[name] = InputFile(parts[-1], "/".join([str(path), *parts[:-1]]), opener)
    return members


def select_package_data(files: dict[str, InputFile]) -> dict[str, InputFile]:
    """Return an R package's data files, keyed by their path below its root directory."""
    pattern = re.compile(r"(?:^|/)(data/[^/.][^/]*\.(?:rda|rdata))$", re.IGNORECASE)
    return {match[1]: file for name, file in files.items() if (match := pattern.search(name))}


def _list_zip_members(path: Path) -> list[tuple[str, Any]]:
    try:
        try:
            # macOS and Linux write UTF-8 names without setting the flag.
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
    except (UnicodeDecodeError, NotImplementedError) as error:
        raise zipfile.BadZipFile(error) from None
    limits.check_limit(len(archive.filelist), limits.MAX_ARCHIVE_MEMBERS, "members")

    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        check_compression_ratio(info.file_size, info.compress_size)
        try:
            return archive.open(info)
        except RuntimeError, ValueError, OSError:
            raise InputError(
                f"{path.name}: {info.filename!r} is encrypted, corrupt or compressed by an "
                "unsupported method. Extract the archive, and pass the directory."
            ) from None

    # The central directory has no checksum, and corruption could hide an array. Opening a member
    # compares the two copies of its name. A wrong length moves the next entry into a comment.
    for info in archive.filelist:
        open_member(info).close()
        if b"PK\1\2" in info.extra + info.comment:
            raise CorruptFileError("its central directory is invalid")
    return [
        (info.filename, partial(open_member, info))
        for info in archive.filelist
        if not info.filename.endswith("/")
    ]


def _decompress_to_temporary_file(file: InputFile) -> IO[bytes]:
    """Decompress a tar archive to an anonymous file, which permits random access."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with file.open(limit=limits.MAX_ARCHIVE_BYTES) as stream:
        shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy


class _SharedFile:
    """An open file with a lock, closed when its last member is garbage-collected."""

    def __init__(self, handle: IO[bytes]) -> None:
        self.handle, self.lock = handle, threading.Lock()
        weakref.finalize(self, handle.close)


class _TarMember(io.RawIOBase):
    def __init__(self, archive: _SharedFile, info: tarfile.TarInfo) -> None:
        if not info.isreg() or info.issparse():
            raise InputError(LINK_MEMBER(member=info.name))
        self._archive, self._info, self._position = archive, info, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = 0) -> int:
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        handle: Any = self._archive.handle
        with self._archive.lock:
            handle.seek(self._info.offset_data + self._position)
            count: int = handle.readinto(memoryview(buffer)[: self._info.size - self._position])
        self._position += count
        return count


def _list_tar_members(handle: IO[bytes]) -> list[tuple[str, Any]]:
    shared_file = _SharedFile(handle)
    try:
        with tarfile.open(fileobj=handle, mode="r:", errors="replace") as archive:
            entries = list(islice(archive, limits.MAX_ARCHIVE_MEMBERS + 1))
    except (tarfile.TarError, ValueError) as error:
        raise CorruptFileError(f"it is not a valid tar archive ({error})") from None
    limits.check_limit(len(entries), limits.MAX_ARCHIVE_MEMBERS, "members")
    # tarfile treats a corrupt or missing header as the end, which would drop arrays silently.
    handle.seek(archive.offset)
    if handle.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise CorruptFileError(f"truncated or corrupt header at byte {archive.offset:,}")
    return [
        (info.name, partial(_TarMember, shared_file, info)) for info in entries if not info.isdir()
    ]
