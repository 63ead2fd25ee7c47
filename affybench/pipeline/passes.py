"""One pass over the intensities: by array, by block of cells, or by block of probe sets."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import MethodFailed, Unsupported
from affybench.model.types import Extras, Floats, Ints
from affybench.pipeline.recipes import ANY_MM
from affybench.pipeline.step_invocation import StepCall, resolve_axes
from affybench.runtime.config import iterate_with_progress
from affybench.runtime.diagnostics import add_context
from affybench.runtime.memory import Workspace
from affybench.runtime.parallel import split_range
from affybench.runtime.scratch import DiskTable, Table
from affybench.steps.contract import (
    Axes,
    Axis,
    CellBlock,
    Fit,
    Learned,
    Need,
    OneArray,
    ProbeSets,
    StepType,
    Study,
    Summary,
)
from affybench.steps.step_data import PLANES, Plane

# Returns the planes of the array at an index, which the caller may modify. A plane is written
# into the output buffer of its name, if there is one.
type ArrayLoader = Callable[[int, dict[Plane, Floats]], dict[Plane, Floats]]

WRONG_SUMMARY_SHAPE = DiagnosticType(
    "wrong_summary_shape",
    Severity.ERROR,
    "{step} must return {set_count} probe sets × {column_count} columns for this block, "
    "and returned the shape {shape}.",
)
INVALID_ROW_AXIS = DiagnosticType(
    "invalid_row_axis",
    Severity.ERROR,
    'the table "{name}" of a summary has the shape {shape}, and must have a row for each '
    "probe set or for each probe.",
)

_CELL_BLOCK_VALUES = 1 << 19
_WORKING_BYTES = 24 << 20


def get_plane_cells(chip: Chip, needs: Need) -> dict[Plane, Ints]:
    """Return the cell indices of each plane in ``needs``."""
    cells: dict[Plane, Ints] = {"pm": chip.pm}
    if needs & ANY_MM and chip.has_mm:
        cells["mm"] = chip.mm
    if Need.OTHER_CELLS in needs:
        cells["other"] = chip.other_cells()
    return cells


def select_planes(study: Study, needs: Need) -> Study:
    mm = study.mm if needs & ANY_MM else None
    return replace(study, mm=mm, other=study.other if Need.OTHER_CELLS in needs else None)


def allocate_study(
    chip: Chip, array_count: int, needs: Need, workspace: Workspace, dtype: type = np.float64
) -> Study:
    sizes = {plane: len(cells) for plane, cells in get_plane_cells(chip, needs).items()}
    tables = {
        plane: workspace.allocate_plane(array_count, size, dtype) for plane, size in sizes.items()
    }
    return Study(chip, tables["pm"], tables.get("mm"), tables.get("other"), workspace=workspace)


def create_cell_loader(read: Callable[[int], Floats], chip: Chip, needs: Need) -> ArrayLoader:
    plane_cells = get_plane_cells(chip, needs)

    def load_array(index: int, outputs: dict[Plane, Floats]) -> dict[Plane, Floats]:
        intensities = read(index).reshape(chip.cells)
        # "clip" stops NumPy from going through a copy.
        return {
            plane: intensities.take(cells, out=outputs.get(plane), mode="clip")
            for plane, cells in plane_cells.items()
        }

    return load_array


def create_study_loader(
    study: Study, array_order: Ints | None = None, probe_order: Ints | None = None
) -> ArrayLoader:
    """Load the arrays of ``study``, permuted by ``array_order`` and ``probe_order`` if given."""
    tables = study.tables()

    def load_array(index: int, outputs: dict[Plane, Floats]) -> dict[Plane, Floats]:
        rows = {}
        for plane, table in tables.items():
            row = table[index if array_order is None else int(array_order[index])]
            if probe_order is not None and plane != "other":
                row = row[probe_order]
            if plane in outputs:
                outputs[plane][:] = row
            rows[plane] = outputs[plane] if plane in outputs else _copy_if_view(row, table)
        return rows

    return load_array


def _copy_if_view(row: Floats, table: Table) -> Floats:
    return row if isinstance(table, DiskTable) else row.copy()


@dataclass(frozen=True)
class ArrayOperation:
    """A call that a pass makes on each array."""

    call: StepCall
    # What it and the steps after it need.
    needs: Need
    # For an ``apply``, what it applies.
    fit: Fit | None = None
    # For a ``first``, whether the vectors that it returns are summed.
    is_summed: bool = False
    by_rank: bool = False

    def __call__(self, array: OneArray, index: int) -> dict[str, Any]:
        if not self.needs & ANY_MM:
            array.mm = None
        if Need.OTHER_CELLS not in self.needs:
            array.other = None
        if self.fit is None:
            result = self.call(array)
        elif self.by_rank:
            for plane in PLANES:
                if (ranks := getattr(array, plane)) is not None:
                    self.call(CellBlock(plane, ranks[None]), self.fit.learned)
            result = None
        else:
            array_row = {name: rows[index] for name, rows in self.fit.per_array.items()}
            result = self.call(array, self.fit.learned | array_row)
        return {} if result is None else dict(self.call.check_result(result, dict))


@dataclass(frozen=True, eq=False)
class RankTable:
    """A plane that is stored as ranks, which become values as they are read."""

    stored: Table
    plane: Plane
    apply: StepCall
    learned: Learned

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __getitem__(self, key: Any) -> Floats:
        values: Floats = np.array(self.stored[key], np.float64, order="C")
        self.apply(CellBlock(self.plane, np.atleast_2d(values)), self.learned)
        return values

    def __setitem__(self, key: Any, values: Any) -> None:
        raise TypeError("values that come from ranks cannot be changed")


def run_array_pass(
    loader: ArrayLoader, operations: Sequence[ArrayOperation], target: Study, label: str | None
) -> tuple[Extras, Learned]:
    """Load, process and store each array. Return the extras, and the totals of a ``first``."""
    chip, tables, array_count = target.chip, target.tables(), len(target)
    in_memory = {
        plane: table
        for plane, table in tables.items()
        if isinstance(table, np.ndarray) and table.dtype == np.float64
    }
    # Freeing a block of this size raises glibc's mmap threshold, so that each array's working
    # memory is reused for the next and not returned to the system.
    np.empty(_WORKING_BYTES, np.uint8)

    def process_array(index: int) -> tuple[Extras, Learned]:
        outputs = {plane: table[index] for plane, table in in_memory.items()}
        array = OneArray(chip, **loader(index, outputs))
        extras: Extras = {}
        terms: Learned = {}
        for operation in operations:
            result = operation(array, index)
            if operation.is_summed:
                terms = result
            else:
                extras |= {name: np.asarray(value) for name, value in result.items()}
        for plane, table in tables.items():
            table[index] = getattr(array, plane)
        return extras, terms

    scalars: dict[str, list[Any]] = {}
    vectors: dict[str, Any] = {}
    totals: Learned = {}
    results = iterate_with_progress(
        target.workspace.map_ordered(process_array, range(array_count)), array_count, label
    )
    for index, (extras, terms) in enumerate(results):
        for name, value in extras.items():
            if value.ndim != 1:
                scalars.setdefault(name, []).append(value)
                continue
            if name not in vectors:
                vectors[name] = target.workspace.allocate_table(
                    (array_count, len(value)), value.dtype
                )
            vectors[name][index] = value
        for name, term in terms.items():
            if name in totals:
                totals[name] += term
            else:
                totals[name] = np.array(term, dtype=np.float64)
    stacked = {name: np.stack(values, axis=-1) for name, values in scalars.items()}
    return stacked | {name: table.T for name, table in vectors.items()}, totals


def run_cell_pass(call: StepCall, fit: Fit, source: Study, target: Study) -> None:
    """Apply a fit whose result for one array depends on the same cells of the others."""
    learned = fit.learned | fit.per_array
    for plane, table in target.tables().items():

        def correct_block(values: Floats, plane: Plane = plane) -> Floats:
            block = CellBlock(plane, values.copy())
            call(block, learned)
            return block.values

        spans = split_range(
            table.shape[1], int(np.clip(_CELL_BLOCK_VALUES // len(source), 512, 16_384))
        )
        for span, values in zip(spans, source.by_cells(correct_block, spans, plane), strict=True):
            table[:, span] = values


def run_summary_pass(
    call: StepCall,
    study: Study,
    column_count: int,
    chip_wide: Learned,
    frozen: Learned | None,
    step_type: StepType,
) -> Summary:
    """Summarise every block, from the tables ``frozen`` if given, and join the results."""
    lengths = {Axis.PROBE_SET: len(study.chip.probe_sets), Axis.PROBE: study.pm.shape[1]}

    def summarise_block(block: ProbeSets) -> Summary:
        block = replace(block, chip_wide=chip_wide)
        if frozen is None:
            result = call(block)
        else:
            spans = {Axis.PROBE_SET: block.sets, Axis.PROBE: block.probes}
            rows = {
                name: table[spans[_get_row_axis(name, table, step_type.learned_axes, lengths)]]
                for name, table in frozen.items()
            }
            result = call(block, rows)
        summary = call.check_result(result, Summary)
        for table in (summary.values, summary.se):
            if table is not None and np.shape(table) != (len(block), column_count):
                expected = {"set_count": len(block), "column_count": column_count}
                raise MethodFailed(
                    WRONG_SUMMARY_SHAPE(step=call.label, shape=np.shape(table), **expected)
                )
        return summary

    values, se = _RowBuffer(study.workspace, np.float64), _RowBuffer(study.workspace, np.float64)
    extras = defaultdict[str, _RowBuffer](lambda: _RowBuffer(study.workspace, None))
    learned = defaultdict[str, list[NDArray[Any]]](list)
    offsets, first_set = study.chip.offsets, 0
    try:
        for summary in study.by_probe_sets(summarise_block, call.label):
            set_count = len(summary.values)
            probe_count = int(offsets[first_set + set_count] - offsets[first_set])
            block_lengths = {Axis.PROBE_SET: set_count, Axis.PROBE: probe_count}
            first_set += set_count
            values.append(summary.values, lengths[Axis.PROBE_SET])
            if summary.se is not None:
                se.append(summary.se, lengths[Axis.PROBE_SET])
            for name, part in summary.extras.items():
                row_axis = _get_row_axis(name, part, step_type.axes, block_lengths)
                # In a block of one-probe sets, an undeclared table fits either axis.
                is_ambiguous = name not in step_type.axes and set_count == probe_count
                extras[name].append(part, lengths[Axis.PROBE if is_ambiguous else row_axis])
            for name, part in summary.learned.items():
                learned[name].append(part)
    except (Unsupported, MethodFailed) as error:
        raise add_context(error, "step", call.label) from error.__cause__
    return Summary(
        values.get_table(),
        se.get_table(),
        {name: buffer.get_table() for name, buffer in extras.items()},
        {name: np.concatenate(parts) for name, parts in learned.items()},
    )


def _get_row_axis(
    name: str, table: NDArray[Any], declared: Mapping[str, Axes], lengths: Mapping[Axis, int]
) -> Axis:
    """Return the first axis of a summary's ``table``, which must be one of ``lengths``."""
    axes = resolve_axes(name, np.shape(table), declared, lengths)
    if not axes or axes[0] not in lengths:
        raise MethodFailed(INVALID_ROW_AXIS(name=name, shape=np.shape(table)))
    return axes[0]


class _RowBuffer:
    """A table that is filled by blocks of rows, up to the capacity given with the first."""

    def __init__(self, workspace: Workspace, dtype: type | None) -> None:
        self._workspace, self._dtype, self._row_count = workspace, dtype, 0
        self._table: Any = None

    def append(self, block: NDArray[Any], capacity: int) -> None:
        block = np.asarray(block, self._dtype)
        if self._table is None:
            self._table = self._workspace.allocate_table((capacity, *block.shape[1:]), block.dtype)
        self._table[self._row_count : self._row_count + len(block)] = block
        self._row_count += len(block)

    def get_table(self) -> Any:
        """Return the filled rows, or None if there are none."""
        if isinstance(self._table, DiskTable):
            return self._table.take_first_rows(self._row_count)
        return None if self._table is None else self._table[: self._row_count]
