"""Fit the simulator to six arrays of Affymetrix's HG-U95A Latin square.

    python scripts/fit_simulator.py DIRECTORY LAYOUT SEQUENCES

DIRECTORY has the CEL files of experiments a and b on the three wafers. Starting from the values in
affybench/data/simulator/parameters.py, the script prints new ones, then the real and simulated
statistics. It matches statistics of raw intensities by least squares, and runs no measure.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.stats import iqr

from affybench.data.arrays import open_arrays
from affybench.data.dataset_registry import load_dataset
from affybench.data.simulator.chip import (
    BASE_LETTERS,
    STACK_WEIGHTS,
    ChipPlan,
    compute_stacking_energy,
    create_mismatch_probes,
    encode_dinucleotides,
)
from affybench.data.simulator.experiment import simulate_arrays
from affybench.data.simulator.parameters import SimulatorParameters
from affybench.model.chip import Arrays
from affybench.model.design import Design
from affybench.model.types import Bytes, Floats, Ints
from affybench.pipeline.runner import attach_sequences

FITTED_PARAMETERS = (
    *("median_pm", "abundance_sd", "sample_sd", "half_saturation", "specific_stacking"),
    *("transcript_sd", "probe_sd", "mismatch_penalty", "mismatch_sd", "loss_odds", "washing"),
    *("nonspecific", "nonspecific_stacking", "nonspecific_pair_sd", "nonspecific_cell_sd"),
    *("capacity", "optical", "cell_sd", "shot_noise", "pair_sd"),
    *("wafer_cell_sd", "wafer_pair_sd", "stringency_sd", "gradient_sd"),
)
# The model is averaged over this many experiments, each with this many copies of every spike.
EXPERIMENT_COUNT, COPY_COUNT = 3, 8
PLAN = ChipPlan(probe_sets=3000)

# By name: the values, and the scale by which their residuals are divided.
type Statistics = dict[str, tuple[Floats, float]]


@dataclass(frozen=True)
class Probes:
    """The probe sets of 16 pairs with sequences, on arrays ordered by wafer, then experiment."""

    # Natural logs: arrays × sets × pairs × (PM, MM).
    logs: Floats
    # Sets × pairs × (PM, MM) × 25.
    bases: Bytes
    # Sets × pairs: the tile index in a 10 × 10 grid over the chip.
    tiles: Ints
    # Per set, its index among the design's spikes, or -1.
    spike_indices: Ints


def read_probes(arrays: Arrays, spikes: tuple[str, ...]) -> Probes:
    chip = attach_sequences(arrays).chip
    letters = chip.sequences
    assert letters is not None
    sets = np.flatnonzero(np.diff(chip.offsets) == PLAN.pairs)
    probes = chip.offsets[sets, None] + np.arange(PLAN.pairs)
    has_sequences = letters[probes, 0].all(axis=1)
    sets, probes = sets[has_sequences], probes[has_sequences]
    cells = np.stack([chip.pm[probes], chip.mm[probes]], axis=-1)
    bases = np.searchsorted(BASE_LETTERS, letters[probes]).astype(np.uint8)
    y, x = np.divmod(cells[..., 0], chip.cols)
    index_by_spike = {name: index for index, name in enumerate(spikes)}
    return Probes(
        np.log([arrays.read(index)[cells] for index in range(len(arrays.names))]),
        np.stack([bases, create_mismatch_probes(bases)], axis=2),
        10 * (10 * y // chip.rows) + 10 * x // chip.cols,
        np.array([index_by_spike.get(chip.probe_sets[index], -1) for index in sets]),
    )


def fit_stacking(real: Probes) -> Floats:
    """Regress the log intensities of unexpressed probe sets on weighted dinucleotide counts."""
    mean = real.logs.mean(axis=0)
    contrast = (mean[..., 0] - mean[..., 1]).mean(axis=1)
    is_unexpressed = contrast < np.quantile(contrast, 0.4)
    intensities = np.exp(mean[is_unexpressed]).ravel()
    stacks = encode_dinucleotides(real.bases[is_unexpressed]).reshape(len(intensities), -1)
    counts = np.stack([(stacks == stack) @ STACK_WEIGHTS for stack in range(16)], axis=1)
    log_signal = np.log(intensities - 0.95 * intensities.min())
    energies = np.linalg.lstsq(counts.astype(float), log_signal)[0]
    return np.reshape(energies - energies.mean(), (4, 4))


def estimate_array_effects(real: Probes) -> dict[str, float]:
    """Estimate the optical background from the 1% quantile, and the gain from the 90% one."""
    low, high = np.quantile(np.exp(real.logs), [0.01, 0.9], axis=(1, 2, 3))
    return {"optical_sd": np.log(low).std(ddof=1), "gain_sd": np.log(high - low).std(ddof=1)}


def fit_slope(x: Floats, y: Floats) -> float:
    return float(np.polyfit(x.ravel(), y.ravel(), 1)[0])


def compute_statistics(probes: Probes, concentrations: Floats) -> Statistics:
    """``concentrations`` is experiments (a, b) × spikes."""
    is_null = probes.spike_indices < 0
    # Quantile-normalise the arrays on the probe sets that are not spiked.
    knots = np.quantile(probes.logs[:, is_null], np.linspace(0, 1, 101), axis=(1, 2, 3)).T
    logs = np.array(
        [
            array_logs
            + np.interp(array_logs, array_knots[1:-1], (knots.mean(axis=0) - array_knots)[1:-1])
            for array_logs, array_knots in zip(probes.logs, knots, strict=True)
        ]
    )
    energy = compute_stacking_energy(probes.bases).astype(float)
    spiked = np.flatnonzero(~is_null)[np.argsort(probes.spike_indices[~is_null])]
    return (
        compute_intensity_statistics(logs[:, is_null], energy[is_null])
        | compute_noise_statistics(logs[:, is_null], energy[is_null], probes.tiles[is_null])
        | compute_spike_statistics(logs[:, spiked], energy[spiked], concentrations)
    )


def bin_by_intensity(logs: Floats, bin_count: int) -> list[Ints]:
    return np.array_split(np.argsort(logs.mean(axis=(0, 3)).ravel()), bin_count)


def compute_intensity_statistics(logs: Floats, energy: Floats) -> Statistics:
    mean = logs.mean(axis=0)
    ratio = mean[..., 0] - mean[..., 1]
    exceeds = (logs[..., 1] > logs[..., 0]).mean(axis=0).ravel()
    bins = bin_by_intensity(logs, 4)
    levels = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999]
    set_levels = [0.05, 0.25, 0.5, 0.75, 0.9, 0.99]
    middle_base = fit_slope(energy[..., 0] - energy[..., 1], ratio)
    return {
        "log PM, quantiles": (np.quantile(mean[..., 0], levels), 0.05),
        "log MM, quantiles": (np.quantile(mean[..., 1], levels), 0.05),
        "MM > PM, by brightness": (np.array([exceeds[indices].mean() for indices in bins]), 0.02),
        "SD of log PM/MM, by brightness": (
            np.array([ratio.flat[indices].std() for indices in bins]),
            0.04,
        ),
        "sets' log PM/MM, quantiles": (np.quantile(ratio.mean(axis=1), set_levels), 0.025),
        "slopes on stacking energy": (np.array([fit_slope(energy, mean), middle_base]), 0.02),
    }


def compute_noise_statistics(logs: Floats, energy: Floats, tiles: Ints) -> Statistics:
    bins = bin_by_intensity(logs, 5)
    within = (logs[::2] - logs[1::2]) / np.sqrt(2)
    between = (logs - np.roll(logs, 2, axis=0)) / np.sqrt(2)

    def compute_robust_sds(differences: Floats) -> Floats:
        rows = differences.reshape(len(differences), -1)
        return np.array([iqr(rows[:, indices], scale="normal") for indices in bins])

    def compute_rms(values: ArrayLike) -> Floats:
        return np.array([np.sqrt(np.mean(np.square(values)))])

    pm = within[..., 0]
    bright = np.argsort((logs[..., 0] - logs[..., 1]).mean(axis=(0, 2)))[-len(energy) // 10 :]
    probe_counts = np.bincount(tiles.ravel())
    patches = [np.bincount(tiles.ravel(), difference.ravel()) / probe_counts for difference in pm]
    return {
        "PM SD within a wafer, by brightness": (compute_robust_sds(pm), 0.004),
        "PM SD between wafers, by brightness": (compute_robust_sds(between[..., 0]), 0.004),
        "SD of log PM/MM between wafers": (
            compute_robust_sds(between[..., 0] - between[..., 1]),
            0.004,
        ),
        "SD of bright sets' means": (compute_rms(pm[:, bright].mean(axis=2)), 0.002),
        "SD of patches": (compute_rms(patches), 0.004),
        "SD of slopes on energy": (
            compute_rms([fit_slope(energy, difference) for difference in between]),
            0.001,
        ),
    }


def compute_spike_statistics(logs: Floats, energy: Floats, concentrations: Floats) -> Statistics:
    spikes = concentrations.shape[1]
    # Experiments × spikes × copies × pairs × (PM, MM).
    cells = logs.reshape(3, 2, spikes, -1, *logs.shape[2:]).mean(axis=0)
    level = cells.mean(axis=(2, 3))
    doubled = (concentrations[1] == 2 * concentrations[0]) & (concentrations[0] > 0)
    dose_order = np.flatnonzero(doubled)[np.argsort(concentrations[0, doubled], kind="stable")]
    strong = concentrations[0] >= 32
    pm, mm = np.moveaxis(cells[0, strong], -1, 0)
    pm_energy = energy.reshape(cells.shape[1:])[strong, ..., 0]
    within_set = pm - pm.mean(axis=2, keepdims=True)
    dose = np.broadcast_to(np.log(concentrations[0, strong])[:, None], pm.shape[:2])
    residuals = pm.mean(axis=2) - fit_slope(dose, pm.mean(axis=2)) * dose
    return {
        "spikes' log PM, by concentration": (level[0, dose_order, 0], 0.25),
        "spikes' log MM, by concentration": (level[0, dose_order, 1], 0.25),
        "rise in log PM on doubling": ((level[1] - level[0])[dose_order, 0], 0.04),
        "rise in log MM on doubling": ((level[1] - level[0])[dose_order, 1], 0.04),
        "strong spikes: log PM/MM, its SD": (np.array([(pm - mm).mean(), (pm - mm).std()]), 0.06),
        "strong spikes: SD in and of sets": (np.array([within_set.std(), residuals.std()]), 0.06),
        "strong spikes: slope on energy": (np.array([fit_slope(pm_energy, within_set)]), 0.05),
    }


def simulate_statistics(parameters: SimulatorParameters, concentrations: Floats) -> Statistics:
    copied = np.tile(concentrations.repeat(COPY_COUNT, axis=1), (3, 1))
    design = Design(
        "spike-in",
        arrays=tuple("123456"),
        groups=tuple("ababab"),
        blocks=tuple("112233"),
        spikes=tuple(f"spike{index}" for index in range(copied.shape[1])),
        concentrations=copied,
    )
    # The arrays are normalised anyway, so these two would only add noise to the fit.
    parameters = replace(parameters, gain_sd=0, optical_sd=0)
    runs = []
    for seed in range(EXPERIMENT_COUNT):
        arrays = simulate_arrays(design, replace(PLAN, seed=seed), parameters=parameters)
        runs.append(compute_statistics(read_probes(arrays, design.spikes), concentrations))
    return {
        name: (np.mean([run[name][0] for run in runs], axis=0), scale)
        for name, (_, scale) in runs[0].items()
    }


def fit_parameters(real: Statistics, concentrations: Floats) -> SimulatorParameters:
    start = SimulatorParameters()

    def scale_parameters(log_factors: Floats) -> SimulatorParameters:
        factors = zip(FITTED_PARAMETERS, np.exp(log_factors - 1).tolist(), strict=True)
        return replace(start, **{name: getattr(start, name) * factor for name, factor in factors})

    def compute_residuals(log_factors: Floats) -> Floats:
        model = simulate_statistics(scale_parameters(log_factors), concentrations)
        return np.concatenate(
            [(model[name][0] - values) / scale for name, (values, scale) in real.items()]
        )

    # Parameters are fitted on the log scale. The robust loss limits an outlying spike's influence.
    ones = np.ones(len(FITTED_PARAMETERS))
    return scale_parameters(
        least_squares(compute_residuals, ones, diff_step=0.03 * ones, loss="soft_l1", ftol=0.003).x
    )


def read_real_probes(directory: Path, layout: Path, probe_table: Path) -> tuple[Probes, Floats]:
    """Return the six arrays' probes, and the spike concentrations in experiments a and b."""
    design = load_dataset("hgu95a").design
    names = [name for name in design.arrays if name[4] in "ab"]
    arrays = open_arrays([directory], layout=layout, sequences=probe_table)
    arrays = arrays.take([arrays.names.index(name) for name in names])
    rows = [design.arrays.index(name) for name in names[:2]]
    return read_probes(arrays, design.spikes), design.concentrations[rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("directory", "layout", "sequences"):
        parser.add_argument(name, type=Path)
    real, concentrations = read_real_probes(*vars(parser.parse_args()).values())

    print("STACKING_ENERGIES (the other parameters are fitted with the table in parameters.py)")
    print(fit_stacking(real).round(3))
    target = compute_statistics(real, concentrations)
    parameters = fit_parameters(target, concentrations)
    estimates = {name: getattr(parameters, name) for name in FITTED_PARAMETERS}
    for name, value in (estimates | estimate_array_effects(real)).items():
        print(f"{name} = {value:.3g}")
    np.set_printoptions(precision=3, suppress=True, linewidth=200)
    for name, (values, _) in simulate_statistics(parameters, concentrations).items():
        print(f"{name}\n  real      {target[name][0]}\n  simulated {values}")


if __name__ == "__main__":
    main()
