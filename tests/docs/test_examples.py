"""Every example of the README and the manual, run as typed.

A page's examples run in order, in one directory. The data are the stand-ins of ``stand_ins.py``,
or real files where the page shows output. Every simulated data set is on a small chip.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import affybench
from affybench.cli.commands import COMMANDS
from affybench.cli.parser import build_parser
from affybench.data import dataset_registry, packages
from affybench.data.simulator import dataset as simulated_dataset
from tests.docs.pages import PAGES, extract_examples, read_page
from tests.docs.stand_ins import PROBE_SET_COUNT, write_mirror, write_user_files

# The examples that are not run, by their first words.
REASONS_NOT_RUN = {
    "python3 -m venv": "It installs packages. .ci/run does the same.",
    "pip install": "It installs packages.",
    "tox -e benchmarks": "The benchmarks take an hour, on an idle machine.",
    "python -m scripts.check_claims": "It rewrites the page. tests/test_papers.py has its values.",
    "import affybench\nfrom dask_jobqueue": "It needs a Slurm cluster.",
    "ReportFigure(": "It is a fragment of the package's source.",
}
# By page, the real files that replace stand-ins: the page's name for each, and its shared path.
GOLUB = {"Golub_Merge.rda": "imputation/Golub_Merge.rda"}
SWIRL = ["SwirlSample.txt", "fish.gal", *(f"swirl.{number}.spot" for number in range(1, 5))]
REAL_FILES = {
    "docs/your-study.md": {
        "cels": "hgu95a-cell-lines",
        "samples.txt": "hgu95a-cell-lines/targets.txt",
        "HG_U95A.CDF.gz": "layouts/HG_U95A.CDF.gz",
    },
    "docs/preparing.md": GOLUB,
    "docs/imputation.md": GOLUB,
    "docs/two-colour.md": {name: f"two-colour/{name}" for name in SWIRL},
}
# By page, the commands that create what its examples start from.
SETUP_COMMANDS = {
    "docs/imputation.md": ["affybench prepare Golub_Merge.rda --out kept.csv"],
    "docs/report.md": [
        "affybench run --dataset sim-hgu95a --method rma --method plm --method mas5",
        "affybench run --dataset sim-hgu95a --method my-recipe.toml --out mine",
    ],
    "docs/tables.md": [
        "affybench run --dataset hgu95a --dataset hgu133a --method rma --method mas5"
    ],
}
GUIDES = ("docs/your-study.md", "docs/your-method.md", "docs/gate.md")
EXAMPLES = {page: extract_examples(page) for page in PAGES}


def is_runnable(example):
    return not example.text.startswith(tuple(REASONS_NOT_RUN))


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, kernels):
    """Return a directory with a mirror, a cache and a user's files, and the packages' md5 sums."""
    root = tmp_path_factory.mktemp("stand-ins")
    for name in ("mirror", "cache", "user"):
        (root / name).mkdir()
    (root / "cache/kernels").symlink_to(kernels, target_is_directory=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulated_dataset, "QUICK_PROBE_SETS", PROBE_SET_COUNT)
        md5_sums = write_mirror(root / "mirror")
        write_user_files(root / "user", root / "mirror")
    return root, md5_sums


@pytest.fixture
def user_files(stand_ins, monkeypatch):
    """Make the data sets' names resolve to stand-ins, and return the directory of user files."""
    root, md5_sums = stand_ins
    monkeypatch.setenv("AFFYBENCH_CACHE", str(root / "cache"))
    monkeypatch.setenv("AFFYBENCH_MIRROR", (root / "mirror").as_uri())
    for name, md5_sum in md5_sums.items():
        monkeypatch.setitem(packages.read_package_catalogue()["packages"][name], "md5", md5_sum)
    monkeypatch.setattr(simulated_dataset, "QUICK_PROBE_SETS", PROBE_SET_COUNT)
    create_dataset = simulated_dataset.create_simulated_dataset
    monkeypatch.setattr(
        dataset_registry,
        "create_simulated_dataset",
        lambda *arguments, **keywords: create_dataset(*arguments, **keywords | {"quick": True}),
    )
    return root / "user"


