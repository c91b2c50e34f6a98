"""Asks the twin or the outside, exactly once, and writes the upstream's story."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec.structs import replace

from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Message, Request
from retrytrap.model.recording import Problem
from retrytrap.pipeline.interfaces import Forward, OpenExchange, Unreachable, refusal
from retrytrap.pipeline.recorder import Recorder
from retrytrap.pipeline.safety import names
from retrytrap.providers.stripe.hosts import STRIPE_MCP_HOST, is_stripe
from retrytrap.redact import credential_of, stripe_mode
from retrytrap.twin import Twin

_LONGEST_KEY = 255
# These are meant to reach the upstream late, even after the agent has left.
_STAGED_WAITS = ("delay", "late-commit", "in-flight")
_TIMED_OUT = Problem(
    "refused",
    "this write was not sent, because the agent hung up while retrytrap was holding it."
    " Sent late, it could have duplicated the agent's retry.",
)


@dataclass
class Upstreams:
    recorder: Recorder
    forward: Forward
    twin: Twin | None = None
    routed: Collection[str] = ()  # hosts that go outside even if the twin could answer
    key_prefix: str = ""  # makes a stable key new in a world that was seeded for this run
    after_twin: Callable[[], None] = lambda: None

    def twin_for(self, request: Request) -> Twin | None:
        on_twin = is_stripe(request.host) and not (self.routed and names(self.routed, request))
        return self.twin if on_twin else None

    async def ask(self, attempt: OpenExchange, twin: Twin | None) -> None:
        outcome = attempt.outcome
        try:
            if twin:
                outcome.answer, outcome.sent = twin.handle(attempt.raw), True
                self.after_twin()
            else:
                await self._ask_outside(attempt)
        except Unsupported as error:
            outcome.problem = Problem("unsupported", self.recorder.redactor.text(str(error)))
            outcome.shown = refusal(outcome.problem)
        except Unreachable as error:
            outcome.sent, outcome.problem = error.sent, Problem("network", str(error))
        outcome.answered = self.recorder.clock.now()

    async def _ask_outside(self, attempt: OpenExchange) -> None:
        request = attempt.raw
        if attempt.call.write:
            await self.recorder.synced(attempt.cassette)
            fault = attempt.outcome.fault
            if attempt.wait.timed_out() and not (fault and fault.kind in _STAGED_WAITS):
                attempt.outcome.problem = _TIMED_OUT
                return
        else:
            await self.recorder.written()
        key = request.header("idempotency-key") if self._prefixes(request) else ""
        if key:
            request = replace(request, headers=_with_key(request, self._prefixed(key)))
        attempt.outcome.sent = True
        answer = await self.forward(request)
        if key:
            answer.response.headers = _with_key(answer.response, key)
        attempt.outcome.answer, attempt.pieces = answer.response, answer.pieces

    def _prefixes(self, request: Request) -> bool:
        if not self.key_prefix or not is_stripe(request.host) or request.host == STRIPE_MCP_HOST:
            return False
        # On a live account, a changed key would turn a protected repeat into a real duplicate.
        return stripe_mode(credential_of(request)) == "test"

    def _prefixed(self, key: str) -> str:
        if len(key) <= _LONGEST_KEY < len(self.key_prefix + key):
            key = hashlib.sha256(key.encode()).hexdigest()
        return self.key_prefix + key


def _with_key(message: Message, key: str) -> list[tuple[str, str]]:
    return [(name, key if name.lower() == "idempotency-key" else value) for name, value in message.headers]
