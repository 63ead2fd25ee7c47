"""GEO series by accession: their annotation, their CEL files, and an editable sample sheet."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import pandas as pd

from affybench.data.downloads import DownloadError, reject_html
from affybench.data.geo_files import (
    MATRIX_SUFFIX,
    CelCache,
    add_sample_prefix,
    download_geo_file,
    get_series_directory,
    parse_cel_file_names,
    parse_sample_accession,
)
from affybench.formats import limits
from affybench.formats.streams import InputFile, read_to_end
from affybench.formats.tables.matrices import write_matrix
from affybench.formats.tables.sample_sheets import (
    SUPPLEMENTARY_FILES,
    SampleSheet,
    create_sample_table,
    get_sample_values,
    read_series_metadata,
)
from affybench.model.arguments import to_list
from affybench.model.design import group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.name_matching import find_names, get_array_name
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.paths import create_temporary_directory

SERIES_NOT_FOUND = DiagnosticType(
    "series_not_found",
    Severity.ERROR,
    "GEO has no series {series}.",
    "Check the accession, and that the series is public. If it has several platforms, specify "
    "one, as in {accession}-GPL570.",
)
UNKNOWN_PLATFORM = DiagnosticType(
    "unknown_platform",
    Severity.ERROR,
    "{accession} has no platform {platform}.",
    "Specify one of: {choices:list100}.",
)
MULTIPLE_PLATFORMS = DiagnosticType(
    "multiple_platforms",
    Severity.ERROR,
    "{accession} has {count} platforms, whose arrays cannot be processed together.",
    UNKNOWN_PLATFORM.hint,
)
SAMPLES_WITHOUT_CEL_FILE = DiagnosticType(
    "samples_without_cel_file",
    Severity.WARNING,
    "{series}: GEO has no CEL file for {samples:list}.",
)
REPEATED_SCANS = DiagnosticType(
    "repeated_scans",
    Severity.WARNING,
    "{series}: {files:list} are scans of the one sample {sample}, not replicates.",
    "To use only the first, add {others:@exclude}.",
)
REPEATED_SCANS_OMITTED = DiagnosticType(
    "repeated_scans_omitted",
    Severity.WARNING,
    REPEATED_SCANS.template + " Only {selected} is in the design.",
    "To use another scan, add {selected:@exclude}.",
)

SHEET_KEPT = DiagnosticType(
    "series_sheet_kept",
    Severity.INFO,
    "{path} differs from the annotation of {series}, and was not overwritten.",
    "Rename it to get a new sheet.",
)
SHEET_COPIED = DiagnosticType(
    "series_sheet_copied_from_cache",
    Severity.WARNING,
    "The sheet {source} differs from the annotation of {series}, so it was copied to {path}.",
    "Edit the copy, since the cache may be deleted.",
)
SHEET_NOT_SAVED = DiagnosticType(
    "series_sheet_not_saved",
    Severity.WARNING,
    "The sheet of {series} could not be saved in {directory}: {cause}.",
    "Fetch the series again from a writable directory.",
)


@dataclass(frozen=True, eq=False)
class GeoSeries:
    """The samples of one series on one platform."""

    # GSE2034 or, if the series has several platforms, GSE4922-GPL96.
    name: str
    title: str
    # A row for each sample accession, such as GSM36777.
    samples: pd.DataFrame
    cel_cache: CelCache
    # False if the annotation shows another technology, so that its archive is not downloaded.
    may_have_cel_files: bool

    def fetch_cel_directory(self, exclude: Sequence[str] = ()) -> Path:
        """Return the directory of CEL files, downloading them if necessary.

        A corrupt file is downloaded again, unless ``exclude`` names its array.
        """
        if not (self.may_have_cel_files or self.cel_cache.directory.is_dir()):
            raise self.cel_cache.create_no_cel_files_error()
        self.cel_cache.update(exclude)
        self._warn_of_missing_samples(self.cel_cache.list_files())
        return self.cel_cache.directory

    @cached_property
    def annotation(self) -> pd.DataFrame:
        """The annotation of each CEL file, indexed by array name."""
        if not self.cel_cache.directory.is_dir():
            self.fetch_cel_directory()
        return self._annotate_files(self.cel_cache.list_files())

    def list_annotated_files(self) -> list[str]:
        """Return the names of the CEL files without downloading them.

        If the annotation lists no CEL files at all, each sample's accession is used instead.
        """
        if self.cel_cache.directory.is_dir():
            files = self.cel_cache.list_files()
        else:
            listed = self.cel_cache.listed_files
            files = [add_sample_prefix(key, name) for key in listed for name in listed[key]]
        files = sorted(files or self.samples.index)
        self._warn_of_missing_samples(files)
        return files

    def find_columns(self, group: str | Iterable[str] | None) -> list[str]:
        """Return the columns of the annotation that ``group`` names."""
        sheet, columns = SampleSheet(self.samples), []
        for heading in to_list(group):
            if (column := sheet.find_factor(heading)) is None:
                raise create_unknown_name_error(
                    f"column of {self.name}", heading, sheet.unused_columns
                )
            columns.append(column)
        return list(dict.fromkeys(columns))

    def create_sheet(self, files: Sequence[str], exclude: Sequence[str] = ()) -> pd.DataFrame:
        """Return the annotation of ``files``, with one scan per sample apart from ``exclude``."""
        omitted = []
        for sample, scans in self._find_repeated_scans(files, exclude).items():
            omitted += scans[1:]
            emit_diagnostic(
                REPEATED_SCANS_OMITTED(
                    series=self.name, sample=sample, files=scans, selected=get_array_name(scans[0])
                )
            )
        return self._annotate_files([file for file in files if file not in omitted])

    def warn_of_repeated_scans(self, files: Sequence[str], exclude: Sequence[str] = ()) -> None:
        for sample, scans in self._find_repeated_scans(files, exclude).items():
            others = map(get_array_name, scans[1:])
            emit_diagnostic(
                REPEATED_SCANS(series=self.name, sample=sample, files=scans, others=others)
            )

    def _find_repeated_scans(
        self, files: Sequence[str], exclude: Sequence[str]
    ) -> dict[str, list[str]]:
        """Return the files of each sample that has several; those in the annotation are first."""
        excluded = find_names(exclude, list(map(get_array_name, files)), self.name).values()
        listed = {name for names in self.cel_cache.listed_files.values() for name in names}
        included = [file for index, file in enumerate(files) if index not in excluded]
        included.sort(key=lambda file: file not in listed)
        return {
            sample: [included[index] for index in indices]
            for sample, indices in group_indices(map(parse_sample_accession, included)).items()
            if len(indices) > 1
        }

    def _annotate_files(self, files: Sequence[str]) -> pd.DataFrame:
        samples = {get_array_name(file): parse_sample_accession(file) for file in files}
        table = self.samples.reindex(list(samples.values()), fill_value="")
        table = table.set_axis(pd.Index(list(samples), name="array"))
        table.attrs["described_as"] = f"the annotation of {self.name}"
        return table

    def _warn_of_missing_samples(self, files: Iterable[str]) -> None:
        if missing := sorted({*self.samples.index} - {*map(parse_sample_accession, files)}):
            emit_diagnostic(SAMPLES_WITHOUT_CEL_FILE(series=self.name, samples=missing))


def load_series(accession: str, platform: str | None, *, needs_arrays: bool = True) -> GeoSeries:
    """Load the annotation of a series. Its CEL files are downloaded on demand.

    A series can gain samples, so a cached annotation is refreshed if ``needs_arrays`` and the CEL
    files have yet to be downloaded or verified.
    """
    path = _get_series_matrix(accession, platform, needs_arrays)
    try:
        metadata = read_series_metadata(path)
    except InputError:
        path.unlink()  # The next run downloads it again.
        raise

    def collect_values(key_pattern: str) -> set[str]:
        return set().union(*get_sample_values(metadata, key_pattern).values())

    platforms = sorted(collect_values("platform_id"))
    if platform and platforms and platform not in platforms:
        choices = [f"{accession}-{name}" for name in platforms]
        raise InputError(UNKNOWN_PLATFORM(accession=accession, platform=platform, choices=choices))
    urls = get_sample_values(metadata, SUPPLEMENTARY_FILES)
    listed_files = {sample: parse_cel_file_names(urls[sample]) for sample in urls}
    has_other_files = any(url.upper() != "NONE" for url in collect_values(SUPPLEMENTARY_FILES))
    is_other_technology = has_other_files or bool(collect_values("library_strategy"))
    name = path.name.removesuffix(MATRIX_SUFFIX)
    title = " ".join(cells[0] for cells in metadata.get("Series_title", ()) if cells)
    return GeoSeries(
        name,
        f"{name}: {title}" if title else name,
        create_sample_table(metadata),
        CelCache(name, listed_files),
        may_have_cel_files=any(listed_files.values()) or not is_other_technology,
    )


def _get_series_matrix(accession: str, platform: str | None, needs_arrays: bool) -> Path:
    """GEO includes the platform in the file name only if the series has several."""
    directory = get_series_directory(accession)
    names = [f"{accession}-{platform}", accession] if platform else [accession]
    for name in names:
        if (directory / f"{name}{MATRIX_SUFFIX}").is_file():
            return _download_series_matrix(name, needs_arrays)
    # A cached list of platforms implies that the name without a platform is absent.
    has_platform_list = (directory / "index.html").is_file()
    for name in names:
        if name != accession or not has_platform_list:
            try:
                return _download_series_matrix(name, needs_arrays)
            except DownloadError as failure:
                if not failure.is_absent:
                    raise
    choices = _list_platform_names(accession)
    if len(choices) == 1 and not platform:
        return _download_series_matrix(choices[0], needs_arrays)
    if not choices:
        raise InputError(SERIES_NOT_FOUND(series=names[0], accession=accession))
    if platform:
        raise InputError(UNKNOWN_PLATFORM(accession=accession, platform=platform, choices=choices))
    raise InputError(MULTIPLE_PLATFORMS(accession=accession, count=len(choices), choices=choices))


def _download_series_matrix(name: str, needs_arrays: bool) -> Path:
    directory = get_series_directory(name)
    target = directory / f"{name}{MATRIX_SUFFIX}"
    refresh = needs_arrays and target.is_file() and not CelCache(name, {}).is_verified
    try:
        path = f"matrix/{target.name}"
        download_geo_file(directory.name, path, target, validate=_validate_matrix, refresh=refresh)
    except DownloadError as failure:
        # Files that release 0.2.0 or the user put into the cache must work offline.
        has_files = any(any(directory.glob(pattern)) for pattern in (name, "*_RAW.tar", "GSM*"))
        if not (refresh and (failure.is_absent or has_files)):
            raise
    return target


def _validate_matrix(path: Path) -> None:
    """Reject a web page, compressed or not, and a file that fails its gzip checksum."""
    with InputFile.from_path(path).open(limit=limits.MAX_ARCHIVE_BYTES) as stream:
        reject_html(stream.read(1024))
        read_to_end(stream)


def _list_platform_names(accession: str) -> list[str]:
    """Return names such as GSE4922-GPL96 from the server's listing of the series matrices."""
    listing_path = get_series_directory(accession) / "index.html"
    try:
        download_geo_file(accession, "matrix/", listing_path, validate=lambda path: None)
    except DownloadError as failure:
        if failure.is_absent:
            return []
        raise
    names = re.findall(rf"({accession}-GPL\d+){MATRIX_SUFFIX}", listing_path.read_text("latin-1"))
    if not names:
        listing_path.unlink()
    return sorted(set(names), key=lambda name: (len(name), name))


