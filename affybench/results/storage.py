"""Write and read a results directory. docs/running.md describes its files."""

import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import numpy as np
lazy from filelock import FileLock

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.results import BenchmarkResult
from affybench.results.manifest import (
    DATA_DIRECTORY,
    MANIFEST_FORMAT,
    MANIFEST_KIND,
    ManifestHeader,
    NamedArrays,
    StoredManifest,
    decode_results,
    encode_results,
)
from affybench.results.merging import merge_results
from affybench.results.migration import JsonObject, migrate_manifest
from affybench.runtime.cache import hash_values
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputDirectory
from affybench.runtime.paths import write_atomically

MANIFEST_FILE_NAME = "manifest.json"
SCORES_FILE_NAME = "scores.csv"
VERDICT_FILE_NAME = "verdict.csv"
REPORT_FILE_NAME = "report.html"
GATE_SUMMARY_FILE_NAME = "check.md"

_LOCK = ".lock"
# Only files with such relative paths are deleted or copied, whatever a manifest lists.
_MANAGED_PATH = re.compile(rf"({DATA_DIRECTORY}/)?\w[\w.-]*")

LINKED_DATA_DIRECTORY = DiagnosticType(
    "results_linked_data_directory",
    Severity.ERROR,
    "{link} is a link, so results would be written outside {directory}.",
    "Remove the link, or pass another directory as {@out}.",
)
NOT_A_RESULTS_DIRECTORY = DiagnosticType(
    "not_a_results_directory",
    Severity.ERROR,
    f"{{directory}} is not a results directory: it has no valid {MANIFEST_FILE_NAME}.",
)
UNSUPPORTED_FORMAT = DiagnosticType(
    "results_format_unsupported",
    Severity.ERROR,
    "{directory} is in format {format}, and this release reads formats 1 to {latest}.",
    "Upgrade affybench.",
)
CORRUPT_RESULTS = DiagnosticType(
    "results_corrupt", Severity.ERROR, "{directory} is corrupt ({cause}).", "Repeat the run."
)
EDITED_FILE_COPIED = DiagnosticType(
    "results_edited_file_copied", Severity.WARNING, "{path} had been edited, and is kept as {copy}."
)
EDITED_SCORES_IGNORED = DiagnosticType(
    "results_edited_scores_ignored",
    Severity.WARNING,
    f"{{path}} has been changed. The scores in {MANIFEST_FILE_NAME} are used.",
)


def validate_results_directory(path: str | Path, names: Iterable[str]) -> OutputDirectory:
    """Reject ``path`` if saving the files ``names`` would overwrite one of another program."""

    def is_listed(file: Path) -> bool:
        # Read after the file was seen: a concurrent run renames its manifest first.
        header, _ = _read_manifest(file.parent)
        return header is not None and file.name in (MANIFEST_FILE_NAME, *header.files)

    directory = OutputDirectory.validate(path, (MANIFEST_FILE_NAME, *names), is_listed)
    if (link := directory.path / DATA_DIRECTORY).is_symlink():
        raise InputError(LINKED_DATA_DIRECTORY(link=link, directory=path))
    return directory


def save_results(
    results: BenchmarkResult, directory: Path, texts: Mapping[str, str] | None = None
) -> None:
    """Write ``results`` and ``texts`` (file name to content) to ``directory``.

    A lock serialises concurrent runs, so all the files belong to the last one.
    """
    texts = texts or {}
    validate_results_directory(directory, texts)
    directory.mkdir(parents=True, exist_ok=True)
    lock = directory / _LOCK
    if lock.is_symlink() or (lock.exists() and lock.stat().st_nlink > 1):
        lock.unlink()
    with FileLock(lock):
        header, _ = _read_manifest(directory)
        previous_digests = header.files if header else {}
        written = _write_files(results, directory, texts, previous_digests)
        for name in filter(_MANAGED_PATH.fullmatch, previous_digests.keys() - written):
            (directory / name).unlink(missing_ok=True)
        # The gate's summary describes the previous results.
        if is_gate_summary(directory / GATE_SUMMARY_FILE_NAME):
            (directory / GATE_SUMMARY_FILE_NAME).unlink()


