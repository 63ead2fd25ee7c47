"""Build the verdict's table of methods × data sets."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult
from affybench.render.formatting import format_method_clauses, format_percent, join_names
from affybench.render.notes import APART_FOOTNOTE, CONTROL_FOOTNOTE
from affybench.render.tables.model import (
    FOOTNOTE_MARKS,
    ROW_KINDS,
    Cell,
    Column,
    Row,
    RowKind,
    Table,
    create_difference_cell,
    create_score_cell,
    describe_cell_marks,
    mark_if_equal,
)
from affybench.render.tables.scores import ScoreTableLayout
from affybench.render.verdict_text import (
    describe_overall_score,
    format_exclusion_reasons,
    format_missing_reasons,
    format_verdict_sentences,
    format_verdict_title,
)
from affybench.results.verdict import (
    ACCURACY,
    DETECTION,
    RANDOM_WEIGHTING_COUNT,
    Verdict,
    compute_verdicts,
    get_overall_scores,
)
from affybench.tracks.registry import get_track_of_kind

# Keeps the column id of a data set, whose name is arbitrary, distinct from the other ids.
DATASET_PREFIX = "on "


@dataclass(frozen=True)
class VerdictSummary:
    """The text and the table of one verdict."""

    verdict: Verdict
    title: str
    sentences: list[str]
    """The recommendation first, then its qualifications."""
    table: Table | None
    """None if no data set has an overall score."""


def summarise_verdicts(
    results: BenchmarkResult, reference: str | None = None
) -> list[VerdictSummary]:
    """Return a summary of the verdict on real data, and one of that on simulated data."""
    layout = ScoreTableLayout(intervals=True, reference=reference)
    return [
        VerdictSummary(
            verdict,
            format_verdict_title(verdict),
            format_verdict_sentences(results, verdict),
            _build_table(results, verdict, layout) if verdict.datasets else None,
        )
        for verdict in compute_verdicts(results, reference)
    ]


def build_verdict_tables(
    results: BenchmarkResult,
    datasets: list[DatasetResult],
    layout: ScoreTableLayout,
    *,
    brief: bool,
) -> list[Table]:
    """Return publication tables of the verdict among the selected methods and ``datasets``.

    The verdict's sentences are the first notes. ``brief`` omits the columns that they summarise.
    """
    if layout.methods:
        names = list(dict.fromkeys(filter(None, [*layout.methods, layout.reference])))
        results = replace(results, methods={name: results.methods[name] for name in names})
        layout = replace(layout, methods=names)
    tables = []
    for verdict in compute_verdicts(results, layout.reference, datasets):
        if verdict.datasets:
            table = _build_table(results, verdict, layout, brief=brief)
            sentences = format_verdict_sentences(results, verdict, layout.names, layout.digits)
            tables.append(replace(table, legend=[*sentences, *table.legend]))
    return [table for table in tables if table.rows]


def describe_columns(
    results: BenchmarkResult, datasets: list[DatasetResult], column_ids: Collection[str]
) -> Iterator[str]:
    """Yield the notes that define the overall score and the columns ``column_ids``."""
    yield from describe_overall_score(results, datasets)
    if any(id.startswith(DATASET_PREFIX) for id in column_ids):
        yield "The verdict averages it within each kind of data set, then over the kinds."
    if "shortfall" in column_ids:
        yield "Worst shortfall is the furthest that a method falls behind a data set's leader."
    if "leads" in column_ids:
        yield (
            f"Leads is the fraction of {RANDOM_WEIGHTING_COUNT:,} random weightings in which it "
            "ranks first."
        )


def _get_row_kinds(results: BenchmarkResult, verdict: Verdict) -> dict[str, RowKind]:
    """Return the kind of every method that has a row, in display order."""
    kinds: dict[str, RowKind] = {each.method: each.group for each in verdict.ranking.method_ranks}
    for name in verdict.missing_reasons:
        if any(name in get_overall_scores(dataset) for dataset in verdict.datasets):
            kinds[name] = "control" if results.methods[name].kind == "control" else "unranked"
    return dict(sorted(kinds.items(), key=lambda item: ROW_KINDS.index(item[1])))


def _build_table(
    results: BenchmarkResult, verdict: Verdict, layout: ScoreTableLayout, *, brief: bool = False
) -> Table:
    kinds = _get_row_kinds(results, verdict)
    cells = {
        name: _create_cells(results, verdict, name, layout)
        for name in layout.methods or kinds
        if name in kinds
    }
    ranked = [row for name, row in cells.items() if kinds[name] == "ranked"]
    best = {id: cell for row in ranked for id, cell in row.items() if cell.is_best}
    for row in ranked:
        row |= {id: mark_if_equal(best[id], row[id]) for id in best.keys() & row.keys()}
    columns = {
        id: column
        for id, column in _create_columns(verdict, layout, brief=brief).items()
        if any(id in row for row in cells.values())
    }
    rows = [
        Row(layout.get_label(name), {id: row.get(id, Cell()) for id in columns}, kinds[name], name)
        for name, row in cells.items()
    ]
    marks = describe_cell_marks([cell for row in rows for cell in row.cells.values()])
    return Table(
        "Method",
        columns,
        rows,
        name=f"verdict-{verdict.data_origin}",
        is_simulated=verdict.simulated,
        caption=format_verdict_title(verdict)
        + ", among the methods shown" * bool(layout.methods)
        + ".",
        legend=[*describe_columns(results, verdict.datasets, columns), *marks],
        remarks=list(_describe_exclusions(results, verdict, kinds, layout)),
        has_dataset_columns=True,
    )


def _create_columns(
    verdict: Verdict, layout: ScoreTableLayout, *, brief: bool
) -> dict[str, Column]:
    headings = {
        OVERALL: "Overall",
        "difference": f"Minus {layout.get_label(layout.reference or '')}",
        **{DATASET_PREFIX + dataset.name: dataset.name for dataset in verdict.datasets},
    }
    summaries = {} if brief else {"leads": "Leads", DETECTION: "Detection", ACCURACY: "Accuracy"}
    return {
        "rank": Column("Rank", precedes_label=True, sort_order="ascending"),
        **{id: Column(heading, sort_order="descending") for id, heading in headings.items()},
        "shortfall": Column("Worst shortfall", is_optional=True, sort_order="ascending"),
        **{
            id: Column(heading, is_optional=True, sort_order="descending")
            for id, heading in summaries.items()
        },
    }


def _create_cells(
    results: BenchmarkResult, verdict: Verdict, method: str, layout: ScoreTableLayout
) -> dict[str, Cell]:
    metric, digits = results.metrics[OVERALL], layout.digits
    has_several_datasets = len(verdict.datasets) > 1
    cells = {}
    for dataset in verdict.datasets if has_several_datasets else ():
        if (value := get_overall_scores(dataset).get(method)) is not None:
            is_best = not verdict.no_winner_reason and verdict.leaders.get(dataset.name) == method
            id = DATASET_PREFIX + dataset.name
            cells[id] = create_score_cell(value, metric, digits=digits, is_best=is_best)
    rank = next((each for each in verdict.ranking.method_ranks if each.method == method), None)
    if rank is None:
        return cells
    has_rank = rank.group == "ranked" and not verdict.no_winner_reason
    cells[OVERALL] = create_score_cell(
        rank.value,
        metric,
        rank.interval if layout.intervals else None,
        digits=digits,
        is_best=has_rank and rank.rank == 1,
    )
    if has_rank:
        cells["rank"] = Cell(str(rank.rank), rank.rank)
    if rank.difference:
        cells["difference"] = create_difference_cell(rank.difference, metric, digits=digits)
    for id, value in verdict.averages[method].scores.items():
        if id != OVERALL and get_track_of_kind(verdict.datasets[0].kind).has_design:
            is_best = verdict.best_by_component.get(id, [None])[0] == method
            cells[id] = create_score_cell(value, metric, digits=digits, is_best=is_best)
    if has_rank and has_several_datasets:
        size = verdict.largest_deficits[method].size if method in verdict.largest_deficits else 0.0
        cells["shortfall"] = create_score_cell(size, metric, digits=digits)
    if (fraction := verdict.lead_fractions.get(method)) is not None:
        cells["leads"] = Cell(format_percent(fraction), fraction)
    return cells


def _describe_exclusions(
    results: BenchmarkResult, verdict: Verdict, kinds: dict[str, RowKind], layout: ScoreTableLayout
) -> Iterator[str]:
    """Yield the notes on the methods and data sets that are excluded from the ranking."""
    apart, unranked, controls = [], [], []
    for name in results.methods:
        label, reasons = layout.get_label(name), format_exclusion_reasons(verdict, name)[:1]
        if kinds.get(name) == "control":
            controls.append(name)
            continue
        if kinds.get(name) == "apart":
            apart.append((label, reasons[0]))
        if name in verdict.missing_reasons:
            unranked.append((label, join_names(reasons or format_missing_reasons(verdict, name))))
    if apart:
        yield " ".join([FOOTNOTE_MARKS["apart"], APART_FOOTNOTE, *format_method_clauses(apart)])
    if unranked:
        yield " ".join(["Not ranked:", *format_method_clauses(unranked)])
    if controls:
        invalid = join_names(
            layout.get_label(name) for name in controls if name in verdict.exclusion_reasons
        )
        suffix = (
            f" If they were not controls, these would be ranked apart: {invalid}."
            if invalid
            else ""
        )
        yield f"{FOOTNOTE_MARKS['control']} {CONTROL_FOOTNOTE}{suffix}"
    if verdict.datasets_without_score:
        names = join_names(dataset.name for dataset in verdict.datasets_without_score)
        yield f"Not counted, since no method has an overall score there: {names}."
