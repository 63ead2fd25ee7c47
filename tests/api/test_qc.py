"""Array quality: the statistics, the outlier flags and the HTML page."""

import ast
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.analyses.quality import measure_quality
from affybench.analyses.quality_flags import flag_outlier_arrays
from affybench.results.storage import read_results_directories
from tests.data.test_geo_series import ARRAYS, geo  # noqa: F401
from tests.raising import raises_diagnostic
from tests.studies import add_blemish, modify_array, simulate_study


def get_flags(table):
    return table.loc[table["flags"] != "", "flags"].to_dict()


def get_flag_codes(quality):
    flags = flag_outlier_arrays(quality)
    return {array: {flag.reason.code for flag in flags[array]} for array in flags}


def test_cell_lines_match_affyplm_simpleaffy_and_affy(shared, tmp_path):
    reference = pd.read_csv(shared / "reference/hgu95a-cell-lines/quality.csv", index_col=0)
    layout = shared / "data/layouts/HG_U95A.CDF.gz"
    affybench.qc(shared / "data/hgu95a-cell-lines", layout=layout, out=tmp_path)
    table = pd.read_csv(tmp_path / "qc.csv", index_col=0, keep_default_na=False)
    assert table["scan_date"].to_dict() == reference.pop("scan_date").to_dict()
    relative = {"scale_factor": 0.005, "background": 0.003, "actin_3_5": 1e-4, "gapdh_3_5": 1e-4}
    for name, expected in reference.items():
        tolerance = {"rtol": relative[name]} if name in relative else {"rtol": 0, "atol": 1e-5}
        np.testing.assert_allclose(table[name], expected, **tolerance, err_msg=name)
    # Two scanners' settings put most of these arrays outside some published limit.
    assert list(get_flags(table)) == ["GSM133995", "GSM44089"]


def test_pm_only_chip_omits_mismatch_statistics(shared, tmp_path):
    directory = shared / "data/whole-transcript"
    layout = directory / "layouts/pd.clariom.s.human_0.0.1.tar.gz"
    table = affybench.qc(directory / "clariom-s-human", layout=layout, out=tmp_path)
    omitted = ["scale_factor", "percent_present", "background", "actin_3_5", "gapdh_3_5"]
    assert set(table.columns[table.isna().all()]) == {*omitted, "degradation_slope"}
    quality = measure_quality(affybench.open_arrays(directory / "clariom-s-human", layout=layout))
    page = (tmp_path / "qc.html").read_text(encoding="utf-8")
    for name in omitted:
        reason = quality.omitted_statistics[name]
        assert reason.code == "no_mismatches_for_mas5"
        assert table.attrs["left_out"][name] == str(reason)
        assert str(reason) in page
    assert table["nuse_median"].between(0.95, 1.05).all()
    assert table["scan_date"].str.fullmatch(r"20\d\d-\d\d-\d\d").all()


@pytest.mark.parametrize("seed", range(3))
def test_blemish_and_doubled_noise_are_flagged_and_clean_arrays_are_not(seed):
    clean = simulate_study(seed=seed)
    assert get_flags(affybench.qc(clean)) == {}
    # The same array, with the scanner's noise and that of each pair of probes doubled.
    noisy = simulate_study(seed=seed, cell_sd=2 * 0.062, shot_noise=4 * 0.0658, pair_sd=2 * 0.11)
    corrupted = modify_array(modify_array(clean, 2, add_blemish), 7, lambda _: noisy.read(7))
    codes = get_flag_codes(measure_quality(corrupted))
    assert list(get_flags(affybench.qc(corrupted))) == [clean.names[2], clean.names[7]]
    assert "outlier_blemish_percent" in codes[clean.names[2]]
    assert "outlier_noise" in codes[clean.names[7]]
    assert "outlier_blemish_percent" not in codes[clean.names[7]]


