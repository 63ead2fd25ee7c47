import pickle

import numpy as np
import pandas as pd
import pytest

from affybench.data.dataset_registry import (
    identify_datasets,
    list_dataset_names,
    list_default_datasets,
    load_dataset,
)
from affybench.data.design_sheets import read_design
from affybench.formats.writers import write_cdf, write_cel
from affybench.metrics.registry import get_metric
from affybench.model.diagnostics import format_diagnostic
from affybench.model.errors import InputError
from tests.data.simulator.test_held_out import MEASURE_BY_ENTRY
from tests.fixtures import create_small_arrays


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        # Arrays, groups, spikes, pairs, two-fold pairs, core arrays, comparisons and excluded.
        ("hgu95a", (59, 14, 16, 486, 28, 28, 10, 0)),
        ("hgu133a", (42, 14, 42, 273, 21, 42, 7, 145)),
        ("dilution", (60, 12, 11, 0, 0, 0, 0, 0)),
        ("hgu95a-subset", (6, 2, 16, 9, 9, 6, 1, 0)),
        ("hgu133a-subset", (6, 2, 42, 9, 9, 6, 1, 145)),
        ("dilution-subset", (4, 2, 11, 0, 0, 0, 0, 0)),
    ],
)
def test_designs_have_affycomps_counts(name, counts):
    design = load_dataset(name).design
    parts = (
        design.arrays,
        set(design.groups),
        design.spikes,
        design.pairs,
        design.twofold_pairs,
        design.core,
        design.comparisons,
    )
    assert tuple(map(len, (*parts, design.excluded))) == counts


def test_hgu95a_pair_exceptions():
    design = load_dataset("hgu95a").design
    pairs, twofold = (
        {design.arrays[i][:5] + design.arrays[j][4] for i, j in listed}
        for listed in (design.pairs, design.twofold_pairs)
    )
    assert twofold - pairs == {"2353os"}
    assert {"1521pt", "2353ab", "2353mq"} <= twofold
    assert "2353pt" not in twofold
    assert np.isin(design.pairs, design.core).all(axis=1).sum() == 182
    assert [tuple(map(len, sides)) for sides in design.comparisons[:2]] == [(3, 3), (2, 3)]


@pytest.mark.parametrize("name", ["hgu95a", "hgu133a"])
def test_squares_equal_affycomps(shared, name):
    design = load_dataset(name).design
    table = pd.read_csv(shared / f"data/designs/{name}.csv", index_col=0, dtype={"block": str})
    assert (design.arrays, design.blocks) == (tuple(table.index), tuple(table["block"]))
    np.testing.assert_array_equal(design.concentrations, table[list(design.spikes)])
    as_a_sheet, _ = read_design(shared / f"data/designs/{name}.csv", design.spikes)
    assert len(as_a_sheet.pairs) == {"hgu95a": 515, "hgu133a": 273}[name]


def test_exclusions_dilution_and_published_scores_equal_affycomps(shared):
    listed = (shared / "data/designs/hgu133a-cross-hybridising.txt").read_text().split()
    assert set(load_dataset("hgu133a").design.excluded) == set(listed)

    actual = load_dataset("dilution").design
    reference, _ = read_design(shared / "data/designs/dilution.csv", actual.spikes)
    assert actual.arrays == reference.arrays
    assert str(actual.groups).lower() == str(reference.groups).lower()
    assert dict(zip(actual.spikes, actual.concentrations[0], strict=True)) == dict(
        zip(reference.spikes, reference.concentrations[0], strict=True)
    )

    expected = pd.read_csv(shared / "reference/published.csv", index_col=[0, 1, 2])["value"]
    actual = {
        (name, MEASURE_BY_ENTRY.get(method, method), metric): value
        for name in ("hgu95a", "hgu133a", "dilution")
        for method, scores in load_dataset(name).published.items()
        for metric, value in scores.items()
    }
    assert expected.to_dict().items() <= actual.items()


@pytest.mark.parametrize("name", list_dataset_names())
def test_every_data_set_pickles_and_publishes_known_metrics(name):
    dataset = pickle.loads(pickle.dumps(load_dataset(name, quick=True)))
    assert dataset.name == name
    for scores in dataset.published.values():
        assert all(dataset.design.kind in get_metric(metric).kinds for metric in scores)


def test_defaults_need_no_download():
    assert [load_dataset(name, quick=True).simulated for name in list_default_datasets()] == [
        True
    ] * 4


def test_matrix_is_identified_by_its_arrays():
    arrays = load_dataset("hgu95a").design.arrays
    assert identify_datasets([f"X{name}.CEL" for name in arrays[::-1]]) == ["hgu95a"]
    # It still holds all six arrays of the subset.
    assert identify_datasets(arrays[:-1]) == ["hgu95a"]
    assert identify_datasets(load_dataset("hgu95a-subset").design.arrays) == ["hgu95a-subset"]
    assert identify_datasets([arrays[0], "mine"]) == []


