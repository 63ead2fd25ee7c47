"""Build a Design from a sheet, whose columns determine its kind."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np

from affybench.data import designs
from affybench.formats.tables.cell_parsing import parse_numbers
from affybench.formats.tables.fold_changes import read_fold_changes
from affybench.formats.tables.reader import TableSource
from affybench.formats.tables.sample_sheets import DESIGN_HEADINGS, SampleSheet
from affybench.model.arguments import to_list
from affybench.model.design import Design, group_indices
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, create_unknown_name_error
from affybench.model.interface import format_option
from affybench.model.name_matching import find_names
from affybench.model.types import Floats

_PROBE_SET_PATTERN = re.compile(r".*[_.](at|st)|affx[-.].*|x?\d{5,}", re.IGNORECASE)

TOO_FEW_DESIGN_ARRAYS = DiagnosticType(
    "too_few_design_arrays", Severity.ERROR, "{source}: a design needs at least two arrays."
)
UNRECOGNISED_NUMERIC_COLUMNS = DiagnosticType(
    "unrecognised_numeric_columns",
    Severity.ERROR,
    "{source}: {columns:list} is numeric but is not named like a probe set.",
    "Correct the heading, or list it under `ignore` in the data-set file.",
)
UNKNOWN_SPIKE = DiagnosticType(
    "unknown_spike",
    Severity.ERROR,
    '{source}: the column "{column}" looks like a spike, but the data have no such probe set.',
    "Correct the heading, or add the probe set to the matrix.",
)
MISSPELT_SPIKE = DiagnosticType(
    "misspelt_spike",
    Severity.ERROR,
    UNKNOWN_SPIKE.template,
    'Did you mean "{suggestion}"? ' + UNKNOWN_SPIKE.hint,
)
MISSPELT_HEADING = DiagnosticType(
    "misspelt_heading",
    Severity.ERROR,
    '{source}: the column "{column}" would be ignored. Did you mean "{suggestion}"?',
    "Rename it to that, or to a less similar name.",
)
INVALID_SPIKE_IN = DiagnosticType("invalid_spike_in", Severity.ERROR, "{source}: {cause}")
NO_PAIRS_IN_BLOCKS = DiagnosticType(
    "no_pairs_in_blocks",
    Severity.ERROR,
    "{source}: no block contains two arrays with different concentrations, so no arrays can be "
    "compared.",
    'Correct the "block" column, or remove it.',
)
ZERO_AMOUNT = DiagnosticType(
    "zero_amount",
    Severity.ERROR,
    "{source}: the amount is 0 for {arrays:list}.",
    "Exclude those arrays.",
)
MISSING_TISSUE_COLUMN = DiagnosticType(
    "missing_tissue_column",
    Severity.ERROR,
    '{source}: a dilution needs a "tissue" column beside "{column}", even for one tissue.',
    'If this is not a dilution, rename "{column}".',
)
MIXED_TISSUES = DiagnosticType(
    "mixed_tissues",
    Severity.ERROR,
    "{source}: each array of a dilution has exactly one of {tissues:list}, but not {arrays:list}.",
    "Exclude the mixtures.",
)
VARYING_DILUTION_CONTROLS = DiagnosticType(
    "varying_dilution_controls",
    Severity.ERROR,
    "{source}: both the amount and the concentration of {probe_sets:list} vary.",
    "A dilution's controls are the same on every array, and a spike-in has one amount.",
)
DILUTION_GROUPS_MISMATCH = DiagnosticType(
    "dilution_groups_mismatch",
    Severity.ERROR,
    "{source}: a dilution's replicates share a tissue and an amount, but the groups differ from"
    " those.",
    'Remove the groups or, if this is not a dilution, rename "amount".',
)
MISSING_GROUP_COLUMN = DiagnosticType(
    "missing_group_column",
    Severity.ERROR,
    '{source} has no "group" column, no amounts, and no spike whose concentration varies.',
    "{advice}",
)

NO_REPLICATES_MARKED = DiagnosticType(
    "no_replicates_marked", Severity.INFO, "The sheet marks no replicates.", "{advice}"
)
SHEET_COLUMNS_IGNORED = DiagnosticType(
    "sheet_columns_ignored",
    Severity.INFO,
    "Columns of the design sheet that were ignored: {columns:list30}.",
)
EXCLUDED_ARRAYS_NOT_IN_SHEET = DiagnosticType(
    "excluded_arrays_not_in_sheet",
    Severity.INFO,
    "The design sheet has no {arrays:list} to exclude.",
)
GROUPED_BY_FACTORS = DiagnosticType(
    "grouped_by_factors",
    Severity.INFO,
    "Arrays are grouped by the sheet's factors: {columns:list}.",
)
MISSING_VALUE_IS_LEVEL = DiagnosticType(
    "missing_value_is_level",
    Severity.INFO,
    "An empty cell or NA counts as a level of {columns:list}.",
)


def read_design(
    source: TableSource,
    probe_sets: Sequence[str] | None,
    *,
    fold_changes: TableSource | None = None,
    exclude: Sequence[str] = (),
    group: str | Sequence[str] | None = None,
    arrays: Sequence[str] = (),
    ignore: Collection[str] = (),
    requires_groups: bool = True,
) -> tuple[Design, tuple[Diagnostic, ...]]:
    """Read a design sheet, and return its design and the notes for the user.

    ``probe_sets`` are the matrix's or the chip's. If they are not known, columns named like probe
    sets are the spikes, and any other column of numbers must be listed in ``ignore``.
    ``group`` names the columns to use in place of "group", and ``exclude`` arrays to drop.
    ``arrays`` are the data's array names, used to find the name column. Without
    ``requires_groups``, each array forms a separate group if the sheet marks no replicates.
    """
    sheet = SampleSheet(source, exclude, to_list(group), arrays)
    if len(sheet.arrays) < 2:
        raise InputError(TOO_FEW_DESIGN_ARRAYS(source=sheet.source_name))
    groups, notes = _read_groups(sheet, list(dict.fromkeys(to_list(group))))
    blocks = sheet.read_labels("block")
    sheet.unused_columns = [name for name in sheet.unused_columns if name not in ignore]
    spikes = _find_spike_columns(sheet, probe_sets)
    concentrations = sheet.read_quantities(list(spikes.values())) if spikes else np.empty((1, 0))
    varying = [
        name for name, column in zip(spikes, concentrations.T, strict=True) if np.ptp(column)
    ]

    if fold_changes is not None:
        groups = groups or _read_replicate_labels(sheet)
        control, ratios, ratio_notes = read_fold_changes(
            fold_changes, probe_sets, groups, sheet.source_name
        )
        notes += ratio_notes
        design = designs.create_two_group_design(sheet.arrays, groups, control, ratios, blocks)
    elif dilution := _read_dilution(sheet, by_column=not groups):
        controls = dict(zip(spikes, concentrations[0].tolist(), strict=True))
        design = designs.create_dilution_design(sheet.arrays, *dilution, controls, blocks)
        _check_dilution(design, varying, groups, sheet.source_name)
    elif varying:
        design = _build_spike_in(sheet, list(spikes), concentrations, blocks, groups)
    elif groups or requires_groups or sheet.find_column("experiment"):
        design = designs.create_replicate_design(
            sheet.arrays, groups or _read_replicate_labels(sheet), blocks
        )
    else:
        notes.append(
            NO_REPLICATES_MARKED(
                candidates=_count_candidate_groups(sheet), advice=_format_group_advice(sheet)
            )
        )
        design = designs.create_replicate_design(sheet.arrays, sheet.arrays, blocks)

    if probe_sets is None and (unrecognised := sheet.find_unused_numeric_columns()):
        raise InputError(
            UNRECOGNISED_NUMERIC_COLUMNS(source=sheet.source_name, columns=unrecognised)
        )
    _reject_misspelt_headings(sheet, design)
    ignored = sheet.unused_columns + [column for column in spikes.values() if not design.spikes]
    if ignored:
        notes.append(SHEET_COLUMNS_IGNORED(columns=ignored))
    # This is not an error: it may be a CEL file that the sheet never listed.
    if absent := [name for name in exclude if name not in sheet.excluded]:
        notes.append(EXCLUDED_ARRAYS_NOT_IN_SHEET(arrays=absent))
    return design, tuple(notes)


def _read_groups(
    sheet: SampleSheet, headings: list[str]
) -> tuple[tuple[str, ...], list[Diagnostic]]:
    """Return each array's label and any notes, from ``headings``, "group" or SDRF factors."""
    columns, notes, allow_missing = [], [], False
    for heading in headings:
        if (column := sheet.find_factor(heading)) is None:
            raise create_unknown_name_error("column", heading, sheet.unused_columns)
        columns.append(column)
    if not columns and not sheet.find_column("group") and (columns := sheet.find_factors()):
        notes.append(GROUPED_BY_FACTORS(columns=columns))
        # A factor may not apply to some arrays, as a dose does not to controls. An array with no
        # factor at all is unlabelled.
        unlabelled = {column: set(sheet.find_unlabelled(column)) for column in columns}
        allow_missing = not set.intersection(*unlabelled.values())
        if allow_missing and (partial := [column for column in columns if unlabelled[column]]):
            notes.append(MISSING_VALUE_IS_LEVEL(columns=partial))
    labels = [
        sheet.read_labels(column, allow_missing=allow_missing)
        for column in dict.fromkeys(columns or ["group"])
    ]
    return tuple(", ".join(parts) for parts in zip(*labels, strict=True)), notes


