"""``prepare``, ``impute`` and ``two_colour``: verbs whose result is one table of values."""

import math
from collections.abc import Iterable
from numbers import Integral

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_tuple
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.options.benchmark import (
    ExecutionOptions,
)
from affybench.options.declaration import (
    Option,
    reject_unused_options,
)
from affybench.options.tables import (
    TABLE_OUT,
    FilterOptions,
    SlideOptions,
    TableReadOptions,
    TransformOptions,
)
from affybench.options.types import (
    MissingCode,
    Names,
    PathLike,
    TableSource,
)
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputFile
from affybench.runtime.paths import to_absolute_path
lazy from affybench.analyses.matrix_preparation import prepare_matrix
lazy from affybench.api.execution import use_execution_options
lazy from affybench.formats.tables.incomplete_matrices import (
    read_incomplete_matrix,
    read_present_fractions,
    write_matrix_frame,
)
lazy from affybench.formats.tables.matrices import validate_matrix_path
lazy from affybench.render.charts.export import write_heatmap
lazy from affybench.runtime.config import track_progress
lazy from affybench.tracks.imputation.matrices import impute_matrix
lazy from affybench.tracks.imputation.registry import create_imputer
lazy from affybench.tracks.table_task import get_table_method
lazy from affybench.tracks.two_colour.differential_expression import compute_spot_statistics
lazy from affybench.tracks.two_colour.normalisation import normalise_slides
lazy from affybench.tracks.two_colour.registry import METHODS
lazy from affybench.tracks.two_colour.slide_reader import read_slides
lazy from affybench.tracks.two_colour.slides import Slides, build_contrast


@declare_verb(
    TransformOptions,
    FilterOptions,
    TableReadOptions,
    matrix=Option("Genes × arrays. Values may be missing.", "MATRIX"),
    heatmap=Option("Draw the arrays' correlations in this .png, .svg or .pdf file.", "FILE"),
    out=TABLE_OUT,
)
def prepare(
    matrix: TableSource,
    *,
    floor: float | None = None,
    ceiling: float | None = None,
    multiply: float = 1,
    shift: float = 0,
    transform: str = "log2",
    parameter: float | None = None,
    routine: bool = True,
    max_missing: float | None = None,
    calls: TableSource | None = None,
    min_present: float | None = None,
    min_mean: float | None = None,
    min_sd: float | None = None,
    min_cv: float | None = None,
    top: int | None = None,
    scale: str | None = None,
    exclude: Names | None = None,
    missing: MissingCode | Iterable[MissingCode] | None = None,
    allow_identical: bool = False,
    trust_values: bool = False,
    heatmap: PathLike | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Transform a matrix, filter its genes and flag outlier arrays, in the order of the options.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        The genes that were kept. ``attrs`` holds how many each filter ``removed``, the
        ``flagged`` arrays and the ``parameter`` used.

    Examples
    --------
    >>> import pandas as pd
    >>> matrix = pd.DataFrame({"a": [256, 16, 1024], "b": [512, 32, 1024]}, ["up", "dim", "flat"])
    >>> kept = affybench.prepare(matrix)
    >>> kept.loc["up"].tolist()
    [8.0, 9.0]
    >>> kept.attrs["removed"]
    {'over 20% missing': 0, 'mean under 7': 1, 'SD under 0.4': 1}
    """
    transformation = TransformOptions(
        floor=floor,
        ceiling=ceiling,
        multiply=multiply,
        shift=shift,
        transform=transform,
        parameter=parameter,
    )
    filters = FilterOptions(
        routine=routine,
        max_missing=max_missing,
        calls=calls,
        min_present=min_present,
        min_mean=min_mean,
        min_sd=min_sd,
        min_cv=min_cv,
        top=top,
    )
    reading = TableReadOptions(
        scale=scale,
        exclude=to_tuple(exclude),
        missing=to_tuple(missing),
        allow_identical=allow_identical,
        trust_values=trust_values,
    )
    if calls is None:
        reject_unused_options(
            filters.find_set_options("min_present"), f"without {format_option('calls')}."
        )
    output = None if out is None else validate_matrix_path(out, inputs=(matrix, calls))
    image = (
        None
        if heatmap is None
        else OutputFile.validate(heatmap, "heatmap", suffixes=(".png", ".svg", ".pdf"))
    )

    source = read_incomplete_matrix(matrix, reading)
    present = None if calls is None else read_present_fractions(calls, source)
    result = prepare_matrix(source, transformation, filters, present)
    arrays = source.table.columns
    table = pd.DataFrame(result.values, source.table.index[result.kept], arrays, copy=False)
    table.attrs = {
        "removed": result.removed,
        "flagged": list(arrays[result.flagged]),
        "parameter": result.parameter,
    }
    if image:
        write_heatmap(image.path, list(arrays), result.correlations, result.flagged)
    if output:
        write_matrix_frame(output, table)
    return table


@declare_verb(
    TableReadOptions,
    ExecutionOptions,
    matrix=Option(
        "Genes × arrays. An array with over 80% of its values missing is refused.", "MATRIX"
    ),
    method=Option("One of the imputation methods that `list` shows.", "NAME"),
    k=Option("The number of neighbours, for a method that has them.", "N", value_type=int),
    components=Option("The number of components, for a method that has them.", "N", value_type=int),
    out=TABLE_OUT,
)
def impute(
    matrix: TableSource,
    method: str = "lsa",
    *,
    k: int | None = None,
    components: int | None = None,
    scale: str | None = None,
    exclude: Names | None = None,
    missing: MissingCode | Iterable[MissingCode] | None = None,
    allow_identical: bool = False,
    trust_values: bool = False,
    jobs: int | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Fill in every missing value of a matrix.

    Linear values are imputed as logs, and known values never change.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        On the scale that the matrix came on. ``attrs`` holds the ``method`` that was used, the
        number of values ``filled`` and the result's ``entropy``.

    Examples
    --------
    >>> import pandas as pd
    >>> matrix = pd.DataFrame({"a": [7, 13], "b": [8, -99], "c": [9, 14]}, ["one", "two"])
    >>> affybench.impute(matrix, "row-mean", missing=-99).loc["two"].tolist()
    [13.0, 13.5, 14.0]
    """
    reading = TableReadOptions(
        scale=scale,
        exclude=to_tuple(exclude),
        missing=to_tuple(missing),
        allow_identical=allow_identical,
        trust_values=trust_values,
    )
    model = create_imputer(method)
    settings = {
        name: value for name, value in (("k", k), ("components", components)) if value is not None
    }
    reject_unused_options(sorted(settings.keys() - model.get_params()), f"for {method}.")
    for name, value in settings.items():
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"{format_option(name)} must be a positive integer, not {value}.")
    model.set_params(**settings)
    output = None if out is None else validate_matrix_path(out, inputs=[matrix])

    source = read_incomplete_matrix(matrix, reading)
    with use_execution_options(ExecutionOptions(jobs=jobs)), track_progress("Imputing"):
        filled = impute_matrix(source, model)
    table = pd.DataFrame(filled.values, source.table.index, source.table.columns, copy=False)
    table.attrs = {
        "method": getattr(model, "choice_", method),
        "filled": filled.imputed_count,
        "entropy": filled.entropy,
    }
    if output:
        write_matrix_frame(output, table)
    return table


