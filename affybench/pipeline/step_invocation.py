"""Call a step's functions, attribute their failures to the step, and validate their results."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, MethodFailed, Unsupported
from affybench.pipeline.recipes import PluginStep, Step
from affybench.runtime.diagnostics import add_context, describe_user_error, format_exception_line
from affybench.steps.contract import Axes, Axis

STEP_RAISED = DiagnosticType("step_raised", Severity.ERROR, "{step} failed: {cause}")
WRONG_RETURN_TYPE = DiagnosticType(
    "wrong_return_type", Severity.ERROR, "{step} must return a {expected}, not a {actual}."
)
AXES_MISMATCH = DiagnosticType(
    "axes_mismatch",
    Severity.ERROR,
    'the table "{name}" has the shape {shape}, which does not match its axes ({axes:list}).',
    "Correct the table, or the `axes` of its step.",
)


@dataclass(frozen=True)
class StepCall:
    """One of a step's functions, bound to the parameters that it names."""

    label: str
    function: Callable[..., Any]
    parameters: dict[str, Any]
    plugin: PluginStep | None = None

    @classmethod
    def from_step(cls, step: Step, function: Callable[..., Any] | None = None) -> StepCall:
        """Bind ``function``, which by default is the step's main function."""
        parameters = dict(step.parameters)
        if function is not None:
            named = inspect.signature(function).parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values()):
                parameters = {key: value for key, value in parameters.items() if key in named}
        return cls(str(step), function or step.type.function, parameters, step.plugin)

    def __call__(self, *arguments: Any) -> Any:
        if self.plugin and self.plugin.activate_imports:
            self.plugin.activate_imports()
        try:
            with np.errstate(all="ignore"):
                return self.function(*arguments, **self.parameters)
        except (Unsupported, MethodFailed) as error:
            raise add_context(error, "step", self.label) from error.__cause__
        except InputError, MemoryError:
            raise
        except (Exception, SystemExit) as error:
            details = (
                describe_user_error(error)
                if self.plugin
                else {"cause": format_exception_line(error)}
            )
            raise MethodFailed(STEP_RAISED(step=self.label, **details)) from error

    def check_result[T](self, result: object, expected: type[T]) -> T:
        """Return ``result`` if it is an instance of ``expected``."""
        if not isinstance(result, expected):
            names = {"expected": expected.__name__, "actual": type(result).__name__}
            raise MethodFailed(WRONG_RETURN_TYPE(step=self.label, **names))
        return result


def resolve_axes(
    name: str,
    shape: tuple[int, ...],
    declared: Mapping[str, Axes],
    lengths: Mapping[Axis, int],
    is_pooled: bool = False,
) -> Axes:
    """Return the axes of the table ``name``, after checking ``shape`` against their ``lengths``.

    An axis that is absent from ``lengths`` may have any length. ``is_pooled`` says that the
    measure's columns are groups of replicates.
    """
    axes = declared[name] if name in declared else _get_default_axes(shape, lengths, is_pooled)
    if len(axes) != len(shape) or any(
        lengths.get(axis, length) != length for axis, length in zip(axes, shape, strict=True)
    ):
        raise MethodFailed(AXES_MISMATCH(name=name, shape=shape, axes=axes))
    return axes


def _get_default_axes(shape: tuple[int, ...], lengths: Mapping[Axis, int], is_pooled: bool) -> Axes:
    """Apply the convention of release 0.2.0, whose plug-in steps could not declare axes.

    Probe sets or probes index the first axis, and arrays the last. A pooled measure's matrices
    have a column per comparison.
    """
    axes = [Axis.OTHER] * len(shape)
    for index, axis in (-1, Axis.ARRAY), (0, Axis.PROBE), (0, Axis.PROBE_SET):
        if shape and shape[index] == lengths.get(axis):
            axes[index] = axis
    if is_pooled and len(shape) > 1:
        axes[-1] = Axis.OTHER
    return tuple(axes)
