"""Format a ``Table`` as LaTeX, Markdown, CSV, HTML or plain text."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

from markupsafe import Markup

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import escape_formula
from affybench.render.escaping import replace_control_characters
from affybench.render.tables.model import Cell, Column, Row, Table
from affybench.render.templates import render_template

_FORMATS_BY_SUFFIX = {".tex": "latex", ".md": "markdown", ".csv": "csv", ".html": "html"}

UNKNOWN_SUFFIX = DiagnosticType(
    "unknown_table_suffix",
    Severity.ERROR,
    "the table format cannot be inferred from the suffix of {path}.",
    "End {@out} with one of {suffixes:list}, or give {@format}.",
)
# The text block of the class ``article``, in points and in lines.
_PAGE_WIDTH = 345
_PAGE_LINE_COUNT = 42
# In characters.
_NOTE_WIDTH = 95
_HEADING_WIDTH = 6
# In points. Row labels are wrapped to this width if that reduces the number of floats.
_LABEL_WIDTH = 75
# Between the columns of plain text.
_SEPARATOR = "  "
_BLANK_CELL = Cell(html=Markup())


def resolve_table_format(format: str | None, path: Path | None) -> str:
    """Return ``format``, or else the one that the suffix of ``path`` implies, or "markdown"."""
    suffix = path.suffix.lower() if path else ""
    if not format and suffix not in ("", ".txt", *_FORMATS_BY_SUFFIX):
        raise InputError(UNKNOWN_SUFFIX(path=path, suffixes=_FORMATS_BY_SUFFIX))
    return format or _FORMATS_BY_SUFFIX.get(suffix, "markdown")


def format_tables(
    tables: Sequence[Table],
    format: str,
    rows: str | None = None,
    *,
    standalone: bool = False,
    label: str | None = None,
) -> str:
    """Return ``tables``, which have a row for each method, as one document.

    ``format`` is a result of ``resolve_format``. ``rows`` is "methods" or "metrics"; the default
    is the more numerous, or "methods" for CSV. ``standalone`` and ``label`` apply to LaTeX.
    """
    if format == "csv":
        return _format_csv(tables, rows or "methods")
    oriented = [
        _orient_table(table, rows or _choose_rows(table, tables))
        for table in _deduplicate_notes(tables)
    ]
    if format == "latex":
        return _format_latex(oriented, label, standalone=standalone)
    return render_template(
        "table.md.j2" if format == "markdown" else "table.html.j2", tables=oriented
    )


def _deduplicate_notes(tables: Sequence[Table]) -> Iterator[Table]:
    seen: set[str] = set()
    for table in tables:
        legend = [note for note in table.legend if note not in seen]
        remarks = [note for note in table.remarks if note not in seen]
        if seen.intersection(table.notes):
            remarks.append("See also the notes under the earlier tables.")
        seen.update(table.notes)
        yield replace(table, legend=legend, remarks=remarks)


def _choose_rows(table: Table, tables: Sequence[Table]) -> str:
    """Choose one orientation for all the ``tables`` that each hold a single data set."""
    if table.has_dataset_columns:
        return "methods"
    single = [each for each in tables if not each.has_dataset_columns]
    is_wide = max(len(each.columns) for each in single) >= max(len(each.rows) for each in single)
    return "metrics" if is_wide or table.has_preset_layout else "methods"


def _orient_table(table: Table, rows: str) -> Table:
    """Mark the labels, then transpose the table or put a rule above each new kind of row."""
    table = table.add_footnote_marks()
    if rows == "metrics":
        return table.transpose("Metric")
    # A published row is grouped with the row above it.
    seen = {table.rows[0].kind, "published"}
    ruled = []
    for row in table.rows:
        ruled.append(replace(row, has_top_rule=row.kind not in seen))
        seen.add(row.kind)
    return replace(table, rows=ruled)


def _format_csv(tables: Sequence[Table], rows: str) -> str:
    """Return one sheet for all ``tables``. Text is escaped against formulas; numbers are not."""
    records = [record for table in tables for record in _create_records(table, rows)]
    fields = list(dict.fromkeys(field for record in records for field in record))
    stream = io.StringIO()
    writer = csv.DictWriter(stream, fields, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return stream.getvalue()


def _create_records(table: Table, rows: str) -> Iterator[dict[str, str]]:
    if rows == "metrics":
        table = replace(table, rows=list(map(_append_kind, table.rows))).transpose("Metric")
    for row in table.rows:
        label = escape_formula(row.label)
        record = {
            "dataset": escape_formula(table.name),
            "simulated": str(table.is_simulated).lower(),
        }
        record |= {"metric": label} if rows == "metrics" else {"method": label, "kind": row.kind}
        for id, column in table.columns.items():
            texts = (row.cells[id].text, *row.cells[id].interval_texts)
            for suffix, text in zip(("", " low", " high"), texts, strict=False):
                record[escape_formula(column.heading + suffix)] = text.removeprefix("+")
        yield record


def _append_kind(row: Row) -> Row:
    """Spell out the kind of a row that other formats give a footnote mark."""
    return replace(row, label=f"{row.label} ({row.kind})") if row.footnote_mark else row


@dataclass(frozen=True)
class _Float:
    """One ``table`` environment. A table's first has its label, and its last has the notes."""

    table: Table
    label: str
    is_compact: bool = False
    label_width: int | None = None
    is_first: bool = True
    is_last: bool = True


