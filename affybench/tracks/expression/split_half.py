"""Split every probe set in two, so that a method can run on each half separately."""

from dataclasses import dataclass, fields, replace

import numpy as np

from affybench.model.chip import Arrays, Chip
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Bools, Ints

MIN_PROBES = 8
MIN_PROBE_SETS = 10
# Across two arrays, every correlation is 1 or −1.
MIN_ARRAYS = 3

PROBE_SETS_NOT_SPLIT = DiagnosticType(
    "probe_sets_not_split",
    Severity.INFO,
    "Split-half agreement uses {split_count:,} of the {total:,} probe sets. The others have "
    "fewer than {min_probes} probes, or too few that no other probe set shares.",
)
TOO_FEW_ARRAYS_TO_SPLIT = DiagnosticType(
    "too_few_arrays_to_split",
    Severity.ERROR,
    "Split-half agreement needs at least {minimum} arrays.",
)
TOO_FEW_PROBE_SETS_TO_SPLIT = DiagnosticType(
    "too_few_probe_sets_to_split",
    Severity.ERROR,
    "Split-half agreement needs {minimum} probe sets of at least {min_probes} probes, and "
    "{chip} has {count}.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class _HalfChip(Chip):
    whole: Chip

    def other_cells(self) -> Ints:
        """Exclude the probes of the other half, which plug-in code must not read."""
        return self.whole.other_cells()


@dataclass(frozen=True, eq=False)
class ProbeSplit:
    """The probe sets that can be split, and each one's probes in either half."""

    chip: Chip
    probe_set_indices: Ints
    first_mask: Bools
    """For each probe of the chip, whether it is in the first half."""
    second_mask: Bools

    @property
    def probe_sets(self) -> tuple[str, ...]:
        return tuple(self.chip.probe_sets[index] for index in self.probe_set_indices.tolist())

    def get_notes(self) -> list[Diagnostic]:
        split_count, total = len(self.probe_set_indices), len(self.chip.probe_sets)
        if split_count == total:
            return []
        return [PROBE_SETS_NOT_SPLIT(split_count=split_count, total=total, min_probes=MIN_PROBES)]

    def split_arrays(self, arrays: Arrays, *, is_plugin: bool) -> tuple[Arrays, Arrays]:
        """Return ``arrays`` on the layout of each half.

        For plug-in code, the second half lists its probe sets in another order; otherwise random
        numbers from a fixed seed would agree between the halves. Such code also cannot read the
        other half as unused cells. The built-in VSN can, but fits only a scale and an offset.
        """
        indices = second_indices = self.probe_set_indices
        if is_plugin:
            second_indices = np.random.default_rng(0).permutation(indices)
            chip = {field.name: getattr(arrays.chip, field.name) for field in fields(Chip)}
            arrays = replace(arrays, chip=_HalfChip(**chip, whole=arrays.chip))
        return (
            self._select_probes(arrays, self.first_mask, indices),
            self._select_probes(arrays, self.second_mask, second_indices),
        )

    def _select_probes(self, arrays: Arrays, mask: Bools, indices: Ints) -> Arrays:
        """Return ``arrays`` with the probes in ``mask`` of the probe sets ``indices``."""
        chip = arrays.chip
        new_indices = np.full(len(chip.probe_sets), -1)
        new_indices[indices] = np.arange(len(indices))
        owners = new_indices[_get_probe_set_indices(chip)[mask]]
        probes = np.flatnonzero(mask)[np.argsort(owners, kind="stable")]
        half_chip = replace(
            chip,
            probe_sets=tuple(chip.probe_sets[index] for index in indices.tolist()),
            offsets=np.concatenate([[0], np.cumsum(np.bincount(owners))]),
            pm=chip.pm[probes],
            mm=chip.mm[probes],
            sequences=None if chip.sequences is None else chip.sequences[probes],
        )
        finder = arrays.find_sequences
        return replace(arrays, chip=half_chip, find_sequences=finder and (lambda: finder()[probes]))


def split_probes(chip: Chip, array_count: int) -> ProbeSplit:
    """Split each probe set into its first ⌊n/2⌋ probes, in the layout's order, and the rest.

    A cell that several probe sets share is assigned to the half of its first occurrence.
    """
    if array_count < MIN_ARRAYS:
        raise Unsupported(TOO_FEW_ARRAYS_TO_SPLIT(minimum=MIN_ARRAYS, count=array_count))
    sizes, owners = np.diff(chip.offsets), _get_probe_set_indices(chip)
    eligible = np.flatnonzero((sizes >= MIN_PROBES)[owners])
    is_first = eligible - chip.offsets[owners[eligible]] < sizes[owners[eligible]] // 2
    pm = chip.pm[eligible]
    pairs = np.column_stack([pm, np.where(chip.mm[eligible] < 0, pm, chip.mm[eligible])])
    _, first_occurrences, cell_indices = np.unique(
        pairs.ravel(), return_index=True, return_inverse=True
    )
    cell_is_first = is_first[first_occurrences // 2][cell_indices].reshape(pairs.shape)
    first, second = np.zeros((2, len(owners)), dtype=bool)
    first[eligible], second[eligible] = cell_is_first.all(axis=1), ~cell_is_first.any(axis=1)
    is_split = np.isin(np.arange(len(sizes)), np.intersect1d(owners[first], owners[second]))
    if is_split.sum() < MIN_PROBE_SETS:
        raise Unsupported(
            TOO_FEW_PROBE_SETS_TO_SPLIT(
                minimum=MIN_PROBE_SETS, min_probes=MIN_PROBES, chip=chip.name, count=is_split.sum()
            )
        )
    return ProbeSplit(
        chip, np.flatnonzero(is_split), first & is_split[owners], second & is_split[owners]
    )


def _get_probe_set_indices(chip: Chip) -> Ints:
    return np.repeat(np.arange(len(chip.probe_sets)), np.diff(chip.offsets))
