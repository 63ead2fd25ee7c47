"""``list``: describe the measures, steps, data sets and metrics."""

import builtins
import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.errors import create_unknown_name_error
from affybench.options.declaration import (
    Option,
)
from affybench.tracks.registry import TRACKS
lazy from affybench.data.dataset_registry import list_dataset_names, load_dataset
lazy from affybench.metrics.registry import METRICS
lazy from affybench.pipeline.method_files import list_measure_names
lazy from affybench.pipeline.recipes import get_step_types, load_recipe, parse_step
lazy from affybench.plugins.module_loader import get_entry_points
lazy from affybench.tracks.expression.controls import CONTROLS

type Rows = builtins.list[dict[str, Any]]


@declare_verb(
    what=Option(
        "methods, steps, datasets or metrics; or another track's name, for all of its own.", "WHAT"
    )
)
def list(what: str = "methods") -> pd.DataFrame:
    """Describe the measures, steps, data sets or metrics.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        ``name``, ``description``, and further columns that depend on ``what``.

    Examples
    --------
    >>> affybench.list("methods").set_index("name").steps["rma"]
    'rma → quantiles → median-polish'
    """
    what = {"measures": "methods", "data-sets": "datasets"}.get(what, what)
    if what not in KINDS:
        raise create_unknown_name_error("list", what, KINDS)
    return pd.DataFrame(KINDS[what]())


def _format_needs(needs: Any, arrays: int) -> str:
    words = {"MM": "MMs", "SEQUENCES": "sequences", "REPLICATES": "replicate labels"}
    names = [words[need.name] for need in needs if need.name in words]
    return ", ".join(names + [f"{arrays} arrays"] * (arrays > 1))


def _list_methods() -> Rows:
    rows: Rows = [
        {
            "name": recipe.name,
            "description": recipe.description,
            "steps": " → ".join(step.name for step in recipe.steps),
            "needs": _format_needs(
                recipe.needs, max(step.type.min_arrays for step in recipe.steps)
            ),
        }
        for recipe in map(load_recipe, list_measure_names())
    ]
    others = {entry.name: f"Installed: {entry.value}" for entry in get_entry_points("methods")}
    others |= {name: control.description for name, control in CONTROLS.items()}
    blank = {"steps": "", "needs": ""}
    return rows + [{"name": name, "description": text} | blank for name, text in others.items()]


def _list_steps() -> Rows:
    rows = []
    for (stage, name), kind in get_step_types().items():
        step = parse_step({stage: name})
        rows.append(
            {
                "name": f'{stage} = "{name}"',
                "description": (inspect.getdoc(kind.function) or "").partition("\n")[0],
                "parameters": ", ".join(
                    f"{key} = {_format_toml_value(value)}" for key, value in step.parameters
                ),
                "takes": " or ".join(scale.value for scale in kind.takes),
                "needs": _format_needs(step.needs, kind.min_arrays),
            }
        )
    for row in rows:
        row["description"] = row["description"].replace("``", "")
    blank = {"parameters": "", "takes": "", "needs": ""}
    return rows + [
        {"name": f'"{entry.name}"', "description": f"Installed: {entry.value}"} | blank
        for entry in get_entry_points("steps")
    ]


def _format_toml_value(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()


def _list_datasets() -> Rows:
    return [
        {
            "name": dataset.name,
            "description": dataset.title,
            "data": "simulated" if dataset.simulated else "real",
            "kind": dataset.design.kind,
            "arrays": len(dataset.design.arrays),
        }
        for dataset in map(load_dataset, list_dataset_names())
    ]


def _list_metrics() -> Rows:
    return [
        {
            "name": metric.id,
            "description": metric.meaning,
            "ideal": "set by the design" if metric.ideal is None else f"{metric.ideal:g}",
            "kinds": ", ".join(metric.kinds),
        }
        for metric in METRICS.values()
    ]


def _list_track(module_name: str) -> Rows:
    track = import_module(module_name)
    rows = [(method.name, method.description, "method") for method in track.METHODS.values()]
    rows.append((track.SIMULATED, track.TITLE, "data set"))
    rows += [(metric.id, metric.meaning, "metric") for metric in track.METRICS.values()]
    return [dict(zip(("name", "description", "kind"), row, strict=True)) for row in rows]


KINDS: dict[str, Callable[[], Rows]] = {
    "methods": _list_methods,
    "steps": _list_steps,
    "datasets": _list_datasets,
    "metrics": _list_metrics,
} | {
    track.name: partial(_list_track, track.registry_module)
    for track in TRACKS.values()
    if track.registry_module
}
