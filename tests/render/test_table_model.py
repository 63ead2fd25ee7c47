"""The table model in each format, and the validation of a selection."""

import csv
import io

import jinja2
import pytest

import affybench
from affybench.api.score_frame import create_score_frame
from affybench.model.errors import InputError
from affybench.render.pages.glossary import Glossary
from affybench.render.tables.formats import (
    fit_to_width,
    format_row_cells,
    format_tables,
    format_text_table,
)
from affybench.render.tables.model import Cell, Column, Row, Table
from affybench.runtime.paths import get_catalogue_directory
from tests.raising import raises_diagnostic
from tests.synthetic_results import create_mixed_status_result

TABLE = Table(
    "Method",
    {
        "rank": Column("Rank", precedes_label=True, sort_order="ascending"),
        "slope": Column("Signal slope", sort_order="ascending"),
        "sd": Column("SD", is_optional=True),
    },
    [
        Row(
            "=a<b>",
            {
                "rank": Cell("1", 1),
                "slope": Cell("0.9", 0.9, (0.8, 1.0), ("0.8", "1.0"), is_best=True, sort_key=0.1),
                "sd": Cell("0.25", 0.25),
            },
            "ranked",
        ),
        Row("c", {"rank": Cell(), "slope": Cell("0.5", 0.5), "sd": Cell()}, "control"),
    ],
    name="toy",
)


def test_text_aligns_columns_and_titles_groups():
    assert format_text_table(TABLE, with_group_titles=True) == [
        "Rank  Method    Signal slope    SD",
        "----  ------  --------------  ----",
        "   1  =a<b>   0.9 [0.8, 1.0]  0.25",
        "Controls:",
        "      c                  0.5",
    ]


@pytest.mark.parametrize(
    ("width", "expected"),
    [(34, [["rank", "slope", "sd"]]), (33, [["rank", "slope"]]), (27, [["rank"], ["slope"]])],
)
def test_narrow_text_omits_optional_columns_and_splits_the_others(width, expected):
    assert [list(part.columns) for part in fit_to_width(TABLE, width)] == expected


def test_markdown_escapes_labels_and_marks_missing_values():
    lines = format_tables([TABLE], "markdown", "methods").splitlines()
    assert lines[-2:] == [r"| =a\<b\> | 1 | **0.9** [0.8, 1.0] | 0.25 |", "| c‡ | – | 0.5 | – |"]


def test_transposed_csv_has_a_column_for_each_method_and_bound():
    records = list(csv.DictReader(io.StringIO(format_tables([TABLE], "csv", "metrics"))))
    assert list(records[1].values()) == ["toy", "false", "Signal slope", "0.9", "0.5", "0.8", "1.0"]
    assert "c (control)" in records[1]
    assert not any(field.startswith("=") for field in records[1])


def test_a_page_escapes_labels_and_sorts_by_the_sort_key():
    loader = jinja2.FileSystemLoader(get_catalogue_directory("reports"))
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page-table.html.j2")
    html = template.make_module(
        {"glossary": Glossary(), "format_row_cells": format_row_cells}
    ).render_table(TABLE)
    assert "=a&lt;b&gt;" in html
    assert '<td data-value="0.1" class="best">0.9<small>[0.8, 1.0]</small></td>' in html
    assert html.count("<tbody>") == 2
    assert format_row_cells(TABLE, Row("", {"sd": Cell("<i>")})).endswith("<td>&lt;i&gt;</td>")


def test_frames_contain_unrounded_scores():
    results = create_mixed_status_result()
    scores = create_score_frame(results)
    cells = affybench.table(scores, methods="good", metrics="overall", digits=0, ideal=False)
    expected = results.datasets[0].get_assessments()["good"].scores["overall"]
    assert cells["value"].tolist() == [expected]
    verdict = affybench.verdict(scores).set_index("method")
    assert verdict.loc["good", "score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"methods": ["god"]}, "misspelt_name"),
        ({"methods": ["needy"]}, "no_scores_selected"),
        ({"preset": "zhou-rocke-1"}, "preset_kind_mismatch"),
        ({"preset": "aout-1", "metrics": ["afp"]}, "preset_with_metrics"),
        ({"names": {"good": "twin"}}, "duplicate_table_label"),
        ({"digits": -1}, "out_of_range"),
        ({"format": "tex"}, "misspelt_name"),
        ({"format": "csv", "standalone": True}, "unused_options"),
    ],
)
def test_invalid_options_are_rejected(options, code):
    with raises_diagnostic(code):
        affybench.table(create_score_frame(create_mixed_status_result()), **options)


def test_a_latex_label_with_a_brace_is_rejected():
    with pytest.raises(InputError, match="a}b"):
        affybench.table(
            create_score_frame(create_mixed_status_result()), format="latex", label="a}b"
        )


def test_a_method_published_for_other_data_sets_is_rejected(diagnostics):
    scores = create_score_frame(create_mixed_status_result())
    with raises_diagnostic("published_elsewhere") as excinfo:
        affybench.table(scores, methods="rma", published=True)
    assert "hgu95a" in excinfo.value.diagnostic.details["datasets"]
    assert diagnostics.codes == ["no_published_scores"]
