import io
from dataclasses import asdict

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.data.design_sheets import read_design
from affybench.runtime.cache import hash_values
from tests.raising import raises_diagnostic

PROBE_SETS = ["1000_at", "AFFX-BioB-5_at", "37777_at", "2_at", "3_at"]
SPIKE_IN = """array,block,experiment,AFFX-BioB-5_at,1000_at,scanner,scanned_at
a1.CEL,w1,a,8,0.25,1,noon
b1.CEL,w1,b,16,0.5,2,noon
c1.CEL,w1,c,0,4,1,noon
a2.CEL,w2,a,8,0.25,2,dusk
b2.CEL,w2,b,16,0.5,1,dusk
"""
DILUTION = "array,tissue,amount (µg),1000_at\na,CNS,5,2\nb,CNS,10,2\nc,liver,5,2\nd,liver,10,2\n"
BY_COLUMN = "array,liver,CNS,1000_at\na,0,5,2\nb,0,10,2\nc,5,0,2\nd,10,0,2\n"
TWO_GROUPS = "array,group\na,mutant\nb,wild\nc,mutant\nd,wild\n"
RATIOS = "probe set,mutant/wild\n1000_at,4\n37777_at,1\n2_at,-1\n3_at,-2\n"


@pytest.fixture
def read(tmp_path):
    def read(sheet, ratios=None, probe_sets=PROBE_SETS, **options):
        (tmp_path / "sheet.csv").write_text(sheet, "utf-8")
        if ratios:
            options["fold_changes"] = tmp_path / "ratios.csv"
            options["fold_changes"].write_text(ratios)
        return read_design(tmp_path / "sheet.csv", probe_sets, **options)

    return read


def test_spike_in(read):
    design, notes = read(SPIKE_IN)
    assert (design.kind, design.arrays) == ("spike-in", ("a1", "a2", "b1", "b2", "c1"))
    assert design.spikes == ("1000_at", "AFFX-BioB-5_at")
    assert design.concentrations.tolist() == [[0.25, 8], [0.25, 8], [0.5, 16], [0.5, 16], [4, 0]]
    assert design.groups == tuple("aabbc")
    assert design.pairs.tolist() == [[0, 2], [0, 4], [1, 3], [2, 4]]
    assert design.twofold_pairs.tolist() == [[0, 2], [1, 3]]
    assert design.comparisons == (((0, 1), (2, 3)),)
    assert design.both_directions
    assert [(note.code, note.details) for note in notes] == [
        ("sheet_columns_ignored", {"columns": ("scanned_at", "scanner")})
    ]


@pytest.mark.parametrize(
    "sheet",
    [
        SPIKE_IN.replace("AFFX-BioB-5_at,1000_at", "AFFX.BioB.5_at,X1000_at"),
        SPIKE_IN.replace("block,experiment", "Block,GROUP").replace("_at", "_AT"),
        "Our spike-in, 2024\n\n" + SPIKE_IN.replace(",", ";").replace("0.", "0,"),
        SPIKE_IN.replace("array,", "").replace(",", " ").replace("a1", "data/a1"),
    ],
)
def test_equivalent_sheets_produce_the_same_design(read, sheet):
    assert hash_values(asdict(read(sheet)[0])) == hash_values(asdict(read(SPIKE_IN)[0]))


@pytest.mark.parametrize("sheet", [SPIKE_IN, DILUTION, BY_COLUMN, TWO_GROUPS])
@given(seed=st.integers(0, 2**31))
def test_design_is_independent_of_row_and_column_order(sheet, seed):
    table = pd.read_csv(io.StringIO(sheet), index_col=0)
    ratios = pd.read_csv(io.StringIO(RATIOS)) if sheet == TWO_GROUPS else None
    shuffled = table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    first, second = (read_design(t, PROBE_SETS, fold_changes=ratios) for t in (table, shuffled))
    assert hash_values(asdict(first[0])) == hash_values(asdict(second[0]))
    assert first[1] == second[1]


