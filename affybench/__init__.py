"""Benchmark Affymetrix expression measures.

Most functions mirror the command of the same name, and return pandas objects. ``run`` ranks
measures, and ``express`` computes one. ``open_arrays``, ``recipe`` and ``probe_matrix`` are the
pieces for building your own, and ``affybench.steps.contract`` says how to write a step.
"""

lazy from affybench.api.verbs.analyses import lad, qc
lazy from affybench.api.verbs.benchmark import run, score
lazy from affybench.api.verbs.check import check
lazy from affybench.api.verbs.datasets import fetch, simulate
lazy from affybench.api.verbs.explain import Explanation, explain
lazy from affybench.api.verbs.express import express
lazy from affybench.api.verbs.figure import figure
lazy from affybench.api.verbs.list_registry import list
lazy from affybench.api.verbs.matrices import impute, prepare, two_colour
lazy from affybench.api.verbs.probes import export, open_arrays, probe_matrix
lazy from affybench.api.verbs.recipe import recipe
lazy from affybench.api.verbs.reports import report, table, verdict
lazy from affybench.api.verbs.sweep import sweep
lazy from affybench.model.chip import Arrays
lazy from affybench.model.errors import (
    InputError,
    MethodFailed,
    MethodWarning,
    ResultWarning,
    Unsupported,
)
lazy from affybench.pipeline.recipes import Recipe

__version__ = "0.3.0"

__all__ = [
    "Arrays",
    "Explanation",
    "InputError",
    "MethodFailed",
    "MethodWarning",
    "Recipe",
    "ResultWarning",
    "Unsupported",
    "check",
    "explain",
    "export",
    "express",
    "fetch",
    "figure",
    "impute",
    "lad",
    "list",
    "open_arrays",
    "prepare",
    "probe_matrix",
    "qc",
    "recipe",
    "report",
    "run",
    "score",
    "simulate",
    "sweep",
    "table",
    "two_colour",
    "verdict",
]
