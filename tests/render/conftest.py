import subprocess

import pytest


@pytest.fixture
def compile_latex(tmp_path, program):
    """Return a function that runs ``programs`` on a LaTeX source, and returns its log and text."""

    def run(source, *programs):
        (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
        for name in programs or ["pdflatex"]:
            flags = ["-halt-on-error"] if name == "pdflatex" else []
            command = [program(name), *flags, "paper"]
            process = subprocess.run(command, cwd=tmp_path, capture_output=True, input=b"")
            assert process.returncode == 0, process.stdout.decode(errors="replace")[-1500:]
        text = subprocess.check_output([program("pdftotext"), tmp_path / "paper.pdf", "-"])
        return (tmp_path / "paper.log").read_text(errors="replace"), text.decode()

    return run
