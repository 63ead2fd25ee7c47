"""Impute a user's matrix, and read or simulate the complete matrices of the benchmark."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from affybench.formats.tables.incomplete_matrices import IncompleteMatrix, read_incomplete_matrix
from affybench.formats.tables.value_checks import format_exclude_option
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError
from affybench.model.interface import format_call
from affybench.model.types import Floats
from affybench.options.tables import TableReadOptions
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.tracks.imputation.masks import entropy
lazy from affybench.tracks.imputation.base import Imputer

# Limits on the fraction of an array's values that are missing. R's impute.knn has the first too.
# With the second, the Golub, Alon and Gasch matrices have the entropies of Brock et al. (2008).
_MAX_MISSING_TO_IMPUTE = 0.8
_MAX_MISSING_TO_BENCHMARK = 0.08
_MIN_GENES, _MIN_ARRAYS = 100, 4

NON_POSITIVE_VALUES_UNUSED = DiagnosticType(
    "non_positive_values_unused",
    Severity.WARNING,
    "{count:,} values of 0 or less are kept, but have no log to impute from.",
)
GENES_MOSTLY_IMPUTED = DiagnosticType(
    "genes_mostly_imputed",
    Severity.WARNING,
    "Over half of the values of these genes are missing, so their estimates are unreliable: "
    "{genes:list4}.",
    "{call} can remove them.",
)
ARRAY_EXCLUDED = DiagnosticType(
    "array_excluded", Severity.INFO, "Excluded with {@exclude}: {array}."
)
INCOMPLETE_ARRAYS_DROPPED = DiagnosticType(
    "incomplete_arrays_dropped",
    Severity.WARNING,
    "Arrays excluded for over {limit:.0%} missing values: {count}.",
)
INCOMPLETE_GENES_DROPPED = DiagnosticType(
    "incomplete_genes_dropped",
    Severity.WARNING,
    "Genes excluded for {cause}: {count:,} of {total:,}.",
)


@dataclass(frozen=True, eq=False)
class ImputedMatrix:
    """Genes × arrays on the scale of the input, with the entropy of their logs."""

    values: Floats
    imputed_count: int
    entropy: float


@dataclass(frozen=True, eq=False)
class CompleteMatrix:
    """Genes × arrays in log₂ units, without missing values."""

    values: Floats
    arrays: list[str]
    notes: list[Diagnostic]


def impute_matrix(matrix: IncompleteMatrix, imputer: Imputer) -> ImputedMatrix:
    """Impute the missing values of ``matrix`` on the log scale. Observed values never change."""
    table, logs = matrix.table, matrix.to_log2()
    missing, unusable = np.isnan(table.to_numpy()), np.isnan(logs)
    _reject_sparse_arrays(matrix, unusable.mean(axis=0))
    if non_positive_count := (unusable & ~missing).sum():
        emit_diagnostic(NON_POSITIVE_VALUES_UNUSED(count=non_positive_count))
    if (is_sparse := missing.any(axis=1) & (unusable.mean(axis=1) > 0.5)).any():
        emit_diagnostic(
            GENES_MOSTLY_IMPUTED(genes=table.index[is_sparse], call=format_call("prepare"))
        )
    logs = np.asarray(imputer.fit_transform(logs))
    values = table.to_numpy().copy()
    values[missing] = matrix.from_log2(logs[missing])
    return ImputedMatrix(values, int(missing.sum()), entropy(logs))


def _reject_sparse_arrays(matrix: IncompleteMatrix, unusable_fractions: Floats) -> None:
    if (is_sparse := unusable_fractions > _MAX_MISSING_TO_IMPUTE).any():
        arrays, fractions = matrix.table.columns[is_sparse], unusable_fractions[is_sparse]
        labels = map("{} ({:.0%})".format, arrays, fractions, strict=True)
        cause = "missing, or have no positive value," if matrix.scale == "linear" else "missing"
        raise InputError(
            f"{matrix.source_name}: over {_MAX_MISSING_TO_IMPUTE:.0%} of the genes are {cause} in "
            f"{format_name_list(labels)}, which is too many to impute. "
            f"Add {format_exclude_option(arrays)}."
        )


def read_complete_submatrix(
    path: Path, options: TableReadOptions = TableReadOptions()
) -> CompleteMatrix:
    """Read a matrix, and drop its sparse arrays and then every gene with an undefined log."""
    matrix = read_incomplete_matrix(path, options)
    table, limit = matrix.table, _MAX_MISSING_TO_BENCHMARK
    is_retained = (table.isna().mean() <= limit).to_numpy()
    logs = matrix.to_log2()[:, is_retained]
    logs = logs[~np.isnan(logs).any(axis=1)]
    if len(logs) < _MIN_GENES or logs.shape[1] < _MIN_ARRAYS or not logs.std():
        raise InputError(
            f"{path} has {len(logs)} complete genes on the {logs.shape[1]} arrays with at most "
            f"{limit:.0%} missing values. The benchmark needs {_MIN_GENES} genes on {_MIN_ARRAYS} "
            f"arrays, not all equal. {format_call('impute', method='self-training')} selects a "
            "method for an incomplete matrix."
        )
    notes = [ARRAY_EXCLUDED(array=name) for name in options.exclude]
    if not is_retained.all():
        notes.append(INCOMPLETE_ARRAYS_DROPPED(limit=limit, count=(~is_retained).sum()))
    if dropped_count := len(table) - len(logs):
        cause = "a missing or non-positive value" if matrix.scale == "linear" else "a missing value"
        notes.append(INCOMPLETE_GENES_DROPPED(cause=cause, count=dropped_count, total=len(table)))
    return CompleteMatrix(np.ascontiguousarray(logs), list(table.columns[is_retained]), notes)


def simulate_matrix(gene_count: int, seed: int, array_count: int = 24) -> CompleteMatrix:
    """Simulate genes as the sum of five global factors, one cluster's profile and noise."""
    rng = np.random.default_rng([seed, 2008])
    loadings = rng.standard_normal((gene_count, 5)) * (0.6 / np.arange(1, 6))
    global_effects = loadings @ rng.standard_normal((5, array_count))
    profiles = rng.standard_normal((gene_count // 25, array_count))
    cluster_effects = rng.normal(0.35, 0.15, (gene_count, 1)) * rng.choice(profiles, gene_count)
    noise_sds = rng.lognormal(np.log(0.22), 0.35, (gene_count, 1))
    noise = noise_sds * rng.standard_normal((gene_count, array_count))
    names = [f"sim_{index + 1:02d}" for index in range(array_count)]
    return CompleteMatrix(global_effects + cluster_effects + noise, names, [])
