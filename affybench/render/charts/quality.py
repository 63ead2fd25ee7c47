"""The charts of the quality page, in which each array is a series."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from affybench.model.quality import STATISTICS, Flag, Quality
from affybench.model.types import Bools, Floats
from affybench.render.charts.layers import HorizontalBox, Line, Mark, Symbols
from affybench.render.charts.scales import Axis
from affybench.render.charts.specification import Chart, Plot, Series
from affybench.render.charts.styles import (
    DIVERGING_COLOURS,
    HIGHLIGHT_COLOUR,
    LIGHT_GREY,
    PALETTE,
    SEQUENTIAL_COLOURS,
    TEXT_COLOUR,
    ColourScale,
    SeriesStyle,
)
from affybench.render.charts.svg_backend import encode_image

# With more arrays than this, a chart labels only the flagged and the most outlying ones.
MAX_LABELLED_ARRAYS = 24
_OUTLYING_ROW_COUNT, _OUTLYING_POINT_COUNT = 12, 8
_LEVEL_MARKERS = "o^s"
MAX_LEVELS = len(PALETTE) * len(_LEVEL_MARKERS)
_MAX_COLOURED_COLUMNS = 6
# With more arrays than this, most residual images are small and collapsed.
_MAX_LARGE_IMAGES = 60
_SIZE = (436, 338)
_BOX_CAPTION = "The box holds the middle half of the {}, and the line 90% of them."
_LIMITS = {"actin_3_5": 3.0, "gapdh_3_5": 1.25, "noise": 1.3, "blemish_percent": 1.0}
_STYLE_BY_FLAG = {False: SeriesStyle(), True: SeriesStyle(HIGHLIGHT_COLOUR)}
_MISSING_STYLE = SeriesStyle(LIGHT_GREY, is_filled=False)
_RING = Symbols(size=1.85, style=SeriesStyle(TEXT_COLOUR, is_filled=False))
_RESIDUAL_SCALE = ColourScale(DIVERGING_COLOURS, -1, 1)


class Colouring(NamedTuple):
    """A style for each array according to the variable ``name``, and the legend for them."""

    name: str
    styles: list[SeriesStyle]
    legend: dict[str, SeriesStyle]


def find_flagged(
    arrays: Sequence[str], flags: Mapping[str, Sequence[Flag]], *statistics: str
) -> Bools:
    """Return which of ``arrays`` are flagged by one of ``statistics``. Default: by any."""
    selected = statistics or STATISTICS
    return np.array(
        [any(flag.statistic in selected for flag in flags.get(name, ())) for name in arrays]
    )


@dataclass(frozen=True, eq=False)
class QualityCharts:
    """Builds the charts of one study. ``labels`` are the arrays' abbreviated names."""

    quality: Quality
    flags: Mapping[str, Sequence[Flag]]
    labels: Sequence[str]

    def build_statistic_charts(self) -> Iterator[Chart]:
        """Yield a chart with a row per array for each distribution and each statistic."""
        boxes = self.quality.boxes
        for id, title, guide in (
            ("nuse", "NUSE", 1.05),
            ("rle", "Relative log expression (RLE)", 0),
        ):
            if id in boxes:
                statistic = STATISTICS[f"{id}_median"]
                caption = f"{statistic.meaning} {_BOX_CAPTION.format('genes')}"
                plot = _declare_rows(id, title, caption, statistic.format_value, guide)
                yield self._build_rows(
                    plot, boxes[id], self._find_flagged(f"{id}_median", f"{id}_iqr")
                )
        caption = f"Log2 intensity before any correction. {_BOX_CAPTION.format('probes')}"
        plot = _declare_rows("intensity", "Raw intensity", caption, "{:.1f}".format)
        yield self._build_rows(plot, boxes["intensity"], np.zeros(len(self.labels), bool))
        for id, statistic in STATISTICS.items():
            if id in self.quality.statistics and not id.startswith(("nuse", "rle")):
                text = id.replace("_", "-"), statistic.label, statistic.meaning
                plot = _declare_rows(*text, statistic.format_value, _LIMITS.get(id))
                values = self.quality.statistics[id][:, None]
                yield self._build_rows(
                    replace(plot, layers=(Symbols(),)), values, self._find_flagged(id)
                )

    def _build_rows(self, plot: Plot, values: Floats, flagged: Bools) -> Chart:
        """``values`` is arrays × 1 for points, or arrays × 5 for boxes."""
        order, visible_count = list(range(len(values))), len(values)
        if len(values) > MAX_LABELLED_ARRAYS:
            distances = np.abs(values - np.median(values, axis=0)).sum(axis=1)
            order, visible_count = _rank_outliers(distances, flagged), _OUTLYING_ROW_COUNT
        rows, is_flagged = np.arange(len(values))[:, None], flagged.tolist()
        series = [
            Series(
                {"x": values[index], "y": rows[row]},
                _STYLE_BY_FLAG[is_flagged[index]],
                self.quality.arrays[index],
                is_flagged=is_flagged[index],
                is_collapsed=row >= visible_count,
            )
            for row, index in enumerate(order)
        ]
        ticks = {float(row): self.labels[index] for row, index in enumerate(order)}
        return Chart(replace(plot, y=Axis("Array", ticks=ticks, is_reversed=True)), series)

    def build_component_charts(self, colourings: Sequence[Colouring]) -> Iterator[Chart]:
        """Yield the first two principal components, if there are any, in each of ``colourings``."""
        if self.quality.components is None:
            return
        x, y = (
            Axis(f"{ordinal} component ({fraction:.0%} of the variance)", padding=0.06)
            for ordinal, fraction in zip(("First", "Second"), self.quality.explained, strict=True)
        )
        has_many = len(self.labels) > MAX_LABELLED_ARRAYS
        point = Symbols(size=1.35, opacity=0.7 if has_many else 1)
        series = self._create_series(*np.hsplit(self.quality.components, 2))
        for number, colouring in enumerate(colourings, 1):
            title = f"Coloured by {colouring.name}" if colouring.name else "Principal components"
            styled = [
                replace(
                    each,
                    style=colouring.styles[index],
                    layers=(point, _RING) if has_many and each.label else (),
                )
                for index, each in series.items()
            ]
            legend = {
                level: Mark("symbols", np.empty(0), np.empty(0), style)
                for level, style in colouring.legend.items()
            }
            plot = Plot(f"components-{number}", title, "", x, y, (point,), size=_SIZE)
            yield Chart(plot, styled, legend=legend)

    def build_degradation_chart(self) -> Chart | None:
        """Return each array's mean intensity by probe position, if the layout gives it."""
        if (curves := self.quality.degradation) is None:
            return None
        probe_count, has_many = curves.shape[1], len(curves) > MAX_LABELLED_ARRAYS
        step = math.ceil(probe_count / 8)
        plot = Plot(
            "degradation-curves",
            "Brightness along the probe sets",
            "RNA decays from its 5′ end, so probes nearer the 3′ end are brighter. The lines "
            "should run together; a much steeper one suggests degraded RNA."
            + " Point at a line for its name."
            * has_many,
            Axis(
                "Probe, from 5′ to 3′",
                # The right third is left empty for the labels.
                limits=(0, 1.55 * probe_count),
                ticks={probe: str(probe) for probe in range(step, probe_count + 1, step)},
            ),
            Axis("Mean intensity, shifted and scaled"),
            (Line(size=0.6, opacity=0.15 if has_many else 0.5),),
            label_placement="column",
            size=_SIZE,
        )
        positions = np.broadcast_to(np.arange(1.0, probe_count + 1), curves.shape)
        series = [
            replace(each, layers=(Line(),)) if each.is_flagged else each
            for each in self._create_series(positions, curves).values()
        ]
        return Chart(plot, series)

    def _create_series(self, x: Floats, y: Floats) -> dict[int, Series]:
        """Return a series for each row of ``x`` and ``y``, by array index, most outlying first."""
        flagged = self._find_flagged()
        offsets = [
            (values[:, -1] - np.median(values[:, -1])) / (np.ptp(values) or 1) for values in (x, y)
        ]
        order = _rank_outliers(np.hypot(*offsets), flagged)
        label_count = len(order) if len(order) <= MAX_LABELLED_ARRAYS else _OUTLYING_POINT_COUNT
        return {
            index: Series(
                {"x": x[index], "y": y[index]},
                _STYLE_BY_FLAG[flagged[index]],
                self.quality.arrays[index],
                label=self.labels[index] if rank < label_count else "",
                is_flagged=bool(flagged[index]),
            )
            for rank, index in enumerate(order)
        }

    def encode_residual_images(self) -> tuple[dict[int, str], dict[int, str]]:
        """Return data URLs by array index: the large images, flagged first, and the small ones."""
        if (residuals := self.quality.residuals) is None:
            return {}, {}
        has_many = len(residuals) > _MAX_LARGE_IMAGES
        variances = np.nanvar(residuals, axis=(1, 2)) if has_many else np.zeros(len(residuals))
        order = _rank_outliers(variances, self._find_flagged())
        large_count = _MAX_LARGE_IMAGES // 3 if has_many else len(order)
        return (
            {index: _encode_residuals(residuals[index], 128) for index in order[:large_count]},
            {index: _encode_residuals(residuals[index], 48) for index in order[large_count:]},
        )

    def _find_flagged(self, *statistics: str) -> Bools:
        return find_flagged(self.quality.arrays, self.flags, *statistics)


