from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.data.dataset_registry import load_dataset
from affybench.data.designs import spike_in_design
from affybench.data.simulator.chip import ChipPlan
from affybench.data.simulator.experiment import simulate_arrays
from affybench.data.simulator.parameters import SIMULATOR_VERSION, SimulatorParameters
from affybench.data.simulator.schema import ParametersTable

SPIKES = [f"spike{number}" for number in range(20)]
LEVELS = [0, 1, 16, 32, 4096, 8192]
SERIES = spike_in_design("abcdef", SPIKES, np.outer(LEVELS, np.ones(20)))
PLAN = ChipPlan(probe_sets=200)

# When this fails, the model has changed: increment SIMULATOR_VERSION and add a row.
# Never edit a row.
FINGERPRINTS = {1: [-2838.57, -2201.95, -2816.75, -3214.62]}


def read_matrix(arrays):
    return np.array([arrays.read(index) for index in range(len(arrays.names))])


def get_probe_indices(chip, names):
    starts = chip.offsets[[chip.probe_sets.index(name) for name in names]]
    return (starts[:, None] + np.arange(chip.offsets[1])).ravel()


def compute_projection(name):
    """Return a random projection: it detects model changes, but not a few rounding differences."""
    arrays = load_dataset(name, quick=True, seed=1).open()
    chip = arrays.chip
    cells = np.log(arrays.read(1)) + np.log(arrays.read(len(arrays.names) - 1))
    parts = np.concatenate([cells[chip.pm], cells[chip.mm], cells, chip.sequences.ravel() / 100])
    return parts @ np.sin(np.arange(len(parts)) ** 2 % 10_007)


def test_output_matches_the_version():
    actual = [
        compute_projection(f"sim-{name}") for name in ("hgu95a", "hgu133a", "dilution", "dense")
    ]
    assert actual == pytest.approx(FINGERPRINTS[SIMULATOR_VERSION], abs=0.1)


@given(st.integers(20, 300), st.integers(4, 20), st.integers(0, 2**32 - 1), st.integers(0, 2**64))
def test_any_chip_has_a_valid_layout_and_intensities(probe_set_count, pairs, chip_seed, seed):
    arrays = simulate_arrays(SERIES, ChipPlan(probe_set_count, pairs, chip_seed), seed=seed)
    chip, values = arrays.chip, arrays.read(5)
    assert len(set(chip.probe_sets)) == probe_set_count
    assert (
        len({*chip.pm, *chip.mm})
        == 2 * probe_set_count * pairs
        == chip.cells - len(chip.other_cells())
    )
    assert (chip.mm == chip.pm + chip.cols).all()
    assert len(chip.other_cells()) > 4 * chip.cols
    assert set(chip.sequences.tobytes()) == set(b"ACGT")
    assert values.shape == (chip.cells,)
    assert 1 <= values.min() <= values.max() <= SimulatorParameters().ceiling
    assert (values == values.astype(np.float32)).all()
    assert (values == values.round(1)).all()


def test_array_is_independent_of_read_order_and_thread():
    expected = read_matrix(simulate_arrays(SERIES, PLAN))
    order = [5, 0, 3, 3, 1, 4, 2] * 4
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(simulate_arrays(SERIES, PLAN).read, order))
    np.testing.assert_array_equal(actual, expected[order])


def test_chip_and_the_experiment_are_seeded_separately():
    first = simulate_arrays(SERIES, PLAN)
    repeat = simulate_arrays(SERIES, PLAN, seed=1)
    other = simulate_arrays(SERIES, replace(PLAN, seed=1))
    np.testing.assert_array_equal(first.chip.sequences, repeat.chip.sequences)
    logs = np.corrcoef([np.log(it.read(0)[it.chip.pm]) for it in (first, repeat, other)])
    assert 0.95 < logs[0, 1] < 0.999
    assert abs(logs[0, 2]) < 0.15


def test_fingerprint_depends_on_every_input():
    variants = [
        simulate_arrays(SERIES, PLAN),
        simulate_arrays(SERIES, PLAN, seed=1),
        simulate_arrays(SERIES, replace(PLAN, seed=1)),
        simulate_arrays(SERIES, PLAN, parameters=SimulatorParameters(optical=50)),
        simulate_arrays(replace(SERIES, concentrations=2 * SERIES.concentrations), PLAN),
    ]
    assert len({it.fingerprint(index) for it in variants for index in (0, 1)}) == 10


def test_binding_rises_to_saturation_and_is_weaker_for_mms():
    no_array_effects = SimulatorParameters(gain_sd=0, optical_sd=0, gradient_sd=0, blemishes=0)
    arrays = simulate_arrays(SERIES, PLAN, parameters=no_array_effects)
    probes, logs = get_probe_indices(arrays.chip, SPIKES), np.log2(read_matrix(arrays))
    pm, mm = (logs[:, cells[probes]].mean(axis=1) for cells in (arrays.chip.pm, arrays.chip.mm))
    assert pm[0] == pytest.approx(mm[0], abs=0.1)
    assert 0.5 < pm[3] - pm[2] < 1
    assert 0 < pm[5] - pm[4] < 0.25
    assert mm[0] + 0.5 < mm[3] < pm[3] - 0.5


def test_scanner_saturates():
    values = simulate_arrays(SERIES, PLAN, parameters=SimulatorParameters(ceiling=5000)).read(5)
    assert values.max() == 5000
    assert (values == 5000).sum() > 100


def test_intensities_are_bounded_by_the_optical_background():
    # On the six real arrays, the darkest probe has from 0.81 to 0.86 of the 1% quantile.
    values = load_dataset("sim-hgu95a", quick=True).open().read(0)
    assert values.min() > 0.7 * np.quantile(values, 0.01)


def test_arrays_of_one_wafer_are_more_correlated():
    design = replace(SERIES, blocks=tuple("111222"), concentrations=np.zeros((6, 20)))
    arrays = simulate_arrays(design, PLAN)
    logs = np.log(read_matrix(arrays))
    ratios = logs[:, arrays.chip.pm] - logs[:, arrays.chip.mm]
    within = np.std([ratios[0] - ratios[1], ratios[3] - ratios[4]])
    assert np.std([ratios[0] - ratios[3], ratios[1] - ratios[4]]) > 1.05 * within


def test_only_excluded_probe_sets_correlate_with_a_spike():
    excluded = tuple(f"relative{number}" for number in range(10))
    arrays = simulate_arrays(replace(SERIES, excluded=excluded), PLAN)
    chip = arrays.chip
    rise = np.log2(arrays.read(4) / arrays.read(0))[chip.pm].reshape(-1, 16).mean(axis=1)
    rise = dict(zip(chip.probe_sets, rise - np.median(rise), strict=True))
    assert min(rise[name] for name in excluded) > 0.5
    assert np.quantile([rise[name] for name in rise if name.startswith("sim")], 0.9) < 0.25


@pytest.mark.parametrize("bound", ["ge", "le"])
def test_parameter_bounds_produce_valid_intensities(bound):
    fields = msgspec.inspect.type_info(ParametersTable).fields
    extreme = SimulatorParameters(
        **{field.name: getattr(field.type.types[0], bound) for field in fields}
    )
    values = read_matrix(
        simulate_arrays(SERIES, PLAN, parameters=replace(extreme, absent_fraction=0))
    )
    assert 0 < values.min() <= values.max() <= 1e6
