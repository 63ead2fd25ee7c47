"""The DataFrame that ``run`` returns, and the complete results that it refers to."""

import math
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.results import BenchmarkResult
from affybench.render.tables.frames import DIFFERENCE_COLUMNS
from affybench.results.ranking import compare_scores, compute_score_interval, has_score

_KEY_COLUMNS = ["dataset", "method", "metric"]
_VALUE_COLUMNS = ["value", "low", "high"]

FRAME_WITHOUT_RESULTS = DiagnosticType(
    "frame_without_results",
    Severity.ERROR,
    "this DataFrame was not returned by run() or score(), so it lacks the resamples and curves.",
    "Pass the DataFrame of each run, or its results directory.",
)
FRAME_MODIFIED = DiagnosticType(
    "frame_modified",
    Severity.ERROR,
    "this DataFrame has been filtered or edited since run() returned it, and those changes would "
    "be ignored.",
    "Pass the DataFrame of each run unchanged, and select with options such as {@methods}.",
)


@dataclass(frozen=True, eq=False)
class FrameSource:
    """The results that a ``ScoreFrame`` was created from, and its original content."""

    results: BenchmarkResult
    table: pd.DataFrame


class ScoreFrame(pd.DataFrame):
    """A DataFrame of scores with a reference to the complete results.

    pandas passes the attributes in ``_metadata`` to derived frames by reference and pickles them,
    but does not write them to files.
    """

    _metadata = ["_source"]  # noqa: RUF012
    _source: FrameSource | None = None

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> Self:
        """Also keep the source in ``concat`` and ``merge``, which do not pass on ``_metadata``."""
        super().__finalize__(other, method, **options)  # type: ignore[misc]
        if method in ("concat", "merge"):
            sources = (each._source for each in other.input_objs if isinstance(each, ScoreFrame))
            self._source = next(sources, None)
        return self


def create_score_table(results: BenchmarkResult) -> pd.DataFrame:
    """Return the rows of ``scores.csv``."""
    rows = [
        (
            dataset.name,
            method,
            id,
            assessment.scores[id],
            *(compute_score_interval(assessment, id) or ()),
        )
        for dataset in results.datasets
        for method, assessment in dataset.get_assessments().items()
        for id in results.metrics
        if id in assessment.scores
    ]
    columns = _KEY_COLUMNS + _VALUE_COLUMNS
    table = pd.DataFrame([dict(zip(columns, row, strict=False)) for row in rows], columns=columns)
    table = table.astype(dict.fromkeys(_VALUE_COLUMNS, float))
    simulated = [dataset.name for dataset in results.datasets if dataset.simulated]
    table["simulated"] = table["dataset"].isin(simulated)
    return table


def create_score_frame(results: BenchmarkResult) -> pd.DataFrame:
    """Create the ``ScoreFrame`` of ``results``, with the differences from their reference."""
    table = create_score_table(results)
    if results.reference is not None:
        table[DIFFERENCE_COLUMNS] = _compute_differences(results, table, results.reference)
    frame = ScoreFrame(table, copy=True)
    frame._source = FrameSource(results, table)
    frame.attrs["notes"] = {
        dataset.name: list(map(str, dataset.notes)) for dataset in results.datasets
    }
    return frame


def _compute_differences(
    results: BenchmarkResult, table: pd.DataFrame, reference: str
) -> pd.DataFrame:
    scored = {dataset.name: dataset.get_assessments() for dataset in results.datasets}
    rows = []
    for dataset, method, id in table[_KEY_COLUMNS].itertuples(index=False):
        reference_assessment = scored[dataset].get(reference)
        if method != reference and reference_assessment and has_score(reference_assessment, id):
            difference = compare_scores(
                scored[dataset][method], reference_assessment, results.metrics[id]
            )
            low, high = difference.interval or (math.nan, math.nan)
            rows.append((difference.value, low, high, difference.verdict))
        else:
            rows.append((math.nan, math.nan, math.nan, None))
    return pd.DataFrame(rows, columns=DIFFERENCE_COLUMNS)


def get_frame_results(frame: pd.DataFrame) -> BenchmarkResult:
    """Return the results of a frame from ``run``, which may be sorted or have more columns."""
    source = frame._source if isinstance(frame, ScoreFrame) else None
    if source is None:
        raise InputError(FRAME_WITHOUT_RESULTS())
    columns = list(source.table.columns)

    def sort_rows(table: pd.DataFrame) -> pd.DataFrame:
        content = pd.DataFrame(table[columns]).astype(dict.fromkeys(_KEY_COLUMNS, str))
        return content.reset_index(drop=True).sort_values(_KEY_COLUMNS, ignore_index=True)

    if not set(columns) <= set(frame.columns) or not sort_rows(frame).equals(
        sort_rows(source.table)
    ):
        raise InputError(FRAME_MODIFIED())
    return source.results
