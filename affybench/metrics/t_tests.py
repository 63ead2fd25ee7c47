"""Two-sample tests of all probe sets at once: Student's, Welch's and Smyth's moderated t.

Probe sets are on the last axis. Any axes before it index separate comparisons.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, stdtr, stdtrit, zeta

from affybench.metrics.summary_statistics import DECIMALS, flush_to_zero, interpolate_quantiles
from affybench.model.types import Bools, Floats

_LOG_UNDERFLOW = -690.0


@dataclass(frozen=True)
class TStatistic:
    t: Floats
    df: Floats
    """The degrees of freedom of each comparison, or of each probe set."""

    def compute_significance(self) -> Floats:
        """Return −ln p, two-sided and rounded."""
        abs_t, df = np.broadcast_arrays(np.abs(self.t), self.df)
        log_p = np.log(2 * stdtr(df, -abs_t))
        underflows = (log_p < _LOG_UNDERFLOW) & np.isfinite(abs_t)
        if underflows.any():
            # The leading term of the tail preserves the order where p underflows.
            abs_t, df = abs_t[underflows], df[underflows]
            tail = (1 - df) / 2 * np.log1p(abs_t**2 / df) - betaln(df / 2, 0.5)
            log_p[underflows] = np.minimum(tail + np.log(2 / abs_t / np.sqrt(df)), _LOG_UNDERFLOW)
        return np.asarray(np.round(-log_p, DECIMALS))

    def compute_top_significance(
        self, depth: int, null_count: int, spikes: slice
    ) -> tuple[Floats, Floats]:
        """Return ranking keys of the nulls (sorted) and of the ``spikes``, by comparison.

        Only the ``depth`` most significant nulls are ordered exactly, since p-values are costly.
        """
        abs_t = np.abs(self.t)
        if self.df.shape[-1] == 1:
            # With equal degrees of freedom, |t| has the order of the p-values.
            keys = np.log1p(abs_t).round(DECIMALS)
            return np.sort(keys[:, :null_count]), keys[:, spikes]
        keys = np.zeros((len(abs_t), null_count))
        if null_count:
            abs_t, df = abs_t[:, :null_count], self.df[:, :null_count]
            rank = max(null_count - depth, 0)
            is_top = abs_t >= np.partition(abs_t, rank)[:, rank, None]
            keys[is_top] = TStatistic(abs_t[is_top], df[is_top]).compute_significance()
            # For a given t, the largest df gives a lower bound on p.
            cutoff = np.where(is_top, keys, np.inf).min(axis=1, keepdims=True)
            cutoff_p = np.exp(-np.minimum(cutoff, 69))
            critical_t = _compute_critical_t(df.max(axis=1, keepdims=True), cutoff_p)
            is_near = ~is_top & (abs_t >= critical_t * (1 - 1e-6))
            keys[is_near] = TStatistic(abs_t[is_near], df[is_near]).compute_significance()
        spike_keys = TStatistic(self.t[:, spikes], self.df[:, spikes]).compute_significance()
        return np.sort(keys), spike_keys

    def find_discoveries(self, is_tested: Bools | np.bool_, fdr: float | Floats) -> Bools:
        """Return the discoveries of Benjamini and Hochberg (1995). Each comparison has one ``df``.

        Their number is the largest k such that k p-values are below ``fdr`` × k / tests. It is
        found by fixed-point iteration, starting from k = tests.
        """
        abs_t = np.where(is_tested, np.abs(self.t), -1.0)
        test_count = count = np.count_nonzero(abs_t >= 0, axis=-1, keepdims=True)
        while True:
            threshold_p = fdr * np.maximum(count, 1) / test_count
            is_discovery = abs_t >= _compute_critical_t(self.df, threshold_p)
            new_count = np.count_nonzero(is_discovery, axis=-1, keepdims=True)
            if (new_count >= count).all():
                return np.asarray(is_discovery)
            count = np.minimum(count, new_count)


def _compute_critical_t(df: Floats, p: Floats) -> Floats:
    return np.asarray(-stdtrit(df, p / 2))


@dataclass(frozen=True)
class VariancePrior:
    variance: float
    df: float


def fit_variance_prior(variances: Floats, df: int) -> VariancePrior:
    """Fit the prior of the ``variances`` of one comparison."""
    variance, prior_df = _fit_scaled_f(variances, df)
    return VariancePrior(variance.item(), prior_df.item())


def _fit_scaled_f(variances: Floats, df: int) -> tuple[Floats, Floats]:
    """Return the scale and df of the F distribution that matches the log variances' moments.

    Smyth (2004), Stat. Appl. Genet. Mol. Biol. 3:3, section 6.2. As in limma, the variances are
    first floored at 1e-5 of their median, or at 1e-5 if the median is 0.
    """
    if variances.shape[-1] < 2:
        return variances, np.zeros_like(variances)
    median = interpolate_quantiles(np.sort(variances), [0.5])
    variances = np.maximum(variances, 1e-5 * np.where(median > 0, median, 1.0))
    logs = np.log(variances)
    excess = logs.var(axis=-1, ddof=1, keepdims=True) - zeta(2, df / 2)
    half_df = _invert_trigamma(np.where(excess > 0, excess, 1.0))
    bias = digamma(df / 2) - np.log(df / 2) - digamma(half_df) + np.log(half_df)
    scale = np.exp(logs.mean(axis=-1, keepdims=True) - bias)
    return (
        np.where(excess > 0, scale, variances.mean(axis=-1, keepdims=True)),
        np.where(excess > 0, 2 * half_df, np.inf),
    )


def _invert_trigamma(target: Floats) -> Floats:
    """Apply Newton's method to 1 / trigamma, which is nearly linear (Smyth 2004, appendix)."""
    root = 0.5 + 1 / target
    for _ in range(50):
        trigamma = zeta(2, root)
        step = trigamma * (trigamma / target - 1) / (2 * zeta(3, root))
        root = root + step
        if (np.abs(step) < 1e-12 * root).all():
            break
    return root


