"""Tables for a paper, through ``affybench.table``."""

import csv
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import affybench
from affybench.api.result_loading import load_published_results
from affybench.metrics.registry import METRICS
from affybench.render.tables.scores import load_presets
from affybench.results.storage import save_results
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    SPECIAL_CHARACTER_NAMES,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_mixed_status_result,
    create_special_names_result,
)


@pytest.fixture
def format_table(tmp_path):
    def write(results, **options):
        save_results(results, tmp_path / "results")
        out = io.StringIO()
        affybench.table(tmp_path / "results", out=out, **options)
        return out.getvalue()

    return write


def test_bold_marks_the_best_ranked_value_and_no_other(format_table):
    text = format_table(
        create_mixed_status_result(), metrics=["detection", "signal_slope"], digits=4
    )
    assert "| good | **0.7000** | 0.7000 |" in text
    assert "| twin | 0.6990 | 0.7000 |" in text
    assert "| poor | 0.4000 | **0.9000** |" in text
    assert "| flat† | 0.9000 |" in text
    assert "| truth‡ | 0.9500 | 1.0000 |" in text
    assert "Toy square, simulated" in text
    assert "Not scored: needy and broken." in text


def test_options_select_and_rename_methods_and_metrics(format_table):
    results = create_mixed_status_result()
    results.datasets[0].published = {"poor": {"auc_fp100": 0.36}, "other": {"auc_fp100": 0.1}}
    results.datasets[0].published_sources = {"poor": "Smith (2004), Table 1"}
    text = format_table(
        results,
        methods=["poor", "good"],
        metrics="auc_fp100",
        names=["poor=MAS=5", "auc_fp100=AUC"],
        reference="poor",
        published=True,
        rows="metrics",
    )
    assert "| Metric | MAS=5 | MAS=5 (published) | good | good − MAS=5 | Ideal |" in text
    assert "| AUC | 0.500 | 0.36 | 0.500 | +0.000 [-0.01" in text
    assert "Published scores of MAS=5: Smith (2004), Table 1." in text


def test_table_returns_unrounded_cells(tmp_path):
    save_results(create_mixed_status_result(), tmp_path)
    cells = affybench.table(tmp_path, intervals=True, digits=1).set_index(["method", "metric"])
    twin = cells.loc["twin", "overall"]
    assert (twin.value, twin.best) == (pytest.approx(0.72425), True)
    assert twin.low < twin.value < twin.high


