import numpy as np
import pandas as pd
import pytest

import affybench
from affybench import InputError
from affybench.data.dataset_registry import load_dataset
from tests.raising import raises_diagnostic


@pytest.fixture
def rma(user_dataset_options):
    return affybench.express(
        "rma", user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )


def get_scores(scores, method):
    return scores[scores.method == method].set_index("metric")[["value", "low", "high"]]


def test_shuffled_matrix_scores_like_the_measure_that_computed_it(user_dataset_options, rma):
    shuffled = rma.sample(frac=1, random_state=0).iloc[:, ::-1].add_suffix(".CEL.gz")
    scores = affybench.run(
        methods="rma", matrices={"mine": shuffled}, scale="log2", **user_dataset_options
    )
    pd.testing.assert_frame_equal(get_scores(scores, "mine"), get_scores(scores, "rma"))


def test_a_matrix_that_lacks_probe_sets_needs_common_rows(user_dataset_options, rma):
    matrices, options = (
        {"all": rma, "fewer": rma[:-20]},
        {"design": user_dataset_options["design"], "scale": "log2"},
    )
    with raises_diagnostic(
        "probe_sets_missing", source="fewer", missing=tuple(rma.index[-20:]), total=300
    ):
        affybench.score(matrices, **options)
    scores = affybench.score(matrices, common_rows=True, **options)
    pd.testing.assert_frame_equal(get_scores(scores, "all"), get_scores(scores, "fewer"))


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda matrix: matrix.drop(columns="array3"), "mine.* 1 .* 6 .*array3"),
        (lambda matrix: matrix.drop(index="set0002_at"), "set0002_at"),
        (lambda matrix: matrix.mask(matrix == matrix.iloc[50, 2]), "set0050_at.*array2"),
    ],
)
def test_error_names_the_missing_array_probe_set_or_value(
    user_dataset_options, rma, change, pattern
):
    with pytest.raises(InputError, match=pattern):
        affybench.score({"mine": change(rma)}, design=user_dataset_options["design"], scale="log2")


def test_results_record_the_detected_scale(user_dataset_options, rma, tmp_path):
    scores = affybench.score({"mine": 2**rma}, design=user_dataset_options["design"], out=tmp_path)
    assert scores.attrs["notes"] == {"sheet": ["mine was read as linear values."]}
    assert "mine was read as linear values." in (tmp_path / "report.html").read_text()


def test_a_misspelt_exclude_is_an_error(user_dataset_options, rma):
    with pytest.raises(InputError, match="aray3"):
        affybench.score(rma, design=user_dataset_options["design"], scale="log2", exclude="aray3")


def test_a_two_group_matrix_may_not_lack_changed_probe_sets():
    design = load_dataset("sim-dense", quick=True).design
    changed = next(name for name, ratio in design.fold_changes.items() if ratio != 1)
    matrix = pd.DataFrame(8.0, list(design.fold_changes), list(design.arrays)).drop(changed)
    with pytest.raises(InputError, match=changed):
        affybench.score(matrix, "sim-dense", quick=True, scale="log2")


def test_real_mas5_matrix_is_identified_and_has_the_published_scores(shared):
    scores = affybench.score(shared / "data/matrices/hgu95a-mas5.csv.gz")
    assert set(scores.dataset) == {"hgu95a"}
    value = get_scores(scores, "hgu95a-mas5")["value"]
    assert value[["signal_slope", "signal_r2", "auc_fp100"]].round(3).tolist() == [
        0.706,
        0.857,
        0.356,
    ]
    assert round(value["atp"], 2) == 12.82


def test_the_two_floors_differ_only_where_values_are_not_positive(user_dataset_options):
    mas4 = affybench.express(
        "mas4",
        user_dataset_options["arrays"],
        layout=user_dataset_options["layout"],
        scale="linear",
    )
    matrices = {"signed": mas4, "positive": mas4.abs()}
    by_quantile, by_affycomp = (
        affybench.score(matrices, design=user_dataset_options["design"], floor=floor)
        for floor in ("quantile", "affycomp")
    )
    pd.testing.assert_frame_equal(
        get_scores(by_quantile, "positive"), get_scores(by_affycomp, "positive")
    )
    assert (
        get_scores(by_quantile, "signed").value["sd_q99"]
        < get_scores(by_affycomp, "signed").value["sd_q99"]
    )


def test_each_matrix_may_have_its_own_scale(user_dataset_options, rma):
    rma = rma + 14 - rma.max(axis=None)
    matrices = {"two": rma, "natural": rma * np.log(2), "plain": 2**rma}
    with raises_diagnostic("shared_scale_conflict", scale="ln"):
        affybench.score(matrices, design=user_dataset_options["design"], scale="ln")
    with raises_diagnostic("misspelt_name", suggestion="natural"):
        affybench.score(matrices, design=user_dataset_options["design"], scale={"naturel": "ln"})
    scores = affybench.score(
        matrices, design=user_dataset_options["design"], scale={"natural": "ln"}
    )
    slopes = scores[scores.metric == "signal_slope"].value.tolist()
    assert slopes == pytest.approx(slopes[:1] * 3)


def test_data_set_is_identified_for_a_matrix_from_exported_tables():
    pm = affybench.export("sim-dense", quick=True)["pm"]
    scores = affybench.score(pm.groupby(level=0).mean(), quick=True)
    assert set(scores.dataset) == {"sim-dense"}
