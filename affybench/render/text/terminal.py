"""The terminal summary of results: the verdict, and optionally a table for each data set."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from affybench.model.diagnostics import format_diagnostic, format_name_list
from affybench.model.interface import format_call, format_option
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult
from affybench.render.escaping import replace_control_characters
from affybench.render.formatting import (
    format_dataset_size,
    format_integer_ranges,
    format_rank_range,
    format_score,
    group_names_by_text,
    prefix_datasets,
)
from affybench.render.notes import (
    collect_notes,
    describe_exclusions,
    describe_unscored,
    describe_zero_spreads,
    is_user_method,
)
from affybench.render.tables.formats import fit_to_width, format_text_table
from affybench.render.tables.model import (
    Cell,
    Column,
    Row,
    Table,
    create_difference_cell,
    create_score_cell,
    get_row_kinds,
)
from affybench.render.tables.verdict import DATASET_PREFIX, describe_columns, summarise_verdicts
from affybench.render.verdict_text import describe_leader, describe_limitations
from affybench.results.ranking import Ranking, get_headline_metrics, rank_methods


def format_run_summary(results: BenchmarkResult, *, details: bool = False) -> str:
    """Return the verdict, wrapped to the terminal's width.

    Each data set's table follows with ``details``, or if ``results.rank_by`` orders it.
    """
    by, reference = results.rank_by, results.reference
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 80), 120)
    summaries = summarise_verdicts(results, reference)
    # The table of a single data set contains everything that the verdict's table would.
    has_one_dataset = len(results.datasets) == 1
    blocks = []
    column_ids: list[str] = []
    for summary in summaries:
        title = "[SIMULATED] " * summary.verdict.simulated + summary.title
        lines = _wrap_texts([title, " ".join(summary.sentences)], width, indent="")
        if summary.table and not has_one_dataset:
            for part in _fit_verdict_table(summary.table, width):
                column_ids += part.columns
                lines += ["", *format_text_table(part)]
            lines += _wrap_texts(summary.table.remarks, width)
        blocks.append(lines)
    unscored = [dataset for each in summaries for dataset in each.verdict.datasets_without_score]
    detailed = results.datasets if has_one_dataset or details or by else unscored
    rankings = [rank_methods(results, dataset, by=by, reference=reference) for dataset in detailed]
    blocks += [
        _format_dataset_block(results, dataset, ranking, width, details=details)
        for dataset, ranking in zip(detailed, rankings, strict=True)
    ]
    others = [dataset for dataset in results.datasets if dataset not in detailed]
    notes = [*_merge_notes(results, others), *_describe_flagged_arrays(results)]
    legend = [
        *describe_columns(results, results.datasets, column_ids),
        *_describe_ranking_columns(rankings),
        *describe_limitations(results),
    ]
    if others:
        legend.append(f"{format_option('details', value=True)} gives each data set's table.")
    blocks += [_wrap_texts(notes, width), _wrap_texts([" ".join(legend)], width, indent="")]
    return "\n\n".join(
        "\n".join(map(replace_control_characters, block)) for block in blocks if block
    )


def _wrap_texts(texts: Iterable[str], width: int, indent: str = "  ") -> list[str]:
    return [
        line
        for text in texts
        for line in textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
    ]


def _format_notes(
    results: BenchmarkResult, dataset: DatasetResult, *, details: bool = False
) -> list[str]:
    """Notes on built-in methods are the same in every run, so they need ``details``."""
    labels = {
        name: name
        for name in dataset.get_assessments()
        if details or is_user_method(results.methods[name])
    }
    return [
        *describe_unscored(dataset, "skipped"),
        *describe_unscored(dataset, "failed"),
        *map(format_diagnostic, collect_notes(dataset, labels)),
    ]


def _merge_notes(results: BenchmarkResult, datasets: list[DatasetResult]) -> list[str]:
    """Return each distinct note of ``datasets``, with the data sets that it applies to."""
    pairs = ((each.name, note) for each in datasets for note in _format_notes(results, each))
    return [
        prefix_datasets(note, names, len(results.datasets))
        for note, names in group_names_by_text(pairs).items()
    ]


def _describe_flagged_arrays(results: BenchmarkResult) -> Iterator[str]:
    for dataset in results.datasets:
        if dataset.flagged:
            # A published benchmark is always scored on all its arrays.
            remedy = "" if dataset.published else f", and {format_option('exclude')} removes one"
            yield (
                f"Doubtful arrays in {dataset.name}: {format_name_list(dataset.flagged)}. "
                f"{format_call('qc')} says why{remedy}."
            )


def _describe_ranking_columns(rankings: list[Ranking]) -> Iterator[str]:
    ranks = [each for ranking in rankings if ranking.is_meaningful for each in ranking.method_ranks]
    if any(each.interval for each in ranks):
        yield "Brackets, and the range of each rank, are 90% intervals."
    if any(each.tied_with for each in ranks):
        yield '"ties" lists the ranks that a method cannot be told from.'


def _format_dataset_block(
    results: BenchmarkResult, dataset: DatasetResult, ranking: Ranking, width: int, *, details: bool
) -> list[str]:
    """Return the lines of the heading, the table and the notes of ``dataset``."""
    prefix = "[SIMULATED] " if dataset.simulated else ""
    is_named = dataset.title.partition(":")[0] == dataset.name
    name = dataset.title if is_named else f"{dataset.name}: {dataset.title}"
    lines = _wrap_texts([f"{prefix}{name} ({format_dataset_size(dataset)})"], width)
    notes = describe_exclusions(dataset, ranking) + _format_notes(results, dataset, details=details)
    if ranking.metric:
        table = _build_dataset_table(results, dataset, ranking, width)
        lines += format_text_table(table, with_group_titles=True)
        metrics = [results.metrics[id] for id in table.columns if id in results.metrics]
        notes += describe_zero_spreads(dataset.get_assessments().values(), metrics)
        repeats_verdict = len(results.datasets) == 1 and ranking.metric.id == OVERALL
        if (leader := describe_leader(ranking)) and not repeats_verdict:
            notes.insert(0, f"On these {'simulated ' * dataset.simulated}data, {leader}")
    return lines + _wrap_texts(notes, width)


def _fit_verdict_table(table: Table, width: int) -> list[Table]:
    """Split ``table`` to fit ``width``. Omit the overall intervals if that gives fewer parts."""
    columns = {
        id: column
        if id.startswith(DATASET_PREFIX)
        else replace(column, heading=column.heading[0].lower() + column.heading[1:])
        for id, column in table.columns.items()
    }
    table = replace(table.add_footnote_marks(), label_heading="method", columns=columns)
    compact = replace(table, rows=list(map(_remove_overall_interval, table.rows)))
    return min(fit_to_width(table, width), fit_to_width(compact, width), key=len)


def _remove_overall_interval(row: Row) -> Row:
    cells = {
        id: replace(cell, interval_texts=()) if id == OVERALL else cell
        for id, cell in row.cells.items()
    }
    return replace(row, cells=cells)


def _build_dataset_table(
    results: BenchmarkResult, dataset: DatasetResult, ranking: Ranking, width: int
) -> Table:
    """Return the ranking on ``dataset``, with the headline metrics that fit in ``width``."""
    metric = ranking.metric
    assert metric
    others = [each for each in get_headline_metrics(results, dataset) if each != metric]
    cells = {
        name: {each.id: Cell(format_score(scored.scores.get(each.id), each)) for each in others}
        for name, scored in dataset.get_assessments().items()
    }
    for rank in ranking.method_ranks:
        row = cells[rank.method]
        row[metric.id] = create_score_cell(rank.value, metric, rank.interval)
        if ranking.is_meaningful and len(ranking.get_group(rank.group)) > 1:
            row["rank"] = Cell(str(rank.rank))
            row["range"] = Cell(format_rank_range(rank))
            ties = (each.rank for each in ranking.method_ranks if each.method in rank.tied_with)
            row["ties"] = Cell(format_integer_ranges(ties))
        if rank.difference:
            row["minus"] = create_difference_cell(rank.difference, metric)
    required = {
        "rank": Column("rank", precedes_label=True),
        "range": Column("range", precedes_label=True),
        metric.id: Column(metric.id),
        "ties": Column("ties", is_text=True),
        "minus": Column(f"minus {ranking.reference}"),
    }
    filled = {id for row in cells.values() for id, cell in row.items() if cell.text}
    columns = {id: column for id, column in required.items() if id in filled}
    columns |= {each.id: Column(each.id, is_optional=True) for each in others}
    rows = [Row(name, cells[name], kind, name) for name, kind in get_row_kinds(ranking).items()]
    return fit_to_width(Table("method", columns, rows), width, can_split=False)[0]
