import re

import bibtexparser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.render.text.citations import Bibliography


def format_bibtex(source):
    return Bibliography([source]).format_bibtex()


def format_labels(*sources):
    return Bibliography(sources).format_citation(sources)


@pytest.mark.parametrize(
    "citation",
    [
        r"@misc{k, title = {\input{secret}}}",
        r'@misc{k, title = "\csname input\endcsname{secret}"}',
        r"@misc{k, title = {^^5cinput{secret} \^^69nput{secret}}}",
        r"@misc{k, title = {\begin{input}{secret}}, url = {\include{secret}}}",
        r'@preamble{"\input{secret}"} @misc{k, title = {A}} \input{secret}',
        r'@string{s = "\input{secret}"} @misc{k, title = s}',
        r'@misc{k, title = "\i" # "nput{secret}"}',
    ],
)
def test_latex_commands_in_a_citation_are_escaped(citation):
    text = format_bibtex(citation)
    assert text.startswith("@misc{k,")
    assert set(re.findall(r"\\([A-Za-z]+)", text)) <= {"textbackslash", "i"}
    assert "^^" not in text
    assert "preamble" not in text


def test_citation_keeps_its_accents_and_urls():
    citation = (
        r"@Article{k, Author = {M{\"u}ller, A. and van der Berg, B.}, year = 2030, "
        r"title = {{RNA} at 5% & \emph{in vivo}}, doi = {10.1/a_b}}"
    )
    assert format_labels(citation) == " (Muller and van der Berg 2030)"
    text = format_bibtex(citation)
    assert r"M{\"u}ller" in text
    assert r"{{RNA} at 5\% \& \emph{in vivo}}" in text
    assert "10.1/a_b" in text


@given(st.lists(st.sampled_from([*'\\{}^"#%@, =', "input", "5c"]), max_size=12).map("".join))
def test_no_title_escapes_its_field(title):
    text = format_bibtex(f"@misc{{k, title = {{{title}}}}}")
    assert "\\input" not in text
    assert "^^" not in text
    assert text.count("{") == text.count("}")
    assert len(bibtexparser.parse_string(text).blocks) <= 1


def test_entries_with_the_same_key_are_all_kept():
    first, second = (
        f"@article{{irizarry2003, author = {{{name}, A.}}, year = 2030}}" for name in "AB"
    )
    sources = [first, "irizarry2003", second, first]
    assert format_labels(*sources) == " (A 2030; Irizarry et al. 2003; B 2030)"
    citation = Bibliography(sources).format_citation(["irizarry2003"], latex=True)
    assert citation == r"~\cite{irizarry2003}"


def test_symbols_are_spelt_for_latex_and_accents_dropped_from_labels():
    citation = r"@misc{k, author = {Dvo\v{r}\'ak, A.}, year = 2030, title = {β for log₂ ≥ 2}}"
    assert r"{$\beta$} for log{$_2$} {$\geq$} 2" in format_bibtex(citation)
    assert format_labels(citation) == " (Dvorak 2030)"
