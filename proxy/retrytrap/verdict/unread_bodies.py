"""Names the bodies that another tool's recording once had, and that we could not read."""

import re
from collections.abc import Iterator

from retrytrap.model.http import Unread
from retrytrap.model.recording import Exchange
from retrytrap.model.results import Check
from retrytrap.verdict.listing import listing

_MOST_NAMED = 10
_PAGE_PARTS = re.compile(r"^(?:image|audio|video)/|^text/(?:html|css)|font|(?:java|ecma)script|/wasm")


class UnreadBodies:
    def __init__(self, path: str) -> None:
        self._path = path
        self._named: list[Check] = []
        self._more: list[int] = []
        self._page_parts: list[int] = []

    def observe(self, exchange: Exchange) -> None:
        request, answer = exchange.request, exchange.outcome.answer or exchange.outcome.shown
        if request.unread:
            self._name(exchange, "request", request.unread)
        if answer and answer.unread:
            if request.method == "GET" and _PAGE_PARTS.search(answer.header("content-type").lower()):
                self._page_parts.append(exchange.seq)
            else:
                self._name(exchange, "answer", answer.unread)

    def checks(self) -> Iterator[Check]:
        yield from self._named
        if self._more:
            title = f"{self._path}: more bodies could not be read: {_listed(self._more)}"
            advice = "`retrytrap show` gives the cause for each."
            yield Check(level="inconclusive", code="unread-body", title=title, advice=advice)
        if self._page_parts:
            title = f"{self._path}: pages, scripts or media with no content: {_listed(self._page_parts)}"
            advice = "An audit does not need them, but they cannot be replayed."
            yield Check(level="note", code="unread-page", title=title, advice=advice)

    def _name(self, exchange: Exchange, part: str, why: Unread) -> None:
        request = exchange.request
        if len(self._named) < _MOST_NAMED:
            call = f"#{exchange.seq} {request.method} {request.authority}{request.path[:200]}"
            title = f"{self._path}: {call}: the {part}'s body {why.cause}"
            self._named.append(
                Check(level="inconclusive", code="unread-body", title=title, advice=why.advice)
            )
        else:
            self._more.append(exchange.seq)


def _listed(numbers: list[int]) -> str:
    return listing(list(dict.fromkeys(numbers)), "#{}".format, most=_MOST_NAMED)
