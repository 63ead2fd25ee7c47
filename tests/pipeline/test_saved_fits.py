"""Frozen fits, through ``express``."""

import errno
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import affybench
from affybench import MethodFailed
from affybench.formats.writers import write_cdf
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe_in_workspace
from affybench.pipeline.saved_fits import load_fit
from affybench.steps.contract import Fit, Scale, Study, step
from tests.fixtures import build_arrays, create_small_arrays, simulate_intensities
from tests.raising import raises_diagnostic

RELEASED = Path(__file__).parent.parent / "released"
FORMAT_1 = RELEASED / "fit-format-1"


@pytest.fixture(scope="module")
def new_array():
    """The array to which the released fits are applied."""
    return affybench.open_arrays(FORMAT_1 / "new.CEL.gz", layout=FORMAT_1 / "chip.cdf.gz")


@pytest.fixture
def express(experiment):
    def run(method, indices, **options):
        files = [experiment / f"array{index}.CEL" for index in indices]
        return affybench.express(method, files, **{"layout": experiment / "chip.cdf"} | options)

    return run


@pytest.fixture
def fit(express, tmp_path):
    express("rma", range(4), save_fit=tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


@pytest.mark.parametrize("method", ["rma", "plm", "gla"])
def test_fit_to_ten_cell_lines_agrees_with_a_joint_run_of_thirteen(shared, tmp_path, method):
    arrays = affybench.open_arrays(
        shared / "data/hgu95a-cell-lines", layout=shared / "data/layouts/HG_U95A.CDF.gz"
    )
    fit, old, new = tmp_path / "fit.npz", list(range(10)), [10, 11, 12]
    reference = affybench.express(method, arrays.take(old), save_fit=fit)
    frozen, joint = affybench.express(method, arrays, fit=fit), affybench.express(method, arrays)
    assert np.median(np.abs(frozen.iloc[:, old] - reference)) < 0.01
    for index in new:
        alone = affybench.express(method, arrays.take([index]), fit=fit).iloc[:, 0]
        np.testing.assert_array_equal(alone, frozen.iloc[:, index])
        in_joint = joint.iloc[:, index] - joint.iloc[:, old].mean(axis=1)
        assert np.median(np.abs(alone - reference.mean(axis=1) - in_joint)) < 0.05


def test_command_line_saves_a_fit_with_no_matrix_and_uses_it(cli, experiment, express, fit):
    files, layout = sorted(experiment.glob("*.CEL")), ("--layout", experiment / "chip.cdf")
    status, stdout, _ = cli("express", "rma", *files[:4], *layout, "--save-fit", "mine.npz")
    assert (status, stdout) == (0, "mine.npz: the fit to 4 arrays\n")
    assert cli("express", "rma", files[5], *layout, "--fit", "mine.npz", "--out", "new.csv")[0] == 0
    written = pd.read_csv("new.csv", index_col=0)
    np.testing.assert_allclose(
        written["array5"], express("rma", [4, 5], fit=fit)["array5"], rtol=1e-14
    )


def test_frozen_floor_is_independent_of_other_arrays(tmp_path, diagnostics):
    mm_like = affybench.recipe({"correct": "subtract-mm"}, {"summary": "average-difference"})
    pm, mm, offsets = simulate_intensities()
    arrays, fit = build_arrays(pm, mm + 40, offsets), tmp_path / "fit.npz"
    affybench.express(mm_like, arrays, save_fit=fit)
    together = affybench.express(mm_like, arrays, fit=fit)
    alone = affybench.express(mm_like, arrays.take([2]), fit=fit)
    assert "values_floored" in diagnostics.codes
    np.testing.assert_array_equal(alone["array2"], together["array2"])


def test_another_recipe_or_parameter_is_rejected(express, fit):
    for other in ("plm", affybench.recipe({"summary": "median-polish", "tol": 0.1}, base="rma")):
        with raises_diagnostic("fit_recipe_mismatch", stored="rma"):
            express(other, [5], fit=fit)


def test_another_layout_of_the_same_size_is_rejected(express, fit, tmp_path):
    other = build_arrays(*simulate_intensities(set_count=300), seed=1).chip
    write_cdf(tmp_path / "other.cdf", other)
    with raises_diagnostic("fit_layout_mismatch"):
        express("rma", [5], fit=fit, layout=tmp_path / "other.cdf")


@pytest.mark.parametrize("option", ["fit", "save_fit"])
@pytest.mark.parametrize("method", ["vsn", "dchip", "flw1"])
def test_measure_with_no_frozen_form_lists_the_freezable_measures(
    express, tmp_path, method, option
):
    with raises_diagnostic("no_frozen_form") as excinfo:
        express(method, range(4), **{option: tmp_path / "fit.npz"})
    measures = set(excinfo.value.diagnostic.details["measures"])
    assert measures >= {"gla", "plm", "rma"}
    assert not measures & {"farms", "dfw"}


@pytest.mark.parametrize("summary", ["farms", "dfw"])
def test_fit_that_would_erase_changes_is_not_saved(express, tmp_path, summary):
    for method in summary, affybench.recipe({"summary": summary}, base="rma"):
        with raises_diagnostic("fit_would_erase_changes"):
            express(method, range(4), save_fit=tmp_path / "fit.npz", out=tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["farms", "dfw"])
def test_stored_fit_names_the_probe_sets_that_it_cannot_measure(new_array, diagnostics, method):
    fit = FORMAT_1 / f"{method}.npz"
    tables = affybench.express(method, new_array, fit=fit, extras="gain")
    expected = pd.read_csv(FORMAT_1 / "more-values.csv", index_col=0)[method]
    np.testing.assert_allclose(tables["values"]["new"], expected, rtol=0, atol=1e-9)
    # Doubling the quantile target doubles every intensity that the summary gets.
    stored = load_fit(fit, load_recipe(method), new_array.chip)
    stored.states[0].chip_wide["pm"] = 2 * stored.states[0].chip_wide["pm"]
    doubled, _ = run_recipe_in_workspace(stored.recipe, new_array, frozen=stored.states)
    response = doubled.values[:, 0] - tables["values"]["new"]
    np.testing.assert_allclose(tables["gain"]["gain"], response, atol=1e-9)
    named = diagnostics.get_details("unmeasurable_probe_sets")["probe_sets"]
    assert named == tuple(response.index[response < 0.5])
    assert named


def rewrite_entries(fit, **changes):
    np.savez(fit, **dict(np.load(fit, allow_pickle=False)) | changes)


def test_later_format_is_rejected(express, fit):
    about = json.loads(str(np.load(fit)["about"]))
    rewrite_entries(fit, about=json.dumps(about | {"format": 3}))
    with raises_diagnostic("fit_format_unknown", version=3):
        express("rma", [5], fit=fit)


@pytest.mark.parametrize(
    "corruption", ["truncated", "flipped", "text", "pickle", "other arrays", "short"]
)
def test_corrupt_fit_is_rejected(express, fit, corruption):
    content = fit.read_bytes()
    if corruption == "pickle":
        rewrite_entries(fit, **{"1/fitted/pm": np.array([{}])})
    elif corruption == "short":
        rewrite_entries(fit, **{"1/fitted/pm": np.ones(3)})
    elif corruption == "other arrays":
        np.savez(fit, values=np.ones(3))
    else:
        flipped = content[:9000] + bytes([content[9000] ^ 1]) + content[9001:]
        fit.write_bytes(
            {"truncated": content[:-99], "flipped": flipped, "text": b"a,b\n"}[corruption]
        )
    with raises_diagnostic("fit_corrupt", path=str(fit)):
        express("rma", [5], fit=fit)


def get_tables(fit):
    tables = {index: vars(state) for index, state in fit.states.items()}
    return tables, fit.array_names, vars(fit.profile)


@pytest.mark.parametrize("version", [1, 2])
def test_any_flipped_bit_gives_the_same_fit_or_an_error(new_array, tmp_path, version):
    original = RELEASED / f"fit-format-{version}" / "rma.npz"
    content, path, recipe = original.read_bytes(), tmp_path / "fit.npz", load_recipe("rma")
    expected = get_tables(load_fit(original, recipe, new_array.chip))
    bits = np.random.default_rng(version).choice(8 * len(content), 1500, replace=False)
    # Every bit of the length of each .npy header: a short one shifts the values that follow.
    for index in range(len(content)):
        if content.startswith(b"\x93NUMPY", index):
            bits = np.append(bits, np.arange(8 * (index + 8), 8 * (index + 10)))
    codes = []
    for bit in bits:
        corrupt = bytearray(content)
        corrupt[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupt)
        try:
            np.testing.assert_equal(get_tables(load_fit(path, recipe, new_array.chip)), expected)
        except affybench.InputError as error:
            codes.append(error.diagnostic.code)
    assert set(codes) == {"fit_corrupt"}


def test_corrupt_header_is_detected_in_an_entry_larger_than_the_read_buffer(express, fit):
    content = bytearray(fit.read_bytes())
    content[content.index(b"\x93NUMPY", content.index(b"1/fitted/pm.npy")) + 8] ^= 16
    fit.write_bytes(content)
    with raises_diagnostic("fit_corrupt"):
        express("rma", [5], fit=fit)


@pytest.mark.parametrize("name", ["earlier.npz", "array5.CEL"])
def test_existing_path_is_rejected_before_any_array_is_read(tmp_path, name):
    (tmp_path / name).write_bytes(b"earlier")
    with raises_diagnostic("output_exists"):
        affybench.express("rma", tmp_path / "absent.CEL", save_fit=tmp_path / name)
    assert (tmp_path / name).read_bytes() == b"earlier"


@pytest.mark.parametrize("writer", ["numpy.savez", "affybench.api.expression_job.stage_matrix"])
def test_full_disk_leaves_every_output_path_unchanged(express, tmp_path, monkeypatch, writer):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writer, raise_disk_full)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
        express("rma", range(4), save_fit=tmp_path / "fit.npz", out=tmp_path / "out.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "earlier"}


def test_matrix_is_written_through_a_link_in_the_format_of_the_link(express, tmp_path):
    (tmp_path / "out.tsv").symlink_to(tmp_path / "target")
    values = express("rma", range(4), out=tmp_path / "out.tsv")
    pd.testing.assert_frame_equal(pd.read_table(tmp_path / "target", index_col=0), values)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("method", ["rma", "plm", "gla"])
def test_released_fit_gives_its_recorded_values(new_array, diagnostics, method, version):
    directory = RELEASED / f"fit-format-{version}"
    new = affybench.express(method, new_array, fit=directory / f"{method}.npz")
    expected = pd.read_csv(directory / "values.csv", index_col=0)[method]
    np.testing.assert_allclose(new["new"], expected, rtol=0, atol=1e-9)
    assert diagnostics.codes == []


@pytest.mark.parametrize("method", ["rma", "mas5"])
def test_only_the_unlike_array_is_named(tmp_path, diagnostics, method):
    pm, mm, offsets = simulate_intensities(array_count=8, set_count=600)
    # Array 6 is only brighter. Array 7 expresses other genes.
    pm[6] *= 3
    pm[7] *= np.repeat(2 ** np.random.default_rng(0).normal(0, 1.5, 600), np.diff(offsets))
    arrays, fit = build_arrays(pm, mm, offsets), tmp_path / "fit.npz"
    affybench.express(method, arrays.take([0, 1, 2, 3]), save_fit=fit, memory="1kB")
    affybench.express(method, arrays, fit=fit, memory="1kB")
    assert diagnostics.get_details("arrays_unlike_reference")["arrays"] == ("array7",)


def convert_to_format_1(fit, **changes):
    entries = {
        name: item for name, item in np.load(fit).items() if not name.startswith("reference/")
    }
    about = json.loads(str(entries.pop("about")))
    del about["reference"], about["own_code_scope"]
    about |= {"format": 1, "entries": {name: item.shape for name, item in entries.items()}}
    np.savez(fit, about=json.dumps(about | changes), **entries)


@pytest.fixture(scope="module")
def real_arrays(shared):
    """Thirteen cell lines, and then six arrays of pancreas."""
    directories = [shared / "data/hgu95a-cell-lines", shared / "data/hgu95a-spikein"]
    return affybench.open_arrays(directories, layout=shared / "data/layouts/HG_U95A.CDF.gz")


@pytest.mark.parametrize("method", ["rma", "gla", "plm-decompressed"])
@pytest.mark.parametrize(("prefix", "count"), [("GSM", 10), (("1521", "1532", "2353"), 4)])
def test_real_arrays_of_another_tissue_are_named(
    real_arrays, tmp_path, diagnostics, method, prefix, count
):
    names, fit = real_arrays.names, tmp_path / "fit.npz"
    similar = [index for index, name in enumerate(names) if name.startswith(prefix)]
    dissimilar = [index for index in range(len(names)) if index not in similar][-2:]
    affybench.express(method, real_arrays.take(similar[:count]), save_fit=fit)
    new_arrays = real_arrays.take(similar[count:] + dissimilar)
    affybench.express(method, new_arrays, fit=fit)
    convert_to_format_1(fit)
    affybench.express(method, new_arrays, fit=fit)
    named = [
        item.details["arrays"] for item in diagnostics if item.code == "arrays_unlike_reference"
    ]
    assert named == [new_arrays.names[-2:]] * 2


OBJECT_STEPS = {
    "nested function": "def mine(pm):\n    def add(x): return x + EDIT\n    return add(pm)",
    "nested lambda": "def mine(pm): return (lambda: (lambda: pm + EDIT)())()",
    "helper": "def add(x): return x + EDIT\ndef mine(pm): return add(pm)",
    "recursion": "def add(x, n): return add(x, n - 1) if n else x + EDIT\n"
    "mine = lambda pm: add(pm, 1)",
    "global": "import numpy\nSHIFT = {'a': numpy.array([EDIT])}\n"
    "def mine(pm): return pm + SHIFT['a']",
    "closure": "mine = (lambda shift: lambda pm: pm + shift)(EDIT)",
    "cached helper": "from functools import cache\n@cache\ndef get(): return EDIT\n"
    "mine = lambda pm: pm + get()",
    "partial": "from functools import partial\nmine = partial(lambda shift, pm: pm + shift, EDIT)",
    "method": "class Add:\n    def __call__(self, pm): return pm + EDIT\nmine = Add()",
    "state": "class Add:\n    def __call__(self, pm): return pm + self.shift\n"
    "mine = Add()\nmine.shift = EDIT",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass Add:\n    shift: int\n"
    "    def __call__(self, pm): return pm + self.shift\nmine = Add(EDIT)",
    "apply": "from affybench.steps.contract import *\n"
    "def add(array: OneArray, learned): array.pm += EDIT\n"
    "@step('background', apply=add, freezes=True)\ndef mine(study: Study): return Fit()",
}


def build_recipe(source, edit):
    namespace = {"__name__": __name__}
    exec(source.replace("EDIT", edit), namespace)
    return affybench.recipe({"background": namespace["mine"]}, {"summary": "mean"})


@pytest.mark.parametrize("case", OBJECT_STEPS)
def test_fit_is_rejected_after_any_edit_to_a_step_object(tmp_path, case):
    arrays, fit, build = (
        create_small_arrays(),
        tmp_path / "fit.npz",
        partial(build_recipe, OBJECT_STEPS[case]),
    )
    recipe = build("1")
    expected = affybench.express(recipe, arrays, save_fit=fit)
    for unchanged in recipe, build("1"):
        pd.testing.assert_frame_equal(affybench.express(unchanged, arrays, fit=fit), expected)
    with raises_diagnostic("fit_code_mismatch"):
        affybench.express(build("2"), arrays, fit=fit)


def test_fit_survives_an_edit_to_a_global_that_the_step_does_not_read(tmp_path):
    source, fit = "mean = EDIT\ndef mine(pm): return pm / pm.mean()", tmp_path / "fit.npz"
    expected = affybench.express(build_recipe(source, "1"), create_small_arrays(), save_fit=fit)
    values = affybench.express(build_recipe(source, "2"), create_small_arrays(), fit=fit)
    pd.testing.assert_frame_equal(values, expected)


def test_fit_of_format_1_warns_that_it_cannot_verify_a_step_object(tmp_path, diagnostics):
    recipe, fit = build_recipe(OBJECT_STEPS["helper"], "1"), tmp_path / "fit.npz"
    affybench.express(recipe, create_small_arrays(), save_fit=fit)
    convert_to_format_1(fit, own_code=[recipe.steps[0].plugin.source_key])
    affybench.express(recipe, create_small_arrays(), fit=fit)
    assert diagnostics.get_details("fit_code_unverified")["steps"] == ('background "mine"',)


def test_hash_of_a_step_object_is_the_same_in_every_process():
    script = (
        "import numpy as np, pathlib\n"
        "from affybench.plugins.code_hash import hash_callable\n"
        "NAMES, PATH = {'a', 'b', 'c', 'd'}, pathlib.Path('a')\n"
        "print(hash_callable(lambda x: np.log(x) + (x in {'e', 'f', 'g'}) + len(NAMES) + PATH))"
    )
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(hashes) == 1


def test_fit_is_rejected_after_an_edit_to_a_module_that_a_step_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "add.py").write_text(
        "def background(pm):\n    from shift import SHIFT\n    return pm + SHIFT"
    )
    (tmp_path / "shift.py").write_text("SHIFT = 1")
    steps, fit = (
        [{"background": str(tmp_path / "add.py")}, {"summary": "mean"}],
        tmp_path / "fit.npz",
    )
    affybench.express(affybench.recipe(steps), create_small_arrays(), save_fit=fit)
    affybench.express(affybench.recipe(steps), create_small_arrays(), fit=fit)
    (tmp_path / "shift.py").write_text("SHIFT = 2")
    with raises_diagnostic("fit_code_mismatch"):
        affybench.express(affybench.recipe(steps), create_small_arrays(), fit=fit)


