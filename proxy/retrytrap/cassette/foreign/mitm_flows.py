"""mitmproxy's flow files: one tnetstring (`LENGTH:DATA` and a type character) for each flow.

They are read here because mitmproxy is slow to import, and refuses files newer than itself.
"""

import re
from collections.abc import Callable
from typing import Any

from retrytrap.cassette.foreign.entries import (
    ForeignFile,
    MalformedRecording,
    body_of,
    exchange_of,
    fields,
    headers_of,
    number_of,
    numbered,
    request_of,
    stated_length,
    status_of,
    text,
)
from retrytrap.model.http import MAX_DEPTH, Message, Request, Response, Unread
from retrytrap.model.recording import Exchange

_STREAMED = Unread(
    "was streamed, and so was not saved", "Record it again, with mitmproxy's store_streamed_bodies."
)
_LENGTH = re.compile(rb"(\d{1,12}):")
_SCALARS: dict[bytes, Callable[[bytes], Any]] = {
    b",": bytes,
    b";": lambda data: data.decode(errors="replace"),
    b"#": int,
    b"^": float,
    b"!": lambda data: data == b"true",
    b"~": lambda data: None,
}


def is_flows(data: bytes) -> bool:
    return re.match(rb"\d{1,12}:\d{1,3}:[a-z_]+[;,]", data) is not None


def recognise(data: bytes) -> ForeignFile:
    flows, offset = [], 0
    while (length := _LENGTH.match(data, offset)) and length.end() + int(length[1]) < len(data):
        flow, offset = _value(data, offset, len(data), depth=0)
        flows.append(flow)
    rest = data[offset : offset + 20].strip()
    if rest and not length and not rest.isdigit():
        raise MalformedRecording(f"the flows are damaged at byte {offset}")
    return ForeignFile("mitmproxy", numbered(flows, "the file"), _read, whole=not rest)


def _value(data: bytes, offset: int, limit: int, depth: int) -> tuple[Any, int]:
    """The value that begins at `offset`, and where the next one begins."""
    try:
        length = _LENGTH.match(data, offset, limit)
        if not length or depth > MAX_DEPTH or (end := length.end() + int(length[1])) >= limit:
            raise ValueError
        start, kind = length.end(), data[end : end + 1]
        if kind not in b"]}":
            return _SCALARS[kind](data[start:end]), end + 1
        items = []
        while start < end:
            item, start = _value(data, start, end, depth + 1)
            items.append(item)
        return items if kind == b"]" else dict(zip(map(text, items[::2]), items[1::2], strict=True)), end + 1
    except (ValueError, KeyError):
        raise MalformedRecording(f"the flows are damaged at byte {offset}") from None


def _read(entry: Any) -> Exchange | None:
    flow = fields(entry, "it")
    if text(flow.get("type", "http")) != "http":
        return None
    asked, answered = fields(flow.get("request"), "its request"), fields(flow.get("response"), "its response")
    error = fields(flow.get("error"), "its error")
    response = None
    if status := status_of(answered.get("status_code", answered.get("code"))):
        response = Response(status=status, headers=headers_of(answered.get("headers")))
        _fill(response, answered)
        response.cut = bool(error) and _content(answered) is None
    started = number_of(asked.get("timestamp_start"))
    ended = number_of(error.get("timestamp") or answered.get("timestamp_end"))
    exchange = exchange_of(_request(asked), response, started, max(0.0, ended - started) if started else 0.0)
    if error:  # the client had gone or the flow was killed, even if the response is whole
        exchange.outcome.delivered = False
    return exchange


def _request(recorded: dict[str, Any]) -> Request:
    headers = headers_of(recorded.get("headers"))
    scheme, host, path = (text(recorded.get(key)) for key in ("scheme", "host", "path"))
    authority = f"[{host}]" if ":" in host else host
    # A transparent proxy knows only an address, and then the client's own name for the host is better.
    if re.fullmatch(r"[\d.]+|.*:.*", host):
        names = [
            text(recorded.get("authority")),
            *(value for name, value in headers if name.lower() == "host"),
        ]
        authority = re.sub(r":\d+$", "", next(filter(None, names), authority))
    url = f"{scheme or 'https'}://{authority}:{text(recorded.get('port'))}{path if path[:1] == '/' else ''}"
    request = request_of(recorded.get("method"), url, headers)
    _fill(request, recorded)
    return request


def _content(recorded: dict[str, Any]) -> Any:
    return recorded.get("content", recorded.get("body"))


def _fill(message: Message, recorded: dict[str, Any]) -> None:
    message.body = body_of(_content(recorded))
    if _content(recorded) is None and stated_length(message) != 0:
        message.unread = _STREAMED
