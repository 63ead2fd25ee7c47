"""A data set of the expression track."""

from collections.abc import Callable
from dataclasses import dataclass, field

from affybench.model.chip import Arrays
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic
from affybench.model.expression import Expression


@dataclass(frozen=True, eq=False)
class Dataset:
    """A description of a data set, which holds no intensities."""

    name: str
    title: str
    design: Design
    # Returns the arrays, in any order. It may download or simulate, so scoring a finished matrix
    # never calls it.
    open: Callable[[], Arrays]
    simulated: bool = False
    # For simulated data: the simulator's version, the seeds and the size.
    identity: dict[str, str] = field(default_factory=dict)
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    # Facts to report, such as the columns of a sheet that were ignored.
    notes: tuple[Diagnostic, ...] = ()
    # The number of probe sets on the whole chip, on which the published scores rest.
    probe_sets: int | None = None
    # Where each method's published scores were printed.
    published_sources: dict[str, str] = field(default_factory=dict)
    # The names of the arrays that the user excluded, and of the layout file, if one was passed.
    excluded: tuple[str, ...] = ()
    layout: str = ""
    # For simulated data: each transcript's true amount on each array, 0 where it is absent.
    truth: Callable[[], Expression] | None = None
