"""GCRMA, VSN, FARMS and the probe-level model against R, on real HG-U95A arrays."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import attach_sequences, preprocess_probes, run_recipe
from affybench.steps.contract import ProbeSets
from affybench.steps.summary.plm import summarise_plm

DATASETS = ["hgu95a-spikein", "hgu95a-cell-lines"]


@pytest.fixture(scope="module")
def load_arrays(shared):
    @cache
    def load(dataset):
        layouts = shared / "data/layouts"
        arrays = open_arrays(
            shared / "data" / dataset,
            layouts / "HG_U95A.CDF.gz",
            layouts / "HG-U95Av2_probe_tab.gz",
        )
        return replace(attach_sequences(arrays), read=cache(arrays.read))

    return load


@pytest.fixture
def compare_with_r(load_arrays, shared):
    """Return a function that gives the distances from R's stored values, and the correlation."""

    def compare(method, dataset):
        actual = run_recipe(load_recipe(method), load_arrays(dataset))
        stored = pd.read_csv(shared / "reference" / dataset / f"{method}.csv.gz", index_col=0)
        assert stored.shape == actual.values.shape
        expected = stored.loc[list(actual.probe_sets), list(actual.columns)].to_numpy()
        return np.abs(actual.values - expected), np.corrcoef(
            actual.values.ravel(), expected.ravel()
        )[0, 1]

    return compare


# The match cannot be exact, since R fits one slope to a random sample of the probes.
@pytest.mark.parametrize(
    ("method", "dataset", "median", "percentile_99", "largest"),
    [
        ("gcrma", DATASETS[0], 0.0007, 0.02, 0.05),
        ("gcrma", DATASETS[1], 0.003, 0.035, 0.45),
        ("gcrma-pm", DATASETS[0], 0.0002, 0.022, 0.1),
        ("gcrma-pm", DATASETS[1], 0.0016, 0.035, 1.0),
        ("gcrma-eb", DATASETS[0], 0.015, 0.04, 0.27),
    ],
)
def test_gcrma_agrees_with_r(compare_with_r, method, dataset, median, percentile_99, largest):
    differences, correlation = compare_with_r(method, dataset)
    limits = [median, percentile_99, largest]
    np.testing.assert_array_less(np.quantile(differences, [0.5, 0.99, 1]), limits)
    assert correlation > 0.99997


@pytest.mark.parametrize("dataset", DATASETS)
def test_farms_agrees_with_r(compare_with_r, dataset):
    assert compare_with_r("farms", dataset)[0].max() < 1e-4


def test_vsn_agrees_with_r(compare_with_r):
    differences, correlation = compare_with_r("vsn", DATASETS[0])
    assert correlation > 0.999
    assert np.median(differences) < 0.02


@pytest.mark.parametrize("dataset", DATASETS)
def test_plm_agrees_with_r(load_arrays, r, tmp_path, dataset):
    batch = preprocess_probes(load_recipe("plm"), load_arrays(dataset))
    offsets = batch.chip.offsets[:2001]
    log_pm = np.log2(batch.pm[:, : offsets[-1]])
    log_pm.tofile(tmp_path / "pm")
    np.savetxt(tmp_path / "offsets", offsets)
    r(
        """setwd(args[1]); n <- as.integer(args[2]); offsets <- scan("offsets")
           y <- matrix(readBin("pm", "double", n * max(offsets)), ncol = n)
           writeBin(c(sapply(seq_along(offsets[-1]), function(s) {
             fit <- rcModelPLM(y[(offsets[s] + 1):offsets[s + 1], ])
             c(fit$Estimates[1:n], fit$StdErrors[1:n])
           })), "fits")""",
        tmp_path,
        len(batch.pm),
        packages=["preprocessCore"],
    )
    expected = np.fromfile(tmp_path / "fits").reshape(-1, 2, len(batch.pm))
    actual = summarise_plm(ProbeSets(log_pm, offsets))
    np.testing.assert_allclose(
        np.stack([actual.values, actual.se], axis=1), expected, rtol=0, atol=1e-9
    )
