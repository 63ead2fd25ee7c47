"""Irregular matrices and sample sheets, as spreadsheets, databases and other software save them."""

import gzip
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import affybench
from affybench import InputError
from affybench.data.dataset_registry import load_dataset
from affybench.data.design_sheets import read_design
from affybench.formats.tables.matrices import read_matrix
from affybench.formats.tables.numeric import read_numeric_table
from affybench.formats.tables.sample_sheets import read_sample_annotation
from affybench.model.interface import format_option
from affybench.model.name_matching import find_names
from tests.raising import raises_diagnostic

ARRAY_NAMES = ["s1", "s2", "s3", "s4"]
PROBE_SETS = [f"{1000 + gene}_at" for gene in range(12)]


@pytest.fixture
def data_directory(shared):
    return shared / "data/awkward"


def create_logs(array_count=6, gene_count=300, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(4, 14, (gene_count, 1)) + rng.normal(0, 0.2, (gene_count, array_count))
    names = [f"s{number + 1}" for number in range(array_count)]
    return pd.DataFrame(values, [f"{1000 + gene}_at" for gene in range(gene_count)], names).round(4)


def prepare_matrix(source, **options):
    return affybench.prepare(source, routine=False, **options)


def write_file(tmp_path, text, name="m.txt"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "genes", "arrays", "first"),
    [
        ("gene-ids.txt", [f"GENE{gene}" for gene in range(12)], ARRAY_NAMES, np.log2(212)),
        ("integer-ids.parquet", list(map(str, range(1000, 1200))), list("abcdef"), np.log2(610)),
        ("series_matrix.txt", PROBE_SETS, ["GSM1", "GSM2", "GSM3"], 7.73),
        ("GDS1.soft", PROBE_SETS, ARRAY_NAMES, np.log2(212)),
        ("v12.gct", PROBE_SETS, ARRAY_NAMES, np.log2(212)),
        ("v13.gct", PROBE_SETS, ARRAY_NAMES, 7.73),
        ("list.rds", PROBE_SETS, ARRAY_NAMES, 7.73),
    ],
)
def test_table_is_found(data_directory, name, genes, arrays, first):
    table = prepare_matrix(data_directory / name)
    assert (list(table.index), list(table.columns)) == (genes, arrays)
    assert table.iloc[0, 0] == pytest.approx(first, abs=0.005)


def test_rows_named_like_a_spreadsheet_error_are_kept(data_directory):
    table = affybench.impute(data_directory / "hash-names.csv", "row-mean")
    assert (len(table), list(table.index).count("#N/A")) == (200, 20)


def test_spreadsheet_errors_are_missing_values_with_a_warning(data_directory, diagnostics):
    path = data_directory / "spreadsheet-errors.csv"
    table = prepare_matrix(path)
    assert diagnostics.get_details("spreadsheet_errors")["text"] == "#DIV/0!"
    assert list(table.columns) == list("abcdef")
    assert table["c"].isna().sum() == path.read_text().count("#DIV/0!")


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("prepare log2.csv --scale linear", "--trust-values"),
        ("score copied-column.csv --design SHEET", "--allow-identical"),
        ("impute mostly-missing.csv --out a.csv", "--exclude s4"),
    ],
)
def test_command_line_errors_name_the_flag(data_directory, cli, command, flag):
    verb, name, *options = command.replace(
        "SHEET", str(data_directory / "labels-first.csv")
    ).split()
    status, _, errors = cli(verb, data_directory / name, *options)
    assert status == 2
    assert flag in " ".join(errors.split())


def test_suggested_options_resolve_the_errors(data_directory):
    small = prepare_matrix(data_directory / "log2.csv", scale="linear", trust_values=True)
    assert small.iloc[0, 0] == np.log2(7.73)
    assert len(read_matrix(data_directory / "copied-column.csv", allow_identical=True).columns) == 6
    assert len(read_matrix(data_directory / "copied-column.csv", exclude=["s2"]).columns) == 5
    assert (
        list(affybench.impute(data_directory / "mostly-missing.csv", exclude="s4"))
        == ARRAY_NAMES[:3]
    )
    with raises_diagnostic("unknown_name", name="s9"):
        prepare_matrix(data_directory / "four-arrays.csv", exclude="s9")


@pytest.mark.parametrize("sheet", ["labels-first.csv", "study.sdrf.txt"])
def test_any_column_may_name_the_arrays(data_directory, sheet, tmp_path):
    values = pd.read_csv(data_directory / "four-arrays.csv", index_col=0)
    plain = pd.DataFrame({"group": list("aabb")}, ARRAY_NAMES)
    actual, expected = (
        affybench.score(data_directory / "four-arrays.csv", design=design, out=tmp_path / name)
        for name, design in (("actual", data_directory / sheet), ("expected", plain))
    )
    assert actual["value"].tolist() == pytest.approx(expected["value"].tolist(), nan_ok=True)
    design, _ = read_design(data_directory / sheet, PROBE_SETS, arrays=list(values))
    assert (design.arrays, design.get_replicates().group_of.tolist()) == (
        tuple(ARRAY_NAMES),
        [0, 0, 1, 1],
    )


