import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.formats.tables import reader
from affybench.formats.tables.numeric import read_numeric_table
from affybench.model.errors import InputError
from tests.raising import raises_diagnostic

ROWS = ["1000_at", "1001_at", "AFFX-BioB-5_at"]
COLUMNS = ["1521a", "Zoë", "ctl-4"]
VALUES = [[1204.5, 1301.25, 998.125], [12.5, -3.25, 7.0], [15320.5, 0.125, 16001.5]]
CLEAN = """probe_set,1521a,Zoë,ctl-4
1000_at,1204.5,1301.25,998.125
1001_at,12.5,-3.25,7
AFFX-BioB-5_at,15320.5,0.125,16001.5
"""
HEADER, *BODY = CLEAN.splitlines()
TABS = CLEAN.replace(",", "\t")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read_table(source, headings=()):
    return reader.set_row_names(reader.read_cells(source, headings), reader.get_source_name(source))


def join_lines(*texts):
    return "\n".join(texts) + "\n"


def create_frame():
    return pd.DataFrame(VALUES, ROWS, COLUMNS)


def create_workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
    return content.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "tabs": TABS,
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded and quoted": join_lines(*('"' + r.replace(",", '", "') + '"' for r in [HEADER, *BODY])),
    "semicolons and decimal commas": GERMAN,
    "tabs and decimal commas": TABS.replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "German thousands": GERMAN.replace("15320", "15.320"),
    "French thousands": GERMAN.replace("15320", "15\u202f320"),
    "English thousands": CLEAN.replace("15320.5", '"15,320.5"'),
    "Excel's separator line": "sep=;\n" + GERMAN,
    "a commented header": "#probe_set" + CLEAN[CLEAN.index(",") :],
    "a minus sign": CLEAN.replace("-3", "−3"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": TABS.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "RMA values\n\n" + CLEAN,
    "title padded by a spreadsheet": "RMA values,,,\n,,,\n" + CLEAN,
    "title with commas": "RMA, all arrays, March\n" + CLEAN,
    "comments": "# a, b, c, d\n" + CLEAN + "# end\n",
    "footnote": CLEAN + "\nSource: our own lab\n",
    "empty rows": join_lines(HEADER, "", BODY[0], ",,,", *BODY[1:], "  "),
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after the rows only": join_lines(HEADER, *(f"{row}," for row in BODY)),
    "separator after the header only": join_lines(f"{HEADER},", *BODY),
    "no first heading": CLEAN.replace("probe_set", ""),
    "one heading short": CLEAN.replace("probe_set,", ""),
    "row numbers": create_frame().reset_index().to_csv(),
    "names last": create_frame().assign(probe=ROWS).to_csv(index=False),
    "symbols first": create_frame()
    .reset_index()
    .set_axis(["A", "A", ""])
    .rename_axis("gene")
    .to_csv(),
    "annotation": create_frame().assign(title=['5" tall, "odd"', "two\nlines", ""]).to_csv(),
    "GEO series matrix": join_lines(
        '!Series_title\t"A study, with 5" of text"',
        "",
        '!Sample_title\t"a"\t"b"\t"c"',
        "!series_matrix_table_begin",
        TABS.replace("probe_set", '"ID_REF"') + "!series_matrix_table_end",
    ),
    "Parquet": create_frame().to_parquet(),
    "Parquet without an index": create_frame().reset_index().to_parquet(index=False),
}


def read_content(tmp_path, content):
    path = tmp_path / "my täble.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_numeric_table(path)


def assert_clean(table):
    assert (list(table.index), list(table.columns)) == (ROWS, COLUMNS)
    assert table.to_numpy().tolist() == VALUES


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_clean_table(tmp_path, variant):
    assert_clean(read_content(tmp_path, VARIANTS[variant]))


def test_data_frame_names_may_be_in_the_index_or_a_column():
    assert_clean(read_numeric_table(create_frame()))
    assert_clean(read_numeric_table(create_frame().reset_index().iloc[[0, 1, 2]]))
    assert_clean(read_numeric_table(create_frame().astype(str)))


def test_workbook_must_hold_one_table(tmp_path):
    assert_clean(
        read_content(tmp_path, create_workbook(empty=pd.DataFrame(), values=create_frame()))
    )
    with raises_diagnostic("several_worksheets", names=("values", "errors")):
        read_content(tmp_path, create_workbook(values=create_frame(), errors=create_frame()))


@pytest.mark.parametrize(("cell", "row", "column"), [("Z90", 90, 26), ("XFD1048576", 2**20, 2**14)])
@pytest.mark.filterwarnings("error")
def test_stray_cell_far_from_the_table_is_rejected(tmp_path, monkeypatch, cell, row, column):
    monkeypatch.setattr(reader, "MAX_WORKSHEET_CELLS", 1000)
    workbook = openpyxl.load_workbook(io.BytesIO(create_workbook(values=create_frame())))
    workbook.active[cell] = "x"
    workbook.save(tmp_path / "m.xlsx")
    with raises_diagnostic("sparse_worksheet", row=row, column=column):
        read_table(tmp_path / "m.xlsx")


@pytest.mark.parametrize("row", ["1.204;0.25;998", "1.204;2.500;998.000", "1,204;2,500;998"])
def test_other_cells_disambiguate_the_decimal_mark(tmp_path, row):
    assert read_content(tmp_path, f"id;a;b;c\nx;{row}\n").iloc[0, 0] == 1.204


