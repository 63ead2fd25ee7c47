"""Build the HTML report's tables."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
from markupsafe import Markup

from affybench.model.results import BenchmarkResult, DatasetResult, Metric
from affybench.render.formatting import (
    format_ideal,
    format_published_score,
    format_rank_range,
    format_score,
)
from affybench.render.tables.model import (
    Cell,
    Column,
    Row,
    Table,
    create_difference_cell,
    create_metric_column,
    create_number_cell,
    create_score_cell,
    get_row_kinds,
    shade_cells,
)
from affybench.results.overall_score import compute_loss, get_ideal_value, get_scored_metrics
from affybench.results.ranking import (
    Ranking,
    compare_scores,
    compute_score_interval,
    find_highlighted_methods,
    get_ranked_assessments,
    has_score,
)

# The most columns of scores that fit across a printed page.
_MAX_COLUMN_COUNT = 7
_TIE_SYMBOLS = {"better": "+", "worse": "−", "tied": "="}
_WHISKER = Markup(
    '<svg class="whisker" aria-hidden="true">'
    '<line x1="{0}%" x2="{2}%" y1="7" y2="7" stroke="#8d99a6" stroke-width="2"/>'
    '<circle cx="{1}%" cy="7" r="3.5" fill="#1d2733"/></svg>'
)
_BAR = Markup('<span class="bar" style="width:{:.1f}%"></span>')


def decorate_verdict_table(
    table: Table, results: BenchmarkResult, anchors: Mapping[str, str]
) -> Table:
    """Shade the columns that have a best value, and link each method to its id in ``anchors``."""
    columns = {}
    for id in table.columns:
        cells = {row.method: row.cells[id] for row in table.rows}
        ranked = [row.method for row in table.rows if row.kind == "ranked" and row.cells[id].text]
        has_best = any(cells[name].is_best for name in ranked)
        columns[id] = shade_cells(cells, {name: -cells[name].value for name in ranked if has_best})
    link = Markup('<a class="term" href="#{}">{}</a>')
    rows = [
        replace(
            row,
            cells={id: cells[row.method] for id, cells in columns.items()},
            label_html=link.format(anchors[row.method], row.label),
            description=results.methods[row.method].description,
        )
        for row in table.rows
    ]
    return replace(table, rows=rows)


def build_full_table(results: BenchmarkResult, dataset: DatasetResult, ranking: Ranking) -> Table:
    """Return every score of ``dataset``, from which the other tables select their columns."""
    metrics, scored = get_scored_metrics(results, dataset), dataset.get_assessments()
    columns = {metric.id: _create_score_cells(results, dataset, metric) for metric in metrics}
    rows = [
        Row(name, {id: cells.get(name, Cell()) for id, cells in columns.items()}, kind, name)
        for name, kind in get_row_kinds(ranking).items()
    ]
    ideals = {}
    for metric in metrics:
        ideal = next(
            (get_ideal_value(metric, scored[name]) for name in columns[metric.id]), metric.ideal
        )
        if ideal is not None:
            ideals[metric.id] = Cell(format_ideal(ideal, metric))
    rows.append(Row("Ideal", ideals, "ideal"))
    return Table("Method", {metric.id: create_metric_column(metric) for metric in metrics}, rows)


def _create_score_cells(
    results: BenchmarkResult, dataset: DatasetResult, metric: Metric
) -> dict[str, Cell]:
    """Return a cell for each method that has ``metric``, shaded if the metric can rank methods."""
    best = find_highlighted_methods(results, dataset, metric)
    ranked = get_ranked_assessments(results, dataset) if best else {}
    cells, losses = {}, {}
    for name, assessment in dataset.get_assessments().items():
        if has_score(assessment, metric.id):
            value, bounds = (
                assessment.scores[metric.id],
                compute_score_interval(assessment, metric.id),
            )
            cell = create_score_cell(value, metric, bounds, is_best=name in best)
            losses[name] = float(compute_loss(value, metric, assessment))
            cells[name] = (
                replace(cell, sort_key=losses[name]) if metric.better == "nearer" else cell
            )
    return shade_cells(cells, {name: losses[name] for name in losses if name in ranked})


def split_by_section(full_table: Table, metrics: Iterable[Metric]) -> dict[str, list[Table]]:
    """Return the ``metrics`` of ``full_table`` by section, in tables that fit a printed page."""
    sections: dict[str, list[Metric]] = {}
    for metric in metrics:
        sections.setdefault(metric.section, []).append(metric)
    tables: dict[str, list[Table]] = {}
    for title, members in sections.items():
        table_count = math.ceil(len(members) / _MAX_COLUMN_COUNT)
        for indices in np.array_split(np.arange(len(members)), table_count):
            part = [members[index] for index in indices]
            table = full_table.select_columns(metric.id for metric in part)
            limits = {each.id: Cell(f"{each.limit:.3g}") for each in part if each.limit is not None}
            if limits:
                table = replace(table, rows=[*table.rows, Row("Limit", limits, "ideal")])
            tables.setdefault(title, []).append(table)
    return tables


def build_ranking_table(
    full_table: Table, ranking: Ranking, other_metrics: Sequence[Metric], *, with_ranks: bool
) -> Table | None:
    """Return the ranking with the ``other_metrics`` of ``full_table``. None if it has no metric."""
    metric = ranking.metric
    if metric is None:
        return None
    whiskers = _create_whisker_cells(ranking) if with_ranks else {}
    columns = {"rank": Column("Rank", sort_order="ascending")} if with_ranks else {}
    columns[metric.id] = replace(full_table.columns[metric.id], is_sorted=with_ranks)
    if whiskers:
        columns["whisker"] = Column("", css_class="roomy")
    if ranking.reference:
        columns["minus"] = replace(
            full_table.columns[metric.id], heading=f"Minus {ranking.reference}"
        )
    columns |= {each.id: full_table.columns[each.id] for each in other_metrics}
    added: dict[str, dict[str, Cell]] = {}
    for rank in ranking.method_ranks:
        cells = added[rank.method] = {"minus": Cell("reference", 0, css_class="muted")}
        has_rank = with_ranks and rank.group == "ranked"
        if has_rank:
            bounds = (format_rank_range(rank),) if rank.rank_interval else ()
            cells["rank"] = Cell(str(rank.rank), rank.rank, interval_texts=bounds)
        if rank.method in whiskers:
            cells["whisker"] = whiskers[rank.method]
        if difference := rank.difference:
            cells["minus"] = create_difference_cell(difference, metric, with_verdict=has_rank)
    rows = [
        replace(row, cells={**row.cells, **added.get(row.method, {})}) for row in full_table.rows
    ]
    return Table("Method", columns, rows)


def _create_whisker_cells(ranking: Ranking) -> dict[str, Cell]:
    """Draw each method's score and interval on one common scale."""
    positions = {
        each.method: (each.interval[0], each.value, each.interval[1])
        for each in ranking.method_ranks
        if each.interval and each.group != "control"
    }
    values = [value for triple in positions.values() for value in triple] or [0]
    low, width = min(values), max(values) - min(values) or math.inf
    return {
        name: Cell(html=_WHISKER.format(*(round(100 * (x - low) / width, 1) for x in triple)))
        for name, triple in positions.items()
    }


