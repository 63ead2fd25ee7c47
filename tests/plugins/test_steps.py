"""Users' own steps. The examples are those of docs/own-steps.md."""

import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, rankdata, spearmanr

import affybench
from affybench import MethodFailed, MethodWarning
from affybench.model.expression import Expression
from affybench.pipeline.runner import run_recipe
from affybench.steps.background.rma import correct_rma_background
from affybench.steps.contract import Axis, OneArray, ProbeSets, Scale, Summary
from affybench.steps.contract import step as declare_step
from tests.plugins.examples import install_entry_points, read_code_blocks, write_example_files
from tests.raising import raises_diagnostic

BLOCKS = read_code_blocks("own-steps.md")
TUNING, FAST = [text for language, text in BLOCKS if language == "sh"]

POLISH = """
import numpy as np

def summarise(values, k):
    probes, arrays, before = 0, 0, 0
    for _ in range(10):
        by_probe = np.median(values, axis=1)
        by_array = np.median(values - by_probe[:, None], axis=0)
        values = values - by_probe[:, None] - by_array
        probes, arrays, total = probes + by_probe, arrays + by_array, np.abs(values).sum()
        if total == 0 or abs(1 - before / total) < 0.01:
            break
        before = total
    return arrays + np.median(probes)
"""


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    write_example_files(BLOCKS, tmp_path)
    yield tmp_path
    sys.modules.pop("huber", None)


@pytest.fixture
def express(user_dataset_options):
    return lambda method: affybench.express(
        method, user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )


def run_script(cli, script):
    outputs = []
    for _, *arguments in map(shlex.split, script.splitlines()):
        status, out, err = cli(*arguments)
        assert status == 0, err
        outputs.append(out)
    return outputs


def test_documented_summary_is_tuned_and_compared_with_rma(examples, cli):
    swept, _ = run_script(cli, TUNING)
    assert "Against rma on the test data" in swept
    recipes = pd.read_csv("sweep/sweep.csv", index_col=0)
    assert sorted(recipes["k"]) == [0.5, 1.345, 3]
    assert recipes["overall"].nunique() == 3
    tested, again = (
        pd.read_csv(f"{name}/scores.csv").set_index(["metric", "dataset", "method"]).value
        for name in ("sweep", "results")
    )
    assert (
        again["overall", "sim-dense", "winner"] == tested["overall", "sim-dense", recipes.index[0]]
    )


def test_with_median_polish_as_the_summary_it_is_rma(examples, express):
    (examples / "huber.py").write_text(POLISH)
    pd.testing.assert_frame_equal(express("huber.toml"), express("rma"), rtol=0, atol=1e-9)
    scores = affybench.run("sim-dense", ["huber.toml", "rma"], quick=True, reference="rma")
    assert scores.difference.abs().max() < 1e-9


def test_documented_python_and_fast_step_work(examples, cli):
    names = {}
    exec(next(text for _, text in BLOCKS if text.startswith("import affybench")), names)
    assert set(names["scores"].method) == {"huber", "rma"}
    run_script(cli, FAST)
    assert set(pd.read_csv("sweep/explained.csv")) == {"metric", "summary", "simulated"}


def test_step_by_entry_point_or_module_is_that_of_the_file(examples, monkeypatch, express):
    install_entry_points(examples, monkeypatch)
    for name in ("huber", "huber:summarise", "huber.py"):
        recipe = affybench.recipe({"summary": name}, base="rma")
        pd.testing.assert_frame_equal(express(recipe), express("huber.toml"))


def normalise_quantiles(values):
    target, ranks = np.sort(values, axis=0).mean(axis=1), rankdata(values, axis=0)
    return np.interp(ranks, np.arange(1, len(values) + 1), target)


def test_plain_functions_of_every_stage_do_what_numpy_does(user_dataset_options, express):
    recipe = affybench.recipe(
        {"background": lambda pm, level: pm + level, "level": 16},
        {"correct": lambda pm, mm: pm + mm},
        {"transform": lambda pm: np.log2(pm)},
        {"normalise": lambda values: values - values.mean(axis=0) + 8},
        {
            "summary": lambda values, **parameters: values.mean(axis=0) * parameters["gain"],
            "gain": 2,
        },
        {"scale": lambda values: values - values[:1]},
    )
    arrays = affybench.open_arrays(
        user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )
    chip, cells = arrays.chip, np.array([arrays.read(index) for index in range(6)]).T
    logs = np.log2(cells[chip.pm] + cells[chip.mm] + 32)
    logs = logs - logs.mean(axis=0) + 8
    means = 2 * np.add.reduceat(logs, chip.offsets[:-1]) / np.diff(chip.offsets)[:, None]
    np.testing.assert_allclose(express(recipe), means - means[:1], atol=1e-9)
    plugin_quantiles = affybench.recipe({"normalise": normalise_quantiles}, base="rma")
    pd.testing.assert_frame_equal(express(plugin_quantiles), express("rma"), rtol=0, atol=1e-9)


