"""Flag outlier arrays, and report the quality limits that a whole study violates.

The published limits apply to one chip, scanner and protocol, and valid studies often violate them.
An array is therefore flagged only relative to its study, and a common violation is reported once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.quality import STATISTICS, Flag, Quality
from affybench.model.types import Bools, Floats

_SD_PER_MAD = 1.4826
# An outlier is more than this many robust SDs from the study's median.
_OUTLIER_ROBUST_SDS = 3.0
# Jones et al. (2006), BMC Bioinformatics 7:211, Table 1.
_MAX_NUSE = 1.05
_MAX_END_RATIOS = {"actin_3_5": 3.0, "gapdh_3_5": 1.25}
_MAX_BACKGROUND = 100
_PERCENT_PRESENT_RANGE = (25, 50)
# Doubling the scanner's noise alone gives about 1.35.
_NOISE_LIMIT, _SEVERE_NOISE_LIMIT = 1.3, 1.6
# The maximum ranges that Affymetrix and simpleaffy accept within a study.
_MAX_SCALE_RATIO, _MAX_PRESENT_SPAN, _MAX_BACKGROUND_SPAN = 3, 10, 20

NOISY_BATCH = DiagnosticType(
    "noisy_batch",
    Severity.INFO,
    "On {arrays}, the residuals are over {limit} times those of the median array. This may be a "
    "batch effect.",
)
SCALE_FACTORS_VARY = DiagnosticType(
    "scale_factors_vary",
    Severity.INFO,
    "Scale factors range {span}; Affymetrix recommends a range of at most {limit}-fold.",
    "Check that intensity is not confounded with the groups.",
)
PERCENT_PRESENT_VARIES = DiagnosticType(
    "percent_present_varies",
    Severity.INFO,
    "Percent present ranges {span}. Similar samples usually differ by at most {limit} points.",
)
PERCENT_PRESENT_UNUSUAL = DiagnosticType(
    "percent_present_unusual",
    Severity.INFO,
    "On {arrays}, percent present is outside the {low} to {high} that is usual on HG-U133A. It "
    "depends on the chip and the tissue.",
)
BACKGROUND_UNUSUAL = DiagnosticType(
    "background_unusual",
    Severity.INFO,
    "Background ranges {span}. It is usually under {limit}, and within {span_limit} across a "
    "study, but depends on the scanner.",
)
END_RATIO_HIGH = DiagnosticType(
    "end_ratio_high",
    Severity.INFO,
    "On {arrays}, the {ratio} ratio is over the usual limit of {limit:g}. Some RNA "
    "amplification protocols raise it on every array.",
)


class _Rule(NamedTuple):
    # Maps the arrays' values and their median to a mask of the flagged arrays.
    find_violations: Callable[[Floats, float], Bools]
    # A template over the array's {value} and the study's {median}, both formatted.
    template: str


def _is_outlier(values: Floats) -> Bools:
    distances = np.abs(values - np.median(values))
    return np.asarray(distances > _OUTLIER_ROBUST_SDS * _SD_PER_MAD * np.median(distances))


def _create_ratio_rule(id: str, gene: str) -> _Rule:
    return _Rule(
        lambda values, median: (
            (values > max(_MAX_END_RATIOS[id], 1.5 * median)) & _is_outlier(values)
        ),
        f"Its RNA may be degraded: its {gene} 3′/5′ ratio is {{value}} (study median {{median}}).",
    )


_RULES = {
    "nuse_median": _Rule(
        lambda values, _: values > _MAX_NUSE,
        f"Its standard errors are high: its NUSE median is {{value}} (limit {_MAX_NUSE}).",
    ),
    "noise": _Rule(
        lambda values, _: (
            _keep_if_rare(values > _NOISE_LIMIT) & _is_outlier(values)
            | (values > _SEVERE_NOISE_LIMIT)
        ),
        "It is noisy: its residuals are {value} times those of the median array.",
    ),
    "blemish_percent": _Rule(
        lambda values, _: values > 1,
        "It has a blemish: {value}% of its area differs over two-fold from the fitted intensity.",
    ),
    "rle_median": _Rule(
        lambda values, _: (np.abs(values) > 0.2) & _is_outlier(values),
        "Its expression values are biased after normalisation: its RLE median is {value}.",
    ),
    "rle_iqr": _Rule(
        lambda values, median: (values > 2 * median) & _is_outlier(values),
        "Its expression differs from that of the other arrays: its RLE interquartile range is "
        "{value} (study median {median}). It may be defective, or a very different sample.",
    ),
    "scale_factor": _Rule(
        lambda values, median: (
            (np.maximum(values / median, median / values) > _MAX_SCALE_RATIO)
            & _is_outlier(np.log(values))
            & _keep_if_rare(np.abs(np.log(values / median)) > np.log(_MAX_SCALE_RATIO))
        ),
        "Its intensity is an outlier: its scale factor is {value} (study median {median}).",
    ),
    "percent_present": _Rule(
        lambda values, median: (values < median - _MAX_PRESENT_SPAN) & _is_outlier(values),
        "It detects few genes: {value}% are called present (study median {median}%).",
    ),
    "background": _Rule(
        lambda values, median: (
            _keep_if_rare(values > max(2 * median, _MAX_BACKGROUND)) & _is_outlier(values)
        ),
        "Its background is high: {value} (study median {median}).",
    ),
    "actin_3_5": _create_ratio_rule("actin_3_5", "β-actin"),
    "gapdh_3_5": _create_ratio_rule("gapdh_3_5", "GAPDH"),
    "degradation_slope": _Rule(
        lambda values, median: (values > median + 2) & _is_outlier(values),
        "Its RNA may be degraded: its degradation slope is {value} (study median {median}).",
    ),
}


def _keep_if_rare(mask: Bools) -> Bools:
    """Clear ``mask`` if it marks over a quarter of the arrays, which indicates a batch effect."""
    return mask if mask.sum() <= max(1, len(mask) / 4) else np.zeros_like(mask)


def flag_outlier_arrays(quality: Quality) -> dict[str, list[Flag]]:
    """Return the flags of each outlier array, in decreasing order of flag count."""
    flags: dict[str, list[Flag]] = {name: [] for name in quality.arrays}
    for id, rule in _RULES.items():
        if id in quality.statistics:
            values, format_value = quality.statistics[id], STATISTICS[id].format_value
            median = float(np.median(values))
            reason_type = DiagnosticType(f"outlier_{id}", Severity.WARNING, rule.template)
            for index in np.flatnonzero(rule.find_violations(values, median)):
                reason = reason_type(value=format_value(values[index]), median=format_value(median))
                flags[quality.arrays[index]].append(Flag(id, reason))
    ordered = sorted(flags, key=lambda name: -len(flags[name]))
    return {name: flags[name] for name in ordered if flags[name]}


def diagnose_study_quality(quality: Quality) -> list[Diagnostic]:
    """Return a note for each published limit that the study as a whole violates."""
    statistics, notes = quality.statistics, []

    def format_range(id: str) -> str:
        values, format_value = statistics[id], STATISTICS[id].format_value
        return f"from {format_value(values.min())} to {format_value(values.max())}"

    def format_arrays(mask: Bools) -> str:
        if mask.all():
            return "every array"
        if mask.sum() > 4:
            return f"{mask.sum()} of the {len(mask)} arrays"
        return format_name_list(np.array(quality.arrays)[mask])

    is_noisy = statistics.get("noise", np.zeros(1)) > _NOISE_LIMIT
    if is_noisy.any() and not _keep_if_rare(is_noisy).any():
        notes.append(NOISY_BATCH(arrays=format_arrays(is_noisy), limit=_NOISE_LIMIT))
    if "scale_factor" in statistics:
        scale, present, background = (
            statistics[id] for id in ("scale_factor", "percent_present", "background")
        )
        if scale.max() > _MAX_SCALE_RATIO * scale.min():
            notes.append(
                SCALE_FACTORS_VARY(span=format_range("scale_factor"), limit=_MAX_SCALE_RATIO)
            )
        if np.ptp(present) > _MAX_PRESENT_SPAN:
            notes.append(
                PERCENT_PRESENT_VARIES(
                    span=format_range("percent_present"), limit=_MAX_PRESENT_SPAN
                )
            )
        low, high = _PERCENT_PRESENT_RANGE
        if (is_unusual := (present < low) | (present > high)).any():
            notes.append(
                PERCENT_PRESENT_UNUSUAL(arrays=format_arrays(is_unusual), low=low, high=high)
            )
        if np.ptp(background) > _MAX_BACKGROUND_SPAN or background.max() > _MAX_BACKGROUND:
            notes.append(
                BACKGROUND_UNUSUAL(
                    span=format_range("background"),
                    limit=_MAX_BACKGROUND,
                    span_limit=_MAX_BACKGROUND_SPAN,
                )
            )
    for id, limit in _MAX_END_RATIOS.items():
        if (is_high := statistics.get(id, np.zeros(1)) > limit).any():
            notes.append(
                END_RATIO_HIGH(
                    arrays=format_arrays(is_high), ratio=STATISTICS[id].label, limit=limit
                )
            )
    return notes
