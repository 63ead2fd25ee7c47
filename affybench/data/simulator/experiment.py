"""Simulate samples, hybridisation, washing and scanning. An array is generated when it is read."""

from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from itertools import count, islice

import numpy as np

from affybench.data.simulator.chip import ChipPlan, Surface, build_surface
from affybench.data.simulator.parameters import SIMULATOR_VERSION, SimulatorParameters
from affybench.data.simulator.random_streams import (
    Float32Array,
    compute_exp,
    create_generator,
    draw_normal,
)
from affybench.data.simulator.schema import ChipTable, ParametersTable
from affybench.model.chip import Arrays
from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.expression import Expression
from affybench.model.types import Bools, Floats
from affybench.runtime.cache import hash_values

TOO_FEW_PROBE_SETS = DiagnosticType(
    "too_few_simulated_probe_sets",
    Severity.ERROR,
    "the design names {required:,} probe sets, but the chip has {actual:,}.",
    "Increase probe_sets.",
)

# The SD, across genes, of the log of the between-replicate SD.
_VARIABILITY_SD = 0.5

_DEFAULT_PARAMETERS = SimulatorParameters()
# A blemish's radius as a fraction of the chip's side, and the SD of its log effect.
_BLEMISH_RADII = (0.01, 0.06)
_BLEMISH_SD = 0.5
_OUTLIER_SD = 1.0
# The occupancy of the bright border cells by the labelled control oligo.
_ALIGNMENT_OCCUPANCY = 0.35


def create_probe_set_names(probe_set_count: int, design: Design | None = None) -> tuple[str, ...]:
    """Put the design's names first, so that their random values do not depend on the count."""
    named = (*design.spikes, *design.excluded, *design.fold_changes) if design else ()
    design_names = dict.fromkeys(named)
    if probe_set_count < len(design_names):
        raise InputError(TOO_FEW_PROBE_SETS(required=len(design_names), actual=probe_set_count))
    numbered = (f"sim{number:06}_at" for number in count(1))
    generated = (name for name in numbered if name not in design_names)
    return (*design_names, *islice(generated, probe_set_count - len(design_names)))


def draw_expressed_mask(probe_set_count: int, parameters: SimulatorParameters, seed: int) -> Bools:
    return create_generator("expressed", seed).random(probe_set_count) >= parameters.absent_fraction


@dataclass(frozen=True, eq=False)
class _Samples:
    """The RNA that is hybridised to each array of a design."""

    design: Design
    # Per tissue, each transcript's pM at the usual amount. A design without tissues has one, "".
    tissues: dict[str, Floats]
    fold_changes: Floats
    sd: Floats
    # Per array, its amount of RNA over the usual amount.
    loads: tuple[float, ...]

    def draw_concentrations(self, index: int, generator: np.random.Generator) -> Floats:
        """Draw every transcript's pM on the array ``index``. The spikes come first."""
        design = self.design
        pm = self.tissues[design.tissues[index] if design.tissues else ""] * self.loads[index]
        if design.kind == "two-group" and index in design.comparisons[0][1]:
            pm *= self.fold_changes
        if design.spikes:
            pm[: len(design.spikes)] = design.concentrations[index]
        return pm * compute_exp(self.sd * draw_normal(generator, len(pm)))


def _draw_samples(
    design: Design, names: tuple[str, ...], parameters: SimulatorParameters, seed: int
) -> _Samples:
    probe_set_count = len(names)
    fold_changes = np.array([design.fold_changes.get(name, 1.0) for name in names])
    present = draw_expressed_mask(probe_set_count, parameters, seed) | (fold_changes != 1)
    common = create_generator("abundance", seed).standard_normal(probe_set_count)
    correlation = parameters.tissue_correlation if design.tissues else 1.0
    tissues = {}
    for number, tissue in enumerate(dict.fromkeys(design.tissues or ("",))):
        tissue_specific = create_generator("tissue", seed, number).standard_normal(probe_set_count)
        z_scores = correlation**0.5 * common + (1 - correlation) ** 0.5 * tissue_specific
        level = parameters.abundance_sd * z_scores
        tissues[tissue] = present * parameters.median_pm * np.exp(level)
    variability = np.exp(
        _VARIABILITY_SD * create_generator("variability", seed).standard_normal(probe_set_count)
    )
    amounts = design.amounts or (parameters.usual_amount,) * len(design.arrays)
    loads = tuple(amount / parameters.usual_amount for amount in amounts)
    return _Samples(design, tissues, fold_changes, parameters.sample_sd * variability, loads)


def simulate_arrays(
    design: Design,
    plan: ChipPlan,
    *,
    seed: int = 0,
    parameters: SimulatorParameters = _DEFAULT_PARAMETERS,
) -> Arrays:
    """Simulate the arrays of any design, in its order.

    ``plan.seed`` draws the chip: sequences, affinities, layout and the background RNA.
    ``seed`` draws the experiment: wafers, samples, blemishes and noise. The arrays of one block
    come from one wafer.
    """
    names = create_probe_set_names(plan.probe_sets, design)
    surface = build_surface(plan, design, names, parameters)
    samples = _draw_samples(design, names, parameters, plan.seed)
    simulator = _ArraySimulator(surface, samples, parameters, (plan.seed, seed))
    key = hash_values(SIMULATOR_VERSION, *encode_settings(plan, parameters), asdict(design), seed)
    return Arrays(surface.chip, design.arrays, simulator.scan_array, partial(hash_values, key))


def encode_settings(plan: ChipPlan, parameters: SimulatorParameters) -> tuple[object, object]:
    """Return the input of the hash that baselines store. It is independent of the field names."""
    return ChipTable.encode_fields(plan), ParametersTable.encode_fields(parameters)


