"""Array discovery: directories, archives, mixed names and mixed chips."""

import subprocess
import sys
import tarfile
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

from affybench.data.arrays import open_arrays
from affybench.formats import writers
from affybench.formats.cel import prefetch
from affybench.model.errors import InputError
from affybench.runtime.parallel import map_parallel, use_job_count
from tests.files import assert_same_arrays, create_tiny_arrays, write_arrays, write_tar
from tests.raising import raises_diagnostic

ARRAYS = create_tiny_arrays()


@pytest.fixture
def layout(tmp_path):
    writers.write_cdf(tmp_path / "layout.CDF", ARRAYS.chip)
    return tmp_path / "layout.CDF"


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "mes données"
    for index, name in enumerate(["array0.cel", "array1.CEL", "array2.Cel.GZ"]):
        writers.write_cel(directory / name, ARRAYS.chip, ARRAYS.read(index))
    for name in ("._array0.cel", "array0.CHP", "array0.EXP", "array0.CEL.txt", ".DS_Store"):
        (directory / name).write_bytes(b"\0\5\x16\7")
    return directory


def read_members(directory, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in directory.iterdir()}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


PACKERS = [write_tar, lambda path, members: write_tar(path, members, "w:gz"), write_zip]


def test_directory_with_mixed_files(directory, layout):
    assert_same_arrays(open_arrays(str(directory), str(layout)), ARRAYS)


@pytest.mark.parametrize("pack", [None, *PACKERS])
def test_geo_suffixes_are_read_and_other_files_counted(
    directory, layout, tmp_path, pack, diagnostics
):
    (directory / "array2.Cel.GZ").rename(directory / "array2.CEL.txt.gz")
    (directory / "GSM9.txt").write_bytes((directory / "array0.cel").read_bytes())
    path = pack(tmp_path / "a", read_members(directory)) if pack else directory
    assert_same_arrays(open_arrays(path, layout), ARRAYS)
    assert diagnostics.get_details("misnamed_cel_files")["files"] == ("GSM9.txt",)
    skipped = diagnostics.get_details("other_files_skipped")
    assert (skipped["source"], skipped["cel_count"], skipped["other_count"]) == (str(path), 3, 4)


def test_repr_is_short(directory, layout):
    arrays = open_arrays(directory, layout)
    assert repr(arrays) == "<Arrays: 3 arrays of Tiny (array0, array1, array2)>"
    assert len(repr(arrays.take([0, 1, 2] * 1000))) < 80
    assert len(repr(create_tiny_arrays(n_sets=1000).chip)) < 80


def test_scan_dates_match_the_reference(shared):
    expected = pd.read_csv(shared / "reference/hgu95a-cell-lines/quality.csv", index_col=0)
    arrays = open_arrays(shared / "data/hgu95a-cell-lines", shared / "data/layouts/HG_U95A.CDF.gz")
    backwards = arrays.take(list(range(13))[::-1])
    actual = dict(zip(backwards.names, map(str, backwards.scan_dates), strict=True))
    assert actual == expected["scan_date"].to_dict()


def test_files_keep_their_order_and_need_no_suffix(directory, layout):
    bare = (directory / "array2.Cel.GZ").rename(directory / "array2")
    assert_same_arrays(open_arrays([bare, directory / "array0.cel"], layout), ARRAYS.take([2, 0]))


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("prefix", ["", "./", "GSE1 é/raw/"])
def test_archive_equals_its_directory(directory, layout, tmp_path, pack, prefix):
    path = pack(tmp_path / "GSE1_RAW", read_members(directory, prefix))
    before = set(tmp_path.rglob("*"))
    arrays = open_arrays(path, layout)
    assert_same_arrays(arrays, ARRAYS)
    assert (
        arrays.fingerprint(2)
        == open_arrays(directory, layout).fingerprint(2)
        != arrays.fingerprint(1)
    )
    with use_job_count(4):
        read = map_parallel(arrays.read, [0, 1, 2] * 10)
    np.testing.assert_array_equal(read, [ARRAYS.read(index) for index in [0, 1, 2] * 10])
    assert set(tmp_path.rglob("*")) == before


def test_zip_with_unmarked_utf8_names(directory, layout, tmp_path):
    path = write_zip(tmp_path / "a.zip", {"XXX.CEL": (directory / "array0.cel").read_bytes()})
    path.write_bytes(path.read_bytes().replace(b"XXX.CEL", "e\u0301.CEL".encode()))
    assert open_arrays(path, layout).names == ("é",)


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("name", ["../a.txt", "/a.CEL", "b/../../a.CEL", "..\\a.CEL"])
def test_member_path_outside_the_archive_is_rejected(directory, layout, tmp_path, pack, name):
    with raises_diagnostic("unsafe_member", member=name):
        open_arrays(pack(tmp_path / "a", read_members(directory) | {name: b""}), layout)


def test_corrupt_zip_member_name_drops_no_array(directory, layout, tmp_path):
    path = write_zip(tmp_path / "a.zip", read_members(directory))
    path.write_bytes(b"array1.CE?".join(path.read_bytes().rsplit(b"array1.CEL", 1)))
    with raises_diagnostic("corrupt_file", file="a.zip"):
        open_arrays(path, layout)