@pytest.mark.parametrize("rows", ["methods", "metrics"])
def test_csv_escapes_formulas_but_not_numbers(format_table, rows):
    text = format_table(
        create_special_names_result(), format="csv", rows=rows, reference="_a", intervals=True
    )
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert {"'=1+1", SPECIAL_CHARACTER_NAMES[0], "-0.200", "true"} <= set(cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@", "'-"))]


def test_html_and_markdown_escape_names(format_table):
    markdown_it = pytest.importorskip("markdown_it")
    rendered = (
        markdown_it.MarkdownIt().enable("table").render(format_table(create_special_names_result()))
    )
    for page in (format_table(create_special_names_result(), format="html"), rendered):
        texts = []
        parser = HTMLParser()
        parser.handle_data = texts.append
        parser.feed(page)
        assert set(SPECIAL_CHARACTER_NAMES) <= set(texts)


def test_a_large_latex_table_compiles_and_fits_the_page(format_table, compile_latex):
    names = [
        *SPECIAL_CHARACTER_NAMES,
        "[x]",
        "*y",
        "α≤β²",
        r"\input{a}~#",
        *(f"m{i}" for i in range(12)),
    ]
    results = create_benchmark_result(
        create_dataset_result(
            {name: create_assessment(i, afp=i * 9.0) for i, name in enumerate(names)}
        )
    )
    results.datasets[0].notes = [create_diagnostic("This note makes the caption long.")] * 20
    options = {"format": "latex", "intervals": True, "reference": "m1"}
    transposed = format_table(results, rows="metrics", methods=names[:8], **options)
    upright = format_table(results, standalone=True, **options)
    log, text = compile_latex(
        upright.replace(r"\end{document}", rf"\clearpage{transposed}\end{{document}}")
    )
    assert "Overfull" not in log
    assert "Float too large" not in log
    assert all(name in text for name in ("<b>a", "50%</b>", "=1+1", "$x", "[x]", "*y"))


@pytest.mark.parametrize(
    ("preset", "row_count", "expected_ids"),
    [
        ("aout-1", 11, {"auc_fp100", "affycomp_iqr"}),
        ("aout-2", 14, {"null_iqr", "auc_weighted"}),
        ("zhou-rocke-1", 6, {"dilution_slope"}),
        ("zhou-rocke-2", 8, {"gene_slope_mean", "step_auc_fp100", "affycomp_iqr"}),
    ],
)
def test_presets_have_their_papers_rows(format_table, preset, row_count, expected_ids):
    layout = load_presets()["presets"][preset]
    assert len(layout["metrics"]) == row_count
    assert expected_ids <= layout["metrics"].keys() <= METRICS.keys()
    dataset = replace(create_dataset_result({"a": create_assessment()}), kind=layout["kind"])
    dataset.entries["a"].assessment.scores |= dict.fromkeys(layout["metrics"], 0.5)
    results = create_benchmark_result(dataset)
    text = format_table(replace(results, metrics=results.metrics | METRICS), preset=preset)
    labels = [line.split(" | ")[0][2:] for line in text.splitlines() if line.startswith("| ")]
    assert [label.replace("\\", "") for label in labels[1:]] == list(layout["metrics"].values())
    assert ("not an interquartile range" in text) == ("affycomp_iqr" in expected_ids)


def test_a_display_name_without_a_value_is_rejected(format_table):
    with raises_diagnostic("invalid_display_name"):
        format_table(create_mixed_status_result(), names=["good"])


def test_format_is_inferred_from_the_output_suffix(cli, tmp_path):
    save_results(create_mixed_status_result(), tmp_path)
    with raises_diagnostic("unknown_table_suffix"):
        affybench.table(tmp_path, out=tmp_path / "t.xlsx")
    arguments = ["table", str(tmp_path), "--weight", "afp=1", "--out", str(tmp_path / "t.tex")]
    assert cli(*arguments)[0] == 0
    assert r"is 100\% False positives" in (tmp_path / "t.tex").read_text()


def test_a_caption_has_the_notes_on_the_data_and_on_its_methods(format_table):
    results = create_mixed_status_result()
    results.datasets[0].notes = [create_diagnostic("Published scores had more rows.")]
    for name in ("good", "poor"):
        results.datasets[0].get_assessments()[name].notes = [create_diagnostic(f"It is {name}.")]
    text = format_table(results, methods=["poor", "twin"], names={"poor": "P"})
    assert text.endswith("Published scores had more rows. P: It is poor.\n")


def test_caption_uses_the_nouns_of_the_track(format_table):
    slides = replace(create_dataset_result({"a": create_assessment()}), kind="two-colour")
    assert "4 slides, 300 spots" in format_table(create_benchmark_result(slides))


def create_five_datasets():
    def create_assessments():
        names = ["rma", "gcrma-eb", "my-method", "mas5"]
        return {name: create_assessment(i, detection=0.8 - i / 10) for i, name in enumerate(names)}

    names = ["sim-hgu95a", "sim-hgu133a", "sim-dilution", "sim-dense", "my_study"]
    return create_benchmark_result(
        *(create_dataset_result(create_assessments(), name) for name in names)
    )


def test_four_methods_on_five_data_sets_make_one_labelled_table(format_table, compile_latex):
    options = {"format": "latex", "one_table": True, "intervals": True, "standalone": True}
    source = format_table(create_five_datasets(), **options)
    assert source.count(r"\begin{table}") == 1
    assert r"\caption{Verdict on 5 simulated data sets.}\label{tab:verdict-simulated}" in source
    log, text = compile_latex(source)
    assert "Overfull" not in log
    assert "Use rma" in text
    source = format_table(create_five_datasets(), metrics="afp", label="tab:mine", **options)
    assert r"\caption{False positives on 5 simulated data sets.}\label{tab:mine}" in source


def test_a_continued_table_keeps_its_number(format_table, compile_latex):
    assessments = {f"m{i}": create_assessment(i) for i in range(30)}
    results = create_benchmark_result(
        create_dataset_result(assessments, "one"), create_dataset_result(assessments, "two")
    )
    source = format_table(results, format="latex", metrics="all", intervals=True, standalone=True)
    _, text = compile_latex(source)
    assert source.count(r"\label") == 2 < source.count(r"\caption")
    assert set(re.findall(r"Table (\d+):", text)) == {"1", "2"}


def test_the_verdict_comes_first_unless_metrics_are_chosen(format_table):
    assert format_table(create_five_datasets()).startswith("**Verdict on 5 simulated data sets.**")
    assert "Verdict" not in format_table(create_five_datasets(), metrics="afp")
    assert "Use my-method" in format_table(create_five_datasets(), methods=["mas5", "my-method"])


def test_a_spread_is_never_bold_and_zero_is_explained_only_where_shown(format_table):
    results = create_benchmark_result(
        create_dataset_result({"a": create_assessment(sd_median=0.0), "b": create_assessment()})
    )
    text = format_table(results, metrics="sd_median", rows="methods")
    assert "| a | 0.000 |" in text
    assert "no sign of precision" in text
    assert "no sign of precision" not in format_table(results, metrics="afp")


def test_published_scores_have_a_source_and_need_no_results():
    out = io.StringIO()
    cells = affybench.table(published_only=True, methods="flw-pm", out=out)
    assert set(zip(cells["dataset"], cells["kind"], strict=True)) == {
        ("hgu95a", "published"),
        ("hgu95a", "ideal"),
    }
    assert "| Signal slope | 0.48 | 1 |" in out.getvalue()
    assert "gla" in set(affybench.table(published=True, datasets="hgu95a")["method"])
    assert "Published scores of flw-pm: Aout (2007), Tables 1 and 2" in out.getvalue()


def test_published_scores_have_sources_and_match_the_papers(shared):
    papers = {"flw-pm": "aout-2007-full-li-wong.txt", "gla": "zhou-rocke-2005-gla.txt"}
    for dataset in load_published_results().datasets:
        assert dataset.published_sources.keys() == dataset.published.keys()
        for method in papers.keys() & dataset.published.keys():
            text = (shared / "papers" / papers[method]).read_text(errors="replace")
            assert all(f"{value:.3f}" in text for value in dataset.published[method].values())
