"""multipart/form-data."""

import re
from collections.abc import Iterator
from typing import AnyStr, NamedTuple

_BOUNDARY = re.compile(r'boundary=\s*(?:"([^"]+)"|"?([^";\s]+))', re.IGNORECASE)
_PART_NAME = re.compile(r'[;\s]name=(?:"([^"\r\n]*)"|"?([^";\r\n]+))', re.IGNORECASE | re.ASCII)


class MultipartPart(NamedTuple):
    name: str | None
    head: slice
    content: slice
    is_preamble: bool  # it comes before the first boundary


def multipart_parts(body: AnyStr, content_type: str) -> Iterator[MultipartPart]:
    """Where each part lies. Together they cover all but the delimiters, however malformed the body is."""

    def like_body(text: str) -> AnyStr:
        return text.encode(errors="replace") if isinstance(body, bytes) else text

    opening = like_body(f"--{_boundary(content_type)}")
    delimiter, blank_line = like_body("\r\n") + opening, like_body("\r\n\r\n")
    start = len(opening) if body.startswith(opening) else 0
    while start <= len(body):
        end = found if (found := body.find(delimiter, start)) >= 0 else len(body)
        head_end = found if (found := body.find(blank_line, start, end)) >= 0 else end
        head, content = slice(start, head_end), slice(min(head_end + len(blank_line), end), end)
        yield MultipartPart(_name(body[head]), head, content, is_preamble=start == 0)
        start = end + len(delimiter)


def multipart_pairs(body: bytes, content_type: str) -> list[tuple[str, str | bytes]]:
    """The named parts of a multipart body. A file, or a part that is not UTF-8, stays bytes."""
    if not _boundary(content_type):
        return []
    pairs: list[tuple[str, str | bytes]] = []
    for part in multipart_parts(body, content_type):
        if part.name is not None and not part.is_preamble:
            content = body[part.content]
            try:
                value = content if b"filename" in body[part.head] else content.decode()
            except UnicodeDecodeError:
                value = content
            pairs.append((part.name, value))
    return pairs


def _boundary(content_type: str) -> str:
    found = _BOUNDARY.search(content_type)
    return (found[1] or found[2]).rstrip() if found else ""


def _name(head: str | bytes) -> str | None:
    found = _PART_NAME.search(head if isinstance(head, str) else head.decode(errors="replace"))
    if not found:
        return None
    return found[2].strip() if found[1] is None else found[1]
