"""Attribute the difference between a method and a reference, on one data set.

``metrics/breakdown.py`` creates the stored tables that this module reads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from affybench.model.results import OVERALL, Assessment, BenchmarkResult, DatasetResult
from affybench.model.types import Floats, Ints
from affybench.results.overall_score import compute_weight_fractions, normalise_score
from affybench.results.ranking import compare_scores, has_score

type StoredTable = dict[str, NDArray[Any]]

BRIGHTNESS_BAND_NAMES = (
    "dimmest fifth",
    "second fifth",
    "middle fifth",
    "fourth fifth",
    "brightest fifth",
)
# Scores that subdivide a component of the overall score.
_SUBSCORES = (
    *("detection_fc", "detection_t", "detection_small"),
    *("split_half_dim", "split_half_medium", "split_half_bright"),
)
# With more concentrations or fold changes than this, neighbours are joined into fewer levels.
_MAX_LEVELS, _MERGED_LEVEL_COUNT = 20, 6


@dataclass(frozen=True, eq=False)
class ScoreAttribution:
    """``affybench.explain`` describes the columns. All but ``parts`` need known changes."""

    method: str
    reference: str
    parts: pd.DataFrame
    spikes: pd.DataFrame
    concentration: pd.DataFrame
    brightness: pd.DataFrame
    false_positives: pd.DataFrame


def attribute_difference(
    results: BenchmarkResult, dataset: DatasetResult, method: str, reference: str
) -> ScoreAttribution:
    method_data, reference_data = (dataset.get_assessments()[name] for name in (method, reference))
    parts = pd.DataFrame(_compare_components(results, dataset, method_data, reference_data))
    if not all("changes" in each.curves for each in (method_data, reference_data)):
        empty = pd.DataFrame()
        return ScoreAttribution(method, reference, parts, empty, empty, empty, empty)
    changes = method_data.curves["changes"], reference_data.curves["changes"]
    nulls = method_data.curves["false_positives"], reference_data.curves["false_positives"]
    spikes = {"spike": decode_names(changes[0]["names"])}
    level_indices, levels = _assign_levels(changes[0]["level"], dataset.kind)
    # Both methods' changes go in the same bands, so that the bands are comparable.
    band_indices = _assign_bands(changes[1]["brightness"])
    bands = {
        "brightness": BRIGHTNESS_BAND_NAMES,
        **_aggregate_changes(*changes, band_indices, len(BRIGHTNESS_BAND_NAMES)),
        "false_positives": nulls[0]["band_count"],
        "reference_false_positives": nulls[1]["band_count"],
        "null_sd": nulls[0]["band_sd"],
        "reference_null_sd": nulls[1]["band_sd"],
    }
    return ScoreAttribution(
        method,
        reference,
        parts,
        pd.DataFrame(
            spikes | _aggregate_changes(*changes, changes[0]["spike"], len(spikes["spike"]))
        ),
        pd.DataFrame(levels | _aggregate_changes(*changes, level_indices, len(levels["level"]))),
        pd.DataFrame(bands),
        _compare_false_positives(*nulls),
    )


def _compare_components(
    results: BenchmarkResult,
    dataset: DatasetResult,
    method_data: Assessment,
    reference_data: Assessment,
) -> Iterator[dict[str, Any]]:
    fractions = compute_weight_fractions(results, dataset)
    for id in dict.fromkeys([OVERALL, *fractions, *_SUBSCORES]):
        if has_score(method_data, id) and has_score(reference_data, id):
            metric = results.metrics[id]
            difference = compare_scores(method_data, reference_data, metric)
            low, high = difference.interval or (np.nan, np.nan)
            gain = normalise_score(method_data.scores[id], metric, method_data) - normalise_score(
                reference_data.scores[id], metric, reference_data
            )
            yield {
                "metric": id,
                "value": method_data.scores[id],
                "reference_value": reference_data.scores[id],
                "difference": difference.value,
                "low": low,
                "high": high,
                "verdict": difference.verdict or "",
                "overall_gain": fractions.get(id, np.nan) * float(gain),
            }


def _aggregate_changes(
    method_data: StoredTable, reference_data: StoredTable, group_indices: Ints, group_count: int
) -> dict[str, Any]:
    """Sum the true changes by group. The gains of the groups add up to the total difference."""

    def sum_by_group(table: StoredTable, column: str) -> Floats:
        return np.asarray(np.bincount(group_indices, table[column], group_count), dtype=np.float64)

    count, true = sum_by_group(method_data, "count"), sum_by_group(method_data, "true_squares")
    detected = sum_by_group(method_data, "found"), sum_by_group(reference_data, "found")
    errors = (
        sum_by_group(method_data, "error_squares"),
        sum_by_group(reference_data, "error_squares"),
    )
    with np.errstate(invalid="ignore"):
        return {
            "changes": count.astype(np.int64),
            "found": detected[0] / count,
            "reference_found": detected[1] / count,
            "found_gain": (detected[0] - detected[1]) / count.sum(),
            "size": sum_by_group(method_data, "products") / true,
            "reference_size": sum_by_group(reference_data, "products") / true,
            "accuracy_gain": (errors[1] - errors[0]) / true.sum(),
        }


def _assign_levels(values: Floats, kind: str) -> tuple[Ints, dict[str, Any]]:
    """Return each row's level index, and the levels' names and upper bounds."""
    values = values.round(6)
    upper_bounds = np.unique(values)
    if len(upper_bounds) > _MAX_LEVELS:
        quantiles = np.arange(1, _MERGED_LEVEL_COUNT + 1) / _MERGED_LEVEL_COUNT
        upper_bounds = np.unique(np.quantile(values, quantiles, method="higher"))
    level_indices = np.searchsorted(upper_bounds, values)
    unit, spec = (" pM", "g") if kind == "spike-in" else ("-fold", ".3g")
    names = []
    for level, upper_bound in enumerate(upper_bounds):
        ends = dict.fromkeys(
            format(end, spec) for end in (values[level_indices == level].min(), upper_bound)
        )
        names.append(" to ".join(ends) + unit)
    return level_indices, {"level": names, "up_to": upper_bounds}


def _assign_bands(brightness: Floats) -> Ints:
    return np.minimum(
        brightness * len(BRIGHTNESS_BAND_NAMES), len(BRIGHTNESS_BAND_NAMES) - 1
    ).astype(np.int64)


def _compare_false_positives(method_data: StoredTable, reference_data: StoredTable) -> pd.DataFrame:
    """Return the worst false positives of either method, with their rates under both."""
    labels = {
        row: (name, BRIGHTNESS_BAND_NAMES[band])
        for table in (method_data, reference_data)
        for row, name, band in zip(
            table["worst"],
            decode_names(table["names"]),
            _assign_bands(table["brightness"]),
            strict=True,
        )
    }

    def select_rates(table: StoredTable) -> Floats:
        rate_by_row = pd.Series(table["rates"], table["rows"], dtype=np.float64)
        return np.asarray(rate_by_row.reindex(list(labels), fill_value=0.0), dtype=np.float64)

    columns = {
        "probe_set": [name for name, _ in labels.values()],
        "brightness": [band for _, band in labels.values()],
        "rate": select_rates(method_data),
        "reference_rate": select_rates(reference_data),
    }
    return pd.DataFrame(columns)


def get_probe_values(dataset: DatasetResult, probe_set: str) -> Floats | None:
    """Return the raw log2 PM as probes × arrays, or None if they were not stored."""
    for id, table in dataset.curves.items():
        index = _find_index(table, probe_set) if id.startswith("probes") else None
        if index is not None:
            start, end = table["offsets"][index : index + 2]
            return np.log2(np.maximum(table["pm"][start:end], 1), dtype=np.float64)
    return None


def get_method_values(dataset: DatasetResult, probe_set: str) -> dict[str, Floats]:
    """Return each method's log2 values of a true change or of one of its worst false positives."""
    values = {}
    for method, assessment in dataset.get_assessments().items():
        for id in assessment.curves.keys() & {"changes", "false_positives"}:
            index = _find_index(assessment.curves[id], probe_set)
            if index is not None:
                values[method] = assessment.curves[id]["values"][index].astype(np.float64)
    return values


def get_spike_concentrations(dataset: DatasetResult, probe_set: str) -> Floats | None:
    """Return the concentration of a spike on each array, in pM."""
    if dataset.kind != "spike-in" or "design" not in dataset.curves:
        return None
    tables = (
        each.curves["changes"]
        for each in dataset.get_assessments().values()
        if "changes" in each.curves
    )
    index = _find_index(next(tables), probe_set)
    return None if index is None else dataset.curves["design"]["concentrations"][:, index]


def decode_names(names: Sequence[bytes] | NDArray[np.bytes_]) -> list[str]:
    return [name.decode() for name in names]


def _find_index(table: StoredTable, probe_set: str) -> int | None:
    return next(map(int, np.flatnonzero(table["names"] == probe_set.encode())), None)
