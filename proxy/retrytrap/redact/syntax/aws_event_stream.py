"""AWS's event streams, as Bedrock sends them: binary frames, each with its lengths and two checksums."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from retrytrap.redact.edits import Edit, apply, apply_to_pieces, from_base64, to_base64
from retrytrap.redact.syntax.binary import is_binary, keeping_length
from retrytrap.redact.syntax.leaves import is_json

Scan = Callable[[str], list[Edit]]

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and the checksum of those two
_CHECKSUM = 4
# Where a frame carries the model's own event, in base64.
_WRAPPED = re.compile(r'("bytes"\s*+:\s*+")((?:[A-Za-z0-9+/=]|\\/)*+)"')


class _Frame(NamedTuple):
    start: int
    end: int
    headers: bytes
    payload: str


def is_event_stream(body: bytes) -> bool:
    return body.startswith(b"\0") and _prelude(body, 0) is not None  # a frame is under 16 MiB


def redacted(body: bytes, scan: Scan) -> tuple[bytes, list[Edit]]:
    """The stream with sound frames, and its edits, in which a character stands for a byte."""
    frames = list(_frames(body))
    edits = []
    for frame, payload in zip(frames, _payloads([frame.payload for frame in frames], scan), strict=True):
        headers = _redacted_in_place(frame.headers, scan)
        if (headers, payload) != (frame.headers, frame.payload):
            built = _built(headers, payload.encode(errors="surrogateescape"))
            edits.append(Edit(frame.start, frame.end, built.decode("latin-1")))
    end = frames[-1].end if frames else 0
    if (rest := _redacted_in_place(body[end:], scan)) != body[
        end:
    ]:  # the stream was cut short, or is damaged
        edits.append(Edit(end, len(body), rest.decode("latin-1")))
    return apply(body.decode("latin-1"), edits).encode("latin-1") if edits else body, edits


def _prelude(body: bytes, start: int) -> tuple[int, int] | None:
    if len(body) < start + _PRELUDE.size:
        return None
    length, headers, checksum = _PRELUDE.unpack_from(body, start)
    is_sound = (
        checksum == zlib.crc32(body[start : start + 8]) and length >= _PRELUDE.size + headers + _CHECKSUM
    )
    return (length, headers) if is_sound else None


def _frames(body: bytes) -> Iterator[_Frame]:
    start = 0
    while (lengths := _prelude(body, start)) and (end := start + lengths[0]) <= len(body):
        payload = start + _PRELUDE.size + lengths[1]
        text = body[payload : end - _CHECKSUM].decode(errors="surrogateescape")
        yield _Frame(start, end, body[start + _PRELUDE.size : payload], text)
        start = end


def _built(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM, len(headers))
    frame = lengths + zlib.crc32(lengths).to_bytes(_CHECKSUM) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(_CHECKSUM)


def _redacted_in_place(data: bytes, scan: Scan) -> bytes:
    text = data.decode(errors="surrogateescape")
    return apply(text, keeping_length(text, scan(text))).encode(errors="surrogateescape")


def _payloads(payloads: list[str], scan: Scan) -> list[str]:
    """Wrapped events are searched apart from their wrappers, as one stream."""
    events = {}
    for number, payload in enumerate(payloads):
        if (wrapped := _WRAPPED.search(payload)) and (event := from_base64(wrapped[2])):
            events[number] = event
    emptied = [_wrapping(payload, "") if n in events else payload for n, payload in enumerate(payloads)]
    clean = _scanned_together(emptied, scan)
    for number, event in zip(events, _scanned_together(list(events.values()), scan), strict=True):
        is_same = (event, clean[number]) == (events[number], emptied[number])
        clean[number] = payloads[number] if is_same else _wrapping(clean[number], event)
    return clean


def _wrapping(payload: str, event: str) -> str:
    return _WRAPPED.sub(lambda wrapped: f'{wrapped[1]}{to_base64(event)}"', payload, count=1)


def _scanned_together(pieces: list[str], scan: Scan) -> list[str]:
    """A secret may be split over several. Each JSON document gets a line, and other text runs on."""
    separated = []
    for piece in pieces:
        separated += ["\n", piece, "\n"] if is_json(piece) else ["", piece, ""]
    text = "".join(separated)
    edits = scan(text)
    return apply_to_pieces(separated, keeping_length(text, edits) if edits and is_binary(text) else edits)[
        1::3
    ]
