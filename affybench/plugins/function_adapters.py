"""Adapt a plain function of NumPy arrays to the step contract.

Its first argument is, by stage: for ``summary``, one probe set's log2 values, probes × arrays; for
``normalise``, probes × arrays; for ``scale``, probe sets × arrays; and otherwise one array's PMs.
"""

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, MethodFailed
from affybench.model.expression import Expression
from affybench.model.types import Extras, Floats
from affybench.steps.contract import (
    LINEAR,
    Axis,
    Fit,
    Learned,
    Need,
    OneArray,
    ProbeSets,
    Scale,
    Stage,
    StepType,
    Study,
    Summary,
)

WRONG_STAGE = DiagnosticType(
    "step_wrong_stage", Severity.ERROR, '{step} is declared as a step of the stage "{stage}".'
)
RETURNED_NONE = DiagnosticType(
    "step_returned_none", Severity.ERROR, "it returned nothing, and must return {expected}."
)
WRONG_SHAPE = DiagnosticType(
    "step_wrong_shape",
    Severity.ERROR,
    "it returned the shape {shape}, and must return {expected}: {expected_shape}.",
)

_SHAPES = (OneArray, Study, ProbeSets, Expression)
_TAKES: dict[Stage, tuple[Scale, ...]] = {
    "detection": LINEAR,
    "background": LINEAR,
    "transform": LINEAR,
    "normalise": tuple(Scale),
    "correct": LINEAR,
    "summary": (Scale.LOG2,),
    "scale": tuple(Scale),
}
# A plain function need not be thread-safe.
_CALL_LOCK = threading.Lock()


def create_step_type(function: Callable[..., Any], stage: Stage, label: str) -> StepType:
    """Return the type that ``@step`` declared or the stage's default, with any adapter."""
    gives = Scale.LOG2 if stage == "transform" else None
    default = StepType(stage, function=function, takes=_TAKES[stage], gives=gives)
    step_type: StepType = getattr(function, "step_type", default)
    if step_type.stage != stage:
        raise InputError(WRONG_STAGE(step=label, stage=step_type.stage))
    first, *others = _get_parameters(function, label)
    if first.annotation in _SHAPES:
        if first.annotation is Study and step_type.apply is None:
            raise InputError(f"{label} fits a Study, so declare it with @step(..., apply=...).")
        return replace(step_type, function=function)
    adapter = _ADAPTERS.get(stage, _ArrayAdapter)(function, others)
    step_type = replace(
        step_type, function=adapter, apply=_assign_planes if stage == "normalise" else None
    )
    if stage == "detection":
        step_type = replace(step_type, axes={"detection": (Axis.PROBE_SET, Axis.ARRAY)})
    if "mm" in adapter.requested and isinstance(step_type.needs, Need):
        step_type = replace(step_type, needs=step_type.needs | Need.MM)
    # A function that requests MMs or offsets modifies only the PMs, which invalidates the MMs.
    is_pm_only = stage == "correct" or (adapter.requested and stage in ("background", "transform"))
    return replace(step_type, uses_up_mm=True) if is_pm_only else step_type


def _get_parameters(function: Callable[..., Any], label: str) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise InputError(f"{label} has no signature. Wrap it in a Python function.") from None
    if not signature.parameters:
        raise InputError(f"{label} has no parameters. Its first must take the values.")
    # An annotation may name what is imported only for type checkers.
    with suppress(NameError):
        signature = inspect.signature(function, eval_str=True)
    return list(signature.parameters.values())


