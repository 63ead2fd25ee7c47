"""Read serialised R objects (.rda, .RData, .rds), and select the expression table among them.

rdata parses the file. Its own conversion fails on an ExpressionSet and dominates the time to read
a layout, so the few R types that hold data are converted here.
"""

import gc
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from affybench.formats.streams import CorruptFileError, InputFile
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
lazy from affybench.formats.r.parser import parse_r_data

_LATIN_1 = 1 << 2
_RECURSION_LIMIT = 100_000
_PARSER_LOCK = threading.Lock()

# The component that holds the values of each limma class.
_LIMMA_COMPONENTS = frozendict({"EList": "E", "MAList": "M"})
# The classes of affy and limma with one row per probe or spot. Those of oligo end in FeatureSet.
_RAW_CLASSES = ("AffyBatch", "EListRaw", "RGList")
_MAX_LIST_DEPTH = 3
# The slots in which the subclasses of SummarizedExperiment store the names of each axis.
_DIMENSION_NAME_SLOTS: tuple[tuple[Literal["index", "columns"], tuple[str, ...]], ...] = (
    ("index", ("NAMES",)),
    ("index", ("rowRanges", "ranges", "NAMES")),
    ("index", ("rowRanges", "partitioning", "NAMES")),
    ("columns", ("colData", "rownames")),
)

NOT_R_DATA = DiagnosticType(
    "not_r_data", Severity.ERROR, "{source}: this is not a file from R's save() or saveRDS()."
)
EMPTY_GEO_TABLE = DiagnosticType(
    "empty_geo_table",
    Severity.ERROR,
    "{source} holds no values.",
    "Some GEO series have only supplementary files. For CEL files, pass the accession as "
    "{@datasets}.",
)
RAW_INTENSITY_OBJECT = DiagnosticType(
    "raw_intensity_object",
    Severity.ERROR,
    "{source} holds an object of class {r_class}: raw intensities, not expression values.",
    "Summarise it in R and save the result, or pass the CEL files or an AffyBatch as {@arrays}.",
)
R_TABLE_NOT_UNIQUE = DiagnosticType(
    "r_table_not_unique",
    Severity.ERROR,
    "{source} holds several tables: {names:list}.",
    "Save the one to use with saveRDS().",
)
R_TABLE_NOT_FOUND = DiagnosticType(
    "r_table_not_found",
    Severity.ERROR,
    "{source} holds no ExpressionSet, SummarizedExperiment, matrix or data frame.",
    "Save one with saveRDS().",
)


@dataclass(eq=False)
class RValue:
    """An R object. ``value["name"]`` is an element of a list or an environment, or an S4 slot.

    ``data`` is an array of the object's ``dim`` (NA is NaN, or None among strings; a factor is
    its labels), a list, a dict for an environment, or None for NULL, S4 objects and code.
    """

    data: Any = None
    attributes: dict[str, RValue] = field(default_factory=dict)

    def get_strings(self, attribute: str) -> list[str]:
        value = self.attributes.get(attribute)
        return [] if value is None or value.data is None else [str(text) for text in value.data]

    def has_class(self, class_name: str) -> bool:
        return class_name in self.get_strings("class")

    def get_members(self) -> dict[str, RValue]:
        """Return the named elements of a list or an environment, or else the S4 slots."""
        if isinstance(self.data, list):
            return dict(zip(self.get_strings("names"), self.data, strict=False))
        return self.data if isinstance(self.data, dict) else self.attributes

    def __getitem__(self, name: str) -> RValue:
        return self.get_members()[name]

    def get_dimnames(self, axis: int) -> list[str] | None:
        """Return the row or column names of a matrix."""
        names = self.attributes["dimnames"].data[axis] if "dimnames" in self.attributes else None
        return None if names is None or names.data is None else list(names.data)

    def to_frame(self) -> pd.DataFrame:
        """Convert a matrix, data frame or ExpressionSet. Rows without names are numbered."""
        if "assayData" in self.attributes:
            return self["assayData"]["exprs"].to_frame()
        if not isinstance(self.data, list):
            return pd.DataFrame(self.data, self.get_dimnames(0), self.get_dimnames(1))
        table = pd.DataFrame({index: column.data for index, column in enumerate(self.data)})
        rows = self.attributes["row.names"].data
        # R stores the row names 1 to n as (NA, -n).
        if rows.dtype == object or (len(rows) and not np.isnan(rows[0])):
            table = table.reindex(range(len(rows))).set_axis(self.get_strings("row.names"))
        return table.set_axis(self.get_strings("names"), axis=1)


