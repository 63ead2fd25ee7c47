"""The gate's baseline, and its TOML file with one score on each line."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
lazy import tomlkit

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.results import BenchmarkResult, DatasetResult
from affybench.results.overall_score import compute_weight_fractions

BASELINE_FORMAT = 3
ALL_METRICS = ("*",)

_SIGNIFICANT_DIGITS = 12
DEFAULT_PREAMBLE = f"""\
# An affybench baseline. An update rewrites the gated, versions, identity, weights and scores
# tables, and keeps the rest.
format = {BASELINE_FORMAT}

[tolerances]
# By metric, by pattern, or for every "score", "spread" or "count". For example:
# signal_slope = 0.01
# "fc2_*" = "5%"
"""
_GENERATED_TABLE = re.compile(
    r"(?m)^\[(?:gated\]|versions\]|identity\.|weights\.|scores\.).*\n?(?:(?![ \t]*\[).*\n?)*"
)

BASELINE_NOT_FOUND = DiagnosticType(
    "baseline_not_found", Severity.ERROR, "{path} does not exist.", "Create it with {@update}."
)
INVALID_BASELINE = DiagnosticType(
    "baseline_invalid",
    Severity.ERROR,
    "{path} is not a baseline: {cause}.",
    "Correct it, or pass another file as {@baseline}.",
)
UNSUPPORTED_FORMAT = DiagnosticType(
    "baseline_format_unsupported",
    Severity.ERROR,
    "{path} is in format {format}, and this release reads formats 1 to {latest}.",
    "Upgrade affybench.",
)
INVALID_TOLERANCE = DiagnosticType(
    "tolerance_invalid",
    Severity.ERROR,
    '{source}: the tolerance of {key} is "{value}".',
    'Give an amount such as 0.01, or a percentage such as "2%".',
)


class BaselineHeader(Struct):
    """The key that every format shares, including those of later releases."""

    format: int


class StoredBaseline(Struct, kw_only=True, forbid_unknown_fields=True):
    """The schema of the file. Every field name is a stored key, and must not change.

    Format 2 added ``versions`` and ``weights``, and format 3 ``gated``. An absent key has the
    meaning that it had before it was added, so the defaults are the only migration.
    """

    format: int
    tolerances: dict[str, float | str] = {}
    """By metric id, pattern or unit."""
    gated: dict[str, list[str]] = {}
    """By data set, the ids or patterns of the gated metrics. Default: all."""
    versions: dict[str, int] = {}
    """By metric id. Default: 1."""
    identity: dict[str, dict[str, str]] = {}
    """By data set."""
    weights: dict[str, dict[str, float]] = {}
    """By data set and metric id."""
    scores: dict[str, dict[str, dict[str, float]]] = {}
    """By data set, method and metric id."""


class ScoreKey(NamedTuple):
    dataset: str
    method: str
    metric: str


@dataclass(frozen=True)
class Tolerance:
    size: float
    is_relative: bool
    """Whether ``size`` is a fraction of the baseline's value, and not an absolute amount."""

    def __str__(self) -> str:
        return f"{100 * self.size:g}%" if self.is_relative else f"{self.size:g}"


@dataclass(frozen=True)
class BaselineDataset:
    identity: dict[str, str]
    weights: dict[str, float]
    """The fraction of the overall score that each component contributes. Empty if not recorded."""
    gated_metrics: Sequence[str]
    """The ids or patterns of the metrics that are checked by default."""


@dataclass(frozen=True)
class Baseline:
    path: Path
    tolerances: dict[str, Tolerance]
    metric_versions: dict[str, int]
    """The version of the definition that the scores follow, for every metric in ``scores``."""
    datasets: dict[str, BaselineDataset]
    scores: dict[ScoreKey, float]
    preamble: str
    """The part of the file that the user maintains, including its comments."""


def round_score(value: float) -> float:
    """Round ``value`` to the precision that a baseline stores."""
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def collect_scores(datasets: Iterable[DatasetResult]) -> dict[ScoreKey, float]:
    return {
        ScoreKey(dataset.name, method, id): value
        for dataset in datasets
        for method, assessment in dataset.get_assessments().items()
        for id, value in assessment.scores.items()
    }


def compute_stored_weights(results: BenchmarkResult, dataset: DatasetResult) -> dict[str, float]:
    fractions = compute_weight_fractions(results, dataset)
    return {id: round_score(fraction) for id, fraction in fractions.items()}


