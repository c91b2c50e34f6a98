"""What the answer to a write means, whichever API gave it."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from retrytrap.formats.forms import Params
from retrytrap.model.money import Movement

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
    PENDING = 8  # it waits for a person's approval, and may take effect at any time


class Listed(IntEnum):
    """Which lists would show a write's effect, and so prove something by lacking it."""

    IN_NONE = 0
    IN_FULL_LISTS = 1
    IN_PARTIAL_LISTS_TOO = 2


class WriteFacts(Struct, array_like=True, kw_only=True, gc=False):
    """Begins as what the request says. The provider adds what the answer does."""

    state: CommitState
    guard: str
    request: int  # a digest: equal for requests that differ only in order and encoding
    amount: int | None
    currency: str | None
    target: str | None  # the name to print
    names: list[str]  # every id of the target
    naming: int = FULLY_NAMED
    half_named: bool = False  # the target has other names, which this write does not give
    made: str = ""  # the id of what it made
    created: int | None = None  # by the upstream's clock
    listed: Listed = Listed.IN_PARTIAL_LISTS_TOO
    terms: int = 0  # a digest of what stands for an amount: prices, or the subject of a mail
    takes_rest: bool = False  # it leaves nothing for a second call, as a full refund does
    in_progress: bool = False  # it was accepted, and the answer says that it is not finished
    inert: bool = False  # what it made does nothing until a later write confirms it
    # What it moves if it is applied. The first is what it is for, and others follow from that.
    movements: list[Movement] = []
    may_move: tuple[Movement, ...] = ()  # what it can move unseen. Only the check of the books reads this
    party: str | None = None  # the other party, if the write or its answer names it
    paid_as: str = ""  # the invoice through which it is paid, if that is not what it made
    inherited: Params | None = None  # the metadata of the object that it is a step of
    addressees: list[str] = []
    contents: list[int] = []  # a digest of each message in it
    text: int = 0  # a digest of its longest sentence
    acts: bool = False  # though nothing describes it, its server says that each call has an effect
    topics: list[str] = []  # words by which a read of an undescribed API shows that it is about this write


class Owned(NamedTuple):
    """Whose something is: a payment its customer's, a transfer its seller's, a customer's record a person's."""

    name: str
    owner: str
