"""The options of the verbs that work on one matrix, or on two-colour slides."""

import math
from dataclasses import dataclass

from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.options.declaration import Option, OptionGroup, declare_option
from affybench.options.types import MissingCode, Names, PathLike, TableSource

TABLE_OUT = Option("The .csv, .tsv or .parquet file for the result.", "FILE")


@dataclass(frozen=True, kw_only=True)
class TableReadOptions(OptionGroup):
    """How to read a matrix that may have missing values."""

    scale: str | None = declare_option(
        None, "linear, log2, ln or log10. Default: detected from the values.", "SCALE"
    )
    exclude: tuple[str, ...] = declare_option(
        (), "Columns to exclude: bad arrays, or annotation that looks like an array.", "ARRAY"
    )
    missing: tuple[MissingCode, ...] = declare_option(
        (), "Codes that stand for a missing value, such as -99 or failed.", "CODE"
    )
    allow_identical: bool = declare_option(False, "Accept arrays that are copies of each other.")
    trust_values: bool = declare_option(
        False, "Accept values that look logged already, mixed in scale, blank or like codes."
    )


@dataclass(frozen=True, kw_only=True)
class TransformOptions(OptionGroup):
    """What ``prepare`` does to each value, in the order of the fields."""

    floor: float | None = declare_option(
        None, "Raise lower values to this, in the matrix's own units.", "X"
    )
    ceiling: float | None = declare_option(None, "Lower higher values to this.", "X")
    multiply: float = declare_option(1, "Then multiply the linear values by this.", "X")
    shift: float = declare_option(0, "Then add this.", "X")
    transform: str = declare_option(
        "log2",
        "Then transform them. The values are made linear first, so logs are never logged twice.",
        choices=("log2", "log10", "ln", "sqrt", "box-cox", "glog", "none"),
    )
    parameter: float | None = declare_option(
        None, "The power of box-cox, or the knee of glog. Default: fitted.", "X"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multiply <= 0:
            raise InputError(f"{format_option('multiply')} must be positive, not {self.multiply}.")
        if self.floor is not None and self.ceiling is not None and self.floor >= self.ceiling:
            floor, ceiling = (
                format_option("floor", self.floor),
                format_option("ceiling", self.ceiling),
            )
            raise InputError(f"{floor} must be below {ceiling}.")


@dataclass(frozen=True, kw_only=True)
class FilterOptions(OptionGroup):
    """The limits that a gene must meet in ``prepare``, in the order of application."""

    routine: bool = declare_option(
        True, "Use 0.2 for {@max_missing}, 7 for {@min_mean} and 0.4 for {@min_sd} by default."
    )
    max_missing: float | None = declare_option(
        None,
        "The largest fraction of a gene's values that may be missing.",
        "X",
        minimum=0,
        maximum=1,
    )
    calls: TableSource | None = declare_option(
        None, "Detection calls (P, M or A), with the matrix's row and column names.", "FILE"
    )
    min_present: float | None = declare_option(
        None,
        "The smallest fraction of a gene's calls that must be P. Default: 0.25.",
        "X",
        minimum=0,
        maximum=1,
    )
    min_mean: float | None = declare_option(None, "The smallest mean, in log2 units.", "X")
    min_sd: float | None = declare_option(None, "The smallest SD, in log2 units.", "X")
    min_cv: float | None = declare_option(
        None, "The smallest ratio of the SD to the mean of a gene's linear values.", "X"
    )
    top: int | None = declare_option(
        None, "Keep only this many genes, of highest SD.", "N", minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class SlideOptions(OptionGroup):
    """How to read two-colour slides."""

    genes: PathLike | None = declare_option(None, "A GAL file that names the spots.", "FILE")
    housekeeping: PathLike | Names | None = declare_option(
        None,
        "A file with the IDs or names of unchanging genes, one on each line.",
        "FILE",
        python_doc="It may also be a list of them.",
    )
    experiment: str | None = declare_option(
        None, "The column of the sheet that groups slides by labelling reaction.", "COLUMN"
    )
    background: str = declare_option(
        "subtract", "What to do with each spot's local background.", choices=("subtract", "none")
    )
    min_intensity: float = declare_option(
        0, "Exclude a reading that, less its background, is no brighter in either dye.", "X"
    )
    max_intensity: float = declare_option(
        math.inf, "Exclude a reading that is this bright in either dye, as saturated.", "X"
    )
