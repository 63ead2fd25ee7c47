"""Clariom S, Gene ST, Exon ST and HTA layouts, from pd packages and from the vendor's files."""

import sqlite3
import tarfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench.data.arrays import open_arrays
from affybench.data.layouts import read_layout
from affybench.formats import limits, writers
from affybench.formats.r.objects import read_r_objects
from affybench.formats.streams import InputFile
from affybench.model.errors import InputError
from tests.files import assert_same_layout, create_tiny_arrays, write_arrays, write_tar
from tests.raising import raises_diagnostic
from tests.whole_transcript import (
    get_cells_by_name,
    simulate_library,
    write_database,
    write_library,
    write_package,
)

TARGETS = [
    ("clariom", None),
    *((kind, target) for kind in ("gene", "exon", "hta") for target in (None, "probeset")),
    ("exon", "extended"),
    ("exon", "full"),
]
GENE = simulate_library("gene")


@pytest.fixture(scope="module")
def real(shared):
    return shared / "data/whole-transcript"


def write_array(directory, library):
    values = np.arange(1.0, 1 + library.rows * library.cols)
    writers.write_cel(directory / "a.CEL", library.grid(), values, "console")
    return directory / "a.CEL"


@pytest.mark.parametrize(
    ("layout", "target", "reference"),
    [
        ("layouts/pd.clariom.s.human_0.0.1.tar.gz", None, "clariom-s-human/rma"),
        ("layouts/Clariom_S_Human.pgf.gz", None, "clariom-s-human/rma"),
        *(
            (f"gene-st-like/{file}", target, f"gene-st-like/{target or 'core'}")
            for file in ("pd.clariom.s.human_0.0.2.tar.gz", "Clariom_S_Human.pgf.gz")
            for target in (None, "probeset")
        ),
    ],
)
def test_rma_matches_oligo(shared, real, layout, target, reference):
    expected = pd.read_csv(shared / f"reference/{reference}.csv.gz", index_col=0, dtype={0: str})
    files = sorted(real.glob("clariom-s-human/*.CEL.gz"))[: expected.shape[1]]
    actual = affybench.express("rma", files, layout=real / layout, target=target)
    assert sorted(actual.index) == sorted(expected.index)
    np.testing.assert_allclose(actual, expected.loc[actual.index], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("kind", "target"), TARGETS)
@given(seed=st.integers(0, 2))
def test_package_and_vendor_files_have_equal_probe_sets(tmp_path_factory, kind, target, seed):
    directory, library = tmp_path_factory.mktemp(kind), simulate_library(kind, seed)
    array = write_array(directory, library)
    packaged, vendors = (
        open_arrays(array, write(directory, library), target=target).chip
        for write in (write_package, write_library)
    )
    assert get_cells_by_name(packaged) == library.expected(target)
    assert_same_layout(vendors, packaged)
    assert packaged.target == vendors.target == ("" if kind == "clariom" else target or "core")
    assert packaged.name == vendors.name == library.name
    assert not packaged.has_mm


def test_vendor_files_are_resolved_from_any_entry_point(tmp_path):
    library = simulate_library("exon")
    pgf = write_library(tmp_path / "lib", library)
    files = {f"CD/LibFiles/{path.name.upper()}": path.read_bytes() for path in pgf.parent.iterdir()}
    archive = write_tar(tmp_path / "library.tgz", files, "w:gz")
    write_library(pgf.parent, GENE)
    for path in (archive, pgf, pgf.with_suffix(".clf"), pgf.with_suffix(".hg18.core.mps")):
        assert get_cells_by_name(read_layout(path)) == library.expected()
    assert get_cells_by_name(read_layout(archive, target="full")) == library.expected("full")
    assert get_cells_by_name(read_layout(pgf.with_suffix(".hg18.full.mps"))) == library.expected(
        "full"
    )
    with raises_diagnostic("layout_count", source="lib"):
        read_layout(pgf.parent)


def test_package_may_be_unpacked(tmp_path):
    with tarfile.open(write_package(tmp_path, GENE)) as archive:
        archive.extractall(tmp_path / "library", filter="data")
    for path in (*tmp_path.glob("library/*"), *tmp_path.glob("*.sqlite")):
        assert get_cells_by_name(read_layout(path)) == GENE.expected()


def test_changed_mps_is_read_again(tmp_path):
    for genes in ({1: [100, 101]}, {1: [100, 102]}):
        library = replace(GENE, genes={"core": genes})
        assert (
            get_cells_by_name(read_layout(write_library(tmp_path, library))) == library.expected()
        )


def test_clariom_pgf_needs_no_mps(tmp_path):
    library = replace(simulate_library("clariom"), genes={})
    actual = get_cells_by_name(read_layout(write_library(tmp_path, library)))
    assert actual == replace(library, genes={"core": {}}).expected()


