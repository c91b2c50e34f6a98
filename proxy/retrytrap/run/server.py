"""The state of `retrytrap serve`: one session after another, behind the same listeners."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from retrytrap.faults.rules import Rule
from retrytrap.judge.anomalies import Anomaly
from retrytrap.judge.verdict import Verdict
from retrytrap.model.errors import InputError
from retrytrap.pipeline.cassettes import Rotation, numbered
from retrytrap.run.listeners import Listeners
from retrytrap.run.session import Session
from retrytrap.scenario.schema import Expect, Scenario

_TICK_SECONDS = 0.25


class Server:
    def __init__(
        self,
        listeners: Listeners,
        cassette: Path,
        rotation: Rotation | None = None,
        on_duplicate: Callable[[Anomaly], None] = lambda anomaly: None,
    ) -> None:
        self.listeners = listeners
        self.scenario: Scenario | None = None  # as it was given, before any seeding
        self._cassette = cassette
        self.rotation = rotation
        self.webhook_url = ""  # the one that was announced
        self._on_duplicate = on_duplicate
        self._sessions: list[Session] = []
        self._switching = asyncio.Lock()

    @property
    def session(self) -> Session:
        return self.listeners.session

    async def load(self, scenario: Scenario | None) -> None:
        self.forget_if_empty(await self.switch(scenario))
        self.scenario = scenario
        self.webhook_url = self.webhook_url or self.session.ports.webhook_url

    async def switch(self, scenario: Scenario | None, command: Sequence[str] = ()) -> Session | None:
        """Starts a new session, and returns the old one, closed."""
        if scenario:
            self._check(scenario)
        async with self._switching:
            path, number = self._cassette, 1
            while self._sessions and path.exists():
                path = numbered(self._cassette, number := number + 1)
            session = await self.listeners.begin(scenario, path, command, self.rotation)
            session.on_duplicate = self._on_duplicate
            old = self._sessions[-1] if self._sessions else None
            self._sessions.append(session)
            if old:
                await old.close(hurry=True)
            return old

    def forget_if_empty(self, old: Session | None) -> None:
        """A session stays in the final result only if anything happened in it."""
        if old and not old.recorder.exchanges:
            old.recorder.cassettes.discard()
            self._sessions.remove(old)

    def arm(self, rule: Rule) -> None:
        _check_rule(rule)
        self.session.arm(rule)

    async def serve_until(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await asyncio.sleep(_TICK_SECONDS if self.rotation else _TICK_SECONDS / 5)
            self.session.recorder.cassettes.rotate_if_due()  # though no request has come to prompt it

    async def close(self) -> None:
        async with self._switching:
            if self._sessions:
                await self.session.close()

    def verdicts(self) -> list[Verdict]:
        return [session.judge().verdict for session in self._sessions]

    def _check(self, scenario: Scenario) -> None:
        if self.rotation and (scenario.expect != Expect() or self.listeners.options.replay):
            raise InputError("expectations are judged on one cassette. Remove `expect`, or do not rotate.")
        if not self.listeners.options.replay:
            for rule in scenario.faults:
                _check_rule(rule)


def _check_rule(rule: Rule) -> None:
    if rule.behaviour.crashes:
        raise InputError(
            "a crash fault needs an agent that retrytrap starts. Use `retrytrap run`, or `kind: close`."
        )
