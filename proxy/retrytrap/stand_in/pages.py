"""Cuts a list into the page that a request asks for."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Request
from retrytrap.providers.described.description import Match
from retrytrap.providers.described.places import values_in
from retrytrap.providers.described.spec import ReadSpec, as_list


def page_of(items: list[Params], read: ReadSpec, match: Match, request: Request) -> Params:
    """The variables from which a description makes its answer. `items` is the whole list, in its order."""

    def cursor(item: Params) -> str | None:
        return values_in(item).text(read.item.id)

    def position(id: str) -> int:
        if id not in (ids := list(map(cursor, items))):
            raise Unsupported(f"the cursor {id} names nothing in this list")
        return ids.index(id)

    def address(changes: Mapping[str, Any]) -> str:
        query = [pair for pair in parse_qsl(request.query) if pair[0] not in changes]
        query += [(name, value) for name, value in changes.items() if value is not None]
        return f"{request.path}?{urlencode(query)}"

    size = match.page_size(read) or len(items) or 1
    if before := match.values.text(read.before):
        end = position(before)
        start = max(end - size, 0)
    else:
        after = match.values.text(read.after)
        start = position(after) + 1 if after else match.skipped(read)
        end = start + size
    shown, number, last = items[start:end], start // size + 1, max(-(-len(items) // size), 1)
    others = {"prev": number - 1, "first": 1} if number > 1 else {}
    others |= {"next": number + 1, "last": last} if number < last else {}
    links = (
        f'<https://{request.authority}{address({name: other})}>; rel="{relation}"'
        for name in as_list(read.page)[:1]
        for relation, other in others.items()
    )
    return {
        "objects": shown,
        "total": len(items),
        "more": start > 0 if before else end < len(items),
        "page": {
            "number": number,
            "size": size,
            "before": cursor(shown[0]) if shown else None,
            "after": cursor(shown[-1]) if shown else None,
            "links": ", ".join(links),
        },
        "address": address,
    }
