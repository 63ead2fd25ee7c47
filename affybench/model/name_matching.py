"""Match arrays and probe sets by name, allowing for how R, GEO and exporters rewrite names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from unicodedata import normalize

from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError

_COMPRESSION_SUFFIX = r"\.(?:gz|bz2|xz|z)"
_CEL_FILE = re.compile(
    rf"(?:.*[/\\])?(.+?)\.cel(?:\.txt)?(?:{_COMPRESSION_SUFFIX})*", re.IGNORECASE
)
# GCOS, Expression Console and TAC append these to an array's name. R replaces the punctuation.
_EXPORT_SUFFIX = re.compile(
    r"(?i)(?<=.)(\.(sst.rma|rma|mas5|plier)([-.]\w+)*?(?=[-._ ](chp|signal)))?"
    r"(\.chp([-._ ]signal)?|[-._ ]signal)$"
)
_FORMULA_STARTS = ("=", "+", "-", "@", "#", "!")

AMBIGUOUS_NAME = DiagnosticType(
    "ambiguous_name",
    Severity.ERROR,
    '{source}: "{name}" could be any of {candidates:list}.',
    "Spell it exactly, or keep one of them.",
)
DUPLICATE_NAMES = DiagnosticType(
    "duplicate_names",
    Severity.ERROR,
    "{source}: more than one {kind} is named {names:list}.",
    "Remove the copies, or give each its own name.",
)
NAMES_NOT_FOUND = DiagnosticType(
    "names_not_found",
    Severity.ERROR,
    "{source} lacks {missing_count} of the {expected_count} {kind}s needed: "
    "{missing:list}.{alternatives}",
    "Add what is missing, or correct the names.",
)


def get_array_name(text: str) -> str:
    """Strip the directory and suffixes of a CEL file: GSM4 for data/GSM4.CEL.txt.gz."""
    match = _CEL_FILE.fullmatch(text)
    return normalise_file_name(match[1] if match else re.sub(r"(?i)(?<=.)\.(gz|bz2|xz)$", "", text))


def has_cel_name(file_name: str) -> bool:
    """Return True for the name of a CEL file, but not for a macOS ``._`` metadata file."""
    return bool(_CEL_FILE.fullmatch(file_name)) and not file_name.startswith(".")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or R skip as a comment."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def unescape_formula(text: str) -> str:
    """Undo ``escape_formula``."""
    escaped = text.startswith("'") and text[1:].lstrip().startswith(_FORMULA_STARTS)
    return text[1:] if escaped else text


def normalise_file_name(file_name: str) -> str:
    """Convert a file name to valid NFC text that can be written out and matched to a sheet.

    Its bytes may not be UTF-8, and macOS stores accents as combining characters.
    """
    return normalize("NFC", file_name.encode(errors="surrogateescape").decode(errors="replace"))


@lru_cache(1 << 17)
def _normalise_name(name: str) -> str:
    return normalize("NFKC", get_array_name(_EXPORT_SUFFIX.sub("", name.strip()))).casefold()


def _apply_make_names(name: str) -> str:
    """Normalise ``name`` as R's ``make.names`` does."""
    prefixed = re.sub(r"^(?=[\d_]|[^\w.]|\.\d)", "x", _normalise_name(name))
    return re.sub(r"\W", ".", prefixed)


def _extract_accession(name: str) -> str:
    """Reduce GEO's file name GSM123_anything.CEL to its accession, GSM123."""
    return re.sub(r"^(gsm\d+)[\W_].*", r"\1", _normalise_name(name))


def _normalise_separators(name: str) -> str:
    """Normalise the punctuation that R, janitor and GEO replace, and the X that R prepends."""
    separated = re.sub(r"[._ ()\[\],]+", "_", _normalise_name(name))
    return re.sub(r"^x(?=\d)|_cel(_gz)?$", "", separated).strip("_")


def _normalise_punctuation(name: str) -> str:
    return _normalise_separators(re.sub(r"\W", "_", _normalise_name(name)))


