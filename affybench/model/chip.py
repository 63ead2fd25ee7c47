"""A chip's layout, and the arrays hybridised to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import override

import numpy as np

from affybench.model.diagnostics import format_count, format_name_list
from affybench.model.types import Bytes, Floats, Ints

PROBE_LENGTH = 25


@dataclass(frozen=True, eq=False)
class Chip:
    """Which cells make up each probe set. A cell's index is ``y * cols + x``.

    Probes are sorted by probe set: set ``s`` owns ``offsets[s]:offsets[s + 1]`` of ``pm``,
    ``mm`` and ``sequences``. A cell that several sets share is listed for each of them.
    """

    name: str
    rows: int
    cols: int
    probe_sets: tuple[str, ...]
    offsets: Ints
    pm: Ints
    # -1 where a probe has no mismatch partner.
    mm: Ints
    # probes × 25 ASCII capitals of each PM; a row of zeros where the sequence is not known.
    sequences: Bytes | None = None
    # How a whole-transcript chip's probes were grouped, such as "core". Empty if there is one way.
    target: str = ""

    @override
    def __repr__(self) -> str:
        return (
            f"<Chip {self.name}: {self.rows} × {self.cols} cells, "
            f"{format_count(len(self.probe_sets), 'probe set')}, "
            f"{format_count(len(self.pm), 'probe')}>"
        )

    @property
    def cells(self) -> int:
        return self.rows * self.cols

    @property
    def has_mm(self) -> bool:
        return bool((self.mm >= 0).all())

    def other_cells(self) -> Ints:
        """Return the cells that are neither PM nor MM, in order."""
        other = np.ones(self.cells, dtype=bool)
        other[self.pm] = False
        other[self.mm[self.mm >= 0]] = False
        return np.flatnonzero(other)


@dataclass(frozen=True, eq=False)
class Arrays:
    """Named arrays of one chip, read on demand so that only the runner holds them in memory."""

    chip: Chip
    names: tuple[str, ...]
    # Every cell's intensity for the array at an index. Safe to call from several threads.
    read: Callable[[int], Floats]
    # A hash of the content of the array at an index.
    fingerprint: Callable[[int], str]
    # Called only if a step needs sequences that the chip lacks; it may download, or refuse.
    find_sequences: Callable[[], Bytes] | None = None

    # Each array's scan date, if its file has one. Empty if there are no files.
    scan_dates: tuple[date | None, ...] = ()
    # Validates the sketch of an array that another process has read: it refuses a duplicate.
    admit: Callable[[int, Floats], None] | None = None

    @override
    def __repr__(self) -> str:
        count = format_count(len(self.names), "array")
        return f"<Arrays: {count} of {self.chip.name} ({format_name_list(self.names, 3)})>"

    def take(self, indices: list[int], names: tuple[str, ...] | None = None) -> Arrays:
        """Return the arrays at ``indices``, in that order, optionally renamed."""
        admit = self.admit
        return replace(
            self,
            names=names or tuple(self.names[index] for index in indices),
            read=lambda index: self.read(indices[index]),
            fingerprint=lambda index: self.fingerprint(indices[index]),
            scan_dates=self.scan_dates and tuple(self.scan_dates[index] for index in indices),
            admit=(lambda index, sketch: admit(indices[index], sketch)) if admit else None,
        )
