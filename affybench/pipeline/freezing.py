"""Fit a recipe to reference arrays, and apply that fit to new arrays."""

from dataclasses import replace
from functools import partial

import numpy as np

from affybench.model.chip import Arrays
from affybench.model.design import Replicates
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.expression import Expression
from affybench.model.interface import format_option
from affybench.model.types import Extras, Floats
from affybench.pipeline.method_files import list_measure_names
from affybench.pipeline.recipes import Recipe, load_recipe
from affybench.pipeline.reference_profile import (
    ReferenceProfile,
    build_profile,
    compute_level_ranks,
)
from affybench.pipeline.runner import WorkspaceFactory, run_recipe_in_workspace
from affybench.pipeline.saved_fits import SavedFit
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.scratch import to_numpy_array
from affybench.steps.contract import OneArray

_FREEZABLE_HINT = "These measures can be frozen: {measures:list30}."
NO_FROZEN_FORM = DiagnosticType(
    "no_frozen_form",
    Severity.ERROR,
    "{method} has no frozen form, since {steps:list} needs all the arrays together.",
    _FREEZABLE_HINT,
)
FIT_WOULD_ERASE_CHANGES = DiagnosticType(
    "fit_would_erase_changes",
    Severity.ERROR,
    "a fit of {method} cannot be saved: {steps:list} flattens every probe set that varies little "
    "among the reference arrays, so the fit would erase real changes in new arrays.",
    "Run it on all the arrays together. " + _FREEZABLE_HINT,
)
UNMEASURABLE_PROBE_SETS = DiagnosticType(
    "unmeasurable_probe_sets",
    Severity.WARNING,
    "This fit of {method} cannot measure {count:#probe set} of {total:,}: they varied so little "
    "among its reference arrays that it reports under half of any change. They are "
    "{probe_sets:list}.",
    'The extra table "gain" is under 0.5 for each of them. Run {method} on all the arrays '
    "together, or freeze another measure.",
)
ARRAYS_UNLIKE_REFERENCE = DiagnosticType(
    "arrays_unlike_reference",
    Severity.WARNING,
    "The fit's reference arrays are unlike {count:#array}: {arrays:list}. The distance (1 minus "
    "the correlation) is up to {max_distance:.3f}, and the limit is {limit:.3f}. Another tissue "
    "or protocol, or poor quality, can bias their values.",
    "Fit to arrays like these, or process all the arrays together.",
)
REFERENCE_NOT_RECORDED = DiagnosticType(
    "reference_not_recorded",
    Severity.INFO,
    "This fit has no profile of its reference arrays, so new arrays are not compared with them.",
    "A fit made again with {@save_fit} has one.",
)

_MIN_GAIN = 0.5
# The extra that carries the result of inspecting the raw arrays.
_INSPECTION = "reference/inspection"


def require_freezable(recipe: Recipe, *, is_new_fit: bool) -> None:
    """Raise ``InputError`` if ``recipe`` cannot use a fit or, with ``is_new_fit``, save one."""
    if steps := [step for step in recipe.steps if not step.can_freeze]:
        diagnostic_type = NO_FROZEN_FORM
    elif is_new_fit and (steps := [step for step in recipe.steps if step.type.attenuates]):
        diagnostic_type = FIT_WOULD_ERASE_CHANGES
    else:
        return
    measures = [
        name
        for name in list_measure_names()
        if all(step.can_freeze and not step.type.attenuates for step in load_recipe(name).steps)
    ]
    raise InputError(diagnostic_type(method=recipe.name, steps=steps, measures=measures))


def create_fit(
    recipe: Recipe, arrays: Arrays, replicates: Replicates | None, workspace: WorkspaceFactory
) -> tuple[Expression, SavedFit]:
    """Run ``recipe`` on the reference ``arrays``, and return its result with the fit."""
    if len(arrays.names) < 2:
        raise InputError(
            f"{format_option('save_fit')} needs at least two arrays, not {len(arrays.names)}. "
            "Ten or more are recommended."
        )
    code_hashes = [step.plugin.compute_code_hash() for step in recipe.steps if step.plugin]
    expression, states = run_recipe_in_workspace(
        recipe, arrays, replicates, workspace=workspace, inspect_array=_inspect_reference_array
    )
    expression, ranks = _pop_inspection(expression)
    profile = build_profile(arrays.chip, ranks.T)
    return expression, SavedFit(recipe, arrays.chip, arrays.names, states, profile, code_hashes)


def apply_fit(
    fit: SavedFit, arrays: Arrays, replicates: Replicates | None, workspace: WorkspaceFactory
) -> Expression:
    """Compute the values of ``arrays`` from ``fit``, and warn where the fit does not suit them."""
    expression, _ = run_recipe_in_workspace(
        fit.recipe,
        arrays,
        replicates,
        frozen=fit.states,
        workspace=workspace,
        inspect_array=partial(_inspect_new_array, fit.profile) if fit.profile else None,
    )
    if fit.profile:
        expression, distances = _pop_inspection(expression)
        _warn_of_unlike_arrays(arrays.names, distances, fit.profile.limit)
    else:
        emit_diagnostic(REFERENCE_NOT_RECORDED())
    if any(step.type.attenuates for step in fit.recipe.steps):
        _warn_of_unmeasurable_sets(fit.recipe, expression)
    return expression


def _inspect_reference_array(array: OneArray) -> Extras:
    return {_INSPECTION: compute_level_ranks(array)}


def _inspect_new_array(profile: ReferenceProfile, array: OneArray) -> Extras:
    return {_INSPECTION: np.array(profile.compute_distance(array))}


def _pop_inspection(expression: Expression) -> tuple[Expression, Floats]:
    extras = dict(expression.extras)
    inspection = to_numpy_array(extras.pop(_INSPECTION))
    return replace(expression, extras=extras), inspection


def _warn_of_unlike_arrays(names: tuple[str, ...], distances: Floats, limit: float) -> None:
    if unlike := [names[index] for index in np.flatnonzero(distances > limit)]:
        emit_diagnostic(
            ARRAYS_UNLIKE_REFERENCE(
                count=len(unlike), arrays=unlike, max_distance=distances.max(), limit=limit
            )
        )


def _warn_of_unmeasurable_sets(recipe: Recipe, expression: Expression) -> None:
    gains = to_numpy_array(expression.extras["gain"])
    if names := [expression.probe_sets[index] for index in np.flatnonzero(gains < _MIN_GAIN)]:
        emit_diagnostic(
            UNMEASURABLE_PROBE_SETS(
                method=recipe.name, count=len(names), total=len(gains), probe_sets=names
            )
        )
