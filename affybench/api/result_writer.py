"""Turn finished results into a results directory and a DataFrame."""

from collections.abc import Iterable, Mapping

import pandas as pd

from affybench.api.score_frame import create_score_frame
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodWarning
from affybench.model.name_matching import escape_formula
from affybench.model.results import BenchmarkResult
from affybench.options.types import PathLike
from affybench.results.storage import (
    REPORT_FILE_NAME,
    SCORES_FILE_NAME,
    VERDICT_FILE_NAME,
    save_results,
    validate_results_directory,
)
from affybench.runtime.config import track_progress
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputDirectory
lazy from affybench.render.pages.report import render_report
lazy from affybench.render.tables.frames import (
    DIFFERENCE_COLUMNS,
    VERDICT_CSV_COLUMNS,
    create_verdict_frame,
)
lazy from affybench.render.text.methods import (
    METHODS_FILE_NAMES,
    find_unknown_citations,
    format_methods_files,
)

UNKNOWN_CITATION = DiagnosticType(
    "unknown_citation",
    Severity.WARNING,
    '"{citation}" is not cited, because it is no known key.',
    "Give it as a whole BibTeX entry.",
)
METHOD_NOT_SCORED = DiagnosticType(
    "method_not_scored", Severity.WARNING, "{method} {status} on {dataset}: {reason}"
)


def validate_output(
    out: PathLike | None, extra_names: Iterable[str] = ()
) -> OutputDirectory | None:
    """Check before any work that results, and the files ``extra_names``, can go to ``out``."""
    if out is None:
        return None
    names = (SCORES_FILE_NAME, VERDICT_FILE_NAME, REPORT_FILE_NAME, *METHODS_FILE_NAMES)
    return validate_results_directory(out, (*names, *extra_names))


def write_results(
    results: BenchmarkResult,
    output: OutputDirectory | None,
    extra_texts: Mapping[str, str] = frozendict(),
) -> pd.DataFrame:
    """Return the scores. Write the results, the report and ``extra_texts`` to any ``output``."""
    scores = create_score_frame(results)
    if output:
        for citation in find_unknown_citations(results):
            emit_diagnostic(UNKNOWN_CITATION(citation=citation))
        with track_progress("Drawing the report"):
            texts = {
                SCORES_FILE_NAME: format_csv(
                    scores.drop(columns=DIFFERENCE_COLUMNS, errors="ignore")
                ),
                VERDICT_FILE_NAME: format_csv(create_verdict_frame(results)[VERDICT_CSV_COLUMNS]),
                REPORT_FILE_NAME: render_report(results),
                **format_methods_files(results),
                **extra_texts,
            }
            save_results(results, output.path, texts)
    for dataset in results.datasets:
        for method, entry in dataset.entries.items():
            if entry.status != "scored":
                diagnostic = METHOD_NOT_SCORED(
                    method=method, status=entry.status, dataset=dataset.name, reason=entry.reason
                )
                emit_diagnostic(diagnostic, MethodWarning)
    return scores


def format_csv(table: pd.DataFrame) -> str:
    """Return ``table`` without its index, with no text that a spreadsheet would evaluate."""
    escaped = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
    return escaped.to_csv(index=False, lineterminator="\n")
