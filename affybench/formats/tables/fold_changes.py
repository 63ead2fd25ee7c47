"""Read the true fold changes of a two-group study."""

import re
from collections.abc import Sequence

import numpy as np

from affybench.formats.tables.cell_parsing import format_cells, is_number
from affybench.formats.tables.numeric import read_numeric_table
from affybench.formats.tables.reader import TableSource, get_source_name, read_cells
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.name_matching import find_names, require_unique

# Golden Spike's codes (Choe et al. 2005, Genome Biology 6:R16).
_EMPTY_CODE, _MIXED_CODE = -1, -2
_VERSUS_PATTERN = "(vs|versus|over)"
_CONTROL_NAMES = {"control", "ctrl", "ctl", "reference", "baseline", "untreated"}

GROUP_COUNT_NOT_TWO = DiagnosticType(
    "group_count_not_two",
    Severity.ERROR,
    "{source}: true fold changes need two groups, not {count}: {groups:list}.",
)
INVALID_RATIO_COLUMNS = DiagnosticType(
    "invalid_ratio_columns",
    Severity.ERROR,
    "{source} must have a header, the probe sets, and one column of ratios (not logs). Its "
    "columns of numbers are: {columns:list}.",
)
INVALID_RATIOS = DiagnosticType(
    "invalid_ratios",
    Severity.ERROR,
    "{source}: these are not ratios: {cells}.",
    "Write 1 for no change and 0.5 for a halving, and omit probe sets that should not be scored.",
)
CHANGED_PROBE_SETS_ABSENT = DiagnosticType(
    "changed_probe_sets_absent",
    Severity.ERROR,
    "{source} has {count} changed probe sets that the data lack: {probe_sets:list}.",
    "Add them to the matrix, or remove them from the table.",
)
NO_CONTRAST_IN_RATIOS = DiagnosticType(
    "no_contrast_in_ratios",
    Severity.ERROR,
    "{source} must list both changed probe sets and unchanged ones (ratio 1).",
)
AMBIGUOUS_RATIO_DIRECTION = DiagnosticType(
    "ambiguous_ratio_direction",
    Severity.ERROR,
    "{source} does not say which group its ratios are relative to.",
    'Head the column "{second}/{first}" or "{first}/{second}".',
)

FOLD_CHANGE_DIRECTION = DiagnosticType(
    "fold_change_direction",
    Severity.INFO,
    "True fold changes are {treated} over {control}, known for {changed_count:,} changed and "
    "{null_count:,} unchanged probe sets.",
)
EMPTY_PROBE_SETS_UNCHANGED = DiagnosticType(
    "empty_probe_sets_unchanged",
    Severity.INFO,
    "The {count:,} probe sets coded -1 (nothing spiked) count as unchanged.",
)
LISTED_PROBE_SETS_ABSENT = DiagnosticType(
    "listed_probe_sets_absent",
    Severity.INFO,
    "The data lack {count:,} of the table's unchanged or coded probe sets.",
)
PROBE_SETS_WITHOUT_TRUTH = DiagnosticType(
    "probe_sets_without_truth",
    Severity.INFO,
    "The {count:,} probe sets coded -2 or not listed are not scored.",
)


