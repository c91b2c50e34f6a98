"""What the answers of an API that nothing describes can be taken to say."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from retrytrap.formats.json import id_of, parsed

_ID_FIELDS = ("id", "Id", "ID", "uuid", "sid", "message_id", "messageId", "MessageId", "MessageID", "ts")
_ID_FIELD = re.compile(r"(?:^|[_-])(?i:ids?|uuid|sid|ts|no|number|ref|reference)$|I[dD]s?$")
# Of a write's body that are looked at, since other requests wait meanwhile.
MOST_FIELDS = 2000
_DEEPEST_ID = 4  # {"data": {"refundCreate": {"refund": {"id": 7}}}}


def created_id(document: Any, named: Collection[str] = ()) -> str | None:
    """The id nearest the top of an answer, other than those that the request has `named`."""
    level = [document] if isinstance(document, dict) else []
    for _ in range(_DEEPEST_ID):
        ids = (id_of(item.get(name)) for item in level for name in _ID_FIELDS)
        if found := next((id for id in ids if id and id not in named), None):
            return found
        level = [value for item in level for value in item.values() if isinstance(value, dict)]
    return None


def read_listing(body: bytes) -> tuple[set[str], bool]:
    """The ids that a read shows as ids, and whether it holds a list. A `version` of 1 is not the object 1."""
    document = parsed(body)
    if document is None:
        return set(re.findall(r"[\w.-]+", body.decode(errors="replace"))), False
    members = list(_members(document))
    ids = {id for name, value in members if (not name or _ID_FIELD.search(name)) and (id := id_of(value))}
    return ids, any(isinstance(value, list) for _, value in members)


def shows_values(document: Any, sent: Any) -> bool:
    """Whether an answer holds every value that was sent, and so shows the state that the write left."""
    wanted, shown = (list(islice(_members(each), MOST_FIELDS)) for each in (sent, document))
    return len(wanted) < MOST_FIELDS and set() < _values(wanted) <= _values(shown)


def _values(members: list[tuple[str, Any]]) -> set[str]:
    return {str(value).lower() for _, value in members if not isinstance(value, dict | list)}


def _members(document: Any) -> Iterator[tuple[str, Any]]:
    """Every value, with its field's name. An item of a list has none."""
    pending = [("", document)]
    while pending:
        name, value = pending.pop()
        yield name, value
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [("", item) for item in value]
