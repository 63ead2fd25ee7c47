"""Arguments that may be one item or several, each with a name or without."""

import os
from collections.abc import Iterable, Mapping
from typing import Any


def to_list(items: Any) -> list[Any]:
    """Return ``items`` as a list. None is no item; a string or a DataFrame is one."""
    if items is None:
        return []
    is_table = hasattr(items, "columns")
    if is_table or isinstance(items, str) or not isinstance(items, Iterable):
        return [items]
    return list(items)


def to_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(to_list(items))


def pair_with_names(specs: Any) -> tuple[tuple[str | None, Any], ...]:
    """Pair each item with the name given for it, as a mapping's key or as ``NAME=...``."""
    if isinstance(specs, Mapping):
        return tuple(specs.items())
    return tuple(map(_split_name, to_list(specs)))


def _split_name(spec: Any) -> tuple[str | None, Any]:
    # Unlike pathlib, os.path returns False for text that is too long to be a path.
    exists = os.path.exists
    if not isinstance(spec, str) or "=" not in spec or exists(spec):
        return None, spec
    # A name may contain "=" too, so prefer the split whose second part is an existing file.
    indices = [index for index, character in enumerate(spec) if character == "="]
    split = next((index for index in indices if exists(spec[index + 1 :])), indices[-1])
    return spec[:split] or None, spec[split + 1 :]
