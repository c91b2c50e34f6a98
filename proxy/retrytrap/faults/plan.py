"""Decides which request gets which fault. Nothing here awaits, so counts are exact under concurrency."""

import random
from collections.abc import Iterable

from retrytrap.faults.rules import Rule, parse_selector
from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.http import Request
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.model_apis import is_numbered_retry

# An agent that retries under one key until it succeeds must get there in the end.
MOST_ATTEMPTS_OF_A_CALL = 10


class _ArmedRule:
    """One rule, and its counters."""

    def __init__(self, rule: Rule, seed: str) -> None:
        self.rule = rule
        self.fired = 0
        self.dormant = bool(rule.after) or rule.behaviour.stale
        self._selector = parse_selector(rule.match)
        self._params = {name: form_text(value) for name, value in flatten(rule.params)}
        self._first, self._last = rule.attempts()
        self._random = random.Random(seed)
        self._attempts = 0
        self._calls: list[str] = []  # the keys of the calls so far, up to the one that the rule picks

    def selects(self, request: Request, api_request: ApiRequest) -> bool:
        if self.dormant or not self._selector.selects(request, api_request):
            return False
        if self.rule.target not in (None, api_request.target) or (
            self.rule.behaviour.stale and api_request.write
        ):
            return False
        if not self._params:
            return True
        sent = {name: form_text(value) for name, value in flatten(api_request.params)}
        return self._params.items() <= sent.items()

    def count_and_check_due(self, request: Request, api_request: ApiRequest) -> bool:
        self._attempts += 1
        if self.rule.call:
            due = (
                self._call_number(request, api_request) == self.rule.call
                and self.fired < MOST_ATTEMPTS_OF_A_CALL
            )
        else:
            due = self._first <= self._attempts <= self._last
        return due and (self.rule.probability is None or self._random.random() < self.rule.probability)

    def _call_number(self, request: Request, api_request: ApiRequest) -> int:
        """Attempts belong to one call if they share a key, or if the SDK marks them as retries."""
        if api_request.key and api_request.key in self._calls:
            return self._calls.index(api_request.key) + 1
        retried = not api_request.key and is_numbered_retry(request)
        if not retried and len(self._calls) <= (self.rule.call or 0):
            self._calls.append(api_request.key)
        return len(self._calls)


class FaultPlan:
    def __init__(self, rules: Iterable[Rule] = (), seed: int = 0) -> None:
        self.round = 1
        self._seed = seed
        self._armed: list[_ArmedRule] = []
        for rule in rules:
            self.arm(rule)

    @property
    def rules(self) -> list[Rule]:
        return [armed.rule for armed in self._armed]

    @property
    def has_fired(self) -> bool:
        return any(armed.fired for armed in self._armed)

    def arm(self, rule: Rule) -> None:
        """Adds a rule, which counts attempts from now."""
        self._armed.append(_ArmedRule(rule, f"{self._seed}:{len(self._armed)}"))

    def pick(self, request: Request, api_request: ApiRequest) -> Rule | None:
        """Counts the request against every rule that selects it. The first that is due fires."""
        selecting = [
            armed
            for armed in self._armed
            if armed.rule.round in (None, self.round) and armed.selects(request, api_request)
        ]
        due = [armed for armed in selecting if armed.count_and_check_due(request, api_request)]
        if not due:
            return None
        due[0].fired += 1
        return due[0].rule

    def committed(self, request: Request, api_request: ApiRequest, *, on_twin: bool) -> None:
        """Wakes the rules that were waiting for this write. A stale read can be staged only on the twin."""
        for armed in self._armed:
            if armed.dormant and (on_twin or not armed.rule.behaviour.stale):
                after = armed.rule.after
                armed.dormant = after is not None and not parse_selector(after).selects(request, api_request)

    def unfired(self) -> list[Rule]:
        return [armed.rule for armed in self._armed if not armed.fired and not armed.rule.optional]
