"""``express`` and ``probe_matrix``, as a user calls them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.steps.contract import Expression
from tests.fixtures import create_small_arrays


@pytest.fixture
def layout(experiment):
    return experiment / "chip.cdf"


def test_arrays_that_the_sheet_lacks_are_named_in_a_warning(experiment, layout):
    sheet = pd.DataFrame({"array": [f"array{n}" for n in range(4)], "group": list("aabb")})
    with pytest.warns(affybench.ResultWarning, match="array4, array5"):
        values = affybench.express("rma", experiment, layout=layout, design=sheet)
    assert list(values.columns) == list(sheet["array"])


def test_dataset_name_and_its_open_arrays_give_the_same_values():
    by_name = affybench.express("rma", "sim-dense", quick=True, seed=3)
    opened = affybench.express("rma", affybench.open_arrays("sim-dense", quick=True, seed=3))
    pd.testing.assert_frame_equal(by_name, opened, check_exact=True)
    assert affybench.express("lad-treatment", "sim-dense", quick=True).shape == (1000, 2)


@pytest.mark.parametrize(
    "options",
    [
        {"group": "dose"},
        {"quick": True},
        {"seed": 1},
        {"target": "full"},
        {"scale": "ln"},
        {"memory": "lots"},
        {"fit": "a.npz", "save_fit": "b.npz"},
        {"fit": "absent.npz"},
    ],
)
def test_error_names_an_invalid_or_unused_option(experiment, layout, options):
    with pytest.raises(affybench.InputError, match=next(iter(options))):
        affybench.express("rma", experiment, layout=layout, **options)


def test_extra_that_the_measure_lacks_is_rejected_by_name(experiment, layout):
    with pytest.raises(affybench.InputError, match="calls"):
        affybench.express("rma", experiment, layout=layout, extras="calls")


def test_one_zero_is_floored_as_scoring_floors_it(diagnostics):
    arrays = create_small_arrays()

    def set_one_zero(expression: Expression):
        values = expression.values.copy()
        values[0, 0] = 0
        return replace(expression, values=values)

    recipe = affybench.recipe({"summary": "average-difference"}, {"scale": set_one_zero})
    linear = affybench.express(recipe, arrays, scale="linear").to_numpy()
    logs = affybench.express(recipe, arrays).to_numpy()
    # The zero, and the smallest positive value, which lies just below the floor.
    assert np.count_nonzero(logs != np.log2(np.maximum(linear, 1e-9))) == 2
    assert diagnostics.get_details("values_floored")["floored_count"] == 2


def test_command_line_takes_a_data_set_in_place_of_paths(cli, experiment):
    command = ("express", "rma", "--dataset", "sim-dense", "--quick", "--out", "rma.csv")
    status, stdout, stderr = cli(*command)
    assert (status, stdout) == (0, "rma.csv: 1,000 probe sets × 12 arrays, log2\n")
    assert "sim-dense are simulated" in stderr
    assert "--dataset" in cli(*command, experiment)[2]


def test_memory_limit_is_rejected_for_a_function(experiment, layout):
    with pytest.raises(affybench.InputError, match="memory"):
        affybench.express(lambda pm: pm, experiment, layout=layout, memory="1GB")


@pytest.mark.parametrize(
    ("method", "extra"), [("mas5", "calls"), ("dchip", "single_outliers"), ("plm", "se")]
)
def test_files_written_from_scratch_files_are_the_same(
    cli, experiment, layout, tmp_path, method, extra
):
    for name, limit in ("memory", ()), ("disk", ("--memory", "1MB", "--scratch", "scratch")):
        files = ("--out", f"{name}.csv", "--extra", f"{extra}={name}.tsv")
        assert cli("express", method, experiment, "--layout", layout, *files, *limit)[0] == 0
    for suffix in ("csv", "tsv"):
        assert (tmp_path / f"disk.{suffix}").read_bytes() == (
            tmp_path / f"memory.{suffix}"
        ).read_bytes()
    assert list((tmp_path / "scratch").iterdir()) == []


def test_probe_matrix_is_what_the_summary_gets(experiment, layout):
    probes = affybench.probe_matrix("rma", experiment, layout=layout)
    means = affybench.recipe({"summary": "mean"}, base="rma")
    expected = affybench.express(means, experiment, layout=layout)
    pd.testing.assert_frame_equal(np.log2(probes).groupby(level=0).mean(), expected, atol=1e-12)


def test_probe_matrix_stops_after_any_step(experiment, layout):
    arrays = affybench.open_arrays(experiment, layout=layout)
    raw = np.array([arrays.read(index) for index in range(6)]).T
    np.testing.assert_array_equal(affybench.probe_matrix([], arrays), raw[arrays.chip.pm])
    np.testing.assert_array_equal(
        affybench.probe_matrix("rma", arrays, after=0, cells="mm"), raw[arrays.chip.mm]
    )
    corrected = affybench.probe_matrix({"background": "rma"}, arrays)
    for after in ("background", "rma", 1):
        pd.testing.assert_frame_equal(affybench.probe_matrix("rma", arrays, after=after), corrected)
    assert affybench.probe_matrix("gla", arrays, after="transform").attrs["scale"] == "log2"
    with pytest.raises(affybench.InputError) as excinfo:
        affybench.probe_matrix("rma", arrays, after="summary")
    assert "quantiles" in excinfo.value.diagnostic.details["known"]
    with pytest.raises(affybench.InputError, match="PMs"):
        affybench.probe_matrix("rma", arrays, cells="mm")


def test_probe_matrix_is_unblinded_after_a_plugin_step():
    arrays = affybench.open_arrays("sim-dense", quick=True)
    doubled = affybench.probe_matrix({"background": lambda pm: 2 * pm}, arrays)
    pd.testing.assert_frame_equal(doubled, 2 * affybench.probe_matrix([], arrays))
