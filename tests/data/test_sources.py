"""Data by name, against a mirror on loopback."""

import hashlib
import re
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench.data import downloads, packages
from affybench.data.arrays import open_arrays, open_source
from affybench.data.dataset_files import SourceTable
from affybench.data.dataset_registry import list_dataset_names, load_dataset
from affybench.data.downloads import fetch_package
from affybench.data.layouts import fetch_chip
from affybench.formats.r.objects import read_r_objects
from affybench.formats.writers import write_cel
from affybench.model.design import Design
from affybench.model.errors import InputError
from tests.files import (
    assert_same_arrays,
    assert_same_layout,
    create_tiny_arrays,
    write_arrays,
    write_tar,
)
from tests.r_objects import create_affybatch, encode_cdf_data, encode_probe_data, encode_rda
from tests.raising import raises_diagnostic
from tests.whole_transcript import get_cells_by_name, simulate_library, write_database

DESIGN = load_dataset("hgu95a-subset").design
ARRAYS = replace(create_tiny_arrays("HG_U95A", 6), names=DESIGN.arrays)
PHENOTYPES = dict(zip(DESIGN.spikes, DESIGN.concentrations.T, strict=True))
FILE = "SpikeInSubset_1.42.0.tar.gz"


class Handler(SimpleHTTPRequestHandler):
    """Serves a directory. Paths below /cut are truncated, and those below /moved redirect."""

    def do_GET(self):
        if self.path.startswith("/moved"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            self.end_headers()
        elif self.path.startswith("/cut"):
            self.path = self.path.removeprefix("/cut")
            with self.send_head() as file:
                self.wfile.write(file.read(1000))
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


class Mirror:
    def __init__(self, directory, url, monkeypatch):
        self.directory, self.url, self._patch = directory, url, monkeypatch

    def publish_package(self, name, members):
        """Serve a package, and set its md5 in the catalogue."""
        prefixed_members = {f"{name}/{member}": content for member, content in members.items()}
        path = write_tar(
            self.directory / packages.get_package(name).file_name, prefixed_members, "w:gz"
        )
        md5 = hashlib.md5(path.read_bytes()).hexdigest()
        self._patch.setitem(packages.read_package_catalogue()["packages"][name], "md5", md5)
        return path

    def set_url(self, url):
        self._patch.setenv("AFFYBENCH_MIRROR", url)


@pytest.fixture
def mirror(tmp_path_factory, monkeypatch, empty_cache):
    directory = tmp_path_factory.mktemp("a mirror")
    monkeypatch.setattr(downloads, "_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        mirror = Mirror(directory, f"http://127.0.0.1:{server.server_port}", monkeypatch)
        try:
            mirror.set_url(mirror.url)
            batch = encode_rda(spikein95=create_affybatch(ARRAYS, PHENOTYPES))
            mirror.publish_package(
                "SpikeInSubset", {"data/spikein95.rda": batch, "data/rma95.rda": b""}
            )
            mirror.publish_package(
                "hgu95acdf", {"data/hgu95acdf.rda": encode_cdf_data("hgu95a", ARRAYS.chip)}
            )
            mirror.publish_package(
                "hgu95aprobe", {"data/probe.rda": encode_probe_data("hgu95a", ARRAYS.chip)}
            )
            yield mirror
        finally:
            server.shutdown()


def list_downloads(cache):
    """Locks and unfinished downloads are hidden files."""
    return {path.name for path in cache.glob("downloads/[!.]*")}


def assert_complete(arrays):
    assert_same_arrays(arrays, ARRAYS)
    assert_same_layout(arrays.chip, ARRAYS.chip)
    np.testing.assert_array_equal(arrays.find_sequences(), ARRAYS.chip.sequences)


@pytest.mark.parametrize("url_template", ["{url}", "{url}/moved/", "{directory}"])
def test_fetch_then_work_offline(mirror, cli, url_template):
    mirror.set_url(url_template.format(url=mirror.url, directory=mirror.directory.as_uri()))
    status, output, _ = cli("fetch", "hgu95a-subset")
    assert status == 0
    assert output.startswith("hgu95a-subset: 6 arrays, 12 probe sets")
    shutil.rmtree(mirror.directory)
    assert_complete(load_dataset("hgu95a-subset").open())


def test_chip_is_fetched_by_name_and_resolved_by_header(mirror, tmp_path):
    assert affybench.fetch("HG-U95A").loc["HG-U95A"].tolist() == ["HG_U95A", 0, 12]
    shutil.rmtree(mirror.directory)
    files = [write_arrays(tmp_path, ARRAYS) / f"{name}.CEL" for name in ARRAYS.names]
    assert_complete(open_arrays(files))


def test_whole_transcript_chip_is_resolved_by_header(mirror, tmp_path):
    library = replace(simulate_library("gene"), name="HuGene-1_0-st-v1")
    database = write_database(tmp_path / "pd.hugene.1.0.st.v1.sqlite", library)
    mirror.publish_package(database.stem, {f"inst/extdata/{database.name}": database.read_bytes()})
    write_cel(tmp_path / "a.CEL", library.grid(), np.arange(11 * 13.0))
    assert fetch_chip(packages.find_known_chip(library.name)).target == "core"
    shutil.rmtree(mirror.directory)
    assert get_cells_by_name(open_arrays(tmp_path / "a.CEL").chip) == library.expected()


def test_sequences_are_downloaded_on_demand(mirror, empty_cache):
    load_dataset("hgu95a-subset").open()
    assert list_downloads(empty_cache) == {FILE, "hgu95acdf_2.18.0.tar.gz"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda mirror: (mirror.directory / FILE).write_bytes(b"other"), "wrong_checksum"),
        (lambda mirror: (mirror.directory / FILE).unlink(), "not_found"),
        (lambda mirror: mirror.set_url(f"{mirror.url}/cut"), "incomplete_response"),
        (lambda mirror: mirror.set_url(f"{mirror.directory.as_uri()}/nothing"), "not_found"),
    ],
)
def test_failed_download_reports_its_cause_and_caches_nothing(mirror, empty_cache, fault, cause):
    fault(mirror)
    with pytest.raises(InputError) as excinfo:
        affybench.fetch("hgu95a-subset")
    details = excinfo.value.diagnostic.details
    assert (details["file"], details["causes"]) == (FILE, (cause,))
    assert details["directory"] == str(empty_cache / "downloads")
    for name in ("SpikeInSubset", "hgu95acdf", "hgu95aprobe"):
        assert packages.get_package(name).get_urls()[0] in str(excinfo.value)
    assert not list_downloads(empty_cache)


