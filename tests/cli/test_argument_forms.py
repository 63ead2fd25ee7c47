"""The forms in which commands and verbs accept their arguments."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.cli.commands import COMMANDS
from affybench.cli.parser import parse_arguments
from tests.raising import raises_diagnostic


def parse_line(line):
    name, *words = line.split()
    return parse_arguments(COMMANDS[name], words)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("prepare m --missing -99 --missing --- --missing --", {"missing": ("-99", "---", "--")}),
        ("prepare m --missing=-99 --missing=-nan", {"missing": ("-99", "-nan")}),
        ("prepare m --floor -inf --min-mean -1e3", {"floor": -np.inf, "min_mean": -1000}),
        ("prepare --exclude -a m --exclude -hypoxia", {"exclude": ("-a", "-hypoxia")}),
        ("prepare --no-routine -- --floor", {"matrix": "--floor", "routine": False}),
        ("lad --compare -Dox +Dox a --design d --out o", {"compare": ("-Dox", "+Dox")}),
        ("figure --x-limits -1 -.5 a", {"x_limits": (-1, -0.5), "results": ("a",)}),
        ("express --jobs 1 rma a --out=o b -- -c", {"method": "rma", "paths": ("a", "b", "-c")}),
    ],
)
def test_values_may_start_with_a_dash_and_flags_may_be_anywhere(line, expected):
    arguments = parse_line(line)
    assert {name: arguments[name] for name in expected} == expected


@pytest.mark.parametrize("line", ["run --out --quick", "run --out --seed=1", "run --seed -x"])
def test_missing_or_invalid_value_is_rejected(cli, line):
    status, _, stderr = cli(*line.split())
    assert (status, line.split()[1] in stderr, "\0" in stderr) == (2, True, False)


@pytest.mark.parametrize("flag", ["--fit", "--save-fit", "--layout", "--sequences", "--design"])
def test_empty_path_is_rejected(cli, flag):
    status, _, stderr = cli("express", "rma", "sim-dense", "--quick", "--out", "m.csv", flag, "")
    assert (status, flag in stderr, Path("m.csv").exists()) == (2, True, False)


def test_empty_reference_is_accepted():
    assert parse_arguments(COMMANDS["verdict"], ["a", "--reference", ""])["reference"] == ""


@pytest.mark.parametrize("verb", [affybench.run, affybench.sweep])
def test_empty_glob_does_not_select_the_default_data_sets(verb, tmp_path):
    with raises_diagnostic("empty_arrays"):
        verb(arrays=tmp_path.glob("*.CEL"), quick=True)


def test_numpy_integers_act_and_are_recorded_as_integers(tmp_path):
    options = {"seed": np.int64(0), "jobs": np.int8(1), "memory": np.int64(10**10)}
    scores = affybench.run("sim-dense", "rma", quick=True, out=tmp_path, **options)
    pd.testing.assert_frame_equal(scores, affybench.run("sim-dense", "rma", quick=True))
    command = json.loads((tmp_path / "manifest.json").read_text())["command"]
    assert "seed=0, jobs=1, memory=10000000000" in command


def test_axis_limits_may_be_an_array():
    scores = affybench.run("sim-dense", "rma", quick=True)
    figure = affybench.figure(scores, figure="ma", x_limits=np.array([2, 9]))
    assert figure.axes[0].get_xlim() == (2, 9)


def test_express_accepts_a_single_array(experiment):
    layout, files = experiment / "chip.cdf", sorted(experiment.glob("*.CEL"))
    expected = affybench.express("mas5", files, layout=layout).iloc[:, :1]
    pd.testing.assert_frame_equal(affybench.express("mas5", files[0], layout=layout), expected)


def test_two_colour_validates_its_output_before_it_reads_slides(tmp_path):
    with raises_diagnostic("unsupported_suffix"):
        affybench.two_colour(tmp_path / "absent.txt", out=tmp_path / "spots.docx")


def test_gate_summary_never_replaces_the_stored_results(tmp_path):
    results = tmp_path / "results"
    affybench.run("sim-dense", "rma", quick=True, out=results)
    for file in (results / "manifest.json", results / "scores.csv", *results.glob("data/*")):
        with raises_diagnostic("output_is_input", option="summary"):
            affybench.check(results, tmp_path / "baseline.toml", update=True, summary=file)


def test_matrix_in_place_of_arrays_is_rejected():
    matrix = pd.DataFrame({"a": [1.0]})
    for call in (
        lambda: affybench.run(matrix, "rma"),
        lambda: affybench.sweep(matrix),
        lambda: affybench.express("rma", matrix),
    ):
        with raises_diagnostic("invalid_data_source", type="DataFrame"):
            call()


def test_express_never_replaces_a_table_of_its_data_set_file(tmp_path):
    affybench.simulate("sim-dense", tmp_path, probe_sets=100)
    for name in ("design.csv", "fold_changes.csv", "probes.tsv"):
        with raises_diagnostic("output_is_input", option="out"):
            affybench.express("rma", tmp_path / "dataset.toml", out=tmp_path / name)
