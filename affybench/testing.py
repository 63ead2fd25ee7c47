"""The gate as an assertion, for other projects' pytest suites."""

import os
from collections.abc import Mapping
from pathlib import Path

from affybench.api.verbs.check import check_regressions, warn_if_redefined
from affybench.model.arguments import to_tuple
from affybench.options.results import CheckOptions
from affybench.options.types import Names, ResultSources
from affybench.render.text.regression_report import format_regression_text


def assert_no_regression(
    results: ResultSources,
    baseline: str | Path,
    *,
    exact: bool = False,
    datasets: Names | None = None,
    metrics: Names | None = None,
    tolerances: Mapping[str, float | str] | None = None,
) -> None:
    """Raise ``AssertionError`` with the report if ``affybench check`` would exit with status 1.

    The parameters are those of ``affybench.check``. With ``AFFYBENCH_UPDATE=1`` in the environment,
    record the results in the baseline instead. ``AFFYBENCH_UPDATE=prune`` also removes the scores
    of ``datasets`` that the results lack.
    """
    __tracebackhide__ = True
    mode = os.environ.get("AFFYBENCH_UPDATE")
    update = mode in ("1", "prune")
    options = CheckOptions(
        update=update,
        prune=mode == "prune",
        exact=exact,
        datasets=to_tuple(datasets),
        metrics=() if update else to_tuple(metrics),
        tolerances={} if update else tolerances or {},
    )
    report = check_regressions(results, baseline, options)
    if not report.passed:
        raise AssertionError(f"Against {baseline}:\n{format_regression_text(report)}")
    warn_if_redefined(report, baseline)
