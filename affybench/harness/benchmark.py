"""Score every method of every task, computing only what the cache lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from time import perf_counter

from affybench.harness.cache_keys import (
    check_worker_matches,
    compute_cache_key,
    get_environment,
    get_versions,
)
from affybench.harness.protocols import AnyTask, Method
from affybench.harness.scoring import ScoredMethod, record_failure, score_methods
from affybench.model.diagnostics import (
    DiagnosticType,
    Severity,
    format_name_list,
    prefix_diagnostic,
)
from affybench.model.results import BenchmarkResult, DatasetResult, MethodResult
from affybench.results.overall_score import add_overall_score
from affybench.runtime.cache import load_cache_entry, save_cache_entry
from affybench.runtime.cluster import WorkerKilledError, connect_to_cluster
from affybench.runtime.config import Advance, ExecutionConfig, config_context, track_progress
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.memory import get_available_memory
from affybench.runtime.process_pool import map_in_processes

# With less memory, a further process gains nothing, because its arrays go to scratch files.
_MIN_PROCESS_BYTES = 2_000_000_000

METHOD_TRACEBACK = DiagnosticType(
    "method_traceback", Severity.WARNING, "{method} failed on {dataset}:\n{frames}"
)
RESULTS_REUSED = DiagnosticType(
    "results_reused",
    Severity.INFO,
    "Reused from the cache: {results}.",
    "{use_cache:@cache} computes them again.",
)


@dataclass(frozen=True)
class TaskResult:
    """A task's part of the results."""

    dataset: DatasetResult
    input_hashes: dict[str, str]
    reused_methods: list[str]


class TaskState:
    """The entries of one task so far, starting with those in the cache. It is picklable."""

    def __init__(self, task: AnyTask, cache_outputs: bool, emitted_tracebacks: set[str]) -> None:
        self.task = task
        self._cache_outputs = cache_outputs
        self._emitted_tracebacks = emitted_tracebacks
        self._methods = {method.name: method for method in task.methods}
        self._scorer_key = compute_cache_key(task.scorer)
        self._entries: dict[str, MethodResult] = {}
        for name in self._methods:
            if (key := self._get_score_key(name)) and (entry := load_cache_entry("scores", key)):
                self._entries[name] = entry
        self._reused_names = set(self._entries)

    @property
    def unscored_methods(self) -> list[Method]:
        return [method for name, method in self._methods.items() if name not in self._entries]

    def add_entry(self, scored: ScoredMethod) -> None:
        """Record and cache an entry. Each distinct traceback is emitted once per benchmark."""
        name, traceback = scored.name, scored.traceback
        self._entries[name] = scored.entry
        if scored.is_output_cached:
            self._reused_names.add(name)
        if traceback and traceback not in self._emitted_tracebacks:
            self._emitted_tracebacks.add(traceback)
            emit_diagnostic(
                METHOD_TRACEBACK(method=name, dataset=self.task.source.label, frames=traceback)
            )
        if scored.entry.status == "scored" and (key := self._get_score_key(name)):
            save_cache_entry("scores", key, scored.entry)

    def complete_task(self, advance: Advance) -> TaskResult:
        """Score the remaining methods, calling ``advance(1)`` after each."""
        methods, source = self.unscored_methods, self.task.source
        for scored in score_methods(self.task, methods, cache_outputs=self._cache_outputs):
            self.add_entry(scored)
            advance(1)
        entries = {name: self._entries[name] for name in self._methods}
        assessments = [entry.assessment for entry in entries.values() if entry.assessment]
        return TaskResult(
            replace(source.describe_dataset(assessments), entries=entries),
            source.get_input_hashes(),
            [name for name in entries if name in self._reused_names],
        )

    def _get_score_key(self, name: str) -> str | None:
        output_key = self.task.runner.get_cache_key(self._methods[name])
        return output_key and compute_cache_key(output_key, self._scorer_key)


