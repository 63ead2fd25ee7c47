"""The figures of the report and of ``affybench figure``, each declared once.

A figure's id and the names of its arrays are part of the format of stored results.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from affybench.model.types import Bools
from affybench.render.charts.layers import Boxes, Curve, Estimate, Line, Scatter, Symbols
from affybench.render.charts.scales import Axis
from affybench.render.charts.specification import Plot
from affybench.render.charts.styles import GREY, SeriesStyle

AGREEMENT = "Agreement of the two halves"
DETECTION = "Finding changes"
ACCURACY = "Sizing changes, and noise"
QUALITY = "The arrays"
IMPUTATION = "Imputation error"
DYES = "Dye bias"

_GREY = SeriesStyle(GREY)
_TRUE_POSITIVE_RATE = Axis("Fraction of true changes found", limits=(-0.02, 1.02))
_MEAN_EXPRESSION = Axis("Mean log₂ expression")
_CONCENTRATION = Axis("log₂ concentration (pM)")
_ARRAY = Axis("Array", limits=(0.3, None), is_integer=True)


@dataclass(frozen=True)
class ReportFigure:
    """A plot and the source of its data. Of those with one id, the first that has data is drawn."""

    section: str
    plot: Plot
    _: KW_ONLY
    curve: str = ""
    """The key of its data in ``Assessment.curves``. Default: the plot's id."""
    scores: tuple[str, str] | None = None
    """In place of a curve, the metrics on x and y. Each method is then a labelled point."""
    kinds: tuple[str, ...] = ()
    """The kinds of data set that the caption is true of. Default: all."""

    @property
    def curve_id(self) -> str:
        return self.curve or self.plot.id


ACCURACY_PRECISION = Plot(
    "accuracy_precision",
    "Accuracy against precision",
    "The ideal is on the dashed line and far to the left: true changes at full size, and "
    "little noise. Shrinking every value moves a method down and left without improving it.",
    Axis(limits=(0, None), padding=0.075, transform="sqrt"),
    Axis(guides=(1,)),
    (Estimate("90% interval"),),
    size=(400, 340),
)
# The metrics of spread and slope that stand for precision and accuracy, in order of preference.
TRADE_OFF_METRICS = (
    ("sd_median", "signal_slope"),
    ("iqr", "signal_slope"),
    ("dilution_sd_median", "dilution_slope"),
    ("replicate_sd_median", "fc_slope"),
)


def _declare_roc(id: str, title: str, caption: str) -> ReportFigure:
    x = Axis("False positives", limits=(0, 100))
    return ReportFigure(DETECTION, Plot(id, f"ROC: {title}", caption, x, _TRUE_POSITIVE_RATE))


def _declare_concentration_roc(id: str, level: str, concentrations: str) -> ReportFigure:
    caption = (
        f"Changes of at most two-fold, {concentrations}, ranked by fold change on the core arrays."
    )
    return _declare_roc(id, f"{level} concentrations", caption)


def _declare_group_roc(id: str, title: str, statistic: str) -> ReportFigure:
    caption = f"Groups of replicates that differ two-fold, ranked by {statistic}."
    return _declare_roc(id, title, caption)


def _declare_full_roc(id: str, statistic: str) -> ReportFigure:
    plot = Plot(
        id,
        f"Whole ROC: {statistic}",
        f"Every probe set, ranked by the {statistic} between the two groups.",
        Axis("Fraction of nulls taken for changes", limits=(0, 1)),
        _TRUE_POSITIVE_RATE,
        has_diagonal=True,
        guide_label="guessing",
    )
    return ReportFigure(DETECTION, plot)


def _declare_identity_scatter(
    id: str, title: str, caption: str, x_label: str, y_label: str, layer: Scatter
) -> Plot:
    """Return a scatter plot for each method, in which the ideal is y = x."""
    x, y = Axis(x_label), Axis(y_label)
    return Plot(id, title, caption, x, y, (layer,), layout="panels", has_diagonal=True)


def _declare_fold_change(id: str, title: str, caption: str) -> ReportFigure:
    labels = "True log₂ ratio", "Reported log₂ ratio"
    plot = _declare_identity_scatter(id, title, caption, *labels, Scatter("a true change"))
    return ReportFigure(ACCURACY, plot)


