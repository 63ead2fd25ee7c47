"""The task of a track whose data are one small table, and whose methods are in a registry."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, Self, override

import numpy as np

from affybench.harness.protocols import BenchmarkRequest, BenchmarkTask
from affybench.metrics.resampling import DEFAULT_RESAMPLE_COUNT, ResamplingPlan
from affybench.model.arguments import pair_with_names
from affybench.model.errors import InputError, MethodFailed, Unsupported, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.results import Assessment, DatasetResult, MethodInfo, MethodOutput, Metric
from affybench.model.types import Floats
from affybench.options.declaration import reject_unused_options
from affybench.options.tables import TableReadOptions
from affybench.runtime.cache import hash_values


@dataclass(frozen=True)
class TableMethod:
    """A built-in method of a table track, or a user's object."""

    name: str
    description: str
    citations: tuple[str, ...] = ()
    target: Any = None
    """A user's object, or the name of the built-in method if that differs from ``name``."""
    is_control: bool = False
    """Whether it is a baseline that is excluded from the ranking."""

    @property
    def built_in_name(self) -> str | None:
        """The key in the track's ``METHODS``, or None for a user's object."""
        if self.target is None:
            return self.name
        return self.target if isinstance(self.target, str) else None

    def get_info(self) -> MethodInfo:
        name, citations = self.built_in_name, list(self.citations)
        steps = [{"stage": "method", "name": name}] if name else []
        kind: Any = "control" if self.is_control else "recipe" if name else "function"
        return MethodInfo(self.name, kind, self.description, steps, citations, built_in=bool(name))


def get_table_method(name: object, methods: Mapping[str, TableMethod]) -> TableMethod:
    """Return the method called ``name``, ignoring case, or raise ``InputError``."""
    if str(name).casefold() not in methods:
        raise create_unknown_name_error("method", str(name), methods)
    return methods[str(name).casefold()]


@dataclass(frozen=True, eq=False)
class TableSource:
    """The ``DataSource`` of a table, whose description does not depend on the scores."""

    result: DatasetResult
    data_key: str

    @property
    def label(self) -> str:
        return self.result.name + " (simulated)" * self.result.simulated

    @property
    def is_generated(self) -> bool:
        return self.result.simulated

    def get_input_hashes(self) -> dict[str, str]:
        return {self.result.name: self.data_key}

    def describe_dataset(self, assessments: Iterable[Assessment]) -> DatasetResult:
        return self.result


@dataclass(frozen=True, eq=False)
class TableRunner[Output]:
    """Runs the methods one at a time, since they share no work."""

    run_method: Callable[[TableMethod], Output]
    data_key: str

    def get_cache_key(self, method: TableMethod) -> str | None:
        return method.built_in_name and hash_values(method.built_in_name, self.data_key)

    def compute_outputs(self, methods: Sequence[TableMethod]) -> Iterator[MethodOutput[Output]]:
        for method in methods:
            start_time = perf_counter()
            try:
                result = self.run_method(method)
            except (Unsupported, MethodFailed) as error:
                yield MethodOutput(method.name, error)
            else:
                yield MethodOutput(method.name, result, perf_counter() - start_time)

    def group_portable_methods(self, methods: Sequence[TableMethod]) -> list[list[TableMethod]]:
        return [[method] for method in methods if method.built_in_name]


