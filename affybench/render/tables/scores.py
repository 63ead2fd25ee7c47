"""Build the publication table of one data set."""

import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from affybench.model.diagnostics import format_diagnostic
from affybench.model.results import OVERALL, Assessment, BenchmarkResult, DatasetResult, Metric
from affybench.render.formatting import (
    ensure_full_stop,
    format_dataset_size,
    format_dataset_title,
    format_ideal,
    format_method_clauses,
    format_published_score,
    group_names_by_text,
    join_names,
)
from affybench.render.notes import (
    APART_FOOTNOTE,
    CONTROL_FOOTNOTE,
    collect_notes,
    describe_zero_spreads,
)
from affybench.render.tables.model import (
    FOOTNOTE_MARKS,
    Cell,
    Column,
    Row,
    Table,
    create_difference_cell,
    create_score_cell,
    describe_cell_marks,
    get_row_kinds,
    mark_if_equal,
)
from affybench.render.verdict_text import describe_overall_score
from affybench.results.overall_score import get_ideal_value
from affybench.results.ranking import (
    RANKING_GROUPS,
    compare_scores,
    compute_score_interval,
    find_highlighted_methods,
    get_headline_metrics,
    get_ranked_assessments,
    get_ranking_group,
    has_score,
    rank_methods,
    rewards_shrinkage,
)
from affybench.runtime.paths import get_catalogue_directory


@dataclass(frozen=True, kw_only=True)
class ScoreTableLayout:
    """Validated options for a table of scores."""

    methods: Sequence[str] = ()
    """Default: every method, in rank order."""
    metrics: Sequence[str] = ()
    """Default: the data set's headline metrics."""
    names: Mapping[str, str] = frozendict()
    """Display names of methods and metrics."""
    digits: int | None = None
    ideal: bool = True
    intervals: bool = False
    published: bool = False
    reference: str | None = None
    rank_by: str | None = None
    preset_source: str = ""
    """The paper's table that a preset follows."""

    def get_label(self, method: str) -> str:
        """Return the display name of ``method``."""
        return self.names.get(method, method)


@cache
def load_presets() -> dict[str, Any]:
    """Return the contents of ``presets.toml``."""
    return tomllib.loads(
        (get_catalogue_directory("reports") / "presets.toml").read_text(encoding="utf-8")
    )


def list_available_metrics(
    results: BenchmarkResult, dataset: DatasetResult, layout: ScoreTableLayout
) -> list[str]:
    """Return the ids of the metrics that have a value on ``dataset``, in display order."""
    computed = [each.scores for each in dataset.get_assessments().values()]
    published = _select_published(dataset, layout).values()
    present = {id for scores in [*computed, *published] for id in scores}
    return [id for id in results.metrics if id in present]


def build_score_table(
    results: BenchmarkResult, dataset: DatasetResult, layout: ScoreTableLayout
) -> Table:
    """Return a table with a column for each metric, and a cell in every row and column."""
    ranking = rank_methods(results, dataset, by=layout.rank_by)
    scored = dataset.get_assessments()
    names = layout.methods or get_row_kinds(ranking)
    selected = {name: scored[name] for name in names if name in scored}
    metrics = [results.metrics[id] for id in layout.metrics] or _select_default_metrics(
        results, dataset, ranking.metric if selected else None, layout
    )
    computed = _build_score_rows(results, dataset, selected, metrics, layout)
    published = _build_published_rows(dataset, metrics, layout)
    rows = [
        *(source[name] for name in computed for source in (computed, published) if name in source),
        *(row for name, row in published.items() if name not in computed),
        *_build_difference_rows(selected, scored, metrics, layout),
    ]
    if layout.ideal:
        ideals = {each.id: _create_ideal_cell(scored, each, layout.digits) for each in metrics}
        rows.append(Row("Ideal", ideals, "ideal"))
    suffix = f", laid out as {layout.preset_source}" if layout.preset_source else ""
    return Table(
        "Method",
        {metric.id: Column(layout.names.get(metric.id, metric.label)) for metric in metrics},
        rows,
        name=dataset.name,
        is_simulated=dataset.simulated,
        caption=f"{format_dataset_title(dataset)}: {format_dataset_size(dataset)}{suffix}.",
        legend=list(_format_legend(results, dataset, rows, metrics)),
        remarks=list(_format_remarks(dataset, rows, metrics, layout)),
        has_preset_layout=bool(layout.preset_source),
    )


def _select_published(
    dataset: DatasetResult, layout: ScoreTableLayout
) -> Mapping[str, Mapping[str, float]]:
    """Return the selected methods' published scores, or all of them if those methods have none."""
    if not layout.published:
        return {}
    named = {name: dataset.published[name] for name in layout.methods if name in dataset.published}
    has_computed = not layout.methods or any(
        name in dataset.get_assessments() for name in layout.methods
    )
    return named or (dataset.published if has_computed else {})


