"""The command line among users' own files, locales and disks."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def express(user_dataset_options):
    return (
        "express",
        "mas5",
        user_dataset_options["arrays"],
        "--layout",
        user_dataset_options["layout"],
    )


@pytest.mark.parametrize(
    ("option", "name"), [("--design", "sheet.csv"), ("--sequences", "probes.tsv")]
)
@pytest.mark.parametrize("outputs", ["--out {}", "--out m.csv --extra calls={}"])
def test_express_never_overwrites_an_input(cli, express, experiment, option, name, outputs):
    shutil.copy(experiment / name, name)
    status, _, err = cli(*express, option, name, *outputs.format(f"./{name}").split())
    assert (status, name in err) == (2, True)
    assert Path(name).read_bytes() == (experiment / name).read_bytes()


def test_file_in_place_of_a_directory_is_refused(cli, express, tmp_path):
    (tmp_path / "file").touch()
    for command in (
        [*express, "--out", "file/m.csv"],
        ["export", "--arrays", *express[2:], "--out", "file"],
    ):
        status, _, stderr = cli(*command)
        assert (status, str(tmp_path / "file") in stderr) == (2, True)


def test_group_without_a_design_is_refused(cli, express):
    status, _, stderr = cli(*express, "--group", "tissue", "--out", "m.csv")
    assert (status, "--group" in stderr, "--design" in stderr) == (2, True, True)


def test_a_full_disk_is_explained(cli, express, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "Error writing bytes to file")

    monkeypatch.setattr("affybench.api.expression_job.stage_matrix", raise_disk_full)
    status, _, err = cli(*express, "--out", "m.csv")
    assert (status, "No space left" in err, "AFFYBENCH_CACHE" in err) == (2, True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf_8(cli, user_dataset_options, tmp_path):
    name = os.fsdecode("café".encode("latin-1"))
    shutil.copytree(user_dataset_options["arrays"], name)
    shutil.copy(f"{name}/array0.CEL", f"{name}/{name}.CEL")
    layout = ("--layout", user_dataset_options["layout"], "--allow-identical")
    assert cli("express", "rma", name, *layout, "--out", f"{name}.csv")[0] == 0
    status, _, _ = cli(
        *(
            "run",
            "--arrays",
            name,
            *layout,
            "--design",
            user_dataset_options["design"],
            "--method",
            "rma",
        ),
        *("--matrix", f"{name}.csv", "--scale", "log2"),
    )
    assert status == 0
    assert set(pd.read_csv(tmp_path / "results/scores.csv").method) == {"rma", "caf\ufffd"}


def test_output_survives_a_locale_that_lacks_its_characters():
    command = [sys.executable, "-c", "from affybench.cli.app import main; main()", "list"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "−" in output.decode()


def test_replicates_cannot_be_exported_without_a_design(cli, express):
    _, _, err = cli("export", "--arrays", *express[2:], "--with-replicates", "--out", "tables")
    assert "--design" in err


def test_a_notice_is_given_once(cli, user_dataset_options, tmp_path):
    rows = (user_dataset_options["arrays"] / "probes.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "fewer.tsv").write_text("".join(rows[:-1]))
    flags = [part for name, value in user_dataset_options.items() for part in (f"--{name}", value)]
    _, _, err = cli("run", *flags, "--sequences", "fewer.tsv", "--method", "rma")
    assert err.count("fewer.tsv") == 1


def test_table_never_overwrites_the_results(cli, tmp_path):
    cli("run", "--quick", "--dataset", "sim-dense", "--method", "rma")
    manifest = (tmp_path / "results/manifest.json").read_bytes()
    assert cli("table", "results", "--format", "csv", "--out", "results/manifest.json")[0] == 2
    assert (tmp_path / "results/manifest.json").read_bytes() == manifest