@pytest.mark.parametrize(
    ("suffix", "edit", "code"),
    [
        (".clf", None, "missing_clf"),
        (".mps", None, "missing_mps"),
        (".mps", lambda text: text.replace("version=r1", "version=r2"), "companion_mismatch"),
        (".mps", lambda text: text + "7\t7\t999\n", "probe_sets_not_in_pgf"),
        (".mps", lambda text: text + "900\t900\t100\n", "corrupt_file"),
        (".clf", lambda text: text.replace("rows=11", "rows=3"), "probe_not_in_clf"),
        (".pgf", lambda text: text[: text.index("\n", 900) + 1], "probe_sets_not_in_pgf"),
        (".pgf", lambda text: text[: text.rindex("pm:")], "truncated_file"),
        (".pgf", lambda text: text + "100\tmain\n", "corrupt_file"),
        (".pgf", lambda text: text.replace("\tpm:", "x\tpm:", 1), "corrupt_file"),
    ],
)
def test_invalid_vendor_files_are_rejected(tmp_path, suffix, edit, code):
    pgf = write_library(tmp_path, GENE)
    file = pgf.with_suffix(suffix)
    if edit:
        file.write_text(edit(file.read_text()))
    else:
        file.unlink()
    with raises_diagnostic(code):
        read_layout(pgf)


def test_ambiguous_mps_files_are_rejected(tmp_path):
    pgf = write_library(tmp_path, GENE)
    first = pgf.with_suffix(".mps").rename(pgf.with_suffix(".a.mps"))
    pgf.with_suffix(".b.mps").write_bytes(first.read_bytes())
    with raises_diagnostic("ambiguous_companion", kind="MPS"):
        read_layout(pgf)
    assert get_cells_by_name(read_layout(first)) == GENE.expected()


@pytest.mark.parametrize("write", [write_package, write_library])
@pytest.mark.parametrize(
    ("kind", "target"), [("gene", "full"), ("clariom", "probeset"), ("exon", "gene")]
)
def test_target_that_the_layout_lacks_is_rejected(tmp_path, write, kind, target):
    with pytest.raises(InputError) as excinfo:
        read_layout(write(tmp_path, simulate_library(kind)), target=target)
    assert target in excinfo.value.diagnostic.details.values()


def test_cdf_has_no_targets(tmp_path):
    writers.write_cdf(tmp_path / "a.CDF", create_tiny_arrays().chip)
    with raises_diagnostic("target_not_applicable", target="core", layout="a.CDF"):
        open_arrays(write_arrays(tmp_path, create_tiny_arrays()), tmp_path / "a.CDF", target="core")


def write_altered_database(directory, statements, library=GENE):
    path = write_database(directory / "pd.toy.sqlite", library)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statements)
    return path


@pytest.mark.parametrize(
    ("statements", "code"),
    [
        ("drop table pmfeature", "corrupt_file"),
        ("delete from pmfeature", "corrupt_file"),
        ("delete from core_mps", "corrupt_file"),
        ("update pmfeature set fid = null where rowid = 5", "corrupt_file"),
        ("update pmfeature set fid = '1,2' where rowid = 5", "corrupt_file"),
        ("update pmfeature set fid = -1 where rowid = 5", "corrupt_file"),
        ("update pmfeature set fid = 9999999 where rowid = 5", "corrupt_file"),
        ("update core_mps set fsetid = 'x' where rowid = 5", "corrupt_file"),
        (
            "alter table pmfeature rename to t; create view pmfeature as select * from t",
            "corrupt_file",
        ),
        ("alter table pmfeature add allele", "not_expression_chip"),
        ("alter table pmfeature add position", "not_expression_chip"),
    ],
)
def test_invalid_database_is_rejected(tmp_path, statements, code):
    with raises_diagnostic(code):
        read_layout(write_altered_database(tmp_path, statements))


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content[:3000],
        lambda content: b"",
        lambda content: content[:16] + bytes(84) + content[100:],
        lambda content: content[:2048] + b"\xff" * 2048 + content[4096:],
    ],
)
def test_corrupt_database_is_rejected(tmp_path, edit):
    content = edit(write_database(tmp_path / "sound", GENE).read_bytes())
    package = write_tar(tmp_path / "a.tgz", {"a/inst/extdata/pd.a.sqlite": content}, "w:gz")
    with raises_diagnostic("corrupt_file", file="pd.a.sqlite"):
        read_layout(package)


def test_background_probes_are_included_as_in_oligo(tmp_path):
    library = simulate_library("clariom")
    last = library.probes[-1][1]
    added = f"create table bgfeature (fid, fsetid); insert into bgfeature values (7, {last})"
    expected = replace(library, probes=[*library.probes, (7, last)]).expected()
    assert (
        get_cells_by_name(read_layout(write_altered_database(tmp_path, added, library))) == expected
    )


def test_package_with_mismatches_pairs_them_by_atom(tmp_path):
    statements = """update pmfeature set atom = rowid; create table mmfeature as
                    select fid + 13 as fid, fsetid, atom from pmfeature order by x"""
    chip = read_layout(write_altered_database(tmp_path, statements, simulate_library("clariom")))
    np.testing.assert_array_equal(chip.mm, chip.pm + 13)


