"""GEO series by accession, against a mirror on loopback that is laid out as GEO's server is."""

import gzip
import io
import re
import shlex
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

import affybench
from affybench import InputError
from affybench.data import downloads
from affybench.data.dataset_registry import find_series, load_dataset
from affybench.data.design_sheets import read_design
from affybench.data.resolution import resolve_datasets
from affybench.formats.tables.sample_sheets import create_sample_table
from affybench.model.arguments import to_tuple
from affybench.options.data import ArrayOptions, DataOptions, DesignOptions

SAMPLES = [f"GSM{number}" for number in range(11, 17)]
ARRAYS = [f"{sample}_brain-{sample[-1]}" for sample in SAMPLES]


def create_series_matrix(samples, platform="GPL91", files="ftp://example.org/{}.CEL.gz"):
    is_ill = [number >= len(samples) / 2 for number in range(len(samples))]
    lines = {
        "Sample_title": [f'brain "{sample}"' for sample in samples],
        "Sample_geo_accession": samples,
        "Sample_description": ["first line\rsecond line"] * len(samples),
        "Sample_platform_id": [platform] * len(samples),
        # The first sample has no amount, so GEO moves its other characteristics up.
        "Sample_characteristics_ch1": ["Disease State: well"] + ["amount: 5"] * (len(samples) - 1),
        "Sample_characteristics_ch1 ": [""]
        + [f"disease state: {['well', 'ill'][ill]}" for ill in is_ill[1:]],
        "Sample_supplementary_file": [files.format(sample) for sample in samples],
    }
    text = '!Series_title\t"Made-up brains"\n\n' + "".join(
        "\t".join([f"!{key.strip()}", *(f'"{cell}"' for cell in cells)]) + "\n"
        for key, cells in lines.items()
    )
    return gzip.compress(f"{text}!series_matrix_table_begin\n!series_matrix_table_end\n".encode())


def create_tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Range")))
        if not (
            self.server.interrupts_archives
            and self.path.endswith(".tar")
            and self.path.startswith("/geo")
        ):
            super().do_GET()
            return
        content = (self.server.root / self.path[1:]).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(content[start:] if start else content[:-20_000])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def geo(tmp_path_factory, tmp_path, monkeypatch, empty_cache, experiment):
    monkeypatch.chdir(tmp_path)
    root = tmp_path_factory.mktemp("geo")
    cels = zip(ARRAYS, sorted(experiment.glob("*.CEL")), strict=True)
    raw = {f"{name}.CEL.gz": gzip.compress(file.read_bytes(), 0) for name, file in cels}
    files = {
        "GSE12nnn/GSE12654/matrix/GSE12654_series_matrix.txt.gz": create_series_matrix(SAMPLES),
        "GSE12nnn/GSE12654/suppl/GSE12654_RAW.tar": create_tar(raw | {"GSM11.CHP.gz": b""}),
        "GSE4nnn/GSE4922/matrix/GSE4922-GPL96_series_matrix.txt.gz": create_series_matrix(
            SAMPLES[:4], "GPL96"
        ),
        "GSE4nnn/GSE4922/matrix/GSE4922-GPL97_series_matrix.txt.gz": create_series_matrix(
            [*SAMPLES[4:], "GSM99"], "GPL97"
        ),
        "GSE4nnn/GSE4922/suppl/GSE4922_RAW.tar": create_tar(raw),
        "GSEnnn/GSE1/matrix/GSE1_series_matrix.txt.gz": create_series_matrix(SAMPLES, files="NONE"),
        "GSEnnn/GSE2/matrix/GSE2_series_matrix.txt.gz": create_series_matrix(
            SAMPLES, files="{}.gpr.gz"
        ),
        "GSEnnn/GSE3/matrix/GSE3_series_matrix.txt.gz": create_series_matrix(SAMPLES, files=""),
        "GSEnnn/GSE5/matrix/GSE5_series_matrix.txt.gz": create_series_matrix(SAMPLES),
        "GSEnnn/GSE3/suppl/GSE3_RAW.tar": create_tar({"GSM11.txt.gz": b""}),
    }
    for name, content in files.items():
        (root / "geo/series" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "geo/series" / name).write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        server.root, server.requests, server.interrupts_archives = root, [], False
        server.cel_files = raw
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AFFYBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(downloads, "_RETRY_DELAYS_SECONDS", (0, 0))
        yield server
        server.shutdown()


@pytest.fixture
def field_options(shared, monkeypatch, empty_cache):
    """Use the mirror of series that users reported, and return the options to read its arrays."""
    monkeypatch.setenv("AFFYBENCH_MIRROR", (shared / "data/field/mirror").as_uri())
    return {"layout": shared / "data/formats/test3/xda/Test3.CDF"}


