"""Kernels that parse the cell lines of a text CEL file, which dominate the time to read it.

Scanners write every line in one format, ``  3\\t  0\\t1234.5\\t67.8\\t 25``. Such lines are checked
and converted eight bytes at a time with no branches, which lets the compiler vectorise the loop.
Any other line is parsed byte by byte.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from affybench.model.types import Bytes, Floats
from affybench.runtime.jit import kernel

Words = NDArray[np.uint64]

UNSET = -1.0
# The 64-bit loads for a line may extend this far past its end.
PADDING_BYTES = 48

_POWERS_OF_TEN = 10.0 ** np.arange(16)
_TAB, _NEWLINE, _RETURN, _SPACE, _MINUS, _POINT, _ZERO, _NINE = b"\t\n\r -.09"
_LOWER_CASE, _A, _N = b" an"
# Unsigned positions let numba omit the check for a negative index.
_U = np.uint64
_ONE = _U(1)
# Lines in a run: few enough that little work is repeated if one is in another format.
_RUN_LENGTH = 128
# The fields that are stored for each line of a run.
_START, _X, _Y, _MEAN, _DEVIATION, _PIXELS, _WIDTH, _TENTHS = range(8)


def create_line_parser(
    buffer: bytearray, values: Floats, cols: int, is_ordered: bool = False
) -> Callable[[int, int, int], tuple[int, int]]:
    """Create a function of (start, end, cell count) that parses ``buffer[start:end]``.

    It stores intensities in ``values`` up to the first line that is not five plain numbers, or
    with ``is_ordered`` not the next cell, and returns that position and the new cell count.
    """
    text = np.frombuffer(buffer, np.uint8)
    # The eight bytes from each position, with the first in the lowest bits.
    words: Words = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=(1,))
    labels = _create_coordinate_labels(max(cols, len(values) // cols))
    run = np.empty((_TENTHS + 1, _RUN_LENGTH + 1), np.uint64)
    return partial(_parse_lines, text, words, labels, run, values, cols, is_ordered)


@cache
def _create_coordinate_labels(count: int) -> Words:
    """Return each coordinate up to 9999 in the scanner format, with its tab."""
    texts = [b"%3d\t" % index for index in range(min(count, 10_000))]
    return np.array(texts, "S8").view("<u8")


@kernel
def _find_newline(word: np.uint64) -> np.uint64:
    """Return the 1-based position of the first newline in ``word``, or 0."""
    zeroed = word ^ _U(0x0A0A0A0A0A0A0A0A)
    flags = (zeroed - _U(0x0101010101010101)) & ~zeroed & _U(0x8080808080808080)
    return (((flags & (~flags + _ONE)) >> _U(7)) * _U(0x0102030405060708)) >> _U(56)


@kernel
def _split_lines(
    words: Words,
    line_start: np.uint64,
    end: int,
    count: int,
    field_widths: tuple[int, int, int],
    run: Words,
) -> np.int64:
    """Copy the fields of up to ``count`` lines from their positions in the scanner format."""
    x_width, y_width, end_width = _U(field_widths[0]), _U(field_widths[1]), _U(field_widths[2])
    parsed_count = _U(0)
    while parsed_count < _U(count) and line_start < _U(end):
        mean = line_start + x_width + y_width
        # The mean and the deviation take 8 to 16 bytes, and the pixels 3.
        earliest = mean + _U(10) + end_width
        next_line = earliest + _find_newline(words[earliest])
        if next_line == earliest:
            next_line += _U(9)
        pixels = next_line - end_width - _U(3)
        run[_START, parsed_count], run[_WIDTH, parsed_count] = line_start, pixels - mean
        run[_X, parsed_count], run[_Y, parsed_count] = (
            words[line_start],
            words[line_start + x_width],
        )
        run[_MEAN, parsed_count], run[_DEVIATION, parsed_count] = words[mean], words[pixels - _U(8)]
        run[_PIXELS, parsed_count] = words[pixels]
        if next_line > _U(end):
            return np.int64(parsed_count)
        line_start, parsed_count = next_line, parsed_count + _ONE
    run[_START, parsed_count] = line_start
    return np.int64(parsed_count)


@kernel
def _find_invalid_bytes(digits: np.uint64) -> np.uint64:
    """Return 0 if the bytes, minus "0" each, are five digits, a point, a digit and a tab."""
    rest = digits ^ _U(0x39001E0000000000)
    over_nine = ((rest + _U(0x7676767676767676)) | rest) & _U(0x8080808080808080)
    return over_nine | (rest & _U(0xFF00FF0000000000))


@kernel
def _convert_lines(
    run: Words, count: int, x_labels: Words, y_label: np.uint64, field_widths: tuple[int, int, int]
) -> None:
    """Compute each line's mean in tenths. Bit 32 is set if it is not in the scanner format."""
    x_mask, y_mask = (
        (_ONE << _U(8 * field_widths[0])) - _ONE,
        (_ONE << _U(8 * field_widths[1])) - _ONE,
    )
    ending = _U(0x0A0D if field_widths[2] == 2 else 0x0A) << _U(24) | _U(_SPACE)
    ending_mask = ((_ONE << _U(8 * field_widths[2])) - _ONE) << _U(24) | _U(0xFF)
    xs, ys, means, deviations = run[_X], run[_Y], run[_MEAN], run[_DEVIATION]
    pixels, widths, tenths = run[_PIXELS], run[_WIDTH], run[_TENTHS]
    for index in range(count):
        mean = means[index] ^ _U(0x3030303030303030)
        # The first byte after the first that is not a digit must be the point.
        missing_digits = _U(0)
        for byte in range(4, 0, -1):
            if mean & (_U(0x10) << _U(8 * byte)):
                missing_digits = _U(5 - byte)
        mean <<= _U(8) * missing_digits
        padding = _U(16) - widths[index] - missing_digits
        deviation = (deviations[index] ^ _U(0x3030303030303030)) & (
            ~_U(0) << (_U(8) * padding & _U(63))
        )
        tens, units = (pixels[index] >> _U(8)) & _U(0xFF), (pixels[index] >> _U(16)) & _U(0xFF)
        is_invalid = (
            _find_invalid_bytes(mean) | _find_invalid_bytes(deviation) | _U(padding > _U(4))
        )
        is_invalid |= ((xs[index] & x_mask) ^ x_labels[index]) | ((ys[index] & y_mask) ^ y_label)
        is_invalid |= ((pixels[index] & ending_mask) ^ ending) | _U(units - _U(_ZERO) > _U(9))
        is_invalid |= _U((tens != _U(_SPACE)) & (tens - _U(_ZERO) > _U(9)))
        digits = (mean & _U(0xFFFFFFFFFF)) | (mean >> _U(8) & _U(0xFF0000000000))
        pairs = digits * _U(10) + (digits >> _U(8))
        value = (pairs & _U(0xFF)) * _U(10_000) + (pairs >> _U(16) & _U(0xFF)) * _U(100)
        tenths[index] = value + (pairs >> _U(32) & _U(0xFF)) | _U(is_invalid != 0) << _U(32)


