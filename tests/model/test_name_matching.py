import pytest

from affybench.model.name_matching import find_names, match_names
from tests.raising import raises_diagnostic


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("1521a", "1521A.cel.GZ"),
        ("1521a", "X1521a.CEL"),
        ("a", r"C:\data\a.CEL"),
        ("AFFX-HUMGAPDH/M33197_5_at", "AFFX.HUMGAPDH.M33197_5_at"),
        ("Zoë", "Zoe\u0308"),
        ("GSM123", "GSM123_liver_1.CEL.gz"),
        ("GSM4", "GSM4.CEL.txt.gz"),
        ("liver 1 (HG-U133A).CEL", "GSM123_liver_1_HG-U133A_.CEL.gz"),
        ("liver-1", "GSM123_liver.1.CEL.gz"),
        ("GSM123_a.b", "GSM123_a_b"),
        ("1521-a.CEL", "x1521_a_cel"),
        (".5 mg", "X.5.mg"),
    ],
)
def test_spellings_match_either_way(name, spelling):
    assert match_names([name], ["other", spelling], "array", "here") == [1]
    assert match_names([spelling], ["other", name], "array", "here") == [1]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("ctl+", "ctl-"),
        ("CD4+_1", "CD4-_1"),
        ("GSM1_a", "GSM2_a"),
        ("GSM1_a", "GSM1_b"),
        ("GSM1", "GSM12"),
        ("Xa", "a"),
    ],
)
def test_different_names_do_not_match(name, other):
    assert find_names([name], [other], "here") == {}


def test_exact_spellings_win():
    assert match_names(
        ["00351_at", "X00351_at", "A"], ["a", "A", "X00351_at", "00351_at"], "x", ""
    ) == [3, 2, 1]


def test_ambiguity_is_an_error():
    with raises_diagnostic("ambiguous_name", name="a", candidates=("a.CEL", "A")):
        find_names(["a"], ["a.CEL", "A"], "here")
    with raises_diagnostic("ambiguous_name", name="ctl.", candidates=("ctl+", "ctl-")):
        find_names(["ctl+", "ctl-"], ["ctl."], "here")


def test_missing_names_are_listed():
    with raises_diagnostic("names_not_found", source="m.csv", missing=("b",), expected_count=2):
        match_names(["a", "b"], ["a", "bb"], "array", "m.csv")


def test_against_make_names(r):
    names = ["1 a", "_b", "c-d/e", "(f)", "g+h.CEL", "i_1.2", "j–k"]
    mangled = r("Sys.setlocale(locale = 'C.UTF-8') -> x; writeLines(make.names(args))", *names)
    assert match_names(names, mangled.splitlines(), "array", "R") == list(range(len(names)))