def _strip_accession(name: str) -> str:
    """Remove the accession that GEO prepends to a file name."""
    return re.sub(r"^gsm\d+_", "", _normalise_separators(name))


_Normaliser = Callable[[str], str]
# Normalisers for the expected and the available name, strictest first. Only one side loses its
# punctuation at a time, so that "ctl+" never matches "ctl-".
_REWRITES: tuple[tuple[_Normaliser, _Normaliser], ...] = (
    (_apply_make_names, _normalise_name),
    (_extract_accession, _normalise_name),
    (_normalise_punctuation, _normalise_separators),
    (_strip_accession, _normalise_separators),
    (_strip_accession, _normalise_punctuation),
)
_NORMALISER_PAIRS: tuple[tuple[_Normaliser, _Normaliser], ...] = (
    (str, str),
    (_normalise_name, _normalise_name),
    *(pair for one, other in _REWRITES for pair in ((one, other), (other, one))),
)


def _find_candidates(
    expected: Sequence[str], available: Sequence[str]
) -> Iterator[dict[str, list[int]]]:
    """Yield, for each pair of normalisers, the indices in ``available`` that each name matches."""
    indexes: dict[_Normaliser, dict[str, list[int]]] = {}
    for normalise_expected, normalise_available in _NORMALISER_PAIRS:
        if normalise_available not in indexes:
            indexes[normalise_available] = defaultdict(list)
            for position, name in enumerate(available):
                indexes[normalise_available][normalise_available(name)].append(position)
        index = indexes[normalise_available]
        yield {name: index.get(normalise_expected(name), []) for name in expected}


def find_listed_names(names: Iterable[str], others: Iterable[str]) -> list[bool]:
    """Return, for each of ``names``, whether it matches any of ``others``."""
    names, others = list(names), list(others)
    unmatched = set(names)
    for candidates in _find_candidates(names, others) if others else ():
        unmatched = {name for name in unmatched if not candidates[name]}
        if not unmatched:
            break
    return [name not in unmatched for name in names]


def find_names(
    expected: Sequence[str], available: Sequence[str], source_name: object
) -> dict[str, int]:
    """Map each name of ``expected`` that is in ``available`` to its index, preserving order."""
    matches: dict[str, int] = {}
    for candidates in _find_candidates(expected, available):
        taken = set(matches.values())
        claimed: dict[int, str] = {}
        for name in [name for name in candidates if name not in matches]:
            indices = [index for index in candidates[name] if index not in taken]
            if not indices:
                continue
            if len(indices) > 1:
                names = [available[index] for index in indices]
                raise InputError(AMBIGUOUS_NAME(source=source_name, name=name, candidates=names))
            if (other_name := claimed.setdefault(indices[0], name)) != name:
                raise InputError(
                    AMBIGUOUS_NAME(
                        source=source_name,
                        name=available[indices[0]],
                        candidates=(other_name, name),
                    )
                )
            matches[name] = indices[0]
        if len(matches) in (len(candidates), len(available)):
            break
    return {name: matches[name] for name in expected if name in matches}


def match_names(
    expected: Sequence[str], available: Sequence[str], kind: str, source_name: object
) -> list[int]:
    """Return the index in ``available`` of every expected name. ``kind`` is a noun: "array"."""
    matches = find_names(expected, available, source_name)
    if missing := [name for name in expected if name not in matches]:
        taken = set(matches.values())
        unmatched = [name for index, name in enumerate(available) if index not in taken]
        # A few unmatched names are probably the missing ones, misspelt; thousands are not.
        shows_unmatched = 0 < len(unmatched) < 1000 or not matches
        raise InputError(
            NAMES_NOT_FOUND(
                source=source_name,
                kind=kind.removesuffix("s"),
                missing=missing,
                missing_count=len(missing),
                expected_count=len(expected),
                alternatives=f" It has {format_name_list(unmatched, 4) or 'none'} instead."
                if shows_unmatched
                else "",
            )
        )
    return [matches[name] for name in expected]


def require_unique(names: Iterable[str], kind: str, source_name: object) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(DUPLICATE_NAMES(source=source_name, kind=kind, names=repeated))
