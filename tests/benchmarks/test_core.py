"""Time RMA and MAS 5.0 against affy; start-up; large inputs; and the default run and sweep."""

import shutil
import time

import pytest

import affybench

JUST_RMA = 'write.csv(exprs(justRMA(filenames = files, celfile.path = "", cdfname = "chip")), out)'


@pytest.mark.parametrize("format", ["text", "binary"])
def test_rma(express, r_process, cels, make_cels, compare, record, format):
    count = len(list(cels.iterdir()))
    directory = cels if format == "text" else make_cels(count, format)
    ours = express("rma", cels=directory)
    theirs = sorted(
        (r_process(JUST_RMA, directory) for _ in range(3)), key=lambda cost: cost.seconds
    )[1]
    label = f"`rma`, {count} {format} arrays"
    record(f"{label}, peak memory", f"{ours.megabytes:.0f} MB; justRMA {theirs.megabytes:.0f} MB")
    compare(label, ours.seconds, theirs.seconds, "justRMA", target=7)
    assert ours.megabytes <= theirs.megabytes or count < 40


@pytest.mark.parametrize("format", ["text", "binary"])
def test_ten_times_the_arrays(express, r_process, cels, make_cels, compare, record, format):
    count = 10 * len(list(cels.iterdir()))
    directory = make_cels(count, format)
    ours, theirs = express("rma", cels=directory), r_process(JUST_RMA, directory)
    label = f"`rma`, {count} {format} arrays"
    record(f"{label}, peak memory", f"{ours.megabytes:.0f} MB; justRMA {theirs.megabytes:.0f} MB")
    compare(label, ours.seconds, theirs.seconds, "justRMA", target=8)
    assert ours.megabytes <= theirs.megabytes or count < 40


def test_mas5(express, r_process, compare):
    code = 'write.csv(log2(exprs(mas5(ReadAffy(filenames = files, cdfname = "chip")))), out)'
    compare("`mas5`", express("mas5").seconds, r_process(code).seconds, "affy's mas5", target=30)


def test_first_use(affybench_process, cels, layout, tmp_path, record):
    command = ("express", "rma", cels, "--layout", layout, "--out", tmp_path / "rma.csv")
    first, second = (affybench_process(*command, AFFYBENCH_CACHE=tmp_path / "cache") for _ in "12")
    extra = first.seconds - second.seconds
    record("First `express rma`: compiling and reading the layout", f"{extra:.1f} s (target 15)")
    assert extra < 15


def test_help(affybench_process, record):
    seconds = min(affybench_process("--help").seconds for _ in range(5))
    record("`--help`", f"{seconds:.2f} s (target 0.3)")
    assert seconds < 0.3


@pytest.mark.parametrize("format", ["binary", "text"])
def test_a_large_chip(affybench_process, tmp_path, record, format):
    directory = tmp_path / "arrays"
    affybench.simulate("sim-hgu133a", directory, arrays=50, probe_sets=54_675, format=format)
    for method in ("rma", "mas5", "gcrma"):
        command = ("express", method, directory, "--layout", directory / "chip.CDF")
        command += ("--sequences", directory / "probes.tsv", "--out", tmp_path / "matrix.csv")
        cost = [affybench_process(*command) for _ in range(2)][1]
        label = f"`{method}`, 50 simulated {format} arrays of 54,675 probe sets"
        record(label, f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
    shutil.rmtree(directory)


def test_python_call(cels, layout, record):
    for files in (sorted(cels.iterdir())[:6], sorted(cels.iterdir())):
        affybench.express("rma", files, layout=layout)
        started = time.perf_counter()
        assert affybench.express("rma", files, layout=layout).shape[1] == len(files)
        record(
            f"`affybench.express`, `rma`, {len(files)} arrays",
            f"{time.perf_counter() - started:.2f} s",
        )


def test_default_run(affybench_process, tmp_path, record):
    def run(*options):
        return affybench_process("run", *options, "--out", tmp_path / "results")

    # Another seed compiles the kernels, and caches no result that the timed runs can use.
    run("--quick", "--seed", 1)
    quick, uncached, cached = run("--quick"), run(), run()
    megabytes = (tmp_path / "results/report.html").stat().st_size / 1e6
    record("`run --quick`", f"{quick.seconds:.0f} s (target 12)")
    record(
        "`run`, no result cached",
        f"{uncached.seconds:.0f} s (target 60), {uncached.megabytes:.0f} MB in its largest process",
    )
    record("`run`, every result cached", f"{cached.seconds:.1f} s (target 15)")
    record("Its report", f"{megabytes:.1f} MB (limit 10)")
    assert quick.seconds <= 12
    assert uncached.seconds <= 60
    assert cached.seconds <= 15
    assert megabytes < 10


def test_default_sweep(affybench_process, tmp_path, record):
    affybench_process("sweep", "--quick", "--seed", 1, "--out", tmp_path)
    cost = affybench_process("sweep", "--seed", 1, "--out", tmp_path)
    recipes = len((tmp_path / "sweep.csv").read_text().splitlines()) - 1
    record(f"`sweep` of {recipes} recipes", f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB")
    assert recipes > 100
