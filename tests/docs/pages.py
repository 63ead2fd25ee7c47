"""The examples of the manual, extracted from its Markdown source."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.conftest import ROOT

PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
]
# An indented block has no language, and is a formula unless it starts with one of these programs.
_INDENTED_COMMAND = re.compile(r"(affybench|python3?|pytest|tox) ")


@dataclass(frozen=True)
class Example:
    """``kind`` is "file", "command", "python", "r", or "output" of the preceding example."""

    kind: str
    text: str
    file_name: str = ""


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def extract_examples(page):
    """Return the examples in the code blocks of ``page``, in order."""
    return [
        example
        for token in MarkdownIt().parse(read_page(page))
        if token.type in ("fence", "code_block")
        for example in _parse_block(token.info, token.content)
    ]


def _parse_block(language, text):
    if header := re.match(r"# (\S+\.\w+)\n", text):
        return [Example("file", text, header[1])]
    lines = text.replace("\\\n", "").splitlines()
    if language == "sh" or (not language and _INDENTED_COMMAND.match(text)):
        return [Example("command", line) for line in lines if line]
    match language:
        case "console":
            return [
                Example("command", line[2:]) if line.startswith("$ ") else Example("output", line)
                for line in lines
            ]
        case "yaml":
            return [Example("command", line) for line in re.findall(r"- run: (.*)", text)]
        case "text":
            return [Example("output", text)]
        case "python" | "r":
            return [Example(language, text)]
    return []
