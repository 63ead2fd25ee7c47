"""Convert the options whose values have a syntax of their own, such as NAME=VALUE."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from affybench.model.errors import InputError


def parse_pairs(flag: str, form: str, texts: Iterable[str]) -> dict[str, str]:
    """Parse the values of ``flag``, each NAME=VALUE. An error shows ``form``."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise InputError(f'{flag} takes {form}, not "{text}".')
        if name in pairs:
            raise InputError(f"{flag} is given twice for {name}. Remove one.")
        pairs[name] = value
    return pairs


def split_items(texts: Iterable[str]) -> list[str]:
    """Return the comma-separated items of all ``texts``."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _parse_weights(texts: Iterable[str]) -> dict[str, float]:
    weights = {}
    for name, value in parse_pairs("--weight", "METRIC=NUMBER", texts).items():
        try:
            weights[name] = float(value)
        except ValueError:
            raise InputError(f'the weight of {name} must be a number, not "{value}".') from None
    return weights


def _parse_grid(texts: Iterable[str]) -> dict[str, list[object]]:
    pairs = parse_pairs("--grid", "PARAMETER=A,B,...", texts)
    return {name: list(map(_parse_literal, split_items([text]))) for name, text in pairs.items()}


def _parse_literal(text: str) -> object:
    with suppress(ValueError):
        return float(text) if "." in text else json.loads(text.lower())
    return text


CONVERTERS: dict[str, Callable[[list[str]], object]] = {
    "extras": partial(parse_pairs, "--extra", "NAME=FILE"),
    "grid": _parse_grid,
    "tolerances": partial(parse_pairs, "--tolerance", "METRIC=SIZE"),
    "weights": _parse_weights,
}
"""By parameter name, the function from an option's values to the verb's argument."""
