"""The schema of ``manifest.json``, and its field-by-field conversion to and from ``model``.

Every field name of a struct is a stored key, and must not change. Outside ``StoredMessage``, a
field has a default only if a released format lacks it. ``migration`` upgrades older formats.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, cast

import numpy as np
from msgspec import UNSET, Struct, UnsetType
from numpy.typing import NDArray

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_diagnostic
from affybench.model.results import (
    Assessment,
    BenchmarkResult,
    Curves,
    DatasetResult,
    MethodInfo,
    MethodResult,
    Metric,
    Provenance,
)
from affybench.runtime.cache import hash_values

MANIFEST_KIND = "affybench results"
MANIFEST_FORMAT = 3
DATA_DIRECTORY = "data"
_DATASET_PREFIX = "dataset"

type NamedArrays = dict[str, NDArray[Any]]
"""The content of one data file."""


class StoredMessage(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A note, or the reason for a skip, a failure, an omitted metric or an exclusion."""

    code: str
    severity: Literal["info", "warning", "error"]
    details: dict[str, Any] = {}
    template: str
    hint: str = ""
    caveat: str = ""


class ManifestHeader(Struct):
    """The keys that every format shares, including those of later releases."""

    kind: str
    format: int
    files: dict[str, str] = {}


class StoredMethod(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["recipe", "function", "command", "matrix", "control"]
    description: str
    steps: list[dict[str, Any]]
    citations: list[str]
    built_in: bool = False
    tuned_on: list[str] = []


class StoredMetric(Struct, kw_only=True, forbid_unknown_fields=True):
    id: str
    label: str
    meaning: str
    ideal: float | None
    better: Literal["higher", "lower", "nearer"]
    unit: Literal["score", "spread", "count"]
    kinds: tuple[str, ...]
    section: str
    headline: tuple[str, ...]
    weight: float
    weighted_kinds: tuple[str, ...] = ()
    lowest: float | None = None
    highest: float | Literal["ideal"] | None = None
    interval: Literal["plain", "fit", "share", "error", "none"] = "plain"
    needs: tuple[str, ...] = ()
    citation: str = ""
    version: int = 1
    limit: float | None = None


class StoredAssessment(Struct, kw_only=True, forbid_unknown_fields=True):
    scores: dict[str, float]
    draws: list[str]
    """The metric id of each row of the array ``POSITION/draws``."""
    ideals: dict[str, float]
    curves: list[str]
    """The figure ids of the arrays ``POSITION/FIGURE/NAME``."""
    left_out: dict[str, StoredMessage]
    apart: list[StoredMessage]
    notes: list[StoredMessage]


class StoredEntry(Struct, kw_only=True, forbid_unknown_fields=True):
    method: str
    status: Literal["scored", "skipped", "failed"]
    assessment: StoredAssessment | None
    reason: StoredMessage | None
    seconds: float | None
    fitted: dict[str, int | float]


class StoredDataset(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str
    kind: str
    simulated: bool
    identity: dict[str, str]
    arrays: list[str]
    rows: int
    entries: list[StoredEntry]
    """The index of an entry is its ``POSITION`` in the keys of the data file."""
    published: dict[str, dict[str, int | float]]
    notes: list[StoredMessage]
    curves: list[str]
    """The figure ids of the arrays ``dataset/FIGURE/NAME``."""
    published_sources: dict[str, str] = {}
    excluded: list[str] = []
    layout: str = ""
    flagged: dict[str, list[StoredMessage]] = {}
    data: str
    """The path of the data file, relative to the results directory."""


class StoredManifest(Struct, kw_only=True, forbid_unknown_fields=True):
    kind: str
    format: int
    # The provenance, in which every key is optional.
    created: str | UnsetType = UNSET
    versions: dict[str, str] | UnsetType = UNSET
    seed: int | UnsetType = UNSET
    seconds: float | UnsetType = UNSET
    inputs: dict[str, str] | UnsetType = UNSET
    reused: dict[str, list[str]] | UnsetType = UNSET
    command: str | UnsetType = UNSET
    reference: str | None = None
    rank_by: str | None = None
    files: dict[str, str]
    """The digest of each file that the run wrote, by relative path."""
    methods: list[StoredMethod]
    metrics: list[StoredMetric]
    datasets: list[StoredDataset]


def encode_results(
    results: BenchmarkResult, text_digests: Mapping[str, str]
) -> tuple[StoredManifest, dict[str, NamedArrays]]:
    """Return the manifest of ``results``, and the content of each data file by relative path.

    ``text_digests`` maps the names of the other files in the directory to their digests.
    """
    digests = dict(text_digests)
    data_files = {}
    datasets = []
    for dataset in results.datasets:
        arrays = _collect_arrays(dataset)
        digest = hash_values(arrays)
        slug = re.sub(r"[^A-Za-z0-9]+", "-", dataset.name).strip("-")[:40] or "data"
        path = f"{DATA_DIRECTORY}/{slug}-{digest[:12]}.npz"
        digests[path], data_files[path] = digest, arrays
        datasets.append(_encode_dataset(dataset, path))
    provenance = results.provenance
    manifest = StoredManifest(
        kind=MANIFEST_KIND,
        format=MANIFEST_FORMAT,
        created=provenance.get("created", UNSET),
        versions=provenance.get("versions", UNSET),
        seed=provenance.get("seed", UNSET),
        seconds=provenance.get("seconds", UNSET),
        inputs=provenance.get("inputs", UNSET),
        reused=provenance.get("reused", UNSET),
        command=provenance.get("command", UNSET),
        reference=results.reference,
        rank_by=results.rank_by,
        files=digests,
        methods=[_encode_method(method) for method in results.methods.values()],
        metrics=[_encode_metric(metric) for metric in results.metrics.values()],
        datasets=datasets,
    )
    return manifest, data_files


def decode_results(
    manifest: StoredManifest, read_arrays: Callable[[str], NamedArrays]
) -> BenchmarkResult:
    """Invert ``encode_results``. ``read_arrays`` reads a data file, given its relative path."""
    provenance = {
        "created": manifest.created,
        "versions": manifest.versions,
        "seed": manifest.seed,
        "seconds": manifest.seconds,
        "inputs": manifest.inputs,
        "reused": manifest.reused,
        "command": manifest.command,
    }
    return BenchmarkResult(
        datasets=[_decode_dataset(each, read_arrays(each.data)) for each in manifest.datasets],
        methods={method.name: _decode_method(method) for method in manifest.methods},
        metrics={metric.id: _decode_metric(metric) for metric in manifest.metrics},
        provenance=cast(
            "Provenance", {key: value for key, value in provenance.items() if value is not UNSET}
        ),
        reference=manifest.reference,
        rank_by=manifest.rank_by,
    )


def _encode_method(method: MethodInfo) -> StoredMethod:
    return StoredMethod(
        name=method.name,
        kind=method.kind,
        description=method.description,
        steps=method.steps,
        citations=method.citations,
        built_in=method.built_in,
        tuned_on=method.tuned_on,
    )


def _decode_method(stored: StoredMethod) -> MethodInfo:
    return MethodInfo(
        name=stored.name,
        kind=stored.kind,
        description=stored.description,
        steps=stored.steps,
        citations=stored.citations,
        built_in=stored.built_in,
        tuned_on=stored.tuned_on,
    )


def _encode_metric(metric: Metric) -> StoredMetric:
    return StoredMetric(
        id=metric.id,
        label=metric.label,
        meaning=metric.meaning,
        ideal=metric.ideal,
        better=metric.better,
        unit=metric.unit,
        kinds=metric.kinds,
        section=metric.section,
        headline=metric.headline,
        weight=metric.weight,
        weighted_kinds=metric.weighted_kinds,
        lowest=metric.lowest,
        highest=metric.highest,
        interval=metric.interval,
        needs=metric.needs,
        citation=metric.citation,
        version=metric.version,
        limit=metric.limit,
    )


def _decode_metric(stored: StoredMetric) -> Metric:
    return Metric(
        id=stored.id,
        label=stored.label,
        meaning=stored.meaning,
        ideal=stored.ideal,
        better=stored.better,
        unit=stored.unit,
        kinds=stored.kinds,
        section=stored.section,
        headline=stored.headline,
        weight=stored.weight,
        weighted_kinds=stored.weighted_kinds,
        lowest=stored.lowest,
        highest=stored.highest,
        interval=stored.interval,
        needs=stored.needs,
        citation=stored.citation,
        version=stored.version,
        limit=stored.limit,
    )


def _encode_dataset(dataset: DatasetResult, data_path: str) -> StoredDataset:
    return StoredDataset(
        name=dataset.name,
        title=dataset.title,
        kind=dataset.kind,
        simulated=dataset.simulated,
        identity=dataset.identity,
        arrays=dataset.arrays,
        rows=dataset.row_count,
        entries=[_encode_entry(method, entry) for method, entry in dataset.entries.items()],
        published=dataset.published,
        notes=list(map(_encode_message, dataset.notes)),
        curves=list(dataset.curves),
        published_sources=dataset.published_sources,
        excluded=dataset.excluded,
        layout=dataset.layout,
        flagged={
            array: list(map(_encode_message, reasons)) for array, reasons in dataset.flagged.items()
        },
        data=data_path,
    )


def _decode_dataset(stored: StoredDataset, arrays: NamedArrays) -> DatasetResult:
    return DatasetResult(
        name=stored.name,
        title=stored.title,
        kind=stored.kind,
        simulated=stored.simulated,
        identity=stored.identity,
        arrays=stored.arrays,
        row_count=stored.rows,
        entries={
            entry.method: _decode_entry(entry, arrays, str(index))
            for index, entry in enumerate(stored.entries)
        },
        published=stored.published,
        notes=list(map(_decode_message, stored.notes)),
        curves=_extract_curves(arrays, _DATASET_PREFIX),
        published_sources=stored.published_sources,
        excluded=stored.excluded,
        layout=stored.layout,
        flagged={
            array: list(map(_decode_message, reasons)) for array, reasons in stored.flagged.items()
        },
    )


def _encode_entry(method: str, entry: MethodResult) -> StoredEntry:
    return StoredEntry(
        method=method,
        status=entry.status,
        assessment=_encode_assessment(entry.assessment) if entry.assessment else None,
        reason=_encode_message(entry.reason) if entry.reason else None,
        seconds=entry.seconds,
        fitted=entry.fitted,
    )


def _decode_entry(stored: StoredEntry, arrays: NamedArrays, prefix: str) -> MethodResult:
    assessment = stored.assessment
    return MethodResult(
        status=stored.status,
        assessment=_decode_assessment(assessment, arrays, prefix) if assessment else None,
        reason=_decode_message(stored.reason) if stored.reason else None,
        seconds=stored.seconds,
        fitted=stored.fitted,
    )


def _encode_assessment(assessment: Assessment) -> StoredAssessment:
    return StoredAssessment(
        scores=assessment.scores,
        draws=list(assessment.resamples),
        ideals=assessment.ideals,
        curves=list(assessment.curves),
        left_out={id: _encode_message(reason) for id, reason in assessment.omitted_metrics.items()},
        apart=list(map(_encode_message, assessment.exclusion_reasons)),
        notes=list(map(_encode_message, assessment.notes)),
    )


def _decode_assessment(stored: StoredAssessment, arrays: NamedArrays, prefix: str) -> Assessment:
    return Assessment(
        scores=stored.scores,
        resamples=dict(zip(stored.draws, arrays[f"{prefix}/draws"], strict=True)),
        ideals=stored.ideals,
        curves=_extract_curves(arrays, prefix),
        omitted_metrics={id: _decode_message(reason) for id, reason in stored.left_out.items()},
        exclusion_reasons=list(map(_decode_message, stored.apart)),
        notes=list(map(_decode_message, stored.notes)),
    )


def _encode_message(diagnostic: Diagnostic) -> StoredMessage:
    return StoredMessage(
        code=diagnostic.code,
        severity=diagnostic.severity.value,
        details=dict(diagnostic.details),
        template=diagnostic.template,
        hint=diagnostic.hint,
        caveat=diagnostic.caveat,
    )


def _decode_message(stored: StoredMessage) -> Diagnostic:
    diagnostic_type = DiagnosticType(
        stored.code, Severity(stored.severity), stored.template, stored.hint, stored.caveat
    )
    diagnostic = diagnostic_type(**stored.details)
    # A template that does not match its details must fail at load, not in a report.
    format_diagnostic(diagnostic)
    return diagnostic


def _collect_arrays(dataset: DatasetResult) -> NamedArrays:
    """Return the resamples and figure data of ``dataset``, by their keys in the data file."""
    arrays = _flatten_curves(dataset.curves, _DATASET_PREFIX)
    for index, entry in enumerate(dataset.entries.values()):
        if entry.assessment:
            arrays |= _flatten_curves(entry.assessment.curves, str(index))
            arrays[f"{index}/draws"] = np.array(list(entry.assessment.resamples.values()))
    return arrays


def _flatten_curves(curves: Curves, prefix: str) -> NamedArrays:
    return {
        f"{prefix}/{figure}/{name}": array
        for figure, curve in curves.items()
        for name, array in curve.items()
    }


def _extract_curves(arrays: NamedArrays, prefix: str) -> Curves:
    curves: Curves = {}
    for key, array in arrays.items():
        match key.split("/", 2):
            case [owner, figure, name] if owner == prefix:
                curves.setdefault(figure, {})[name] = array
    return curves
