"""Turns what a person wrote into typed values, or says where the mistake is and how to cure it.

Spellings with one possible meaning are taken: another letter case, `-` for `_`, a quoted number,
a key left empty, one item where a list belongs.
"""

import datetime
import math
import re
from collections.abc import Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct

from retrytrap.model.errors import did_you_mean

T = TypeVar("T")
# The keys and list indexes that lead to a value: ("apis", 1, "host").
KeyPath = tuple[str | int, ...]

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Mistake(Exception):
    def __init__(self, key_path: KeyPath, text: str) -> None:
        super().__init__(key_path, text)
        self.key_path = key_path
        self.text = text

    def __str__(self) -> str:
        steps = "".join(
            f"[{step}]" if isinstance(step, int) else f".{_short(step)}" for step in self.key_path
        )
        return f"{steps.removeprefix('.')}: {self.text}" if steps else self.text


def fold(word: str) -> str:
    """Normalises a word, so that minGap, min-gap and MIN_GAP are equal."""
    return re.sub(r"[-_\s]", "", word).lower()


def choose(word: str, choices: Iterable[str], what: str, key_path: KeyPath) -> str:
    """The choice that equals the word once both are folded. Raises Mistake if there is none."""
    known = {fold(choice): choice for choice in choices}
    if fold(word) not in known:
        raise Mistake(key_path, f"unknown {what} '{_short(word)}'. {did_you_mean(word[:80], known.values())}")
    return known[fold(word)]


def conform(value: Any, kind: type[T], key_path: KeyPath = ()) -> T:
    return cast(T, _conform(value, kind, key_path))


def _conform(value: Any, kind: Any, key_path: KeyPath) -> Any:
    bare = _bare(kind)
    origin, arguments = get_origin(bare) or bare, get_args(bare)
    if bare is Any:
        return _plain(value, key_path)
    if origin in (Union, UnionType):
        return _one_of(value, arguments, key_path)
    if origin is Literal and isinstance(value, str):
        return choose(value, map(str, arguments), "value", key_path)
    if origin in (list, tuple, set, frozenset):
        items = value if isinstance(value, list) else [value]
        return origin(
            _conform(item, arguments[0], (*key_path, index))
            for index, item in enumerate(items)
            if item is not None
        )
    if origin is dict:
        return {key: _conform(item, arguments[1], (*key_path, key)) for key, item in _pairs(value, key_path)}
    if isinstance(origin, type) and issubclass(origin, Struct):
        return _struct(value, origin, key_path)
    return _scalar(value, kind, key_path)


def _struct(value: Any, kind: type[Struct], key_path: KeyPath) -> Struct:
    fields = _fields(kind)
    given = {}
    for key, item in _pairs(value, key_path):
        field = fields.get(key) or fields[choose(key, fields, "key", (*key_path, key))]
        if field.name in given:
            raise Mistake((*key_path, key), f"`{field.encode_name}` is given twice: keep one")
        if item is not None:
            given[field.name] = _conform(item, field.type, (*key_path, key))
    for name, field in fields.items():
        if field.required and field.name not in given:
            raise Mistake(key_path, f"`{name}` is missing")
    try:
        return kind(**given)
    except ValueError as error:
        raise Mistake(key_path, str(error)) from None


@cache
def _fields(kind: type[Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _one_of(value: Any, kinds: tuple[Any, ...], key_path: KeyPath) -> Any:
    if value is None and NoneType in kinds:
        return None
    # The value's own type decides first, so that `true` stays a boolean beside `str`.
    exact = [kind for kind in kinds if _bare(kind) is type(value)]
    mistakes = []
    for kind in exact or [kind for kind in kinds if kind is not NoneType]:
        try:
            return _conform(value, kind, key_path)
        except Mistake as mistake:
            mistakes.append(mistake)
    if bool in kinds and (words := ", ".join(str(word) for kind in kinds for word in get_args(kind))):
        raise Mistake(key_path, f"expected true, false or {words}, not '{_short(str(value))}'")
    raise mistakes[-1]


def _scalar(value: Any, kind: Any, key_path: KeyPath) -> Any:
    bare, value = _bare(kind), _plain(value, key_path)
    if bare is str and isinstance(value, float):
        raise Mistake(key_path, f"put this in quotes, or it is read as the number {value}")
    if bare is str and (value is None or isinstance(value, int)):
        value = "" if value is None else str(value).lower()
    elif bare is bool and isinstance(value, str):
        value = _BOOLEANS.get(value.strip().lower(), value)
    elif bare in (int, float) and isinstance(value, str):
        value = _number(value)
    if bare is int and isinstance(value, float):
        raise Mistake(key_path, f"expected a whole number, not {value} (an amount is in the smallest unit)")
    return _convert(value, kind, key_path)


def _number(text: str) -> int | float | str:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}(\.[0-9]+)?", text.strip()):
        return text
    return float(text) if "." in text else int(text)


def _convert(value: Any, kind: Any, key_path: KeyPath) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        bare = _bare(kind)
        wanted = _NAMES.get(bare) or f"one of {', '.join(map(str, get_args(bare)))}"
        bound = re.fullmatch(r"Expected `\w+` ([^,]+)", str(error))
        if bound:
            wanted += f" {bound[1]}"
        raise Mistake(key_path, f"expected {wanted}, not {_shown(value)}") from None


def _plain(value: Any, key_path: KeyPath) -> Any:
    """The value as JSON and a cassette can hold it."""
    if isinstance(value, dict):
        return {key: _plain(item, (*key_path, key)) for key, item in _pairs(value, key_path)}
    if isinstance(value, list | tuple):
        return [_plain(item, (*key_path, index)) for index, item in enumerate(value)]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str):
        try:  # YAML leaves the two halves of a \uD83D\uDE00 escape apart
            return value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise Mistake(key_path, "this text has a \\u escape that is half a character") from None
    if isinstance(value, int | float) and not (abs(value) < 2**63 and math.isfinite(value)):
        raise Mistake(key_path, "this number is out of range: if it is text, put it in quotes")
    if value is None or isinstance(value, int | float):
        return value
    raise Mistake(key_path, "only text, numbers, true, false, lists and keys with values can go here")


def _pairs(value: Any, key_path: KeyPath) -> list[tuple[str, Any]]:
    if value is None or value == []:
        return []
    if not isinstance(value, dict):
        raise Mistake(key_path, f"expected keys with values, not {_shown(value)}")
    return [(_scalar(key, str, key_path), item) for key, item in value.items()]


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "keys with values"
    return f"'{_short(value)}'" if isinstance(value, str) else _short(str(value).lower())


def _short(text: str) -> str:
    return repr(text[:60])[1:-1] + ("..." if len(text) > 60 else "")
