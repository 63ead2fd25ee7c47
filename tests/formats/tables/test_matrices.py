import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from affybench.data.dataset_registry import identify_datasets, load_dataset
from affybench.formats.tables.matrices import read_matrix, validate_matrix_path, write_matrix
from affybench.formats.tables.numeric import read_numeric_table
from affybench.formats.tables.reader import read_cells
from affybench.model.errors import InputError
from tests.raising import raises_diagnostic


@pytest.fixture
def log2():
    values = np.random.default_rng(0).uniform(2, 14, (60, 3))
    return pd.DataFrame(values, [f"{n}_at" for n in range(60)], ["a", "b", "c"])


def test_scale_is_detected_and_logged(log2, diagnostics):
    assert read_matrix(log2).scale == "log2"
    linear = read_matrix(2**log2 - 10)
    assert linear.scale == "linear"
    np.testing.assert_array_equal(linear.values, 2**log2 - 10)
    assert diagnostics.codes == ["scale_detected"] * 2
    assert [diagnostic.details["scale"] for diagnostic in diagnostics] == ["log2", "linear"]


@pytest.mark.parametrize(("scale", "factor"), [("ln", np.log(2)), ("log10", np.log10(2))])
def test_other_log_bases_need_scale_and_convert_standard_errors(log2, scale, factor):
    with raises_diagnostic("ambiguous_scale"):
        read_matrix(log2 * factor)
    errors = (log2 * factor / 10).iloc[::-1, ::-1].add_suffix(".CEL")
    expression = read_matrix(log2 * factor, scale=scale, se=errors)
    assert expression.scale == "log2"
    np.testing.assert_allclose(expression.values, log2, rtol=1e-14)
    np.testing.assert_allclose(expression.se, log2 / 10, rtol=1e-14)


@pytest.mark.parametrize(
    ("maximum", "scale"), [(12.49, None), (12.5, "log2"), (30, "log2"), (31, None)]
)
def test_log2_detection_has_bounds_on_the_maximum(log2, maximum, scale):
    table = log2.clip(upper=12)
    table.iloc[0, 0] = maximum
    if scale:
        assert read_matrix(table).scale == scale
    else:
        with raises_diagnostic("ambiguous_scale"):
            read_matrix(table)


def replace_cell(table, value):
    table = table.astype(object)
    table.loc["7_at", "b"] = value
    return table


@pytest.mark.parametrize(
    ("transform", "options", "code", "details"),
    [
        (lambda table: replace_cell(table, None), {}, "missing_values", {"cells": "7_at in b"}),
        (lambda table: replace_cell(table, -np.inf), {}, "infinite_values", {"cells": "7_at in b"}),
        (lambda table: replace_cell(table, "low"), {}, "not_a_number", {"cells": "7_at in b"}),
        (lambda table: table.rename({"7_at": "8_at"}), {}, "duplicate_names", {"names": ("8_at",)}),
        (
            lambda table: table.rename(columns={"b": "a.cel"}),
            {},
            "duplicate_names",
            {"names": ("a",)},
        ),
        (
            lambda table: table.assign(other=range(5000, 5060)),
            {},
            "mixed_scales",
            {"larger": ("other",)},
        ),
        (lambda table: 2**table, {"scale": "log2"}, "too_large_for_scale", {}),
        (
            lambda table: pd.concat(
                [table.add_suffix(str(n)) for n in range(30)] + [2**table.b], axis=1
            ),
            {"scale": "log2"},
            "mixed_scales",
            {"larger": ("b",)},
        ),
        (
            lambda table: replace_cell(table, -9999),
            {},
            "missing_value_code",
            {"cells": "7_at in b"},
        ),
        (lambda table: table.to_numpy(), {}, "invalid_table_type", {"type_name": "ndarray"}),
        (lambda table: -table, {"scale": "linear"}, "no_positive_values", {}),
        (lambda table: table, {"scale": "linear"}, "logs_given_as_linear", {}),
        (lambda table: table.assign(c=table.a), {}, "identical_columns", {"arrays": ("a", "c")}),
        (lambda table: table, {"scale": "lineal"}, "misspelt_name", {"suggestion": "linear"}),
        (lambda table: table.stack().to_frame(), {}, "multi_index", {}),
    ],
)
def test_invalid_input_is_diagnosed(log2, transform, options, code, details):
    with raises_diagnostic(code, **details):
        read_matrix(transform(log2), **options)


def test_standard_errors_must_cover_the_matrix(log2):
    with raises_diagnostic("names_not_found", missing=("c",)):
        read_matrix(log2, se=log2[["a", "b"]])
    with raises_diagnostic("negative_standard_errors", cells="7_at in b"):
        read_matrix(log2, se=replace_cell(log2, -1))


def test_standard_error_may_be_missing(log2):
    errors = replace_cell(log2, np.nan)
    np.testing.assert_array_equal(read_matrix(log2, se=errors).se, errors.astype(float))


def test_transposed_matrix_is_read(log2):
    expression = read_matrix(log2.add_suffix(".CEL").T)
    assert (expression.probe_sets, expression.columns) == (tuple(log2.index), ("a", "b", "c"))
    np.testing.assert_array_equal(expression.values, log2)


