"""A probe-level model that corrects the compression of fold changes by background.

Background adds to a probe set's signal, so a doubling of RNA changes the log2 values of a
low-intensity set by far less than 1. Subtracting it from every probe, as RMA and GCRMA do, also
amplifies the noise of those probes. Here the probes are summarised first, on the log scale where
their variance is constant. The background is then subtracted from the summary, to the extent that
the set's probes agree on a change.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np

from affybench.model.types import Floats
from affybench.steps.contract import (
    Axis,
    Between,
    Fit,
    Learned,
    Need,
    ProbeSets,
    Scale,
    Study,
    Summary,
    step,
)
from affybench.steps.summary.plm import PLM_AXES, apply_plm, summarise_plm

# Quantiles of the probe sets' mean intensity: a typical absent gene, and the onset of saturation.
_ABSENT_QUANTILE, _SATURATION_QUANTILE = 0.22, 0.95
# A set's lowest level is its mean on this fraction of the arrays, those where it is lowest.
_LOWEST_FRACTION = 0.2
# The fraction of a PM's specific signal that its MM also measures.
_MM_CROSSTALK = 0.3
# The background estimated from MMs is clipped to these multiples of a set's lowest level.
_BACKGROUND_RATIO_LIMITS = (0.15, 1.5)
# The extra "belief" is a set's reliability to this power, so it is small at moderate reliability.
_RELIABILITY_POWER = 4
_BEND_PER_NOISE = 1.3
_MIN_BEND = 0.01


def _compute_set_means(block: ProbeSets, by_probe: Floats) -> Floats:
    means: Floats = np.add.reduceat(by_probe, block.offsets[:-1], axis=-1) / np.diff(block.offsets)
    return means


def _compute_level_and_spread(block: ProbeSets) -> Floats:
    """Return each set's mean log2 PM, and log2 of its probes' geometric over harmonic mean."""
    probe_levels = block.pm.mean(axis=0)
    level = _compute_set_means(block, probe_levels)
    return np.array([level, level + np.log2(_compute_set_means(block, np.exp2(-probe_levels)))])


def _fit_chip_levels(study: Study) -> Fit:
    level, spread = np.hstack(
        list(replace(study, mm=None).by_probe_sets(_compute_level_and_spread))
    )
    absent, saturating = np.quantile(level, [_ABSENT_QUANTILE, _SATURATION_QUANTILE])
    return Fit(
        {
            "even_background": np.asarray(absent - np.median(spread)),
            "saturating": np.asarray(saturating),
        }
    )


def _apply_decompression(block: ProbeSets, learned: Learned, *, saturation: float) -> Summary:
    fitted = apply_plm(block, learned)
    return _decompress(fitted, learned, block.chip_wide["saturating"], saturation)


@step(
    "summary",
    "plm-decompressed",
    takes=(Scale.LOG2,),
    needs=Need.MM_IF_ANY,
    min_arrays=2,
    fit=_fit_chip_levels,
    apply=_apply_decompression,
    axes=dict.fromkeys(["belief", "background"], (Axis.PROBE_SET,)),
    learned_axes=PLM_AXES
    | dict.fromkeys(["level", "background", "knee", "bend", "gain"], (Axis.PROBE_SET,)),
    extra_tables=3,
)
def summarise_plm_decompressed(
    block: ProbeSets,
    *,
    k: Annotated[float, Between(0.1, 100)] = 2.0,
    mm_weight: Annotated[float, Between(0, 1)] = 0.7,
    doubted_knee: Annotated[float, Between(0.01, 10)] = 0.43,
    believed_knee: Annotated[float, Between(0.01, 10)] = 0.07,
    believed_gain: Annotated[float, Between(1, 2)] = 1.2,
    saturation: Annotated[float, Between(0, 2)] = 0.25,
) -> Summary:
    """Fit the probe-level model to uncorrected log2 PM, then undo the compression by background.

    A set at intensity x, with background B, has its changes multiplied by x / √((x − B)² + (knee ×
    B)²). As the set's "belief" (the agreement of its probes) rises from 0 to 1, the knee goes from
    ``doubted_knee`` to ``believed_knee``, and a further factor from 1 to ``believed_gain``.
    ``saturation`` is the additional gain of the highest values. MMs, if present, are used only to
    estimate B, with weight ``mm_weight``.
    """
    fitted = summarise_plm(block, k=k)
    background = _estimate_background(block, fitted.values, mm_weight)
    noise_fraction = _estimate_noise_fraction(fitted)
    belief = (1 - noise_fraction) ** _RELIABILITY_POWER
    knee = doubted_knee * (believed_knee / doubted_knee) ** belief
    learned = fitted.learned | {
        "level": fitted.values.mean(axis=1),
        "background": background,
        "knee": knee,
        # Curvature on the scale of a set's noise would only make that noise heteroscedastic.
        "bend": np.maximum(_BEND_PER_NOISE * np.sqrt(noise_fraction), _MIN_BEND),
        "gain": believed_gain**belief,
    }
    summary = _decompress(fitted, learned, block.chip_wide["saturating"], saturation)
    return replace(summary, learned=learned, extras={"belief": belief, "background": background})


def _estimate_background(block: ProbeSets, values: Floats, mm_weight: float) -> Floats:
    """Estimate each set's log2 background from its probes, capped at its lowest level."""
    count = max(int(_LOWEST_FRACTION * values.shape[1]), 1)
    lowest_arrays = np.argsort(values, axis=1)[:, :count]
    lowest = np.take_along_axis(values, lowest_arrays, axis=1).mean(axis=1)
    # Specific signal raises all of a set's probes, but background raises a few far more.
    expected = block.chip_wide["even_background"] + _compute_level_and_spread(block)[1]
    if block.mm is not None:
        log_ratios = _compute_set_means(block, block.mm - block.pm).T
        mm_over_pm = np.exp2(np.take_along_axis(log_ratios, lowest_arrays, axis=1).mean(axis=1))
        ratio = np.clip(
            (mm_over_pm - _MM_CROSSTALK) / (1 - _MM_CROSSTALK), *_BACKGROUND_RATIO_LIMITS
        )
        expected += mm_weight * (lowest + np.log2(ratio) - expected)
    background: Floats = np.minimum(expected, lowest)
    return background


