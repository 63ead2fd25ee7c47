"""Imputation compared with R. Neither timing includes start-up or reading."""

import time

import numpy as np
import pytest

from affybench.tracks.imputation.components import BPCA
from affybench.tracks.imputation.neighbours import KNN
from affybench.tracks.imputation.task import read_complete_submatrix
from tests.tracks.r_comparison import MATRICES, compute_rmse, impute_in_r, mask_values

# With every component, which is our default, R takes too long to run on all four.
CASES = [*((name, 10) for name in MATRICES), ("colonCA", 61)]


def time_imputer(imputer, masked, run_count):
    """Return the imputed matrix, and the median seconds after a warm-up run."""
    seconds = []
    for _ in range(1 + run_count):
        start_time = time.perf_counter()
        filled = imputer.fit_transform(masked)
        seconds.append(time.perf_counter() - start_time)
    return filled, np.median(seconds[1:])


@pytest.mark.parametrize(("name", "components"), CASES)
def test_imputation(shared, r, tmp_path, compare, record, name, components):
    truth = read_complete_submatrix(shared / f"data/imputation/{name}.rda").values
    masked = mask_values(truth)
    knn, bpca = impute_in_r(r, tmp_path, masked, masked, components, knn_run_count=5)
    comparisons = [(f"bpca, {components} components", BPCA(components), "pcaMethods", bpca, 1.02)]
    comparisons += [("knn", KNN(), "impute.knn", knn, 1)] * (components == 10)
    for label, imputer, peer, (r_filled, r_seconds), max_error_ratio in comparisons:
        filled, seconds = time_imputer(imputer, masked, 5)
        errors = compute_rmse(filled, masked, truth), compute_rmse(r_filled, masked, truth)
        record(f"{label}, {name}: LRMSE", f"{errors[0]:.4f}; {peer} {errors[1]:.4f}")
        assert errors[0] <= max_error_ratio * errors[1]
        compare(f"{label}, {name}", seconds, r_seconds, peer, target=2)
