"""The methods text has every fact that a paper needs, and no path, option or advice."""

import ast
import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.api.result_loading import load_results
from affybench.model.results import MethodInfo, MethodResult
from affybench.render.text.methods import (
    METHODS_FILE_NAMES,
    OMITTED_NOTE_CODES,
    find_unknown_citations,
    format_methods_files,
    format_methods_text,
)
from affybench.runtime.paths import get_catalogue_directory
from tests.conftest import ROOT
from tests.synthetic_results import (
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_mixed_status_result,
    create_special_names_result,
)

pytestmark = pytest.mark.filterwarnings("ignore::affybench.ResultWarning")


def format_text(*sources):
    return format_methods_text(load_results(sources))


def create_single_method_result(method):
    results = create_benchmark_result(create_dataset_result({method.name: create_assessment()}))
    return replace(results, methods={method.name: method})


def test_latex_and_every_library_reference_compile(compile_latex, tmp_path):
    results = create_special_names_result()
    entry = '@misc{mine2030, author = "Ann Lee and Bo Wu", title = {Mine}, year = 2030}'
    results.methods["=1+1"] = MethodInfo("=1+1", "function", citations=["irizarry2003", entry])
    results.methods["_a"].citations = [entry.replace("mine2030", "yours")]
    results.methods["_a"].steps = [{"stage": "method", "name": "_a"}]
    results.methods["$x^$"].citations = ["nobody2020"]
    results.metrics["afp"] = replace(results.metrics["afp"], citation="cope2004")
    assert find_unknown_citations(results) == ["nobody2020"]
    files = format_methods_files(results)
    assert tuple(files) == METHODS_FILE_NAMES
    text, latex, bibtex = files.values()
    assert "consists of" not in text
    assert "_a (Lee and Wu 2030b)" in text
    assert "=1+1 (Irizarry et al. 2003; Lee and Wu 2030a)" in text
    assert "were toy (Toy square; simulated; 4 arrays, 300 probe sets)" in text
    assert "is 75% detection (how well" in text
    assert [bibtex.count(key) for key in ("{mine2030", "{cope2004", "{ge2008")] == [1, 1, 0]
    library = (get_catalogue_directory("reports") / "references.bib").read_text(encoding="utf-8")
    (tmp_path / "all.bib").write_text(
        f"{library}\n{entry}\n@misc{{yours, title = {{Y}}}}", encoding="utf-8"
    )
    source = (
        rf"\documentclass{{article}}\begin{{document}}{latex}"
        r"\nocite{*}\bibliographystyle{plain}\bibliography{all}\end{document}"
    )
    log, _ = compile_latex(source, "pdflatex", "bibtex", "pdflatex", "pdflatex")
    assert "undefined" not in log


def test_original_measure_is_credited_to_affybench():
    text = format_text(affybench.run("sim-dense", ["plm-decompressed", "plm"], quick=True))
    assert (
        "plm-decompressed was introduced by affybench, and builds on earlier work "
        "(Bolstad et al. 2003; Bolstad 2004)."
    ) in text
    assert "plm-decompressed (Bolstad" not in text
    assert "plm (Bolstad 2004; Irizarry et al. 2003)" in text
    assert "plm-decompressed was tuned on sim-dense" in text


def test_users_recipe_is_not_credited_to_the_work_that_it_modifies():
    steps = [{"stage": "summary", "name": "plm-decompressed"}]
    method = MethodInfo("mine", "recipe", "", steps, ["bolstad2004"])
    text = format_methods_text(create_single_method_result(method))
    assert "we assessed mine. " in text
    assert "summary by plm-decompressed (introduced by affybench)" in text
    assert "mine builds on earlier work (Bolstad 2004)." in text


def test_study_has_its_facts_and_no_path_or_input_note(user_dataset_options, tmp_path):
    recipe, sheet = tmp_path / "rma.toml", tmp_path / "sheet.csv"
    recipe.write_text('steps = [{ summary = "median-polish", max_iter = 1 }]')
    table = pd.read_csv(user_dataset_options["design"])
    table.assign(operator="Jo").to_csv(sheet, index=False)
    options = user_dataset_options | {"design": sheet, "exclude": "array0"}
    methods = [recipe, "mas4", "noise", "lad-treatment"]
    affybench.run(methods=methods, floor="affycomp", out=tmp_path / "out", **options)
    text = (tmp_path / "out/methods.txt").read_text()
    assert "rma consists of summary by median-polish (max_iter = 1, tol = 0.01)." in text
    assert "As controls we used noise (independent normal noise)." in text
    assert ". lad-treatment is told which arrays are replicates" in text
    assert re.search(r"We excluded 1 array from \S+: array0\.", text)
    notes = load_results([tmp_path / "out"]).datasets[0].notes
    assert "sheet_columns_ignored" in [note.code for note in notes]
    assert not re.search(r"operator|/|--|`|affybench\.run", text)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (
            MethodInfo("m", "command", "Rscript /home/jo/m.R --fast {input} {output}"),
            "m is an external program.",
        ),
        (MethodInfo("m", "command", "RMA in R."), "m (RMA in R) is an external program."),
        (
            MethodInfo("m", "matrix", "A finished matrix, from jo.csv."),
            "m was computed outside affybench, and scored as an expression matrix.",
        ),
        (
            MethodInfo(
                "m",
                "recipe",
                "A robust RMA",
                [
                    {"stage": "normalise", "name": r"C:\jo\own.py", "table": "/home/jo/gc.csv"},
                    {
                        "stage": "summary",
                        "name": "jo/huber.py:fit",
                        "description": "Huber.",
                        "k": 1,
                    },
                ],
            ),
            "m (A robust RMA) consists of normalisation by the Python function own (table = "
            '"gc.csv") and summary by the Python function fit (Huber; k = 1).',
        ),
    ],
)
def test_users_method_is_described_without_paths(method, expected):
    text = format_methods_text(create_single_method_result(method))
    assert expected in text
    assert not re.search(r"\bjo\b", text)


