"""Binary bodies: where a secret can stand in one, and a stand-in that keeps the lengths of its parts true."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from retrytrap.redact.edits import Edit, disjoint

_TEXT_TYPES = re.compile(r"^text/|json|xml|form|yaml|javascript", re.IGNORECASE)
_BINARY_TYPES = re.compile(r"proto|grpc|msgpack|cbor|thrift|avro|pdf", re.IGNORECASE)
# Control characters that no text has, and bytes that are not UTF-8.
_NOISE = "\x00-\x06\x0e-\x1a\x1c-\x1f\udc80-\udcff"
_NOT_TEXT = re.compile(f"[{_NOISE}]")
_RUN = re.compile(f"[^{_NOISE}]{{7,}}")  # as long as `cvc=123`
_SAMPLES = 1000


def is_binary(text: str, content_type: str = "") -> bool:
    if _TEXT_TYPES.search(content_type):
        return False
    return bool(_BINARY_TYPES.search(content_type) or _NOT_TEXT.search(text))


def edits_amid_noise(text: str, scan: Callable[[str], list[Edit]]) -> list[Edit]:
    """Of an image or an archive, only the runs of text are searched. The rest is slow, and full of false leads."""
    sample = text[:: len(text) // _SAMPLES + 1]
    if len(text) < _SAMPLES or len(_NOT_TEXT.findall(sample)) < len(sample) / 4:
        return scan(text)
    runs = list(_RUN.finditer(text))
    starts = [0, *accumulate(len(run[0]) + 1 for run in runs)]

    def place(position: int) -> int:
        index = min(bisect_right(starts, position), len(runs)) - 1
        return runs[index].start() + position - starts[index]

    return [
        Edit(place(start), place(end), new) for start, end, new in scan("\n".join(run[0] for run in runs))
    ]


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
