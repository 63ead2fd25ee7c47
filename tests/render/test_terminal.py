from dataclasses import replace

import pytest

from affybench.model.results import Assessment, MethodResult
from affybench.render.formatting import format_integer_ranges
from affybench.render.text.terminal import format_run_summary
from tests.synthetic_results import (
    SPECIAL_CHARACTER_NAMES,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_diagnostic,
    create_mixed_status_result,
    create_special_names_result,
)


@pytest.mark.parametrize("columns", [80, 100])
@pytest.mark.parametrize("reference", [None, "poor"])
def test_the_summary_fits_and_accounts_for_every_method(monkeypatch, columns, reference):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = format_run_summary(replace(create_mixed_status_result(), reference=reference))
    assert max(map(len, text.splitlines())) <= columns
    assert text.startswith("[SIMULATED] Verdict on the simulated data set toy\ngood has the best")
    assert "cannot tell it from twin. Use either." in " ".join(text.split())
    assert "Ranked apart: flat flattens most genes." in text
    assert "Skipped: needy: it needs probe sequences." in text
    assert "Failed: broken: it ran out of time." in text
    assert ("+0.225 [" in text) == bool(reference)


def test_real_data_are_not_called_simulated():
    text = format_run_summary(
        create_benchmark_result(create_dataset_result({"a": create_assessment()}, simulated=False))
    )
    assert "simulated" not in text.casefold()


def test_summary_reports_a_run_in_which_every_method_failed():
    assert "Failed: a: no." in format_run_summary(
        create_benchmark_result(
            create_dataset_result({"a": MethodResult("failed", reason=create_diagnostic("no"))})
        )
    )


def test_names_are_printed_without_control_characters():
    assert all(
        name in format_run_summary(create_special_names_result())
        for name in SPECIAL_CHARACTER_NAMES
    )
    assert "\x1b" not in format_run_summary(
        create_benchmark_result(create_dataset_result({"\x1b[2J": create_assessment()}))
    )


def test_consecutive_integers_form_ranges():
    assert format_integer_ranges([5, 1, 2, 3, 3, 8, 9]) == "1-3, 5, 8-9"


def create_many_results(dataset_count=4, method_count=18):
    def create_assessments():
        return {
            f"method-{i}": create_assessment(i, detection=0.9 - i / 40) for i in range(method_count)
        }

    return create_benchmark_result(
        *(
            create_dataset_result(create_assessments(), f"sim-number{i}")
            for i in range(dataset_count)
        )
    )


def test_summary_fits_a_screen_unless_tables_are_requested(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    assert len(format_run_summary(create_many_results()).splitlines()) <= 36
    assert "signal_" not in format_run_summary(create_many_results())
    assert format_run_summary(create_many_results(), details=True).count("Toy square") == 4
    assert "ranks first by Signal slope" in format_run_summary(
        replace(create_many_results(), rank_by="signal_slope")
    )
    assert "makes no method the winner" in format_run_summary(
        replace(create_many_results(), rank_by="sd_median")
    )


def test_every_data_set_has_a_column_however_narrow_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = format_run_summary(replace(create_many_results(9, 3), reference="method-2"))
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"  number{i}" in text for i in range(9))


def test_nothing_is_ranked_by_its_sd():
    spreads = {name: Assessment({"sd_median": sd}) for name, sd in [("a", 0.0), ("b", 0.2)]}
    text = format_run_summary(
        create_benchmark_result(create_dataset_result(spreads, kind="replicates"))
    )
    assert "rank" not in text
    assert "overall" not in text
    assert " ".join(text.split()).count("no sign of precision") == 1
