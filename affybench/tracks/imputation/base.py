"""The base class of the imputers, two baselines, and parameter tuning on held-out values."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from affybench.model.types import Bools, Floats
from affybench.runtime.parallel import map_parallel, split_range, use_job_count
from affybench.tracks.imputation.masks import compute_gene_order, draw_holdout_mask

BLOCK_SIZE = 128
"""The number of genes that one thread imputes at a time."""
HOLDOUT_FRACTION = 0.05
"""The fraction of the observed values that an imputer holds out to tune itself."""


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Impute the NaNs of a genes × arrays matrix on a log scale. Observed values never change.

    ``transform`` accepts the genes that ``fit`` received, or others. A gene with no observed
    value gets the arrays' means.
    """

    # The parameters that must be positive integers, or None.
    _count_parameters: ClassVar[tuple[str, ...]] = ()

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the imputer to the observed values of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_genes, n_arrays)
            Log values, with NaN where missing. Each array needs an observed value.
        y : None
            Ignored. It exists for scikit-learn's pipelines.

        Returns
        -------
        self
            The fitted imputer.
        """
        for name in self._count_parameters:
            count = getattr(self, name)
            if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
                raise ValueError(f"{name} must be a positive integer, not {count!r}.")
        values = self._validate_matrix(X, reset=True)
        values = values[compute_gene_order(values)]
        observed = ~np.isnan(values)
        if not observed.any(axis=0).all():
            raise ValueError("Every array (column) of X needs at least one observed value.")
        self.array_means_: Floats = np.nanmean(values, axis=0)
        self._fit_values(values[observed.any(axis=1)])
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Impute the missing values of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_genes, n_arrays)
            Any genes, on the arrays that ``fit`` received.

        Returns
        -------
        ndarray of shape (n_genes, n_arrays)
            A copy of ``X`` without missing values.
        """
        check_is_fitted(self)
        values = self._validate_matrix(X, reset=False)
        missing = np.isnan(values)
        values[missing.all(axis=1)] = self.array_means_
        rows = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
        rows = rows[compute_gene_order(values[rows])]

        def impute_block(span: slice) -> None:
            block = values[rows[span]]
            values[rows[span]] = np.where(np.isnan(block), self._estimate_block(block), block)

        with use_job_count(None):
            map_parallel(impute_block, split_range(len(rows), BLOCK_SIZE))
        return values

    def _validate_matrix(self, X: Any, reset: bool) -> Floats:
        settings = {"dtype": np.float64, "order": "C", "ensure_all_finite": "allow-nan"}
        return np.asarray(validate_data(self, X, reset=reset, copy=True, **settings))

    def _fit_values(self, values: Floats) -> None:
        """Fit the model to ``values``, in which every gene has an observed value."""

    def _estimate_block(self, block: Floats) -> Floats:
        """Estimate ``block``, in which every gene has both missing and observed values."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Zero(Imputer):
    """Impute 0, which is a ratio or an intensity of 1.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(Zero().fit_transform(genes)[4, 2].round(1))
    0.0
    """

    def _estimate_block(self, block: Floats) -> Floats:
        return np.zeros_like(block)


class RowMean(Imputer):
    """Impute the mean of the gene's observed values.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(RowMean().fit_transform(genes)[4, 2].round(1))
    4.7
    """

    def _estimate_block(self, block: Floats) -> Floats:
        return centre_rows(block)[0]


def centre_rows(values: Floats) -> tuple[Floats, Floats, Bools]:
    """Return the row means as a column, the deviations (0 where missing) and the observed mask."""
    observed = ~np.isnan(values)
    filled = np.where(observed, values, 0.0)
    means = filled.sum(axis=1, keepdims=True) / observed.sum(axis=1, keepdims=True)
    return means, (filled - means) * observed, observed


def compute_holdout_errors(imputers: Iterable[Imputer], values: Floats, holdout: Bools) -> Floats:
    """Return each imputer's sum of squared errors on ``values[holdout]``, fitted without them."""
    masked, rows = np.where(holdout, np.nan, values), holdout.any(axis=1)
    if not rows.any():
        return np.array([0.0 for _ in imputers])
    estimates = (np.asarray(imputer.fit(masked).transform(masked[rows])) for imputer in imputers)
    return np.array(
        [((estimate - values[rows])[holdout[rows]] ** 2).sum() for estimate in estimates]
    )


def tune_parameter(imputer: Imputer, name: str, choices: Iterable[int], values: Floats) -> int:
    """Return the value of the parameter ``name`` with the lowest holdout error on 200 genes."""
    holdout = draw_holdout_mask(values, HOLDOUT_FRACTION, np.random.default_rng(0), gene_count=200)
    choices = sorted(set(choices))
    candidates = [clone(imputer).set_params(**{name: choice}) for choice in choices]
    return choices[int(compute_holdout_errors(candidates, values, holdout).argmin())]
