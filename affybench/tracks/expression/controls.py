"""Control methods, which show what the scores reward. Only ``truth`` reads the design."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.cluster.hierarchy import fcluster, linkage
lazy from scipy.special import fdtri

from affybench.model.design import Design
from affybench.model.types import Floats, Ints
from affybench.pipeline.recipes import Recipe, load_recipe
lazy from affybench.model.results import MethodInfo

# Computes log2 values from those of the base recipe, given the probe sets and the design.
type Transform = Callable[[Floats, tuple[str, ...], Design], Floats]

_RESIDUAL_FRACTION = 0.1
_SIGNIFICANCE_LEVEL = 1e-4


@dataclass(frozen=True)
class Control:
    """A transformation of the log2 values of a built-in measure."""

    name: str
    description: str
    transform: Transform
    base: str = "rma"
    """The name of the measure."""
    is_normalised: bool = True
    """If False, the measure's normalisation steps are removed."""

    def load_base_recipe(self) -> Recipe:
        recipe = load_recipe(self.base)
        if self.is_normalised:
            return recipe
        steps = tuple(step for step in recipe.steps if step.stage != "normalise")
        return replace(recipe, name=self.name, steps=steps)

    def get_info(self) -> MethodInfo:
        return MethodInfo(self.name, "control", self.description)


def _build_truth(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    """Return the design's values. A level that the design does not specify is RMA's mean."""
    values = np.repeat(rma.mean(axis=1, keepdims=True), rma.shape[1], axis=1)
    if design.kind in ("dilution", "replicates"):
        labels = np.array(design.tissues or design.groups)
        for label in set(labels):
            values[:, labels == label] = rma[:, labels == label].mean(axis=1, keepdims=True)
        values += np.log2(design.amounts or 1)
    if design.kind == "two-group":
        ratios = np.array([design.fold_changes.get(name, 1.0) for name in probe_sets])
        values[:, design.comparisons[0][1]] += np.log2(ratios)[:, None]
    if design.spikes:
        row_by_name = {name: row for row, name in enumerate(probe_sets)}
        amounts = design.concentrations
        # Zero has no log, so it is replaced by half of the lowest positive concentration.
        logs = np.log2(np.maximum(amounts, amounts[amounts > 0].min() / 2))
        values[[row_by_name[spike] for spike in design.spikes]] = 8 + logs.T
    return values


def _draw_noise(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return np.random.default_rng(0).normal(8, 1, rma.shape)


def _halve_values(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return rma / 2


def _double_values(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return rma * 2


def _keep_values(values: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return values


def _add_noise(values: Floats, sd: float) -> Floats:
    return values + np.random.default_rng(0).normal(0, sd, values.shape)


def _add_small_noise(values: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return _add_noise(values, 0.02)


def _remove_signal(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return _add_noise(np.broadcast_to(rma.mean(axis=1, keepdims=True), rma.shape), 0.001)


def _shrink_low_variance_rows(rma: Floats, factor: float) -> Floats:
    means, sds = rma.mean(axis=1, keepdims=True), rma.std(axis=1, keepdims=True)
    return np.where(sds < 3 * np.median(sds), means + (rma - means) * factor, rma)


def _flatten_rows(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return _shrink_low_variance_rows(rma, 0.01)


def _shrink_rows(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    return _shrink_low_variance_rows(rma, 0.35)


def _cluster_arrays(rma: Floats) -> Ints:
    """Infer replicate groups by average-linkage clustering on the most variable probe sets."""
    count = rma.shape[1]
    if count < 4:
        return np.zeros(count, dtype=np.int64)
    sds = rma.std(axis=1)
    most_variable = np.argsort(-sds)[: max(20, len(rma) // 100)]
    tree = linkage((rma[most_variable] * sds[most_variable, None]).T, "average")
    # Cut at the largest ratio of heights, among the cuts with a mean cluster size of 2 or more.
    heights = tree[count // 2 - 1 :, 2] + 1e-9
    cut = heights[np.argmax(heights[1:] / heights[:-1])]
    return np.asarray(fcluster(tree, cut, "distance") - 1, dtype=np.int64)


def _compute_cluster_means(rma: Floats, clusters: Ints) -> Floats:
    same_cluster = clusters[:, None] == clusters
    return np.asarray(rma @ (same_cluster / same_cluster.sum(axis=0)))


def _shrink_to_clusters(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    means = _compute_cluster_means(rma, _cluster_arrays(rma))
    return means + _RESIDUAL_FRACTION * (rma - means)


def _shrink_significant_rows_to_clusters(
    rma: Floats, probe_sets: tuple[str, ...], design: Design
) -> Floats:
    clusters = _cluster_arrays(rma)
    means, count = _compute_cluster_means(rma, clusters), int(clusters.max()) + 1
    df = max(count - 1, 1), max(rma.shape[1] - count, 1)
    between, within = means.var(axis=1) / df[0], (rma - means).var(axis=1) / df[1]
    is_significant = between > fdtri(*df, 1 - _SIGNIFICANCE_LEVEL) * within
    return np.where(is_significant[:, None], means + _RESIDUAL_FRACTION * (rma - means), rma)


def _project_on_components(rma: Floats, probe_sets: tuple[str, ...], design: Design) -> Floats:
    means = rma.mean(axis=1, keepdims=True)
    centred = rma - means
    leading = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -max(1, rma.shape[1] // 4) :]
    return np.asarray(means + centred @ leading @ leading.T)


CONTROLS = {
    control.name: control
    for control in (
        Control(
            "truth",
            "Control: the design's own values, with no noise and no differences between samples.",
            _build_truth,
        ),
        Control("noise", "Control: independent normal noise.", _draw_noise),
        Control("no-signal", "Control: each gene's mean by RMA, plus tiny noise.", _remove_signal),
        Control("rma-halved", "Control: RMA's log2 values, halved.", _halve_values),
        Control("rma-doubled", "Control: RMA's log2 values, doubled.", _double_values),
        Control(
            "rma-unnormalised",
            "Control: RMA without its normalisation.",
            _keep_values,
            is_normalised=False,
        ),
        Control(
            "rma-flattened",
            "Control: RMA, with every probe set under 3 times the median SD shrunk 100-fold.",
            _flatten_rows,
        ),
        Control(
            "rma-shrunk",
            "Control: RMA, with every probe set under 3 times the median SD shrunk to 0.35.",
            _shrink_rows,
        ),
        Control(
            "rma-clustered",
            "Control: RMA, with each array shrunk by 90% towards the mean of its cluster.",
            _shrink_to_clusters,
        ),
        Control(
            "rma-clustered-hits",
            "Control: as rma-clustered, but only for genes that clearly differ between clusters.",
            _shrink_significant_rows_to_clusters,
        ),
        Control(
            "rma-components",
            "Control: RMA, keeping only the leading quarter of its principal components.",
            _project_on_components,
        ),
        Control(
            "farms-jittered",
            "Control: FARMS, plus noise of SD 0.02.",
            _add_small_noise,
            base="farms",
        ),
    )
}
