"""Fit and print the regression lines by which the method "entropy" selects an imputer.

    python scripts/fit_entropy_scheme.py Golub_Merge.rda colonCA.rda yeastCC.rda gaschYHS.rda

Each matrix is used whole and in blocks of 18 consecutive arrays, to widen the range of entropies.
"""

import sys
from pathlib import Path

import numpy as np

from affybench.tracks.imputation.base import HOLDOUT_FRACTION, compute_holdout_errors
from affybench.tracks.imputation.masks import draw_holdout_mask, entropy
from affybench.tracks.imputation.matrices import read_complete_submatrix
from affybench.tracks.imputation.registry import create_imputer

METHODS = ("lsa", "bpca", "lls", "pls")
BLOCK_WIDTH = 18

entropies, errors = [], []
rng = np.random.default_rng(2008)
for path in sys.argv[1:]:
    matrix = read_complete_submatrix(Path(path)).values
    starts = range(0, matrix.shape[1] - BLOCK_WIDTH + 1, BLOCK_WIDTH)
    for values in (matrix, *(matrix[:, start : start + BLOCK_WIDTH] for start in starts)):
        holdout = draw_holdout_mask(values, HOLDOUT_FRACTION, rng)
        squared_errors = compute_holdout_errors(map(create_imputer, METHODS), values, holdout)
        log_errors = np.log(squared_errors) / 2
        entropies.append(entropy(values))
        errors.append(log_errors - log_errors.mean())
slopes, intercepts = np.polyfit(entropies, errors, 1).round(4).tolist()
print(dict(zip(METHODS, zip(intercepts, slopes, strict=True), strict=True)))
print(
    f"{len(entropies)} matrices, with entropies from {min(entropies):.2f} to {max(entropies):.2f}"
)
