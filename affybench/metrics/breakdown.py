"""A method's scores, broken down by true change and by false positive.

The tables hold sums, so they add up to the scores under any grouping. They are stored with the
figure data, and ``results/score_attribution.py`` compares those of two methods.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from affybench.metrics.array_pairs import TWOFOLD_THRESHOLD, PairTable
from affybench.metrics.assessment_builder import MAX_ACCURACY_LOG_RATIO, AssessmentBuilder
from affybench.metrics.roc import compute_placements
from affybench.metrics.summary_statistics import DECIMALS
from affybench.model.design import Design
from affybench.model.types import Bools, Floats

_MAX_NAMED_FALSE_POSITIVES = 20
_BRIGHTNESS_BAND_COUNT = 5
_SUM_NAMES = ("count", "found", "true_squares", "products", "error_squares")


class SpikeBreakdown:
    """Sums by *cell*: a spike at one concentration, which is the higher one of each change."""

    def __init__(self, values: Floats, null_count: int, design: Design) -> None:
        """``values`` is arrays × (nulls, then spikes)."""
        self._spike_columns = slice(null_count, null_count + len(design.spikes))
        self._nulls, self._spikes = values[:, :null_count], values[:, self._spike_columns]
        self._levels, level_indices = np.unique(design.concentrations, return_inverse=True)
        offsets = np.arange(len(design.spikes)) * len(self._levels)
        # Arrays × spikes.
        self._cell_indices = offsets + level_indices.reshape(design.concentrations.shape)
        self._sums = np.zeros((len(_SUM_NAMES), len(design.spikes) * len(self._levels)))
        self._false_positive_rates = np.zeros(null_count)

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        """``fractions`` holds each pair's weight in the score."""
        ranks = table.null_statistics.spike_ranks
        is_changed = ranks.is_positive & (fractions > 0)[:, None]
        earlier, later = table.pairs.T
        cells = np.maximum(self._cell_indices[earlier], self._cell_indices[later])[is_changed]
        true, observed = table.true_ratios[is_changed], table.m[is_changed]
        is_moderate = np.abs(true) <= MAX_ACCURACY_LOG_RATIO
        true, observed = np.where(is_moderate, true, 0), np.where(is_moderate, observed, 0)
        sensitivity = ranks.compute_step_sensitivity()[is_changed]
        terms = (np.ones(len(cells)), sensitivity, true**2, true * observed, (observed - true) ** 2)
        for total, term in zip(self._sums, terms, strict=True):
            total += np.bincount(cells, term, len(total))
        self._false_positive_rates += table.sum_exceedances(fractions, TWOFOLD_THRESHOLD)

    def store_tables(self, builder: AssessmentBuilder) -> None:
        cells, nulls = np.flatnonzero(self._sums[0]), self._nulls
        if not nulls.size or not len(cells):
            return
        cell_indices = self._cell_indices.ravel()
        totals = np.bincount(cell_indices, self._spikes.ravel())[cells]
        means = totals / np.bincount(cell_indices)[cells]
        sums = dict(zip(_SUM_NAMES, self._sums[:, cells], strict=True))
        builder.assessment.curves["changes"] = {
            "names": encode_names(builder.probe_sets[self._spike_columns]),
            "values": self._spikes.T.astype(np.float32),
            "spike": cells // len(self._levels),
            "level": self._levels[cells % len(self._levels)],
            "brightness": _compute_fraction_below(nulls.mean(axis=0), means),
            **sums,
            "count": sums["count"].astype(np.int64),
        }
        _store_false_positives(builder, nulls, self._false_positive_rates)


def store_two_group_breakdown(
    builder: AssessmentBuilder,
    values: Floats,
    true_ratios: Floats,
    log_ratios: Floats,
    is_discovery: Bools | None,
) -> None:
    """Store the tables of two groups, with one row for each changed probe set.

    ``values`` is arrays × probe sets, starting with those of ``true_ratios``. ``is_discovery``
    comes from the moderated t. Without replicates it is None, and two-fold changes count instead.
    """
    null_count = int(np.sum(true_ratios == 0))
    changed = slice(null_count, len(true_ratios))
    nulls, true, observed = values[:, :null_count], true_ratios[changed], log_ratios[changed]
    abs_ratios = np.abs(log_ratios).round(DECIMALS)
    builder.assessment.curves["changes"] = {
        "names": encode_names(builder.probe_sets[changed]),
        "values": values[:, changed].T.astype(np.float32),
        "spike": np.arange(len(true)),
        "level": np.exp2(np.abs(true)),
        "brightness": _compute_fraction_below(nulls.mean(axis=0), values[:, changed].mean(axis=0)),
        "count": np.ones(len(true), dtype=np.int8),
        "found": compute_placements(abs_ratios, true_ratios != 0, true_ratios == 0)[changed],
        "true_squares": true**2,
        "products": true * observed,
        "error_squares": (observed - true) ** 2,
    }
    is_positive = abs_ratios >= TWOFOLD_THRESHOLD if is_discovery is None else is_discovery
    rates = is_positive[:null_count].astype(float)
    _store_false_positives(builder, nulls, rates, abs_ratios[:null_count])


def _store_false_positives(
    builder: AssessmentBuilder, nulls: Floats, rates: Floats, tie_breaks: Floats | None = None
) -> None:
    """``rates`` is each null's false positive rate. ``tie_breaks`` defaults to the nulls' SDs."""
    means, sds = nulls.mean(axis=0), nulls.std(axis=0, ddof=1)
    tie_breaks = sds if tie_breaks is None else tie_breaks
    rates = np.maximum(rates.round(DECIMALS), 0)
    rows = np.flatnonzero(rates)
    worst = rows[np.lexsort((-tie_breaks[rows], -rates[rows]))[:_MAX_NAMED_FALSE_POSITIVES]]
    bands = np.array_split(np.argsort(means), _BRIGHTNESS_BAND_COUNT)
    builder.assessment.curves["false_positives"] = {
        # All methods order the nulls alike, so these indices are valid in each method's table.
        "rows": rows.astype(np.int32),
        "rates": rates[rows].astype(np.float32),
        "worst": worst,
        "names": encode_names([builder.probe_sets[row] for row in worst]),
        "values": nulls[:, worst].T.astype(np.float32),
        "brightness": _compute_fraction_below(means, means[worst]),
        "band_count": np.array([rates[band].sum() for band in bands]),
        "band_sd": np.array([np.median(sds[band]) if len(band) else np.nan for band in bands]),
    }


def _compute_fraction_below(sample: Floats, values: Floats) -> Floats:
    return np.searchsorted(np.sort(sample), values) / len(sample)


def encode_names(names: Sequence[str]) -> NDArray[np.bytes_]:
    """Encode ``names`` as UTF-8, which needs a quarter of the bytes of NumPy's UTF-32."""
    return np.array([name.encode() for name in names], dtype=np.bytes_)
