"""A text CEL file with a few garbled lines is read, and every other cell keeps its value."""

import gzip
import io
import random
import string
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import affybench
from affybench.data.array_validation import compute_sketch, impute_unreliable_cells
from affybench.data.arrays import open_arrays
from affybench.formats import writers
from affybench.formats.cel.header import CelData
from affybench.formats.cel.reader import read_cel_intensities
from affybench.formats.streams import InputFile
from affybench.runtime.parallel import map_parallel, use_job_count
from tests.files import create_tiny_arrays, write_arrays
from tests.raising import raises_diagnostic

# 44,000 cells permit 4 garbled lines, and x has both three and four digits.
ROWS, COLS, MAX_GARBLED_COUNT = 40, 1100, 4
VALUES = (2 ** np.random.default_rng(0).uniform(3, 15.5, ROWS * COLS)).round(1)
HEADER = (
    f"[CEL]\nRows={ROWS}\nCols={COLS}\nNumberCells={len(VALUES)}\n"
    "CellHeader=X\tY\tMEAN\tSTDV\tNPIXELS\n"
).encode()
LINES = [
    b"%3d\t%3d\t%.1f\t%.1f\t 25\r\n" % (cell % COLS, cell // COLS, value, value / 7)
    for cell, value in enumerate(VALUES)
]
FOOTER = b"\r\n[MASKS]\r\nNumberCells=0\r\nCellHeader=X\tY\r\n"


def read_lines(replacements, footer=FOOTER):
    lines = (replacements.get(cell, line) for cell, line in enumerate(LINES))
    content = b"".join([HEADER, *lines, footer])
    return read_cel_intensities(InputFile("a.CEL", "", lambda: io.BytesIO(content)))


def replace_byte(line, candidates, replacements, rng):
    position = rng.choice([index for index, byte in enumerate(line) if byte in candidates])
    return line[:position] + bytes([rng.choice(replacements)]) + line[position + 1 :]


def garble_tab(line, rng):
    return replace_byte(line, b"\t", rng.choice([range(256), b"0123456789.e-\n"]), rng)


def garble_number(line, rng):
    return replace_byte(
        line, b"0123456789.", rng.choice([string.ascii_letters.encode(), b"e"]), rng
    )


def join_with_next(line, rng):
    """Delete the line ending, or all that follows x, and optionally append one byte."""
    return line[: rng.choice([-1, -2, rng.randrange(5, len(line))])] + rng.choice(
        [b"", b"J", b"\t"]
    )


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
@example(seed=10_000)
def test_other_cells_keep_their_values(seed):
    rng = random.Random(seed)
    start = rng.choice([0, 996, COLS - 4, len(LINES) - 8, rng.randrange(len(LINES) - 8)])
    candidates = rng.choice([range(start, start + 8), range(len(LINES))])
    garblers = {
        cell: rng.choice([garble_tab, garble_number, join_with_next])
        for cell in rng.sample(candidates, rng.randint(1, 3))
    }
    data = read_lines({cell: garble(LINES[cell], rng) for cell, garble in garblers.items()})
    joined = {cell + 1 for cell, garble in garblers.items() if garble is join_with_next}
    assert set(data.unreliable_cells) <= garblers.keys() | joined
    np.testing.assert_array_equal(*np.delete([data.values, VALUES], data.unreliable_cells, axis=1))
    assert (data.values > 0).all()


@pytest.mark.parametrize(
    ("template", "is_reliable"),
    [
        (b"  7A  0\t%b\t1.5\t 25\r\n", True),
        (b"  79  0\t%b\t1.5\t 25\r\n", True),
        (b"  7\t  0x%b\t1.5\t 25\r\n", True),
        (b"  7\t  0\t%b\b1.5\t 25\r\n", True),
        (b"  7\t  0\t%b\n1.5\t 25\r\n", True),
        (b"  7\t  0\t%b\t1.q\t 25\r\n", True),
        (b"  7\t  0\t%b\t1.5\t 25", True),
        (b"  7\t  0\tx%b\t1.5\t 25\r\n", False),
        (b"  7\t  0\t%be2\t1.5\t 25\r\n", False),
        (b"  7\t  0\t%b91.5\t 25\r\n", False),
        (b"  7\t  0\t%b999\t  0\t17.5\t1.5\t 25\r\n", False),
        (b"  8\t  0\t%b\t1.5\t 25\r\n", False),
    ],
)
def test_intensity_is_kept_only_if_unambiguous(template, is_reliable):
    data = read_lines({7: template % (b"%.1f" % VALUES[7])})
    assert (data.garbled_line_count, data.unreliable_cells) == (1, () if is_reliable else (7,))
    np.testing.assert_array_equal(*np.delete([data.values, VALUES], data.unreliable_cells, axis=1))


def test_garbled_lines_are_limited_to_one_in_ten_thousand():
    garbled = dict.fromkeys(range(0, 10 * MAX_GARBLED_COUNT, 10), b"?\r\n")
    assert read_lines(garbled).garbled_line_count == MAX_GARBLED_COUNT
    for replacements in (garbled | {5000: b"?\r\n"}, dict.fromkeys(range(100), b"") | garbled):
        with raises_diagnostic("corrupt_file", file="a.CEL", line=6):
            read_lines(replacements)


def test_truncated_file_with_a_garbled_line_is_rejected():
    with raises_diagnostic("corrupt_file", file="a.CEL"):
        read_lines({7: b"?\r\n", len(LINES) - 1: LINES[-1][:12]}, footer=b"")


def test_real_garbled_file_matches_its_text(shared):
    path = shared / "data/formats/GSM317650.CEL.gz"
    lines = gzip.decompress(path.read_bytes()).splitlines()[24 : 24 + 640 * 640]
    data = read_cel_intensities(InputFile.from_path(path))
    assert (data.garbled_line_count, data.unreliable_cells) == (1, ())
    assert data.values.tolist() == [float(line.split(b"\t")[-3]) for line in lines]


def test_one_corrupt_byte_gives_the_values_of_the_clean_file(shared, diagnostics):
    test3 = shared / "data/formats/test3"
    actual, expected = (
        affybench.express("rma", path, layout=test3 / "xda/Test3.CDF")
        for path in (shared / "data/field/one-bad-byte.CEL.gz", test3 / "text/Test3-1-121502.CEL")
    )
    np.testing.assert_array_equal(actual, expected)
    assert diagnostics.codes.count("garbled_lines") == 1
    expected_details = {"file": "one-bad-byte.CEL.gz", "line_count": 1, "cell_count": 0}
    assert diagnostics.get_details("garbled_lines") == expected_details


@pytest.mark.parametrize(
    ("has_mm", "unreliable_probes", "expected"),
    [(True, "pm", 120), (True, "mm", 30), (True, "pm mm", 400), (False, "pm", 400)],
)
def test_unreliable_probe_is_estimated_from_its_probe_set(has_mm, unreliable_probes, expected):
    chip = create_tiny_arrays().chip
    values = np.full(chip.cells, 7.0)
    probes = slice(*chip.offsets[1:3])
    values[chip.pm[probes]], values[chip.mm[probes]] = 400, 100
    values[chip.pm[probes.start]], values[chip.mm[probes.start]] = 120, 30
    cells = tuple(getattr(chip, kind)[probes.start] for kind in unreliable_probes.split())
    values[list(cells)] = 1e6
    layout = chip if has_mm else replace(chip, mm=np.full_like(chip.mm, -1))
    imputed = impute_unreliable_cells(CelData(values, 1, cells), layout)
    assert imputed[cells[0]] == expected
    np.testing.assert_array_equal(*np.delete([imputed, values], cells, axis=1))


@pytest.mark.parametrize("access", ["threads", "fingerprint", "sketch"])
def test_warning_is_emitted_once_however_the_array_is_accessed(
    tmp_path, empty_cache, diagnostics, access
):
    arrays = create_tiny_arrays()
    writers.write_cdf(tmp_path / "Tiny.CDF", arrays.chip)
    path = write_arrays(tmp_path, arrays) / "array1.CEL"
    lines = path.read_bytes().split(b"\n")
    lines[24 + arrays.chip.pm[0]] = b"?"
    path.write_bytes(b"\n".join(lines))
    values = open_arrays(tmp_path, tmp_path / "Tiny.CDF").read(1)
    diagnostics.clear()
    reopened = open_arrays(tmp_path, tmp_path / "Tiny.CDF")
    if access == "sketch":
        reopened.admit(1, compute_sketch(values, arrays.chip))
    else:
        with use_job_count(4):
            map_parallel(
                reopened.read if access == "threads" else reopened.fingerprint, [0, 1, 2] * 3
            )
    assert diagnostics.codes.count("garbled_lines") == 1
    expected_details = {"file": "array1.CEL", "line_count": 1, "cell_count": 1}
    assert diagnostics.get_details("garbled_lines") == expected_details


@pytest.mark.parametrize("replacement", [b"", b"5"])
def test_y_coordinate_is_never_read_as_part_of_the_intensity(replacement):
    cells = [b"%3d\t%3d\t202.0\t23.8\t 25\r\n" % (x, y) for y in range(103) for x in range(2)]
    cells[204] = cells[204].replace(b"102\t", b"102" + replacement)
    header = b"[CEL]\nRows=103\nCols=2\nNumberCells=206\nCellHeader=X\tY\tMEAN\tSTDV\tNPIXELS\n"
    content = b"".join([header, *cells, FOOTER])
    data = read_cel_intensities(InputFile("a.CEL", "", lambda: io.BytesIO(content)))
    assert (data.unreliable_cells, data.values.max()) == ((204,), 202)
