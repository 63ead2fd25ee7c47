import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import affybench


@pytest.fixture
def flags(user_dataset_options):
    return [part for name, value in user_dataset_options.items() for part in (f"--{name}", value)]


def test_the_real_arrays_give_the_reference_scores(cli, shared, tmp_path):
    data = shared / "data"
    status, out, _ = cli(
        *("run", "--arrays", data / "hgu95a-spikein"),
        *("--design", data / "hgu95a-spikein/sampleinfo.txt"),
        *("--layout", data / "layouts/HG_U95A.CDF.gz"),
        *("--method", "rma", "--method", "mas5", "--method", "mas4", "--out", "results"),
    )
    assert status == 0
    assert out.rstrip().endswith("Report: results/report.html")
    scores = pd.read_csv(tmp_path / "results/scores.csv").set_index(["method", "metric"])["value"]
    for _, method, metric, value in pd.read_csv(
        shared / "reference/hgu95a-spikein/scores.csv"
    ).itertuples():
        tolerance = 2e-4 if "auc" in metric else 1e-6 * max(1, value)
        assert abs(scores[method, metric] - value) <= tolerance, (method, metric)


def test_run_writes_results_and_lists_skipped_methods(cli, flags, tmp_path):
    status, out, _ = cli("run", *flags, "--method", "rma", "--method", "gcrma")
    assert status == 0
    assert "gcrma" in out.partition("Skipped")[2]
    assert "sequences" in out
    scores = pd.read_csv(tmp_path / "results/scores.csv")
    assert list(scores)[:6] == ["dataset", "method", "metric", "value", "low", "high"]
    manifest = json.loads((tmp_path / "results/manifest.json").read_text())
    assert manifest["format"] == 3
    assert manifest["methods"][0]["steps"][2]["max_iter"] == 10
    assert sum("array" in name for name in manifest["inputs"]) == 6


def test_simulated_run_is_marked_and_suggests_real_data(cli):
    status, out, _ = cli("run", "--quick", "--dataset", "sim-hgu95a", "--method", "rma")
    assert status == 0
    assert "SIMULATED" in out
    assert out.rstrip().endswith("affybench run --dataset hgu95a --dataset hgu133a")


def test_a_failed_method_gives_status_1_and_the_rest_finish(cli, flags, tmp_path):
    (tmp_path / "broken.py").write_text("def measure(pm):\n    return 1 / 0\n")
    status, out, _ = cli("run", *flags, "--method", "broken.py", "--method", "rma")
    assert status == 1
    assert "ZeroDivisionError" in out
    assert set(pd.read_csv(tmp_path / "results/scores.csv")["method"]) == {"rma"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--method", "rmaa"], '"rma"?'),
        (["run", "--dataset", "hgu95"], '"hgu95a"?'),
        (["run", "--method", "rma", "--reference", "mas5"], "mas5"),
        (["run", "--method", "rma", "--rank-by", "slope"], "slope"),
        (["run", "--jobs", "0"], "--jobs"),
        (["run", "--arrays", "nowhere"], "nowhere"),
        (["run", "--layout", "chip.cdf"], "--layout"),
        (["run", "--dataset", "hgu95a", "--method", "rma"], "SpikeIn_1.36.0.tar.gz"),
        (["run", "--method", "a=rma", "--method", "a=mas5"], "more than one method"),
        (["score", "nothing.csv", "--dataset", "hgu95a"], "nothing.csv"),
        (["express", "rma", "nowhere", "--out", "x.doc"], "x.doc"),
        (["express", "all", "nowhere", "--out", "x.csv"], "is several methods"),
        (["express", "truth", "nowhere", "--out", "x.csv"], "is a control"),
        (["sweep", "--summary", "polish"], "polish"),
        (["list", "step"], '"steps"?'),
    ],
)
def test_bad_input_gives_status_2_and_the_cause(cli, tmp_path, arguments, cause):
    status, _, err = cli(*arguments)
    assert status == 2
    assert cause in err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_express_writes_what_python_returns(cli, user_dataset_options, tmp_path, suffix):
    status, _, _ = cli(
        *(
            "express",
            "mas5",
            user_dataset_options["arrays"],
            "--layout",
            user_dataset_options["layout"],
        ),
        *("--out", f"m.{suffix}", "--extra", "calls=calls.csv"),
    )
    assert status == 0
    file = tmp_path / f"m.{suffix}"
    written = (
        pd.read_parquet(file)
        if suffix == "parquet"
        else pd.read_csv(file, sep=None, engine="python")
    )
    expected = affybench.express(
        "mas5", user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )
    pd.testing.assert_frame_equal(written.set_index("probe_set"), expected, rtol=1e-14)
    assert set(pd.read_csv(tmp_path / "calls.csv", index_col=0).stack()) == {"P", "M", "A"}


