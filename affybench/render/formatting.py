"""Format scores, ranks and lists of names for the terminal, the tables and the pages."""

import math
from collections.abc import Iterable
from itertools import groupby

from affybench.model.diagnostics import format_count
from affybench.model.results import DatasetResult, Metric
from affybench.results.ranking import MethodRank
from affybench.tracks.registry import get_track_of_kind


def format_score(
    value: float | None, metric: Metric, digits: int | None = None, *, signed: bool = False
) -> str:
    """Return ``value`` as ASCII, or an empty string if it is None or not finite.

    ``digits`` defaults to 3. For a count it defaults to 2, or to 0 from 100 up.
    """
    if value is None or not math.isfinite(value):
        return ""
    if digits is None:
        digits = 3 if metric.unit != "count" else 2 if abs(value) < 100 else 0
    if not signed:
        return f"{value:z.{digits}f}"
    # A difference that rounds to 0 keeps its sign, unless it is floating-point error.
    return f"{0.0 if abs(value) < 1e-9 else value:+.{digits}f}"


def format_ideal(value: float | None, metric: Metric, digits: int | None = None) -> str:
    """Like ``format_score``, but with no decimals if ``value`` is an integer."""
    is_integer = value is not None and round(value, 9) % 1 == 0
    return format_score(value, metric, 0 if is_integer else digits)


def format_published_score(value: float | None, metric: Metric, digits: int | None = None) -> str:
    """Like ``format_score``, but without trailing zeros that would imply more precision."""
    if digits is None and value is not None and abs(value) < 100:
        digits = 3
    text = format_score(value, metric, digits)
    return text.rstrip("0").rstrip(".") if "." in text and float(text) == value else text


def format_percent(fraction: float) -> str:
    """Return a whole percentage. Only a ``fraction`` of exactly 0 or 1 gives 0% or 100%."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_integer_ranges(numbers: Iterable[int]) -> str:
    """Return the sorted ``numbers``, with consecutive ones as a range: ``1-3, 5``."""
    parts = []
    for _, run in groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (value for _, value in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(parts)


def format_rank_range(method_rank: MethodRank) -> str:
    """Return the 90% interval of the rank, or an empty string if there is none."""
    bounds = method_rank.rank_interval
    return format_integer_ranges(range(bounds[0], bounds[1] + 1)) if bounds else ""


def format_dataset_title(dataset: DatasetResult) -> str:
    """Return the title, which contains the word "simulated" if ``dataset`` is."""
    needs_suffix = dataset.simulated and "simulated" not in dataset.title.casefold()
    return f"{dataset.title}, simulated" if needs_suffix else dataset.title


def format_dataset_size(dataset: DatasetResult, separator: str = ", ") -> str:
    """Return the column and row counts, in the terms of the track: ``4 arrays, 9 probe sets``."""
    track = get_track_of_kind(dataset.kind)
    columns = format_count(len(dataset.arrays), track.column_noun)
    return columns + separator + format_count(dataset.row_count, track.row_noun)


def join_names(names: Iterable[str]) -> str:
    """Return all of ``names`` as ``a, b and c``."""
    texts = list(names)
    return " and ".join([", ".join(texts[:-1]), texts[-1]] if len(texts) > 1 else texts)


def ensure_full_stop(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def group_names_by_text(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the names that have each text, from ``pairs`` of a name and a text."""
    names: dict[str, list[str]] = {}
    for name, text in pairs:
        names.setdefault(text, []).append(name)
    return names


def format_method_clauses(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Return one sentence for each distinct predicate in ``pairs`` of a name and a predicate."""
    return [
        ensure_full_stop(f"{'Each of ' * (len(names) > 1)}{join_names(names)} {clause}")
        for clause, names in group_names_by_text(pairs).items()
    ]


def prefix_datasets(note: str, dataset_names: list[str], dataset_count: int) -> str:
    """Prepend ``dataset_names`` to ``note``, unless they are all ``dataset_count`` data sets."""
    is_universal = len(dataset_names) == dataset_count
    return note if is_universal else f"On {join_names(dataset_names)}: {note}"