def _format_latex(tables: Sequence[Table], label: str | None, *, standalone: bool) -> str:
    """Return booktabs floats for ``tables``, within a complete document if ``standalone``."""
    labels = _create_latex_labels(tables, label)
    floats = [
        part
        for layout in map(_Float, tables, labels, strict=True)
        for part in _paginate_float(layout)
    ]
    return render_template(
        "table.tex.j2", floats=floats, standalone=standalone, wrap_heading=_wrap_latex_heading
    )


def _create_latex_labels(tables: Sequence[Table], prefix: str | None) -> list[str]:
    if prefix and len(tables) == 1:
        return [prefix]
    labels: list[str] = []
    for number, table in enumerate(tables, 1):
        label = f"{prefix or 'tab'}:{re.sub(r'[^A-Za-z0-9]+', '-', table.name).strip('-')}"
        labels.append(f"{label}-{number}" if label in labels else label)
    return labels


def _wrap_latex_heading(table: Table, heading: str) -> list[str]:
    """Wrap ``heading``. A data set's name may break at a hyphen, but a method's may not."""
    return textwrap.wrap(
        heading, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=table.has_dataset_columns
    ) or [""]


def _estimate_width(text: str) -> float:
    """Estimate the typeset width of ``text``, in digit widths."""
    return sum(
        0.6 if char in " .,:[]()fijl" else 1.5 if char.isupper() or char in "+-−=<>%&mw" else 1.0
        for char in text
    )


def _split_columns(layout: _Float) -> list[list[str]]:
    """Divide the column ids into the fewest runs that each fit the page width."""
    table = layout.table
    digit_width, padding = (4.25, 5) if layout.is_compact else (4.6, 8)
    widths = {}
    for id, column in table.columns.items():
        cells = [row.cells[id] for row in table.rows]
        texts = [*_wrap_latex_heading(table, column.heading), *(cell.text for cell in cells)]
        # Intervals are set below their values in smaller type. Bold type is 5% wider.
        widths[id] = padding + max(
            *(4.0 * _estimate_width(cell.format_interval() or "[]") for cell in cells),
            *(1.05 * digit_width * _estimate_width(text) for text in texts),
        )
    labels = [table.label_heading, *(row.label for row in table.rows)]
    label_width = layout.label_width or digit_width * max(map(_estimate_width, labels))
    runs: list[list[str]] = [[]]
    for id in table.columns:
        total = sum(widths[each] for each in [*runs[-1], id])
        if runs[-1] and total > _PAGE_WIDTH - padding - label_width:
            runs.append([])
        runs[-1].append(id)
    return runs