@dataclass(frozen=True)
class SampleMoments:
    size: int
    mean: Floats
    sd: Floats


class TwoSampleTests:
    """The t statistics of the mean of ``second`` minus the mean of ``first``."""

    def __init__(self, first: SampleMoments, second: SampleMoments) -> None:
        self._samples = first, second
        self.difference = flush_to_zero(second.mean - first.mean)
        self.df = first.size + second.size - 2
        squares = (first.size - 1) * first.sd**2 + (second.size - 1) * second.sd**2
        self.variance: Floats = squares / max(self.df, 1)
        self._variance_factor = 1 / first.size + 1 / second.size

    def _compute_t(self, squared_error: Floats) -> Floats:
        """Return ±inf for a difference with a standard error of 0, and 0 for no difference."""
        return np.where(self.difference == 0, 0.0, self.difference / np.sqrt(squared_error))

    def compute_student_t(self) -> TStatistic:
        t = self._compute_t(self.variance * self._variance_factor)
        return TStatistic(t, np.array([self.df * 1.0]))

    def compute_welch_t(self) -> TStatistic:
        first, second = self._samples
        first_variance = first.sd**2 / first.size
        variance = first_variance + second.sd**2 / second.size
        fraction = np.where(variance > 0, first_variance / variance, 0.5)
        df = 1 / (fraction**2 / (first.size - 1) + (1 - fraction) ** 2 / (second.size - 1))
        return TStatistic(self._compute_t(variance), df)

    def compute_moderated_t(self, unit_variance: Floats | float = 1.0) -> TStatistic:
        """``unit_variance`` scales limma's variance floor. It matters only if the median is 0."""
        prior_variance, prior_df = _fit_scaled_f(self.variance / unit_variance, self.df)
        weight = self.df / (self.df + prior_df)
        posterior = weight * self.variance + (1 - weight) * prior_variance * unit_variance
        df = np.minimum(self.df + prior_df, self.df * self.variance.shape[-1])
        return TStatistic(self._compute_t(posterior * self._variance_factor), df)

    def compute_all(self) -> dict[str, TStatistic]:
        """Return the statistics that the sample sizes allow, by their names in the metric ids.

        "scale_free" is the moderated t with a variance floor that is relative to the data. It is
        the same object as "moderated_t" unless most variances are 0.
        """
        if self.df < 1:
            return {}
        statistics = {"t": self.compute_student_t(), "moderated_t": self.compute_moderated_t()}
        if min(sample.size for sample in self._samples) > 1:
            statistics["welch"] = self.compute_welch_t()
        statistics["scale_free"] = statistics["moderated_t"]
        varying_count = np.count_nonzero(self.variance, axis=-1, keepdims=True)
        is_mostly_zero = 2 * varying_count < self.variance.shape[-1]
        if is_mostly_zero.any():
            mean_square = (self.variance + self.difference**2).mean(axis=-1, keepdims=True)
            unit_variance = np.where(is_mostly_zero & (mean_square > 0), mean_square, 1.0)
            statistics["scale_free"] = self.compute_moderated_t(unit_variance)
        return statistics
