"""Load the results that a verb is given, and resolve the names that select from them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from affybench.api.score_frame import get_frame_results
from affybench.model.arguments import to_list
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, validate_names
from affybench.model.results import BenchmarkResult, DatasetResult
from affybench.options.results import RankingOptions
from affybench.options.types import DisplayNames, ResultSource, ResultSources
from affybench.results.manifest import DATA_DIRECTORY
from affybench.results.merging import merge_results
from affybench.results.overall_score import add_overall_score
from affybench.results.storage import MANIFEST_FILE_NAME, SCORES_FILE_NAME, read_results_directories
from affybench.runtime.paths import to_absolute_path
lazy from affybench.data.dataset_registry import list_dataset_names, load_dataset
lazy from affybench.metrics.registry import METRICS, get_metric

INVALID_SOURCE = DiagnosticType(
    "invalid_results_source",
    Severity.ERROR,
    "results cannot be read from a value of type {type}.",
    "Pass results directories, or DataFrames from run() or score().",
)
INVALID_DISPLAY_NAME = DiagnosticType(
    "invalid_display_name", Severity.ERROR, '{@names} takes OLD=NEW, not "{text}".'
)


def flatten_sources(arguments: Iterable[ResultSources]) -> list[ResultSource]:
    """Return the sources in ``arguments``, each of which is one source or an iterable of them."""
    sources = [source for argument in arguments for source in to_list(argument)]
    for source in sources:
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise InputError(INVALID_SOURCE(type=type(source).__name__))
    return sources


def list_stored_files(sources: Iterable[ResultSource]) -> list[Path]:
    """Return the files that hold the results of ``sources``, which no output may replace."""
    directories = [to_absolute_path(each) for each in sources if not isinstance(each, pd.DataFrame)]
    patterns = (MANIFEST_FILE_NAME, SCORES_FILE_NAME, f"{DATA_DIRECTORY}/*")
    return [file for each in directories for pattern in patterns for file in each.glob(pattern)]


def load_results(
    sources: Iterable[ResultSources], options: RankingOptions = RankingOptions()
) -> BenchmarkResult:
    """Load and merge ``sources``, and recompute the overall score with one set of weights.

    Those ``options`` that are set replace the stored values. An empty ``reference`` or ``rank_by``
    clears the stored one.
    """
    runs = []
    for number, source in enumerate(flatten_sources(sources), 1):
        if isinstance(source, pd.DataFrame):
            name, run = f"run {number}", get_frame_results(source)
        else:
            name, run = str(source), read_results_directories(Path(source).expanduser())
        # A stored value that is replaced must not be reported as a conflict between runs.
        reference = run.reference if options.reference is None else None
        rank_by = run.rank_by if options.rank_by is None else None
        runs.append((name, replace(run, reference=reference, rank_by=rank_by)))
    return apply_ranking_options(merge_results(runs, reweighted=bool(options.weights)), options)


def apply_ranking_options(results: BenchmarkResult, options: RankingOptions) -> BenchmarkResult:
    """Return ``results`` with those ``options`` that are set, and the matching overall score."""
    return replace(
        add_overall_score(results, options.weights or None),
        reference=options.reference or results.reference,
        rank_by=options.rank_by or results.rank_by,
    )


def load_published_results() -> BenchmarkResult:
    """Return the built-in data sets that have published scores, with no method scored."""
    datasets = [
        DatasetResult(
            name=dataset.name,
            title=dataset.title,
            kind=dataset.design.kind,
            simulated=False,
            identity={},
            arrays=list(dataset.design.arrays),
            row_count=dataset.probe_sets or 0,
            entries={},
            published=dataset.published,
            published_sources=dataset.published_sources,
        )
        for dataset in map(load_dataset, list_dataset_names())
        if dataset.published
    ]
    ids = [id for dataset in datasets for scores in dataset.published.values() for id in scores]
    return BenchmarkResult(datasets, {}, {id: get_metric(id) for id in [*METRICS, *ids]})


def parse_display_names(names: DisplayNames, known_names: list[str]) -> dict[str, str]:
    """Return ``names`` as a mapping, each of whose keys must be one of ``known_names``."""
    if isinstance(names, Mapping):
        validate_names("name", names, known_names)
        return dict(names)
    display_names = {}
    for text in to_list(names):
        # Either side may contain "=".
        prefixes = [name for name in known_names if text.startswith(f"{name}=")]
        name = max(prefixes, key=len, default=text.partition("=")[0])
        validate_names("name", [name], known_names)
        display_names[name] = text[len(name) + 1 :]
        if not display_names[name]:
            raise InputError(INVALID_DISPLAY_NAME(text=text))
    return display_names
