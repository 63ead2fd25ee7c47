"""Read CEL files of any format, which is detected from the content."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from affybench.formats.cel import prefetch
from affybench.formats.cel.binary import (
    CONSOLE_KIND,
    CONSOLE_MAGIC,
    XDA_MAGIC,
    open_console,
    open_xda,
)
from affybench.formats.cel.header import CelData, CelHeader
from affybench.formats.cel.text import InvalidCellsError, open_text, recover_cells
from affybench.formats.streams import InputFile, Stream, read_to_end
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.interface import format_option
from affybench.model.name_matching import get_array_name
from affybench.model.types import Floats

type _Opener = Callable[[Stream], tuple[CelHeader, Callable[[], Floats]]]


def _declare_error(code: str, cause: str) -> DiagnosticType:
    hint = "Replace it, or exclude it with {array:@exclude}."
    return DiagnosticType(code, Severity.ERROR, f"{{file}}: {cause}.", hint)


# Errors keyed by a pattern of the file's prefix. The first pattern that matches applies.
_UNSUPPORTED_FORMATS = {
    rb"\x3b\x01.{12}affymetrix-calvin-multi-intensity": _declare_error(
        "multi_channel_cel",
        "this is a multi-channel CEL file, as genotyping chips have. affybench reads expression "
        "chips, which have one channel",
    ),
    rb"\x3b\x01.{12}affymetrix-": _declare_error(
        "other_console_file", "this Command Console file is of another type, such as CHP"
    ),
    rb"[A-Z]{0,4}CEL.?\r\n": _declare_error(
        "compact_cel",
        "this is a CEL file in the vendor's compact or transcriptome format, which affybench does "
        "not read. The vendor's apt-cel-convert converts it to a standard one",
    ),
    rb"\x1f\x9d|\x1f\x8b|PK\x03\x04": _declare_error(
        "unsupported_compression",
        "this is compressed twice, or by compress or zip. Decompress it first",
    ),
    rb"\Z": _declare_error("empty_cel", "the file is empty"),
    rb"": _declare_error("not_a_cel_file", "this is not a CEL file"),
}


def _select_opener(prefix: bytes) -> _Opener | None:
    if prefix.startswith(XDA_MAGIC):
        return open_xda
    if prefix.startswith(CONSOLE_MAGIC) and CONSOLE_KIND in prefix[:50]:
        return open_console
    return open_text if re.match(rb"(\xef\xbb\xbf)?\s*\[CEL\]", prefix) else None


def is_cel(file: InputFile) -> bool:
    """Return True if ``file`` starts as a CEL file does, regardless of its name."""
    try:
        return _select_opener(file.read_prefix()) is not None
    except InputError, OSError:
        return False


@contextmanager
def _open_cel(file: InputFile) -> Iterator[tuple[Stream, CelHeader, Callable[[], Floats]]]:
    array_name = get_array_name(file.name)
    hint = f"Download it again, or exclude it with {format_option('exclude', [array_name])}."
    with file.open(hint) as stream:
        prefix = stream.peek()
        if opener := _select_opener(prefix):
            yield stream, *opener(stream)
            return
    pattern = next(key for key in _UNSUPPORTED_FORMATS if re.match(key, prefix, re.DOTALL))
    raise InputError(_UNSUPPORTED_FORMATS[pattern](file=file.name, array=[array_name]))


def read_cel_header(file: InputFile) -> CelHeader:
    """Read the header, decompressing no more of the file than necessary."""
    with _open_cel(file) as (_, header, _):
        return header


def read_cel_intensities(file: InputFile) -> CelData:
    """Read every cell's mean intensity. Masks are ignored, as in affy."""
    content = prefetch.take_prefetched_content(Path(file.container, file.name))
    source = file if content is None else replace(file, open_raw=lambda: content)
    with _open_cel(source) as (stream, _, read_values):
        try:
            data = CelData(read_values())
        except InvalidCellsError:
            with file.open() as reopened:
                recovered = recover_cells(reopened)
            if recovered is None:
                raise
            data = recovered
        read_to_end(stream)
    return data
