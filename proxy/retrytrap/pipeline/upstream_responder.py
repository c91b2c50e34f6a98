"""Answers from an upstream, with faults around it.

The upstream never sees an injected answer, so it always stores the real one under the key. Even
Stripe's own failures are staged here, in front of it, and so work the same on any upstream.
"""

import asyncio

from msgspec.structs import replace

from retrytrap.faults import answers
from retrytrap.faults.plan import FaultPlan
from retrytrap.faults.rules import TWIN_ONLY, Rule
from retrytrap.model.faults import Fault
from retrytrap.model.http import Response
from retrytrap.model.recording import Problem
from retrytrap.pipeline.interfaces import OpenExchange, refusal
from retrytrap.pipeline.safety import Safety
from retrytrap.pipeline.streams import gather_body
from retrytrap.pipeline.upstreams import Upstreams
from retrytrap.providers.stripe.hosts import is_stripe
from retrytrap.twin import Twin

_HELD = ("late-commit", "in-flight")
_STILL_FORWARDED = ("delay", *TWIN_ONLY)
_UNANSWERED = ("close", "reset", "hang", "crash", "in-flight")
# Seconds by which a key has expired.
_V1_EXPIRY, _V2_EXPIRY = 25 * 3600, 31 * 24 * 3600

_KeyScope = tuple[str, str, str]


class UpstreamResponder:
    def __init__(self, upstreams: Upstreams, plan: FaultPlan, safety: Safety) -> None:
        self._upstreams = upstreams
        self._recorder = upstreams.recorder
        self._plan = plan
        self._safety = safety
        self._held: dict[OpenExchange, asyncio.Task[None]] = {}
        self._due: set[OpenExchange] = set()
        self._echoes: dict[_KeyScope, tuple[Fault, Response]] = {}  # what a key gets until further notice
        self._before_last_write: Twin | None = None

    async def answer(self, attempt: OpenExchange) -> None:
        request, outcome = attempt.raw, attempt.outcome
        twin = self._upstreams.twin_for(request)
        if not twin and (problem := self._safety.objection(request, attempt.call, attempt.stored_call)):
            return _refuse(attempt, problem)
        if self._echoes and attempt.call.write and (echo := self._echoes.get(_scope(attempt))):
            outcome.fault, outcome.shown = echo
            return
        overtaken = [held for held in self._held if _overtakes(attempt, held)]
        if rule := self._plan.pick(request, attempt.call):
            await self._answer_with_fault(attempt, rule, twin)
        else:
            await self._ask(attempt, twin)
        if overtaken:
            await self._land(overtaken)

    async def settle(self) -> None:
        await self._land(list(self._held))

    async def _ask(self, attempt: OpenExchange, twin: Twin | None) -> None:
        may_go_stale = attempt.call.write and any(rule.kind == "stale-read" for rule in self._plan.rules)
        before = twin.fork() if twin and may_go_stale else None
        await self._upstreams.ask(attempt, twin)
        answer = attempt.outcome.answer
        if attempt.call.write and answer and answer.status < 300 and not answer.header("idempotent-replayed"):
            self._before_last_write = before or self._before_last_write
            self._plan.committed(attempt.raw, attempt.call, on_twin=twin is not None)

    async def _answer_with_fault(self, attempt: OpenExchange, rule: Rule, twin: Twin | None) -> None:
        outcome = attempt.outcome
        fault = rule.fault(attempt.raw.path)
        if fault.kind in TWIN_ONLY and not twin:
            return _refuse(attempt, Problem("unsupported", f"only the twin can stage a {fault.kind} fault."))
        outcome.fault = fault
        if fault.kind == "stale-read":
            twin = self._before_last_write
        elif fault.kind == "expired-key" and twin:
            twin.advance(_V2_EXPIRY if attempt.raw.path.startswith("/v2") else _V1_EXPIRY)
        elif fault.kind == "delay" and fault.when == "before-commit":
            await self._recorder.clock.wait(fault.seconds or 0)

        if fault.kind in _HELD:
            self._hold(attempt, fault, twin)
        elif fault.when == "after-commit" or (fault.kind in _STILL_FORWARDED and not fault.status):
            await self._ask(attempt, twin)
            if outcome.problem:
                outcome.fault = None
                return
            await gather_body(attempt, self._recorder.clock)

        attempt.lost = fault.kind in _UNANSWERED
        outcome.shown = None if attempt.lost else await _shown(attempt, rule, fault)
        if fault.kind == "stored-500" and attempt.call.key and outcome.shown:
            again = replace(outcome.shown, headers=[*outcome.shown.headers, ("Idempotent-Replayed", "true")])
            self._echoes[_scope(attempt)] = replace(fault, echo=True), again

    def _hold(self, attempt: OpenExchange, fault: Fault, twin: Twin | None) -> None:
        if attempt.call.key:
            self._echoes[_scope(attempt)] = replace(fault, echo=True, status=409), answers.envelope(409)
        # If we die now, nobody can tell whether it landed.
        attempt.outcome.sent = True
        attempt.holds += 1
        self._held[attempt] = asyncio.create_task(self._land_when_due(attempt, fault.seconds or 0, twin))

    async def _land_when_due(self, attempt: OpenExchange, seconds: float, twin: Twin | None) -> None:
        try:
            await self._recorder.clock.wait(seconds, lambda: attempt not in self._due)
            attempt.outcome.sent = False
            await self._ask(attempt, twin)
            await gather_body(attempt, self._recorder.clock)
        except Exception as error:
            attempt.outcome.problem = Problem("error", f"a held write failed: {error!r}")
        finally:
            del self._held[attempt]
            self._due.discard(attempt)
            self._echoes.pop(_scope(attempt), None)
            self._recorder.save(attempt)
            self._recorder.release(attempt)

    async def _land(self, attempts: list[OpenExchange]) -> None:
        for attempt in attempts:
            if landing := self._held.get(attempt):
                self._due.add(attempt)
                await asyncio.wait([landing])


def _refuse(attempt: OpenExchange, problem: Problem) -> None:
    attempt.outcome.problem, attempt.outcome.shown = problem, refusal(problem)


def _scope(attempt: OpenExchange) -> _KeyScope:
    return attempt.raw.host, attempt.call.account, attempt.call.key


def _overtakes(attempt: OpenExchange, held: OpenExchange) -> bool:
    """Whether this is a read or another write of the held write's API, which that write lands after."""
    one, other = attempt.raw.host, held.raw.host
    same_api = one == other or (is_stripe(one) and is_stripe(other))
    return same_api and not attempt.call.is_handshake


async def _shown(attempt: OpenExchange, rule: Rule, fault: Fault) -> Response | None:
    truth = attempt.outcome.answer
    # A body fault before commit has no true answer to work on, so a gateway's stands in.
    status = fault.status or (None if truth else 502)
    shown = answers.injected(rule, status, attempt.raw, attempt.call) if status else None
    if (base := shown or truth) and fault.kind in ("truncate", "garble"):
        # On a thread, since the body may be long and compressed.
        return await asyncio.to_thread(
            answers.truncated if fault.kind == "truncate" else answers.garbled, base
        )
    return shown
