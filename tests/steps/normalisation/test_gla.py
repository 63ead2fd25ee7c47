import numpy as np
import pytest
from scipy.optimize import minimize

from affybench.data.arrays import open_arrays
from affybench.model.design import Replicates
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.steps.contract import Study
from affybench.steps.normalisation.gla import fit_glog, fit_rank_lowess
from tests.fixtures import build_arrays, fit_and_apply, simulate_intensities
from tests.steps.assertions import raises_unsupported

TWO_GROUPS = Replicates(("a", "b"), np.repeat([0, 1], 3))


def create_study(pm, replicates=None):
    return Study(None, pm.copy(), replicates=replicates)


def simulate_additive_glogs(alpha, lam, changes=0.0, probe_count=40_000):
    """Simulate six arrays whose generalised logs are additive, with normal errors."""
    rng = np.random.default_rng(0)
    logs = rng.normal(5.5, 1.3, probe_count) + rng.normal(0, 0.1, (6, 1))
    logs[3:] += rng.normal(0, changes, probe_count)
    logs += rng.normal(0, 0.15, logs.shape)
    return alpha + (np.exp(logs) - lam * np.exp(-logs)) / 2


def test_known_parameters_are_recovered():
    fitted = fit_and_apply(fit_glog, create_study(simulate_additive_glogs(60, 2500)))
    assert fitted["alpha"] == pytest.approx(60, rel=0.02)
    assert fitted["lambda"] == pytest.approx(2500, rel=0.02)


def test_each_arrays_alpha_is_recovered():
    alphas = np.array([40.0, 45, 50, 60, 70, 90])
    fitted = fit_and_apply(
        fit_glog, create_study(simulate_additive_glogs(alphas[:, None], 2500)), alpha="per-array"
    )
    np.testing.assert_allclose(fitted["array_alpha"], alphas, rtol=0.02)
    assert fitted["lambda"] == pytest.approx(2500, rel=0.02)


def test_known_parameters_are_recovered_with_effects_by_group():
    by_group = fit_and_apply(
        fit_glog,
        create_study(simulate_additive_glogs(60, 2500, changes=0.5), TWO_GROUPS),
        effects="probe-by-group",
    )
    assert by_group["alpha"] == pytest.approx(60, rel=0.02)
    assert by_group["lambda"] == pytest.approx(2500, rel=0.02)


def test_parameters_maximise_the_published_likelihood():
    pm = simulate_intensities()[0]

    def compute_deviance(parameters):
        z, lam = pm - parameters[0], parameters[1] ** 2
        logs = np.log(z + np.sqrt(z**2 + lam))
        residuals = logs - logs.mean(axis=0) - logs.mean(axis=1, keepdims=True) + logs.mean()
        return np.log(np.mean(residuals**2)) + np.mean(np.log(z**2 + lam))

    best = minimize(compute_deviance, [50, 30], method="Nelder-Mead", options={"fatol": 1e-12}).x
    study = create_study(pm)
    fitted = fit_and_apply(fit_glog, study)
    assert fitted["alpha"] == pytest.approx(best[0], rel=1e-4)
    assert fitted["lambda"] == pytest.approx(best[1] ** 2, rel=1e-3)
    z = pm - fitted["alpha"]
    np.testing.assert_allclose(study.pm, np.log2((z + np.sqrt(z**2 + fitted["lambda"])) / 2))


def test_lambda_can_be_zero():
    rng = np.random.default_rng(1)
    pm = 30 + np.exp(rng.uniform(3, 9, 3000) + rng.normal(0, 0.2, (4, 3000)))
    study = create_study(pm)
    fitted = fit_and_apply(fit_glog, study)
    assert (fitted["alpha"], fitted["lambda"]) == pytest.approx((30, 0), rel=0.05)
    np.testing.assert_allclose(study.pm, np.log2(pm - fitted["alpha"]), atol=1e-6)


def test_purely_additive_noise_is_rejected():
    rng = np.random.default_rng(0)
    level = rng.uniform(100, 1000, 3000)
    with raises_unsupported("glog_no_maximum"):
        fit_and_apply(fit_glog, create_study(level + rng.normal(size=(4, 3000)) * 20))


def test_real_arrays_give_the_reference_parameters(shared):
    files = sorted(shared.glob("data/hgu95a-spikein/*.CEL.gz"), key=lambda file: file.name[4])
    arrays = open_arrays(files, shared / "data/layouts/HG_U95A.CDF.gz")
    pm = np.array([arrays.read(index)[arrays.chip.pm] for index in range(6)])
    groups = Replicates(("a", "b"), np.array([int(name[4] == "b") for name in arrays.names]))
    for effects, expected in ("probe", (53.8, 2865)), ("probe-by-group", (56.7, 3317)):
        fitted = fit_and_apply(fit_glog, create_study(pm, groups), effects=effects)
        assert (fitted["alpha"], fitted["lambda"]) == pytest.approx(expected, rel=0.001)


def test_normalisation_matches_r_lowess_on_ranks(r, tmp_path):
    study = create_study(np.log2(simulate_intensities()[0]))
    np.savetxt(tmp_path / "y", study.pm.T)
    code = """y <- as.matrix(read.table(args[1])); at <- rank(round(rowMeans(y), 9))
              l <- apply(y, 2, function(v) approx(lowess(at, v, f = 0.1), xout = at, ties = mean)$y)
              cat(format(y - l + rowMeans(l), digits = 15))"""
    expected = np.array(r(code, tmp_path / "y").split(), float)
    fit_and_apply(fit_rank_lowess, study)
    np.testing.assert_allclose(study.pm.ravel(), expected, atol=1e-8)


def test_recipe_reports_alpha_and_lambda_as_scalars():
    pm, _, offsets = simulate_intensities()
    extras = run_recipe(load_recipe("gla"), build_arrays(pm, None, offsets)).extras
    assert {name: extra.ndim for name, extra in extras.items()} == {"alpha": 0, "lambda": 0}
