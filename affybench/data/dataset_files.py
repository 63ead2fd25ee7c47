"""The schema of a data-set file, in format 1, and its loader. Attribute names are the TOML keys."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from affybench.data.simulator.schema import SimulatorTable
from affybench.formats.toml_schemas import convert_document
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError

INVALID_TOML = DiagnosticType(
    "invalid_dataset_toml",
    Severity.ERROR,
    "{file} is not a data-set file in TOML: {cause}.",
    "Pass a sample sheet as {@design}.",
)
NEWER_FORMAT = DiagnosticType(
    "newer_dataset_format",
    Severity.ERROR,
    "{file} has format {version}, which needs a newer affybench.",
)
MISSING_FORMAT = DiagnosticType(
    "missing_dataset_format", Severity.ERROR, "{file} must start with the line: format = {version}"
)
MISSING_PREREQUISITE = DiagnosticType(
    "missing_prerequisite_key",
    Severity.ERROR,
    '{file}: "{key}" has no effect without "{prerequisite}".',
    "Add the missing key, or remove the unused one.",
)
UNUSED_BY_SIMULATOR = DiagnosticType(
    "keys_unused_by_simulator",
    Severity.ERROR,
    "{file}: a data set with [simulator] takes no {keys:list}.",
    "Remove those keys.",
)
AMBIGUOUS_DESIGN = DiagnosticType(
    "ambiguous_dataset_design", Severity.ERROR, "{file} needs exactly one of {keys:list}."
)

FORMAT_VERSION = 1

type NonEmptyList[T] = Annotated[list[T], Meta(min_length=1)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SubsetTable(_Table, frozen=True):
    """Some experiments of the Latin square ``of``."""

    of: str
    experiments: NonEmptyList[str]


class LatinSquareTable(_Table, frozen=True):
    """Spike group ``i`` has ``levels[i + j]``, cyclically, in experiment group ``j``."""

    levels: NonEmptyList[float]
    spikes: NonEmptyList[list[str]]
    experiments: NonEmptyList[list[str]]


class SelectionTable(_Table, frozen=True):
    """The arguments of ``designs.with_selection``, with arrays by name."""

    comparisons: NonEmptyList[list[str]]
    unpaired: list[str] = field(default_factory=list)
    not_twofold: list[str] = field(default_factory=list)
    core: list[str] = field(default_factory=list)


class SourceTable(_Table, frozen=True):
    """The location of the arrays: paths, or a ``member`` of a Bioconductor ``package``."""

    arrays: str | list[str] | None = None
    package: str | None = None
    member: str | None = None
    chip: str = ""
    layout: str | None = None
    sequences: str | None = None


class DatasetFile(_Table, frozen=True):
    format: int
    title: str | None = None
    default: bool = False
    simulated: bool = False
    probe_sets: int | None = None
    sheet: str | None = None
    group: str | list[str] | None = None
    ignore: list[str] = field(default_factory=list)
    fold_changes: str | None = None
    excluded: list[str] = field(default_factory=list)
    design_of: str | None = None
    subset: SubsetTable | None = None
    latin_square: LatinSquareTable | None = None
    selection: SelectionTable | None = None
    controls: dict[str, float] = field(default_factory=dict)
    source: SourceTable = field(default_factory=SourceTable)
    simulator: SimulatorTable | None = None
    published: dict[str, dict[str, int | float]] = field(default_factory=dict)
    published_sources: dict[str, str] = field(default_factory=dict)


# Each key that would be ignored without another.
_PREREQUISITES = frozendict(
    group="sheet",
    ignore="sheet",
    fold_changes="sheet",
    latin_square="sheet",
    selection="latin_square",
)
_DESIGN_KEYS = ("sheet", "subset", "design_of")
_SIMULATED_DATASET_KEYS = ("format", "title", "default", "design_of", "simulator")


def read_dataset_file(file: Path) -> DatasetFile:
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(INVALID_TOML(file=file, cause=error)) from None
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(NEWER_FORMAT(file=file, version=version))
    if version != FORMAT_VERSION:
        raise InputError(MISSING_FORMAT(file=file, version=FORMAT_VERSION))
    content = convert_document(document, DatasetFile, file)
    _check_key_combinations(document, file)
    return content


def _check_key_combinations(document: dict[str, Any], file: Path) -> None:
    for key, prerequisite in _PREREQUISITES.items():
        if key in document and prerequisite not in document:
            raise InputError(MISSING_PREREQUISITE(file=file, key=key, prerequisite=prerequisite))
    if "simulator" not in document:
        if sum(key in document for key in _DESIGN_KEYS) != 1:
            raise InputError(AMBIGUOUS_DESIGN(file=file, keys=_DESIGN_KEYS))
    elif unused := [key for key in document if key not in _SIMULATED_DATASET_KEYS]:
        raise InputError(UNUSED_BY_SIMULATOR(file=file, keys=unused))
    elif ("design_of" in document) == ("two_groups" in document["simulator"]):
        raise InputError(AMBIGUOUS_DESIGN(file=file, keys=["design_of", "[simulator.two_groups]"]))
