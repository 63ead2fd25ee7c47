"""The table model that every builder returns and every format reads, and its score cells."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, Self, get_args

from markupsafe import Markup

from affybench.model.results import Metric
from affybench.render.formatting import format_score
from affybench.results.ranking import Interval, PairedDifference, Ranking

RowKind = Literal[
    "plain", "ranked", "apart", "unranked", "control", "difference", "published", "ideal"
]
type SortOrder = Literal["ascending", "descending"]

ROW_KINDS: tuple[RowKind, ...] = get_args(RowKind)
FOOTNOTE_MARKS = frozendict(apart="†", control="‡")
_GROUP_TITLES = frozendict(apart="Ranked apart", unranked="Not ranked", control="Controls")


@dataclass(frozen=True)
class Cell:
    """A formatted value. Empty ``text`` is a missing value, which most formats print as a dash."""

    text: str = ""
    value: float = math.nan
    """The unrounded value."""
    interval: tuple[float, float] | None = None
    interval_texts: tuple[str, ...] = ()
    """The formatted bounds of ``interval``."""
    is_best: bool = False
    sort_key: float | None = None
    """What a page sorts by. Default: ``value``."""
    html: Markup | None = None
    """What a page shows instead of ``text``."""
    css_class: str = ""
    css_style: str = ""

    def format_interval(self) -> str:
        """Return ``[low, high]``, or an empty string if the cell has no interval."""
        return f"[{', '.join(self.interval_texts)}]" if self.interval_texts else ""


@dataclass(frozen=True)
class Column:
    """The heading and the layout of a column."""

    heading: str
    is_text: bool = False
    """Whether it holds free text, which is left-aligned and escaped, rather than numbers."""
    is_optional: bool = False
    """Whether plain text omits it when the line is full."""
    precedes_label: bool = False
    """Whether plain text prints it to the left of the row labels."""
    group: str = ""
    """A heading that a page spans over adjacent columns."""
    sort_order: SortOrder | None = None
    """The order after the first click on a page. None if it is not sortable."""
    is_sorted: bool = False
    """Whether the rows are already in ``sort_order``."""
    css_class: str = ""


@dataclass(frozen=True)
class Row:
    """A label and its cells by column id. A column without a cell is left blank."""

    label: str
    cells: Mapping[str, Cell]
    kind: RowKind = "plain"
    method: str = ""
    """The method's name, if the row has one. ``label`` may be a display name."""
    has_top_rule: bool = False
    label_html: Markup | None = None
    """What a page shows instead of ``label``."""
    description: str = ""
    """What a wide page shows below the label."""
    css_class: str = ""

    @property
    def footnote_mark(self) -> str:
        return FOOTNOTE_MARKS.get(self.kind, "")


@dataclass(frozen=True)
class Table:
    """Rows, and their columns by id, both in display order."""

    label_heading: str
    columns: Mapping[str, Column]
    rows: Sequence[Row]
    name: str = ""
    """The data set's name, or an id for a table of several data sets."""
    is_simulated: bool = False
    caption: str = ""
    legend: Sequence[str] = ()
    """Notes that define the columns and marks."""
    remarks: Sequence[str] = ()
    """Notes that are specific to these data and methods."""
    has_dataset_columns: bool = False
    has_preset_layout: bool = False
    """Whether it follows a paper's table, which has a row for each metric."""

    @property
    def notes(self) -> list[str]:
        return [*self.legend, *self.remarks]

    @property
    def is_sortable(self) -> bool:
        return any(column.sort_order for column in self.columns.values())

    def list_row_cells(self, row: Row) -> list[Cell]:
        """Return the cells of ``row`` in column order. Every cell must be present."""
        return [row.cells[id] for id in self.columns]

    def select_columns(self, ids: Iterable[str]) -> Self:
        """Return the table with only the columns ``ids``, in that order."""
        return replace(self, columns={id: self.columns[id] for id in ids})

    def group_rows(self) -> list[tuple[str, list[Row]]]:
        """Return the runs of rows that share a group title, without the rows of kind ``ideal``."""
        body = (row for row in self.rows if row.kind != "ideal")
        runs = groupby(body, key=lambda row: _GROUP_TITLES.get(row.kind, ""))
        return [(title, list(rows)) for title, rows in runs]

    def group_columns(self) -> list[tuple[str, int]]:
        """Return each spanning heading with its column count, or nothing if there is none."""
        groups = [column.group for column in self.columns.values()]
        return [(group, len(list(run))) for group, run in groupby(groups) if any(groups)]

    def add_footnote_marks(self) -> Self:
        """Return the table with the mark of each row's kind appended to its label."""
        rows = [replace(row, label=row.label + row.footnote_mark) for row in self.rows]
        return replace(self, rows=rows)

    def transpose(self, label_heading: str) -> Self:
        """Return the table with rows and columns exchanged. Every cell must be present."""
        columns = {str(index): Column(row.label) for index, row in enumerate(self.rows)}
        rows = [
            Row(column.heading, {str(index): row.cells[id] for index, row in enumerate(self.rows)})
            for id, column in self.columns.items()
        ]
        return replace(self, label_heading=label_heading, columns=columns, rows=rows)


