"""The contract of a step, built in or written by a user.

A step is a function, declared with ``@step``, whose keyword-only arguments are its parameters.
The type of its first argument is its *shape*:

==============  ===================================  ===============================
argument        what it does                         returns
==============  ===================================  ===============================
``OneArray``    modifies one array in place          extras for that array, or None
``Study``       fits parameters to all the arrays    a ``Fit``
``ProbeSets``   summarises a block of probe sets     a ``Summary``
``Expression``  rescales the finished matrix         an ``Expression``
==============  ===================================  ===============================

A step that fits modifies nothing itself. It declares up to two more functions:

- ``apply(array: OneArray, learned)`` modifies one array in place, and may return extras.
  ``learned`` holds the fit's ``learned`` and this array's row of its ``per_array``. If an array's
  result depends on the same cells of the others, take a ``CellBlock``, and get all ``per_array``.
- ``first(array: OneArray)`` is called on each array before the fit, in the pass that reads it. It
  may modify the array, and returns named vectors, whose sums the fit finds in ``study.totals``.

With ``by_rank``, ``first`` leaves ranks, and ``apply`` takes any ``CellBlock`` of them and replaces
each by a value that depends on that rank alone. The runner can then store ranks, in half the bytes.

A summary may also declare two:

- ``fit(study: Study) -> Fit`` runs before the blocks, which get its values as ``chip_wide``.
- ``apply(block: ProbeSets, learned) -> Summary`` summarises new arrays with this block's rows of
  what the summary ``learned`` from other arrays.

Each of these gets, by keyword, those of the step's parameters that it names.

An *extra* is a named array that a step returns beside its result, such as detection calls. Declare
its ``axes``, so that the runner can join, reorder and label it:
``axes={"calls": (Axis.PROBE_SET, Axis.ARRAY)}``. They are the axes of the finished table, so they
end in ``Axis.ARRAY`` for an extra that is returned array by array. A scalar needs no declaration.
``learned_axes`` does the same for the tables that a ``Summary`` has ``learned``.

A step *freezes* if it can process a new array from a saved fit, without any other new array.
Every ``OneArray`` step does, and every summary with an ``apply``. Any other declares ``freezes``,
and its ``apply`` then gets no ``per_array``. A scaling step that freezes gets a few columns at a
time.

The runner distributes the work over threads or a cluster, and stores the intensities in memory or
on disk; no step knows which. It stores only the cells that some step still needs, so ``mm`` and
``other`` are None unless this step or a later one needs them. A step corrects every plane that is
present, but its result for a plane may depend only on that plane and those in its own ``needs``:
recipes with the same first steps share the result.

A step that cannot process its data raises ``Unsupported`` with the reason. A step never sees
concentrations or which probe sets are spiked.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum, Flag, StrEnum, auto
from functools import cached_property
from typing import Any, Literal

from affybench.model.chip import Chip
from affybench.model.design import Replicates
from affybench.model.errors import Unsupported
from affybench.model.expression import Expression
from affybench.steps.step_data import CellBlock, Fit, Learned, OneArray, ProbeSets, Study, Summary

__all__ = [
    "DECLARED",
    "LINEAR",
    "Axis",
    "Between",
    "CellBlock",
    "Chip",
    "Expression",
    "Fit",
    "Learned",
    "Need",
    "OneArray",
    "ProbeSets",
    "Replicates",
    "Scale",
    "Stage",
    "StepType",
    "Study",
    "Summary",
    "Unsupported",
    "step",
]

# In the order in which a recipe usually runs them.
Stage = Literal["detection", "background", "transform", "normalise", "correct", "summary", "scale"]


class Need(Flag):
    """What a step needs besides PM intensities."""

    NOTHING = 0
    MM = auto()
    # The MMs if the chip has one for every PM. A PM-only chip is also accepted.
    MM_IF_ANY = auto()
    OTHER_CELLS = auto()
    SEQUENCES = auto()
    REPLICATES = auto()


class Scale(Enum):
    POSITIVE = "positive"
    SIGNED = "signed"
    LOG2 = "log2"


LINEAR = (Scale.POSITIVE, Scale.SIGNED)


class Axis(StrEnum):
    """What one axis of an extra is indexed by."""

    PROBE_SET = "probe set"
    PROBE = "probe"
    ARRAY = "array"
    OTHER = "other"
    """Anything else, such as comparisons or coefficients. The runner keeps its order."""


type Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Between:
    """The closed interval of a parameter's valid values: ``Annotated[float, Between(0, 1)]``."""

    low: float
    high: float = float("inf")


