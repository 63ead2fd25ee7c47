"""Write, read and migrate saved fits: what a recipe learned from reference arrays.

A fit is a NumPy ``.npz`` without pickles. Its entry ``about`` is JSON. The others are named
``STEP/fitted/NAME`` or ``STEP/by_probe_set/NAME``, where steps count from 0, and from format 2
also ``reference/probe_sets`` and ``reference/expected``. Key names are released: never rename one.
"""

import hashlib
import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
lazy from zipfile import ZipFile

import msgspec
import numpy as np

import affybench
from affybench.model.chip import Chip
from affybench.model.diagnostics import DiagnosticType, Severity, format_name_list
from affybench.model.errors import InputError, MethodFailed
from affybench.model.interface import format_option
from affybench.pipeline.recipes import Recipe
from affybench.pipeline.reference_profile import ReferenceProfile, sample_probe_sets, select_probes
from affybench.pipeline.step_executor import FittedStates, FittedStepState
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.steps.contract import Learned

FIT_FORMAT = 2
_CHIP_WIDE, _BY_ROW = "fitted", "by_probe_set"
_REFERENCE_SETS, _REFERENCE_VALUES = "reference/probe_sets", "reference/expected"

FIT_FORMAT_UNKNOWN = DiagnosticType(
    "fit_format_unknown",
    Severity.ERROR,
    "{path} is a fit of format {version}, and this release reads formats up to {supported}.",
    "Upgrade affybench.",
)
FIT_CORRUPT = DiagnosticType(
    "fit_corrupt",
    Severity.ERROR,
    "{path} is corrupt, or is not a fit ({cause}).",
    "Restore it from a copy, or make it again with {@save_fit}.",
)
FIT_RECIPE_MISMATCH = DiagnosticType(
    "fit_recipe_mismatch",
    Severity.ERROR,
    "{path} is a fit of another recipe: {stored} ({stored_steps}), not {method} ({steps}).",
    "Use that recipe, or make a fit of this one with {@save_fit}.",
)
FIT_CODE_MISMATCH = DiagnosticType(
    "fit_code_mismatch",
    Severity.ERROR,
    "{path} was made before your own steps changed: the code of {steps:list}, a value that it "
    "reads or, for a step passed as an object, the version of Python.",
    "Make the fit again with {@save_fit}.",
)
FIT_CODE_UNVERIFIED = DiagnosticType(
    "fit_code_unverified",
    Severity.WARNING,
    "{path} records only the outer function of {steps:list}, so an edit to nested code or to a "
    "helper cannot be detected.",
    "Make the fit again with {@save_fit}.",
)
FIT_LAYOUT_MISMATCH = DiagnosticType(
    "fit_layout_mismatch",
    Severity.ERROR,
    "{path} was made with another layout ({stored}) than these arrays have ({chip}).",
    "Give the {@layout} that the fit had, or make a fit for this one.",
)


