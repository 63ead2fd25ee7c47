"""Any number of distinct CEL files that cost as much to read as real ones.

Each is a real array in which some bands of rows have intensities perturbed by under one
unit. A band is compressed once, at gzip's usual level, and a file is its bands joined together.
"""

import gzip
import io
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
from isal.isal_zlib import crc32

from affybench.formats.cel.binary import XDA_CELL, XDA_MAGIC

BAND_COUNT = 8
# The tenths that scanners write, each turned into the next.
NEXT_TENTH = np.frombuffer(bytes.maketrans(b"0358", b"3580"), np.uint8)


def split_text_cel(content):
    """Return the header, the original and perturbed bytes of each band, and the trailer."""
    start = re.search(rb"NPIXELS\r?\n", content).end()
    stop = re.search(rb"\n\r?\n", content[start:]).start() + start + 1
    lines = np.frombuffer(content[start:stop], np.uint8)
    tenths = np.flatnonzero(lines == ord("\t"))[2::4] - 1
    perturbed = lines.copy()
    perturbed[tenths] = NEXT_TENTH[lines[tenths]]
    boundaries = np.flatnonzero(lines == ord("\n"))[:: len(tenths) // BAND_COUNT][1:BAND_COUNT] + 1
    bands = zip(np.split(lines, boundaries), np.split(perturbed, boundaries), strict=True)
    return content[:start], [(a.tobytes(), b.tobytes()) for a, b in bands], content[stop:]


def split_binary_cel(content):
    """Return the parts of ``split_text_cel`` in XDA format."""
    head, bands, _ = split_text_cel(content)
    header = head.replace(b"\r", b"").partition(b"[HEADER]\n")[2].partition(b"\n\n")[0] + b"\n"
    rows, cols = (int(re.search(rb"%b=(\d+)" % side, header)[1]) for side in (b"Rows", b"Cols"))
    texts = b"".join(struct.pack("<i", len(text)) + text for text in (header, b"Percentile", b"-"))
    start = XDA_MAGIC + struct.pack("<3i", rows, cols, rows * cols) + texts + bytes(16)

    def encode_cells(lines):
        table = pd.read_csv(io.BytesIO(lines), sep="\t", header=None, usecols=[2, 3, 4])
        return table.to_records(index=False).astype(XDA_CELL).tobytes()

    return start, [tuple(map(encode_cells, band)) for band in bands], b""


def deflate_part(part):
    compressor = zlib.compressobj(6, wbits=-15)
    return compressor.compress(part) + compressor.flush(zlib.Z_FULL_FLUSH)


def write_distinct_cels(directory, sources, count, format="text"):
    """Write ``count`` gzipped files, "text" or "binary", up to 256 for each real source."""
    assert count <= len(sources) * 2**BAND_COUNT

    def write_variants(source):
        split_cel = {"text": split_text_cel, "binary": split_binary_cel}[format]
        head, bands, end = split_cel(gzip.decompress(sources[source].read_bytes()))
        get_deflated = cache(deflate_part)
        for variant, index in enumerate(range(source, count, len(sources))):
            selected = [head, *(band[variant >> bit & 1] for bit, band in enumerate(bands)), end]
            checksum = 0
            for part in selected:
                checksum = crc32(part, checksum)
            # A gzip header, the parts, an empty last block and the trailer.
            chunks = [b"\x1f\x8b\x08" + bytes(7), *map(get_deflated, selected), b"\x03\0"]
            chunks.append(struct.pack("<2I", checksum, sum(map(len, selected))))
            (directory / f"array{index:04d}.CEL.gz").write_bytes(b"".join(chunks))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_variants, range(min(count, len(sources)))))
    return directory
