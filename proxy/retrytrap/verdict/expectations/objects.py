"""The objects that a recording shows, for expectations to be checked against."""

from collections.abc import Iterator
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.formats.json import parsed
from retrytrap.model.recording import Recording
from retrytrap.providers import DEFAULT_PROVIDER


def answered_objects(recording: Recording) -> Iterator[Params]:
    """What the upstream really said, whatever the agent was shown."""
    for exchange in recording.exchanges:
        if DEFAULT_PROVIDER.owns(exchange.request.host):
            yield from DEFAULT_PROVIDER.objects_in(exchange)


def final_objects(recording: Recording) -> dict[str, Params]:
    """The states that were journalled when the run ended, by id."""
    found = {}
    for note in recording.notes:
        if note.kind == "object":
            value = parsed(note.text)
            if _is_object(value):
                found[value["id"]] = value
    return found


def seeded_objects(seed: dict[str, Any]) -> Iterator[Params]:
    for collection, rows in seed.items():
        if isinstance(rows, list):
            yield from (
                row | {"object": collection.removesuffix("s")} for row in rows if isinstance(row, dict)
            )


def _is_object(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("id"), str) and isinstance(value.get("object"), str)
    )
