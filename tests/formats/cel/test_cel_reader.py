import bz2
import gzip
import lzma
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.formats import writers
from affybench.formats.cel import text
from affybench.formats.cel.header import CelHeader
from affybench.formats.cel.reader import read_cel_header, read_cel_intensities
from affybench.formats.streams import InputFile
from affybench.model.name_matching import has_cel_name
from tests.files import create_tiny_arrays
from tests.raising import raises_diagnostic

FORMATS = ("text", "xda", "console")
ARRAYS = create_tiny_arrays()
CHIP, VALUES = ARRAYS.chip, ARRAYS.read(0)


def read_values(path):
    return read_cel_intensities(InputFile.from_path(path)).values


def write_edited_cel(directory, edit, format="text"):
    path = directory / "a.CEL"
    writers.write_cel(path, CHIP, VALUES, format)
    path.write_bytes(edit(path.read_bytes()))
    return path


def replace_lines_28_and_30(text):
    """Replace the lines of cells (3, 0) and (5, 0). One garbled line would be recovered."""

    def edit(content):
        lines = content.split(b"\n")
        lines[27] = lines[29] = text
        return b"\n".join(lines)

    return edit


def test_intensities_of_real_files_match_affyio(shared, r, tmp_path):
    files = [
        file
        for file in sorted(shared.glob("data/formats/**/*"))
        if has_cel_name(file.name) and file.name != "GSM317650.CEL.gz"
    ]
    assert len(files) == 10
    chips = r(
        """for (i in seq_along(args)[-1]) {
             cel <- read.celfile(args[i], intensity.means.only = TRUE)
             writeBin(cel$INTENSITY$MEAN, file.path(args[1], i - 2))
             cat(cel$HEADER$cdfName, "")
           }""",
        tmp_path,
        *files,
        packages=["affyio"],
    )
    assert [read_cel_header(InputFile.from_path(file)).chip for file in files] == chips.split()
    for index, file in enumerate(files):
        np.testing.assert_array_equal(
            read_values(file), np.fromfile(tmp_path / str(index)), file.name
        )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_format_and_compression_are_detected_from_content(tmp_path, format, compress):
    path = write_edited_cel(tmp_path, compress, format)
    assert read_cel_header(InputFile.from_path(path)) == CelHeader("Tiny", CHIP.rows, CHIP.cols)
    np.testing.assert_array_equal(
        read_values(path), VALUES if format == "text" else np.float32(VALUES)
    )


@pytest.mark.parametrize("format", FORMATS)
def test_rectangular_grid_is_read(tmp_path, format):
    writers.write_cel(tmp_path / "a", replace(CHIP, rows=2, cols=3), np.arange(6.0), format)
    assert read_cel_header(InputFile.from_path(tmp_path / "a")) == CelHeader("Tiny", 2, 3)
    assert read_values(tmp_path / "a").tolist() == [0, 1, 2, 3, 4, 5]


@given(
    st.lists(st.from_regex(r"[0-9]{1,18}(\.[0-9]{0,18})?(e-?[0-9])?", fullmatch=True), min_size=1)
)
def test_decimals_round_to_the_nearest_double(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("decimals") / "a.CEL"
    path.write_text(
        f"[CEL]\nRows=1\nCols={len(numbers)}\nNumberCells={len(numbers)}\n"
        "CellHeader=X Y MEAN STDV NPIXELS\n"
        + "".join(f"{x} 0 {number} 1.5 9\n" for x, number in enumerate(numbers))
    )
    assert read_values(path).tolist() == [float(number) for number in numbers]


def test_lines_may_span_chunks(tmp_path, monkeypatch):
    path = write_edited_cel(tmp_path, bytes)
    for size in range(30, 60):
        monkeypatch.setattr(text, "_CHUNK_BYTES", size)
        np.testing.assert_array_equal(read_values(path), VALUES)


def reverse_cell_lines(content):
    lines = content.split(b"\n")
    lines[24 : 24 + CHIP.cells] = reversed(lines[24 : 24 + CHIP.cells])
    return b"\n".join(lines)


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.replace(b"\t", b"  "),
        lambda content: content.replace(b"=", b" = ").replace(b"\n", b" \n"),
        lambda content: content.replace(b"scan:", b"H\xe9l\xe8ne \xb5g:"),
        lambda content: content.replace(b" Tiny.1sq ", b"Tiny.1SQ"),
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: gzip.compress(content[:2000]) + gzip.compress(content[2000:]),
        reverse_cell_lines,
    ],
)
def test_text_variants_give_the_same_values(tmp_path, edit):
    path = write_edited_cel(tmp_path, edit)
    assert read_cel_header(InputFile.from_path(path)).chip == "Tiny"
    np.testing.assert_array_equal(read_values(path), VALUES)


@pytest.mark.parametrize(
    "line",
    [
        *(b"3 0 %b 1 9" % mean for mean in (b"-1.0", b"1e999", b"nan", b"12,5")),
        b"3 0 1.2.3 9",
        b"3.0 0 12 1 9",
        b"3 0 12.5 1",
        b"3 0 12.5 1 9 9",
        b"3 0 12.5 1 \x1b[2J",
        b"",
        b"2 0 12.5 1 9",
        b"%d 0 12.5 1 9" % CHIP.cols,
        b"3 %d 12.5 1 9" % CHIP.rows,
        b"18446744073709551619 0 12.5 1 9",
    ],
)
def test_every_text_cell_is_checked(tmp_path, line):
    with raises_diagnostic("corrupt_file", file="a.CEL", line=28) as excinfo:
        read_values(write_edited_cel(tmp_path, replace_lines_28_and_30(line)))
    assert "\x1b" not in excinfo.value.diagnostic.details["cause"]


