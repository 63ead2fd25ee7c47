"""Matrices that contain a missing-value code, another scale or a column of statistics."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import iqr, median_abs_deviation, trim_mean

import affybench
from affybench.formats.tables.matrices import read_matrix
from tests.raising import raises_diagnostic


def create_logs(array_count=6, gene_count=1000, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(4, 14, (gene_count, 1)) + rng.normal(0, 0.2, (gene_count, array_count))
    table = pd.DataFrame(values)
    return table.rename(index="{}_at".format, columns="s{}".format)


def insert_code(table, code, fraction=0.005):
    return table.mask(np.random.default_rng(1).random(table.shape) < fraction, code)


@pytest.fixture(scope="module")
def mas5(shared):
    return 2 ** pd.read_csv(shared / "reference/hgu95a-spikein/mas5.csv.gz", index_col=0)


@pytest.mark.parametrize("code", [0, 1, -5, 0.001])
def test_code_far_below_linear_values_is_rejected(code):
    table = insert_code(2 ** create_logs(), code)
    with raises_diagnostic("missing_value_code", code=code, count=(table == code).sum(axis=None)):
        read_matrix(table)
    assert read_matrix(table, trust_values=True).scale == "linear"


def test_zeros_in_dim_rows_are_rejected_if_far_below_other_values():
    table = 2 ** create_logs()
    with raises_diagnostic("missing_value_code", code=0):
        read_matrix(table.mask(table < 20, 0))


@pytest.mark.parametrize("transform", [np.log2, np.positive])
@pytest.mark.parametrize("code", [0, 1])
def test_code_within_the_range_of_mas5_is_rejected(mas5, transform, code):
    with raises_diagnostic("missing_value_code", code=code):
        read_matrix(insert_code(transform(mas5), code))


@pytest.mark.parametrize("fraction", [0.001, 0.05, 0.3])
@pytest.mark.parametrize("code", [65_535, 1e6, 1e30, -3.4e38])
def test_code_of_large_magnitude_is_rejected_among_linear_values(code, fraction):
    with raises_diagnostic("missing_value_code", code=code):
        read_matrix(insert_code(2 ** create_logs(gene_count=3000), code, fraction))


@pytest.mark.parametrize("ceiling", [500, 2000, 16_000])
def test_ceiling_is_not_a_code(mas5, ceiling):
    assert read_matrix(mas5.clip(upper=ceiling)).scale == "linear"


def test_clipped_and_rounded_zeros_are_not_codes(mas5):
    for table in ((mas5 - 50).clip(lower=0), (mas5 / 30).round(), mas5.clip(lower=20)):
        assert read_matrix(table).scale == "linear"


def test_few_non_positive_cells_are_floored_and_counted():
    table = 2 ** create_logs()
    table.iloc[:3, 0] = [0, -3.7, -0.2]
    assert read_matrix(table).as_log2().floored_count == 6


@pytest.mark.parametrize("target", [500, 1000, 1500, 2500, 10_000])
@pytest.mark.parametrize(("rows", "array_count"), [(slice(None), 6), (slice(0, None, 3), 2)])
def test_base_of_scaled_mas5_is_never_misread(mas5, target, rows, array_count):
    table = (mas5 * target / trim_mean(mas5, 0.02)).iloc[rows, :array_count]
    for logs in (np.log(table), np.log10(table)):
        with raises_diagnostic("ambiguous_scale"):
            read_matrix(logs.round(3))
    assert read_matrix(np.log2(table)).read_as == "log2"
    np.testing.assert_allclose(read_matrix(np.log(table), scale="ln").values, np.log2(table))


@pytest.mark.parametrize(("logarithm", "scale"), [(np.log, "ln"), (np.log10, "log10")])
def test_wrong_base_is_rejected_for_scaled_arrays(mas5, logarithm, scale):
    with raises_diagnostic("wrong_log_base", actual_scale=scale):
        read_matrix(logarithm(mas5), scale="log2")
    assert read_matrix(logarithm(mas5), scale="log2", trust_values=True).read_as == "log2"


def test_ratios_with_the_range_of_log2_are_ambiguous():
    table = 2 ** ((create_logs() - 9) * 0.8)
    with raises_diagnostic("ambiguous_scale"):
        read_matrix(table)


def test_reference_matrices_need_no_scale(shared):
    paths = sorted(shared.glob("reference/hgu95a-*/*.csv.gz"))
    assert len(paths) >= 14
    for path in paths:
        logs = pd.read_csv(path, index_col=0)
        assert (read_matrix(logs).read_as, read_matrix(2**logs).read_as) == ("log2", "linear")


def prepare_columns(table, **options):
    return list(affybench.prepare(table, routine=False, **options))


@pytest.mark.parametrize("statistic", ["mean", "median", "sum", "min", "max", "std", "sem"])
@pytest.mark.parametrize(
    ("table", "decimals", "index"),
    [(create_logs(), 2, 0), (2 ** create_logs(), 0, 6), (create_logs(5), 9, 2)],
)
def test_row_statistic_is_dropped_under_any_heading(table, decimals, index, statistic, diagnostics):
    extended = table.copy()
    extended.insert(index, "x", table.agg(statistic, axis=1))
    assert prepare_columns(extended.round(decimals)) == list(table)
    assert diagnostics.get_details("statistic_columns_dropped")["columns"] == ("x",)


def test_robust_row_statistics_are_dropped():
    table = 2 ** create_logs()
    extended = table.assign(
        v=table.quantile(0.25, axis=1),
        w=table.quantile(0.75, axis=1),
        x=iqr(table, axis=1),
        y=median_abs_deviation(table, axis=1),
        z=median_abs_deviation(table, axis=1, scale="normal"),
    )
    assert prepare_columns(extended.round(2)) == list(table)


@pytest.mark.parametrize("array_count", [6, 60])
def test_several_statistics_and_group_means_are_dropped(array_count):
    table = insert_code(create_logs(array_count), np.nan, 0.02)
    table.iloc[:, ::2] += np.random.default_rng(2).normal(0, 0.5, (len(table), 1))
    even, odd = table.iloc[:, ::2], table.iloc[:, 1::2]
    extended = table.assign(
        w=even.mean(axis=1), x=odd.mean(axis=1), y=table.median(axis=1), z=table.var(axis=1)
    )
    assert prepare_columns(extended.round(3)) == list(table)


def test_trust_values_keeps_a_row_statistic():
    table = create_logs()
    assert "x" in prepare_columns(table.assign(x=table.mean(axis=1)), trust_values=True)


@pytest.mark.parametrize("gene_count", [12, 40, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_close_replicates_are_not_statistics(gene_count, seed):
    table = create_logs(8, gene_count, seed)
    table["pool"] = table.mean(axis=1) + np.random.default_rng(9).normal(0, 0.1, gene_count)
    assert prepare_columns(table.round(1), scale="log2") == list(table)


@pytest.mark.parametrize("heading", ["avg", "Avg Signal", "AVG_Signal", "C Standard Deviation"])
def test_column_is_dropped_by_a_statistic_heading_alone(heading):
    table = create_logs(gene_count=5)
    assert prepare_columns(table.assign(**{heading: 7.5}), scale="log2") == list(table)


def test_errors_name_a_data_frame():
    table = create_logs()
    with raises_diagnostic("shared_scale_conflict", source="mine"):
        read_matrix(table, name="mine", scale="ln", shared_scale=True)
    with raises_diagnostic("missing_values", source="mine"):
        read_matrix(insert_code(table, np.nan), name="mine")
    assert table.attrs == {}
