"""The papers' qualitative claims, each with the test that decides it on one data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import iqr

import affybench
from affybench.model.results import DatasetResult
from scripts.claims.reproduction import Rows, compute_lad_table


@dataclass
class Evidence:
    """A data set's scores, and the analyses that claims need besides, computed on demand."""

    result: DatasetResult

    @cached_property
    def lad_table(self) -> pd.DataFrame:
        return compute_lad_table(self.result.name)

    @cached_property
    def flw2_extras(self) -> dict[str, pd.DataFrame]:
        extras = ["variance_ratio", "pm_mm_correlation", "pm_sd", "mm_sd"]
        return affybench.express("flw2", self.result.name, extras=extras)


class Claim(NamedTuple):
    statement: str
    criterion: str
    # Returns a table cell, which is empty if the data set cannot test the claim.
    evaluate: Callable[[Evidence], str]


def format_outcome(holds: bool | np.bool_, *values: float | np.floating, spec: str = ".2f") -> str:
    return f"{'yes' if holds else '**no**'}: {' / '.join(f'{value:z{spec}}' for value in values)}"


def make_comparison(
    statement: str,
    metric: str,
    method: str,
    relation: Literal["<", ">"],
    rivals: Sequence[str],
    factor: float = 1.0,
) -> Claim:
    """Claim that ``method``'s score is below or above ``factor`` times every rival's.

    A rival is a method, or ``method:metric`` for another score.
    """
    sign = 1 if relation == ">" else -1
    rival_scores = [(*rival.split(":"), metric)[:2] for rival in rivals]

    def evaluate(evidence: Evidence) -> str:
        scored = evidence.result.get_assessments()
        if any(key not in scored[name].scores for name, key in [(method, metric), *rival_scores]):
            return ""
        name, rival_metric = max(
            rival_scores, key=lambda pair: sign * scored[pair[0]].scores[pair[1]]
        )
        actual, rival = scored[method], scored[name]
        value, rival_value = actual.scores[metric], rival.scores[rival_metric]
        holds = sign * (value - factor * rival_value) > 0
        cell = format_outcome(holds, value, rival_value, spec=".3f" if rival_value < 2 else ".1f")
        if metric in actual.resamples and rival_metric in rival.resamples:
            differences = actual.resamples[metric] - factor * rival.resamples[rival_metric]
            low, high = np.nanquantile(differences, [0.05, 0.95])
            cell += " ?" * bool(low <= 0 <= high)
        return cell + " †" * (rival.scores.get("floored_fraction", 0) > 0.01)

    bound = f"{factor} × " * (factor != 1) + ", ".join(f"`{rival}`" for rival in rivals)
    return Claim(statement, f"`{metric}`: `{method}` {relation} {bound}", evaluate)


def _is_spike(table: pd.DataFrame) -> pd.Series[bool]:
    return table["concentration_first"].notna()


def check_polish_excess(evidence: Evidence) -> str:
    excess = 100 * (evidence.lad_table["polish_sae"] / evidence.lad_table["sae"] - 1)
    return format_outcome(excess.max() < 1, excess.median(), excess.max())


