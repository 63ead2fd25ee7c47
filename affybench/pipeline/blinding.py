"""Rename and shuffle simulated arrays, so that a user's code learns nothing of the truth.

A simulated chip names its spikes as the real one does and so sorts them together, and a design
lists replicates side by side.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from affybench.model.chip import Arrays, Chip
from affybench.model.design import Replicates
from affybench.model.expression import Expression
from affybench.model.types import Ints
from affybench.pipeline.reference_profile import select_probes
from affybench.pipeline.step_invocation import resolve_axes
from affybench.steps.contract import Axes, Axis
lazy from affybench.data.simulator.parameters import SIMULATED_CHIP_PREFIX


@dataclass(frozen=True, eq=False)
class Blinding:
    """Index ``i`` of what a user's code sees holds the real ``order[i]``."""

    real: Arrays
    # The same arrays, renamed and shuffled, on a chip whose probe sets are too.
    blinded: Arrays
    array_order: Ints
    set_order: Ints
    probe_order: Ints

    def blind_replicates(self, real: Replicates | None) -> Replicates | None:
        if real is None:
            return None
        group_order = self._get_group_order(real)
        blinded_index = np.argsort(self.array_order)
        comparisons = tuple(
            (
                tuple(blinded_index[list(first)].tolist()),
                tuple(blinded_index[list(second)].tolist()),
            )
            for first, second in real.comparisons
        )
        names = tuple(f"group_{number + 1}" for number in range(len(group_order)))
        group_of = np.argsort(group_order)[real.group_of[self.array_order]]
        return Replicates(names, group_of, comparisons)

    def blind_expression(
        self, real: Expression, replicates: Replicates | None = None
    ) -> Expression:
        """Blind a finished matrix. Its extras are dropped, since their order would leak."""
        names, columns = self.blinded.names, self.array_order
        if real.columns_are == "groups":
            blinded = self.blind_replicates(replicates)
            assert replicates is not None
            assert blinded is not None
            names, columns = blinded.names, self._get_group_order(replicates)
        cells = np.ix_(self.set_order, columns)
        return replace(
            real,
            probe_sets=self.blinded.chip.probe_sets,
            columns=names,
            values=real.values[cells],
            se=None if real.se is None else real.se[cells],
            extras={},
        )

    def unblind_expression(
        self,
        blinded: Expression,
        replicates: Replicates | None = None,
        axes: Mapping[str, Axes] = frozendict(),
    ) -> Expression:
        """Restore the real names and order. ``replicates`` are the real ones."""
        sets, probes = np.argsort(self.set_order), np.argsort(self.probe_order)
        arrays = np.argsort(self.array_order)
        names, columns = self.real.names, arrays
        if blinded.columns_are == "groups":
            assert replicates is not None
            names, columns = replicates.names, np.argsort(self._get_group_order(replicates))
        orders = {Axis.PROBE_SET: sets, Axis.PROBE: probes, Axis.ARRAY: arrays}
        lengths = {axis: len(order) for axis, order in orders.items()}
        extras = {}
        for name, values in blinded.extras.items():
            is_pooled = blinded.columns_are == "groups"
            for index, axis in enumerate(
                resolve_axes(name, values.shape, axes, lengths, is_pooled)
            ):
                if axis in orders:
                    values = values.take(orders[axis], axis=index)
            extras[name] = values
        return replace(
            blinded,
            probe_sets=self.real.chip.probe_sets,
            columns=names,
            values=blinded.values[np.ix_(sets, columns)],
            se=None if blinded.se is None else blinded.se[np.ix_(sets, columns)],
            extras=extras,
        )

    def _get_group_order(self, real: Replicates) -> Ints:
        return np.array(list(dict.fromkeys(real.group_of[self.array_order].tolist())))


def blind_arrays(arrays: Arrays) -> Blinding | None:
    """Return None for real arrays. The probe sets' order depends on the chip alone, for fits."""
    chip = arrays.chip
    if not chip.name.startswith(SIMULATED_CHIP_PREFIX):
        return None
    set_order = _create_permutation(len(chip.probe_sets), chip.name, *chip.probe_sets)
    blinded_chip, probe_order = _reorder_chip(chip, set_order)
    # Seeded by the content, so that no fixed list of indices is right for every simulation.
    array_order = _create_permutation(len(arrays.names), arrays.fingerprint(0), *arrays.names)
    names = tuple(f"array_{number + 1:04d}" for number in range(len(array_order)))
    finder = arrays.find_sequences
    blinded = replace(
        arrays.take(array_order.tolist(), names),
        chip=blinded_chip,
        find_sequences=finder and (lambda: finder()[probe_order]),
    )
    return Blinding(arrays, blinded, array_order, set_order, probe_order)


def _create_permutation(count: int, *seeds: str) -> Ints:
    seed = int.from_bytes(hashlib.sha256("\n".join(seeds).encode()).digest())
    return np.random.default_rng(seed).permutation(count)


def _reorder_chip(chip: Chip, set_order: Ints) -> tuple[Chip, Ints]:
    probes, offsets = select_probes(chip, set_order)
    reordered = replace(
        chip,
        probe_sets=tuple(f"set_{number + 1:06d}" for number in range(len(set_order))),
        offsets=offsets,
        pm=chip.pm[probes],
        mm=chip.mm[probes],
        sequences=None if chip.sequences is None else chip.sequences[probes],
    )
    return reordered, probes
