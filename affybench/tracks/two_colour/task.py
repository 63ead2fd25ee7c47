"""Score normalisations by replicate agreement, residual bias, and error from any known truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.results import Assessment, DatasetResult
from affybench.model.types import Floats, Ints
from affybench.numerics.smoothing import fit_lowess
from affybench.runtime.cache import hash_values
from affybench.tracks.table_task import RowBootstrap, TableMethod, TableTask, create_assessment
from affybench.tracks.two_colour import registry
from affybench.tracks.two_colour.normalisation import LOWESS_SPAN, normalise_slides
from affybench.tracks.two_colour.slide_reader import read_slides
from affybench.tracks.two_colour.slides import KIND, SIMULATION_VERSION, Slides, simulate_slides

_BIN_COUNT = 10
_MAX_PLOTTED_POINTS = 4000

INTERVALS_RESAMPLE_SPOTS = DiagnosticType(
    "intervals_resample_spots",
    Severity.INFO,
    "Intervals resample spots, and so apply to these slides only.",
)
NO_REPLICATE_SLIDES = DiagnosticType(
    "no_replicate_slides", Severity.INFO, "No two slides compare the same samples."
)


class TwoColourTask(TableTask[Floats]):
    """Normalisations on one set of slides. An output is spots × slides of log ratios."""

    SIMULATED, METHODS, METRICS = registry.SIMULATED, registry.METHODS, registry.METRICS

    @cached_property
    def _slides(self) -> Slides:
        if self.path is None:
            return simulate_slides(self.seed, row_count=8 if self.quick else 25)
        return read_slides(self.path)

    @cached_property
    @override
    def scorer(self) -> TwoColourScorer:
        return TwoColourScorer(self._slides, self.seed)

    @override
    def get_method_inputs(self) -> object:
        slides = self._slides
        return slides.m, slides.a, slides.positions, slides.housekeeping, slides.cy5, slides.cy3

    @override
    def describe_dataset(self) -> DatasetResult:
        slides = self._slides
        return DatasetResult(
            name=self.name,
            title=self.path.name if self.path else registry.TITLE,
            kind=KIND,
            simulated=not self.path,
            identity=self._get_identity(),
            arrays=slides.names,
            row_count=len(slides.m),
            entries={},
            notes=[*slides.notes, INTERVALS_RESAMPLE_SPOTS()],
        )

    @override
    def run_method(self, method: TableMethod) -> Floats:
        return normalise_slides(self._slides, str(method.built_in_name))

    def _get_identity(self) -> dict[str, str]:
        slides = self._slides
        if self.path is None:
            return {"simulation": f"{SIMULATION_VERSION}, {len(slides.m)} spots, seed {self.seed}"}
        rounded = np.nan_to_num([slides.m, slides.a]).astype(np.float16)
        design = hash_values(slides.cy5, slides.cy3, slides.housekeeping)
        return {"slides": hash_values(rounded, slides.positions), "design": design}


@dataclass(frozen=True, eq=False)
class TwoColourScorer:
    """Scores normalised log ratios. Each error is an array: the score, and then its resamples."""

    slides: Slides
    seed: int

    def score_output(self, output: Floats) -> Assessment:
        errors, bias_by_decile = self._compute_errors(output)
        gains = {
            gain_id: 1 - errors[error_id] / np.maximum(self._raw_errors[error_id], 1e-12)
            for error_id, gain_id in registry.GAIN_IDS.items()
            if error_id in errors
        }
        assessment = create_assessment(gains | errors, registry.METRICS)
        if "replicate_sd" not in errors:
            assessment.omitted_metrics["replicate_sd"] = NO_REPLICATE_SLIDES()
        a, usable = self.slides.a, ~np.isnan(output[:, 0])
        midpoints = np.nanquantile(a, (np.unique(self._deciles) + 0.5) / _BIN_COUNT)
        x, y = a[usable, 0], output[usable, 0]
        line, step = fit_lowess(x, y, span=LOWESS_SPAN), 1 + len(x) // _MAX_PLOTTED_POINTS
        assessment.curves = {
            "dye_trend": {"x": midpoints, "y": bias_by_decile},
            "slide_ma": {"x": x[::step], "y": y[::step], "line_x": line.x, "line_y": line.y},
        }
        return assessment

    @cached_property
    def _bootstrap(self) -> RowBootstrap:
        return RowBootstrap(len(self.slides.m), self.seed)

    @cached_property
    def _deciles(self) -> Ints:
        """Spots × slides: the index of each spot's intensity decile within its slide."""
        a = self.slides.a
        edges = np.nanquantile(a, np.arange(1, _BIN_COUNT) / _BIN_COUNT, axis=0)
        return np.asarray((a > edges[:, None, :]).sum(axis=0))

    @cached_property
    def _raw_errors(self) -> dict[str, Floats]:
        return self._compute_errors(self.slides.m)[0]

    def _compute_errors(self, m: Floats) -> tuple[dict[str, Floats], Floats]:
        """Return the errors of the log ratios ``m`` by metric id, and the dye bias by decile."""
        slides, bootstrap = self.slides, self._bootstrap
        errors = {}
        squares, df = np.zeros((2, len(m)))
        for indices, signs in slides.group_replicates():
            ratios = m[:, indices] * signs
            counts = np.maximum(np.count_nonzero(~np.isnan(ratios), axis=1), 1)
            means = np.nansum(ratios, axis=1) / counts
            squares += np.nansum((ratios - means[:, None]) ** 2, axis=1)
            df += counts - 1
        if df.any():
            variance = bootstrap.compute_sums(squares) / bootstrap.compute_sums(df)
            errors["replicate_sd"] = np.sqrt(variance)
        errors["dye_bias"], bias_by_decile = self._compute_bias(m, self._deciles)
        blocks = np.broadcast_to(slides.positions[:, :1], m.shape)
        errors["tip_bias"], _ = self._compute_bias(m, blocks)
        if (truth := slides.truth) is not None:
            errors["ratio_rmse"] = np.sqrt(bootstrap.compute_means((m - truth) ** 2))
            truth_squares = bootstrap.compute_means(np.where(np.isnan(m), np.nan, truth**2))
            errors["ratio_slope"] = bootstrap.compute_means(m * truth) / truth_squares
        return errors, bias_by_decile

    def _compute_bias(self, m: Floats, classes: Ints) -> tuple[Floats, Floats]:
        """Return the root mean square of the means of ``m`` by slide and class, and by class."""
        squares = np.array(
            [
                [
                    self._bootstrap.compute_means(np.where(labels == label, ratios, np.nan)) ** 2
                    for label in np.unique(classes)
                ]
                for ratios, labels in zip(m.T, classes.T, strict=True)
            ]
        )
        counts = np.maximum(np.count_nonzero(~np.isnan(squares), axis=0), 1)
        by_class = np.nansum(squares, axis=0) / counts
        mean = np.average(by_class, axis=0, weights=counts)
        # Resampling adds its variance to every square, so the resamples are recentred on the score.
        mean[1:] = np.maximum(mean[1:] - np.median(mean[1:]) + mean[0], 0)
        return np.sqrt(mean), np.sqrt(by_class[:, 0])
