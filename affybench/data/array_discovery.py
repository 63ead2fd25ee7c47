"""Discovery of the arrays in CEL files, directories, archives and AffyBatches."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from affybench.data.layouts import get_readers_digest
from affybench.formats.archives import is_archive, list_archive_members, select_package_data
from affybench.formats.cel.header import CelData, CelHeader, validate_intensities
from affybench.formats.cel.reader import is_cel, read_cel_header, read_cel_intensities
from affybench.formats.r.objects import is_r_data
from affybench.formats.streams import InputFile, translate_read_errors
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.model.name_matching import get_array_name, has_cel_name, normalise_file_name
from affybench.model.types import Floats
from affybench.options.types import PathLike
from affybench.runtime.cache import get_or_compute, hash_values, load_cache_entry, save_cache_entry
from affybench.runtime.config import track_progress
from affybench.runtime.diagnostics import emit_diagnostic
lazy from affybench.formats.layouts.bioconductor import AffyBatchHeader, read_affybatch

SUBDIRECTORIES_SKIPPED = DiagnosticType(
    "subdirectories_skipped",
    Severity.INFO,
    "Skipped the directories inside {directory}: {subdirectories:list3}.",
)
OTHER_FILES_SKIPPED = DiagnosticType(
    "other_files_skipped",
    Severity.INFO,
    "Found {cel_count:#CEL file} in {source}, and skipped {other_count:#other file}: "
    "{files:list3}.",
)
MISNAMED_CEL_FILES = DiagnosticType(
    "misnamed_cel_files",
    Severity.WARNING,
    "Skipped {files:list} in {source}: an array's name must end in .CEL or .CEL.gz.",
    "Rename or extract such a file to have it read.",
)
NO_CEL_FILES = DiagnosticType(
    "no_cel_files",
    Severity.ERROR,
    "{source} contains no CEL files, whose names end in .CEL or .CEL.gz.",
    "Pass the directory, archive or R file that contains the arrays.",
)
_UNSUPPORTED_SUFFIXES = (".cel.zip", ".cel.7z", ".cel.rar", ".cel.zst")

AMBIGUOUS_DATA_FILE = DiagnosticType(
    "ambiguous_data_file",
    Severity.ERROR,
    "{file} {cause}. Its R data files are: {data_files:list}.",
    "Name the package's data set with {@dataset}, or extract it and pass the file with the arrays.",
)


@dataclass(frozen=True, eq=False)
class Scan:
    """One array, whose content is read on demand."""

    name: str
    # Messages use ``file_name`` and ``location``.
    file_name: str
    location: str
    read_header: Callable[[], CelHeader]
    read: Callable[[], CelData]
    compute_fingerprint: Callable[[], str]
    # Only an AffyBatch has these.
    layout: Chip | None = None
    phenotypes: dict[str, float] = field(default_factory=dict)


def find_scans(paths: PathLike | Iterable[PathLike], member: str | None = None) -> list[Scan]:
    """Return the arrays at each path, in order. ``member`` selects a package's data file."""
    path_list = [paths] if isinstance(paths, str | Path) else paths
    return [
        scan for path in path_list for scan in _find_scans_at_path(Path(path).expanduser(), member)
    ]


def _find_scans_at_path(path: Path, member: str | None) -> list[Scan]:
    if path.is_dir():
        return _select_cel_files(_list_directory(path), normalise_file_name(str(path)))
    file = InputFile.from_path(path)
    if has_cel_name(file.name):
        return [_create_cel_scan(file)]
    prefix = file.read_prefix()
    if is_r_data(prefix):
        return load_affybatch_scans(path, None)
    if not is_archive(prefix):
        return [_create_cel_scan(file)]
    members = list_archive_members(path)
    data = select_package_data(members)
    if member in data or (data and not any(has_cel_name(file.name) for file in members.values())):
        return load_affybatch_scans(path, member)
    return _select_cel_files(list(members.values()), normalise_file_name(str(path)))


def _list_directory(directory: Path) -> list[InputFile]:
    """Return the files. A broken link with a CEL name is included, so that it is reported."""
    entries = sorted(directory.iterdir())
    names = [
        normalise_file_name(entry.name)
        for entry in entries
        if entry.is_dir() and entry.name[0] != "."
    ]
    if names:
        emit_diagnostic(
            SUBDIRECTORIES_SKIPPED(
                directory=normalise_file_name(str(directory)), subdirectories=names
            )
        )
    return [
        InputFile.from_path(entry)
        for entry in entries
        if entry.is_file() or (has_cel_name(entry.name) and not entry.is_dir())
    ]


