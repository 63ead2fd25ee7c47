"""Read sheets with one row per array: tables, SDRF files and GEO series matrices.

No result depends on the order of the rows or columns.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from affybench.formats.streams import InputFile
from affybench.formats.tables.cell_parsing import format_cells, get_cell_texts, parse_numbers
from affybench.formats.tables.numeric import UNNAMED_COLUMN, get_numeric_fraction
from affybench.formats.tables.reader import (
    MAX_TABLE_BYTES,
    TableSource,
    convert_to_utf8,
    get_source_name,
    read_cells,
    set_row_names,
)
from affybench.formats.tables.value_checks import format_exclude_option
from affybench.model.design import group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import (
    find_listed_names,
    find_names,
    get_array_name,
    require_unique,
)
from affybench.model.types import Floats
from affybench.runtime.diagnostics import emit_diagnostic

DESIGN_HEADINGS = ("block", "experiment", "group", "tissue", "amount")
# The headings of an SDRF file's array names and experimental factors.
_SDRF_ARRAYS = "array data file"
_SDRF_FACTOR = r"factor ?value ?\[ ?{} ?\]"


# The cells of each line, by key. A key such as Sample_description may have several lines.
type SeriesMetadata = dict[str, list[list[str]]]

# Each column of GEO's own fields, and the pattern of its keys after "Sample_". The other fields
# are protocols and contact details, which are the same for every sample.
_FIELD_COLUMNS = frozendict(
    title="title",
    source="source_name_ch1",
    organism="organism_ch1",
    description="description",
    platform="platform_id",
)
SUPPLEMENTARY_FILES = r"supplementary_file(_\d+)?"
_INDEX_NAME = "array"
# A separator, then a key and its colon. "::" is genetic notation, and "://" part of a URL.
_NEXT_KEY = re.compile(
    r"\s*[;,|]\s*(?=(?:\d[\d-]*)?[^\W\d](?:[^;,|:()]|\([^;:()]*\))*:(?![:/])(?P<space>\s|$)?)"
)

MISSING_LABELS = DiagnosticType(
    "missing_labels",
    Severity.ERROR,
    '{source}: "{column}" is empty for {arrays:list}.',
    "Fill it in, choose other columns of groups with {@group}, or add {exclusion}.",
)
SIMILAR_LABELS = DiagnosticType(
    "similar_labels",
    Severity.ERROR,
    '{source}: "{column}" has labels that are nearly the same: {labels:list}.',
    "Use one spelling, or clearly distinct labels.",
)
INVALID_QUANTITIES = DiagnosticType(
    "invalid_quantities",
    Severity.ERROR,
    "{source}: cells are empty, negative or infinite: {cells}.",
    "Write 0 for none.",
)
NO_ARRAYS_IN_SHEET = DiagnosticType(
    "no_arrays_in_sheet",
    Severity.ERROR,
    "{source} names none of the arrays, such as {expected:list3}. It has {actual:list3}.",
    "Add a column of the array names.",
)
ARRAY_COLUMN_DETECTED = DiagnosticType(
    "array_column_detected", Severity.INFO, '{source}: the column "{column}" names the arrays.'
)
NO_SAMPLES = DiagnosticType(
    "series_matrix_without_samples",
    Severity.ERROR,
    "{path} lists no samples: it has no line !Sample_geo_accession.",
    "Download it again.",
)


def _read_sheet_cells(
    source: TableSource, headings: Collection[str] = (), quiet: bool = False
) -> pd.DataFrame:
    if isinstance(source, str | Path) and is_series_matrix(Path(source).expanduser()):
        source = create_sample_table(read_series_metadata(Path(source).expanduser()))
    return read_cells(source, {*DESIGN_HEADINGS, _SDRF_ARRAYS, *headings}, quiet=quiet)


def _index_by_array(cells: pd.DataFrame, arrays: Sequence[str], source_name: str) -> pd.DataFrame:
    """Index a sheet by the first column that matches the most of ``arrays``."""
    expected = {get_array_name(name).casefold() for name in arrays}
    # Ties are broken by the number of exact matches.
    matches = [
        (
            sum(find_listed_names(arrays, names)),
            len(expected & {get_array_name(n).casefold() for n in names}),
        )
        for names in (get_cell_texts(column) for _, column in cells.items())
    ]
    headings = [str(heading).casefold() for heading in cells.columns]
    position = headings.index(_SDRF_ARRAYS) if _SDRF_ARRAYS in headings else None
    if max(matches)[0] and (position is None or max(matches) > matches[position]):
        position = matches.index(max(matches))
    table = set_row_names(cells, source_name, position)
    if position and cells.columns[0]:
        emit_diagnostic(ARRAY_COLUMN_DETECTED(source=source_name, column=table.index.name))
    table = table.set_axis([get_array_name(name) for name in table.index])
    require_unique(table.index, "array", source_name)
    return table


def read_sample_annotation(source: TableSource, arrays: Sequence[str]) -> pd.DataFrame:
    """Return the columns of a sheet as text, with a row for each of ``arrays``, empty if absent."""
    sheet = SampleSheet(source, arrays=arrays)
    row_by_array = find_names(arrays, sheet.arrays, sheet.source_name)
    if not row_by_array:
        raise InputError(
            NO_ARRAYS_IN_SHEET(source=sheet.source_name, expected=arrays, actual=sheet.arrays)
        )
    table = pd.DataFrame(
        {name: sheet.get_texts(name) for name in sheet.unused_columns}, list(sheet.arrays)
    )
    table = table.iloc[list(row_by_array.values())].set_axis(list(row_by_array))
    return table.reindex(list(arrays), fill_value="")


def list_candidate_array_names(source: TableSource) -> list[str]:
    """Return the distinct cells of a sheet, since any column may hold the array names."""
    columns = (
        get_cell_texts(column) for _, column in _read_sheet_cells(source, quiet=True).items()
    )
    return list(dict.fromkeys(cell for column in columns for cell in column if cell))


class SampleSheet:
    """A sheet's rows, sorted by array. ``unused_columns`` are not yet consumed.

    ``arrays`` are the array names of the data, and ``headings`` the columns that the user named.
    """

    def __init__(
        self,
        source: TableSource,
        exclude: Sequence[str] = (),
        headings: Collection[str] = (),
        arrays: Sequence[str] = (),
    ) -> None:
        self.source_name = get_source_name(source)
        cells = _read_sheet_cells(source, [heading.casefold() for heading in headings])
        table = _index_by_array(cells, arrays, self.source_name)
        if any(not name and get_numeric_fraction(column) >= 0.5 for name, column in table.items()):
            raise InputError(UNNAMED_COLUMN(source=self.source_name))
        table = table.rename(columns={"": "(no heading)"})
        # A heading may repeat, as Protocol REF does in an SDRF file, so long as it is not used.
        counts = Counter(name.casefold() for name in table.columns)
        self._repeated = {name for name, count in counts.items() if count > 1}
        table = table.loc[:, ~table.columns.duplicated()]
        self.excluded = find_names(exclude, list(table.index), self.source_name)
        table = table.drop(table.index[list(self.excluded.values())])
        self.table = table.sort_index().sort_index(axis=1)
        self.arrays = tuple(self.table.index)
        self.unused_columns = list(self.table.columns)

    def find_column(self, heading: str) -> str | None:
        """Return the unused column with ``heading``, in any letter case, with or without a unit."""
        escaped = re.escape(heading)
        columns = self._match_headings(escaped) or self._match_headings(rf"{escaped} *[(\[].*[)\]]")
        return columns[0] if columns else None

    def find_factor(self, name: str) -> str | None:
        """Return the unused column for the factor ``name``, which SDRF files put in brackets."""
        escaped = re.escape(name).replace("_", "[_ ]")
        patterns = (
            escaped,
            _SDRF_FACTOR.format(escaped),
            rf"(characteristics|comment) ?\[{escaped}\]",
        )
        columns = (column for pattern in patterns for column in self._match_headings(pattern))
        return self.find_column(name) or next(columns, None)

    def find_factors(self) -> list[str]:
        """Return the columns of an SDRF file's experimental factors."""
        return self._match_headings(_SDRF_FACTOR.format(".*") + ".*")

    def _match_headings(self, pattern: str) -> list[str]:
        return [name for name in self.unused_columns if re.fullmatch(pattern, name, re.IGNORECASE)]

    def get_texts(self, column: str) -> list[str]:
        return get_cell_texts(self.table[column])

    def find_unlabelled(self, column: str) -> list[str]:
        """Return the arrays whose cell in ``column`` is empty or NA."""
        cells = zip(self.arrays, self.get_texts(column), strict=True)
        return [array for array, cell in cells if cell in ("", "NA")]

    def read_labels(self, heading: str, *, allow_missing: bool = False) -> tuple[str, ...]:
        """Consume a column of labels, if there is one. ``allow_missing`` makes NA a level."""
        column = self.find_column(heading)
        if column is None:
            return ()
        self._consume([column])
        if not allow_missing and (unlabelled := self.find_unlabelled(column)):
            raise InputError(
                MISSING_LABELS(
                    source=self.source_name,
                    column=column,
                    arrays=unlabelled,
                    exclusion=format_exclude_option(unlabelled),
                )
            )
        cells = [cell or "NA" for cell in self.get_texts(column)]
        folded = [normalize("NFKC", cell).casefold().strip(".") for cell in cells]
        for rows in group_indices(folded).values():
            if len(spellings := sorted({cells[row] for row in rows})) > 1:
                raise InputError(
                    SIMILAR_LABELS(source=self.source_name, column=column, labels=spellings)
                )
        return tuple(cells)

    def read_quantities(self, columns: Sequence[str]) -> Floats:
        """Consume columns of concentrations or amounts, and return them as arrays × columns."""
        table = self.table[list(columns)]
        values = parse_numbers(table, self.source_name)
        if (is_invalid := ~np.isfinite(values) | (values < 0)).any():
            raise InputError(
                INVALID_QUANTITIES(source=self.source_name, cells=format_cells(table, is_invalid))
            )
        self._consume(columns)
        return values

    def find_unused_numeric_columns(self) -> list[str]:
        return [
            name for name in self.unused_columns if get_numeric_fraction(self.table[name]) >= 0.5
        ]

    def _consume(self, columns: Sequence[str]) -> None:
        if repeated := [name for name in columns if name.casefold() in self._repeated]:
            require_unique([repeated[0].casefold()] * 2, "column", self.source_name)
        self.unused_columns = [name for name in self.unused_columns if name not in columns]


