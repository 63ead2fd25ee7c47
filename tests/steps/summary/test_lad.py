import numpy as np
import pytest
from scipy.optimize import linprog

from affybench.data.arrays import open_arrays
from affybench.model.design import Replicates
from affybench.numerics.lad_inference import (
    TwoTreatmentFit,
    estimate_hall_sheather_sparsity,
    estimate_kernel_sparsity,
)
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import preprocess_probes
from affybench.steps.contract import ProbeSets
from affybench.steps.summary.lad import summarise_lad_treatment
from tests.numerics.test_two_way_lad import build_linear_programme, fit_table

THREE_AND_THREE = ((0, 1, 2), (3, 4, 5))

# Each line of the file is the groups, and then a table with the arrays running fastest.
RQ = """options(warn = -1)
for (line in strsplit(readLines(args[1]), ";")) {
  group <- scan(text = line[1], quiet = TRUE); y <- scan(text = line[2], quiet = TRUE)
  probe <- rep(seq_len(length(y) / length(group)), each = length(group))
  fit <- rq(y ~ factor(rep(group, max(probe))) + factor(probe))
  cat(format(%s, digits = 17), "\\n")
}"""


@pytest.fixture
def run_rq(r, tmp_path):
    def run(tables, expression):
        lines = [";".join(" ".join(map(str, part)) for part in (g, y.T.flat)) for y, g in tables]
        (tmp_path / "tables").write_text("\n".join(lines) + "\n")
        printed = r(RQ % expression, tmp_path / "tables", packages=["quantreg"])
        return [np.array(line.split(), float) for line in printed.splitlines()]

    return run


@pytest.fixture(scope="module")
def table_4_2(shared):
    return np.loadtxt(shared / "reference/ge-2008-table-4.2.csv", delimiter=",", skiprows=1).T[1:]


def test_log_ratio_matches_the_thesis_table(table_4_2):
    fit = TwoTreatmentFit.from_comparison(table_4_2, np.array([0, 11]), THREE_AND_THREE)
    assert fit.log_ratio == pytest.approx(0.9052, abs=1e-9)
    assert np.abs(fit.compute_residuals()).sum() == pytest.approx(4.4729, abs=1e-9)


def test_minimum_matches_rq_on_real_probe_sets_and_tables_with_ties(shared, run_rq):
    arrays = open_arrays(shared / "data/hgu95a-spikein", shared / "data/layouts/HG_U95A.CDF.gz")
    log_pm, offsets = np.log2(preprocess_probes(load_recipe("lad"), arrays).pm), arrays.chip.offsets
    sizes = np.diff(offsets)
    set_indices = [*range(0, len(sizes), 400), sizes.argmax()]
    real = [log_pm[:, offsets[s] : offsets[s + 1]] for s in set_indices]
    tied = list(np.random.default_rng(0).integers(4, size=(20, 6, 9)) / 10)
    tables = [(y, np.arange(6) % groups) for y in real + tied for groups in (2, 6)]
    actual = [fit_table(*table)[1] for table in tables]
    by_rq = np.concatenate(run_rq(tables, "sum(abs(resid(fit)))"))
    np.testing.assert_allclose(actual, by_rq, rtol=0, atol=1e-9)
    by_lp = [linprog(**build_linear_programme(*table)).fun for table in tables]
    np.testing.assert_allclose(actual, by_lp, rtol=0, atol=1e-9)


def test_standard_error_from_rq_residuals_matches_rq(table_4_2, run_rq):
    rng = np.random.default_rng(0)
    tables = [(table_4_2, np.repeat([0, 1], 3))]
    tables += [(rng.normal(size=(7, 16)), np.repeat([0, 1], [3, 4])) for _ in range(20)]
    r_results = run_rq(tables, 'c(summary(fit, se = "iid")$coef[2, 2], resid(fit))')
    ratios = []
    for (y, group_of), (se, *residuals) in zip(tables, r_results, strict=True):
        comparison = tuple(tuple(np.flatnonzero(group_of == side)) for side in (0, 1))
        fit = TwoTreatmentFit.from_comparison(y, np.array([0, y.shape[1]]), comparison)
        sparsity = estimate_hall_sheather_sparsity(np.array([residuals]), y.shape[1] + 1)
        ratios.append(fit.compute_standard_error(sparsity)[0] / se)
    assert r_results[0][0] == pytest.approx(0.0201, abs=5e-5)
    assert ratios[0] == pytest.approx(1, abs=1e-9)
    # If the median regression has several optimal slopes, we take the largest.
    assert min(ratios) > 1 - 1e-9
    assert np.mean(np.abs(np.array(ratios) - 1) < 1e-9) >= 0.75


def test_kernel_estimate_uses_the_default_bandwidth_of_r(r):
    residuals = np.random.default_rng(0).standard_t(3, 66)
    code = "x <- as.numeric(args); cat(format(1 / mean(dnorm(x, sd = bw.nrd0(x))), digits = 15))"
    assert estimate_kernel_sparsity(residuals[None]) == pytest.approx(
        float(r(code, *residuals)), rel=1e-10
    )


@pytest.mark.parametrize("sizes", [(3, 3), (2, 5), (8, 8)])
def test_standard_error_matches_the_spread_of_log_ratios(sizes):
    log_pm = np.random.default_rng(0).normal(size=(sum(sizes), 16 * 2000))
    comparison = tuple(range(sizes[0])), tuple(range(sizes[0], sum(sizes)))
    fit = TwoTreatmentFit.from_comparison(log_pm, np.arange(2001) * 16, comparison)
    se = fit.compute_standard_error(fit.estimate_sparsity("hall-sheather"))
    assert se.mean() == pytest.approx(fit.log_ratio.std(), rel=0.1)


@pytest.mark.parametrize("density", ["hall-sheather", "kernel"])
def test_standardised_log_ratio_ignores_order_even_with_ties(density):
    rng = np.random.default_rng(0)
    log_pm, offsets = rng.normal(8, 1, (6, 8 * 300)).round(1), np.arange(301) * 8

    def compute_standardised(values, comparison):
        replicates = Replicates(("a", "b"), np.repeat([0, 1], 3), (comparison,))
        block = ProbeSets(values, offsets, replicates=replicates)
        return summarise_lad_treatment(block, density=density).extras["standardised_log_ratio"]

    reversed_result = compute_standardised(log_pm[:, ::-1].copy(), ((5, 3, 4), (1, 2, 0)))
    np.testing.assert_allclose(
        -reversed_result[::-1], compute_standardised(log_pm, THREE_AND_THREE), atol=1e-9
    )


def test_each_comparison_is_fitted_to_its_own_arrays():
    log_pm, offsets = np.random.default_rng(0).normal(size=(9, 22)), np.array([0, 11, 22])
    comparisons = (THREE_AND_THREE, ((6, 7, 8), (0, 1, 2)))
    replicates = Replicates(("a", "b", "c"), np.repeat([0, 1, 2], 3), comparisons)
    summary = summarise_lad_treatment(ProbeSets(log_pm, offsets, replicates=replicates))
    assert summary.values.shape == (2, 3)
    subset_fit = fit_table(log_pm[[6, 7, 8, 0, 1, 2], 11:], np.repeat([0, 1], 3))[0]
    assert summary.extras["log_ratio"][1, 1] == pytest.approx(np.diff(subset_fit.effects).item())
