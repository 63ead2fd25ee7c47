"""Validate the options of ``affybench.table``, and select the tables that they request."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, validate_names
from affybench.model.results import BenchmarkResult, DatasetResult
from affybench.options.results import SelectionOptions, TableOptions
from affybench.render.formatting import group_names_by_text, join_names, prefix_datasets
from affybench.render.tables.frames import create_cell_frame
from affybench.render.tables.model import ROW_KINDS, Cell, Column, Row, Table
from affybench.render.tables.scores import (
    ScoreTableLayout,
    build_score_table,
    list_available_metrics,
    load_presets,
)
from affybench.render.tables.verdict import build_verdict_tables
from affybench.results.ranking import validate_ranking_options
from affybench.results.verdict import propagate_exclusions
from affybench.runtime.diagnostics import emit_diagnostic

PRESET_WITH_METRICS = DiagnosticType(
    "preset_with_metrics",
    Severity.ERROR,
    "the preset {preset} selects its own metrics.",
    "Omit {@metrics} or {@preset}.",
)
PRESET_KIND_MISMATCH = DiagnosticType(
    "preset_kind_mismatch",
    Severity.ERROR,
    "the preset {preset} needs a {kind} data set, and {kinds:list}.",
    "Choose another.",
)
NO_SCORES = DiagnosticType(
    "no_scores_selected",
    Severity.ERROR,
    "these results have no score for those methods and metrics.",
)
DUPLICATE_LABEL = DiagnosticType(
    "duplicate_table_label",
    Severity.ERROR,
    'two rows or columns would be labelled "{label}".',
    "Rename one with {@names}.",
)
PUBLISHED_ELSEWHERE = DiagnosticType(
    "published_elsewhere",
    Severity.ERROR,
    "{method} was not run here, and its published scores are for {datasets:list}.",
    "To see them, use {@published_only} without a results directory.",
)
NO_PUBLISHED_SCORES = DiagnosticType(
    "no_published_scores",
    Severity.WARNING,
    "No scores have been published for these data.",
    "Without a results directory, {@published_only} shows those for the real Latin squares and "
    "the dilution series.",
)
METRICS_MISSING = DiagnosticType(
    "table_metrics_missing", Severity.WARNING, "{dataset} has no scores for {metrics:list}."
)


def list_renamable_names(results: BenchmarkResult) -> list[str]:
    """Return the methods, published methods and metrics that can be given a display name."""
    return [*results.methods, *_list_published_methods(results), *results.metrics]


def select_tables(
    results: BenchmarkResult,
    options: TableOptions,
    selection: SelectionOptions,
    published: BenchmarkResult | None,
) -> tuple[list[Table], pd.DataFrame]:
    """Return the tables to format, and the DataFrame of their cells.

    ``published`` is None, or the built-in data sets with published scores, to show such scores
    next to the computed ones. ``results`` supplies the reference method and the ranking metric.
    """
    if published:
        results = _prepare_published(
            results, selection.methods, published, published_only=options.published_only
        )
    validate_ranking_options(results, results.rank_by, results.reference)
    presets = load_presets()["presets"]
    validate_names("preset", filter(None, [options.preset]), presets)
    preset = presets.get(options.preset, {})
    metrics = validate_names("metric", options.metrics, [*results.metrics, "all"])
    if preset and metrics:
        raise InputError(PRESET_WITH_METRICS(preset=options.preset))
    known_methods = [*results.methods, *(_list_published_methods(results) if published else ())]
    layout = ScoreTableLayout(
        methods=validate_names("method", selection.methods, known_methods),
        metrics=metrics or list(preset.get("metrics", ())),
        names={**preset.get("metrics", {}), **selection.names},
        digits=options.digits,
        ideal=options.ideal,
        intervals=options.intervals,
        published=published is not None,
        reference=results.reference,
        rank_by=results.rank_by,
        preset_source=preset.get("source", ""),
    )
    # Metrics, a ranking metric and published scores each replace the verdict.
    has_verdict = not (layout.metrics or layout.rank_by or layout.published)
    is_combined = options.one_table and not has_verdict
    if is_combined:
        # A method has one row, so it must be of the same kind on every data set.
        results = propagate_exclusions(results)
        if layout.rank_by and not layout.metrics:
            layout = replace(layout, metrics=[layout.rank_by])
    datasets = _select_datasets(results, selection.datasets, options.preset, preset.get("kind"))
    brief = options.format == "latex"
    if options.one_table and has_verdict:
        tables = sources = build_verdict_tables(results, datasets, layout, brief=brief)
    else:
        tables = sources = _build_score_tables(results, datasets, layout)
        if len(sources) > 1 and is_combined:
            tables = [_combine_tables(sources)]
        elif len(sources) > 1 and has_verdict and options.format != "csv":
            tables = build_verdict_tables(results, datasets, layout, brief=brief) + sources
    if not tables:
        raise InputError(NO_SCORES())
    for table in tables:
        _reject_duplicates(column.heading for column in table.columns.values())
        _reject_duplicates(row.label for row in table.rows)
    return tables, create_cell_frame(sources)


def _list_published_methods(results: BenchmarkResult) -> list[str]:
    return [name for dataset in results.datasets for name in dataset.published]


def _prepare_published(
    results: BenchmarkResult,
    methods: Sequence[str],
    built_in: BenchmarkResult,
    *,
    published_only: bool,
) -> BenchmarkResult:
    """Check that ``results`` has published scores. Drop the computed ones if ``published_only``."""
    if not _list_published_methods(results):
        emit_diagnostic(NO_PUBLISHED_SCORES())
    if published_only:
        datasets = [replace(dataset, entries={}, notes=[]) for dataset in results.datasets]
        results = replace(results, datasets=datasets, methods={}, reference=None, rank_by=None)
    for method in methods:
        elsewhere = [each.name for each in built_in.datasets if method in each.published]
        if elsewhere and method not in [*results.methods, *_list_published_methods(results)]:
            raise InputError(PUBLISHED_ELSEWHERE(method=method, datasets=elsewhere))
    return results


def _select_datasets(
    results: BenchmarkResult, names: Sequence[str], preset: str | None, kind: str | None
) -> list[DatasetResult]:
    """Return the data sets ``names``, by default all, that are of the ``kind`` of ``preset``."""
    by_name = {dataset.name: dataset for dataset in results.datasets}
    named = [by_name[name] for name in validate_names("data set", names or by_name, by_name)]
    selected = [dataset for dataset in named if kind in (None, dataset.kind)]
    if not selected:
        kinds = [f"{dataset.name} is {dataset.kind}" for dataset in named]
        raise InputError(PRESET_KIND_MISMATCH(preset=preset, kind=kind, kinds=kinds))
    return selected


def _build_score_tables(
    results: BenchmarkResult, datasets: list[DatasetResult], options: ScoreTableLayout
) -> list[Table]:
    """Return a table for each of ``datasets`` that has a selected score."""
    tables = []
    for dataset in datasets:
        available = list_available_metrics(results, dataset, options)
        if not available:
            continue
        requested = available if "all" in options.metrics else options.metrics
        if missing := [id for id in requested if id not in available]:
            emit_diagnostic(METRICS_MISSING(dataset=dataset.name, metrics=missing))
        metrics = [id for id in requested if id in available]
        if metrics or not requested:
            tables.append(build_score_table(results, dataset, replace(options, metrics=metrics)))
    return [table for table in tables if any(row.kind != "ideal" for row in table.rows)]


def _reject_duplicates(labels: Iterable[str]) -> None:
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(DUPLICATE_LABEL(label=label))


def _combine_tables(tables: Sequence[Table]) -> Table:
    """Join the columns of ``tables``, matching rows by kind and method."""
    headings = (column.heading for table in tables for column in table.columns.values())
    metrics = list(dict.fromkeys(headings))
    columns = {
        f"{table.name} {id}": Column(
            table.name if len(metrics) == 1 else f"{table.name}: {column.heading}"
        )
        for table in tables
        for id, column in table.columns.items()
    }
    rows: dict[tuple[str, str], Row] = {}
    for table in tables:
        for row in table.rows:
            key = row.kind, row.method
            previous = rows[key].cells if key in rows else dict.fromkeys(columns, Cell())
            cells = {f"{table.name} {id}": cell for id, cell in row.cells.items()}
            rows[key] = replace(row, cells={**previous, **cells})
    simulated = [table.name for table in tables if table.is_simulated]
    count = f"{len(tables)} {'simulated ' * (len(simulated) == len(tables))}data sets"
    caption = f"{metrics[0] if len(metrics) == 1 else 'Scores'} on {count}."
    if 0 < len(simulated) < len(tables):
        caption += f" Simulated: {join_names(simulated)}."
    remarks = group_names_by_text((table.name, note) for table in tables for note in table.remarks)
    return Table(
        "Method",
        columns,
        sorted(rows.values(), key=lambda row: ROW_KINDS.index(row.kind)),
        name="across",
        is_simulated=bool(simulated),
        caption=caption,
        legend=list(dict.fromkeys(note for table in tables for note in table.legend)),
        remarks=[prefix_datasets(note, names, len(tables)) for note, names in remarks.items()],
        has_dataset_columns=True,
    )
