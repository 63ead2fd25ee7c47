"""The results directory of a run: atomic writes, users' files, corruption and merging."""

import errno
from pathlib import Path

import numpy as np
import pytest

import affybench
from affybench.results.storage import read_results_directories, save_results
from tests.raising import raises_diagnostic


def read_files(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {file.relative_to(directory): file.read_bytes() for file in files}


def test_out_never_overwrites_or_deletes_a_users_file(user_dataset_options, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/old-0123456789ab.npz").write_text("mine")
    for method in ("rma", "mas5"):
        affybench.run(methods=method, out=tmp_path, **user_dataset_options)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list((tmp_path / "data").iterdir())) == 2
    (other := tmp_path / "other").mkdir()
    (other / "scores.csv").write_text("mine")
    with raises_diagnostic("foreign_files", names=("scores.csv",)):
        affybench.run(methods="rma", out=other, **user_dataset_options)
    assert read_files(other) == {Path("scores.csv"): b"mine"}


def test_full_disk_preserves_the_earlier_results(user_dataset_options, tmp_path, monkeypatch):
    affybench.run(methods="rma", out=tmp_path, **user_dataset_options)
    before = read_files(tmp_path)

    def raise_disk_full(path, **arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        affybench.run(methods="mas5", out=tmp_path, **user_dataset_options)
    assert read_files(tmp_path) == before


def test_results_are_complete_between_any_two_renames(user_dataset_options, tmp_path, monkeypatch):
    for method in ("rma", "mas5"):
        affybench.run(methods=method, out=tmp_path / method, **user_dataset_options)
    results, rename, loaded_methods = read_results_directories(tmp_path / "mas5"), Path.replace, []

    def load_then_rename(path, target):
        loaded_methods.extend(
            read_results_directories(tmp_path / "rma").datasets[0].get_assessments()
        )
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", load_then_rename)
    save_results(results, tmp_path / "rma", {"scores.csv": "", "report.html": ""})
    assert loaded_methods == ["rma", "rma", "mas5", "mas5"]


def test_directories_merge_only_if_their_data_are_identical(user_dataset_options, tmp_path):
    affybench.run(methods={"x": "rma", "mas5": "mas5"}, out=tmp_path / "a", **user_dataset_options)
    affybench.run(methods={"x": "mas4", "mas5": "mas5"}, out=tmp_path / "b", **user_dataset_options)
    (merged,) = read_results_directories(tmp_path / "a", tmp_path / "b").datasets
    assert list(merged.entries) == ["x", "mas5", f"x ({tmp_path / 'b'})"]
    affybench.run(methods="rma", exclude="array0", out=tmp_path / "c", **user_dataset_options)
    with raises_diagnostic("merge_different_data", keys=("arrays", "design")):
        read_results_directories(tmp_path / "a", tmp_path / "c")


def test_corrupt_or_newer_directory_is_rejected(user_dataset_options, tmp_path):
    affybench.run(methods="rma", out=tmp_path, **user_dataset_options)
    (data,) = (tmp_path / "data").iterdir()
    data.write_bytes(data.read_bytes()[:-100])
    with raises_diagnostic("results_corrupt"):
        read_results_directories(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 99'))
    with raises_diagnostic("results_format_unsupported", format=99):
        read_results_directories(tmp_path)


def test_edited_methods_text_is_preserved_by_the_next_run(user_dataset_options, tmp_path):
    affybench.run(methods="rma", out=tmp_path, **user_dataset_options)
    (tmp_path / "methods.tex").write_text("my words")
    affybench.report(tmp_path, rank_by="iqr")
    affybench.run(methods="mas5", out=tmp_path, **user_dataset_options)
    assert [file.read_text() for file in tmp_path.glob("*-edited-*")] == ["my words"]


def test_merging_requires_equal_seed_and_version_but_not_equal_weights(
    user_dataset_options, tmp_path
):
    affybench.run(methods="rma", out=tmp_path / "a", **user_dataset_options)
    affybench.run(methods="rma", weights={"iqr": 1}, out=tmp_path / "b", **user_dataset_options)
    assert list(read_results_directories(tmp_path / "a", tmp_path / "b").methods) == ["rma"]
    for change in ({"seed": 1}, {"versions": {"affybench": "0.0.1"}}):
        other = read_results_directories(tmp_path / "b")
        other.datasets[0].name = "other"
        other.provenance |= change
        save_results(other, tmp_path / "c")
        with raises_diagnostic("merge_different_release_or_seed"):
            read_results_directories(tmp_path / "a", tmp_path / "c")


def test_two_sets_of_weights_are_never_mixed(user_dataset_options, tmp_path):
    affybench.run(
        methods="rma", weights={"linearity": 1}, out=tmp_path / "a", **user_dataset_options
    )
    affybench.run("sim-dense", "rma", quick=True, out=tmp_path / "b")
    with raises_diagnostic("merge_incompatible_weights"):
        affybench.table(tmp_path / "a", tmp_path / "b")
    assert len(affybench.table(tmp_path / "a", tmp_path / "b", weights={"precision": 1}))