def _select_default_metrics(
    results: BenchmarkResult,
    dataset: DatasetResult,
    ranking_metric: Metric | None,
    layout: ScoreTableLayout,
) -> list[Metric]:
    """Return the headline metrics, and those that most of the selected published methods have."""
    computed = [ranking_metric, *get_headline_metrics(results, dataset)] if ranking_metric else []
    published = _select_published(dataset, layout).values()
    common = [
        metric
        for id, metric in results.metrics.items()
        if 2 * sum(id in scores for scores in published) > len(published)
    ]
    # A published method with none of those metrics would otherwise have no row.
    covered = {metric.id for metric in [*computed, *common]}
    rare = {id for scores in published if covered.isdisjoint(scores) for id in scores}
    others = [metric for id, metric in results.metrics.items() if id in rare]
    return list(dict.fromkeys([*computed, *common, *others]))


def _build_score_rows(
    results: BenchmarkResult,
    dataset: DatasetResult,
    selected: Mapping[str, Assessment],
    metrics: list[Metric],
    layout: ScoreTableLayout,
) -> dict[str, Row]:
    cells: dict[str, dict[str, Cell]] = {name: {} for name in selected}
    ranked = get_ranked_assessments(results, dataset).keys() & selected.keys()
    for metric in metrics:
        id = metric.id
        for name, assessment in selected.items():
            bounds = compute_score_interval(assessment, id) if layout.intervals else None
            value = assessment.scores.get(id, math.nan)
            cells[name][id] = create_score_cell(value, metric, bounds, digits=layout.digits)
        if best := find_highlighted_methods(results, dataset, metric, among=selected):
            for name in ranked:
                cells[name][id] = mark_if_equal(cells[best[0]][id], cells[name][id])
    return {
        name: Row(
            layout.get_label(name), cells[name], get_ranking_group(results, dataset, name), name
        )
        for name in selected
    }


def _build_difference_rows(
    selected: Mapping[str, Assessment],
    scored: Mapping[str, Assessment],
    metrics: list[Metric],
    layout: ScoreTableLayout,
) -> Iterator[Row]:
    if layout.reference is None or layout.reference not in scored:
        return
    reference = scored[layout.reference]
    for name, assessment in selected.items():
        if name == layout.reference:
            continue
        cells = {metric.id: Cell() for metric in metrics}
        for metric in metrics:
            if has_score(assessment, metric.id) and has_score(reference, metric.id):
                difference = compare_scores(assessment, reference, metric)
                cells[metric.id] = create_difference_cell(difference, metric, digits=layout.digits)
        label = f"{layout.get_label(name)} − {layout.get_label(layout.reference)}"
        yield Row(label, cells, "difference", name)


def _build_published_rows(
    dataset: DatasetResult, metrics: list[Metric], layout: ScoreTableLayout
) -> dict[str, Row]:
    rows = {}
    for name, scores in _select_published(dataset, layout).items():
        cells = {}
        for metric in metrics:
            value = scores.get(metric.id, math.nan)
            cells[metric.id] = Cell(format_published_score(value, metric, layout.digits), value)
        if any(cell.text for cell in cells.values()):
            rows[name] = Row(f"{layout.get_label(name)} (published)", cells, "published", name)
    return rows


def _create_ideal_cell(
    scored: Mapping[str, Assessment], metric: Metric, digits: int | None
) -> Cell:
    ideals = (get_ideal_value(metric, each) for each in scored.values() if metric.id in each.scores)
    ideal = next(ideals, metric.ideal)
    return Cell() if ideal is None else Cell(format_ideal(ideal, metric, digits), ideal)


def _format_legend(
    results: BenchmarkResult, dataset: DatasetResult, rows: list[Row], metrics: list[Metric]
) -> Iterator[str]:
    cells = [cell for row in rows for cell in row.cells.values()]
    yield from describe_cell_marks(cells)
    has_bold = any(cell.is_best for cell in cells)
    if has_bold and any(rewards_shrinkage(metric, dataset) for metric in metrics):
        yield "Spreads and false positives have no bold, since shrinking every value lowers them."
    for kind, note in (("apart", APART_FOOTNOTE), ("control", CONTROL_FOOTNOTE)):
        if any(row.kind == kind for row in rows):
            yield f"{FOOTNOTE_MARKS[kind]} {note}"
    warnings = load_presets()["warnings"]
    yield from (warnings[metric.id] for metric in metrics if metric.id in warnings)
    if any(metric.id == OVERALL for metric in metrics):
        yield from describe_overall_score(results, [dataset])


def _format_remarks(
    dataset: DatasetResult, rows: list[Row], metrics: list[Metric], layout: ScoreTableLayout
) -> Iterator[str]:
    scored = dataset.get_assessments()
    labels = {row.method: row.label for row in rows if row.kind in RANKING_GROUPS}
    yield from format_method_clauses(
        (row.label, format_diagnostic(scored[row.method].exclusion_reasons[0]))
        for row in rows
        if row.kind == "apart"
    )
    yield from describe_zero_spreads((scored[name] for name in labels), metrics)
    yield from map(format_diagnostic, collect_notes(dataset, labels))
    published = [row.method for row in rows if row.kind == "published"]
    sources = group_names_by_text(
        (layout.get_label(name), dataset.published_sources.get(name, "no source was given"))
        for name in published
    )
    for source, names in sources.items():
        yield ensure_full_stop(f"Published scores of {join_names(names)}: {source}")
    requested = [*(layout.methods or dataset.entries), layout.reference]
    if absent := [name for name in requested if name and name not in {*scored, *published}]:
        yield f"Not scored: {join_names(dict.fromkeys(map(layout.get_label, absent)))}."
