"""The methods text: a paper's methods section, and the BibTeX entries that it cites.

It states what was compared, on which data and how. It contains no path, option, command or advice.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from affybench.model.diagnostics import (
    format_count,
    format_diagnostic,
    format_template,
    prefix_diagnostic,
)
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult, MethodInfo
from affybench.render.escaping import escape_latex, replace_control_characters
from affybench.render.formatting import (
    ensure_full_stop,
    format_dataset_size,
    format_method_clauses,
    group_names_by_text,
    join_names,
)
from affybench.render.notes import describe_tuning, is_user_method
from affybench.render.text.citations import Bibliography, is_library_key
from affybench.render.verdict_text import describe_overall_score, format_exclusion_reasons
from affybench.results.overall_score import get_scored_metrics
from affybench.results.verdict import compute_verdicts
from affybench.tracks.registry import get_track_of_kind

METHODS_FILE_NAMES = ("methods.txt", "methods.tex", "references.bib")

# The steps that affybench introduced. The citations of a recipe that has one are to prior work.
_ORIGINAL_STEPS = frozenset({"plm-decompressed"})
# The codes of notes that only concern input files or figures, or that another sentence covers.
OMITTED_NOTE_CODES = frozenset(
    {
        "array_excluded",
        "array_list_used",
        "excluded_arrays_not_in_sheet",
        "housekeeping_file_used",
        "housekeeping_genes_not_found",
        "listed_probe_sets_absent",
        "local_slopes_omitted",
        "no_replicates_marked",
        "non_positive_values_floored",
        "sheet_columns_ignored",
        "values_floored",
        "values_on_floor",
    }
)
_STAGE_NOUNS = frozendict(
    background="background correction",
    normalise="normalisation",
    correct="PM correction",
    scale="scaling",
)
_KIND_PREDICATES = frozendict(
    function="is a Python function",
    command="is an external program",
    matrix="was computed outside affybench, and scored as an expression matrix",
)
_SIMULATOR = (
    "probe intensities were simulated from synthetic probe sequences by a Langmuir model of "
    "hybridisation, with non-specific binding, cross-hybridisation, differences between wafers and "
    "arrays, outliers and scanner noise"
)


class _Citation(NamedTuple):
    """The position in the text of a reference to ``sources``: library keys or BibTeX entries."""

    sources: Sequence[str]


type _Fragment = str | _Citation


def format_methods_files(results: BenchmarkResult) -> dict[str, str]:
    """Return the text of each of ``METHODS_FILE_NAMES``, by file name."""
    plain, latex = (format_methods_text(results, latex=latex) for latex in (False, True))
    return dict(zip(METHODS_FILE_NAMES, (plain, latex, format_bibliography(results)), strict=True))


def format_methods_text(results: BenchmarkResult, *, latex: bool = False) -> str:
    """Return plain text with author-year citations, or LaTeX that cites ``format_bibliography``."""
    if not _list_scored_methods(results):
        return "No method was scored.\n"
    bibliography = _create_bibliography(results)

    def format_fragment(fragment: _Fragment) -> str:
        if isinstance(fragment, _Citation):
            return bibliography.format_citation(fragment.sources, latex=latex)
        return escape_latex(fragment) if latex else replace_control_characters(fragment)

    sections = _describe_methods, _describe_data, _describe_scoring, _describe_notes
    paragraphs = ("".join(map(format_fragment, describe(results))).strip() for describe in sections)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def format_bibliography(results: BenchmarkResult) -> str:
    """Return the BibTeX entries that the methods text cites."""
    return _create_bibliography(results).format_bibtex()


def find_unknown_citations(results: BenchmarkResult) -> list[str]:
    """Return the citations that are neither a key of the library nor a BibTeX entry."""
    return _create_bibliography(results).find_unknown_sources()


def _create_bibliography(results: BenchmarkResult) -> Bibliography:
    sources = [source for method in _list_scored_methods(results) for source in method.citations]
    return Bibliography([*sources, *_list_metric_sources(results)])


def _list_scored_methods(results: BenchmarkResult) -> list[MethodInfo]:
    names = {name for dataset in results.datasets for name in dataset.get_assessments()}
    return [method for name, method in results.methods.items() if name in names]


def _list_metric_sources(results: BenchmarkResult) -> list[str]:
    metrics = (metric for each in results.datasets for metric in get_scored_metrics(results, each))
    return list(dict.fromkeys(metric.citation for metric in metrics if metric.citation))


def _end_sentences(texts: Iterable[str]) -> Iterator[str]:
    return (f"{ensure_full_stop(text)} " for text in texts)


def _remove_directory(text: str) -> str:
    """Return the file name if ``text`` is a path with either separator, and else ``text``."""
    path = PureWindowsPath(text)
    return path.name if path.root or (len(path.parts) > 1 and path.suffix[1:2].isalpha()) else text


def _describe_methods(results: BenchmarkResult) -> Iterator[_Fragment]:
    methods = _list_scored_methods(results)
    controls = [method for method in methods if method.kind == "control"]
    compared = [method for method in methods if method.kind != "control"] or controls
    release = results.provenance.get("versions", {}).get("affybench", "")
    yield f"Using {f'affybench {release}'.rstrip()}, we "
    yield "compared " if len(compared) > 1 else "assessed "
    for index, method in enumerate(compared):
        separator = "" if index == 0 else " and " if index == len(compared) - 1 else ", "
        yield separator + _format_method_name(method)
        yield _Citation(_split_citations(method)[0])
    yield ". "
    if any(method.built_in and _split_citations(method)[0] for method in compared):
        yield "Published methods that are built into affybench were run in its implementations. "
    clauses = (clause for method in compared for clause in _describe_user_method(method))
    yield from _end_sentences(format_method_clauses(clauses))
    for method in compared:
        if prior_work := _split_citations(method)[1]:
            credit = " was introduced by affybench, and" if method.built_in else ""
            yield f"{method.name}{credit} builds on earlier work"
            yield from (_Citation(prior_work), ". ")
        yield from _end_sentences(describe_tuning(method, method.name, results.datasets))
    if controls and controls != compared:
        yield f"As controls we used {join_names(map(_format_method_name, controls))}. "
    yield from _end_sentences(format_method_clauses(_list_unscored_clauses(results)))


def _split_citations(method: MethodInfo) -> tuple[list[str], list[str]]:
    """Return the sources that describe ``method`` itself, and those that it only builds on.

    A user's recipe inherits the library keys of the built-in one that it modifies.
    """
    is_original = any(step["name"] in _ORIGINAL_STEPS for step in method.steps)
    is_derived = is_original or (method.kind == "recipe" and not method.built_in)
    prior_work = [source for source in method.citations if is_derived and is_library_key(source)]
    return [source for source in method.citations if source not in prior_work], prior_work


def _format_method_name(method: MethodInfo) -> str:
    """Append the description of a built-in method or control that no publication describes."""
    if is_user_method(method) or _split_citations(method)[0] or not method.description:
        return method.name
    text = method.description.removeprefix("Control: ").removesuffix(".")
    is_acronym = text[1:2].isupper()
    return f"{method.name} ({text if is_acronym else text[0].lower() + text[1:]})"


def _describe_user_method(method: MethodInfo) -> Iterator[tuple[str, str]]:
    """Yield a subject and a predicate that define ``method``, unless it is built in."""
    if not is_user_method(method):
        return
    # By default, a matrix is described by its file, and a program by its command line.
    is_default = method.kind == "matrix" or "{input}" in method.description
    description = "" if is_default or method.description == method.name else method.description
    subject = f"{method.name} ({description.removesuffix('.')})" if description else method.name
    if method.kind in _KIND_PREDICATES:
        yield subject, _KIND_PREDICATES[method.kind]
    # In the other tracks, a method has the single stage "method".
    elif steps := [_describe_step(step) for step in method.steps if step["stage"] != "method"]:
        yield subject, f"consists of {join_names(steps)}"
    elif description:
        yield subject, "is a user-defined method"


def _describe_step(step: Mapping[str, Any]) -> str:
    name = _remove_directory(step["name"])
    file, _, function = name.partition(":")
    if function or file.endswith(".py"):
        name = f"the Python function {function or file.removesuffix('.py')}"
    parameters = ", ".join(
        f"{key} = "
        + json.dumps(_remove_directory(value) if type(value) is str else value, ensure_ascii=False)
        for key, value in step.items()
        if key not in ("stage", "name", "description")
    )
    credit = "introduced by affybench" if step["name"] in _ORIGINAL_STEPS else ""
    details = "; ".join(filter(None, [credit, step.get("description", "").rstrip("."), parameters]))
    text = f"{_STAGE_NOUNS.get(step['stage'], step['stage'])} by {name}"
    return f"{text} ({details})" if details else text


def _list_unscored_clauses(results: BenchmarkResult) -> Iterator[tuple[str, str]]:
    """Yield each method with a clause on the data sets of its track where it has no scores."""
    predicates = {"skipped": "could not be run", "failed": "failed", None: "was not run"}
    for name in results.methods:
        tracks = [get_track_of_kind(each.kind) for each in results.datasets if name in each.entries]
        statuses = {
            dataset.name: dataset.entries[name].status if name in dataset.entries else None
            for dataset in results.datasets
            if get_track_of_kind(dataset.kind) in tracks
        }
        for status, predicate in predicates.items():
            if datasets := [dataset for dataset in statuses if statuses[dataset] == status]:
                yield name, f"{predicate} on {join_names(datasets)}"


def _describe_data(results: BenchmarkResult) -> Iterator[_Fragment]:
    datasets = results.datasets
    yield f"The data were {join_names(map(_describe_dataset, datasets))}. "
    simulations = group_names_by_text(
        (each.name, "version {simulator}, seed {experiment_seed}".format_map(each.identity))
        for each in datasets
        if each.simulated and {"simulator", "experiment_seed"} <= each.identity.keys()
    )
    if simulations:
        generated = join_names(name for names in simulations.values() for name in names)
        yield f"For {generated}, {_SIMULATOR} (affybench's simulator, {'; '.join(simulations)}). "
    layouts = ((each.name, each.layout) for each in datasets if each.layout and not each.simulated)
    for layout, names in group_names_by_text(layouts).items():
        yield f"The arrays of {join_names(names)} were read with the layout {layout}. "
    for dataset in datasets:
        yield from _end_sentences(_describe_array_selection(dataset))
    for dataset in datasets:
        sources = dataset.published_sources
        pairs = ((name, sources[name]) for name in dataset.get_assessments() if name in sources)
        parts = [
            f"for {join_names(names)}, {source}"
            for source, names in group_names_by_text(pairs).items()
        ]
        if dataset.published:
            yield f"Published scores on {dataset.name} are quoted, and were not recomputed"
            yield f" ({'; '.join(parts)}). " if parts else ". "


def _describe_dataset(dataset: DatasetResult) -> str:
    # The default title is the data set's name, or the name of its file.
    title = "" if f"{dataset.title}.".startswith(f"{dataset.name}.") else dataset.title
    origin = "simulated" if dataset.simulated and "simulated" not in title.casefold() else ""
    details = filter(None, [title, origin, format_dataset_size(dataset)])
    return f"{dataset.name} ({'; '.join(details)})"


def _describe_array_selection(dataset: DatasetResult) -> Iterator[str]:
    noun = get_track_of_kind(dataset.kind).column_noun
    # The imputation track records each exclusion as a note.
    noted = [str(note.details["array"]) for note in dataset.notes if note.code == "array_excluded"]
    if excluded := dict.fromkeys(map(_remove_directory, [*dataset.excluded, *noted])):
        count, names = format_count(len(excluded), noun), join_names(excluded)
        yield f"We excluded {count} from {dataset.name}: {names}"
    if dataset.flagged:
        count, names = format_count(len(dataset.flagged), noun), join_names(dataset.flagged)
        yield f"We retained {count} of {dataset.name} that a quality check had flagged: {names}"


def _describe_scoring(results: BenchmarkResult) -> Iterator[_Fragment]:
    if sources := _list_metric_sources(results):
        yield from ("The metrics draw on published definitions", _Citation(sources), ". ")
    if definitions := describe_overall_score(results, results.datasets, with_hint=False):
        yield "affybench defines its own overall score. "
        yield from _end_sentences(definitions)
    verdicts = compute_verdicts(results)
    if any(len(verdict.datasets) > 1 for verdict in verdicts):
        yield "We averaged the overall score within each kind of data set and then over the kinds"
        has_both = len({verdict.simulated for verdict in verdicts}) > 1
        yield ", for real and simulated data separately. " if has_both else ". "
    if results.rank_by in results.metrics and results.rank_by != OVERALL:
        yield f"On each data set, we ranked by {results.metrics[results.rank_by].label}. "
    if results.reference:
        yield f"The reference method was {results.reference}. "
    yield from _end_sentences(_describe_resampling(results))
    clauses = {
        name: format_exclusion_reasons(verdict, name)[0]
        for verdict in verdicts
        for name in verdict.exclusion_reasons
        if results.methods[name].kind != "control"
    }
    if clauses:
        yield f"We excluded {join_names(clauses)} from the ranking. "
        yield from _end_sentences(format_method_clauses(clauses.items()))


def _describe_resampling(results: BenchmarkResult) -> Iterator[str]:
    seed = results.provenance.get("seed")
    procedures = {
        dataset.name: f"{len(values)} resamples{f' (seed {seed})' * (seed is not None)}, which "
        + _describe_procedure(dataset)
        for dataset in results.datasets
        for assessment in dataset.get_assessments().values()
        for values in assessment.resamples.values()
    }
    for procedure, names in group_names_by_text(procedures.items()).items():
        start = f"On {join_names(names)}, the" if len(names) < len(results.datasets) else "The"
        yield f"{start} 90% intervals come from {procedure}"
    if procedures and len(_list_scored_methods(results)) > 1:
        yield (
            "All methods shared the same resamples, and two were considered different if the "
            "interval of their difference excluded zero, with no correction for multiple "
            "comparisons"
        )


def _describe_procedure(dataset: DatasetResult) -> str:
    if unit := get_track_of_kind(dataset.kind).bootstrap_unit:
        return f"are a bootstrap over {unit}"
    suffix = " (a bootstrap, for those whose changes are known)" * (dataset.kind != "replicates")
    return f"combine a jackknife over arrays with resampling of the genes{suffix}"


def _describe_notes(results: BenchmarkResult) -> Iterator[_Fragment]:
    """Yield each note once, followed by its methods and data sets unless it applies to all."""
    yield from _end_sentences(_describe_floors(results))
    # The names of the data sets, for each text and its methods.
    scopes: dict[tuple[str, str], list[str]] = {}
    for dataset in results.datasets:
        for text, names in group_names_by_text(dict.fromkeys(_format_notes(dataset))).items():
            is_universal = len(names) == len(dataset.get_assessments()) > 1
            methods = "" if is_universal else join_names(names)
            scopes.setdefault((text, methods), []).append(dataset.name)
    for (text, methods), names in scopes.items():
        datasets = join_names(names) if len(names) < len(results.datasets) else ""
        scope = " on ".join(filter(None, [methods, datasets]))
        yield f"{text.removesuffix('.')} ({scope}). " if scope else f"{ensure_full_stop(text)} "


def _format_notes(dataset: DatasetResult) -> Iterator[tuple[str, str]]:
    """Yield each note's method, or "" if it is on ``dataset``, and its text without advice."""
    # The caveat of a note on a data set is advice too.
    pairs = [("", replace(note, caveat="")) for note in dataset.notes] + [
        (name, prefix_diagnostic(note, "The method ") if note.code == "imputer_selected" else note)
        for name, assessment in dataset.get_assessments().items()
        for note in assessment.notes
    ]
    for name, note in pairs:
        if note.code not in OMITTED_NOTE_CODES:
            yield name, format_diagnostic(note, with_hint=False)


