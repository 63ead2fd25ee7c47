from dataclasses import replace

import numpy as np
import pytest

from affybench.data import array_discovery
from affybench.data.arrays import open_arrays
from affybench.formats import writers
from tests.files import assert_same_arrays, assert_same_layout, create_tiny_arrays, write_tar
from tests.r_objects import create_affybatch, create_cdf_environment, encode_rda
from tests.raising import raises_diagnostic

ARRAYS = create_tiny_arrays()
WITH_LAYOUT = encode_rda(batch=create_affybatch(ARRAYS), Tiny=create_cdf_environment(ARRAYS.chip))


def write_r_file(directory, content):
    (directory / "a.RData").write_bytes(content)
    return directory / "a.RData"


@pytest.mark.parametrize("name", ["AffyBatch133atag.rda", "AffySpikeU95Subset.RData"])
def test_real_affybatch_values_match_r(shared, r, tmp_path, name):
    file = shared / "data/formats" / name
    output = r(
        """batch <- get(load(args[1])[1]); values <- batch@assayData$exprs
           writeBin(c(values), args[2]); cat(batch@cdfName, sub(".CEL$", "", colnames(values)))""",
        file,
        tmp_path / "values",
    )
    batch = array_discovery.ConvertedAffyBatch(file, None)
    assert [batch.header.grid.chip, *batch.header.names] == output.split()
    values = np.concatenate([batch.read(index).values for index in range(len(batch.header.names))])
    np.testing.assert_array_equal(values, np.fromfile(tmp_path / "values"))


def test_layout_saved_with_the_batch_is_the_default(tmp_path):
    arrays = open_arrays(write_r_file(tmp_path, WITH_LAYOUT))
    assert_same_arrays(arrays, ARRAYS)
    assert_same_layout(arrays.chip, ARRAYS.chip)
    pm_only = replace(ARRAYS.chip, mm=np.full_like(ARRAYS.chip.mm, -1))
    writers.write_cdf(tmp_path / "a.CDF", pm_only)
    assert_same_layout(open_arrays(tmp_path / "a.RData", tmp_path / "a.CDF").chip, pm_only)
    content = encode_rda(batch=create_affybatch(ARRAYS), Tiny=create_cdf_environment(pm_only))
    assert_same_layout(open_arrays(write_r_file(tmp_path, content)).chip, pm_only)


def test_local_package_is_read(tmp_path):
    members = {"pkg/DESCRIPTION": b"", "pkg/data/a.rda": WITH_LAYOUT, "pkg/data/._a.rda": b""}
    package = write_tar(tmp_path / "pkg.tar.gz", members, "w:gz")
    assert_same_arrays(open_arrays(package, exclude=["array1"]), ARRAYS.take([0, 2]))
    write_tar(package, members | {"pkg/data/b.rda": b""}, "w:gz")
    with raises_diagnostic("ambiguous_data_file", data_files=("data/a.rda", "data/b.rda")):
        open_arrays(package)


def test_conversion_is_repeated_only_if_the_cache_is_corrupt(tmp_path, empty_cache, monkeypatch):
    calls, read = [], array_discovery.read_affybatch
    monkeypatch.setattr(
        array_discovery, "read_affybatch", lambda file: calls.append(1) or read(file)
    )
    file = write_r_file(tmp_path, WITH_LAYOUT)
    open_arrays(file)
    arrays = open_arrays(file)
    assert_same_arrays(arrays, ARRAYS)
    assert len(calls) == 1
    next(empty_cache.rglob(arrays.fingerprint(1))).write_bytes(b"damaged")
    assert_same_arrays(arrays, ARRAYS)
    assert len(calls) == 2


def test_unwritable_cache_causes_at_most_two_conversions(tmp_path, monkeypatch):
    calls, read = [], array_discovery.read_affybatch
    monkeypatch.setattr(
        array_discovery, "read_affybatch", lambda file: calls.append(1) or read(file)
    )
    file = write_r_file(tmp_path, WITH_LAYOUT)
    monkeypatch.setenv("AFFYBENCH_CACHE", str(file / "below a file"))
    assert_same_arrays(open_arrays(file), ARRAYS)
    assert len(calls) <= 2


def test_missing_intensity_error_names_the_array(tmp_path):
    with_nan = replace(ARRAYS, read=lambda i: ARRAYS.read(i) * (np.nan if i == 1 else 1))
    content = encode_rda(batch=create_affybatch(with_nan), Tiny=create_cdf_environment(ARRAYS.chip))
    with raises_diagnostic("corrupt_file", file="a.RData, array array1"):
        open_arrays(write_r_file(tmp_path, content)).read(1)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (encode_rda(values=np.ones((2, 2))), "affybatch_count"),
        (encode_rda(a=create_affybatch(ARRAYS), b=create_affybatch(ARRAYS)), "affybatch_count"),
        (
            encode_rda(a=create_affybatch(replace(ARRAYS, chip=replace(ARRAYS.chip, rows=3)))),
            "corrupt_file",
        ),
        (WITH_LAYOUT[:-500], "truncated_file"),
    ],
    ids=["none", "two", "shape", "cut"],
)
def test_file_without_exactly_one_valid_batch_is_rejected(tmp_path, content, code):
    with raises_diagnostic(code, file="a.RData"):
        open_arrays(write_r_file(tmp_path, content))
