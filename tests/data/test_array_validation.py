"""Blank, saturated, duplicate and corrupt arrays are rejected by name, all at once."""

import gzip
from dataclasses import replace

import numpy as np
import pytest

import affybench
from affybench.data.array_validation import check_intensities, compute_sketch
from affybench.data.arrays import open_arrays
from affybench.formats import writers
from affybench.runtime.parallel import map_parallel, use_job_count
from tests.files import create_tiny_arrays, write_arrays
from tests.raising import raises_diagnostic

ARRAYS = create_tiny_arrays(n_arrays=6, n_sets=120)
CHIP = ARRAYS.chip


@pytest.fixture
def directory(tmp_path):
    writers.write_cdf(tmp_path / "Tiny.CDF", CHIP)
    return write_arrays(tmp_path, ARRAYS)


def read_all(directory, jobs=1, **options):
    arrays = open_arrays(directory, directory / "Tiny.CDF", **options)
    with use_job_count(jobs):
        return map_parallel(arrays.read, range(len(arrays.names)))


@pytest.mark.parametrize("method", ["rma", "mas5", "dfw"])
def test_every_measure_rejects_a_blank_array(directory, method):
    writers.write_cel(directory / "empty.CEL", CHIP, np.zeros(CHIP.cells))
    with raises_diagnostic("blank_array", array="empty", fraction=1, intensity=0):
        affybench.express(method, directory, layout=directory / "Tiny.CDF")