def build_tie_table(dataset: DatasetResult, ranking: Ranking) -> Table:
    """Return the outcome of the paired comparison of each ranked method with each other one."""
    ranks, scored = ranking.get_group("ranked"), dataset.get_assessments()
    assert ranking.metric
    rows = []
    for rank in ranks:
        cells = {}
        for other in ranks:
            verdict = compare_scores(
                scored[rank.method], scored[other.method], ranking.metric
            ).verdict
            if verdict and other is not rank:
                cells[other.method] = Cell(_TIE_SYMBOLS[verdict], css_class=verdict)
        rows.append(Row(f"{rank.rank}\N{EN SPACE}{rank.method}", cells))
    return Table("", {each.method: Column(str(each.rank)) for each in ranks}, rows)


def build_published_tables(
    results: BenchmarkResult, dataset: DatasetResult
) -> tuple[list[Table], list[Table]]:
    """Return tables of the metrics published for several methods, and of those for only one."""
    counts = Counter(id for scores in dataset.published.values() for id in scores)
    metrics = [metric for metric in get_scored_metrics(results, dataset) if metric.id in counts]
    common = [metric for metric in metrics if counts[metric.id] > 1] or metrics
    rare = [metric for metric in metrics if metric not in common]
    common_tables, rare_tables = (
        [
            _build_published_table(results, dataset, batch)
            for batch in batched(group, _MAX_COLUMN_COUNT, strict=False)
        ]
        for group in (common, rare)
    )
    return common_tables, rare_tables


def _build_published_table(
    results: BenchmarkResult, dataset: DatasetResult, metrics: Sequence[Metric]
) -> Table:
    scored = dataset.get_assessments()
    # A user's matrix has no published scores, but is what the user wants to compare with them.
    computed = [
        name
        for name in scored
        if name in dataset.published or results.methods[name].kind == "matrix"
    ]
    rows = []
    for name in dict.fromkeys([*computed, *dataset.published]):
        published = dataset.published.get(name, {})
        has_published = any(metric.id in published for metric in metrics)
        if name in computed and (has_published or name not in dataset.published):
            scores = scored[name].scores
            cells = {each.id: Cell(format_score(scores.get(each.id), each)) for each in metrics}
            rows.append(Row(f"{name}, here", cells, css_class="here"))
        if has_published:
            cells = {
                each.id: Cell(format_published_score(published.get(each.id), each))
                for each in metrics
            }
            rows.append(Row(f"{name}, published", cells))
    return Table("Method", {metric.id: Column(metric.label) for metric in metrics}, rows)


def build_run_time_table(dataset: DatasetResult) -> Table:
    """Return the run time of each method that has one, shortest first."""
    times = {name: entry.seconds for name, entry in dataset.entries.items() if entry.seconds}
    rows = []
    for name, seconds in sorted(times.items(), key=lambda item: item[1]):
        bar = Cell(html=_BAR.format(100 * seconds / max(times.values())))
        rows.append(Row(name, {"seconds": create_number_cell(seconds, ".2f"), "bar": bar}))
    return Table("Method", {"seconds": Column("Seconds"), "bar": Column("")}, rows)
