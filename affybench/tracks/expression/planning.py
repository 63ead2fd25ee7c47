"""Plan the tasks of the expression track: pair each data set with its methods and matrices."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from affybench.data.dataset_registry import identify_datasets
from affybench.data.resolution import (
    get_source_stem,
    load_default_datasets,
    load_sheet_dataset,
    require_simulation,
    resolve_datasets,
)
from affybench.formats.tables.matrices import read_matrix
from affybench.formats.tables.reader import get_source_name
from affybench.formats.tables.sample_sheets import list_candidate_array_names
from affybench.harness.protocols import BenchmarkRequest
from affybench.model.dataset import Dataset
from affybench.model.diagnostics import format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import find_names, normalise_file_name
from affybench.options.data import DataOptions, validate_sources
from affybench.options.declaration import create_missing_option_error, reject_unused_options
from affybench.options.types import NamedItems
from affybench.plugins.anonymised_tables import anonymise_name, restore_array_names
from affybench.plugins.methods import PluginMethod
from affybench.tracks.expression.methods import (
    ComputedMethod,
    PrecomputedMatrix,
    load_methods,
    require_distinct_names,
)
from affybench.tracks.expression.task import ExpressionTask


def plan_tasks(request: BenchmarkRequest) -> list[ExpressionTask]:
    """Return a task for each data set, with the computed methods and its precomputed matrices."""
    trust_values = request.matrices.trust_values
    computed = [
        replace(method, trust_values=trust_values) if isinstance(method, PluginMethod) else method
        for method in load_methods("all" if request.methods is None else request.methods)
    ]
    _reject_unused_options(request, computed)
    data, has_matrices = request.data, bool(request.matrices.matrices)
    datasets = resolve_datasets(validate_sources(request.datasets), data, has_matrices=has_matrices)
    if not datasets and computed and data.design.design is not None:
        requirement = f"is required to compute measures for {format_option('design')}."
        raise create_missing_option_error("arrays", requirement)
    matrices = _read_matrices(request, datasets)
    if not datasets:
        datasets = _infer_datasets(matrices, data) if matrices else load_default_datasets(data)
    require_simulation(datasets, data.simulation.find_set_options("quick"))
    matrices_by_dataset = _assign_matrices(matrices, datasets)
    tasks = []
    for dataset in datasets:
        methods = [*computed, *matrices_by_dataset[dataset.name]]
        if not methods:
            raise InputError(f"none of the matrices has the arrays of {dataset.name}.")
        require_distinct_names(method.name for method in methods)
        tasks.append(
            ExpressionTask(
                methods, dataset=dataset, seed=data.simulation.seed, options=request.scoring
            )
        )
    return tasks


def _reject_unused_options(request: BenchmarkRequest, computed: Sequence[ComputedMethod]) -> None:
    if not request.matrices.matrices:
        if not computed:
            raise InputError("there is nothing to score. Pass a method or a matrix.")
        has_plugin = any(isinstance(method, PluginMethod) for method in computed)
        unused = request.matrices.find_set_options(
            "se", "scale", *["trust_values"] * (not has_plugin)
        )
        unused += request.scoring.find_set_options("common_rows")
        reject_unused_options(unused, f"without {format_option('matrices')}.")
    if not computed:
        unused = request.data.reading.find_set_options("sequences")
        unused += request.scoring.find_set_options("split_half")
        unused += request.execution.find_set_options("memory", "scratch", "scheduler")
        reject_unused_options(unused, "for finished matrices alone.")


def _read_matrices(
    request: BenchmarkRequest, datasets: Sequence[Dataset]
) -> list[PrecomputedMatrix]:
    """Read the matrices. ``se`` is matched by name or in order, ``scale`` by name or to all."""
    options, reading, sheet = request.matrices, request.data.reading, request.data.design.design
    names = [
        normalise_file_name(str(name or get_source_stem(source, "matrix")))
        for name, source in options.matrices
    ]
    array_names = [array for dataset in datasets for array in dataset.design.arrays]
    if names and not datasets and sheet is not None:
        array_names = list(list_candidate_array_names(sheet))
    named_errors, ordered_errors = _split_by_name("se", options.se, names)
    if ordered_errors and len(ordered_errors) != len(names):
        raise InputError(f"pass one {format_option('se')} for each matrix, in order or by name.")
    named_scales, shared_scales = _split_by_name("scale", options.scale, names)
    if len(set(shared_scales)) > 1:
        raise InputError(f"pass one {format_option('scale')} for all matrices, or each by name.")
    matrices = []
    for index, (name, (_, source)) in enumerate(zip(names, options.matrices, strict=True)):
        expression = read_matrix(
            source,
            name=name,
            scale=named_scales.get(name, shared_scales[0] if shared_scales else None),
            se=ordered_errors[index] if ordered_errors else named_errors.get(name),
            shared_scale=len(names) > 1 and name not in named_scales,
            scored_columns=[*array_names, *map(anonymise_name, array_names)] or None,
            exclude=[*reading.exclude, *map(anonymise_name, reading.exclude)],
            allow_identical=reading.allow_identical,
            trust_values=options.trust_values,
        )
        source_name = get_source_name(source) if isinstance(source, str | Path) else name
        matrices.append(PrecomputedMatrix(name, source_name, expression))
    return matrices


def _split_by_name(
    option: str, items: NamedItems, matrix_names: list[str]
) -> tuple[dict[str, Any], list[Any]]:
    """Return the values of ``option`` that name a matrix, and those that name none."""
    by_name: dict[str, Any] = {}
    for name, value in items:
        if name and by_name.setdefault(normalise_file_name(str(name)), value) is not value:
            raise InputError(f"{format_option(option)} is given twice for {name}. Remove one.")
    for name in by_name.keys() - matrix_names:
        raise create_unknown_name_error(f"matrix in {format_option(option)}", name, matrix_names)
    return by_name, [value for name, value in items if not name]


def _infer_datasets(matrices: list[PrecomputedMatrix], options: DataOptions) -> list[Dataset]:
    """Return the sheet's data set, or else the built-in ones that have the matrices' arrays."""
    if (sheet := options.design.design) is not None:
        array_names = list_candidate_array_names(sheet)
        tables = [restore_array_names(matrix.expression, array_names) for matrix in matrices]
        rows = dict.fromkeys(row for table in tables for row in table.probe_sets)
        columns = dict.fromkeys(column for table in tables for column in table.columns)
        return [load_sheet_dataset(options, list(rows), list(columns))]
    names = []
    for matrix in matrices:
        arrays = matrix.expression.columns
        candidates = identify_datasets(arrays) or identify_datasets(arrays, anonymise_name)
        if not candidates:
            raise InputError(
                f"{matrix.source}: no built-in data set has arrays such as "
                f"{format_name_list(arrays, 3)}. Pass a data set or {format_option('design')}."
            )
        names.append(candidates[0])
    return resolve_datasets(names, options, has_matrices=True)


def _assign_matrices(
    matrices: list[PrecomputedMatrix], datasets: list[Dataset]
) -> dict[str, list[PrecomputedMatrix]]:
    """Assign each matrix to every data set whose arrays it has, or else to the closest one."""
    assigned: dict[str, list[PrecomputedMatrix]] = {dataset.name: [] for dataset in datasets}
    for matrix in matrices:
        renamed, coverage = {}, {}
        for dataset in datasets:
            expected = dataset.design.arrays
            renamed[dataset.name] = expression = restore_array_names(matrix.expression, expected)
            matches = find_names(expected, expression.columns, matrix.source)
            coverage[dataset.name] = len(matches) / len(expected)
        complete = [name for name, fraction in coverage.items() if fraction == 1]
        # Scoring on the closest data set then reports which arrays are missing.
        for name in complete or [max(coverage, key=coverage.__getitem__)]:
            assigned[name].append(replace(matrix, expression=renamed[name]))
    return assigned
