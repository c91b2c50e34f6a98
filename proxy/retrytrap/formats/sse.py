"""Server-sent events: lines of `field: value`, and a blank line after each event."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.model.http import Response

_DATA = b"data:"


class ServerEvent(NamedTuple):
    start: int  # the offset in the stream
    lines: list[bytes]  # each with its ending

    @property
    def name(self) -> bytes:
        return self._field(b"event:")

    @property
    def data(self) -> bytes:
        return self._field(_DATA)

    @property
    def source(self) -> bytes:
        return b"".join(self.lines)

    def with_data(self, data: bytes) -> bytes:
        """The event's bytes, with its `data:` lines replaced by one that holds this data."""
        *earlier, last = (index for index, line in enumerate(self.lines) if line.startswith(_DATA))
        lines = self.lines.copy()
        lines[last] = b"data: " + data + lines[last][len(lines[last].rstrip(b"\r\n")) :]
        for index in earlier:
            lines[index] = b""
        return b"".join(lines)

    def _field(self, label: bytes) -> bytes:
        values = (line[len(label) :] for line in self.lines if line.startswith(label))
        return b"\n".join(value.rstrip(b"\r\n").removeprefix(b" ") for value in values)


def events_in(stream: bytes) -> Iterator[ServerEvent]:
    """Yields the events of a stream, including a last one that is unfinished."""
    at = len(codecs.BOM_UTF8) if stream.startswith(codecs.BOM_UTF8) else 0
    event = ServerEvent(at, [])
    for line in stream[at:].splitlines(keepends=True):
        at += len(line)
        if line.rstrip(b"\r\n"):
            event.lines.append(line)
            continue
        if event.lines:
            yield event
        event = ServerEvent(at, [])
    if event.lines:
        yield event


def documents_of(response: Response) -> list[bytes]:
    """The data of each event of a stream, or else the one body."""
    return [event.data for event in events_in(response.body)] if _is_stream(response) else [response.body]


def with_documents(response: Response, documents: list[bytes | None]) -> Response:
    """The response with its documents replaced by these, where they are not None. Its chunks keep their times."""
    if not _is_stream(response):
        body = documents[0] or response.body
        return replace(response, body=body, chunks=_moved(response, [(0, len(body) - len(response.body))]))
    growth: list[tuple[int, int]] = []
    pieces, copied = [], 0
    for event, data in zip(events_in(response.body), documents, strict=True):
        if data:
            old, new = event.source, event.with_data(data)
            pieces += [response.body[copied : event.start], new]
            copied = event.start + len(old)
            growth.append((event.start, len(new) - len(old)))
    body = b"".join([*pieces, response.body[copied:]])
    return replace(response, body=body, chunks=_moved(response, growth))


def _is_stream(response: Response) -> bool:
    return "event-stream" in response.header("content-type").lower()


def _moved(response: Response, growth: list[tuple[int, int]]) -> list[tuple[float, int]]:
    """Resizes the response's chunks after edits. `growth` has each edit's offset and the bytes that it added."""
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
