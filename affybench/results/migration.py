"""Upgrade a parsed manifest of an earlier format to the current one. No score is changed.

A key that an earlier format merely lacks needs no migration: it has a default in the schema.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from affybench.model.results import OVERALL
from affybench.results.manifest import MANIFEST_FORMAT, NamedArrays
from affybench.runtime.cache import hash_values
lazy from affybench.data.dataset_registry import list_dataset_names, load_dataset

type JsonObject = dict[str, Any]
type ArrayReader = Callable[[str], NamedArrays]

# The built-in methods of release 0.1.0, each with a prefix of the digest of its steps.
_BUILT_IN_DIGESTS = {
    "dchip": "483e5630f3",
    "dchip-pm": "7644757f44",
    "dfw": "063d03c994",
    "farms": "5944035fe7",
    "flw-pm": "18fabf8daa",
    "flw1": "afa1d28266",
    "flw2": "32b09dd77c",
    "gcrma": "a45f1564fd",
    "gcrma-eb": "fb32c3d1f9",
    "gcrma-pm": "ea0a4bba46",
    "gla": "3a8a791a68",
    "lad": "7d2ddcf84a",
    "lad-treatment": "056f167653",
    "mas4": "1a2073438b",
    "mas5": "48d9045e78",
    "plm": "6b3f891d75",
    "rma": "3630076246",
    "vsn": "ccf4e30ee0",
}
_METRIC_CITATIONS = {
    "signal_slope": "cope2004",
    "dilution_slope": "cope2004",
    "auc_weighted": "irizarry2006",
    "step_auc_fp100": "zhou2005",
    "moderated_t_auc": "smyth2004",
    "lrmse": "brock2008",
}
# From format 2, an exclusion reason is a clause that follows the method's name.
_EXCLUSION_REASONS = {"most nulls are flat": "makes most unchanged genes flat"}
# From format 2, tables generate this note, and only if they show a zero spread.
_ZERO_SPREAD_NOTE = "An SD or IQR of 0.000"
# The code of each exclusion reason of formats 1 and 2, by the start of its text.
_EXCLUSION_CODES = {
    r"is told which arrays|uses replicate labels": "uses_replicate_labels",
    r"makes \d+% of the unchanged": "false_positives_inflated",
    r"hides differences": "replicate_variation_removed",
    r"smooths its hits": "changed_genes_smoothed",
    r"shrinks small changes": "small_changes_shrunk",
    r"flattens quiet genes|makes most unchanged genes flat": "unchanged_genes_flattened",
}
# The codes by which the methods text omits a note, with named groups for the details that it needs.
_NOTE_CODES = {
    r"Columns of the design sheet that": "sheet_columns_ignored",
    r"The design sheet has no .* to exclude": "excluded_arrays_not_in_sheet",
    r"The sheet marks no replicates": "no_replicates_marked",
    r"The data lack .* of the table's": "listed_probe_sets_absent",
    r"Local slopes are left out": "local_slopes_omitted",
    r"The housekeeping genes are those of": "housekeeping_file_used",
    r"Housekeeping genes that name no spot": "housekeeping_genes_not_found",
    r"The spots are named from": "array_list_used",
    r"Left out with \S+: (?P<array>.*)\.": "array_excluded",
    r"chose ": "imputer_selected",
}
# The last sentence of a note is its caveat or its hint if it matches one of these.
_NOTE_PATTERN = re.compile(
    r"(?P<template>.*?\.) (?:(?P<caveat>(?:Replicates that touch it|Judge it on) .*)"
    r"|(?P<hint>(?:Choose the column|Add a \"group\"|If they were made|Give the method itself).*))"
)
# Format 1 stored the full ROC curve of any statistic as "roc_full". The first of these metrics
# that has a score identifies the statistic, which is otherwise the fold change.
_FULL_ROC_IDS = {
    "full_auc_moderated_t": "roc_full",
    "standardised_auc": "roc_full_standardised",
    "log_ratio_auc": "roc_full_log_ratio",
}


def migrate_manifest(document: JsonObject, read_arrays: ArrayReader) -> ArrayReader:
    """Upgrade ``document`` in place, from its ``format`` to ``MANIFEST_FORMAT``.

    Return a reader that upgrades the keys of the data files that ``read_arrays`` reads.
    """
    if document["format"] < 2:
        _migrate_from_format_1(document)
    if document["format"] < 3:
        for dataset in document["datasets"]:
            _update_published_scores(dataset)
            _wrap_messages(dataset)
        # Format 2 too, because release 0.2.0 saved the curves of format 1 with their ids.
        read_arrays = _rename_full_roc_curves(document["datasets"], read_arrays)
    document["format"] = MANIFEST_FORMAT
    return read_arrays


def _migrate_from_format_1(document: JsonObject) -> None:
    for method in document["methods"]:
        method["built_in"] = _is_built_in(method)
    for metric in document["metrics"]:
        metric["citation"] = _METRIC_CITATIONS.get(metric["id"], "")
    for dataset in document["datasets"]:
        for assessment in filter(None, (entry["assessment"] for entry in dataset["entries"])):
            reasons, notes = assessment["apart"], assessment["notes"]
            assessment["apart"] = [_EXCLUSION_REASONS.get(reason, reason) for reason in reasons]
            assessment["notes"] = [note for note in notes if not note.startswith(_ZERO_SPREAD_NOTE)]


def _is_built_in(method: JsonObject) -> bool:
    # A built-in method that is not a recipe has a single step, named after the method.
    if method["steps"] == [{"stage": "method", "name": method["name"]}]:
        return True
    return _BUILT_IN_DIGESTS.get(method["name"]) == hash_values(json.dumps(method["steps"]))[:10]


def _update_published_scores(dataset: JsonObject) -> None:
    """Take the published scores and their sources from the registry, if it has the stored ones.

    Format 1 named no sources, and both earlier formats gave some leaderboard entries the name of
    a measure that does not reproduce them.
    """
    if not dataset["published"] or dataset["name"] not in list_dataset_names():
        return
    current = load_dataset(dataset["name"])
    if all(
        any(stored.items() <= scores.items() for scores in current.published.values())
        for stored in dataset["published"].values()
    ):
        dataset.update(published=current.published, published_sources=current.published_sources)


def _wrap_messages(dataset: JsonObject) -> None:
    """Replace each text of ``dataset`` by a ``StoredMessage`` that is displayed as that text."""
    assessments = [entry["assessment"] for entry in dataset["entries"] if entry["assessment"]]
    has_overall = any(OVERALL in assessment["scores"] for assessment in assessments)
    for owner in (dataset, *assessments):
        owner["notes"] = [_wrap_note(note, has_overall) for note in owner["notes"]]
    dataset["flagged"] = {
        array: [_wrap_text(reason, "warning") for reason in reasons]
        for array, reasons in dataset.get("flagged", {}).items()
    }
    for entry in dataset["entries"]:
        entry["reason"] = _wrap_text(entry["reason"], "error") if entry["reason"] else None
    for assessment in assessments:
        assessment["apart"] = [_wrap_exclusion_reason(reason) for reason in assessment["apart"]]
        assessment["left_out"] = {
            id: _wrap_text(reason, "info") for id, reason in assessment["left_out"].items()
        }


def _wrap_text(text: str, severity: str) -> JsonObject:
    template = text.replace("{", "{{").replace("}", "}}")
    return {"code": "migrated_text", "severity": severity, "template": template}


def _wrap_note(text: str, has_overall: bool) -> JsonObject:
    message = _wrap_text(text, "warning" if "left out" in text else "info")
    for pattern, code in _NOTE_CODES.items():
        if match := re.match(pattern, text):
            message |= {"code": code, "details": match.groupdict()}
    if match := _NOTE_PATTERN.fullmatch(message["template"]):
        message |= match.groupdict("")
        # Format 1 stored a caveat on the overall score even for data that have none.
        if not has_overall and "overall score" in message["caveat"]:
            del message["caveat"]
    return message


def _wrap_exclusion_reason(text: str) -> JsonObject:
    message = _wrap_text(text, "warning")
    codes = (code for pattern, code in _EXCLUSION_CODES.items() if re.match(pattern, text))
    message["code"] = next(codes, message["code"])
    if percentage := re.search(r"(\d+)%", text):
        message["template"] = message["template"].replace(percentage[0], "{value:.0%}", 1)
        message["details"] = {"value": int(percentage[1]) / 100}
    return message


def _rename_full_roc_curves(datasets: list[JsonObject], read_arrays: ArrayReader) -> ArrayReader:
    """Give each "roc_full" curve the id of its statistic, in the manifest and in the data files."""
    new_prefixes: dict[tuple[str, str], str] = {}
    for dataset in datasets:
        for index, entry in enumerate(dataset["entries"]):
            if (assessment := entry["assessment"]) and "roc_full" in assessment["curves"]:
                ids = (id for metric, id in _FULL_ROC_IDS.items() if metric in assessment["scores"])
                curve_id, curves = next(ids, "roc_full_fc"), assessment["curves"]
                curves[curves.index("roc_full")] = curve_id
                new_prefixes[dataset["data"], f"{index}/roc_full"] = f"{index}/{curve_id}"

    def read_renamed_arrays(path: str) -> NamedArrays:
        arrays = {}
        for key, array in read_arrays(path).items():
            prefix, _, name = key.rpartition("/")
            arrays[f"{new_prefixes.get((path, prefix), prefix)}/{name}"] = array
        return arrays

    return read_renamed_arrays
