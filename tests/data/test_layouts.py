"""Layouts and sequences must be those of the arrays' chip."""

from dataclasses import replace

import numpy as np
import pytest

from affybench.data import layouts, packages
from affybench.data.arrays import open_arrays
from affybench.formats import writers
from affybench.formats.cel.header import CelHeader
from affybench.formats.layouts import discovery
from affybench.model.errors import InputError
from tests.files import (
    assert_same_layout,
    create_tiny_arrays,
    encode_binary_cdf,
    write_arrays,
    write_tar,
)
from tests.raising import raises_diagnostic

CHIP = create_tiny_arrays().chip


def find_named_layout(directory, layout_name, chip_name):
    writers.write_cdf(directory / "a.CDF", replace(CHIP, name=layout_name))
    header = CelHeader(chip_name, CHIP.rows, CHIP.cols)
    return layouts.find_layout(header, "a", directory / "a.CDF")[0]


@pytest.mark.parametrize(
    ("layout", "chip"),
    [
        ("HG-U95Av2", "HG_U95Av2"),
        ("HGU133Plus2_Hs_ENTREZG", "HG-U133_Plus_2"),
        ("hugene10st_Hs_UG", "HuGene-1_0-st-v1"),
        ("HGU133A_Hs_ENSG", "HG-U133A_tag"),
    ],
)
def test_compatible_layout_is_accepted(tmp_path, layout, chip):
    assert_same_layout(find_named_layout(tmp_path, layout, chip), CHIP)


@pytest.mark.parametrize(
    ("layout", "chip"),
    [
        ("HG_U95Av2", "HG_U95A"),
        ("HG_U95A", "HG_U95Av2"),
        ("HG-U133A_tag", "HG-U133A"),
        ("HGU133A2_Hs_ENTREZG", "HG-U133A"),
        ("HGU95Av2_Hs_ENTREZG", "HG_U95B"),
        ("ClariomSHumanHT_Hs_ENTREZG", "Clariom_S_Human"),
        ("ClariomSHuman_Hs_ENTREZG", "Clariom_S_Human_HT"),
    ],
)
def test_layout_of_another_chip_of_equal_size_is_rejected(tmp_path, layout, chip):
    with raises_diagnostic("layout_name_mismatch", layout_chip=layout, array_chip=chip):
        find_named_layout(tmp_path, layout, chip)


def test_layout_of_another_size_is_rejected(tmp_path):
    writers.write_cdf(tmp_path / "a.CDF", CHIP)
    with raises_diagnostic("layout_mismatch", array_grid="5 × 5 cells"):
        layouts.find_layout(CelHeader("Tiny", 5, 5), "a", tmp_path / "a.CDF")


def test_binary_cdf_is_named_by_its_file(tmp_path, diagnostics):
    arrays = write_arrays(tmp_path / "cels", create_tiny_arrays())
    archive = write_tar(
        tmp_path / "library.tar", {"lib/tiny.cdf": encode_binary_cdf(CHIP), "a.psi": b""}
    )
    assert_same_layout(open_arrays(arrays, archive).chip, CHIP)
    for name in ("Tiny.CDF", "Other.CDF"):
        (tmp_path / name).write_bytes(encode_binary_cdf(CHIP))
    assert_same_layout(open_arrays(arrays, tmp_path / "Tiny.CDF").chip, CHIP)
    with raises_diagnostic("layout_name_mismatch", layout_chip="Other"):
        open_arrays(arrays, tmp_path / "Other.CDF")
    assert_same_layout(open_arrays(arrays, tmp_path / "Other.CDF", chip="Other").chip, CHIP)
    assert diagnostics.get_details("chip_overridden") == {
        "header_chips": ("Tiny",),
        "chip": "Other",
    }


def test_successor_layout_omits_changed_probe_sets(tmp_path, monkeypatch):
    entry = packages.read_package_catalogue()["chips"]["HG_U95A"]
    monkeypatch.setitem(entry, "changed_cells", [int(CHIP.pm[1])])
    chip = find_named_layout(tmp_path, "HGU95Av2_Hs_ENTREZG", "HG_U95A")
    assert chip.probe_sets == CHIP.probe_sets[1:]
    np.testing.assert_array_equal(chip.mm, CHIP.mm[CHIP.offsets[1] :])


