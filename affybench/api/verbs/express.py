"""``express``: compute one measure from CEL files."""

from typing import Literal, overload

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list, to_tuple
from affybench.options.benchmark import (
    ExecutionOptions,
    ExpressOptions,
)
from affybench.options.data import (
    ARRAYS_OR_DATASET,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
)
from affybench.options.declaration import Option
from affybench.options.types import ArraySource, ByteSize, Names, PathLike, TableSource
lazy from affybench.api.expression_job import VALUES, ExpressRequest, compute_expression
lazy from affybench.runtime.scratch import to_numpy_array
lazy from affybench.tracks.expression.methods import MethodSpec


@overload
def express(
    method: MethodSpec,
    paths: ArraySource,
    *,
    extras: None = ...,
    layout: PathLike | None = ...,
    sequences: PathLike | None = ...,
    target: str | None = ...,
    chip: str | None = ...,
    exclude: Names | None = ...,
    allow_identical: bool = ...,
    quick: bool = ...,
    seed: int = ...,
    design: TableSource | None = ...,
    group: Names | None = ...,
    scale: Literal["log2", "linear"] = ...,
    save_fit: PathLike | None = ...,
    fit: PathLike | None = ...,
    memory: ByteSize | None = ...,
    scratch: PathLike | None = ...,
    scheduler: str | None = ...,
    jobs: int | None = ...,
    out: PathLike | None = ...,
) -> pd.DataFrame: ...
@overload
def express(
    method: MethodSpec,
    paths: ArraySource,
    *,
    extras: Names,
    layout: PathLike | None = ...,
    sequences: PathLike | None = ...,
    target: str | None = ...,
    chip: str | None = ...,
    exclude: Names | None = ...,
    allow_identical: bool = ...,
    quick: bool = ...,
    seed: int = ...,
    design: TableSource | None = ...,
    group: Names | None = ...,
    scale: Literal["log2", "linear"] = ...,
    save_fit: PathLike | None = ...,
    fit: PathLike | None = ...,
    memory: ByteSize | None = ...,
    scratch: PathLike | None = ...,
    scheduler: str | None = ...,
    jobs: int | None = ...,
    out: PathLike | None = ...,
) -> dict[str, pd.DataFrame]: ...
@declare_verb(
    ArrayOptions,
    DesignOptions,
    SimulationOptions,
    ExpressOptions,
    ExecutionOptions,
    method=Option(
        "A measure's name, or a .toml or .py file.",
        "METHOD",
        "It may also be a function or a recipe.",
    ),
    paths=ARRAYS_OR_DATASET,
    extras=Option(
        'Further tables, such as "se", or "calls" for MAS 5.0.',
        "NAME=FILE",
        item_name="extra",
        is_repeatable=True,
    ),
)
def express(
    method: MethodSpec,
    paths: ArraySource,
    *,
    extras: Names | None = None,
    layout: PathLike | None = None,
    sequences: PathLike | None = None,
    target: str | None = None,
    chip: str | None = None,
    exclude: Names | None = None,
    allow_identical: bool = False,
    quick: bool = False,
    seed: int = 0,
    design: TableSource | None = None,
    group: Names | None = None,
    scale: Literal["log2", "linear"] = "log2",
    save_fit: PathLike | None = None,
    fit: PathLike | None = None,
    memory: ByteSize | None = None,
    scratch: PathLike | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """Compute one expression measure from CEL files.

    {parameters}

    Returns
    -------
    DataFrame or dict
        A row per probe set and a column per array. With ``extras``, a dict of those tables and
        ``"values"``. A table too large for ``memory`` is read from disk as it is used.

    Examples
    --------
    >>> rma = affybench.express("rma", "sim-dense", quick=True, save_fit="fit.npz")
    >>> len(rma)
    1000
    >>> one = affybench.open_arrays("sim-dense", quick=True).take([0])
    >>> frozen = affybench.express("rma", one, fit="fit.npz")
    >>> bool((frozen - rma[frozen.columns]).abs().max(axis=None) < 1e-9)
    True
    """
    request = ExpressRequest(
        method=method,
        extras=dict.fromkeys(to_list(extras)),
        options=ExpressOptions(scale=scale, save_fit=save_fit, fit=fit, out=out),
        data=DataOptions(
            arrays=to_tuple(paths),
            reading=ArrayOptions(
                layout=layout,
                sequences=sequences,
                target=target,
                chip=chip,
                exclude=to_tuple(exclude),
                allow_identical=allow_identical,
            ),
            design=DesignOptions(design=design, group=to_tuple(group)),
            simulation=SimulationOptions(quick=quick, seed=seed),
        ),
        execution=ExecutionOptions(jobs=jobs, memory=memory, scratch=scratch, scheduler=scheduler),
    )
    expression, tables = compute_expression(request)
    frames = {
        name: pd.DataFrame(
            to_numpy_array(values), pd.Index(rows, name="probe_set"), list(columns), copy=False
        )
        for name, (rows, columns, values) in tables.items()
    }
    frames[VALUES].attrs["floored_fraction"] = expression.floored_fraction
    return frames if request.extras else frames[VALUES]
