"""Plays each recorded write once, and imitates the API's idempotency keys.

A *call* is a recorded request together with its retries under the same key. When the agent uses a new key, that key
is paired with the next call of an equal request, and its retries get that call's attempts in turn. If the agent
retries more often than the recorded one did, it gets the answer stored under its key, as the API would give it. That
answer meets the fault, if any, that the next equal request in the recording met.
"""

from msgspec import Struct
from msgspec.structs import replace

from retrytrap.model.faults import behaviour_of
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.providers import Providers
from retrytrap.providers.idempotency import KeyRules, key_in_use, key_misused
from retrytrap.providers.interface import ApiRequest
from retrytrap.replay.index import END, Index
from retrytrap.replay.matching import Matcher
from retrytrap.replay.outcomes import finished, is_keyed_answer, is_stored


class _Key(Struct, gc=False):
    """What has been played under one of the agent's idempotency keys."""

    fingerprint: int  # of the latest request under this key
    attempt: int = END  # the position of the latest attempt that was played
    stood_for: int = END  # the position of the latest attempt whose fault was played
    stored: int = END  # the position of the attempt whose outcome is stored under this key
    stored_fingerprint: int = 0
    stored_exact: int = 0  # a fingerprint that includes volatile fields, which a strict API compares


class Writes:
    def __init__(self, index: Index, providers: Providers, exact: Matcher) -> None:
        self._index = index
        self._providers = providers
        self._exact = exact.fingerprint
        self._keys: dict[int, _Key] = {}
        self._renamed: dict[int, _Key] = {}  # maps each recorded key to the agent's key that took its place

    def play(self, request: Request, api_request: ApiRequest, fingerprint: int) -> Exchange | None:
        """The recorded exchange to act out, its outcome changed if the key dictates it. None is a miss."""
        key = _Key(fingerprint)
        if api_request.key:
            key = self._keys.setdefault(hash((request.host, api_request.account, api_request.key)), key)
        if key.fingerprint != fingerprint:
            key.fingerprint, key.attempt, key.stood_for = fingerprint, END, END
        exchange = self._next_attempt(key)
        if key.stored != END:
            stored = self._index.exchanges[key.stored]
            same = key.stored_fingerprint == fingerprint
            same = same and (not self._rules(request).strict or key.stored_exact == self._exact(request))
            if not (exchange and self._repeats(exchange.request, stored.request, same)):
                if not api_request.keys.honoured:
                    return None  # the API might well act again
                return self._from_key(key, stored, api_request.key, same)
        if exchange:
            self._take(key, exchange, request)
        return exchange

    def _rules(self, request: Request) -> KeyRules:
        return self._providers.at(request).keys

    def _next_attempt(self, key: _Key) -> Exchange | None:
        """The next attempt of the call that the key follows, or else the first of the next call."""
        index = self._index
        position = END if key.attempt == END else index.calls.next(key.attempt)
        while position != END:
            exchange = index.exchanges[position]
            if self._is_open_to(key, exchange):
                return exchange
            position = index.calls.next(position)
        while (position := index.cursor(key.fingerprint)) != END:
            if not index.used[position] and not index.is_retry[position]:
                exchange = index.exchanges[position]
                if self._is_open_to(key, exchange):
                    return exchange
            index.advance(key.fingerprint)
        return None

    def _is_open_to(self, key: _Key, exchange: Exchange) -> bool:
        """Whether this key may play the exchange.

        An answer stored under a recorded key goes only to its replacement.
        """
        if not is_keyed_answer(exchange.outcome, self._rules(exchange.request)):
            return True
        return self._renamed.get(hash(self._index.key_of(exchange.request)), key) is key

    def _repeats(self, recorded: Request, stored: Request, same: bool) -> bool:
        """Whether the recorded agent reused its key just as this one does: with the same request, or not."""
        key = self._index.key_of(recorded)
        if not key or key != self._index.key_of(stored):
            return False
        return not self._rules(recorded).strict or (self._exact(recorded) == self._exact(stored)) == same

    def _take(self, key: _Key, exchange: Exchange, request: Request) -> None:
        key.attempt = key.stood_for = exchange.seq - 1
        self._index.used[key.attempt] = True
        if recorded_key := self._index.key_of(exchange.request):
            self._renamed.setdefault(hash(recorded_key), key)
        outcome, rules = exchange.outcome, self._rules(request)
        if is_stored(outcome, rules) and (key.stored == END or not is_keyed_answer(outcome, rules)):
            key.stored, key.stored_fingerprint = key.attempt, key.fingerprint
            key.stored_exact = self._exact(request)

    def _from_key(self, key: _Key, stored: Exchange, name: str, same: bool) -> Exchange | None:
        rules = self._rules(stored.request)
        if not same:
            misuse = Outcome(answer=key_misused(name), delivered=True)
            return replace(stored, outcome=misuse) if rules.strict else None
        counterpart = self._next_equal(key)
        fault = stored.outcome.fault
        echo = fault and replace(fault, when="before-commit", echo=True)
        if behaviour_of(fault).stored:
            shown = stored.outcome.shown and rules.as_replayed(stored.outcome.shown)
            outcome = Outcome(sent=False, shown=shown, delivered=True, fault=echo)
        elif behaviour_of(fault).held and counterpart and counterpart.started < finished(stored):
            outcome = Outcome(sent=False, shown=key_in_use(name), delivered=True, fault=echo)
        else:
            answer = stored.outcome.answer and rules.as_replayed(stored.outcome.answer)
            return replace(stored, started=finished(stored), outcome=_under_fault(answer, counterpart))
        return replace(stored, outcome=outcome)

    def _next_equal(self, key: _Key) -> Exchange | None:
        """The recorded attempt that an unrecorded retry takes the place of. It lends its fault, and stays unused."""
        position = END if key.stood_for == END else self._index.groups.next(key.stood_for)
        if position == END or self._index.used[position]:
            return None
        key.stood_for = position
        return self._index.exchanges[position]


def _under_fault(answer: Response | None, counterpart: Exchange | None) -> Outcome:
    fault = counterpart.outcome.fault if counterpart else None
    if counterpart and fault and not fault.echo and not behaviour_of(fault).needs_execution:
        answer = answer if counterpart.outcome.sent else None
        return replace(counterpart.outcome, answer=answer, answered=None, ended=None, problem=None)
    return Outcome(answer=answer, delivered=True)