def is_series_matrix(path: Path) -> bool:
    return path.is_file() and InputFile.from_path(path).read_prefix().lstrip(
        b'\xef\xbb\xbf"'
    ).startswith(b"!Se")


def read_series_metadata(path: Path) -> SeriesMetadata:
    """Read the lines that precede the table of a GEO series matrix."""
    with InputFile.from_path(path).open(limit=MAX_TABLE_BYTES) as stream:
        lines = list(takewhile(lambda line: b"_table_begin" not in line, stream))
    text = convert_to_utf8(b"".join(lines), path).decode()
    metadata = defaultdict(list)
    # A description may contain newlines and unpaired quotation marks, but no tab.
    for record in re.split(r'(?:^|\n)"?!(?=Series_|Sample_)', text)[1:]:
        key, *cells = record.replace("\n", " ").split("\t")
        metadata[key.strip('"')].append([cell.strip().strip('"').strip() for cell in cells])
    if "Sample_geo_accession" not in metadata:
        raise InputError(NO_SAMPLES(path=path))
    return dict(metadata)


def get_sample_values(metadata: SeriesMetadata, key_pattern: str) -> dict[str, list[str]]:
    """Return each sample's non-empty cells on the lines whose key is ``Sample_<key_pattern>``."""
    return {
        accession: list(filter(None, cells))
        for accession, cells in _get_sample_cells(metadata, key_pattern).items()
    }


