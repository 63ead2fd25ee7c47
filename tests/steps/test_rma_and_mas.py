import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import affybench
from affybench.pipeline.recipes import load_recipe, parse_recipe
from affybench.pipeline.runner import preprocess_probes, run_recipe
from affybench.steps.summary.median_polish import polish_probe_sets
from tests.fixtures import build_arrays, create_small_arrays, simulate_intensities


def create_recipe(*steps):
    return parse_recipe("test", {"steps": list(steps)})


@pytest.mark.parametrize(
    ("method", "dataset"),
    [("rma", "hgu95a-spikein"), ("mas5", "hgu95a-spikein"), ("rma", "hgu95a-cell-lines")],
)
def test_real_arrays_match_stored_affy_values(shared, method, dataset):
    layout = shared / "data/layouts/HG_U95A.CDF.gz"
    actual = affybench.express(method, shared / "data" / dataset, layout=layout)
    expected = pd.read_csv(shared / "reference" / dataset / f"{method}.csv.gz", index_col=0)
    assert actual.shape == expected.shape
    assert np.abs(actual.loc[expected.index, expected.columns] - expected).to_numpy().max() < 1e-6


AFFY = """
chip <- make.cdf.env(basename(args[1]), dirname(args[1]))
batch <- ReadAffy(filenames = args[-(1:2)], cdfname = "chip")
save <- function(x, name) write.csv(x, file.path(args[2], name))
calls <- mas5calls(batch, verbose = FALSE)
save(exprs(calls), "calls"); save(assayData(calls)$se.exprs, "p")
if (nrow(calls) < 1000) {
    save(log2(exprs(mas5(batch, verbose = FALSE))), "mas5")
    save(exprs(rma(batch, verbose = FALSE)), "rma")
}
"""


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("formats/test3/text/Test3.CDF", "formats/test3/xda/Test[AB]?.CEL"),
        # These have saturated cells.
        ("layouts/HG_U95A.CDF.gz", "hgu95a-spikein/15[23][12]a*.gz"),
    ],
)
def test_values_and_calls_match_installed_affy(shared, r, tmp_path, layout, files):
    layout, files = shared / "data" / layout, sorted((shared / "data").glob(files))
    cdf_path = tmp_path / "chip.cdf"
    content = layout.read_bytes()
    cdf_path.write_bytes(gzip.decompress(content) if layout.suffix == ".gz" else content)
    r(AFFY, cdf_path, tmp_path, *files, packages=["affy", "makecdfenv"])
    actual = affybench.express("mas5", files, layout=layout, extras=["calls", "detection_p"])

    def read_expected(name):
        return pd.read_csv(tmp_path / name, index_col=0).loc[actual["values"].index].to_numpy()

    assert (actual["calls"].to_numpy() == read_expected("calls")).all()
    # affy approximates the normal distribution to about 1e-7.
    assert np.abs(actual["detection_p"].to_numpy() - read_expected("p")).max() < 1e-6
    if (tmp_path / "mas5").exists():
        assert np.abs(actual["values"].to_numpy() - read_expected("mas5")).max() < 1e-6
        rma = affybench.express("rma", files, layout=layout)
        assert np.abs(rma.to_numpy() - read_expected("rma")).max() < 1e-6


def test_mas4_follows_its_formula():
    pm, mm, offsets = simulate_intensities()
    expected = np.empty((len(offsets) - 1, len(pm)))
    for s, i in np.ndindex(expected.shape):
        differences = (pm - mm)[i, offsets[s] : offsets[s + 1]]
        trimmed = np.sort(differences)[1:-1]
        is_included = np.abs(differences - trimmed.mean()) <= 3 * trimmed.std(ddof=1)
        expected[s, i] = differences[is_included].mean()
    expected *= 500 / stats.trim_mean(expected, 0.02)
    actual = run_recipe(load_recipe("mas4"), build_arrays(pm, mm, offsets))
    np.testing.assert_allclose(actual.values, expected, rtol=1e-10)


def test_quantiles_reproduce_the_lecture_example():
    pm = [[237, 341, 401, 329], [283, 397, 198, 335]]
    steps = create_recipe({"normalise": "quantiles"}, {"summary": "mean"})
    result = preprocess_probes(steps, build_arrays(pm, None, [0, 4])).pm
    assert result.tolist() == [[217.5, 338, 399, 306], [306, 399, 217.5, 338]]


def test_tied_values_get_the_quantile_at_their_average_rank():
    steps = create_recipe({"normalise": "quantiles"}, {"summary": "mean"})
    result = preprocess_probes(
        steps, build_arrays([[1, 1, 1, 5, 5], [1, 3, 9, 11, 15]], None, [0, 5])
    )
    assert result.pm[0].tolist() == [2, 2, 2, 9, 9]


def test_detection_p_matches_the_wilcoxon_test():
    pm, mm, offsets = simulate_intensities(array_count=1)
    steps = create_recipe({"detection": "signed-rank"}, {"summary": "mean"})
    actual = run_recipe(steps, build_arrays(pm, mm, offsets)).extras["detection_p"][:, 0]
    scores = np.split(((pm - mm) / (pm + mm) - 0.015)[0], offsets[1:-1])
    expected = [
        stats.wilcoxon(item, alternative="greater", method="approx").pvalue for item in scores
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_rma_background_keeps_order_and_stays_positive_far_below_the_noise():
    rng = np.random.default_rng(0)
    pm = np.sort(np.append(rng.normal(1000, 2, 20_000) + rng.exponential(20, 20_000), [0, 500]))
    steps = create_recipe({"background": "rma"}, {"summary": "mean"})
    corrected = preprocess_probes(steps, build_arrays([pm], None, [0, len(pm)])).pm[0]
    assert corrected[0] > 0
    assert (np.diff(corrected) > 0).all()


def test_mas5_processes_arrays_independently():
    arrays, mas5 = create_small_arrays(), load_recipe("mas5")
    single_array_values = run_recipe(mas5, arrays.take([3])).values[:, 0]
    np.testing.assert_allclose(
        run_recipe(mas5, arrays).values[:, 3], single_array_values, rtol=1e-12
    )


@given(st.integers(1, 130), st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(0, 9))
def test_median_polish_matches_a_reference_implementation(array_count, sizes, seed):
    offsets = np.cumsum([0, *sizes])
    table = np.random.default_rng(seed).normal(8, 1, (array_count, offsets[-1]))
    values, residuals, _ = polish_probe_sets(table, offsets, 10, 0.01)
    for s, remainder in enumerate(np.split(table.copy(), offsets[1:-1], axis=1)):
        probe_effects, array_effects, previous = 0, 0, 0
        for _ in range(10):
            probe_effects, remainder = (
                probe_effects + np.median(remainder, axis=0),
                remainder - np.median(remainder, axis=0),
            )
            effects = np.median(remainder, axis=1)
            array_effects, remainder = array_effects + effects, remainder - effects[:, None]
            total = np.abs(remainder).sum()
            if total == 0 or abs(1 - previous / total) < 0.01:
                break
            previous = total
        np.testing.assert_allclose(values[s], array_effects + np.median(probe_effects), atol=1e-12)
        np.testing.assert_allclose(residuals[:, offsets[s] : offsets[s + 1]], remainder, atol=1e-12)
