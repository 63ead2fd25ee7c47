"""Support for the normalisations that fit curves: the cells to fit, and the baseline array."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Floats
from affybench.steps.contract import Fit, Learned, Need, OneArray, Study
from affybench.steps.step_data import Plane

NO_POSITIVE_INTENSITY = DiagnosticType(
    "no_positive_intensity", Severity.ERROR, "an array has no positive intensity."
)

# Whether PMs and MMs have separate curves, or one curve fitted to both.
Cells = Literal["separate", "together"]
type CurveFunction = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Intensities:
    """Selected planes of a study, concatenated into one vector per array."""

    study: Study
    planes: tuple[Plane, ...]

    def __len__(self) -> int:
        return len(self.study)

    @property
    def cell_count(self) -> int:
        return sum(self.study.tables()[plane].shape[1] for plane in self.planes)

    def get_array(self, index: int) -> Floats:
        return concatenate_planes(self.study.array(index), self.planes)

    def map_arrays[R](
        self, function: Callable[[Floats], R], order: Iterable[int] | None = None
    ) -> Iterator[R]:
        return self.study.by_array(
            lambda array: function(concatenate_planes(array, self.planes)), order
        )

    def sort_by_mean(self) -> list[int]:
        """Return the arrays' indices by increasing mean. Ties are broken by content, not index."""
        means = list(self.map_arrays(lambda values: float(values.mean())))
        order = []
        for _, group in groupby(np.argsort(means, kind="stable").tolist(), means.__getitem__):
            tied = list(group)
            if len(tied) > 1:
                tied.sort(key=lambda index: self.get_array(index)[:1000].tobytes())
            order += tied
        return order

    def find_baseline(self) -> int:
        """Return the index of the array with the median mean; of two, the lower."""
        return self.sort_by_mean()[(len(self) - 1) // 2]


def concatenate_planes(array: OneArray, planes: Iterable[Plane]) -> Floats:
    """Concatenate those of ``planes`` that are present."""
    rows: list[Floats] = [row for plane in planes if (row := getattr(array, plane)) is not None]
    return np.concatenate(rows) if len(rows) > 1 else rows[0]


def get_curve_needs(*, cells: Cells, **_: object) -> Need:
    return Need.MM_IF_ANY if cells == "together" else Need.NOTHING


def fit_curves(study: Study, cells: Cells, fit: Callable[[Intensities], Fit]) -> Fit:
    """Call ``fit`` on the PMs and any MMs, as ``cells`` selects. One array gives an empty fit."""
    if len(study) == 1:
        return Fit()
    groups: list[tuple[Plane, ...]] = [("pm",)]
    if study.mm is not None:
        groups = [("pm", "mm")] if cells == "together" else [("pm",), ("mm",)]
    merged = Fit()
    for planes in groups:
        plane_fit = fit(Intensities(study, planes))
        for source, target in (
            (plane_fit.learned, merged.learned),
            (plane_fit.per_array, merged.per_array),
        ):
            target.update({f"{planes[0]}.{name}": value for name, value in source.items()})
    return merged


def get_plane_parameters(plane: Plane, learned: Learned, cells: Cells) -> Learned:
    """Return the entries of ``learned`` for ``plane``. Non-probe cells use those of the PMs."""
    prefix = "mm." if plane == "mm" and cells == "separate" else "pm."
    return {
        name.removeprefix(prefix): value
        for name, value in learned.items()
        if name.startswith(prefix)
    }


def apply_curves(
    array: OneArray,
    learned: Learned,
    cells: Cells,
    create_curve: Callable[[Floats, Learned], CurveFunction],
) -> None:
    """Transform each plane with the curve that ``create_curve(values, learned)`` returns."""
    if not learned:
        return
    fitted_planes: tuple[Plane, ...] = ("pm", "mm") if cells == "together" else ("pm",)
    pm_curve = mm_curve = create_curve(
        concatenate_planes(array, fitted_planes), get_plane_parameters("pm", learned, cells)
    )
    if array.mm is not None and cells == "separate":
        mm_curve = create_curve(array.mm, get_plane_parameters("mm", learned, cells))
    for row, curve in (array.pm, pm_curve), (array.mm, mm_curve), (array.other, pm_curve):
        if row is not None and row.size:
            row[:] = curve(row)


def get_min_positive(values: Floats) -> float:
    """Return the smallest positive value, which replaces zeros before logs are taken."""
    lowest = values.min()
    if lowest > 0:
        return float(lowest)
    if values.max() <= 0:
        raise Unsupported(NO_POSITIVE_INTENSITY())
    return float(values[values > 0].min())


def compute_logs(values: Floats) -> Floats:
    """Return the natural logs of ``values``, with zeros replaced by the smallest positive value."""
    return np.log(values if values.min() > 0 else np.maximum(values, get_min_positive(values)))
