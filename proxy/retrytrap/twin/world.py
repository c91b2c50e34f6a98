"""The twin's state, and one request's transaction on it (`tx` throughout the twin).

The world has one table of JSON rows for each account and kind of object. A transaction decodes the rows that
it touches, and handlers change those copies. Only `commit` writes them back, so a request happens wholly or
not at all. Ids come from counters that commit with the rest, so the same requests give the same ids.

Fields that begin with "_" are the twin's own, and are never shown.
"""

import hashlib
import string
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from retrytrap.formats.forms import Params
from retrytrap.twin.errors import ApiError, Invalid, missing, not_found
from retrytrap.twin.kinds import KINDS
from retrytrap.twin.params import present
from retrytrap.twin.shapes import blank

Obj = dict[str, Any]
TableKey = tuple[str, str]  # (account, kind)

PLATFORM = "acct_1RetrytrapTwin00"
MAX_METADATA_KEYS = 50

_EARLY_IDS = 2000
_ALPHABET = string.digits + string.ascii_letters


@dataclass
class World:
    tables: dict[TableKey, dict[str, bytes]] = field(default_factory=dict)  # each oldest first
    table_of: dict[str, TableKey] = field(default_factory=dict)  # by id
    counters: dict[str, int] = field(default_factory=dict)

    def copy(self) -> "World":
        tables = {table: rows.copy() for table, rows in self.tables.items()}
        return World(tables, self.table_of.copy(), self.counters.copy())


@dataclass
class Transaction:
    world: World
    now: int
    account: str = PLATFORM
    method: str = "POST"
    path: str = ""
    params: Params = field(default_factory=dict)
    version: str = ""  # the API version. Empty means whichever makes the request valid
    # The `request` of its events.
    origin: Obj = field(default_factory=lambda: {"id": None, "idempotency_key": None})
    seeded_ids: dict[str, str] | None = None  # while seeding: the id for the next object of each kind
    test_clock: str | None = None  # the id of the test clock of the customer whom the request is about
    is_booked: bool = True  # false if time or a bank moves the money, and not a request
    is_on_page: bool = False  # the customer is on a Checkout page, and passes any authentication
    is_preview: bool = False  # it stops short of payment, and is never committed
    events: list[str] = field(default_factory=list)
    # The ids of objects inside an `events.emitting` block.
    awaiting_event: set[str] = field(default_factory=set)
    _open: dict[tuple[TableKey, str], Obj] = field(default_factory=dict)
    _added: list[tuple[TableKey, str]] = field(default_factory=list)  # what `close` takes out again
    _counters: dict[str, int] = field(default_factory=dict)

    def before(self, version: str) -> bool:
        """Whether the request asks for an API version older than this one."""
        return bool(self.version) and self.version < version

    @property
    def billing_time(self) -> int:
        """Billing follows a customer's test clock. Payments and events keep the real time, as on Stripe."""
        return int(self.linked(self.test_clock)["frozen_time"]) if self.test_clock else self.now

    def set_time(self, time: int) -> None:
        if self.test_clock:
            self.linked(self.test_clock)["frozen_time"] = time
        else:
            self.now = time

    def need(self, name: str) -> Any:
        if self.params.get(name) is None:
            raise missing(name)
        return self.params[name]

    @contextmanager
    def acting_as(self, account: str) -> Iterator[None]:
        previous, self.account = self.account, account
        try:
            yield
        finally:
            self.account = previous

    def count(self, name: str, step: int = 1) -> int:
        self._counters[name] = self._counters.get(name, self.world.counters.get(name, 0)) + step
        return self._counters[name]

    def new_id(self, prefix: str, length: int = 24) -> str:
        return f"{prefix}_{scrambled(f'{prefix}{self.count(prefix)}', length)}".lstrip("_")

    def new(self, kind: str, given: Params | None = None, /, **fields: Any) -> Obj:
        """Adds an object. Its fields are set from the parameters in `given`, and then from `fields`."""
        chosen = fields.pop("id", None) or (self.seeded_ids or {}).pop(kind, None)
        if chosen and self.find(kind, chosen):
            raise ApiError(f"{kind.capitalize()} already exists.", code="resource_already_exists")
        obj: Obj = {"id": None, "object": None} | blank(kind)
        created = self.billing_time if "test_clock" in obj else self.now
        defaults = {"created": created, "metadata": {}, "active": True, "test_clock": self.test_clock}
        obj |= {name: default for name, default in defaults.items() if name in obj}
        assign(obj, present(given or {}))
        obj |= fields
        obj |= {"id": chosen or self.new_id(KINDS[kind].prefix, KINDS[kind].length), "object": kind}
        obj["_account"] = self.account
        obj.setdefault("_test_clock", self.test_clock)
        if self.seeded_ids is None:
            # A search finds it only after some time or some searches.
            obj["_added_at"] = [self.now, self.count("searches", 0)]
        table = (self.account, kind)
        rows = self.world.tables.setdefault(table, {})
        if obj["id"] not in rows:
            rows[obj["id"]] = b""  # holds its place in the order until the commit
            self._added.append((table, obj["id"]))
            self.world.table_of.setdefault(obj["id"], table)
        self._open[table, obj["id"]] = obj
        return obj

    def find(self, kind: str, id: str | None, *, deleted: bool = False) -> Obj | None:
        obj = self._load((self.account, kind), id or "")
        return obj if obj and (deleted or "_deleted" not in obj) else None

    def get(self, kind: str, id: str, param: str | None = None) -> Obj:
        """The object that the path names (404 if there is none), or that a parameter does (400)."""
        if obj := self.find(kind, id):
            return obj
        raise no_such(kind, id, param)

    def given(self, kind: str, param: str = "") -> Obj | None:
        """The object that an optional parameter names."""
        id = self.params.get(param or kind)
        return self.get(kind, id, param or kind) if id else None

    def required(self, kind: str, param: str = "") -> Obj:
        """The object that a required parameter names."""
        return self.get(kind, self.need(param or kind), param or kind)

    def follow(self, id: str | None) -> Obj | None:
        """The object that another refers to, in whichever account it is."""
        return self._load(self.world.table_of[id], id) if id in self.world.table_of else None

    def linked(self, id: str) -> Obj:
        obj = self.follow(id)
        assert obj is not None, id
        return obj

    def select(self, kind: str, /, **equal: Any) -> Iterator[Obj]:
        """The account's objects whose fields have these values, newest first, without the `_unlisted`."""
        table = (self.account, kind)
        # Looking for the text first saves decoding nearly every object.
        needles = [msgspec.json.encode(value) for value in equal.values() if isinstance(value, str)]
        for id, row in reversed(self.world.tables.get(table, {}).items()):
            if (table, id) in self._open or all(needle in row for needle in needles):
                obj = self._load(table, id)
                is_listed = obj and "_deleted" not in obj and "_unlisted" not in obj
                if obj and is_listed and all(obj.get(k) == v for k, v in equal.items()):
                    yield obj

    def touched(self) -> list[Obj]:
        """Every object that this transaction may have changed."""
        return list(self._open.values())

    def created(self, *kinds: str) -> list[Obj]:
        """The objects of these kinds that this transaction has made."""
        return [obj for obj in self._open.values() if obj["object"] in kinds and not self.stored(obj)]

    def stored(self, obj: Obj) -> Obj | None:
        """The object as it was when this transaction began."""
        row = self.world.tables[obj["_account"], obj["object"]][obj["id"]]
        return msgspec.json.decode(row) if row else None

    def _load(self, table: TableKey, id: str) -> Obj | None:
        if (table, id) not in self._open and (row := self.world.tables.get(table, {}).get(id)):
            self._open[table, id] = msgspec.json.decode(row)
        return self._open.get((table, id))

    def commit(self) -> None:
        rows = [(table, id, msgspec.json.encode(obj)) for (table, id), obj in self._open.items()]
        for table, id, row in rows:
            self.world.tables[table][id] = row
        self.world.counters |= self._counters
        self._added = []

    def close(self) -> None:
        """Drops what was not committed."""
        for table, id in self._added:
            del self.world.tables[table][id]
            if self.world.table_of.get(id) == table:  # objects of two kinds may share an id
                del self.world.table_of[id]


