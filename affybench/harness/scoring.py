"""The scoring loop: load or compute each method's output, and score it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from affybench.harness.cache_keys import compute_cache_key
from affybench.harness.protocols import AnyTask, Method, MethodRunner
from affybench.model.errors import Unsupported
from affybench.model.results import Failure, MethodOutput, MethodResult
from affybench.runtime.cache import get_or_compute, load_cache_entry, save_cache_entry
from affybench.runtime.parallel import get_job_count, map_ordered

_OUTPUTS_PER_JOB = 4


@dataclass(frozen=True)
class ScoredMethod:
    """One method's entry, with the details that are reported and not stored."""

    name: str
    entry: MethodResult
    is_output_cached: bool = False
    traceback: str = ""
    """The traceback of a failure in a user's code."""


def load_or_compute_outputs[M: Method, Output](
    runner: MethodRunner[M, Output], methods: Sequence[M], *, cache_outputs: bool = True
) -> Iterator[MethodOutput[Output]]:
    """Yield each method's output. With ``cache_outputs``, those that are computed are saved."""
    uncached: dict[str, M] = {}
    for method in methods:
        key = runner.get_cache_key(method)
        cached = load_cache_entry("outputs", compute_cache_key(key)) if key else None
        if cached is None:
            uncached[method.name] = method
        else:
            yield replace(cached, name=method.name, is_cached=True)
    for output in runner.compute_outputs(list(uncached.values())) if uncached else ():
        is_computed = output.seconds is not None and not isinstance(output.result, Exception)
        # The key is computed again, because a user's file may have been edited during the run.
        if cache_outputs and is_computed and (key := runner.get_cache_key(uncached[output.name])):
            save_cache_entry("outputs", compute_cache_key(key), output)
        yield output


def score_methods(
    task: AnyTask, methods: Sequence[Method], *, cache_outputs: bool
) -> Iterator[ScoredMethod]:
    """Yield the entry of each of ``methods``, in the order in which their outputs are ready."""
    methods_by_name = {method.name: method for method in methods}
    runner, scorer = task.runner, task.scorer

    def score_output(output: MethodOutput[Any]) -> ScoredMethod:
        result = output.result
        if isinstance(result, Failure):
            return record_failure(output.name, result)
        try:
            if runner.get_cache_key(methods_by_name[output.name]):
                assessment = scorer.score_output(result)
            else:
                # A method that runs every time is not scored again if its output is unchanged.
                key = compute_cache_key(scorer, result)
                assessment = get_or_compute("scores", key, lambda: scorer.score_output(result))
        except Unsupported as error:
            return record_failure(output.name, error)
        entry = MethodResult("scored", assessment, seconds=output.seconds, fitted=output.fitted)
        return ScoredMethod(output.name, entry, output.is_cached)

    # Outputs are scored in batches, which uses every core and adds to no method's measured time.
    outputs = load_or_compute_outputs(runner, methods, cache_outputs=cache_outputs)
    while batch := list(islice(outputs, _OUTPUTS_PER_JOB * get_job_count())):
        yield from map_ordered(score_output, batch)


def record_failure(name: str, error: Failure) -> ScoredMethod:
    """Create the entry of a method that was skipped or failed with ``error``."""
    details = dict(error.diagnostic.details)
    traceback = str(details.pop("traceback", None) or "")
    reason = replace(error.diagnostic, details=frozendict(details))
    entry = MethodResult("skipped" if isinstance(error, Unsupported) else "failed", reason=reason)
    return ScoredMethod(name, entry, traceback=traceback)
