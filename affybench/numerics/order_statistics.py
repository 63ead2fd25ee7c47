"""Selection, medians and ranks."""

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.runtime.jit import kernel

# Counting ranks is branch-free, and so is faster than selection up to about this length.
_MAX_COUNTING_LENGTH = 96


@kernel
def select_rank(values: Floats, count: int, rank: int) -> float:
    """Partition ``values[:count]`` about index ``rank`` (Hoare), and return the value there."""
    left, right = 0, count - 1
    while left < right:
        pivot = values[rank]
        low, high = left, right
        while low <= high:
            while values[low] < pivot:
                low += 1
            while pivot < values[high]:
                high -= 1
            if low <= high:
                values[low], values[high] = values[high], values[low]
                low += 1
                high -= 1
        if high < rank:
            left = low
        if rank < low:
            right = high
    return values[rank]  # type: ignore[no-any-return]


@kernel
def compute_prefix_median(scratch: Floats, count: int) -> float:
    """Return the median of ``scratch[:count]``, which it may reorder. No value may be NaN."""
    lower_rank, upper_rank = (count - 1) // 2, count // 2
    lower = upper = -np.inf
    if count <= _MAX_COUNTING_LENGTH:
        for i in range(count):
            value = scratch[i]
            smaller_count = 0
            for j in range(count):
                smaller_count += scratch[j] < value
            lower = max(lower, value) if smaller_count <= lower_rank else lower
            upper = max(upper, value) if smaller_count <= upper_rank else upper
    else:
        upper = select_rank(scratch, count, upper_rank)
        for i in range(lower_rank + 1):
            lower = max(lower, scratch[i])
    return (lower + upper) / 2


def compute_median(values: Floats) -> float:
    """Return the median. One partition is several times as fast as the two of ``np.median``."""
    half = values.size // 2
    partitioned = np.partition(values, half, axis=None)
    upper = partitioned[half]
    return float(upper if values.size % 2 else (upper + partitioned[:half].max()) / 2)


def compute_average_ranks(values: Floats) -> Floats:
    """Return ranks from 1. Tied values get the mean of their ranks."""
    ranks = np.array(values, dtype=np.float64)
    rank_in_place(ranks)
    return ranks


def rank_in_place(values: Floats) -> Floats:
    """Replace each value by its average rank, and return the values in ascending order."""
    # sort is three times as fast as argsort, so each index is packed into its value's low bits.
    index_mask = (1 << len(values).bit_length()) - 1
    order = np.empty(len(values), np.int64)
    _pack_sort_keys(values.view(np.int64), index_mask, order)
    order.sort()
    order &= index_mask
    ascending = values.take(order)
    if not (ascending[:-1] <= ascending[1:]).all():
        # Some values differ only in those bits. A stable sort is fast on nearly sorted input.
        correction = np.argsort(ascending, kind="stable")
        order, ascending = order.take(correction), ascending.take(correction)
    _assign_ranks(ascending, order, values)
    return ascending


@kernel
def _pack_sort_keys(doubles: Ints, index_mask: int, keys: Ints) -> None:
    for i in range(len(doubles)):
        # As integers, negative doubles sort in reverse unless their other bits are flipped.
        flip = (doubles[i] >> 63) & 0x7FFF_FFFF_FFFF_FFFF
        keys[i] = (doubles[i] ^ flip) & ~index_mask | i


@kernel
def _assign_ranks(ascending: Floats, order: Ints, ranks: Floats) -> None:
    start = 0
    for end in range(1, len(order) + 1):
        if end == len(order) or ascending[end] != ascending[start]:
            for i in range(start, end):
                ranks[order[i]] = (start + 1 + end) / 2
            start = end
