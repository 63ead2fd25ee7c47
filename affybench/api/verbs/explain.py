"""``explain``: attribute the differences between methods and a reference."""

from dataclasses import dataclass, field

lazy import pandas as pd

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list
from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, validate_names
from affybench.options.declaration import Option
from affybench.options.results import RESULTS, RankingOptions, SelectionOptions
from affybench.options.types import Names, ResultSources
from affybench.runtime.diagnostics import emit_diagnostic
lazy from affybench.api.result_loading import load_results
lazy from affybench.model.results import DatasetResult
lazy from affybench.results.score_attribution import (
    attribute_difference,
    get_method_values,
    get_probe_values,
)

_TABLES = ("parts", "spikes", "concentration", "brightness", "false_positives")

PROBES_NOT_STORED = DiagnosticType(
    "probes_not_stored",
    Severity.ERROR,
    "{dataset} was scored from finished matrices, which hold no probes.",
    "Use values(), or add a built-in method to the run so that the arrays are read.",
)
PROBE_SET_NOT_STORED = DiagnosticType(
    "probe_set_not_stored",
    Severity.ERROR,
    '"{probe_set}" is not among the spikes or the named false positives, and the results keep the '
    "values of no others.",
)
NOTHING_TO_COMPARE = DiagnosticType(
    "explain_nothing_to_compare",
    Severity.ERROR,
    "no data set here has scores for both {reference} and another method.",
    "Run them together, or choose another {@reference}.",
)
SPIKES_NOT_STORED = DiagnosticType(
    "spikes_not_stored",
    Severity.WARNING,
    "These results were stored without their spikes, so only `parts` has rows.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The tables that ``affybench.explain`` describes."""

    reference: str
    parts: pd.DataFrame
    spikes: pd.DataFrame
    concentration: pd.DataFrame
    brightness: pd.DataFrame
    false_positives: pd.DataFrame
    _datasets: list[DatasetResult] = field(default_factory=list)

    def __repr__(self) -> str:
        others = format_name_list(_TABLES[1:])
        return f"Differences from {self.reference}; see also {others}\n{self.parts}"

    def probes(self, probe_set: str, dataset: str | None = None) -> pd.DataFrame:
        """The raw log2 PM of a spike or a named false positive: a row for each probe."""
        result = self._find_dataset(probe_set, dataset)
        values = get_probe_values(result, probe_set)
        if values is None:
            raise InputError(PROBES_NOT_STORED(dataset=result.name))
        return pd.DataFrame(values, pd.RangeIndex(1, len(values) + 1, name="probe"), result.arrays)

    def values(self, probe_set: str, dataset: str | None = None) -> pd.DataFrame:
        """The methods' log2 values of a spike, or of one of their own worst false positives."""
        result = self._find_dataset(probe_set, dataset)
        values = get_method_values(result, probe_set)
        return pd.DataFrame(list(values.values()), pd.Index(values, name="method"), result.arrays)

    def _find_dataset(self, probe_set: str, name: str | None) -> DatasetResult:
        validate_names("data set", to_list(name), (each.name for each in self._datasets))
        matches = [
            each
            for each in self._datasets
            if name in (None, each.name) and get_method_values(each, probe_set)
        ]
        if not matches:
            raise InputError(PROBE_SET_NOT_STORED(probe_set=probe_set))
        if len(matches) > 1:
            names = format_name_list(each.name for each in matches)
            raise InputError(f"several data sets have {probe_set}. Name one: {names}.")
        return matches[0]


@declare_verb(
    SelectionOptions,
    results=RESULTS,
    reference=Option('The method to compare with. Default: that of the run, or else "rma".'),
)
def explain(
    *results: ResultSources,
    reference: str | None = None,
    methods: Names | None = None,
    datasets: Names | None = None,
) -> Explanation:
    """Show where each method gains on a reference method, and where it loses.

    {parameters}

    Returns
    -------
    Explanation
        Five tables, each with the columns ``dataset``, ``simulated`` and ``method``. Columns
        that begin with ``reference_`` hold the reference's value.

        ``parts``
            The overall score and its parts: ``difference``, its 90% interval from ``low`` to
            ``high``, and ``overall_gain``, which adds up to the overall difference.
        ``spikes``, ``concentration``, ``brightness``
            The true changes, split three ways. ``found`` is the share that ranking by fold
            change finds, and ``size`` the reported log ratio over the true one. ``found_gain``
            adds up to the difference in ``step_auc_fp100`` (for two groups, ``full_auc_fc``),
            and ``accuracy_gain`` to that in ``accuracy``, unless one is cut off at 0. A change's
            concentration is the higher of its two; two groups are split by true fold change.
        ``false_positives``
            Each method's twenty worst and then the reference's, by name. ``rate`` and
            ``reference_rate`` are the shares of pairs of arrays in which the probe set seems to
            change two-fold; for two groups, 1 if it is a discovery.

        Its ``probes(name)`` and ``values(name)`` give the raw probes and the methods' values
        behind any spike or named false positive.

    Examples
    --------
    >>> scores = affybench.run("sim-hgu95a", methods=["rma", "mas5"], quick=True)
    >>> why = affybench.explain(scores, reference="rma")
    >>> len(why.spikes)
    16
    >>> why.probes(why.spikes["spike"][0]).shape
    (16, 59)
    """
    loaded = load_results(results, RankingOptions(reference=reference, rank_by=""))
    reference = loaded.reference or "rma"
    validate_names("reference method", to_list(reference), loaded.methods)
    method_names = validate_names("method", to_list(methods), loaded.methods) or list(
        loaded.methods
    )
    names = validate_names("data set", to_list(datasets), (each.name for each in loaded.datasets))
    selected = [each for each in loaded.datasets if not names or each.name in names]
    pairs = [
        (dataset, attribute_difference(loaded, dataset, method, reference))
        for dataset in selected
        for method in method_names
        if method != reference and {method, reference} <= dataset.get_assessments().keys()
    ]
    if not pairs:
        raise InputError(NOTHING_TO_COMPARE(reference=reference))
    if loaded.has_original_overall_score:
        emit_diagnostic(SPIKES_NOT_STORED())

    def concatenate_table(table: str) -> pd.DataFrame:
        rows = {
            (dataset.name, dataset.simulated, pair.method): getattr(pair, table)
            for dataset, pair in pairs
            if len(getattr(pair, table))
        }
        labels = ["dataset", "simulated", "method"]
        if not rows:
            return pd.DataFrame(columns=labels)
        stacked: pd.DataFrame = pd.concat(rows, names=labels)
        return stacked.reset_index(labels).reset_index(drop=True)

    return Explanation(
        reference, **{table: concatenate_table(table) for table in _TABLES}, _datasets=selected
    )