@pytest.mark.parametrize(("format", "code"), [("xda", "<f"), ("console", ">f")])
@pytest.mark.parametrize("value", [-3, np.nan, np.inf])
def test_every_binary_cell_is_checked(tmp_path, format, code, value):
    old, new = (struct.pack(code, number) for number in (VALUES[0], value))
    with raises_diagnostic("corrupt_file", file="a.CEL"):
        read_values(write_edited_cel(tmp_path, lambda content: content.replace(old, new), format))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_truncated_file_is_rejected(tmp_path, format, compress, fraction):
    def truncate(content):
        return compress(content)[: int(fraction * len(compress(content)))]

    with raises_diagnostic("truncated_file", file="a.CEL"):
        read_values(write_edited_cel(tmp_path, truncate, format))


def test_wrong_gzip_checksum_is_rejected(tmp_path):
    with raises_diagnostic("corrupt_file", file="a.CEL"):
        read_values(
            write_edited_cel(tmp_path, lambda content: gzip.compress(content)[:-8] + bytes(8))
        )


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (lambda content: b"", "empty_cel"),
        (lambda content: b"<html>Not found</html>", "not_a_cel_file"),
        (lambda content: content.replace(b"MEAN\tSTDV", b"STDV\tMEAN"), "corrupt_file"),
        (lambda content: content.replace(b"NumberCells=", b"NumberCells=1"), "corrupt_file"),
        (lambda content: content.replace(b"Rows=", b"Rows=-"), "corrupt_file"),
    ],
)
def test_invalid_header_is_rejected(tmp_path, edit, code):
    with raises_diagnostic(code, file="a.CEL"):
        read_values(write_edited_cel(tmp_path, edit))


@given(st.lists(st.tuples(*[st.integers(0, 10**digits) for digits in (7, 7, 3)]), min_size=1))
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_scanner_lines_parse_as_float_does(tmp_path_factory, ending, cells):
    cells = [(f"{mean / 10:.1f}", f"{sd / 10:.1f}", pixels) for mean, sd, pixels in cells]
    cells = (cells * 2200)[:2200]
    lines = [
        "[CEL]\nRows=2\nCols=1100\nNumberCells=2200\nCellHeader=X Y MEAN STDV NPIXELS",
        *(
            f"{index % 1100:3d}\t{index // 1100:3d}\t{mean}\t{sd}\t{pixels:3d}"
            for index, (mean, sd, pixels) in enumerate(cells)
        ),
    ]
    path = tmp_path_factory.mktemp("lines") / "a.CEL"
    path.write_bytes("".join(line + ending for line in lines).encode())
    assert read_values(path).tolist() == [float(cell[0]) for cell in cells]


@pytest.mark.parametrize("token", [b"NaN", b"nan", b"-nan", b"NA", b"1.#QNAN0", b"-1.#IND", b"Inf"])
def test_standard_deviation_may_be_missing(tmp_path, token):
    path = write_edited_cel(
        tmp_path, lambda content: content.replace(b"\t0.0\t", b"\t%b\t" % token)
    )
    np.testing.assert_array_equal(read_values(path), VALUES)


@pytest.mark.parametrize(("code", "dtype"), [(2, ">i2"), (3, ">u2")])
def test_16_bit_intensities_are_read(tmp_path, code, dtype):
    values = np.arange(CHIP.cells) * 50 * code

    def edit(content):
        column = struct.pack(">biI", 6, 4, CHIP.cells)
        index = content.index(column)
        cells = values.astype(dtype).tobytes().ljust(4 * CHIP.cells, b"\0")
        table = struct.pack(">biI", code, 2, CHIP.cells) + cells
        return content[:index] + table + content[index + len(table) :]

    np.testing.assert_array_equal(read_values(write_edited_cel(tmp_path, edit, "console")), values)


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (lambda content: content.replace(b"-intensity", b"-multi-intensity"), "multi_channel_cel"),
        (
            lambda content: content.replace(b"calvin-intensity", b"expression-probe"),
            "other_console_file",
        ),
        (lambda content: b"CCEL\r\n\x1a\n" + content, "compact_cel"),
        (lambda content: b"CCEL\r\n\n8\4\0\0\0" + content, "compact_cel"),
        (lambda content: gzip.compress(gzip.compress(content)), "unsupported_compression"),
    ],
)
def test_unsupported_format_is_not_reported_as_corrupt(tmp_path, edit, code):
    with raises_diagnostic(code, file="a.CEL"):
        read_values(write_edited_cel(tmp_path, edit, "console"))


def test_compact_cel_is_identified(shared):
    with raises_diagnostic("compact_cel", file="compact.CEL", array=("compact",)):
        read_values(shared / "data/field/compact.CEL")


@pytest.mark.parametrize(
    ("header_date", "expected_date"),
    [
        (b"07/13/ 1", "2001-07-13"),
        (b" 2/ 3/69", "1969-02-03"),
        (b"13/45/01", "None"),
        (b"", "None"),
    ],
)
def test_scan_date_is_parsed(tmp_path, header_date, expected_date):
    path = write_edited_cel(tmp_path, lambda content: content.replace(b"01/01/00", header_date))
    assert str(read_cel_header(InputFile.from_path(path)).scan_date) == expected_date


def test_scan_dates_of_binary_files_match_affyio(shared, r):
    names = ("formats/T1_r1.CEL", "formats/test3/*/Test[3A]*1*.CEL", "whole*/*HT.CEL.gz")
    files = [file for name in names for file in shared.glob(f"data/{name}")]
    code = "cat(sapply(args, function(file) format(get.celfile.dates(file))))"
    actual = [str(read_cel_header(InputFile.from_path(file)).scan_date) for file in files]
    assert actual == r(code, *files, packages=["affyio"]).split()
