"""The papers' own analyses on the real arrays, and tables of their printed values beside ours."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import affybench
from affybench.analyses.lad import add_concentrations, compute_log_intensities, fit_lad_analysis
from affybench.data.dataset_registry import load_dataset
from affybench.model.chip import Arrays
from affybench.numerics.lad_inference import DensityEstimator
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import preprocess_probes

type Rows = list[list[str]]
# By data set, method and metric.
type Scores = Mapping[str, Mapping[str, Mapping[str, float]]]

PRINTED = tomllib.loads(Path(__file__).with_name("printed.toml").read_text(encoding="utf-8"))
# Variants of our measures that explain a published row.
RECIPES = frozendict(
    (name, str(Path(__file__).with_name(f"{name}.toml")))
    for name in ("dchip-pm-background", "mas5-unscaled")
)
LATIN_SQUARES = ("hgu95a", "hgu133a")
# The groups that each LAD analysis compares. The thesis's are those of hgu133a.
LAD_COMPARISONS = frozendict(hgu95a=("a", "b"), hgu133a=("3", "4"))
LEADERBOARD_METRICS = (
    "sd_median", "null_iqr", "null_q999", "signal_r2", "signal_slope", "fc_slope", "fc_slope_low",
)  # fmt: skip


def select_arrays(dataset_name: str, array_names: Iterable[str]) -> Arrays:
    arrays = affybench.open_arrays(dataset_name)
    return arrays.take([arrays.names.index(name) for name in array_names])


def compute_lad_table(
    dataset_name: str, density: DensityEstimator = "hall-sheather"
) -> pd.DataFrame:
    """Return ``affybench lad``'s table for the data set's comparison, preprocessed alone."""
    design = load_dataset(dataset_name).design
    group_by_array = dict(zip(design.arrays, design.groups, strict=True))
    sides = {
        group: [name for name in design.arrays if group_by_array[name] == group]
        for group in LAD_COMPARISONS[dataset_name]
    }
    arrays = select_arrays(dataset_name, [name for side in sides.values() for name in side])
    log_pm = compute_log_intensities(preprocess_probes(load_recipe("lad"), arrays).pm)
    analysis = fit_lad_analysis(log_pm, arrays.chip.offsets, arrays.chip.probe_sets, sides, density)
    add_concentrations(analysis, design)
    return analysis.table


def compute_replicate_correlations(methods: Iterable[str]) -> pd.DataFrame:
    """Return the lecture's mean correlations, methods × groups, from its eight arrays alone."""
    groups = {group: [f"1521{each}99hpp_av06" for each in group] for group in PRINTED["lecture"]}
    arrays = select_arrays("hgu95a", [name for names in groups.values() for name in names])
    pairs = np.triu_indices(4, 1)
    expressions = {method: affybench.express(method, arrays) for method in methods}
    return pd.DataFrame(
        {
            group: {
                method: values[names].corr().to_numpy()[pairs].mean()
                for method, values in expressions.items()
            }
            for group, names in groups.items()
        }
    )


def _format_scores(scores: Mapping[str, float], metrics: Sequence[str], spec: str) -> list[str]:
    def format_score(value: float) -> str:
        return format(value, ".1f" if spec != "g" and abs(value) >= 10 else spec)

    return [format_score(scores[metric]) if metric in scores else "" for metric in metrics]


def _build_columns_table(
    metrics: Sequence[str], columns: Mapping[str, Mapping[str, float]]
) -> Rows:
    """One row per metric. A column whose heading ends in "printed" keeps its own digits."""
    cells = [
        _format_scores(scores, metrics, "g" if heading.endswith("printed") else "z.3f")
        for heading, scores in columns.items()
    ]
    rows = zip((f"`{metric}`" for metric in metrics), *cells, strict=True)
    return [["Metric", *columns], *map(list, rows)]


