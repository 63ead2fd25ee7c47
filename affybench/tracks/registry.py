"""The tracks, declared once. This module imports no track, so any layer can read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, get_args

from affybench.model.design import DesignKind
from affybench.model.errors import create_unknown_name_error
from affybench.model.interface import format_option
from affybench.options.declaration import reject_unused_options


@dataclass(frozen=True, kw_only=True)
class Track:
    """A kind of benchmark, and the properties of it on which results and reports depend."""

    name: str
    planner: str
    """``module:name`` of the function from a ``BenchmarkRequest`` to the tasks."""
    registry_module: str | None = None
    """The module with its ``METHODS``, ``METRICS``, ``SIMULATED`` and ``TITLE``, if it has one."""
    options: frozenset[str] | None = None
    """The input and scoring options of ``run`` that it supports. None means all."""
    dataset_kinds: tuple[str, ...]
    """The values of ``DatasetResult.kind`` that belong to it."""
    column_noun: str
    row_noun: str
    bootstrap_unit: str | None = None
    """What its intervals resample, if that does not depend on the design."""
    has_design: bool = False
    """Whether it scores expression values against a ``Design``.

    Then its overall score has the standard components, its simulated data come from the array
    simulator, and scaling all values down improves its error metrics.
    """
    spreads_are_errors: bool = False
    """Whether its spreads are distances from the truth, which shrinkage does not reduce."""

    def reject_unsupported_options(self, option_names: Sequence[str]) -> None:
        """Raise ``InputError`` if this track would ignore any of ``option_names``."""
        if self.options is None:
            return
        reject_unused_options(
            (name for name in option_names if name not in self.options),
            f"with {format_option('track', self.name)}, which takes its data from "
            f"{format_option('datasets')} alone.",
        )

    def load_planner(self) -> Callable[[Any], list[Any]]:
        """Import the track, and return its ``planner``."""
        planner: Callable[[Any], list[Any]] = resolve_name(self.planner)
        return planner


DEFAULT_TRACK = Track(
    name="expression",
    planner="affybench.tracks.expression.planning:plan_tasks",
    dataset_kinds=get_args(DesignKind),
    column_noun="array",
    row_noun="probe set",
    has_design=True,
)
TRACKS: Mapping[str, Track] = frozendict(
    (track.name, track)
    for track in (
        DEFAULT_TRACK,
        Track(
            name="imputation",
            planner="affybench.tracks.imputation.task:ImputationTask.plan_tasks",
            registry_module="affybench.tracks.imputation.registry",
            options=frozenset({"exclude", "allow_identical", "scale", "trust_values"}),
            dataset_kinds=("imputation",),
            column_noun="array",
            row_noun="gene",
            bootstrap_unit="genes",
            spreads_are_errors=True,
        ),
        Track(
            name="two-colour",
            planner="affybench.tracks.two_colour.task:TwoColourTask.plan_tasks",
            registry_module="affybench.tracks.two_colour.registry",
            options=frozenset(),
            dataset_kinds=("two-colour",),
            column_noun="slide",
            row_noun="spot",
            bootstrap_unit="spots",
        ),
    )
)


def get_track(name: str) -> Track:
    """Return the track called ``name``, or raise ``InputError``."""
    if name not in TRACKS:
        raise create_unknown_name_error("track", name, TRACKS)
    return TRACKS[name]


def get_track_of_kind(dataset_kind: str) -> Track:
    """Return the track to which a ``DatasetResult.kind`` or one of ``Metric.kinds`` belongs."""
    matches = (track for track in TRACKS.values() if dataset_kind in track.dataset_kinds)
    return next(matches, DEFAULT_TRACK)
