"""RMA's background correction, by the normal-exponential convolution model."""

import math

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Extras, Floats
from affybench.runtime.jit import kernel
from affybench.steps.contract import Axis, OneArray, step

TOO_FEW_DISTINCT = DiagnosticType(
    "too_few_distinct_intensities",
    Severity.ERROR,
    "an array has too few distinct intensities to estimate a background.",
)

_GRID_SIZE = 16_384


@step(
    "background",
    "rma",
    uses_up_mm=True,
    axes=dict.fromkeys(["background_mean", "background_sd"], (Axis.ARRAY,)),
)
def correct_rma_background(array: OneArray) -> Extras:
    """Replace each PM by its expected signal, given normal noise plus an exponential signal.

    Irizarry et al. (2003), Biostatistics 4:249.
    """
    ascending = np.sort(array.pm)

    def get_values_below(limit: float) -> Floats:
        return ascending[: np.searchsorted(ascending, limit)]

    mean = _estimate_mode(get_values_below(_estimate_mode(ascending)))
    noise = get_values_below(mean) - mean
    rate = 1 / _estimate_mode(ascending[np.searchsorted(ascending, mean, "right") :] - mean)
    if len(noise) < 2 or rate <= 0:
        raise Unsupported(TOO_FEW_DISTINCT())
    sd = math.sqrt(2 * np.square(noise).sum() / (len(noise) - 1))
    _replace_with_expected_signal(
        array.pm, mean + rate * sd**2, sd, np.full((_GRID_SIZE, 2), np.nan)
    )
    return {"background_mean": np.array(mean), "background_sd": np.array(sd)}


def _estimate_mode(ascending: Floats) -> float:
    """Return the mode of an Epanechnikov kernel density with Silverman's bandwidth."""
    count = len(ascending)
    if count < 2 or ascending[0] == ascending[-1]:
        raise Unsupported(TOO_FEW_DISTINCT())
    lower, upper = (
        _compute_sorted_quantile(ascending, probability) for probability in (0.25, 0.75)
    )
    sd = float(ascending.std(ddof=1))
    bandwidth = 0.9 * (min(sd, (upper - lower) / 1.34) or sd) * count**-0.2

    # As in R's density(), the data are binned over a wider range than the one that is searched.
    low, high = ascending[0] - 7 * bandwidth, ascending[-1] + 7 * bandwidth
    radius, spacing = bandwidth * math.sqrt(5), 2 * (high - low) / (2 * _GRID_SIZE - 1)
    half_width = int(radius / spacing)
    weights = 1 - (np.arange(-half_width, half_width + 1) * spacing / radius) ** 2
    density = np.zeros(_GRID_SIZE + 2 * half_width + 1)
    _accumulate_density(
        ascending, low, (high - low) / (_GRID_SIZE - 1), weights, np.zeros(_GRID_SIZE + 1), density
    )
    search_grid = np.linspace(low + 4 * bandwidth, high - 4 * bandwidth, _GRID_SIZE)
    heights = np.interp(
        search_grid,
        np.linspace(low, high, _GRID_SIZE),
        density[half_width : half_width + _GRID_SIZE],
    )
    return float(search_grid[heights.argmax()])


def _compute_sorted_quantile(ascending: Floats, probability: float) -> float:
    index, fraction = divmod((len(ascending) - 1) * probability, 1)
    return float((1 - fraction) * ascending[int(index)] + fraction * ascending[int(index) + 1])


@kernel
def _accumulate_density(
    ascending: Floats, low: float, bin_width: float, weights: Floats, mass: Floats, density: Floats
) -> None:
    """Bin ``ascending`` linearly into ``mass``; convolve it with ``weights`` into ``density``."""
    run_length = 0
    for i in range(len(ascending)):
        run_length += 1
        if i + 1 == len(ascending) or ascending[i + 1] != ascending[i]:
            position = min((ascending[i] - low) / bin_width, _GRID_SIZE - 1.0)
            left = int(position)
            mass[left] += run_length * (1 - (position - left))
            mass[left + 1] += run_length * (position - left)
            run_length = 0
    for left in range(_GRID_SIZE):
        bin_mass = mass[left]
        if bin_mass:
            window = density[left:]
            for k in range(len(weights)):
                window[k] += bin_mass * weights[k]


@kernel
def _replace_with_expected_signal(pm: Floats, shift: float, sd: float, lookup: Floats) -> None:
    """Intensities are rounded, so the cache ``lookup`` avoids most calls of exp and erfc."""
    ceiling = shift + 9 * sd
    for i in range(len(pm)):
        # Above the ceiling the correction is only the shift. Clipping avoids a branch.
        value = min(pm[i], ceiling)
        slot = int(value * 16) & (_GRID_SIZE - 1)
        if lookup[slot, 0] != value:
            z = (value - shift) / sd
            if z > -30:
                hazard = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / 2**0.5)
                signal = z + hazard
            else:
                # The normal tail probability underflows, so use its asymptotic series.
                signal = -(1 - (2 - 10 / (z * z)) / (z * z)) / z
            lookup[slot, 0] = value
            lookup[slot, 1] = sd * signal
        pm[i] = max(lookup[slot, 1], pm[i] - shift)
