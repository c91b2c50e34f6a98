"""Binary formats hold the lengths of their parts, so in them a stand-in is as long as its secret."""

import re

from retrytrap.redact.edits import Edit, disjoint

_TEXT_TYPES = re.compile(r"^text/|json|xml|form|yaml|javascript", re.IGNORECASE)
_BINARY_TYPES = re.compile(r"proto|grpc|msgpack|cbor|thrift|avro|pdf", re.IGNORECASE)
# Control characters that no text has, and bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\udc80-\udcff]")


def is_binary(text: str, content_type: str = "") -> bool:
    if _TEXT_TYPES.search(content_type):
        return False
    return bool(_BINARY_TYPES.search(content_type) or _NOT_TEXT.search(text))


def fitted(text: str, edits: list[Edit]) -> list[Edit]:
    """A stand-in of another length gives way to a mask."""
    fits = []
    for start, end, stand_in in disjoint(edits):
        size = len(text[start:end].encode(errors="surrogateescape"))
        if not stand_in.isascii() or len(stand_in) != size:
            is_mask = stand_in.startswith("X") and stand_in.isascii() and len(stand_in) < size
            stand_in = (stand_in if is_mask else "").rjust(size, "X")
        fits.append(Edit(start, end, stand_in))
    return fits
