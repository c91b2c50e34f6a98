"""The state of `retrytrap serve`: one session after another, behind the same listeners."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from retrytrap.faults.rules import Rule
from retrytrap.model.errors import InputError
from retrytrap.model.findings import Finding
from retrytrap.model.results import Report
from retrytrap.pipeline.cassettes import Rotation, numbered
from retrytrap.run.listeners import Listeners
from retrytrap.run.session import Session
from retrytrap.scenario.schema import Expect, Scenario
from retrytrap.verdict.judge import combine

_TICK_SECONDS = 0.25


class Server:
    def __init__(
        self,
        listeners: Listeners,
        cassette: Path,
        rotation: Rotation | None = None,
        on_duplicate: Callable[[Finding], None] = lambda finding: None,
    ) -> None:
        self.listeners = listeners
        self.scenario: Scenario | None = None  # as it was given, before any seeding
        self._cassette = cassette
        self._rotation = rotation
        self._on_duplicate = on_duplicate
        self._sessions: list[Session] = []
        self._switching = asyncio.Lock()

    @property
    def session(self) -> Session:
        return self.listeners.session

    async def load(self, scenario: Scenario | None) -> None:
        """Starts a new world. The old one stays in the final result if anything happened in it."""
        if scenario:
            self._check(scenario)
        async with self._switching:
            path, number = self._cassette, 1
            while self._sessions and path.exists():
                path = numbered(self._cassette, number := number + 1)
            session = await self.listeners.begin(scenario, path, rotation=self._rotation)
            session.on_duplicate = self._on_duplicate
            self.scenario = scenario
            self._sessions.append(session)
            for old in self._sessions[-2:-1]:
                await old.close(hurry=True)
                if not old.recorder.exchanges:
                    old.recorder.cassettes.discard()
                    self._sessions.remove(old)

    def arm(self, rule: Rule) -> None:
        _check_rule(rule)
        self.session.arm(rule)

    async def serve_until(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await asyncio.sleep(_TICK_SECONDS if self._rotation else _TICK_SECONDS / 5)
            self.session.recorder.cassettes.rotate_if_due()  # though no request has come to prompt it

    async def close(self) -> None:
        async with self._switching:
            if self._sessions:
                await self.session.close()

    def report(self) -> Report:
        return combine([session.report() for session in self._sessions])

    def _check(self, scenario: Scenario) -> None:
        if self._rotation and (scenario.expect != Expect() or self.listeners.options.replay):
            raise InputError("expectations are judged on one cassette. Remove `expect`, or do not rotate.")
        if not self.listeners.options.replay:
            for rule in scenario.faults:
                _check_rule(rule)


def _check_rule(rule: Rule) -> None:
    if rule.behaviour.crashes:
        raise InputError(
            "a crash fault needs an agent that we launch. Use `retrytrap run`, or `kind: close`."
        )
