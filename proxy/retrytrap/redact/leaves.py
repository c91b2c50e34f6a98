"""Where the values stand in JSON, forms and multipart bodies, and under which names."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

import msgspec

from retrytrap.formats.forms import multipart_parts, raw_form_fields
from retrytrap.redact.edits import JSON_STRING
from retrytrap.redact.rules.field_names import LABEL, LONGEST_PATH, VALUE, FieldNames, FieldPath, path_of

_JSON_LEXEME = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"(\s*+:)?|(-?[0-9][-+.0-9eE]*+)|([\[{])|[\]}]')


class Leaf(NamedTuple):
    """A name or a plain value, as the text spells it."""

    path: FieldPath  # empty for a key or a name
    start: int
    raw: str
    is_number: bool = False
    container: int = 0  # shared by the members of one object or list, and by all that is inside its `value`


def is_json(text: str) -> bool:
    if not text[:64].lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return False
    try:
        msgspec.json.decode(text.lstrip("\ufeff").encode(errors="replace"), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def json_leaves(text: str) -> Iterator[Leaf]:
    """The keys, strings and numbers of valid JSON. A list's items have the list's path."""
    paths: list[FieldPath] = [()]
    starts = [0]
    path: FieldPath = ()
    for lexeme in _JSON_LEXEME.finditer(text):
        string, colon, number, opening = lexeme.groups()
        if colon:
            path = (paths[-1] + path_of(JSON_STRING.decode(string)))[-LONGEST_PATH:]
            yield Leaf((), lexeme.start(1), string)
        elif string:
            yield Leaf(path, lexeme.start(1), string, False, starts[-1])
        elif number:
            yield Leaf(path, lexeme.start(), number, True, starts[-1])
        elif opening:
            is_wrapper = path and path != paths[-1] and VALUE.fullmatch(path[-1])
            paths.append(path)
            starts.append(starts[-1] if is_wrapper else lexeme.start())
        elif string is None:
            path = paths.pop()
            starts.pop()


def form_leaves(text: str) -> Iterator[Leaf]:
    for start, name, _, value in raw_form_fields(text):
        if name:
            yield Leaf((), start, name)
        if value:
            plain = unquote_plus(name)
            outer = plain[: max(plain.rfind("."), plain.rfind("["), 0)]
            yield Leaf(path_of(plain), start + len(name) + 1, value, False, hash(outer))


def multipart_leaves(text: str, content_type: str) -> Iterator[Leaf]:
    for part in multipart_parts(text, content_type):
        yield Leaf((), part.head.start, text[part.head])
        if content := text[part.content]:
            yield Leaf(path_of(part.name or ""), part.content.start, content)


def with_pairs_named(leaves: Iterable[Leaf], text: str, names: FieldNames) -> Iterable[Leaf]:
    """The leaves of a text. A leaf named `value` also gets the name that a label beside it gives."""
    if not any(word in text for word in ("val", "Val", "VAL")):
        return leaves
    # The labels and the values of each container.
    records: dict[int, tuple[dict[str, FieldPath], list[Leaf]]] = {}
    every, found = list(leaves), []
    for leaf in every:
        step = leaf.path[-1] if leaf.path else ""
        if not (VALUE.fullmatch(step) or LABEL.fullmatch(step)):
            continue
        # In a form, the items of `a[][name]` share a container, and a label that comes again starts the next.
        if leaf.container not in records or step in records[leaf.container][0]:
            records[leaf.container] = {}, []
            found.append(records[leaf.container])
        labels, values = records[leaf.container]
        if VALUE.fullmatch(step):
            values.append(leaf)
        else:
            labels[step] = names.secret_name(unquote_plus(leaf.raw[:300]))
    renamed = {
        leaf.start: leaf._replace(path=leaf.path + name)
        for labels, values in found
        if (name := next(filter(None, labels.values()), ()))
        for leaf in values
    }
    return (renamed.get(leaf.start, leaf) for leaf in every)
