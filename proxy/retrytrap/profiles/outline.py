"""As much of an answer as tells what it is. Parsed whole, long JSON takes ten times its size in memory."""

from typing import Any

import msgspec

from retrytrap.model import Response

LONGEST_PARSED = 2**22
_LEVELS = 2  # the answer, and an envelope such as {"data": {"id": 7}}


def outline_of(answer: Response | None) -> Any:
    """Its JSON, with None in place of any very long list or text. None if it is not JSON."""
    return _outline(answer.body, _LEVELS) if answer else None


def _outline(data: bytes | msgspec.Raw, levels: int) -> Any:
    try:
        if len(data) <= LONGEST_PARSED:
            return msgspec.json.decode(data)
        members = msgspec.json.decode(data, type=dict[str, msgspec.Raw]) if levels else {}
    except (ValueError, RecursionError):
        return None
    return {name: _outline(member, levels - 1) for name, member in members.items()} or None