def _paginate_float(layout: _Float) -> Iterator[_Float]:
    """Split ``layout`` by rows and by columns, because LaTeX never breaks a float."""
    table = layout.table
    layout = replace(layout, is_compact=len(_split_columns(layout)) > 1)
    wrapped = replace(layout, label_width=_LABEL_WIDTH)
    word_width = max(_estimate_width(word) for row in table.rows for word in row.label.split(" "))
    can_wrap = 4.25 * word_width < _LABEL_WIDTH
    if can_wrap and len(_split_columns(wrapped)) < len(_split_columns(layout)):
        layout = wrapped
    has_intervals = any(cell.interval for row in table.rows for cell in row.cells.values())
    line_count = max(_PAGE_LINE_COUNT - len(" ".join(table.notes)) // _NOTE_WIDTH, 10)
    row_count = line_count // (2 if layout.label_width or has_intervals else 1)
    parts = [
        replace(table.select_columns(ids), rows=table.rows[start : start + row_count])
        for start in range(0, len(table.rows), row_count)
        for ids in _split_columns(layout)
    ]
    for number, part in enumerate(parts, 1):
        yield replace(layout, table=part, is_first=number == 1, is_last=number == len(parts))


def format_text_table(table: Table, *, with_group_titles: bool = False) -> list[str]:
    """Return the lines of ``table``: the wrapped headings, a rule, and the rows."""
    columns = _list_columns(table)
    widths = _compute_widths(table)

    def format_line(texts: Iterable[str]) -> str:
        fields = (
            text.ljust(width) if column.is_text else text.rjust(width)
            for text, column, width in zip(texts, columns.values(), widths, strict=True)
        )
        return replace_control_characters(_SEPARATOR.join(fields)).rstrip()

    headings = list(map(_wrap_text_heading, columns.values(), widths, strict=True))
    height = max(map(len, headings))
    padded = [[""] * (height - len(heading)) + heading for heading in headings]
    lines = [format_line(texts) for texts in zip(*padded, strict=True)]
    lines.append(format_line("-" * width for width in widths))
    for title, rows in table.group_rows():
        if title and with_group_titles:
            lines.append(f"{title}:")
        lines += [format_line(_format_field(row, id) for id in columns) for row in rows]
    return lines


def fit_to_width(table: Table, width: int, *, can_split: bool = True) -> list[Table]:
    """Divide the columns among tables whose lines have at most ``width`` characters.

    An optional column that does not fit is omitted. Any other starts a new table if
    ``can_split``, and otherwise overflows.
    """
    parts: list[list[str]] = [[]]
    for id, column in table.columns.items():
        widths = _compute_widths(table.select_columns([*parts[-1], id]))
        if column.precedes_label or sum(widths) + len(_SEPARATOR) * (len(widths) - 1) <= width:
            parts[-1].append(id)
        elif not column.is_optional:
            if can_split:
                parts.append([])
            parts[-1].append(id)
    return [table.select_columns(ids) for ids in parts]


def _list_columns(table: Table) -> dict[str | None, Column]:
    """Return the columns in print order. The row labels have the id None."""
    leading: dict[str | None, Column] = {
        id: column for id, column in table.columns.items() if column.precedes_label
    }
    return leading | {None: Column(table.label_heading, is_text=True)} | dict(table.columns)


def _format_field(row: Row, column_id: str | None) -> str:
    if column_id is None:
        return row.label
    cell = row.cells.get(column_id, Cell())
    return f"{cell.text} {cell.format_interval()}".strip()


def _compute_widths(table: Table) -> list[int]:
    """Return the length of each column's longest cell or heading word."""
    return [
        max(
            len(text.rstrip())
            for text in [*_split_heading(column), *(_format_field(row, id) for row in table.rows)]
        )
        for id, column in _list_columns(table).items()
    ]


def _split_heading(column: Column) -> Sequence[str]:
    """Split the heading after each space, hyphen and underscore."""
    return re.findall(r"[^ _-]*[ _-]|[^ _-]+", column.heading)


def _wrap_text_heading(column: Column, width: int) -> list[str]:
    lines = [""]
    for word in _split_heading(column):
        if len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def format_row_cells(table: Table, row: Row) -> Markup:
    """Return the ``td`` elements of ``row``, with the sort keys that page.js reads.

    A template would be too slow for the number of cells in a report.
    """
    cells = (
        _format_html_cell(column, row.cells.get(id, _BLANK_CELL))
        for id, column in table.columns.items()
    )
    return Markup("".join(cells))


def _format_html_cell(column: Column, cell: Cell) -> str:
    key = cell.value if cell.sort_key is None else cell.sort_key
    classes = column.css_class, "left" * column.is_text, cell.css_class, "best" * bool(cell.is_best)
    attributes = {
        "data-value": f"{key:.8g}" if column.sort_order and math.isfinite(key) else "",
        "style": cell.css_style,
        "class": " ".join(filter(None, classes)),
    }
    tag = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value)
    content = escape(cell.text or "–") if cell.html is None else cell.html
    interval = f"<small>{escape(cell.format_interval())}</small>" if cell.interval_texts else ""
    return f"<td{tag}>{content}{interval}</td>"
