"""Small synthetic results, for the tests of storage, ranking and rendering."""

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.results import (
    Assessment,
    BenchmarkResult,
    DatasetResult,
    MethodInfo,
    MethodResult,
    Metric,
)
from affybench.results.overall_score import add_overall_score

SPECIAL_CHARACTER_NAMES = ["<b>a_b & 50%</b>", "=1+1", "$x^$", "_a"]

KINDS = ("spike-in",)
METRICS = {
    id: Metric(id, label, f"Meaning of {id}.", ideal, better, unit, KINDS, section, KINDS, weight)
    for id, label, ideal, better, unit, section, weight in [
        ("detection", "Detection", 1.0, "higher", "score", "Components", 3.0),
        ("linearity", "Linearity", 1.0, "higher", "score", "Components", 1.0),
        ("signal_slope", "Signal slope", 1.0, "nearer", "score", "Accuracy", 0.0),
        ("auc_fp100", "AUC, FP ≤ 100", None, "higher", "score", "Accuracy", 0.0),
        ("sd_median", "Median SD", 0.0, "lower", "spread", "Precision", 0.0),
        ("afp", "False positives", 0.0, "lower", "count", "Precision", 0.0),
    ]
}
DEFAULT_SCORES = dict(zip(METRICS, [0.6, 0.8, 0.7, 0.5, 0.2, 20.0], strict=True))


def create_diagnostic(template, caveat="", hint="", **details):
    return DiagnosticType("example", Severity.INFO, template, hint, caveat)(**details)


def create_assessment(seed=0, *, common_sd=0.05, method_sd=0.005, exclusion_reasons=(), **scores):
    """The resamples have an error common to all methods, plus one specific to ``seed``."""
    scores = DEFAULT_SCORES | scores
    rng = np.random.default_rng(seed + 1)
    noise = common_sd * np.random.default_rng(0).normal(size=400) + method_sd * rng.normal(size=400)
    resamples = {id: value + noise for id, value in scores.items()} if common_sd else {}
    ideals = {id: 0.8 if metric.ideal is None else metric.ideal for id, metric in METRICS.items()}
    x = np.arange(101, dtype=np.float32)
    a, m = rng.uniform(4, 14, 300), rng.normal(0, scores["sd_median"], 300)
    curves = {
        "roc_all": {"x": x, "y": scores["auc_fp100"] * (1 - np.exp(-x / 9))},
        "ma": {
            "a": a,
            "m": m,
            "spike_a": a[:4],
            "spike_m": m[:4] + 1,
            "spike_nominal": np.array([1, 1, np.inf, -np.inf]),
        },
        "relative_expression": {"quantiles": np.sort(rng.normal(0, 0.1, (4, 5)), axis=1)},
    }
    return Assessment(
        scores,
        resamples,
        ideals,
        curves,
        exclusion_reasons=[create_diagnostic(text) for text in exclusion_reasons],
    )


def create_dataset_result(assessments, name="toy", simulated=True, kind="spike-in"):
    entries = {
        method: value
        if isinstance(value, MethodResult)
        else MethodResult("scored", value, seconds=1.5)
        for method, value in assessments.items()
    }
    identity = {"simulator": "1", "seed": "0"}
    arrays = ["a1", "a2", "b1", "b2"]
    return DatasetResult(name, "Toy square", kind, simulated, identity, arrays, 300, entries)


def create_benchmark_result(*datasets, controls=()):
    methods = {
        name: MethodInfo(name, "control" if name in controls else "recipe", f"About {name}.")
        for dataset in datasets
        for name in dataset.entries
    }
    provenance = {"seed": 0, "versions": {"affybench": "0.1.0"}, "inputs": {"a1.CEL": "0" * 64}}
    return add_overall_score(BenchmarkResult(list(datasets), methods, dict(METRICS), provenance))


def create_mixed_status_result():
    """Return ranked, tied, excluded, control, pooled, skipped and failed methods."""
    pooled = Assessment({"auc_fp100": 0.7}, ideals={"auc_fp100": 0.8})
    entries = {
        "poor": create_assessment(1, detection=0.4, signal_slope=0.9, sd_median=0.6, afp=3000.0),
        "good": create_assessment(2, detection=0.7),
        "twin": create_assessment(3, detection=0.699),
        "flat": create_assessment(
            4, detection=0.9, sd_median=0.01, exclusion_reasons=["flattens most genes"]
        ),
        "truth": create_assessment(5, detection=0.95, signal_slope=1.0),
        "pooled": pooled,
        "needy": MethodResult("skipped", reason=create_diagnostic("it needs probe sequences")),
        "broken": MethodResult("failed", reason=create_diagnostic("it ran out of time")),
    }
    return create_benchmark_result(create_dataset_result(entries), controls=["truth"])


def create_special_names_result():
    entries = {
        name: create_assessment(index, detection=0.5 + index / 10, sd_median=0.1 * (index + 1))
        for index, name in enumerate(SPECIAL_CHARACTER_NAMES)
    }
    return create_benchmark_result(create_dataset_result(entries))
