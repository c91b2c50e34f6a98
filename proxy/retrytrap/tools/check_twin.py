"""Tells whether a stand-in keeps Stripe's rules, and how far it agrees with recordings of Stripe."""

import os
import time
from collections.abc import Sequence

from retrytrap.judge.verdict import worst
from retrytrap.model.errors import InputError, Unsupported
from retrytrap.model.http import Request, Response, json_response
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check, Coverage, Report
from retrytrap.net.forwarder import Forwarder
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.run.upstream_client import Fetch, UpstreamClient, stripe_key
from retrytrap.tools.twin_agreement import Comparison, compare_exchanges
from retrytrap.tools.twin_conformance import check_rules
from retrytrap.twin import Twin

_MOST_PARTIAL = 20


async def check_twin(options: Options, recordings: Sequence[Recording], unread: list[Check]) -> Report:
    if options.upstream == "live":
        raise InputError("check-twin is for stand-ins. Give a URL, or `twin`.")
    key = stripe_key(os.environ, options.upstream, "check-twin", test_only=True)
    sent = 0
    async with Forwarder(routes_of(options, set())) as forwarder:

        def new_client() -> UpstreamClient:
            """Our own twin starts empty for each recording, as a test's account would."""
            fetch = _twin() if options.upstream == "twin" else forwarder.fetch

            async def counted(request: Request) -> Response:
                nonlocal sent
                sent += 1
                return await fetch(request)

            return UpstreamClient(counted, key)

        checks = await check_rules(new_client())
        comparisons = [
            (recording.path, found)
            for recording in recordings
            async for found in compare_exchanges(recording, new_client().send)
        ]
    gaps = sum(check.level == "fail" for check in checks)
    headline = (
        f"does not conform: {gaps} of {len(checks)} rules are broken"
        if gaps
        else f"conforms: all {len(checks)} rules are kept"
    )
    differing = [(path, found) for path, found in comparisons if found.difference]
    for path, found in differing:
        checks.append(Check(level="warning", code="disagrees", title=_title(path, found, found.difference)))
    partial = [(path, found) for path, found in comparisons if found.lacking]
    for path, found in partial[:_MOST_PARTIAL]:
        title = _title(path, found, f"lacks {', '.join((found.lacking or [])[:5])}")
        checks.append(Check(level="note", code="disagrees", title=title))
    if recordings:
        agreed = len(comparisons) - len(differing)
        share = agreed / max(len(comparisons), 1)
        headline += f"; {agreed:,} of {len(comparisons):,} recorded exchanges agree ({share:.1%})"
        answers = sum(found.lacking is not None for _, found in comparisons)
        whole = answers - len(partial)
        headline += f"; {whole:,} of {answers:,} successful answers are whole ({whole / max(answers, 1):.1%})"
    checks, coverage = [*unread, *checks], Coverage(exchanges=sent)
    result = worst(check.level for check in checks)
    return Report(result=result, exchanges=sent, checks=checks, coverage=coverage, headline=headline)


def _title(path: str, found: Comparison, what: str) -> str:
    request = found.exchange.request
    return f"{path}: #{found.exchange.seq} {request.method} {request.path}: {what}"


def _twin() -> Fetch:
    twin = Twin(clock=time.time)

    async def fetch(request: Request) -> Response:
        try:
            return twin.handle(request)
        except Unsupported as gap:
            return json_response(501, {"error": {"message": str(gap)}})

    return fetch