@kernel
def _store_run(tenths: Words, cells: Floats) -> int:
    """Store the run's cells up to the first that is invalid or already set."""
    is_invalid = _U(0)
    for index in range(len(cells)):
        is_invalid |= tenths[index] >> _U(32) | _U(cells[index] != UNSET)
    valid_count = len(cells)
    if is_invalid:
        valid_count = 0
        while not tenths[valid_count] >> _U(32) and cells[valid_count] == UNSET:
            valid_count += 1
    for index in range(valid_count):
        cells[index] = np.int32(tenths[index]) / 10
    return valid_count


@kernel
def _parse_line(
    text: Bytes, index: np.uint64, values: Floats, cols: int, expected_cell: int
) -> np.uint64:
    """Store a line of five plain numbers and return the next one's position, or else 0.

    The line must be of ``expected_cell``, unless that is -1.
    Dividing one exact double by another rounds correctly, so the value is what ``float`` gives.
    """
    x = y = mean = decimal_count = np.int64(0)
    for column in range(5):
        while text[index] == _SPACE or text[index] == _TAB:
            index += _ONE
        first, value = index, np.int64(0)
        while _ZERO <= text[index] <= _NINE:
            value = value * 10 + (np.int64(text[index]) - _ZERO)
            index += _ONE
        if index == first:
            index += _U(text[index] == _MINUS)
            for letter in (_N, _A, _N):
                if column != 3 or text[index] | _LOWER_CASE != letter:
                    return _U(0)
                index += _ONE
            if text[index] != _SPACE and text[index] != _TAB:
                return _U(0)
        point = index
        if text[index] == _POINT and 2 <= column <= 3:
            point = index = index + _ONE
            while _ZERO <= text[index] <= _NINE:
                value = value * 10 + (np.int64(text[index]) - _ZERO)
                index += _ONE
        if np.int64(index - first) > 15:
            return _U(0)
        if column == 0:
            x = value
        elif column == 1:
            y = value
        elif column == 2:
            mean, decimal_count = value, np.int64(index - point)
    while text[index] == _RETURN or text[index] == _SPACE or text[index] == _TAB:
        index += _ONE
    if text[index] != _NEWLINE or x >= cols or y >= len(values):
        return _U(0)
    cell = y * cols + x
    if cell >= len(values) or values[cell] != UNSET or 0 <= expected_cell != cell:
        return _U(0)
    values[cell] = mean / _POWERS_OF_TEN[decimal_count]
    return index + _ONE


@kernel
def _parse_lines(
    text: Bytes,
    words: Words,
    labels: Words,
    run: Words,
    values: Floats,
    cols: int,
    is_ordered: bool,
    start: int,
    end: int,
    parsed_count: int,
) -> tuple[int, int]:
    """Parse ``text[start:end]``. ``text[end - 1]`` must be a newline, which stops every scan."""
    end_width = 2 if end > 1 and text[end - 2] == _RETURN else 1
    line_start, miss_count = _U(start), 0
    while line_start < _U(end) and parsed_count < len(values):
        y, x = divmod(parsed_count, cols)
        # Stop trying the scanner format on a file that other software wrote.
        if miss_count < 8 and max(y, cols - 1) < len(labels):
            field_widths = (4 if x < 1000 else 5, 4 if y < 1000 else 5, end_width)
            count = min(_RUN_LENGTH, cols - x, 1000 - x if x < 1000 else _RUN_LENGTH)
            count = int(_split_lines(words, line_start, end, count, field_widths, run))
            _convert_lines(run, count, labels[x:], labels[y], field_widths)
            stored_count = _store_run(run[_TENTHS], values[parsed_count : parsed_count + count])
            line_start, parsed_count = run[_START, stored_count], parsed_count + stored_count
            miss_count = 0 if stored_count else miss_count + 1
            if stored_count:
                continue
        next_line = _parse_line(text, line_start, values, cols, parsed_count if is_ordered else -1)
        if not next_line:
            break
        line_start, parsed_count = next_line, parsed_count + 1
    return int(np.int64(line_start)), parsed_count
