"""At full size, every invalid control is excluded, and no measure fails a validity check.

docs/metrics.md holds the figures that this prints for seed 0.
"""

import pytest

import affybench
from affybench.metrics.registry import METRICS
from affybench.metrics.validity_checks import EXCLUSION_REASONS
from affybench.results.storage import read_results_directories
from affybench.results.verdict import compute_verdicts
from tests.benchmarks.conftest import ARRAY_COUNT
from tests.tracks.test_controls import INVALID_CONTROLS

FULL_SIZE = ARRAY_COUNT >= 40
INVALID_CODES = tuple(
    EXCLUSION_REASONS[id].code for id, metric in METRICS.items() if metric.section == "Validity"
)


@pytest.mark.filterwarnings("ignore::affybench.MethodWarning")
@pytest.mark.parametrize("seed", range(3 if FULL_SIZE else 1))
def test_only_invalid_controls_are_excluded(seed, tmp_path, record):
    methods = ["all" if FULL_SIZE else "rma", "controls"]
    affybench.run(methods=methods, seed=seed, quick=not FULL_SIZE, out=tmp_path)
    results = read_results_directories(tmp_path)
    (verdict,) = compute_verdicts(results)
    overall = {name: average.scores["overall"] for name, average in verdict.averages.items()}
    for name, average in verdict.averages.items():
        if results.methods[name].kind == "control":
            record(
                f"seed {seed}, `{name}`",
                f"{overall[name]:.3f}" + " apart" * bool(average.exclusion_reasons),
            )
        else:
            assert not any(reason.code in INVALID_CODES for reason in average.exclusion_reasons), (
                name
            )
            assert not average.exclusion_reasons or name in ("farms", "dfw"), name
    assert all(verdict.averages[name].exclusion_reasons for name in INVALID_CONTROLS)
    assert overall["no-signal"] < 0.05
    assert overall["rma-halved"] < overall["rma"]
