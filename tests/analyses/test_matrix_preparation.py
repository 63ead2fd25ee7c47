import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import affybench
from affybench import InputError
from affybench.analyses.matrix_preparation import CorrelationAccumulator, find_outlier_arrays
from tests.raising import raises_diagnostic

NAN = np.nan
SMALL = pd.DataFrame(
    {
        "good": [200, 400, 800, 1600, 3200],
        "one gap": [200, 400, 800, 1600, NAN],
        "two gaps": [200, 400, 800, -5, NAN],
        "dim": [10, 20, 40, 80, 160],
        "flat": [1000, 1010, 1020, 1030, 1040],
    },
    list("abcde"),
).T


def create_arrays(noise_sds, groups=None):
    generator = np.random.default_rng(0)
    groups = groups or [0] * len(noise_sds)
    logs = generator.normal(9, 2, (2000, 1)) + generator.normal(0, 0.7, (2000, 3))[:, groups]
    logs += generator.normal(0, noise_sds, logs.shape)
    return pd.DataFrame(2**logs).rename(index="g{}".format, columns="$a_{}$".format)


@pytest.mark.parametrize(
    ("matrix", "scale"), [(SMALL, None), (np.log10(SMALL.where(SMALL > 0)), "log10")]
)
def test_routine_reports_the_count_removed_by_each_filter(matrix, scale):
    table = affybench.prepare(matrix, scale=scale)
    assert table.to_numpy() == pytest.approx(np.log2(SMALL.to_numpy()[:2]), nan_ok=True)
    assert table.attrs["removed"] == {"over 20% missing": 1, "mean under 7": 1, "SD under 0.4": 1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"transform": "none", "floor": 20, "ceiling": 100}, [20, 20, 40, 80, 100]),
        ({"transform": "none", "multiply": 2, "shift": -1}, [19, 39, 79, 159, 319]),
        ({"transform": "sqrt"}, np.sqrt(SMALL.loc["dim"])),
        ({"transform": "ln"}, np.log(SMALL.loc["dim"])),
        ({"transform": "box-cox", "parameter": 0.3}, stats.boxcox(SMALL.loc["dim"], 0.3)),
        (
            {"transform": "glog", "parameter": 30},
            np.log2((SMALL.loc["dim"] + np.hypot(SMALL.loc["dim"], 30)) / 2),
        ),
    ],
)
def test_transforms(options, expected):
    actual = affybench.prepare(SMALL, routine=False, **options).loc["dim"]
    assert actual.tolist() == pytest.approx(list(expected))


def test_log_ratios_are_clipped_in_log_units():
    ratios = np.log2(SMALL.loc[["good", "dim"]] / 200)
    actual = affybench.prepare(ratios, routine=False, floor=-2, ceiling=2)
    assert actual.to_numpy().tolist() == ratios.clip(-2, 2).to_numpy().tolist()


def test_weights_of_a_pcl_file_are_not_data(tmp_path):
    (path := tmp_path / "m.pcl").write_text(
        "YORF\tNAME\tGWEIGHT\ta\tb\tc\nEWEIGHT\t\t\t1\t1\t1\n"
        "Y1\tone\t1\t-2\t-4\t\nY2\ttwo\t1\t-1\t2\t3\n"
    )
    assert affybench.impute(path, "row-mean").to_numpy().tolist() == [[-2, -4, -3], [-1, 2, 3]]


def test_constant_array_is_flagged_with_zero_correlations(monkeypatch):
    heatmaps = []
    monkeypatch.setattr(
        "affybench.api.verbs.matrices.write_heatmap",
        lambda *arguments: heatmaps.append(arguments[2]),
    )
    table = affybench.prepare(
        create_arrays([0.2] * 5).assign(flat=512), heatmap="r.png", trust_values=True
    )
    assert table.attrs["flagged"] == ["flat"]
    assert heatmaps[0][-1].tolist() == [0] * 6


def test_fit_recovers_the_true_transform_parameter():
    generator = np.random.default_rng(0)
    means, noise = generator.lognormal(6, 1.5, (1500, 1)), generator.normal(size=(1500, 12))
    counts = pd.DataFrame(generator.poisson(means + 20, noise.shape) * 1.0).rename(
        index="g{}".format
    )
    mixed = counts * 0 + 100 * np.sinh(np.arcsinh(means / 100) + 0.2 * noise)
    for table, transform, expected in ((counts, "box-cox", 0.5), (mixed, "glog", 100)):
        actual = affybench.prepare(table, transform=transform, routine=False).attrs["parameter"]
        assert actual == pytest.approx(expected, rel=0.1)