def run_benchmark(
    tasks: Sequence[AnyTask], config: ExecutionConfig, *, seed: int, cache_outputs: bool = True
) -> BenchmarkResult:
    """Score every task. No setting of ``config`` changes a score.

    ``seed`` is recorded in the provenance. Outputs are large, so a sweep of hundreds of methods
    passes ``cache_outputs=False`` and caches only their scores.
    """
    start_time = perf_counter()
    with config_context(config):
        emitted_tracebacks: set[str] = set()
        states = [TaskState(task, cache_outputs, emitted_tracebacks) for task in tasks]
        if config.scheduler:
            _score_on_cluster(states, config)
        completed = _complete_in_processes(states, config)
        for state in states:
            if state not in completed:
                with track_progress(
                    state.task.source.label, len(state.unscored_methods)
                ) as advance:
                    completed[state] = state.complete_task(advance)
            _emit_data_loss_warnings(completed[state].dataset)
    results = BenchmarkResult([], {}, {})
    input_hashes: dict[str, str] = {}
    reused: dict[str, list[str]] = {}
    for state in states:
        result = completed[state]
        results.datasets.append(result.dataset)
        results.methods |= {method.name: method.get_info() for method in state.task.methods}
        metrics = state.task.get_metrics(_get_metric_ids(result.dataset))
        results.metrics |= {metric.id: metric for metric in metrics}
        input_hashes |= result.input_hashes
        if result.reused_methods:
            reused[result.dataset.name] = result.reused_methods
    results.provenance = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": get_versions(),
        "seed": seed,
        "seconds": round(perf_counter() - start_time, 2),
        "inputs": input_hashes,
        "reused": reused,
    }
    _emit_reuse_notice(reused)
    return add_overall_score(results)


def can_run_in_subprocess(task: AnyTask) -> bool:
    """Return True if a worker can rebuild ``task`` without a user's files or code."""
    portable_count = sum(map(len, task.runner.group_portable_methods(task.methods)))
    return task.source.is_generated and portable_count == len(task.methods)


def _complete_in_processes(
    states: list[TaskState], config: ExecutionConfig
) -> dict[TaskState, TaskResult]:
    """Complete the portable tasks in a process each, since scoring mostly holds the GIL."""
    portable = [
        state for state in states if state.unscored_methods and can_run_in_subprocess(state.task)
    ]
    available_bytes = get_available_memory()
    memory_bytes = min(config.memory_limit or available_bytes, available_bytes)
    process_count = min(len(portable), config.job_count, memory_bytes // _MIN_PROCESS_BYTES)
    if process_count < 2:
        return {}
    config = replace(config, memory_limit=memory_bytes // process_count)
    method_count = sum(len(state.unscored_methods) for state in portable)
    with track_progress(f"{len(portable)} simulated data sets", method_count) as advance:
        results = map_in_processes(
            TaskState.complete_task,
            portable,
            config,
            advance,
            process_count=process_count,
            preload_modules={__name__, *(type(state.task).__module__ for state in portable)},
        )
    return dict(zip(portable, results, strict=True))


def _score_on_cluster(states: list[TaskState], config: ExecutionConfig) -> None:
    """Score the portable methods, with one Dask task for each group that shares work."""
    with connect_to_cluster(config) as cluster:
        pending = {}
        for state in states:
            task = state.task
            for group in task.runner.group_portable_methods(state.unscored_methods):
                expected = _describe_inputs(task, group)
                future = cluster.submit(_score_on_worker, task.select_methods(group), expected)
                pending[future] = state, group
        if pending:
            cluster.wait_for_worker()
        with track_progress("On the cluster", len(pending)) as advance:
            while pending:
                for future in cluster.wait_for_any(pending):
                    state, group = pending.pop(future)
                    try:
                        scored_methods = cluster.get_result(future)
                    except WorkerKilledError as error:
                        scored_methods = [record_failure(method.name, error) for method in group]
                    for scored in scored_methods:
                        state.add_entry(scored)
                    advance(1)


def _describe_inputs(task: AnyTask, methods: Sequence[Method]) -> dict[str, object]:
    return get_environment() | {"data": [task.runner.get_cache_key(method) for method in methods]}


def _score_on_worker(task: AnyTask, expected: dict[str, object]) -> list[ScoredMethod]:
    check_worker_matches(_describe_inputs(task, task.methods), expected)
    return list(score_methods(task, task.methods, cache_outputs=False))


def _get_metric_ids(dataset: DatasetResult) -> set[str]:
    return {
        metric_id
        for assessment in dataset.get_assessments().values()
        for metric_id in (*assessment.scores, *assessment.omitted_metrics)
    }


def _emit_data_loss_warnings(dataset: DatasetResult) -> None:
    """Notes are stored with the results, and those about dropped data are also warnings."""
    for note in dataset.notes:
        if note.severity is Severity.WARNING:
            emit_diagnostic(prefix_diagnostic(note, "{dataset}: ", dataset=dataset.name))


def _emit_reuse_notice(reused: dict[str, list[str]]) -> None:
    datasets_by_methods: dict[tuple[str, ...], list[str]] = {}
    for dataset, methods in reused.items():
        datasets_by_methods.setdefault(tuple(methods), []).append(dataset)
    clauses = [
        f"{format_name_list(methods, 30)} on {format_name_list(datasets)}"
        for methods, datasets in datasets_by_methods.items()
    ]
    if clauses:
        emit_diagnostic(RESULTS_REUSED(results="; ".join(clauses), use_cache=False))
