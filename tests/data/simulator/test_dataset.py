import pickle
from dataclasses import fields

import numpy as np
import pytest

from affybench.data.dataset_registry import identify_datasets, list_default_datasets, load_dataset
from affybench.data.simulator.chip import ChipPlan
from affybench.data.simulator.dataset import TwoGroups
from affybench.data.simulator.parameters import SimulatorParameters
from affybench.data.simulator.schema import ChipTable, ParametersTable, TwoGroupsTable
from affybench.model.errors import InputError
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("sim-hgu95a", (12626, 16, 640, 59)),
        ("sim-hgu133a", (22300, 11, 712, 42)),
        ("sim-dilution", (12626, 16, 640, 60)),
        ("sim-dense", (12626, 16, 640, 12)),
    ],
)
def test_default_datasets_are_full_size(name, shape):
    dataset = pickle.loads(pickle.dumps(load_dataset(name)))
    arrays, design = dataset.open(), dataset.design
    chip = arrays.chip
    assert (len(chip.probe_sets), chip.offsets[1], chip.rows, len(arrays.names)) == shape
    assert {*design.spikes, *design.excluded, *design.fold_changes} <= set(chip.probe_sets)
    assert dataset.simulated
    assert name in list_default_datasets()
    assert identify_datasets(arrays.names) == [name]


def test_identity_depends_on_size_and_seed():
    options = [{}, {"quick": True}, {"seed": 1}, {}]
    identities = [str(load_dataset("sim-hgu95a", **each).identity) for each in options]
    assert len(set(identities)) == 3


def test_dense_fold_changes_are_independent_of_chip_size():
    truth = load_dataset("sim-dense").design.fold_changes
    assert load_dataset("sim-dense", quick=True).design.fold_changes.items() <= truth.items()
    logs = np.log([ratio for ratio in truth.values() if ratio != 1])
    assert len(logs) / len(truth) == pytest.approx(0.15, abs=0.01)
    assert np.mean(logs > 0) == pytest.approx(0.5, abs=0.04)
    assert np.exp([abs(logs).min(), abs(logs).max()]) == pytest.approx([1.2, 4], rel=0.01)


def test_dense_arrays_match_the_true_fold_changes():
    dataset = load_dataset("sim-dense", quick=True)
    rma = run_recipe(load_recipe("rma"), dataset.open())
    control, treated = (rma.values[:, side].mean(axis=1) for side in dataset.design.comparisons[0])
    truth = np.log2([dataset.design.fold_changes[name] for name in rma.probe_sets])
    assert np.corrcoef(truth, treated - control)[0, 1] > 0.6


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sim-dense", "9305bc84ebdd77d2"),
        ("sim-dilution", "5ec2c9f928e23dfa"),
        ("sim-hgu133a", "9d2eff6724e20b24"),
        ("sim-hgu95a", "493c69aa88e6bdab"),
    ],
)
def test_parameters_hash_equals_that_of_release_0_2_0(name, expected):
    assert load_dataset(name, quick=True).identity["parameters"] == expected


@pytest.mark.parametrize(
    ("table", "settings"),
    [(ChipTable, ChipPlan), (ParametersTable, SimulatorParameters), (TwoGroupsTable, TwoGroups)],
)
def test_schema_covers_every_field(table, settings):
    assert set(table.__struct_fields__) == {field.name for field in fields(settings)}


TWO_GROUPS = "[simulator.two_groups]\n"


@pytest.mark.parametrize(
    ("text", "code", "details"),
    [
        ("[simulator]", "ambiguous_dataset_design", {}),
        ("[simulator.chips]", "misspelt_key", {"suggestion": "chip"}),
        ("[simulator]\ntwo_groups = 6", "invalid_value", {"expected": "a table"}),
        (
            TWO_GROUPS + "[simulator.parameters]\noptic = 1",
            "misspelt_key",
            {"suggestion": "optical"},
        ),
        (
            TWO_GROUPS + "changed_share = 15",
            "invalid_value",
            {
                "key": "simulator.two_groups.changed_share",
                "value": "15",
                "expected": "a number from 0 to 1",
            },
        ),
        (TWO_GROUPS + "changed_share = nan", "invalid_value", {"value": "nan"}),
        (TWO_GROUPS + "changed_share = 0", "simulated_changes_uniform", {"changed_count": 0}),
        (TWO_GROUPS + "[simulator.chip]\npairs = 11.5", "invalid_value", {"value": "11.5"}),
        (
            'design_of = "hgu133a"\n[simulator.chip]\nprobe_sets = 100',
            "too_few_simulated_probe_sets",
            {"required": 187, "actual": 100},
        ),
    ],
)
def test_invalid_simulator_table_is_reported(tmp_path, text, code, details):
    (tmp_path / "mine.toml").write_text(f"format = 1\n{text}\n")
    with pytest.raises(InputError) as excinfo:
        load_dataset(tmp_path / "mine.toml").open()
    assert excinfo.value.diagnostic.code == code
    assert details.items() <= excinfo.value.diagnostic.details.items()


def test_fingerprint_equals_that_of_release_0_2_0():
    """It hashes the field names of ``Design``, and seeds the blinded order of the arrays."""
    arrays = load_dataset("sim-hgu95a", quick=True).open()
    assert arrays.fingerprint(0).startswith("058a986afb6e")
