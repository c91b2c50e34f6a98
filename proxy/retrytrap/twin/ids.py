"""Ids and secrets that look random, and are the same in every twin."""

import hashlib
import string

_EARLY_IDS = 2000
_ALPHABET = string.digits + string.ascii_letters


def scrambled(source: str, length: int) -> str:
    """Random-looking letters and digits that depend on `source` alone."""
    digest = hashlib.shake_128(source.encode()).digest(length)
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in digest])


def twin_ids(names: list[str]) -> list[str]:
    """Those that a twin gives early on. Every twin gives the same ones, and nobody could make one up."""
    shapes = {(prefix, len(tail)) for prefix, _, tail in (name.partition("_") for name in names)}
    given = {
        f"{prefix}_{scrambled(f'{prefix}{number}', length)}"
        for prefix, length in shapes
        if length == 24
        for number in range(_EARLY_IDS)
    }
    return [name for name in names if name in given]
