"""Corrupt CEL files and layouts at random: each must be read correctly or raise InputError.

For a longer run: NUMBA_BOUNDSCHECK=1 python -m tests.formats.fuzz ROUNDS SEED
"""

import io
import random
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from isal import igzip

from affybench.formats import writers
from affybench.formats.cel.reader import read_cel_header, read_cel_intensities
from affybench.formats.cel.text_kernels import PADDING_BYTES, create_line_parser
from affybench.formats.layouts import cdf
from affybench.formats.layouts.bioconductor import read_pd_layout
from affybench.formats.layouts.library_files import read_library_layout, read_pgf_sequences
from affybench.formats.streams import InputFile
from affybench.model.errors import InputError
from tests.files import create_tiny_arrays, encode_binary_cdf
from tests.whole_transcript import simulate_library, write_database, write_library

TOKENS = [
    *(b"\n", b"\r", b"\t", b" ", b".", b"-", b"=", b"[", b"0", b"e9", b"9" * 20, b"\0", b"\xb2"),
    *(b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\x7f\x80\0\1"),
]


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        position = rng.randrange(1 + min(len(content), rng.choice([120, 1200, len(content)])))
        source = rng.randrange(1 + len(content))
        replacement = rng.choice(
            [rng.choice(TOKENS), rng.randbytes(1), content[source : source + 40], b""]
        )
        content[
            position : position + rng.choice([len(replacement)] * 6 + [0, 1, 30, len(content)])
        ] = replacement
    return bytes(content)


def check_cel(file, content):
    data = read_cel_intensities(file)
    values = data.values
    assert values.shape == (read_cel_header(file).cells,)
    assert (np.isfinite(values) & (values >= 0)).all()
    if content.startswith(b"[CEL]") and not data.garbled_line_count:
        lines = content.split(b"\n")
        first = 1 + next(n for n, line in enumerate(lines) if line.lstrip()[:10] == b"CellHeader")
        cells = [line.split() for line in lines[first : first + len(values)]]
        cells.sort(key=lambda cell: (int(cell[1]), int(cell[0])))
        assert values.tolist() == [float(cell[2]) for cell in cells]


def check_cdf(file, content):
    check_chip(cdf.read_cdf(file))


def check_database(file, content):
    check_chip(read_pd_layout(file, None, None))


def check_library(originals, corrupt_kind, file, content):
    files = originals | {corrupt_kind: file}
    chip, _ = read_library_layout(files["pgf"], files["clf"], files["mps"], None, None)
    check_chip(chip)
    cells, sequences = read_pgf_sequences(files["pgf"], files["clf"], chip)
    assert sequences.shape == (len(cells), 25)


def create_memory_file(content):
    return InputFile("fuzzed", "", lambda: io.BytesIO(content))


def check_chip(chip):
    assert 0 <= chip.pm.min() <= chip.pm.max() < chip.cells
    assert -1 <= chip.mm.min() <= chip.mm.max() < chip.cells
    assert (np.diff(chip.offsets) > 0).all()
    assert chip.offsets[-1] == len(chip.pm) == len(chip.mm)


def generate_samples():
    arrays = create_tiny_arrays(n_sets=3)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sample")
        for format in ("text", "xda", "console"):
            writers.write_cel(path, arrays.chip, arrays.read(0), format)
            yield path.read_bytes(), check_cel
        writers.write_cdf(path, arrays.chip)
        yield path.read_bytes(), check_cdf
        path.unlink()
        library = simulate_library("hta")
        yield write_database(path, library).read_bytes(), check_database
        path = write_library(Path(directory), library)
        contents = {kind: path.with_suffix(f".{kind}").read_bytes() for kind in ("pgf", "mps")}
        cells = "".join(f"{cell + 1}\t{cell % 13}\t{cell // 13}\n" for cell in range(11 * 13))
        contents["clf"] = f"#%rows=11\n#%cols=13\n#%header0=probe_id\tx\ty\n{cells}".encode()
        originals = {kind: create_memory_file(content) for kind, content in contents.items()}
        for kind, content in contents.items():
            yield content, partial(check_library, originals, kind)
    yield encode_binary_cdf(arrays.chip), check_cdf


def run_fuzzer(round_count, seed):
    rng, originals, outcomes = random.Random(seed), list(generate_samples()), Counter()
    for _ in range(round_count):
        content, check = rng.choice(originals)
        content = corrupt_bytes(
            igzip.compress(content, mtime=0) if rng.random() < 0.1 else content, rng
        )
        try:
            check(create_memory_file(content), content)
            outcomes["read"] += 1
        except InputError:
            outcomes["rejected"] += 1
        # The reader's buffer is padded, which would hide a scan past the last line.
        lines = corrupt_bytes(b"  0\t  0\t1.5\t2.5\t  9\r\n1 0 3 4 9", rng) + b"\n"
        buffer = bytearray(lines + b"1" * PADDING_BYTES)
        parse_lines = create_line_parser(buffer, np.full(4, -1.0), 2)
        assert parse_lines(0, len(lines), 0)[0] <= len(lines)
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("error")
    outcomes = run_fuzzer(int(sys.argv[1]), int(sys.argv[2]))
    print(outcomes["read"], "read,", outcomes["rejected"], "rejected")
