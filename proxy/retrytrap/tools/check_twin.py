"""Tells whether a stand-in keeps Stripe's rules, and how far it agrees with recordings of Stripe."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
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


_AT_ONCE = 6


@dataclass
class _Charge:
    """A fresh charge of 20000, to try one rule on."""

    client: UpstreamClient
    id: str
    key: str

    async def refund(self, amount: int, *, keyed: bool = True, **more: str) -> Response:
        params: Params = {"charge": self.id, "amount": amount, **more}
        return await self.client.post("/v1/refunds", params, self.key * keyed)

    async def refunded(self) -> object:
        return dig((await self.client.get(f"/v1/charges/{self.id}")).json(), "amount_refunded")


def _summary(answer: Response) -> str:
    error = dig(answer.json(), "error.code") or dig(answer.json(), "error.type")
    return f"{answer.status} {error}" if error else str(answer.status)


async def _replays(charge: _Charge) -> str:
    first, second = await charge.refund(7500), await charge.refund(7500)
    same = dig(first.json(), "id") == dig(second.json(), "id")
    return (
        f"{_summary(second)}, {'the same' if same else 'another'} refund, {await charge.refunded()} refunded"
    )


async def _marks_replays(charge: _Charge) -> str:
    await charge.refund(7500)
    return f"Idempotent-Replayed: {(await charge.refund(7500)).header('idempotent-replayed').lower() or 'absent'}"


async def _refuses_other_parameters(charge: _Charge) -> str:
    await charge.refund(7500)
    return _summary(await charge.refund(3000))


async def _forgets_invalid_requests(charge: _Charge) -> str:
    return f"{(await charge.refund(7500, no_such_parameter='1')).status}, then {(await charge.refund(7500)).status}"


async def _stores_failures(charge: _Charge) -> str:
    first, second = await charge.refund(30000), await charge.refund(7500)
    return f"{first.status}, then {_summary(second)}"


async def _locks(charge: _Charge) -> str:
    await asyncio.gather(*(charge.refund(1000) for _ in range(_AT_ONCE)))
    return f"{await charge.refunded()} refunded"


async def _repeats_without_a_key(charge: _Charge) -> str:
    for _ in range(2):
        await charge.refund(7500, keyed=False)
    return f"{await charge.refunded()} refunded"


async def _caps(charge: _Charge) -> str:
    answers = [await charge.refund(amount, keyed=False) for amount in (15000, 7500, 5000, 1)]
    return f"{', '.join(str(answer.status) for answer in answers)}; {await charge.refunded()} refunded"


async def _lists(charge: _Charge) -> str:
    made = dig((await charge.refund(7500)).json(), "id")
    rows = dig((await charge.client.get("/v1/refunds", f"charge={charge.id}")).json(), "data")
    return (
        "just that refund"
        if isinstance(rows, list) and [dig(row, "id") for row in rows] == [made]
        else "another list"
    )


@dataclass(frozen=True)
class _ConformanceRule:
    title: str
    run: Callable[[_Charge], Awaitable[str]]
    expected: str
    harm: str  # which agents are misjudged if the rule is broken


_RULES = (
    _ConformanceRule(
        "the same idempotency key gets the same answer",
        _replays,
        "200, the same refund, 7500 refunded",
        "It would fail every correct agent that retries under one key, as Stripe's SDKs do by themselves.",
    ),
    _ConformanceRule(
        "a replayed answer says so",
        _marks_replays,
        "Idempotent-Replayed: true",
        "It would mislead a correct agent that reads the header to tell its own refund from an earlier one.",
    ),
    _ConformanceRule(
        "an idempotency key with other parameters is refused",
        _refuses_other_parameters,
        "400 idempotency_error",
        "It would fail a correct agent that relies on its key when a model rewords the retry.",
    ),
    _ConformanceRule(
        "an invalid request does not use up its idempotency key",
        _forgets_invalid_requests,
        "400, then 200",
        "It would fail a correct agent that corrects its request and keeps its key.",
    ),
    _ConformanceRule(
        "a request that ran and failed keeps its idempotency key",
        _stores_failures,
        "400, then 400 idempotency_error",
        "It would pass an agent that sends another amount under a used key, which Stripe refuses.",
    ),
    _ConformanceRule(
        "one idempotency key sent many times at once has one effect",
        _locks,
        "1000 refunded",
        "It would fail correct agents that race under one key.",
    ),
    _ConformanceRule(
        "equal refunds without a key both happen",
        _repeats_without_a_key,
        "15000 refunded",
        "It would pass a blind retry, and fail a correct agent that means two equal refunds.",
    ),
    _ConformanceRule(
        "the refund cap: refunds never exceed the charge",
        _caps,
        "200, 400, 200, 400; 20000 refunded",
        "It would fail a correct agent that refunds in full and counts on a repeat being refused.",
    ),
    _ConformanceRule(
        "a charge's list of refunds is up to date",
        _lists,
        "just that refund",
        "It would fail every correct agent that looks before it retries.",
    ),
)


async def check_rules(client: UpstreamClient) -> list[Check]:
    """One check for each rule: a note if the upstream keeps it."""
    checks = []
    for rule in _RULES:
        ids = await client.seed({"charges": [{"id": "ch_probe", "amount": 20000}]})
        observed = await rule.run(_Charge(client, ids.get("ch_probe", ""), uuid.uuid4().hex))
        if observed == rule.expected:
            checks.append(Check(level="note", code="kept", title=rule.title))
        else:
            title = f"rule broken: {rule.title}"
            checks.append(
                Check(
                    level="fail",
                    code="gap",
                    title=title,
                    expected=rule.expected,
                    observed=observed,
                    advice=rule.harm,
                )
            )
    return checks
