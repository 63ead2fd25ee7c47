"""The methods and metrics of the two-colour track."""

from functools import partial

from affybench.model.results import Metric
from affybench.tracks.table_task import TableMethod, create_error_metric, create_gain_metric
from affybench.tracks.two_colour.slides import KIND

SIMULATED = "sim-slides"
TITLE = "Three dye swaps with intensity and print-tip bias, simulated"

_METHODS = (
    TableMethod("none", "The raw log ratios."),
    TableMethod("median", "Subtracts each slide's median log ratio."),
    TableMethod("housekeeping", "Subtracts the median log ratio of the housekeeping genes."),
    TableMethod("anova", "Subtracts the array, dye and array × dye effects.", ("kerr2000",)),
    TableMethod(
        "lowess", "Subtracts one lowess curve in intensity from each slide.", ("yang2002",)
    ),
    TableMethod(
        "print-tip", "Subtracts a lowess curve from each print tip's spots.", ("yang2002",)
    ),
    TableMethod(
        "rank-invariant",
        "Subtracts a lowess curve through the spots of similar rank in both dyes.",
        ("tseng2001",),
    ),
)
METHODS = {method.name: method for method in _METHODS}

# For each error metric, the component of the overall score that is the fraction of it removed.
GAIN_IDS = {"replicate_sd": "agreement", "dye_bias": "bias_removed", "ratio_rmse": "accuracy"}


def _create_gain_metric(metric_id: str, label: str, error_name: str) -> Metric:
    meaning = f"The fraction of the raw log ratios' {error_name} that the normalisation removes."
    return create_gain_metric(metric_id, label, meaning, kind=KIND, section="Overall")


_create_error_metric = partial(create_error_metric, kind=KIND, section="What remains")
METRICS = {
    metric.id: metric
    for metric in (
        _create_gain_metric("agreement", "Agreement gained", "replicate SD"),
        _create_gain_metric("bias_removed", "Bias removed", "dye bias"),
        _create_gain_metric("accuracy", "Accuracy gained", "error"),
        _create_error_metric(
            "replicate_sd",
            "Replicate SD",
            "The root mean variance of a spot's log₂ ratio over slides of the same two "
            "samples, with dye swaps undone.",
        ),
        _create_error_metric(
            "dye_bias",
            "Dye bias",
            "The root mean square of the mean log₂ ratio in each intensity decile of a slide.",
        ),
        _create_error_metric(
            "tip_bias",
            "Print-tip bias",
            "The root mean square of the mean log₂ ratio in each block of a slide.",
        ),
        _create_error_metric(
            "ratio_rmse",
            "Error",
            "The root mean squared difference from the true log₂ ratios. Simulated data only.",
        ),
        Metric(
            "ratio_slope",
            "Slope",
            "The slope of observed on true log₂ ratios. Simulated data only.",
            ideal=1.0,
            better="nearer",
            unit="score",
            kinds=(KIND,),
            section="What remains",
            headline=(KIND,),
        ),
    )
}
