"""Users' own methods. The examples are those of docs/own-methods.md."""

import json
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy.stats import kstest

import affybench
from affybench import MethodFailed, MethodWarning
from affybench.plugins.anonymised_tables import anonymise_name
from affybench.tracks.expression.methods import load_method
from affybench.tracks.expression.scorer import ExpressionScorer
from tests.plugins.examples import install_entry_points, read_code_blocks, write_example_files
from tests.raising import raises_diagnostic

MEAN = "np.log2(pm).groupby('probe_set').mean()"
BLOCKS = read_code_blocks("own-methods.md")
SCRIPTS = [text for language, text in BLOCKS if language == "sh"]


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files(BLOCKS, tmp_path)
    return tmp_path


@pytest.mark.parametrize("script", SCRIPTS, ids=["recipe", "function", "command", "matrix"])
def test_documented_commands_work(examples, cli, program, script):
    if "mean" in script:
        program("Rscript")
    for name, *arguments in map(shlex.split, script.splitlines()):
        if name == "affybench":
            status, *output = cli(*arguments)
            assert status == 0, output
        else:
            subprocess.run([name, *arguments], check=True)
    scores = pd.read_csv(examples / "results/scores.csv").query("metric == 'signal_r2'")
    assert len(scores) == script.count("--method") + script.count("--matrix")
    assert (scores.value > 0.5).all()


def test_documented_python_works(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples)
    names = {}
    exec(next(text for _, text in BLOCKS if text.startswith("import affybench")), names)
    assert set(names["scores"].method) == {"mine", "rma"}


def test_documented_entry_point_works(examples, monkeypatch, user_dataset_options):
    install_entry_points(examples, monkeypatch)
    assert "median-pm" in affybench.list("methods").name.tolist()
    assert set(affybench.run(methods="median-pm", **user_dataset_options).method) == {"median-pm"}


def get_slope(dataset_options, method):
    return (
        affybench.run(methods=method, **dataset_options).set_index("metric").value["signal_slope"]
    )


READERS = {
    "parquet": "pd.read_parquet('gain.parquet').gain[0]",
    "sqlite": "sqlite3.connect('gain.db').execute('select gain from t').fetchone()[0]",
    "import": "__import__('sibling').GAIN",
}


def write_gain(directory, gain):
    pd.DataFrame({"gain": [gain]}).to_parquet(directory / "gain.parquet")
    with closing(sqlite3.connect(directory / "gain.db")) as database:
        pd.DataFrame({"gain": [gain]}).to_sql("t", database, if_exists="replace")
    (directory / "sibling.py").write_text(f"GAIN = {gain}")


def test_function_is_never_stale_whatever_it_reads(user_dataset_options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import sqlite3, numpy as np, pandas as pd\n"
        f"def measure(pm):\n    return {' * '.join(READERS.values())} * {MEAN}\n"
    )
    write_gain(tmp_path, 1.0)
    first = get_slope(user_dataset_options, "mine.py")
    write_gain(tmp_path, 0.5)
    assert get_slope(user_dataset_options, "mine.py") == pytest.approx(first / 2 ** len(READERS))


def test_function_with_cache_attribute_is_cached_until_a_dependency_changes(
    user_dataset_options, tmp_path, monkeypatch, diagnostics
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def measure(pm):\n"
        "    open('calls', 'a').write('x')\n"
        f"    return 1.0 * float(open('gain.txt').read()) * {MEAN}\n"
        "measure.cache, measure.depends = True, ['gain.txt']\n"
    )
    (tmp_path / "gain.txt").write_text("1.0")
    first = get_slope(user_dataset_options, "mine.py")
    assert get_slope(user_dataset_options, "mine.py") == first
    assert (tmp_path / "calls").read_text() == "x"
    assert diagnostics.codes[-1] == "results_reused"
    assert "mine" in str(diagnostics[-1].details["results"])
    assert "scale_given" not in diagnostics.codes
    get_slope(user_dataset_options | {"cache": False}, "mine.py")
    assert (tmp_path / "calls").read_text() == "xx"
    for halvings, name in enumerate(("gain.txt", "mine.py"), 1):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace("1.0", "0.5"))
        assert get_slope(user_dataset_options, "mine.py") == pytest.approx(first / 2**halvings)


def test_identical_output_is_not_scored_twice(user_dataset_options, monkeypatch, empty_cache):
    def measure(pm):
        return np.log2(pm).groupby("probe_set").mean()

    first = get_slope(user_dataset_options, measure)
    monkeypatch.setattr(ExpressionScorer, "score_output", None)
    assert get_slope(user_dataset_options, measure) == first


