"""Steps that rescale or shift the expression matrix after the summary."""

from dataclasses import replace
from itertools import compress
from typing import Annotated

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.expression import Expression
from affybench.steps.contract import Axis, Between, Scale, step

NON_POSITIVE_MEAN = DiagnosticType(
    "non_positive_trimmed_mean",
    Severity.ERROR,
    "the trimmed mean of {arrays:list} is not positive, so there is no scale factor.",
)


@step(
    "scale", "trimmed-mean", takes=tuple(Scale), freezes=True, axes={"scale_factor": (Axis.ARRAY,)}
)
def scale_to_trimmed_mean(
    expression: Expression,
    *,
    target: Annotated[float, Between(1e-6)] = 500.0,
    trim: Annotated[float, Between(0, 0.49)] = 0.02,
) -> Expression:
    """Scale each array so that the trimmed mean of its linear values is ``target``.

    The fraction ``trim`` is excluded at each end. Affymetrix (2002), Statistical Algorithms
    Description Document.
    """
    linear = expression.as_linear()
    row_count = len(linear.values)
    trim_count = int(trim * row_count)
    means = np.sort(linear.values.T.copy())[:, trim_count : row_count - trim_count].mean(axis=1)
    if (means <= 0).any():
        raise Unsupported(NON_POSITIVE_MEAN(arrays=compress(linear.columns, means <= 0)))
    factors = target / means
    scaled = replace(
        linear,
        values=linear.values * factors,
        se=None if linear.se is None else linear.se * factors,
        extras=linear.extras | {"scale_factor": factors},
    )
    return scaled.as_log2() if expression.scale == "log2" else scaled


@step("scale", "offset", takes=tuple(Scale), freezes=True)
def add_offset(expression: Expression, *, add: Annotated[float, Between(0)] = 16.0) -> Expression:
    """Add a constant to the linear values, to reduce the log-scale variance of the lowest.

    Affymetrix (2005), Guide to PLIER.
    """
    linear = expression.as_linear()
    shifted = replace(linear, values=linear.values + add)
    return shifted.as_log2() if expression.scale == "log2" else shifted
