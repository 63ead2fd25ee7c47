"""The gate, on whole runs."""

import gzip

import affybench
from affybench.runtime.cache import get_entry_directory


def test_the_gate_identifies_arrays_by_their_intensities(user_dataset_options, tmp_path):
    (compressed := tmp_path / user_dataset_options["arrays"].name).mkdir()
    for file in user_dataset_options["arrays"].glob("*.CEL"):
        (compressed / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    affybench.run(methods="rma", out=tmp_path / "plain", **user_dataset_options)
    affybench.run(
        methods="rma", out=tmp_path / "compressed", **user_dataset_options | {"arrays": compressed}
    )
    affybench.check(tmp_path / "plain", tmp_path / "baseline.toml", update=True)
    assert affybench.check(tmp_path / "compressed", tmp_path / "baseline.toml", exact=True).empty


def test_the_gate_passes_a_rerun_exactly_and_fails_a_mean(cli, tmp_path, empty_cache):
    run = ("run", "--quick", "--dataset", "sim-hgu95a")
    check = ("check", "results", "--baseline", "baseline.toml")
    cli(*run, "--method", "rma", "--jobs", 1)
    assert cli(*check, "--update", "--metric", "*")[0] == 0
    for kind in ("outputs", "scores"):
        get_entry_directory(kind).rename(tmp_path / kind)
    cli(*run, "--method", "rma", "--jobs", 3)
    assert not (tmp_path / "results/check.md").exists()
    assert cli(*check, "--exact")[0] == 0
    steps = '[{ background = "rma" }, { normalise = "quantiles" }, { summary = "mean" }]'
    (tmp_path / "mean.toml").write_text(f"steps = {steps}")
    cli(*run, "--method", "rma=mean.toml")
    assert cli(*check)[0] == 1
    cli(*run, "--method", "rma", "--seed", 1)
    assert cli(*check)[0] == 2
