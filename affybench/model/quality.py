"""The quality statistics of the arrays of a study."""

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from affybench.model.diagnostics import Diagnostic
from affybench.model.types import Floats


class Statistic(NamedTuple):
    label: str
    meaning: str
    decimals: int

    def format_value(self, value: float) -> str:
        return f"{value:z.{self.decimals}f}".replace("-", "−")


# In the order of qc.csv's columns.
STATISTICS = {
    "rle_median": Statistic(
        "RLE median",
        "Relative log expression is a gene's log2 value on this array, less its median over all "
        "arrays. Most genes do not change, so the median should be near 0.",
        2,
    ),
    "rle_iqr": Statistic(
        "RLE spread",
        "The interquartile range of relative log expression. It is wide on a noisy array, and on "
        "a sample that truly differs from the rest.",
        2,
    ),
    "nuse_median": Statistic(
        "NUSE median",
        "The normalised unscaled standard error says how much a gene's probes disagree on this "
        "array, against the typical array. It should be near 1.",
        3,
    ),
    "nuse_iqr": Statistic("NUSE spread", "The interquartile range of NUSE over the genes.", 3),
    "scale_factor": Statistic(
        "Scale factor",
        "What MAS 5.0 would multiply the array by to bring its mean signal to 100. A dim array has "
        "a large one.",
        2,
    ),
    "percent_present": Statistic(
        "Percent present", "The percentage of probe sets that MAS 5.0 calls detected.", 1
    ),
    "background": Statistic(
        "Background", "The mean intensity of the dimmest 2% of the probes, over 16 zones.", 0
    ),
    "actin_3_5": Statistic(
        "Actin 3′/5′",
        "The signal from the 3′ end of the β-actin transcript over that from its 5′ end. Degraded "
        "RNA, or a poor amplification, raises it.",
        2,
    ),
    "gapdh_3_5": Statistic("GAPDH 3′/5′", "The same ratio for the GAPDH transcript.", 2),
    "degradation_slope": Statistic(
        "Degradation slope",
        "How steeply the probes brighten from the 5′ to the 3′ end of their probe sets. Its level "
        "depends on the chip, so only compare arrays.",
        2,
    ),
    "noise": Statistic(
        "Noise",
        "The mean size of the array's residuals over that of the typical array. A residual is how "
        "far a probe lies, in log2, from what its gene and the other arrays predict.",
        2,
    ),
    "blemish_percent": Statistic(
        "Blemished %",
        "The percentage of the chip's surface where neighbouring probes are together over twice, "
        "or under half, as bright as they should be.",
        1,
    ),
}
# A box plot's whisker, quartiles, median and whisker.
BOX_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(eq=False)
class Quality:
    """Arrays run along the first axis of every table."""

    chip: str
    arrays: tuple[str, ...]
    simulated: bool
    scan_dates: tuple[date | None, ...]
    statistics: dict[str, Floats] = field(default_factory=dict)
    # Why each of the other statistics cannot be computed.
    omitted_statistics: dict[str, Diagnostic] = field(default_factory=dict)
    # The quantiles ``BOX_QUANTILES`` of "intensity" (raw log2 PM), "rle" and "nuse".
    boxes: dict[str, Floats] = field(default_factory=dict)
    # The scaled mean intensity at each position of the probe sets, from 5′ to 3′.
    degradation: Floats | None = None
    # Arrays × rows × columns: mean residuals over tiles of the chip; NaN where no probe lies.
    residuals: Floats | None = None
    # The first two principal components of the log2 expression, and their explained variance.
    components: Floats | None = None
    explained: tuple[float, ...] = ()


class Flag(NamedTuple):
    """Why an array is an outlier, and the statistic that shows it."""

    statistic: str
    reason: Diagnostic
