"""Array quality statistics, as docs/split-half-and-qc.md defines them."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from affybench.data.simulator.parameters import SIMULATED_CHIP_PREFIX
from affybench.model.chip import Arrays, Chip
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, prefix_diagnostic
from affybench.model.errors import Unsupported
from affybench.model.expression import Expression
from affybench.model.quality import BOX_QUANTILES, Quality
from affybench.model.types import Floats, Ints
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import preprocess_probes
from affybench.runtime.parallel import map_ordered, map_parallel, split_range
from affybench.steps.background.mas import compute_zone_backgrounds, correct_mas_background
from affybench.steps.contract import OneArray, ProbeSets
from affybench.steps.detection import call_detection
from affybench.steps.scaling import scale_to_trimmed_mean
from affybench.steps.summary.averages import subtract_ideal_mismatch, summarise_biweight
from affybench.steps.summary.plm import summarise_plm

_MODEL_STATISTICS = ("rle_median", "rle_iqr", "nuse_median", "nuse_iqr", "noise", "blemish_percent")
# A residual image has at most this many tiles along a side, and about this many probes in a tile.
_MAX_TILES_PER_SIDE = 128
_PROBES_PER_TILE = 12
# A tile is blemished if the median of it and its eight neighbours exceeds this, in |log2|.
_BLEMISH_THRESHOLD = 1.0
_PROBE_SETS_PER_BLOCK = 128

SINGLE_ARRAY = DiagnosticType("single_array", Severity.ERROR, "it requires at least two arrays.")

# The name pattern of each control transcript's probe sets, for any species.
_CONTROL_PATTERNS = {"actin_3_5": "HSAC07|actin", "gapdh_3_5": "GAPDH"}
_MAS5_STATISTICS = ("scale_factor", "percent_present", "background", *_CONTROL_PATTERNS)

NO_END_CONTROLS = DiagnosticType(
    "no_end_controls",
    Severity.INFO,
    "The layout lacks the control probe sets at the 3′ and 5′ ends.",
)
NO_MISMATCHES_FOR_MAS5 = DiagnosticType(
    "no_mismatches_for_mas5",
    Severity.INFO,
    "MAS 5.0 requires a mismatch (MM) for every probe, and {chip} lacks them.",
)
PROBES_UNORDERED = DiagnosticType(
    "probes_unordered",
    Severity.INFO,
    "The degradation slope requires probes in 5′ to 3′ order, which a whole-transcript chip lacks.",
)
TOO_FEW_PROBES_FOR_DEGRADATION = DiagnosticType(
    "too_few_probes_for_degradation", Severity.INFO, "Too few probe sets have multiple probes."
)


def measure_quality(arrays: Arrays) -> Quality:
    """Compute the per-array and the probe-level model statistics, reading each array once."""
    chip, array_count = arrays.chip, len(arrays.names)
    dates = arrays.scan_dates or (None,) * array_count
    quality = Quality(chip.name, arrays.names, chip.name.startswith(SIMULATED_CHIP_PREFIX), dates)
    collector = _ArrayStatisticsCollector(chip)

    def read_and_measure(index: int) -> Floats:
        intensities = arrays.read(index)
        collector.measure_array(index, intensities)
        return intensities

    try:
        if array_count < 2:
            raise Unsupported(SINGLE_ARRAY())
        _add_model_statistics(replace(arrays, read=read_and_measure), quality)
    except Unsupported as error:
        reason = prefix_diagnostic(error.diagnostic, "The probe-level model cannot be fitted: ")
        quality.omitted_statistics |= dict.fromkeys(_MODEL_STATISTICS, reason)
    for _ in map_ordered(read_and_measure, collector.list_unmeasured_indices(array_count)):
        pass
    collector.store_statistics(quality)
    return quality


def _add_model_statistics(arrays: Arrays, quality: Quality) -> None:
    """Fit the recipe ``plm``, and add RLE, NUSE, residual images and components to ``quality``."""
    chip, array_count = arrays.chip, len(arrays.names)
    normalised = preprocess_probes(load_recipe("plm"), arrays).pm
    side, tile_indices = _assign_tiles(chip)
    values, nuse = np.empty((2, len(chip.probe_sets), array_count))
    tile_sums, absolute_sums = np.zeros((side * side, array_count)), np.zeros(array_count)

    def fit_block(probe_sets: slice) -> tuple[slice, Floats]:
        offsets = chip.offsets[probe_sets.start : probe_sets.stop + 1]
        probes = slice(offsets[0], offsets[-1])
        block = ProbeSets(np.log2(normalised[:, probes]), offsets - offsets[0])
        summary = summarise_plm(block)
        assert summary.se is not None
        values[probe_sets] = summary.values
        # The probe set's residual SD is a factor of every standard error, and cancels in NUSE.
        median_se = _compute_row_medians(summary.se)
        nuse[probe_sets] = np.divide(
            summary.se, median_se, out=np.ones_like(summary.se), where=median_se > 0
        )
        residuals = block.pm.T - np.repeat(summary.values, np.diff(offsets), axis=0)
        return probes, residuals - _compute_row_medians(residuals)

    for probes, residuals in map_ordered(
        fit_block, split_range(len(values), _PROBE_SETS_PER_BLOCK)
    ):
        np.add.at(tile_sums, tile_indices[probes], residuals)
        absolute_sums += np.abs(residuals).sum(axis=0)

    for name, table in (("rle", values - _compute_row_medians(values)), ("nuse", nuse)):
        box = quality.boxes[name] = np.array(
            [np.quantile(column, BOX_QUANTILES) for column in table.T]
        )
        quality.statistics |= {f"{name}_median": box[:, 2], f"{name}_iqr": box[:, 3] - box[:, 1]}
    probe_counts = np.bincount(tile_indices, minlength=side * side)
    images = tile_sums.T / np.where(probe_counts, probe_counts, np.nan)
    quality.residuals = images.reshape(array_count, side, side)
    quality.statistics["noise"] = (
        absolute_sums / np.median(absolute_sums)
        if np.median(absolute_sums)
        else np.ones(array_count)
    )
    quality.statistics["blemish_percent"] = np.array(
        map_parallel(_compute_blemish_percent, quality.residuals)
    )
    if array_count > 2:
        quality.components, quality.explained = _compute_principal_components(values)


def _compute_row_medians(table: Floats) -> Floats:
    """Return the medians as a column. For short rows, sorting is faster than ``np.median``."""
    ordered, column_count = np.sort(table, axis=1), table.shape[1]
    return (ordered[:, [(column_count - 1) // 2]] + ordered[:, [column_count // 2]]) / 2


def _assign_tiles(chip: Chip) -> tuple[int, Ints]:
    """Return the number of tiles along a side, and the tile index of each PM."""
    side = int(np.clip(math.sqrt(len(chip.pm) / _PROBES_PER_TILE), 1, _MAX_TILES_PER_SIDE))
    y, x = np.divmod(chip.pm, chip.cols)
    return side, y * side // chip.rows * side + x * side // chip.cols


def _compute_blemish_percent(image: Floats) -> float:
    """Return the percentage of blemished tiles. A 3 × 3 median filter removes isolated noise."""
    padded = np.pad(np.nan_to_num(image), 1, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(image.size, 9)
    has_probes = np.isfinite(image).ravel()
    filtered = _compute_row_medians(windows[has_probes])
    return 100 * float(np.mean(np.abs(filtered) > _BLEMISH_THRESHOLD))


def _compute_principal_components(values: Floats) -> tuple[Floats, tuple[float, ...]]:
    """Return the first two component scores (arrays × 2), and their fractions of the variance."""
    centred = values - values.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(centred.T @ centred)
    leading, directions = np.maximum(variances[:-3:-1], 0), vectors[:, :-3:-1]
    # An eigenvector's sign depends on the platform. Make its largest element positive.
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    return directions * signs * np.sqrt(leading), tuple(leading / (variances.sum() or 1))


class _ArrayStatistics(NamedTuple):
    statistics: dict[str, float]
    intensity: Floats
    degradation: Floats | None


class _ArrayStatisticsCollector:
    """Computes the statistics that depend on a single array, on any thread."""

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._measurements: dict[int, _ArrayStatistics] = {}
        self._omitted: dict[str, Diagnostic] = {}
        self._control_ends = {
            id: ends
            for id, pattern in _CONTROL_PATTERNS.items()
            if (ends := _find_control_ends(chip, pattern))
        }
        for id in _CONTROL_PATTERNS.keys() - self._control_ends.keys():
            self._omitted[id] = NO_END_CONTROLS()
        if not chip.has_mm:
            reason = NO_MISMATCHES_FOR_MAS5(chip=chip.name)
            self._omitted |= dict.fromkeys(_MAS5_STATISTICS, reason)
        self._probes_by_position = _index_probes_by_position(chip)
        if not (chip.has_mm or self._control_ends):
            self._probes_by_position = None
            self._omitted["degradation_slope"] = PROBES_UNORDERED()
        elif self._probes_by_position is None:
            self._omitted["degradation_slope"] = TOO_FEW_PROBES_FOR_DEGRADATION()

    def measure_array(self, index: int, intensities: Floats) -> None:
        chip = self._chip
        pm = intensities.take(chip.pm)
        logs = np.log2(np.maximum(pm, 1))
        statistics, curve = {}, None
        if self._probes_by_position is not None:
            table = logs[self._probes_by_position]
            means, sds = table.mean(axis=1), table.std(axis=1, ddof=1)
            curve = (means - means[0]) * np.sqrt(table.shape[1]) / np.where(sds > 0, sds, np.inf)
            statistics["degradation_slope"] = np.polyfit(np.arange(len(curve)), curve, 1)[0]
        if chip.has_mm:
            try:
                statistics |= self._compute_mas5_statistics(
                    OneArray(chip, pm, intensities.take(chip.mm))
                )
            except Unsupported as error:
                reason = prefix_diagnostic(error.diagnostic, "MAS 5.0 cannot run: ")
                self._omitted |= dict.fromkeys(_MAS5_STATISTICS, reason)
        logs.sort()
        box = logs[np.round(np.multiply(BOX_QUANTILES, len(logs) - 1)).astype(int)]
        self._measurements[index] = _ArrayStatistics(statistics, box, curve)

    def _compute_mas5_statistics(self, array: OneArray) -> dict[str, float]:
        chip = self._chip
        statistics = {
            "percent_present": 100 * np.mean(call_detection(array)["calls"] == "P"),
            "background": compute_zone_backgrounds(array)[0].mean(),
        }
        correct_mas_background(array)
        subtract_ideal_mismatch(array)
        logs = summarise_biweight(ProbeSets(np.log2(array.pm)[None], chip.offsets)).values
        scaled = scale_to_trimmed_mean(Expression(chip.probe_sets, ("",), logs), target=100.0)
        statistics["scale_factor"] = scaled.extras["scale_factor"][0]
        for id, (three_prime, five_prime) in self._control_ends.items():
            statistics[id] = np.exp2(logs[three_prime, 0] - logs[five_prime, 0])
        return statistics

    def list_unmeasured_indices(self, array_count: int) -> list[int]:
        return [index for index in range(array_count) if index not in self._measurements]

    def store_statistics(self, quality: Quality) -> None:
        measurements = [self._measurements[index] for index in range(len(quality.arrays))]
        quality.omitted_statistics |= self._omitted
        for id in measurements[0].statistics.keys() - self._omitted.keys():
            quality.statistics[id] = np.array([array.statistics[id] for array in measurements])
        quality.boxes["intensity"] = np.array([array.intensity for array in measurements])
        if self._probes_by_position is not None:
            quality.degradation = np.array([array.degradation for array in measurements])


def _find_control_ends(chip: Chip, transcript: str) -> tuple[int, int] | None:
    """Return the indices of a control's 3′ and 5′ probe sets, preferring the human control."""
    pattern = re.compile(rf"(AFFX.*(?:{transcript}).*)[_-]([35])(?:_[a-z])?_at", re.IGNORECASE)
    ends: dict[str, dict[str, int]] = {}
    for index, name in enumerate(chip.probe_sets):
        if match := pattern.fullmatch(name):
            ends.setdefault(match[1], {}).setdefault(match[2], index)
    complete = [name for name in ends if len(ends[name]) == 2]
    if not complete:
        return None
    selected = ends[min(complete, key=lambda name: not name.startswith(("AFFX-HS", "AFFX-HUM")))]
    return selected["3"], selected["5"]


def _index_probes_by_position(chip: Chip) -> Ints | None:
    """Return the PM indices (positions × probe sets) of the probe sets of the modal size."""
    sizes = np.diff(chip.offsets)
    modal_size = int(np.bincount(sizes).argmax())
    starts = chip.offsets[:-1][sizes == modal_size]
    return np.add.outer(np.arange(modal_size), starts) if min(modal_size, len(starts)) > 1 else None
