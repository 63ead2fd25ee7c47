"""Fixtures for every test: a private cache, no network, and the optional outside material."""

import logging
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("AFFYBENCH_SHARED", ROOT.parent / "shared"))


def skip_unavailable(reason):
    """Skip a test, unless this run promises to have everything."""
    if os.environ.get("AFFYBENCH_NO_SKIPS"):
        pytest.fail(f"{reason}, and AFFYBENCH_NO_SKIPS is set")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def kernels():
    """Compiled kernels, kept between test runs because they take minutes to build."""
    directory = ROOT / ".pytest_cache" / "kernels"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def use_cache(patch, directory, kernels):
    (directory / "kernels").symlink_to(kernels, target_is_directory=True)
    patch.setenv("AFFYBENCH_CACHE", str(directory))
    return directory


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, kernels):
    with pytest.MonkeyPatch.context() as patch:
        use_cache(patch, tmp_path_factory.mktemp("cache"), kernels)
        # A mirror that is an empty directory: a stray download fails without opening a socket.
        patch.setenv("AFFYBENCH_MIRROR", tmp_path_factory.mktemp("mirror").as_uri())
        yield


@pytest.fixture
def empty_cache(monkeypatch, tmp_path_factory, kernels):
    """A cache with nothing in it but compiled kernels."""
    return use_cache(monkeypatch, tmp_path_factory.mktemp("cache"), kernels)


@pytest.fixture(scope="session")
def shared():
    """The directory of real arrays and reference values."""
    if not (SHARED / "reference").is_dir():
        skip_unavailable("the real data are not in ../shared or $AFFYBENCH_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def program():
    """Find a program on PATH, or skip."""
    return lambda name: shutil.which(name) or skip_unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def r(program):
    """Run R code and return what it prints: ``r(code, *arguments, packages=["limma"])``."""
    rscript = program("Rscript")

    def run(code, *arguments, packages=()):
        attach = "".join(
            f"if (!suppressMessages(require({name}))) quit(status = 77)\n" for name in packages
        )
        command = [rscript, "--vanilla", "-", *map(str, arguments)]
        script = f"{attach}args <- commandArgs(TRUE)\n{code}\n"
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        if done.returncode == 77:
            skip_unavailable(f"R lacks one of {', '.join(packages)}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


class DiagnosticLog(list):
    """Diagnostics in the order of their emission."""

    @property
    def codes(self):
        return [diagnostic.code for diagnostic in self]

    def get_details(self, code):
        """Return the details of the first diagnostic with ``code``."""
        return self[self.codes.index(code)].details


@pytest.fixture
def diagnostics(caplog):
    """Every diagnostic that the Python API emits during the test, as a warning or a log record."""
    log = DiagnosticLog()

    def record_diagnostic(carrier, *location):
        if hasattr(carrier, "diagnostic"):
            log.append(carrier.diagnostic)

    handler = logging.Handler()
    handler.emit = record_diagnostic
    caplog.set_level(logging.INFO, "affybench")
    logging.getLogger("affybench").addHandler(handler)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = record_diagnostic
        yield log
    logging.getLogger("affybench").removeHandler(handler)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in ``tmp_path``: ``cli("list")`` gives (status, stdout, stderr)."""
    from affybench.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["affybench", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            main()
        return (exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def experiment(tmp_path_factory):
    """A directory of six small CEL files, with chip.cdf, probes.tsv and a spike-in sheet.csv."""
    from affybench.formats.writers import write_cdf, write_cel, write_probe_table
    from tests.fixtures import build_arrays, simulate_intensities

    directory = tmp_path_factory.mktemp("experiment")
    pm, mm, offsets = simulate_intensities(set_count=300)
    levels = np.outer([1, 1, 1, 2, 2, 2], 2.0 ** np.arange(8))
    pm[:, : offsets[8]] = mm[:, : offsets[8]] + 50 * np.repeat(levels, np.diff(offsets[:9]), axis=1)
    arrays = build_arrays(pm.round(1), mm, offsets)
    write_cdf(directory / "chip.cdf", arrays.chip)
    write_probe_table(directory / "probes.tsv", arrays.chip)
    for index, name in enumerate(arrays.names):
        write_cel(directory / f"{name}.CEL", arrays.chip, arrays.read(index))
    rows = [["array", *arrays.chip.probe_sets[:8]]]
    rows += [[name, *map(str, row)] for name, row in zip(arrays.names, levels, strict=True)]
    (directory / "sheet.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    return directory


@pytest.fixture
def user_dataset_options(experiment):
    """The keyword arguments that run that experiment."""
    sheet, layout = experiment / "sheet.csv", experiment / "chip.cdf"
    return {"arrays": experiment, "design": sheet, "layout": layout}