def _decode_text(node: Any) -> str | None:
    if node.value is None:
        return None
    return str(node.value, "latin-1" if node.info.gp & _LATIN_1 else "utf-8", "replace")


def _iterate_pairs(node: Any) -> Iterator[tuple[str, Any]]:
    while node is not None and node.info.type.name == "LIST":
        if node.tag is not None:
            yield str(_decode_text((node.tag.referenced_object or node.tag).value)), node.value[0]
        node = node.value[1]


def _convert_node(node: Any, environments: dict[int, RValue]) -> RValue:
    node = node.referenced_object or node
    r_type, value = node.info.type.name, node.value
    if id(node) in environments:
        return environments[id(node)]
    result = RValue(
        None,
        {
            name: _convert_node(child, environments)
            for name, child in _iterate_pairs(node.attributes)
        },
    )
    if r_type == "ENV":
        environments[id(node)] = result
        chains = [value.frame, *(value.hash_table.value or ())]
        result.data = {
            name: _convert_node(child, environments)
            for chain in chains
            for name, child in _iterate_pairs(chain)
        }
    elif r_type == "RAW":
        result.data = value
    elif r_type in ("VEC", "EXTPTR"):
        result.data = [_convert_node(child, environments) for child in value]
    elif r_type in ("STR", "REAL", "INT", "LGL"):
        if r_type == "STR":
            value = np.array([_decode_text(child) for child in value], dtype=object)
        elif result.has_class("factor"):
            value = np.array([None, *result["levels"].data], dtype=object)[np.ma.filled(value, 0)]
        elif np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(float), np.nan)
        dim = result.attributes.get("dim")
        result.data = value if dim is None else value.reshape(dim.data, order="F")
    return result


def is_r_data(prefix: bytes) -> bool:
    return bool(re.match(rb"RD[XAB][23]\r?\n|X\n\0\0\0[\2\3]|A\r?\n[23]\r?\n", prefix))


@contextmanager
def _configure_interpreter() -> Iterator[None]:
    """Raise the recursion limit and pause garbage collection.

    rdata recurses once for each entry of an environment, and allocates millions of objects.
    """
    with _PARSER_LOCK, warnings.catch_warnings(action="ignore"):
        recursion_limit, gc_was_enabled = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(_RECURSION_LIMIT)
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(recursion_limit)
            if gc_was_enabled:
                gc.enable()


def read_r_objects(source: Path | InputFile) -> dict[str, RValue]:
    """Return every object in a file, by name. The object of an .rds file is named after it."""
    file = source if isinstance(source, InputFile) else InputFile.from_path(source)
    with file.open("Download it again, or save it again from R.") as stream:
        if not is_r_data(stream.peek()):
            raise InputError(NOT_R_DATA(source=file.name))
        content = stream.read()
        try:
            with _configure_interpreter():
                root = parse_r_data(content)
                nodes = (
                    _iterate_pairs(root) if content[:2] == b"RD" else [(Path(file.name).stem, root)]
                )
                return {name: _convert_node(node, {}) for name, node in nodes}
        except MemoryError:
            raise
        except NotImplementedError as error:
            raise InputError(
                f"{file.name} holds a type of R object that affybench cannot read ({error!s:.60}). "
                "Load it in R, and save the object that you need on its own with saveRDS()."
            ) from None
        except Exception as error:  # rdata has no specific exception type for invalid input
            raise CorruptFileError(f"its R objects cannot be read ({error!r:.100})") from None


