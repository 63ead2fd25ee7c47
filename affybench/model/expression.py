"""The output of every method: one value per probe set and array."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.types import Extras, Floats, Floor

FLOOR_QUANTILE = 0.01

VALUES_FLOORED = DiagnosticType(
    "values_floored",
    Severity.WARNING,
    "Floored {floored_count:#value} of {method} before taking logs. Of those, "
    "{non_positive_count:,} had been 0 or less.",
)


def get_floor_quantile(non_positive_fraction: float) -> float:
    """Return the quantile of the positive values that is the floor of a linear matrix.

    It is at most ``non_positive_fraction``, so that one zero changes hardly any other cell.
    """
    return min(non_positive_fraction, FLOOR_QUANTILE)


@dataclass(frozen=True, eq=False)
class Expression:
    """``values`` and ``se`` are probe sets × columns, both on ``scale``."""

    probe_sets: tuple[str, ...]
    columns: tuple[str, ...]
    values: Floats
    scale: Literal["log2", "linear"] = "log2"
    se: Floats | None = None
    extras: Extras = field(default_factory=dict)
    columns_are: Literal["arrays", "groups"] = "arrays"
    """A measure that pools replicates has one column per group."""
    floored_fraction: float = 0.0
    """The fraction of values that were not positive when logs were taken."""
    read_as: str = ""
    """The scale of the input from which a user's matrix was converted."""
    floored_count: int = 0
    """The number of values that the floor changed, including positive ones."""

    def as_log2(self, floor: Floor = "quantile") -> Expression:
        """Convert to log2. At least one value must be positive.

        If any value is ≤ 0, all values below the ``get_floor_quantile`` quantile of the positive
        ones are raised to it. With ``floor="affycomp"`` the floor is the smallest positive value.
        """
        if self.scale == "log2":
            return self
        values, floored_count = self.values, 0
        if fraction := float(np.mean(values <= 0)):
            quantile = 0 if floor == "affycomp" else get_floor_quantile(fraction)
            level = np.quantile(values[values > 0], quantile)
            floored_count = int(np.count_nonzero(values < level))
            values = np.maximum(values, level)
        return replace(
            self,
            values=np.log2(values),
            scale="log2",
            se=None if self.se is None else self.se / (values * np.log(2)),
            floored_fraction=fraction,
            floored_count=floored_count,
        )

    def as_linear(self) -> Expression:
        if self.scale == "linear":
            return self
        values = np.exp2(self.values)
        se = None if self.se is None else self.se * values * np.log(2)
        return replace(self, values=values, scale="linear", se=se)

    def describe_floor(self, method: str) -> Diagnostic | None:
        """Return the diagnostic that counts the floored values, or None if there are none."""
        if not self.floored_count:
            return None
        non_positive_count = round(self.floored_fraction * len(self.probe_sets) * len(self.columns))
        return VALUES_FLOORED(
            method=method,
            floored_count=self.floored_count,
            non_positive_count=non_positive_count,
        )
