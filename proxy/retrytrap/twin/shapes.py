"""The fields of Stripe's objects, read from shapes.json, so that a handler sets only those that it has a rule for.

A shape there is a hash of defaults. A list holds the shape of its items, if they have one. A name that ends in
"?" is null until it is set, and one that ends in "*" is left out until then. An object has every field that it
has had in an API version since 2020; "+" marks one that answers from before `NEW_SINCE` did not have.
tests/twin/make_shapes.py writes the file.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

FILE = Path(__file__).with_name("shapes.json")
NEW_SINCE = "2022-08-01"


class Fields(NamedTuple):
    defaults: dict[str, Any]
    names: frozenset[str]
    new: list[str]
    inner: dict[str, "Fields"]


@cache
def _written() -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, msgspec.Raw])


@cache
def _shape_of(kind: str) -> Fields:
    return _compiled(msgspec.json.decode(_written().get(kind, b"{}")))


def _shape_for(obj: dict[str, Any]) -> Fields:
    kind = obj.get("object")
    return _shape_of(kind if isinstance(kind, str) else "")


def _compiled(written: dict[str, Any]) -> Fields:
    defaults: dict[str, Any] = {}
    inner = {}
    for key, value in written.items():
        name, item = key.rstrip("?*+"), value[0] if value and isinstance(value, list) else value
        if item and isinstance(item, dict):
            inner[name] = _compiled(item)
            value = [] if isinstance(value, list) else inner[name].defaults
        if not key.endswith("*"):
            defaults[name] = None if "?" in key else value
    new = [key.rstrip("?+") for key in written if key.endswith("+")]
    return Fields(defaults, frozenset(key.rstrip("?*+") for key in written), new, inner)


def blank(kind: str) -> dict[str, Any]:
    """A new object's fields, which the caller may change."""
    fields: dict[str, Any] = msgspec.to_builtins(_shape_of(kind).defaults)  # a deep copy
    return fields


def has_field(kind: str, name: str) -> bool:
    return name in _shape_of(kind).names


def snapshot(obj: dict[str, Any]) -> dict[str, Any]:
    """A copy to show, or to embed in another object: with all of Stripe's fields, and none of the twin's own."""
    return _filled(_shape_for(obj), {name: value for name, value in obj.items() if name[0] != "_"})


def _filled(shape: Fields, given: dict[str, Any]) -> dict[str, Any]:
    for name, default in shape.defaults.items():
        if given.get(name) is None:
            given[name] = default
    for name, inner in shape.inner.items():
        if (value := given.get(name)) and isinstance(value, list):
            given[name] = [_part(inner, item) for item in value]
        elif isinstance(value, dict) and value is not inner.defaults:
            given[name] = _part(inner, value)
    return given


def _part(shape: Fields, value: Any) -> Any:
    """Fills in a nested hash, and drops the fields that a request may send but Stripe never returns."""
    if not isinstance(value, dict):
        return value
    return _filled(shape, {name: item for name, item in value.items() if name in shape.names})


def without_new_fields(value: Any, shape: Fields | None = None) -> Any:
    """Drops the empty fields that are newer than `NEW_SINCE`, for a program that is pinned to an older version."""
    if isinstance(value, list):
        return [without_new_fields(item, shape) for item in value]
    if not isinstance(value, dict):
        return value
    shape = shape or _shape_for(value)
    return {
        name: without_new_fields(item, shape.inner.get(name))
        for name, item in value.items()
        if item is not None or name not in shape.new
    }
