"""Small simulated data, under the names that the manual's examples use."""

import gzip
import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd

import affybench
from affybench.formats.writers import write_cdf, write_cel, write_probe_table
from tests import whole_transcript
from tests.files import write_arrays, write_tar
from tests.r_objects import create_affybatch, encode_cdf_data, encode_probe_data, encode_rda
from tests.real_data import write_package

# hgu133a has 187 spiked or excluded probe sets, and its AUCs need 100 others.
PROBE_SET_COUNT = 350
RECIPE = """format = 1
steps = [{ background = "rma" }, { normalise = "quantiles" }, { summary = "biweight" }]
"""


def simulate_arrays(dataset, chip_name):
    arrays = affybench.open_arrays(dataset, quick=True)
    names = tuple(name.removeprefix("sim_") for name in arrays.names)
    return replace(arrays, names=names, chip=replace(arrays.chip, name=chip_name))


def write_mirror(directory):
    """Write the Latin squares, GSE33146 and their chips, and return each package's md5 sum."""
    hgu95a = simulate_arrays("sim-hgu95a", "HG_U95A")
    hgu133a = simulate_arrays("sim-hgu133a", "HG-U133A_tag")
    series = simulate_arrays("sim-dense", "HG-U133_Plus_2")
    latin_squares = {
        "SpikeIn95.rda": encode_rda(SpikeIn95=create_affybatch(hgu95a)),
        "SpikeIn133.rda": encode_rda(SpikeIn133=create_affybatch(hgu133a)),
    }
    write_package(directory, "SpikeIn", latin_squares)
    chips = {"hgu95a": hgu95a, "hgu133a": hgu133a, "hgu133atag": hgu133a, "hgu133plus2": series}
    for name, arrays in chips.items():
        write_package(
            directory, f"{name}cdf", {f"{name}cdf.rda": encode_cdf_data(name, arrays.chip)}
        )
        write_package(
            directory, f"{name}probe", {f"{name}probe.rda": encode_probe_data(name, arrays.chip)}
        )
    _write_series(directory, series)
    return {
        path.name.partition("_")[0]: hashlib.md5(path.read_bytes()).hexdigest()
        for path in directory.glob("*.tar.gz")
    }


def _write_series(directory, arrays):
    """Write six arrays in two culture media, as the manual describes GSE33146."""
    samples = [f"GSM{number}" for number in range(1, 7)]
    fields = {
        "title": samples,
        "geo_accession": samples,
        "platform_id": ["GPL570"] * 6,
        "characteristics_ch1": ["culture medium: first"] * 3 + ["culture medium: second"] * 3,
        "supplementary_file": [f"{sample}.CEL.gz" for sample in samples],
    }
    matrix = "".join(f"!Sample_{key}\t{'\t'.join(cells)}\n" for key, cells in fields.items())
    (directory / "GSE33146_series_matrix.txt.gz").write_bytes(
        gzip.compress(f"!Series_title\tStand-in\n{matrix}".encode())
    )
    paths = [directory / name for name in fields["supplementary_file"]]
    for index, path in enumerate(paths, start=3):
        write_cel(path, arrays.chip, arrays.read(index))
    write_tar(directory / "GSE33146_RAW.tar", {path.name: path.read_bytes() for path in paths})


def write_user_files(directory, mirror):
    """Write the files that the examples assume a user to have."""
    arrays = simulate_arrays("sim-hgu95a", "HG_U95A")
    # Experiments a and b, on each of the three wafers.
    control, treated = ([name for name in arrays.names if name[4] == each] for each in "ab")
    others = [name for name in arrays.names if name[4] == "c"]
    for name, array_names in {
        "cels": control + treated,
        "reference": control + treated,
        "new": others,
    }.items():
        (directory / name).mkdir()
        write_arrays(directory / name, arrays.take([arrays.names.index(n) for n in array_names]))
    groups = dict.fromkeys(control, "control") | dict.fromkeys(treated, "treated")
    pd.Series(groups, name="group").to_csv(directory / "sheet.csv", index_label="array")
    write_cdf(directory / "HG_U95A.CDF.gz", arrays.chip)
    write_probe_table(directory / "probe_tab.gz", arrays.chip)
    tables = affybench.express("plm", arrays, extras=["se"])
    # The offset gives the range of real log2 values, from which the scale is detected.
    (tables["values"] + 2).to_csv(directory / "mine.csv")
    tables["se"].to_csv(directory / "mine-se.csv")
    # In this Latin square, each spike doubles from a to b, unless it starts from or returns to 0.
    ratios = pd.Series(1, tables["values"].index, name="treated/control")
    ratios[["684_at", "1597_at", "38734_at", "39058_at", "36311_at", "36889_at"]] = 2
    ratios.to_csv(directory / "truth.csv", index_label="probe_set")
    (directory / "my-recipe.toml").write_text(RECIPE)
    for pattern in ("SpikeIn_*", "hgu95acdf_*"):
        next(mirror.glob(pattern)).copy_into(directory)
    _write_gene_st_study(directory)


def _write_gene_st_study(directory):
    library = replace(whole_transcript.simulate_library("gene"), name="RaGene-1_0-st-v1")
    package = whole_transcript.write_package(directory, library)
    package.rename(directory / "pd.ragene.1.0.st.v1_3.14.1.tar.gz")
    paths = [directory / f"GSM{number}.CEL" for number in range(3)]
    rng = np.random.default_rng(0)
    for path in paths:
        write_cel(path, library.grid(), 50 + rng.lognormal(5, 1, library.rows * library.cols))
    write_tar(directory / "GSE1234_RAW.tar", {path.name: path.read_bytes() for path in paths})
