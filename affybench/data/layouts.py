"""Locate a chip's layout and sequences, cache their conversion, and validate them."""

import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from affybench.data.packages import (
    KnownChip,
    detect_non_expression_purpose,
    find_known_chip,
    find_package_name,
    normalise_chip_name,
)
from affybench.formats.archives import list_archive_members, select_package_data
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts.cdf import assemble_chip, create_chip_purpose_error, is_cdf
from affybench.formats.layouts.discovery import find_layout_files, is_archive_file
from affybench.formats.layouts.probe_groups import TARGETS, look_up_values
from affybench.formats.r.objects import is_r_data
from affybench.formats.streams import InputFile
from affybench.model.chip import PROBE_LENGTH, Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.types import Bytes
from affybench.runtime.cache import get_or_compute, hash_file, hash_package_source, hash_values
from affybench.runtime.config import track_progress
from affybench.runtime.diagnostics import emit_diagnostic
lazy from affybench.data.downloads import fetch_package
lazy from affybench.formats.layouts.probe_tables import (
    ProbeTable,
    read_probe_package_data,
    read_probe_table,
)

CHIP_NOT_NAMED = DiagnosticType(
    "chip_not_named",
    Severity.ERROR,
    "the arrays do not name their chip.",
    "Pass its {content} with {option}.",
)
CHIP_NOT_DOWNLOADABLE = DiagnosticType(
    "chip_not_downloadable",
    Severity.ERROR,
    "affybench has no download of the {content} of the chip {chip}.",
    "{hint}",
)
LAYOUT_MISMATCH = DiagnosticType(
    "layout_mismatch",
    Severity.ERROR,
    "{file} is a layout for another chip: {layout_chip} ({layout_grid}), but {array} is "
    "{array_chip} ({array_grid}).",
    "{hint}",
)
LAYOUT_NAME_MISMATCH = replace(
    LAYOUT_MISMATCH,
    code="layout_name_mismatch",
    hint="{hint}\nChips of one size can have different probes. Only if this is the same chip under "
    "another name, add {@chip} with the layout's name for it.",
)
SUCCESSOR_LAYOUT = DiagnosticType(
    "successor_layout", Severity.WARNING, "Using a layout made for {successor} on {chip} arrays."
)
SUCCESSOR_LAYOUT_REDUCED = DiagnosticType(
    "successor_layout_reduced",
    Severity.WARNING,
    "Using a layout made for {successor} on {chip} arrays, without the {count:#probe set} whose "
    "probes differ between the two: {probe_sets:list3}.",
)
MISSING_SEQUENCES = DiagnosticType(
    "missing_sequences",
    Severity.WARNING,
    "{file} has no sequence for {missing_count:,} of {probe_count:,} probes.",
)
CDF_AS_SEQUENCES = DiagnosticType(
    "cdf_as_sequences",
    Severity.ERROR,
    "{file} is not a probe table but a CDF.",
    "Pass it as {@layout}.",
)


def _declare_table_mismatch(code: str, cause: str) -> DiagnosticType:
    return DiagnosticType(
        code,
        Severity.ERROR,
        f"{{file}} does not match the layout {{chip}}: {cause}.",
        "It is truncated, or for another chip or layout. Pass the chip's table as {@sequences}.",
    )


SEQUENCES_OUTSIDE_GRID = _declare_table_mismatch(
    "sequences_outside_grid", "it has probes outside the grid of {rows} × {cols}"
)
SEQUENCES_CONFLICT = _declare_table_mismatch(
    "sequences_conflict", "it gives cell ({x}, {y}) two sequences"
)
SEQUENCES_INCOMPLETE = _declare_table_mismatch(
    "sequences_incomplete", "it lists only {covered_count:,} of the {probe_count:,} probes"
)
SEQUENCES_UNRELATED = _declare_table_mismatch(
    "sequences_unrelated", "its probe sets consist of other cells"
)

# HG-U95Av2's table covers 98% of HG_U95A.
_MIN_COVERED_FRACTION = 0.9
# The fraction of adjacent probes in a probe set that are also in one probe set of the table.
# It is near 0 for an unrelated chip.
_MIN_SAME_SET_FRACTION = 0.25


@cache
def get_readers_digest() -> str:
    """Hash the source that converts files, so that no release reuses the output of another."""
    converters = [Path(__file__), Path(__file__).with_name("array_discovery.py")]
    return hash_values(hash_package_source("formats", "model"), *map(hash_file, converters))


def _download_package(chip: str, content: str) -> Path:
    """Download the package with the "layout" or the "sequences" of ``chip``."""
    option = format_option(content)
    if not chip:
        raise InputError(CHIP_NOT_NAMED(content=content, option=option))
    known_chip = find_known_chip(chip)
    if known_chip is None and detect_non_expression_purpose(chip):
        raise create_chip_purpose_error(f"the name {chip}", detect_non_expression_purpose(chip))
    if known_chip is None or not getattr(known_chip, content):
        raise InputError(
            CHIP_NOT_DOWNLOADABLE(
                content=content,
                chip=chip,
                package=find_package_name(chip, content),
                hint=_format_source_hint(chip, content),
            )
        )
    related = [known_chip.sequences] if content == "layout" and known_chip.sequences else []
    try:
        return fetch_package(getattr(known_chip, content), related)
    except InputError as error:
        hint = f"{error.diagnostic.hint} Or pass a local file with {{@{content}}}.".lstrip()
        raise InputError(replace(error.diagnostic, hint=hint)) from None