def read_fold_changes(
    source: TableSource, probe_sets: Sequence[str] | None, groups: Sequence[str], sheet: object
) -> tuple[str, dict[str, float], list[Diagnostic]]:
    """Return the control group, each scored probe set's ratio to it, and diagnostics.

    ``groups`` holds the group of each array, and ``sheet`` names their source in messages.
    """
    source_name = get_source_name(source)
    group_names = sorted(set(groups))
    if len(group_names) != 2:
        raise InputError(
            GROUP_COUNT_NOT_TWO(source=sheet, count=len(group_names), groups=group_names)
        )
    # In a matrix, a column headed "fold change" would be annotation.
    table = read_numeric_table(source, required=list(read_cells(source, quiet=True).columns))
    heading = table.columns[0]
    if table.shape[1] > 1 or is_number(heading) or re.search(r"(\b|_)log", heading, re.IGNORECASE):
        raise InputError(INVALID_RATIO_COLUMNS(source=source_name, columns=table.columns))
    require_unique(table.index, "probe set", source_name)
    ratios = table.to_numpy()[:, 0]
    # Without the code -1, a -2 is more likely a halving written with a sign.
    is_code = np.isin(ratios, (_EMPTY_CODE, _MIXED_CODE)) & (_EMPTY_CODE in ratios)
    if (is_invalid := ~is_code & ~(np.isfinite(ratios) & (ratios > 0))).any():
        raise InputError(
            INVALID_RATIOS(source=source_name, cells=format_cells(table, is_invalid[:, None]))
        )

    ratio_by_name = dict(zip(table.index, ratios.tolist(), strict=True))
    if probe_sets is not None:
        index_by_name = find_names(list(ratio_by_name), probe_sets, source_name)
        changed = [name for name, ratio in ratio_by_name.items() if ratio > 0 and ratio != 1]
        if absent_changed := [name for name in changed if name not in index_by_name]:
            raise InputError(
                CHANGED_PROBE_SETS_ABSENT(
                    source=source_name, count=len(absent_changed), probe_sets=absent_changed
                )
            )
        ratio_by_name = {
            probe_sets[index]: ratio_by_name[name] for name, index in index_by_name.items()
        }
    scored = {
        name: abs(ratio_by_name[name])
        for name in sorted(ratio_by_name)
        if ratio_by_name[name] != _MIXED_CODE
    }
    null_count = list(scored.values()).count(1)
    if null_count in (0, len(scored)):
        raise InputError(NO_CONTRAST_IN_RATIOS(source=source_name))

    control, treated = _order_groups(group_names, heading, source_name)
    notes = [
        FOLD_CHANGE_DIRECTION(
            treated=treated,
            control=control,
            changed_count=len(scored) - null_count,
            null_count=null_count,
        )
    ]
    if empty_count := list(ratio_by_name.values()).count(_EMPTY_CODE):
        notes.append(EMPTY_PROBE_SETS_UNCHANGED(count=empty_count))
    if absent_count := len(table) - len(ratio_by_name):
        notes.append(LISTED_PROBE_SETS_ABSENT(count=absent_count))
    if unscored_count := len(probe_sets or ratio_by_name) - len(scored):
        notes.append(PROBE_SETS_WITHOUT_TRUTH(count=unscored_count))
    return control, scored, notes


def _order_groups(names: list[str], heading: str, source_name: str) -> tuple[str, str]:
    """Return the denominator and the numerator, from ``heading`` or else from the group names."""
    first, second = names
    orders = ((first, second), (second, first))

    def heading_contains(pattern: str) -> bool:
        return bool(re.search(rf"(^|[\W_]){pattern}($|[\W_])", heading, re.IGNORECASE))

    for control, treated in orders:
        # R's make.names replaces a slash with a point.
        if heading_contains(
            rf"{re.escape(treated)}([ ._]*(/|:|{_VERSUS_PATTERN})[ ._]*|\.){re.escape(control)}"
        ):
            return control, treated
    # A heading that gives a direction in other words may mean the opposite of the groups' names.
    has_direction = (
        "/" in heading
        or heading_contains(_VERSUS_PATTERN)
        or all(map(heading_contains, map(re.escape, names)))
    )
    for control, treated in () if has_direction else orders:
        folded = control.casefold(), treated.casefold()
        # Golden Spike's groups are C, for control, and S.
        if folded == ("c", "s") or (
            folded[0] in _CONTROL_NAMES and folded[1] not in _CONTROL_NAMES
        ):
            return control, treated
    raise InputError(AMBIGUOUS_RATIO_DIRECTION(source=source_name, first=first, second=second))
