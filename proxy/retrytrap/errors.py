"""Errors that are meant to be read, and so are printed without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A file, option or set-up is wrong. The message names the file, the place and the cure."""


class Unsupported(Exception):
    """The twin does not model this call. That is our gap, never the agent's fault."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest choice, or all of them."""
    known = sorted(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."
