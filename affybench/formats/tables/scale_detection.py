"""Detect or validate the scale of a matrix. Missing values are NaN, and no column is all NaN."""

from math import log, log2

import numpy as np
lazy import pandas as pd

from affybench.formats.tables.value_checks import (
    MAX_LOG_VALUE,
    TRUST_HINT,
    reject_invalid_columns,
    reject_missing_codes,
    sample_rows,
)
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.types import Floats
from affybench.runtime.diagnostics import emit_diagnostic

TO_LOG2 = frozendict({"log2": 1.0, "ln": 1 / log(2), "log10": log2(10)})
SCALES = ("linear", *TO_LOG2)
# The tails of a distribution, and its trimmed mean, are too noisy with fewer rows.
_MIN_SHAPE_ROW_COUNT = 500

SCALE_GIVEN = DiagnosticType("scale_given", Severity.INFO, "{source}: read as {scale}.")
SCALE_DETECTED = DiagnosticType(
    "scale_detected", Severity.INFO, "{source}: read as {scale}, as detected from its values."
)
LOG_RATIOS_ASSUMED = DiagnosticType(
    "log_ratios_assumed",
    Severity.WARNING,
    "{source}: read as log2 ratios, as detected from its values.",
)
AMBIGUOUS_SCALE = DiagnosticType(
    "ambiguous_scale",
    Severity.ERROR,
    "{source}: values from {low:.4g} to {high:.4g}, with median {median:.3g}, do not determine "
    "the scale.",
    "Pass {@scale} as linear, log2, ln or log10.",
)
NO_POSITIVE_VALUES = DiagnosticType(
    "no_positive_values",
    Severity.ERROR,
    "{source} has no positive value, so it cannot be linear.",
    "Check {@scale}.",
)
LOGS_GIVEN_AS_LINEAR = DiagnosticType(
    "logs_given_as_linear",
    Severity.ERROR,
    "{source}: values from {low:.4g} to {high:.4g} look like logs already, not linear.",
    "Check {@scale}. " + TRUST_HINT,
)
WRONG_LOG_BASE = DiagnosticType(
    "wrong_log_base",
    Severity.ERROR,
    "{source} was given as {scale}, but its arrays are scaled to one target only if it is "
    "{actual_scale}.",
    "Check {@scale}. " + TRUST_HINT,
)
TOO_LARGE_FOR_SCALE = DiagnosticType(
    "too_large_for_scale",
    Severity.ERROR,
    "{source} reaches {value:.4g} in {column}, too large for {scale}.",
    "Check {@scale}, and look for columns on another scale and for missing-value codes.",
)


def resolve_scale(
    table: pd.DataFrame,
    source_name: str,
    scale: str | None,
    *,
    trust_values: bool = False,
    allow_ratios: bool = False,
) -> str:
    """Return ``scale`` after validating it against the values, or detect it if it is None."""
    if scale is not None and scale not in SCALES:
        raise create_unknown_name_error("scale", scale, SCALES)
    values = table.to_numpy()
    sample = sample_rows(values)
    low, high, median = np.nanmin(values), np.nanmax(values), np.median(sample)
    if scale == "linear" and high <= 0:
        raise InputError(NO_POSITIVE_VALUES(source=source_name))
    if not trust_values:
        reject_missing_codes(table, source_name)
        reject_invalid_columns(table, source_name)
    # Neither intensities nor their logs are this small and this often negative.
    are_log_ratios = max(-low, high) <= MAX_LOG_VALUE and (sample < 0).mean() > 0.2
    if scale is None and allow_ratios and are_log_ratios:
        emit_diagnostic(LOG_RATIOS_ASSUMED(source=source_name))
        return "log2"
    resolved = scale or ("linear" if np.quantile(sample, 0.99) > 100 else "log2")
    may_be_ratios = allow_ratios and 0.5 < median < 2
    if scale is None and (may_be_ratios or (resolved == "log2" and not is_clearly_log2(values))):
        raise InputError(AMBIGUOUS_SCALE(source=source_name, low=low, high=high, median=median))
    are_logs = high <= MAX_LOG_VALUE and (median >= 2 or are_log_ratios)
    if resolved == "linear" and are_logs and not trust_values:
        raise InputError(LOGS_GIVEN_AS_LINEAR(source=source_name, low=low, high=high))
    if resolved != "linear":
        # No measurement reaches 2⁴⁰. Above 2⁹⁰⁰, the linear values would overflow.
        _reject_large_logs(table, source_name, resolved, 900 if trust_values else 40)
        # A user's function is log2 by default, so even a given base may be unintended.
        actual_scale = None if trust_values else _detect_base_of_scaling(values)
        if actual_scale not in (None, resolved):
            raise InputError(
                WRONG_LOG_BASE(source=source_name, scale=resolved, actual_scale=actual_scale)
            )
    emit_diagnostic((SCALE_GIVEN if scale else SCALE_DETECTED)(source=source_name, scale=resolved))
    return resolved


