"""The two schemes of Brock et al. (2008), BMC Bioinformatics 9:12, for selecting an imputer."""

from collections.abc import Sequence

import numpy as np

from affybench.model.types import Floats
from affybench.tracks.imputation.base import HOLDOUT_FRACTION, Imputer, compute_holdout_errors
from affybench.tracks.imputation.masks import draw_holdout_mask, entropy
from affybench.tracks.imputation.registry import create_imputer

# Each method's log error minus the methods' mean, as intercept + slope × entropy. Fitted by
# scripts/fit_entropy_scheme.py to 21 real matrices with entropies from 0.82 to 0.96.
_ERROR_LINES = {
    "lsa": (0.0435, -0.0765),
    "bpca": (0.0867, -0.1133),
    "lls": (-0.0646, 0.0891),
    "pls": (-0.0655, 0.1007),
}


class _SelectionImputer(Imputer):
    """After ``fit``, ``choice_`` names the method and ``imputer_`` is that method, fitted."""

    def _select_method(self, values: Floats) -> str:
        raise NotImplementedError

    def _fit_values(self, values: Floats) -> None:
        self.choice_ = self._select_method(values)
        self.imputer_ = create_imputer(self.choice_).fit(values)

    def _estimate_block(self, block: Floats) -> Floats:
        return self.imputer_._estimate_block(block)


class EntropySelection(_SelectionImputer):
    """Use the method with the lowest predicted error at the matrix's entropy.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(EntropySelection().fit_transform(genes)[4, 2].round(1))
    6.0
    """

    def _select_method(self, values: Floats) -> str:
        # Imputing means would add noise, and so inflate the entropy.
        self.entropy_ = entropy(np.asarray(create_imputer("bpca").fit_transform(values)))
        errors = {
            name: intercept + slope * self.entropy_
            for name, (intercept, slope) in _ERROR_LINES.items()
        }
        return min(errors, key=errors.__getitem__)


class SelfTraining(_SelectionImputer):
    """Use the method whose errors on held-out values have the lowest rank sum.

    Parameters
    ----------
    methods : sequence of str, default=("lsa", "bpca", "lls", "pls")
        The names of the built-in methods to select from.
    repeats : int, default=3
        The number of holdout masks. Each covers 5% of the observed values of 500 genes.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(SelfTraining().fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _count_parameters = ("repeats",)

    def __init__(
        self, methods: Sequence[str] = ("lsa", "bpca", "lls", "pls"), repeats: int = 3
    ) -> None:
        self.methods, self.repeats = methods, repeats

    def _select_method(self, values: Floats) -> str:
        rngs = np.random.default_rng(0).spawn(self.repeats)
        masks = (draw_holdout_mask(values, HOLDOUT_FRACTION, rng, gene_count=500) for rng in rngs)
        errors = np.array(
            [
                compute_holdout_errors(map(create_imputer, self.methods), values, mask)
                for mask in masks
            ]
        )
        rank_sums = errors.argsort(axis=1, kind="stable").argsort(axis=1).sum(axis=0)
        return self.methods[int(np.lexsort((errors.sum(axis=0), rank_sums))[0])]
