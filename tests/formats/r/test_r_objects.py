import numpy as np
import pytest

from affybench.formats.r.objects import read_r_objects, read_r_table
from tests.raising import raises_diagnostic

SAVE_SCRIPT = """
setwd(args[1])
m <- matrix(c(1.5, 2, NA, 4, 5, 6), 3)
dimnames(m) <- list(c("a_at", "b_at", "\\u00e9_at"), c("x", "y"))
set <- ExpressionSet(m); frame <- as.data.frame(m); other <- m + 1; f <- function(x) x
listed <- set; storageMode(listed) <- "list"
save(set, other, f, file = "set.rda", compress = "xz")
save(listed, file = "listed.rda", compress = "bzip2")
save(m, f, file = "matrix.RData", version = 2, compress = FALSE)
save(m, file = "ascii.rda", ascii = TRUE)
saveRDS(set, "set.rds"); saveRDS(frame, "frame.rds")
saveRDS(data.frame(id = factor(c("b", NA, "a")), n = c(1L, NA, 3L), i = 1:3), "plain.rds")
held <- new.env(); delayedAssign("promise", 1 + 2, assign.env = held)
raw <- structure(as.raw(1:4), note = "a"); compiled <- compiler::cmpfun(function(x) lapply(x, f))
generic <- methods::show; base <- base::paste; package <- as.environment("package:stats")
suppressWarnings(save(held, raw, compiled, generic, base, package, m, file = "workspace.RData"))
save(m, other, file = "two.rda"); save(f, file = "none.rda")
"""


@pytest.fixture(scope="module")
def saved_directory(r, tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    r(SAVE_SCRIPT, directory, packages=["Biobase"])
    return directory


@pytest.mark.parametrize(
    "name",
    [
        "set.rda",
        "listed.rda",
        "matrix.RData",
        "ascii.rda",
        "set.rds",
        "frame.rds",
        "workspace.RData",
    ],
)
def test_matrix_is_read_from_every_save_format(saved_directory, name):
    table = read_r_table(saved_directory / name)
    assert (list(table.index), list(table.columns)) == (["a_at", "b_at", "é_at"], ["x", "y"])
    np.testing.assert_array_equal(table, [[1.5, 4], [2, 5], [np.nan, 6]])


def test_factors_and_missing_integers_are_converted(saved_directory):
    table = read_r_objects(saved_directory / "plain.rds")["plain"].to_frame()
    assert list(table.index) == [0, 1, 2]
    assert table["id"].fillna("?").tolist() == ["b", "?", "a"]
    np.testing.assert_array_equal(table[["n", "i"]], [[1, 1], [np.nan, 2], [3, 3]])


@pytest.mark.parametrize(
    ("name", "code"), [("two.rda", "r_table_not_unique"), ("none.rda", "r_table_not_found")]
)
def test_file_must_hold_exactly_one_table(saved_directory, name, code):
    with raises_diagnostic(code):
        read_r_table(saved_directory / name)


def test_real_expression_set_matches_r(shared, r, tmp_path):
    file = shared / "data/matrices/rma95.rda"
    names = r(
        """m <- get(load(args[1]))@assayData$exprs
           writeBin(c(t(m)), args[2]); cat(rownames(m), colnames(m))""",
        file,
        tmp_path / "values",
    )
    table = read_r_table(file)
    assert [*table.index, *table.columns] == names.split()
    np.testing.assert_array_equal(table.to_numpy().ravel(), np.fromfile(tmp_path / "values"))


def test_other_file_type_is_rejected(tmp_path):
    (tmp_path / "a.rda").write_text("a,b\n")
    with raises_diagnostic("not_r_data"):
        read_r_objects(tmp_path / "a.rda")


def test_truncated_file_is_rejected(tmp_path):
    (tmp_path / "a.rda").write_bytes(b"RDX2\nX\n\0\0\0\2\0")
    with raises_diagnostic("corrupt_file", file="a.rda"):
        read_r_objects(tmp_path / "a.rda")