def _declare_rows(
    id: str,
    title: str,
    caption: str,
    format_value: Callable[[float], str],
    guide: float | None = None,
) -> Plot:
    x = Axis(padding=0.06, guides=() if guide is None else (guide,), format_value=format_value)
    return Plot(id, title, caption, x, Axis(), (HorizontalBox(),), layout="rows", guide_label="")


def _rank_outliers(distances: Floats, flagged: Bools) -> list[int]:
    """Return array indices, flagged first and then by decreasing distance."""
    return [int(index) for index in np.lexsort((-distances, ~flagged))]


def _encode_residuals(residuals: Floats, max_size: int) -> str:
    """Return the data URL of ``residuals``, averaged down to at most ``max_size`` pixels a side."""
    if len(residuals) > max_size:
        sums, counts = (
            np.asarray(
                Image.fromarray(table.astype(np.float32)).resize(
                    (max_size, max_size), Image.Resampling.BOX
                )
            )
            for table in (np.nan_to_num(residuals), np.isfinite(residuals))
        )
        residuals = sums / np.where(counts > 0, counts, np.nan)
    # Few levels compress well, and an odd number has one for zero.
    return encode_image(residuals, _RESIDUAL_SCALE, level_count=15)


def select_colourings(
    quality: Quality, annotation: pd.DataFrame
) -> tuple[list[Colouring], list[str]]:
    """Return colourings by the columns of ``annotation`` and by scan date, and the unused columns.

    A column is used if it is numeric, or has repeated values of at most ``MAX_LEVELS`` levels.
    """
    colourings: list[Colouring] = []
    unused = []
    for column, cells in annotation.items():
        texts, level_count = cells.tolist(), cells[cells != ""].nunique()
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        is_numeric = level_count > len(PALETTE) and np.isfinite(numbers[cells != ""]).all()
        is_categorical = level_count <= MAX_LEVELS and (
            1 < level_count < len(texts) or annotation.shape[1] == 1
        )
        if len(colourings) == _MAX_COLOURED_COLUMNS or not (is_numeric or is_categorical):
            unused.append(str(column))
        elif is_numeric:
            colourings.append(_colour_by_number(str(column), texts, numbers))
        else:
            colourings.append(_colour_by_level(str(column), texts))
    texts = [str(day or "") for day in quality.scan_dates]
    if len(set(texts)) > len(PALETTE):
        days = np.array([day.toordinal() if day else np.nan for day in quality.scan_dates])
        colourings.append(_colour_by_number("scan date", texts, days))
    elif any(texts):
        colourings.append(_colour_by_level("scan date", texts))
    return colourings or [Colouring("", [SeriesStyle()] * len(texts), {})], unused


