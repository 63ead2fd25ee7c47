"""The task of the expression track, and the description of its data set in the results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self, override

from affybench.data.resolution import diagnose_unused_arrays
from affybench.data.simulator.parameters import SIMULATED_CHIP_PREFIX
from affybench.harness.protocols import BenchmarkTask
from affybench.metrics.registry import LOCAL_SLOPE_PREFIX, METRICS, get_metric
from affybench.metrics.split_half import SPLIT_HALF_LIMITATIONS
from affybench.model.dataset import Dataset
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError, Unsupported
from affybench.model.name_matching import match_names
from affybench.model.results import Assessment, Curves, DatasetResult, Metric
from affybench.options.benchmark import ScoringOptions
from affybench.runtime.cache import hash_values
from affybench.tracks.expression.dataset_reader import DatasetReader
from affybench.tracks.expression.method_runner import MATRIX_NOT_SPLIT, ExpressionRunner
from affybench.tracks.expression.methods import ExpressionMethod, PrecomputedMatrix
from affybench.tracks.expression.scorer import ExpressionOutput, ExpressionScorer, select_probe_sets
from affybench.tracks.expression.split_half import ProbeSplit, split_probes

SPLIT_HALF_IMPOSSIBLE = DiagnosticType(
    "split_half_impossible", Severity.ERROR, "{@split_half} on {dataset}: {cause}"
)
MATRIX_SCALE = DiagnosticType("matrix_scale", Severity.INFO, "{matrix} was read as {scale} values.")
UNSHARED_PROBE_SETS_DROPPED = DiagnosticType(
    "unshared_probe_sets_dropped",
    Severity.WARNING,
    "{count} probe sets of {matrix} are excluded, because other methods lack them.",
)
PUBLISHED_PROBE_SETS_DIFFER = DiagnosticType(
    "published_probe_sets_differ",
    Severity.INFO,
    "These scores use {count:,} probe sets and the published ones {published_count:,}, so "
    "counts and AUCs cannot be compared with them.",
)


@dataclass(frozen=True, eq=False)
class ExpressionTask(BenchmarkTask[ExpressionMethod, ExpressionOutput]):
    """Measures, controls and precomputed matrices on one data set of arrays."""

    _: KW_ONLY
    dataset: Dataset
    seed: int = 0
    options: ScoringOptions = ScoringOptions()
    resample: bool = True
    """If False there are no intervals or figure data, and scoring is several times as fast."""
    probe_sets: tuple[str, ...] | None = None
    """The probe sets to score. Default: those of the layout and the matrices."""

    @cached_property
    @override
    def source(self) -> ExpressionSource:
        return ExpressionSource(
            self._reader, self._matrices, self._uses_arrays, self._split, self._scored_probe_sets
        )

    @cached_property
    @override
    def runner(self) -> ExpressionRunner:
        return ExpressionRunner(self._reader, self._split, self._scored_probe_sets)

    @cached_property
    @override
    def scorer(self) -> ExpressionScorer:
        return ExpressionScorer(
            design=self.dataset.design,
            probe_sets=self._scored_probe_sets,
            truth=self.dataset.truth() if self.dataset.truth else None,
            seed=self.seed,
            options=self.options,
            resample=self.resample,
        )

    @override
    def get_metrics(self, metric_ids: set[str]) -> list[Metric]:
        sections = list(dict.fromkeys(metric.section for metric in METRICS.values()))
        local_slopes = [get_metric(metric_id) for metric_id in metric_ids - METRICS.keys()]
        local_slopes.sort(key=lambda metric: float(metric.id.removeprefix(LOCAL_SLOPE_PREFIX)))
        metrics = [metric for metric in METRICS.values() if metric.id in metric_ids] + local_slopes
        return sorted(metrics, key=lambda metric: sections.index(metric.section))

    @override
    def select_methods(self, methods: Sequence[ExpressionMethod]) -> Self:
        # The matrices that are dropped may have restricted the probe sets.
        return replace(self, methods=methods, probe_sets=self._scored_probe_sets)

    @property
    def _matrices(self) -> list[PrecomputedMatrix]:
        return [method for method in self.methods if isinstance(method, PrecomputedMatrix)]

    @property
    def _uses_arrays(self) -> bool:
        return len(self._matrices) < len(self.methods)

    @property
    def _scores_split_half(self) -> bool:
        return self.options.split_half or self.dataset.design.kind == "replicates"

    @cached_property
    def _reader(self) -> DatasetReader:
        keep_in_memory = self._scores_split_half or not self.dataset.identity
        return DatasetReader(self.dataset, keep_in_memory=keep_in_memory)

    @cached_property
    def _split(self) -> ProbeSplit | Diagnostic | None:
        """The halves of the probe sets, the reason why there are none, or None if not required."""
        if not self._scores_split_half:
            return None
        reason = MATRIX_NOT_SPLIT()
        if self._uses_arrays:
            try:
                return split_probes(self._reader.arrays.chip, len(self.dataset.design.arrays))
            except Unsupported as error:
                reason = error.diagnostic
        if self.options.split_half:
            raise InputError(
                SPLIT_HALF_IMPOSSIBLE(
                    dataset=self.dataset.name, cause=reason, cause_code=reason.code
                )
            )
        return reason

    @cached_property
    def _scored_probe_sets(self) -> tuple[str, ...]:
        if self.probe_sets is not None:
            return self.probe_sets
        design, matrices, layout = self.dataset.design, {}, {}
        for matrix in self._matrices:
            match_names(design.arrays, matrix.expression.columns, "array", matrix.source)
            matrices[matrix.source] = matrix.expression.probe_sets
        if self._uses_arrays:
            chip = self._reader.arrays.chip
            layout[f"the layout {chip.name}"] = chip.probe_sets
        return select_probe_sets(design, matrices, layout, common_only=self.options.common_rows)


@dataclass(frozen=True, eq=False)
class ExpressionSource:
    """The ``DataSource`` of a data set of arrays: its identity, notes and figure data."""

    reader: DatasetReader
    matrices: Sequence[PrecomputedMatrix]
    uses_arrays: bool
    """False if only precomputed matrices are scored, so that the arrays must not be opened."""
    split: ProbeSplit | Diagnostic | None
    probe_sets: tuple[str, ...]

    @property
    def label(self) -> str:
        return self.reader.dataset.name + " (simulated)" * self._is_simulated

    @property
    def is_generated(self) -> bool:
        return bool(self.reader.dataset.identity)

    @property
    def _is_simulated(self) -> bool:
        """Also True for simulated CEL files that are given with another data set or design."""
        chip_name = self.reader.arrays.chip.name if self.uses_arrays else ""
        return self.reader.dataset.simulated or chip_name.startswith(SIMULATED_CHIP_PREFIX)

    def get_input_hashes(self) -> dict[str, str]:
        reader = self.reader
        hashes = {"design": reader.design_key}
        if self.uses_arrays:
            hashes["layout"] = reader.layout_key
            if not self.is_generated:
                hashes |= zip(reader.arrays.names, reader.fingerprints, strict=True)
        hashes |= {f"matrix {matrix.name}": matrix.content_hash for matrix in self.matrices}
        return {f"{reader.dataset.name}: {name}": digest for name, digest in hashes.items()}

    def describe_dataset(self, assessments: Iterable[Assessment]) -> DatasetResult:
        reader, dataset = self.reader, self.reader.dataset
        # Baselines store the identity, so its keys and hashes must not change between releases.
        identity = {"design": reader.design_key, "probe_sets": hash_values(self.probe_sets)}
        curves: Curves = {}
        layout, flagged = "", {}
        if self.uses_arrays:
            flagged = {} if self.is_generated else reader.find_flagged_arrays()
            quantiles, intensity_hash = reader.summarise_intensities()
            curves["intensity"] = {"quantiles": quantiles}
            if not self.is_generated:
                identity |= {"arrays": intensity_hash, "layout": reader.layout_key}
            layout = reader.arrays.chip.name + f", from {dataset.layout}" * bool(dataset.layout)
            curves |= reader.probe_samples.build_curves(assessments, reader.arrays, reader.data_key)
        else:
            curves |= reader.probe_samples.build_curves(assessments)
        reader.release_memory()
        return DatasetResult(
            name=dataset.name,
            title=dataset.title,
            kind=dataset.design.kind,
            simulated=self._is_simulated,
            identity=dataset.identity | identity,
            arrays=list(dataset.design.arrays),
            row_count=len(self.probe_sets),
            entries={},
            published=dataset.published,
            notes=[*dataset.notes, *self._generate_notes()],
            curves=curves,
            published_sources=dataset.published_sources,
            excluded=list(dataset.excluded),
            layout=layout,
            flagged=flagged,
        )

    def _generate_notes(self) -> Iterator[Diagnostic]:
        design, published_count = self.reader.dataset.design, self.reader.dataset.probe_sets
        if self.uses_arrays:
            yield from diagnose_unused_arrays(self.reader.all_arrays.names, design, "Arrays")
        for matrix in self.matrices:
            name, expression = matrix.name, matrix.expression
            yield MATRIX_SCALE(matrix=name, scale=expression.read_as)
            yield from diagnose_unused_arrays(expression.columns, design, f"Columns of {name}")
            if unused_count := len(expression.probe_sets) - len(self.probe_sets):
                yield UNSHARED_PROBE_SETS_DROPPED(matrix=name, count=unused_count)
        if isinstance(self.split, ProbeSplit):
            yield SPLIT_HALF_LIMITATIONS()
            yield from self.split.get_notes()
        elif self.split:
            yield self.split
        if published_count and published_count != len(self.probe_sets):
            yield PUBLISHED_PROBE_SETS_DIFFER(
                count=len(self.probe_sets), published_count=published_count
            )
