"""Least absolute deviations (LAD) analysis of two treatments, after Ge (2008).

It estimates each probe set's log ratio, its standard error and its sensitivity to added outliers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, Unsupported, create_unknown_name_error
from affybench.model.types import Floats, Ints
from affybench.numerics.lad_inference import DensityEstimator, TwoTreatmentFit
from affybench.numerics.two_way_lad import fit_median_polish
from affybench.runtime.parallel import map_parallel, split_range

TOO_MANY_PROBES = DiagnosticType(
    "too_many_probes_for_sensitivity",
    Severity.ERROR,
    "the probe set has {probe_count} probes, and sensitivity curves are limited to {limit}.",
    "Choose a smaller probe set.",
)
NON_POSITIVE_INTENSITIES = DiagnosticType(
    "non_positive_lad_intensities",
    Severity.ERROR,
    "LAD requires positive corrected intensities, but their minimum is {minimum:g}.",
)

OUTLIER_CUTOFFS = (0.3, 0.5)
# The number of refits for two added observations is quadratic in the probe count.
MAX_SENSITIVITY_PROBES = 100
_POLISH_ITERATIONS = 30
_PROBE_SETS_PER_BLOCK = 256
# This bounds the memory of the refits.
_REFITS_PER_BLOCK = 256

# The treatment and the probe (numbered from 1) of an added observation.
type ObservationKey = tuple[str, int]


def _summarise_fit(pair: TwoTreatmentFit, density: DensityEstimator) -> pd.DataFrame:
    """Return the rows of ``LadAnalysis.table`` for the probe sets of ``pair``."""

    def sum_by_probe_set(per_observation: ArrayLike) -> Floats:
        return np.add.reduceat(np.asarray(per_observation).sum(axis=0), pair.offsets[:-1])

    data = pair.log_pm, pair.offsets, pair.treatment
    polish_fit = fit_median_polish(*data, _POLISH_ITERATIONS)
    absolute_residuals, probe_counts = np.abs(pair.compute_residuals()), np.diff(pair.offsets)
    sparsity = pair.estimate_sparsity(density)
    se = pair.compute_standard_error(sparsity)
    return pd.DataFrame(
        {
            "probes": probe_counts,
            "mean": pair.fit.effects.mean(axis=1),
            "log_ratio": pair.log_ratio,
            "se": se,
            "standardised_log_ratio": pair.log_ratio / se,
            "influence_bound": sparsity,
            "sae": sum_by_probe_set(absolute_residuals),
            "polish_sae": sum_by_probe_set(np.abs(polish_fit.compute_residuals(*data))),
            "polish_log_ratio": polish_fit.effects[:, 1] - polish_fit.effects[:, 0],
        }
        | {
            f"outlier_ratio_{cutoff}": sum_by_probe_set(absolute_residuals > cutoff)
            / (probe_counts * len(absolute_residuals))
            for cutoff in OUTLIER_CUTOFFS
        }
    )


@dataclass(frozen=True, eq=False)
class ProbeSetFit:
    """The LAD fit of one probe set. Its tables have a row per probe, numbered from 1."""

    treatments: tuple[str, str]
    arrays: tuple[str, ...]
    pair: TwoTreatmentFit

    @property
    def intensities(self) -> pd.DataFrame:
        """log2 PM after background correction and normalisation."""
        return self._create_probe_frame(self.pair.log_pm)

    @property
    def residuals(self) -> pd.DataFrame:
        return self._create_probe_frame(self.pair.compute_residuals())

    @property
    def observation_keys(self) -> list[ObservationKey]:
        probes = range(1, self.pair.log_pm.shape[1] + 1)
        return [(treatment, probe) for treatment in self.treatments for probe in probes]

    def sensitivity(self, values: ArrayLike | None = None) -> pd.DataFrame:
        """Return the change in the log ratio caused by one added observation.

        Rows are its log2 ``values`` (default: an even grid); columns are (treatment, probe).
        """
        grid, keys = self._create_grid(values, 200), self.observation_keys
        changes = [self._compute_changes([index], grid[:, None]) for index in range(len(keys))]
        columns = pd.MultiIndex.from_tuples(keys, names=["treatment", "probe"])
        return pd.DataFrame(np.transpose(changes), pd.Index(grid, name="value"), columns)

    def sensitivity_surface(
        self, first: ObservationKey, second: ObservationKey, values: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Return the change in the log ratio caused by two added observations.

        Rows are the log2 ``values`` at ``first``, and columns are those at ``second``.
        """
        grid, keys = self._create_grid(values, 60), self.observation_keys
        for key in {first, second} - set(keys):
            raise create_unknown_name_error("(treatment, probe)", str(key), map(str, keys))
        added = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1).reshape(-1, 2)
        key_indices = [keys.index(first), keys.index(second)]
        return pd.DataFrame(
            self._compute_changes(key_indices, added).reshape(len(grid), -1), grid, grid
        )

    def sensitivity_bounds(self) -> pd.DataFrame:
        """Return the extreme changes in the log ratio that one or two added observations cause."""
        keys, log_pm = self.observation_keys, self.pair.log_pm
        # The log ratio is non-increasing in the first treatment's values and non-decreasing in the
        # second's, so the bounds are attained at extreme values.
        increments = np.repeat([-1, 1], len(keys) // 2) * 10 * (np.ptp(log_pm) + 1)
        rows = []
        for count in (1, 2):
            combinations = list(combinations_with_replacement(range(len(keys)), count))
            minima, maxima = np.transpose(
                [
                    self._compute_changes(
                        key_indices,
                        log_pm.mean() + np.outer([-1, 1], increments[list(key_indices)]),
                    )
                    for key_indices in combinations
                ]
            )
            lowest_at, highest_at = (
                tuple(keys[index] for index in combinations[position])
                for position in (minima.argmin(), maxima.argmax())
            )
            rows.append((minima.min(), maxima.max(), lowest_at, highest_at))
        columns = ["lowest", "highest", "lowest_at", "highest_at"]
        return pd.DataFrame(rows, pd.Index([1, 2], name="added"), columns)

    def _create_probe_frame(self, table: Floats) -> pd.DataFrame:
        probes = pd.RangeIndex(1, table.shape[1] + 1, name="probe")
        return pd.DataFrame(table.T, probes, list(self.arrays))

    def _create_grid(self, values: ArrayLike | None, point_count: int) -> Floats:
        if values is None:
            # The margin covers every probe's values, shifted to the other treatment.
            log_pm, margin = self.pair.log_pm, abs(self.pair.log_ratio[0]) + 1
            return np.linspace(log_pm.min() - margin, log_pm.max() + margin, point_count)
        return np.asarray(values, dtype=np.float64).ravel()

    @cached_property
    def _refitter(self) -> LadRefitter:
        probe_count = self.pair.log_pm.shape[1]
        if probe_count > MAX_SENSITIVITY_PROBES:
            raise InputError(TOO_MANY_PROBES(probe_count=probe_count, limit=MAX_SENSITIVITY_PROBES))
        return LadRefitter(self.pair.log_pm, self.pair.treatment)

    def _compute_changes(self, key_indices: Sequence[int], values: Floats) -> Floats:
        """Return the change for each row of ``values``, added at those ``observation_keys``."""
        cells = [divmod(index, self.pair.log_pm.shape[1]) for index in key_indices]
        changes = self._refitter.compute_log_ratios(cells, values) - self.pair.log_ratio
        return changes.round(9) + 0.0  # Adding 0.0 converts -0.0 to 0.0.


@dataclass(frozen=True, eq=False, repr=False)
class LadAnalysis:
    """The log ratios of ``treatments[1]`` to ``treatments[0]``; ``table`` is by probe set."""

    table: pd.DataFrame
    treatments: tuple[str, str]
    # The arrays of each treatment.
    arrays: tuple[Sequence[str], Sequence[str]]
    density: DensityEstimator
    log_pm: Floats
    offsets: Ints

    def __repr__(self) -> str:
        return f"LAD analysis of {self.treatments[1]} against {self.treatments[0]}\n{self.table}"

    def probe_set(self, name: str) -> ProbeSetFit:
        """Return the fit of the probe set ``name``, with its residuals and sensitivity curves."""
        names = list(self.table.index)
        if name not in names:
            raise create_unknown_name_error("probe set", name, names)
        pair = _fit_probe_sets(self.log_pm, self.offsets[names.index(name) :][:2], self.arrays)
        return ProbeSetFit(self.treatments, (*self.arrays[0], *self.arrays[1]), pair)


def compute_log_intensities(pm: Floats) -> Floats:
    """Replace the corrected intensities ``pm`` with their log2, and return the same array."""
    if not pm.min() > 0:
        raise Unsupported(NON_POSITIVE_INTENSITIES(minimum=pm.min()))
    return np.log2(pm, out=pm)


def add_concentrations(analysis: LadAnalysis, design: Design) -> None:
    """Add each spike's concentration (pM) in the two treatments to ``analysis.table``."""
    for column, arrays in zip(("first", "second"), analysis.arrays, strict=True):
        levels = design.concentrations[design.arrays.index(arrays[0])]
        analysis.table[f"concentration_{column}"] = pd.Series(levels, design.spikes)


def fit_lad_analysis(
    log_pm: Floats,
    offsets: Ints,
    probe_sets: Sequence[str],
    arrays: Mapping[str, Sequence[str]],
    density: DensityEstimator = "hall-sheather",
) -> LadAnalysis:
    """Fit every probe set of ``log_pm`` (arrays × probes).

    ``arrays`` maps each of two treatments to its array names, in the order of the rows.
    """
    (first, first_arrays), (second, second_arrays) = arrays.items()
    groups = first_arrays, second_arrays

    def summarise_block(block: slice) -> pd.DataFrame:
        block_offsets = offsets[block.start : block.stop + 1]
        return _summarise_fit(_fit_probe_sets(log_pm, block_offsets, groups), density)

    blocks = split_range(len(offsets) - 1, _PROBE_SETS_PER_BLOCK)
    table = pd.concat(map_parallel(summarise_block, blocks, "Fitting probe sets"))
    table.index = pd.Index(probe_sets, name="probe_set")
    return LadAnalysis(table, (first, second), groups, density, log_pm, offsets)


def _fit_probe_sets(
    log_pm: Floats, offsets: Ints, groups: tuple[Sequence[str], Sequence[str]]
) -> TwoTreatmentFit:
    """Fit the consecutive probe sets whose columns of ``log_pm`` ``offsets`` delimits."""
    first_count = len(groups[0])
    comparison = tuple(range(first_count)), tuple(range(first_count, len(log_pm)))
    return TwoTreatmentFit.from_comparison(
        log_pm[:, offsets[0] : offsets[-1]], offsets - offsets[0], comparison
    )


class LadRefitter:
    """Updates the LAD log ratio of one probe set for added observations, without a full fit.

    With the probe effects profiled out, the sum of absolute errors is convex and piecewise linear
    in the log ratio. Its slope increases by 1 at each breakpoint, where observations of the two
    treatments cross at their probe's median. The minimiser is therefore the median breakpoint,
    and an added observation changes only the breakpoints of its probe.
    """

    def __init__(self, log_pm: Floats, treatment: Ints) -> None:
        """``log_pm`` is arrays × probes, and ``treatment`` is 0 or 1 for each array."""
        self._sorted_values = [np.sort(log_pm[treatment == group].T, axis=1) for group in (0, 1)]
        breakpoints = _compute_breakpoints(*self._sorted_values)
        order = np.argsort(breakpoints, axis=None)
        self._breakpoints, self._probe_indices = (
            breakpoints.ravel()[order],
            order // breakpoints.shape[1],
        )

    def compute_log_ratios(self, cells: Sequence[tuple[int, int]], values: Floats) -> Floats:
        """Return a log ratio per row of ``values``, added at (treatment, probe) ``cells``."""
        probes = {probe for _, probe in cells}
        is_unaffected = np.ones(len(self._sorted_values[0]), dtype=bool)
        is_unaffected[list(probes)] = False
        fixed = self._breakpoints[is_unaffected[self._probe_indices]]
        medians = []
        for block in split_range(len(values), _REFITS_PER_BLOCK):
            recomputed = np.hstack(
                [self._recompute_breakpoints(probe, cells, values[block]) for probe in probes]
            )
            # Trim equally from both ends the fixed breakpoints that cannot be the median.
            trim_count = max((len(fixed) - recomputed.shape[1]) // 2 - 1, 0)
            central = np.tile(fixed[trim_count : len(fixed) - trim_count], (len(recomputed), 1))
            ordered = np.sort(np.hstack([recomputed, central]), axis=1)
            half = ordered.shape[1] // 2
            medians.append(ordered[:, half - 1 : half + 1].mean(axis=1))
        return np.concatenate(medians)

    def _recompute_breakpoints(
        self, probe: int, cells: Sequence[tuple[int, int]], values: Floats
    ) -> Floats:
        enlarged = []
        for group, observed in enumerate(self._sorted_values):
            added = values[:, [cell == (group, probe) for cell in cells]]
            enlarged.append(np.sort(np.hstack([np.tile(observed[probe], (len(values), 1)), added])))
        return _compute_breakpoints(*enlarged)


def _compute_breakpoints(first: Floats, second: Floats) -> Floats:
    """Return each probe's breakpoints from its sorted values in the two treatments (rows).

    The pooled values split below and above their median; the splits coincide for an even count.
    """
    count = first.shape[1] + second.shape[1]
    breakpoints = []
    for lower_count in (count // 2, count - count // 2):
        ranks = np.arange(max(lower_count - first.shape[1], 0), min(second.shape[1], lower_count))
        breakpoints.append(second[:, ranks] - first[:, lower_count - 1 - ranks])
    return np.hstack(breakpoints)
