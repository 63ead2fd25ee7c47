"""The methods and metrics of the imputation track. Importing it does not import scikit-learn."""

from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

from affybench.tracks.table_task import (
    TableMethod,
    create_error_metric,
    create_gain_metric,
    get_table_method,
)
lazy from affybench.tracks.imputation.base import Imputer

SIMULATED = "sim-matrix"
TITLE = "Log ratios of genes in co-regulated clusters, simulated"
KIND = "imputation"
MASKED_PERCENTAGES = (2, 5, 15)


class _ImputerSpec(NamedTuple):
    class_path: str
    """``module:class`` within this package."""
    description: str
    citation: str = ""
    neighbour_metric: str = ""


_IMPUTERS = {
    "zero": _ImputerSpec("base:Zero", "A log value of 0."),
    "row-mean": _ImputerSpec("base:RowMean", "The mean of the gene's observed values."),
    "knn": _ImputerSpec(
        "neighbours:KNN",
        "The weighted mean of the 10 nearest genes.",
        citation="troyanskaya2001",
        neighbour_metric="euclidean",
    ),
    "knn-correlation": _ImputerSpec(
        "neighbours:KNN",
        "The weighted mean of the 10 most correlated genes, rescaled.",
        citation="troyanskaya2001",
        neighbour_metric="correlation",
    ),
    "ols": _ImputerSpec(
        "neighbours:OLS",
        "Regressions on each of the 10 nearest genes.",
        citation="bo2004",
        neighbour_metric="euclidean",
    ),
    "ols-correlation": _ImputerSpec(
        "neighbours:OLS",
        "Regressions on each of the 10 most correlated genes.",
        citation="bo2004",
        neighbour_metric="correlation",
    ),
    "svd": _ImputerSpec(
        "components:SVD", "Regression on the leading eigengenes.", citation="troyanskaya2001"
    ),
    "local-svd": _ImputerSpec(
        "neighbours:LocalSVD",
        "Regression on the eigengenes of the 20 nearest genes.",
        neighbour_metric="euclidean",
    ),
    "local-svd-correlation": _ImputerSpec(
        "neighbours:LocalSVD",
        "Regression on the eigengenes of the 20 most correlated genes.",
        neighbour_metric="correlation",
    ),
    "pls": _ImputerSpec(
        "components:PLS", "Partial least squares on all the genes.", citation="nguyen2004"
    ),
    "lsa": _ImputerSpec(
        "neighbours:LSA",
        "An adaptive combination of regressions on genes and on arrays.",
        citation="bo2004",
    ),
    "lls": _ImputerSpec(
        "neighbours:LLS", "Local least squares on many correlated genes.", citation="kim2005"
    ),
    "bpca": _ImputerSpec("components:BPCA", "Bayesian principal components.", citation="oba2003"),
    "entropy": _ImputerSpec(
        "selection:EntropySelection",
        "The method with the lowest predicted error at the matrix's entropy.",
        citation="brock2008",
    ),
    "self-training": _ImputerSpec(
        "selection:SelfTraining",
        "Whichever of lsa, bpca, lls and pls has the lowest error on held-out values.",
        citation="brock2008",
    ),
}
METHODS = {
    name: TableMethod(
        name, spec.description, (spec.citation,) if spec.citation else (), is_control=name == "zero"
    )
    for name, spec in _IMPUTERS.items()
}

_SECTION = "Imputation error"
_create_error_metric = partial(
    create_error_metric, kind=KIND, section=_SECTION, citation="brock2008"
)
METRICS = {
    metric.id: metric
    for metric in (
        create_gain_metric(
            "recovery",
            "Recovery",
            "1 − LRMSE / the SD of all values: 0 for a constant estimate, and 1 for no error.",
            kind=KIND,
            section=_SECTION,
        ),
        _create_error_metric(
            "lrmse", "LRMSE", "The root mean squared error in log₂ units, averaged over the rates."
        ),
        *(
            _create_error_metric(
                f"lrmse_{percentage}",
                f"LRMSE, {percentage}% hidden",
                f"The LRMSE with {percentage}% of values hidden.",
            )
            for percentage in MASKED_PERCENTAGES
        ),
    )
}


def create_imputer(name: str) -> Imputer:
    """Return a new, unfitted transformer for the built-in method ``name``."""
    spec = _IMPUTERS[get_table_method(name, METHODS).name]
    imputer_class: type[Imputer] = resolve_name(f"affybench.tracks.imputation.{spec.class_path}")
    return imputer_class(**{"metric": spec.neighbour_metric} if spec.neighbour_metric else {})
