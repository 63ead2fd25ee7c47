"""``check``: compare results with a baseline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_tuple
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.options.declaration import Option
from affybench.options.results import RESULTS, CheckOptions, RankingOptions
from affybench.options.types import Names, PathLike, ResultSource, ResultSources
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OUTPUT_IS_INPUT, OutputDirectory, OutputFile
from affybench.runtime.paths import to_absolute_path
lazy from affybench.api.result_loading import flatten_sources, list_stored_files, load_results
lazy from affybench.model.results import BenchmarkResult
lazy from affybench.render.text.regression_report import format_regression_markdown
lazy from affybench.results.baseline import (
    collect_scores,
    format_baseline,
    parse_tolerances,
    read_baseline,
)
lazy from affybench.results.baseline_update import create_empty_baseline, update_baseline
lazy from affybench.results.gate import RegressionReport, ScoreChange, compare_with_baseline
lazy from affybench.results.storage import GATE_SUMMARY_FILE_NAME, is_gate_summary

TOLERANCES_WITH_UPDATE = DiagnosticType(
    "check_tolerances_with_update",
    Severity.ERROR,
    "{@tolerances} applies to one check, and {@update} does not store it.",
    "Put it in the [tolerances] table of {path}.",
)
TOLERANCES_WITH_EXACT = DiagnosticType(
    "check_tolerances_with_exact",
    Severity.ERROR,
    "{@exact} allows no change, so it cannot be combined with {@tolerances}.",
)
PRUNE_WITHOUT_UPDATE = DiagnosticType(
    "check_prune_without_update", Severity.ERROR, "{@prune} requires {@update}."
)
SUMMARY_CONFLICT = DiagnosticType(
    "check_summary_conflict",
    Severity.ERROR,
    "the summary would overwrite {path}.",
    "Pass another file as {@summary}.",
)
METRICS_REDEFINED = DiagnosticType(
    "check_metrics_redefined",
    Severity.WARNING,
    "{path} follows other definitions of {metrics:list}, so they were not checked.",
    "Renew it with {@update}.",
)


@declare_verb(CheckOptions, results=RESULTS, baseline=Option("The baseline, a TOML file.", "FILE"))
def check(
    results: ResultSources,
    baseline: PathLike,
    *,
    update: bool = False,
    prune: bool = False,
    exact: bool = False,
    datasets: Names | None = None,
    metrics: Names | None = None,
    tolerances: Mapping[str, float | str] | None = None,
    summary: PathLike | None = None,
) -> pd.DataFrame:
    """Compare results with a baseline, to detect regressions.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row for each change beyond tolerance, and for whatever is new, missing or redefined. The
        gate fails if the column ``fails`` is ever true.

    Examples
    --------
    >>> scores = affybench.run("sim-dense", "rma", quick=True)
    >>> _ = affybench.check(scores, "baseline.toml", update=True)
    >>> bool(affybench.check(scores, "baseline.toml", metrics="overall")["fails"].any())
    False
    """
    options = CheckOptions(
        update=update,
        prune=prune,
        exact=exact,
        datasets=to_tuple(datasets),
        metrics=to_tuple(metrics),
        tolerances=tolerances or {},
        summary=summary,
    )
    report = check_regressions(results, baseline, options)
    warn_if_redefined(report, baseline)
    rows = [asdict(each) | {"fails": report.is_failure(each)} for each in report.changes]
    columns = [*(field.name for field in fields(ScoreChange)), "fails"]
    return pd.DataFrame(rows, columns=columns).astype({"fails": bool})


def check_regressions(
    results: ResultSources, baseline: PathLike, options: CheckOptions
) -> RegressionReport:
    """Run ``check``, and return its report. After an update, that covers the recorded scores."""
    path = Path(baseline).expanduser()
    if options.tolerances and options.update:
        raise InputError(TOLERANCES_WITH_UPDATE(path=path))
    if options.tolerances and options.exact:
        raise InputError(TOLERANCES_WITH_EXACT())
    if options.prune and not options.update:
        raise InputError(PRUNE_WITHOUT_UPDATE())
    tolerances = parse_tolerances(options.tolerances, format_option("tolerances"))
    sources = flatten_sources([results])
    loaded = load_results(sources, RankingOptions(reference="", rank_by=""))
    write_summary = _create_summary_writer(sources, path, options.summary)
    if options.update:
        report = _record_results(loaded, path, options)
    else:
        report = compare_with_baseline(
            loaded,
            read_baseline(path),
            exact=options.exact,
            datasets=options.datasets,
            metrics=options.metrics,
            tolerances=tolerances,
        )
    write_summary(format_regression_markdown(report))
    return report


def warn_if_redefined(report: RegressionReport, baseline: PathLike) -> None:
    if ids := [each.metric for each in report.changes if each.change == "redefined"]:
        emit_diagnostic(METRICS_REDEFINED(path=baseline, metrics=ids))


def _record_results(
    results: BenchmarkResult, path: Path, options: CheckOptions
) -> RegressionReport:
    output = OutputFile.validate(path, "baseline")
    # Reading the existing file ensures that only a baseline is overwritten.
    has_content = path.exists() and path.stat().st_size > 0
    previous = read_baseline(path) if has_content else create_empty_baseline(path)
    updated = update_baseline(
        previous,
        results,
        datasets=options.datasets,
        gated_metrics=options.metrics,
        prune=options.prune,
    )
    recorded = updated.scores.keys() & collect_scores(results.datasets)
    report = compare_with_baseline(
        results,
        replace(updated, scores={key: updated.scores[key] for key in recorded}),
        exact=options.exact,
        datasets=options.datasets,
    )
    output.write_text(format_baseline(updated))
    return replace(report, recorded_count=len(updated.scores))


def _create_summary_writer(
    sources: Sequence[ResultSource], baseline: Path, summary: PathLike | None
) -> Callable[[str], None]:
    """Validate where the Markdown report goes, and return the function that writes it there."""
    if summary:
        if to_absolute_path(summary).resolve() == baseline.resolve():
            raise InputError(OUTPUT_IS_INPUT(option="summary", path=summary))
        return OutputFile.validate(summary, "summary", inputs=list_stored_files(sources)).write_text
    if len(sources) > 1 or isinstance(sources[0], pd.DataFrame):
        return lambda text: None
    path = to_absolute_path(sources[0]) / GATE_SUMMARY_FILE_NAME
    # A symbolic link there is replaced, so its target is not overwritten.
    is_foreign = path.exists() and not is_gate_summary(path)
    if not path.is_symlink() and (is_foreign or path.resolve() == baseline.resolve()):
        raise InputError(SUMMARY_CONFLICT(path=path))
    return partial(OutputDirectory(path.parent).write_text, GATE_SUMMARY_FILE_NAME)