def resolve_design(name, group=None, exclude=None, **reading):
    options = DataOptions(
        reading=ArrayOptions(exclude=to_tuple(exclude), **reading),
        design=DesignOptions(group=to_tuple(group)),
    )
    (dataset,) = resolve_datasets([name], options)
    return dataset.design


def get_error(function, *arguments, **options):
    with pytest.raises(InputError) as excinfo:
        function(*arguments, **options)
    return excinfo.value.diagnostic


def count_archive_requests(server):
    return sum(path.endswith(".tar") for path, _ in server.requests)


def publish_sample_files(server, files):
    for name, content in files.items():
        directory = server.root / "geo/samples/GSMnnn" / name[:5] / "suppl"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def test_series_is_downloaded_once(geo, experiment):
    options = {"layout": experiment / "chip.cdf"}
    actual = affybench.express("rma", "gse12654", **options)
    assert list(actual) == ARRAYS
    assert (actual.to_numpy() == affybench.express("rma", experiment, **options).to_numpy()).all()
    geo.requests.clear()
    dataset = load_dataset("GSE12654-GPL91", **options)
    assert (dataset.title, dataset.open().names) == ("GSE12654: Made-up brains", tuple(ARRAYS))
    assert geo.requests == []


def test_annotation_has_a_column_for_each_characteristic(geo):
    annotation = find_series("GSE12654").annotation
    assert annotation["disease state"].to_dict() == dict(
        zip(ARRAYS, ["well"] * 3 + ["ill"] * 3, strict=True)
    )
    assert annotation["amount"].tolist() == ["", *"55555"]
    assert annotation.iloc[0]["description"] == "first line second line"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("state:well; treatment:none;", {"state": "well", "treatment": "none"}),
        ("state: well;treatment:none;", {"state": "well", "treatment": "none"}),
        ("Age: 45, Weight (kg): 70, sex: f", {"age": "45", "weight (kg)": "70", "sex": "f"}),
        ("state: well | sex: f", {"state": "well", "sex": "f"}),
        ("state: well; 5-FU dose: 3", {"state": "well", "5-fu dose": "3"}),
        ("state: well; sex:", {"state": "well"}),
        ("state: well; state: well", {"state": "well"}),
        ("liver; sex: f", {"characteristics 1": "liver", "sex": "f"}),
        ("treatment: drug; 10 mg, twice", {"treatment": "drug; 10 mg, twice"}),
        ("treatment: drug (oral; dose: 5)", {"treatment": "drug (oral; dose: 5)"}),
        ("time:10:30; 11:30", {"time": "10:30; 11:30"}),
        ("genotype: w; UAS:GFP", {"genotype": "w; UAS:GFP"}),
        ("genotype:w; Rosa26::Cre", {"genotype": "w; Rosa26::Cre"}),
        ("source: blood", {"source": "blood", "geo source": "donor"}),
        ("array: 3", {"array (characteristic)": "3"}),
    ],
)
def test_characteristics_are_parsed(cell, expected):
    lines = {"geo_accession": "GSM1", "source_name_ch1": "donor", "characteristics_ch1": cell}
    table = create_sample_table({f"Sample_{key}": [[value]] for key, value in lines.items()})
    source = {} if "source" in expected else {"source": "donor"}
    assert table.loc["GSM1"].to_dict() == source | expected


@pytest.mark.parametrize(
    ("name", "group", "labels"),
    [
        ("GSE905", "source", ("blood", "marrow")),
        ("GSE906-GPL1", "state", ("well", "ill")),
        ("GSE907", "state", ("well", "ill")),
        ("GSE902", "state", ("well", "ill")),
    ],
)
def test_reported_series_have_two_groups_of_two(field_options, diagnostics, name, group, labels):
    design = resolve_design(name, group=group, **field_options)
    assert design.arrays == ("GSM1", "GSM2", "GSM3", "GSM4")
    assert design.groups == (labels[0], labels[0], labels[1], labels[1])
    assert "no_replicates" not in diagnostics.codes


@pytest.mark.parametrize("group", ["geo source", "title"])
def test_grouping_without_replicates_warns(field_options, diagnostics, group):
    resolve_design("GSE905", group=group, **field_options)
    assert diagnostics.get_details("no_replicates")["array_count"] == 4


