"""Read the slides of a targets sheet, or one slide's file, as log ratios."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from affybench.formats.tables.cell_parsing import get_cell_texts
from affybench.formats.tables.reader import convert_to_utf8, read_cells
from affybench.formats.tables.slides import Slide, read_array_list, read_slide
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_call, format_option
from affybench.model.name_matching import require_unique
from affybench.model.types import Bools, Floats, Ints
from affybench.options.tables import SlideOptions
from affybench.runtime.parallel import map_parallel
from affybench.runtime.paths import to_absolute_path
from affybench.tracks.two_colour.slides import Slides

_SLIDE_FILE = re.compile(r".+\.(spot|gpr|dat)(\.gz|\.bz2|\.xz)?", re.IGNORECASE)
_HEADER_KEYWORDS = ("filename", "file", "names", "cy3", "cy5", "experiment cy3")
_HOUSEKEEPING_FILE = "housekeeping.txt"

READINGS_DROPPED = DiagnosticType(
    "readings_dropped", Severity.WARNING, "{count:,} of {total:,} readings are excluded as {cause}."
)
HOUSEKEEPING_FILE_USED = DiagnosticType(
    "housekeeping_file_used", Severity.INFO, "The housekeeping genes are those of {file}."
)
ARRAY_LIST_USED = DiagnosticType(
    "array_list_used", Severity.INFO, "The spots are named from {file}."
)
HOUSEKEEPING_GENES_NOT_FOUND = DiagnosticType(
    "housekeeping_genes_not_found",
    Severity.INFO,
    "Housekeeping genes that match no spot: {genes:list}.",
)
HOUSEKEEPING_FILE_NOT_FOUND = DiagnosticType(
    "housekeeping_file_not_found",
    Severity.ERROR,
    "{path}: no such file.",
    "Set {@housekeeping} to a file that lists the housekeeping genes.",
)
NOT_A_TARGETS_SHEET = DiagnosticType(
    "not_a_targets_sheet",
    Severity.ERROR,
    "{path} is not a targets sheet: it needs one column each of FileName, Cy3 and Cy5, and has "
    "{columns:list}.",
    "A single slide must end in .spot, .gpr or .dat. For a matrix of log ratios, see {prepare} "
    "and {impute}.",
)
EMPTY_TARGETS_CELL = DiagnosticType(
    "empty_targets_cell", Severity.ERROR, "{path}, line {line}: {column} is empty."
)
SLIDE_FILE_NOT_FOUND = DiagnosticType(
    "slide_file_not_found", Severity.ERROR, "{path}, line {line}: there is no file {file}."
)
AMBIGUOUS_SAMPLE_NAMES = DiagnosticType(
    "ambiguous_sample_names",
    Severity.ERROR,
    '{path}: "{first}" and "{second}" may be one sample.',
    "Spell them identically, or rename one.",
)
SPOT_POSITIONS_DIFFER = DiagnosticType(
    "spot_positions_differ",
    Severity.ERROR,
    "the {count:,} spots of {file} are not at the positions of the {expected_count:,} of "
    "{expected_file}. One file is truncated, or is from another print run.",
)
SPOT_LABELS_DIFFER = DiagnosticType(
    "spot_labels_differ",
    Severity.ERROR,
    "{file} and {expected_file} differ in their {column} column.",
    "Analyse each print run separately.",
)


class _Targets(NamedTuple):
    """The columns of a targets sheet, with one item for each slide."""

    files: list[Path]
    cy5: list[str]
    cy3: list[str]
    experiments: list[str]


def read_slides(path: Path, options: SlideOptions = SlideOptions()) -> Slides:
    """Read the slide or targets sheet at ``path``, with the spots' labels."""
    if _SLIDE_FILE.fullmatch(path.name):
        targets = _Targets([path], ["Cy5"], ["Cy3"], [""])
    else:
        targets = _read_targets(path, options.experiment)
    files = targets.files
    names = [file.name for file in files]
    if len(set(names)) < len(names):
        names = [f"{file.parent.name}/{file.name}" for file in files]
    require_unique(names, "slide", path)
    slides = map_parallel(read_slide, files, "Reading slides")
    _require_same_spots(slides, files)

    notes: list[Diagnostic] = []
    red, green = _compute_log_intensities(slides, names, options, notes)
    gal_path = to_absolute_path(options.genes) if options.genes else None
    labels = _load_labels(slides[0], files[0], gal_path, path.parent, notes)
    housekeeping, default_file = options.housekeeping, path.parent / _HOUSEKEEPING_FILE
    if isinstance(housekeeping, str | Path):
        housekeeping = to_absolute_path(housekeeping)
    elif housekeeping is None and default_file.is_file():
        housekeeping = default_file
        notes.append(HOUSEKEEPING_FILE_USED(file=_HOUSEKEEPING_FILE))
    is_housekeeping = np.zeros(len(red), bool)
    if housekeeping is not None:
        is_housekeeping = _find_housekeeping_spots(housekeeping, labels, notes)
    return Slides(
        names=names,
        cy5=targets.cy5,
        cy3=targets.cy3,
        experiments=targets.experiments,
        positions=slides[0].positions,
        labels=labels,
        m=red - green,
        a=(red + green) / 2,
        housekeeping=is_housekeeping,
        notes=notes,
        files=[*files, default_file],
    )