def test_mirror_password_is_redacted(mirror):
    mirror.set_url(mirror.url.replace("//", "//me:secret@") + "/nothing")
    with pytest.raises(InputError) as excinfo:
        fetch_package("SpikeInSubset")
    assert excinfo.value.diagnostic.details["causes"] == ("not_found",)
    assert "secret" not in str(excinfo.value)


def test_urls_are_tried_until_the_checksum_matches(mirror, tmp_path):
    (mirror.directory / "wrong").write_bytes(b"other")
    paths, md5 = (
        ["nothing", "wrong", f"cut/{FILE}", FILE],
        packages.get_package("SpikeInSubset").md5,
    )
    path = downloads.download_file([], tmp_path / FILE, md5=md5, mirror_paths=paths)
    assert path.read_bytes() == (mirror.directory / FILE).read_bytes()


def test_manually_cached_file_is_verified(mirror, empty_cache):
    content, cached_path = (mirror.directory / FILE).read_bytes(), empty_cache / "downloads" / FILE
    cached_path.parent.mkdir()
    cached_path.write_bytes(content[:-1])
    assert fetch_package("SpikeInSubset").read_bytes() == content
    (mirror.directory / FILE).unlink()
    assert fetch_package("SpikeInSubset") == cached_path
    cached_path.write_bytes(content[:-1])
    with pytest.raises(InputError) as excinfo:
        fetch_package("SpikeInSubset")
    assert excinfo.value.diagnostic.details["causes"] == ("wrong_checksum", "not_found")


@pytest.mark.parametrize(
    ("member", "code"),
    [("../../escaped", "unsafe_member"), ("data/a.rda", "ambiguous_data_file")],
)
def test_package_with_invalid_members_is_rejected(mirror, empty_cache, member, code):
    mirror.publish_package("SpikeInSubset", {member: b"x"})
    with raises_diagnostic(code):
        affybench.fetch("hgu95a-subset")
    assert not list(empty_cache.parent.glob("**/escaped"))


def test_user_supplied_package_needs_no_checksum(mirror, tmp_path):
    package = (mirror.directory / FILE).rename(tmp_path / "any name")
    assert_complete(load_dataset("hgu95a-subset", arrays=package).open())
    directory = write_arrays(tmp_path / "cels", ARRAYS)
    assert set(load_dataset("hgu95a-subset", arrays=directory).open().names) == set(ARRAYS.names)


def test_concentrations_are_checked_against_the_design(mirror):
    reversed_phenotypes = {f"X{spike}": values[::-1] for spike, values in PHENOTYPES.items()}
    mirror.publish_package(
        "SpikeInSubset",
        {"data/spikein95.rda": encode_rda(a=create_affybatch(ARRAYS, reversed_phenotypes))},
    )
    with pytest.raises(InputError) as excinfo:
        load_dataset("hgu95a-subset").open()
    expected = {"name": "37777_at", "array": "1521a99hpp_av06", "recorded": 0.25, "expected": 0}
    assert expected.items() <= excinfo.value.diagnostic.details.items()


