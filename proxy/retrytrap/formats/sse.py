"""Server-sent events: lines of `field: value`, and a blank line after each event."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

_DATA = b"data:"


class Event(NamedTuple):
    start: int  # in the stream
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
        """The source, with one line of other data."""
        *earlier, last = (index for index, line in enumerate(self.lines) if line.startswith(_DATA))
        lines = self.lines.copy()
        lines[last] = b"data: " + data + lines[last][len(lines[last].rstrip(b"\r\n")) :]
        for index in earlier:
            lines[index] = b""
        return b"".join(lines)

    def _field(self, label: bytes) -> bytes:
        values = (line[len(label) :] for line in self.lines if line.startswith(label))
        return b"\n".join(value.rstrip(b"\r\n").removeprefix(b" ") for value in values)


def events_in(stream: bytes) -> Iterator[Event]:
    """The last may be unfinished."""
    at = len(codecs.BOM_UTF8) if stream.startswith(codecs.BOM_UTF8) else 0
    event = Event(at, [])
    for line in stream[at:].splitlines(keepends=True):
        at += len(line)
        if line.rstrip(b"\r\n"):
            event.lines.append(line)
            continue
        if event.lines:
            yield event
        event = Event(at, [])
    if event.lines:
        yield event