def test_layout_is_parsed_again_only_if_it_changes(tmp_path, monkeypatch, empty_cache):
    path = tmp_path / "a.CDF"
    for chip in (CHIP, create_tiny_arrays(seed=1).chip):
        writers.write_cdf(path, chip)
        assert_same_layout(layouts.read_layout(path), chip)
    monkeypatch.delattr(discovery, "read_cdf")
    assert_same_layout(layouts.read_layout(path), chip)


def test_explicit_layout_is_not_reused_implicitly(tmp_path, empty_cache):
    arrays = create_tiny_arrays("HG_U95A")
    writers.write_cdf(tmp_path / "HG_U95A.CDF", arrays.chip)
    open_arrays(write_arrays(tmp_path, arrays), tmp_path / "HG_U95A.CDF")
    with pytest.raises(InputError) as excinfo:
        open_arrays(tmp_path)
    assert "hgu95acdf_2.18.0.tar.gz" in str(excinfo.value.diagnostic.details)


@pytest.mark.parametrize(
    ("chip", "package"),
    [
        ("HG-U133B", "hgu133bcdf"),
        ("HT_HG-U133_Plus_PM", "hthgu133pluspmcdf"),
        ("Clariom_S_Human_HT", "pd.clariom.s.human.ht"),
        ("RaGene-1_0-st-v1", "pd.ragene.1.0.st.v1"),
        ("MTA-1_0", "pd.mta.1.0"),
        *(
            (chip, None)
            for chip in ("HuEx-1_0-st-v1", "MoGene-9_9-st", "Custom520742F", "affydata")
        ),
    ],
)
def test_error_suggests_only_a_package_that_exists(tmp_path, chip, package):
    with raises_diagnostic("chip_not_downloadable", chip=chip, package=package):
        open_arrays(write_arrays(tmp_path, create_tiny_arrays(chip)))


def test_converted_layout_is_not_reused_after_a_reader_changes(tmp_path, monkeypatch, empty_cache):
    path, stale = tmp_path / "a.CDF", replace(CHIP, mm=np.full_like(CHIP.mm, -1))
    writers.write_cdf(path, CHIP)
    with monkeypatch.context() as old_release:
        old_release.setattr(discovery, "read_cdf", lambda file: stale)
        old_release.setattr(layouts, "get_readers_digest", lambda: "other source")
        assert not layouts.read_layout(path).has_mm
    assert_same_layout(layouts.read_layout(path), CHIP)


@pytest.mark.parametrize(
    ("chip", "kind"),
    [
        *(
            (chip, "genotyping (SNP)")
            for chip in ("GenomeWideSNP_6", "Mapping250K_Nsp", "CytoScanHD_Array")
        ),
        *((chip, "tiling") for chip in ("Hs_PromPR_v02", "Hs35b_P01R_v01", "Sc03b_MR_v04")),
    ],
)
def test_non_expression_chip_is_rejected(tmp_path, chip, kind):
    writers.write_cdf(tmp_path / "a.CDF", CHIP)
    for layout in (None, tmp_path / "a.CDF"):
        with raises_diagnostic("not_expression_chip", purpose=kind):
            open_arrays(write_arrays(tmp_path, create_tiny_arrays(chip)), layout)


def read_edited_sequences(directory, chip=CHIP, edit=list):
    writers.write_probe_table(directory / "probes", chip)
    header, *lines = (directory / "probes").read_text().splitlines(keepends=True)
    (directory / "probes").write_text("".join([header, *edit(lines)]))
    return layouts.find_sequences(CHIP, "Tiny", directory / "probes")


@pytest.mark.parametrize(
    "edit",
    [
        reversed,
        lambda lines: [line.lower() for line in lines],
        lambda lines: [f"renamed_{line}" for line in lines + lines[:3]],
    ],
)
def test_sequences_are_matched_by_cell(tmp_path, edit):
    np.testing.assert_array_equal(
        read_edited_sequences(tmp_path, edit=edit), CHIP.sequences, strict=True
    )


