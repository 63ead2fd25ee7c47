"""Group the probes of whole-transcript chips into the probe sets or genes of a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from affybench.formats import limits
from affybench.formats.layouts.cdf import assemble_chip
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Ints

TARGET_NOT_APPLICABLE = DiagnosticType(
    "target_not_applicable",
    Severity.ERROR,
    "{target:@target}: {layout} has only one grouping of its probes.",
    "Omit the option; it is for Gene ST, Exon ST and HTA chips.",
)

# The first three define genes, from the best supported exons to all predicted exons.
TARGETS = ("core", "extended", "full", "probeset")


@dataclass(frozen=True, eq=False)
class ProbeCells:
    """The perfect matches of a grid, with a cell listed once for each probe set that has it."""

    rows: int
    cols: int
    probe_set_ids: Ints
    pm: Ints
    # -1 where a probe has no mismatch partner.
    mm: Ints


@dataclass(frozen=True, eq=False)
class GroupMembership:
    """Probe set ``probe_set_ids[i]`` belongs to the group ``groups[i]``."""

    probe_set_ids: Ints
    groups: Sequence[str]

    @classmethod
    def from_probe_sets(cls, probe_set_ids: Ints) -> GroupMembership:
        """Return one group for each probe set, named by its id."""
        ids = np.unique(probe_set_ids)
        return cls(ids, list(map(str, ids.tolist())))


def group_probes(name: str, probes: ProbeCells, membership: GroupMembership, target: str) -> Chip:
    """Join probes to groups as oligo does: keep repeats, and omit probes in no group."""
    id_order = np.argsort(membership.probe_set_ids, kind="stable")
    ids = membership.probe_set_ids[id_order]
    first_matches = ids.searchsorted(probes.probe_set_ids, "left")
    match_counts = ids.searchsorted(probes.probe_set_ids, "right") - first_matches
    limits.check_limit(int(match_counts.sum()), limits.MAX_PROBES, "probes")
    probe_indices = np.repeat(np.arange(len(match_counts)), match_counts)
    member_indices = id_order[
        np.arange(len(probe_indices))
        + (first_matches - (np.cumsum(match_counts) - match_counts))[probe_indices]
    ]
    used_members = np.flatnonzero(np.bincount(member_indices, minlength=len(ids)))
    index_by_group: dict[str, int] = {}
    group_indices = np.zeros(len(ids), np.int64)
    group_indices[used_members] = [
        index_by_group.setdefault(membership.groups[index], len(index_by_group))
        for index in used_members.tolist()
    ]
    cells = probes.pm[probe_indices], probes.mm[probe_indices]
    chip = assemble_chip(
        name, probes.rows, probes.cols, list(index_by_group), group_indices[member_indices], *cells
    )
    return replace(chip, target=target)


def look_up_values(keys: Ints, values: Ints, query_keys: Ints) -> Ints:
    """Return the value of each key in ``query_keys``, or -1 if it is not in ``keys``."""
    if not len(keys):
        return np.full(len(query_keys), -1)
    order = np.argsort(keys, kind="stable")
    indices = order[keys[order].searchsorted(query_keys).clip(max=len(keys) - 1)]
    return np.where(keys[indices] == query_keys, values[indices], -1)


def reject_target(target: str | None, layout: str) -> None:
    """Raise if ``target`` is set, for a ``layout`` that has no targets."""
    if target:
        raise InputError(TARGET_NOT_APPLICABLE(target=target, layout=layout))
