"""Simulated data sets, from the ``[simulator]`` table of a data-set file."""

from dataclasses import dataclass, replace

import numpy as np

from affybench.data.designs import create_two_group_design
from affybench.data.simulator.chip import ChipPlan
from affybench.data.simulator.experiment import (
    compute_true_amounts,
    create_probe_set_names,
    draw_expressed_mask,
    encode_settings,
    simulate_arrays,
)
from affybench.data.simulator.parameters import SIMULATOR_VERSION, SimulatorParameters
from affybench.data.simulator.random_streams import create_generator
from affybench.data.simulator.schema import SimulatorTable, TwoGroupsTable
from affybench.model.chip import Arrays
from affybench.model.dataset import Dataset
from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.expression import Expression
from affybench.model.interface import format_option
from affybench.runtime.cache import hash_values

UNIFORM_CHANGES = DiagnosticType(
    "simulated_changes_uniform",
    Severity.ERROR,
    "changed_share = {fraction} changes {changed_count:,} of {probe_set_count:,} probe sets, but "
    "two simulated groups require both changed and unchanged ones.",
    "Adjust changed_share, or use more probe sets.",
)

QUICK_PROBE_SETS = 1000


@dataclass(frozen=True)
class TwoGroups:
    arrays_per_group: int = 6
    changed_fraction: float = 0.15
    min_fold: float = 1.2
    max_fold: float = 4.0


def draw_two_group_design(
    study: TwoGroups, plan: ChipPlan, parameters: SimulatorParameters
) -> Design:
    """Draw fold changes for expressed genes: log-uniform, and up or down with equal probability.

    A probe set's fold change is independent of the chip's size. The groups alternate, so any
    prefix of the design contains both.
    """
    probe_set_count = plan.probe_sets
    uniform, magnitude, direction = (
        create_generator("changes", plan.seed).random((probe_set_count, 3)).T
    )
    is_changed = draw_expressed_mask(probe_set_count, parameters, plan.seed)
    is_changed &= uniform * (1 - parameters.absent_fraction) < study.changed_fraction
    if is_changed.all() or not is_changed.any():
        raise InputError(
            UNIFORM_CHANGES(
                fraction=study.changed_fraction,
                changed_count=is_changed.sum(),
                probe_set_count=probe_set_count,
            )
        )
    folds = study.min_fold * (study.max_fold / study.min_fold) ** magnitude
    ratios = np.where(is_changed, folds ** np.sign(direction - 0.5), 1).round(4)
    groups = ("control", "treated") * study.arrays_per_group
    arrays = [f"{group}_{index // 2 + 1}" for index, group in enumerate(groups)]
    fold_changes = dict(zip(create_probe_set_names(probe_set_count), ratios.tolist(), strict=True))
    return create_two_group_design(arrays, groups, "control", fold_changes)


@dataclass(frozen=True, eq=False)
class Simulation:
    """All inputs that determine a data set's intensities. Calling it returns the arrays."""

    study: Design | TwoGroups
    plan: ChipPlan
    parameters: SimulatorParameters
    seed: int

    def __call__(self) -> Arrays:
        return self.simulate_design(self.build_design())

    def simulate_design(self, design: Design) -> Arrays:
        return simulate_arrays(design, self.plan, seed=self.seed, parameters=self.parameters)

    def compute_truth(self) -> Expression:
        return compute_true_amounts(self.build_design(), self.plan, self.seed, self.parameters)

    def build_design(self) -> Design:
        study = self.study
        design = (
            study
            if isinstance(study, Design)
            else draw_two_group_design(study, self.plan, self.parameters)
        )
        # A simulated array must never be mistaken for the real one of the same name.
        return replace(design, arrays=tuple(f"sim_{array}" for array in design.arrays))

    def resize_chip(self, probe_sets: int) -> Simulation:
        """Return this simulation with ``probe_sets`` probe sets. Those in common are unchanged."""
        if probe_sets == self.plan.probe_sets:
            return self
        return replace(self, plan=replace(self.plan, probe_sets=probe_sets, side=0))

    def get_identity(self) -> dict[str, str]:
        return {
            "simulator": str(SIMULATOR_VERSION),
            "chip_seed": str(self.plan.seed),
            "experiment_seed": str(self.seed),
            "size": f"{self.plan.probe_sets} probe sets of {self.plan.pairs} pairs",
            "parameters": hash_values(*encode_settings(self.plan, self.parameters))[:16],
        }


def create_simulated_dataset(
    name: str, title: str, table: SimulatorTable, design: Design | None, *, quick: bool, seed: int
) -> Dataset:
    """Describe a simulation of ``design``, or else of two groups. ``open`` is a ``Simulation``."""
    if seed < 0:
        raise InputError(f"{format_option('seed')} must be 0 or more, not {seed}.")
    plan = ChipPlan(**table.chip.get_arguments())
    parameters = SimulatorParameters(**table.parameters.get_arguments())
    study = design or TwoGroups(**(table.two_groups or TwoGroupsTable()).get_arguments())
    simulation = Simulation(study, plan, parameters, seed)
    if quick:
        simulation = simulation.resize_chip(min(QUICK_PROBE_SETS, plan.probe_sets))
    return Dataset(
        name,
        title,
        simulation.build_design(),
        simulation,
        simulated=True,
        identity=simulation.get_identity(),
        truth=simulation.compute_truth,
    )
