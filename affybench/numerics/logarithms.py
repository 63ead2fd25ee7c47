"""The generalised logarithm, and a natural logarithm that kernels can vectorise."""

import math

import numpy as np

from affybench.model.types import Floats
from affybench.runtime.jit import kernel

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LN2 = math.log(2)


def compute_generalised_log(values: Floats, knee: float) -> Floats:
    """Return log₂((x + √(x² + knee²)) / 2), which is log₂ x far above ``knee`` and linear at 0.

    Durbin et al. (2002), Bioinformatics 18:S105.
    """
    return np.asarray((np.arcsinh(values / knee) + np.log(knee / 2)) / np.log(2))


@kernel(inline="always")
def compute_fast_log(value: float) -> float:
    """Return ln ``value`` within 1e-12, for a positive, finite and normal ``value``.

    A loop that calls the C library's ``log`` cannot be vectorised.
    """
    bits = np.float64(value).view(np.int64)
    # value = 2 ** exponent × mantissa, with the mantissa between √½ and √2.
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    # ln m = 2 artanh z, by its series.
    z = (mantissa - 1) / (mantissa + 1)
    square = z * z
    series = 1 / 9 + square * (1 / 11 + square / 13)
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square * series)))
    return float(np.int32(exponent) * _LN2 + 2 * z * series)
