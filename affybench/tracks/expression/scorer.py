"""Align each method's expression values with the design, and score them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from affybench.metrics.resampling import DEFAULT_RESAMPLE_COUNT
from affybench.metrics.scoring import score_expression
from affybench.metrics.split_half import omit_split_half_metrics, score_split_half
from affybench.metrics.validity_checks import USES_REPLICATE_LABELS
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError, Unsupported
from affybench.model.expression import Expression
from affybench.model.name_matching import find_names, match_names
from affybench.model.results import Assessment
from affybench.model.types import Floats
from affybench.options.benchmark import ScoringOptions

PROBE_SETS_MISSING = DiagnosticType(
    "probe_sets_missing",
    Severity.ERROR,
    "{source} lacks {missing_count} of the {total} probe sets that other methods have: "
    "{missing:list}.",
    "Add them, or pass {@common_rows} to score all methods on their common probe sets.",
)
NO_POSITIVE_OUTPUT = DiagnosticType(
    "no_positive_output", Severity.ERROR, "none of its values is positive, so they have no logs."
)
AFFYCOMP_FLOOR_USED = DiagnosticType(
    "affycomp_floor_used", Severity.INFO, "The floor was affycomp's: the smallest positive value."
)


@dataclass(frozen=True, eq=False)
class HalfExpressions:
    """A method's values from each half of the probes, and each probe set's mean log2 PM."""

    first: Expression
    second: Expression
    brightness: Floats


@dataclass(frozen=True, eq=False)
class ExpressionOutput:
    """A method's output, with every property of the method on which its scores depend."""

    whole: Expression | None
    """From all probes. None if the design has neither truth nor replicates to score it by."""
    halves: HalfExpressions | Diagnostic | None = None
    """A diagnostic is the reason why there are none. None if split-half agreement is not scored."""
    uses_replicate_labels: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpressionScorer:
    """Scores an output on ``probe_sets``. A new scoring option is a field of ``options``."""

    design: Design
    probe_sets: tuple[str, ...]
    truth: Expression | None
    """For simulated data, the true amount of each transcript on each array."""
    seed: int
    options: ScoringOptions
    resample: bool

    def score_output(self, output: ExpressionOutput) -> Assessment:
        assessment = self._score_whole(output.whole) if output.whole else Assessment({})
        if output.halves is not None:
            halves = self._score_halves(output.halves)
            if not output.whole and not halves.scores:
                raise Unsupported(halves.omitted_metrics["split_half"])
            assessment = replace(
                assessment,
                scores=assessment.scores | halves.scores,
                resamples=assessment.resamples | halves.resamples,
                ideals=assessment.ideals | halves.ideals,
                curves=assessment.curves | halves.curves,
                omitted_metrics=assessment.omitted_metrics | halves.omitted_metrics,
            )
        if output.uses_replicate_labels:
            assessment.exclusion_reasons.append(USES_REPLICATE_LABELS())
        return assessment

    @property
    def _resample_count(self) -> int:
        return DEFAULT_RESAMPLE_COUNT if self.resample else 0

    def _score_whole(self, expression: Expression) -> Assessment:
        logs = self._convert_to_log2(align_expression(expression, self.probe_sets, self.design))
        assessment = score_expression(
            logs,
            self.design,
            truth=self.truth,
            seed=self.seed,
            resamples=self._resample_count,
            curves=self.resample,
        )
        if logs.floored_fraction and self.options.floor == "affycomp":
            assessment.notes.append(AFFYCOMP_FLOOR_USED())
        return assessment

    def _score_halves(self, halves: HalfExpressions | Diagnostic) -> Assessment:
        if isinstance(halves, Diagnostic):
            return omit_split_half_metrics(halves)
        first, second = map(self._convert_to_log2, (halves.first, halves.second))
        return score_split_half(
            first, second, halves.brightness, seed=self.seed, resamples=self._resample_count
        )

    def _convert_to_log2(self, expression: Expression) -> Expression:
        if expression.scale == "linear" and not (expression.values > 0).any():
            raise Unsupported(NO_POSITIVE_OUTPUT())
        return expression.as_log2(self.options.floor)


def select_probe_sets(
    design: Design,
    matrices: Mapping[str, Sequence[str]],
    layout: Mapping[str, Sequence[str]],
    *,
    common_only: bool,
) -> tuple[str, ...]:
    """Return the sorted probe sets of the layout or, without a layout, of any matrix.

    ``matrices`` and ``layout`` map a source's name in messages to its probe sets. A source that
    lacks some raises ``InputError``, unless ``common_only`` selects the intersection.
    """
    sources = {**matrices, **layout}
    changed = [name for name, ratio in design.fold_changes.items() if ratio != 1]
    for source, names in sources.items():
        match_names(design.spikes, names, "spike", source)
        match_names(changed, names, "changed probe set", source)
    # The design's spelling of a name has precedence, and then that of the first source.
    design_names = list(dict.fromkeys((*design.spikes, *design.excluded, *design.fold_changes)))
    rows: list[str] = []
    for source, names in (layout or matrices).items():
        indices = find_names(rows or design_names, names, source)
        spelling = {index: name for name, index in indices.items()}
        respelled = [spelling.get(index, name) for index, name in enumerate(names)]
        rows = list(dict.fromkeys(rows + respelled))
    for source, names in sources.items():
        present = find_names(rows, names, source)
        if len(present) < len(rows) and not common_only:
            missing = [row for row in rows if row not in present]
            raise InputError(
                PROBE_SETS_MISSING(
                    source=source, missing=missing, missing_count=len(missing), total=len(rows)
                )
            )
        rows = list(present)
    return tuple(sorted(rows))


def align_expression(
    expression: Expression, probe_sets: tuple[str, ...], design: Design
) -> Expression:
    """Select ``probe_sets`` and the design's arrays, in order. Extras have a row per probe set."""
    rows = match_names(probe_sets, expression.probe_sets, "probe set", "the matrix")
    names, columns = expression.columns, list(range(len(expression.columns)))
    if expression.columns_are == "arrays":
        names = design.arrays
        columns = match_names(names, expression.columns, "array", "the matrix")
    return replace(
        expression,
        probe_sets=probe_sets,
        columns=names,
        values=expression.values[np.ix_(rows, columns)],
        se=None if expression.se is None else expression.se[np.ix_(rows, columns)],
        extras={name: values[rows] for name, values in expression.extras.items()},
    )
