"""Read and write expression matrices.

``express`` writes with this module, so writing imports no pandas, and pyarrow only for Parquet.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, runtime_checkable

import msgspec
import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa
lazy from isal import igzip
lazy from pyarrow import parquet

from affybench.formats.tables.scale_detection import SCALES as SCALES
from affybench.formats.tables.scale_detection import TO_LOG2, is_clearly_log2, resolve_scale
from affybench.formats.tables.value_checks import reject_identical_columns
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.expression import Expression
from affybench.model.name_matching import escape_formula, find_listed_names
from affybench.runtime.outputs import OutputFile
from affybench.runtime.parallel import map_ordered, split_range
lazy from affybench.formats.tables.numeric import read_complete_matrix, read_standard_errors
lazy from affybench.formats.tables.reader import TableSource, get_source_name, set_source_name

_NEEDS_QUOTING = re.compile('[",;|\\t\\r\\n]')
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_TEXT_CHUNK_CELLS = 1 << 15
_PARQUET_CHUNK_CELLS = 1 << 21

SHARED_SCALE_CONFLICT = DiagnosticType(
    "shared_scale_conflict",
    Severity.ERROR,
    "{source} looks like log2, but {scale:@scale} applies to every matrix.",
    "Pass a scale for each matrix, as in {named_scale:@scale}.",
)


def read_matrix(
    source: TableSource,
    *,
    name: str | None = None,
    scale: str | None = None,
    se: TableSource | None = None,
    shared_scale: bool = False,
    scored_columns: Collection[str] | None = None,
    exclude: Collection[str] = (),
    allow_identical: bool = False,
    trust_values: bool = False,
) -> Expression:
    """Read probe sets × arrays, and standard errors on the same scale, as linear or log2 values.

    Without ``scale``, the values must determine it. ``shared_scale`` means that ``scale`` was given
    for several matrices, and so is an error if these values contradict it. Only ``scored_columns``
    are validated. The columns in ``exclude`` are dropped. Messages call a DataFrame ``name``.
    """
    if name:
        source = set_source_name(source, name)
        se = None if se is None else set_source_name(se, f"the standard error table of {name}")
    source_name, table = (
        get_source_name(source),
        read_complete_matrix(source, exclude, scored_columns or ()),
    )
    values = np.require(table.to_numpy(), requirements="C")
    scored = table.loc[
        :, find_listed_names(table.columns, scored_columns or table.columns.tolist())
    ]
    scored = table if scored.empty else scored
    if shared_scale and scale in SCALES and scale != "log2" and is_clearly_log2(scored.to_numpy()):
        raise InputError(
            SHARED_SCALE_CONFLICT(source=source_name, scale=scale, named_scale=f"NAME={scale}")
        )
    input_scale = resolve_scale(scored, source_name, scale, trust_values=trust_values)
    if not allow_identical:
        reject_identical_columns(scored, source_name)
    names = tuple(table.index.tolist()), tuple(table.columns)
    standard_errors = None if se is None else read_standard_errors(se, table)
    if input_scale == "linear":
        return Expression(*names, values.copy(), "linear", standard_errors, read_as=input_scale)
    standard_errors = None if standard_errors is None else standard_errors * TO_LOG2[input_scale]
    return Expression(
        *names, values * TO_LOG2[input_scale], "log2", standard_errors, read_as=input_scale
    )


def validate_matrix_path(
    path: str | Path, option: str = "out", inputs: Iterable[object] = ()
) -> OutputFile:
    """Check before any work that a matrix can be written to ``path``, the value of ``option``."""
    suffixes = [*_SEPARATORS, *(f"{suffix}.gz" for suffix in _SEPARATORS), ".parquet"]
    return OutputFile.validate(path, option, suffixes=suffixes, inputs=inputs)


def _get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@runtime_checkable
class RowSource(Protocol):
    """Values that can be read a slice of rows at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