class _Adapter:
    """A callable with the signature of a step of ``shape``, and the plain function's parameters."""

    shape: ClassVar[type]
    # The data that the function gets too, if it has parameters of these names.
    optional_inputs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, function: Callable[..., Any], parameters: list[inspect.Parameter]) -> None:
        self.function = function
        self.requested = [
            parameter.name for parameter in parameters if parameter.name in self.optional_inputs
        ]
        subject = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY, annotation=self.shape)
        keywords = [
            parameter
            if parameter.kind is parameter.VAR_KEYWORD
            else parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in parameters
            if parameter.name not in self.requested
            and parameter.kind is not parameter.VAR_POSITIONAL
        ]
        self.__signature__ = inspect.Signature([subject, *keywords])

    def __call__(self, subject: Any, /, **parameters: Any) -> Any:
        raise NotImplementedError

    def call_function(
        self, values: Floats, inputs: dict[str, Any], parameters: dict[str, Any]
    ) -> Any:
        # Copies, since the function may modify its arguments.
        data = {name: np.array(inputs[name], order="C") for name in self.requested}
        return self.function(np.array(values, order="C"), **data, **parameters)


def _validate_result(result: object, shape: tuple[int, ...], expected: str) -> Floats:
    if result is None:
        raise MethodFailed(RETURNED_NONE(expected=expected))
    # A copy, in case the function fills the same array each time.
    values = np.array(result, dtype=np.float64)
    if isinstance(result, np.ma.MaskedArray):
        values[np.ma.getmaskarray(result)] = np.nan
    if values.shape != shape:
        raise MethodFailed(WRONG_SHAPE(shape=values.shape, expected=expected, expected_shape=shape))
    return values


class _ArrayAdapter(_Adapter):
    shape, optional_inputs = OneArray, ("mm", "offsets")

    def __call__(self, array: OneArray, /, **parameters: Any) -> Extras | None:
        inputs = {"mm": array.mm, "offsets": array.chip.offsets}
        # Later steps that use other cells need them treated as the PMs were.
        for plane in [array.pm] if self.requested else array.planes():
            with _CALL_LOCK:
                result = self.call_function(plane, inputs, parameters)
            plane[:] = _validate_result(result, plane.shape, "a value for each probe")
        return None


class _DetectionAdapter(_ArrayAdapter):
    def __call__(self, array: OneArray, /, **parameters: Any) -> Extras:
        with _CALL_LOCK:
            calls = self.call_function(
                array.pm, {"mm": array.mm, "offsets": array.chip.offsets}, parameters
            )
        count = len(array.chip.probe_sets)
        return {"detection": _validate_result(calls, (count,), "a value for each probe set")}


class _StudyAdapter(_Adapter):
    shape = Study

    def __call__(self, study: Study, /, **parameters: Any) -> Fit:
        planes = {}
        for name, table in study.tables().items():
            values = table[:].T
            result = self.call_function(values, {}, parameters)
            planes[str(name)] = _validate_result(result, values.shape, "probes × arrays").T
        return Fit(per_array=planes)


def _assign_planes(array: OneArray, learned: Learned) -> None:
    for name, values in learned.items():
        getattr(array, name)[:] = values


class _SummaryAdapter(_Adapter):
    shape, optional_inputs = ProbeSets, ("mm",)

    def __call__(self, block: ProbeSets, /, **parameters: Any) -> Summary:
        values, errors, shape = [], [], (len(block.pm),)
        with _CALL_LOCK:
            for start, stop in zip(block.offsets[:-1], block.offsets[1:], strict=True):
                mm = None if block.mm is None else block.mm[:, start:stop].T
                result = self.call_function(block.pm[:, start:stop].T, {"mm": mm}, parameters)
                if isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]) == 1:
                    result, error = result
                    errors.append(_validate_result(error, shape, "a standard error for each array"))
                values.append(_validate_result(result, shape, "a value for each array"))
        return Summary(np.array(values), np.array(errors) if errors else None)


class _MatrixAdapter(_Adapter):
    shape = Expression

    def __call__(self, expression: Expression, /, **parameters: Any) -> Expression:
        logs = expression.as_log2()
        result = self.call_function(logs.values, {}, parameters)
        values = _validate_result(result, logs.values.shape, "probe sets × arrays")
        # The function's effect on the standard errors is unknown.
        return replace(logs, values=values, se=None)


_ADAPTERS: dict[Stage, type[_Adapter]] = {
    "detection": _DetectionAdapter,
    "normalise": _StudyAdapter,
    "summary": _SummaryAdapter,
    "scale": _MatrixAdapter,
}
