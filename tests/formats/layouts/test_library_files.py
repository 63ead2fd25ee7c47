"""PGF, CLF and MPS files, compared with affxparser and Affymetrix Power Tools."""

import numpy as np
import pandas as pd
import pytest

from affybench.data.arrays import open_arrays
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts import library_files
from affybench.formats.layouts.library_files import read_clf, read_pgf
from affybench.formats.streams import InputFile
from tests.whole_transcript import simulate_library, write_library

READ_PGF_SCRIPT = """
setwd(args[1])
for (file in args[-1]) with(readPgf(file), {
  atom <- findInterval(seq_along(probeId), atomStartProbe)
  set <- findInterval(atom, probesetStartAtom)
  pm <- startsWith(probeType, "pm"); mm <- startsWith(probeType, "mm")
  name <- if (exists("probesetName")) probesetName[set] else ""
  table <- data.frame(id = probesetId[set], name, probeId, probeSequence,
                      mm = probeId[mm][match(atom, atom[mm])])
  write.csv(table[pm, ], paste0(basename(file), ".csv"), row.names = FALSE)
})"""


@pytest.fixture(scope="module")
def vendor_directory(shared):
    return shared / "data/whole-transcript/vendor-tests"


def test_pgf_files_match_affxparser(vendor_directory, r, tmp_path):
    files = sorted(vendor_directory.glob("*.[pP][gG][fF]"))
    assert len(files) == 6
    r(READ_PGF_SCRIPT, tmp_path, *files, packages=["affxparser"])
    for file in files:
        expected = pd.read_csv(tmp_path / f"{file.name}.csv", dtype={"name": str})
        actual = read_pgf(InputFile.from_path(file), with_sequences=True)
        np.testing.assert_array_equal(
            actual.probe_set_ids[actual.probe_set_indices], expected["id"]
        )
        np.testing.assert_array_equal(actual.pm_ids, expected["probeId"])
        np.testing.assert_array_equal(actual.mm_ids, expected["mm"].fillna(-1))
        names = actual.probe_set_names or [""] * len(actual.probe_set_ids)
        assert [names[set_index] for set_index in actual.probe_set_indices] == expected[
            "name"
        ].fillna("").tolist()
        assert [row[::-1].tobytes().decode().strip("\0") for row in actual.sequences] == [
            sequence if len(sequence) == 25 else "" for sequence in expected["probeSequence"]
        ]


@pytest.mark.parametrize(
    "name", ["test.seq.CLF", "test.nonseq.CLF", "HuEx-1_0-st-v1.sequential.clf"]
)
def test_clf_files_match_affxparser(vendor_directory, r, name):
    code = "with(readClf(args[1]), cat(dims, rbind(id, x, y)[, !is.na(id) & id > 0]))"
    rows, cols, *listed = map(
        int, r(code, vendor_directory / name, packages=["affxparser"]).split()
    )
    ids, x, y = np.reshape(listed, (-1, 3)).T
    clf = read_clf(InputFile.from_path(vendor_directory / name), None)
    assert (clf.rows, clf.cols) == (rows, cols)
    np.testing.assert_array_equal(clf.get_cells(ids), y * cols + x)


def test_clf_without_a_grid_uses_the_cel_header(vendor_directory):
    clf = read_clf(
        InputFile.from_path(vendor_directory / "HuEx-1_0-st-v1.ed.clf"), CelHeader("", 2560, 2560)
    )
    ids = read_pgf(InputFile.from_path(vendor_directory / "HuEx-1_0-st-v1.ed.pgf")).pm_ids
    listed = ids[np.isin(ids, clf.cell_table[0])]
    assert len(listed) > 100
    np.testing.assert_array_equal(clf.get_cells(listed), listed - 1)


def test_intensities_match_affymetrix_power_tools(vendor_directory):
    table = pd.read_csv(vendor_directory / "extract-entire-pgf.txt", sep="\t").query(
        "probe_type == 'pm'"
    )
    table = table.sort_values("probeset_id", kind="stable", key=lambda ids: ids.astype(str))
    arrays = open_arrays(vendor_directory, vendor_directory / "HuEx-test.pgf", target="probeset")
    probe_set_names = np.repeat(arrays.chip.probe_sets, np.diff(arrays.chip.offsets))
    assert probe_set_names.tolist() == table["probeset_id"].astype(str).tolist()
    for index, name in enumerate(arrays.names):
        np.testing.assert_array_equal(arrays.read(index)[arrays.chip.pm], table[f"{name}.CEL"])


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text.rstrip(),
        lambda text: text.replace(b"\n1", b"\n\n# a comment\n1") + b"\n\n",
        lambda text: text.replace(b"gc_count", b"more\tgc_count").replace(b"st\t", b"st\t\t"),
    ],
)
@pytest.mark.parametrize("block_bytes", [70, 71, 1 << 20])
def test_pgf_variants_give_the_same_content(tmp_path, monkeypatch, edit, block_bytes):
    path = write_library(tmp_path, simulate_library("hta"))
    expected = read_pgf(InputFile.from_path(path), with_sequences=True)
    path.write_bytes(edit(path.read_bytes()))
    monkeypatch.setattr(library_files, "_BLOCK_BYTES", block_bytes)
    np.testing.assert_equal(
        vars(read_pgf(InputFile.from_path(path), with_sequences=True)), vars(expected)
    )
