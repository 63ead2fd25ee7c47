"""Build a Design of each kind: its replicates, pairs and comparisons.

The order of the arrays is preserved.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from affybench.model.design import Design, group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.diagnostics import emit_diagnostic

UNEQUAL_REPLICATES = DiagnosticType(
    "unequal_replicate_concentrations",
    Severity.ERROR,
    'the arrays of "{experiment}" differ in their concentrations ({arrays:list}).',
    "Correct the concentrations or the labels.",
)
NO_REPLICATES = DiagnosticType(
    "no_replicates",
    Severity.WARNING,
    "{source}: each of the {array_count} arrays is in a separate group ({groups:list3}), so there "
    "are no replicates.",
    "Group the arrays by a column in which replicates have the same value.",
)


def spike_in_design(
    arrays: Sequence[str],
    spikes: Sequence[str],
    concentrations: ArrayLike,
    blocks: Sequence[str] = (),
    experiments: Sequence[str] = (),
) -> Design:
    """Build a spike-in with all its pairs. ``concentrations`` is arrays × spikes, in pM.

    Arrays with the same concentrations are replicates, and any other two of one block are a pair.
    Without ``experiments``, each set of replicates is one experiment.
    """
    levels = np.array(concentrations, dtype=np.float64, order="C")
    mixtures = [tuple(row) for row in levels.tolist()]
    replicates = group_indices(mixtures)
    numbers = {mixture: number for number, mixture in enumerate(replicates)}
    if not experiments:
        experiments = [f"mixture {numbers[mixture] + 1}" for mixture in mixtures]
    by_experiment = group_indices(experiments)
    for name, indices in by_experiment.items():
        if len({mixtures[index] for index in indices}) > 1:
            raise InputError(
                UNEQUAL_REPLICATES(experiment=name, arrays=[arrays[index] for index in indices])
            )
    labels = {
        mixture: "+".join(dict.fromkeys(experiments[index] for index in indices))
        for mixture, indices in replicates.items()
    }
    groups = tuple(labels[mixture] for mixture in mixtures)
    mixture_indices = np.array([numbers[mixture] for mixture in mixtures], dtype=np.int64)
    distinct = levels[[indices[0] for indices in replicates.values()]]
    twofold = np.array([_is_twofold(mixture, distinct) for mixture in distinct])
    paired = mixture_indices[:, None] != mixture_indices
    if blocks:
        paired &= np.array(blocks)[:, None] == np.array(blocks)
    pairs = np.argwhere(np.triu(paired))
    return Design(
        "spike-in",
        tuple(arrays),
        groups,
        tuple(blocks),
        spikes=tuple(spikes),
        concentrations=levels,
        pairs=pairs,
        twofold_pairs=pairs[twofold[mixture_indices[pairs[:, 0]], mixture_indices[pairs[:, 1]]]],
        both_directions=True,
        core=tuple(range(len(arrays))),
        comparisons=tuple(
            (first, second)
            for first, second in combinations(by_experiment.values(), 2)
            if twofold[mixture_indices[first[0]], mixture_indices[second[0]]]
        ),
    )


def _is_twofold(first: Floats, second: Floats) -> Bools:
    """For each row of ``second``, whether most of the spikes that differ do so exactly two-fold."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    doubled = (low > 0) & (np.abs(high - 2 * low) <= 1e-9 * high)
    return np.asarray(2 * doubled.sum(axis=1) > (first != second).sum(axis=1))


def _create_pair_array(pairs: Iterable[tuple[int, int]]) -> Ints:
    return np.array(list(pairs), dtype=np.int64).reshape(-1, 2)


def apply_selection(
    design: Design,
    experiments: Sequence[str],
    *,
    comparisons: Sequence[tuple[str, str]],
    unpaired: Sequence[int] = (),
    not_twofold: Sequence[int] = (),
    core: Sequence[int] = (),
) -> Design:
    """Restrict a spike-in to a published assessment's selection. Each pair then has one direction.

    ``comparisons`` names the two-fold comparisons of experiments; the two-fold pairs are theirs
    within a block. No pair has an array of ``unpaired``, and no two-fold pair one of
    ``not_twofold``.
    """
    by_experiment = group_indices(experiments)
    selected = tuple((by_experiment[first], by_experiment[second]) for first, second in comparisons)
    compared_pairs = {
        frozenset((i, j)) for first, second in selected for i in first for j in second
    }
    pairs = [(i, j) for i, j in design.pairs.tolist()]
    twofold = [pair for pair in pairs if frozenset(pair) in compared_pairs]
    return replace(
        design,
        pairs=_create_pair_array(pair for pair in pairs if set(pair).isdisjoint(unpaired)),
        twofold_pairs=_create_pair_array(
            pair for pair in twofold if set(pair).isdisjoint(not_twofold)
        ),
        both_directions=False,
        core=tuple(sorted(core)) or design.core,
        comparisons=selected,
    )


def create_dilution_design(
    arrays: Sequence[str],
    tissues: Sequence[str],
    amounts: Sequence[float],
    controls: Mapping[str, float] | None = None,
    blocks: Sequence[str] = (),
) -> Design:
    """Build a dilution series. ``controls`` are the spikes with the same pM on every array."""
    controls = controls or {}
    return Design(
        "dilution",
        tuple(arrays),
        tuple(f"{tissue} {amount:g}" for tissue, amount in zip(tissues, amounts, strict=True)),
        tuple(blocks),
        spikes=tuple(controls),
        concentrations=np.tile(np.array(list(controls.values()), np.float64), (len(arrays), 1)),
        tissues=tuple(tissues),
        amounts=tuple(map(float, amounts)),
    )


def create_replicate_design(
    arrays: Sequence[str], groups: Sequence[str], blocks: Sequence[str] = ()
) -> Design:
    return Design("replicates", tuple(arrays), tuple(groups), tuple(blocks))


def warn_if_unreplicated(design: Design, source: object) -> None:
    """Warn if the group labels that ``source`` assigns are all distinct."""
    has_labels = design.kind in ("replicates", "two-group")
    if has_labels and len(set(design.groups)) == len(design.groups):
        emit_diagnostic(
            NO_REPLICATES(source=source, array_count=len(design.arrays), groups=design.groups)
        )


def create_two_group_design(
    arrays: Sequence[str],
    groups: Sequence[str],
    control: str,
    fold_changes: Mapping[str, float],
    blocks: Sequence[str] = (),
) -> Design:
    """Build two groups. ``fold_changes`` are the true ratios of the other group to ``control``."""
    in_control = group_indices(group == control for group in groups)
    return Design(
        "two-group",
        tuple(arrays),
        tuple(groups),
        tuple(blocks),
        comparisons=((in_control[True], in_control[False]),),
        fold_changes=dict(fold_changes),
    )
