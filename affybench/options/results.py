"""The options of the verbs that rank, tabulate, draw and gate results."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.options.declaration import Option, OptionGroup, declare_option
from affybench.options.types import FigureWidth, PathLike

RESULTS = Option(
    "Results directories.",
    "RESULTS",
    python_doc="Each may also be the DataFrame that ``run`` or ``score`` returned.",
    is_repeatable=True,
)


@dataclass(frozen=True, kw_only=True)
class RankingOptions(OptionGroup):
    """How to order and compare methods. Stored results supply the defaults of their run."""

    reference: str | None = declare_option(
        None, "A method to subtract from each of the others, resample by resample.", "METHOD"
    )
    rank_by: str | None = declare_option(
        None, "The metric to rank by, in place of the overall score.", "METRIC"
    )
    weights: Mapping[str, float] = declare_option(
        frozendict(),
        "Your own overall score, as a weight for each metric.",
        "METRIC=WEIGHT",
        item_name="weight",
    )


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(OptionGroup):
    """Which parts of the results to show, and under which names."""

    datasets: tuple[str, ...] = declare_option(
        (), "The data sets to show, in order. Default: all.", "NAME", item_name="dataset"
    )
    methods: tuple[str, ...] = declare_option(
        (), "The methods to show, in order. Default: all.", "NAME", item_name="method"
    )
    names: Mapping[str, str] = declare_option(
        frozendict(),
        "Display names, each as OLD=NEW.",
        "OLD=NEW",
        python_doc='They may also be a dict, such as ``{{"rma": "RMA"}}``.',
        item_name="name",
    )


@dataclass(frozen=True, kw_only=True)
class TableOptions(OptionGroup):
    """What the tables of ``table`` hold, and how they are formatted."""

    format: str | None = declare_option(
        None,
        "Default: by the suffix of {@out}, or else markdown.",
        choices=("latex", "markdown", "csv", "html"),
    )
    one_table: bool = declare_option(
        False, "Give only one table of methods × data sets: the verdict, or else {@metrics}."
    )
    metrics: tuple[str, ...] = declare_option(
        (), 'The metrics to show, in order, or "all".', "ID", item_name="metric"
    )
    preset: str | None = declare_option(
        None, "Follow a paper's table: aout-1, aout-2, zhou-rocke-1 or zhou-rocke-2.", "NAME"
    )
    digits: int | None = declare_option(
        None, "The number of decimal places.", "N", minimum=0, maximum=15
    )
    ideal: bool = declare_option(True, "Show each metric's ideal value.")
    intervals: bool = declare_option(False, "Show each score's 90% interval.")
    published: bool = declare_option(False, "Show published scores beside the computed ones.")
    published_only: bool = declare_option(False, "Show only published scores; it needs no results.")
    rows: str | None = declare_option(
        None, "What the rows are. Default: the more numerous.", choices=("methods", "metrics")
    )
    standalone: bool = declare_option(False, "Make the LaTeX a whole document.")
    label: str | None = declare_option(
        None,
        "The LaTeX label. With several tables, each one's name is appended. Default: tab:DATASET.",
        "TEXT",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label is not None and not re.fullmatch(r"[A-Za-z0-9:._-]+", self.label):
            raise InputError(
                f'{format_option("label")} takes letters, digits and ":._-", not "{self.label}".'
            )


@dataclass(frozen=True, kw_only=True)
class FigureOptions(OptionGroup):
    """The layout of an exported figure."""

    width: FigureWidth | None = declare_option(
        None,
        "single (85 mm), one-and-a-half (120), double (178), or millimetres. Default: single for "
        "one panel, and double for several.",
        "SIZE",
    )
    columns: int | None = declare_option(None, "The number of panels in a row.", "N", minimum=1)
    x_limits: tuple[float, float] | None = declare_option(
        None, "The ends of the x axis, in every panel.", ("LOW", "HIGH"), value_type=float
    )
    y_limits: tuple[float, float] | None = declare_option(
        None, "The ends of the y axis, in every panel.", ("LOW", "HIGH"), value_type=float
    )
    dpi: int | None = declare_option(
        None,
        "The resolution of a PNG, and of dense scatter plots. Default: 600.",
        "N",
        minimum=50,
        maximum=1200,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limits in (("x_limits", self.x_limits), ("y_limits", self.y_limits)):
            if limits is not None and not (
                len(limits) == 2 and -math.inf < limits[0] < limits[1] < math.inf
            ):
                raise InputError(
                    f"{format_option(name)} takes two numbers, the lower first, not {limits}."
                )


@dataclass(frozen=True, kw_only=True)
class CheckOptions(OptionGroup):
    """What ``check`` compares with the baseline, or records in it."""

    update: bool = declare_option(
        False, "Record the results in the baseline. Its other scores and its tolerances are kept."
    )
    prune: bool = declare_option(False, "With {@update}, remove the scores that the results lack.")
    exact: bool = declare_option(
        False, "Fail on any change of any recorded score, however small and in either direction."
    )
    datasets: tuple[str, ...] = declare_option(
        (), "Check or update only these data sets.", "NAME", item_name="dataset"
    )
    metrics: tuple[str, ...] = declare_option(
        (),
        'Ids, or patterns such as "fc2_*" and "*", to check in place of those that the baseline '
        "gates. With {@update}, they become the gated ones. A new baseline gates the overall score "
        "and its parts by default.",
        "ID",
        item_name="metric",
    )
    tolerances: Mapping[str, float | str] = declare_option(
        frozendict(),
        "By metric, pattern or unit: an amount such as 0.01, or a percentage such as 2%. They take "
        "precedence over those of the baseline.",
        "METRIC=SIZE",
        item_name="tolerance",
    )
    summary: PathLike | None = declare_option(
        None, "The file for the Markdown report. Default: check.md among the results.", "FILE"
    )