def test_function_object_is_never_stale(user_dataset_options):
    def measure(pm):
        return gain * np.log2(pm).groupby("probe_set").mean()

    gain = 1
    first = get_slope(user_dataset_options, measure)
    gain = 2
    assert get_slope(user_dataset_options, measure) == pytest.approx(2 * first)


def test_function_gets_anonymised_names_and_the_requested_tables(user_dataset_options, experiment):
    captured = {}

    def measure(pm, mm, positions, sequences, groups):
        captured.update(pm=pm, mm=mm, positions=positions, sequences=sequences, groups=groups)
        return np.log2(pm).groupby("probe_set").mean()

    affybench.run(methods=measure, sequences=experiment / "probes.tsv", **user_dataset_options)
    assert all(re.fullmatch("array_[0-9a-f]{10}", name) for name in captured["pm"])
    assert captured["groups"].value_counts().to_dict() == {"group_1": 3, "group_2": 3}
    assert captured["sequences"].str.fullmatch("[ACGT]{25}").all()
    assert len(captured["mm"]) == len(captured["positions"]) == len(captured["pm"])


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda table: table[:-1], "method_result_unusable"),
        (lambda table: table.iloc[:, 1:], "method_result_unusable"),
        (lambda table: 2**table, "method_result_unusable"),
        (lambda table: table.where(table < 12), "method_result_unusable"),
        (lambda table: table.to_numpy(), "function_raised"),
    ],
)
def test_bad_result_fails_that_method(user_dataset_options, change, code):
    methods = {"mine": lambda pm: change(np.log2(pm).groupby("probe_set").mean()), "rma": "rma"}
    with raises_diagnostic(code, MethodFailed):
        affybench.express(
            methods["mine"], user_dataset_options["arrays"], layout=user_dataset_options["layout"]
        )
    with pytest.warns(MethodWarning):
        assert set(affybench.run(methods=methods, **user_dataset_options).method) == {"rma"}


@pytest.mark.parametrize("method", ["rma", "dchip-pm"])
def test_undeclared_natural_logs_fail_on_real_arrays(shared, method):
    layout = shared / "data/layouts/HG_U95A.CDF.gz"
    arrays = affybench.open_arrays(shared / "data/hgu95a-cell-lines", layout=layout).take(range(6))
    logs = affybench.express(method, arrays)
    # A log2 matrix passes even if it is shifted down to the level of natural logs.
    for expected in logs, logs - 3:
        assert affybench.express(lambda pm, matrix=expected: matrix, arrays).equals(expected)
    with raises_diagnostic("natural_logs_undeclared", MethodFailed):
        affybench.express(lambda pm: logs * np.log(2), arrays)


def test_natural_logs_are_accepted_only_with_a_declared_scale(experiment):
    def measure(pm):
        return np.log(pm).groupby("probe_set").mean()

    arrays = affybench.open_arrays(experiment, layout=experiment / "chip.cdf")
    with raises_diagnostic("natural_logs_undeclared", MethodFailed):
        affybench.express(measure, arrays)
    measure.scale = "log2"
    unconverted = affybench.express(measure, arrays)
    measure.scale = "ln"
    expected = affybench.express(affybench.recipe({"summary": "mean"}), arrays)
    np.testing.assert_allclose(affybench.express(measure, arrays), expected)
    np.testing.assert_allclose(unconverted, expected * np.log(2))


def test_function_with_an_unknown_required_parameter_is_rejected(user_dataset_options):
    with raises_diagnostic("invalid_method_signature"):
        affybench.run(methods=lambda pm, concentrations: pm, **user_dataset_options)


def write_command(directory, script, **keys):
    (directory / "script.py").write_text(script)
    lines = [f"command = {[sys.executable, 'script.py', '{input}', '{output}', '; touch owned']}"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in ({"scale": "log2"} | keys).items()]
    (directory / "mine.toml").write_text("\n".join(lines))
    return directory / "mine.toml"


