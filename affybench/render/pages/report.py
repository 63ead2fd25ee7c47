"""The HTML report: one file that needs no network."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from affybench.model.diagnostics import Diagnostic, format_diagnostic
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult, Metric
from affybench.render.charts.dataset import build_dataset_charts
from affybench.render.charts.figures import DETECTION, FIGURES, QUALITY
from affybench.render.charts.specification import Chart
from affybench.render.charts.styles import PALETTE, SeriesStyle, assign_styles
from affybench.render.formatting import ensure_full_stop, join_names
from affybench.render.notes import (
    collect_notes,
    describe_exclusions,
    describe_unscored,
    describe_zero_spreads,
    is_user_method,
)
from affybench.render.pages import render_page
from affybench.render.pages.glossary import Glossary
from affybench.render.pages.reference_comparison import ComparisonSection, build_comparison_section
from affybench.render.tables.model import Table
from affybench.render.tables.report import (
    build_full_table,
    build_published_tables,
    build_ranking_table,
    build_run_time_table,
    build_tie_table,
    decorate_verdict_table,
    split_by_section,
)
from affybench.render.tables.verdict import summarise_verdicts
from affybench.render.text.methods import format_bibliography, format_methods_text
from affybench.render.verdict_text import describe_leader, describe_limitations
from affybench.results.overall_score import get_scored_metrics, get_weighted_metrics
from affybench.results.ranking import Ranking, get_headline_metrics, rank_methods
from affybench.results.verdict import Verdict
from affybench.tracks.registry import get_track_of_kind

# The most metrics in the ranking's table, other than the overall score.
_MAX_HEADLINE_COUNT = 7


@dataclass(frozen=True, eq=False)
class _DatasetView:
    """The template's values for the section on one data set."""

    dataset: DatasetResult
    id: str
    """The section's element id, which is the prefix of every id within it."""
    ranking: Ranking
    leader_sentence: str
    has_ranks: bool
    """Whether at least two methods are ranked, by a metric that can rank them."""
    has_intervals: bool
    has_unshaded_spreads: bool
    metric_ids: list[str]
    ranking_table: Table | None
    defined_metrics: list[Metric]
    """The metrics that are defined below ``ranking_table``."""
    tie_table: Table | None
    validity_tables: list[Table]
    score_tables: dict[str, list[Table]]
    """By section title."""
    published_tables: tuple[list[Table], list[Table]]
    """Of the metrics that were published for several methods, and for only one."""
    run_time_table: Table
    charts: dict[str, list[Chart]]
    """By section title."""
    comparison_section: ComparisonSection | None
    failures: list[str]
    notes: list[str]
    omitted_metrics: list[tuple[str, list[str], list[str]]]


def render_report(results: BenchmarkResult) -> str:
    """Return the page."""
    reference = results.reference
    summaries = summarise_verdicts(results, reference)
    order = order_methods(results, [each.verdict for each in summaries])
    scored = {name for dataset in results.datasets for name in dataset.get_assessments()}
    plotted_methods = [name for name in order if name in scored]
    initial_methods = _select_initial_methods(results, plotted_methods)
    styles = assign_styles(dict.fromkeys([*initial_methods, *order]))
    anchors = {name: f"method-{style.method_index}" for name, style in styles.items()}
    ids = _create_element_ids(each.name for each in results.datasets)
    has_design = get_track_of_kind(results.datasets[0].kind).has_design
    return render_page(
        "report.html.j2",
        title=f"affybench: {join_names(ids)}",
        results=results,
        summaries=summaries,
        verdict_tables=[
            each.table and decorate_verdict_table(each.table, results, anchors)
            for each in summaries
        ],
        limitations=describe_limitations(results),
        can_attribute=has_design and len(scored) > 1 and not results.has_original_overall_score,
        views=[
            _build_dataset_view(results, each, ids[each.name], styles) for each in results.datasets
        ],
        styles=styles,
        plotted_methods=plotted_methods,
        initial_methods=initial_methods,
        glossary=Glossary(anchors),
        methods_text=format_methods_text(results),
        bibtex=format_bibliography(results),
        DETECTION=DETECTION,
        QUALITY=QUALITY,
    )


def order_methods(results: BenchmarkResult, verdicts: Iterable[Verdict]) -> list[str]:
    """Return the methods in rank order, then those ranked apart or unranked, then the controls."""
    ranked = [each.method for verdict in verdicts for each in verdict.ranking.method_ranks]
    order = dict.fromkeys([*ranked, *results.methods])
    return sorted(order, key=lambda name: results.methods[name].kind == "control")


def _select_initial_methods(results: BenchmarkResult, names: list[str]) -> list[str]:
    """Select one of ``names`` for each colour: the reference, the user's methods, then the best."""
    by_priority = sorted(
        names,
        key=lambda name: (name != results.reference, not is_user_method(results.methods[name])),
    )
    return [name for name in names if name in by_priority[: len(PALETTE)]]