@pytest.mark.parametrize(
    ("file", "name"), [("rma95", "hgu95a-subset"), ("rma133", "hgu133a-subset")]
)
def test_bioconductor_phenodata_matches_the_design(mirror, shared, tmp_path, file, name):
    """These results were made from SpikeInSubset's AffyBatches, and kept their phenoData."""
    table = read_r_objects(shared / f"data/matrices/{file}.rda")[file]["phenoData"][
        "data"
    ].to_frame()
    design = load_dataset(name).design
    assert (set(table.index), set(table.columns)) == (set(design.arrays), set(design.spikes))
    columns = {spike: values.to_numpy() for spike, values in table.items()}
    (tmp_path / "a").write_bytes(
        encode_rda(a=create_affybatch(replace(ARRAYS, names=table.index), columns))
    )
    assert open_source(SourceTable(arrays=str(tmp_path / "a")), design=design).names == tuple(
        table.index
    )


def test_amounts_are_checked_against_a_dilution(mirror, tmp_path):
    names = ARRAYS.names[:2]
    design = Design("dilution", names, names, tissues=("liver",) * 2, amounts=(20, 10))
    (tmp_path / "a").write_bytes(
        encode_rda(a=create_affybatch(ARRAYS.take([0, 1]), {"liver": [20, 20]}))
    )
    with pytest.raises(InputError) as excinfo:
        open_source(SourceTable(arrays=str(tmp_path / "a")), design=design)
    expected = {"count": 1, "name": "liver", "array": names[1], "recorded": 20, "expected": 10}
    assert dict(excinfo.value.diagnostic.details) == expected


def test_dataset_without_download_is_reported():
    with raises_diagnostic("no_public_download"):
        affybench.fetch("dilution")


@pytest.mark.parametrize(
    ("name", "suggestion"), [("hgu95a-subst", "hgu95a-subset"), ("HG-U133_Plus", "HG-U133_Plus_2")]
)
def test_misspelt_name_gets_a_suggestion(name, suggestion):
    with pytest.raises(InputError) as excinfo:
        affybench.fetch(name)
    assert excinfo.value.diagnostic.details["suggestion"] == suggestion


def test_catalogue_matches_the_published_lists(shared):
    sources, chips = ((shared / f"spec/{name}.md").read_text() for name in ("sources", "chips"))
    for package in map(packages.get_package, packages.read_package_catalogue()["packages"]):
        row = f"| {' | '.join(vars(package).values())} |"
        assert row in sources or f"| {package.name} | {package.version} | {package.md5} " in chips
    table = re.findall(r"^\| (\S+)[ *]*\| GPL\d+ \| (\S+)", chips, re.MULTILINE)
    assert len(table) == 18
    assert [(name, packages.find_known_chip(name).layout) for name, _ in table] == table
    fields = {"Name": "hgu95acdf", "name": "hgu95acdf", "version": "2.18.0", "release": "3.9"}
    assert packages.get_package("hgu95acdf").get_urls() == [
        address.format(kind="annotation", **fields) for address in re.findall("https:.*", sources)
    ]


def test_every_chip_has_its_packages():
    assert "packages" not in list_dataset_names()
    for chip in map(packages.find_known_chip, packages.list_chip_names()):
        assert packages.get_package(chip.layout).name == packages.find_package_name(chip.name)
        assert chip.sequences in ("", packages.find_package_name(chip.name, "sequences"))
        assert not packages.detect_non_expression_purpose(chip.name)


def test_real_arrays_score_alike_from_a_package_and_from_cel_files(mirror, shared, r, tmp_path):
    cels, layout = shared / "data/hgu95a-spikein", shared / "data/layouts/HG_U95A.CDF.gz"
    r(
        """setwd(args[1]); sheet <- read.delim("sampleinfo.txt", row.names = 1)
           spikein95 <- ReadAffy(filenames = rownames(sheet)); pData(spikein95) <- sheet
           save(spikein95, file = args[2], compress = FALSE)""",
        cels,
        tmp_path / "batch.rda",
        packages=["affy"],
    )
    mirror.publish_package(
        "SpikeInSubset", {"data/spikein95.rda": (tmp_path / "batch.rda").read_bytes()}
    )
    chip = open_arrays(cels, layout).chip
    mirror.publish_package("hgu95acdf", {"data/hgu95acdf.rda": encode_cdf_data("hgu95a", chip)})

    fetched = affybench.run("hgu95a-subset", "rma")

    pd.testing.assert_frame_equal(
        fetched, affybench.run("hgu95a-subset", "rma", arrays=cels, layout=layout), check_exact=True
    )
    assert fetched["value"].notna().sum() > 10
