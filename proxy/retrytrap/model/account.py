"""An account's history: the objects that moved its money, with no record of the requests that made them."""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

# An object's state only ever moves forwards, so of two sightings the larger is the later.
WAITING, MOVED, UNDONE = range(3)
# Where it was seen. The larger is the better witness.
IN_TABLE, IN_PARENT, IN_EVENT, IN_LIST = range(4)
NO_KEY = 0
BANK = "(the bank)"  # the party of a payout that names none
LAST_TIME = 2**33  # a later one is in milliseconds
# Labels of our own. Metadata cannot have brackets in its names.
DESCRIPTION, BILL = "[description]", "[invoice]"


class MoneyObject(Struct, kw_only=True, gc=False):
    """A refund, payment, transfer or payout. An audit holds millions, so each is kept small."""

    id: str
    operation: str
    created: int
    amount: int
    currency: str
    party: str  # a refund's payment, or who paid or was paid. "" if unknown
    labels: bytes  # its metadata and description, as a JSON object
    card: str = ""  # stands for a payer whom a retry may have made a new customer
    state: int = MOVED
    witness: int = IN_TABLE
    returned: int = 0
    account: str = ""  # a connected account
    key: int | None = None  # a hash of its idempotency key, which may hold a name. None if unknown


class Gap(NamedTuple):
    """Something that was not read."""

    rule: str  # its name in judge/rules.py
    fact: object


@dataclass
class AccountHistory:
    objects: dict[str, MoneyObject] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    modes: set[bool] = field(default_factory=set)  # whether its objects are live
    entries: "array[int]" = field(
        default_factory=lambda: array("q")
    )  # hashes of known objects' balance transactions

    def add(self, new: MoneyObject, entry: str | None) -> None:
        """An object counts once, with all that any sighting of it showed. `entry` is its balance transaction."""
        if entry and entry != new.id:
            self.entries.append(hash(entry))
        old = self.objects.setdefault(new.id, new)
        if old is new:
            return
        best, other = (new, old) if new.witness > old.witness else (old, new)
        best.state, best.returned = max(old.state, new.state), max(old.returned, new.returned)
        best.party, best.labels = best.party or other.party, best.labels or other.labels
        best.account, best.card = best.account or other.account, best.card or other.card
        best.key = other.key if best.key is None else best.key
        self.objects[best.id] = best
