"""The declaration of an axis, and its scale: the map from values to positions, and the ticks."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from affybench.model.types import Floats

# The mean width of a character, in em (multiples of the font size).
CHARACTER_WIDTH = 0.62
# The length of a symlog axis from 0 to its threshold, in decades.
_LINEAR_DECADES = 1.6

type Ticks = Mapping[float, str]


def format_number(value: float, format_spec: str = "g") -> str:
    """Format ``value`` with a typographic minus sign, and without a negative zero."""
    return format(value, f"z{format_spec}").replace("-", "−")


@dataclass(frozen=True)
class Axis:
    """The declaration of an axis, independent of the data."""

    label: str = ""
    _: KW_ONLY
    limits: tuple[float | None, float | None] = (None, None)
    """The lower and upper limit. None takes it from the data."""
    padding: float = 0.04
    """The fraction of the data's transformed range that is added at a limit taken from them."""
    guides: tuple[float, ...] = ()
    """Values that are marked by a dashed line, and that the limits include."""
    transform: Literal["linear", "sqrt", "symlog"] = "linear"
    linear_threshold: float = 1.0
    """A symlog axis is linear up to this magnitude, and logarithmic beyond it."""
    is_reversed: bool = False
    is_integer: bool = False
    is_shared: bool = True
    """Whether all the panels of a chart have the same limits."""
    ticks: Ticks | None = None
    """Tick labels by value, in order of priority. Default: round numbers."""
    keeps_all_ticks: bool = False
    """Whether to draw every one of ``ticks``, in place of those that fit."""
    flagged_ticks: tuple[float, ...] = ()
    format_value: Callable[[float], str] = format_number
    """Formats a data value that is shown as text."""


@dataclass(frozen=True)
class Scale:
    """An axis with its limits resolved."""

    low: float
    high: float
    axis: Axis = Axis()

    @property
    def label(self) -> str:
        return self.axis.label + (" (square-root scale)" if self.axis.transform == "sqrt" else "")

    @property
    def ends(self) -> tuple[float, float]:
        """The values at the left or bottom end, and at the right or top end."""
        return (self.high, self.low) if self.axis.is_reversed else (self.low, self.high)

    @cached_property
    def _transformed_ends(self) -> list[float]:
        return [float(end) for end in self.transform(self.ends)]

    def transform(self, values: ArrayLike) -> Floats:
        """Map ``values`` to the space in which the axis is linear."""
        result = np.asarray(values, dtype=np.float64)
        if self.axis.transform == "sqrt":
            result = np.copysign(np.sqrt(np.abs(result)), result)
        elif self.axis.transform == "symlog":
            ratios = np.abs(result) / self.axis.linear_threshold
            decades = _LINEAR_DECADES * np.minimum(ratios, 1) + np.log10(np.maximum(ratios, 1))
            result = np.copysign(decades, result)
        return result

    def invert_transform(self, values: ArrayLike) -> Floats:
        """Return the values that ``transform`` maps to ``values``."""
        result = np.asarray(values, dtype=np.float64)
        if self.axis.transform == "sqrt":
            result = result * np.abs(result)
        elif self.axis.transform == "symlog":
            linear = np.minimum(np.abs(result), _LINEAR_DECADES)
            ratios = linear / _LINEAR_DECADES * 10 ** (np.abs(result) - linear)
            result = np.copysign(ratios * self.axis.linear_threshold, result)
        return result

    def normalise(self, values: ArrayLike) -> Floats:
        """Return the positions of ``values``, as fractions of the length of the axis."""
        start, end = self._transformed_ends
        return (self.transform(values) - start) / (end - start)

    def compute_ticks(self, length: float, *, is_vertical: bool = False) -> Ticks:
        """Return tick labels by value that do not overlap on an axis of ``length`` em."""

        def has_no_overlap(ticks: Ticks) -> bool:
            sizes = np.array(
                [1.2 if is_vertical else CHARACTER_WIDTH * len(text) for text in ticks.values()]
            )
            gaps = np.abs(np.diff(self.normalise(list(ticks)))) * length
            return bool((gaps >= (sizes[1:] + sizes[:-1]) / 2 + 0.8).all())

        if self.axis.ticks is None and self.axis.transform == "linear":
            return next(filter(has_no_overlap, self._generate_uniform_ticks()), {})
        candidates = self._list_tick_candidates()
        if self.axis.keeps_all_ticks:
            return candidates
        ticks: Ticks = {}
        for value, text in candidates.items():
            extended = dict(sorted({**ticks, value: text}.items()))
            if self.low <= value <= self.high and has_no_overlap(extended):
                ticks = extended
        return ticks

    def _list_tick_candidates(self) -> Ticks:
        """Return explicit ticks, or those of a non-linear axis, in order of priority."""
        if self.axis.ticks is not None:
            return self.axis.ticks
        if self.axis.transform == "sqrt":
            exponent = math.floor(math.log10(max(self.high, 1e-12)))
            powers = range(exponent, exponent - 3, -1)
            values = [step * 10.0**power for power in powers for step in (5, 2, 1)]
        else:
            multiples = (1, 10, 100, 1000, 0.5, 3, 30)
            threshold = self.axis.linear_threshold
            values = [sign * multiple * threshold for multiple in multiples for sign in (1, -1)]
        return {value: format_number(value) for value in (0.0, *values)}

    def _generate_uniform_ticks(self) -> Iterator[Ticks]:
        """Yield sets of evenly spaced ticks, from the densest to the sparsest."""
        min_step = max((self.high - self.low) / 7, float(self.axis.is_integer))
        exponent = math.floor(math.log10(min_step))
        for power in range(exponent, exponent + 3):
            for step in (10.0**power, 2 * 10.0**power, 5 * 10.0**power):
                if step >= min_step:
                    first = math.ceil(self.low / step - 1e-9)
                    values = np.arange(first, math.floor(self.high / step + 1e-9) + 1) * step
                    yield {value: format_number(value, f".{max(-power, 0)}f") for value in values}