def _find_spike_columns(sheet: SampleSheet, probe_sets: Sequence[str] | None) -> dict[str, str]:
    """Map each spike, in sorted order, to the column of its concentrations."""
    reserved = {sheet.find_column(heading) for heading in DESIGN_HEADINGS}
    columns = [name for name in sheet.unused_columns if name not in reserved]
    if probe_sets is None:
        return {name: name for name in columns if _PROBE_SET_PATTERN.fullmatch(name)}
    probe_set_indices = find_names(columns, probe_sets, sheet.source_name)
    spikes = {probe_sets[index]: column for column, index in probe_set_indices.items()}
    for column in sheet.find_unused_numeric_columns():
        if column in probe_set_indices or column in reserved:
            continue
        suggestion = _find_nearest_probe_set(column, probe_sets)
        if suggestion or _PROBE_SET_PATTERN.fullmatch(column):
            diagnostic_type = MISSPELT_SPIKE if suggestion else UNKNOWN_SPIKE
            raise InputError(
                diagnostic_type(source=sheet.source_name, column=column, suggestion=suggestion)
            )
    return dict(sorted(spikes.items()))


def _find_nearest_probe_set(column: str, probe_sets: Sequence[str]) -> str | None:
    """Return a probe set of which ``column`` is a misspelling, a prefix or an extension."""
    heading = column.casefold()
    words = set(re.split(r"[\s()\[\],:]+", heading))
    by_folded = {name.casefold(): name for name in probe_sets}
    for folded, name in by_folded.items():
        if folded in words or folded.startswith(f"{heading}_") or heading.startswith(f"{folded}_"):
            return name
    suggestion = get_close_matches(heading, by_folded, n=1, cutoff=0.75)
    return by_folded[suggestion[0]] if suggestion else None