def compute_true_amounts(
    design: Design, plan: ChipPlan, seed: int, parameters: SimulatorParameters
) -> Expression:
    """Return the pM of each transcript on the arrays of ``simulate_arrays``."""
    names = create_probe_set_names(plan.probe_sets, design)
    samples = _draw_samples(design, names, parameters, plan.seed)
    amounts = [
        samples.draw_concentrations(index, create_generator("sample", plan.seed, seed, index))
        for index in range(len(design.arrays))
    ]
    return Expression(names, design.arrays, np.column_stack(amounts), "linear")


@dataclass(frozen=True, eq=False)
class _ArraySimulator:
    surface: Surface
    samples: _Samples
    parameters: SimulatorParameters
    seeds: tuple[int, int]

    def scan_array(self, index: int) -> Floats:
        """Return the intensity of every cell of the array ``index``."""
        parameters, side = self.parameters, self.surface.chip.cols
        generator = create_generator("array", *self.seeds, index)
        gain, optical, stringency = generator.standard_normal(3).tolist()
        signal_field, optical_field = (_draw_gradient(generator, side) for _ in range(2))
        signal_field *= parameters.gradient_sd
        signal_field += _draw_blemishes(
            create_generator("blemishes", *self.seeds, index), side, parameters
        )

        intensities = self._compute_occupancy(index, stringency * parameters.stringency_sd)
        # A PM and its MM are adjacent, so their synthesis and staining are correlated.
        strands = signal_field + parameters.pair_sd * draw_normal(generator, side // 2, 1, side)
        intensities *= parameters.capacity * compute_exp(strands + gain * parameters.gain_sd)
        intensities *= _draw_wafer_yield(self.seeds, self._get_block_index(index), side, parameters)
        outlier_cells = generator.integers(
            intensities.size, size=round(parameters.outlier_fraction * intensities.size)
        )
        intensities.ravel()[outlier_cells] *= compute_exp(
            _OUTLIER_SD * draw_normal(generator, len(outlier_cells))
        )
        # The optical background is added last, so no multiplicative effect reduces it.
        intensities += parameters.optical * compute_exp(
            parameters.gradient_sd * optical_field + optical * parameters.optical_sd
        )
        return _apply_scanner(intensities.ravel(), generator, parameters)

    def _get_block_index(self, index: int) -> int:
        blocks = self.samples.design.blocks
        return blocks.index(blocks[index]) if blocks else 0

    def _compute_occupancy(self, index: int, stringency: float) -> Float32Array:
        """Return the fraction of each cell's strands that are bound after the wash.

        The target, off-target transcripts and the bulk RNA compete in one Langmuir isotherm.
        """
        surface = self.surface
        generator = create_generator("sample", *self.seeds, index)
        pm = self.samples.draw_concentrations(index, generator).astype(np.float32)
        specific = surface.specific * pm[surface.target]
        specific.ravel()[surface.cross_cells] += surface.cross_binding * pm[surface.cross_targets]
        nonspecific = surface.nonspecific * self.samples.loads[index]
        # The temperature and salt differ between arrays, which affects strong binders most.
        free = compute_exp(stringency * surface.energy)
        free += specific
        free += nonspecific
        specific *= surface.retained
        specific += nonspecific
        specific /= free
        specific.ravel()[surface.alignment_cells] = _ALIGNMENT_OCCUPANCY
        return specific


@lru_cache(maxsize=8)
def _draw_wafer_yield(
    seeds: tuple[int, int], block: int, side: int, parameters: SimulatorParameters
) -> Float32Array:
    """Draw the relative yield of each cell's synthesis on one wafer."""
    generator = create_generator("wafer", *seeds, block)
    by_pair = parameters.wafer_pair_sd * draw_normal(generator, side // 2, 1, side)
    return compute_exp(
        by_pair + parameters.wafer_cell_sd * draw_normal(generator, side // 2, 2, side)
    )


def _draw_gradient(generator: np.random.Generator, side: int) -> Float32Array:
    """Draw a smooth field over the pairs, with variance 1, from a few random standing waves."""
    waves = np.cos(np.pi * np.arange(4)[:, None] * np.linspace(0, 1, side))
    heights = draw_normal(generator, 4, 4)
    heights[0, 0] = 0
    field = (waves[:, ::2].T @ heights @ waves)[:, None]
    return np.asarray(field / field.std(), dtype=np.float32)


def _draw_blemishes(
    generator: np.random.Generator, side: int, parameters: SimulatorParameters
) -> Float32Array:
    """Draw bubbles and stains: Gaussian patches of either sign, on the log scale."""
    blemish_count = generator.poisson(parameters.blemishes)
    centres = generator.random((2, blemish_count, 1))
    radii = generator.uniform(*_BLEMISH_RADII, (blemish_count, 1))
    row_profiles, column_profiles = np.exp(
        -(((np.linspace(0, 1, side) - centres) / radii) ** 2).clip(max=20)
    )
    depths = _BLEMISH_SD * generator.standard_normal(blemish_count)
    field: Floats = (row_profiles[:, ::2].T * depths) @ column_profiles
    return field[:, None].astype(np.float32)


def _apply_scanner(
    intensities: Float32Array, generator: np.random.Generator, parameters: SimulatorParameters
) -> Floats:
    """Add the scanner's noise, then saturate and round."""
    noise = parameters.shot_noise / intensities
    noise += parameters.cell_sd**2
    np.sqrt(noise, out=noise)
    noise *= draw_normal(generator, len(intensities))
    intensities *= compute_exp(noise)
    # Halves are exact both in a text CEL file's one decimal and in a binary one's floats.
    intensities *= 2
    np.rint(intensities, out=intensities).clip(2, 2 * parameters.ceiling, out=intensities)
    return np.multiply(intensities, 0.5, dtype=np.float64)
