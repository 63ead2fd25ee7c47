"""Colours, and the line style and marker of each series."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from affybench.model.types import Bytes, Floats

TEXT_COLOUR = "#1d2733"
DARK_GREY = "#5b6775"
GREY = "#7d8894"
LIGHT_GREY = "#aab3bd"
GRID_COLOUR = "#e6e9ed"

# Okabe and Ito's colour-blind-safe palette, without its yellow, which is illegible on white.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
HIGHLIGHT_COLOUR = PALETTE[1]
# Uniform in lightness, after viridis.
SEQUENTIAL_COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e0c810")
DIVERGING_COLOURS = ("#2166ac", "#ffffff", "#b2182b")

# Matplotlib's codes for a circle, a square, a triangle, a diamond and an inverted triangle.
MARKERS = "os^Dv"
# Alternating dash and gap lengths, in line widths. With the palette, they give 35 styles.
_DASHES: tuple[tuple[float, ...], ...] = ((), (4, 1.5), (1, 1.2), (6, 1.5, 1, 1.5), (2.5, 3.5))


class SeriesStyle(NamedTuple):
    """The appearance of a series."""

    colour: str = PALETTE[0]
    dashes: tuple[float, ...] = ()
    marker: str = "o"
    is_filled: bool = True
    method_index: int | None = None
    """Identifies the method to a page's switches. A series without one is always visible."""


def assign_styles(methods: Iterable[str]) -> dict[str, SeriesStyle]:
    """Return a style for each of ``methods``. The first seven are solid and differ in colour."""
    styles = {}
    for index, name in enumerate(methods):
        cycle, colour_index = divmod(index, len(PALETTE))
        cycle %= len(_DASHES)
        styles[name] = SeriesStyle(
            PALETTE[colour_index], _DASHES[cycle], MARKERS[cycle], method_index=index
        )
    return styles


@dataclass(frozen=True)
class ColourScale:
    """A linear map from the values ``low`` to ``high`` onto evenly spaced ``colours``."""

    colours: tuple[str, ...]
    low: float
    high: float
    label: str = ""

    def compute_colours(self, values: Floats) -> Bytes:
        """Return RGB triples, shape (values, 3). Values beyond the range get the end colours."""
        stops = np.linspace(self.low, self.high, len(self.colours))
        channels = zip(*(bytes.fromhex(colour[1:]) for colour in self.colours), strict=True)
        rgb = np.column_stack([np.interp(values, stops, channel) for channel in channels])
        return rgb.round().astype(np.uint8)
