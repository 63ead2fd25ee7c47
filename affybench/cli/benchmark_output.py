"""What ``run``, ``score`` and ``sweep`` print, and their exit status."""

import math
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from affybench.api.score_frame import get_frame_results
from affybench.api.verbs.sweep import WINNER
from affybench.cli.parser import ExitStatus
from affybench.model.errors import MethodWarning
from affybench.render.text.terminal import format_run_summary


def ignore_method_warnings() -> None:
    """Suppress the warnings of skipped and failed methods, which ``print_scores`` lists."""
    warnings.simplefilter("ignore", MethodWarning)


def print_scores(scores: pd.DataFrame, page: Path, *, details: bool) -> ExitStatus:
    """Print the verdict from ``scores``, since another run may have replaced the directory."""
    results = get_frame_results(scores)
    print(format_run_summary(results, details=details))
    print(f"\nReport: {shlex.quote(str(page))}")
    kinds = {dataset.kind for dataset in results.datasets}
    if all(dataset.simulated for dataset in results.datasets) and "spike-in" in kinds:
        print("For real arrays (a download, once), run: ", end="")
        print("affybench run --dataset hgu95a --dataset hgu133a")
    statuses = {entry.status for dataset in results.datasets for entry in dataset.entries.values()}
    if "failed" in statuses:
        return ExitStatus.FAILURE
    return ExitStatus.SUCCESS if "scored" in statuses else ExitStatus.BAD_INPUT


def print_sweep(tables: Mapping[str, pd.DataFrame], output_directory: Path) -> None:
    """Print the explained variance, the winner, and how it compares with each reference."""
    recipes, variances = tables["recipes"], tables["explained"]
    suffix = " (simulated)" if recipes["simulated"].any() else ""
    if len(variances.columns) > 1:
        print(f"Share of each metric's variance that each factor explains{suffix}:")
        print(
            variances.head(8).to_string(float_format="{:.0%}".format, index_names=False), end="\n\n"
        )
    print(f"Winner{suffix}: {recipes.index[0]}, written to {output_directory / WINNER}")
    for reference, rows in tables["winner"].groupby("against", sort=False):
        counts = rows.loc[rows["role"] == "test", "comparison"].value_counts()
        if counts.empty:
            print(f"Against {reference}, with no other data set to test it, so this flatters it:")
        else:
            tally = ", ".join(f"{comparison} on {count}" for comparison, count in counts.items())
            print(f"Against {reference} on the test data: {tally}.")
        for row in rows.to_dict("records"):
            interval = f"90% interval {row['low']:+.3f} to {row['high']:+.3f}"
            difference = f"{row['metric']} {row['difference']:+.3f} ({interval}), "
            prefix = difference if math.isfinite(row["low"]) else ""
            print(f"  {row['dataset']} ({row['role']}): {prefix}{row['comparison']}")
    print()
