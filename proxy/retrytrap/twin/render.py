"""Objects as an answer or an event shows them: with their inner lists, and expanded on request."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from retrytrap.twin.errors import Invalid
from retrytrap.twin.kinds import KINDS, ON_REQUEST, SUBLISTS
from retrytrap.twin.shapes import NEW_SINCE, has_field, snapshot, without_new_fields
from retrytrap.twin.ways_to_pay import as_payment_method
from retrytrap.twin.world import Obj, Transaction

MAX_EXPANSION = 4
Tree = dict[str, "Tree"]


def render(tx: Transaction, obj: Obj, expand: Sequence[str] = ()) -> Obj:
    tree: Tree = {}
    for path in expand:
        names = path.split(".")
        if len(names) - names.count("data") > MAX_EXPANSION:
            message = f"You cannot expand more than {MAX_EXPANSION} levels of a property. Property: {path}"
            raise Invalid(message, code="property_expansion_max_depth")
        node = tree
        for name in names:
            node = node.setdefault(name, {})
    shown = _shown(tx, obj, tree)
    return without_new_fields(shown) if tx.before(NEW_SINCE) else shown


def sublist(tx: Transaction, owner: Obj, name: str) -> list[Obj]:
    """All the objects in one of the owner's inner lists, such as a customer's "sources"."""
    inner = SUBLISTS[owner["object"]][name]
    with tx.acting_as(owner["_account"]):
        tables = (tx.select(kind, **{inner.field: owner["id"]}) for kind in inner.kinds.split())
        rows = list(chain.from_iterable(tables))
    rows.sort(key=lambda row: row["id"] != owner.get("default_source"))
    return rows[::-1] if inner.oldest_first else rows


def _shown(tx: Transaction, obj: Obj, tree: Tree) -> Obj:
    if "_deleted" in obj:
        return {"id": obj["id"], "object": obj["object"], "deleted": True}
    shown = snapshot(obj)
    kind = obj["object"] if "_account" in obj else ""
    if kind == "balance_transaction":
        shown["status"] = "available" if obj["available_on"] <= tx.now else "pending"
    for name in ON_REQUEST.get(kind, ()) if tx.version >= "2020-08-27" else ():
        if name not in tree:
            del shown[name]
    inner = SUBLISTS.get(kind, {})
    for name, spec in inner.items():
        if name in tree or spec.until == "9999" or tx.before(spec.until):
            rows = sublist(tx, obj, name)
            url = f"{KINDS[kind].path.partition('{')[0]}{obj['id']}/{name}"
            page = {"object": "list", "data": rows[:10], "has_more": len(rows) > 10}
            shown[name] = _shown(tx, page | {"total_count": len(rows), "url": url}, tree.get(name, {}))
        else:
            shown.pop(name, None)
    if obj.get("object") in ("list", "search_result"):
        if stray := tree.keys() - {"data", "total_count"}:
            name = min(stray)
            raise Invalid(f"This property cannot be expanded ({name}). Try 'data.{name}' instead.")
        shown["data"] = [_shown(tx, item, tree.get("data", {})) for item in obj["data"]]
        return shown
    for name, below in tree.items():
        if name not in shown and kind and not has_field(kind, name):
            raise Invalid(f"This property cannot be expanded ({name}).")
        if name in shown and name not in inner:
            shown[name] = _expanded(tx, name, shown[name], below)
    return shown


def _expanded(tx: Transaction, name: str, value: Any, tree: Tree) -> Any:
    if isinstance(value, list):
        return [_expanded(tx, name, item, tree) for item in value]
    if isinstance(value, str):
        # Products, plans and coupons have ids of the user's choosing, which may clash.
        value = tx.find(name, value) or tx.follow(value) or value
        if name.endswith("payment_method") and isinstance(value, dict):
            value = as_payment_method(value)
    return _shown(tx, value, tree) if isinstance(value, dict) else value
