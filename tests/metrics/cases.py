"""Small designs of each kind, and matrices that follow them."""

import numpy as np
import pandas as pd

from affybench.data.designs import (
    create_dilution_design,
    create_replicate_design,
    create_two_group_design,
    spike_in_design,
)
from affybench.model.expression import Expression

LEVELS = np.array([0, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512])
PROBE_SET_COUNT = 500


def create_names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def create_latin_square(sizes=(3,) * 12, blocks=False):
    """Twelve spikes, each one level up in the next experiment; ``sizes`` counts the replicates."""
    steps = np.repeat(np.arange(len(sizes)), sizes)
    levels = LEVELS[(steps[:, None] + np.arange(len(LEVELS))) % len(LEVELS)]
    block_names = [f"round {index}" for size in sizes for index in range(size)] if blocks else ()
    return spike_in_design(
        create_names("array", len(steps)), create_names("set", len(LEVELS)), levels, block_names
    )


def create_dilution(
    tissues=("liver", "brain"), amounts=(1.25, 5, 20), replicate_count=3, controls=8
):
    cells = [(tissue, amount) for tissue in tissues for amount in amounts] * replicate_count
    spikes = {name: 2.0**index for index, name in enumerate(create_names("set", controls))}
    return create_dilution_design(
        create_names("array", len(cells)), *zip(*cells, strict=True), spikes
    )


def create_two_groups(sizes=(4, 4), probe_sets=PROBE_SET_COUNT):
    """A fifth of the probe sets change, half of them up."""
    ratios = np.ones(probe_sets)
    changed = probe_sets // 5
    ratios[:changed] = np.geomspace(1.2, 4, changed) ** np.resize([1, -1], changed)
    groups = np.repeat(["control", "treated"], sizes).tolist()
    truth = dict(zip(create_names("set", probe_sets), ratios.tolist(), strict=True))
    return create_two_group_design(create_names("array", len(groups)), groups, "control", truth)


def create_replicates(sizes=(3, 4)):
    groups = np.repeat(create_names("group", len(sizes)), sizes).tolist()
    return create_replicate_design(create_names("array", len(groups)), groups)


DESIGN_FACTORIES = {
    "spike-in": create_latin_square,
    "dilution": create_dilution,
    "two-group": create_two_groups,
    "replicates": create_replicates,
}


def simulate_expression(design, noise=0.25, seed=0, probe_sets=PROBE_SET_COUNT):
    """Return the design's true log2 values after normalisation, plus heteroscedastic noise."""
    rng = np.random.default_rng(seed)
    names = create_names("set", probe_sets)
    values = np.repeat(rng.uniform(4, 12, (probe_sets, 1)), len(design.arrays), axis=1)
    spikes = len(design.spikes)
    for tissue in sorted(set(design.tissues)):
        values[:, np.array(design.tissues) == tissue] += rng.normal(0, 1, (probe_sets, 1))
    if spikes:
        values[:spikes] = 8 + np.log2(np.maximum(design.concentrations.T, LEVELS[1] / 2))
        values[:spikes] -= np.log2(design.amounts or 1)
    if design.kind == "two-group":
        ratios = np.array([design.fold_changes.get(name, 1) for name in names])
        values[:, design.comparisons[0][1]] += np.log2(ratios)[:, None]
    values += noise * rng.lognormal(0, 0.4, (probe_sets, 1)) * rng.normal(size=values.shape)
    return Expression(tuple(names), design.arrays, values)


def read_expression(path, design, scale="log2"):
    frame = pd.read_csv(path, index_col=0).rename(columns=lambda name: name.split(".CEL")[0])
    values = frame[list(design.arrays)].to_numpy()
    return Expression(tuple(frame.index), design.arrays, values, scale).as_log2()


def simulate_true_amounts(design, probe_sets=PROBE_SET_COUNT):
    """Return true amounts in pM: those of the design, with variation between the samples."""
    expression = simulate_expression(design, noise=0.1, seed=1, probe_sets=probe_sets)
    amounts = np.exp2(expression.values - 6)
    amounts[: len(design.spikes)] *= design.concentrations.T > 0 if design.spikes else 1
    return Expression(expression.probe_sets, design.arrays, amounts, "linear")
