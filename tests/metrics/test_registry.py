from dataclasses import replace

import numpy as np
import pytest

from affybench.metrics.assessment_builder import UNMET_REQUIREMENTS, AssessmentBuilder
from affybench.metrics.registry import CORRELATION, METRICS, SCORE, get_metric
from tests.conftest import ROOT
from tests.raising import raises_diagnostic


def test_manual_lists_every_metric_and_validity_limit():
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    for id, metric in METRICS.items():
        assert f"`{id.removeprefix('fc2_')}`" in page
        if metric.limit is not None:
            row = next(line for line in page.splitlines() if line.startswith(f"| `{id}` |"))
            assert f" {metric.limit:.2g} |" in row


def test_declarations_name_known_requirements_and_citations():
    references = (ROOT / "reports/references.bib").read_text(encoding="utf-8")
    for metric in METRICS.values():
        assert set(metric.needs) <= UNMET_REQUIREMENTS.keys()
        assert not metric.citation or f"{{{metric.citation}," in references


@pytest.mark.parametrize(("template", "expected"), [(CORRELATION, -0.5), (SCORE, 0)])
@pytest.mark.parametrize("id", ["spearman", "auc_r2_correlation"])
def test_bounds_come_from_the_declaration_and_not_from_the_id(monkeypatch, template, expected, id):
    monkeypatch.setitem(METRICS, id, replace(template, id=id))
    builder = AssessmentBuilder(store_curves=False, change_count=1)
    builder.add_score(id, np.array([-0.5]), None)
    assert builder.assessment.scores == {id: expected}


def test_only_redefined_metrics_have_a_new_version():
    assert {id for id, metric in METRICS.items() if metric.version > 1} == {
        "linearity",
        "precision",
    }


def test_overall_components_have_an_ideal_of_one():
    components = [metric for metric in METRICS.values() if metric.weight]
    assert {(metric.ideal, metric.better) for metric in components} == {(1, "higher")}


def test_local_slopes_are_declared_for_any_concentration():
    assert get_metric("local_slope_0.25").label == "Local slope at 0.25 pM"
    assert get_metric("local_slope_1e-05").better == "nearer"
    with raises_diagnostic("misspelt_name", kind="metric", name="local_slope_xyz"):
        get_metric("local_slope_xyz")
    with raises_diagnostic("misspelt_name", suggestion="signal_slope"):
        get_metric("signal_slop")
