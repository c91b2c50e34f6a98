"""Finds the handler for a request, and serves the plain routes that `kinds` lists.

A handler takes the transaction and the objects that the path names, and returns the object to answer with.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import Invalid
from retrytrap.twin.events import emit
from retrytrap.twin.kinds import KINDS, SUBLISTS
from retrytrap.twin.listing import list_of, page_of, search
from retrytrap.twin.params import route_key, unserved_routes, validate
from retrytrap.twin.render import render, sublist
from retrytrap.twin.world import Obj, Transaction, assign, no_such, remove

API_HOST = "api.stripe.com"
FILES_HOST = "files.stripe.com"
MCP_HOST = "mcp.stripe.com"

Handler = Callable[..., Obj]
H = TypeVar("H", bound=Handler)

_ROUTES: dict[str, Handler] = {}
_LINKS = ("customer", "subscription", "from_subscription", "invoice", "charge", "payment_intent")
# How to find the object for an id in a path, for the kinds that need more than a look-up, as pm_card_visa does.
RESOLVERS: dict[str, Callable[[Transaction, str], Obj]] = {}


def route(*names: str) -> Callable[[H], H]:
    """Serves routes such as "POST /v1/refunds/{refund}/cancel" with the decorated function."""

    def register(handler: H) -> H:
        _ROUTES.update(dict.fromkeys(names, handler))
        return handler

    return register


@cache
def route_table() -> dict[str, Handler]:
    """The registered routes and the plain ones. The first call fixes them, so `resources.all_routes` makes it."""
    for name, kind in KINDS.items():
        collection = kind.path.rpartition("/")[0]
        plain: dict[str, tuple[str, Handler]] = {
            "create": (f"POST {collection}", partial(_create, name)),
            "list": (f"GET {collection}", partial(_list, name)),
            "search": (f"GET {collection}/search", partial(search, name)),
            "get": (f"GET {kind.path}", _retrieve),
            "update": (f"POST {kind.path}", _update),
            "delete": (f"DELETE {kind.path}", _delete),
        }
        _ROUTES.update(plain[verb] for verb in kind.plain.split())
        for field in SUBLISTS.get(name, {}).keys() & {"lines", "line_items"}:
            _ROUTES[f"GET {kind.path}/{field}"] = partial(_inner_list, field)
    return dict(sorted(_ROUTES.items(), key=lambda item: item[0].split()[::-1]))


def dispatch(tx: Transaction, params: Params) -> Obj:
    """Runs the request's handler, and returns its answer."""
    name, places = _match(tx.method, tx.path)
    tx.params = validate(name, params)
    in_path: list[Any] = []
    for kind, id in places:
        in_path.append(_resolve(tx, kind, id, in_path) if kind else id)
    take_clock_of(tx, *in_path, tx.params)
    return render(tx, route_table()[name](tx, *in_path), tx.params.get("expand") or ())


def take_clock_of(tx: Transaction, *holders: Obj | str) -> None:
    """Sets the transaction's test clock to that of these objects, or of those that these parameters name."""
    if not tx.world.tables.get((tx.account, "test_helpers.test_clock")):
        return
    for holder in (holder for holder in holders if isinstance(holder, dict)):
        ids = (holder.get(name) for name in _LINKS)
        for obj in (holder, *(tx.follow(id) for id in ids if isinstance(id, str))):
            tx.test_clock = tx.test_clock or (obj or {}).get("_test_clock")


def _match(method: str, path: str) -> tuple[str, list[tuple[str | None, str]]]:
    """The route, and the kind and id of each object in the path."""
    node, prefix, places = _tree(), "", []
    for segment in path.split("/")[1:]:
        if not segment:
            raise Invalid(f"Unrecognized request URL ({method}: {path}).", status=404)
        step = segment if segment in node and segment != "*" and not segment.isupper() else "*"
        node, prefix = node.get(step, {}), f"{prefix}/{step}"
        if step == "*":
            places.append((_kinds_by_path().get(prefix), unquote(segment)))
    if not isinstance(node.get(method), str) or node[method] not in route_table():
        raise Unsupported("this route")
    return node[method], places


@cache
def _tree() -> dict[str, Any]:
    root: dict[str, Any] = {}
    for name in (*route_table(), *unserved_routes()):
        method, path = route_key(name).split()
        node = root
        for segment in path.split("/")[1:]:
            node = node.setdefault(segment, {})
        node[method] = name
    return root


@cache
def _kinds_by_path() -> dict[str, str]:
    older = {"/v1/customers/*/subscriptions/*": "subscription"}
    return older | {route_key(kind.path): name for name, kind in KINDS.items()}


def _resolve(tx: Transaction, kind: str, id: str, parents: list[Obj]) -> Obj:
    obj = RESOLVERS[kind](tx, id) if kind in RESOLVERS else tx.get(kind, id)
    if parents and obj[KINDS[kind].parent] != parents[0]["id"]:
        raise no_such(kind, id)
    return obj


def _with_event(tx: Transaction, obj: Obj, what: Literal["created", "updated", "deleted"]) -> Obj:
    if event := KINDS[obj["object"]].event:
        emit(tx, f"{event}.{what}", obj)
    return obj


def _owner(kind: str, parents: tuple[Obj, ...]) -> Obj:
    return {KINDS[kind].parent: parents[0]["id"]} if parents else {}


def _create(kind: str, tx: Transaction, *parents: Obj) -> Obj:
    return _with_event(tx, tx.new(kind, tx.params, **_owner(kind, parents)), "created")


def _list(kind: str, tx: Transaction, *parents: Obj) -> Obj:
    return list_of(tx, kind, **_owner(kind, parents))


def _inner_list(name: str, tx: Transaction, owner: Obj) -> Obj:
    return page_of(tx, sublist(tx, owner, name))


def _retrieve(tx: Transaction, *in_path: Obj) -> Obj:
    return in_path[-1]


def _update(tx: Transaction, *in_path: Obj) -> Obj:
    assign(in_path[-1], tx.params)
    return _with_event(tx, in_path[-1], "updated")


def _delete(tx: Transaction, *in_path: Obj) -> Obj:
    return _with_event(tx, remove(in_path[-1]), "deleted")