def read_results_directories(*directories: str | Path) -> BenchmarkResult:
    """Read results directories of any released format, and merge them."""
    return merge_results([(str(each), _load_directory(Path(each))) for each in directories])


def is_gate_summary(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(b"## affybench check\n")


def _read_manifest(directory: Path) -> tuple[ManifestHeader | None, JsonObject]:
    """Return the header and the parsed JSON. The header is None if there is no valid manifest."""
    try:
        # msgspec's JSON codec supports neither NaN and infinity nor undecodable file names.
        document = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
        header = msgspec.convert(document, ManifestHeader)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None, {}
    return header if header.kind == MANIFEST_KIND else None, document


def _write_files(
    results: BenchmarkResult,
    directory: Path,
    texts: Mapping[str, str],
    previous_digests: Mapping[str, str],
) -> set[str]:
    """Write all the files, and return the relative paths that the manifest lists.

    Everything is staged before anything is renamed, and data files are named by their content,
    so the previous results stay valid until the manifest is renamed.
    """
    text_digests = {name: hash_values(text.encode()) for name, text in texts.items()}
    manifest, data_files = encode_results(results, text_digests)
    document = msgspec.to_builtins(manifest, enc_hook=np.generic.item)
    with OutputDirectory(directory).stage() as stage_file:
        # Files are renamed in reverse order: the data, the manifest, and then the texts.
        for name, text in texts.items():
            stage_file(name).write_bytes(text.encode())
        stage_file(MANIFEST_FILE_NAME).write_text(json.dumps(document, indent=1), encoding="ascii")
        for name, arrays in data_files.items():
            np.savez(stage_file(name), allow_pickle=False, **arrays)
        _copy_edited_files(directory, previous_digests)
    return set(manifest.files)


def _copy_edited_files(directory: Path, digests: Mapping[str, str]) -> None:
    """Back up each text file whose digest has changed, except the report: ``report`` edits it."""
    for name in filter(_MANAGED_PATH.fullmatch, digests.keys() - {REPORT_FILE_NAME}):
        path = directory / name
        if path.suffix != ".npz" and path.is_file() and not path.is_symlink():
            content = path.read_bytes()
            digest = hash_values(content)
            if digest != digests[name]:
                copy = path.with_stem(f"{path.stem}-edited-{digest[:8]}")
                with write_atomically(copy, follow_symlinks=False) as temporary_path:
                    temporary_path.write_bytes(content)
                emit_diagnostic(EDITED_FILE_COPIED(path=path, copy=copy.name))


def _load_directory(directory: Path) -> BenchmarkResult:
    def read_arrays(name: str) -> NamedArrays:
        with (directory / name).open("rb") as stream, np.load(stream) as archive:
            return dict(archive)

    header, document = _read_manifest(directory)
    if header is None:
        raise InputError(NOT_A_RESULTS_DIRECTORY(directory=directory))
    if not 1 <= header.format <= MANIFEST_FORMAT:
        raise InputError(
            UNSUPPORTED_FORMAT(directory=directory, format=header.format, latest=MANIFEST_FORMAT)
        )
    try:
        read_migrated = migrate_manifest(document, read_arrays)
        results = decode_results(msgspec.convert(document, StoredManifest), read_migrated)
    except (
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        EOFError,
        FileNotFoundError,
        zipfile.BadZipFile,
    ) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(CORRUPT_RESULTS(directory=directory, cause=cause)) from None
    scores_path, expected_digest = directory / SCORES_FILE_NAME, header.files.get(SCORES_FILE_NAME)
    is_listed = expected_digest is not None and scores_path.exists()
    if is_listed and hash_values(scores_path.read_bytes()) != expected_digest:
        emit_diagnostic(EDITED_SCORES_IGNORED(path=scores_path))
    return results
