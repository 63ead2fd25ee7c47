"""A simulated chip: the sequence, the position and the binding constants of each probe.

Bases are coded 0 to 3 for A, C, G and T.
"""

from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from affybench.data.simulator.parameters import (
    SIMULATED_CHIP_PREFIX,
    STACKING_ENERGIES,
    SimulatorParameters,
)
from affybench.data.simulator.random_streams import (
    Float32Array,
    compute_exp,
    create_generator,
    draw_normal,
)
from affybench.model.chip import PROBE_LENGTH, Chip
from affybench.model.design import Design
from affybench.model.types import Bytes, Floats, Ints

PROBE_SET_RANGE = (20, 200_000)
# Binding constants relative to a probe's for its own target: of a dead probe, of a probe for an
# off-target transcript, and of an excluded probe set for its homologous spike.
_DEAD_BINDING = 0.02
_OFF_TARGET_BINDING = 0.05
_HOMOLOG_BINDING = 0.25

BASE_LETTERS = np.frombuffer(b"ACGT", dtype=np.uint8)
MIDDLE_BASE_INDEX = 12
# A duplex frays at its ends, so terminal dinucleotides have low weights.
STACK_WEIGHTS = (1 - np.linspace(-0.95, 0.95, PROBE_LENGTH - 1) ** 2).astype(np.float32)

# As on HG-U95A: the transcripts' G + C fraction, and the bases from one probe to the next.
_GC_MEAN, _GC_SD = 0.48, 0.05
_MEAN_PROBE_SPACING = 17


@dataclass(frozen=True)
class ChipPlan:
    """With the design and the parameters, this determines the chip and the background RNA."""

    probe_sets: int = 1000
    pairs: int = 16
    seed: int = 0
    # The minimum number of cells along an edge; it is increased to fit the probes.
    side: int = 0


@dataclass(frozen=True, eq=False)
class Surface:
    """The chemistry of every cell, as row pairs × (PM row, MM row) × columns.

    Binding constants are per pM, and 0 in a cell without a probe.
    """

    chip: Chip
    # The index of each pair's target transcript; its middle axis has length 1.
    target: Ints
    energy: Float32Array
    specific: Float32Array
    # The fraction of specific duplexes that survive the wash.
    retained: Float32Array
    nonspecific: Float32Array
    # Cross-hybridisation: these cells also bind those transcripts, with those constants.
    cross_cells: Ints
    cross_targets: Ints
    cross_binding: Float32Array
    # The bright border cells with which the scanner aligns the grid.
    alignment_cells: Ints


def build_surface(
    plan: ChipPlan, design: Design, names: tuple[str, ...], parameters: SimulatorParameters
) -> Surface:
    """Draw the chip. ``names`` starts with the design's spikes, then its excluded probe sets."""
    probe_set_count, pairs, seed = plan.probe_sets, plan.pairs, plan.seed
    side = 2 * ceil(max(plan.side / 2, sqrt(probe_set_count * pairs / 2) + 2))
    pm = _draw_pm_cells(probe_set_count * pairs, side, seed).reshape(probe_set_count, pairs)
    cells = np.stack([pm, pm + side], axis=-1)

    probes = _draw_probe_sequences(probe_set_count, pairs, seed)
    copies, originals = _draw_homologous_probes(design, names, pairs, seed)
    probes[copies] = probes[originals]
    energy = np.stack(
        [
            compute_stacking_energy(sequences)
            for sequences in (probes, create_mismatch_probes(probes))
        ],
        -1,
    )
    strength = _draw_duplex_strength(energy, parameters, seed)
    shape = (probe_set_count, pairs)
    labelling = draw_normal(create_generator("labelling", seed), probe_set_count, 1, 1)
    specific: Float32Array = compute_exp(strength + parameters.transcript_sd * labelling)
    specific /= parameters.half_saturation
    pair_effects = draw_normal(create_generator("sticky pairs", seed), *shape, 1)
    cell_effects = draw_normal(create_generator("sticky cells", seed), *shape, 2)
    nonspecific = parameters.nonspecific * compute_exp(
        parameters.nonspecific_stacking * energy
        + parameters.nonspecific_pair_sd * pair_effects
        + parameters.nonspecific_cell_sd * cell_effects
    )

    is_off_target = create_generator("strays", seed).random(shape) < parameters.cross_fraction
    is_off_target[copies] = False
    off_targets = create_generator("stray targets", seed).integers(probe_set_count, size=shape)

    def map_to_grid(values: Float32Array | Floats) -> Float32Array:
        grid = np.zeros(side * side, dtype=np.float32)
        grid[cells] = values
        return grid.reshape(-1, 2, side)

    target = np.zeros(side * side, dtype=np.int64)
    target[pm] = np.arange(probe_set_count)[:, None]
    return Surface(
        _build_chip(plan, side, names, pm, probes),
        np.ascontiguousarray(target.reshape(-1, 2, side)[:, :1]),
        map_to_grid(energy),
        map_to_grid(specific),
        map_to_grid(1 / (1 + parameters.loss_odds * compute_exp(-parameters.washing * strength))),
        map_to_grid(nonspecific),
        np.concatenate([cells[is_off_target], cells[copies]]).ravel(),
        np.concatenate([off_targets[is_off_target], originals[0]]).repeat(2),
        np.concatenate(
            [_OFF_TARGET_BINDING * specific[is_off_target], _HOMOLOG_BINDING * specific[originals]]
        ).ravel(),
        np.concatenate([np.arange(0, side, 2), np.arange(side * (side - 1), side * side, 2)]),
    )


