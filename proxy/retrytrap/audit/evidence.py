"""The second pass: what answers showed of the writes that are in question, and when the agent saw it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import Struct

from retrytrap.audit.attempts import NEVER, Attempt
from retrytrap.audit.write_index import Book, Ledger
from retrytrap.formats.json import id_of, integer
from retrytrap.model.recording import Exchange
from retrytrap.providers.requests import STRIPE, ApiRequest
from retrytrap.providers.stripe.objects import SHAPES, Object, Shape, card_of, identity, objects_in, stands
from retrytrap.providers.stripe.requests import money_of
from retrytrap.providers.summary import true_answer

Ref = tuple[int, int]  # a recording, and a position in it
Shelf = tuple[str, str, str, int | None]  # world, account, operation, and a place or any

_PAGING = {"limit", "expand", "starting_after"}


class Sighting(Struct, kw_only=True, gc=False):
    """All that answers said of one object."""

    id: str
    first: float  # when the first request that showed it began
    ref: Ref
    shown: float = NEVER  # when the agent first had it
    shown_ref: Ref | None = None
    last: float = 0.0
    stands: bool = True
    amount: int | None = None
    currency: str | None = None
    created: int | None = None


class Look(NamedTuple):
    """A read that could have shown a write."""

    started: float
    shown: float
    ref: Ref
    refunded: int = 0  # of a charge: its amount_refunded


class Evidence:
    """A look is filed as one or more of: "check" (the agent saw it), "search", "complete" (a whole list),
    "intents" (a whole list, but only of PaymentIntents), and "tally" (a charge)."""

    def __init__(self, ledger: Ledger, attempts: Iterable[Attempt]) -> None:
        self._ledger = ledger
        self._objects: dict[tuple[str, str], Sighting] = {}
        self._shelved: defaultdict[Shelf, dict[str, Sighting]] = defaultdict(dict)
        self._looks: defaultdict[tuple[str, Shelf], list[Look]] = defaultdict(list)
        self._first_pages: dict[Shelf, float] = {}
        self._ids: set[tuple[str, str]] = set()
        self._shelves: set[Shelf] = set()
        for attempt in attempts:
            book = ledger.books[attempt.book]
            self._ids |= {(book.world, attempt.made), (book.world, attempt.guard)}
            if not attempt.is_plain:
                self._shelves.update(self._shelves_of(book, attempt.place))

    def sighting(self, book: Book, id: str) -> Sighting | None:
        return self._objects.get((book.world, id)) if id else None

    def sightings_at(self, book: Book, place: int) -> list[Sighting]:
        found = self._shelved.get(self._shelves_of(book, place)[0], {})
        return sorted(found.values(), key=lambda sighting: (sighting.created or 0, sighting.first))

    def looks(self, sort: str, book: Book, place: int) -> list[Look]:
        """Those aimed at this very place, in order."""
        return self._looks.get((sort, self._shelves_of(book, place)[0]), [])

    def first_look(self, sort: str, book: Book, place: int, after: float) -> Look | None:
        lists = (self._looks.get((sort, shelf), []) for shelf in self._shelves_of(book, place))
        found = (looks[index] for looks in lists if (index := bisect_left(looks, (after,))) < len(looks))
        return min(found, default=None)

    def finish(self) -> None:
        for looks in self._looks.values():
            looks.sort()

    def add(self, exchange: Exchange, call: ApiRequest, world: str, ref: Ref) -> None:
        outcome, answer = exchange.outcome, true_answer(exchange, call)
        if answer is None:
            return
        seen = outcome.delivered and not outcome.shown
        look = Look(exchange.started, (outcome.ended or exchange.started) if seen else NEVER, ref)
        if call.api != STRIPE:
            if seen and not call.write and answer.status < 300:
                self._add_foreign(answer.body, call, world, look)
            return
        # These say how things stood earlier, or may.
        dated = bool(
            answer.header("idempotent-replayed") or (outcome.fault and outcome.fault.kind == "stale-read")
        )
        document = answer.json()
        for found in objects_in(document):
            if found["object"] == "search_result":
                dated = True
                self._add_list(call.path.removesuffix("/search"), {}, found, call, world, look)
            elif found["object"] == "list":
                path, params = (call.path, call.params) if found is document else (str(found.get("url")), {})
                self._add_list(path, params, found, call, world, look)
            else:
                dated = dated or found["object"] == "event"
                self._add_object(found, call, world, look, dated)

    def _shelves_of(self, book: Book, place: int) -> tuple[Shelf, Shelf]:
        operation = book.kind.name if book.api == STRIPE else book.api
        operation = "payment" if operation == "payment_intent" else operation
        return (book.world, book.account, operation, place), (book.world, book.account, operation, None)

    def _file(self, sort: str, shelf: Shelf, look: Look) -> None:
        if shelf in self._shelves and (sort not in ("check", "search") or look.shown < NEVER):
            self._looks[sort, shelf].append(look)

    def _add_foreign(self, body: bytes, call: ApiRequest, world: str, look: Look) -> None:
        """Of another API's reads we can tell only which ids they hold."""
        shelf = world, call.account, call.api, None
        if shelf in self._shelves:
            self._file("check", shelf, look)
            for word in set(re.findall(r"[\w.-]+", body.decode(errors="replace"))):
                if (world, word) in self._ids:
                    self._sight(world, word, look)

    def _add_list(
        self, path: str, params: Any, page: Object, call: ApiRequest, world: str, look: Look
    ) -> None:
        path, target = path.rstrip("/"), None
        if nested := re.fullmatch(r"/v1/charges/([^/]+)/refunds", path):
            path, target = "/v1/refunds", nested[1]
        shape = next((shape for shape in SHAPES.values() if fnmatchcase(path, shape.collection)), None)
        if shape is None:
            return
        if "*" in shape.collection:
            target = path.split("/")[3]
        target = target or next(filter(None, (id_of(params.get(name)) for name in shape.targets)), None)
        shelf = world, call.account, shape.operation, self._ledger.place_of(world, target) if target else None
        if page["object"] == "search_result":
            return self._file("search", shelf, look)
        self._file("check", shelf, look)
        if shelf not in self._shelves or not params.keys() <= {*_PAGING, *shape.targets}:
            return
        if "starting_after" not in params:
            self._first_pages[shelf] = look.started
        if page.get("has_more") is False and shelf in self._first_pages:
            sort = "intents" if shape is SHAPES["payment_intent"] else "complete"
            self._file(sort, shelf, look._replace(started=self._first_pages.pop(shelf)))

    def _add_object(self, found: Object, call: ApiRequest, world: str, look: Look, dated: bool) -> None:
        id, shape = identity(found), SHAPES.get(found["object"])
        shelf = (world, call.account, shape.operation, self._place(found, shape, world)) if shape else None
        if found["object"] == "charge" and not dated:
            refunds = world, call.account, "refund", self._ledger.place_of(world, id_of(found))
            if (refunded := integer(found.get("amount_refunded"))) is not None:
                self._file("tally", refunds, look._replace(refunded=refunded))
                self._file("check", refunds, look)
        if not id or not ((world, id) in self._ids or shelf in self._shelves):
            return
        sighting = self._sight(world, id, look)
        # A PaymentIntent's charges include those that failed before one succeeded.
        outranked = id != found.get("id") and not stands(found) and sighting.last
        if not sighting.last or (look.started >= sighting.last and not dated and not outranked):
            sighting.last, sighting.stands = look.started, stands(found)
            sighting.amount, sighting.currency = money_of(found.get("amount"), found.get("currency"))
            sighting.created = integer(found.get("created"))
        if shelf and shelf in self._shelves:
            self._shelved[shelf][id] = sighting

    def _place(self, found: Object, shape: Shape, world: str) -> int:
        name = next(filter(None, (id_of(found.get(field)) for field in shape.targets)), None)
        if not name and shape.operation == "payment":
            name = card_of(found) or id_of(found.get("payment_method"))
        return self._ledger.place_of(world, name)

    def _sight(self, world: str, id: str, look: Look) -> Sighting:
        sighting = self._objects.setdefault((world, id), Sighting(id=id, first=look.started, ref=look.ref))
        if look.started < sighting.first:
            sighting.first, sighting.ref = look.started, look.ref
        if look.shown < sighting.shown:
            sighting.shown, sighting.shown_ref = look.shown, look.ref
        return sighting
