"""The arguments and results of steps. ``contract.py`` documents their use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from affybench.model.chip import Chip
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Extras, Floats, Ints
from affybench.runtime.config import iterate_with_progress
from affybench.runtime.memory import Workspace
from affybench.runtime.parallel import split_range
from affybench.runtime.scratch import Table

NON_POSITIVE_INTENSITIES = DiagnosticType(
    "non_positive_intensities",
    Severity.ERROR,
    "the step takes logarithms, and some intensities are not positive.",
)

# The fitted parameters of a step: numeric arrays by name, which can be saved.
Learned = dict[str, NDArray[Any]]
Plane = Literal["pm", "mm", "other"]
PLANES: tuple[Plane, ...] = ("pm", "mm", "other")

# A summary's block fits in the CPU cache, and is small enough to balance the load over threads.
_BLOCK_VALUES = 1 << 17
_BLOCK_SETS = 256


@dataclass(eq=False)
class OneArray:
    """One array's intensities: at ``chip.pm``, at ``chip.mm``, and at all the other cells."""

    chip: Chip
    pm: Floats
    mm: Floats | None = None
    other: Floats | None = None

    def planes(self) -> list[Floats]:
        return [plane for plane in (self.pm, self.mm, self.other) if plane is not None]


@dataclass(frozen=True, eq=False)
class CellBlock:
    """Consecutive cells of one plane, to modify in place: C-contiguous, arrays × cells."""

    plane: Plane
    values: Floats


@dataclass(frozen=True, eq=False)
class ProbeSets:
    """A block of whole probe sets: a C-contiguous copy, arrays × probes.

    Set ``s`` of the block is ``pm[:, offsets[s]:offsets[s + 1]]``.
    """

    pm: Floats
    offsets: Ints
    mm: Floats | None = None
    replicates: Replicates | None = None
    # The block's range of the chip's probe sets, and of its probes.
    sets: slice = field(default_factory=lambda: slice(None))
    probes: slice = field(default_factory=lambda: slice(None))
    # The parameters that the summary's ``fit`` estimated from the whole chip.
    chip_wide: Learned = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False)
