"""The files of a GEO series: their URLs, and the cached directory of its CEL files."""

import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
from filelock import FileLock

from affybench.data.downloads import DownloadError, Validator, download_file, reject_web_page
from affybench.formats.archives import list_archive_members
from affybench.formats.cel.reader import read_cel_intensities
from affybench.formats.streams import InputFile
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import find_listed_names, get_array_name, has_cel_name
from affybench.runtime.config import track_progress
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.parallel import map_parallel
from affybench.runtime.paths import get_cache_directory, write_atomically

NO_CEL_FILES = DiagnosticType(
    "series_without_cel_files",
    Severity.ERROR,
    "{series} has no CEL files at GEO: none were submitted, or it is not an Affymetrix series. "
    "Expression measures require them.",
    "If the series has processed values, they are in {series_matrix}.",
)
CEL_FILES_NOT_FOUND = DiagnosticType(
    "series_cel_files_not_found",
    Severity.ERROR,
    "{series} lists CEL files, but the server has them neither in {archive} nor separately: "
    "{files:list}.",
    "Download them from the samples' pages at GEO into {directory}.",
)
UNANNOTATED_SAMPLES = DiagnosticType(
    "series_samples_not_annotated",
    Severity.WARNING,
    "{series}: {samples:list} are omitted: the archive has their CEL files, but the series matrix "
    "does not list them.",
    "Delete {directory} to download both again.",
)

SAMPLES_ADDED = DiagnosticType(
    "series_samples_added",
    Severity.WARNING,
    "{series}: the cache lacked {samples:list}, so earlier runs omitted them. They are now "
    "included.",
)

MATRIX_SUFFIX = "_series_matrix.txt.gz"
_GEO_URL = "https://ftp.ncbi.nlm.nih.gov/geo"


def get_series_directory(name: str) -> Path:
    """Return the cache directory of the series ``name``, which all its platforms share."""
    return get_cache_directory() / "geo" / name.partition("-")[0]


def download_geo_file(
    accession: str,
    path: str,
    target: Path,
    *,
    validate: Validator = reject_web_page,
    refresh: bool = False,
) -> Path:
    """Download ``path``, which is relative to the server's directory of a series or a sample.

    A mirror may copy GEO's directory tree, or hold all files in one directory.
    """
    kind = "samples" if accession.startswith("GSM") else "series"
    server_path = f"{kind}/{re.sub(r'\d{1,3}$', 'nnn', accession)}/{accession}/{path}"
    return download_file(
        [f"{_GEO_URL}/{quote(server_path)}"],
        target,
        mirror_paths=[f"geo/{server_path}", server_path, path.partition("/")[2]],
        validate=validate,
        refresh=refresh,
    )


def parse_sample_accession(file_name: str) -> str:
    """Return the accession with which ``file_name`` starts, or an empty string."""
    matched = re.match(r"GSM\d+", file_name.upper())
    return matched[0] if matched else ""


def parse_cel_file_names(urls: Iterable[str]) -> list[str]:
    """Return the file names of the CEL files among ``urls``. Their hosts are never contacted."""
    return list(filter(has_cel_name, (re.split(r"[/\\]", unquote(url))[-1] for url in urls)))


class _Status(msgspec.Struct, frozen=True):
    """The verification state of a directory of CEL files. It is stored beside the directory."""

    unverified_files: tuple[str, ...] = ()
    unannotated_samples: tuple[str, ...] = ()