@declare_verb(
    SlideOptions,
    ExecutionOptions,
    targets=Option(
        "A sheet with the columns FileName, Cy3 and Cy5, or one .spot, .gpr or .dat file.",
        "TARGETS",
    ),
    normalise=Option("One of the two-colour methods that `list` shows.", "NAME"),
    test=Option(
        "Default: hierarchical, or newton for one slide. With none, the result is each slide's log "
        "ratios of red over green.",
        choices=("hierarchical", "t", "anova", "permutation", "chen", "newton", "none"),
    ),
    control=Option(
        "The sample that is the ratio's denominator. Default: inferred from the names.", "SAMPLE"
    ),
    seed=Option(
        "The seed of the permutations, if there are too many to enumerate.",
        "N",
        value_type=int,
        minimum=0,
    ),
    out=TABLE_OUT,
)
def two_colour(
    targets: PathLike,
    *,
    normalise: str = "print-tip",
    test: str | None = None,
    control: str | None = None,
    genes: PathLike | None = None,
    housekeeping: PathLike | Names | None = None,
    experiment: str | None = None,
    background: str = "subtract",
    min_intensity: float = 0,
    max_intensity: float = math.inf,
    seed: int = 0,
    jobs: int | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    r"""Normalise two-colour slides, and test each spot for a change in expression.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row for each spot. ``attrs`` spells out the ``ratio``, and holds ``normalise``, ``test``
        and the ``slides``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("slide.gpr").write_text(
    ...     "Block,Row,Column,ID,F635 Median,F532 Median,B635 Median,B532 Median,Flags\n"
    ...     "1,1,1,actin,450,450,50,50,0\n"
    ...     "1,1,2,fos,850,250,50,50,0\n"
    ... )
    >>> ratios = affybench.two_colour("slide.gpr", normalise="none", test="none")
    >>> ratios["slide.gpr"].round(6).to_dict()
    {'b1r1c1 actin': 0.0, 'b1r1c2 fos': 2.0}
    """
    options = SlideOptions(
        genes=genes,
        housekeeping=housekeeping,
        experiment=experiment,
        background=background,
        min_intensity=min_intensity,
        max_intensity=max_intensity,
    )
    method = get_table_method(normalise, METHODS).name
    if test == "none":
        reject_unused_options(
            ["control"] * (control is not None), f"with {format_option('test', test)}."
        )
    inputs = (targets, genes, housekeeping)
    output = None if out is None else validate_matrix_path(out, inputs=inputs)
    with use_execution_options(ExecutionOptions(jobs=jobs)):
        slides = read_slides(to_absolute_path(targets), options)
        if out is not None:
            validate_matrix_path(out, inputs=slides.files)
        for note in slides.notes:
            emit_diagnostic(note)
        test = test or ("hierarchical" if len(slides.names) > 1 else "newton")
        is_used = {
            "experiment": test == "hierarchical",
            "housekeeping": method == "housekeeping" or test == "chen",
        }
        reject_unused_options(
            (name for name in options.find_set_options(*is_used) if not is_used[name]),
            f"with {format_option('normalise', method)} and {format_option('test', test)}.",
        )
        log_ratios = normalise_slides(slides, method)
        if test == "none":
            ratio, columns = "Cy5 / Cy3", dict(zip(slides.names, log_ratios.T, strict=True))
        else:
            comparison = build_contrast(slides.cy5, slides.cy3, control)
            ratio = f"{comparison.sample} / {comparison.control}"
            columns = compute_spot_statistics(slides, log_ratios, comparison, test, seed)
    table = pd.DataFrame(columns, pd.Index(_format_spot_names(slides), name="spot"))
    table.attrs = {"ratio": ratio, "normalise": method, "test": test, "slides": slides.names}
    if output:
        write_matrix_frame(output, table)
    return table


def _format_spot_names(slides: Slides) -> list[str]:
    """Prefix each spot's ID and name, which may repeat, with its position."""
    positions = [f"b{block}r{row}c{column}" for block, row, column in slides.positions.tolist()]
    return [
        " ".join(filter(None, labels))
        for labels in zip(positions, *slides.labels.values(), strict=True)
    ]
