"""Whole-transcript chips: RMA against oligo, a layout's first use, and a chip of HTA's size."""

import shutil

import numpy as np
import pytest

from affybench.formats.writers import write_cel
from tests.benchmarks.conftest import ARRAY_COUNT
from tests.whole_transcript import Library, write_library, write_package

# From reference/README.md: oligo's whole process on the 12 human arrays, on a machine where
# justRMA takes 6.5 s on 47 text files. The packages here lack the R code that oligo would need.
OLIGO_SECONDS, JUST_RMA_SECONDS, JUST_RMA_ARRAYS = 12.5, 6.5, 47
JUST_RMA = 'write.csv(exprs(justRMA(filenames = files, celfile.path = "", cdfname = "chip")), out)'
LAYOUTS = {"package": "pd.clariom.s.human_0.0.1.tar.gz", "PGF": "Clariom_S_Human.pgf.gz"}


def get_median_seconds(measurements):
    return sorted(measurement.seconds for measurement in measurements)[len(measurements) // 2]


@pytest.fixture
def run_human_rma(affybench_process, shared, tmp_path):
    directory = shared / "data/whole-transcript"

    def run(layout_format, **environment):
        layout = directory / "layouts" / LAYOUTS[layout_format]
        options = ("--layout", layout, "--out", tmp_path / "rma.csv")
        return affybench_process(
            "express", "rma", directory / "clariom-s-human", *options, **environment
        )

    return run


def test_rma_against_oligo(run_human_rma, r_process, make_cels, compare):
    cels = make_cels(min(JUST_RMA_ARRAYS, ARRAY_COUNT))
    slowdown = get_median_seconds([r_process(JUST_RMA, cels) for _ in range(3)]) / JUST_RMA_SECONDS
    for layout_format in LAYOUTS:
        seconds = get_median_seconds([run_human_rma(layout_format) for _ in range(6)][1:])
        label = f"`rma`, 12 Clariom S arrays, from the {layout_format}"
        compare(label, seconds, OLIGO_SECONDS * slowdown, "oligo, scaled,", target=12)


@pytest.mark.parametrize("layout_format", LAYOUTS)
def test_rma_with_an_empty_cache(run_human_rma, tmp_path, record, layout_format):
    seconds = run_human_rma(layout_format, AFFYBENCH_CACHE=tmp_path / "cache").seconds
    record(
        f"The same from an empty cache, compiling included ({layout_format})",
        f"{seconds:.1f} s (target 10)",
    )
    assert seconds < 10


def write_hta_sized_study(directory, array_count):
    """Simulate 6 million probes in 600,000 probe sets and 70,000 genes. Return both layouts."""
    rng = np.random.default_rng(0)
    rows, cols, probe_count, set_count, gene_count = 2680, 2572, 6_000_000, 600_000, 70_000
    cells = rng.permutation(rows * cols)[:probe_count]
    cells[::50] = rng.choice(cells, probe_count // 50)
    weights = rng.lognormal(0, 1, gene_count)
    sizes = 1 + rng.multinomial(set_count - gene_count, weights / weights.sum())
    members = np.split(np.arange(1, set_count + 1), sizes.cumsum()[:-1])
    pairs = list(
        zip((cells + 1).tolist(), (1 + np.arange(probe_count) // 10).tolist(), strict=True)
    )
    core = {10**7 + gene: ids.tolist() for gene, ids in enumerate(members)}
    library = Library("hta", "HTA-2_0", rows, cols, pairs, {"core": core})
    level = rng.normal(4, 1, rows * cols)
    level[cells] += np.repeat(rng.normal(1, 2, gene_count), 10 * sizes)
    for index in range(array_count):
        values = 30 + 2 ** (level + rng.normal(0, 0.25, len(level))) + rng.normal(0, 3, len(level))
        file = directory / f"cels/array{index}.CEL.gz"
        write_cel(file, library.grid(), values.clip(1, 65535).round(), "console")
    return {"package": write_package(directory, library), "PGF": write_library(directory, library)}


def test_rma_on_an_hta_sized_chip(run_human_rma, affybench_process, tmp_path, record):
    run_human_rma("package")  # compiles the kernels
    for layout_format, layout in write_hta_sized_study(
        tmp_path / "hta", min(20, ARRAY_COUNT)
    ).items():
        options = ("--layout", layout, "--out", tmp_path / "rma.csv")
        for use in ("first", "second"):
            measurement = affybench_process("express", "rma", tmp_path / "hta/cels", *options)
            record(
                f"`rma`, 20 simulated arrays of HTA's size, {use} use of the {layout_format}",
                f"{measurement.seconds:.1f} s (target 30), "
                f"{measurement.megabytes:.0f} MB (limit 3 GB)",
            )
            assert "70,000 probe sets" in measurement.stdout
            assert measurement.seconds < 30
            assert measurement.megabytes < 3e9 / 2**20
    shutil.rmtree(tmp_path / "hta")
