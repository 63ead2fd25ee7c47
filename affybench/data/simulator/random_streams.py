"""An independent random stream for each purpose, so that no draw affects another's values."""

from zlib import crc32

import numpy as np
from numpy.typing import NDArray

# Intensities are rounded to half a unit, so single precision is enough, and twice as fast.
type Float32Array = NDArray[np.float32]


def create_generator(purpose: str, *seeds: int) -> np.random.Generator:
    """``purpose`` is part of the seed: changing its text changes the simulated values."""
    return np.random.Generator(np.random.SFC64([crc32(purpose.encode()), *seeds]))


def compute_exp[Precision: np.floating](values: NDArray[Precision]) -> NDArray[Precision]:
    """Exponentiate in float64, because the last bit of a float32 result differs between CPUs."""
    rounded: NDArray[Precision] = np.exp(values, dtype=np.float64, out=np.empty_like(values))
    return rounded


def draw_normal(generator: np.random.Generator, *shape: int) -> Float32Array:
    return generator.standard_normal(shape, dtype=np.float32)