def test_tables_written_by_r_are_read(r, tmp_path):
    (tmp_path / "clean").write_text(CLEAN.replace("ë", "e"))
    r(
        """setwd(args[1]); d <- read.csv("clean", row.names = 1, check.names = FALSE)
        write.table(d, "1"); write.table(d, "2", quote = FALSE); write.table(d, "3", dec = ",")
        write.table(d, "4", sep = "\t"); write.csv(d, "5"); write.csv2(d, "6")
        write.csv(data.frame(id = rownames(d), d, row.names = NULL, check.names = FALSE), "7")
        saveRDS(as.matrix(d), "8"); save(d, file = "9")""",
        tmp_path,
    )
    for name in "123456789":
        assert_clean(read_numeric_table(tmp_path / name).rename(columns={"Zoe": "Zoë"}))


def create_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a.csv", CLEAN)
    return content.getvalue()


INVALID_TABLES = [
    ("\n\n", "empty_table", {}),
    (HEADER, "empty_table", {}),
    (CLEAN.replace(",-3.25", ""), "row_width_mismatch", {"line": 3, "expected": 4, "actual": 3}),
    (CLEAN[:-16], "row_width_mismatch", {"line": 4, "actual": 2}),
    (CLEAN.replace(",7", ',"7'), "unclosed_quote", {"line": 3}),
    (CLEAN.replace(",Zoë", ""), "header_width_mismatch", {"line": 1, "expected": 4, "actual": 3}),
    (CLEAN + CLEAN, "repeated_header", {"line": 5}),
    (CLEAN.replace("1001_at", ""), "unnamed_rows", {"rows": (3,)}),
    (CLEAN.replace("-3.25", "low"), "not_a_number", {"text": "low", "cells": "1001_at in Zoë"}),
    ("id\ta\tb\nx\t1,204\t998\n", "ambiguous_decimal_comma", {"text": "1,204"}),
    ("id;a;b\nx;1.204;998\n", "ambiguous_decimal_point", {"text": "1.204"}),
    (TABS.replace("12.5", "12,5"), "mixed_decimal_marks", {"text": "12,5"}),
    (CLEAN + "Total,1,2,3\n", "summary_row", {"row": "Total"}),
    (create_frame().to_csv(index=False), "missing_row_names", {"first_cell": "1204.5"}),
    ("array,group\na,x\nb,y\n", "no_numeric_columns", {}),
    (bytes(range(256)), "binary_table", {}),
    (create_frame().to_parquet()[:-9], "unreadable_table", {}),
    (create_archive(), "unreadable_workbook", {}),
]


@pytest.mark.parametrize(
    ("content", "code", "details"), INVALID_TABLES, ids=[case[1] for case in INVALID_TABLES]
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, code, details):
    with raises_diagnostic(code, source=str(tmp_path / "my täble.csv"), **details):
        read_content(tmp_path, content)


def test_truncated_gzip_is_rejected(tmp_path):
    with raises_diagnostic("truncated_file", file="my täble.csv"):
        read_content(tmp_path, gzip.compress(CLEAN.encode())[:-12])


def test_semicolons_imply_that_a_comma_is_decimal(tmp_path):
    assert read_content(tmp_path, "id;a;b\nx;7,204;9,998\n").to_numpy().tolist() == [[7.204, 9.998]]


@pytest.mark.parametrize("missing_text", ["", "NA", "NaN", "#N/A"])
@pytest.mark.parametrize("header", ["id,a", '"a"'])
def test_missing_value_in_the_first_row_does_not_make_it_the_header(tmp_path, missing_text, header):
    table = read_content(tmp_path, f"{header}\nx,{missing_text}\ny,2\nz,3\n")
    assert list(table.index) == ["x", "y", "z"]
    np.testing.assert_array_equal(table["a"], [np.nan, 2, 3])


def test_known_headings_locate_the_header_of_a_text_table(tmp_path):
    (tmp_path / "sheet").write_text("Study:,ours\n#array,Group\n007,x\n008,y\n")
    assert read_table(tmp_path / "sheet", {"group"}).to_dict() == {
        "Group": {"007": "x", "008": "y"}
    }


@pytest.mark.parametrize("variant", ["gzip", "Parquet"])
def test_table_over_a_size_limit_is_rejected(tmp_path, monkeypatch, variant):
    monkeypatch.setattr(reader, "MAX_TABLE_BYTES" if variant == "gzip" else "MAX_TABLE_CELLS", 10)
    with pytest.raises(InputError, match=r"\b10\b"):
        read_content(tmp_path, VARIANTS[variant])


def test_missing_file_and_directory_are_rejected(tmp_path):
    with raises_diagnostic("file_not_found", path=str(tmp_path / "absent.csv")):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=tmp_path.name):
        read_table(tmp_path)


@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;\t "\n#.-1aN\\', max_size=6))
def test_corrupted_table_is_read_or_rejected(tmp_path_factory, start, deleted_count, inserted):
    try:
        table = read_content(
            tmp_path_factory.mktemp("t"), CLEAN[:start] + inserted + CLEAN[start + deleted_count :]
        )
    except InputError:
        return
    assert table.to_numpy().dtype == np.float64


@pytest.mark.parametrize("note", ["a; b", '"a; b"', "a|b"])
def test_punctuation_in_every_row_is_not_a_separator(tmp_path, note):
    (tmp_path / "sheet.csv").write_text(f"array,group,notes\nA,x,{note}\nB,y,{note}\n")
    assert read_table(tmp_path / "sheet.csv")["group"].to_dict() == {"A": "x", "B": "y"}
