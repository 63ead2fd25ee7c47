"""Figures for a paper, through ``affybench.figure``."""

import re
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from PIL import Image

import affybench
from affybench.model.errors import InputError
from affybench.results.storage import save_results
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    SPECIAL_CHARACTER_NAMES,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_mixed_status_result,
    create_special_names_result,
)


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    real = create_dataset_result(
        {"good": create_assessment(7, auc_fp100=0.3), "poor": create_assessment(8)}, "real", False
    )
    del real.get_assessments()["good"].curves["ma"], real.get_assessments()["poor"].curves["ma"]
    path = tmp_path_factory.mktemp("results")
    save_results(
        create_benchmark_result(create_mixed_status_result().datasets[0], real, controls=["truth"]),
        path,
    )
    return path


def get_lines(axes):
    return {line.get_label(): line for line in axes.lines if line.get_label()}


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("figure", ["roc_all", "ma", "accuracy_precision"])
def test_exported_figures_name_every_method_as_written(tmp_path, figure):
    save_results(create_special_names_result(), tmp_path)
    affybench.figure(tmp_path, figure=figure, out=tmp_path / "f.svg", names={"_a": "_b"})
    root = ElementTree.parse(tmp_path / "f.svg").getroot()
    texts = {each.text for each in root.iterfind(".//{*}text")}
    assert {*SPECIAL_CHARACTER_NAMES[:3], "_b", "simulated data"} <= texts
    assert float(root.get("width").removesuffix("pt")) == pytest.approx(85 / 25.4 * 72)


def test_each_data_set_gets_a_panel_with_its_own_curves(results_directory):
    figure = affybench.figure(
        results_directory,
        figure="roc_all",
        dataset=["real", "toy"],
        methods=["good"],
        y_limits=(0.2, 0.6),
    )
    assert isinstance(figure, Figure)
    titles = [" ".join(part.get_suptitle().split()) for part in figure.subfigs]
    assert titles == [
        "(a) ROC: all pairs of arrays, real",
        "(b) ROC: all pairs of arrays, toy (simulated)",
    ]
    heights = [get_lines(axes)["good"].get_ydata()[-1] for axes in figure.axes]
    assert heights == pytest.approx([0.3, 0.5], abs=1e-4)
    assert [axes.get_ylim() for axes in figure.axes] == [(0.2, 0.6)] * 2
    assert len({get_lines(axes)["good"].get_color() for axes in figure.axes}) == 1


def test_a_point_beyond_chosen_limits_is_not_moved_to_the_edge(results_directory):
    options = {"dataset": "toy", "methods": ["good", "poor"], "x_limits": (0, 0.4)}
    (axes,) = affybench.figure(results_directory, figure="accuracy_precision", **options).axes
    assert [list(get_lines(axes)[name].get_xdata()) for name in ("good", "poor")] == [[0.2], []]
    assert [text.get_text() for text in axes.texts] == ["good"]


def test_legend_contains_every_symbol(results_directory):
    ids = ["roc_all", "ma", "accuracy_precision"]
    figure = affybench.figure(
        results_directory, figure=ids, dataset="toy", methods=["poor", "good"]
    )
    assert get_legend_labels(figure) == [
        *("poor", "good", "unchanged (b)", "changed (b)", "absent on one side (b)"),
        *("two-fold (b)", "90% interval (c)", "ideal (c)"),
    ]


def test_a_method_missing_from_one_panel_emits_a_diagnostic(results_directory, diagnostics):
    affybench.figure(results_directory, figure="roc_all", methods=["good", "twin"])
    assert [(each.code, each.details) for each in diagnostics] == [
        ("figure_lacks_methods", {"figure": "roc_all", "dataset": "real", "methods": ("twin",)})
    ]


def test_a_figure_taller_than_a_page_emits_a_diagnostic(results_directory, diagnostics):
    ids = ["roc_all", "accuracy_precision"]
    figure = affybench.figure(results_directory, figure=ids, width=178, columns=1)
    (diagnostic,) = diagnostics
    assert diagnostic.code == "figure_too_tall"
    assert diagnostic.details["height_mm"] == pytest.approx(25.4 * figure.get_figheight())


def test_figure_command_writes_each_format(cli, results_directory, tmp_path):
    def run_figure(*arguments):
        return cli("figure", results_directory, *arguments)

    assert re.search(r"toy:\n +roc_all", run_figure()[1])
    options = ["--figure", "roc_all", "--dataset", "toy", "--dataset", "real", "--width", "127"]
    assert run_figure(*options, "--out", tmp_path / "f.png", "--dpi", 100)[0] == 0
    assert Image.open(tmp_path / "f.png").width == 500
    assert run_figure(*options, "--x-limits", -5, 20, "--out", tmp_path / "f.svg")[0] == 0
    assert {"(a)", "(b)"} <= set(re.findall(r"\(.\)", (tmp_path / "f.svg").read_text()))
    assert run_figure(*options, "--out", tmp_path / "f.pdf")[0] == 0
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "code", "details"),
    [
        ({"figure": "roc_al"}, "misspelt_name", {"name": "roc_al"}),
        ({"figure": "fdr"}, "figure_without_data", {"figure": "fdr"}),
        ({"figure": None}, "figure_not_selected", {}),
        (
            {"figure": "ma", "dataset": ["toy", "real"]},
            "selection_without_data",
            {"names": ("real",)},
        ),
        ({"methods": ["good", "pooled"]}, "selection_without_data", {"names": ("pooled",)}),
        ({"out": "f.jpg"}, "unsupported_suffix", {}),
        ({"width": "wide"}, "invalid_width", {"width": "wide"}),
        ({"out": None, "dpi": 300}, "unused_options", {"options": ("dpi",)}),
    ],
)
def test_invalid_options_are_rejected(results_directory, tmp_path, options, code, details):
    valid_options = {"figure": "roc_all", "dataset": "toy", "out": tmp_path / "f.pdf"}
    with raises_diagnostic(code, **details):
        affybench.figure(results_directory, **valid_options | options)


def test_reversed_limits_are_rejected(results_directory):
    with pytest.raises(InputError, match=r"x_limits.*\(5, 1\)"):
        affybench.figure(results_directory, figure="roc_all", dataset="toy", x_limits=(5, 1))
