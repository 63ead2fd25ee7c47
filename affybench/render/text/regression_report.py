"""Format the gate's ``RegressionReport`` as plain text and as Markdown."""

from collections import Counter

from affybench.model.diagnostics import format_count, format_name_list
from affybench.model.interface import format_option
from affybench.model.results import OVERALL
from affybench.render.escaping import replace_control_characters
from affybench.render.tables.formats import format_text_table
from affybench.render.tables.model import Cell, Column, Row, Table, create_number_cell
from affybench.render.templates import render_template
from affybench.results.gate import RegressionReport, ScoreChange

_COLUMNS = {
    "dataset": Column("Data set", is_text=True),
    "method": Column("Method", is_text=True),
    "metric": Column("Metric", is_text=True),
    "baseline": Column("Baseline"),
    "value": Column("Now"),
    "difference": Column("Move"),
    "detail": Column("Tolerance or cause", is_text=True),
}
_NAME_LIMIT = 30


def format_regression_text(report: RegressionReport) -> str:
    """Return the conclusion, the scope of the check, and a table of the changes."""
    lines = [_format_conclusion(report), *_format_summary(report)]
    if (table := _build_table(report)).rows:
        lines += ["", *format_text_table(table)]
    return "\n".join(map(replace_control_characters, lines))


def format_regression_markdown(report: RegressionReport) -> str:
    return render_template(
        "check.md.j2",
        conclusion=_format_conclusion(report),
        summary=_format_summary(report),
        table=_build_table(report),
    )


def format_checked_scope(report: RegressionReport) -> str:
    """Return a noun phrase for the scores that were compared, with their data sets and metrics."""
    count = f"{len(report.checked):,} of the baseline's {report.recorded_count:,} scores"
    if not report.checked:
        return count
    datasets, methods, metrics = (
        list(dict.fromkeys(names)) for names in zip(*report.checked, strict=True)
    )
    labels = [
        f"{name} (simulated)" if name in report.simulated_datasets else name for name in datasets
    ]
    return (
        f"{count}. Data sets: {format_name_list(labels, _NAME_LIMIT)}. "
        f"Methods: {format_name_list(methods)}. Metrics: {format_name_list(metrics)}"
    )


def _format_conclusion(report: RegressionReport) -> str:
    """State the result for the overall score and its parts before that for the other metrics."""
    noun = "change" if report.exact else "regression"
    if report.passed:
        return f"Passed: no {noun} in the scores that were checked."
    failures = list(filter(report.is_failure, report.changes))
    moved = Counter(each.metric for each in failures if each.change in ("worse", "better"))
    overall_count = moved[OVERALL]
    part_count = sum(moved[id] for id in report.overall_components)
    other_count = moved.total() - overall_count - part_count
    missing_count = len(failures) - moved.total()
    clauses = []
    if missing_count:
        clauses.append(f"{format_count(missing_count, 'result')} missing, failed or not a number")
    if any(key.metric == OVERALL for key in report.checked):
        count = format_count(overall_count, noun) if overall_count else f"no {noun}"
        clauses.append(f"{count} in the overall score")
    if part_count:
        clauses.append(f"{format_count(part_count, noun)} in the overall score's parts")
    if other_count:
        state = "changed" if report.exact else "worse beyond tolerance"
        clauses.append(f"{format_count(other_count, 'secondary score')} {state}")
    return f"Failed: {'; '.join(clauses)}."


def _format_summary(report: RegressionReport) -> list[str]:
    sentences = []
    if overall_count := sum(key.metric == OVERALL for key in report.checked):
        kinds = Counter(each.change for each in report.changes if each.metric == OVERALL)
        sentences.append(
            f"Overall score: {kinds['better']} better and {kinds['worse']} worse, "
            f"of {overall_count} checked."
        )
    sentences.append(f"Checked {format_checked_scope(report)}.")
    if report.unchecked_datasets:
        names = format_name_list(report.unchecked_datasets, _NAME_LIMIT)
        sentences.append(f"Data sets not checked: {names}.")
    update = format_option("update", value=True)
    # The new metrics of a release are named once, and not for every method and data set.
    reasons = {"redefined": "whose definition has changed", "new": "which the baseline lacks"}
    for kind, reason in reasons.items():
        ids = [each.metric for each in report.changes if each.change == kind and each.metric]
        if ids:
            names = format_name_list(dict.fromkeys(ids), _NAME_LIMIT)
            sentences.append(f"Not checked until you use {update}: {names}, {reason}.")
    if any(each.change == "vanished" and not each.method for each in report.changes):
        sentences.append(f"To check only some data sets, use {format_option('datasets')}.")
    if report.passed and _build_table(report).rows:
        sentences.append(f"Use {update} to record what is better or new.")
    return sentences


def _build_table(report: RegressionReport) -> Table:
    rows = [
        _build_row(report, change)
        for change in report.changes
        if not (change.metric and change.change in ("new", "redefined"))
    ]
    return Table("Change", _COLUMNS, rows)


def _build_row(report: RegressionReport, change: ScoreChange) -> Row:
    cells = {
        "dataset": Cell(change.dataset),
        "method": Cell(change.method),
        "metric": Cell(change.metric),
        "baseline": create_number_cell(change.baseline, ".6g"),
        "value": create_number_cell(change.value, ".6g"),
        "difference": create_number_cell(change.value - change.baseline, "+.3g"),
        "detail": Cell(change.detail),
    }
    label = change.change.upper() if report.is_failure(change) else change.change
    return Row(label, {id: cell for id, cell in cells.items() if cell.text})