class _Version(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["affybench fit"]
    format: int


class FitHeaderV1(_Version, frozen=True, kw_only=True):
    affybench: str
    method: str
    steps: list[dict[str, Any]]
    # A hash for each plug-in step.
    own_code: list[str]
    chip: str
    layout: str
    arrays: list[str]
    # The shape of every other entry.
    entries: dict[str, tuple[int, ...]]


class StoredReference(msgspec.Struct, frozen=True):
    statistic: Literal["levels", "probe_effects"]
    limit: float


class FitHeaderV2(FitHeaderV1, frozen=True, kw_only=True):
    # Whether ``own_code`` covers a step's outer function or file alone, or all the code it uses.
    own_code_scope: Literal["outer", "full"]
    reference: StoredReference | None


def _decode_header(text: str, path: Path) -> FitHeaderV2:
    """Decode the entry ``about`` of any format, and migrate it to the current one."""
    match msgspec.json.decode(text, type=_Version).format:
        case 1:
            fields = msgspec.structs.asdict(msgspec.json.decode(text, type=FitHeaderV1))
            fields["format"] = 2
            return FitHeaderV2(**fields, own_code_scope="outer", reference=None)
        case 2:
            return msgspec.json.decode(text, type=FitHeaderV2)
        case version:
            raise InputError(FIT_FORMAT_UNKNOWN(path=path, version=version, supported=FIT_FORMAT))


def _decode_profile(header: FitHeaderV2, entries: Learned, chip: Chip) -> ReferenceProfile | None:
    """Return the stored profile or, if there is none, the one that the steps' tables imply."""
    if header.reference is None:
        return _infer_profile(header, entries, chip)
    statistic, limit = header.reference.statistic, header.reference.limit
    return ReferenceProfile(statistic, entries[_REFERENCE_SETS], entries[_REFERENCE_VALUES], limit)


def _infer_profile(header: FitHeaderV2, entries: Learned, chip: Chip) -> ReferenceProfile | None:
    """Recover a profile from a fit of format 1, which does not record the reference's spread.

    Each limit lies above the distances of the similar arrays in ``docs/upgrading.md``. The
    tables of plug-in steps, and those fitted after an MM correction, say too little of raw PMs.
    """
    stages = [next(iter(step.items())) for step in header.steps]
    if header.own_code or any(stage == "correct" for stage, _ in stages):
        return None
    backgrounds = {name for stage, name in stages if stage == "background"}
    tables = {key.rpartition("/")[2]: values for key, values in entries.items()}
    sets, starts = sample_probe_sets(chip), chip.offsets[:-1]

    if "level" in tables and not backgrounds:
        return ReferenceProfile("levels", sets, tables["level"][sets], 0.12)
    if ("normalise", "rank-lowess") in stages and not backgrounds:
        smooth = np.empty(len(chip.pm))
        smooth[tables["order"]] = np.interp(
            tables["ranks"], tables["anchors"], tables["mean_smooth"]
        )
        levels = np.add.reduceat(smooth, starts) / np.diff(chip.offsets)
        return ReferenceProfile("levels", sets, levels[sets], 0.12)
    for name, limit in ("dfw", 0.13), ("farms", 0.23):
        if ("summary", name) in stages and not backgrounds:
            # The intercept is the level times (1 - gain), so it tells nothing at a gain near 1.
            gains = np.add.reduceat(tables["weights"], starts)
            sets = sets[gains[sets] < 0.5]
            levels = tables["intercept"][sets] / (1 - gains[sets])
            return ReferenceProfile("levels", sets, levels, limit) if len(sets) > 1 else None
    if "probe_effects" in tables:
        limit = 0.19 if backgrounds - {"rma"} else 0.085 if chip.has_mm else 0.16
        effects = tables["probe_effects"][select_probes(chip, sets)[0]]
        return ReferenceProfile("probe_effects", sets, effects, limit)
    return None


@dataclass(frozen=True, eq=False)
class SavedFit:
    """A recipe's fitted states, with what identifies their reference arrays."""

    recipe: Recipe
    chip: Chip
    array_names: tuple[str, ...]
    states: FittedStates
    # None if an old file holds nothing from which to recover it.
    profile: ReferenceProfile | None
    # For each plug-in step, the hash of its code before it ran.
    code_hashes: list[str]


def write_fit(path: Path, fit: SavedFit) -> None:
    """Write ``fit`` in the current format. The caller makes the write atomic."""
    entries = {
        f"{index}/{part}/{name}": np.asarray(values)
        for index, state in fit.states.items()
        for part, tables in [
            (_CHIP_WIDE, state.chip_wide),
            (_BY_ROW, state.by_row),
        ]
        for name, values in tables.items()
    }
    if invalid := [name for name, values in entries.items() if values.dtype.hasobject]:
        raise MethodFailed(
            f"a fit can store only numbers and text, unlike {format_name_list(invalid)}."
        )
    assert fit.profile is not None
    entries[_REFERENCE_SETS] = fit.profile.probe_sets
    entries[_REFERENCE_VALUES] = fit.profile.expected
    header = FitHeaderV2(
        kind="affybench fit",
        format=FIT_FORMAT,
        affybench=affybench.__version__,
        method=fit.recipe.name,
        steps=_encode_steps(fit.recipe),
        own_code=fit.code_hashes,
        own_code_scope="full",
        chip=fit.chip.name,
        layout=hash_layout(fit.chip),
        # JSON cannot hold the surrogates that stand for a file name's undecodable bytes.
        arrays=[name.encode(errors="replace").decode() for name in fit.array_names],
        entries={name: values.shape for name, values in entries.items()},
        reference=StoredReference(fit.profile.statistic, fit.profile.limit),
    )
    about = np.array(msgspec.json.encode(header).decode())
    with path.open("wb") as stream:
        np.savez(stream, allow_pickle=False, about=about, **entries)


def load_fit(path: Path, recipe: Recipe, chip: Chip) -> SavedFit:
    """Read the fit at ``path``, and verify that it was made with ``recipe`` and ``chip``."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Create a fit with {format_option('save_fit')}.")
    content = path.read_bytes()
    try:
        header, entries = _decode_archive(content, path)
        states = _collect_states(entries)
    except InputError, MemoryError:
        raise
    except Exception as error:
        # On corrupt bytes, zipfile, its decompressors and NumPy raise a dozen unrelated types.
        raise InputError(FIT_CORRUPT(path=path, cause=str(error) or repr(error))) from None
    if header.steps != (steps := _encode_steps(recipe)):
        raise InputError(
            FIT_RECIPE_MISMATCH(
                path=path,
                stored=header.method,
                stored_steps=_format_steps(header.steps),
                method=recipe.name,
                steps=_format_steps(steps),
            )
        )
    _verify_plugin_code(header, recipe, path)
    if header.layout != hash_layout(chip):
        raise InputError(FIT_LAYOUT_MISMATCH(path=path, stored=header.chip, chip=chip.name))
    profile = _decode_profile(header, entries, chip)
    return SavedFit(recipe, chip, tuple(header.arrays), states, profile, header.own_code)


def _decode_archive(content: bytes, path: Path) -> tuple[FitHeaderV2, Learned]:
    with ZipFile(io.BytesIO(content)) as archive:

        def read_entry(name: str) -> Any:
            # zipfile verifies the CRC at a member's end, which np.load does not always reach.
            member = io.BytesIO(archive.read(f"{name}.npy"))
            return np.lib.format.read_array(member, allow_pickle=False)

        header = _decode_header(str(read_entry("about")), path)
        shapes = header.entries
        return header, {name: read_entry(name).reshape(shapes[name]) for name in shapes}


def _collect_states(entries: Learned) -> FittedStates:
    states: FittedStates = defaultdict(FittedStepState)
    for key, values in entries.items():
        match key.split("/", 2):
            case index, part, name if part == _CHIP_WIDE:
                states[int(index)].chip_wide[name] = values
            case index, part, name if part == _BY_ROW:
                states[int(index)].by_row[name] = values
    return states


def _verify_plugin_code(header: FitHeaderV2, recipe: Recipe, path: Path) -> None:
    plugins = [(str(step), step.plugin) for step in recipe.steps if step.plugin]
    is_full = header.own_code_scope == "full"
    hashes = [plugin.compute_code_hash() if is_full else plugin.source_key for _, plugin in plugins]
    if hashes != header.own_code:
        raise InputError(FIT_CODE_MISMATCH(path=path, steps=[label for label, _ in plugins]))
    objects = [label for label, plugin in plugins if callable(plugin.origin)]
    if objects and not is_full:
        emit_diagnostic(FIT_CODE_UNVERIFIED(path=path, steps=objects))


def _encode_steps(recipe: Recipe) -> list[dict[str, Any]]:
    """Return the steps as they are after a round trip through JSON."""
    text = msgspec.json.encode([step.to_table() for step in recipe.steps], enc_hook=_encode_scalar)
    return msgspec.json.decode(text, type=list[dict[str, Any]])


def _encode_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else repr(value)


def _format_steps(steps: list[dict[str, Any]]) -> str:
    return "; ".join(" ".join(f"{key}={value}" for key, value in step.items()) for step in steps)


def hash_layout(chip: Chip) -> str:
    """Hash the layout of ``chip``. Fits store the result, so it must never change."""
    digest = hashlib.sha256("\n".join(chip.probe_sets).encode())
    for numbers in ([chip.rows, chip.cols], chip.offsets, chip.pm, chip.mm):
        digest.update(np.asarray(numbers, "<i8").tobytes())
    return digest.hexdigest()
