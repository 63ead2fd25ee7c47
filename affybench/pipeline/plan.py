"""Arrange recipes as a tree of shared steps, and estimate the memory that running it needs."""

from collections.abc import Iterable, Sequence

import numpy as np

from affybench.model.chip import Chip
from affybench.pipeline.passes import get_plane_cells
from affybench.pipeline.recipes import Recipe, Step, combine_needs
from affybench.runtime.memory import MemoryEstimate
from affybench.steps.contract import Need

# The number of copies of an array's cells, and of a summary's block, that one thread may hold.
_ARRAY_COPIES = 16
_BLOCK_COPIES = 12
# Tied ranks end in a half, which single precision holds exactly up to this rank.
_MAX_EXACT_RANK = 1 << 23


def is_summary(step: Step) -> bool:
    return step.stage == "summary"


def group_by_next_step(recipes: Iterable[Recipe], depth: int) -> list[list[Recipe]]:
    """Group recipes by their next step. Summaries go first, since they only read the buffer."""
    groups: dict[Step, list[Recipe]] = {}
    for recipe in recipes:
        groups.setdefault(recipe.steps[depth], []).append(recipe)
    return [groups[step] for step in sorted(groups, key=lambda step: not is_summary(step))]


def get_shared_steps(recipes: Sequence[Recipe], depth: int) -> list[Step]:
    """Return the steps from ``depth`` on that all the recipes have, up to their summaries."""
    shared = []
    for step, *others in zip(*(recipe.steps[depth:] for recipe in recipes), strict=False):
        if is_summary(step) or any(other != step for other in others):
            break
        shared.append(step)
    return shared


def get_remaining_needs(recipes: Iterable[Recipe], depth: int) -> Need:
    return combine_needs([step for recipe in recipes for step in recipe.steps[depth:]])


def can_store_ranks(recipes: Sequence[Recipe], depth: int, chip: Chip) -> bool:
    """Return True if the step at ``depth`` can store single-precision ranks for summaries."""
    following = [recipe.steps[depth + 1 : depth + 2] for recipe in recipes]
    return (
        recipes[0].steps[depth].type.by_rank
        and all(steps and is_summary(steps[0]) for steps in following)
        and max(chip.cells, 2 * len(chip.pm)) < _MAX_EXACT_RANK
    )


def estimate_memory(
    recipes: Sequence[Recipe], chip: Chip, array_count: int, frozen: bool = False
) -> MemoryEstimate:
    """Estimate the memory that ``recipes`` need for ``array_count`` arrays."""
    fitted = set() if frozen else {step for recipe in recipes for step in recipe.steps}
    if frozen:
        cells: float = _count_cells(
            chip, get_remaining_needs(recipes, len(get_shared_steps(recipes, 0)))
        )
    else:
        cells = _count_peak_cells(recipes, 0, chip, in_place=False)
    cells += max(map(_count_matrices, recipes)) * len(chip.probe_sets)
    cells += max((step.type.derives for step in fitted), default=0)
    fit_values = max(
        (step.type.holds(array_count) for step in fitted if step.type.holds), default=0
    )
    largest_block = int(np.diff(chip.offsets).max()) * array_count
    per_thread = max(_ARRAY_COPIES * chip.cells, _BLOCK_COPIES * largest_block)
    return MemoryEstimate(
        f"{array_count:,} arrays of {chip.name}",
        int(8 * array_count * cells),
        8 * fit_values,
        8 * per_thread,
    )


def _count_cells(chip: Chip, needs: Need) -> int:
    return sum(map(len, get_plane_cells(chip, needs).values()))


def _count_matrices(recipe: Recipe) -> float:
    """Count the tables of the expression matrix's size that ``recipe`` holds at its end."""
    return sum(
        step.type.extra_tables + (step.stage in ("summary", "scale")) for step in recipe.steps
    )


def _count_peak_cells(recipes: Sequence[Recipe], depth: int, chip: Chip, in_place: bool) -> int:
    """Return the peak number of cells per array in the buffers from ``depth`` on."""
    steps = get_shared_steps(recipes, depth)
    # Nothing is stored before the first fit, so cells that only earlier steps need take no memory.
    first_fit = next((index for index, step in enumerate(steps) if step.type.apply), len(steps))
    buffer_cells = (
        0 if in_place else _count_cells(chip, get_remaining_needs(recipes, depth + first_fit))
    )
    if first_fit < len(steps) and can_store_ranks(recipes, depth + first_fit, chip):
        buffer_cells //= 2
    depth += len(steps)
    children = group_by_next_step(
        [recipe for recipe in recipes if len(recipe.steps) > depth], depth
    )
    child_cells = (
        _count_peak_cells(branch, depth, chip, branch is children[-1])
        for branch in children
        if not is_summary(branch[0].steps[depth])
    )
    return buffer_cells + max(child_cells, default=0)
