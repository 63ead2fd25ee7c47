import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.analyses.lad import LadRefitter, fit_lad_analysis
from affybench.formats.writers import write_cdf, write_cel
from affybench.numerics.two_way_lad import fit_lad
from affybench.render.pages.lad import render_lad_page
from tests.fixtures import build_arrays, simulate_intensities
from tests.raising import raises_diagnostic

SPIKE = "set0003_at"
NAMES = [f"array{index}" for index in range(8)]
GROUPS = pd.DataFrame({"array": NAMES, "group": [*"aaabbbcc"]})


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Eight CEL files, in which one transcript is eight-fold higher in group b."""
    directory = tmp_path_factory.mktemp("study")
    pm, mm, offsets = simulate_intensities(8)
    pm[:, offsets[3] : offsets[4]] *= 4
    pm[3:6, offsets[3] : offsets[4]] *= 8
    arrays = build_arrays(pm, mm, offsets)
    for index, name in enumerate(arrays.names):
        write_cel(directory / f"{name}.CEL", arrays.chip, arrays.read(index))
    write_cdf(directory / "chip.cdf", arrays.chip)
    GROUPS.to_csv(directory / "groups.csv", index=False)
    return directory


def run_lad(study, **options):
    return affybench.lad(study, study / "groups.csv", layout=study / "chip.cdf", **options)


def fit_single_probe_set(log_pm, treatments=("a", "b")):
    half, names = len(log_pm) // 2, NAMES[: len(log_pm)]
    sides = dict(zip(treatments, (names[:half], names[half:]), strict=True))
    return fit_lad_analysis(log_pm, np.array([0, log_pm.shape[1]]), ["only"], sides)


def test_command_writes_a_table_and_a_self_contained_page(study, tmp_path):
    sheet = pd.DataFrame({"array": NAMES[:6], SPIKE: [1, 1, 1, 8, 8, 8]})
    sheet.assign(group=["<i>$x^$"] * 3 + ["more"] * 3).to_csv(tmp_path / "d.csv", index=False)
    options = ["--design", tmp_path / "d.csv", "--layout", study / "chip.cdf", "--out", tmp_path]
    command = [sys.executable, "-m", "affybench", "lad", study, *options, "--probe-set", SPIKE]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert '"more" minus "<i>$x^$"' in process.stdout

    table = pd.read_csv(tmp_path / "lad.csv", index_col=0)
    assert table.standardised_log_ratio.idxmax() == SPIKE
    assert table.loc[SPIKE, ["concentration_first", "concentration_second"]].tolist() == [1, 8]
    page = (tmp_path / "lad.html").read_text(encoding="utf-8")
    assert page.count('<svg class="plot"') == 9 + 4
    assert "<i>" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_columns_agree_with_a_probe_sets_residuals(study):
    analysis = run_lad(study, compare=("a", "b"))
    row, fit = analysis.table.loc[SPIKE], analysis.probe_set(SPIKE)
    errors = fit.residuals.abs()
    assert list(errors) == NAMES[:6]
    assert row.sae == pytest.approx(errors.sum(axis=None))
    assert row["outlier_ratio_0.3"] == pytest.approx((errors > 0.3).mean(axis=None))
    assert row.se == pytest.approx(row.influence_bound / np.sqrt(errors.size))
    assert (analysis.table.polish_sae >= analysis.table.sae - 1e-9).all()


def test_swapping_the_groups_flips_only_the_signs(study):
    forward, backward = (run_lad(study, compare=pair).table for pair in (("a", "c"), ("c", "a")))
    backward[["log_ratio", "standardised_log_ratio", "polish_log_ratio"]] *= -1
    pd.testing.assert_frame_equal(forward, backward, atol=1e-9)


def test_kernel_estimate_changes_only_the_accuracy(study):
    default = run_lad(study, compare=("a", "b")).table
    kernel = run_lad(study, compare=("a", "b"), density="kernel").table
    assert kernel.log_ratio.equals(default.log_ratio)
    assert 0.1 < np.std(np.log(kernel.se / default.se)) < 0.5


@pytest.mark.parametrize(
    ("options", "code", "details"),
    [
        ({}, "groups_not_selected", {"groups": ('"a" (array0)', '"b" (array3)', '"c" (array6)')}),
        ({"compare": ("a", "a")}, "groups_not_selected", {"group_count": 3}),
        ({"compare": ("a", "z")}, "groups_not_selected", {"group_count": 3}),
        ({"probe_sets": ["x_at"], "out": "unwritten"}, "names_not_found", {"missing": ("x_at",)}),
        ({"probe_sets": [SPIKE]}, "unused_options", {"options": ("probe_sets",)}),
        ({"density": "kernal"}, "misspelt_name", {"suggestion": "kernel"}),
        ({"exclude": NAMES[3:]}, "single_group", {"group": "a"}),
    ],
)
def test_invalid_options_are_rejected(study, options, code, details):
    with raises_diagnostic(code, **details):
        run_lad(study, **options)


def test_sensitivity_of_the_thesis_probe_set(shared):
    table = pd.read_csv(shared / "reference/ge-2008-table-4.2.csv", index_col=0)
    bounds = fit_single_probe_set(table.to_numpy().T).probe_set("only").sensitivity_bounds()
    # One added observation makes the thesis's whole range optimal; the estimate is its midpoint.
    expected = [[-0.004 / 2, 0.0257 / 2], [-0.004, 0.0257]]
    np.testing.assert_allclose(bounds[["lowest", "highest"]], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_bounds_are_the_extremes_of_every_curve_and_surface(seed):
    fit = fit_single_probe_set(np.random.default_rng(seed).normal(size=(4, 3))).probe_set("only")
    keys = fit.observation_keys
    values = [-50, -1, -0.3, 0, 0.3, 1, 50]
    curves = fit.sensitivity(values).to_numpy()
    surfaces = np.array([fit.sensitivity_surface(a, b, values) for a in keys for b in keys])
    expected = [[curves.min(), curves.max()], [surfaces.min(), surfaces.max()]]
    np.testing.assert_allclose(fit.sensitivity_bounds().iloc[:, :2], expected, atol=1e-9)


def test_added_observation_shifts_the_median_of_a_single_probe():
    fit = fit_single_probe_set(np.array([[1.0], [2], [4], [10], [11], [15]])).probe_set("only")
    assert fit.sensitivity([-5, 25]).to_dict("list") == {("a", 1): [0.5, -1], ("b", 1): [-0.5, 2]}


def test_page_reports_undefined_standard_errors():
    analysis = fit_single_probe_set(np.full((2, 3), 7.0))
    assert analysis.table.se.isna().all()
    assert "too few distinct residuals" in render_lad_page(analysis)


def test_sensitivity_rejects_a_probe_set_over_the_limit():
    with raises_diagnostic("too_many_probes_for_sensitivity", probe_count=101, limit=100):
        fit_single_probe_set(np.zeros((2, 101))).probe_set("only").sensitivity()


def test_out_replaces_only_an_earlier_analysis(study, tmp_path):
    (tmp_path / "lad.csv").write_text("probe_set,array0")
    with raises_diagnostic("foreign_files", names=("lad.csv",)):
        run_lad(study, compare=("a", "b"), out=tmp_path)
    for pair in ("ab", "ac"):
        run_lad(study, compare=pair, probe_sets=SPIKE, out=tmp_path / "new")
    assert not pd.read_csv(tmp_path / "new/lad.csv").simulated.any()


@pytest.mark.parametrize("seed", range(40))
def test_refit_equals_the_exact_fit_of_the_enlarged_table(seed):
    rng = np.random.default_rng(seed)
    treatment = np.repeat([0, 1], rng.integers(1, 12, 2))
    probes = int(rng.integers(1, 9))
    # Rounding creates ties, for which the minimiser is not unique.
    log_pm = rng.normal(size=(2, probes))[treatment] + rng.normal(size=(len(treatment), probes))
    log_pm = log_pm.round(rng.choice([0, 9]))
    cells = [(rng.integers(2), rng.integers(probes)) for _ in range(rng.integers(1, 3))]
    values = rng.normal(0, 3, (5, len(cells))).round(1)
    expected = []
    for row in values:
        added = np.full((len(cells), probes), np.nan)
        added[range(len(cells)), [probe for _, probe in cells]] = row
        sides = np.r_[treatment, [side for side, _ in cells]]
        fit = fit_lad(np.vstack([log_pm, added]), np.array([0, probes]), sides)
        expected.append(fit.effects[0, 1] - fit.effects[0, 0])
    assert LadRefitter(log_pm, treatment).compute_log_ratios(cells, values) == pytest.approx(
        expected, abs=1e-9
    )


def test_array_options_take_effect(study, tmp_path):
    for name in NAMES[:6]:
        (tmp_path / f"{name}.CEL").write_bytes((study / f"{min(name, 'array4')}.CEL").read_bytes())
    options = {"design": GROUPS[:6], "layout": study / "chip.cdf"}
    with raises_diagnostic("duplicate_arrays", arrays=("array5",)):
        affybench.lad(tmp_path, **options)
    assert affybench.lad(tmp_path, **options, allow_identical=True).table.log_ratio[SPIKE] > 2
    with raises_diagnostic("target_not_applicable"):
        affybench.lad(tmp_path, **options, target="core")