@contextmanager
def stage_matrix(
    output: OutputFile,
    row_names: Sequence[str],
    column_names: Sequence[str],
    values: RowSource | Iterable[RowSource],
    heading: str = "probe_set",
) -> Iterator[None]:
    """Write a matrix to a temporary file, which replaces ``output`` if the block completes.

    Numbers have full precision, and the suffix selects the format. ``values`` is rows × columns,
    in memory or on disk, or yields consecutive blocks of rows, of any heights. A block must not
    change once it is yielded.
    """
    headings, blocks = (
        [heading, *column_names],
        [values] if isinstance(values, RowSource) else values,
    )
    with output.stage() as staged_path:
        with staged_path.open("wb") as file:
            if output.path.suffix.lower() == ".parquet":
                _write_parquet(
                    file, headings, _split_chunks(row_names, blocks, _PARQUET_CHUNK_CELLS)
                )
            else:
                _write_text(
                    file, output.path, headings, _split_chunks(row_names, blocks, _TEXT_CHUNK_CELLS)
                )
        yield


def write_matrix(
    path: str | Path,
    row_names: Sequence[str],
    column_names: Sequence[str],
    values: RowSource | Iterable[RowSource],
    heading: str = "probe_set",
) -> None:
    """Write a matrix atomically, as ``stage_matrix`` describes."""
    with stage_matrix(validate_matrix_path(path), row_names, column_names, values, heading):
        pass


def _write_text(file: Any, path: Path, headings: list[str], chunks: Iterator[_Chunk]) -> None:
    separator = _SEPARATORS[_get_format_suffix(path)]
    with ExitStack() as stack:
        if path.suffix.lower() == ".gz":
            compressed = igzip.IGzipFile("", "wb", 1, file, mtime=0)  # type: ignore[no-untyped-call]
            file = stack.enter_context(compressed)
        file.write(_format_line(headings, separator))
        for text in map_ordered(partial(_format_chunk, separator=separator), chunks):
            file.write(text)


class _Chunk(NamedTuple):
    names: Sequence[str]
    values: NDArray[Any]


def _split_chunks(
    names: Sequence[str], blocks: Iterable[RowSource], max_cells: int
) -> Iterator[_Chunk]:
    start = 0
    for block in blocks:
        for rows in split_range(block.shape[0], max(max_cells // max(block.shape[1], 1), 1)):
            yield _Chunk(names[start + rows.start : start + rows.stop], block[rows])
        start += block.shape[0]
    if start != len(names):
        raise ValueError(f"{start} rows were given for {len(names)} row names")


def _format_chunk(chunk: _Chunk, separator: str) -> bytes:
    if chunk.values.dtype.kind in "USO":
        rows = zip(chunk.names, chunk.values.astype(str).tolist(), strict=True)
        return b"".join(_format_line([name, *cells], separator) for name, cells in rows)
    values = np.ascontiguousarray(chunk.values, np.float64)
    # msgspec prints the shortest digits that round-trip, several times as fast as Arrow.
    text = msgspec.json.encode(values.tolist())
    if len(not_finite := values[~np.isfinite(values)]):
        text = text.replace(b"null", b"%a") % tuple(not_finite.tolist())
    if (values == np.rint(values)).any():
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    lines = zip(chunk.names, text[2:-2].split(b"],["), strict=True)
    return b"".join(
        f"{_quote_cell(name)}{separator}".encode() + cells.replace(b",", separator.encode()) + b"\n"
        for name, cells in lines
    )


def _format_line(cells: Sequence[str], separator: str) -> bytes:
    return (separator.join(map(_quote_cell, cells)) + "\n").encode()


def _quote_cell(name: str) -> str:
    name = escape_formula(name)
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTING.search(name) else name


def _write_parquet(file: IO[bytes], headings: list[str], chunks: Iterator[_Chunk]) -> None:
    tables = (
        pa.Table.from_arrays(
            [_create_string_array(chunk.names), *_create_columns(chunk.values)], headings
        )
        for chunk in chunks
    )
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


# pyarrow.array imports pandas, so columns are built from their buffers.
def _create_columns(values: NDArray[Any]) -> list[pa.Array]:
    if values.dtype.kind in "USO":
        return [_create_string_array(column.tolist()) for column in values.astype(str).T]
    return [
        pa.Array.from_buffers(pa.float64(), len(column), [None, pa.py_buffer(column)])
        for column in np.ascontiguousarray(values.T, np.float64)
    ]


def _create_string_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)
