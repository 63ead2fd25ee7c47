"""Aliases for the types that are used throughout. Importing them does not import NumPy."""

from typing import Any, Literal

lazy import numpy as np
lazy from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]

# Named by-products of a step. The step declares their axes.
type Extras = dict[str, NDArray[Any]]

# The rules that raise non-positive values before logs are taken.
Floor = Literal["quantile", "affycomp"]