def _describe_floors(results: BenchmarkResult) -> Iterator[str]:
    """Yield the sentences that give the extent of floored values, by method and data set."""
    raised, tied = [], []
    affects_precision = False
    for dataset in results.datasets:
        suffix = f" on {dataset.name}" if len(results.datasets) > 1 else ""
        for name, assessment in dataset.get_assessments().items():
            details_by_code = {note.code: note.details for note in assessment.notes}
            if details := details_by_code.get("non_positive_values_floored"):
                raised.append((f"{details['fraction']:.1%} of values{suffix}", name))
                affects_precision = True
            elif details := details_by_code.get("values_floored"):
                raised.append(
                    (format_template("{non_positive_count:#value}", details) + suffix, name)
                )
            if details := details_by_code.get("values_on_floor"):
                tied.append((f"{details['fraction']:.1%} of values{suffix}", name))
                affects_precision = True
    for start, pairs in (
        ("Values that were not positive were raised to a floor before taking logarithms,", raised),
        ("Many values were tied at a floor", tied),
    ):
        extents = group_names_by_text(pairs)
        if parts := [f"{name} ({', '.join(texts)})" for name, texts in extents.items()]:
            yield f"{start} for {join_names(parts)}"
    if affects_precision:
        yield "Where this affected many values, replicates on the floor got no credit for precision"