def _build_spike_in(
    sheet: SampleSheet,
    spikes: list[str],
    concentrations: Floats,
    blocks: tuple[str, ...],
    groups: tuple[str, ...],
) -> Design:
    experiments = sheet.read_labels("experiment") or groups
    try:
        # Groups are the default for experiments. If both are given, both must be valid.
        for labels in (groups, experiments):
            design = designs.spike_in_design(sheet.arrays, spikes, concentrations, blocks, labels)
    except InputError as error:
        raise InputError(INVALID_SPIKE_IN(source=sheet.source_name, cause=error)) from None
    if not len(design.pairs):
        raise InputError(NO_PAIRS_IN_BLOCKS(source=sheet.source_name))
    return design


def _read_dilution(
    sheet: SampleSheet, *, by_column: bool
) -> tuple[Sequence[str], Sequence[float]] | None:
    """Read a dilution from "tissue" and "amount", or from one column of amounts per tissue."""
    amount = sheet.find_column("amount")
    if amount and len(set(sheet.get_texts(amount))) > 1:
        amounts = sheet.read_quantities([amount])[:, 0]
        if empty := [name for name, value in zip(sheet.arrays, amounts, strict=True) if not value]:
            raise InputError(ZERO_AMOUNT(source=sheet.source_name, arrays=empty))
        if not (tissues := sheet.read_labels("tissue")):
            raise InputError(MISSING_TISSUE_COLUMN(source=sheet.source_name, column=amount))
        return tissues, amounts.tolist()
    candidates = sheet.find_unused_numeric_columns() if by_column else []
    if len(candidates) < 2:
        return None
    # A tissue's column is 0 on the other tissues' arrays, and has several amounts on its own.
    values = np.nan_to_num(parse_numbers(sheet.table[candidates], sheet.source_name)).T
    names = [
        name
        for name, column in zip(candidates, values, strict=True)
        if column.min() == 0 and len(set(column)) > 2
    ]
    if len(names) < 2:
        return None
    amounts = sheet.read_quantities(names)
    mixed = [sheet.arrays[row] for row in np.flatnonzero(np.count_nonzero(amounts, axis=1) != 1)]
    if mixed:
        raise InputError(MIXED_TISSUES(source=sheet.source_name, tissues=names, arrays=mixed))
    return [names[column] for column in amounts.argmax(axis=1)], amounts.max(axis=1).tolist()


