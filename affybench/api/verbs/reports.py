"""``verdict``, ``table`` and ``report``: present stored results."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_tuple
from affybench.options.declaration import Option, create_missing_option_error, reject_unused_options
from affybench.options.results import RESULTS, RankingOptions, SelectionOptions, TableOptions
from affybench.options.types import DisplayNames, Names, PathLike, ResultSources
from affybench.runtime.outputs import OutputDirectory, OutputFile
lazy from affybench.api.result_loading import (
    flatten_sources,
    list_stored_files,
    load_published_results,
    load_results,
    parse_display_names,
)
lazy from affybench.render.pages.report import render_report
lazy from affybench.render.tables.formats import format_tables, resolve_table_format
lazy from affybench.render.tables.frames import create_verdict_frame
lazy from affybench.render.tables.selection import list_renamable_names, select_tables
lazy from affybench.render.text.methods import METHODS_FILE_NAMES, format_methods_files
lazy from affybench.results.storage import REPORT_FILE_NAME


@declare_verb(RankingOptions, results=RESULTS)
def verdict(
    *results: ResultSources,
    reference: str | None = None,
    weights: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Say which method to use, from its overall scores on all the data sets.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        A row for each method on real ``data``, and one on simulated, best first. ``score`` has a
        90% interval from ``low`` to ``high``. ``apart`` says why a method has no ``rank``.
        ``tied_with`` names those that it cannot be told from, ``shortfall`` is the furthest it
        falls behind a data set's leader, and ``leads`` is how often it comes first under other
        weights. ``attrs["text"]`` has the verdict in words.

    Examples
    --------
    >>> scores = affybench.run("sim-dense", ["rma", "mas5"], quick=True)
    >>> affybench.verdict(scores)[["data", "method", "rank"]]
            data method  rank
    0  simulated    rma     1
    1  simulated   mas5     2
    """
    # The verdict always ranks by the overall score.
    ranking = RankingOptions(reference=reference, rank_by="", weights=weights or {})
    return create_verdict_frame(load_results(results, ranking))


@declare_verb(
    TableOptions,
    SelectionOptions,
    RankingOptions,
    results=RESULTS,
    out=Option("The file to write.", "FILE", "It may be an open stream. Default: write nothing."),
)
def table(
    *results: ResultSources,
    format: str | None = None,
    out: PathLike | TextIO | None = None,
    one_table: bool = False,
    datasets: Names | None = None,
    methods: Names | None = None,
    metrics: Names | None = None,
    preset: str | None = None,
    names: DisplayNames = (),
    digits: int | None = None,
    ideal: bool = True,
    intervals: bool = False,
    published: bool = False,
    published_only: bool = False,
    reference: str | None = None,
    rank_by: str | None = None,
    weights: Mapping[str, float] | None = None,
    rows: str | None = None,
    standalone: bool = False,
    label: str | None = None,
) -> pd.DataFrame:
    """Write tables for a paper, as LaTeX, Markdown, CSV or HTML.

    {parameters}

    Returns
    -------
    pandas.DataFrame
        The cells of the data sets' tables, unrounded and one to a row; or, where the verdict is
        the one table, its cells.

    Examples
    --------
    >>> scores = affybench.run("sim-dense", ["rma", "mas5"], quick=True)
    >>> cells = affybench.table(scores, metrics="overall", ideal=False, out="scores.tex")
    >>> cells["method"].tolist()
    ['rma', 'mas5']
    """
    sources = flatten_sources(results)
    published_only = published_only or (published and not sources)
    output = None
    if isinstance(out, str | Path):
        output = OutputFile.validate(out, inputs=list_stored_files(sources))
    options = TableOptions(
        format=format,
        one_table=one_table,
        metrics=to_tuple(metrics),
        preset=preset,
        digits=digits,
        ideal=ideal,
        intervals=intervals,
        published=published or published_only,
        published_only=published_only,
        rows=rows,
        standalone=standalone,
        label=label,
    )
    ranking = RankingOptions(reference=reference, rank_by=rank_by, weights=weights or {})
    format = resolve_table_format(format, output.path if output else None)
    if format != "latex":
        reject_unused_options(
            options.find_set_options("standalone", "label"), f"in {format}: only in LaTeX."
        )
    if published_only:
        unused = options.find_set_options("intervals") + ranking.find_set_options()
        reject_unused_options(unused, "for published scores alone.")
    published_results = load_published_results() if options.published else None
    loaded = (
        published_results if published_results and not sources else load_results(sources, ranking)
    )
    selection = SelectionOptions(
        datasets=to_tuple(datasets),
        methods=to_tuple(methods),
        names=parse_display_names(names, list_renamable_names(loaded)),
    )
    tables, cells = select_tables(
        loaded, replace(options, format=format), selection, published_results
    )
    text = format_tables(tables, format, rows, standalone=standalone, label=label)
    if output:
        output.write_text(text)
    elif out and not isinstance(out, str | Path):
        out.write(text)
    return cells


@declare_verb(
    RankingOptions,
    results=RESULTS,
    out=Option("The HTML file. Default: report.html in the one results directory.", "FILE"),
    methods_text=Option(
        "Also write one methods text for all the results to this directory, as methods.txt, "
        "methods.tex and references.bib.",
        "DIR",
    ),
)
def report(
    *results: ResultSources,
    out: PathLike | None = None,
    methods_text: PathLike | None = None,
    reference: str | None = None,
    rank_by: str | None = None,
    weights: Mapping[str, float] | None = None,
) -> Path:
    """Write the report: one HTML file that needs no network.

    {parameters}

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> scores = affybench.run("sim-hgu95a", methods=["rma", "mas5"], quick=True)
    >>> affybench.report(scores, reference="rma", out="report.html").name
    'report.html'
    """
    sources = flatten_sources(results)
    if out is not None:
        path = Path(out).expanduser()
        write_page: Callable[[str], None] = OutputFile.validate(
            out, suffixes=(".html", ".htm")
        ).write_text
    elif len(sources) == 1 and not isinstance(sources[0], pd.DataFrame):
        path = Path(sources[0]).expanduser() / REPORT_FILE_NAME
        write_page = partial(OutputDirectory.validate(sources[0], ()).write_text, REPORT_FILE_NAME)
    else:
        raise create_missing_option_error(
            "out", "is required, unless the results are one directory."
        )
    text_directory = None
    if methods_text is not None:
        text_directory = OutputDirectory.validate(
            methods_text, METHODS_FILE_NAMES, option="methods_text"
        )
    loaded = load_results(
        sources, RankingOptions(reference=reference, rank_by=rank_by, weights=weights or {})
    )
    write_page(render_report(loaded))
    if text_directory:
        text_directory.write_texts(format_methods_files(loaded))
    return path