@dataclass(frozen=True, eq=False)
class TableTask[Output](BenchmarkTask[TableMethod, Output]):
    """A task whose data are read from one file, or are simulated."""

    _: KW_ONLY
    name: str
    path: Path | None
    """None for the simulated data set."""
    seed: int
    quick: bool
    read_options: TableReadOptions = TableReadOptions()
    """For a track that reads a matrix."""

    SIMULATED: ClassVar[str]
    METHODS: ClassVar[dict[str, TableMethod]]
    METRICS: ClassVar[dict[str, Metric]]

    @classmethod
    def plan_tasks(cls, request: BenchmarkRequest) -> list[Self]:
        """Return a task for each data set of ``request``."""
        scales, simulation = request.matrices.scale, request.data.simulation
        if len(scales) > 1 or any(name for name, _ in scales):
            raise InputError(f"this track takes one {format_option('scale')}, without a name.")
        read_options = TableReadOptions(
            scale=scales[0][1] if scales else None,
            exclude=request.data.reading.exclude,
            allow_identical=request.data.reading.allow_identical,
            trust_values=request.matrices.trust_values,
        )
        methods = cls._load_methods(request.methods)
        tasks: dict[str, Self] = {}
        for name, source in pair_with_names(request.datasets) or [(None, cls.SIMULATED)]:
            path = None if str(source) == cls.SIMULATED else Path(source).expanduser().absolute()
            if not path:
                unused = read_options.find_set_options("exclude", "allow_identical", "trust_values")
                reject_unused_options(unused, f"for {source}, which is simulated.")
            elif not path.exists():
                raise InputError(f'{source}: no such file. Pass a file, or "{cls.SIMULATED}".')
            name = name or Path(str(source).removesuffix(".gz")).stem
            if name in tasks:
                raise InputError(f"two data sets are named {name}. Pass each as NAME=FILE.")
            tasks[name] = cls(
                methods,
                name=name,
                path=path,
                seed=simulation.seed,
                quick=simulation.quick,
                read_options=read_options,
            )
        paths = [task.path for task in tasks.values()]
        if all(paths):
            reject_unused_options(
                simulation.find_set_options("quick"), "for data that are not simulated."
            )
        if not any(paths):
            reject_unused_options(request.matrices.find_set_options("scale"), "for simulated data.")
        return list(tasks.values())

    @classmethod
    def _load_methods(cls, specs: Any) -> list[TableMethod]:
        methods: dict[str, TableMethod] = {}
        for name, spec in pair_with_names(specs) or [(None, "all")]:
            for method in cls.METHODS.values() if spec == "all" else [cls.load_method(spec)]:
                target = method.built_in_name or method.target
                renamed = replace(method, name=name, target=target) if name else method
                if methods.setdefault(renamed.name, renamed) != renamed:
                    raise InputError(f"more than one method is named {renamed.name}. Name each.")
        return list(methods.values())

    @classmethod
    def load_method(cls, spec: object) -> TableMethod:
        """Return the method for ``spec``. A track may override this to accept users' objects."""
        return get_table_method(spec, cls.METHODS)

    @abstractmethod
    def describe_dataset(self) -> DatasetResult:
        """Return the result without entries. Its identity must be equal on every machine."""

    @abstractmethod
    def get_method_inputs(self) -> object:
        """Return the data on which a method's output depends, for the cache key."""

    @abstractmethod
    def run_method(self, method: TableMethod) -> Output:
        """Compute the output of ``method``, or raise ``Unsupported`` or ``MethodFailed``."""

    @cached_property
    @override
    def source(self) -> TableSource:
        return TableSource(self.describe_dataset(), self.runner.data_key)

    @cached_property
    @override
    def runner(self) -> TableRunner[Output]:
        data_key = hash_values(type(self).__name__, self.get_method_inputs(), self.seed)
        return TableRunner(self.run_method, data_key)

    @override
    def get_metrics(self, metric_ids: set[str]) -> list[Metric]:
        for metric_id in metric_ids - self.METRICS.keys():
            raise create_unknown_name_error("metric", metric_id, self.METRICS)
        return [metric for metric in self.METRICS.values() if metric.id in metric_ids]


class RowBootstrap:
    """Bootstrap resamples of a table's rows, which are the same for every method.

    Each statistic is returned as an array: its value on the data, and then on each resample.
    """

    def __init__(self, row_count: int, seed: int) -> None:
        row_names = [f"{row:09d}" for row in range(row_count)]
        self._plan = ResamplingPlan([], row_names, [], seed, DEFAULT_RESAMPLE_COUNT)

    def compute_sums(self, values: Floats) -> Floats:
        """Sum ``values``, which has one element per row."""
        batch_sums = self._plan.spike_batches.sum_columns(np.asarray(values, np.float64)[None])[0]
        return np.asarray(self._plan.batch_counts @ batch_sums)

    def compute_means(self, table: Floats) -> Floats:
        """Average the cells of ``table`` that are not NaN."""
        cells = table.reshape(len(table), -1)
        with np.errstate(invalid="ignore"):
            counts = np.count_nonzero(~np.isnan(cells), axis=1)
            return self.compute_sums(np.nansum(cells, axis=1)) / self.compute_sums(counts)


def create_assessment(values: Mapping[str, Floats], metrics: Mapping[str, Metric]) -> Assessment:
    """Create an assessment from ``values``: by metric id, the score and then its resamples."""
    return Assessment(
        scores={metric_id: float(series[0]) for metric_id, series in values.items()},
        resamples={metric_id: series[1:] for metric_id, series in values.items()},
        ideals={metric_id: metrics[metric_id].ideal or 0.0 for metric_id in values},
    )


def create_error_metric(
    metric_id: str, label: str, meaning: str, *, kind: str, section: str, citation: str = ""
) -> Metric:
    """Declare an error whose ideal is 0, and which the default table shows."""
    return Metric(
        metric_id,
        label,
        meaning,
        ideal=0.0,
        better="lower",
        unit="spread",
        kinds=(kind,),
        section=section,
        headline=(kind,),
        lowest=0.0,
        citation=citation,
    )


def create_gain_metric(
    metric_id: str, label: str, meaning: str, *, kind: str, section: str
) -> Metric:
    """Declare the fraction of an error that is removed, as a component of the overall score."""
    return Metric(
        metric_id,
        label,
        meaning,
        ideal=1.0,
        better="higher",
        unit="score",
        kinds=(kind,),
        section=section,
        weight=1.0,
        highest=1.0,
    )
