"""A long body is stored in parts, so that other records need not wait until all of it is written and synced.

Each part is an outcome of its own, with one more field. The last outcome marks the body as omitted, and adds where
its parts are. A reader that knows neither field takes the body for one that was too large to store.
"""

import io
from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.cassette import frames
from retrytrap.model.http import Omitted
from retrytrap.model.recording import Outcome

PART = 2**21

# For `answer` and `shown`: where the frame of each part begins.
PartOffsets = dict[str, list[int]]


class _PartFields(msgspec.Struct):
    part: bytes = b""
    parts: PartOffsets = {}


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


def join(outcome: Outcome, payload: bytes, fd: int) -> None:
    """Puts the bodies back. One that has lost a part to damage stays omitted."""
    offsets = _decode(payload).parts
    for name, response in ("answer", outcome.answer), ("shown", outcome.shown):
        if response and response.omitted and name in offsets:
            body = io.BytesIO()
            for offset in offsets[name]:
                if body.tell() < response.omitted.length and (found := frames.payload_at(fd, offset)):
                    body.write(_decode(found).part)
            if body.tell() == response.omitted.length:
                response.body, response.omitted = body.getvalue(), None


def _fields(outcome: Outcome) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(outcome, builtin_types=(bytes,))
    return fields
