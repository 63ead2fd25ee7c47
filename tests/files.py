"""Write small arrays, layouts and archives as files, and compare what is read back."""

import io
import struct
import tarfile
from dataclasses import replace
from itertools import pairwise

import numpy as np

from affybench.formats import writers
from tests.fixtures import create_small_arrays


def create_tiny_arrays(chip_name="Tiny", n_arrays=3, n_sets=12, seed=0):
    arrays = create_small_arrays(n_arrays, n_sets, seed)
    return replace(arrays, chip=replace(arrays.chip, name=chip_name))


def write_arrays(directory, arrays, suffix=".CEL"):
    for index, name in enumerate(arrays.names):
        writers.write_cel(directory / f"{name}{suffix}", arrays.chip, arrays.read(index))
    return directory


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode, **({"compresslevel": 1} if "gz" in mode else {})) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def encode_binary_cdf(chip):
    """Encode a layout with MM probes as XDA. The table of file offsets is zero-filled."""
    unit_count = len(chip.probe_sets)
    parts = [
        struct.pack("<2i2H3i", 67, 1, chip.cols, chip.rows, unit_count, 0, 0),
        bytes(68 * unit_count),
    ]
    for name, (start, stop) in zip(chip.probe_sets, pairwise(chip.offsets), strict=True):
        atom_count = stop - start
        parts.append(struct.pack("<HB4iB", 1, 1, atom_count, 1, 2 * atom_count, 0, 2))
        parts.append(
            struct.pack("<2i2B2i64s", atom_count, 2 * atom_count, 2, 1, 0, 0, name.encode())
        )
        for atom in range(atom_count):
            for cell, bases in ((chip.mm[start + atom], b"AA"), (chip.pm[start + atom], b"TA")):
                y, x = divmod(cell, chip.cols)
                parts.append(struct.pack("<i2Hi2s", atom, x, y, 0, bases))
    return b"".join(parts)


def assert_same_layout(actual, expected):
    assert (actual.rows, actual.cols) == (expected.rows, expected.cols)
    assert actual.probe_sets == expected.probe_sets
    for field in ("offsets", "pm", "mm"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), strict=True)


def assert_same_arrays(actual, expected):
    assert actual.names == expected.names
    for index in range(len(expected.names)):
        np.testing.assert_array_equal(actual.read(index), expected.read(index))