def test_later_vendor_probe_table_formats_are_read(tmp_path):
    read_edited_sequences(tmp_path)
    later = (
        (tmp_path / "probes")
        .read_text()
        .replace("Probe Set Name\tProbe X", "Probe Set ID\tprobe x")
    )
    (tmp_path / "probes").write_text(later)
    np.testing.assert_array_equal(
        layouts.find_sequences(CHIP, "", tmp_path / "probes"), CHIP.sequences
    )


def test_missing_sequences_warn(tmp_path, diagnostics):
    actual = read_edited_sequences(tmp_path, edit=lambda lines: lines[2:])
    assert not actual[:2].any()
    assert diagnostics.get_details("missing_sequences")["missing_count"] == 2
    np.testing.assert_array_equal(actual[2:], CHIP.sequences[2:])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"edit": lambda lines: lines[:50]}, "sequences_incomplete"),
        ({"chip": replace(CHIP, pm=np.sort(CHIP.pm))}, "sequences_unrelated"),
        ({"chip": replace(CHIP, cols=99)}, "sequences_outside_grid"),
        ({"edit": lambda lines: [*lines, lines[0].replace("A", "C")]}, "sequences_conflict"),
        ({"edit": lambda lines: [lines[0].replace("A", "?"), *lines[1:]]}, "invalid_probe"),
    ],
)
def test_mismatched_probe_table_is_rejected(tmp_path, options, code):
    with raises_diagnostic(code, file="probes"):
        read_edited_sequences(tmp_path, **options)


def test_swapped_layout_and_sequences_are_rejected(tmp_path):
    read_edited_sequences(tmp_path)
    with raises_diagnostic("not_a_layout", file="probes"):
        layouts.read_layout(tmp_path / "probes")
    writers.write_cdf(tmp_path / "a.CDF", CHIP)
    with raises_diagnostic("cdf_as_sequences", file="a.CDF"):
        layouts.find_sequences(CHIP, "Tiny", tmp_path / "a.CDF")


def test_early_vendor_cdf_is_named_by_its_file(shared):
    arrays = open_arrays(shared / "data/formats/T1_r1.CEL", shared / "data/layouts/Hu6800.CDF.gz")
    assert (arrays.chip.name, len(arrays.chip.probe_sets)) == ("Hu6800", 7129)


def test_hg_u95a_accepts_the_successor_probe_table(shared):
    files = shared / "data/layouts"
    table = files / "HG-U95Av2_probe_tab.gz"
    chip = open_arrays(shared / "data/hgu95a-spikein", files / "HG_U95A.CDF.gz", table).chip
    assert chip.sequences.all()
    assert chip.sequences[0].tobytes() == b"TCTCCTTTGCTGAGGCCTCCAGCTT"
    assert not np.isin(packages.find_known_chip("HG_U95A").changed_cells, chip.pm).any()


def test_brainarray_packages_match_r(shared, r, tmp_path):
    cdf, probe = (
        shared / f"data/layouts/hgu95av2hsentrezg{k}_25.0.0.tar.gz" for k in ("cdf", "probe")
    )
    chip = open_arrays(shared / "data/formats/CL2001032020AA.cel", cdf, probe).chip
    printed = r(
        """setwd(args[1]); for (file in args[-1]) untar(file)
           for (file in Sys.glob("*/data/*.rda")) load(file)
           sets <- as.list(hgu95av2hsentrezgcdf); sets <- sets[order(names(sets), method = "radix")]
           cells <- do.call(rbind, sets) - 1; writeBin(c(cells), "cells")
           at <- with(hgu95av2hsentrezgprobe, match(cells[, 1], 640 * y + x))
           cat(names(sets), paste(hgu95av2hsentrezgprobe$sequence[at], collapse = ""))""",
        tmp_path,
        cdf,
        probe,
    )
    assert printed.split() == [*chip.probe_sets, chip.sequences.tobytes().decode()]
    np.testing.assert_array_equal(np.fromfile(tmp_path / "cells"), np.append(chip.pm, chip.mm))
    assert len(open_arrays(shared / "data/hgu95a-spikein", cdf).chip.probe_sets) == 8551 - 24
