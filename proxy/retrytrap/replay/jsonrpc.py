"""JSON-RPC, as MCP uses it: ids belong to one connection, so they are not matched and answers get new ones."""

from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.formats.json import parsed
from retrytrap.formats.sse import events_in
from retrytrap.model.http import Request, Response

# What a client says of itself or of its connection, by method.
_INCIDENTAL = {"initialize": ("clientInfo", "capabilities"), "notifications/cancelled": ("requestId",)}


def _is_call(message: Any) -> bool:
    return isinstance(message, dict) and "jsonrpc" in message and isinstance(message.get("method"), str)


def without_ids(document: Any) -> Any:
    """A JSON body, less whatever ties its JSON-RPC calls to one connection."""
    if isinstance(document, list):
        return [_without_id(message) for message in document]
    return _without_id(document)


def _without_id(message: Any) -> Any:
    if not _is_call(message):
        return message
    params = message.get("params") or {}
    if isinstance(params, dict):
        incidental = ("_meta", *_INCIDENTAL.get(message["method"], ()))
        params = {name: value for name, value in params.items() if name not in incidental}
    return {"method": message["method"], "params": params}


def new_ids(recorded: Request, request: Request) -> list[tuple[Any, Any]]:
    """Each call's recorded id and its id now, where they differ."""
    if b'"jsonrpc"' not in request.body:
        return []
    return [(old, new) for old, new in zip(_ids(recorded), _ids(request), strict=False) if old != new]


def _ids(request: Request) -> list[Any]:
    document = request.json()
    messages = document if isinstance(document, list) else [document]
    return [message.get("id") for message in messages if _is_call(message)]


def with_ids(response: Response, ids: list[tuple[Any, Any]]) -> Response:
    """A JSON or SSE answer, addressed to the new calls."""
    if "event-stream" not in response.header("content-type").lower():
        body = _readdressed(response.body, ids) or response.body
        return replace(response, body=body, chunks=_moved(response, [(0, len(body) - len(response.body))]))
    growth: list[tuple[int, int]] = []
    pieces, copied = [], 0
    for event in events_in(response.body):
        if data := _readdressed(event.data, ids):
            old, new = event.source, event.with_data(data)
            pieces += [response.body[copied : event.start], new]
            copied = event.start + len(old)
            growth.append((event.start, len(new) - len(old)))
    body = b"".join([*pieces, response.body[copied:]])
    return replace(response, body=body, chunks=_moved(response, growth))


def _readdressed(data: bytes, ids: list[tuple[Any, Any]]) -> bytes | None:
    """None if the data answers none of the calls."""
    document = parsed(data)
    changed = False
    for message in document if isinstance(document, list) else [document]:
        # A message with a method is the server's own call, with an id of its own.
        if isinstance(message, dict) and "id" in message and "method" not in message:
            for old, new in ids:
                if message["id"] == old:
                    message["id"], changed = new, True
                    break
    return msgspec.json.encode(document) if changed else None


def _moved(response: Response, growth: list[tuple[int, int]]) -> list[tuple[float, int]]:
    """The response's chunks, once its body has grown by so many bytes at each of these offsets."""
    pending = growth[::-1]
    chunks: list[tuple[float, int]] = []
    old_end = owed = 0
    for seconds, size in response.chunks:
        old_end += size
        owed += size
        while pending and pending[-1][0] < old_end:
            owed += pending.pop()[1]
        if owed > 0:
            chunks.append((seconds, owed))
            owed = 0
    while owed < 0:  # the last edit took away more than its own chunks held
        seconds, size = chunks.pop()
        owed += size
        if owed > 0:
            chunks.append((seconds, owed))
    return chunks
