import numpy as np
import pytest

from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.steps.contract import Study
from affybench.steps.normalisation.vsn import fit_vsn
from tests.fixtures import build_arrays, fit_and_apply, simulate_intensities
from tests.steps.assertions import raises_unsupported

OFFSETS = np.array([60.0, 100, 40, 150])
GAINS = np.array([1.0, 2, 0.5, 1.3])
ADDITIVE_SD, LOG_SD = 10, 0.1


def simulate_arrays(cell_count=8000):
    """Return true amounts, and four arrays of them with additive and multiplicative noise."""
    rng = np.random.default_rng(0)
    amounts = np.sort(np.exp(rng.normal(4.5, 2, cell_count)))
    shape = (len(GAINS), cell_count)
    observed = amounts * np.exp(rng.normal(0, LOG_SD, shape)) + rng.normal(0, ADDITIVE_SD, shape)
    return amounts, OFFSETS[:, None] + GAINS[:, None] * observed


def test_fit_recovers_the_calibration_and_stabilises_the_variance():
    amounts, y = simulate_arrays()
    fit = fit_and_apply(fit_vsn, Study(None, y), keep=1.0)
    np.testing.assert_allclose(fit["vsn_offset"] / GAINS, OFFSETS / GAINS, atol=10)
    np.testing.assert_allclose(fit["vsn_scale"] * GAINS, LOG_SD / ADDITIVE_SD, rtol=0.15)
    sds = np.sqrt(y.var(axis=0, ddof=1).reshape(8, -1).mean(axis=1))
    np.testing.assert_allclose(sds, LOG_SD / np.log(2), rtol=0.1)
    level = np.log2(amounts[-200:]) + np.log2(GAINS).mean()
    assert np.abs((y[:, -200:] - level).mean(axis=1)).max() < 0.05


@pytest.mark.parametrize("common", ["fixed", "fitted"])
def test_calibration_is_robust_to_differential_expression(common):
    _, y = simulate_arrays()
    changed = (np.arange(y.shape[1]) % 15 == 0) & (np.arange(y.shape[1]) > 4000)
    y[0, changed] *= 8
    fit_and_apply(fit_vsn, Study(None, y), common=common)
    differences = (y - y.mean(axis=0))[:, ~changed]
    for part in np.array_split(differences, 4, axis=1):
        assert np.abs(part.mean(axis=1)).max() < 0.03


def test_only_the_declared_cells_are_fitted():
    _, y = simulate_arrays()
    pm_only, with_mm = Study(None, y.copy()), Study(None, y.copy(), y[::-1].copy())
    for study in (pm_only, with_mm):
        fit_and_apply(fit_vsn, study, cells="pm")
    np.testing.assert_array_equal(pm_only.pm, with_mm.pm)
    assert with_mm.mm.max() < 25


def test_pm_only_layout_is_supported():
    pm, mm, offsets = simulate_intensities()
    values = [
        run_recipe(load_recipe("vsn"), build_arrays(pm, item, offsets)).values
        for item in (mm, None)
    ]
    assert np.corrcoef(*np.reshape(values, (2, -1)))[0, 1] > 0.99


def test_identical_or_constant_arrays_are_rejected():
    _, y = simulate_arrays()
    with raises_unsupported("identical_arrays"):
        fit_and_apply(fit_vsn, Study(None, y[[0, 0]]))
    y[1] = 100
    with raises_unsupported("too_few_unclipped_cells", count=0):
        fit_and_apply(fit_vsn, Study(None, y))


@pytest.mark.parametrize("common", ["fixed", "fitted"])
def test_fit_is_insensitive_to_rounding(common):
    pm = simulate_intensities(array_count=30)[0] * np.geomspace(0.25, 4, 30)[:, None] + 40
    perturbed = pm * (1 + 1e-15)
    for y in (pm, perturbed):
        fit_and_apply(fit_vsn, Study(None, y), common=common)
    np.testing.assert_allclose(pm, perturbed, rtol=0, atol=1e-7)
