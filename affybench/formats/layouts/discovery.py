"""Discovery of a layout and its companion files, from a file, an archive or a directory."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from affybench.formats.archives import is_archive, list_archive_members, select_package_data
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts.cdf import create_chip_purpose_error, is_cdf, read_cdf
from affybench.formats.layouts.probe_groups import reject_target
from affybench.formats.r.objects import is_r_data
from affybench.formats.streams import InputFile
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bytes, Ints
lazy from affybench.formats.layouts.bioconductor import (
    is_sqlite_database,
    read_layout_environment,
    read_pd_layout,
    read_pd_sequences,
)
lazy from affybench.formats.layouts.library_files import (
    read_library_header,
    read_library_layout,
    read_pgf_sequences,
)

NOT_A_LAYOUT = DiagnosticType(
    "not_a_layout",
    Severity.ERROR,
    "{file} is not a CDF, a PGF, or a cdf or pd package, as {@layout} requires.",
)
LAYOUT_COUNT = DiagnosticType(
    "layout_count",
    Severity.ERROR,
    "{source} must hold one layout, and it holds {layouts:list}.",
    "{action} the correct file as {@layout}.",
)
MISSING_CLF = DiagnosticType(
    "missing_clf",
    Severity.ERROR,
    "{file} needs its CLF file, which gives the cell of each probe.",
    "Put the CLF of the same chip and release in the same directory.",
)
MPS_OF_OTHER_TARGET = DiagnosticType(
    "mps_of_other_target", Severity.ERROR, "{target:@target}: {file} is not that target's MPS file."
)
COMPANION_MISMATCH = DiagnosticType(
    "companion_mismatch",
    Severity.ERROR,
    "{companion} does not belong with {file}: {cause}.",
    "Download them again, together.",
)
AMBIGUOUS_COMPANION = DiagnosticType(
    "ambiguous_companion",
    Severity.ERROR,
    "several {kind} files could belong with {file}: {candidates:list}.",
    "Pass the correct one as {@layout}, in a directory with the others.",
)

_FILE_NAME = re.compile(r"([^.].*?)\.(\w+?)(?:\.(?:gz|bz2|xz))?")
_TILING_MAGIC = b"PHT7\r\n\x1a\n"
# The subdirectories of a source or installed R package that may hold the layout.
_PACKAGE_DIRECTORIES = ("", "data/", "extdata/", "inst/extdata/")


@dataclass(frozen=True)
class LayoutFiles:
    """The main file of a layout, and the companion files that its format needs."""

    main: InputFile
    # A PGF's companions.
    clf: InputFile | None = None
    mps: InputFile | None = None
    # A pd package's pmSequence.rda.
    sequences: InputFile | None = None

    def compute_digests(self) -> list[str]:
        files = (self.main, self.clf, self.mps, self.sequences)
        return [f"{file.name} {file.compute_digest()}" for file in files if file]

    def read(self, cel_header: CelHeader | None, target: str | None) -> tuple[Chip, list[str]]:
        """Return the layout and its chip's names. ``cel_header`` is the default for the grid."""
        file, prefix = self.main, self.main.read_prefix()
        if self.clf:
            target = target or (_parse_mps_target(self.mps) if self.mps else None)
            return read_library_layout(file, self.clf, self.mps, cel_header, target)
        if is_sqlite_database(prefix) or _get_extension(file) == "sqlite":
            chip = read_pd_layout(file, cel_header, target)
            return chip, [chip.name]
        if prefix.startswith(_TILING_MAGIC):
            raise create_chip_purpose_error(file.name, "tiling")
        if is_r_data(prefix):
            chip = read_layout_environment(file, cel_header)
        elif is_cdf(prefix):
            chip = read_cdf(file)
            # A binary CDF has no name, and an early text one only a part number such as 3101_a03.
            if re.fullmatch(r"|\d+_\w+", chip.name):
                chip = replace(chip, name=re.sub(r"(?i)(\.cdf)?(\.gz)?$", "", file.name))
        else:
            raise InputError(NOT_A_LAYOUT(file=file.name))
        reject_target(target, file.name)
        return chip, [chip.name]

    def read_sequences(self, chip: Chip) -> tuple[Ints, Bytes] | None:
        """Return cells and their sequences, if this kind of layout has them."""
        if self.clf:
            return read_pgf_sequences(self.main, self.clf, chip)
        return read_pd_sequences(self.sequences, self.main) if self.sequences else None


def is_archive_file(path: Path) -> bool:
    return not path.is_dir() and is_archive(InputFile.from_path(path).read_prefix())


