"""Scores against affycomp 1.83, limma and R."""

import io

import numpy as np
import pandas as pd
import pytest

from affybench.data.dataset_registry import load_dataset
from affybench.data.design_sheets import read_design
from affybench.metrics.scoring import score_expression
from tests.metrics import cases


def assert_scores_match(scores, expected):
    for metric, value in zip(expected.metric, expected.value, strict=True):
        # affycomp breaks ties by row order, and lets rounding decide an exactly two-fold change.
        tolerance = 1e-6 * max(1, abs(value))
        if "auc_fp" in metric or metric.endswith("_auc"):
            tolerance = 0.0002
        elif metric.endswith(("afp", "atp")):
            tolerance = 0.006 * value
        assert scores[metric] == pytest.approx(value, abs=tolerance), metric


@pytest.mark.parametrize("name", ["hgu95a-mas5", "hgu133a-synthetic", "dilution-synthetic"])
def test_scores_match_affycomp(shared, name):
    expected = pd.read_csv(shared / "reference/scores.csv").query("matrix == @name")
    design = load_dataset(expected.dataset.iloc[0]).design
    expression = cases.read_expression(shared / f"data/matrices/{name}.csv.gz", design, "linear")
    assessment = score_expression(expression, design)
    assert_scores_match(assessment.scores, expected)
    assert assessment.scores.keys() - assessment.resamples.keys() == {"floored_fraction"}
    assert not assessment.exclusion_reasons
    assert sum(a.nbytes for curve in assessment.curves.values() for a in curve.values()) < 400_000
    if name == "hgu95a-mas5":
        assert assessment.ideals["auc_fp100"] == pytest.approx(1 - 15 / (2 * 115))


@pytest.fixture(scope="module")
def score_real_arrays(shared):
    def score_method(method):
        path = shared / f"reference/hgu95a-spikein/{method}.csv.gz"
        probe_sets = tuple(pd.read_csv(path, usecols=[0]).iloc[:, 0])
        design, _ = read_design(shared / "data/hgu95a-spikein/sampleinfo.txt", probe_sets)
        return score_expression(cases.read_expression(path, design), design)

    return score_method


@pytest.mark.parametrize("method", ["rma", "mas5"])
def test_scores_on_a_design_sheet_match_affycomp(shared, score_real_arrays, method):
    expected = pd.read_csv(shared / "reference/hgu95a-spikein/scores.csv")
    assert_scores_match(score_real_arrays(method).scores, expected[expected.method == method])


@pytest.mark.parametrize(
    ("method", "is_excluded"),
    [("farms", True), ("gcrma", False), ("gcrma-pm", False), ("vsn", False)],
)
def test_flattening_is_excluded_and_a_floor_is_not(score_real_arrays, method, is_excluded):
    assert bool(score_real_arrays(method).exclusion_reasons) == is_excluded


def test_two_group_scores_match_r(r, tmp_path):
    design = cases.create_two_groups((3, 5))
    expression = cases.simulate_expression(design, noise=0.5)
    values = expression.values.round(1)
    truth = np.log2(list(design.fold_changes.values()))
    np.savetxt(tmp_path / "x.txt", np.column_stack([truth, values]))
    stdout = r(
        """x <- as.matrix(read.table(args[1])); truth <- x[, 1]; x <- x[, -1]
        g <- rep(0:1, c(3, 5)); changed <- truth != 0
        auc <- function(s) {
          s <- round(s, 9)
          wilcox.test(s[changed], s[!changed], exact = FALSE)$statistic[[1]] /
            sum(changed) / sum(!changed)
        }
        p <- function(equal) apply(x, 1, function(y) t.test(y ~ g, var.equal = equal)$p.value)
        fit <- eBayes(lmFit(x, cbind(1, g))); d <- fit$coefficients[, 2]
        called <- p.adjust(fit$p.value[, 2], "BH") <= 0.05
        r <- cor(x); sds <- c(apply(x[, g == 0], 1, sd), apply(x[, g == 1], 1, sd))
        scores <- c(
          full_auc_fc = auc(abs(d)), full_auc_t = auc(-log(p(TRUE))),
          full_auc_welch = auc(-log(p(FALSE))), full_auc_moderated_t = auc(-log(fit$p.value[, 2])),
          bh_power = mean(called[changed]), bh_fdp = mean(!changed[called]),
          fc_slope = coef(lm(d ~ truth))[[2]], replicate_sd_median = median(sds),
          replicate_correlation = mean(r[upper.tri(r) & outer(g, g, "==")]))
        write.csv(data.frame(metric = names(scores), value = scores), row.names = FALSE)""",
        tmp_path / "x.txt",
        packages=["limma"],
    )
    expression.values[:] = values
    assert_scores_match(
        score_expression(expression, design).scores, pd.read_csv(io.StringIO(stdout))
    )