def check_bright_spike_ranks(evidence: Evidence) -> str:
    table = evidence.lad_table
    spikes, nulls = table[_is_spike(table)], table[~_is_spike(table)]
    bright = spikes.nlargest(len(spikes) // 3, "mean")
    after, before = (
        np.median([(nulls[column].abs() > abs(value)).sum() for value in bright[column]])
        for column in ("standardised_log_ratio", "log_ratio")
    )
    return format_outcome(after < before, after, before, spec="g")


def _compute_iqr_ratio(table: pd.DataFrame, column: str) -> float:
    """The largest over the smallest IQR of the nulls, among deciles of their mean expression."""
    nulls = table[~_is_spike(table)].dropna(subset=column)
    spreads = nulls[column].groupby(pd.qcut(nulls["mean"], 10, labels=False)).agg(iqr)
    return float(spreads.max() / spreads.min())


def check_null_spread(evidence: Evidence, against_kernel: bool) -> str:
    actual = _compute_iqr_ratio(evidence.lad_table, "standardised_log_ratio")
    if against_kernel:
        kernel_table = compute_lad_table(evidence.result.name, "kernel")
        rival = _compute_iqr_ratio(kernel_table, "standardised_log_ratio")
    else:
        rival = _compute_iqr_ratio(evidence.lad_table, "log_ratio")
    return format_outcome(actual < rival, actual, rival)


def check_spike_outliers(evidence: Evidence) -> str:
    table = evidence.lad_table
    nulls, spikes = table.groupby(_is_spike(table))["outlier_ratio_0.3"].mean()
    return format_outcome(spikes > nulls, spikes, nulls, spec=".3f")


def check_influence_bound(evidence: Evidence) -> str:
    spikes = evidence.lad_table.query("concentration_first > 0 and concentration_second > 0")
    correlation = spikes["influence_bound"].corr(spikes["concentration_first"], method="spearman")
    return format_outcome(correlation < 0, correlation)


def check_variance_ratio(evidence: Evidence) -> str:
    ratio = evidence.flw2_extras["variance_ratio"].to_numpy()
    return format_outcome(np.mean(ratio <= 1) >= 0.99, np.mean(ratio <= 1), np.median(ratio))


def check_pm_mm_correlation(evidence: Evidence) -> str:
    correlation = np.median(evidence.flw2_extras["pm_mm_correlation"])
    return format_outcome(correlation > 0.3, correlation)


def check_pm_spread(evidence: Evidence) -> str:
    extras = evidence.flw2_extras
    fraction = np.mean(extras["pm_sd"].to_numpy() > extras["mm_sd"].to_numpy())
    return format_outcome(fraction > 0.5, fraction)


def build_claims_table(claims: Sequence[Claim], evidence: Sequence[Evidence]) -> Rows:
    rows = [["Claim", "Test", *(f"`{each.result.name}`" for each in evidence)]]
    rows += [[claim.statement, claim.criterion, *map(claim.evaluate, evidence)] for claim in claims]
    return rows


_GLA_RIVALS = ("rma", "mas5", "dchip-pm")
_REDUCED = ("dchip-pm-background",)
# fmt: off
GLA_CLAIMS = [make_comparison(*arguments) for arguments in (
    ("Its slope is smaller than RMA's", "gene_slope_mean", "gla", "<", ["rma"]),
    ("It detects best by fold change", "step_auc_fp100", "gla", ">", _GLA_RIVALS),
    ("It detects two-fold changes best", "fc2_step_auc_fp100", "gla", ">", _GLA_RIVALS),
    ("It has the fewest false two-fold calls", "afp", "gla", "<", _GLA_RIVALS),
    ("Its nulls have the lowest IQR", "null_iqr", "gla", "<", _GLA_RIVALS),
    ("It detects best by moderated t", "moderated_t_auc", "gla", ">", _GLA_RIVALS),
    ("The moderated t beats Student's", "moderated_t_auc", "gla", ">", ["gla:t_auc"]),
    ("Student's t beats Welch's", "t_auc", "gla", ">", ["gla:welch_auc"]),
)]
GLA_DILUTION_CLAIMS = [make_comparison(*arguments) for arguments in (
    ("It has the lowest SD", "dilution_sd_median", "gla", "<", _GLA_RIVALS),
    ("Its SD is about half of RMA's", "dilution_sd_median", "gla", "<", ["rma"], 0.6),
    ("Its fold changes vary least with dilution", "dilution_fc_r2", "gla", ">", _GLA_RIVALS),
)]
LAD_CLAIMS = [
    Claim("Median polish nearly reaches the minimum",
          "`polish_sae` is never 1% over `sae`; the median and the worst, in %",
          check_polish_excess),
    make_comparison("Standardising improves specificity", "standardised_auc",
                       "lad-treatment", ">", ["lad-treatment:log_ratio_auc"]),
    Claim("It does so at high intensities",
          "Nulls ranked above a spike, after < before; the median for the brightest third",
          check_bright_spike_ranks),
    Claim("It evens out the nulls' spread",
          "Largest over smallest IQR, among deciles of `mean`; after < before",
          partial(check_null_spread, against_kernel=False)),
    Claim("It does so better than a kernel estimate", "The same; Hall-Sheather < `--kernel`",
          partial(check_null_spread, against_kernel=True)),
    Claim("Spikes have more outlier residuals", "Mean `outlier_ratio_0.3`: spikes > nulls",
          check_spike_outliers),
    Claim("1 / f(0) falls as concentration rises",
          "Spearman's correlation with `influence_bound` < 0", check_influence_bound),
    make_comparison("(Not claimed) It beats RMA's moderated t", "standardised_auc",
                       "lad-treatment", ">", ["rma:moderated_t_auc"]),
]
FLW_CLAIMS = [
    make_comparison("`flw-pm` has about half the reduced model's SD", "sd_median",
                       "flw-pm", "<", _REDUCED, 0.6),
    make_comparison("So it does without a background step", "sd_median",
                       "flw-pm", "<", ["dchip-pm"], 0.6),
    make_comparison("It detects better", "auc_fp100", "flw-pm", ">", _REDUCED),
    make_comparison("So it does without a background step", "auc_fp100",
                       "flw-pm", ">", ["dchip-pm"]),
    make_comparison("Its slope is smaller", "signal_slope", "flw-pm", "<", _REDUCED),
    Claim("The full model's variance is below the reduced one's, by formula",
          "`variance_ratio` ≤ 1 in 99% or more; that fraction, and the median",
          check_variance_ratio),
    make_comparison("`flw1` varies less between replicates", "sd_median",
                       "flw1", "<", ["dchip"]),
    make_comparison("So does `flw2`", "sd_median", "flw2", "<", ["dchip"]),
    Claim("PM and MM are correlated", "Median `pm_mm_correlation` > 0.3", check_pm_mm_correlation),
    Claim("PMs spread more than MMs", "`pm_sd` > `mm_sd` in over half", check_pm_spread),
]
# fmt: on
