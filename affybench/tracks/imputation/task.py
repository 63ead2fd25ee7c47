"""The imputation benchmark of Brock et al. (2008): mask values, impute them, and score errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np
lazy from sklearn.base import clone

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodFailed
from affybench.model.results import Assessment, DatasetResult
from affybench.model.types import Bools, Floats
from affybench.runtime.cache import hash_values
from affybench.runtime.diagnostics import format_exception_line
from affybench.tracks.imputation import registry
from affybench.tracks.imputation.masks import compute_gene_order, draw_holdout_mask, entropy
from affybench.tracks.imputation.matrices import (
    CompleteMatrix,
    read_complete_submatrix,
    simulate_matrix,
)
from affybench.tracks.imputation.registry import MASKED_PERCENTAGES, create_imputer
from affybench.tracks.table_task import RowBootstrap, TableMethod, TableTask, create_assessment

_MAX_PLOTTED_POINTS = 3000

MATRIX_ENTROPY = DiagnosticType(
    "matrix_entropy",
    Severity.INFO,
    "The matrix has an entropy of {entropy:.3f}. Intervals resample genes.",
)
IMPUTER_SELECTED = DiagnosticType("imputer_selected", Severity.INFO, "chose {summary}.")
IMPUTER_RAISED = DiagnosticType("imputer_raised", Severity.ERROR, "{cause}")
VALUES_NOT_IMPUTED = DiagnosticType(
    "values_not_imputed", Severity.ERROR, "it did not return a finite value for every missing one."
)
OBSERVED_VALUES_CHANGED = DiagnosticType(
    "observed_values_changed",
    Severity.ERROR,
    "it changed observed values.",
    "It must preserve the gene order and the scale of its input.",
)

type ImputationOutput = tuple[list[Floats], list[str]]
"""For each mask, the imputed values and any method that a selection scheme chose."""


class ImputationTask(TableTask[ImputationOutput]):
    """Imputers on one complete matrix, with the same masks for all of them."""

    SIMULATED, METHODS, METRICS = registry.SIMULATED, registry.METHODS, registry.METRICS

    @classmethod
    @override
    def load_method(cls, spec: Any) -> TableMethod:
        if hasattr(spec, "fit_transform") and not isinstance(spec, type):
            return TableMethod(type(spec).__name__, " ".join(repr(spec).split()), target=spec)
        return super().load_method(spec)

    @cached_property
    def _matrix(self) -> CompleteMatrix:
        if self.path is None:
            return simulate_matrix(400 if self.quick else 1500, self.seed)
        matrix = read_complete_submatrix(self.path, self.read_options)
        return replace(matrix, values=matrix.values[compute_gene_order(matrix.values)])

    @cached_property
    def _masks(self) -> list[Bools]:
        rngs = np.random.default_rng(self.seed).spawn(len(MASKED_PERCENTAGES))
        return [
            draw_holdout_mask(self._matrix.values, percentage / 100, rngs.pop())
            for percentage in MASKED_PERCENTAGES
        ]

    @cached_property
    @override
    def scorer(self) -> ImputationScorer:
        return ImputationScorer(self._matrix.values, self._masks, self.seed)

    @override
    def get_method_inputs(self) -> object:
        return self._matrix.values

    @override
    def describe_dataset(self) -> DatasetResult:
        matrix, values = self._matrix, self._matrix.values
        # Logs and simulated values may differ in their last digits from one machine to another.
        key = hash_values(values.astype(np.float16)) if self.path else f"1, {len(values)} genes"
        return DatasetResult(
            name=self.name,
            title=self.path.name if self.path else registry.TITLE,
            kind=registry.KIND,
            simulated=not self.path,
            identity={"matrix" if self.path else "simulation": key, "masks": f"seed {self.seed}"},
            arrays=matrix.arrays,
            row_count=len(values),
            entries={},
            notes=[*matrix.notes, MATRIX_ENTROPY(entropy=entropy(values))],
        )

    @override
    def run_method(self, method: TableMethod) -> ImputationOutput:
        name, estimates, choices = method.built_in_name, [], []
        for mask in self._masks:
            masked = np.where(mask, np.nan, self._matrix.values)
            try:
                imputer = create_imputer(name) if name else clone(method.target)
                filled = np.asarray(imputer.fit_transform(masked), np.float64)
            except Exception as error:  # a user's transformer may raise anything
                raise MethodFailed(IMPUTER_RAISED(cause=format_exception_line(error))) from error
            if filled.shape != masked.shape or not np.isfinite(filled[mask]).all():
                raise MethodFailed(VALUES_NOT_IMPUTED())
            if not np.allclose(filled[~mask], self._matrix.values[~mask], atol=1e-4):
                raise MethodFailed(OBSERVED_VALUES_CHANGED())
            estimates.append(filled[mask])
            choices += [imputer.choice_] if hasattr(imputer, "choice_") else []
        return estimates, choices


@dataclass(frozen=True, eq=False)
class ImputationScorer:
    """Scores the root mean squared error at the masked cells of ``values``."""

    values: Floats
    masks: list[Bools]
    """One for each of ``MASKED_PERCENTAGES``."""
    seed: int

    def score_output(self, output: ImputationOutput) -> Assessment:
        (estimates, choices), values = output, self.values
        bootstrap = RowBootstrap(len(values), self.seed)
        errors = {}
        for percentage, mask, estimate in zip(
            MASKED_PERCENTAGES, self.masks, estimates, strict=True
        ):
            squares = np.full(values.shape, np.nan)
            squares[mask] = (estimate - values[mask]) ** 2
            errors[f"lrmse_{percentage}"] = np.sqrt(bootstrap.compute_means(squares))
        mean_error = np.mean(list(errors.values()), axis=0)
        sd = np.sqrt(bootstrap.compute_means((values - values.mean()) ** 2))
        assessment = create_assessment(
            {"recovery": 1 - mean_error / sd, "lrmse": mean_error, **errors}, registry.METRICS
        )
        plotted = slice(None, None, 1 + len(estimates[1]) // _MAX_PLOTTED_POINTS)
        assessment.curves = {
            "error_by_rate": {
                "x": np.array(MASKED_PERCENTAGES),
                "y": np.array([error[0] for error in errors.values()]),
            },
            "imputed": {"x": values[self.masks[1]][plotted], "y": estimates[1][plotted]},
        }
        if choices:
            by_percentage = ", ".join(
                f"{name} at {percentage}%"
                for name, percentage in zip(choices, MASKED_PERCENTAGES, strict=True)
            )
            summary = by_percentage if len(set(choices)) > 1 else choices[0]
            assessment.notes.append(IMPUTER_SELECTED(summary=summary, imputers=choices))
        return assessment
