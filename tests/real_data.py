"""The real data sets by name, served from the shared files by a mirror on loopback.

A test module imports both fixtures and requests ``real_data``. As a program::

    python -m tests.real_data CACHE_DIRECTORY
    python -m tests.real_data CACHE_DIRECTORY affybench run --dataset hgu95a
    python -m tests.real_data CACHE_DIRECTORY scripts.check_claims

The first form downloads and converts every data set into that cache. The others run a module
with that cache and the mirror. A plain ``affybench`` rejects these packages, because their md5
sums differ from the published ones; here the catalogue holds the sums of the repacked files.

The arrays are those of the published packages. The layouts are rebuilt from public sources.
"""

import argparse
import hashlib
import os
import runpy
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

import affybench
from affybench.data import packages
from affybench.data.layouts import find_sequences, read_layout
from affybench.runtime.cache import get_entry_directory
from affybench.runtime.paths import write_atomically
from tests.conftest import ROOT, SHARED
from tests.files import write_tar
from tests.r_objects import encode_cdf_data, encode_probe_data

DATASETS = ("hgu95a", "hgu133a", "dilution-subset")
# Packages that consist of shared files, by the files' names in data/benchmarks.
_EXPERIMENT_PACKAGES = {
    "SpikeIn": ("SpikeIn95.rda", "SpikeIn133.rda"),
    "affydata": ("Dilution.rda",),
}
# Packages that data/layouts holds whole.
_LAYOUT_PACKAGES = ("hgu133atagcdf",)
# One rebuilt layout serves both chips: it has the probe sets that they have in common.
_U95_CHIPS = ("hgu95a", "hgu95av2")
# The kinds of cache entry that are converted inputs. Results are never kept between test runs.
_CONVERTED_KINDS = ("arrays", "layouts", "sequences")


class _SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def write_package(directory, name, data_files):
    members = {f"{name}/data/{file_name}": content for file_name, content in data_files.items()}
    with write_atomically(directory / packages.get_package(name).file_name) as path:
        write_tar(path, members, "w:gz")


def build_mirror(directory, shared):
    """Write the packages that ``directory`` lacks, and return the md5 sum of each, by name."""
    benchmarks, layouts = shared / "data/benchmarks", shared / "data/layouts"
    u95_packages = [chip + suffix for chip in _U95_CHIPS for suffix in ("cdf", "probe")]
    paths = {
        name: directory / packages.get_package(name).file_name
        for name in (*_EXPERIMENT_PACKAGES, *_LAYOUT_PACKAGES, *u95_packages)
    }
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        missing = {name for name, path in paths.items() if not path.exists()}
        for name in missing.intersection(_EXPERIMENT_PACKAGES):
            files = {file: (benchmarks / file).read_bytes() for file in _EXPERIMENT_PACKAGES[name]}
            write_package(directory, name, files)
        for name in missing.intersection(_LAYOUT_PACKAGES):
            with write_atomically(paths[name]) as path:
                next(layouts.glob(f"{name}_*.tar.gz")).copy(path)
        if missing.intersection(u95_packages):
            chip = read_layout(layouts / "HG_U95A.CDF.gz")
            sequences = find_sequences(chip, chip.name, layouts / "HG-U95Av2_probe_tab.gz")
            probes = encode_probe_data("hgu95a", replace(chip, sequences=sequences))
            for name in _U95_CHIPS:
                write_package(
                    directory, f"{name}cdf", {f"{name}cdf.rda": encode_cdf_data(name, chip)}
                )
                write_package(directory, f"{name}probe", {f"{name}probe.rda": probes})
    return {name: hashlib.md5(path.read_bytes()).hexdigest() for name, path in paths.items()}


@contextmanager
def serve_mirror(directory, shared):
    """Serve the repacked packages from ``directory``, and make their sums the catalogue's."""
    catalogue = packages.read_package_catalogue()["packages"]
    entries = {
        name: catalogue[name] | {"md5": md5}
        for name, md5 in build_mirror(directory, shared).items()
    }
    handler = partial(_SilentHandler, directory=directory)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        patch.dict(catalogue, entries),
        patch.dict(
            os.environ,
            AFFYBENCH_MIRROR=f"http://127.0.0.1:{server.server_port}",
            no_proxy="127.0.0.1",
        ),
    ):
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def real_data_cache(tmp_path_factory, kernels):
    """A cache whose packages and converted arrays are kept between test runs and workers."""
    cache = tmp_path_factory.mktemp("real-data-cache")
    (cache / "kernels").symlink_to(kernels, target_is_directory=True)
    with patch.dict(os.environ, AFFYBENCH_CACHE=str(cache)):
        entry_directories = list(map(get_entry_directory, _CONVERTED_KINDS))
    for link in (cache / "mirror", cache / "downloads", *entry_directories):
        persistent = ROOT / ".pytest_cache" / "real_data" / link.relative_to(cache)
        link.parent.mkdir(exist_ok=True)
        persistent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(persistent, target_is_directory=True)
    return cache


@pytest.fixture(scope="module")
def real_data(real_data_cache, shared):
    """Make ``DATASETS`` available by name to one module, since other tests need the real sums."""
    with (
        patch.dict(os.environ, AFFYBENCH_CACHE=str(real_data_cache)),
        serve_mirror(real_data_cache / "mirror", shared),
    ):
        yield


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a module and its arguments")
    arguments = parser.parse_args()
    cache = arguments.cache_directory.absolute()
    os.environ["AFFYBENCH_CACHE"] = str(cache)
    with serve_mirror(cache / "mirror", SHARED):
        if arguments.command:
            sys.argv = arguments.command
            runpy.run_module(arguments.command[0], run_name="__main__", alter_sys=True)
        else:
            for name in DATASETS:
                arrays = affybench.open_arrays(name)
                print(
                    f"{name}: {len(arrays.names)} arrays, {len(arrays.chip.probe_sets)} probe sets"
                )


if __name__ == "__main__":
    main()