def match_metrics(patterns: Iterable[str], ids: Iterable[str]) -> set[str]:
    """Return the ``ids`` that match any of the glob ``patterns``."""
    candidates = set(ids)
    return {id for pattern in patterns for id in candidates if fnmatchcase(id, pattern)}


def parse_tolerances(table: Mapping[str, object], source: str | Path) -> dict[str, Tolerance]:
    """Parse amounts and percentages. ``source`` names the file or option, for errors."""
    tolerances = {}
    for key, value in table.items():
        text = str(value).strip()
        try:
            size = float(text.removesuffix("%"))
        except ValueError:
            size = math.nan
        if not size >= 0:
            raise InputError(INVALID_TOLERANCE(source=source, key=key, value=value))
        is_relative = text.endswith("%")
        tolerances[key] = Tolerance(size / 100 if is_relative else size, is_relative)
    return tolerances


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise InputError(BASELINE_NOT_FOUND(path=path))
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
        version = msgspec.convert(document, BaselineHeader).format
        stored = (
            msgspec.convert(document, StoredBaseline) if 1 <= version <= BASELINE_FORMAT else None
        )
    except ValueError as error:
        raise InputError(INVALID_BASELINE(path=path, cause=str(error))) from None
    if stored is None:
        raise InputError(UNSUPPORTED_FORMAT(path=path, format=version, latest=BASELINE_FORMAT))
    return _decode_baseline(stored, path, _GENERATED_TABLE.sub("", text))


def format_baseline(baseline: Baseline) -> str:
    """Return the TOML text. It is sorted, so the order of a run's options causes no diff."""
    stored = _encode_baseline(baseline)
    preamble = tomlkit.parse(baseline.preamble)
    preamble["format"] = stored.format
    blocks = [
        preamble.as_string().rstrip(),
        _format_table(["gated"], stored.gated),
        _format_table(["versions"], stored.versions),
    ]
    for name in sorted(stored.scores):
        scores = {
            (method, id): value
            for method, by_metric in stored.scores[name].items()
            for id, value in by_metric.items()
        }
        blocks += [
            _format_table(["identity", name], stored.identity[name]),
            _format_table(["weights", name], stored.weights[name]),
            _format_table(["scores", name], scores),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_table(heading: list[str], entries: Mapping[Any, Any]) -> str:
    """Format a table whose keys are strings or, for dotted keys, tuples. It is omitted if empty."""
    # Line by line, since tomlkit takes seconds for a document with thousands of dotted keys.
    lines = [
        f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"
        for key, value in sorted(entries.items())
    ]
    return "\n".join([f"[{tomlkit.key(heading).as_string()}]", *lines]) if lines else ""


def _decode_baseline(stored: StoredBaseline, path: Path, preamble: str) -> Baseline:
    scores = {
        ScoreKey(dataset, method, id): value
        for dataset, by_method in stored.scores.items()
        for method, by_metric in by_method.items()
        for id, value in by_metric.items()
    }
    datasets = {
        name: BaselineDataset(
            identity=stored.identity.get(name, {}),
            weights=stored.weights.get(name, {}),
            gated_metrics=tuple(stored.gated.get(name, ALL_METRICS)),
        )
        for name in dict.fromkeys(key.dataset for key in scores)
    }
    return Baseline(
        path=path,
        tolerances=parse_tolerances(stored.tolerances, path),
        metric_versions={key.metric: stored.versions.get(key.metric, 1) for key in scores},
        datasets=datasets,
        scores=scores,
        preamble=preamble,
    )


def _encode_baseline(baseline: Baseline) -> StoredBaseline:
    """Encode all but the tolerances, which are written as part of the preamble."""
    scores: dict[str, dict[str, dict[str, float]]] = {}
    for key, value in baseline.scores.items():
        scores.setdefault(key.dataset, {}).setdefault(key.method, {})[key.metric] = value
    datasets = baseline.datasets.items()
    return StoredBaseline(
        format=BASELINE_FORMAT,
        gated={name: list(dataset.gated_metrics) for name, dataset in datasets},
        versions={id: version for id, version in baseline.metric_versions.items() if version != 1},
        identity={name: dataset.identity for name, dataset in datasets},
        weights={name: dataset.weights for name, dataset in datasets},
        scores=scores,
    )