def _get_sample_cells(metadata: SeriesMetadata, key_pattern: str) -> dict[str, list[str]]:
    keys = [key for key in metadata if re.fullmatch(f"Sample_(?:{key_pattern})", key)]
    lines = [line for key in keys for line in metadata[key]]
    return {
        accession: [line[index] if index < len(line) else "" for line in lines]
        for index, accession in enumerate(metadata["Sample_geo_accession"][0])
        if accession
    }


def create_sample_table(metadata: SeriesMetadata) -> pd.DataFrame:
    """Return a row for each sample, with a column for each field and each characteristic.

    A characteristic takes precedence over a field of the same name: with "source: blood", GEO's
    own field ``source`` becomes the column "geo source".
    """
    characteristics = _parse_characteristics(metadata)

    def collect_fields(**key_patterns: str) -> dict[str, dict[str, list[str]]]:
        return {
            f"geo {column}" if column in characteristics else column: values
            for column, pattern in key_patterns.items()
            if any((values := get_sample_values(metadata, pattern)).values())
        }

    columns = collect_fields(**_FIELD_COLUMNS) | characteristics
    columns |= collect_fields(supplementary_file=SUPPLEMENTARY_FILES)
    accessions = list(get_sample_values(metadata, "geo_accession"))
    cells = {
        f"{column} (characteristic)" if column == _INDEX_NAME else column: [
            "; ".join(dict.fromkeys(values.get(accession, ()))) for accession in accessions
        ]
        for column, values in columns.items()
    }
    return pd.DataFrame(cells, pd.Index(accessions, name=_INDEX_NAME), dtype="str")


def _parse_characteristics(metadata: SeriesMetadata) -> dict[str, dict[str, list[str]]]:
    """Return the values of each characteristic, by sample.

    A line need not have one key: if a sample lacks a characteristic, the rest shift up a line.
    """
    columns: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for accession, cells in _get_sample_cells(metadata, "characteristics_ch1").items():
        for line_number, cell in enumerate(cells, 1):
            for entry in _split_entries(cell):
                key, colon, value = entry.partition(":")
                if not (colon and key.strip()):
                    key, value = f"characteristics {line_number}", entry
                if value := value.strip().rstrip("; "):
                    columns[key.strip().casefold()][accession].append(value)
    return dict(columns)


def _split_entries(cell: str) -> Iterator[str]:
    """Split a cell with several keys, such as "state:well; treatment:none;", before each key.

    A colon is part of a value if it is inside brackets, or if it lacks the space that follows the
    cell's first colon, as in "genotype: w; UAS:GFP", unless the cell ends with a separator.
    """
    requires_space = cell.partition(":")[2].startswith(" ") and not cell.endswith(";")
    start = 0
    for separator in _NEXT_KEY.finditer(cell):
        entry = cell[start : separator.start()]
        is_in_brackets = sum(map(entry.count, "([")) > sum(map(entry.count, ")]"))
        if not is_in_brackets and (separator["space"] is not None or not requires_space):
            yield entry
            start = separator.end()
    yield cell[start:]
