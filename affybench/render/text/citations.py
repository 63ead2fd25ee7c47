"""Resolve citations against ``references.bib``, and sanitise the BibTeX entries of users."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import accumulate

from bibtexparser.entrypoint import parse_file, parse_string, write_string
from bibtexparser.library import Library
from bibtexparser.middlewares import names
from bibtexparser.model import Entry, Field
from bibtexparser.writer import BibtexFormat

from affybench.render.escaping import (
    GREEK_COMMANDS,
    escape_latex,
    escape_latex_symbols,
    replace_control_characters,
)
from affybench.render.formatting import group_names_by_text
from affybench.runtime.paths import get_catalogue_directory

# LaTeX's accents, letters and type styles. Any other command is escaped, because it could read
# files into the paper that cites the method.
_ALLOWED_COMMANDS = {
    *"`'^\"~=.&%$#_-, bcdHkrtuv",
    *"aa AA ae AE i j l L o O oe OE ss TeX LaTeX".split(),  # noqa: SIM905
    *"emph textit textbf textsc texttt textsubscript textsuperscript mathrm url".split(),  # noqa: SIM905
    *"textendash textemdash times pm".split(),  # noqa: SIM905
    *GREEK_COMMANDS.values(),
}
_BRACES = {"{": r"\textbraceleft{}", "}": r"\textbraceright{}"}
_URL_FIELDS = ("url", "doi", "eprint")
_ACCENT_OR_BRACE = re.compile(r"\\[bcdHkrtuv](?![A-Za-z]) ?|\\\W|[{}\\]")
_KEY = re.compile(r"[\w:./+-]+")


class Bibliography:
    """The entries for ``sources``, each a key of the library or a text of BibTeX entries.

    An entry whose key belongs to a different publication gets a new key.
    """

    def __init__(self, sources: Iterable[str]) -> None:
        library = _load_library()
        reserved = dict(library)
        self._entries: dict[str, Entry] = {}
        self._keys_by_source: dict[str, list[str]] = {source: [] for source in sources}
        for source, keys in self._keys_by_source.items():
            entries = (
                {source: library[source]} if source in library else _parse_user_entries(source)
            )
            for key, entry in entries.items():
                values = _get_field_values(entry)
                while key in reserved and _get_field_values(reserved[key]) != values:
                    key += "b"
                reserved[key] = self._entries[key] = Entry(entry.entry_type, key, entry.fields)
                keys.append(key)

    def find_unknown_sources(self) -> list[str]:
        """Return the sources that resolve to no entry."""
        return [source for source, keys in self._keys_by_source.items() if not keys]

    def format_citation(self, sources: Iterable[str], *, latex: bool = False) -> str:
        """Return a space and the citation of ``sources``, or nothing if they have no entry."""
        keys = dict.fromkeys(key for source in sources for key in self._keys_by_source[source])
        if not keys:
            return ""
        if latex:
            return f"~\\cite{{{','.join(keys)}}}"
        return replace_control_characters(f" ({'; '.join(self._labels[key] for key in keys)})")

    def format_bibtex(self) -> str:
        layout = BibtexFormat()  # type: ignore[no-untyped-call]
        layout.indent, layout.block_separator = "  ", "\n"
        return write_string(Library(list(self._entries.values())), bibtex_format=layout)

    @cached_property
    def _labels(self) -> dict[str, str]:
        """The author-year label of each key. Equal labels get the suffixes a, b and so on."""
        pairs = ((key, _format_author_year(entry)) for key, entry in self._entries.items())
        return {
            key: label + (chr(ord("a") + index) if len(keys) > 1 else "")
            for label, keys in group_names_by_text(pairs).items()
            for index, key in enumerate(keys)
        }


def is_library_key(source: str) -> bool:
    return source in _load_library()


@cache
def _load_library() -> dict[str, Entry]:
    return parse_file(str(get_catalogue_directory("reports") / "references.bib")).entries_dict


@cache
def _parse_user_entries(source: str) -> dict[str, Entry]:
    """Return the entries in ``source`` by key, rebuilt from their sanitised fields."""
    return {
        entry.key: Entry(
            entry.entry_type,
            entry.key,
            [_sanitise_field(field) for field in entry.fields if _KEY.fullmatch(field.key)],
        )
        for entry in parse_string(source).entries
        if _KEY.fullmatch(entry.key) and entry.entry_type.isalpha()
    }


def _sanitise_field(field: Field) -> Field:
    """Escape commands that are not allowed and special characters, and balance the braces."""

    def escape_command(match: re.Match[str]) -> str:
        if match[1] in _ALLOWED_COMMANDS:
            return match[0]
        return _BRACES.get(match[1], r"\textbackslash{}" + escape_latex(match[1]))

    text = " ".join(replace_control_characters(str(field.value)).split())
    text = re.sub(r"\\([A-Za-z]+|.?)", escape_command, text)
    # TeX reads ^^5c as a backslash.
    text = re.sub(r"\^(?=\^)", "^{}", text)
    depths = [0, *accumulate({"{": 1, "}": -1}.get(char, 0) for char in text)]
    if min(depths) < 0 or depths[-1]:
        text = re.sub(r"[{}]", " ", text)
    if field.key.lower() not in _URL_FIELDS and r"\url" not in text:
        text = re.sub(r"(?<!\\)[&%#]" if "$" in text else r"(?<!\\)[&%#_]", r"\\\g<0>", text)
        text = escape_latex_symbols(text)
    return Field(field.key.lower(), text)


def _get_field_values(entry: Entry) -> dict[str, str]:
    return {field.key: str(field.value) for field in entry.fields}


def _format_author_year(entry: Entry) -> str:
    fields = _get_field_values(entry)
    if not fields.get("author") or not fields.get("year"):
        return entry.key
    authors = [
        names.parse_single_name_into_parts(name, strict=False)
        for name in names.split_multiple_persons_names(fields["author"])
    ]
    surnames = [_ACCENT_OR_BRACE.sub("", " ".join(each.von + each.last)) for each in authors]
    is_abbreviated = len(surnames) > 2 or "others" in surnames
    return (
        f"{f'{surnames[0]} et al.' if is_abbreviated else ' and '.join(surnames)} {fields['year']}"
    )
