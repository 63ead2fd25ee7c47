"""Open arrays from paths or a data set's source: validate their headers, and find the layout."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import isclose, isnan
from pathlib import Path
from typing import Any

from affybench.data.array_discovery import Scan, find_scans, load_affybatch_scans
from affybench.data.array_validation import ArrayValidator
from affybench.data.layouts import find_layout, find_sequences, format_chip
from affybench.data.packages import find_known_chip, normalise_chip_name
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts.probe_groups import reject_target
from affybench.model.chip import Arrays
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import find_names
from affybench.options.data import ArrayOptions
from affybench.options.types import PathLike
from affybench.runtime.diagnostics import emit_diagnostic
lazy from affybench.data.dataset_files import SourceTable
lazy from affybench.data.downloads import fetch_package

CHIP_OVERRIDDEN = DiagnosticType(
    "chip_overridden",
    Severity.WARNING,
    "Treating arrays of {header_chips:list} as {chip}, as {@chip} specifies.",
)
UNNAMED_CHIP = DiagnosticType(
    "unnamed_chip",
    Severity.WARNING,
    "No chip is named in {arrays:list}, so only the size was checked.",
)
NO_ARRAYS = DiagnosticType(
    "no_arrays",
    Severity.ERROR,
    "there are no arrays to read.",
    "Pass at least one that is not excluded.",
)
DUPLICATE_ARRAY_NAME = DiagnosticType(
    "duplicate_array_name",
    Severity.ERROR,
    'two arrays are named "{array}": {first} and {second}.',
    "Remove or rename one of them.",
)
OTHER_CHIP = DiagnosticType("other_chip", Severity.ERROR, "{array} is of another chip: {chip}.")
MIXED_CHIPS = DiagnosticType(
    "mixed_chips",
    Severity.ERROR,
    "the arrays are of different chips: {location} is {chip}, but {majority_location} is "
    "{majority_chip}.",
    "Pass one chip's arrays at a time, or add {arrays:@exclude}.",
)
MANY_MIXED_CHIPS = replace(MIXED_CHIPS, hint="Pass one chip's arrays at a time.")
_MAX_SUGGESTED_EXCLUSIONS = 20

NO_PUBLIC_DOWNLOAD = DiagnosticType(
    "no_public_download",
    Severity.ERROR,
    "this data set's arrays have no public download.",
    "If you have its CEL files, pass their directory as {@arrays}. A finished matrix can be "
    "scored without them.",
)
CONCENTRATIONS_CONFLICT = DiagnosticType(
    "concentrations_conflict",
    Severity.ERROR,
    "the concentrations in the AffyBatch contradict the design in {count:#value}: {name} on "
    "{array} is {recorded:g}, not {expected:g}. These are not that experiment's arrays, or they "
    "are mislabelled.",
    "To score them against another sheet, use {@arrays} with {@design}.",
)


def open_arrays(
    paths: PathLike | Iterable[PathLike],
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    **options: Any,
) -> Arrays:
    """Find arrays and validate their headers. Intensities are read and validated on demand.

    ``layout``, ``sequences`` and ``options`` are the fields of ``ArrayOptions``.
    """
    return _assemble_arrays(
        find_scans(paths), ArrayOptions(layout=layout, sequences=sequences, **options)
    )


def _assemble_arrays(scans: list[Scan], options: ArrayOptions, default_chip: str = "") -> Arrays:
    """Join arrays to their layout. ``default_chip`` applies if no header names a chip."""
    scans, chip, target = _exclude_scans(scans, options.exclude), options.chip, options.target
    _check_unique_names(scans)
    create_validator = partial(ArrayValidator, scans, allow_identical=options.allow_identical)
    layout_file, table = (
        Path(path).expanduser() if path else None for path in (options.layout, options.sequences)
    )
    try:
        headers = [scan.read_header() for scan in scans]
    except InputError:
        raise create_validator(None).create_error(
            {} if chip else _diagnose_minority_chips(scans)
        ) from None
    if chip:
        headers = _override_chip(headers, chip)
    minority = _find_minority_chips(headers)
    try:
        header, example = _get_common_header(scans, headers, minority)
        header = replace(header, chip=header.chip or default_chip)
        chip_layout = None if layout_file else scans[0].layout
        if chip_layout:
            reject_target(target, "the layout saved with the arrays")
        else:
            chip_layout, layout_file = find_layout(header, example.name, layout_file, target)
    except InputError:
        # Report corruption first: it may be why a header differs, and no layout would help.
        create_validator(None).read(minority[0] if minority else 0)
        raise
    if table:
        chip_layout = replace(
            chip_layout, sequences=find_sequences(chip_layout, header.chip, table)
        )
    validator = create_validator(chip_layout)
    return Arrays(
        chip_layout,
        tuple(scan.name for scan in scans),
        validator.read,
        validator.get_fingerprint,
        partial(find_sequences, chip_layout, header.chip or chip_layout.name, table, layout_file),
        tuple(header.scan_date for header in headers),
        validator.register_sketch,
    )


def _override_chip(headers: list[CelHeader], chip: str) -> list[CelHeader]:
    names = sorted({header.chip for header in headers} - {""})
    if others := [name for name in names if normalise_chip_name(name) != normalise_chip_name(chip)]:
        emit_diagnostic(CHIP_OVERRIDDEN(header_chips=others, chip=chip))
    return [replace(header, chip=chip) for header in headers]


def _exclude_scans(scans: list[Scan], exclude: Iterable[str]) -> list[Scan]:
    names = list(dict.fromkeys(scan.name for scan in scans))
    excluded = set()
    for name in exclude:
        indices = find_names([name], names, format_option("exclude"))
        if not indices:
            raise create_unknown_name_error(f"array for {format_option('exclude')}", name, names)
        excluded.add(names[indices[name]])
    remaining = [scan for scan in scans if scan.name not in excluded]
    if not remaining:
        raise InputError(NO_ARRAYS())
    return remaining


def _check_unique_names(scans: list[Scan]) -> None:
    """Sheets are matched to arrays case-insensitively, so names must differ by more than case."""
    scan_by_name: dict[str, Scan] = {}
    for scan in scans:
        first = scan_by_name.setdefault(scan.name.casefold(), scan)
        if first is not scan:
            raise InputError(
                DUPLICATE_ARRAY_NAME(array=scan.name, first=first.location, second=scan.location)
            )


def _find_minority_chips(headers: list[CelHeader]) -> list[int]:
    """Return the indices that are not of the most common chip. Unnamed chips match by grid."""
    keys = [(normalise_chip_name(header.chip), header.rows, header.cols) for header in headers]
    majority = Counter([key for key in keys if key[0]] or keys).most_common(1)[0][0]
    return [index for index, key in enumerate(keys) if key not in (majority, ("", *majority[1:]))]


def _diagnose_minority_chips(scans: list[Scan]) -> dict[int, Diagnostic]:
    """Return an error for each array of a minority chip, among those with a readable header."""
    headers = {}
    for index, scan in enumerate(scans):
        with suppress(InputError):
            headers[index] = scan.read_header()
    readable = list(headers)
    minority = _find_minority_chips(list(headers.values())) if headers else []
    return {
        index: OTHER_CHIP(array=scans[index].name, chip=format_chip(headers[index]))
        for index in map(readable.__getitem__, minority)
    }


def _get_common_header(
    scans: list[Scan], headers: list[CelHeader], minority: list[int]
) -> tuple[CelHeader, Scan]:
    """Return the header that all the arrays share, and an array that names its chip."""
    majority = set(range(len(scans))) - set(minority)
    example = min(majority, key=lambda index: (not headers[index].chip, index))
    if minority:
        is_few = len(minority) <= _MAX_SUGGESTED_EXCLUSIONS
        raise InputError(
            (MIXED_CHIPS if is_few else MANY_MIXED_CHIPS)(
                location=scans[minority[0]].location,
                chip=format_chip(headers[minority[0]]),
                majority_location=scans[example].location,
                majority_chip=format_chip(headers[example]),
                arrays=[scans[index].name for index in minority],
            )
        )
    unnamed = [scan.name for scan, header in zip(scans, headers, strict=True) if not header.chip]
    if unnamed:
        emit_diagnostic(UNNAMED_CHIP(arrays=unnamed))
    return headers[example], scans[example]


def open_source(source: SourceTable, *, design: Design | None = None, **options: Any) -> Arrays:
    """Open ``source.arrays``, or else the member of ``source.package``, which is downloaded once.

    The concentrations that an AffyBatch records must equal those of ``design``. ``options`` are
    the fields of ``ArrayOptions`` that ``source`` lacks.
    """
    if source.arrays:
        scans = find_scans(source.arrays, source.member)
    elif source.package is not None:
        chip = find_known_chip(source.chip)
        paths = {chip.layout: source.layout, chip.sequences: source.sequences} if chip else {}
        required_packages = [name for name, path in paths.items() if name and not path]
        scans = load_affybatch_scans(
            fetch_package(source.package, required_packages), source.member
        )
    else:
        raise InputError(NO_PUBLIC_DOWNLOAD())
    if design is not None:
        _check_phenotypes(scans, design)
    array_options = ArrayOptions(layout=source.layout, sequences=source.sequences, **options)
    return _assemble_arrays(scans, array_options, source.chip)


def _check_phenotypes(scans: list[Scan], design: Design) -> None:
    """Compare the columns that are named after a spike, or after a dilution's tissue."""
    scans = [scan for scan in scans if scan.phenotypes]
    scan_indices = find_names(design.arrays, [scan.name for scan in scans], "the AffyBatch")
    conflicts = []
    for row, array in enumerate(design.arrays):
        if array not in scan_indices:
            continue
        expected = (
            dict(zip(design.spikes, design.concentrations[row], strict=True))
            if design.spikes
            else {}
        )
        if design.tissues:
            expected[design.tissues[row]] = design.amounts[row]
        phenotypes = scans[scan_indices[array]].phenotypes
        values = list(phenotypes.values())
        conflicts += [
            {"name": name, "array": array, "recorded": values[index], "expected": expected[name]}
            for name, index in find_names(list(expected), list(phenotypes), "the AffyBatch").items()
            # Either may be rounded: 0.125 is also written 0.13.
            if not isnan(values[index]) and not isclose(values[index], expected[name], rel_tol=0.05)
        ]
    if conflicts:
        raise InputError(CONCENTRATIONS_CONFLICT(count=len(conflicts), **conflicts[0]))
