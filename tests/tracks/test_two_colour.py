import gzip
from itertools import product

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench import InputError
from affybench.formats.tables.slides import read_slide
from affybench.tracks.two_colour.normalisation import select_rank_invariant_spots
from affybench.tracks.two_colour.slides import build_contrast, simulate_slides
from tests.raising import raises_diagnostic

SLIDES = simulate_slides(seed=0, row_count=4)
HEADERS = {
    "spot": "grid.r\tgrid.c\tspot.r\tspot.c\tRmean\tGmean\tmorphR\tmorphG\tbadspot\tname\n",
    "gpr": 'ATF\t1.0\n2\t9\n"Type=GenePix Results 3"\n"Wavelengths=635\t532"\nBlock\tRow\tColumn'
    "\tF635 Median\tF532 Median\tB635 Median\tB532 Median\tFlags\tName\n",
    "dat": "HEADER\tGRID\tROW\tCOL\tCH2I\tCH1I\tCH2B\tCH1B\tFLAG\tNAME\n"
    "REMARK\tSOFTWARE\tScanAlyze\n",
}


def format_slide(index, kind):
    lines = []
    for (block, row, column), m, a in zip(
        SLIDES.positions, SLIDES.m[:, index], SLIDES.a[:, index], strict=True
    ):
        start = {"spot": [(block + 1) // 2, 2 - block % 2], "gpr": [block], "dat": ["SPOT", block]}
        red, green = np.nan_to_num([2 ** (a + m / 2), 2 ** (a - m / 2)], nan=500)
        flag = {"gpr": -50 if np.isnan(m) else 100}.get(kind, int(np.isnan(m)))
        cells = [*start[kind], row, column, red + 90, green + 40, 90, 40, flag, f"g{len(lines)}"]
        lines.append("\t".join(map(str, cells)) + "\n")
    return HEADERS[kind] + "".join(lines)


@pytest.fixture
def targets(tmp_path):
    rows = ["FileName,Cy3,Cy5,Experiment"]
    for index in range(6):
        (tmp_path / f"{index}.gpr").write_text(format_slide(index, "gpr"))
        rows.append(
            f"{index}.gpr,{SLIDES.cy3[index]},{SLIDES.cy5[index]},{SLIDES.experiments[index]}"
        )
    (tmp_path / "targets.csv").write_text("\n".join(rows))
    return tmp_path / "targets.csv"


@pytest.mark.parametrize(("kind", "newline"), list(product(HEADERS, ["\n", "\r\n", "\r"])))
def test_each_format_gives_log_ratios_with_flagged_spots_missing(tmp_path, kind, newline):
    path = tmp_path / f"slide.{kind}.gz"
    path.write_bytes(gzip.compress(format_slide(0, kind).replace("\n", newline).encode()))
    table = affybench.two_colour(path, normalise="none", test="none")
    assert table.iloc[:, 0].to_numpy() == pytest.approx(SLIDES.m[:, 0], nan_ok=True)
    assert table.index[21] == "b1r2c2 g21"


def test_thousands_separators_among_decimal_commas_are_rejected(tmp_path):
    (path := tmp_path / "s.dat").write_text(
        HEADERS["dat"] + "SPOT\t1\t1\t1\t1.286\t900\t5\t5\t0\t0,64\n"
    )
    with pytest.raises(InputError, match=r"s\.dat.*1\.286"):
        read_slide(path)


def test_a_sorted_file_gives_the_same_result(targets):
    expected = affybench.two_colour(targets)
    lines = (path := targets.parent / "1.gpr").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:5] + lines[:4:-1]))
    pd.testing.assert_frame_equal(affybench.two_colour(targets), expected)


@pytest.mark.parametrize("test", ["hierarchical", "t", "anova", "permutation", "chen", "newton"])
def test_dye_swaps_are_undone_and_the_control_is_the_denominator(targets, test):
    table = affybench.two_colour(targets, test=test, out=targets.parent / "out.csv")
    assert table.attrs["ratio"] == "treated / control"
    assert np.corrcoef(table["log_ratio"], SLIDES.truth[:, 0])[0, 1] > 0.95
    written = pd.read_csv(targets.parent / "out.csv", index_col="spot")
    assert written.to_numpy() == pytest.approx(table.to_numpy(), nan_ok=True)
    reverse = affybench.two_colour(targets, test=test, control="treated")
    assert reverse["log_ratio"].to_numpy() == pytest.approx(-table["log_ratio"].to_numpy())


def test_result_is_independent_of_slide_order(targets):
    expected = affybench.two_colour(targets)
    header, *rows = targets.read_text().splitlines()
    targets.write_text("\n".join([header, *rows[::-1]]))
    pd.testing.assert_frame_equal(affybench.two_colour(targets), expected)


@pytest.mark.parametrize(
    ("cy3", "cy5", "control"),
    [
        (["swirl", "Wild type"], ["Wild type", "swirl"], "Wild type"),
        (["a", "b", "b"], ["b", "a", "a"], "b"),
        (["b", "a"], ["a", "b"], "a"),
        (["pool", "b"], ["a", "pool"], "a"),
        (["pool", "pool"], ["KO", "WT"], "WT"),
    ],
)
def test_default_control_is_independent_of_slide_order(cy3, cy5, control):
    assert (
        build_contrast(cy5, cy3).control == build_contrast(cy5[::-1], cy3[::-1]).control == control
    )


@pytest.mark.parametrize("name", ["0.txt", "housekeeping.txt"])
def test_indirect_input_files_are_never_overwritten(targets, name):
    (targets.parent / "0.gpr").rename(targets.parent / "0.txt")
    (targets.parent / "housekeeping.txt").write_text("g1")
    targets.write_text(targets.read_text().replace("0.gpr", "0.txt"))
    with raises_diagnostic("output_is_input"):
        affybench.two_colour(targets, out=targets.parent / name)


