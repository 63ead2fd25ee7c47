"""Encode a subset of R's serialisation format ("R Internals", 1.8), to build packages without R."""

import gzip
import struct
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

NULL = struct.pack(">i", 254)
EMPTY_ENVIRONMENT = struct.pack(">i", 242)


@dataclass
class Environment:
    entries: dict


@dataclass
class Attributed:
    """A value with attributes; with no value, an S4 object with slots."""

    value: object
    attributes: dict


def _encode_string(text):
    return struct.pack(">2i", 9, len(text.encode())) + text.encode()


def _encode_pairs(entries):
    tagged = (
        struct.pack(">2i", 2 | 1 << 10, 1) + _encode_string(name) + _encode_object(value)
        for name, value in entries.items()
    )
    return b"".join(tagged) + NULL


def _encode_object(value, attributes=None):
    if isinstance(value, Attributed):
        return _encode_object(value.value, value.attributes)
    if isinstance(value, Environment):
        return (
            struct.pack(">2i", 4, 0)
            + EMPTY_ENVIRONMENT
            + _encode_pairs(value.entries)
            + NULL
            + NULL
        )
    if value is None:
        type_code, body = 25, b""
    elif isinstance(value, tuple):
        type_code, body = 19, struct.pack(">i", len(value)) + b"".join(map(_encode_object, value))
    else:
        array = np.atleast_1d(value)
        if array.ndim > 1:
            attributes = {"dim": list(array.shape)} | (attributes or {})
        type_code, body = (
            {"U": 16, "i": 13, "f": 14}[array.dtype.kind],
            struct.pack(">i", array.size),
        )
        if type_code == 16:
            body += b"".join(map(_encode_string, array))
        else:
            body += array.astype(">i4" if type_code == 13 else ">f8").tobytes("F")
    if not attributes:
        return NULL if value is None else struct.pack(">i", type_code) + body
    return struct.pack(">i", type_code | 1 << 9) + body + _encode_pairs(attributes)


def encode_rda(**objects):
    return gzip.compress(
        b"RDX2\nX\n" + struct.pack(">3i", 2, 0x30000, 0x20300) + _encode_pairs(objects)
    )


def create_data_frame(columns, rows):
    attributes = {"names": np.array(list(columns), str), "class": "data.frame", "row.names": rows}
    return Attributed(tuple(columns.values()), attributes)


def create_affybatch(arrays, phenotypes=None):
    names = [f"{name}.CEL" for name in arrays.names]
    values = np.column_stack([arrays.read(index) for index in range(len(names))])
    slots = {
        "cdfName": arrays.chip.name,
        "nrow": arrays.chip.rows,
        "ncol": arrays.chip.cols,
        "assayData": Environment({"exprs": Attributed(values, {"dimnames": (None, names)})}),
        "phenoData": Attributed(None, {"data": create_data_frame(phenotypes or {}, names)}),
        "class": "AffyBatch",
    }
    return Attributed(None, slots)


def create_cdf_environment(chip):
    cells = np.column_stack([chip.pm + 1, np.where(chip.mm < 0, np.nan, chip.mm + 1)])
    blocks = (cells[start:stop] for start, stop in pairwise(chip.offsets))
    return Environment(dict(zip(chip.probe_sets, blocks, strict=True)))


def encode_cdf_data(name, chip):
    dimensions = Environment({"NROW": chip.rows, "NCOL": chip.cols})
    return encode_rda(**{f"{name}cdf": create_cdf_environment(chip), f"{name}dim": dimensions})


def encode_probe_data(name, chip):
    columns = {
        "sequence": [bases.tobytes().decode() for bases in chip.sequences],
        "x": chip.pm % chip.cols,
        "y": chip.pm // chip.cols,
        "Probe.Set.Name": np.repeat(chip.probe_sets, np.diff(chip.offsets)),
    }
    return encode_rda(**{f"{name}probe": create_data_frame(columns, np.arange(len(chip.pm)) + 1)})
