"""Errors that are meant to be read, and so are printed without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable

# How zlib, zstd, the dynamic loader and others say it, in errors of their own.
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|cannot allocate memory|failed to map segment|^Error -4 ", re.IGNORECASE
)


class InputError(Exception):
    """A file, option or set-up is wrong. The message names the file, the place and the cure."""


class Unsupported(Exception):
    """The twin or a stand-in does not model this call. That is our gap, never the agent's fault."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether memory ran out, even if that error was turned into another on its way."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if isinstance(error, BaseExceptionGroup) and any(map(is_out_of_memory, error.exceptions)):
            return True
        # Our own messages, and those about a value, may quote the input.
        if not isinstance(error, InputError | ValueError | LookupError | OSError) and _NO_MEMORY.search(
            str(error)
        ):
            return True
        error = error.__cause__ or error.__context__
    return False


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest choice, or all of them."""
    known = sorted(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."