def _read_targets(path: Path, experiment_column: str | None) -> _Targets:
    table = read_cells(path, _HEADER_KEYWORDS).rename(columns=lambda name: str(name).strip())

    def get_values(column: pd.Series[str]) -> list[str]:
        values = get_cell_texts(column)
        if "" in values:
            line = table.index[values.index("")]
            raise InputError(EMPTY_TARGETS_CELL(path=path, line=line, column=column.name))
        return values

    def find_columns(pattern: str) -> list[pd.Series[str]]:
        return [column for name, column in table.items() if re.search(pattern, str(name), re.I)]

    dye_columns = [find_columns(rf"^cy.?{dye}$") or find_columns(rf"cy.?{dye}") for dye in "53"]
    file_columns = find_columns(r"^file.?(names?)?$") or [
        column
        for _, column in table.items()
        if any(map(_SLIDE_FILE.fullmatch, get_cell_texts(column)))
    ]
    if any(len(matches) != 1 for matches in (file_columns, *dye_columns)):
        calls = {verb: format_call(verb) for verb in ("prepare", "impute")}
        raise InputError(NOT_A_TARGETS_SHEET(path=path, columns=table.columns, **calls))
    files = [path.parent / name.replace("\\", "/") for name in get_values(file_columns[0])]
    for line, file in zip(table.index, files, strict=True):
        if not file.is_file():
            raise InputError(SLIDE_FILE_NOT_FOUND(path=path, line=line, file=file))
    cy5, cy3 = (
        [" ".join(normalize("NFKC", name).split()) for name in get_values(column)]
        for (column,) in dye_columns
    )
    spellings: dict[str, str] = {}
    for name in cy5 + cy3:
        first = spellings.setdefault(re.sub(r"[ _]|\.$", "", name.casefold()), name)
        if first != name:
            raise InputError(AMBIGUOUS_SAMPLE_NAMES(path=path, first=first, second=name))
    matches = find_columns(rf"^{re.escape(experiment_column or 'experiment')}$")
    if experiment_column and not matches:
        raise create_unknown_name_error("column", experiment_column, table.columns)
    return _Targets(files, cy5, cy3, get_values(matches[0]) if matches else [""] * len(files))


def _require_same_spots(slides: list[Slide], files: list[Path]) -> None:
    for file, slide in zip(files, slides, strict=True):
        _require_same_positions(slide.positions, file, slides[0].positions, files[0])
        # Names are often revised between scans, so they are compared only if there are no IDs.
        column = "ID" if "ID" in slide.labels.keys() | slides[0].labels.keys() else "Name"
        if slide.labels.get(column) != slides[0].labels.get(column):
            raise InputError(SPOT_LABELS_DIFFER(file=file, expected_file=files[0], column=column))


def _require_same_positions(actual: Ints, file: Path, expected: Ints, expected_file: Path) -> None:
    if not np.array_equal(actual, expected):
        counts = {"count": len(actual), "expected_count": len(expected)}
        raise InputError(SPOT_POSITIONS_DIFFER(file=file, expected_file=expected_file, **counts))


def _compute_log_intensities(
    slides: list[Slide], names: list[str], options: SlideOptions, notes: list[Diagnostic]
) -> Floats:
    """Return (red, green) × spots × slides, with NaN where flagged or out of range in any dye."""
    raw = np.array([slide.foreground for slide in slides])
    backgrounds = np.array([slide.background for slide in slides])
    net = raw - backgrounds if options.background == "subtract" else raw
    flagged = np.array([slide.flagged for slide in slides])
    in_range = (net > max(options.min_intensity, 0)) & (raw < options.max_intensity)
    usable = in_range.all(axis=2) & ~flagged
    for name, is_usable in zip(names, usable, strict=True):
        if not is_usable.any():
            raise InputError(f"every spot of {name} is flagged or out of range.")
    for cause, dropped in {"flagged": flagged, "too dim or bright": ~usable & ~flagged}.items():
        if dropped.any():
            notes.append(READINGS_DROPPED(count=dropped.sum(), total=usable.size, cause=cause))
    return np.log2(np.where(usable[:, :, None], net, np.nan)).T


def _load_labels(
    slide: Slide, file: Path, gal_path: Path | None, directory: Path, notes: list[Diagnostic]
) -> dict[str, list[str]]:
    """Return the labels in ``gal_path``, or else in ``slide``, or else in ``directory``.

    The last applies if ``directory`` has exactly one GAL file, with the positions of ``slide``.
    """
    candidates = [path for path in directory.iterdir() if path.suffix.lower() == ".gal"]
    if gal_path is None and (slide.labels or len(candidates) != 1):
        return slide.labels
    positions, labels = read_array_list(gal_path or candidates[0])
    if gal_path:
        _require_same_positions(positions, gal_path, slide.positions, file)
    elif np.array_equal(positions, slide.positions):
        notes.append(ARRAY_LIST_USED(file=candidates[0].name))
    else:
        return {}
    return labels


def _find_housekeeping_spots(
    source: Path | Iterable[str], labels: dict[str, list[str]], notes: list[Diagnostic]
) -> Bools:
    """Return which spots have an ID or name that is among the items or lines of ``source``."""
    if isinstance(source, Path):
        if not source.is_file():
            raise InputError(HOUSEKEEPING_FILE_NOT_FOUND(path=source))
        source = convert_to_utf8(source.read_bytes(), source).decode().splitlines()
    genes = {str(line).strip(' \t,;"') for line in source} - {""}
    unmatched = sorted(genes.difference(*labels.values()))
    if len(unmatched) == len(genes):
        raise InputError(
            f"no spot has the ID or name of a housekeeping gene ({format_name_list(unmatched, 4)})"
            f". List one per line, and pass {format_option('genes')} if the slides have no labels."
        )
    if unmatched:
        notes.append(HOUSEKEEPING_GENES_NOT_FOUND(genes=unmatched))
    return np.array([not genes.isdisjoint(spot) for spot in zip(*labels.values(), strict=True)])
