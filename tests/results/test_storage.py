import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pytest

import affybench
from affybench import verdict
from affybench.model.errors import InputError
from affybench.results.storage import read_results_directories, save_results
from affybench.runtime.cache import hash_values
from tests.raising import raises_diagnostic
from tests.synthetic_results import (
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_mixed_status_result,
    create_special_names_result,
)

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("exists", [True, False])
def test_no_link_in_a_directory_is_written_through(tmp_path, exists):
    directory, outside = tmp_path / "directory", tmp_path / "outside"
    texts = {"scores.csv": "a", "report.html": "b"}
    save_results(create_special_names_result(), directory, texts)
    outside.mkdir()

    def create_links():
        for name in ("report.html", "check.md", "scores.csv", ".lock"):
            if exists:
                (outside / name).write_text("precious")
            (directory / name).unlink(missing_ok=True)
            (directory / name).symlink_to(outside / name)
        return {path.name: path.read_text() for path in outside.iterdir()}

    for write in (
        lambda: affybench.check(directory, tmp_path / "baseline.toml", update=True),
        lambda: save_results(create_special_names_result(), directory, texts),
        lambda: affybench.report(directory),
    ):
        before = create_links()
        write()
        assert {path.name: path.read_text() for path in outside.iterdir()} == before
    assert "<html" in (directory / "report.html").read_text()
    assert not list(directory.glob("*edited*"))


def test_a_linked_data_directory_is_rejected(tmp_path):
    save_results(create_special_names_result(), tmp_path / "directory")
    (tmp_path / "directory/data").rename(tmp_path / "outside")
    (tmp_path / "directory/data").symlink_to(tmp_path / "outside")
    with raises_diagnostic("results_linked_data_directory"):
        save_results(
            create_benchmark_result(create_dataset_result({"a": create_assessment()})),
            tmp_path / "directory",
        )
    assert len(list((tmp_path / "outside").iterdir())) == 1


def test_runs_that_share_a_directory_never_mix(tmp_path):
    def save(seed):
        results = create_benchmark_result(
            create_dataset_result({f"m{seed}": create_assessment(seed)})
        )
        save_results(results, tmp_path, dict.fromkeys(["scores.csv", "report.html"], f"m{seed}"))

    for _ in range(4):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(save, range(6)))
        (method,) = read_results_directories(tmp_path).methods
        files = json.loads((tmp_path / "manifest.json").read_text())["files"]
        assert files["report.html"] == hash_values((tmp_path / "report.html").read_bytes())
        assert (tmp_path / "scores.csv").read_text() == method
        assert len(list((tmp_path / "data").iterdir())) == 1
        assert not list(tmp_path.glob("*edited*"))


def test_different_definitions_are_not_merged_even_after_saving_again(tmp_path):
    save_results(read_results_directories(RELEASED / "format-1/results"), tmp_path)
    for old in (RELEASED / "format-1/results", tmp_path):
        with pytest.raises(InputError) as excinfo:
            verdict(old, RELEASED / "format-2/results", weights={"signal_slope": 1})
        diagnostic = excinfo.value.diagnostic
        assert diagnostic.code == "merge_different_definitions"
        assert set(diagnostic.details["metrics"]) == {"overall", "linearity", "precision"}


def create_complete_results():
    """Return results in which some instance sets every field to a value that is not its default."""
    results = replace(create_mixed_status_result(), reference="poor", rank_by="afp")
    results.provenance |= {
        "created": "2002-02-02T00:00:00+00:00",
        "seconds": 1.5,
        "reused": {"toy": ["good"]},
        "command": "affybench run --cel caf\udce9",
    }
    results.methods["good"] = replace(
        results.methods["good"],
        steps=[{"stage": "summary", "name": "mean", "trim": math.inf}],
        citations=["cope2004"],
        built_in=True,
        tuned_on=["toy"],
    )
    results.metrics["afp"] = replace(
        results.metrics["afp"],
        weighted_kinds=("dilution",),
        lowest=-1.0,
        highest="ideal",
        interval="fit",
        needs=("replicates",),
        citation="cope2004",
        limit=0.5,
    )
    (original,) = results.datasets
    original.entries["good"].fitted = {"rank": 3, "alpha": np.float64(0.5)}
    original.get_assessments()["good"].scores |= {"afp": math.nan, "sd_median": math.inf}
    original.get_assessments()["good"].notes = [
        create_diagnostic("{arrays:list}.", "A caveat.", "Set {@seed}.", arrays=["a", "b"])
    ]
    results.datasets[0] = replace(
        original,
        published={"rma": {"afp": 15}},
        notes=[create_diagnostic("{count} {pairs}.", count=2, pairs=[("a", 0.5)])],
        curves={"design": {"a/b": np.arange(3)}},
        published_sources={"rma": "Table 1"},
        excluded=["caf\udce9"],
        layout="toy.cdf",
        flagged={"caf\udce9": [create_diagnostic("It is dim.")]},
    )
    return results


def test_every_field_of_the_model_survives_a_round_trip(tmp_path):
    results = create_complete_results()
    (toy,) = results.datasets
    groups = (results.methods, results.metrics, toy.entries, toy.get_assessments())
    for instances in ([results], [toy], *(list(group.values()) for group in groups)):
        for field in fields(instances[0]):
            values = [getattr(instance, field.name) for instance in instances]
            assert any(value and value != field.default for value in values), field.name
    save_results(results, tmp_path)
    np.testing.assert_equal(asdict(read_results_directories(tmp_path)), asdict(results))


def collect_keys(manifest):
    (dataset,) = manifest["datasets"]
    entry = dataset["entries"][0]
    objects = (manifest["methods"][0], manifest["metrics"][0], dataset, entry, entry["assessment"])
    return [set(each) for each in (manifest, *objects)]


def test_the_stored_keys_are_those_of_format_2_and_the_documented_additions(tmp_path):
    expected = collect_keys(json.loads((RELEASED / "format-2/results/manifest.json").read_text()))
    expected[0] |= {"reference", "rank_by"}
    expected[1] |= {"tuned_on"}
    save_results(create_complete_results(), tmp_path)
    assert collect_keys(json.loads((tmp_path / "manifest.json").read_text())) == expected


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('"format": 3', '"format": 4, "future": 1', "results_format_unsupported"),
        ('"rows": 300', '"rows": "300"', "results_corrupt"),
        ('"better": "higher"', '"better": "larger"', "results_corrupt"),
        ('"title"', '"tilte"', "results_corrupt"),
        ('"kind": "affybench results"', '"kind": "other"', "not_a_results_directory"),
    ],
)
def test_an_invalid_manifest_is_rejected(tmp_path, old, new, code):
    save_results(create_special_names_result(), tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with raises_diagnostic(code):
        read_results_directories(tmp_path)