def _create_element_ids(names: Iterable[str]) -> dict[str, str]:
    """Return a unique id for each data set. None has two hyphens, which precede a child's id."""
    ids: dict[str, str] = {}
    for name in names:
        id = "-".join(["data", *re.findall(r"[A-Za-z0-9]+", name)])
        while id in ids.values():
            id += "_"
        ids[name] = id
    return ids


def _build_dataset_view(
    results: BenchmarkResult, dataset: DatasetResult, id: str, styles: Mapping[str, SeriesStyle]
) -> _DatasetView:
    ranking = rank_methods(results, dataset, by=results.rank_by, reference=results.reference)
    metrics = get_scored_metrics(results, dataset)
    defined_metrics = _select_table_metrics(results, dataset, ranking.metric)
    # An overall score with one component has the same values as that component.
    components = get_weighted_metrics(results, dataset)
    is_overall = ranking.metric is not None and ranking.metric.id == OVERALL
    redundant = [ranking.metric, *(components if len(components) == 1 and is_overall else [])]
    other_metrics = [each for each in defined_metrics if each not in redundant]
    has_ranks = ranking.is_meaningful and len(ranking.get_group("ranked")) > 1
    full_table = build_full_table(results, dataset, ranking)
    ranking_table = build_ranking_table(full_table, ranking, other_metrics, with_ranks=has_ranks)
    has_ties = ranking_table is not None and "whisker" in ranking_table.columns
    checks = split_by_section(full_table, (each for each in metrics if each.limit is not None))
    charts: dict[str, list[Chart]] = {}
    sections = {figure.plot.id: figure.section for figure in FIGURES}
    for figure_id, chart in build_dataset_charts(results, dataset, styles).items():
        charts.setdefault(sections[figure_id], []).append(chart)
    return _DatasetView(
        dataset=dataset,
        id=id,
        ranking=ranking,
        leader_sentence=describe_leader(ranking),
        has_ranks=has_ranks,
        has_intervals=any(each.interval for each in ranking.method_ranks),
        has_unshaded_spreads=get_track_of_kind(dataset.kind).has_design
        and any(each.unit == "spread" for each in other_metrics),
        metric_ids=[each.id for each in metrics],
        ranking_table=ranking_table,
        defined_metrics=defined_metrics,
        tie_table=build_tie_table(dataset, ranking) if has_ties else None,
        validity_tables=[table for tables in checks.values() for table in tables],
        score_tables=split_by_section(full_table, (each for each in metrics if each.limit is None)),
        published_tables=build_published_tables(results, dataset),
        run_time_table=build_run_time_table(dataset),
        charts=charts,
        comparison_section=build_comparison_section(results, dataset, ranking, styles, id),
        failures=describe_unscored(dataset, "failed"),
        notes=[
            *describe_exclusions(dataset, ranking),
            *describe_unscored(dataset, "skipped"),
            *_join_notes_by_caveat(collect_notes(dataset)),
            *describe_zero_spreads(dataset.get_assessments().values(), other_metrics),
        ],
        omitted_metrics=_group_omitted_metrics(dataset),
    )


def _select_table_metrics(
    results: BenchmarkResult, dataset: DatasetResult, ranking_metric: Metric | None
) -> list[Metric]:
    """Return the metrics of the ranking's table, other than the overall score."""
    components = (
        [] if results.has_original_overall_score else get_weighted_metrics(results, dataset)
    )
    metrics = dict.fromkeys([ranking_metric, *components, *get_headline_metrics(results, dataset)])
    return [each for each in metrics if each and each.id != OVERALL][:_MAX_HEADLINE_COUNT]


def _join_notes_by_caveat(notes: list[Diagnostic]) -> list[str]:
    """Format ``notes``. Those with the same caveat form one text, which ends in that caveat."""
    groups: dict[str | Diagnostic, list[Diagnostic]] = {}
    for note in notes:
        groups.setdefault(note.caveat or note, []).append(note)
    return [
        ensure_full_stop(
            " ".join(map(format_diagnostic, [*(replace(note, caveat="") for note in others), last]))
        )
        for *others, last in groups.values()
    ]


def _group_omitted_metrics(dataset: DatasetResult) -> list[tuple[str, list[str], list[str]]]:
    """Return each reason with its metric ids, and with its methods unless it holds for all."""
    scored = dataset.get_assessments()
    methods: dict[tuple[str, str], list[str]] = {}
    for name, assessment in scored.items():
        for id, reason in assessment.omitted_metrics.items():
            methods.setdefault((format_diagnostic(reason), id), []).append(name)
    cases = sorted(methods, key=lambda case: (-len(methods[case]), methods[case], case[0]))
    return [
        (reason, [id for _, id in group], names if len(names) < len(scored) else [])
        for (reason, names), group in groupby(cases, key=lambda case: (case[0], methods[case]))
    ]