def _check_dilution(
    design: Design, varying: list[str], groups: Sequence[str], source_name: str
) -> None:
    if varying:
        raise InputError(VARYING_DILUTION_CONTROLS(source=source_name, probe_sets=varying))
    if groups and [*group_indices(groups).values()] != [*group_indices(design.groups).values()]:
        raise InputError(DILUTION_GROUPS_MISMATCH(source=source_name))


def _read_replicate_labels(sheet: SampleSheet) -> tuple[str, ...]:
    """Return the experiments as groups, or raise ``InputError`` with the candidate columns."""
    if experiments := sheet.read_labels("experiment"):
        return experiments
    raise InputError(
        MISSING_GROUP_COLUMN(
            source=sheet.source_name,
            candidates=_count_candidate_groups(sheet),
            advice=_format_group_advice(sheet),
        )
    )


def _count_candidate_groups(sheet: SampleSheet) -> list[tuple[str, int]]:
    """Return each unused column that could label replicates, with its number of groups."""
    counts = ((name, len(set(sheet.get_texts(name)))) for name in sheet.unused_columns)
    return [(name, count) for name, count in counts if 1 < count < len(sheet.arrays)]


def _format_group_advice(sheet: SampleSheet) -> str:
    candidates = [f'"{name}" ({count} groups)' for name, count in _count_candidate_groups(sheet)]
    if not candidates:
        return 'Add a "group" column that gives replicates the same label.'
    option = format_option("group")
    return f"Choose the column that marks replicates with {option}: {format_name_list(candidates)}."


def _reject_misspelt_headings(sheet: SampleSheet, design: Design) -> None:
    """Reject headings such as "blocks": ignoring one changes which arrays are compared."""
    meaningful = ("block", "experiment") if design.kind == "spike-in" else ("amount",)
    present = {name.casefold() for name in sheet.table.columns}
    for column in sheet.unused_columns:
        suggestion = get_close_matches(
            column.casefold(), set(meaningful) - present, n=1, cutoff=0.8
        )
        if suggestion:
            raise InputError(
                MISSPELT_HEADING(source=sheet.source_name, column=column, suggestion=suggestion[0])
            )