@pytest.mark.parametrize("write", [write_package, write_library])
@pytest.mark.parametrize("limit", ["MAX_PROBES", "MAX_PROBE_SETS", "MAX_CELLS"])
def test_size_limits_are_enforced(tmp_path, monkeypatch, empty_cache, write, limit):
    monkeypatch.setattr(limits, limit, 5)
    with raises_diagnostic("file_limit_exceeded"):
        read_layout(write(tmp_path, GENE))


@pytest.mark.parametrize("layout", ["pd.clariom.s.human_0.0.1.tar.gz", "Clariom_S_Human.pgf.gz"])
def test_plate_arrays_reject_the_cartridge_layout(real, layout, diagnostics):
    files = real / "GSM3557819_HT.CEL.gz", real / "layouts" / layout
    with raises_diagnostic("layout_name_mismatch", package="pd.clariom.s.human.ht"):
        open_arrays(*files)
    assert len(open_arrays(*files, chip="Clariom_S_Human").chip.probe_sets) == 27_189
    assert diagnostics.get_details("chip_overridden")["header_chips"] == ("Clariom_S_Human_HT",)


def test_three_prime_package_gives_the_values_of_the_cdf(shared):
    arrays = shared / "data/formats/test3/xda"
    package, cdf = shared / "data/field/pd.test3_0.0.1.tar.gz", arrays / "Test3.CDF"
    packaged, vendors = (open_arrays(arrays, layout).chip for layout in (package, cdf))
    assert get_cells_by_name(packaged) == get_cells_by_name(vendors)
    assert set(zip(packaged.pm, packaged.mm, strict=True)) == set(
        zip(vendors.pm, vendors.mm, strict=True)
    )
    actual, expected = (affybench.express("mas5", arrays, layout=path) for path in (package, cdf))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("statements", ["", "drop table mmfeature"])
def test_three_prime_package_keeps_the_direction_of_its_sequences(shared, tmp_path, statements):
    with tarfile.open(shared / "data/field/pd.test3_0.0.1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    package = tmp_path / "pd.test3"
    with closing(sqlite3.connect(package / "inst/extdata/pd.test3.sqlite")) as database:
        database.executescript(statements)
    table = read_r_objects(InputFile.from_path(package / "data/pmSequence.rda"))["pmSequence"][
        "listData"
    ]
    (pointer,) = table["sequence"]["pool"]["xp_list"].data
    stored = pointer.data[1].data.tobytes().translate(bytes.maketrans(b"\1\2\4\x08", b"ACGT"))
    starts = dict(
        zip(table["fid"].data, table["sequence"]["ranges"]["start"].data - 1, strict=True)
    )
    arrays = open_arrays(shared / "data/formats/test3/xda", package)
    expected = [stored[starts[cell + 1] :][:25] for cell in arrays.chip.pm]
    assert [row.tobytes() for row in arrays.find_sequences()] == expected


def test_layout_sequences_have_the_orientation_of_probe_tables(real):
    array = real / "clariom-s-human/GSM3801054_PP01_175_Clariom_S_Human.CEL.gz"
    packaged, vendors = (
        open_arrays(array, real / "layouts" / file).find_sequences()
        for file in ("pd.clariom.s.human_0.0.1.tar.gz", "Clariom_S_Human.pgf.gz")
    )
    np.testing.assert_array_equal(packaged, vendors, strict=True)
    table = pd.read_csv(real.parent / "layouts/HG-U95Av2_probe_tab.gz", sep="\t")
    known = {sequence.encode() for sequence in table["Probe Sequence"]}
    # The two chips have control probes in common.
    assert sum(row.tobytes() in known for row in packaged) == 280


@pytest.mark.parametrize(
    "method", ["dchip-pm", "dfw", "farms", "flw-pm", "gla", "lad", "plm", "plm-decompressed", "vsn"]
)
def test_pm_only_measures_correlate_with_rma(real, method):
    files = sorted(real.glob("clariom-s-human/*.CEL.gz"))[:4]
    layout = real / "gene-st-like/Clariom_S_Human.pgf.gz"
    actual, rma = (
        affybench.express(name, files, layout=layout, target="probeset") for name in (method, "rma")
    )
    assert np.isfinite(actual.to_numpy()).all()
    assert actual.mean(axis=1).corr(rma.mean(axis=1)) > 0.8


def test_pgf_without_mps_preserves_gene_names(real, tmp_path):
    for name in ("Clariom_S_Human.pgf.gz", "Clariom_S_Human.clf.gz"):
        (tmp_path / name).symlink_to(real / "layouts" / name)
    array = real / "clariom-s-human/GSM3801054_PP01_175_Clariom_S_Human.CEL.gz"
    with raises_diagnostic("missing_mps_names"):
        open_arrays(array, tmp_path / "Clariom_S_Human.pgf.gz")