def test_several_columns_define_the_groups(data_directory):
    design, _ = read_design(
        data_directory / "two-factors.csv", PROBE_SETS, group=["kit", "response"]
    )
    assert design.groups == ("x, yes", "y, yes", "x, no", "y, no")
    design, _ = read_design(data_directory / "study.sdrf.txt", PROBE_SETS, group="compound")
    assert design.groups == ("none", "none", "drug", "drug")
    with raises_diagnostic("duplicate_names", names=("protocol ref",)):
        read_design(data_directory / "study.sdrf.txt", PROBE_SETS, group="Protocol REF")


def test_column_that_pairs_the_arrays_does_not_name_them():
    sheet = pd.DataFrame(
        {"array": ARRAY_NAMES, "paired with": ARRAY_NAMES[::-1], "group": list("aabb")}
    )
    assert read_design(sheet, PROBE_SETS, arrays=ARRAY_NAMES)[0].groups == tuple("aabb")


def test_annotation_is_read_from_any_sheet():
    sheet = pd.DataFrame({"dose": [1.5, 2], "file": ["s2.CEL", "s1.CEL"], "note": ["new", None]})
    assert read_sample_annotation(sheet, ARRAY_NAMES[:3]).to_numpy().tolist() == [
        ["2.0", ""],
        ["1.5", "new"],
        ["", ""],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read in Linux's units")
def test_stray_cell_is_rejected_in_little_memory(data_directory):
    code = f"""from affybench.formats.tables.reader import read_cells
try:
    read_cells({str(data_directory / "stray-cell.xlsx")!r})
except ValueError as error:
    print(error.diagnostic.code, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split()[0] == "sparse_worksheet"
    assert int(output.split()[-1]) < 400_000


@pytest.mark.parametrize(
    "heading", ["Entrez Gene ID", "ENTREZID", "gene_id", "Chr", "start", "Length", "GI", "P.Value"]
)
def test_numeric_annotation_is_not_an_array(heading, diagnostics):
    table = (2 ** create_logs()).round()
    actual = prepare_matrix(table.assign(**{heading: np.arange(300) * 7 + 100}))
    assert diagnostics.get_details("annotation_columns_dropped")["columns"] == (heading,)
    assert list(actual) == list(table)


def test_array_with_an_annotation_heading_is_kept():
    table = create_logs().rename(columns={"s1": "start", "s2": "mean"})
    assert read_matrix(table, scored_columns=list(table)).columns == tuple(table)
    assert "start" in prepare_matrix(table)


@pytest.mark.parametrize(
    "table", [2 ** create_logs(), (2 ** create_logs()).round(), create_logs(), create_logs() - 9]
)
@pytest.mark.parametrize("maximum", [22, 3000, 10**8])
def test_identifiers_under_an_unknown_heading_are_rejected(table, maximum):
    table = table.assign(extra=np.random.default_rng(0).integers(1, maximum, 300))
    with pytest.raises(InputError) as excinfo:
        prepare_matrix(table)
    assert excinfo.value.diagnostic.details["exclusion"] == format_option("exclude", ["extra"])
    assert "extra" not in prepare_matrix(table, exclude="extra")


def test_column_that_the_design_does_not_use_is_not_validated():
    assert read_matrix(create_logs().assign(extra=0.0), scored_columns=ARRAY_NAMES).scale == "log2"


@pytest.mark.parametrize("converted_count", [1, 20, 58])
@pytest.mark.parametrize("change", [np.log10(2), np.log(2), "linear"])
@pytest.mark.parametrize("scale", [None, "log2"])
def test_mixed_scales_are_rejected(converted_count, change, scale):
    table = create_logs(59)
    part = table.iloc[:, :converted_count]
    table.iloc[:, :converted_count] = 2**part if change == "linear" else part * change
    with raises_diagnostic("mixed_scales"):
        read_matrix(table, scale=scale)


@pytest.mark.parametrize("arrays", [slice(None), [0, 1, 58, 59]])
def test_dilution_that_was_never_normalised_is_on_one_scale(arrays):
    dataset_arrays = load_dataset("sim-dilution", quick=True).open()
    chip, cells = (
        dataset_arrays.chip,
        np.array([dataset_arrays.read(index) for index in range(60)]).T,
    )
    cells = cells[:, np.argsort(cells.mean(axis=0))][:, arrays]
    for probes in (cells[chip.pm], np.maximum(cells[chip.pm] - cells[chip.mm], 1)):
        means = (
            pd.DataFrame(np.log2(probes))
            .groupby(np.repeat(chip.probe_sets, np.diff(chip.offsets)))
            .mean()
        )
        assert read_matrix(means, scale="log2").values.shape == means.shape


def test_low_intensity_array_is_on_the_same_scale():
    table = create_logs()
    table["s1"] = np.log2(16 + 2 ** table["s1"] / 16)
    assert read_matrix(table).scale == "log2"


@pytest.mark.parametrize("table", [create_logs(), 2 ** create_logs()])
def test_constant_array_is_rejected(table):
    with raises_diagnostic("constant_columns", columns=("s3",), value=0):
        read_matrix(table.assign(s3=0))


@pytest.mark.parametrize(
    ("table", "code"),
    [
        *(
            (create_logs(), code)
            for code in (-99, -999, -9999, 99, 999, 9999, -9, -1, 0, -99.9, -88)
        ),
        *((2 ** create_logs(), code) for code in (-99, -9999, -1, 999999)),
        *((create_logs() - 9, code) for code in (-99, 999, -9.99)),
        (2 ** create_logs() - 300, -99),
    ],
)
@pytest.mark.parametrize("step", [3, 50])
def test_codes_for_missing_values_are_rejected_or_declared(table, code, step):
    table = table.copy()
    table.iloc[::step, 1] = code
    with raises_diagnostic("missing_value_code", code=code, count=300 // step):
        prepare_matrix(table)
    filled = affybench.impute(table, "row-mean", missing=code)
    assert filled.attrs["filled"] == 300 // step


def test_missing_value_code_may_be_text(tmp_path):
    table = create_logs().astype(object)
    table.iloc[:200, 1] = "failed"
    path = write_file(tmp_path, table.to_csv())
    with raises_diagnostic("not_a_number", text="failed"):
        prepare_matrix(path)
    assert prepare_matrix(path, missing="failed")["s2"].isna().sum() == 200


@pytest.mark.parametrize(
    "table",
    [
        create_logs().clip(lower=6),
        (2 ** create_logs() - 300).round(),
        np.log2((2 ** create_logs() - 40).clip(lower=1)),
    ],
)
def test_floors_and_negative_values_are_not_codes(table):
    assert prepare_matrix(table).shape == table.shape


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (create_logs().to_csv(header=False), "missing_header"),
        ((2 ** create_logs()).round().astype(int).to_csv(index=False), "missing_row_names"),
        (create_logs().to_csv() + create_logs().to_csv(), "repeated_header"),
        (
            '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\n!series_matrix_table_end\n',
            "empty_geo_table",
        ),
        ("!dataset_table_begin\n" + create_logs().to_csv(sep="\t"), "truncated_geo_table"),
        ("!sample_table_begin\na\tb\n1\t2\n!sample_table_end\n" * 2, "several_geo_tables"),
        ("#1.2\n0\t2\nName\tDescription\ta\tb\n", "empty_table"),
        ("#1.2\n3\t2\nName\tDescription\ta\tb\ng\tna\t1\t2\n", "gct_shape_mismatch"),
        ("ID_REF,a,b\ng1,null,null\ng2,null,null\n", "no_numeric_columns"),
        ('id,a,b\ng1,1,"2\ng2,3,4\ng3,5,6"\ng4,7,8\n', "unclosed_quote"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_file_is_rejected(tmp_path, text, code):
    with raises_diagnostic(code):
        prepare_matrix(write_file(tmp_path, text))


def test_gct_annotation_may_be_numeric(tmp_path):
    text = "#1.3\n2\t2\t1\t1\nid\tcode\ta\tb\ndose\tna\t10\t20\ng1\t9\t7.5\t8\ng2\t8\t13\t14\n"
    (tmp_path / "m.gct.gz").write_bytes(gzip.compress(text.encode()))
    assert prepare_matrix(tmp_path / "m.gct.gz").to_numpy().tolist() == [[7.5, 8], [13, 14]]


def test_every_line_that_is_dropped_is_named(tmp_path, diagnostics):
    text = "Our values\n# a comment\nid,a,b\ng1,7,8\n#g2,9,9\n#3,13,14\n\nSource: our lab\n"
    assert list(prepare_matrix(write_file(tmp_path, text)).index) == ["g1", "#3"]
    assert diagnostics.get_details("lines_skipped")["lines"] == (1, 5, 8)


@given(st.lists(st.text("ab1#!/ .-NA", min_size=1, max_size=6), min_size=2, max_size=6))
def test_no_row_is_lost_silently(tmp_path_factory, names):
    text = "id,a,b\n" + "".join(f"{name},1.5,2.5\n" for name in ["first", *names])
    with warnings.catch_warnings(record=True, action="always") as records:
        try:
            table = read_numeric_table(write_file(tmp_path_factory.mktemp("t"), text))
        except InputError:
            return
    skipped = [line for record in records for line in record.message.diagnostic.details["lines"]]
    assert len(table) + len(skipped) == 1 + len(names)


def test_workbook_errors_are_missing_values(tmp_path, diagnostics):
    workbook = openpyxl.Workbook()
    for row in (["id", "a", "b"], ["#N/A", 7, 8.5], [1001, "#DIV/0!", 14]):
        workbook.active.append(row)
    workbook.save(tmp_path / "m.xlsx")
    table = prepare_matrix(tmp_path / "m.xlsx")
    assert diagnostics.get_details("spreadsheet_errors")["cells"] == "1001 in a"
    assert list(table.index) == ["#N/A", "1001"]
    np.testing.assert_array_equal(table, [[7, 8.5], [np.nan, 14]])


def test_tables_in_r_lists_are_found(r, tmp_path):
    r(
        """setwd(args[1])
        m <- matrix(c(7, 13, 8, 14), 2, dimnames = list(c("g", "h"), c("a", "b")))
        saveRDS(list(list(ExpressionSet(m)), "note"), "nested")
        saveRDS(new("EList", list(E = m, weights = m * 0 + 1)), "limma")
        saveRDS(list(GPL96 = ExpressionSet(m), GPL97 = ExpressionSet(m)), "two")
        saveRDS(list(ExpressionSet(m[0, ])), "empty")""",
        tmp_path,
        packages=["Biobase", "limma"],
    )
    for name in ("nested", "limma"):
        assert prepare_matrix(tmp_path / name).to_numpy().tolist() == [[7, 8], [13, 14]]
    with raises_diagnostic("r_table_not_unique", names=("two$GPL96", "two$GPL97")):
        prepare_matrix(tmp_path / "two")
    with raises_diagnostic("empty_geo_table"):
        prepare_matrix(tmp_path / "empty")


@pytest.mark.parametrize("heading", ["Entrez_Gene_Id", "transcript_cluster_id", "gene"])
def test_numeric_identifiers_after_row_numbers_name_the_genes(tmp_path, heading):
    table = create_logs().reset_index(drop=True)
    table.insert(0, heading, range(7892501, 7892801))
    table.to_csv(tmp_path / "m.csv")
    for source in (table, tmp_path / "m.csv"):
        actual = read_numeric_table(source)
        assert (actual.index[0], actual.shape) == ("7892501", (300, 6))


@pytest.mark.parametrize(
    "headings",
    [
        ["logFC", "AveExpr", "t", "P.Value", "B"],
        ["s1 SE", "s2 SE"],
        ["Amean"],
        ["mean_ctrl", "ctrl.Avg..log2.", "logFC.t.c"],
    ],
)
def test_statistic_columns_are_dropped_with_a_warning(headings, diagnostics):
    table = create_logs().rename(columns={"s5": "SD rat", "s6": "liver SE"})
    actual = read_numeric_table(table.assign(**dict.fromkeys(headings, table["s1"] + 0.01)))
    assert diagnostics.get_details("annotation_columns_dropped")["columns"] == tuple(headings)
    assert list(actual) == list(table)


def test_log_ratios_among_log_intensities_are_rejected():
    table = create_logs()
    table["s2"] -= table["s1"]
    with raises_diagnostic("mixed_scales", smaller=("s2",)):
        read_matrix(table)


@pytest.mark.parametrize("line", ["class,0,0,0,1,1,1", "Reporter REF" + ",RMA" * 6])
def test_second_header_line_is_not_a_gene(tmp_path, line, diagnostics):
    header, body = create_logs().to_csv().split("\n", 1)
    actual = read_numeric_table(write_file(tmp_path, f"{header}\n{line}\n{body}"))
    assert diagnostics.codes == ["header_rows_dropped"]
    np.testing.assert_array_equal(actual, create_logs())


def test_rows_of_summaries_are_rejected():
    table = pd.concat([create_logs(), create_logs().describe().loc[["mean", "min", "max"]]])
    with raises_diagnostic("summary_row", row="mean"):
        read_numeric_table(table)


def test_transposed_clariom_matrix_and_export_suffixes_are_read():
    table = create_logs().set_axis([f"TC01000{gene:05}.hg.1" for gene in range(300)])
    np.testing.assert_array_equal(read_matrix(table.T).values, table)
    headings = ["s1.rma-Signal", "s2.sst.rma.gene.full.Signal", "s3.mas5.CHP", "s4.rma"]
    assert find_names(ARRAY_NAMES, headings, "m") == {"s1": 0, "s2": 1, "s3": 2}


def test_natural_logs_with_outliers_are_not_detected_as_log2():
    table = create_logs(gene_count=2000) * np.log(2)
    table.iloc[0, :2] = [12.9, 12.7]
    with raises_diagnostic("ambiguous_scale"):
        read_matrix(table)
