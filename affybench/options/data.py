"""The options that say which arrays to read, and what is known about them."""

import os
from dataclasses import dataclass

from affybench.model.arguments import to_tuple
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.options.declaration import Option, OptionGroup, declare_option
from affybench.options.types import ArrayItem, ArraySource, PathLike, TableSource
lazy from affybench.model.chip import Arrays

ARRAYS = Option(
    "Your CEL files, or directories or archives of them.",
    "PATH",
    python_doc="It may also be what ``open_arrays`` returned.",
    is_repeatable=True,
)
ARRAYS_OR_DATASET = Option(
    "CEL files, or directories or archives of them; or else a data set's name, its file or a GEO "
    "accession.",
    "PATH",
    python_doc=ARRAYS.python_doc,
    is_repeatable=True,
)
DATASET = Option("A data set's name, its file or a GEO accession.", "NAME|FILE")

EMPTY_ARRAYS = DiagnosticType(
    "empty_arrays",
    Severity.ERROR,
    "{@arrays} is empty.",
    "Pass at least one CEL file, directory or archive.",
)
INVALID_DATA_SOURCE = DiagnosticType(
    "invalid_data_source",
    Severity.ERROR,
    "a value of type {type} is not a path, the name of a data set or open arrays.",
    "To score a finished matrix, pass it to score().",
)


def validate_sources(sources: object) -> tuple[ArrayItem, ...]:
    """Return the items of ``sources``, each of which must be a path, a name or open arrays."""
    items = to_tuple(sources)
    for item in items:
        if not isinstance(item, str | os.PathLike | Arrays):
            raise InputError(INVALID_DATA_SOURCE(type=type(item).__name__))
    return items


def validate_arrays(arrays: ArraySource | None) -> tuple[ArrayItem, ...]:
    """Return the items of ``arrays``. An empty glob must not select the default data sets."""
    items = to_tuple(arrays)
    if arrays is not None and not items:
        raise InputError(EMPTY_ARRAYS())
    return items


@dataclass(frozen=True, kw_only=True)
class ArrayOptions(OptionGroup):
    """How to read CEL files."""

    layout: PathLike | None = declare_option(
        None, "The chip's CDF, PGF or Bioconductor package. Default: found by chip name.", "FILE"
    )
    sequences: PathLike | None = declare_option(
        None, "A table or package of probe sequences. Default: found if a measure needs it.", "FILE"
    )
    target: str | None = declare_option(
        None,
        "Which probe sets of a Gene or Exon ST chip: core (the default), extended, full or "
        "probeset.",
        "NAME",
    )
    chip: str | None = declare_option(
        None, "Treat the arrays as this chip, if their headers give it another name.", "NAME"
    )
    exclude: tuple[str, ...] = declare_option((), "Arrays to exclude, by name.", "ARRAY")
    allow_identical: bool = declare_option(False, "Accept arrays that are copies of each other.")


@dataclass(frozen=True, kw_only=True)
class DesignOptions(OptionGroup):
    """What the user knows about the arrays."""

    design: TableSource | None = declare_option(
        None, "A design sheet, with a row for each array.", "SHEET"
    )
    fold_changes: TableSource | None = declare_option(
        None, "The true fold changes, for a design of two groups.", "FILE"
    )
    group: tuple[str, ...] = declare_option(
        (), "The columns of the sheet that define the groups of replicates.", "COLUMN"
    )


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(OptionGroup):
    """The size and the seed of simulated data."""

    quick: bool = declare_option(False, "Simulate chips of 1,000 probe sets, as for CI.")
    seed: int = declare_option(
        0, "The seed of the simulator and of any resampling.", "N", minimum=0
    )


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Everything but a data set's name that says which data to use."""

    arrays: tuple[ArrayItem, ...] = ()
    """The user's CEL files, directories and archives, or else one ``Arrays``."""
    reading: ArrayOptions = ArrayOptions()
    design: DesignOptions = DesignOptions()
    simulation: SimulationOptions = SimulationOptions()

    def __post_init__(self) -> None:
        validate_sources(self.arrays)
