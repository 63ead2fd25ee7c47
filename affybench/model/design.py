"""What is known to be true of an experiment, and which arrays are compared."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

lazy import numpy as np

from affybench.model.types import Bools, Floats, Ints

# "replicates" is an ordinary study: nothing is known but, at most, which arrays are replicates.
DesignKind = Literal["spike-in", "dilution", "two-group", "replicates"]

# The array indices of two sets of replicates; differences are second minus first.
type Comparison = tuple[tuple[int, ...], tuple[int, ...]]


def group_indices[Label: Hashable](labels: Iterable[Label]) -> dict[Label, tuple[int, ...]]:
    """Return the indices of each label, in order of first appearance."""
    indices: dict[Label, list[int]] = {}
    for index, label in enumerate(labels):
        indices.setdefault(label, []).append(index)
    return {label: tuple(group) for label, group in indices.items()}


def _create_empty_pairs() -> Ints:
    return np.empty((0, 2), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Design:
    """The truth of an experiment. Indices refer to ``arrays``; a kind's unused fields are empty."""

    kind: DesignKind
    arrays: tuple[str, ...]
    # Per array, a label that its replicates share.
    groups: tuple[str, ...]
    # Per array, its wafer or round.
    blocks: tuple[str, ...] = ()
    # Probe sets that are neither spikes nor nulls.
    excluded: tuple[str, ...] = ()

    # The spikes, or a dilution's constant controls, and their pM: arrays × spikes.
    spikes: tuple[str, ...] = ()
    concentrations: Floats = field(default_factory=lambda: np.empty((0, 0)))
    # Rows of (earlier, later); M is later minus earlier.
    pairs: Ints = field(default_factory=_create_empty_pairs)
    twofold_pairs: Ints = field(default_factory=_create_empty_pairs)
    # In a user's design each pair is listed once and enters in both directions.
    both_directions: bool = False
    core: tuple[int, ...] = ()
    # A spike-in's two-fold comparisons, or the one comparison of a two-group study.
    comparisons: tuple[Comparison, ...] = ()

    # Dilution, per array: the tissue and its µg.
    tissues: tuple[str, ...] = ()
    amounts: tuple[float, ...] = ()

    # Two groups: each probe set's true ratio, second group over first. 1 marks a null, and a
    # probe set that is not listed is not scored.
    fold_changes: dict[str, float] = field(default_factory=dict)

    def get_core_pair_mask(self) -> Bools:
        """Return which of ``pairs`` consist of core arrays."""
        return np.asarray(np.isin(self.pairs, self.core).all(axis=1) | (not self.core))

    def get_replicates(self) -> Replicates:
        names = tuple(dict.fromkeys(self.groups))
        group_of = np.array([names.index(group) for group in self.groups], dtype=np.int64)
        return Replicates(names, group_of, self.comparisons)


@dataclass(frozen=True, eq=False)
class Replicates:
    """The only part of a design that a step may ask for."""

    names: tuple[str, ...]
    # Per array, an index into ``names``.
    group_of: Ints
    comparisons: tuple[Comparison, ...] = ()
