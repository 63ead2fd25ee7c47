"""Every metric of the expression track, declared once. ``METRICS`` is in display order.

A declaration starts from a template, which sets the direction, unit, bounds and interval method.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from affybench.model.errors import create_unknown_name_error
from affybench.model.results import Metric

FALSE_POSITIVE_LIMITS = (10, 15, 25, 100)
LOCAL_SLOPE_PREFIX = "local_slope_"

# Design kinds.
SPIKE_IN = ("spike-in",)
DILUTION = ("dilution",)
TWO_GROUP = ("two-group",)
STUDY = ("replicates",)
WITH_CHANGES = SPIKE_IN + TWO_GROUP
WITH_TRUTH = WITH_CHANGES + DILUTION
ALL_KINDS = SPIKE_IN + DILUTION + TWO_GROUP + STUDY

# Templates.
SCORE = Metric(
    id="",
    label="",
    meaning="",
    ideal=1.0,
    better="higher",
    unit="score",
    kinds=(),
    section="",
    lowest=0.0,
    highest=1.0,
)
CORRELATION = replace(SCORE, lowest=-1.0)
R_SQUARED = replace(SCORE, interval="fit")
SLOPE = replace(SCORE, better="nearer", lowest=None, highest=None, interval="fit")
# A ratio of two responses, which is near 1 for a valid measure.
RESPONSE_RATIO = replace(SLOPE, interval="plain")
SENSITIVITY = replace(SCORE, interval="share")
# A perfect ranking's area depends on the number of spikes.
PARTIAL_AUC = replace(SENSITIVITY, ideal=None, highest="ideal")
HIT_COUNT = replace(PARTIAL_AUC, unit="count")
ERROR_RATE = replace(SCORE, ideal=0.0, better="lower")
SPREAD = replace(ERROR_RATE, unit="spread", highest=None)
ERROR_COUNT = replace(SPREAD, unit="count")


def _declare_metric(
    template: Metric,
    id: str,
    label: str,
    meaning: str,
    *,
    kinds: tuple[str, ...] = (),
    headline: tuple[str, ...] = (),
    needs: tuple[str, ...] = (),
    citation: str = "",
) -> Metric:
    """Return a copy of ``template``. ``kinds`` and ``citation`` default to those of its section."""
    return replace(
        template,
        id=id,
        label=label,
        meaning=meaning,
        kinds=kinds,
        headline=headline,
        needs=needs,
        citation=citation,
    )


def _declare_section(
    title: str,
    kinds: tuple[str, ...],
    *metrics: Metric,
    needs: tuple[str, ...] = (),
    citation: str = "",
) -> list[Metric]:
    """Return ``metrics`` under the heading ``title``, with their common ``needs`` and defaults."""
    return [
        replace(
            metric,
            section=title,
            kinds=metric.kinds or kinds,
            needs=needs + metric.needs,
            citation=metric.citation or citation,
        )
        for metric in metrics
    ]


_CONCENTRATION_TITLE = "By concentration"
_AUC_CAVEAT = (
    "It is affycomp's number, which averages over the positions in the ranked list, and so is "
    "lower than the area under the drawn curve."
)
_THIRDS = {"dim": "dimmest third", "medium": "middle third", "bright": "brightest third"}
_TEST_LABELS = {"t": "Student's t", "welch": "Welch's t", "moderated_t": "Moderated t"}
_TEST_NAMES = _TEST_LABELS | {"moderated_t": "limma's moderated t"}
_TEST_CITATIONS = {"t": "zhou2005", "welch": "zhou2005", "moderated_t": "smyth2004"}
_NULL_CURVE_NEEDS = ("nulls", "pairs", "core pairs")
_T_TEST_NEEDS = ("comparisons", "replicated comparisons")


# fmt: off
def _declare_pair_metrics(prefix: str, label_prefix: str, pairs: str) -> Iterator[Metric]:
    for limit in FALSE_POSITIVE_LIMITS:
        yield _declare_metric(
            PARTIAL_AUC, f"{prefix}auc_fp{limit}", f"{label_prefix}affycomp AUC (FP < {limit})",
            f"The fraction of changed spikes found by ranking on fold change, in {pairs}, before "
            f"{limit} false positives (FP). {_AUC_CAVEAT}",
            headline=SPIKE_IN if limit == 100 and not prefix else ())
    yield _declare_metric(
        SENSITIVITY, f"{prefix}step_auc_fp100", f"{label_prefix}Step AUC (FP ≤ 100)",
        f"The fraction of changed spikes found by ranking on fold change, in {pairs}, averaged "
        "over 0, 1, …, 100 false positives (FP). This is Zhou and Rocke's number.",
        citation="zhou2005")
    yield _declare_metric(ERROR_COUNT, f"{prefix}afp", f"{label_prefix}False positives",
        f"How many unchanged probe sets seem to change at least two-fold, averaged over {pairs}.",
        needs=("nulls",))
    yield _declare_metric(HIT_COUNT, f"{prefix}atp", f"{label_prefix}True positives",
        f"How many changed spikes seem to change at least two-fold, averaged over {pairs}.")


def _declare_stratified_metrics() -> Iterator[Metric]:
    labels = {"low": "Low", "med": "Medium", "high": "High"}
    ranges = {"low": "up to 2 pM", "med": "from 4 to 32 pM", "high": "from 64 pM up"}
    auc_ranges = {"low": "up to 4 pM", "med": "from 4 to 64 pM", "high": "from 64 pM up"}
    for key, label in labels.items():
        yield _declare_metric(SLOPE, f"slope_{key}", f"{label} slope",
            f"The signal slope, for concentrations {ranges[key]}.")
    for key, label in labels.items():
        yield _declare_metric(R_SQUARED, f"r2_{key}", f"{label} R²",
            f"The signal R², for concentrations {ranges[key]}.")
    for key, label in labels.items():
        yield _declare_metric(SENSITIVITY, f"auc_{key}", f"{label} AUC",
            f"The fraction of changes of at most two-fold, at concentrations {auc_ranges[key]}, "
            "that stand out from the unchanged probe sets, averaged over 0 to 100 false "
            "positives.", needs=_NULL_CURVE_NEEDS)


# These follow affycomp and the cited papers, so their definitions never change.
_LITERATURE_METRICS = [
    *_declare_section(
        "Response", SPIKE_IN,
        _declare_metric(SLOPE, "signal_slope", "Signal slope",
            "How far the spikes' log2 expression rises when their concentration doubles. Under "
            "1, changes look smaller than they are.", headline=SPIKE_IN),
        _declare_metric(R_SQUARED, "signal_r2", "Signal R²",
            "How closely all the spikes' log2 expression follows one straight line on log2 "
            "concentration.", headline=SPIKE_IN),
        _declare_metric(SLOPE, "gene_slope_mean", "Mean slope per spike",
            "The signal slope, fitted to each spike and then averaged.", citation="zhou2005"),
        _declare_metric(R_SQUARED, "gene_r2_mean", "Mean R² per spike",
            "The signal R², fitted to each spike and then averaged.", citation="zhou2005"),
        _declare_metric(SLOPE, "fc_slope", "Fold-change slope",
            "How much of a true log2 fold change is reported. At 0.5, a four-fold change looks "
            "two-fold.", kinds=WITH_CHANGES, headline=TWO_GROUP, needs=("pairs",)),
        _declare_metric(SLOPE, "fc_slope_low", "Low fold-change slope",
            "The fold-change slope where both concentrations are at most 2 pM.", needs=("pairs",)),
        citation="cope2004",
    ),
    *_declare_section(
        "All pairs", SPIKE_IN,
        *_declare_pair_metrics("", "", "all pairs of arrays"),
        _declare_metric(SPREAD, "iqr", "IQR",
            "Noise between two arrays: the range that holds the middle half of the unchanged "
            "probe sets' log2 fold changes, averaged over pairs of arrays.", headline=SPIKE_IN,
            needs=("nulls",)),
        _declare_metric(SPREAD, "affycomp_iqr", "affycomp's “IQR”",
            "What affycomp prints as IQR, which is no interquartile range: the lower quartile "
            "of the unchanged probe sets' log2 fold changes, minus about the 100th lowest."),
        needs=("pairs",), citation="cope2004",
    ),
    *_declare_section(
        "Two-fold pairs", SPIKE_IN,
        *_declare_pair_metrics("fc2_", "Two-fold: ", "pairs of arrays that differ two-fold"),
        needs=("pairs", "two-fold pairs"), citation="cope2004",
    ),
    *_declare_section(
        "Unchanged probe sets", SPIKE_IN,
        _declare_metric(SPREAD, "sd_q25", "25% SD",
            "A quarter of the unchanged probe sets have a smaller SD across arrays than this."),
        _declare_metric(SPREAD, "sd_median", "Median SD",
            "Typical noise: the median SD, across arrays, of an unchanged probe set.",
            headline=SPIKE_IN),
        _declare_metric(SPREAD, "sd_q75", "75% SD",
            "A quarter of the unchanged probe sets have a larger SD across arrays than this."),
        _declare_metric(SPREAD, "sd_q99", "99% SD",
            "1% of the unchanged probe sets have a larger SD across arrays than this."),
        _declare_metric(SPREAD, "null_iqr", "Null log-ratio IQR",
            "In a typical pair of arrays, the range that holds the middle half of the unchanged "
            "probe sets' log2 fold changes.", needs=("pairs", "core pairs")),
        _declare_metric(SPREAD, "null_q99", "Null log-ratio 99%",
            "In a typical pair of arrays, 1% of the unchanged probe sets show a larger log2 "
            "fold change than this.", needs=("pairs", "core pairs")),
        _declare_metric(SPREAD, "null_q999", "Null log-ratio 99.9%",
            "In a typical pair of arrays, 0.1% of the unchanged probe sets show a larger log2 "
            "fold change than this.", needs=("pairs", "core pairs")),
        needs=("nulls",), citation="irizarry2006",
    ),
    *_declare_section(
        _CONCENTRATION_TITLE, SPIKE_IN,
        *_declare_stratified_metrics(),
        _declare_metric(SENSITIVITY, "auc_weighted", "Weighted AUC",
            "How well changes of at most two-fold are found, counting rare transcripts most: "
            "0.75 of the low AUC, 0.24 of the medium and 0.01 of the high.", headline=SPIKE_IN,
            needs=_NULL_CURVE_NEEDS),
        citation="irizarry2006",
    ),
    *_declare_section(
        "Two groups", TWO_GROUP,
        _declare_metric(SENSITIVITY, "full_auc_fc", "Fold-change AUC",
            "The chance that a changed probe set shows a larger fold change than an unchanged "
            "one: the area under the whole ROC curve. Guessing gives 0.5.", headline=TWO_GROUP),
        *(_declare_metric(SENSITIVITY, f"full_auc_{key}", f"{label} AUC, whole curve",
            f"The chance that {_TEST_NAMES[key]} ranks a changed probe set above an unchanged "
            "one: the area under the whole ROC curve. Guessing gives 0.5.",
            headline=TWO_GROUP if key == "moderated_t" else (), needs=_T_TEST_NEEDS,
            citation=_TEST_CITATIONS[key])
          for key, label in _TEST_LABELS.items()),
    ),
    *_declare_section(
        "Tests", WITH_CHANGES,
        *(_declare_metric(PARTIAL_AUC, f"{key}_auc", f"{label}, affycomp AUC",
            f"The fraction of changed spikes that {_TEST_NAMES[key]} finds between groups that "
            f"differ two-fold, before 100 false positives. {_AUC_CAVEAT}", kinds=SPIKE_IN,
            headline=SPIKE_IN if key == "moderated_t" else (), needs=_T_TEST_NEEDS,
            citation=_TEST_CITATIONS[key])
          for key, label in _TEST_LABELS.items()),
        _declare_metric(PARTIAL_AUC, "log_ratio_auc", "Pooled log-ratio AUC",
            "For a measure that pools replicates, how well its fold change finds the true "
            "changes: affycomp's number on a spike-in, the whole area on two groups.",
            needs=("pooling", "comparisons")),
        _declare_metric(PARTIAL_AUC, "standardised_auc", "Standardised log-ratio AUC",
            "The pooled log-ratio AUC, with each log ratio divided by its standard error.",
            needs=("pooling", "comparisons")),
        _declare_metric(SENSITIVITY, "bh_power", "Power at 5% FDR",
            "The fraction of true changes that the moderated t reports at a false discovery "
            "rate (FDR, Benjamini-Hochberg) of 5%.", headline=TWO_GROUP, needs=_T_TEST_NEEDS),
        _declare_metric(
            replace(ERROR_RATE, interval="share"), "bh_fdp", "False discoveries at 5% FDR",
            "The fraction of what the moderated t reports, at a promised false discovery rate "
            "(FDR) of 5%, that did not really change.", headline=TWO_GROUP, needs=_T_TEST_NEEDS),
    ),
    *_declare_section(
        "Dilution", DILUTION,
        _declare_metric(SPREAD, "dilution_sd_median", "Median SD",
            "Typical noise: the median SD of replicate arrays, over all probe sets and groups.",
            headline=DILUTION, needs=("replicates",)),
        _declare_metric(R_SQUARED, "dilution_r2", "Replicate R²",
            "How alike replicate arrays are: their mean squared correlation.", headline=DILUTION,
            needs=("replicates",)),
        _declare_metric(R_SQUARED, "dilution_fc_r2", "Fold-change R²",
            "How well the fold changes between two tissues agree, when measured with the least "
            "and with the most RNA: their squared correlation.", headline=DILUTION),
        _declare_metric(ERROR_COUNT, "dilution_2fold", "Two-fold discrepancies",
            "How many probe sets' fold changes between tissues differ over two-fold, when "
            "measured with the least and with the most RNA."),
        _declare_metric(ERROR_COUNT, "dilution_3fold", "Three-fold discrepancies",
            "How many probe sets' fold changes between tissues differ over three-fold, when "
            "measured with the least and with the most RNA."),
        _declare_metric(SLOPE, "dilution_slope", "Median slope",
            "How far a typical probe set's log2 expression rises, relative to the control "
            "spikes, when the amount of RNA doubles.", headline=DILUTION, needs=("controls",)),
        citation="cope2004",
    ),
]

_REPLICATE_METRICS = _declare_section(
    "Without truth", ALL_KINDS,
    _declare_metric(SPREAD, "replicate_sd_median", "Replicate SD",
        "Typical noise: the median SD of replicate arrays, over all probe sets and groups.",
        headline=TWO_GROUP + STUDY, needs=("replicates",)),
    _declare_metric(CORRELATION, "replicate_correlation", "Replicate correlation",
        "How alike replicate arrays are: their mean correlation.", headline=STUDY,
        needs=("replicates",)),
    _declare_metric(SPREAD, "se_log_ratio_iqr", "SE log-ratio IQR",
        "How unevenly the method's standard errors (SE) match the SDs of replicates: the range "
        "that holds the middle half of their log2 ratios.", needs=("replicates",)),
    _declare_metric(CORRELATION, "se_correlation", "SE correlation",
        "Whether the method states a larger standard error (SE) where replicates differ more: "
        "the correlation of the logs of the two.", needs=("replicates",)),
    _declare_metric(replace(ERROR_RATE, interval="none"), "floored_fraction", "Floored share",
        "The fraction of values that were zero or negative, and were raised before taking logs."),
)

_SPLIT_HALF_METRICS = _declare_section(
    "Split-half agreement", ALL_KINDS,
    _declare_metric(
        replace(CORRELATION, weight=1.0, weighted_kinds=STUDY), "split_half",
        "Split-half agreement",
        "Each gene is measured twice, once from each half of its probes. This says how much "
        "better its two halves agree across the arrays than the halves of different genes do: 0 "
        "for noise, 1 at best. It is the mean of the twin margin and the twin rank.",
        headline=STUDY),
    _declare_metric(CORRELATION, "twin_margin", "Twin margin",
        "The correlation of a gene's two halves across the arrays, less its mean correlation "
        "with the halves of other genes that are about as bright.", headline=STUDY),
    _declare_metric(CORRELATION, "twin_rank", "Twin rank",
        "Among genes that are about as bright, the fraction whose half agrees less with a gene "
        "than its own other half does, less the fraction whose half agrees more.", headline=STUDY),
    *(_declare_metric(CORRELATION, f"split_half_{level}", f"Agreement, {level} genes",
        f"Split-half agreement in the {third} of the genes.", headline=STUDY)
      for level, third in _THIRDS.items()),
    needs=("halves",),
)

_OVERALL_COMPONENTS = _declare_section(
    "Overall score", WITH_TRUTH,
    _declare_metric(replace(SENSITIVITY, weight=2 / 3), "detection", "Detection",
        "How well the method finds what truly changes, from about 0 for guessing to 1 for a "
        "perfect list. It is the mean of its parts, and two thirds of the overall score.",
        headline=WITH_TRUTH),
    _declare_metric(replace(SCORE, weight=1 / 3, interval="error"), "accuracy", "Accuracy",
        "How close the reported fold changes come to the true ones: 1 if exact, 0.75 if every "
        "log fold change is halved, and 0 for reporting no change. It is a third of the overall "
        "score.", headline=WITH_TRUTH, needs=("pairs", "controls")),
)

_DETECTION_COMPONENTS = _declare_section(
    "Parts of detection", WITH_CHANGES,
    _declare_metric(SENSITIVITY, "detection_fc", "Detection by fold change",
        "How well ranking by fold change finds the true changes, from about 0 for guessing to 1 "
        "for a perfect list.", needs=("pairs",)),
    _declare_metric(SENSITIVITY, "detection_t", "Detection by moderated t",
        "How well ranking by limma's moderated t finds the true changes, from about 0 for "
        "guessing to 1 for a perfect list.", needs=("comparisons", "replicated comparisons"),
        citation="smyth2004"),
    _declare_metric(SENSITIVITY, "detection_small", "Detection of small changes",
        "How well ranking by fold change finds the small changes: those up to two-fold on a "
        "spike-in, and the smaller half in two groups.", needs=("nulls", "pairs", "core pairs")),
    _declare_metric(SCORE, "consistency", "Consistency",
        "How well the fold changes between two tissues agree, when measured with the least and "
        "with the most RNA; 0 if they run opposite ways.", kinds=DILUTION),
)

_RESPONSE_METRICS = _declare_section(
    "Linearity and precision", WITH_TRUTH,
    _declare_metric(replace(R_SQUARED, version=2), "linearity", "Linearity",
        "How closely each probe set's own response to known changes follows a straight line "
        "(R²); 0 if it runs the wrong way.", needs=("controls",)),
    _declare_metric(replace(SCORE, version=2), "precision", "Precision",
        "The response to a doubling, against the scatter of replicates: slope / (slope + SD). "
        "It is ½ when the two are equal.", needs=("controls", "replicates")),
)

_VALIDITY_CHECKS = _declare_section(
    "Validity", WITH_CHANGES,
    _declare_metric(replace(ERROR_RATE, limit=0.05), "false_alarms", "False alarms",
        "The fraction of unchanged probe sets that differ between groups at p < 0.0001 (an "
        "F-test). Smoothing the replicates together raises it, and makes p-values wrong.",
        needs=("replicates", "nulls")),
    _declare_metric(replace(RESPONSE_RATIO, limit=0.85), "variation_kept", "Variation kept",
        "How strongly changed genes show the true differences between replicates, relative to "
        "those between groups. Under 1, changes look surer than they are.", kinds=WITH_TRUTH,
        needs=("true amounts", "replicates")),
    _declare_metric(
        replace(RESPONSE_RATIO, limit=0.9), "variation_kept_unchanged", "Variation kept, unchanged",
        "How strongly unchanged genes show the true differences between replicates, relative to "
        "those between groups. Under 1, chance differences look like changes.",
        needs=("true amounts", "replicates", "nulls")),
    _declare_metric(replace(SCORE, limit=1 / 3), "changed_noise", "Noise of changed genes",
        "The SD of replicates in bright probe sets that change, over that in bright ones that "
        "do not, up to 1. Far under 1, the method has smoothed its own hits.",
        needs=("replicates", "nulls")),
)

_SHRINKAGE_CHECKS = _declare_section(
    "Shrinking of small changes", SPIKE_IN,
    _declare_metric(replace(SCORE, limit=0.25), "unchanged_noise", "Noise of unchanged genes",
        "The SD of replicates in bright unchanged probe sets, over that in the spikes, up to 1. "
        "Far under 1, the method flattens quiet genes, and would hide small real changes.",
        kinds=SPIKE_IN + DILUTION, needs=("nulls", "controls")),
    _declare_metric(
        replace(RESPONSE_RATIO, limit=0.35), "small_response_rare", "Small changes, rare genes",
        "How strongly the slight true differences between samples show, relative to changes in "
        "the spikes, for transcripts of 1 to 16 pM. Under 1, small changes are shrunk.",
        needs=("true amounts", "nulls")),
    _declare_metric(
        replace(RESPONSE_RATIO, limit=0.8), "small_response_abundant",
        "Small changes, abundant genes",
        "How strongly the slight true differences between samples show, relative to changes in "
        "the spikes, for transcripts from 16 pM up. Under 1, small changes are shrunk.",
        needs=("true amounts", "nulls")),
    _declare_metric(
        replace(RESPONSE_RATIO, limit=0.75), "small_response", "Slight differences shown",
        "How strongly the slight true differences between two groups show, relative to the "
        "planned changes, for transcripts from 1 pM up. Under 1, small changes are shrunk.",
        kinds=TWO_GROUP, needs=("true amounts",)),
    _declare_metric(
        replace(RESPONSE_RATIO, limit=0.7), "small_change_slope", "Small over large changes",
        "The fold-change slope of the smallest third of the true changes, over that of the "
        "largest third. Under 1, small changes are shrunk more than large ones.", kinds=TWO_GROUP),
)
# fmt: on

METRICS: dict[str, Metric] = {
    metric.id: metric
    for metric in chain(
        _OVERALL_COMPONENTS,
        _DETECTION_COMPONENTS,
        _VALIDITY_CHECKS,
        _SHRINKAGE_CHECKS,
        _RESPONSE_METRICS,
        _LITERATURE_METRICS,
        _SPLIT_HALF_METRICS,
        _REPLICATE_METRICS,
    )
}


def get_matrix_metrics(kind: str) -> list[Metric]:
    """Return the metrics of design ``kind`` that need only one value per probe set and array."""
    return [
        metric
        for metric in METRICS.values()
        if kind in metric.kinds and not {"pooling", "halves"}.intersection(metric.needs)
    ]


def get_metric(id: str) -> Metric:
    """Return the declaration of ``id``, which may be ``local_slope_C`` for any concentration C."""
    if id in METRICS:
        return METRICS[id]
    if not re.fullmatch(LOCAL_SLOPE_PREFIX + r"\d+(\.\d+)?(e[-+]\d+)?", id):
        raise create_unknown_name_error("metric", id, METRICS)
    level = f"{id.removeprefix(LOCAL_SLOPE_PREFIX)} pM"
    return replace(
        SLOPE,
        id=id,
        label=f"Local slope at {level}",
        meaning=f"How far the spikes' mean log2 expression rises from the level below to {level}.",
        ideal=None,
        kinds=SPIKE_IN,
        section=_CONCENTRATION_TITLE,
        citation="irizarry2006",
    )
