"""Holdout masks, a canonical gene order, and the entropy of a matrix."""

import numpy as np

from affybench.model.types import Bools, Floats, Ints


def compute_gene_order(values: Floats) -> Ints:
    """Return a row order that depends only on ``values``.

    In this order, ties and random draws are independent of the order of the rows in a file.
    """
    weights = np.sqrt(np.pi + np.arange(values.shape[1]))
    keys = (np.where(np.isnan(values), -np.e, values) * weights).sum(axis=1)
    return np.argsort(keys, kind="stable")


def draw_holdout_mask(
    values: Floats, fraction: float, rng: np.random.Generator, gene_count: int | None = None
) -> Bools:
    """Select each observed value with probability ``fraction``.

    With ``gene_count``, only a random sample of that many genes is masked. At least one observed
    value of every gene and every array stays unmasked.
    """
    observed, uniforms = ~np.isnan(values), np.full(values.shape, -1.0)
    # A draw for every cell would select only missing values, if the same seed had created them.
    uniforms[observed] = rng.random(observed.sum())
    retained = (uniforms == uniforms.max(axis=1, keepdims=True)) | (
        uniforms == uniforms.max(axis=0)
    )
    if gene_count is not None:
        retained[rng.permutation(len(values))[gene_count:]] = True
    return np.asarray(observed & (uniforms < fraction) & ~retained)


def entropy(values: Floats) -> float:
    """Return the entropy of a complete genes × arrays matrix, from 0 (rank 1) to 1.

    It is −Σ pᵢ log pᵢ / log k, where pᵢ is proportional to the square root of the i-th of the k
    non-zero eigenvalues of the arrays' covariance. Brock et al. (2008), BMC Bioinformatics 9:12.
    """
    singular_values = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)
    singular_values = singular_values[singular_values > 1e-9 * singular_values[0]]
    if len(singular_values) < 2:
        return 0.0
    proportions = singular_values / singular_values.sum()
    return float(-(proportions @ np.log(proportions)) / np.log(len(proportions)))