def _colour_by_level(name: str, texts: Sequence[str]) -> Colouring:
    legend = {}
    for index, level in enumerate(sorted(set(texts) - {""})):
        cycle, colour_index = divmod(index, len(PALETTE))
        marker = _LEVEL_MARKERS[(cycle + colour_index) % len(_LEVEL_MARKERS)]
        legend[level] = SeriesStyle(PALETTE[colour_index], marker=marker)
    return _create_colouring(name, [legend.get(text, _MISSING_STYLE) for text in texts], legend)


def _colour_by_number(name: str, texts: Sequence[str], numbers: Floats) -> Colouring:
    """Colour on a continuous scale, with up to five of the values in the legend. NaN is missing."""
    known = np.flatnonzero(np.isfinite(numbers))
    scale = ColourScale(SEQUENTIAL_COLOURS, numbers[known].min(), numbers[known].max())
    styles = [_MISSING_STYLE] * len(texts)
    for index, rgb in zip(known, scale.compute_colours(numbers[known]), strict=True):
        styles[index] = SeriesStyle(f"#{bytes(rgb).hex()}")
    targets = np.linspace(scale.low, scale.high, 5)
    examples = known[np.abs(numbers[known] - targets[:, None]).argmin(axis=1)]
    return _create_colouring(name, styles, {texts[index]: styles[index] for index in examples})


def _create_colouring(
    name: str, styles: list[SeriesStyle], legend: dict[str, SeriesStyle]
) -> Colouring:
    missing = {"not given": _MISSING_STYLE} if _MISSING_STYLE in styles else {}
    return Colouring(name, styles, legend | missing)
