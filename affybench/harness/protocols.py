"""The interface between the harness and a track.

A track plans a ``BenchmarkTask`` for each data set of a ``BenchmarkRequest``. The task's
``MethodRunner`` computes an output for each method, its ``Scorer`` scores each output, and its
``DataSource`` describes the data in the results.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self

from affybench.model.results import Assessment, DatasetResult, MethodInfo, MethodOutput, Metric
from affybench.options.benchmark import ExecutionOptions, MatrixOptions, ScoringOptions
from affybench.options.data import DataOptions


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    """The arguments of ``affybench.run`` that a track reads."""

    datasets: Any
    """None, one or several data sets. The accepted types depend on the track."""
    methods: Any
    """One or several methods, or None for all."""
    data: DataOptions
    matrices: MatrixOptions
    scoring: ScoringOptions
    execution: ExecutionOptions

    def find_set_options(self) -> list[str]:
        """Return the track-specific options that differ from their defaults."""
        groups = (self.data.reading, self.data.design, self.matrices, self.scoring)
        names = [name for group in groups for name in group.find_set_options()]
        names += self.execution.find_set_options("memory", "scratch")
        return ["arrays"] * bool(self.data.arrays) + names


class Method(Protocol):
    """A method to benchmark. Its name is unique within a task."""

    @property
    def name(self) -> str: ...

    def get_info(self) -> MethodInfo: ...


class DataSource(Protocol):
    """The data set of a task."""

    @property
    def label(self) -> str:
        """The name in progress bars and messages."""

    @property
    def is_generated(self) -> bool:
        """Whether another process can recreate the data without reading a user's files."""

    def get_input_hashes(self) -> dict[str, str]:
        """Return the hash of each input by name, for the provenance."""

    def describe_dataset(self, assessments: Iterable[Assessment]) -> DatasetResult:
        """Return the result without entries. Called once, after scoring, so it may free data."""


class MethodRunner[M: Method, Output](Protocol):
    """Runs methods on a data set. It takes several at once, so that they can share work."""

    def get_cache_key(self, method: M) -> str | None:
        """Return a hash of all inputs of the output, or None if ``method`` must run every time."""

    def compute_outputs(self, methods: Sequence[M]) -> Iterator[MethodOutput[Output]]:
        """Yield each output or failure when it is ready, in any order. Only bad input raises."""

    def group_portable_methods(self, methods: Sequence[M]) -> list[list[M]]:
        """Return the methods that another process can run, in groups that share work."""


class Scorer[Output](Protocol):
    """A frozen dataclass that holds every input of the scores other than the output.

    Its cache key is the hash of all its fields, so no input can be omitted from the key.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def score_output(self, output: Output) -> Assessment:
        """Score ``output``, or raise ``Unsupported``. Called from several threads at once."""


@dataclass(frozen=True, eq=False)
class BenchmarkTask[M: Method, Output](ABC):
    """A description of one data set and the methods to score on it.

    The fields hold no data. A subclass creates the three components as cached properties, which
    may read or download data, and which a worker creates again.
    """

    methods: Sequence[M]

    @property
    @abstractmethod
    def source(self) -> DataSource: ...

    @property
    @abstractmethod
    def runner(self) -> MethodRunner[M, Output]: ...

    @property
    @abstractmethod
    def scorer(self) -> Scorer[Output]: ...

    @abstractmethod
    def get_metrics(self, metric_ids: set[str]) -> list[Metric]:
        """Return these metrics in display order. An unknown id raises ``InputError``."""

    def select_methods(self, methods: Sequence[M]) -> Self:
        """Return a task that has only ``methods``, and gives them the same scores."""
        return replace(self, methods=methods)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in fields(self)}


type AnyTask = BenchmarkTask[Any, Any]
