import doctest
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import KNNImputer
from sklearn.utils.estimator_checks import check_estimator

from affybench.runtime.parallel import use_job_count
from affybench.tracks.imputation.components import BPCA, PLS, SVD
from affybench.tracks.imputation.kernels import condition_gaussian
from affybench.tracks.imputation.masks import draw_holdout_mask, entropy
from affybench.tracks.imputation.matrices import read_complete_submatrix, simulate_matrix
from affybench.tracks.imputation.neighbours import KNN, LLS, OLS, LocalSVD
from affybench.tracks.imputation.registry import METHODS, create_imputer
from affybench.tracks.imputation.selection import EntropySelection, SelfTraining
from tests.tracks.r_comparison import MATRICES, compute_rmse, impute_in_r, mask_values

TRUTH = simulate_matrix(400, seed=0).values


def mask_first_value():
    values = TRUTH.copy()
    values[0, 0] = np.nan
    return values


def simulate_low_rank(noise, gene_count=300):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(gene_count, 2)) @ rng.normal(size=(2, 20))
    return signal + noise * rng.normal(size=signal.shape)


@pytest.mark.parametrize("name", [name for name in METHODS if not name.endswith("-correlation")])
def test_imputer_passes_scikit_learn_estimator_checks(name):
    model = SelfTraining(("knn", "svd"), 1) if name == "self-training" else create_imputer(name)
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize("name", list(METHODS)[2:])
def test_imputer_is_thread_invariant_keeps_observed_values_and_outperforms_row_mean(name):
    masked = mask_values(TRUTH)
    with use_job_count(1):
        filled = create_imputer(name).fit_transform(masked)
    with use_job_count(3):
        assert np.array_equal(filled, create_imputer(name).fit_transform(masked))
    assert np.array_equal(filled[masked == masked], TRUTH[masked == masked])
    row_means = create_imputer("row-mean").fit_transform(masked)
    assert compute_rmse(filled, masked, TRUTH) < 0.65 * compute_rmse(row_means, masked, TRUTH)


@pytest.mark.parametrize("name", ["knn", "lsa", "lls", "pls"])
def test_result_is_independent_of_gene_order(name):
    """Rounding makes ties among neighbours."""
    masked = mask_values(TRUTH[:, :8].round())
    filled = create_imputer(name).fit_transform(masked)
    assert create_imputer(name).fit_transform(masked[::-1])[::-1] == pytest.approx(filled)


def test_k_is_limited_to_the_gene_count():
    filled = KNN(k=10**10).fit_transform(mask_first_value())
    assert filled[0, 0] == KNN(k=len(TRUTH)).fit_transform(mask_first_value())[0, 0]


@given(
    st.integers(1, 12), st.integers(1, 6), st.floats(0, 0.7), st.integers(1, 4), st.integers(0, 99)
)
def test_output_is_finite_for_tiny_tied_and_sparse_matrices(
    gene_count, array_count, fraction, level_count, seed
):
    rng = np.random.default_rng(seed)
    values = 5.0 + rng.integers(level_count, size=(gene_count, array_count))
    values[1:][rng.random((gene_count - 1, array_count)) < fraction] = np.nan
    for name in list(METHODS)[:-1]:
        assert np.isfinite(create_imputer(name).fit_transform(values)).all(), name


def test_knn_equals_scikit_learn_where_donors_are_complete():
    masked = mask_values(TRUTH[300:], 0.2)
    expected = KNNImputer(n_neighbors=10, weights="distance").fit(TRUTH[:300]).transform(masked)
    assert KNN().fit(TRUTH[:300]).transform(masked) == pytest.approx(expected, abs=1e-5)


def test_knn_extends_the_search_if_the_nearest_genes_are_missing():
    values = np.repeat(np.arange(100.0)[:, None], 3, axis=1)
    values[:90, 0] = np.nan
    assert KNN(k=1).fit_transform(values)[:90, 0] == pytest.approx(90)


@pytest.mark.parametrize("imputer_class", [KNN, OLS])
def test_correlation_neighbours_may_be_scaled_and_reversed(imputer_class):
    values = mask_first_value()
    values[1] = 7 - 3 * TRUTH[0]
    assert imputer_class(1, "correlation").fit_transform(values)[0, 0] == pytest.approx(TRUTH[0, 0])


