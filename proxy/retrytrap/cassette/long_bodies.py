"""A long body is stored in parts, so that other records need not wait until all of it is written and synced.

Each part is an outcome of its own, with one more field. The last outcome marks the body as omitted, and adds where
its parts are. A reader that knows neither field takes the body for one that was too large to store.

A request that was first stored in outline is completed in the same way, but by notes, since a reader of the first
release refuses a second request frame. That reader keeps the outline, which is inconclusive.
"""

import io
from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.cassette import frames
from retrytrap.model.http import Omitted, Request
from retrytrap.model.recording import Exchange, Outcome

PART = 2**21

# The offset of each part's frame, under the name of its body: `request`, `answer` or `shown`.
PartOffsets = dict[str, list[int]]


class _PartFields(msgspec.Struct):
    part: bytes = b""
    parts: PartOffsets = {}
    length: int = 0  # the length of a request's body


_decode = msgspec.msgpack.Decoder(_PartFields).decode


def long_bodies(outcome: Outcome) -> dict[str, bytes]:
    responses = {"answer": outcome.answer, "shown": outcome.shown}
    return {name: each.body for name, each in responses.items() if each and len(each.body) > PART}


def part_record(meanwhile: Outcome, part: bytes) -> dict[str, Any]:
    return _fields(meanwhile) | {"part": part}


def last_record(outcome: Outcome, offsets: PartOffsets) -> dict[str, Any]:
    heads = {
        name: replace(getattr(outcome, name), body=b"", omitted=Omitted(len(body), ""))
        for name, body in long_bodies(outcome).items()
    }
    return _fields(replace(outcome, **heads)) | {"parts": offsets}


def request_note(exchange: Exchange) -> dict[str, Any]:
    return _fields(exchange) | {"kind": "request", "at": exchange.started}


def last_request_note(outline: Exchange, request: Request, offsets: list[int]) -> dict[str, Any]:
    if not offsets:
        return request_note(replace(outline, request=request))
    head = replace(request, body=outline.request.body, unread=outline.request.unread)
    return request_note(replace(outline, request=head)) | {
        "parts": {"request": offsets},
        "length": len(request.body),
    }


def join(outcome: Outcome, payload: bytes, fd: int) -> None:
    """Restores an outcome's long bodies from their parts. A body that has lost a part to damage stays omitted."""
    for name, response in ("answer", outcome.answer), ("shown", outcome.shown):
        if response and response.omitted:
            offsets = _decode(payload).parts.get(name, [])
            if body := _joined(offsets, response.omitted.length, fd):
                response.body, response.omitted = body, None


def join_request(request: Request, payload: bytes, fd: int) -> None:
    if request.unread:
        fields = _decode(payload)
        if body := _joined(fields.parts.get("request", []), fields.length, fd):
            request.body, request.unread = body, None


def _joined(offsets: list[int], length: int, fd: int) -> bytes | None:
    body = io.BytesIO()
    for offset in offsets:
        if body.tell() < length and (found := frames.payload_at(fd, offset)):
            body.write(_decode(found).part)
    return body.getvalue() if body.tell() == length else None


def _fields(record: Outcome | Exchange) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(record, builtin_types=(bytes,))
    return fields