def _draw_pm_cells(pair_count: int, side: int, seed: int) -> Ints:
    """Return a random PM cell inside the border for each pair; its MM is the cell below."""
    slots = np.arange(side * side).reshape(side, side)[2:-2:2, 1:-1].ravel()
    return create_generator("layout", seed).permutation(slots)[:pair_count]


def _draw_homologous_probes(
    design: Design, names: tuple[str, ...], pairs: int, seed: int
) -> tuple[tuple[Ints, Ints], tuple[Ints, Ints]]:
    """Return the (set, pair) indices of excluded probes that copy a spike's, and the spike's."""
    excluded = set(design.excluded) - set(design.spikes) if design.spikes else set()
    set_indices = np.flatnonzero([name in excluded for name in names])
    generator = create_generator("shared probes", seed)
    spike = generator.integers(len(design.spikes), size=len(set_indices))
    matching = generator.integers(pairs // 3 + 1, pairs + 1, size=(len(set_indices), 1))
    row, pair = np.nonzero(np.arange(pairs) < matching)
    return (set_indices[row], pair), (spike[row], pair)


def _draw_duplex_strength(
    energy: Float32Array, parameters: SimulatorParameters, seed: int
) -> Float32Array:
    """Draw the log binding constant of each PM and MM, relative to a typical PM's."""
    probe_set_count, pairs, _ = energy.shape
    # Folding of the probe and of the target, which neighbouring bases do not explain.
    folding = parameters.probe_sd * draw_normal(
        create_generator("folding", seed), probe_set_count, pairs, 1
    )
    strength = parameters.specific_stacking * energy + folding
    strength[..., 1] -= parameters.mismatch_penalty
    strength[..., 1] += parameters.mismatch_sd * draw_normal(
        create_generator("mismatch", seed), probe_set_count, pairs
    )
    is_dead = (
        create_generator("dead", seed).random((probe_set_count, pairs)) < parameters.dead_fraction
    )
    strength[is_dead] += np.log(_DEAD_BINDING)
    return strength


def _build_chip(plan: ChipPlan, side: int, names: tuple[str, ...], pm: Ints, probes: Bytes) -> Chip:
    order = np.argsort(names)
    cells = pm[order].ravel()
    return Chip(
        f"{SIMULATED_CHIP_PREFIX}{plan.probe_sets}x{plan.pairs}-{plan.seed}",
        side,
        side,
        tuple(sorted(names)),
        np.arange(len(names) + 1) * plan.pairs,
        cells,
        cells + side,
        BASE_LETTERS[probes[order]].reshape(-1, PROBE_LENGTH),
    )


def _draw_probe_sequences(probe_set_count: int, pairs: int, seed: int) -> Bytes:
    """Draw sets × pairs × 25 bases: windows on each set's transcript, which often overlap."""
    span = _MEAN_PROBE_SPACING * pairs
    gc = _GC_MEAN + _GC_SD * draw_normal(create_generator("composition", seed), probe_set_count, 1)
    uniform = create_generator("bases", seed).random(
        (probe_set_count, span + pairs + PROBE_LENGTH), dtype=np.float32
    )
    transcripts = (uniform > (1 - gc) / 2).astype(np.uint8)
    transcripts += uniform > 0.5
    transcripts += uniform > (1 + gc) / 2
    starts = np.sort(
        create_generator("starts", seed).integers(span, size=(probe_set_count, pairs))
    ) + np.arange(pairs)
    windows = sliding_window_view(transcripts, PROBE_LENGTH, axis=1)
    probes: Bytes = windows[np.arange(probe_set_count)[:, None], starts]
    return probes


def create_mismatch_probes(probes: Bytes) -> Bytes:
    """Return the MM of each PM: its middle base is complemented."""
    partners = probes.copy()
    partners[..., MIDDLE_BASE_INDEX] = 3 - probes[..., MIDDLE_BASE_INDEX]
    return partners


def encode_dinucleotides(probes: Bytes) -> Bytes:
    """Return each dinucleotide as an index into the flattened ``STACKING``."""
    return 4 * probes[..., :-1] + probes[..., 1:]


def compute_stacking_energy(probes: Bytes) -> Float32Array:
    """Return the nearest-neighbour term of each probe's log binding constant (mean near 0)."""
    energies = np.array(STACKING_ENERGIES, dtype=np.float32).ravel()[encode_dinucleotides(probes)]
    total: Floats = np.einsum("...k,k", energies, STACK_WEIGHTS, dtype=float)
    return total.astype(np.float32)
