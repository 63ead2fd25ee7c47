"""Check that the columns of a matrix are distinct arrays on one scale, with no missing-value codes.

NaN denotes a missing value throughout.
"""

from collections.abc import Iterable
from math import log, log10

import numpy as np
lazy import pandas as pd

from affybench.model.design import group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.model.types import Bools, Floats, Ints
lazy from affybench.formats.tables.cell_parsing import format_cells

MAX_LOG_VALUE = 30
# Fewer genes than this can agree, or disagree, by chance.
MIN_GENE_COUNT = 10
TRUST_HINT = "If the values are correct, pass {@trust_values}."
_SAMPLE_ROW_COUNT = 2000
# The ratios ln / log2, log10 / log2 and log10 / ln.
_BASE_RATIOS = (log(2), log10(2), 1 / log(10))


# Numbers that commonly encode a missing value.
_ALL_NINES_CODES = [sign * (10.0**digits - 1) for digits in range(2, 10) for sign in (-1, 1)]
_OTHER_CODES = [-1, -9, -77, -88, -100, -777, -888, -1000, -9.99, -99.9, -99.99, -999.9, -999.99]
_COMMON_CODES = [*_ALL_NINES_CODES, *_OTHER_CODES]
# Fewer cells cannot show a pattern. On the linear scale they are floored and counted.
_MIN_CELL_COUNT = 5
_MAX_SAMPLED_CELLS = 1 << 21
# No linear measurement exceeds all the others by this factor. Codes such as 1e30 do.
_MAX_OUTLIER_RATIO = 1000

IDENTICAL_COLUMNS = DiagnosticType(
    "identical_columns",
    Severity.ERROR,
    "{source}: the arrays {arrays:list} are identical, and would score as perfect replicates.",
    "Correct the matrix, or add {exclusion}. If it is intended, pass {@allow_identical}.",
)
CONSTANT_COLUMNS = DiagnosticType(
    "constant_columns",
    Severity.ERROR,
    "{source}: every value of {columns:list} is the same ({value:g}), so nothing was measured.",
    "Correct the matrix, or add {exclusion}. " + TRUST_HINT,
)
INTEGER_COLUMNS = DiagnosticType(
    "integer_columns",
    Severity.ERROR,
    "{source}: {columns:list} holds integers that are unlike the other columns, such as "
    "identifiers or positions.",
    "If it is not an array, add {exclusion}. " + TRUST_HINT,
)
MIXED_SCALES = DiagnosticType(
    "mixed_scales",
    Severity.ERROR,
    "{source} mixes scales: {larger:list4} look like {larger_scale}, reaching {larger_max:.4g}, "
    "but {smaller:list4} reach only {smaller_max:.4g}.",
    "Put the arrays on one scale, and exclude any column that is not an array ({exclusion}). "
    + TRUST_HINT,
)
MISSING_VALUE_CODE = DiagnosticType(
    "missing_value_code",
    Severity.ERROR,
    "{source}: {code:g} looks like a code for missing values, in {count:#cell} ({cells}).",
    "Replace it with NA, or pass {code_text:@missing} to `prepare` or `impute`. " + TRUST_HINT,
)