def no_such(kind: str, id: str, param: str | None = None) -> Invalid:
    return not_found(KINDS[kind].label or kind, id, param, KINDS[kind].param or None)


def remove(obj: Obj) -> Obj:
    obj["_deleted"] = True
    return obj


def assign(obj: Obj, params: Params) -> None:
    """Sets each field that a parameter names, as an update does."""
    for name, value in params.items():
        if name == "metadata":
            merged = {} if value is None else (obj.get(name) or {}) | value
            obj[name] = {key: text for key, text in merged.items() if text != ""}
            if len(obj[name]) > MAX_METADATA_KEYS:
                raise Invalid(f"Metadata can have up to {MAX_METADATA_KEYS} keys.", param="metadata")
        elif value is None and isinstance(obj.get(name), dict):
            obj[name] = blank(obj["object"]).get(name)
        elif name in obj and name != "id":
            obj[name] = _merged(obj[name], value)


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(new, dict):
        return [] if new is None and isinstance(old, list) else new
    base = old if isinstance(old, dict) else {}
    return base | {key: _merged(base.get(key), value) for key, value in new.items()}


def scrambled(source: str, length: int) -> str:
    """Random-looking letters and digits that depend on `source` alone."""
    digest = hashlib.shake_128(source.encode()).digest(length)
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in digest])


def twin_ids(names: list[str]) -> list[str]:
    """Those of the names that are among the first ids that a twin gives.

    Every twin gives the same ids, and they look random, so such a name can only have come from a twin.
    """
    shapes = {(prefix, len(tail)) for prefix, _, tail in (name.partition("_") for name in names)}
    given = {
        f"{prefix}_{scrambled(f'{prefix}{number}', length)}"
        for prefix, length in shapes
        if length == 24
        for number in range(_EARLY_IDS)
    }
    return [name for name in names if name in given]