def test_command_is_cached_until_a_file_that_it_depends_on_changes(user_dataset_options, tmp_path):
    script = (
        "import sys, numpy as np, pandas as pd\n"
        "open('calls', 'a').write('x')\n"
        "pm = pd.read_csv(sys.argv[1] + '/pm.csv', index_col=0)\n"
        "(np.loadtxt('gain') * np.log(pm).groupby(level=0).mean()).to_csv(sys.argv[2])\n"
    )
    (tmp_path / "gain").write_text("1")
    method = write_command(tmp_path, script, scale="ln", depends=["gain"], cache=True)
    first = get_slope(user_dataset_options, method)
    assert first == pytest.approx(
        get_slope(user_dataset_options, lambda pm: np.log2(pm).groupby(level=0).mean())
    )
    assert get_slope(user_dataset_options, method) == first
    (tmp_path / "gain").write_text("2")
    assert get_slope(user_dataset_options, method) == pytest.approx(2 * first)
    assert (tmp_path / "calls").read_text() == "xx"
    assert not (tmp_path / "owned").exists()
    # As release 0.1.0 wrote it: depends alone asks for no caching.
    get_slope(user_dataset_options, write_command(tmp_path, script, scale="ln", depends=["gain"]))
    assert (tmp_path / "calls").read_text() == "xxx"


SLEEPING_SCRIPT = (
    "import os, subprocess, sys\n"
    "def measure(pm=None):\n"
    "    sleep = [sys.executable, '-c', 'import time; time.sleep(100)']\n"
    "    child = subprocess.Popen(sleep, start_new_session=True)\n"
    "    print(os.getpid(), child.pid, file=open('pids', 'w'), flush=True)\n"
    "    child.wait()\n"
)


def assert_stopped(directory):
    def is_running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    pids = list(map(int, (directory / "pids").read_text().split()))
    for _ in range(400):
        if not any(map(is_running, pids)):
            return
        time.sleep(0.05)
    pytest.fail("the processes are still running")


@pytest.mark.parametrize("kind", ["command", "function"])
def test_timeout_kills_a_method_and_its_children(user_dataset_options, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SLEEPING_SCRIPT + "measure.timeout = 4")
    method = (
        write_command(tmp_path, SLEEPING_SCRIPT + "measure()", timeout=4)
        if kind == "command"
        else "mine.py"
    )
    with raises_diagnostic("method_timed_out", MethodFailed, timeout=4):
        affybench.express(
            method, user_dataset_options["arrays"], layout=user_dataset_options["layout"]
        )
    assert_stopped(tmp_path)


def test_timeout_interrupts_a_function_object(user_dataset_options):
    def measure(pm):
        time.sleep(100)

    measure.timeout = 0.1
    with raises_diagnostic("method_timed_out", MethodFailed, timeout=0.1):
        affybench.express(
            measure, user_dataset_options["arrays"], layout=user_dataset_options["layout"]
        )


def test_sigterm_stops_a_function_and_its_children(user_dataset_options, tmp_path):
    (tmp_path / "mine.py").write_text(SLEEPING_SCRIPT)
    flags = [part for name, value in user_dataset_options.items() for part in (f"--{name}", value)]
    line = [sys.executable, "-m", "affybench", "run", "--method", "mine.py", *flags]
    with subprocess.Popen(line, cwd=tmp_path) as run:
        while not ((tmp_path / "pids").exists() and (tmp_path / "pids").read_text()):
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(signal.SIGTERM)
    assert run.returncode
    assert_stopped(tmp_path)


def test_function_carries_a_description_and_citations(user_dataset_options, tmp_path):
    entry = "@article{mine2020, title={Means}, author={Doe, J.}, year={2020}}"
    (tmp_path / "mine.py").write_text(f"import numpy as np\ndef f(pm):\n    return {MEAN}")
    (tmp_path / "mine.toml").write_text(
        f'function = "mine.py:f"\ndescription = "Plain means."\ncitations = ["{entry}"]'
    )
    affybench.run(methods=tmp_path / "mine.toml", out=tmp_path / "out", **user_dataset_options)
    assert "mine2020" in (tmp_path / "out/references.bib").read_text()
    assert "lain means" in (tmp_path / "out/methods.txt").read_text()


def test_on_simulated_data_names_and_order_are_blinded():
    captured = {}

    def measure(pm, positions):
        captured.update(pm=pm, positions=positions)
        return np.log2(pm).groupby("probe_set").mean()

    tables = affybench.export("sim-hgu95a", quick=True)
    matrix = np.log2(tables["pm"]).groupby("probe_set").mean()
    scores = affybench.run("sim-hgu95a", measure, matrix, scale="log2", quick=True)
    both = scores.pivot(index="metric", columns="method", values="value")
    np.testing.assert_allclose(both["measure"], both["matrix"], atol=1e-9)
    assert captured["pm"].index.str.fullmatch(r"set_\d{6}").all()
    assert not set(captured["pm"]) & set(tables["pm"])
    real_names = tables["probes"].reset_index().set_index(["x", "y"])["probe_set"]
    blinded_order = real_names[pd.MultiIndex.from_frame(captured["positions"])].unique()
    indices = [index for index, name in enumerate(blinded_order) if not name.startswith("sim")]
    assert kstest(np.array(indices) / len(blinded_order), "uniform").pvalue > 0.001