def save_sample_sheet(series: GeoSeries, directory: Path) -> Path | None:
    """Write ``NAME_samples.csv`` in ``directory``, and return its path. No file is overwritten.

    Release 0.2.0 saved the sheet in the cache. If that one was edited, it is copied to
    ``directory``: as the sheet itself, or under a numbered name if another sheet exists.
    """
    path = directory / f"{series.name}_samples.csv"
    cached_path = get_series_directory(series.name) / path.name
    content = _format_sheet(series)
    try:
        if cached_path.is_file() and (edited := cached_path.read_bytes()) != content:
            if copy_path := _save_copy(edited, path):
                emit_diagnostic(
                    SHEET_COPIED(series=series.name, source=cached_path, path=copy_path)
                )
        elif not _create_file(path, content) and path.read_bytes() != content:
            emit_diagnostic(SHEET_KEPT(series=series.name, path=path))
    except OSError as error:
        emit_diagnostic(
            SHEET_NOT_SAVED(series=series.name, directory=directory, cause=error.strerror)
        )
        return None
    return path


def _format_sheet(series: GeoSeries) -> bytes:
    table = series.create_sheet(series.cel_cache.list_files())
    with create_temporary_directory() as directory:
        path = directory / "sheet.csv"
        write_matrix(path, list(table.index), list(table.columns), table.to_numpy(str), "array")
        return path.read_bytes()


def _save_copy(content: bytes, path: Path) -> Path | None:
    """Write to ``path`` or the first free numbered name. Return None if one has ``content``."""
    numbers, candidate = count(2), path
    while not _create_file(candidate, content):
        if candidate.read_bytes() == content:
            return None
        candidate = path.with_stem(f"{path.stem}_{next(numbers)}")
    return candidate


def _create_file(path: Path, content: bytes) -> bool:
    """Write ``content`` unless ``path`` exists, and return whether it was written."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()  # A truncated sheet would be mistaken for an edited one.
        raise
    return True
