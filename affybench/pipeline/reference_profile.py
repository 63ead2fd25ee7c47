"""Detect new arrays that are unlike the reference arrays of a fit.

The statistics use the raw PM intensities of a sample of probe sets, so they do not depend on the
recipe or on an array's brightness. ``docs/large-studies.md`` gives the distances of real arrays,
from which the limits were chosen.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from affybench.model.chip import Chip
from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_average_ranks
from affybench.steps.contract import OneArray

_SAMPLE_SET_COUNT = 2000
# The limit is a multiple of the distance that 95% of the reference arrays do not exceed.
_SPREAD_QUANTILE = 0.95
_SPREAD_FACTOR = 1.5
# Technical replicates have almost no spread, yet the same tissue from another batch is like them.
_MIN_LIMIT = 0.06
# A dim probe set shows noise, and not its probe effects.
_BRIGHT_QUANTILE = 0.9


@dataclass(frozen=True, eq=False)
class ReferenceProfile:
    """The typical reference array, and the largest distance of an array that is like it."""

    statistic: Literal["levels", "probe_effects"]
    # The indices of the sampled probe sets.
    probe_sets: Ints
    # The level of each of those sets, or the effect of each of their probes.
    expected: Floats
    limit: float

    def compute_distance(self, array: OneArray) -> float:
        """Return 1 minus the correlation of the raw ``array`` with the reference."""
        logs, offsets = _sample_logs(array, self.probe_sets)
        levels = _average_sets(logs, offsets)
        if self.statistic == "levels":
            return float(1 - _standardise_ranks(levels) @ _standardise_ranks(self.expected))
        observed, expected = _centre_sets(logs, offsets), _centre_sets(self.expected, offsets)
        variances = _average_sets(observed**2, offsets) * _average_sets(expected**2, offsets)
        correlations = _average_sets(observed * expected, offsets) / np.sqrt(variances)
        is_used = (levels >= np.quantile(levels, _BRIGHT_QUANTILE)) & (variances > 0)
        return float(1 - correlations[is_used].mean()) if is_used.any() else 0.0


def sample_probe_sets(chip: Chip) -> Ints:
    """Return the indices of evenly spaced probe sets: all of them on a small chip."""
    set_count = len(chip.probe_sets)
    return np.arange(0, set_count, max(set_count // _SAMPLE_SET_COUNT, 1))


def compute_level_ranks(array: OneArray) -> Floats:
    """Return the standardised ranks of the sampled probe sets' mean log2 PM."""
    logs, offsets = _sample_logs(array, sample_probe_sets(array.chip))
    return _standardise_ranks(_average_sets(logs, offsets))


def build_profile(chip: Chip, ranks: Floats) -> ReferenceProfile:
    """Build the profile from each reference array's ``rank_levels``: arrays × probe sets."""
    total = ranks.sum(axis=0)
    distances = [1 - row @ _standardise_ranks(total - row) for row in ranks]
    limit = max(_SPREAD_FACTOR * float(np.quantile(distances, _SPREAD_QUANTILE)), _MIN_LIMIT)
    return ReferenceProfile("levels", sample_probe_sets(chip), total / len(ranks), limit)


def select_probes(chip: Chip, probe_sets: Ints) -> tuple[Ints, Ints]:
    """Return the indices of the probes of ``probe_sets``, and each set's offset among those."""
    sizes = np.diff(chip.offsets)[probe_sets]
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(chip.offsets[probe_sets] - offsets[:-1], sizes)
    return np.arange(offsets[-1]) + shifts, offsets


def _sample_logs(array: OneArray, probe_sets: Ints) -> tuple[Floats, Ints]:
    probes, offsets = select_probes(array.chip, probe_sets)
    return np.log2(np.maximum(array.pm[probes], 1)), offsets


def _average_sets(values: Floats, offsets: Ints) -> Floats:
    means: Floats = np.add.reduceat(values, offsets[:-1]) / np.diff(offsets)
    return means


def _centre_sets(values: Floats, offsets: Ints) -> Floats:
    return values - np.repeat(_average_sets(values, offsets), np.diff(offsets))


def _standardise_ranks(values: Floats) -> Floats:
    """Return centred ranks of unit length, whose dot product is Spearman's correlation."""
    centred: Floats = compute_average_ranks(values) - (len(values) + 1) / 2
    return centred / (float(np.linalg.norm(centred)) or 1)
