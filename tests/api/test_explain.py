from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.data.dataset_registry import load_dataset
from affybench.results.storage import save_results
from tests.raising import raises_diagnostic
from tests.synthetic_results import create_mixed_status_result


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("results")
    affybench.run(["sim-hgu95a", "sim-dense"], ["rma", "mas5"], quick=True, out=path)
    return path


@pytest.mark.parametrize(
    ("dataset", "detection_id"), [("sim-hgu95a", "step_auc_fp100"), ("sim-dense", "full_auc_fc")]
)
def test_each_breakdown_sums_to_the_score_difference(results_directory, dataset, detection_id):
    scores = pd.read_csv(results_directory / "scores.csv").set_index(
        ["dataset", "method", "metric"]
    )["value"]
    scores = scores.sort_index()
    difference = scores[dataset, "mas5"] - scores[dataset, "rma"]
    explanation = affybench.explain(results_directory, datasets=dataset)
    assert explanation.parts["overall_gain"].sum() == pytest.approx(difference["overall"])
    for table in (explanation.spikes, explanation.concentration, explanation.brightness):
        assert table["found_gain"].sum() == pytest.approx(difference[detection_id])
        assert table["accuracy_gain"].sum() == pytest.approx(difference["accuracy"])


def test_spike_in_tables_agree_with_the_matrix(results_directory):
    design = load_dataset("sim-hgu95a", quick=True).design
    matrix = affybench.express("mas5", "sim-hgu95a", quick=True)
    earlier, later = design.pairs.T
    ratios = pd.DataFrame(matrix.to_numpy()[:, later] - matrix.to_numpy()[:, earlier], matrix.index)
    explanation = affybench.explain(results_directory, datasets="sim-hgu95a")

    rates = (ratios.drop(list(design.spikes)).abs() >= 1).mean(axis=1)
    reported_rates = explanation.false_positives.set_index("probe_set")["rate"]
    assert reported_rates[:20].to_numpy() == pytest.approx(rates.nlargest(20).to_numpy(), abs=1e-6)
    assert reported_rates.to_numpy() == pytest.approx(
        rates[reported_rates.index].to_numpy(), abs=1e-6
    )
    assert explanation.brightness["false_positives"].sum() == pytest.approx(rates.sum())

    before, after = design.concentrations[earlier], design.concentrations[later]
    reported = ratios.loc[list(design.spikes)].to_numpy().T
    with np.errstate(divide="ignore", invalid="ignore"):
        true = np.log2(after / before)

    def compute_slope(mask):
        used = mask & (np.abs(true) <= 2)
        return (true[used] @ reported[used]) / (true[used] @ true[used])

    assert list(explanation.spikes["spike"]) == list(design.spikes)
    assert explanation.spikes["size"][3] == pytest.approx(compute_slope(np.arange(16) == 3))
    at_8 = explanation.concentration.set_index("level").loc["8 pM"]
    assert at_8["size"] == pytest.approx(compute_slope(np.maximum(before, after) == 8))
    assert at_8["changes"] == (np.maximum(before, after) == 8).sum()

    for name in (design.spikes[0], reported_rates.index[0]):
        assert explanation.values(name).loc["mas5"].to_numpy() == pytest.approx(
            matrix.loc[name], abs=1e-5
        )


@pytest.mark.parametrize("dataset", ["sim-hgu95a", "sim-dense"])
def test_the_probes_are_those_on_the_arrays(results_directory, dataset):
    explanation = affybench.explain(results_directory, datasets=dataset)
    arrays = affybench.open_arrays(dataset, quick=True)
    chip = arrays.chip
    for name in [
        explanation.spikes["spike"].iloc[-1],
        *explanation.false_positives["probe_set"][:2],
    ]:
        index = chip.probe_sets.index(name)
        cells = chip.pm[chip.offsets[index] : chip.offsets[index + 1]]
        expected = np.log2(arrays.read(4)[cells])
        assert explanation.probes(name)[arrays.names[4]].to_numpy() == pytest.approx(
            expected, abs=1e-5
        )


def test_precomputed_matrices_are_explained_without_probes():
    matrix = affybench.express("rma", "sim-hgu95a", quick=True)
    matrices = {"whole": matrix, "half": matrix / 2}
    scores = affybench.score(matrices, "sim-hgu95a", scale="log2", quick=True, reference="whole")
    explanation = affybench.explain(scores)
    assert explanation.spikes["size"].to_numpy() == pytest.approx(
        explanation.spikes["reference_size"] / 2
    )
    assert explanation.spikes["found_gain"].abs().max() < 1e-6
    with raises_diagnostic("probes_not_stored"):
        explanation.probes(explanation.spikes["spike"][0])


def test_results_of_release_0_1_give_the_parts_alone(tmp_path, diagnostics):
    results = create_mixed_status_result()
    results.metrics["overall"] = replace(results.metrics["overall"], version=1)
    save_results(results, tmp_path)
    explanation = affybench.explain(tmp_path, reference="poor")
    assert diagnostics.codes == ["spikes_not_stored"]
    assert explanation.spikes.empty
    assert explanation.parts["overall_gain"].sum() == pytest.approx(
        explanation.parts.query("metric == 'overall'")["difference"].sum()
    )


def test_invalid_options_are_rejected(results_directory):
    with raises_diagnostic("misspelt_name"):
        affybench.explain(results_directory, reference="rna")
    with raises_diagnostic("explain_nothing_to_compare"):
        affybench.explain(results_directory, methods="rma")
    with raises_diagnostic("probe_set_not_stored"):
        affybench.explain(results_directory).probes("nothing_at")