@dataclass(frozen=True)
class _Declaration:
    """The arguments of ``step``, which documents them."""

    stage: Stage
    name: str = ""
    _: KW_ONLY
    takes: tuple[Scale, ...] = (Scale.POSITIVE,)
    gives: Scale | None = None
    needs: Need | Callable[..., Need] = Need.NOTHING
    min_arrays: int = 1
    uses_up_mm: bool = False
    pools_replicates: bool = False
    first: Callable[..., Learned] | None = None
    fit: Callable[..., Fit] | None = None
    apply: Callable[..., Any] | None = None
    by_rank: bool = False
    freezes: bool | Callable[..., bool] = False
    attenuates: bool = False
    axes: Mapping[str, Axes] = frozendict()
    learned_axes: Mapping[str, Axes] = frozendict()
    holds: Callable[[int], int] | None = None
    extra_tables: float = 0
    derives: int = 0


@dataclass(frozen=True, kw_only=True)
class StepType(_Declaration):
    """A step's function with its declaration."""

    function: Callable[..., Any]

    @cached_property
    def shape(self) -> type:
        """The type of the function's first argument."""
        return _get_argument_type(self.function)

    @cached_property
    def applies_to(self) -> type:
        """The type of the first argument of ``apply``."""
        assert self.apply is not None
        return _get_argument_type(self.apply)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function, eval_str=True).parameters.items())[1:])


def _get_argument_type(function: Callable[..., Any]) -> type:
    first, *_ = inspect.signature(function, eval_str=True).parameters.values()
    annotation: type = first.annotation
    return annotation


# The built-in steps.
DECLARED: dict[tuple[Stage, str], StepType] = {}


class step(_Declaration):
    """Declare a step, which recipes then name as ``{ stage = "name", parameter = ... }``.

    The function's parameters are annotated ``int``, ``float``, ``bool`` or ``Literal[...]``, with a
    default. ``Annotated[float, Between(0, 1)]`` validates a recipe's value before any work starts.
    The function is returned unchanged, with the declaration as its attribute ``step_type``.

    Parameters
    ----------
    stage, name
        How recipes refer to it. The default name is the function's.
    takes, gives
        The scales that it accepts, and the scale of its result, or None if that is unchanged. For
        a summary that takes only log2, the runner takes the logs of positive intensities.
    needs, freezes
        What it needs besides PMs, and whether it can work from a saved fit. Either may be a
        function, which gets every parameter by keyword.
    min_arrays
        The number of arrays that it needs.
    uses_up_mm
        Whether it invalidates the MMs.
    pools_replicates
        Whether a summary's columns are groups of replicates.
    first, fit, apply, by_rank, axes, learned_axes
        See the documentation of this module.
    attenuates
        Whether a summary shrinks the changes of probe sets that vary little among the fitted
        arrays. Its fit would erase changes in new arrays, so it is never saved. For a fit that is
        already stored, ``apply`` returns the extra ``gain``: the fraction of a change that each
        probe set reports.
    holds, derives, extra_tables
        For the estimate of memory: the number of values that a fit keeps, given the number of
        arrays; the number that it keeps for each array through ``Study.derive``; and the size of
        the standard errors and extras, in expression matrices.
    """

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        declaration: dict[str, Any] = vars(self) | {"name": self.name or function.__name__}
        step_type = vars(function)["step_type"] = StepType(**declaration, function=function)
        if function.__module__.startswith("affybench.steps."):
            DECLARED[step_type.stage, step_type.name] = step_type
        return function