def test_ols_uses_the_published_regression_weights():
    nearest = 1 + np.argsort(((TRUTH[1:, 1:] - TRUTH[0, 1:]) ** 2).sum(axis=1))[:10]
    predictions = [
        np.polyval(np.polyfit(TRUTH[gene, 1:], TRUTH[0, 1:], 1), TRUTH[gene, 0]) for gene in nearest
    ]
    r2 = np.corrcoef(TRUTH[[0, *nearest], 1:])[0, 1:] ** 2
    expected = np.average(predictions, weights=(r2 / (1 - r2 + 1e-6)) ** 2)
    assert OLS().fit_transform(mask_first_value())[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("components", [1, 3, 8])
def test_pls_equals_scikit_learn(components):
    model = PLSRegression(components, scale=False).fit(TRUTH[1:, 1:].T, TRUTH[0, 1:])
    actual = PLS(components).fit(TRUTH[1:]).transform(mask_first_value()[:1])
    assert actual[0, 0] == pytest.approx(model.predict(TRUTH[1:, :1].T)[0])


@pytest.mark.parametrize("k", [5, 150])
def test_lls_is_the_minimum_norm_least_squares_solution(k):
    values = mask_first_value()[: k + 1]
    neighbours = values[1:] - values[1:, 1:].mean(axis=1, keepdims=True)
    weights = np.linalg.lstsq(neighbours[:, 1:].T, values[0, 1:], rcond=1e-10)[0]
    expected = values[0, 1:].mean() + weights @ neighbours[:, 0]
    assert LLS(k).fit_transform(values)[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", [SVD(3), LocalSVD(components=2), BPCA()], ids=repr)
def test_recovers_a_matrix_of_low_rank(model):
    truth = simulate_low_rank(noise=0.001)
    masked = mask_values(truth[200:])
    assert compute_rmse(model.fit(truth[:200]).transform(masked), masked, truth[200:]) < 0.05


def test_conditional_gaussian_matches_the_covariance_form():
    covariance, observed = np.cov(TRUTH.T), np.arange(24) % 5 > 0
    slope = covariance[~observed][:, observed] @ np.linalg.inv(covariance[observed][:, observed])
    filled, conditional_covariance = condition_gaussian(
        TRUTH[:1], observed[None], np.linalg.inv(covariance)
    )
    assert filled[0, ~observed] == pytest.approx(slope @ TRUTH[0, observed])
    expected_covariance = (
        covariance[~observed][:, ~observed] - slope @ covariance[observed][:, ~observed]
    )
    assert conditional_covariance[~observed][:, ~observed] == pytest.approx(expected_covariance)


def test_holdout_is_independent_of_missing_values_from_the_same_seed():
    masked = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.05, np.nan, TRUTH)
    holdout = draw_holdout_mask(masked, 0.05, np.random.default_rng(0))
    assert 0.04 < holdout.mean() < 0.06
    assert not np.isnan(masked[holdout]).any()


def test_selected_imputer_depends_on_the_data():
    masked = mask_values(TRUTH)
    assert SelfTraining(("zero", "bpca", "row-mean")).fit(masked).choice_ == "bpca"
    assert EntropySelection().fit(masked).choice_ == "lsa"
    truth = simulate_low_rank(noise=0.02)
    low_entropy = EntropySelection().fit(masked := mask_values(truth))
    assert low_entropy.entropy_ == pytest.approx(entropy(truth), abs=0.01)
    assert low_entropy.choice_ == "lls"
    assert compute_rmse(low_entropy.transform(masked), masked, truth) < 0.2


@pytest.mark.parametrize(
    ("name", "gene_count", "published"),
    [("Golub_Merge", 1994, 0.876), ("colonCA", 2000, 0.872), ("gaschYHS", 2990, 0.911)],
)
def test_entropy_is_that_of_brock_et_al(shared, name, gene_count, published):
    values = read_complete_submatrix(shared / f"data/imputation/{name}.rda").values
    assert (len(values), round(entropy(values), 3)) == (gene_count, published)


@pytest.mark.parametrize("name", MATRICES)
def test_knn_and_bpca_are_as_accurate_as_r(shared, r, tmp_path, name):
    """KNN on the whole matrix; BPCA on part of gene here, and on the whole in the benchmarks."""
    truth = read_complete_submatrix(shared / f"data/imputation/{name}.rda").values
    masked = mask_values(truth)
    (knn, _), (bpca, _) = impute_in_r(r, tmp_path, masked, masked[:300, :40], components=5)
    assert compute_rmse(KNN().fit_transform(masked), masked, truth) <= compute_rmse(
        knn, masked, truth
    )
    masked, truth = masked[:300, :40], truth[:300, :40]
    assert compute_rmse(BPCA(5).fit_transform(masked), masked, truth) <= 1.02 * compute_rmse(
        bpca, masked, truth
    )


@pytest.mark.parametrize("module", ["base", "neighbours", "components", "selection"])
def test_docstring_examples_pass(module):
    actual = doctest.testmod(import_module(f"affybench.tracks.imputation.{module}"))
    assert (actual.failed, actual.attempted > 0) == (0, True)