def build_leaderboard_table(scores: Scores, dataset_name: str) -> Rows:
    published, actual = load_dataset(dataset_name).published, scores[dataset_name]
    rows = [["", *(f"`{metric}`" for metric in LEADERBOARD_METRICS)]]
    for entry, methods in PRINTED["leaderboard"].items():
        if entry in published and methods[0] in actual:
            printed = _format_scores(published[entry], LEADERBOARD_METRICS, "g")
            rows.append([f"**{entry}, printed**", *printed])
            rows += [
                [f"`{method}`", *_format_scores(actual[method], LEADERBOARD_METRICS, "z.3f")]
                for method in methods
            ]
    return rows


def build_detection_table(scores: Scores) -> Rows:
    columns = {}
    for dataset_name, entry, method in (
        ("hgu95a", "mas5", "mas5-unscaled"),
        ("hgu95a", "rma", "rma"),
        ("hgu133a", "rma", "rma"),
    ):
        heading = f"{entry} on `{dataset_name}`, printed"
        columns[heading] = load_dataset(dataset_name).published[entry]
        columns[f"`{method}` on `{dataset_name}`"] = scores[dataset_name][method]
    metrics = [f"{kind}_{level}" for kind in ("slope", "auc") for level in ("low", "med", "high")]
    return _build_columns_table([*metrics, "auc_weighted", "auc_fp100", "afp", "atp"], columns)


def build_zhou_rocke_table(scores: Scores) -> Rows:
    columns = {
        "GLA, printed": load_dataset("hgu95a").published["gla"],
        "`gla`": scores["hgu95a"]["gla"],
        "RMA, printed": PRINTED["zhou_rocke"]["rma"],
        "`rma`": scores["hgu95a"]["rma"],
    }
    return _build_columns_table(["fc2_afp", "fc2_atp"], columns)


def build_aout_table(scores: Scores) -> Rows:
    printed = load_dataset("hgu95a").published["flw-pm"] | PRINTED["aout"]["flw-pm"]
    columns = {
        "FLW, printed": printed,
        "`flw-pm`": scores["hgu95a"]["flw-pm"],
        "Reduced, printed": PRINTED["aout"]["reduced"],
        "`dchip-pm-background`": scores["hgu95a"]["dchip-pm-background"],
        "`dchip-pm`": scores["hgu95a"]["dchip-pm"],
    }
    return _build_columns_table(list(PRINTED["aout"]["reduced"] | printed), columns)


def build_ge_table(lad_table: pd.DataFrame) -> Rows:
    """The spikes with the median and the largest difference from each column of Table 4.3."""
    printed = pd.DataFrame(PRINTED["ge"], index=["log_ratio", "sae"]).T
    actual = lad_table.loc[printed.index, printed.columns]
    differences = {
        "log_ratio": ("Log ratio", (actual - printed)["log_ratio"].abs(), ".4f"),
        "sae": ("Sum of absolute errors", (actual / printed - 1)["sae"].abs(), ".2%"),
    }
    rows = [["Column", f"Of {len(printed)} spikes", "Probe set", "Printed", "Ours", "Difference"]]
    for column, (title, difference, spec) in differences.items():
        ranked = difference.sort_values().index
        for rank, name in (("The median", ranked[len(ranked) // 2]), ("The worst", ranked[-1])):
            values = [f"{table.loc[name, column]:.4f}" for table in (printed, actual)]
            rows.append([title, rank, name, *values, format(difference[name], spec)])
    return rows


def build_lecture_table() -> Rows:
    printed = pd.DataFrame(PRINTED["lecture"])
    actual = compute_replicate_correlations(printed.index)
    rows = [["Measure", "m to p, printed", "m to p", "q to t, printed", "q to t"]]
    for method in printed.index:
        values = [table.loc[method, group] for group in printed for table in (printed, actual)]
        rows.append([f"`{method}`", *(f"{value:.4f}" for value in values)])
    return rows