def test_block_step_equals_the_plain_one(examples, express):
    plain = affybench.recipe({"summary": lambda values: values.mean(axis=0)}, base="rma")
    fast = affybench.recipe({"summary": "mean.py:summarise"}, base="rma")
    pd.testing.assert_frame_equal(express(fast), express(plain), rtol=0, atol=1e-12)


@pytest.mark.parametrize("simulated", [False, True])
def test_earlier_steps_are_shared_with_our_recipes(examples, user_dataset_options, simulated):
    data = {"datasets": "sim-dense", "quick": True} if simulated else user_dataset_options
    calls, background = [], correct_rma_background.__code__
    sys.setprofile(
        lambda frame, event, _: event == "call" and frame.f_code is background and calls.append(1)
    )
    try:
        affybench.run(methods=["huber.toml", "rma"], jobs=1, cache=False, **data)
        both = len(calls)
        affybench.run(methods=["rma"], jobs=1, cache=False, **data)
    finally:
        sys.setprofile(None)
    assert both == len(calls) - both > 0


def test_step_is_never_stale_unless_it_asks_to_be_cached(examples, user_dataset_options):
    (examples / "huber.py").write_text(
        "import sibling\ndef summarise(values, k):\n    return sibling.GAIN * values.mean(axis=0)\n"
    )

    def compute_slope(gain, **options):
        (examples / "sibling.py").write_text(f"GAIN = {gain}")
        scores = affybench.run(methods="huber.toml", **user_dataset_options, **options)
        return scores.set_index("metric").value["signal_slope"]

    first = compute_slope(1.0)
    assert compute_slope(0.5) == pytest.approx(first / 2)
    recipe = examples / "huber.toml"
    recipe.write_text(recipe.read_text() + "cache = true\n")
    assert compute_slope(1.0) == compute_slope(0.5) == first
    assert compute_slope(0.5, cache=False) == pytest.approx(first / 2)
    recipe.write_text(recipe.read_text() + 'depends = ["sibling.py"]\n')
    assert compute_slope(1.0) == 2 * compute_slope(0.5)


@pytest.mark.parametrize("method", ["huber.toml", "huber.py"])
def test_traceback_shows_only_user_code(examples, cli, user_dataset_options, method):
    (examples / "huber.py").write_text(
        "def inner():\n    return 1 / 0\n"
        "def summarise(values, k):\n    return inner()\n"
        "def measure(pm):\n    return inner()\n"
    )
    flags = [part for name, value in user_dataset_options.items() for part in (f"--{name}", value)]
    status, _, err = cli("run", *flags, "--method", method, "--method", "rma")
    assert status == 1
    assert err.count("Traceback") == 1
    assert 'huber.py", line 2, in inner\n    return 1 / 0' in err
    assert "/affybench/" not in err.partition("Traceback")[2]
    with pytest.raises(MethodFailed, match="return 1 / 0"):
        affybench.express(
            method, user_dataset_options["arrays"], layout=user_dataset_options["layout"]
        )


@pytest.mark.parametrize(
    ("summary", "code"),
    [
        (lambda values: values.mean(axis=1), "step_wrong_shape"),
        (lambda values: values.mean(), "step_wrong_shape"),
        (lambda values: None, "step_returned_none"),
        (lambda values: values[0] * np.nan, "non_finite_result"),
        (lambda values: np.ma.masked_less(values, 8).mean(axis=0), "non_finite_result"),
        (lambda values: (2**values).mean(axis=0), "summary_not_log_scale"),
        (lambda values: sys.exit(0), "step_raised"),
    ],
)
def test_bad_result_fails_that_method(user_dataset_options, express, summary, code):
    recipe = affybench.recipe({"summary": summary})
    with raises_diagnostic(code, MethodFailed):
        express(recipe)
    with pytest.warns(MethodWarning):
        affybench.run(methods=recipe, **user_dataset_options)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ({"summary": "huber.py:summarise", "c": 1}, "unknown_name"),
        ({"summary": "huber.py:summarize"}, "step_not_loaded"),
        ({"summary": "hubert.py:summarise"}, "method_file_not_found"),
        ({"summary": lambda values, k: values}, "missing_step_parameter"),
        ({"background": "mean.py:summarise"}, "step_wrong_stage"),
        ({"summary": "huber.py:summarise", "k": np.ones(2)}, "invalid_step_parameter"),
    ],
)
def test_bad_step_is_rejected_before_any_work(examples, step, code):
    with raises_diagnostic(code):
        affybench.recipe(step, base="rma")


def test_step_carries_its_description_and_citation(examples, user_dataset_options):
    entry = "@article{huber1964, title={Robust}, author={Huber, P. J.}, year={1964}}"
    with (examples / "huber.py").open("a") as file:
        file.write(f"summarise.citation = {entry!r}\n")
    affybench.run(methods="huber.toml", out="out", **user_dataset_options)
    (method,) = json.loads((examples / "out/manifest.json").read_text())["methods"]
    assert method["steps"][2]["description"].startswith("Huber's one-step mean")
    assert "huber1964" in (examples / "out/references.bib").read_text()


