"""Impute the same missing values with affybench and with R."""

import numpy as np

from affybench.tracks.imputation.masks import draw_holdout_mask

MATRICES = ("Golub_Merge", "colonCA", "yeastCC", "gaschYHS")

_R_CODE = """
time_imputer <- function(path, arrays, times, fill) {
  x <- matrix(readBin(path, "double", 1e7), ncol = as.integer(arrays))
  x[is.nan(x)] <- NA
  seconds <- sapply(seq_len(times), function(i) system.time(filled <<- fill(x))[["elapsed"]])
  writeBin(c(filled), path)
  cat("seconds", median(seconds), "\\n")
}
time_imputer(args[1], args[2], as.integer(args[6]), function(x) impute.knn(x)$data)
time_imputer(args[3], args[4], 1, function(x)
  completeObs(pca(x, method = "bpca", nPcs = as.integer(args[5]), verbose = FALSE)))
"""


def mask_values(truth, fraction=0.05):
    return np.where(draw_holdout_mask(truth, fraction, np.random.default_rng(7)), np.nan, truth)


def compute_rmse(filled, masked, truth):
    return np.sqrt(np.mean((filled - truth)[np.isnan(masked)] ** 2))


def impute_in_r(r, directory, for_knn, for_bpca, components, knn_run_count=1):
    """Return the imputed matrix and the seconds of impute.knn, and then of pcaMethods' BPCA."""
    inputs = {directory / "knn": for_knn, directory / "bpca": for_bpca}
    for path, values in inputs.items():
        values.T.tofile(path)
    arguments = [item for path, values in inputs.items() for item in (path, values.shape[1])]
    stdout = r(_R_CODE, *arguments, components, knn_run_count, packages=["impute", "pcaMethods"])
    seconds = [float(line.split()[1]) for line in stdout.splitlines() if line.startswith("seconds")]
    filled = [np.fromfile(path).reshape(values.shape[::-1]).T for path, values in inputs.items()]
    return list(zip(filled, seconds, strict=True))