def test_link_is_not_followed(directory, layout, tmp_path):
    link = tarfile.TarInfo("a.CEL")
    link.type, link.linkname = tarfile.SYMTYPE, str(directory / "array0.cel")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
    with raises_diagnostic("link_member", member="a.CEL"):
        open_arrays(tmp_path / "a.tar", layout)


@pytest.mark.parametrize("pack", PACKERS)
def test_truncated_archive_is_rejected(directory, layout, tmp_path, pack):
    members = {
        name: content for name, content in read_members(directory).items() if len(content) > 9
    }
    path = pack(tmp_path / "a", members)
    content = path.read_bytes()
    for size in range(512, len(content.rstrip(b"\0")), 512):
        path.write_bytes(content[:size])
        with pytest.raises(InputError) as excinfo:
            open_arrays(path, layout)
        assert excinfo.value.diagnostic.code in ("corrupt_file", "truncated_file")


def test_duplicate_names_are_rejected(directory, layout, tmp_path):
    other = write_arrays(tmp_path / "other", ARRAYS.take([1]))
    with raises_diagnostic(
        "duplicate_array_name", first=f"{directory}/array1.CEL", second=f"{other}/array1.CEL"
    ):
        open_arrays([directory, other], layout)
    write_arrays(directory, ARRAYS.take([1]), ".CEL.gz")
    with raises_diagnostic(
        "duplicate_array_name", array="array1", second=f"{directory}/array1.CEL.gz"
    ):
        open_arrays(directory, layout)


def test_different_chips_of_equal_size_are_rejected(directory, layout):
    write_arrays(directory, create_tiny_arrays("Tinyv2").take([0], ("an odd one",)))
    with raises_diagnostic("mixed_chips", arrays=("an odd one",)):
        open_arrays(directory, layout)
    assert_same_arrays(open_arrays(directory, layout, exclude=["An Odd One.CEL"]), ARRAYS)


def test_corruption_is_reported_before_mixed_chips(directory, layout):
    file = write_arrays(directory, create_tiny_arrays("Tinyv2").take([0], ("odd",))) / "odd.CEL"
    file.write_bytes(file.read_bytes()[:2000])
    for path in (directory, file):
        with raises_diagnostic("truncated_file", file="odd.CEL"):
            open_arrays(path, layout)


def test_excluded_file_is_never_opened(directory, layout):
    (directory / "broken.CEL").write_bytes(b"\x1f\x8b")
    assert_same_arrays(open_arrays(directory, layout, exclude=["broken"]), ARRAYS)
    with raises_diagnostic("misspelt_name", suggestion="broken"):
        open_arrays(directory, layout, exclude=["brokn"])
    with raises_diagnostic("no_arrays"):
        open_arrays(directory, layout, exclude=["broken", *ARRAYS.names])


def test_header_with_no_chip_name(directory, layout, diagnostics):
    file = directory / "array0.cel"
    file.write_bytes(file.read_bytes().replace(b"Tiny.1sq", b""))
    assert_same_arrays(open_arrays(directory, layout), ARRAYS)
    assert_same_arrays(open_arrays(file, layout), ARRAYS.take([0]))
    assert diagnostics.get_details("unnamed_chip") == {"arrays": ("array0",)}
    with raises_diagnostic("chip_not_named", content="layout"):
        open_arrays(file)


def test_missing_input_is_rejected(tmp_path, layout):
    with raises_diagnostic("no_cel_files"):
        open_arrays(tmp_path, layout)
    with raises_diagnostic("file_not_found", path=str(tmp_path / "nowhere")):
        open_arrays(tmp_path / "nowhere", layout)


def test_reading_imports_no_slow_library(directory, layout):
    code = (
        "import sys; from affybench.data.arrays import open_arrays\n"
        "open_arrays(*sys.argv[1:]).read(0); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, directory, layout]
    # The first run may compile kernels, for which numba imports scipy.linalg.
    subprocess.check_output(command)
    modules = subprocess.check_output(command, text=True)
    assert not {"pandas", "rdata", "sqlite3", "requests", "scipy.linalg"} & set(modules.split())


def test_prefetched_files_give_the_same_values(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = create_tiny_arrays(n_arrays=24)
    directory = write_arrays(tmp_path / "cels", arrays, ".CEL.gz")
    files = sorted(directory.iterdir())
    files[2].write_bytes(files[2].read_bytes()[:-8] + bytes(4) + files[2].read_bytes()[-4:])
    threads = set(threading.enumerate())
    with prefetch.prefetch_cel_files([directory.relative_to(tmp_path)]):
        for thread in set(threading.enumerate()) - threads:
            thread.join()
        opened = open_arrays(files[:2], layout)
        files[0].unlink()
        np.testing.assert_array_equal(opened.read(0), arrays.read(0))
        assert prefetch.take_prefetched_content(files[2]) is None, (
            "a file with a wrong checksum is left to its reader"
        )
    assert prefetch.take_prefetched_content(files[1]) is None
