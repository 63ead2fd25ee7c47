import numpy as np
import pytest
from scipy import stats

from affybench.metrics.summary_statistics import compute_group_moments
from affybench.metrics.t_tests import SampleMoments, TStatistic, TwoSampleTests, fit_variance_prior

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def create_tests(first, second):
    sides = (
        SampleMoments(len(side), *compute_group_moments(side, [range(len(side))]))
        for side in (first, second)
    )
    return TwoSampleTests(*sides)


def create_samples(case):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(7, 400))
    if case == "equal variances":
        for side in (slice(3), slice(3, 7)):
            values[side] /= values[side].std(axis=0)
        return values * rng.uniform(0.9, 1.1, 400)
    values *= rng.lognormal(0, 0.6, 400)
    constant = {"varied": 0, "some zero": 30, "mostly zero": 300}[case]
    values[:, :constant] = 0
    values[3:, : constant // 2] = 1
    return values


CASES = ["varied", "some zero", "mostly zero", "equal variances"]


@pytest.fixture(scope="module")
def limma(r, tmp_path_factory):
    directory = tmp_path_factory.mktemp("limma")
    for case in CASES:
        np.savetxt(directory / case, create_samples(case).T)
    r(
        """for (path in args) {
          x <- as.matrix(read.table(path))
          fit <- lmFit(x, cbind(1, rep(0:1, c(3, 4))))
          # Least squares leaves rounding error where the variance is exactly 0.
          fit$sigma[fit$sigma < 1e-9] <- 0
          fit <- suppressWarnings(eBayes(fit))
          writeBin(c(fit$s2.prior, fit$df.prior, fit$t[, 2], fit$p.value[, 2]), paste(path, "out"))
        }""",
        *(directory / case for case in CASES),
        packages=["limma"],
    )
    return lambda case: np.fromfile(directory / f"{case} out")


@pytest.mark.parametrize("case", CASES)
def test_moderated_t_equals_limmas(limma, case):
    prior, t, p = np.split(limma(case), [2, 402])
    tests = create_tests(create_samples(case)[:3], create_samples(case)[3:])
    fitted = fit_variance_prior(tests.variance, tests.df)
    assert np.isinf(fitted.df) == (case == "equal variances")
    np.testing.assert_allclose([fitted.variance, fitted.df], prior, rtol=1e-8)
    np.testing.assert_allclose(tests.compute_moderated_t().t[0], t, rtol=0, atol=1e-8)
    np.testing.assert_allclose(
        tests.compute_moderated_t().compute_significance()[0], -np.log(p), rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("equal", [True, False])
def test_student_and_welch_equal_scipys(equal):
    first, second = np.split(create_samples("varied"), [3])
    tests = create_tests(first, second)
    expected = stats.ttest_ind(second, first, equal_var=equal).pvalue
    statistic = tests.compute_student_t() if equal else tests.compute_welch_t()
    np.testing.assert_allclose(statistic.compute_significance()[0], -np.log(expected), atol=1e-8)

    nulls, spikes = statistic.compute_top_significance(50, 350, slice(350, None))
    stronger = (nulls[0] > spikes[0, :, None]).sum(axis=1)
    smaller_p = (expected[:350] < expected[350:, None]).sum(axis=1)
    assert (smaller_p < 50).any()
    np.testing.assert_array_equal(np.minimum(stronger, 50), np.minimum(smaller_p, 50))


def test_zero_variance_gives_p_of_zero_unless_the_difference_is_rounding_error():
    first = np.full((3, 2), 0.1 + 0.2)
    tests = create_tests(first, np.tile([0.3, 0.4], (3, 1)))
    for statistic in (tests.compute_student_t(), tests.compute_welch_t()):
        assert statistic.compute_significance().tolist() == [[0, np.inf]]


def test_order_is_preserved_where_p_underflows():
    significance = TStatistic(np.linspace(30, 60, 500), np.array(50_000.0)).compute_significance()
    assert np.isfinite(significance).all()
    assert (np.diff(significance) > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_benjamini_hochberg_equals_scipys(seed):
    rng = np.random.default_rng(seed)
    p, is_tested = rng.random(300) ** (1 + seed), rng.random(300) < 0.8
    is_discovery = TStatistic(stats.t.isf(p / 2, 4), np.array([4.0])).find_discoveries(
        is_tested, 0.05
    )
    np.testing.assert_array_equal(
        is_discovery[is_tested], stats.false_discovery_control(p[is_tested]) <= 0.05
    )
    assert not is_discovery[~is_tested].any()