def test_degraded_rna_is_flagged_by_another_species_controls():
    clean = simulate_study(8)
    chip = clean.chip
    brightest = np.argsort(clean.read(0)[chip.pm].reshape(-1, 16).mean(axis=1))[-2:]
    names = list(chip.probe_sets)
    for index, end in zip(brightest, "35", strict=True):
        names[index] = f"AFFX-b-ActinMur/M12481_{end}_at"
    probes = slice(*chip.offsets[brightest[1] : brightest[1] + 2])

    def degrade(grid):
        grid.flat[[*chip.pm[probes], *chip.mm[probes]]] /= 10
        return grid

    mouse = replace(modify_array(clean, 4, degrade), chip=replace(chip, probe_sets=tuple(names)))
    table = affybench.qc(mouse)
    assert list(get_flags(table)) == [clean.names[4]]
    quality = measure_quality(mouse)
    assert "outlier_actin_3_5" in get_flag_codes(quality)[clean.names[4]]
    assert quality.omitted_statistics["gapdh_3_5"].code == "no_end_controls"
    assert list(table.attrs["left_out"]) == ["gapdh_3_5"]


def test_run_flags_the_same_arrays(tmp_path):
    arrays = modify_array(simulate_study(8), 5, add_blemish)
    affybench.run(methods="rma", arrays=arrays, out=tmp_path)
    (dataset,) = read_results_directories(tmp_path).datasets
    expected = get_flags(affybench.qc(arrays))
    assert len(expected) == 1
    assert {
        name: " ".join(map(str, reasons)) for name, reasons in dataset.flagged.items()
    } == expected


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_arrays_get_partial_statistics(count, tmp_path):
    table = affybench.qc(simulate_study(4).take(list(range(count))), out=tmp_path)
    assert table["percent_present"].notna().all()
    assert table["nuse_median"].notna().all() == (count == 2)
    assert "Principal components" in table.attrs["summary"]


def test_edited_output_is_not_overwritten(tmp_path):
    arrays = simulate_study(4, 200)
    for _ in range(2):
        affybench.qc(arrays, out=tmp_path)
    edited = pd.read_csv(tmp_path / "qc.csv").assign(comment="mine").to_csv(index=False)
    (tmp_path / "qc.csv").write_text(edited)
    with raises_diagnostic("foreign_files", names=("qc.csv",)):
        affybench.qc(arrays, out=tmp_path)
    assert (tmp_path / "qc.csv").read_text() == edited


def test_unknown_column_is_rejected(cli, experiment):
    files = (experiment, "--layout", experiment / "chip.cdf")
    status, _, error = cli("qc", *files, "--design", experiment / "sheet.csv", "--group", "tissue")
    assert status == 2
    assert '"tissue"' in error


@pytest.mark.usefixtures("geo")
def test_geo_series_is_coloured_by_its_annotation(cli, experiment, tmp_path):
    series = ("--dataset", "GSE12654", "--layout", experiment / "chip.cdf")
    assert cli("qc", *series, "--group", "disease_state", "--exclude", "GSM16")[0] == 0
    assert pd.read_csv("qc/qc.csv")["array"].tolist() == ARRAYS[:-1]
    assert "Coloured by disease state" in (tmp_path / "qc/qc.html").read_text(encoding="utf-8")


def test_page_of_500_arrays_is_small_labelled_and_responsive(program, tmp_path):
    markup_name = "<img src=x onerror=alert(1)> it's"
    arrays = modify_array(simulate_study(500, 300, blemishes=0), 123, add_blemish)
    names = tuple(markup_name if index == 123 else name for index, name in enumerate(arrays.names))
    dates = tuple(date(2020, 1, 1) + timedelta(index // 10) for index in range(500))
    sheet = pd.DataFrame({"array": names, "<b>sex": ["f", "m"] * 250, "age": range(500)})
    affybench.qc(replace(arrays, names=names, scan_dates=dates), design=sheet, out=tmp_path)
    assert (tmp_path / "qc.html").stat().st_size < 4e6

    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))
        page, errors = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "qc.html").as_uri())
        assert not errors
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        option = page.locator("#finding pre").inner_text()
        assert markup_name in ast.literal_eval(option.removeprefix("exclude="))
        titles = page.locator("[id^=components-] figcaption b").all_inner_texts()
        assert [title.split()[2] for title in titles] == ["<b>sex", "age", "scan"]
        for figure in page.locator("figure").all():
            markup = figure.inner_html()
            assert all(name in markup for name in names if name != markup_name)