def _declare_sd_mean(population: str, kinds: tuple[str, ...] = ()) -> ReportFigure:
    plot = Plot(
        "sd_mean",
        "Noise against brightness",
        f"The mean SD {population}. Low and flat is best, but shrinking every value lowers it too.",
        _MEAN_EXPRESSION,
        Axis("SD", limits=(0, None), transform="sqrt"),
    )
    return ReportFigure(ACCURACY, plot, kinds=kinds)


def _declare_ma(comparison: str, kinds: tuple[str, ...] = ()) -> ReportFigure:
    def is_absent(curve: Curve) -> Bools:
        return np.asarray(np.isinf(curve["spike_nominal"]))

    spikes = "spike_a", "spike_m"
    plot = Plot(
        "ma",
        "MA plots",
        f"Log ratio against brightness, {comparison}. Nulls should lie on zero, and true changes "
        "should stand clear of them.",
        _MEAN_EXPRESSION,
        Axis("log₂ ratio", guides=(-1, 1)),
        (
            Scatter("unchanged", "a", "m", style=_GREY),
            Scatter("changed", *spikes, where=lambda curve: ~is_absent(curve)),
            Symbols(
                "absent on one side", *spikes, where=is_absent, marker="^", size=0.8, opacity=0.8
            ),
        ),
        layout="panels",
        guide_label="two-fold",
    )
    return ReportFigure(DETECTION, plot, kinds=kinds)