@dataclass(frozen=True)
class CelCache:
    """The CEL files of one series on one platform."""

    series_name: str
    # The names of each sample's CEL files according to the annotation, which may list none.
    listed_files: Mapping[str, Sequence[str]]

    @cached_property
    def directory(self) -> Path:
        """Exists only when the download is complete."""
        return get_series_directory(self.series_name) / self.series_name

    @property
    def _archive_path(self) -> Path:
        return self.directory.with_name(f"{self.directory.parent.name}_RAW.tar")

    @property
    def _status_path(self) -> Path:
        return self.directory.with_name(f".{self.series_name}.status.json")

    @property
    def is_verified(self) -> bool:
        """False before the download, and for a directory that release 0.2.0 downloaded."""
        return self.directory.is_dir() and self._status_path.is_file()

    def list_files(self) -> list[str]:
        return sorted(file.name for file in self.directory.iterdir() if has_cel_name(file.name))

    def update(self, exclude: Collection[str] = ()) -> None:
        """Download the files, or replace those that are corrupt and not named in ``exclude``.

        A file that is corrupt on the server too stays in the directory, so that the reader
        reports its cause and the user can exclude it. Every call requests it again until then.
        """
        status = self._read_status() if self.directory.is_dir() else None
        if status is None or _drop_excluded(status.unverified_files, exclude):
            with FileLock(self.directory.with_name(".lock")):
                status = self._update_under_lock(exclude)
        if samples := status.unannotated_samples:
            emit_diagnostic(
                UNANNOTATED_SAMPLES(
                    series=self.series_name, samples=samples, directory=self.directory
                )
            )

    def create_no_cel_files_error(self) -> InputError:
        series_matrix = self.directory.with_name(self.series_name + MATRIX_SUFFIX)
        return InputError(NO_CEL_FILES(series=self.series_name, series_matrix=series_matrix))

    def _update_under_lock(self, exclude: Collection[str]) -> _Status:
        is_cached = self.directory.is_dir()
        if not is_cached:
            self._download_directory()
        elif not self.is_verified:
            self._add_missing_samples()
        status = self._read_status()
        checked = _drop_excluded(status.unverified_files, exclude)
        corrupt = self._find_corrupt_files(checked)
        if corrupt and is_cached:
            self._replace_files(corrupt)
            corrupt = self._find_corrupt_files(corrupt)
        # The archive of a series with several platforms also has the other platforms' files.
        if corrupt or self.series_name == self.directory.parent.name:
            self._archive_path.unlink(missing_ok=True)
        unverified = {*status.unverified_files} - {*checked} | {*corrupt}
        self._write_status(_Status(tuple(sorted(unverified)), status.unannotated_samples))
        return self._read_status()

    def _read_status(self) -> _Status:
        try:
            return msgspec.json.decode(self._status_path.read_bytes(), type=_Status)
        except FileNotFoundError, msgspec.DecodeError:
            return _Status(unverified_files=tuple(self.list_files()))

    def _write_status(self, status: _Status) -> None:
        with write_atomically(self._status_path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(status))

    def _find_corrupt_files(self, names: Sequence[str]) -> list[str]:
        def is_corrupt(name: str) -> bool:
            try:
                read_cel_intensities(InputFile.from_path(self.directory / name))
            except InputError:
                return True
            return False

        results = map_parallel(is_corrupt, names, "Verifying CEL files")
        return [name for name, result in zip(names, results, strict=True) if result]

    def _download_directory(self) -> None:
        """Take each sample's files from the series' archive, or else from the sample's own URL."""
        members = self._download_archive_members()
        archived_samples = set(map(parse_sample_accession, members))
        files = {
            name: file
            for name, file in members.items()
            if parse_sample_accession(name) in self.listed_files
        }
        separate_paths = [
            path
            for sample, names in self.listed_files.items()
            if sample not in archived_samples
            for name in names
            if (path := self._download_sample_file(sample, name))
        ]
        files |= {path.name: InputFile.from_path(path) for path in separate_paths}
        if not files:
            self._archive_path.unlink(missing_ok=True)
            raise self._create_not_found_error()
        staging_directory = self.directory.with_name(f".{self.series_name}.partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        _copy_files(files, staging_directory)
        is_whole_series = self.series_name == self.directory.parent.name
        unannotated = archived_samples - {"", *self.listed_files} if is_whole_series else set()
        self._write_status(_Status(tuple(files), tuple(sorted(unannotated))))
        staging_directory.rename(self.directory)
        for path in separate_paths:
            path.unlink(missing_ok=True)

    def _add_missing_samples(self) -> None:
        """Complete a directory that release 0.2.0 filled according to an outdated annotation."""
        cached_samples = set(map(parse_sample_accession, self.list_files()))
        names = [
            add_sample_prefix(sample, name)
            for sample in self.listed_files.keys() - cached_samples
            for name in self.listed_files[sample]
        ]
        # The cache must work offline. Samples that remain missing are reported on every run.
        with suppress(DownloadError):
            self._replace_files(names)
        if added := sorted({*map(parse_sample_accession, self.list_files())} - cached_samples):
            emit_diagnostic(SAMPLES_ADDED(series=self.series_name, samples=added))

    def _replace_files(self, names: Sequence[str]) -> None:
        """Prefer each sample's own URL, since the archive may be gigabytes."""
        remaining = []
        for name in names:
            if path := self._download_sample_file(parse_sample_accession(name), name):
                path.replace(self.directory / name)
            else:
                remaining.append(name)
        if remaining:
            members = self._download_archive_members()
            files = {name: members[name] for name in remaining if name in members}
            _copy_files(files, self.directory)

    def _download_archive_members(self) -> dict[str, InputFile]:
        """Return the archive's CEL files by name; none if the server has no archive."""
        path = self._archive_path
        try:
            download_geo_file(path.parent.name, f"suppl/{path.name}", path)
        except DownloadError as failure:
            if failure.is_absent:
                return {}
            raise
        try:
            members = list_archive_members(path).values()
        except InputError:
            path.unlink()  # The next run downloads it again.
            raise
        return {file.name: file for file in members if has_cel_name(file.name)}

    def _download_sample_file(self, sample: str, name: str) -> Path | None:
        """Return None if the server has no such file."""
        target = self.directory.with_name(add_sample_prefix(sample, name))
        try:
            return download_geo_file(sample, f"suppl/{name}", target)
        except DownloadError as failure:
            if failure.is_absent:
                return None
            raise

    def _create_not_found_error(self) -> InputError:
        files = [name for names in self.listed_files.values() for name in names]
        if not files:
            return self.create_no_cel_files_error()
        archive, directory = self._archive_path.name, self.directory.parent
        return InputError(
            CEL_FILES_NOT_FOUND(
                series=self.series_name, archive=archive, files=files, directory=directory
            )
        )


def add_sample_prefix(sample: str, file_name: str) -> str:
    """Return the name of a sample's file in the cache, which always starts with ``sample``."""
    return file_name if parse_sample_accession(file_name) == sample else f"{sample}_{file_name}"


def _drop_excluded(file_names: Sequence[str], exclude: Collection[str]) -> list[str]:
    is_excluded = find_listed_names(map(get_array_name, file_names), exclude)
    return [name for name, excluded in zip(file_names, is_excluded, strict=True) if not excluded]


def _copy_files(files: Mapping[str, InputFile], directory: Path) -> None:
    """Copy ``files`` without decompressing them, so that no later run reads the archive."""
    with track_progress("Extracting CEL files", len(files)) as advance:
        for name, file in files.items():
            with file.open_raw() as source, (directory / name).open("wb") as destination:
                shutil.copyfileobj(source, destination, 1 << 20)
            advance(1)