def test_on_simulated_data_a_step_sees_blinded_names_and_order():
    real = affybench.open_arrays("sim-hgu95a", quick=True)
    chips, totals, firsts, finished = [], [], [], []

    def background(array: OneArray):
        chips.append(array.chip)
        totals.append(array.pm.sum())

    def summary(block: ProbeSets):
        firsts.extend(block.pm[:, block.offsets[:-1]].T)
        return Summary(block.pm[:, block.offsets[:-1]].T)

    def scale(expression: Expression):
        finished.append(expression)
        return expression

    recipe = affybench.recipe({"background": background}, {"summary": summary}, {"scale": scale})
    values = affybench.express(recipe, real, jobs=1)
    cells = np.array([real.read(index)[real.chip.pm] for index in range(len(real.names))])
    np.testing.assert_allclose(values, np.log2(cells[:, real.chip.offsets[:-1]].T))

    names = {*chips[0].probe_sets, *finished[0].probe_sets, *finished[0].columns}
    assert not names & {*real.chip.probe_sets, *real.names}
    array_order = [np.abs(cells.sum(axis=1) - total).argmin() for total in totals]
    assert abs(spearmanr(array_order, range(len(totals))).statistic) < 0.5
    set_order = [np.abs(values.sum(axis=1) - first.sum()).argmin() for first in firsts]
    spikes = [
        position
        for position, index in enumerate(set_order)
        if not values.index[index].startswith("sim")
    ]
    assert kstest(np.array(spikes) / len(set_order), "uniform").pvalue > 0.001


def test_declared_axes_decide_how_an_extra_is_unblinded():
    arrays = affybench.open_arrays("sim-dense", quick=True)
    count = len(arrays.names)
    axes = {"means": (Axis.PROBE_SET, Axis.ARRAY), "coefficients": (Axis.PROBE_SET, Axis.OTHER)}

    @declare_step("summary", takes=(Scale.LOG2,), axes=axes)
    def summarise(block: ProbeSets):
        means = np.add.reduceat(block.pm, block.offsets[:-1], axis=1).T / 100
        # As many coefficients as arrays, so that no length tells them apart.
        coefficients = np.tile(np.arange(count), (len(block), 1))
        return Summary(
            means, extras={"means": means, "coefficients": coefficients, "undeclared": means}
        )

    expression = run_recipe(affybench.recipe({"summary": summarise}), arrays)
    np.testing.assert_array_equal(expression.extras["means"], expression.values)
    np.testing.assert_array_equal(expression.extras["undeclared"], expression.values)
    assert (expression.extras["coefficients"] == np.arange(count)).all()


def test_extra_that_contradicts_its_axes_fails(express):
    @declare_step("summary", takes=(Scale.LOG2,), axes={"flags": (Axis.PROBE,)})
    def summarise(block: ProbeSets):
        return Summary(np.ones((len(block), len(block.pm))), extras={"flags": np.ones(len(block))})

    with raises_diagnostic("axes_mismatch", MethodFailed, name="flags"):
        express(affybench.recipe({"summary": summarise}))


def test_functions_with_unresolved_annotations_and_numpy_functions_are_steps(examples, express):
    (examples / "typed.py").write_text(
        "from __future__ import annotations\n"
        "def summarise(values: Unknown, normalize: bool = False, scale=1) -> Unknown:\n"
        "    return scale * values.mean(axis=0) / (2 if normalize else 1)\n"
    )
    typed = affybench.recipe({"summary": "typed.py", "normalize": True, "scale": 2})
    numpy_mean = affybench.recipe({"summary": np.mean, "axis": 0})
    pd.testing.assert_frame_equal(express(typed), express(numpy_mean))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_steps_in_two_directories_import_separate_helper_modules(
    examples, user_dataset_options, is_lazy
):
    lines = ["import helper", "def summarise(values):", "    return helper.GAIN * values.mean(0)"]
    if is_lazy:
        lines[:2] = [lines[1], "    import helper"]
    recipes = []
    for name, gain in (("old", 1), ("new", 0.5)):
        (examples / name).mkdir()
        (examples / name / "helper.py").write_text(f"GAIN = {gain}")
        (examples / name / "mine.py").write_text("\n".join(lines))
        recipes.append(affybench.recipe({"summary": f"{name}/mine.py:summarise"}, name=name))
    slopes = (
        affybench.run(methods=recipes, **user_dataset_options)
        .query("metric == 'fc_slope'")
        .value.tolist()
    )
    assert slopes[1] == pytest.approx(slopes[0] / 2)


def test_step_named_by_its_module_follows_edits(examples, express):
    def compute_values(gain):
        source = f"def summarise(values):\n    return {gain} * values.mean(axis=0)"
        (examples / "edited_step.py").write_text(source)
        return express(affybench.recipe({"summary": "edited_step:summarise"}))

    pd.testing.assert_frame_equal(compute_values(1.0) / 2, compute_values(0.5))
