"""The code blocks of a docs page, as files that a user would have saved."""

import re
import tomllib

from tests.conftest import ROOT


def read_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def write_example_files(blocks, directory):
    for _, text in blocks:
        if match := re.match(r"# (\S+\.\w+)\n", text):
            (directory / match[1]).write_text(text)


def install_entry_points(directory, monkeypatch):
    """Register the entry points of the pyproject.toml in ``directory``."""
    groups = tomllib.loads((directory / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [
        f"[{group}]\n{name} = {value}\n"
        for group in groups
        for name, value in groups[group].items()
    ]
    (info := directory / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("".join(lines))
    monkeypatch.syspath_prepend(directory)