@pytest.mark.parametrize(
    ("value", "cells"),
    [(1, slice(None)), (65535, slice(5, None)), (0, CHIP.pm), (0, slice(CHIP.cells // 3, None))],
)
def test_constant_or_zero_array_is_blank(directory, value, cells):
    values = ARRAYS.read(0)
    values[cells] = value
    writers.write_cel(directory / "array0.CEL", CHIP, values, "xda")
    with raises_diagnostic("blank_array", array="array0", intensity=value):
        read_all(directory)


def test_partly_zero_array_is_rejected(directory):
    values = ARRAYS.read(0)
    values[-CHIP.cells // 10 :] = 0
    writers.write_cel(directory / "array0.CEL", CHIP, values)
    with raises_diagnostic("blank_array", array="array0", intensity=0):
        read_all(directory)


def test_other_chip_is_listed_with_corrupt_arrays(directory):
    (directory / "damaged.CEL").write_bytes(b"[CEL]\nVersion=3\n")
    writers.write_cel(directory / "other.CEL", replace(CHIP, name="Other"), ARRAYS.read(0) + 1)
    with raises_diagnostic(
        "invalid_arrays", arrays=("damaged", "other"), codes=("truncated_file", "other_chip")
    ):
        read_all(directory)


@pytest.mark.parametrize("ceiling", [20_000, 46_000, 65_535, 1e6])
@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.6])
@pytest.mark.parametrize("jitter", [0, 0.003])
def test_saturated_array_is_rejected_at_any_ceiling(directory, ceiling, fraction, jitter):
    values, rng = ARRAYS.read(0), np.random.default_rng(0)
    cells = rng.permutation(CHIP.cells)[: int(fraction * CHIP.cells)]
    values[cells] = ceiling * (1 + rng.uniform(-jitter, jitter, len(cells)))
    writers.write_cel(directory / "array0.CEL", CHIP, values, "xda")
    with raises_diagnostic("saturated_array", array="array0") as excinfo:
        read_all(directory)
    details = excinfo.value.diagnostic.details
    assert details["fraction"] == pytest.approx(np.isin(CHIP.pm, cells).mean(), abs=0.002)
    assert details["intensity"] == pytest.approx(ceiling, rel=0.01)
    assert len(read_all(directory, exclude=["array0"])) == 5


def test_noisy_ceiling_near_the_background_is_rejected():
    rng = np.random.default_rng(0)
    values = 2 ** rng.normal(14.5, 0.8, 100_000)
    assert check_intensities("clean", values, None) is None
    for jitter in (0, 0.005, 0.02):
        ceilings = np.quantile(values, 0.7) * rng.normal(1, jitter, len(values))
        ceilings[values.argmax()] = np.inf
        diagnostic = check_intensities("clipped", np.minimum(values, ceilings), None)
        assert diagnostic.code == "saturated_array"


def test_array_clipped_near_its_background_is_rejected(directory):
    values = ARRAYS.read(0)
    writers.write_cel(directory / "array0.CEL", CHIP, np.minimum(values, np.quantile(values, 0.4)))
    with raises_diagnostic("saturated_array", array="array0"):
        read_all(directory)


@pytest.mark.parametrize(
    ("fraction", "code"), [(0, None), (0.012, None), (0.025, "saturated_array")]
)
def test_saturation_limit_on_a_real_array(shared, fraction, code):
    data = shared / "data"
    arrays = open_arrays(data / "hgu95a-spikein", data / "layouts/HG_U95A.CDF.gz")
    values = arrays.read(0)
    values[np.random.default_rng(0).random(len(values)) < fraction] = 46_000
    diagnostic = check_intensities("array", values, arrays.chip)
    assert (diagnostic and diagnostic.code) == code


@pytest.mark.parametrize("format", ["text", "xda", "console"])
@pytest.mark.parametrize("jobs", [1, 4])
def test_duplicate_is_rejected_in_any_format(directory, format, jobs):
    # A text file keeps less of these than a binary one does.
    values = ARRAYS.read(2) + np.resize([0, 0.25, 0.049], CHIP.cells)
    writers.write_cel(directory / "array2.CEL", CHIP, values)
    writers.write_cel(directory / "copy.CEL.gz", CHIP, values, format)
    with raises_diagnostic("duplicate_arrays", arrays=("copy",), originals=("array2",)):
        read_all(directory, jobs)
    assert len(read_all(directory, jobs, allow_identical=True)) == 7


def test_vendor_conversion_is_a_duplicate(shared, tmp_path):
    test3 = shared / "data/formats/test3"
    for form in ("text", "calvin"):
        (tmp_path / f"{form}.CEL").symlink_to(test3 / form / "Test3-1-121502.CEL")
    with raises_diagnostic("duplicate_arrays", arrays=("text",), originals=("calvin",)):
        affybench.express("rma", tmp_path, layout=test3 / "xda/Test3.CDF")


def test_array_that_differs_in_one_cell_is_not_a_duplicate(directory):
    values = ARRAYS.read(0)
    values[CHIP.mm[0]] += 1
    writers.write_cel(directory / "near.CEL", CHIP, values)
    assert len(read_all(directory)) == 7


def test_duplicate_is_detected_from_fingerprints_or_sketches(directory):
    (directory / "copy.CEL").write_bytes((directory / "array1.CEL").read_bytes())
    hashed, remote = (open_arrays(directory, directory / "Tiny.CDF").take([6, 1]) for _ in range(2))
    for step in (
        hashed.fingerprint,
        lambda index: remote.admit(index, compute_sketch(ARRAYS.read(1), CHIP)),
    ):
        step(0)
        with raises_diagnostic("duplicate_arrays", arrays=("copy",), originals=("array1",)):
            step(1)


@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize("header", [b"", None])
def test_one_error_lists_every_invalid_array(directory, jobs, header):
    content = (directory / "array0.CEL").read_bytes()
    (directory / "a cut one.CEL").write_bytes(content[:5000])
    (directory / "sum.CEL.gz").write_bytes(gzip.compress(content)[:-8] + bytes(8))
    (directory / "typo.CEL").write_bytes(content.replace(b"\t0.0\t", b"\t?\t", 2))
    for name in ("twin", "triplet"):
        (directory / f"{name}.CEL").write_bytes(content)
    writers.write_cel(directory / "zero.CEL", CHIP, np.zeros(CHIP.cells))
    expected = ["a cut one", "sum", "triplet", "twin", "typo", "zero"]
    if header is not None:
        (directory / "zzz.CEL").write_bytes(header)
        expected.append("zzz")
    with raises_diagnostic("duplicate_arrays", arrays=tuple(expected)) as excinfo:
        read_all(directory, jobs)
    details = excinfo.value.diagnostic.details
    assert dict(zip(details["arrays"], details["codes"], strict=True))["typo"] == "corrupt_file"
    assert len(read_all(directory, jobs, exclude=expected)) == 6
