"""What the answer to a write means, whichever API gave it."""

from enum import IntEnum

from msgspec import Struct

# A target may be named in several ways, such as by its charge or by its invoice. Each provider has a bit for each
# of its ways. Two targets are known to differ only if they are named in one way.
FULLY_NAMED = 255
# Begins a name that is the thing's own, as a card's fingerprint is. No alias can join two of them.
FINGERPRINT = "fingerprint "


class CommitState(IntEnum):
    APPLIED = 1
    REPLAYED = 2  # the answer to an earlier request under the same key
    DECLINED = 3  # it ran, and did nothing: so neither did an earlier attempt under its key
    NOT_APPLIED = 4
    UNKNOWN = 5
    CLASHED = 6  # another request under its key was still running
    MISSED = 7  # a replay had no answer for it


class Listed(IntEnum):
    """Which lists would show a write's effect, and so prove something by lacking it."""

    IN_NONE = 0
    IN_FULL_LISTS = 1
    IN_PARTIAL_LISTS_TOO = 2


class WriteFacts(Struct, array_like=True, kw_only=True, gc=False):
    """Begins as what the request says. The provider adds what the answer does."""

    state: CommitState
    guard: str
    amount: int | None
    currency: str | None
    target: str | None  # the name to print
    names: list[str]  # every id of the target
    naming: int = FULLY_NAMED
    half_named: bool = False  # the target has other names, which this write does not give
    made: str = ""  # the id of what it made
    created: int | None = None  # by the upstream's clock
    listed: Listed = Listed.IN_PARTIAL_LISTS_TOO