@pytest.mark.parametrize(
    ("group", "code"), [("state", "repeated_scans_omitted"), (None, "repeated_scans")]
)
def test_repeated_scans_are_named(field_options, diagnostics, group, code):
    resolve_design("GSE902", group=group, **field_options)
    assert diagnostics.get_details(code)["files"] == ("GSM1.CEL.gz", "GSM1_rescan.CEL.gz")


@pytest.mark.parametrize(("excluded", "used"), [("GSM1", "GSM1_rescan"), ("GSM1_rescan", "GSM1")])
def test_exclude_selects_among_repeated_scans(field_options, diagnostics, excluded, used):
    design = resolve_design("GSE902", group="state", exclude=excluded, **field_options)
    assert design.arrays == (used, "GSM2", "GSM3", "GSM4")
    assert "repeated_scans_omitted" not in diagnostics.codes


def test_sequencing_series_is_rejected_before_its_archive(geo, shared):
    for path in shared.glob("data/field/mirror/GSE904_*"):
        shutil.copy(path, geo.root)
    assert get_error(affybench.fetch, "GSE904").code == "series_without_cel_files"
    assert count_archive_requests(geo) == 0


def test_web_page_is_reported_and_not_cached(field_options, empty_cache):
    assert "web_page_received" in get_error(affybench.fetch, "GSE914").details["causes"]
    assert not list(empty_cache.glob("geo/GSE914/GSE*"))


def test_missing_archive_error_names_the_sample_files(field_options):
    error = get_error(affybench.express, "rma", "GSE908", **field_options)
    assert error.code == "series_cel_files_not_found"
    assert error.details["files"] == tuple(f"GSM{number}.CEL.gz" for number in range(1, 5))


def test_sample_files_replace_a_missing_archive(geo, diagnostics):
    files = {f"{name[:5]}.CEL.gz": content for name, content in geo.cel_files.items()}
    del files["GSM16.CEL.gz"]
    publish_sample_files(geo, files)
    assert {
        path.name: path.read_bytes() for path in find_series("GSE5").fetch_cel_directory().iterdir()
    } == files
    assert diagnostics.get_details("samples_without_cel_file")["samples"] == ("GSM16",)


@pytest.mark.parametrize("options", [{"group": "disease state"}, {"exclude": "GSM16"}])
def test_scoring_a_matrix_needs_only_the_annotation(geo, experiment, options):
    options = {"group": "disease state"} | options
    matrix = affybench.express("rma", experiment, layout=experiment / "chip.cdf")
    matrix.columns = ARRAYS
    actual = affybench.score({"mine": matrix}, "GSE12654", **options)
    sheet = pd.DataFrame({"disease state": ["well"] * 3 + ["ill"] * 3}, SAMPLES)
    expected = affybench.score({"mine": matrix}, design=sheet, **options)
    assert actual["value"].tolist() == pytest.approx(expected["value"].tolist(), nan_ok=True)
    assert count_archive_requests(geo) == 0


def test_run_with_a_matrix_and_a_method_downloads_the_arrays(geo, experiment):
    options = {"layout": experiment / "chip.cdf"}
    matrix = affybench.express("rma", experiment, **options).set_axis(SAMPLES, axis=1)
    scores = affybench.run(
        "GSE12654", "rma", matrices={"mine": matrix}, group="disease state", **options
    )
    values = scores.pivot(index="metric", columns="method", values="value").dropna()
    assert len(values) > 2
    assert values["mine"].tolist() == pytest.approx(values["rma"].tolist())


def test_run_groups_and_excludes_by_the_annotation(geo, experiment):
    options = {"layout": experiment / "chip.cdf", "group": "disease_state", "exclude": "GSM16"}
    actual = affybench.run("GSE12654", "rma", **options)
    sheet = pd.DataFrame({"disease_state": ["well"] * 3 + ["ill"] * 3}, SAMPLES)
    directory = find_series("GSE12654").fetch_cel_directory()
    expected = affybench.run(methods="rma", arrays=directory, design=sheet, **options)
    assert set(actual["dataset"]) == {"GSE12654"}
    assert actual["value"].tolist() == pytest.approx(expected["value"].tolist(), nan_ok=True)


def test_misspelt_column_is_rejected_before_the_archive_is_downloaded(geo):
    error = get_error(resolve_design, "GSE12654", group="disease stat")
    assert (error.details["suggestion"], count_archive_requests(geo)) == ("disease state", 0)


def test_series_matrix_serves_as_a_sheet(tmp_path):
    sheet = tmp_path / "matrix.gz"
    sheet.write_bytes(create_series_matrix(SAMPLES))
    design, _ = read_design(sheet, ["1_at"], group="disease state", exclude=["GSM11"])
    assert design.groups == ("well", "well", "ill", "ill", "ill")