def get_load_error(name, **options):
    with pytest.raises(InputError) as excinfo:
        load_dataset(name, **options)
    return excinfo.value.diagnostic


def test_invalid_name_is_reported():
    assert load_dataset("HGU95A").name == "hgu95a"
    assert get_load_error("hg-u133a").details["suggestion"] == "hgu133a"
    assert get_load_error("packages").code == "unknown_name"
    assert get_load_error("absent.toml").code == "dataset_file_not_found"
    assert get_load_error("GDS858").code == "not_a_series_accession"
    assert get_load_error("sim-dense", layout="chip.cdf").code == "option_unused_by_simulator"


SHEET = 'format = 1\nsheet = "sheet.csv"\n'
VALID_FILE = SHEET + 'ignore = ["scanner"]\n'


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "sheet.csv").write_text("array,1_at,scanner\na,1,1\nb,2,2\n")
    return tmp_path


def test_source_paths_are_relative_to_the_file(directory):
    arrays = create_small_arrays(array_count=2, set_count=20)
    write_cdf(directory / "chip.cdf", arrays.chip)
    for subdirectory, indices in (("cels", (0, 1)), ("swapped", (1, 0))):
        for name, index in zip("ab", indices, strict=True):
            write_cel(
                directory / subdirectory / f"{name}.CEL",
                arrays.chip,
                arrays.read(index),
                format="xda",
            )
    file = directory / "mine.toml"
    file.write_text(
        VALID_FILE + 'excluded = ["2_at"]\n[source]\narrays = "cels"\nlayout = "chip.cdf"'
    )

    dataset = load_dataset(file)
    assert (dataset.name, dataset.design.spikes) == ("mine", ("1_at",))
    assert dataset.design.excluded == ("2_at",)
    original, swapped = dataset.open(), load_dataset(file, arrays=directory / "swapped").open()
    assert original.names == ("a", "b")
    np.testing.assert_array_equal(original.read(0), swapped.read(1))


@pytest.mark.parametrize(
    ("content", "code", "details"),
    [
        ("array,group\na,b", "invalid_dataset_toml", {}),
        ('sheet = "sheet.csv"', "missing_dataset_format", {}),
        ("format = 2\nfuture = true", "newer_dataset_format", {"version": 2}),
        ("format = true", "invalid_value", {"key": "format"}),
        ("format = 1", "ambiguous_dataset_design", {}),
        (VALID_FILE + "exclude = []", "misspelt_key", {"key": "exclude", "suggestion": "excluded"}),
        (VALID_FILE + '[source]\nurl = "x"', "unknown_key", {"key": "source.url"}),
        (VALID_FILE + 'excluded = "2_at"', "invalid_value", {"key": "excluded", "value": "'2_at'"}),
        (VALID_FILE + "group = [1]", "invalid_value", {"key": "group", "value": "[1]"}),
        (VALID_FILE + "[published.rma]\nauc = true", "invalid_value", {"key": "published.rma.auc"}),
        (VALID_FILE + 'excluded = ["1_at"]', "excluded_spikes", {"names": ("1_at",)}),
        (VALID_FILE + "[controls]\nx = 1", "unexpected_controls", {}),
        (
            VALID_FILE + '[selection]\ncomparisons = [["a", "b"]]',
            "missing_prerequisite_key",
            {"key": "selection", "prerequisite": "latin_square"},
        ),
        (
            VALID_FILE + "[latin_square]\nlevels = [1]",
            "missing_keys",
            {"keys": ("latin_square.spikes", "latin_square.experiments")},
        ),
        (VALID_FILE + "[simulator]", "keys_unused_by_simulator", {"keys": ("sheet", "ignore")}),
        ('format = 1\ndesign_of = "mine.toml"', "referenced_dataset_without_sheet", {}),
        ('format = 1\nsubset = {of = "hgu95a", experiments = ["a", "z"]}', "invalid_subset", {}),
        (
            'format = 1\nsubset = {of = "hgu95a", experiments = []}',
            "invalid_value",
            {
                "key": "subset.experiments",
                "expected": "a non-empty list, each item a string in quotes",
            },
        ),
    ],
)
def test_invalid_file_is_reported(directory, content, code, details):
    file = directory / "mine.toml"
    file.write_text(content)
    error = get_load_error(file)
    assert error.code == code
    assert (details | {"file": str(file)}).items() <= error.details.items()
    assert str(file) in format_diagnostic(error)


def test_numeric_column_must_be_a_spike_or_ignored(directory):
    (directory / "mine.toml").write_text(SHEET)
    assert "scanner" in format_diagnostic(get_load_error(directory / "mine.toml"))


def test_sheet_without_replicates_warns(tmp_path, diagnostics):
    (tmp_path / "sheet.csv").write_text("array,group\na,x\nb,y\n")
    (tmp_path / "mine.toml").write_text(SHEET)
    load_dataset(tmp_path / "mine.toml")
    assert diagnostics.get_details("no_replicates")["groups"] == ("x", "y")