def _format_source_hint(chip: str, content: str) -> str:
    """Return the hint on obtaining the "layout" or the "sequences" of a chip with no download."""
    vendor_file, kind = (
        ("CDF or PGF", "cdf or pd") if content == "layout" else ("probe table", "probe")
    )
    if name := find_package_name(chip, content):
        source = f"the source package {name} from https://bioconductor.org/packages/{name}"
    else:
        source = (
            f"its {kind} package if https://bioconductor.org/packages/release/data/annotation/ "
            "lists one"
        )
    return f"Get {source}, or the vendor's {vendor_file}, and pass it as {format_option(content)}."


def _hash_layout_files(path: Path, target: str | None) -> object:
    """An archive is hashed whole, as listing its members would unpack it."""
    if is_archive_file(path):
        return InputFile.from_path(path).compute_digest()
    return find_layout_files(path, target).compute_digests()


def read_layout(path: Path, header: CelHeader | None = None, target: str | None = None) -> Chip:
    """Read a layout through the cache. If it has several chip names, use that of ``header``."""
    if target is not None and target not in TARGETS:
        raise create_unknown_name_error("target", target, TARGETS)

    def convert() -> tuple[Chip, list[str]]:
        with track_progress(f"Reading {path.name}"):
            return find_layout_files(path, target).read(header, target)

    grid = (header.rows, header.cols) if header else None
    key = hash_values(_hash_layout_files(path, target), grid, target, get_readers_digest())
    chip, names = get_or_compute("layouts", key, convert)
    if header and normalise_chip_name(header.chip) in map(normalise_chip_name, names):
        # A package's spelling of the name differs from the CEL header's.
        return replace(chip, name=header.chip)
    return chip


def fetch_chip(known: KnownChip) -> Chip:
    """Download a chip's layout and sequences for offline use."""
    chip = read_layout(_download_package(known.name, "layout"))
    if known.sequences:
        find_sequences(chip, known.name, None)
    return chip


def find_layout(
    header: CelHeader, array: str, path: Path | None, target: str | None = None
) -> tuple[Chip, Path]:
    """Return the layout at ``path`` or else the vendor's, and its file. Errors cite ``array``.

    A layout from an earlier call is never reused implicitly, because it may be a custom one.
    """
    path = path or _download_package(header.chip, "layout")
    chip = read_layout(path, header, target)
    has_same_grid = (chip.rows, chip.cols) == (header.rows, header.cols)
    if has_same_grid:
        if header.chip in ("", chip.name) or _is_custom_layout(chip.name, header.chip):
            return chip, path
        predecessor = find_known_chip(header.chip)
        if (
            predecessor
            and predecessor.successor
            and _is_custom_layout(chip.name, predecessor.successor)
        ):
            return _remove_changed_probe_sets(chip, predecessor), path
    if detect_non_expression_purpose(header.chip):
        raise create_chip_purpose_error(
            f"{array} ({header.chip})", detect_non_expression_purpose(header.chip)
        )
    if header.chip in ("", chip.name):
        hint = f"Pass that chip's layout with {format_option('layout')}."
    elif find_known_chip(header.chip):
        hint = f"Omit {format_option('layout')}, to download the matching layout."
    else:
        hint = _format_source_hint(header.chip, "layout")
    raise InputError(
        (LAYOUT_NAME_MISMATCH if has_same_grid else LAYOUT_MISMATCH)(
            file=path.name,
            layout_chip=chip.name or "an unnamed chip",
            layout_grid=_format_grid(chip),
            array=array,
            array_chip=header.chip or "an unnamed chip",
            array_grid=_format_grid(header),
            package=find_package_name(header.chip),
            hint=hint,
        )
    )


def _format_grid(grid: Chip | CelHeader) -> str:
    return f"{grid.rows} × {grid.cols} cells"


def format_chip(header: CelHeader) -> str:
    return f"{header.chip or 'an unnamed chip'} ({_format_grid(header)})"


def _is_custom_layout(layout: str, chip: str) -> bool:
    """Brainarray adds a species and an annotation to the chip's name: HGU133A_Hs_ENTREZG.

    A different chip has a shorter suffix (HG_U95Av2), or one that starts with ht, tag or aofa.
    """
    suffix = r"(?!ht|tag|aofa)[a-z]{4,}\d*"
    return bool(
        re.fullmatch(re.escape(normalise_chip_name(chip)) + suffix, normalise_chip_name(layout))
    )


