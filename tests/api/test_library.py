"""The package as a library: its help, its examples and its types."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest

import affybench
from tests.conftest import ROOT, skip_unavailable

FUNCTIONS = [name for name in affybench.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_described_and_its_example_runs(name, tmp_path, monkeypatch):
    function = getattr(affybench, name)
    signature, text = inspect.signature(function), inspect.getdoc(function)
    sections = dict(re.findall(r"^(\w+)\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.M | re.S))
    assert {"Parameters", "Returns", "Examples"} <= sections.keys()
    headings = re.findall(r"^\*?(\w[\w, ]*?)(?: :.*)?$", sections["Parameters"], re.M)
    assert set(", ".join(headings).split(", ")) == set(signature.parameters)
    for parameter in signature.parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"affybench": affybench}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted
    assert not outcome.failed


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, affybench; print('numpy' in sys.modules, 'run' in dir(affybench))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False True\n"


def test_mypy_sees_the_type_of_every_export(tmp_path):
    try:
        from mypy import api
    except ImportError:
        skip_unavailable("mypy is not installed")
    lines = ["import affybench", *(f"reveal_type(affybench.{name})" for name in affybench.__all__)]
    (tmp_path / "use.py").write_text("\n".join([*lines, "affybench.run(seed='one')"]))
    # Reading the libraries too would take a minute, and only our own names are in question.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\ncache_dir = {tmp_path}\nno_site_packages = True\n"
        "follow_imports = silent\nignore_missing_imports = True\nimplicit_reexport = False\n"
    )
    output = api.run(["--config-file", str(tmp_path / "mypy.ini"), str(tmp_path / "use.py")])[0]
    revealed = re.findall(r'Revealed type is "(?:def|Overload)', output)
    assert len(revealed) == len(affybench.__all__), output
    assert 'Argument "seed" to "run" has incompatible type' in output