@pytest.mark.parametrize("is_local", [False, True])
def test_platform_must_be_specified(geo, diagnostics, monkeypatch, is_local):
    if is_local:
        monkeypatch.setenv("AFFYBENCH_MIRROR", geo.root.as_uri())
    for _ in range(2):
        geo.requests.clear()
        error = get_error(find_series, "GSE4922")
        assert error.details["choices"] == ("GSE4922-GPL96", "GSE4922-GPL97")
    assert geo.requests == []
    assert list(find_series("GSE4922-GPL96").annotation.index) == ARRAYS[:4]
    assert list(find_series("GSE4922-GPL97").annotation.index) == ARRAYS[4:]
    assert diagnostics.get_details("samples_without_cel_file")["samples"] == ("GSM99",)
    assert count_archive_requests(geo) == (0 if is_local else 1)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *((name, "series_without_cel_files") for name in ("GSE1", "GSE2", "GSE3")),
        ("GSE7", "series_not_found"),
        ("GSE4922-GPL1", "unknown_platform"),
        ("GSE12654-GPL1", "unknown_platform"),
    ],
)
def test_unavailable_series_is_reported(geo, name, code):
    assert get_error(load_dataset, name).code == code


def test_interrupted_archive_download_resumes(geo):
    geo.interrupts_archives = True
    assert len(list(find_series("GSE12654").fetch_cel_directory().iterdir())) == 6
    first, second = (span for path, span in geo.requests if path.endswith(".tar"))
    assert first is None
    assert int(second[6:-1]) > 0


def test_annotation_is_refreshed_until_the_arrays_are_downloaded(geo):
    matrix, archive = (next(geo.root.rglob(f"GSE12654_{name}*")) for name in ("series", "RAW"))
    complete_archive = archive.read_bytes()
    matrix.write_bytes(create_series_matrix(SAMPLES[:4]))
    archive.write_bytes(complete_archive[: len(complete_archive) // 2])
    get_error(load_dataset, "GSE12654")
    matrix.write_bytes(create_series_matrix(SAMPLES))
    archive.write_bytes(complete_archive)
    assert load_dataset("GSE12654").design.arrays == tuple(ARRAYS)


def test_samples_missing_from_the_annotation_warn_on_every_run(geo, diagnostics):
    next(geo.root.rglob("GSE12654_series*")).write_bytes(create_series_matrix(SAMPLES[:4]))
    for _ in range(2):
        diagnostics.clear()
        load_dataset("GSE12654")
        details = diagnostics.get_details("series_samples_not_annotated")
        assert details["samples"] == ("GSM15", "GSM16")


@pytest.mark.parametrize("name", ["GSE2", "GSE3"])
def test_absence_of_cel_files_is_not_cached(geo, name):
    assert get_error(load_dataset, name).code == "series_without_cel_files"
    directory = geo.root / "geo/series/GSEnnn" / name
    next(directory.glob("matrix/*")).write_bytes(create_series_matrix(SAMPLES))
    (directory / "suppl").mkdir(exist_ok=True)
    (directory / f"suppl/{name}_RAW.tar").write_bytes(create_tar(geo.cel_files))
    assert load_dataset(name).design.arrays == tuple(ARRAYS)


@pytest.mark.parametrize("name", ["GSE12654", "GSE4922-GPL96"])
@pytest.mark.parametrize("repaired_in", ["archive", "sample file"])
def test_corrupt_member_is_downloaded_again(geo, experiment, name, repaired_in):
    archive = next(geo.root.rglob(f"{name.partition('-')[0]}_RAW.tar"))
    member, content = next(iter(geo.cel_files.items()))
    archive.write_bytes(create_tar(geo.cel_files | {member: content[:-500]}))
    options = {"layout": experiment / "chip.cdf"}
    get_error(affybench.express, "rma", name, **options)

    geo.requests.clear()
    assert ARRAYS[0] not in affybench.express("rma", name, exclude="GSM11", **options)
    assert geo.requests == []

    if repaired_in == "archive":
        archive.write_bytes(create_tar(geo.cel_files))
    else:
        publish_sample_files(geo, {member: content})
    assert ARRAYS[0] in affybench.express("rma", name, **options)
    assert count_archive_requests(geo) == (repaired_in == "archive")


def test_corrupt_file_in_the_cache_of_an_earlier_release_is_replaced(geo, empty_cache):
    directory = empty_cache / "geo/GSE12654/GSE12654"
    directory.mkdir(parents=True)
    for name, content in (geo.cel_files | {f"{ARRAYS[0]}.CEL.gz": b"corrupt"}).items():
        (directory / name).write_bytes(content)
    find_series("GSE12654").fetch_cel_directory()
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == geo.cel_files


@pytest.mark.parametrize(("is_online", "sample_count"), [(True, 6), (False, 4)])
def test_incomplete_cache_of_an_earlier_release_is_completed(
    geo, empty_cache, monkeypatch, diagnostics, is_online, sample_count
):
    directory = empty_cache / "geo/GSE12654/GSE12654"
    directory.mkdir(parents=True)
    for name in list(geo.cel_files)[:4]:
        (directory / name).write_bytes(geo.cel_files[name])
    matrix = directory.with_name("GSE12654_series_matrix.txt.gz")
    matrix.write_bytes(create_series_matrix(SAMPLES[:4]))
    if is_online:
        files = {
            f"{sample}.CEL.gz": content
            for sample, content in zip(SAMPLES, geo.cel_files.values(), strict=True)
        }
        next(geo.root.rglob("GSE12654_RAW.tar")).write_bytes(create_tar(files))
    else:
        monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.send_error(503))
    assert len(load_dataset("GSE12654").design.arrays) == sample_count
    assert ("series_samples_added" in diagnostics.codes) == is_online
    geo.requests.clear()
    assert len(load_dataset("GSE12654").design.arrays) == sample_count
    assert geo.requests == []


def test_files_put_into_the_cache_manually_work_offline(geo, empty_cache, monkeypatch):
    (empty_cache / "geo/GSE12654").mkdir(parents=True)
    for path in geo.root.rglob("GSE12654_*"):
        shutil.copy(path, empty_cache / "geo/GSE12654")
    monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.send_error(503))
    assert load_dataset("GSE12654").design.arrays == tuple(ARRAYS)


