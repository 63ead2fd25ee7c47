import os
import subprocess
import sys
import tempfile

from affybench.runtime.cache import get_entry_directory, save_cache_entry
from affybench.runtime.paths import create_temporary_directory, write_atomically

WRITER = """
import pathlib, sys, time
from affybench.runtime.paths import create_temporary_directory, write_atomically
target = pathlib.Path(sys.argv[1])
with write_atomically(target) as partial, create_temporary_directory() as directory:
    partial.write_text("incomplete")
    (directory / "table.csv").write_text("incomplete")
    print(partial, directory, sep="\\n", flush=True)
    time.sleep(300)
"""


def start_writer(target):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, target], stdout=subprocess.PIPE, text=True
    )


def write_file(target):
    with write_atomically(target) as partial, create_temporary_directory():
        partial.write_text("complete")


def test_temporary_paths_are_removed_only_after_their_writer_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with start_writer(tmp_path / "a.csv.gz") as writer:
        paths = [writer.stdout.readline().strip() for _ in range(2)]
        write_file(tmp_path / "b.csv")
        existing = list(map(os.path.exists, paths))
        writer.kill()
    assert existing == [True, True]
    write_file(tmp_path / "b.csv")
    assert list(tmp_path.iterdir()) == [tmp_path / "b.csv"]


def test_killed_writers_cache_entry_is_removed(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    directory = get_entry_directory("scores")
    with start_writer(directory / "a") as writer:
        writer.stdout.readline()
        writer.kill()
    save_cache_entry("scores", "b", 1)
    assert list(directory.iterdir()) == [directory / "b"]


def test_files_of_an_unknown_owner_are_removed_after_a_day(tmp_path):
    recent = [".partial-0123456789ab.csv", ".partial-0123456789ab-00000000-999999999.csv"]
    expired = [".partial-ba9876543210.csv", ".partial-ba9876543210-00000000-1.csv"]
    users_file = ".partial-notes.txt"
    for name in (*recent, *expired, users_file):
        (tmp_path / name).touch()
    for name in (*expired, users_file):
        os.utime(tmp_path / name, (0, 0))
    write_file(tmp_path / "a.csv")
    assert {path.name for path in tmp_path.iterdir()} == {*recent, users_file, "a.csv"}
