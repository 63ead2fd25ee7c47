"""Recompute the tables of docs/claims.md, and rewrite them in place.

    python -m scripts.check_claims

The data sets are opened by name, so the first run downloads them. The text around the tables is
not updated, so check that it still agrees with them.
"""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import affybench
from affybench.model.results import DatasetResult
from affybench.results.storage import read_results_directories
from scripts.claims import hypotheses, reproduction
from scripts.claims.hypotheses import Evidence, build_claims_table
from scripts.claims.reproduction import LATIN_SQUARES, Rows

PAGE = Path(__file__).resolve().parent.parent / "docs" / "claims.md"
DILUTIONS = ("dilution-subset", "sim-dilution")
DILUTION_METHODS = ("gla", "rma", "mas5", "dchip-pm")
LATIN_SQUARE_METHODS = (
    *DILUTION_METHODS, "dchip", "lad-treatment", "flw1", "flw2", "flw-pm", "dfw", "farms", "gcrma",
    "plier", "plier16", "vsn", *reproduction.RECIPES.values(),
)  # fmt: skip


def run_methods(dataset_names: Iterable[str], methods: Iterable[str]) -> list[DatasetResult]:
    with tempfile.TemporaryDirectory() as scratch:
        output_directory = Path(scratch) / "results"
        affybench.run(list(dataset_names), list(methods), out=output_directory)
        return read_results_directories(output_directory).datasets


def compute_tables() -> dict[str, Rows]:
    """Return each table by the name of the comment that precedes it on the page."""
    results = run_methods(LATIN_SQUARES, LATIN_SQUARE_METHODS)
    scores = {
        result.name: {method: each.scores for method, each in result.get_assessments().items()}
        for result in results
    }
    hgu95a, hgu133a = latin_squares = list(map(Evidence, results))
    dilutions = list(map(Evidence, run_methods(DILUTIONS, DILUTION_METHODS)))
    return {
        "leaderboard-hgu95a": reproduction.build_leaderboard_table(scores, hgu95a.result.name),
        "leaderboard-hgu133a": reproduction.build_leaderboard_table(scores, hgu133a.result.name),
        "detection": reproduction.build_detection_table(scores),
        "zhou-rocke": reproduction.build_zhou_rocke_table(scores),
        "gla": build_claims_table(hypotheses.GLA_CLAIMS, latin_squares),
        "gla-dilution": build_claims_table(hypotheses.GLA_DILUTION_CLAIMS, dilutions),
        "ge": reproduction.build_ge_table(hgu133a.lad_table),
        "lad": build_claims_table(hypotheses.LAD_CLAIMS, latin_squares),
        "aout": reproduction.build_aout_table(scores),
        "flw": build_claims_table(hypotheses.FLW_CLAIMS, latin_squares),
        "lecture": reproduction.build_lecture_table(),
    }


def format_markdown(rows: Rows) -> str:
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    for name, rows in compute_tables().items():
        page, count = re.subn(rf"(?<=<!-- {name} -->\n)(\|.*\n)*", format_markdown(rows), page)
        if count != 1:
            raise SystemExit(f"{PAGE} must hold the line <!-- {name} --> once, not {count} times.")
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
