"""Files and directories that the user names as outputs: validated first, written atomically."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.runtime.paths import to_absolute_path, write_atomically

OUTPUT_IS_INPUT = DiagnosticType(
    "output_is_input",
    Severity.ERROR,
    "{option:option} {path} is also an input, which would be lost.",
    "Choose another name.",
)
OUTPUT_IS_DIRECTORY = DiagnosticType(
    "output_is_directory", Severity.ERROR, "{option:option} {path} is a directory.", "Name a file."
)
OUTPUT_EXISTS = DiagnosticType(
    "output_exists",
    Severity.ERROR,
    "{option:option} {path} exists, and would be overwritten.",
    "Choose another name, or remove the file.",
)
OUTPUT_NOT_WRITABLE = DiagnosticType(
    "output_not_writable",
    Severity.ERROR,
    "{option:option} {path} cannot be written: {ancestor} is not a writable directory.",
    "Choose another path.",
)
UNSUPPORTED_SUFFIX = DiagnosticType(
    "unsupported_suffix",
    Severity.ERROR,
    "{option:option} {path} has an unsupported suffix.",
    "End the name with one of {suffixes:list20}.",
)
FOREIGN_FILES = DiagnosticType(
    "foreign_files",
    Severity.ERROR,
    "{option:option} {path} contains {names:list}, which this command would overwrite.",
    "Choose another directory.",
)


@dataclass(frozen=True)
class OutputFile:
    """A file to write, at an absolute path. A symbolic link there is followed."""

    path: Path

    @classmethod
    def validate(
        cls,
        path: str | Path,
        option: str = "out",
        *,
        suffixes: Collection[str] = (),
        inputs: Iterable[object] = (),
        can_overwrite: bool = True,
    ) -> OutputFile:
        """Check the value ``path`` of ``option`` before any work.

        Its name must end in one of ``suffixes``, if there are any, and it must be none of those
        ``inputs`` that are paths.
        """
        target, details = to_absolute_path(path), {"option": option, "path": path}
        if target.is_dir():
            raise InputError(OUTPUT_IS_DIRECTORY(**details))
        if target.exists():
            input_paths = (
                to_absolute_path(source) for source in inputs if isinstance(source, str | Path)
            )
            if any(source.exists() and target.samefile(source) for source in input_paths):
                raise InputError(OUTPUT_IS_INPUT(**details))
        if not can_overwrite and target.exists(follow_symlinks=False):
            raise InputError(OUTPUT_EXISTS(**details))
        if suffixes and not target.name.lower().endswith(tuple(suffixes)):
            raise InputError(UNSUPPORTED_SUFFIX(**details, suffixes=suffixes))
        if target.is_file() or not target.exists():
            _require_writable_ancestor(target.parent, details)
        return cls(target)

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a temporary path, which replaces this file only if the block completes."""
        with write_atomically(self.path, follow_symlinks=True) as staged_path:
            yield staged_path

    def write_text(self, text: str) -> None:
        with self.stage() as staged_path:
            staged_path.write_bytes(text.encode())


@dataclass(frozen=True)
class OutputDirectory:
    """A directory to write files into, at an absolute path.

    A symbolic link inside it is replaced and not followed, since anyone may have put it there.
    """

    path: Path

    @classmethod
    def validate(
        cls,
        path: str | Path,
        file_names: Iterable[str],
        is_replaceable: Callable[[Path], bool] = lambda file: False,
        option: str = "out",
    ) -> OutputDirectory:
        """Check before any work that each of ``file_names`` is absent or ``is_replaceable``."""
        directory, details = to_absolute_path(path), {"option": option, "path": path}
        _require_writable_ancestor(directory, details)
        existing_files = [file for name in file_names if (file := directory / name).exists()]
        if names := [file.name for file in existing_files if not is_replaceable(file)]:
            raise InputError(FOREIGN_FILES(**details, names=names))
        return cls(directory)

    @contextmanager
    def stage(self) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a file's name to its temporary path.

        No file is replaced unless the block completes. The first staged is then replaced last.
        """
        with ExitStack() as stack:
            yield lambda name: stack.enter_context(write_atomically(self.path / name))

    def write_text(self, name: str, text: str) -> None:
        self.write_texts({name: text})

    def write_texts(self, texts: Mapping[str, str]) -> None:
        """Write each text to the file of its name."""
        with self.stage() as stage_file:
            for name, text in texts.items():
                stage_file(name).write_bytes(text.encode())


def has_marker(markers: Mapping[str, str], file: Path) -> bool:
    """Return whether ``file`` contains the text by which ``markers`` identifies our own output."""
    return file.is_file() and markers[file.name].encode() in file.read_bytes()


def _require_writable_ancestor(directory: Path, details: Mapping[str, object]) -> None:
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(OUTPUT_NOT_WRITABLE(**details, ancestor=ancestor))
