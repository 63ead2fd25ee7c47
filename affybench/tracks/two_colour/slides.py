"""A set of two-colour slides, the contrast that they estimate, and simulated slides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.types import Bools, Floats, Ints

KIND = "two-colour"
SIMULATION_VERSION = 1

_BLOCK_COUNT, _COLUMN_COUNT, _HOUSEKEEPING_COUNT = 8, 20, 60
_CONTROL_NAME = re.compile(r"control|ctrl|wild.?type|wt|untreated|normal|mock|ref(erence)?", re.I)

NO_TWO_SAMPLES = DiagnosticType(
    "no_two_samples",
    Severity.ERROR,
    "a test needs two samples, on the same slides or each against one reference, and the slides "
    "compare {samples}.",
    "Correct the sheet, or pass {test:@test} for the normalised log ratios.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Slides:
    """Slides with the same spots.

    Attributes
    ----------
    names, cy5, cy3, experiments
        For each slide: its name, the sample in each dye, and its labelling reaction.
    positions
        Spots × (block, row, column).
    labels
        The spots' "ID" and "Name", where known.
    m, a
        Spots × slides of log₂ R − log₂ G and (log₂ R + log₂ G) / 2, with NaN for unusable spots.
    housekeeping
        For each spot, whether it is a housekeeping gene.
    notes
        The diagnostics from reading the slides.
    truth
        For simulated slides, the true value of ``m``.
    files
        The input files, other than the targets sheet and the GAL file.
    """

    names: list[str]
    cy5: list[str]
    cy3: list[str]
    experiments: list[str]
    positions: Ints
    labels: dict[str, list[str]]
    m: Floats
    a: Floats
    housekeeping: Bools
    notes: list[Diagnostic]
    truth: Floats | None = None
    files: Sequence[Path] = ()

    def group_replicates(self) -> list[tuple[Ints, Floats]]:
        """Return the slide indices of each pair of samples, and signs that undo its dye swaps."""
        pairs = np.array([self.cy5, self.cy3]).T
        pair_ids = np.unique(np.sort(pairs, axis=1), axis=0, return_inverse=True)[1].ravel()
        signs = np.where(pairs[:, 0] >= pairs[:, 1], 1.0, -1.0)
        return [
            (np.flatnonzero(pair_ids == pair), signs[pair_ids == pair])
            for pair in np.unique(pair_ids)
        ]


@dataclass(frozen=True, eq=False)
class Contrast:
    """How the slides estimate log₂ ``sample`` / ``control``."""

    sample: str
    control: str
    signs: Floats
    """For each slide: −1 if its dyes are swapped, and otherwise 1."""
    sides: Ints
    """For each slide: its coefficient's sign in the contrast.

    It is −1 for the control against a common reference, 0 for a calibration slide, which has one
    sample in both dyes, and otherwise 1.
    """


def build_contrast(cy5: Sequence[str], cy3: Sequence[str], control: str | None = None) -> Contrast:
    """Build the contrast of two samples, on the same slides or each against a common reference.

    The default ``control`` is the sample with a name such as "wt", or else the one more often in
    Cy3, or else the alphabetically first. It does not depend on the order of the slides.
    """
    pairs = [(green, red) for green, red in zip(cy3, cy5, strict=True) if green != red]
    samples = list(dict.fromkeys(name for pair in pairs for name in pair))
    common = [name for name in samples if all(name in pair for pair in pairs)]
    if len(samples) == 3 and common:
        samples.remove(common[0])
    if len(samples) != 2:
        description = format_name_list(samples) or "each sample only with itself"
        raise InputError(NO_TWO_SAMPLES(samples=description, test="none"))
    if control is None:
        greens = [green for green, red in pairs if {green, red} == set(samples)]
        control = min(
            samples,
            key=lambda name: (
                not _CONTROL_NAME.fullmatch(name),
                -greens.count(name),
                name.casefold(),
            ),
        )
    if control not in samples:
        raise create_unknown_name_error("control", control, samples)
    samples.remove(control)
    denominator = control if len(common) == 2 else common[0]
    signs = [
        -1.0 if red == denominator != green else 1.0 for red, green in zip(cy5, cy3, strict=True)
    ]
    sides = [
        0 if red == green else 1 if samples[0] in (red, green) else -1
        for red, green in zip(cy5, cy3, strict=True)
    ]
    return Contrast(samples[0], control, np.array(signs), np.array(sides))


def simulate_slides(seed: int, row_count: int = 25, experiment_count: int = 3) -> Slides:
    """Simulate a dye-swapped pair of slides per experiment, with 10% of the genes changed.

    Each block has ``row_count`` rows, and its dye bias is a function of intensity. Gene variances
    are log-normal and low intensities have extra noise, so no method's model is exactly true.
    """
    rng = np.random.default_rng([seed, 2001])
    positions = np.argwhere(np.ones((_BLOCK_COUNT, row_count, _COLUMN_COUNT))) + 1
    spot_count, slide_count = len(positions), 2 * experiment_count
    signs = np.tile([1.0, -1.0], experiment_count)

    def draw_noise(median_sd: float, column_count: int) -> Floats:
        sds = rng.lognormal(np.log(median_sd), 0.3, (spot_count, 1))
        return sds * rng.standard_normal((spot_count, column_count))

    def draw_bias_coefficients(mean: float) -> Floats:
        by_slide = rng.normal(mean, 0.25, slide_count)
        return by_slide + rng.normal(0, 0.1, (_BLOCK_COUNT, slide_count))[positions[:, 0] - 1]

    levels = 7 + rng.gamma(4, 0.8, (spot_count, 1))
    directions = rng.choice([0, 1, -1], spot_count, p=[0.9, 0.06, 0.04])
    housekeeping_indices = rng.choice(np.flatnonzero(directions == 0), _HOUSEKEEPING_COUNT)
    truth = (directions * rng.uniform(0.5, 2.5, spot_count))[:, None] * signs
    a = levels + rng.normal(0, 0.3, slide_count) + draw_noise(0.25, slide_count)
    decay = np.exp2((8 - a) / 1.5)
    intercepts, amplitudes = draw_bias_coefficients(-0.2), draw_bias_coefficients(-0.6)
    labelling_noise = draw_noise(0.12, experiment_count).repeat(2, axis=1)
    m = truth + signs * labelling_noise + draw_noise(0.15, slide_count)
    m += intercepts + amplitudes * decay + rng.normal(0, 0.15 * decay)
    missing = rng.random(m.shape) < 0.02
    m[missing] = a[missing] = np.nan
    return Slides(
        names=[f"sim_{index + 1}" for index in range(slide_count)],
        cy5=["treated", "control"] * experiment_count,
        cy3=["control", "treated"] * experiment_count,
        experiments=[str(index // 2 + 1) for index in range(slide_count)],
        positions=positions,
        labels={},
        m=m,
        a=a,
        housekeeping=np.isin(np.arange(spot_count), housekeeping_indices),
        notes=[],
        truth=truth,
    )