def test_housekeeping_genes_centre_each_slide(targets):
    names = [f"g{index}" for index in np.flatnonzero(SLIDES.housekeeping)]
    with raises_diagnostic("no_housekeeping_spots", slide="0.gpr"):
        affybench.two_colour(targets, normalise="housekeeping")
    with raises_diagnostic("housekeeping_file_not_found"):
        affybench.two_colour(targets, housekeeping="g1")
    (targets.parent / "housekeeping.txt").write_text("\n".join(names), encoding="utf-16")
    table = affybench.two_colour(targets, normalise="housekeeping", test="none")
    assert table[SLIDES.housekeeping].median().to_numpy() == pytest.approx(0, abs=1e-12)


def replace_first(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("file", "old", "new", "code", "details"),
    [
        ("targets.csv", "1.gpr", "9.gpr", "slide_file_not_found", {"line": 3}),
        ("targets.csv", "1.gpr", "0.gpr", "duplicate_names", {"kind": "slide"}),
        ("targets.csv", "1.gpr,treated", "1.gpr,Treated", "ambiguous_sample_names", {}),
        ("targets.csv", "1.gpr,treated", "1.gpr,treated.", "ambiguous_sample_names", {}),
        ("targets.csv", "gpr,treated", "gpr,", "empty_targets_cell", {"line": 3, "column": "Cy3"}),
        ("targets.csv", "1.gpr,treated,control", "1.gpr,x,y", "no_two_samples", {}),
        ("targets.csv", "Cy5", "Red", "not_a_targets_sheet", {}),
        ("2.gpr", "\n1\t1\t2\t", "\n1\t1\t99\t", "spot_positions_differ", {}),
        ("2.gpr", "\tg7\n", "\tother\n", "spot_labels_differ", {"column": "Name"}),
    ],
)
def test_inconsistent_input_is_rejected(targets, file, old, new, code, details):
    replace_first(targets.parent / file, old, new)
    with raises_diagnostic(code, **details):
        affybench.two_colour(targets)


@pytest.mark.parametrize(
    ("old", "new", "location"),
    [
        ("\n1\t1\t2\t", "\n1\t1\t1\t", "line 7"),
        ("\t90\t", "\tx\t", "line 6"),
        ("Flags", "Flogs", "flags"),
        ("F532", "G532", "(?i:G532)"),
    ],
)
def test_error_for_a_malformed_slide_names_the_line_or_column(targets, old, new, location):
    replace_first(targets.parent / "2.gpr", old, new)
    with pytest.raises(InputError, match=rf"2\.gpr.*{location}"):
        affybench.two_colour(targets)


def test_print_tip_normalisation_rejects_a_block_with_too_few_spots(tmp_path):
    lines = format_slide(0, "gpr").splitlines(keepends=True)
    (path := tmp_path / "small.gpr").write_text("".join(lines[:25]))
    with raises_diagnostic("too_few_spots", slide="small.gpr", minimum=30):
        affybench.two_colour(path)


def test_a_common_reference_gives_two_groups():
    actual = build_contrast(
        cy5=["a", "ref", "b", "ref", "ref"], cy3=["ref", "a", "ref", "b", "ref"]
    )
    assert (actual.sample, actual.control) == ("b", "a")
    assert (actual.signs.tolist(), actual.sides.tolist()) == ([1, -1, 1, -1, 1], [-1, -1, 1, 1, 0])


def test_rank_invariant_spots_exclude_changed_genes():
    slides = simulate_slides(seed=0)
    usable = ~np.isnan(slides.m[:, 0])
    selected = select_rank_invariant_spots(slides.m[usable, 0], slides.a[usable, 0])
    assert len(selected) > 300
    assert (slides.truth[usable, 0][selected] != 0).mean() < 0.01


def test_swirl_equals_limma(shared, r, tmp_path):
    directory = shared / "data/two-colour"
    r(
        """RG <- read.maimages(sprintf("swirl.%d.spot", 1:4), "spot", args[1], verbose = FALSE)
           RG$printer <- getLayout(readGAL(path = args[1]))
           writeBin(c(sapply(c("median", "loess", "printtiploess"),
                             function(m) normalizeWithinArrays(RG, method = m)$M)), args[2])""",
        *(directory, tmp_path / "m"),
        packages=["limma"],
    )
    limma_ratios = np.fromfile(tmp_path / "m").reshape(3, 4, -1)
    for method, expected in zip(("median", "lowess", "print-tip"), limma_ratios, strict=True):
        actual = affybench.two_colour(directory / "SwirlSample.txt", normalise=method, test="none")
        assert np.abs(actual.to_numpy().T - expected).max() < 1e-8


def test_real_spot_genepix_and_scanalyze_files_are_read(shared):
    directory = shared / "data/two-colour"
    table = affybench.two_colour(directory / "SwirlSample.txt")
    with raises_diagnostic("not_a_targets_sheet"):
        affybench.two_colour(directory / "ApoA1.RData")
    assert table["high"].idxmin().split()[-1] in ("BMP2", "Dlx3", "18-F10")
    genepix, scanalyze = read_slide(directory / "gpr123.gpr"), read_slide(directory / "group4.dat")
    assert (genepix.foreground - genepix.background)[0].tolist() == [1455, 988]
    assert (len(genepix.positions), genepix.flagged.sum()) == (5184, 739)
    red, green = (scanalyze.foreground - scanalyze.background)[0]
    assert red / green == pytest.approx(0.6414, abs=1e-4)  # the file's own RAT2
