"""Tables and R objects as Affymetrix's software, Bioconductor and ArrayExpress export them."""

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.data.design_sheets import read_design
from affybench.formats.r.objects import read_r_table
from affybench.model.name_matching import find_names
from tests.r_objects import Attributed, Environment, encode_rda
from tests.raising import raises_diagnostic

VALUES = np.array([[7.0, 8], [13, 14]])


@pytest.fixture
def exports(shared):
    return shared / "data/field"


@pytest.mark.parametrize(
    ("matrix", "sheet", "columns"),
    [
        ("tac-signals.txt", "tac-sheet.csv", [1, 2, 3, 4]),
        ("tac3-comparison.txt", "tac-sheet.csv", [5, 6, 7, 8]),
        ("gcos-signals.txt", "abcd.csv", [0, 3, 6, 9]),
        ("abcd-matrix.txt", "na-factor.sdrf.txt", [0, 1, 2, 3]),
    ],
)
def test_export_gives_two_groups_of_two(exports, matrix, sheet, columns):
    plain = pd.read_table(exports / matrix, index_col=0).iloc[:, columns]
    assert list(affybench.prepare(exports / matrix, routine=False)) == list(plain)
    design = pd.DataFrame({"group": list("xxyy")}, list("abcd"))
    expected = affybench.score(plain.set_axis(list("abcd"), axis=1), design=design)
    actual = affybench.score(exports / matrix, design=exports / sheet)
    np.testing.assert_allclose(actual["value"], expected["value"])


@pytest.mark.parametrize(
    "suffix",
    [
        "_Signal",
        " Signal",
        ".CEL_Signal",
        ".CHP",
        ".rma.chp Signal",
        ".sst.rma.gene.full.chp.Signal",
    ],
)
def test_export_suffix_is_ignored(suffix):
    assert find_names(["a.CEL", "b"], [f"b{suffix}", f"a{suffix}"], "m") == {"a.CEL": 1, "b": 0}


def test_missing_factor_is_a_level_only_with_another_factor():
    sheet = pd.DataFrame({"Factor Value[dose]": [None, "NA", "5", "5"]}, list("abcd"))
    with raises_diagnostic("missing_labels", arrays=("a", "b")):
        read_design(sheet, ["1_at"])
    sheet["Factor Value[compound]"] = ["none", "none", "drug", "drug"]
    assert read_design(sheet, ["1_at"])[0].groups == ("none, NA",) * 2 + ("drug, 5",) * 2


def test_feature_set_is_rejected(exports):
    with raises_diagnostic("raw_intensity_object", r_class="GeneFeatureSet"):
        affybench.prepare(exports / "featureset.rds", routine=False)


@pytest.mark.parametrize("r_class", ["ExpressionFeatureSet", "HTAFeatureSet", "AffyBatch"])
def test_raw_intensities_are_rejected(tmp_path, r_class):
    raw = Attributed(None, {"assayData": Environment({"exprs": VALUES}), "class": r_class})
    (tmp_path / "raw.rda").write_bytes(encode_rda(raw=raw))
    with raises_diagnostic("raw_intensity_object", r_class=r_class):
        read_r_table(tmp_path / "raw.rda")


def test_summarized_experiment_from_geoquery_is_read(exports):
    assert affybench.prepare(exports / "summarized-experiment.rds", routine=False).shape == (12, 4)


def write_ranged_experiment(path, **assays):
    def create_object(**slots):
        return Attributed(None, slots)

    assay_list = Attributed(tuple(assays.values()), {"names": list(assays)})
    experiment = create_object(
        assays=create_object(data=create_object(listData=assay_list)),
        rowRanges=create_object(ranges=create_object(NAMES=["g", "h"])),
        colData=create_object(rownames=["a", "b"]),
    )
    path.write_bytes(encode_rda(experiment=experiment))
    return path


@pytest.mark.parametrize("assays", [{"rma": VALUES}, {"se.exprs": VALUES / 9, "exprs": VALUES}])
def test_ranged_experiment_takes_names_from_its_slots(tmp_path, assays):
    table = read_r_table(write_ranged_experiment(tmp_path / "a.rda", **assays))
    assert table.to_dict() == {"a": {"g": 7, "h": 13}, "b": {"g": 8, "h": 14}}


def test_several_assays_are_ambiguous(tmp_path):
    with raises_diagnostic("r_table_not_unique"):
        read_r_table(write_ranged_experiment(tmp_path / "a.rda", rma=VALUES, mas5=VALUES))