def test_fit_of_format_1_with_a_step_file_still_opens(new_array, diagnostics, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    values = affybench.express(FORMAT_1 / "plugin.toml", new_array, fit=FORMAT_1 / "plugin.npz")
    expected = pd.read_csv(FORMAT_1 / "more-values.csv", index_col=0)["plugin"]
    np.testing.assert_allclose(values["new"], expected, rtol=0, atol=1e-9)
    assert diagnostics.codes == ["reference_not_recorded"]


def shift_median(array, learned):
    array.pm += learned["median"] - np.median(array.pm)


@step("normalise", gives=Scale.SIGNED, apply=shift_median, freezes=True)
def fit_common_median(study: Study):
    medians = list(study.by_array(lambda array: np.median(array.pm)))
    return Fit({"median": np.mean(medians)})


def test_users_fitted_step_freezes_and_works_on_disk(tmp_path):
    recipe = affybench.recipe({"normalise": fit_common_median}, {"summary": "average-difference"})
    arrays, fit = affybench.open_arrays("sim-dense", quick=True), tmp_path / "fit.npz"
    joint = affybench.express(recipe, arrays, scale="linear", save_fit=fit, memory="1kB")
    new = affybench.express(recipe, arrays.take([7, 2]), scale="linear", fit=fit)
    pd.testing.assert_frame_equal(new, joint.iloc[:, [7, 2]], check_exact=True)
    medians = affybench.probe_matrix(recipe, arrays).median()
    np.testing.assert_allclose(medians, affybench.probe_matrix([], arrays).median().mean())


def test_fit_cannot_change_the_arrays_that_other_recipes_share():
    @step("normalise", apply=shift_median)
    def write_to_study(study: Study):
        study.array(0).pm[:] = 1

    recipe = affybench.recipe({"normalise": write_to_study}, base="rma")
    with raises_diagnostic("step_raised", MethodFailed) as excinfo:
        affybench.express(recipe, build_arrays(*simulate_intensities()))
    assert isinstance(excinfo.value.__cause__, ValueError)
