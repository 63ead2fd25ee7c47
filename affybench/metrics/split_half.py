"""Split-half agreement, which needs neither truth nor replicates. See docs/split-half-and-qc.md.

Each gene's first half is correlated, across arrays, with the second halves of a block of genes of
similar brightness. The *twin margin* is the correlation with its own second half, minus the mean
of the others. The *twin rank* is the fraction of the others below it, minus the fraction above.
"""

import math
from typing import NamedTuple

import numpy as np

from affybench.metrics.resampling import DEFAULT_RESAMPLE_COUNT, ResamplingPlan, ResamplingWeights
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.expression import Expression
from affybench.model.results import Assessment
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel

# By metric id: the coefficients of the twin margin and the twin rank, and the range of genes, in
# thirds from the dimmest.
_METRICS = {
    "split_half": ((0.5, 0.5), (0, 3)),
    "twin_margin": ((1.0, 0.0), (0, 3)),
    "twin_rank": ((0.0, 1.0), (0, 3)),
    "split_half_dim": ((0.5, 0.5), (0, 1)),
    "split_half_medium": ((0.5, 0.5), (1, 2)),
    "split_half_bright": ((0.5, 0.5), (2, 3)),
}
_BLOCK_SIZE = 200
_BRIGHTNESS_BAND_COUNT = 10
# A gene is flat if its SD is at most this fraction of this quantile of all the genes' SDs.
_FLAT_FRACTION, _FLAT_QUANTILE = 0.05, 0.9
# The step of the central difference of the scores with respect to _FLAT_QUANTILE.
_QUANTILE_STEP = 0.04
# Correlations within this tolerance are equal, and a gene with this relative variation is flat.
_TOLERANCE = 1e-9
# Disjoint sets of real probes never agree to within this fraction of their SD.
_IDENTITY_THRESHOLD = 0.01

SPLIT_HALF_LIMITATIONS = DiagnosticType(
    "split_half_limitations",
    Severity.INFO,
    "Split-half agreement cannot see how much a measure compresses fold changes, and it credits"
    " an artefact that both halves share, such as one that follows a transcript's GC content. "
    "Its level depends on how much the samples differ, so it compares methods within this study"
    " only. Halves have fewer probes than whole probe sets, which may favour measures that need"
    " few.",
)
HALVES_IDENTICAL = DiagnosticType(
    "halves_identical",
    Severity.ERROR,
    "It gave the same values for both halves of the probes, so it cannot have computed them "
    "from the probes that it was given.",
)


class HalfCorrelations(NamedTuple):
    scores: Floats
    """(Twin margin, twin rank) × genes."""
    jackknifed: Floats
    """(Twin margin, twin rank) × deleted arrays × genes."""
    derivatives: Floats
    """(Twin margin, twin rank) × halves × genes, with respect to that half's _FLAT_QUANTILE."""
    is_above_quantile: Bools
    """Halves × genes."""
    is_flat: Bools
    """Halves × genes."""

    def compute_influence(self, coefficients: Floats, genes: slice) -> Floats:
        """Return the influence of every gene on the mean score of ``genes``.

        A gene contributes its own score, and moves the quantile that decides which genes are flat.
        """
        scores = coefficients @ self.scores[:, genes]
        derivatives = coefficients @ self.derivatives[:, :, genes].mean(axis=2)
        influence: Floats = derivatives @ self.is_above_quantile
        influence[genes] += (scores - scores.mean()) * len(influence) / len(scores)
        return influence


def omit_split_half_metrics(reason: Diagnostic) -> Assessment:
    return Assessment({}, omitted_metrics=dict.fromkeys(_METRICS, reason))


