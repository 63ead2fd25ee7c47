"""The options of the verbs that compute and score methods."""

from dataclasses import dataclass
from typing import get_args

from affybench.model.types import Floor
from affybench.options.declaration import OptionGroup, declare_option
from affybench.options.types import ByteSize, NamedItems, PathLike


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions(OptionGroup):
    """The resources that a verb may use. None of them changes a result."""

    jobs: int | None = declare_option(
        None, "The number of cores to use, which changes no result. Default: all.", "N", minimum=1
    )
    memory: ByteSize | None = declare_option(
        None,
        "Use scratch files rather than more memory than this, such as 4GB. Default: what is free.",
        "SIZE",
    )
    scratch: PathLike | None = declare_option(
        None, "The directory for scratch files. Default: TMPDIR, or else in the cache.", "DIR"
    )
    scheduler: str | None = declare_option(
        None, "The address of a Dask cluster to run on.", "ADDRESS"
    )
    cache: bool = declare_option(True, "Reuse earlier results of the same inputs.")


@dataclass(frozen=True, kw_only=True)
class MatrixOptions(OptionGroup):
    """Finished expression matrices, and how to read them. Each item is paired with any name."""

    matrices: NamedItems = declare_option(
        (),
        "Finished matrices, probe sets × arrays: CSV, TSV, Excel, Parquet or R data.",
        "[NAME=]FILE",
        python_doc="Each may be a DataFrame, and a dict names them.",
        item_name="matrix",
    )
    se: NamedItems = declare_option(
        (), "The matrices' standard errors: one for each in order, or by name.", "[NAME=]FILE"
    )
    scale: NamedItems = declare_option(
        (),
        "linear, log2, ln or log10, for all matrices or by name. Default: detected.",
        "[NAME=]SCALE",
    )
    trust_values: bool = declare_option(
        False,
        "Accept values that look wrongly logged, mixed in scale, or like codes for missing values.",
    )


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(OptionGroup):
    """How expression values are scored."""

    floor: Floor = declare_option(
        "quantile",
        "The rule that raises values of 0 or less before logs are taken.",
        choices=get_args(Floor),
    )
    common_rows: bool = declare_option(
        False, "Score the probe sets that every matrix has, instead of refusing one that lacks any."
    )
    split_half: bool = declare_option(
        False,
        "Also score how well two halves of each probe set agree. A study with no known truth is "
        "always scored so.",
    )


@dataclass(frozen=True, kw_only=True)
class ExpressOptions(OptionGroup):
    """What ``express`` computes and writes."""

    scale: str = declare_option(
        "log2",
        "The scale of the values. On log2, those of 0 or less are floored, with a warning.",
        choices=("log2", "linear"),
    )
    save_fit: PathLike | None = declare_option(
        None, "Save what the measure learns from these arrays in this new .npz file.", "FILE"
    )
    fit: PathLike | None = declare_option(
        None, "Use a saved fit, so that no array's values depend on another array.", "FILE"
    )
    out: PathLike | None = declare_option(
        None, "The file for the values: .csv or .tsv (with or without .gz), or .parquet.", "FILE"
    )
