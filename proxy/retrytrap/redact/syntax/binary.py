"""Binary bodies. A placeholder in one must be as long as the secret, since the format may store lengths."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from retrytrap.redact.edits import Edit, disjoint
from retrytrap.redact.placeholders import untagged

_TEXT_TYPES = re.compile(r"^text/|json|xml|form|yaml|javascript", re.IGNORECASE)
_BINARY_TYPES = re.compile(r"proto|grpc|msgpack|cbor|thrift|avro|pdf", re.IGNORECASE)
# Control characters that no text has, and bytes that are not UTF-8.
_NOISE = "\x00-\x06\x0e-\x1a\x1c-\x1f\udc80-\udcff"
_NOT_TEXT = re.compile(f"[{_NOISE}]")
_RUN = re.compile(f"[^{_NOISE}]{{7,}}")  # as long as `cvc=123`
_CLEAN_VALUE, _LONG_VALUE = re.compile(r"[0-9]{3}|[ -~]{4,}"), 16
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

    def original(position: int) -> int:
        index = min(bisect_right(starts, position), len(runs)) - 1
        return runs[index].start() + position - starts[index]

    # Noise spells a short name now and then, but seldom a clean value after it.
    joined = "\n".join(run[0] for run in runs)
    return [
        Edit(original(start), original(end), new)
        for start, end, new in scan(joined)
        if end - start >= _LONG_VALUE or _CLEAN_VALUE.fullmatch(joined, start, end)
    ]


def keeping_length(text: str, edits: list[Edit]) -> list[Edit]:
    """Each placeholder of another length than its secret becomes a mask of that length."""
    fits = []
    for start, end, placeholder in disjoint(edits):
        size = len(text[start:end].encode(errors="surrogateescape"))
        placeholder = untagged(placeholder)
        if not placeholder.isascii() or len(placeholder) != size:
            is_mask = placeholder.startswith("X") and placeholder.isascii() and len(placeholder) < size
            placeholder = (placeholder if is_mask else "").rjust(size, "X")
        fits.append(Edit(start, end, placeholder))
    return fits