def is_clearly_log2(values: Floats) -> bool:
    """Return True if ``values`` are log2 intensities, and cannot be natural logs or ratios."""
    sample = sample_rows(values)
    median, upper_quantile = np.quantile(sample, [0.5, 0.999])
    # Natural logs of scanner intensities end at 11.1, but a few outliers can exceed 12.5. Linear
    # ratios, or intensities that were divided by their median, can have the same maximum.
    if (
        not (12.5 <= np.nanmax(values) <= MAX_LOG_VALUE and upper_quantile > 10.5)
        or 0.5 < median < 1.5
    ):
        return False
    # MAS scales each array to an arbitrary target, so its natural logs have no upper bound.
    if scale := _detect_base_of_scaling(values):
        return scale == "log2"
    return len(values) < _MIN_SHAPE_ROW_COUNT or not _has_shape_of_ln_mas5(sample)


def _detect_base_of_scaling(logs: Floats) -> str | None:
    """Return the only log scale on which the arrays' 2% trimmed means agree, as MAS requires."""
    if len(logs) < _MIN_SHAPE_ROW_COUNT or logs.shape[1] < 4 or np.nanmax(logs) > MAX_LOG_VALUE:
        return None
    columns = [np.sort(column[~np.isnan(column)]) for column in logs[:, :12].T]
    trimmed = [column[len(column) // 50 : len(column) - len(column) // 50] for column in columns]
    spreads = {
        scale: np.std([np.log2(np.exp2(factor * column).mean()) / factor for column in trimmed])
        for scale, factor in TO_LOG2.items()
    }
    best, second, _ = sorted(spreads, key=spreads.__getitem__)
    is_scaled = spreads[best] < 1e-3 and spreads[second] > max(10 * spreads[best], 1e-4)
    return best if is_scaled else None


def _has_shape_of_ln_mas5(sample: Floats) -> bool:
    """Return True if the quantiles are spaced as those of natural logs of MAS 5.0.

    Its lower tail is long: from the 1% to the 25% quantile is 1.9 to 2.4 in natural logs, and 2.7
    to 3.4 in log2. The lower tails of PM-only measures end abruptly.
    """
    lowest, low, quartile, median, bright = np.quantile(sample, [0.001, 0.01, 0.25, 0.5, 0.999])
    return bool(1.8 < quartile - low < 2.6 and 0.5 < low - lowest < 1.4 and bright - median > 5.2)


def _reject_large_logs(table: pd.DataFrame, source_name: str, scale: str, max_log2: int) -> None:
    values = table.to_numpy()
    extremes = np.fmax(np.nanmax(values, axis=0), -np.nanmin(values, axis=0))
    if extremes.max() * TO_LOG2[scale] > max_log2:
        index = int(extremes.argmax())
        value = values[np.nanargmax(np.abs(values[:, index])), index]
        raise InputError(
            TOO_LARGE_FOR_SCALE(
                source=source_name, value=value, column=table.columns[index], scale=scale
            )
        )