def test_filters_by_calls_cv_and_rank():
    calls = pd.DataFrame("A", SMALL.index, SMALL.columns)
    calls.loc["dim", ["a", "b"]], calls.loc["flat"], calls.loc["good"] = "P", "P", "M"
    assert list(affybench.prepare(SMALL, routine=False, calls=calls[::-1]).index) == ["dim", "flat"]
    assert list(affybench.prepare(SMALL, routine=False, min_cv=0.97).index) == [
        "good",
        "two gaps",
        "dim",
    ]
    assert list(affybench.prepare(SMALL, top=1).index) == ["good"]


def test_flags_a_noisy_array_but_not_a_small_group():
    def find_outlier_indices(*arguments):
        return np.flatnonzero(
            find_outlier_arrays(np.log2(create_arrays(*arguments)).corr().to_numpy())
        ).tolist()

    assert find_outlier_indices([0.2] * 8, [0] * 6 + [1] * 2) == []
    assert find_outlier_indices([0.2] * 7 + [0.5], [0] * 4 + [1] * 4) == [7]
    assert find_outlier_indices([0.2, 0.2, 1]) == [2]


def test_commands_prepare_and_impute(cli, tmp_path):
    table = create_arrays([0.2] * 5 + [1.0])
    table.iloc[::9, 0] = NAN
    table.to_csv("raw.csv")
    status, output, _ = cli("prepare", "raw.csv", "--out", "prepared.csv", "--heatmap", "r.svg")
    assert (status, re.findall(r"\$a_\d\$", output)) == (0, ["$a_5$"])
    assert "▶ $a_5$" in (tmp_path / "r.svg").read_text(encoding="utf-8")
    status, output, _ = cli("impute", "prepared.csv", "--method", "knn", "--k", 5, "--out", "i.tsv")
    missing_count = pd.read_csv("prepared.csv").isna().sum().sum()
    assert (status, missing_count > 0) == (0, True)
    assert {str(missing_count), "knn"} <= set(re.findall(r"\w+", output))
    assert pd.read_table("i.tsv").notna().all(axis=None)


def test_linear_values_are_imputed_on_the_log_scale():
    imputed = affybench.impute(SMALL, "row-mean")
    assert imputed.loc["two gaps"].tolist() == [200, 400, 800, -5, pytest.approx(400)]


@pytest.mark.parametrize(
    ("table", "options", "code"),
    [
        (SMALL, {"min_mean": 20}, "all_genes_filtered"),
        (SMALL, {"max_missing": 20}, "out_of_range"),
        (SMALL, {"top": 0}, "out_of_range"),
        (SMALL, {"calls": SMALL}, "invalid_calls"),
        (SMALL, {"transform": "log"}, "misspelt_name"),
        (SMALL / 1000, {}, "ambiguous_scale"),
        ((SMALL.abs() / 500).replace(6.4, 20), {"routine": False}, "ambiguous_scale"),
        (np.log2(SMALL.abs() * 8), {"floor": 100}, "limits_outside_values"),
        (np.log2(SMALL.abs() * 8), {"ceiling": 16_000}, "limits_outside_values"),
        (SMALL.assign(f=NAN), {}, "empty_columns"),
    ],
)
def test_prepare_rejects_invalid_input(table, options, code):
    with raises_diagnostic(code):
        affybench.prepare(table, **options)


def test_floor_above_ceiling_is_rejected():
    with pytest.raises(InputError, match=r"floor=100.*ceiling=20"):
        affybench.prepare(SMALL, floor=100, ceiling=20)


@pytest.mark.parametrize(("method", "k"), [("knn", 2.5), ("bpca", 3)])
def test_impute_rejects_invalid_k(method, k):
    with pytest.raises(InputError, match=r"\bk\b"):
        affybench.impute(SMALL, method=method, k=k)


def test_input_is_never_overwritten(tmp_path):
    SMALL.to_csv(path := tmp_path / "m.csv")
    content = path.read_bytes()
    with pytest.raises(InputError):
        affybench.prepare(path, out=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_blockwise_correlations_match_pandas(missing_fraction):
    logs = np.log2(create_arrays([0.2, 0.3, 0.5, 2]))
    logs = logs.mask(np.random.default_rng(1).random(logs.shape) < missing_fraction)
    correlations = CorrelationAccumulator(4)
    for block in np.array_split(logs.to_numpy(), [1, 700]):
        correlations.add(block)
    np.testing.assert_allclose(correlations.compute_matrix(), logs.corr(), rtol=1e-10)
