"""Split-half agreement, from the statistic to the commands."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.metrics.split_half import correlate_halves
from affybench.results.storage import read_results_directories
from affybench.tracks.expression.split_half import split_probes
from tests.raising import raises_diagnostic
from tests.studies import compute_coverage, score_studies, simulate_study

# The reference has the full Li-Wong measures with the steps of release 0.2.0, which differ from
# the built-in recipes. A user's recipe with these steps must keep its values.
REFERENCE_SUMMARIES = {
    "flw-pm": '{ summary = "full-li-wong-pm" }',
    "flw1": '{ summary = "full-li-wong" }',
    "flw2": '{ summary = "full-li-wong", variances = "two" }',
}


def compute_twin_scores(first, second):
    """Compute each gene's twin margin and twin rank directly from their definitions."""

    def standardise(values):
        sds = values.std(axis=1, keepdims=True)
        varies = sds > 0.05 * np.quantile(sds, 0.9)
        return (values - values.mean(axis=1, keepdims=True)) / np.where(varies, sds, np.inf)

    correlations = standardise(first) @ standardise(second).T / first.shape[1]
    scores = []
    for block in np.array_split(np.arange(len(first)), -(-len(first) // 200)):
        for gene in block:
            margins = correlations[gene, gene] - correlations[gene, block[block != gene]]
            scores.append((margins.mean(), np.sign(margins).mean()))
    return np.transpose(scores)


def get_values(scores, metric="split_half"):
    return scores[scores["metric"] == metric].set_index("method")["value"]


def average_logs(pm):
    return np.log2(pm).groupby(level=0, sort=False).mean()


average_logs.scale = "log2"


@pytest.fixture(scope="module")
def study():
    """Arrays with a real chip's name, so that plug-ins get the probe sets without blinding."""
    arrays = simulate_study(8, 300)
    return replace(arrays, chip=replace(arrays.chip, name="Real"))


@pytest.mark.parametrize("seed", range(3))
def test_scores_and_leave_one_out_scores_match_the_definition(seed):
    rng = np.random.default_rng(seed)
    gene_count, array_count = rng.integers(150, 450), rng.integers(4, 9)
    signal = rng.normal(8, 1, (gene_count, array_count))
    first, second = (signal + rng.normal(size=signal.shape) for _ in range(2))
    first[:20] /= 1000
    second[10:40] = 7.3
    # This row is constant only without the first array.
    first[50, 1:] = 2.1
    actual = correlate_halves(first, second, np.arange(array_count))
    np.testing.assert_allclose(actual.scores, compute_twin_scores(first, second), atol=1e-9)
    for array in range(array_count):
        remaining = (np.delete(half, array, axis=1) for half in (first, second))
        np.testing.assert_allclose(
            actual.jackknifed[:, array], compute_twin_scores(*remaining), atol=1e-9
        )


def test_cell_lines_match_the_reference_and_degraded_methods_score_below_rma(shared, tmp_path):
    reference = pd.read_csv(shared / "reference/hgu95a-cell-lines/split-half.csv", index_col=0)
    degraded = ["rma-unnormalised", "rma-components", "rma-clustered", "farms"]
    methods = {name: name for name in (*reference.index, *degraded)}
    for name, summary in REFERENCE_SUMMARIES.items():
        methods[name] = path = tmp_path / f"{name}.toml"
        path.write_text(f'format = 1\nsteps = [{{ normalise = "invariant-set" }}, {summary}]')
    scores = affybench.run(
        methods=methods,
        arrays=shared / "data/hgu95a-cell-lines",
        layout=shared / "data/layouts/HG_U95A.CDF.gz",
        sequences=shared / "data/layouts/HG-U95Av2_probe_tab.gz",
    )
    table = scores.pivot(index="method", columns="metric", values="value")
    np.testing.assert_allclose(table.loc[reference.index, list(reference)], reference, atol=0.002)
    np.testing.assert_allclose(table["overall"], table["split_half"])
    assert (table.loc[degraded, "split_half"] < table.at["rma", "split_half"] - 0.02).all()
    assert (table["split_half_dim"] < table["split_half_bright"]).loc[reference.index].all()


def test_intervals_have_nominal_coverage_and_halved_intervals_do_not():
    tables = score_studies(60, ("rma", "mas5"), 8, 200)
    assert compute_coverage(tables).between(80, 99).all()
    assert (compute_coverage(tables, width=0.5) < 80).all()


def test_halves_are_disjoint_when_probe_sets_share_cells(study):
    chip = study.chip
    pm, mm = chip.pm.copy(), chip.mm.copy()
    # The last 2 probes of set 1, and the last 8 of set 2, are the first probes of set 0.
    for cells in (pm, mm):
        cells[30:32], cells[40:48] = cells[:2], cells[:8]
    overlapping = replace(study, chip=replace(chip, pm=pm, mm=mm))
    halves = split_probes(overlapping.chip, 8)
    first, second = (part.chip for part in halves.split_arrays(overlapping, is_plugin=False))
    assert first.probe_sets == second.probe_sets == chip.probe_sets[:2] + chip.probe_sets[3:]
    assert np.diff(first.offsets)[:3].tolist() == [8, 10, 8]
    assert np.diff(second.offsets)[:3].tolist() == [8, 6, 8]
    first, second = (part.chip for part in halves.split_arrays(overlapping, is_plugin=True))
    for half, other in ((first, second), (second, first)):
        readable = np.concatenate([half.pm, half.mm, half.other_cells()])
        assert not np.isin(readable, [*other.pm, *other.mm]).any()
    (note,) = halves.get_notes()
    assert (note.details["split_count"], note.details["total"]) == (299, 300)


def test_function_runs_on_each_half_and_scores_like_the_equivalent_recipe(study, tmp_path):
    row_counts, read_indices = [], []

    def record_row_count(pm):
        row_counts.append(len(pm))
        return average_logs(pm)

    record_row_count.scale = "log2"
    recipe = tmp_path / "mean.toml"
    recipe.write_text('format = 1\nsteps = [{ summary = "mean" }]')
    counted = replace(study, read=lambda index: read_indices.append(index) or study.read(index))
    actual = get_values(
        affybench.run(methods=[record_row_count, recipe], arrays=counted, cache=False)
    )
    assert row_counts == [300 * 8, 300 * 8]
    assert sorted(read_indices) == list(range(8))
    assert actual["record_row_count"] == pytest.approx(actual["mean"], abs=1e-9)


def test_agreement_from_seeded_noise_or_stored_output_is_not_rewarded(study, tmp_path):
    outputs = []

    def add_seeded_noise(pm):
        values = average_logs(pm)
        return values + np.random.default_rng(0).normal(0, 5, values.shape)

    def repeat_first_output(pm):
        outputs.append(average_logs(pm))
        return outputs[0]

    add_seeded_noise.scale = repeat_first_output.scale = "log2"
    methods = [add_seeded_noise, repeat_first_output, "noise"]
    with pytest.warns(affybench.MethodWarning, match="repeat_first_output"):
        scores = affybench.run(methods=methods, arrays=study, out=tmp_path)
    (dataset,) = read_results_directories(tmp_path).datasets
    assert dataset.entries["repeat_first_output"].reason.code == "halves_identical"
    actual = get_values(scores)
    assert set(actual.index) == {"add_seeded_noise", "noise"}
    assert (actual.abs() < 0.1).all()


def test_sample_sheet_adds_replicate_metrics_without_changing_agreement(study):
    sheet = pd.DataFrame({"array": study.names, "group": list("abcabcab")})
    ungrouped, grouped = (
        affybench.run(methods="rma", arrays=study, design=design).set_index("metric")
        for design in (None, sheet)
    )
    columns = ["value", "low", "high"]
    np.testing.assert_allclose(
        *(each.loc["overall", columns].tolist() for each in (ungrouped, grouped))
    )
    assert "replicate_sd_median" in grouped.index


def test_split_half_option_changes_no_spike_in_score(user_dataset_options):
    runs = (
        affybench.run(methods="rma", split_half=split_half, **user_dataset_options)
        for split_half in (False, True)
    )
    plain, split = (scores.set_index("metric")["value"] for scores in runs)
    assert "split_half" in split.index.difference(plain.index)
    pd.testing.assert_series_equal(split[plain.index], plain)


def test_split_half_option_is_rejected_for_two_arrays(study):
    with raises_diagnostic("split_half_impossible", cause_code="too_few_arrays_to_split"):
        affybench.run(methods="rma", arrays=study.take([0, 1]), split_half=True)


@pytest.fixture(scope="module")
def cel_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "cels"
    affybench.simulate("sim-dense", out, arrays=8, probe_sets=200, format="binary")
    return out


def test_precomputed_matrix_is_not_ranked(cli, cel_directory, tmp_path):
    layout, sheet = (
        ("--layout", cel_directory / "chip.CDF"),
        ("--design", cel_directory / "design.csv"),
    )
    for name in ("rma", "farms"):
        cli("express", name, cel_directory, *layout, "--out", f"{name}.csv")
    status, _, _ = cli("score", "rma.csv", "farms.csv", *sheet, "--scale", "log2")
    assert status == 0
    (dataset,) = read_results_directories(tmp_path / "results").datasets
    assert "matrix_not_split" in [note.code for note in dataset.notes]
    assert "overall" not in set(pd.read_csv("results/scores.csv")["metric"])


def test_check_table_and_sweep_support_split_half(cli, cel_directory, tmp_path):
    arrays = (
        "--arrays",
        cel_directory,
        "--layout",
        cel_directory / "chip.CDF",
        "--exclude",
        "sim_treated_4",
    )
    recipe = tmp_path / "mine.toml"
    steps = '{ background = "rma" }, { normalise = "quantiles" }, { summary = "median-polish" }'
    recipe.write_text(f"format = 1\nsteps = [{steps}]")
    assert cli("run", *arrays, "--method", recipe)[0] == 0
    (recorded,) = json.loads((tmp_path / "results/manifest.json").read_text())["datasets"]
    assert recorded["excluded"] == ["sim_treated_4"]
    assert recorded["layout"].endswith("from chip.CDF")
    assert "Split-half agreement" in cli("table", "results", "--format", "csv")[1]
    assert cli("check", "results", "--baseline", "old.toml", "--update")[0] == 0
    recipe.write_text('format = 1\nsteps = [{ correct = "subtract-mm" }, { summary = "li-wong" }]')
    cli("run", *arrays, "--method", recipe)
    assert cli("check", "results", "--baseline", "old.toml", "--metric", "split_half")[0] == 1

    stages = {"background": "none", "normalise": "quantiles", "summary": "li-wong"}
    recipes = affybench.sweep(
        arrays=cel_directory,
        layout=cel_directory / "chip.CDF",
        correct=["subtract-mm", "none"],
        **stages,
    )["recipes"]
    assert recipes["correct"].tolist() == ["none", "subtract-mm"]
    assert recipes["split_half"].is_monotonic_decreasing
