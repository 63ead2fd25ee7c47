"""The simulator against real arrays, and against published scores at full size."""

import numpy as np
import pytest

from affybench.data.dataset_registry import load_dataset
from affybench.data.simulator.parameters import STACKING_ENERGIES, SimulatorParameters
from affybench.metrics.scoring import score_expression
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from scripts import fit_simulator

LATIN_SQUARE = {
    "signal_slope": {"abs": 0.06},
    "sd_median": {"rel": 0.25},
    "null_iqr": {"rel": 0.25},
}
WITH_AUC = LATIN_SQUARE | {"auc_weighted": {"abs": 0.12}}
DILUTION = {"dilution_sd_median": {"rel": 0.25}, "dilution_slope": {"abs": 0.1}}


@pytest.mark.parametrize(
    ("name", "method", "tolerances"),
    [
        ("hgu95a", "rma", WITH_AUC),
        ("hgu95a", "mas5", LATIN_SQUARE),
        ("hgu133a", "rma", WITH_AUC),
        ("hgu133a", "mas5", LATIN_SQUARE),
        ("dilution", "mas5", DILUTION),
    ],
)
def test_scores_are_near_the_published_ones(name, method, tolerances):
    dataset, published = load_dataset(f"sim-{name}"), load_dataset(name).published[method]
    expression = run_recipe(load_recipe(method), dataset.open()).as_log2()
    scores = score_expression(expression, dataset.design, resamples=0, curves=False).scores
    for metric, tolerance in tolerances.items():
        assert scores[metric] == pytest.approx(published[metric], **tolerance), metric


def test_defaults_fit_the_real_arrays(shared):
    real, concentrations = fit_simulator.read_real_probes(
        shared / "data/hgu95a-spikein",
        shared / "data/layouts/HG_U95A.CDF.gz",
        shared / "data/layouts/HG-U95Av2_probe_tab.gz",
    )
    np.testing.assert_allclose(fit_simulator.fit_stacking(real), STACKING_ENERGIES, atol=0.001)
    for name, value in fit_simulator.estimate_array_effects(real).items():
        assert getattr(SimulatorParameters(), name) == pytest.approx(value, rel=0.01)
    model = fit_simulator.simulate_statistics(SimulatorParameters(), concentrations)
    for name, (values, unit) in fit_simulator.compute_statistics(real, concentrations).items():
        assert np.abs(model[name][0] - values).mean() < 3 * unit, name