def create_score_cell(
    value: float,
    metric: Metric,
    interval: Interval | None = None,
    *,
    digits: int | None = None,
    signed: bool = False,
    is_best: bool = False,
) -> Cell:
    """Format ``value`` and its ``interval`` with the precision of ``metric``, or ``digits``."""
    text, *bounds = (
        format_score(number, metric, digits, signed=signed) for number in (value, *(interval or ()))
    )
    return Cell(text, value, interval, tuple(bounds), is_best)


def create_difference_cell(
    difference: PairedDifference,
    metric: Metric,
    *,
    digits: int | None = None,
    with_verdict: bool = False,
) -> Cell:
    """Format a paired difference, followed by "better", "worse" or "tied" if ``with_verdict``."""
    cell = create_score_cell(
        difference.value, metric, difference.interval, digits=digits, signed=True
    )
    if with_verdict and difference.verdict:
        return replace(cell, text=f"{cell.text} {difference.verdict}")
    return cell


def create_number_cell(value: float, format_spec: str) -> Cell:
    """Format ``value`` with ``format_spec``. NaN gives a missing value."""
    return Cell() if math.isnan(value) else Cell(format(value, format_spec), value)


def create_metric_column(metric: Metric) -> Column:
    """Return a page's column for ``metric``, which sorts the best value first."""
    order: SortOrder = "descending" if metric.better == "higher" else "ascending"
    return Column(metric.label.replace(" < ", "\u00a0<\u00a0"), sort_order=order)


def mark_if_equal(best: Cell, cell: Cell) -> Cell:
    """Mark ``cell`` as best if and only if its rounded value equals that of ``best``."""
    return replace(cell, is_best=cell.text == best.text)


def shade_cells(cells: Mapping[str, Cell], losses: Mapping[str, float]) -> dict[str, Cell]:
    """Shade the ``cells`` that have a loss: 1 at the lowest, 0 from the 90th percentile up.

    The cap prevents a few poor methods from compressing the scale for the others.
    """
    ordered = sorted(losses.values()) or [0]
    lowest, cap = ordered[0], ordered[math.ceil(0.9 * (len(ordered) - 1))]
    return dict(cells) | {
        name: replace(cells[name], css_style=f"--shade:{(cap - loss) / (cap - lowest):.2f}")
        for name, loss in losses.items()
        if loss < cap and cap - lowest >= 1e-9
    }


def get_row_kinds(ranking: Ranking) -> dict[str, RowKind]:
    """Return the row kind of every scored method, in display order."""
    kinds: dict[str, RowKind] = {each.method: each.group for each in ranking.method_ranks}
    return kinds | dict.fromkeys(ranking.unranked, "unranked")


def describe_cell_marks(cells: list[Cell]) -> Iterator[str]:
    """Yield the notes that define bold type and brackets, if ``cells`` use them."""
    if any(cell.is_best for cell in cells):
        yield "Bold marks the best value among the ranked methods."
    if any(cell.interval for cell in cells):
        yield "Brackets hold 90% intervals."