@pytest.mark.parametrize(("negative_count", "extent"), [(3, "3 values"), (1200, "10.0% of values")])
def test_matrix_named_like_an_option_keeps_its_notes(negative_count, extent):
    matrix = 2 ** affybench.express("rma", "sim-dense", quick=True)
    values = matrix.to_numpy(copy=True)
    values.flat[np.argsort(values, axis=None)[:negative_count]] *= -1
    matrices = {"mine --fast": pd.DataFrame(values, matrix.index, matrix.columns)}
    text = format_text(affybench.score(matrices, "sim-dense", scale="linear", quick=True))
    assert "mine --fast was read as linear values." in text
    assert f"raised to a floor before taking logarithms, for mine --fast ({extent})." in text


def test_excluded_array_of_the_imputation_track_is_named_without_the_option(tmp_path):
    values = np.random.default_rng(0).normal(size=(120, 8))
    genes = [f"gene{index}" for index in range(len(values))]
    pd.DataFrame(values, genes, list("abcdefgh")).to_csv(tmp_path / "ratios.csv")
    options = {"track": "imputation", "exclude": "a", "scale": "log2"}
    text = format_text(affybench.run(tmp_path / "ratios.csv", "row-mean", **options))
    assert "ratios (7 arrays, 120 genes). We excluded 1 array from ratios: a." in text
    assert not re.search(r"\bexclude\b|\.csv", text)


def test_facts_on_several_data_sets_are_each_stated_once():
    first, second, study = (
        create_dataset_result({"a": create_assessment(), "b": create_assessment(1)}, name)
        for name in ("first", "second", "study")
    )
    for dataset in (first, second, study):
        dataset.notes = [create_diagnostic("It has a batch.", "Judge it elsewhere.", "Try again.")]
        dataset.identity["experiment_seed"] = "7"
    study.simulated, study.excluded, study.layout = False, ["a3"], "HG_U95A, from my.cdf"
    study.flagged = {"b1": [create_diagnostic("It is noisy.")]}
    study.published, study.published_sources = {"a": {"afp": 1.0}}, {"a": "Smith (2004)"}
    study.entries["c"] = MethodResult("failed", reason=create_diagnostic("/home/jo is full"))
    results = create_benchmark_result(first, second, study)
    results.provenance["command"] = "affybench run --exclude a3"
    text = format_methods_text(results)
    for fact in (
        "c failed on study.",
        "For first and second, probe intensities were simulated",
        "simulator, version 1, seed 7",
        "The arrays of study were read with the layout HG_U95A, from my.cdf.",
        "We excluded 1 array from study: a3.",
        "We retained 1 array of study that a quality check had flagged: b1.",
        "Published scores on study are quoted, and were not recomputed (for a, Smith (2004)).",
        "for real and simulated data separately",
        "400 resamples (seed 0), which combine a jackknife over arrays",
        "It has a batch.",
    ):
        assert text.count(fact) == 1, fact
    assert not re.search(r"Judge|Try|/home|--", text)


def test_methods_without_scores_are_named():
    text = format_methods_text(create_mixed_status_result())
    assert "needy could not be run on toy. broken failed on toy." in text


def test_report_of_several_directories_has_one_methods_text(tmp_path):
    directories = tmp_path / "a", tmp_path / "b"
    affybench.run("sim-dense", "rma", quick=True, out=directories[0])
    affybench.run(["sim-dense", "sim-hgu133a"], "plm", quick=True, out=directories[1])
    page = affybench.report(*directories, out=tmp_path / "both.html").read_text()
    (text,) = map(html.unescape, re.findall(r'(?s)<p id="methods-text".*?>(.*?)</p>', page))
    assert text == format_methods_files(load_results(directories))["methods.txt"]
    assert re.search(r"we compared rma \(.*?\) and plm \(", text)
    assert "rma was not run on sim-hgu133a." in text
    assert text.count("The data were") == text.count("90% intervals") == 1
    assert str(tmp_path) not in text


def test_every_omitted_note_code_is_declared():
    declared = {
        node.args[0].value
        for path in (ROOT / "affybench").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "DiagnosticType"
        and isinstance(node.args[0], ast.Constant)
    }
    assert not OMITTED_NOTE_CODES - declared