def sample_rows(values: Floats) -> Floats:
    """Return evenly spaced rows, with each missing value replaced by its column's median."""
    sample = values[:: 1 + len(values) // _SAMPLE_ROW_COUNT].copy()
    for column in np.flatnonzero(np.isnan(sample).any(axis=0)):
        sample[np.isnan(sample[:, column]), column] = np.nanmedian(values[:, column])
    return sample


def format_exclude_option(names: Iterable[str]) -> str:
    """Format the option that excludes ``names``, or only the first if there are many."""
    arrays = list(names)
    if len(arrays) <= 6:
        return format_option("exclude", arrays)
    return f"{format_option('exclude', arrays[:1])} and so on"


def reject_identical_columns(table: pd.DataFrame, source_name: str) -> None:
    """Raise ``InputError`` if two columns are equal."""
    values = table.to_numpy()
    if len(values) < MIN_GENE_COUNT or np.nanmin(values) == np.nanmax(values):
        return
    for candidates in group_indices(column.tobytes() for column in sample_rows(values).T).values():
        contents = (values[:, index].tobytes() for index in candidates if len(candidates) > 1)
        for copies in group_indices(contents).values():
            if len(copies) > 1:
                names = [table.columns[candidates[index]] for index in copies]
                exclusion = format_exclude_option(names[1:])
                raise InputError(
                    IDENTICAL_COLUMNS(source=source_name, arrays=names, exclusion=exclusion)
                )


def reject_invalid_columns(table: pd.DataFrame, source_name: str) -> None:
    """Raise ``InputError`` for a constant column, mixed scales, or a column of identifiers."""
    values, names = table.to_numpy(), table.columns
    maxima, sample = np.nanmax(values, axis=0), sample_rows(values)
    is_constant = (maxima == np.nanmin(values, axis=0)) & ((~np.isnan(values)).sum(axis=0) > 3)
    # A constant matrix is the valid output of a method that detects nothing.
    if is_constant.any() and np.nanmin(values) < maxima.max():
        columns, value = names[is_constant], maxima[is_constant][0]
        raise InputError(
            CONSTANT_COLUMNS(
                source=source_name,
                columns=columns,
                value=value,
                exclusion=format_exclude_option(columns),
            )
        )
    is_linear = np.quantile(sample, 0.99, axis=0) > 100
    if is_linear.any() and (maxima <= MAX_LOG_VALUE).any():
        raise _create_scale_error(table, source_name, maxima > MAX_LOG_VALUE, "linear values")
    if len(sample) < MIN_GENE_COUNT:
        return
    if len(columns := names[_find_identifier_columns(sample)]):
        raise InputError(
            INTEGER_COLUMNS(
                source=source_name, columns=columns, exclusion=format_exclude_option(columns)
            )
        )
    measured_columns = np.flatnonzero(np.isnan(values).mean(axis=0) < 0.5)
    if not is_linear.any() and len(measured_columns) > 1:
        is_ratio = np.median(sample, axis=0) < 0.5
        if is_ratio.any() and (np.median(sample, axis=0) > 3).any():
            raise _create_scale_error(table, source_name, ~is_ratio, "logs of intensities")
        is_larger = np.ones(len(names), bool)
        is_larger[measured_columns[_find_larger_base_columns(sample[:, measured_columns])]] = False
        if not is_larger.all():
            raise _create_scale_error(table, source_name, is_larger, "logs to one base")


def _find_larger_base_columns(logs: Floats) -> Ints:
    """Return the columns below the largest step in magnitude, if that step is a change of base.

    Another base multiplies every quantile by one known factor. Less RNA does not: it shifts the
    logs, or leaves their background unchanged.
    """
    quantiles = np.quantile(logs, [0.25, 0.5, 0.9, 0.99], axis=0).T
    order = quantiles[:, -1].argsort()
    # Log ratios are centred on 0, whatever their base.
    if (quantiles[:, 1] <= logs.std(axis=0) / 2).any():
        return order[:0]
    highs = quantiles[order, -1]
    smaller, larger = np.split(order, [np.argmin(highs[:-1] / highs[1:]) + 1])
    small, large = quantiles[smaller[len(smaller) // 2]], quantiles[larger]
    if small[-1] < np.median(large[:, -1]) / 2:
        return smaller
    error = min(np.abs(small / factor - large).max(axis=1).min() for factor in _BASE_RATIOS)
    is_step = highs[len(smaller) - 1] < 0.9 * highs[len(smaller)]
    floors = np.quantile(logs, 0.05, axis=0)
    background = np.median(floors[larger])
    keeps_background = background > 3 and np.median(floors[smaller]) > 0.8 * background
    return smaller if is_step and error < highs[-1] / 16 and not keeps_background else order[:0]


def _create_scale_error(
    table: pd.DataFrame, source_name: str, is_larger: Bools, larger_scale: str
) -> InputError:
    larger, smaller = table.loc[:, is_larger], table.loc[:, ~is_larger]
    minority_columns = min(smaller.columns, larger.columns, key=len)
    return InputError(
        MIXED_SCALES(
            source=source_name,
            larger=larger.columns,
            larger_scale=larger_scale,
            larger_max=np.nanmax(larger),
            smaller=smaller.columns,
            smaller_max=np.nanmax(smaller),
            exclusion=format_exclude_option(minority_columns),
        )
    )


def _find_identifier_columns(sample: Floats) -> Bools:
    """Return a mask of integer columns far larger than the others, or uncorrelated with them."""
    is_integer = np.asarray((sample % 1 == 0).mean(axis=0) > 0.9)
    if not is_integer.any() or sample.shape[1] < 3:
        return np.zeros_like(is_integer)
    magnitudes = np.median(np.abs(sample), axis=0)
    ranks = sample.argsort(axis=0).argsort(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        median_ranks = np.median(ranks, axis=1)
        correlations = np.array([np.corrcoef(column, median_ranks)[0, 1] for column in ranks.T])
    has_consensus = np.median(correlations) > 0.8 or is_integer.mean() < 0.5
    is_large = (magnitudes > 20 * np.median(magnitudes)) & (np.median(magnitudes) > 0)
    return np.asarray(is_integer & (is_large | (has_consensus & (correlations < 0.4))))


def reject_missing_codes(table: pd.DataFrame, source_name: str) -> None:
    """Raise ``InputError`` if one number is too extreme or too frequent to be a measurement."""
    values = table.to_numpy()
    extremes = [np.nanmin(values), np.nanmax(values)]
    candidates = np.union1d(extremes, np.intersect1d([0, 1, *_COMMON_CODES], sample_rows(values)))
    for code in candidates.tolist():
        is_code = values == code
        # ``reject_invalid_columns`` reports a constant column.
        if is_code.all(axis=0).any():
            continue
        is_round = code in _COMMON_CODES or code.is_integer()
        may_be_outlier = is_round and code in (*extremes, *_ALL_NINES_CODES)
        is_low = (is_round or code == float(f"{code:.1g}")) and code <= max(extremes[0], 1)
        is_high = is_round and code == extremes[1] > MAX_LOG_VALUE
        if (
            (may_be_outlier and _is_outside_distribution(code, values))
            or (is_low and _is_independent_of_rows(code, values))
            # Likewise, a ceiling occurs mostly in bright probe sets.
            or (is_high and _is_independent_of_rows(-code, -values))
        ):
            raise InputError(
                MISSING_VALUE_CODE(
                    source=source_name,
                    code=code,
                    code_text=repr(code).removesuffix(".0"),
                    count=is_code.sum(),
                    cells=format_cells(table, is_code),
                )
            )


def _is_outside_distribution(code: float, values: Floats) -> bool:
    """Return True if ``code`` is far from all other values, or far more frequent than them."""
    is_other = (values != code) & ~np.isnan(values)
    low = values.min(where=is_other, initial=np.inf)
    high = values.max(where=is_other, initial=-np.inf)
    count, distance = np.count_nonzero(values == code), max(low - code, code - high)
    if max(-low, high) <= MAX_LOG_VALUE:
        # Among logs, a code is either impossible or a round number well outside their range.
        if abs(code) > 2 * MAX_LOG_VALUE:
            return code in _COMMON_CODES or bool(count > 1)
        is_distant = bool(distance > max(1.5, (high - low) / 10)) and (code <= 0 or code == 9)
        return is_distant and len(values) >= MIN_GENE_COUNT and code in (0, 9, *_COMMON_CODES)
    if code in _COMMON_CODES and (code < 0 <= low or abs(code) > 5 * max(-low, high)):
        return True
    if abs(code) > _MAX_OUTLIER_RATIO * max(-low, high):
        return True
    if count < _MIN_CELL_COUNT:
        return False
    if code <= 0 < low:
        # If values were clipped or rounded to 0, then (0, low) would be as densely populated as
        # (low, 2 low). Each distinct value in the latter halves the chance that it is empty.
        distinct_count = len(np.unique(values[(values > low) & (values < 2 * low)]))
        return distinct_count >= 15 and bool(100 * low > np.median(values[is_other]))
    # Measured integers would be as frequent on either side of the code.
    neighbour_count = np.count_nonzero(values[np.abs(values - code) < 10] % 1 == 0)
    return code in _ALL_NINES_CODES and bool(count > 0.75 * neighbour_count)


def _is_independent_of_rows(code: float, values: Floats) -> bool:
    """Return True if the low value ``code`` is frequent in bright rows, and its neighbours are not.

    A measured or clipped low value occurs mostly in dim probe sets. A code occurs in any.
    """
    values = values[:: 1 + values.size // _MAX_SAMPLED_CELLS]
    is_code, is_known = values == code, ~np.isnan(values)
    other_rows = np.nonzero(is_known & ~is_code)[0]
    count = np.count_nonzero(is_code)
    if values.shape[1] < 3 or not _MIN_CELL_COUNT <= count < len(other_rows):
        return False
    # A bright row has no dim subset of arrays, as a spike or a tissue-specific gene has. Both its
    # lower median and its second smallest value other than the code are above those of most rows.
    medians = np.sort(values)[np.arange(len(values)), (is_known.sum(axis=1) - 1) // 2]
    lows = np.sort(np.where(is_code, np.nan, values))[:, 1]
    lows[np.isnan(lows)] = -np.inf
    is_bright = (medians > max(np.nanmedian(medians), code)) & (lows > np.median(lows))
    nearest = np.argpartition(np.abs(values[is_known & ~is_code] - code), count)[:count]
    bright_count, expected_count = is_code[is_bright].sum(), is_bright[other_rows[nearest]].sum()
    return bool(bright_count >= max(count / 8, 4 * expected_count + _MIN_CELL_COUNT))