def test_export_escapes_spreadsheet_formulas(user_dataset_options, tmp_path):
    arrays = affybench.open_arrays(
        user_dataset_options["arrays"], layout=user_dataset_options["layout"]
    )
    chip = replace(arrays.chip, probe_sets=(*arrays.chip.probe_sets[:-1], "=1+1"))
    tables = affybench.export(arrays=replace(arrays, chip=chip), out=tmp_path)
    assert tables["pm"].index[-1] == "=1+1"
    for name in tables:
        assert pd.read_csv(tmp_path / f"{name}.csv").probe_set.iloc[-1] == "'=1+1"


def test_function_may_return_standard_errors(user_dataset_options):
    def measure(pm):
        logs = np.log2(pm).groupby("probe_set")
        return logs.mean(), logs.sem().iloc[::-1, ::-1]

    values, errors = measure(pm := capture_pm_table(user_dataset_options))
    real = {anonymise_name(f"array{index}"): f"array{index}" for index in range(pm.shape[1])}
    matrix = {"matrices": values.rename(columns=real), "se": errors.rename(columns=real)}
    scores = affybench.run(methods=measure, **matrix, scale="log2", **user_dataset_options)
    actual, expected = scores.query("metric == 'se_correlation'").value
    assert actual == pytest.approx(expected)


def capture_pm_table(dataset_options):
    captured = []
    get_slope(
        dataset_options, lambda pm: captured.append(pm) or np.log2(pm).groupby("probe_set").mean()
    )
    return captured[0]


def test_function_with_subprocesses_and_relative_imports_is_never_stale(
    user_dataset_options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("pack", "parts"):
        (tmp_path / name).mkdir()
    for name, text in {"pack/__init__.py": "", "pack/near.py": "", "forked": "1"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "echo.sh").write_text("echo 1")
    (tmp_path / "pack/mine.py").write_text(
        "from __future__ import annotations\n"
        "import dataclasses, multiprocessing, os, subprocess, numpy as np\n"
        "from . import near\n"
        "@dataclasses.dataclass\n"
        "class Gain:\n"
        "    size: float\n"
        "def read(name):\n"
        "    return Gain(float(open(name).read()))\n"
        "def measure(pm):\n"
        "    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "        gain = pool.apply(read, ['forked']).size * float(os.getenv('GAIN', 1))\n"
        "    gain *= float(subprocess.check_output('sh echo.sh', shell=True))\n"
        "    gain /= 2 ** (len(os.listdir('parts')) + os.path.exists('flag'))\n"
        f"    return gain * {MEAN}\n"
    )
    first = get_slope(user_dataset_options, "pack/mine.py")
    (tmp_path / "forked").write_text("0.5")
    (tmp_path / "echo.sh").write_text("echo 0.5")
    monkeypatch.setenv("GAIN", "0.5")
    (tmp_path / "parts/new").touch()
    (tmp_path / "flag").touch()
    assert get_slope(user_dataset_options, "pack/mine.py") == pytest.approx(first / 2**5)


def test_edit_later_in_the_run_does_not_inherit_the_old_scores(user_dataset_options, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        f"import numpy as np\ndef measure(pm):\n    return 1 * {MEAN}\nmeasure.cache = True"
    )

    def edit_and_measure(pm):
        path.write_text(path.read_text().replace("1 *", "2 *"))
        return np.log2(pm).groupby("probe_set").mean()

    first = get_slope(user_dataset_options, [path, edit_and_measure]).iloc[0]
    assert get_slope(user_dataset_options, path) == pytest.approx(2 * first)


def test_command_cache_key_covers_its_directory_and_scripts(tmp_path):
    def get_key(directory, line):
        (path := tmp_path / directory / "mine.toml").parent.mkdir(exist_ok=True)
        path.write_text(
            f'command = ["sh", "-c", "{line} {{input}} {{output}}"]\nscale = "log2"\ncache = true'
        )
        return load_method(path).get_cache_key()

    assert get_key("a", "make") != get_key("b", "make")
    (tmp_path / "a/mine.R").write_text("1")
    before = get_key("a", "Rscript mine.R")
    (tmp_path / "a/mine.R").write_text("2")
    assert get_key("a", "Rscript mine.R") != before