def test_excluded_arrays_are_removed_from_the_design(read):
    assert read(SPIKE_IN, exclude=["C1", "b2.cel"])[0].arrays == ("a1", "a2", "b1")
    note = read(SPIKE_IN, exclude=["c2"])[1][-1]
    assert (note.code, note.details) == ("excluded_arrays_not_in_sheet", {"arrays": ("c2",)})


@pytest.mark.parametrize("sheet", [DILUTION, BY_COLUMN])
def test_both_forms_of_dilution(read, sheet):
    design, notes = read(sheet)
    assert (design.kind, design.spikes, notes) == ("dilution", ("1000_at",), ())
    assert (design.tissues, design.amounts) == (("CNS", "CNS", "liver", "liver"), (5, 10, 5, 10))
    assert design.groups == ("CNS 5", "CNS 10", "liver 5", "liver 10")


@pytest.mark.parametrize(
    ("sheet", "code", "details"),
    [
        (SPIKE_IN.replace("1000_at", "1000_ta"), "misspelt_spike", {"suggestion": "1000_at"}),
        (SPIKE_IN.replace("1000_at", "1000"), "misspelt_spike", {"suggestion": "1000_at"}),
        (SPIKE_IN.replace("1000_at", "1000_at (pM)"), "misspelt_spike", {"suggestion": "1000_at"}),
        (SPIKE_IN.replace("1000_at", "204951_s_at"), "unknown_spike", {"column": "204951_s_at"}),
        (SPIKE_IN.replace("block", "blocks"), "misspelt_heading", {"suggestion": "block"}),
        (SPIKE_IN.replace("scanner", "BLOCK"), "duplicate_names", {"names": ("block",)}),
        (SPIKE_IN.replace("b2.CEL", "b1"), "duplicate_names", {"names": ("b1",)}),
        (
            SPIKE_IN.replace(",0,4,", ",,4,"),
            "invalid_quantities",
            {"cells": "c1 in AFFX-BioB-5_at"},
        ),
        (SPIKE_IN.replace(",0,4,", ",0,4 pM,"), "not_a_number", {"cells": "c1 in 1000_at"}),
        (SPIKE_IN.replace("w1,c", "w1,b"), "invalid_spike_in", {}),
        (SPIKE_IN.replace("w1,c", ",c"), "missing_labels", {"column": "block", "arrays": ("c1",)}),
        (SPIKE_IN.replace("w1,c", "W1,c"), "similar_labels", {"labels": ("W1", "w1")}),
        (SPIKE_IN.replace("block,experiment", "wafer,block"), "no_pairs_in_blocks", {}),
        (
            DILUTION.replace("liver,5,2", "liver,5,3"),
            "varying_dilution_controls",
            {"probe_sets": ("1000_at",)},
        ),
        (DILUTION.replace("liver,5", "liver,0"), "zero_amount", {"arrays": ("c",)}),
        (DILUTION.replace("tissue", "organ"), "missing_tissue_column", {}),
        ("array,tissue,amount,group\na,x,1,g\nb,x,2,g\n", "dilution_groups_mismatch", {}),
        (BY_COLUMN.replace("c,5,0", "c,5,5"), "mixed_tissues", {"arrays": ("c",)}),
        (
            TWO_GROUPS.replace("group", "strain"),
            "missing_group_column",
            {"candidates": (("strain", 2),)},
        ),
        ("array,group\na,x\n", "too_few_design_arrays", {}),
    ],
)
def test_invalid_input_is_diagnosed(read, tmp_path, sheet, code, details):
    with raises_diagnostic(code, source=str(tmp_path / "sheet.csv"), **details):
        read(sheet)


def test_any_column_can_mark_the_replicates(read):
    sheet = TWO_GROUPS.replace("group", "Strain")
    design, _ = read(sheet, group="strain")
    assert (design.kind, design.groups) == ("replicates", ("mutant", "wild", "mutant", "wild"))
    with raises_diagnostic("misspelt_name", suggestion="Strain"):
        read(sheet, group="stain")