@pytest.fixture
def run_command(cli, program, monkeypatch):
    """Return a function that runs a command line, requires status 0, and returns its output."""
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "job-summary.md")

    def run_line(line):
        words = shlex.split(os.path.expandvars(line), comments=True)
        variables = dict(word.split("=") for word in words if re.match(r"[A-Z_]+=", word))
        name, *arguments = words[len(variables) :]
        if name == "affybench":
            with monkeypatch.context() as patch:
                for variable, value in variables.items():
                    patch.setenv(variable, value)
                status, output, errors = cli(*arguments)
        else:
            executable = [sys.executable, "-m", name] if name == "pytest" else [program(name)]
            process = subprocess.run(
                [*executable, *arguments],
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            status, output, errors = process.returncode, process.stdout, process.stderr
        assert status == 0, f"{line}\n{output}\n{errors}"
        if "--out" in arguments:
            assert Path(arguments[arguments.index("--out") + 1]).exists(), line
        return output

    return run_line


@pytest.fixture
def run_page(run_command, user_files, tmp_path, monkeypatch, capsys, request):
    """Return a function that runs the examples of a page, and compares any output that it shows."""
    monkeypatch.syspath_prepend(tmp_path)

    def run_examples(page):
        real_files = REAL_FILES.get(page, {})
        for name, path in real_files.items():
            (tmp_path / name).symlink_to(request.getfixturevalue("shared") / "data" / path)
        for path in user_files.iterdir():
            if path.name not in real_files:
                path.copy_into(tmp_path)
        for line in SETUP_COMMANDS.get(page, ()):
            run_command(line)
        namespace, output = {"affybench": affybench}, ""
        for example in filter(is_runnable, EXAMPLES[page]):
            match example.kind:
                case "file":
                    (tmp_path / example.file_name).write_text(example.text, encoding="utf-8")
                    # Other tests import modules of the same names from other directories.
                    monkeypatch.delitem(sys.modules, Path(example.file_name).stem, raising=False)
                case "command":
                    output = run_command(example.text)
                case "python":
                    exec(compile(example.text, page, "exec"), namespace)
                    output = capsys.readouterr().out
                case "r":
                    output = request.getfixturevalue("r")(example.text, packages=["makecdfenv"])
                case "output":
                    assert " ".join(example.text.split()) in " ".join(output.split())

    yield run_examples
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in GUIDES and any(map(is_runnable, EXAMPLES[page]))]
)
def test_examples_run_as_typed(run_page, page):
    run_page(page)


def test_study_guide_recommends_plm_and_writes_its_matrix(run_page):
    run_page("docs/your-study.md")
    assert pd.read_csv("results/verdict.csv").query("rank == 1")["method"].tolist() == ["plm"]
    assert pd.read_csv("expression.csv", index_col=0).shape == (12428, 12)


def test_method_guide_ranks_the_method_and_writes_a_table_and_a_figure(run_page):
    run_page("docs/your-method.md")
    ranked = pd.read_csv("results/verdict.csv").dropna(subset="rank")
    assert set(ranked["method"]) == {"mine", "rma", "plm"}
    assert "mine" in Path("table.tex").read_text()
    assert "trimmed mean" in Path("results/methods.tex").read_text()
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert "Passed" in Path("results/check.md").read_text()


def test_gate_examples_share_one_baseline_and_drop_no_score(run_page, run_command, monkeypatch):
    # The page runs pytest in a subprocess, where ``quick`` has its documented size.
    monkeypatch.setattr(simulated_dataset, "QUICK_PROBE_SETS", 1000)
    run_page("docs/gate.md")
    assert "Passed" in Path("job-summary.md").read_text()
    run_command("affybench check results --baseline expected.toml --update")
    actual, expected = (
        tomllib.loads(Path(name).read_text())["scores"]
        for name in ("baseline.toml", "expected.toml")
    )
    assert len(expected) == 4
    assert actual == expected


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_is_extracted(page):
    pattern = rf"^ *(?:\$ |- run: )?affybench (?:{'|'.join(COMMANDS)})\b"
    commands = [example.text for example in EXAMPLES[page] if example.kind == "command"]
    assert len(re.findall(pattern, read_page(page), re.MULTILINE)) == sum(
        command.startswith("affybench ") for command in commands
    )


def test_every_reason_not_to_run_applies_to_an_example():
    texts = [example.text for examples in EXAMPLES.values() for example in examples]
    assert not [
        prefix for prefix in REASONS_NOT_RUN if not any(text.startswith(prefix) for text in texts)
    ]


def test_every_flag_in_inline_code_exists():
    known_flags = {
        flag
        for command in COMMANDS.values()
        for action in build_parser(command)._actions
        for flag in action.option_strings
    }
    flags = {
        flag
        for page in PAGES
        for span in re.findall(r"(?<!`)`((?:--|affybench )[^`]+)`", read_page(page))
        for flag in re.findall(r"--[a-z][\w-]*", span)
    }
    assert "--layout" in flags
    assert not flags - known_flags
