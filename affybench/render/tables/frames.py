"""The DataFrames that ``table`` and ``verdict`` return. Their column names are released."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from affybench.model.results import BenchmarkResult
from affybench.render.tables.model import Table
from affybench.render.verdict_text import (
    describe_limitations,
    format_exclusion_reasons,
    format_missing_reasons,
    format_verdict_sentences,
    format_verdict_title,
)
from affybench.results.ranking import validate_ranking_options
from affybench.results.verdict import ACCURACY, DETECTION, Verdict, compute_verdicts

VERDICT_CSV_COLUMNS = ["data", "method", "score", "low", "high", "rank", "apart"]
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high", "comparison"]
_DETAIL_COLUMNS = ["tied_with", DETECTION, ACCURACY, "shortfall", "shortfall_on", "leads"]
_NO_INTERVAL = (math.nan, math.nan)


def create_cell_frame(tables: Sequence[Table]) -> pd.DataFrame:
    """Return a row for each cell of ``tables`` that has a value, unrounded."""
    return pd.DataFrame(
        {
            "dataset": table.name,
            "simulated": table.is_simulated,
            "method": row.method,
            "kind": row.kind,
            "metric": id,
            "value": cell.value,
            "low": (cell.interval or _NO_INTERVAL)[0],
            "high": (cell.interval or _NO_INTERVAL)[1],
            "best": cell.is_best,
        }
        for table in tables
        for row in table.rows
        for id, cell in row.cells.items()
        if cell.text
    )


def create_verdict_frame(results: BenchmarkResult) -> pd.DataFrame:
    """Return a row for each method in each verdict, with the verdicts' text in ``attrs``."""
    validate_ranking_options(results, None, results.reference)
    records: list[dict[str, Any]] = []
    paragraphs = []
    for verdict in compute_verdicts(results, results.reference):
        records += _create_records(results, verdict)
        sentences = format_verdict_sentences(results, verdict)
        paragraphs.append(f"{format_verdict_title(verdict)}. {' '.join(sentences)}")
    columns = VERDICT_CSV_COLUMNS + _DETAIL_COLUMNS + DIFFERENCE_COLUMNS * bool(results.reference)
    frame = pd.DataFrame(records, columns=columns).astype({"rank": "Int64"})
    frame.attrs["text"] = "\n".join([*paragraphs, " ".join(describe_limitations(results))]).strip()
    return frame


def _create_records(results: BenchmarkResult, verdict: Verdict) -> Iterator[dict[str, Any]]:
    ranks = {rank.method: rank for rank in verdict.ranking.method_ranks}
    attempted = [
        name for each in verdict.datasets + verdict.datasets_without_score for name in each.entries
    ]
    for name in dict.fromkeys([*ranks, *attempted]):
        reasons = format_exclusion_reasons(verdict, name) + format_missing_reasons(verdict, name)
        if results.methods[name].kind == "control":
            reasons.insert(0, "is a control")
        record: dict[str, Any] = {
            "data": verdict.data_origin,
            "method": name,
            "apart": "; ".join(reasons),
        }
        if rank := ranks.get(name):
            record |= verdict.averages[name].scores | {"score": rank.value}
            record["low"], record["high"] = rank.interval or _NO_INTERVAL
            if difference := rank.difference:
                values = (
                    difference.value,
                    *(difference.interval or _NO_INTERVAL),
                    difference.verdict,
                )
                record.update(zip(DIFFERENCE_COLUMNS, values, strict=True))
            if rank.group == "ranked" and not verdict.no_winner_reason:
                deficit = verdict.largest_deficits.get(name)
                record |= {
                    "rank": rank.rank,
                    "tied_with": ", ".join(rank.tied_with),
                    "shortfall": deficit.size if deficit else 0.0,
                    "shortfall_on": deficit.dataset if deficit else "",
                    "leads": verdict.lead_fractions.get(name, math.nan),
                }
        yield record
