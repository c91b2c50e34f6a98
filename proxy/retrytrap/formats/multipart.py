"""multipart/form-data."""

import re

_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_PART_NAME = re.compile(rb'[;\s]name=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


def multipart_pairs(body: bytes, content_type: str) -> list[tuple[str, str | bytes]]:
    """The named parts of a multipart body. A file, or a part that is not UTF-8, stays bytes."""
    boundary = _BOUNDARY.search(content_type)
    if not boundary:
        return []
    pairs: list[tuple[str, str | bytes]] = []
    for part in (b"\r\n" + body).split(b"\r\n--" + (boundary[1] or boundary[2]).encode())[1:]:
        head, _, content = part.partition(b"\r\n\r\n")
        if name := _PART_NAME.search(head):
            try:
                value = content if b"filename" in head else content.decode()
            except UnicodeDecodeError:
                value = content
            pairs.append(((name[1] or name[2] or b"").decode(errors="replace"), value))
    return pairs