FIGURES = (
    ReportFigure(
        AGREEMENT,
        Plot(
            "split_half",
            "Agreement by brightness",
            "Split-half agreement in each tenth of the genes, from the dimmest to the brightest. "
            "Higher is better. Methods differ most among the dim genes.",
            Axis("Brightness (mean log₂ PM)"),
            Axis("Split-half agreement", guides=(0,)),
            guide_label="noise",
        ),
        curve="split_half_brightness",
    ),
    _declare_full_roc("roc_full", "moderated t"),
    _declare_full_roc("roc_full_fc", "fold change"),
    _declare_full_roc("roc_full_log_ratio", "pooled log-ratio"),
    _declare_full_roc("roc_full_standardised", "standardised log-ratio"),
    _declare_roc("roc_all", "all pairs of arrays", "Each pair of arrays, ranked by fold change."),
    _declare_roc(
        "roc_fc2", "two-fold pairs", "Only the pairs that differ two-fold, which is harder."
    ),
    _declare_concentration_roc("roc_low", "low", "up to 4 pM"),
    _declare_concentration_roc("roc_med", "medium", "at 4 to 64 pM"),
    _declare_concentration_roc("roc_high", "high", "from 64 pM up"),
    _declare_group_roc("roc_t", "Student's t", "the p-value of Student's t"),
    _declare_group_roc("roc_welch", "Welch's t", "a t-test with a variance for each group"),
    _declare_group_roc("roc_moderated_t", "moderated t", "the p-value of the moderated t"),
    _declare_group_roc("roc_log_ratio", "pooled log-ratio", "the method's own log-ratio"),
    _declare_group_roc(
        "roc_standardised",
        "standardised log-ratio",
        "the method's own log-ratio over its standard error",
    ),
    ReportFigure(
        DETECTION,
        Plot(
            "fdr",
            "False discoveries",
            "The moderated t's discoveries at each FDR cut-off. Above the dashed line, more of "
            "them are wrong than the cut-off promises.",
            Axis("FDR cut-off"),
            Axis("Fraction of discoveries that are wrong", limits=(0, None)),
            has_diagonal=True,
            guide_label="as promised",
        ),
    ),
    _declare_ma("for one array against up to 13 others", ("spike-in",)),
    _declare_ma("between the two groups' means"),
    *(ReportFigure(ACCURACY, ACCURACY_PRECISION, scores=scores) for scores in TRADE_OFF_METRICS),
    ReportFigure(
        ACCURACY,
        Plot(
            "concentration",
            "Expression against concentration",
            "The spikes' mean at each concentration. The ideal is straight, rising by 1 for each "
            "doubling; its height does not matter.",
            _CONCENTRATION,
            Axis("log₂ expression"),
            (Line(x="line_x", y="line_y"),),
        ),
    ),
    ReportFigure(
        ACCURACY,
        Plot(
            "local_slopes",
            "Local slopes",
            "The rise from the next lower concentration, on the core arrays. Background flattens "
            "the left end, and saturation the right.",
            _CONCENTRATION,
            Axis("Rise in log₂ expression", guides=(1,)),
            guide_label="ideal for a doubling",
        ),
    ),
    ReportFigure(
        ACCURACY,
        Plot(
            "dilution_slopes",
            "Dilution slopes",
            "Twice the RNA should give twice the expression, a slope of 1, for dim and bright "
            "probe sets alike.",
            _MEAN_EXPRESSION,
            Axis("Slope on log₂ amount", guides=(1,)),
        ),
    ),
    _declare_sd_mean("of the nulls across the core arrays", ("spike-in",)),
    _declare_sd_mean("of a probe set within a group of replicates"),
    ReportFigure(
        ACCURACY,
        Plot(
            "concentration_points",
            "Each spike against its concentration",
            "The scatter about the line is mostly the spikes' different brightness.",
            _CONCENTRATION,
            Axis("log₂ expression"),
            (Scatter("a spike on an array", style=_GREY), Line("mean", "line_x", "line_y")),
            layout="panels",
        ),
        curve="concentration",
    ),
    _declare_fold_change(
        "fold_change",
        "Reported against true fold change",
        "Points should lie on the dashed line. A flatter cloud means that changes are understated.",
    ),
    _declare_fold_change(
        "fold_change_low",
        "Fold change at low concentrations",
        "Only spikes at 2 pM or less, where background hides most of a change. Points should lie "
        "on the dashed line.",
    ),
    ReportFigure(
        ACCURACY,
        _declare_identity_scatter(
            "dilution_fc",
            "Fold change at the lowest and highest amounts",
            "The ratio of the two tissues should not depend on how much RNA was used, so points "
            "should lie on the dashed line.",
            "log₂ ratio, least RNA",
            "log₂ ratio, most RNA",
            Scatter("a probe set"),
        ),
    ),
    ReportFigure(
        ACCURACY,
        _declare_identity_scatter(
            "se",
            "Stated against observed standard errors",
            "Honest standard errors centre on the dashed line. Below it, a method claims more "
            "precision than its replicates show.",
            "log₂ observed SD",
            "log₂ stated SE",
            Scatter("a probe set in a group of replicates", trim=0.005),
        ),
    ),
    ReportFigure(
        IMPUTATION,
        Plot(
            "error_by_rate",
            "Error against the fraction hidden",
            "Lower is better. A steep line marks a method that needs nearly complete data.",
            Axis("Values hidden (%)"),
            Axis("LRMSE (log₂)"),
        ),
    ),
    ReportFigure(
        IMPUTATION,
        _declare_identity_scatter(
            "imputed",
            "Imputed against hidden values",
            "With 5% hidden. Points should lie on the dashed line; a flatter cloud means that "
            "extreme values are understated.",
            "Hidden value (log₂)",
            "Imputed value (log₂)",
            Scatter("a hidden value", trim=0.002),
        ),
    ),
    ReportFigure(
        DYES,
        Plot(
            "dye_trend",
            "Dye bias against brightness",
            "The root mean square, over slides, of the mean log ratio in each tenth of the spots. "
            "Lower is better.",
            Axis("Mean log₂ intensity"),
            Axis("Remaining bias (log₂)", limits=(0, None)),
        ),
    ),
    ReportFigure(
        DYES,
        Plot(
            "slide_ma",
            "MA plots of the first slide",
            "Most genes do not change, so the cloud and its trend should lie on zero.",
            Axis("Mean log₂ intensity"),
            Axis("log₂ red / green", guides=(0,)),
            (Scatter("a spot", style=_GREY, trim=0.002), Line("trend", "line_x", "line_y")),
            layout="panels",
        ),
    ),
    ReportFigure(
        QUALITY,
        Plot(
            "intensity",
            "Raw intensities",
            "Each array's PM intensities, before any method. Look for one unlike the rest.",
            _ARRAY,
            Axis("log₂ PM intensity"),
            (Boxes(),),
        ),
    ),
    ReportFigure(
        QUALITY,
        Plot(
            "relative_expression",
            "Relative log expression",
            "Each array's differences from the probe sets' medians. A box that is off zero, or "
            "taller than the rest, marks a doubtful array. Each panel has its own scale, so "
            "compare arrays here and not methods.",
            _ARRAY,
            Axis("Difference (log₂)", guides=(0,), is_shared=False),
            (Boxes(),),
            layout="panels",
        ),
    ),
)

# The valid keys of ``Assessment.curves``. The last two hold the comparison with the reference.
CURVE_IDS = {figure.curve_id for figure in FIGURES} | {"changes", "false_positives"}