def convert_to_table(value: RValue, source_name: str) -> pd.DataFrame:
    try:
        return value.to_frame()
    except KeyError, ValueError, TypeError, AttributeError:
        raise InputError(
            f"{source_name} holds no plain table of values. Save it as a matrix."
        ) from None


def read_r_table(path: Path) -> pd.DataFrame:
    """Read the only Bioconductor container or, if there is none, the only matrix or data frame.

    It may be nested in lists, in which case the shallowest level with a table is used.
    """
    objects = read_r_objects(path)
    for depth in range(_MAX_LIST_DEPTH + 1):
        members = dict(_list_members(objects, depth))
        raw_classes = {
            name: r_class
            for name, value in members.items()
            for r_class in value.get_strings("class")
            if r_class in _RAW_CLASSES or r_class.endswith("FeatureSet")
        }
        containers = {
            name: value
            for name, value in members.items()
            if value.attributes.keys() & {"assayData", "assays"} and name not in raw_classes
        }
        # A matrix saved with raw data is more likely its annotation than its summary.
        if raw_classes and not containers:
            raise InputError(
                RAW_INTENSITY_OBJECT(source=path.name, r_class=raw_classes.popitem()[1])
            )
        tables = containers or {
            name: value
            for name, value in members.items()
            if value.has_class("data.frame") or getattr(value.data, "ndim", 0) == 2
        }
        if tables:
            break
    else:
        raise InputError(R_TABLE_NOT_FOUND(source=path.name))
    if len(tables) > 1:
        raise InputError(R_TABLE_NOT_UNIQUE(source=path.name, names=tables))
    [(name, value)] = tables.items()
    if "assays" in value.attributes:
        table = _read_summarized_experiment(value, name, path.name)
    else:
        table = convert_to_table(value, path.name)
    if containers and table.empty:
        raise InputError(EMPTY_GEO_TABLE(source=path.name))
    return table


def _read_summarized_experiment(experiment: RValue, name: str, source_name: str) -> pd.DataFrame:
    """Return the only assay, or the one named ``exprs``, with the experiment's dimension names."""
    assay_list = _get_slot(experiment, "assays", "data", "listData")
    if not isinstance(assay_list.data, list):
        raise InputError(R_TABLE_NOT_FOUND(source=source_name))
    if not assay_list.data:
        return pd.DataFrame()
    assays = assay_list.get_members()
    if len(assay_list.data) > 1 and "exprs" not in assays:
        names = [f"assay({name}, {key!r})" for key in assays or range(1, len(assay_list.data) + 1)]
        raise InputError(R_TABLE_NOT_UNIQUE(source=source_name, names=names))
    assay = assays["exprs"] if "exprs" in assays else assay_list.data[0]
    if assay.data is None:  # A sparse or file-backed matrix.
        raise InputError(R_TABLE_NOT_FOUND(source=source_name))
    table = convert_to_table(assay, source_name)
    # These slots override the assay's own names, which may be absent or out of date.
    for axis, slots in _DIMENSION_NAME_SLOTS:
        if (labels := _get_slot(experiment, *slots).data) is not None:
            table = table.set_axis(list(labels), axis=axis)
    return table


def _get_slot(value: RValue, *names: str) -> RValue:
    """Follow nested S4 slots. Return NULL if one is absent."""
    for name in names:
        value = value.attributes.get(name, RValue())
    return value


def _list_members(objects: dict[str, RValue], depth: int) -> Iterator[tuple[str, RValue]]:
    """Yield the objects nested in ``depth`` lists, each with the R expression that selects it."""
    for name, value in objects.items():
        if not depth:
            component = next(
                (
                    member
                    for r_class, member in _LIMMA_COMPONENTS.items()
                    if value.has_class(r_class)
                ),
                "",
            )
            yield name, value.get_members().get(component, value) if component else value
        elif isinstance(value.data, list):
            names = value.get_strings("names") or [""] * len(value.data)
            children = {
                f"{name}${key}" if key else f"{name}[[{number}]]": child
                for number, (key, child) in enumerate(zip(names, value.data, strict=False), 1)
            }
            yield from _list_members(children, depth - 1)
