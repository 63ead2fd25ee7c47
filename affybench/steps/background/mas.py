"""MAS 5.0's background correction, which varies across the chip."""

from functools import lru_cache
from typing import Annotated

import numpy as np

from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Floats, Ints
from affybench.runtime.jit import kernel
from affybench.steps.contract import Between, Need, OneArray, step

ZONE_TOO_SMALL = DiagnosticType(
    "zone_too_small",
    Severity.ERROR,
    "with grid = {grid}, a zone has {count:#probe cell}, and at least 100 are required.",
)


@step("background", "mas", needs=Need.MM)
def correct_mas_background(array: OneArray, *, grid: Annotated[int, Between(1, 32)] = 4) -> None:
    """Subtract a weighted mean of the backgrounds of ``grid`` × ``grid`` zones of the chip.

    A zone's background is the mean of its lowest 2% of cells, and its noise is their SD. Results
    are at least half the weighted noise. Affymetrix (2002), Statistical Algorithms Description
    Document.
    """
    chip = array.chip
    levels, noise_sds = compute_zone_backgrounds(array, grid)
    centre_x, centre_y = (_compute_zone_centres(length, grid) for length in (chip.cols, chip.rows))
    weighted_sums = np.zeros((3, chip.rows, chip.cols))
    _sum_zone_weights(
        np.tile(centre_x, grid), np.repeat(centre_y, grid), levels, noise_sds, weighted_sums
    )
    for cells, plane in ((chip.pm, array.pm), (chip.mm, array.mm), (None, array.other)):
        if plane is not None:
            _subtract_background(
                plane,
                chip.other_cells() if cells is None else cells,
                weighted_sums.reshape(3, -1),
            )


def compute_zone_backgrounds(array: OneArray, grid: int = 4) -> tuple[Floats, Floats]:
    """Return the mean and the SD of the lowest 2% of each zone's probe intensities."""
    intensities = np.concatenate(array.planes()[:2])
    levels, noise_sds = np.empty((2, grid * grid))
    for zone, indices in enumerate(_get_zone_indices(array.chip, grid)):
        count = int(0.02 * len(indices))
        if count < 2:
            raise Unsupported(ZONE_TOO_SMALL(grid=grid, count=len(indices)))
        lowest = np.sort(np.partition(intensities.take(indices), count - 1)[:count])
        levels[zone], noise_sds[zone] = lowest.mean(), lowest.std(ddof=1)
    return levels, noise_sds


def _compute_zone_centres(length: int, grid: int) -> Floats:
    return (np.arange(grid) + 0.5) * length / grid - 0.5


@lru_cache(maxsize=1)
def _get_zone_indices(chip: Chip, grid: int) -> list[Ints]:
    """Return each zone's indices into the PMs followed by the MMs. A shared cell counts once."""
    cells, indices = np.unique(np.concatenate([chip.pm, chip.mm]), return_index=True)
    y, x = np.divmod(cells, chip.cols)
    row, column = (
        np.searchsorted(np.arange(1, grid) * length // grid, coordinate, "right")
        for coordinate, length in ((y, chip.rows), (x, chip.cols))
    )
    zones = row * grid + column
    return [np.sort(indices[zones == zone]) for zone in range(grid * grid)]


@kernel
def _sum_zone_weights(
    centre_x: Floats, centre_y: Floats, levels: Floats, noise_sds: Floats, sums: Floats
) -> None:
    """Sum the weights, the weighted levels and the weighted noise SDs at every cell."""
    for y in range(sums.shape[1]):
        weights, level, noise = sums[0, y], sums[1, y], sums[2, y]
        for zone in range(len(levels)):
            centre, base = centre_x[zone], (y - centre_y[zone]) ** 2 + 100
            zone_level, zone_noise = levels[zone], noise_sds[zone]
            for x in range(len(weights)):
                weight = 1 / ((x - centre) ** 2 + base)
                weights[x] += weight
                level[x] += weight * zone_level
                noise[x] += weight * zone_noise


@kernel
def _subtract_background(plane: Floats, cells: Ints, sums: Floats) -> None:
    for i in range(len(plane)):
        cell = cells[i]
        level, noise = sums[1, cell] / sums[0, cell], sums[2, cell] / sums[0, cell]
        plane[i] = max(max(plane[i], 0.5) - level, noise / 2)