def test_fetch_saves_the_sheet_in_the_working_directory(geo, monkeypatch, tmp_path, cli):
    for file in geo.root.rglob("GSE12654_*"):
        file.rename(geo.root / file.name)
    monkeypatch.setenv("AFFYBENCH_MIRROR", geo.root.as_uri())
    status, output, _ = cli("fetch", "--dataset", "GSE12654")
    path = tmp_path / "GSE12654_samples.csv"
    assert (status, output.split()[-1]) == (0, str(path))
    sheet = pd.read_csv(path, index_col=0)
    assert sheet.loc[ARRAYS[5], "disease state"] == "ill"
    path.write_text("edited")
    table = affybench.fetch("GSE12654")
    assert list(table) == ["chip", "arrays", "probe_sets", "folder", "sheet"]
    assert (table["sheet"].item(), path.read_text()) == (str(path), "edited")


@pytest.mark.parametrize(
    ("existing", "expected"), [(None, ["edited in cache"]), ("mine", ["mine", "edited in cache"])]
)
def test_fetch_copies_a_sheet_edited_in_the_cache(geo, empty_cache, existing, expected):
    (empty_cache / "geo/GSE12654").mkdir(parents=True)
    cached_sheet = empty_cache / "geo/GSE12654/GSE12654_samples.csv"
    cached_sheet.write_text("edited in cache")
    if existing:
        Path(cached_sheet.name).write_text(existing)
    for _ in range(2):
        affybench.fetch("GSE12654")
        assert [path.read_text() for path in sorted(Path().glob("*.csv"))] == expected
    assert cached_sheet.read_text() == "edited in cache"


def test_documented_commands_run_on_a_mock_series(geo, cli, experiment):
    """The mock series has the real series' column "culture medium", and synthetic arrays."""
    matrix = gzip.decompress(create_series_matrix(SAMPLES))
    matrix = re.sub(b"(?i)disease state", b"culture medium", matrix).replace(b"amount", b"passage")
    (geo.root / "GSE33146_series_matrix.txt.gz").write_bytes(gzip.compress(matrix))
    (geo.root / "GSE33146_RAW.tar").write_bytes(create_tar(geo.cel_files))
    manual = (Path(__file__).parents[2] / "docs/downloads.md").read_text("utf-8")
    commands = re.findall(r"^    affybench (.*GSE33146.*)", manual, re.MULTILINE)
    assert len(commands) == 5
    for command in commands:
        arguments = shlex.split(command, comments=True)
        layout = [] if arguments[0] == "fetch" else ["--layout", experiment / "chip.cdf"]
        methods = ["--method", "rma"] if arguments[0] == "run" else []
        status, _, errors = cli(*arguments, *layout, *methods)
        assert status == 0, errors