def score_split_half(
    first: Expression,
    second: Expression,
    brightness: Floats,
    *,
    seed: int = 0,
    resamples: int = DEFAULT_RESAMPLE_COUNT,
) -> Assessment:
    """Score a method's log2 values from the two halves. All three have the same probe set order."""
    order = np.argsort(brightness, kind="stable")
    a, b = first.values[order], second.values[order]
    probe_sets = [first.probe_sets[row] for row in order]
    plan = ResamplingPlan(first.columns, (), probe_sets, seed, resamples)
    weights = plan.get_between_weights(dict.fromkeys(range(len(first.columns)), "study"))
    correlations = correlate_halves(a, b, weights.deleted_arrays)
    varying = ~correlations.is_flat.any(axis=0)
    relative_sds = (a - b)[varying].std(axis=1) / a[varying].std(axis=1)
    if varying.any() and np.median(relative_sds) < _IDENTITY_THRESHOLD:
        return omit_split_half_metrics(HALVES_IDENTICAL())
    assessment = Assessment({})
    for id, (coefficients, (start, stop)) in _METRICS.items():
        genes = slice(len(order) * start // 3, len(order) * stop // 3)
        score = float(np.dot(coefficients, correlations.scores[:, genes].mean(axis=1)))
        assessment.scores[id], assessment.ideals[id] = score, 1.0
        if weights.has_intervals:
            errors = _sample_errors(correlations, np.array(coefficients), genes, weights)
            assessment.resamples[id] = np.minimum(score + errors, max(score, 1.0))
    if resamples:
        points = np.array([brightness[order], correlations.scores.mean(axis=0)])
        bands = np.array_split(points, _BRIGHTNESS_BAND_COUNT, axis=1)
        x, y = np.array([band.mean(axis=1) for band in bands], dtype=np.float32).T
        assessment.curves["split_half_brightness"] = {"x": x, "y": y}
    return assessment


def _sample_errors(
    correlations: HalfCorrelations, coefficients: Floats, genes: slice, weights: ResamplingWeights
) -> Floats:
    """Return, for each resample, a score's error from the sampling of genes and of arrays.

    The gene × array interaction is in both the genes' variance and the arrays' jackknife, and must
    count once (Cameron, Gelbach and Miller 2011, JBES 29:238). The errors of the arrays are mixed
    in by the fraction of the jackknife variance that exceeds the interaction, so that it also
    counts once in the difference between two similar methods.
    """
    jackknifed = np.tensordot(coefficients, correlations.jackknifed[:, :, genes], 1)
    deviations = weights.contrasts @ jackknifed
    array_deviations = deviations.mean(axis=1)
    influence = correlations.compute_influence(coefficients, genes)
    jackknife_variance = array_deviations @ array_deviations
    interaction_variance = deviations.var(axis=1, ddof=1).sum() / deviations.shape[1]
    gene_errors = weights.plan.sample_probe_set_errors(influence)
    if jackknife_variance <= interaction_variance:
        return gene_errors
    fraction = 1 - interaction_variance / jackknife_variance
    inflation = np.sqrt(1 + influence.var() / len(influence) / jackknife_variance)
    array_errors = weights.multipliers @ array_deviations * inflation
    return np.asarray(np.sqrt(fraction) * array_errors + np.sqrt(1 - fraction) * gene_errors)


class _StandardisedHalf(NamedTuple):
    """The *cases* are the full data, each deleted array, and each step of _FLAT_QUANTILE."""

    centred: Floats
    downdates: Floats
    """Cases × genes. Deleting an array subtracts the product of two from an inner product."""
    scales: Floats
    """Cases × genes. They turn an inner product into a correlation, and are 0 for a flat gene."""
    is_above_quantile: Bools


def correlate_halves(first: Floats, second: Floats, deleted_arrays: Ints) -> HalfCorrelations:
    """``first`` and ``second`` are genes × arrays, with the genes in order of brightness."""
    a = _standardise_half(first, deleted_arrays, (_QUANTILE_STEP, -_QUANTILE_STEP, 0, 0))
    b = _standardise_half(second, deleted_arrays, (0, 0, _QUANTILE_STEP, -_QUANTILE_STEP))
    table = margins, ranks = np.empty((2, *a.downdates.shape))
    for block in np.array_split(np.arange(len(first)), math.ceil(len(first) / _BLOCK_SIZE)):
        start, stop = block[0], block[-1] + 1
        products = a.centred[start:stop] @ b.centred[start:stop].T
        _score_block(products, start, a.downdates, b.downdates, a.scales, b.scales, margins, ranks)
    scores, jackknifed, stepped = np.split(table, [1, 1 + len(deleted_arrays)], axis=1)
    return HalfCorrelations(
        scores[:, 0],
        jackknifed,
        derivatives=(stepped[:, ::2] - stepped[:, 1::2]) / (2 * _QUANTILE_STEP),
        is_above_quantile=np.array([a.is_above_quantile, b.is_above_quantile]),
        is_flat=np.array([a.scales[0], b.scales[0]]) == 0,
    )


def _standardise_half(
    values: Floats, deleted_arrays: Ints, quantile_steps: tuple[float, ...]
) -> _StandardisedHalf:
    gene_count, array_count = values.shape
    centred = values - values.mean(axis=1, keepdims=True)
    weighting_count = 1 + len(deleted_arrays)
    downdates = np.zeros((weighting_count + len(quantile_steps), gene_count))
    factor = math.sqrt(array_count / (array_count - 1))
    downdates[1:weighting_count] = centred.T[deleted_arrays] * factor
    squares = np.square(centred).sum(axis=1)
    remaining = squares - downdates**2
    rounding_error = np.maximum(_TOLERANCE * squares, np.square(_TOLERANCE * values).sum(axis=1))
    norms = np.sqrt(np.where(remaining > rounding_error, remaining, 0))
    quantiles = np.append(
        np.quantile(norms[:weighting_count], _FLAT_QUANTILE, axis=1),
        np.quantile(norms[0], np.add(_FLAT_QUANTILE, quantile_steps)),
    )
    is_varying = norms > _FLAT_FRACTION * quantiles[:, None]
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=is_varying)
    return _StandardisedHalf(centred, downdates, scales, norms[0] > quantiles[0])


@kernel(fastmath={"reassoc", "contract"})
def _score_block(
    products: Floats,
    start: int,
    downdates_a: Floats,
    downdates_b: Floats,
    scales_a: Floats,
    scales_b: Floats,
    margins: Floats,
    ranks: Floats,
) -> None:
    size = len(products)
    for case in range(len(margins)):
        downdates = downdates_b[case, start : start + size]
        scales = scales_b[case, start : start + size]
        for gene in range(size):
            row = products[gene]
            downdate, scale = downdates_a[case, start + gene], scales_a[case, start + gene]
            twin = (row[gene] - downdate * downdates[gene]) * scales[gene] * scale
            low, high = twin - _TOLERANCE, twin + _TOLERANCE
            total, sign_sum = 0.0, 0
            for other in range(size):
                correlation = (row[other] - downdate * downdates[other]) * scales[other] * scale
                total += correlation
                sign_sum += (correlation < low) - (correlation > high)
            margins[case, start + gene] = twin - (total - twin) / (size - 1)
            ranks[case, start + gene] = sign_sum / (size - 1)
