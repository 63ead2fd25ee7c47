"""Every option acts or is refused."""

import inspect
import json
from dataclasses import fields
from functools import partial

import pandas as pd
import pytest

import affybench
from affybench.cli.commands import COMMANDS
from affybench.cli.flag_syntax import get_flag_name
from affybench.options.declaration import Option, OptionGroup, get_options
from tests.raising import raises_diagnostic


@pytest.mark.parametrize("name", COMMANDS)
def test_signature_has_the_declared_defaults(name):
    verb = COMMANDS[name].verb
    defaults = {
        (field.name, field.metadata[Option].doc): field.default
        for group in OptionGroup.__subclasses__()
        for field in fields(group)
        if get_options(group)[field.name] == verb.options.get(field.name)
    }
    for (option, _), expected in defaults.items():
        actual = verb.signature.parameters[option].default
        # A signature has None for an empty collection.
        is_empty = expected in ((), frozendict()) and not actual
        assert is_empty or actual in (expected, inspect.Parameter.empty), option


@pytest.mark.parametrize("name", COMMANDS)
def test_command_has_help(cli, name):
    status, stdout, _ = cli(name, "--help")
    assert (status, COMMANDS[name].summary[:30] in stdout) == (0, True)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("list", "fetch")])
def test_single_valued_option_is_refused_twice(cli, name):
    command = COMMANDS[name]
    flag = next(
        f"--{get_flag_name(option_name, option)}"
        for option_name, option in command.options.items()
        if option.metavar in ("FILE", "DIR", "METHOD") and option_name not in command.positionals
    )
    status, _, stderr = cli(name, flag, "a", flag, "b")
    assert (status, f"{flag} is given twice" in stderr) == (2, True)


def test_error_spells_the_option_for_the_interface(cli):
    with raises_diagnostic("unused_options", options=("se",)) as excinfo:
        affybench.run(methods="rma", se="se.csv")
    assert "`se`" in str(excinfo.value)
    assert "`matrices`" in str(excinfo.value)
    stderr = cli("run", "--method", "rma", "--se", "se.csv")[2]
    assert "--se " in stderr
    assert "--matrix" in stderr


@pytest.mark.parametrize(
    "line",
    [
        "run --weight iqr=1 --weight iqr=2",
        "sweep --method rma --grid tol=0.1 --grid tol=0.2",
        "score a.csv --dataset sim-dense --scale a=log2 --scale a=ln",
    ],
)
def test_a_name_may_not_get_two_values(cli, line):
    status, _, err = cli(*line.split())
    assert (status, "is given twice" in err) == (2, True)


@pytest.mark.parametrize("track", ["imputation", "two-colour"])
def test_the_other_tracks_refuse_all_that_they_cannot_use(track):
    used = "datasets methods track quick seed jobs scheduler cache reference rank_by weights out"
    for name, parameter in inspect.signature(affybench.run).parameters.items():
        if name not in used.split():
            value = {"floor": "affycomp", "memory": "4GB"}.get(name, "x")
            with raises_diagnostic("unused_options"):
                affybench.run(track=track, **{name: True if parameter.default is False else value})


@pytest.mark.parametrize(
    "options",
    [
        {"se": "se.csv"},
        {"scale": "log2"},
        {"common_rows": True},
        {"trust_values": True},
        {"group": "tissue"},
        {"exclude": "a"},
        {"target": "core"},
        {"chip": "HG-U133A"},
        {"allow_identical": True},
        {"datasets": "sim-dense", "target": "core"},
        {"datasets": "sim-dense", "group": "tissue"},
        {"datasets": "hgu95a", "quick": True},
    ],
)
def test_a_run_refuses_what_could_do_nothing(options):
    with raises_diagnostic("unused_options"):
        affybench.run(methods="rma", **options)


def test_the_manifest_records_exclusions_layout_and_command_line(
    cli, user_dataset_options, tmp_path
):
    flags = [
        str(part) for name, value in user_dataset_options.items() for part in (f"--{name}", value)
    ]
    line = ["sweep", *flags, "--exclude", "array0", "--method", "rma", "--grid", "max_iter=1,2"]
    assert cli(*line)[0] == 0
    manifest = json.loads((tmp_path / "sweep/manifest.json").read_text())
    assert manifest["command"] == " ".join(["affybench", *line])
    (dataset,) = manifest["datasets"]
    assert (dataset["excluded"], len(dataset["arrays"])) == (["array0"], 5)
    assert "chip.cdf" in dataset["layout"]
    affybench.run("sim-dense", ["rma"], quick=True, out=tmp_path / "python")
    called = json.loads((tmp_path / "python/manifest.json").read_text())["command"]
    assert called.startswith("affybench.run(datasets='sim-dense', methods=['rma'], quick=True")


def test_a_sweep_of_a_study_goes_by_split_half(cli, user_dataset_options, tmp_path):
    status, out, _ = cli(
        *(
            "sweep",
            "--arrays",
            user_dataset_options["arrays"],
            "--layout",
            user_dataset_options["layout"],
            "--background",
            "none,rma",
        ),
        *("--normalise", "quantiles", "--correct", "none", "--summary", "median-polish"),
    )
    assert status == 0
    recipes = pd.read_csv(tmp_path / "sweep/sweep.csv", index_col=0)
    assert f"Winner: {recipes['split_half'].idxmax()}" in out
    assert "no other data set to test it" in out


def test_python_is_warned_of_arrays_that_the_design_lacks(user_dataset_options):
    sheet = pd.read_csv(user_dataset_options["design"], index_col=0)[1:]
    for verb in (partial(affybench.run, methods="rma"), affybench.export):
        with pytest.warns(affybench.ResultWarning) as records:
            verb(**user_dataset_options | {"design": sheet})
        (diagnostic,) = (record.message.diagnostic for record in records)
        assert diagnostic.code == "arrays_not_in_design"
        assert diagnostic.details["arrays"] == ("array0",)


def test_export_writes_through_no_link(user_dataset_options, tmp_path):
    (tmp_path / "pm.csv").symlink_to(tmp_path / "elsewhere")
    affybench.export(out=tmp_path, **user_dataset_options)
    assert not (tmp_path / "elsewhere").exists()
