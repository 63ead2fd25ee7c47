import re
from dataclasses import replace

import numpy as np
import pytest

from affybench.formats import writers
from affybench.formats.layouts.cdf import read_cdf
from affybench.formats.streams import InputFile
from affybench.model.errors import InputError
from tests.files import assert_same_layout, create_tiny_arrays, encode_binary_cdf
from tests.raising import raises_diagnostic

CHIP = create_tiny_arrays().chip


def read_layout(path):
    return read_cdf(InputFile.from_path(path))


def write_edited_cdf(directory, edit):
    path = directory / "Tiny.CDF"
    writers.write_cdf(path, CHIP)
    path.write_bytes(edit(path.read_bytes()))
    return path


def test_text_and_binary_test3_match_makecdfenv(shared, r):
    directory = shared / "data/formats/test3"
    text = read_layout(directory / "text/Test3.CDF")
    assert_same_layout(read_layout(directory / "xda/Test3.CDF"), text)
    r_output = r(
        """sets <- as.list(make.cdf.env("Test3.CDF", args[1], verbose = FALSE))
           sets <- sets[order(names(sets), method = "radix")]
           write.table(cbind(rep(names(sets), sapply(sets, nrow)), do.call(rbind, sets) - 1),
                       quote = FALSE, row.names = FALSE, col.names = FALSE)""",
        directory / "text",
        packages=["makecdfenv"],
    )
    names = np.repeat(text.probe_sets, np.diff(text.offsets))
    actual = [f"{name} {pm} {mm}" for name, pm, mm in zip(names, text.pm, text.mm, strict=True)]
    assert actual == r_output.splitlines()


def reverse_cell_lines(content):
    return re.sub(rb"(Cell\d.*\n)+", lambda run: b"".join(run[0].splitlines(True)[::-1]), content)


@pytest.mark.parametrize(
    "edit",
    [
        bytes,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.replace(b"\n", b"\r"),
        lambda content: b"\xef\xbb\xbf" + content.rstrip(),
        lambda content: encode_binary_cdf(CHIP),
        reverse_cell_lines,
    ],
)
def test_file_variants_give_the_same_layout(tmp_path, edit):
    assert_same_layout(read_layout(write_edited_cdf(tmp_path, edit)), CHIP)


def test_probe_sets_are_sorted_by_name(tmp_path):
    chip = read_layout(
        write_edited_cdf(tmp_path, lambda content: content.replace(b"set0000", b"z"))
    )
    assert chip.probe_sets == (*CHIP.probe_sets[1:], "z_at")
    np.testing.assert_array_equal(chip.pm, np.roll(CHIP.pm, -CHIP.offsets[1]))


def test_layout_may_have_no_mismatches(tmp_path):
    chip = replace(CHIP, mm=np.full_like(CHIP.mm, -1))
    writers.write_cdf(tmp_path / "a.CDF.gz", chip)
    assert_same_layout(read_layout(tmp_path / "a.CDF.gz"), chip)


@pytest.mark.parametrize(
    ("pattern", "replacement", "line"),
    [
        (rb"Cell3=\d+", b"Cell3=x", 32),
        (rb"Cell3=\d+", b"Cell3=900", None),
        (rb"Cell3=\d+", b"Cell3=" + b"9" * 30, 22),
        (rb"Cell3=.*\n", b"", 22),
        (rb"\t13\t.\t.\t.", b"\t13\tA\tA\tA", None),
        (rb"Name=set0000", b"Name=set0001", None),
        (rb"(?s)\[Unit7\].*", b"", None),
        (rb"\tPBASE", b"", 22),
        (rb"Rows=.*", b"", 4),
    ],
)
def test_corruption_is_reported_with_its_line(tmp_path, pattern, replacement, line):
    with raises_diagnostic("corrupt_file", file="Tiny.CDF", line=line):
        read_layout(
            write_edited_cdf(
                tmp_path, lambda content: re.sub(pattern, replacement, content, count=1)
            )
        )


@pytest.mark.parametrize("encode", [bytes, lambda content: encode_binary_cdf(CHIP)])
def test_truncated_file_is_rejected(tmp_path, encode):
    path = write_edited_cdf(tmp_path, encode)
    content = path.read_bytes()
    for size in range(7, len(content) - 20, 97):
        path.write_bytes(content[:size])
        with pytest.raises(InputError) as excinfo:
            read_layout(path)
        assert excinfo.value.diagnostic.code in ("corrupt_file", "truncated_file")


def test_genotyping_layout_is_not_reported_as_corrupt(tmp_path):
    text = write_edited_cdf(tmp_path, lambda content: content.replace(b"UnitType=3", b"UnitType=2"))
    binary = bytearray(encode_binary_cdf(CHIP))
    binary[24 + 68 * len(CHIP.probe_sets)] = 2
    (tmp_path / "binary.CDF").write_bytes(binary)
    for path in (text, tmp_path / "binary.CDF"):
        with raises_diagnostic("not_expression_chip", source=path.name, purpose="genotyping (SNP)"):
            read_layout(path)
