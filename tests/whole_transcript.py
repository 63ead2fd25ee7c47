"""Simulated whole-transcript layouts, as a pd package and as the vendor's PGF, CLF and MPS."""

import re
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from affybench.model.chip import Chip


@dataclass
class Library:
    """``kind`` is "clariom", "gene", "exon" or "hta"."""

    kind: str
    name: str
    rows: int
    cols: int
    # Rows of (probe_id, probeset_id), with each probe set's together.
    probes: list
    # For each target, the probe set ids of each gene id.
    genes: dict

    def get_gene_name(self, number):
        return f"TC{number}.hg.1" if self.kind in ("clariom", "hta") else str(number)

    def get_probe_set_name(self, number):
        return f"PSR{number}.hg.1" if self.kind in ("clariom", "hta") else str(number)

    def get_probes_by_set(self):
        return {key: [row[0] for row in rows] for key, rows in groupby(self.probes, itemgetter(1))}

    def expected(self, target=None):
        """Return the cells of each result row, grouped as oligo groups them."""
        sets = {
            key: [probe - 1 for probe in probes] for key, probes in self.get_probes_by_set().items()
        }
        if self.kind == "clariom":
            names = {members[0]: self.get_gene_name(n) for n, members in self.genes["core"].items()}
            return {names.get(key, self.get_probe_set_name(key)): sorted(sets[key]) for key in sets}
        if target == "probeset":
            return {self.get_probe_set_name(key): sorted(cells) for key, cells in sets.items()}
        return {
            self.get_gene_name(gene): sorted(cell for member in members for cell in sets[member])
            for gene, members in self.genes[target or "core"].items()
        }

    def grid(self):
        """Return a chip with no probe sets, which suffices to write CEL files."""
        return Chip(self.name, self.rows, self.cols, (), *[np.empty(0, int)] * 3)


def simulate_library(kind, seed=0):
    """Simulate 30 probe sets of 1 to 6 probes, with shared cells and sets in 0 to 2 genes."""
    rng = np.random.default_rng(seed)
    ids = (100 + rng.permutation(30)).tolist()
    probes = [
        (int(cell) + 1, key)
        for key in ids
        for cell in rng.choice(11 * 13, rng.integers(1, 7), replace=False)
    ]
    size = 1 if kind == "clariom" else 3
    genes = {"core": {900 + index: ids[2 * index : 2 * index + size] for index in range(9)}}
    if kind == "exon":
        genes["extended"] = genes["core"] | {950: ids[20:24]}
        genes["full"] = genes["extended"] | {900: ids[:2] + ids[25:]}
    name = {"clariom": "Clariom_S_Toy", "hta": "HTA-0_1"}.get(kind, f"Toy{kind}-1_0-st-v1")
    return Library(kind, name, 11, 13, probes, genes)


def get_cells_by_name(chip):
    parts = np.split(chip.pm, chip.offsets[1:-1])
    return {
        name: sorted(cells.tolist()) for name, cells in zip(chip.probe_sets, parts, strict=True)
    }


def write_database(path, library):
    """Write a database with the key constraints of packages published before October 2016."""
    has_names = library.kind in ("clariom", "hta")
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            f"pragma page_size = {1024 if len(library.probes) < 1000 else 8192};"
            "pragma synchronous = off;"
            "create table featureSet (fsetid integer primary key, "
            f"{'man_fsetid text' if has_names else 'transcript_cluster_id integer'}, type integer);"
            "create table pmfeature (fid integer, fsetid integer references featureSet(fsetid), "
            "atom integer, x integer, y integer);"
        )
        coordinates = f"(?1 - 1) % {library.cols}, (?1 - 1) / {library.cols}"
        database.executemany(
            f"insert into pmfeature values (?1, ?2, 0, {coordinates})", library.probes
        )
        database.execute("create index idx_pmfsetid on pmfeature (fsetid)")
        names = {
            key: library.get_probe_set_name(key) if has_names else 0 for _, key in library.probes
        }
        for target, genes in library.genes.items():
            members = [
                (n, library.get_gene_name(n), key) for n, keys in genes.items() for key in keys
            ]
            if library.kind == "clariom":
                names |= {key: name for _, name, key in members}
                continue
            name_type = "text" if has_names else "integer"
            columns = f"meta_fsetid {name_type}, transcript_cluster_id {name_type}, fsetid integer"
            database.execute(f"create table {target}_mps ({columns})")
            cluster = "?2" if has_names else "null"
            database.executemany(f"insert into {target}_mps values (?1, {cluster}, ?3)", members)
        database.executemany("insert into featureSet values (?, ?, 1)", names.items())
    return path


def write_package(directory, library):
    name = "pd." + re.sub("[-_]", ".", library.name.lower())
    database = write_database(directory / f"{name}.sqlite", library)
    with tarfile.open(directory / f"{name}_1.0.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(database, f"{name}/inst/extdata/{database.name}")
    return directory / f"{name}_1.0.tar.gz"


def write_library(directory, library):
    """Write the vendor's files, and return the PGF's path. An exon chip's PGF also has names."""
    header = f"#%chip_type={library.name}\n#%lib_set_name={library.name}\n#%lib_set_version=r1\n"
    has_names = library.kind != "gene"
    stem = directory / f"{library.name}.r1"
    directory.mkdir(exist_ok=True)
    with Path(f"{stem}.pgf").open("w") as file:
        file.write(
            f"#%pgf_format_version=1.0\n{header}#%header0=probeset_id\ttype"
            + "\tprobeset_name" * has_names
            + "\n#%header1=\tatom_id\n#%header2=\t\tprobe_id\ttype\tgc_count\tprobe_sequence\n"
        )
        for key, probes in library.get_probes_by_set().items():
            file.write(f"{key}\tmain" + f"\tPSR{key}.hg.1" * has_names + "\n")
            file.writelines(f"\t{n}\n\t\t{n}\tpm:st\t12\t{'ACGT' * 6}C\n" for n in probes)
    with Path(f"{stem}.clf").open("w") as file:
        file.write(
            f"{header}#%rows={library.rows}\n#%cols={library.cols}\n#%sequential=1\n"
            "#%order=col_major\n#%header0=probe_id\tx\ty\n1\t0\t0\n"
        )
    for target, genes in library.genes.items():
        with Path(f"{stem}{f'.hg18.{target}' * (library.kind == 'exon')}.mps").open("w") as file:
            file.write(f"{header}probeset_id\ttranscript_cluster_id\tprobeset_list\n")
            file.writelines(
                f"{gene}\t{library.get_gene_name(gene)}\t{' '.join(map(str, members))}\n"
                for gene, members in genes.items()
            )
    return directory / f"{stem.name}.pgf"