def test_two_groups_with_golden_spikes_codes(read):
    design, notes = read(TWO_GROUPS, RATIOS)
    assert (design.kind, design.comparisons) == ("two-group", (((1, 3), (0, 2)),))
    assert design.fold_changes == {"1000_at": 4, "2_at": 1, "37777_at": 1}
    assert notes[0].details == {
        "treated": "mutant",
        "control": "wild",
        "changed_count": 1,
        "null_count": 2,
    }


@pytest.mark.parametrize(
    ("groups", "heading", "control"),
    [
        (("mutant", "wild"), "FC (wild vs. mutant)", (0, 2)),
        (("mutant", "Control"), "fold", (1, 3)),
        (("mutant", "control"), "control/mutant", (0, 2)),
        (("mutant", "control"), "ratio_control_vs_mutant", (0, 2)),
        (("mutant", "control"), "control.mutant", (0, 2)),
        (("treated", "untreated"), "untreated:treated", (0, 2)),
        (("S", "C"), "fold", (1, 3)),
    ],
)
def test_denominator_comes_from_the_heading_or_the_names(read, groups, heading, control):
    sheet = TWO_GROUPS.replace("mutant", groups[0]).replace("wild", groups[1])
    assert read(sheet, RATIOS.replace("mutant/wild", heading))[0].comparisons[0][0] == control


@pytest.mark.parametrize(
    ("sheet", "ratios", "code"),
    [
        (TWO_GROUPS, RATIOS.replace("mutant/wild", "fold"), "ambiguous_ratio_direction"),
        *(
            (
                TWO_GROUPS.replace("wild", "control"),
                RATIOS.replace("mutant/wild", it),
                "ambiguous_ratio_direction",
            )
            for it in ("wt/mut", "wt_vs_mut", "control to mutant")
        ),
        (TWO_GROUPS, RATIOS.replace("mutant/wild", "log2FC"), "invalid_ratio_columns"),
        (TWO_GROUPS, RATIOS.partition("\n")[2], "missing_header"),
        (TWO_GROUPS, RATIOS.replace(",4", ",0"), "invalid_ratios"),
        (TWO_GROUPS, RATIOS.replace(",-1", ",1"), "invalid_ratios"),
        (TWO_GROUPS, RATIOS.replace(",4", ",1"), "no_contrast_in_ratios"),
        (TWO_GROUPS, RATIOS.replace("1000_at", "9_at"), "changed_probe_sets_absent"),
        (TWO_GROUPS, RATIOS.replace("3_at", "2_at"), "duplicate_names"),
        (TWO_GROUPS + "e,other\n", RATIOS, "group_count_not_two"),
    ],
)
def test_ambiguous_fold_changes_are_rejected(read, sheet, ratios, code):
    with raises_diagnostic(code):
        read(sheet, ratios)


def test_golden_spike_has_the_published_counts(shared):
    path = shared / "data/matrices/golden_spike_probe_set_fold_change.csv"
    sheet = pd.DataFrame({"group": list("SSSCCC")}, ["S1", "S2", "S3", "C1", "C2", "C3"])
    design, _ = read_design(
        sheet, list(pd.read_csv(path, comment="#").iloc[:, 0]), fold_changes=path
    )
    ratios = pd.Series(design.fold_changes)
    assert ((ratios > 1).sum(), (ratios == 1).sum(), ratios.max()) == (1331, 2535 + 10131, 4)
    assert design.comparisons == (((0, 1, 2), (3, 4, 5)),)


def test_real_users_sheets(shared):
    design, _ = read_design(shared / "data/hgu95a-spikein/sampleinfo.txt", None)
    assert (len(design.spikes), len(design.pairs), len(design.twofold_pairs)) == (16, 9, 9)
    targets = shared / "data/hgu95a-cell-lines/targets.txt"
    with raises_diagnostic("missing_group_column") as excinfo:
        read_design(targets, PROBE_SETS)
    candidates = dict(excinfo.value.diagnostic.details["candidates"])
    assert (candidates["CancerType"], candidates["CellType"]) == (4, 2)
    design, _ = read_design(targets, PROBE_SETS, group="CancerType")
    assert [design.groups.count(name) for name in ("breast", "DLBCL")] == [3, 4]