def test_affycomp_submission_is_read(tmp_path):
    names = load_dataset("hgu95a").design.arrays
    suffixes = [".CEL", ".cel.gz", ".CEL.Z"]
    header = "".join(f",{name}{suffixes[n % 3]}" for n, name in enumerate(names))
    (tmp_path / "hgu95.csv").write_text(f"{header}\n100_g_at{',250.5' * 59}\n101_at{',-2' * 59}\n")
    expression = read_matrix(tmp_path / "hgu95.csv")
    assert (expression.columns, expression.scale) == (names, "linear")


@pytest.mark.parametrize(
    ("name", "dataset", "shape", "scale", "maximum"),
    [
        # The largest values are as R prints them.
        ("mas95.rda", "hgu95a-subset", (12626, 6), "linear", 162975.3),
        ("rma133.rda", "hgu133a-subset", (22300, 6), "log2", 13.265814),
    ],
)
def test_bioconductor_expression_sets_are_read(shared, name, dataset, shape, scale, maximum):
    expression = read_matrix(shared / "data/matrices" / name)
    assert (expression.values.shape, expression.scale) == (shape, scale)
    assert expression.values.max() == pytest.approx(maximum, rel=1e-6)
    assert identify_datasets(expression.columns) == [dataset]


def test_real_submission_matches_pandas(shared):
    path = shared / "data/matrices/hgu95a-mas5.csv.gz"
    expected, expression = pd.read_csv(path, index_col=0), read_matrix(path)
    assert expression.probe_sets == tuple(expected.index)
    np.testing.assert_allclose(expression.values, expected, rtol=1e-15)


@pytest.mark.parametrize("suffix", [".csv", ".TSV.gz", ".parquet"])
@given(arrays(np.float64, (4, 3), elements=st.floats(allow_infinity=False)))
def test_writing_loses_no_precision(tmp_path_factory, suffix, values):
    path = tmp_path_factory.mktemp("out") / f"rma.v1{suffix}"
    rows, columns = ["1_at", "=cmd()", "#3", 'a,"b"'], ["+x", "é;\ty", "10"]
    write_matrix(path, rows, columns, values)
    table = read_numeric_table(path)
    assert (list(table.index), list(table.columns)) == (rows, columns)
    np.testing.assert_array_equal(table, values)


def test_many_rows_keep_their_names(tmp_path):
    values = np.arange(10_000.0).reshape(-1, 2)
    write_matrix(tmp_path / "a.csv", [f"p{n}" for n in range(5000)], ["a", "b"], values)
    assert pd.read_csv(tmp_path / "a.csv", index_col=0).loc["p4100"].tolist() == [8200, 8201]


def test_names_do_not_become_formulas(tmp_path):
    write_matrix(tmp_path / "a.csv", ["=1+1", "@x"], ["-a", "b;=2"], np.ones((2, 2)))
    with (tmp_path / "a.csv").open() as file:
        assert list(csv.reader(file)) == [
            ["probe_set", "'-a", "b;=2"],
            ["'=1+1", "1", "1"],
            ["'@x", "1", "1"],
        ]


@pytest.mark.parametrize("name", ["calls.tsv", "calls.parquet"])
def test_values_may_be_text(tmp_path, name):
    calls = np.array([["P", "A"], ["M", "P"]])
    write_matrix(tmp_path / name, ["1_at", "2_at"], ["a", "b"], calls)
    assert read_cells(tmp_path / name).iloc[:, 1:].to_numpy().tolist() == calls.tolist()


@pytest.mark.parametrize("name", ["a.xlsx", "a", "a.gz", "a.parquet.gz", "."])
def test_path_that_cannot_be_written_is_rejected(tmp_path, name):
    with pytest.raises(InputError):
        validate_matrix_path(tmp_path / name)


def test_writing_imports_no_pandas(tmp_path):
    code = """import sys, numpy
from affybench.formats.tables.matrices import write_matrix
for name in "a.csv.gz", "a.parquet":
    write_matrix(name, ["1_at"], ["a"], numpy.ones((1, 1)))
print("pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"


def test_gct_file_may_have_empty_descriptions(log2, tmp_path, monkeypatch):
    table = log2.assign(Description="na")[["Description", *log2]].rename_axis("Name")
    (tmp_path / "m.gct").write_text("#1.2\n60\t3\n" + table.to_csv(sep="\t"))
    monkeypatch.setenv("HOME", str(tmp_path))
    np.testing.assert_array_equal(read_matrix("~/m.gct").values, log2)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet"])
def test_matrix_may_be_written_in_row_blocks(tmp_path, name):
    values = np.random.default_rng(0).normal(size=(9000, 8))
    values[5] = [np.nan, np.inf, -np.inf, 0, -3, 1e22, 1e-7, 100]
    names = [f"p{row}" for row in range(9000)], list("abcdefgh")
    write_matrix(tmp_path / name, *names, iter(np.array_split(values, [1, 5000])))
    np.testing.assert_array_equal(read_numeric_table(tmp_path / name), values)
    with pytest.raises(ValueError, match=r"\b10\b.*\b9000\b"):
        write_matrix(tmp_path / name, *names, [values[:10]])