def _remove_changed_probe_sets(chip: Chip, predecessor: KnownChip) -> Chip:
    """Remove the probe sets of a successor's layout that the older chip does not have."""
    set_indices = np.repeat(np.arange(len(chip.probe_sets)), np.diff(chip.offsets))
    is_changed = np.bincount(set_indices, np.isin(chip.pm, predecessor.changed_cells)) > 0
    names = np.array(chip.probe_sets)
    emit_diagnostic(
        (SUCCESSOR_LAYOUT_REDUCED if is_changed.any() else SUCCESSOR_LAYOUT)(
            successor=predecessor.successor,
            chip=predecessor.name,
            count=is_changed.sum(),
            probe_sets=names[is_changed],
        )
    )
    is_kept = ~is_changed[set_indices]
    renumbered = (np.cumsum(~is_changed) - 1)[set_indices[is_kept]]
    grid = chip.name, chip.rows, chip.cols
    return assemble_chip(
        *grid, names[~is_changed].tolist(), renumbered, chip.pm[is_kept], chip.mm[is_kept]
    )


def find_sequences(
    chip: Chip, chip_name: str, table: Path | None, layout: Path | None = None
) -> Bytes:
    """Return each PM's sequence: from ``table``, else from ``layout``, else downloaded."""
    probes = (chip.rows, chip.cols, chip.pm, chip.offsets, get_readers_digest())
    file, sequences = layout, np.empty((0, PROBE_LENGTH), np.uint8)
    if layout and not table:
        key = hash_values(_hash_layout_files(layout, None), probes)
        sequences = get_or_compute("sequences", key, partial(_read_layout_sequences, layout, chip))
    if file is None or not sequences.any():
        file = table or _download_package(chip_name, "sequences")
        key = hash_values(InputFile.from_path(file).compute_digest(), probes)
        sequences = get_or_compute("sequences", key, partial(_match_sequences_by_cell, file, chip))
    missing_count = np.count_nonzero(sequences[:, 0] == 0)
    if missing_count:
        emit_diagnostic(
            MISSING_SEQUENCES(
                file=file.name, missing_count=missing_count, probe_count=len(sequences)
            )
        )
    return sequences


def _read_layout_sequences(layout: Path, chip: Chip) -> Bytes:
    """Return the sequences in a PGF or a pd package, or zero rows."""
    with track_progress(f"Reading {layout.name}"):
        cells_and_sequences = find_layout_files(layout, None).read_sequences(chip)
    if cells_and_sequences is None or not len(cells_and_sequences[0]):
        return np.empty((0, PROBE_LENGTH), np.uint8)
    cells, sequences = cells_and_sequences
    rows = look_up_values(cells, np.arange(len(cells)), chip.pm)
    pm_sequences: Bytes = sequences[rows] * (rows >= 0)[:, None]
    return pm_sequences


def _read_sequence_table(path: Path) -> ProbeTable:
    with track_progress(f"Reading {path.name}"):
        file = InputFile.from_path(path)
        if is_archive_file(path):
            data = list(select_package_data(list_archive_members(path)).values())
            if len(data) != 1:
                raise InputError(
                    f"{path.name} is not a package with one data file. Extract it, and pass the "
                    f"probe table as {format_option('sequences')}."
                )
            file = data[0]
        if is_cdf(file.read_prefix()):
            raise InputError(CDF_AS_SEQUENCES(file=path.name))
        return (
            read_probe_package_data(file)
            if is_r_data(file.read_prefix())
            else read_probe_table(path)
        )


def _match_sequences_by_cell(path: Path, chip: Chip) -> Bytes:
    table = _read_sequence_table(path)
    details = {"file": path.name, "chip": chip.name}

    if (table.x >= chip.cols).any() or (table.y >= chip.rows).any():
        raise InputError(SEQUENCES_OUTSIDE_GRID(rows=chip.rows, cols=chip.cols, **details))
    cells = table.y * chip.cols + table.x
    row_by_cell = np.full(chip.cells, -1)
    row_by_cell[cells] = np.arange(len(cells))
    if (is_conflict := (table.sequences[row_by_cell[cells]] != table.sequences).any(axis=1)).any():
        row = is_conflict.argmax()
        raise InputError(SEQUENCES_CONFLICT(x=table.x[row], y=table.y[row], **details))
    rows = row_by_cell[chip.pm]
    covered = rows >= 0
    if covered.mean() < _MIN_COVERED_FRACTION:
        raise InputError(
            SEQUENCES_INCOMPLETE(covered_count=covered.sum(), probe_count=len(rows), **details)
        )
    neighbours = covered[1:] & covered[:-1]
    neighbours[chip.offsets[1:-1] - 1] = False
    is_same_set = np.diff(table.probe_set[rows])[neighbours] == 0
    if is_same_set.sum() < _MIN_SAME_SET_FRACTION * len(is_same_set):
        raise InputError(SEQUENCES_UNRELATED(**details))
    sequences: Bytes = table.sequences[rows] * covered[:, None]
    return sequences
