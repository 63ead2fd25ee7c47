import numpy as np
import pytest

from affybench.formats import writers
from affybench.formats.cel.reader import read_cel_intensities
from affybench.formats.streams import InputFile
from tests.files import create_tiny_arrays


def test_affy_reads_the_written_files(r, tmp_path):
    arrays = create_tiny_arrays()
    chip, values = arrays.chip, arrays.read(0)
    writers.write_cdf(tmp_path / "Tiny.CDF", chip)
    writers.write_probe_table(tmp_path / "probes.tsv", chip)
    for format in ("text", "xda", "console"):
        writers.write_cel(tmp_path / f"{format}.CEL.gz", chip, values, format)
    r_output = r(
        """setwd(args[1]); Tiny <- make.cdf.env("Tiny.CDF", verbose = FALSE)
           for (format in c("text", "xda", "console")) {
             batch <- ReadAffy(filenames = paste0(format, ".CEL.gz"))
             writeBin(c(pm(batch), mm(batch)), format)
           }
           cat(read.delim("probes.tsv")$Probe.Sequence, sep = "")""",
        tmp_path,
        packages=["affy", "makecdfenv"],
    )
    expected = values[np.concatenate([chip.pm, chip.mm])]
    np.testing.assert_array_equal(np.fromfile(tmp_path / "text"), expected)
    for format in ("xda", "console"):
        np.testing.assert_array_equal(np.fromfile(tmp_path / format), np.float32(expected))
    assert r_output.encode() == chip.sequences.tobytes()


def test_text_has_one_decimal_at_every_magnitude(tmp_path):
    chip = create_tiny_arrays().chip
    values = np.resize([0, 0.04, 0.5, 9.96, 999.9, 1000, 1000.1, 20_005.0, 1_000_000.3], chip.cells)
    writers.write_cel(tmp_path / "a.CEL", chip, values)
    actual = read_cel_intensities(InputFile.from_path(tmp_path / "a.CEL")).values
    np.testing.assert_array_equal(actual, values.round(1))


@pytest.mark.parametrize("value", [-1, np.nan])
def test_invalid_intensities_are_not_written(tmp_path, value):
    chip = create_tiny_arrays().chip
    with pytest.raises(ValueError, match="values"):
        writers.write_cel(tmp_path / "a.CEL", chip, np.full(chip.cells, value))
    assert not list(tmp_path.iterdir())
