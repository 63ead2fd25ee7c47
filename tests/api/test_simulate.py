import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.data.dataset_registry import load_dataset
from tests.raising import raises_diagnostic


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("sim-hgu95a", "text"),
        ("sim-hgu133a", "binary"),
        ("sim-dilution", "binary"),
        ("sim-dense", "text"),
    ],
)
def test_written_files_round_trip(tmp_path, name, format):
    affybench.simulate(name, tmp_path, format=format, quick=True, seed=3)
    written, simulated = (
        load_dataset(tmp_path / "dataset.toml"),
        load_dataset(name, quick=True, seed=3),
    )
    assert written.simulated
    for field in ("kind", "excluded", "fold_changes"):
        assert getattr(written.design, field) == getattr(simulated.design, field)

    def create_design_table(design):
        columns = dict(zip(design.spikes, design.concentrations.T, strict=True))
        columns |= {"group": design.groups, "amount": design.amounts or 0}
        return pd.DataFrame(columns, design.arrays).sort_index().sort_index(axis=1)

    pd.testing.assert_frame_equal(
        create_design_table(written.design), create_design_table(simulated.design)
    )
    files, memory = written.open(), simulated.open()
    assert files.chip.probe_sets == memory.chip.probe_sets
    np.testing.assert_array_equal(files.chip.pm, memory.chip.pm)
    np.testing.assert_array_equal(files.find_sequences(), memory.chip.sequences)
    for index, array in enumerate(memory.names):
        np.testing.assert_array_equal(files.read(files.names.index(array)), memory.read(index))


@pytest.mark.parametrize("format", ["text", "binary"])
def test_affy_rma_of_the_written_files_matches(tmp_path, r, format):
    affybench.simulate("sim-hgu95a", tmp_path, arrays=4, probe_sets=300, format=format)
    r(
        """setwd(args[1]); chip <- make.cdf.env("chip.CDF", verbose = FALSE)
           write.csv(exprs(rma(ReadAffy(cdfname = "chip"), verbose = FALSE)), "rma.csv")""",
        tmp_path,
        packages=["affy", "makecdfenv"],
    )
    expected = pd.read_csv(tmp_path / "rma.csv", index_col=0)
    actual = affybench.express("rma", tmp_path, layout=tmp_path / "chip.CDF")
    np.testing.assert_allclose(actual, expected.loc[actual.index], rtol=0, atol=1e-9)


def test_array_count_repeats_or_truncates_the_design(tmp_path):
    long = affybench.simulate("sim-hgu95a", tmp_path / "long", arrays=125, probe_sets=20)
    short = affybench.simulate("sim-hgu95a", tmp_path / "short", arrays=3, probe_sets=20, jobs=1)
    pd.testing.assert_frame_equal(short, long[:3])
    np.testing.assert_array_equal(long.iloc[59:118, 1:], long.iloc[:59, 1:])
    assert long["block"].nunique() == 7
    content = {file.name: file.read_bytes() for file in (tmp_path / "long").glob("*.CEL.gz")}
    assert len(set(content.values())) == 125
    last = f"{short.index[-1]}.CEL.gz"
    assert (tmp_path / "short" / last).read_bytes() == content[last]


def test_repeated_groups_keep_fold_changes_and_are_marked_simulated(tmp_path):
    sheet = affybench.simulate("sim-dense", tmp_path, arrays=24, probe_sets=400)
    layout = tmp_path / "chip.CDF"
    later = affybench.express("rma", tmp_path, layout=layout)[sheet.index[12:]]
    means = later.T.groupby(sheet["group"]).mean()
    truth = pd.read_csv(tmp_path / "fold_changes.csv", index_col=0)["treated/control"]
    assert np.log(truth).corr(means.loc["treated"] - means.loc["control"]) > 0.6
    scores = affybench.run(
        methods="rma", arrays=tmp_path, design=tmp_path / "design.csv", layout=layout
    )
    assert scores["simulated"].all()


def test_dilution_truncated_to_one_amount_is_a_replicate_design(tmp_path):
    affybench.simulate("sim-dilution", tmp_path, arrays=3, probe_sets=20)
    assert load_dataset(tmp_path / "dataset.toml").design.kind == "replicates"


def test_non_empty_directory_is_not_modified(tmp_path):
    (tmp_path / "design.csv").write_text("mine")
    with raises_diagnostic("simulation_directory_not_empty", files=("design.csv",)):
        affybench.simulate("sim-dense", tmp_path, quick=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "options", "code", "details"),
    [
        ("hgu95a", {}, "not_a_simulation", {"dataset": "hgu95a"}),
        ("sim-dense", {"arrays": 0}, "out_of_range", {"option": "arrays"}),
        ("sim-dense", {"probe_sets": 10**9}, "out_of_range", {"option": "probe_sets"}),
        ("sim-dense", {"probe_sets": 50, "quick": True}, "unused_options", {"options": ("quick",)}),
        ("sim-dense", {"format": "xda"}, "unknown_name", {"name": "xda"}),
        ("sim-dense", {"seed": -1}, "out_of_range", {"option": "seed"}),
        ("sim-hgu133a", {"probe_sets": 100}, "too_few_simulated_probe_sets", {"actual": 100}),
    ],
)
def test_invalid_options_write_nothing(tmp_path, name, options, code, details):
    with raises_diagnostic(code, **details):
        affybench.simulate(name, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_printed_command_scores_the_output_directory(cli):
    status, output, _ = cli("simulate", "sim-dense", "--probe-sets", 200, "--out", "my arrays")
    assert status == 0
    status, output, _ = cli(*shlex.split(output.splitlines()[-1])[1:], "--method", "rma")
    assert status == 0
    assert "SIMULATED" in output


@pytest.mark.parametrize(
    "interrupted_function", ["affybench.formats.writers.write_cdf", "pathlib.Path.rename"]
)
@pytest.mark.parametrize("killed", [False, True])
def test_interrupted_simulation_can_be_run_again(
    tmp_path, monkeypatch, interrupted_function, killed
):
    rename = Path.rename

    def interrupt(path, target):
        if interrupted_function.endswith("rename") and target.name != "dataset.toml":
            return rename(path, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(interrupted_function, interrupt)
        if killed:
            patch.setattr("shutil.rmtree", lambda *paths, **options: None)
        with pytest.raises(KeyboardInterrupt):
            affybench.simulate("sim-dense", tmp_path, arrays=6, probe_sets=100)
    assert not (tmp_path / "dataset.toml").exists()

    (tmp_path / "mine.txt").touch()
    with raises_diagnostic("simulation_directory_not_empty", files=("mine.txt",)):
        affybench.simulate("sim-dense", tmp_path, arrays=4, probe_sets=100)
    (tmp_path / "mine.txt").unlink()
    affybench.simulate("sim-dense", tmp_path, arrays=4, probe_sets=100)
    assert len(list(tmp_path.glob("*.CEL.gz"))) == 4
    assert not list(tmp_path.glob(".*"))
