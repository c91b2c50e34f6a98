"""What each format's reader returns or raises, and the limit on a recording's size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from retrytrap.model.recording import Exchange, Header

MAX_FOREIGN = 512 * 2**20


class MalformedRecording(Exception):
    """What is wrong with an entry. It never quotes the file, which is not yet redacted."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(reason)
        self.cure = cure


class SizeBudget:
    """Bounds what a small file can unpack to, or refer to."""

    def __init__(self) -> None:
        self._left = MAX_FOREIGN

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            reason = f"once unpacked, the recording is larger than the limit of {MAX_FOREIGN // 2**20} MiB"
            raise MalformedRecording(reason, "Split it or trim it.")


@dataclass(frozen=True)
class ForeignFile:
    """A file whose format is known, and whose entries are still to be read."""

    format: str
    entries: Iterable[tuple[str, Any]]  # each with its location, for errors
    read: Callable[[Any], Exchange | None]  # None: the entry is not HTTP traffic
    simulated: bool = False  # made against a stand-in, and so a world of its own
    whole: bool = True
    header: Header | None = None


def numbered(entries: Any, what: str) -> Iterable[tuple[str, Any]]:
    if not isinstance(entries, list | None):
        raise MalformedRecording(f"{what} is not a list")
    return ((f"entry {number}", entry) for number, entry in enumerate(entries or [], 1))