def _estimate_noise_fraction(fitted: Summary) -> Floats:
    """Overestimate the fraction of each set's variance across arrays that is probe noise."""
    assert fitted.se is not None
    margin = 1 + 1 / np.sqrt(fitted.values.shape[1] - 1)
    noise, variance = margin * (fitted.se**2).mean(axis=1), fitted.values.var(axis=1, ddof=1)
    # The constant makes variation by rounding error count as noise.
    fraction: Floats = np.minimum((noise + 1e-12) / (variance + 1e-12), 1.0)
    return fraction


def _decompress(
    fitted: Summary, learned: Learned, saturating: Floats, saturation: float
) -> Summary:
    """Take a generalised log of each set's excess over background, with a slope set by its knee."""
    assert fitted.se is not None
    level, background, knee, bend, gain = (
        learned[name][:, None] for name in ("level", "background", "knee", "bend", "gain")
    )
    mean_excess = np.exp2(level - background) - 1
    excess = np.exp2(fitted.values - background) - 1
    scale = np.hypot(mean_excess, bend) / np.hypot(mean_excess, knee)
    changes = scale * (np.arcsinh(excess / bend) - np.arcsinh(mean_excess / bend)) / np.log(2)
    slopes = scale * (excess + 1) / np.sqrt(excess**2 + bend**2)

    relative_intensity = np.exp2(fitted.values - saturating)
    changes += saturation * np.log2((1 + relative_intensity) / (1 + np.exp2(level - saturating)))
    slopes += saturation * relative_intensity / (1 + relative_intensity)

    mean_signal = background + np.log2((mean_excess + np.hypot(mean_excess, knee)) / 2)
    return Summary(mean_signal + gain * changes, gain * slopes * fitted.se)