def _select_cel_files(files: list[InputFile], source: str) -> list[Scan]:
    """Return the arrays of a directory or an archive, and report its other visible files."""
    visible = [file for file in files if not file.name.startswith(".")]
    name_counts = Counter(get_array_name(file.name) for file in visible if has_cel_name(file.name))

    def is_array(file: InputFile) -> bool:
        # Beside x.CEL, x.CEL.txt may be only a description of it.
        is_ambiguous = (
            name_counts[get_array_name(file.name)] > 1 and ".cel.txt" in file.name.lower()
        )
        return has_cel_name(file.name) and (not is_ambiguous or is_cel(file))

    scans = [_create_cel_scan(file) for file in visible if is_array(file)]
    others = [file for file in visible if not is_array(file)]
    misnamed = [
        normalise_file_name(file.name)
        for file in others
        if is_cel(file) or file.name.lower().endswith(_UNSUPPORTED_SUFFIXES)
    ]
    if misnamed:
        emit_diagnostic(MISNAMED_CEL_FILES(files=misnamed, source=source))
    if not scans:
        raise InputError(NO_CEL_FILES(source=source))
    if others:
        names = [normalise_file_name(file.name) for file in others]
        emit_diagnostic(
            OTHER_FILES_SKIPPED(
                source=source, cel_count=len(scans), other_count=len(others), files=names
            )
        )
    return scans


def _create_cel_scan(file: InputFile) -> Scan:
    return Scan(
        get_array_name(file.name),
        normalise_file_name(file.name),
        f"{file.container}/{file.name}",
        partial(read_cel_header, file),
        partial(read_cel_intensities, file),
        file.compute_digest,
    )


def load_affybatch_scans(path: Path, member: str | None) -> list[Scan]:
    """Return the arrays of the AffyBatch in an R file, or in a package's data file ``member``."""
    batch = ConvertedAffyBatch(path, member)
    return [
        Scan(
            name,
            path.name,
            f"{name} in {path}",
            lambda: batch.header.grid,
            partial(batch.read, index),
            partial(batch.fingerprints.__getitem__, index),
            batch.header.layout,
            {column: float(values[index]) for column, values in batch.header.phenotypes.items()},
        )
        for index, name in enumerate(batch.header.names)
    ]


class ConvertedAffyBatch:
    """The AffyBatch in an R file, or a package, converted to one cache entry per array."""

    def __init__(self, path: Path, member: str | None) -> None:
        self._path, self._member = path, member
        self._key = hash_values(
            InputFile.from_path(path).compute_digest(), member, get_readers_digest()
        )
        self._lock = threading.Lock()
        # Set only after a cache miss, to avoid one full conversion per array.
        self._intensities: Floats | None = None
        metadata = get_or_compute("arrays", self._key, lambda: self._convert()[:2])
        self.header: AffyBatchHeader = metadata[0]
        self.fingerprints: list[str] = metadata[1]

    def _find_data_file(self) -> InputFile:
        file = InputFile.from_path(self._path)
        if not is_archive(file.read_prefix()):
            return file
        files = select_package_data(list_archive_members(self._path))
        if self._member in files:
            return files[self._member]
        if self._member is None and len(files) == 1:
            return next(iter(files.values()))
        cause = f"lacks {self._member}" if self._member else "has several data files"
        raise InputError(AMBIGUOUS_DATA_FILE(file=file.name, cause=cause, data_files=files))

    def _convert(self) -> tuple[AffyBatchHeader, list[str], Floats]:
        with track_progress(f"Converting {self._path.name}"):
            header, intensities = read_affybatch(self._find_data_file())
            fingerprints = [hash_values(values) for values in intensities]
            for fingerprint, values in zip(fingerprints, intensities, strict=True):
                save_cache_entry("arrays", fingerprint, np.ascontiguousarray(values))
        return header, fingerprints, intensities

    def read(self, index: int) -> CelData:
        values = load_cache_entry("arrays", self.fingerprints[index])
        if values is None:
            with self._lock:
                if self._intensities is None:
                    self._intensities = self._convert()[2]
                values = self._intensities[index]
        name = self.header.names[index]
        hint = f"Exclude it with {format_option('exclude', [name])}."
        with translate_read_errors(f"{self._path.name}, array {name}", hint):
            return CelData(validate_intensities(values.copy(), self.header.grid))