class Summary:
    """Probe sets × arrays (or × groups). Blocks are joined along the first axis of each table."""

    values: Floats
    se: Floats | None = None
    extras: Extras = field(default_factory=dict)
    # Parameters that also apply to new arrays. The first axis is that of probes or probe sets.
    learned: Learned = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Fit:
    """The parameters that a step estimated from all the arrays."""

    # Parameters that also apply to new arrays, such as a target distribution.
    learned: Learned = field(default_factory=dict)
    # Parameters of the fitted arrays, which index the first axis. They are never saved.
    per_array: Learned = field(default_factory=dict)
    extras: Extras = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Study:
    """All the arrays, which are read in chunks because they may not fit in memory.

    The ``by_`` methods yield a function's result for each chunk, in order. The function may run on
    another thread or machine, so it must have no side effects.
    """

    chip: Chip
    pm: Table
    mm: Table | None = None
    other: Table | None = None
    replicates: Replicates | None = None
    # The sums over arrays of the vectors that the step's ``first`` returned.
    totals: Learned = field(default_factory=dict)
    # The extras of earlier steps that are scalars or have one value per array.
    extras: Extras = field(default_factory=dict)
    # Whether ``by_probe_sets`` converts intensities to log2.
    take_logs: bool = False
    workspace: Workspace = field(default_factory=Workspace)

    def __len__(self) -> int:
        return self.pm.shape[0]

    def tables(self) -> dict[Plane, Table]:
        return {name: table for name in PLANES if (table := getattr(self, name)) is not None}

    def array(self, index: int) -> OneArray:
        """Return a read-only view of the array ``index``."""
        rows = {name: _make_read_only(table[index]) for name, table in self.tables().items()}
        return OneArray(self.chip, rows["pm"], rows.get("mm"), rows.get("other"))

    def by_array[R](
        self, function: Callable[[OneArray], R], order: Iterable[int] | None = None
    ) -> Iterator[R]:
        """Pass each array, read-only, to ``function``."""
        indices = range(len(self)) if order is None else order
        return self.workspace.map_ordered(lambda index: function(self.array(index)), indices)

    def by_cells[R](
        self, function: Callable[[Floats], R], spans: Sequence[slice], plane: Plane = "pm"
    ) -> Iterator[R]:
        """Pass arrays × cells, read-only, for each of consecutive ``spans`` of a plane."""
        return self._map_spans(lambda _, blocks: function(blocks[0]), spans, [self.tables()[plane]])

    def by_probe_sets[R](
        self, function: Callable[[ProbeSets], R], label: str | None = None
    ) -> Iterator[R]:
        """Pass the blocks that a summary receives. With ``label``, display progress."""
        offsets, set_count = self.chip.offsets, len(self.chip.probe_sets)
        block_size = np.clip(
            _BLOCK_VALUES * set_count // (len(self) * self.pm.shape[1]), 1, _BLOCK_SETS
        )
        sets = split_range(set_count, int(block_size))
        probes = [slice(int(offsets[span.start]), int(offsets[span.stop])) for span in sets]

        def process_block(index: int, blocks: list[Floats]) -> R:
            pm, *mm = map(self._copy_for_summary, blocks)
            span = sets[index]
            block_offsets = offsets[span.start : span.stop + 1] - offsets[span.start]
            mm_block = mm[0] if mm else None
            return function(
                ProbeSets(pm, block_offsets, mm_block, self.replicates, span, probes[index])
            )

        tables = [self.pm] if self.mm is None else [self.pm, self.mm]
        return iterate_with_progress(
            self._map_spans(process_block, probes, tables), len(probes), label
        )

    def derive(
        self, function: Callable[[OneArray], Floats], order: Sequence[int] | None = None
    ) -> Study:
        """Return a study whose ``pm`` has the rows that ``function`` computes from the arrays.

        The workspace allocates the table, so it may be larger than the available memory.
        """
        table = None
        for row, vector in enumerate(self.by_array(function, order)):
            if table is None:
                table = self.workspace.allocate_plane(
                    len(self if order is None else order), len(vector)
                )
            table[row] = vector
        assert table is not None
        return Study(self.chip, table, workspace=self.workspace)

    def _copy_for_summary(self, block: Floats) -> Floats:
        if not self.take_logs:
            return block.copy()
        if not block.min() > 0:
            raise Unsupported(NON_POSITIVE_INTENSITIES())
        logs: Floats = np.log2(block, order="C")
        return logs

    def _map_spans[R](
        self,
        function: Callable[[int, list[Floats]], R],
        spans: Sequence[slice],
        tables: list[Table],
    ) -> Iterator[R]:
        """Read adjacent ``spans`` together, since reading few columns from disk is slow."""
        columns_per_read = max(map(self.workspace.get_columns_per_read, tables))
        max_width = columns_per_read // len(tables)
        groups: list[list[int]] = []
        for index, span in enumerate(spans):
            if not groups or span.stop - spans[groups[-1][0]].start > max_width:
                groups.append([])
            groups[-1].append(index)

        def process_group(indices: list[int]) -> list[R]:
            start, stop = spans[indices[0]].start, spans[indices[-1]].stop
            chunks = [_make_read_only(table[:, start:stop]) for table in tables]
            results = []
            for index in indices:
                relative = slice(spans[index].start - start, spans[index].stop - start)
                results.append(function(index, [chunk[:, relative] for chunk in chunks]))
            return results

        for results in self.workspace.map_ordered(process_group, groups):
            yield from results


def sum_vectors(vectors: Iterable[Floats]) -> Floats:
    """Sum ``vectors`` in order, holding one at a time."""
    remaining = iter(vectors)
    result = np.array(next(remaining))
    for vector in remaining:
        result += vector
    return result


def _make_read_only(values: Floats) -> Floats:
    view = values.view()
    view.flags.writeable = False
    return view
