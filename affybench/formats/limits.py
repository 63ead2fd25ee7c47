"""Limits on the size of input, each far above valid files. The largest chips have 7M cells."""

from affybench.model.errors import InputError

MAX_CELLS = 16_000_000
MAX_PROBES = 16_000_000
MAX_PROBE_SETS = 2_000_000
MAX_HEADER_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 16
MAX_SECTION_LINES = 1_000_000
MAX_ARCHIVE_MEMBERS = 100_000
MAX_DECOMPRESSED_BYTES = 4 << 30
MAX_ARCHIVE_BYTES = 64 << 30
# Real files have a compression ratio under 20. The first RATIO_EXEMPT_BYTES are exempt.
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 64 << 20
# Fraction of the lines of a text CEL file. Real files have up to 11 garbled lines in 409,600.
MAX_GARBLED_FRACTION = 1e-4


class LimitExceededError(InputError):
    """Input exceeds a limit. ``translate_read_errors`` adds the file name."""


def check_limit(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise LimitExceededError(f"{amount:,} {unit} exceeds the limit of {limit:,}")
