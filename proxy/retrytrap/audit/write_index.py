"""The first pass: packs each write away, and then deals them into groups that could be related."""

from array import array
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import msgspec

from retrytrap.audit.attempts import Attempt, Named, attempt_of, declared_id, name_the_payer
from retrytrap.audit.settings import AuditSettings
from retrytrap.formats.json import id_of, outline_of
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers import Providers
from retrytrap.providers.idempotency import is_placeholder
from retrytrap.providers.requests import STRIPE, ApiRequest, Operation
from retrytrap.providers.stripe.objects import Object, objects_in, stands, synonyms
from retrytrap.providers.stripe.requests import money_of
from retrytrap.providers.summary import true_answer

_WELL_NAMED = {Named.FULLY, Named.CHARGE | Named.INTENT, Named.CUSTOMER}
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Attempt).decode


class Book(NamedTuple):
    """Only writes of one book can repeat each other."""

    world: str
    api: str
    account: str
    kind: Operation


class Sets:
    """Union-find over hashes, which take a third of the memory that ids would."""

    def __init__(self) -> None:
        self.parents: dict[int, int] = {}

    def find(self, item: int) -> int:
        parents, root = self.parents, item
        while root in parents:
            root = parents[root]
        while item != root:
            parents[item], item = root, parents[item]
        return root

    def join(self, item: int, other: int) -> None:
        """The root of `other` stays the root."""
        item, other = self.find(item), self.find(other)
        if item != other:
            self.parents[item] = other


def world_of(recording: Recording) -> str:
    """A replay repeats its recording's answers, and so must not be compared with it."""
    header = recording.header
    return f"replay {header.id}" if header.replay_of else header.world


class Ledger:
    def __init__(self, providers: Providers, settings: AuditSettings, packed: IO[bytes]) -> None:
        """`packed` is an empty scratch file."""
        self.books: list[Book] = []
        self._providers = providers
        self._id_fields = settings.id_fields
        self._numbers: dict[tuple[str, str, str, Operation], int] = {}
        self._packed = packed
        self._ends = array("Q", [0])
        self._names = Sets()
        self._cards: set[int] = set()
        self._unpaid: dict[tuple[str, str], Object] = {}  # PaymentIntents that may yet be confirmed
        self._doubted: set[int] = set()  # the ties of writes whose outcome somebody did not know
        self._half_named: set[int] = set()

    def add(self, exchange: Exchange, world: str, source: int, position: int, foreign: bool) -> ApiRequest:
        call = self._providers.read(exchange)
        nature = call.kind.nature
        if nature == "harmless" and call.api != STRIPE:
            return call
        answer = true_answer(exchange, call)
        document = outline_of(answer)
        if call.api == STRIPE:
            self._learn(world, call, document)
        if nature == "harmless":
            return call
        attempt = attempt_of(exchange, call, answer, document, source, position)
        if foreign and is_placeholder(attempt.key):
            attempt.key = ""
        if self._id_fields:
            attempt.declared_id = declared_id(call, self._id_fields)
        if attempt.amount is None and (intent := self._unpaid.get((world, attempt.guard))):
            attempt.amount, attempt.currency = money_of(intent["amount"], intent["currency"])
            if call.operation == "payment":
                name_the_payer(attempt, call, intent)
        book = world, call.api, call.account, call.kind
        attempt.book = self._numbers.setdefault(book, len(self.books))
        if attempt.book == len(self.books):
            self.books.append(Book(*book))
        self._link(world, attempt.names)
        if not attempt.is_plain:
            self._doubted.update(_ties(attempt), [hash((attempt.book, attempt.amount))])
        if _is_half_named(attempt):
            self._half_named.add(hash((attempt.book, attempt.amount)))
        self._ends.append(self._ends[-1] + self._packed.write(_encode(attempt)))
        return call

    def place_of(self, world: str, name: str | None) -> int:
        return self._names.find(hash((world, name)))

    def groups(self, whole_books: Sequence[int]) -> Iterator[list[Attempt]]:
        """Attempts in different groups cannot be related. Those in one group need not be."""
        related, whole = Sets(), set(whole_books)
        unsure = self._doubted & self._half_named
        homes = array("q")
        for attempt in map(self._unpack, range(len(self._ends) - 1)):
            home = attempt.book if attempt.book in whole else hash((attempt.book, attempt.place))
            homes.append(home)
            if attempt.declared_id:
                related.join(home, hash((attempt.book, attempt.declared_id)))
            if self._doubted:
                for tie in self._doubted.intersection(_ties(attempt)):
                    related.join(home, tie)
                if (equal_amounts := hash((attempt.book, attempt.amount))) in unsure:
                    related.join(home, equal_amounts)
        latest: dict[int, int] = {}
        earlier = array("q")
        for index, home in enumerate(map(related.find, homes)):
            earlier.append(latest.get(home, -1))
            latest[home] = index
        for index in latest.values():
            group = []
            while index >= 0:
                group.append(self._unpack(index))
                index = earlier[index]
            yield group[::-1]

    def _unpack(self, index: int) -> Attempt:
        self._packed.seek(self._ends[index])
        attempt = _decode(self._packed.read(self._ends[index + 1] - self._ends[index]))
        book = self.books[attempt.book]
        if not attempt.names:
            # With nothing else to go by, only the same request is the same thing.
            by_request = book.kind.nature == "unclassified" or (
                book.kind.nature == "stray" and not attempt.amount
            )
            attempt.place = attempt.request if by_request else self.place_of(book.world, None)
            return attempt
        name = hash((book.world, attempt.names[0]))
        attempt.place = self._names.find(name)
        if attempt.place in self._cards:
            attempt.named = Named.CARD
        elif attempt.place != name and book.kind.name == "refund":
            attempt.named = Named.FULLY
        return attempt

    def _learn(self, world: str, call: ApiRequest, document: Any) -> None:
        for found in objects_in(document):
            for names in synonyms(found):
                self._link(world, names)
            if found["object"] == "payment_intent" and (id := id_of(found)):
                if stands(found):
                    self._unpaid.pop((world, id), None)
                else:
                    fields = ("amount", "currency", "customer", "payment_method")
                    self._unpaid[world, id] = {name: found.get(name) for name in fields}
                if found is document and call.write:
                    # A test value such as pm_card_visa becomes a new payment method each time.
                    given = (id_of(found.get("payment_method")), id_of(call.params.get("payment_method")))
                    self._link(world, [name for name in given if name])

    def _link(self, world: str, names: list[str]) -> None:
        if not names:
            return
        last, find = hash((world, names[-1])), self._names.find
        if names[-1].startswith("card "):
            self._cards.add(last)
        for name in names[:-1]:
            if (root := find(hash((world, name)))) == last:
                continue
            if root not in self._cards:
                self._names.join(root, last)
            elif find(last) not in self._cards:
                self._names.join(last, root)


def _ties(attempt: Attempt) -> list[int]:
    """What a retry may share with its first attempt, besides a target."""
    shared = (attempt.request, attempt.key, attempt.guard or attempt.made)
    return [hash((attempt.book, "tie", value)) for value in shared if value]


def _is_half_named(attempt: Attempt) -> bool:
    return attempt.named not in _WELL_NAMED