def find_layout_files(path: Path, target: str | None) -> LayoutFiles:
    """Find the layout in the file, archive or directory ``path``, with the MPS of ``target``."""
    if is_archive_file(path):
        files = list_archive_members(path)
    elif path.is_dir():
        files = _list_files(path, _PACKAGE_DIRECTORIES)
    else:
        return _find_related_files(path, target)
    candidates_by_priority = [
        _filter_by_extension(files.values(), "sqlite"),
        list(select_package_data(files).values()),
        _filter_by_extension(files.values(), "cdf"),
        _filter_by_extension(files.values(), "pgf", "bpmap"),
    ]
    matches = next(filter(None, candidates_by_priority), [])
    if len(matches) != 1:
        raise InputError(
            LAYOUT_COUNT(
                source=path.name,
                layouts=[file.name for file in matches] or ["none"],
                action="Pass" if path.is_dir() else "Extract it, and pass",
            )
        )
    if _get_extension(matches[0]) == "pgf":
        return _find_library_files(matches[0], list(files.values()), target)
    sequences = next((file for file in files.values() if file.name == "pmSequence.rda"), None)
    return LayoutFiles(matches[0], sequences=sequences)


def _find_related_files(path: Path, target: str | None) -> LayoutFiles:
    """Find the files of the layout ``path``. A PGF, a CLF or an MPS selects all three."""
    file = InputFile.from_path(path)
    extension = "pgf" if b"#%pgf_format_version" in file.read_prefix() else _get_extension(file)
    if extension not in ("pgf", "clf", "mps"):
        return LayoutFiles(file)
    siblings = list(_list_files(path.parent, [""]).values())
    pgf = (
        file
        if extension == "pgf"
        else _find_companion(file, _filter_by_extension(siblings, "pgf"), "PGF")
    )
    if pgf is None:
        raise InputError(f"{file.name} is part of a layout, and its PGF is not in that directory.")
    return _find_library_files(
        pgf, siblings, target, **({} if extension == "pgf" else {extension: file})
    )


def _list_files(directory: Path, subdirectories: Iterable[str]) -> dict[str, InputFile]:
    matches = [
        (prefix, path) for prefix in subdirectories for path in sorted(directory.glob(f"{prefix}*"))
    ]
    return {
        prefix + path.name: InputFile.from_path(path) for prefix, path in matches if path.is_file()
    }


def _get_extension(file: InputFile) -> str:
    match = _FILE_NAME.fullmatch(file.name.lower())
    return match[2] if match else ""


def _get_stem(file: InputFile) -> str:
    match = _FILE_NAME.fullmatch(file.name.lower())
    return match[1] if match else file.name.lower()


def _filter_by_extension(files: Iterable[InputFile], *extensions: str) -> list[InputFile]:
    return [file for file in files if _get_extension(file) in extensions]


def _parse_mps_target(mps: InputFile) -> str | None:
    """Return the target in the name of an exon chip's MPS file, or None for core."""
    match = re.search(r"[._-](extended|full|comprehensive)\b", _get_stem(mps))
    return match[1] if match else None


def _find_library_files(
    pgf: InputFile,
    siblings: list[InputFile],
    target: str | None,
    clf: InputFile | None = None,
    mps: InputFile | None = None,
) -> LayoutFiles:
    clf = clf or _find_companion(pgf, _filter_by_extension(siblings, "clf"), "CLF")
    if clf is None:
        raise InputError(MISSING_CLF(file=pgf.name))
    expected_target = target if target in ("extended", "full") else None
    if mps and target not in (None, "probeset") and _parse_mps_target(mps) != expected_target:
        raise InputError(MPS_OF_OTHER_TARGET(target=target, file=mps.name))
    compatible = [
        file
        for file in _filter_by_extension(siblings, "mps")
        if _parse_mps_target(file) == expected_target
    ]
    core_files = [file for file in compatible if re.search(r"[._-]core\b", _get_stem(file))]
    return LayoutFiles(
        pgf,
        clf,
        mps or _find_companion(pgf, core_files, "MPS") or _find_companion(pgf, compatible, "MPS"),
    )


def _find_companion(
    file: InputFile, candidates: list[InputFile], format_name: str
) -> InputFile | None:
    """Return the candidate of the same library and release, and of the most similar name."""
    file_header, stem = read_library_header(file), _get_stem(file)

    def describe_conflict(other: InputFile) -> str:
        other_header = read_library_header(other)
        for key in ("lib_set_name", "lib_set_version", "chip_type"):
            values = [set(header.values.get(key, ())) for header in (file_header, other_header)]
            if all(values) and values[0].isdisjoint(values[1]):
                return f"its {key} is {other_header.get(key)}, not {file_header.get(key)}"
        return ""

    same_stem = [other for other in candidates if _get_stem(other) == stem]
    if same_stem:
        if cause := describe_conflict(same_stem[0]):
            raise InputError(
                COMPANION_MISMATCH(companion=same_stem[0].name, file=file.name, cause=cause)
            )
        return same_stem[0]
    compatible = [other for other in candidates if not describe_conflict(other)]
    similar = [
        other
        for other in compatible
        if stem.startswith(_get_stem(other)) or _get_stem(other).startswith(stem)
    ]
    matches = similar or compatible
    if len(matches) > 1:
        raise InputError(
            AMBIGUOUS_COMPANION(
                kind=format_name, file=file.name, candidates=[other.name for other in matches]
            )
        )
    return matches[0] if matches else None
