"""The content of the report, read from its markup. test_browser.py tests its interaction."""

import re
from dataclasses import replace

import numpy as np

import affybench
from affybench.cli.flag_syntax import FlagSyntax
from affybench.model.interface import use_option_syntax
from affybench.model.results import MethodResult
from affybench.render.pages.glossary import Glossary
from affybench.render.pages.report import render_report
from affybench.results.storage import save_results
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_mixed_status_result,
)


def extract_text(page):
    """Return the visible text of ``page``, without the methods text."""
    body = re.sub(r"(?s)<p id=.methods-text.*?</p>|<(script|style)>.*?</\1>", "", page)
    return " ".join(re.sub(r"<[^>]*>", "", body).split())


def test_degenerate_results_still_make_a_report():
    flat = create_assessment(common_sd=0, sd_median=0.0)
    flat.curves["ma"] = {key: np.empty(0) for key in flat.curves["ma"]}
    flat.curves["sd_mean"] = {"x": np.full(3, np.nan), "y": np.zeros(3)}
    failed = create_dataset_result(
        {"a": MethodResult("failed", reason=create_diagnostic("<script>"))}, "other"
    )
    page = render_report(create_benchmark_result(create_dataset_result({"a": flat}), failed))
    assert "These data give no intervals" in page
    assert "Failed: a: &lt;script&gt;." in page
    assert "nan" not in "".join(re.findall(r' d="([^"]*)"', page))


def test_bold_marks_one_best_value_and_never_a_spread():
    page = render_report(create_mixed_status_result())
    table = page[page.index('class="full ranking"') :].partition("</table>")[0]
    # The overall score and detection of "good", the slope of "poor", and the AUC of "pooled".
    assert re.findall(r'class="best">([\d.]+)', table) == ["0.725", "0.700", "0.900", "0.700"]


def test_single_method_has_no_rank_or_note_on_bold():
    text = extract_text(
        render_report(create_benchmark_result(create_dataset_result({"a": create_assessment()})))
    )
    assert "Rank " not in text
    assert "bold" not in text.lower()


def test_a_caveat_is_shown_once():
    results = create_mixed_status_result()
    caveat = "Replicates that touch it earn nothing in the overall score."
    for name, percent in (("good", 10), ("twin", 20)):
        results.datasets[0].get_assessments()[name].notes.append(
            create_diagnostic("{percent}% lie on a floor.", caveat, percent=percent)
        )
    text = extract_text(render_report(results))
    assert f"good: 10% lie on a floor. twin: 20% lie on a floor. {caveat}" in text
    assert text.count(caveat) == 1


def test_flagged_and_excluded_arrays_are_named():
    results = create_mixed_status_result()
    results.datasets[0] = replace(
        results.datasets[0], flagged={"a 1": ["It is noisy."]}, excluded=["b9"], layout="my.cdf"
    )
    results.provenance["command"] = "affybench run --exclude b9"
    with use_option_syntax(FlagSyntax({})):
        assert "--exclude &#39;a 1&#39;" in extract_text(render_report(results))
    text = extract_text(render_report(results))
    assert "a 1: It is noisy. To run without: exclude=[&#39;a 1&#39;]" in text
    assert "Layout: my.cdf. Excluded: b9." in text
    assert "affybench run --exclude b9" in text
    # A published benchmark refuses the option.
    results.datasets[0].published = {"good": {"signal_slope": 0.6}}
    assert "exclude=" not in extract_text(render_report(results))


def test_term_is_linked_at_its_first_use_in_each_section():
    glossary = Glossary({"a<b": "method-0"})
    assert (
        glossary.link_terms("Nulls & nulls")
        == '<a class="term" href="#term-14">Nulls</a> &amp; nulls'
    )
    assert glossary.link_terms("a null in a spike-in") == "a null in a spike-in"
    glossary.start_section()
    assert glossary.link_terms_and_methods("a<b has nulls").count("<a ") == 2
    assert [term.name for term in glossary.get_used_terms().values()] == ["Null"]


def test_a_mistyped_figure_id_is_an_error():
    results = create_mixed_status_result()
    curves = results.datasets[0].get_assessments()["good"].curves
    curves["roc_al"] = curves.pop("roc_all")
    with raises_diagnostic("misspelt_name", name="roc_al"):
        render_report(results)


def test_symlink_is_replaced_in_a_directory_and_followed_as_out(tmp_path):
    directory, user_file = tmp_path / "results", tmp_path / "user.html"
    save_results(create_mixed_status_result(), directory)
    user_file.write_text("mine")
    (directory / "report.html").symlink_to(user_file)
    assert not affybench.report(directory).is_symlink()
    assert user_file.read_text() == "mine"

    (tmp_path / "named.html").symlink_to(user_file)
    affybench.report(directory, out=tmp_path / "named.html")
    assert user_file.read_text().lstrip().startswith("<!doctype html>")


def test_ranking_options_default_to_those_of_the_results():
    results = create_mixed_status_result()
    page = render_report(replace(results, rank_by="signal_slope", reference="twin"))
    assert "poor ranks first by Signal slope" in page
    assert "Minus twin" in page
