"""Oversized input is rejected early, and corrupt input never crashes a parser."""

import io
import lzma
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
from isal import igzip

from affybench.data.arrays import open_arrays
from affybench.formats import limits, writers
from tests.conftest import ROOT
from tests.files import create_tiny_arrays, encode_binary_cdf, write_tar
from tests.raising import raises_diagnostic

ARRAYS = create_tiny_arrays()
GRID_SIZE = ARRAYS.chip.rows
LIMIT, CORRUPT = "file_limit_exceeded", "corrupt_file"


def create_gzip_bomb(start, filler):
    """Return a gzip file that decompresses to 8 GB."""
    return igzip.compress(start) + igzip.compress(filler * ((8 << 20) // len(filler))) * 1024


@pytest.fixture
def files(tmp_path):
    writers.write_cdf(tmp_path / "Tiny.CDF", ARRAYS.chip)
    for format in ("text", "xda", "console"):
        writers.write_cel(tmp_path / format, ARRAYS.chip, ARRAYS.read(0), format)
    open_arrays(tmp_path / "text", tmp_path / "Tiny.CDF").read(0)
    return {path.name: path.read_bytes() for path in tmp_path.iterdir()}


def assert_rejected(path, layout, code):
    tracemalloc.start()
    try:
        with raises_diagnostic(code):
            open_arrays(path, layout).read(0)
        assert tracemalloc.get_traced_memory()[1] < 600 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("create_content", "code"),
    [
        (
            lambda files: files["text"].replace(b"s=%d\n" % GRID_SIZE, b"s=40000\n"),
            LIMIT,
        ),
        (lambda files: files["xda"][:16] + struct.pack("<i", 10**9) + files["xda"][20:], LIMIT),
        (lambda files: files["xda"][:20] + struct.pack("<i", 10**9), CORRUPT),
        (
            lambda files: files["console"].replace(struct.pack(">i12x", GRID_SIZE), b"\1" * 16),
            LIMIT,
        ),
        (lambda files: create_gzip_bomb(b"[CEL]\n", b"A"), LIMIT),
        (lambda files: create_gzip_bomb(files["text"][:2000], b" "), CORRUPT),
        (lambda files: create_gzip_bomb(files["text"], b"\0"), LIMIT),
        (lambda files: create_gzip_bomb(files["xda"], b"\0"), LIMIT),
        (lambda files: create_gzip_bomb(b"RDX2\nX\n", b"\0"), LIMIT),
        (lambda files: lzma.compress(b"RDX2\nX\n" + bytes(8 << 20), preset=0) * 1024, LIMIT),
        (lambda files: create_gzip_bomb(bytes(257) + b"ustar", b"\0"), LIMIT),
    ],
)
def test_huge_arrays_are_rejected(files, tmp_path, create_content, code):
    (tmp_path / "huge").write_bytes(create_content(files))
    assert_rejected(tmp_path / "huge", tmp_path / "Tiny.CDF", code)


@pytest.mark.parametrize(
    ("create_content", "code"),
    [
        (lambda text: text.replace(b"s=%d\n" % GRID_SIZE, b"s=40000\n"), LIMIT),
        (lambda text: text.replace(b"Units=12", b"Units=999999999"), LIMIT),
        (lambda text: encode_binary_cdf(ARRAYS.chip)[:12] + b"\x7f" * 12, LIMIT),
        (lambda text: create_gzip_bomb(text, b"A"), CORRUPT),
        (lambda text: create_gzip_bomb(text, b"\n"), LIMIT),
        (lambda text: create_gzip_bomb(text, b"[QC1]\n"), CORRUPT),
    ],
)
def test_huge_layouts_are_rejected(files, tmp_path, monkeypatch, create_content, code):
    # Tracing the memory makes each line slow.
    monkeypatch.setattr(limits, "MAX_SECTION_LINES", 10_000)
    (tmp_path / "huge").write_bytes(create_content(files["Tiny.CDF"]))
    assert_rejected(tmp_path / "text", tmp_path / "huge", code)


def test_zip_member_is_rejected_by_its_declared_size(files, tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a.CEL", files["text"])
        archive.filelist[0].file_size = 2 * 10**9
    (tmp_path / "a.zip").write_bytes(content.getvalue())
    assert_rejected(tmp_path / "a.zip", tmp_path / "Tiny.CDF", LIMIT)


def test_archive_member_count_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 3)
    path = write_tar(tmp_path / "a.tar", {f"{number}.CEL": b"" for number in range(9)})
    assert_rejected(path, None, LIMIT)


def test_fuzzed_input_is_read_or_rejected_with_bounds_checks():
    process = subprocess.run(
        [sys.executable, "-m", "tests.formats.fuzz", "5000", "0"],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    read_count, _, rejected_count, _ = process.stdout.split()
    assert min(int(read_count), int(rejected_count)) > 500