def test_express_writes_probe_level_tables(cli, user_dataset_options, tmp_path):
    status, _, _ = cli(
        *(
            "express",
            "dchip-pm",
            user_dataset_options["arrays"],
            "--layout",
            user_dataset_options["layout"],
            "--out",
            "m.csv",
        ),
        *("--extra", "probe_outliers=probes.csv", "--extra", "single_outliers=singles.csv"),
    )
    assert status == 0
    pm = affybench.export(**user_dataset_options)["pm"]
    # One value in six is over dChip's 14% limit, so there are no single outliers.
    for name, width, flags in (("probes", 1, {0, 1}), ("singles", 6, {0})):
        table = pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        assert (table.index.tolist(), table.shape[1]) == (pm.index.tolist(), width)
        assert set(table.stack()) == flags


def test_express_writes_through_a_link(cli, user_dataset_options, tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    cli(
        "express",
        "mas4",
        user_dataset_options["arrays"],
        "--layout",
        user_dataset_options["layout"],
        "--out",
        "link.csv",
    )
    assert (tmp_path / "link.csv").is_symlink()
    assert pd.read_csv(tmp_path / "real.csv").shape == (300, 7)


def test_simulated_files_are_marked_under_any_data_set_file(tmp_path):
    affybench.simulate("sim-dense", tmp_path, quick=True, format="binary")
    file = tmp_path / "dataset.toml"
    file.write_text(file.read_text().replace("simulated = true", ""))
    assert affybench.run(file, "rma").simulated.all()


def test_express_reports_the_floored_count(cli, user_dataset_options, tmp_path):
    command = (
        "express",
        "mas4",
        user_dataset_options["arrays"],
        "--layout",
        user_dataset_options["layout"],
    )
    _, _, stderr = cli(*command, "--out", "log.csv")
    cli(*command, "--out", "linear.csv", "--scale", "linear")
    linear, logs = (pd.read_csv(tmp_path / name, index_col=0) for name in ("linear.csv", "log.csv"))
    non_positive_count = (linear <= 0).sum(axis=None)
    changed_count = (~np.isclose(np.exp2(logs), linear)).sum()
    assert 0 < non_positive_count <= changed_count
    assert {str(non_positive_count), str(changed_count)} <= set(re.findall(r"\d+", stderr))
    assert np.isfinite(logs).all(axis=None)


def test_list_shows_measures_steps_data_sets_and_metrics(cli):
    status, out, _ = cli("list")
    assert status == 0
    for expected in ("gcrma-eb", "max_iter = 10", "sim-dense", "auc_weighted"):
        assert expected in out


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "affybench", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_large_library(arguments):
    modules = list_imported_modules(*arguments)
    assert "argparse" in modules
    assert not modules & {"numpy", "pandas", "rich"}


def test_express_never_imports_pandas(experiment, tmp_path):
    layout, out = experiment / "chip.cdf", tmp_path / "rma.csv"
    modules = list_imported_modules("express", "rma", experiment, "--layout", layout, "--out", out)
    assert "numba" in modules
    assert not modules & {"pandas", "pyarrow", "matplotlib", "sklearn"}


def test_stored_kernels_run_in_a_process_that_compiles_nothing(user_dataset_options, tmp_path):
    expected = affybench.express(
        "dchip-pm", user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )
    command = [
        sys.executable,
        "-m",
        "affybench",
        "express",
        "dchip-pm",
        user_dataset_options["arrays"],
    ]
    subprocess.run(
        [*command, "--layout", user_dataset_options["layout"], "--out", tmp_path / "m.csv"],
        check=True,
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "m.csv", index_col=0), expected)


def test_express_works_with_a_cache_that_cannot_be_written(
    cli, user_dataset_options, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AFFYBENCH_CACHE", str(tmp_path / "file/cache"))
    shutil.copytree(user_dataset_options["arrays"], tmp_path / "données à moi")
    assert (
        cli(
            "express",
            "mas4",
            "données à moi",
            "--layout",
            user_dataset_options["layout"],
            "--out",
            "m.csv",
        )[0]
        == 0
    )
    assert pd.read_csv(tmp_path / "m.csv").shape == (300, 7)


def test_report_writes_one_methods_text_for_several_directories(cli, tmp_path):
    for method in ("rma", "mas5"):
        cli("run", "--quick", "--dataset", "sim-dense", "--method", method, "--out", method)
    command = ("report", "rma", "mas5", "--out", "all.html", "--methods-text", "paper")
    assert cli(*command)[0] == 0
    text = (tmp_path / "paper/methods.txt").read_text(encoding="utf-8")
    assert all(name in text for name in ("rma", "mas5"))
    assert (tmp_path / "paper/references.bib").read_text(encoding="utf-8").startswith("@")
    # The text may have been edited, so it is never replaced.
    assert cli(*command)[0] == 2
