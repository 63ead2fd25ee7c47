"""Parse table cells as text or as numbers in any common locale, and classify headings."""

import re
from collections.abc import Collection
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bools, Floats
from affybench.runtime.diagnostics import emit_diagnostic

SPREADSHEET_ERROR_PATTERN = r"#[^\s,;|!?]{3,12}[!?]|#N/?[AVD]|Err:5\d\d"
NUMBER_PATTERN = r"(?i)[-+−]?([.,]?\d[\d.,\s  '’]*(e[-+]?\d+)?|inf|infinity)"
_MISSING_TEXTS = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "-", ".")
_NAME_HEADING_PATTERN = (
    r"(?i)(array(.data)?|sample|(cel.?)?file|probe(.?set)?).?(names?|id|file)?|name|id(_ref)?"
)

# These patterns match the result of normalise_heading.
_IDENTIFIER_HEADING = re.compile(
    r"(.* )?(entrez\w*|gene|(gene|probe|probeset|feature|transcript|cluster|locus|spot|clone|row)?"
    r"(ids?|identifiers?|names?)|probes?|probe ?sets?|features?|symbols?|description|title|"
    r"accession|locuslink|unigene|refseq|omim|pubmed|chr|chrom|chromosome|strand|"
    r"(gene|transcript|tx|chr|chromosome) (start|end|stop|length)|(start|end|stop) (position|bp))"
    r"|entrez.*|gene .*id|gi|gid|rn|rows?|index|number|rank|gorder|start|end|stop|"
    r"length|width|position|location|(.* )?stat (common )?pairs( used)?"
)
_STATISTIC_HEADING = re.compile(
    r"(.* )?([pq] ?val(ue)?s?|padj|fdr|log2? ?fc|(log2? ?)?fold ?change|standard deviation|"
    r"bi ?weight (avg|average)|signal log ratio)( .*)?|gweight|aveexpr|amean|base ?mean|"
    r"(row ?)?(means?|average|avg|median|sum|total|sd|stdev|variance|cv)|gc( content)?|"
    r"(mean|average|avg) signal( log2)?|(log2? ?fc|mean|average|avg) (?!signal|diff).*|"
    r".* (mean|average|avg)( log2)?"
)
_DISPERSION_HEADING = re.compile(r"(.+) (se|sd|stdev|stderr)")
# The test statistics of limma's topTable. In other tables these could be array names.
_LIMMA_TESTS = ("t", "b", "f")

NOT_A_NUMBER = DiagnosticType(
    "not_a_number",
    Severity.ERROR,
    '{source}: "{text}" is not a number ({cells}).',
    "Correct it, or write NA.",
)
AMBIGUOUS_DECIMAL_POINT = DiagnosticType(
    "ambiguous_decimal_point",
    Severity.ERROR,
    '{source}: the point in "{text}" may be decimal or separate thousands.',
    "Save the table as CSV with commas between cells, and no separators of thousands.",
)
AMBIGUOUS_DECIMAL_COMMA = DiagnosticType(
    "ambiguous_decimal_comma",
    Severity.ERROR,
    '{source}: "{text}" may have a decimal comma or separate thousands ({cells}).',
    "Save the table with decimal points, and no separators of thousands.",
)
MIXED_DECIMAL_MARKS = DiagnosticType(
    "mixed_decimal_marks",
    Severity.ERROR,
    '{source}: "{text}" has a comma, but other cells have points ({cells}).',
    "Use the same decimal mark throughout.",
)
SPREADSHEET_ERRORS = DiagnosticType(
    "spreadsheet_errors",
    Severity.WARNING,
    '{source}: "{text}" and any other spreadsheet errors are read as missing values ({cells}).',
)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, cell))


def is_missing_text(cell: str) -> bool:
    return cell.casefold() in _MISSING_TEXTS or bool(re.fullmatch(SPREADSHEET_ERROR_PATTERN, cell))


def is_name_heading(heading: str) -> bool:
    return bool(re.fullmatch(_NAME_HEADING_PATTERN, heading))


def could_be_names(cells: list[str]) -> bool:
    """Return True if ``cells`` are unique, non-empty and not all numbers."""
    return len(set(cells) - {""}) == len(cells) and not all(map(is_number, cells))


def get_cell_texts(column: pd.Series[str]) -> list[str]:
    """Return each cell of ``column`` as one line of text, which is empty for a missing value."""
    cells = column.to_numpy(object, na_value="")
    return [normalize("NFC", str(cell).strip().replace("\n", " ")) for cell in cells]


