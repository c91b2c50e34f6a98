"""Runs one scenario against the agent.

A trial's result is derived from its cassette, so the cassettes in the folder are all that a search needs to resume.
"""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retrytrap.agent.process import run_shell
from retrytrap.cassette.reader import read_cassette
from retrytrap.explore.notices import without_notices
from retrytrap.explore.results import Run
from retrytrap.explore.settings import Settings
from retrytrap.model.errors import InputError
from retrytrap.model.findings import ModelCalls
from retrytrap.model.http import Request
from retrytrap.run.launch import run_once
from retrytrap.run.launcher import Watcher
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.scenario.load import from_data
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import judge
from retrytrap.verdict.services import port_clash

# Those that we may use, which in a container may be few of the machine's. macOS cannot say.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_JOBS = 16
_RESET_SECONDS = 600


class Interrupted(Exception):
    pass


@dataclass
class TrialRunner:
    command: Sequence[str]
    options: Options
    settings: Settings
    folder: Path
    watcher: Watcher
    model_calls: list[ModelCalls] = field(default_factory=list)  # of each run; the runner's copies share it
    clashes: list[str] = field(default_factory=list)  # likewise: what any said of a port that was in use

    def jobs(self, scenario: Scenario) -> int:
        """With a reset command, or a stack or endpoint of the user's own, trials share something and take turns."""
        url = scenario.webhook and scenario.webhook.url
        shares = self.settings.reset or self.options.attach or (url and ":$" not in url)
        # Most of a trial is spent waiting out the agent's backoff. But services take memory, and a model has a quota.
        is_costly = self.options.services.commands or any(calls.live for calls in self.model_calls)
        return 1 if shares else self.settings.jobs or min((2 if is_costly else 6) * CORES, _MOST_JOBS)

    def has_stand_in(self, request: Request) -> bool:
        return routes_of(self.options, set()).has_stand_in(request)

    async def earlier(self, name: str, scenario: Scenario) -> Run | None:
        """The run of this name, if the search that we resume finished it."""
        return (
            await asyncio.to_thread(self._finished, self._path(name), scenario)
            if self.settings.resume
            else None
        )

    def _finished(self, path: Path, scenario: Scenario) -> Run | None:
        if not path.exists():
            return None
        recording = read_cassette(path, salvage=True)
        if not recording.sealed or any(note.ended_by == "interrupt" for note in recording.notes):
            return None
        ran = from_data(recording.header.scenario or {})
        if ran.faults != scenario.faults or ran.day_later != scenario.day_later:
            return None  # --hold or --with has changed
        report = judge([recording], self.options.config, accepted=self.options.accepted)
        report.cassettes = [str(path)]
        return without_notices(Run(recording, report), self.options)

    async def run(self, name: str, scenario: Scenario, *, afresh: bool = False) -> Run:
        if not afresh and (run := await self.earlier(name, scenario)):
            self.model_calls.append(run.report.model_calls)
            return run
        run = await self._run(name, scenario)
        # A run in which we stalled says little of the agent.
        return await self._run(name, scenario) if run.stall else run

    async def _run(self, name: str, scenario: Scenario) -> Run:
        if self.watcher.interrupted.is_set():
            raise Interrupted
        if self.settings.reset:
            await self._reset()
        path = self._path(name)
        path.unlink(missing_ok=True)
        report = await run_once(scenario, self.options, self.command, path, self.watcher)
        self.model_calls.append(report.model_calls)
        recording = await asyncio.to_thread(read_cassette, path)
        self.clashes += filter(None, [port_clash(recording.notes)])
        if any(check.code == "interrupted" for check in report.checks):
            raise Interrupted
        return await asyncio.to_thread(without_notices, Run(recording, report), self.options)

    def _path(self, name: str) -> Path:
        return self.folder / "trials" / f"{name}.cassette"

    async def _reset(self) -> None:
        status, said = await run_shell(self.settings.reset, os.environ, _RESET_SECONDS)
        if status:
            raise InputError(
                f"--reset: the command exited with status {status} ({said}). Fix it, and run again with --resume."
            )
