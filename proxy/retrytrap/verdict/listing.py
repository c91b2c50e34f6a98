"""A list in a message, cut to a readable length."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def listing(items: Sequence[T], name: Callable[[T], str], *, most: int = 5, separator: str = ", ") -> str:
    """Such as "#1, #2 and 40 more"."""
    others = len(items) - most
    return separator.join(map(name, items[:most])) + (f" and {others:,} more" if others > 0 else "")
