"""Small generated arrays, for tests that need no real data."""

from dataclasses import replace

import numpy as np

from affybench.model.chip import Arrays, Chip
from affybench.pipeline.passes import (
    ArrayOperation,
    create_study_loader,
    run_array_pass,
    run_cell_pass,
)
from affybench.pipeline.recipes import parse_step
from affybench.pipeline.step_invocation import StepCall
from affybench.runtime.cache import hash_values
from affybench.runtime.config import config_context, get_config
from affybench.runtime.memory import apply_memory_options
from affybench.steps.contract import CellBlock, Need


def build_arrays(pm, mm, offsets, seed=0):
    """Place ``pm`` and ``mm`` (arrays × probes; ``mm`` may be None) on a chip with sequences."""
    rng = np.random.default_rng(seed)
    pm = np.asarray(pm, dtype=float)
    array_count, probe_count = pm.shape
    side = 2 * int(np.sqrt(2.2 * probe_count) / 2 + 1)
    # PMs take the even rows, each above its MM.
    slots = rng.permutation(side * side // 2)[:probe_count]
    pm_cells = slots // side * 2 * side + slots % side
    chip = Chip(
        "Tiny",
        side,
        side,
        tuple(f"set{index:04d}_at" for index in range(len(offsets) - 1)),
        np.asarray(offsets, dtype=np.int64),
        pm_cells,
        np.full(probe_count, -1) if mm is None else pm_cells + side,
        rng.choice(np.frombuffer(b"ACGT", np.uint8), (probe_count, 25)),
    )
    cells = pm[:, rng.integers(probe_count, size=chip.cells)].copy()
    cells[:, chip.pm] = pm
    if mm is not None:
        cells[:, chip.mm] = mm
    names = tuple(f"array{index}" for index in range(array_count))
    return Arrays(chip, names, lambda i: cells[i].copy(), lambda i: hash_values(cells[i]))


def simulate_intensities(array_count=6, set_count=120, seed=0):
    """Return PM, MM and offsets for sets of 8 to 16 probes: background plus signal, with noise."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(8, 17, set_count)
    probe_count = sizes.sum()
    level = rng.normal(6, 2.2, set_count) + rng.normal(0, 0.2, (array_count, set_count))
    signal = 2 ** (np.repeat(level, sizes, axis=1) + rng.normal(0, 0.8, probe_count))
    nonspecific = 2 ** rng.normal(5, 0.8, probe_count)
    gain = 2 ** rng.normal(0, 0.2, (array_count, 1))

    def add_scanner_noise(intensity):
        noisy = gain * intensity * 2 ** rng.normal(0, 0.15, intensity.shape) + rng.normal(
            60, 5, intensity.shape
        )
        return np.clip(noisy, 20, 46_000).round(1)

    mm = add_scanner_noise(
        signal * rng.uniform(0.05, 0.6, probe_count)
        + nonspecific * 2 ** rng.normal(0, 0.4, probe_count)
    )
    return add_scanner_noise(signal + nonspecific), mm, np.concatenate([[0], sizes.cumsum()])


def create_small_arrays(array_count=6, set_count=120, seed=0):
    return build_arrays(*simulate_intensities(array_count, set_count, seed), seed)


def fit_and_apply(function, study, **parameters):
    """Fit the step ``function`` to ``study``, apply it in place, and return its extras."""
    step_type, needs = function.step_type, ~Need.NOTHING
    step = parse_step({step_type.stage: step_type.name, **parameters})

    def run_operation(operation):
        return run_array_pass(create_study_loader(study), [operation], study, None)

    totals = {}
    if step_type.first:
        first = StepCall.from_step(step, step_type.first)
        _, totals = run_operation(ArrayOperation(first, needs, is_summed=True))
    fit = StepCall.from_step(step)(replace(study, totals=totals))
    apply = StepCall.from_step(step, step_type.apply)
    if step_type.applies_to is CellBlock:
        run_cell_pass(apply, fit, study, study)
        return fit.extras
    return fit.extras | run_operation(ArrayOperation(apply, needs, fit))[0]


def use_memory_limit(memory, scratch):
    """Return a context in which recipes run with the options ``memory`` and ``scratch``."""
    return config_context(apply_memory_options(get_config(), memory, scratch))