def format_cells(table: pd.DataFrame, mask: Bools) -> str:
    """Format the cells in ``mask`` for a message, each as ``row in column``."""
    indices = np.argwhere(mask)
    names = [f"{table.index[row]} in {table.columns[column]}" for row, column in indices[:5]]
    return ", ".join(names) + (f" and {len(indices) - 5:,} more" if len(indices) > 5 else "")


def parse_numbers(table: pd.DataFrame, source_name: object) -> Floats:
    """Parse every cell as a float, with NaN for a missing value. Other text is an error."""
    if all(map(pd.api.types.is_numeric_dtype, table.dtypes)):
        return np.array(table.to_numpy(np.float64, na_value=np.nan), order="C")
    columns = [cells if cells.dtype == "str" else cells.astype("str") for _, cells in table.items()]
    cells, values = pd.concat(columns, ignore_index=True), np.empty(table.shape)
    try:
        for index, column in enumerate(map(pa.array, columns)):
            try:
                values[:, index] = column.cast(pa.float64())
            except pa.ArrowInvalid:
                is_blank = compute.is_in(column, pa.array(["NA", *_MISSING_TEXTS]))
                values[:, index] = compute.if_else(is_blank, None, column).cast(pa.float64())
    except pa.ArrowInvalid:
        normalised = pa.array(_normalise_numbers(cells, table, source_name)).cast(pa.float64())
        values[:] = np.reshape(normalised, table.shape[::-1]).T
    # If 987 and 1.024 occur, and no other form of fraction, the point may separate thousands.
    if table.attrs.get("separator") in (";", "\t") and not (values >= 1000).any():
        is_integer = cells[values.T.ravel() >= 100].str.isdigit()
        fractions = cells[cells.str.contains("[.,]")] if is_integer.any() else cells[:0]
        if len(fractions) and fractions.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").all():
            raise InputError(AMBIGUOUS_DECIMAL_POINT(source=source_name, text=fractions.iloc[0]))
    return values


def _normalise_numbers(
    cells: pd.Series[str], table: pd.DataFrame, source_name: object
) -> pd.Series[str]:
    """Rewrite missing values, decimal commas and thousands separators as Arrow parses them."""

    def describe_cells(diagnostic_type: DiagnosticType, is_selected: pd.Series[bool]) -> Diagnostic:
        mask = is_selected.to_numpy(bool).reshape(table.shape[::-1]).T
        row, column = np.argwhere(mask)[0]
        return diagnostic_type(
            source=source_name, text=table.iloc[row, column], cells=format_cells(table, mask)
        )

    cells = cells.fillna("").str.strip().str.replace("−", "-")
    cells = cells.mask(cells.str.lower().isin(_MISSING_TEXTS), "nan")
    cells = cells.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})\\b", r"\1\2", regex=True)
    if (has_comma := cells.str.contains(",", regex=False)).any():
        # The cells that are invalid if their commas, or their points, separate thousands.
        has_decimal_comma = has_comma & ~cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
        has_thousands_points = cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
        if (cells.str.contains(".", regex=False) & ~has_thousands_points).any():
            if has_decimal_comma.any():
                raise InputError(describe_cells(MIXED_DECIMAL_MARKS, has_decimal_comma))
            cells = cells.str.replace(",", "")
        elif has_decimal_comma.any() or table.attrs.get("separator") == ";":
            cells = cells.str.replace(".", "").str.replace(",", ".")
        else:
            raise InputError(describe_cells(AMBIGUOUS_DECIMAL_COMMA, has_comma))
    is_valid = cells.str.fullmatch(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)")
    is_error = cells.isin([cell for cell in cells[~is_valid].unique() if is_missing_text(cell)])
    if not (is_valid | is_error).all():
        raise InputError(describe_cells(NOT_A_NUMBER, ~is_valid & ~is_error))
    if is_error.any():
        emit_diagnostic(describe_cells(SPREADSHEET_ERRORS, is_error))
    return cells.mask(is_error, "nan")


def normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", " ", heading).strip().casefold()


def is_identifier_heading(heading: str) -> bool:
    return bool(_IDENTIFIER_HEADING.fullmatch(normalise_heading(heading)))


def is_statistic_heading(heading: str, all_headings: Collection[str]) -> bool:
    """Return True if ``heading`` names a statistic. ``all_headings`` must be normalised."""
    normalised = normalise_heading(heading)
    if spread := _DISPERSION_HEADING.fullmatch(normalised):
        return spread[1] in all_headings or f"{spread[1]} signal" in all_headings
    return bool(_STATISTIC_HEADING.fullmatch(normalised)) or (
        normalised in _LIMMA_TESTS and "aveexpr" in all_headings
    )
