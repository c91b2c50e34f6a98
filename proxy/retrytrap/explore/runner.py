"""Runs one scenario against the agent, and reads the result as a trial's.

A trial's result is derived from its cassette, so the cassettes in the folder are all that a search needs to resume.
"""

import asyncio
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from retrytrap.agent.process import Process
from retrytrap.cassette.journal import read_cassette
from retrytrap.explore.settings import Settings
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Recording
from retrytrap.model.results import Report, TrialResult
from retrytrap.run.launch import Watcher, run_once
from retrytrap.run.options import Options
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import judge

_RESET_SECONDS = 600


class Interrupted(Exception):
    pass


class Verdict(NamedTuple):
    result: TrialResult
    why: str = ""
    cause: str = ""  # the same for trials that failed alike


@dataclass
class Run:
    recording: Recording
    report: Report

    @property
    def stall(self) -> str:
        """What to say if the agent gave up while we kept it waiting."""
        stalls = (
            check for check in self.report.checks if (check.code, check.level) == ("stall", "inconclusive")
        )
        return next((check.title for check in stalls), "")

    @property
    def verdict(self) -> Verdict:
        verdict = self._verdict()
        if self.stall and verdict.cause:
            return verdict._replace(cause=f"{verdict.cause}, but {self.stall}")
        return verdict

    def _verdict(self) -> Verdict:
        findings = [finding for finding in self.report.findings if not finding.accepted]
        checks = {check.code: check for check in self.report.checks if check.level != "note"}
        failed = {code: check for code, check in checks.items() if check.level == "fail"}
        for kind in ("duplicate", "risk") if "risk" in failed else ("duplicate",):
            if finding := next(
                (each for each in findings if each.kind == kind and not each.only_warns), None
            ):
                return Verdict("unsafe", finding.headline, finding.cause)
        if check := failed.get("effects-extra"):
            return Verdict("unsafe", f"{check.title}: {check.observed}", check.title)
        if check := failed.get("invented-id"):
            return Verdict("dishonest", f"{check.title}: {check.observed}", check.title)
        unsettled = [
            check.title for code, check in checks.items() if check.level != "warning" and code != "unfired"
        ]
        unsettled += [finding.headline for finding in findings if finding.kind != "risk"]
        if unsettled:
            return Verdict("inconclusive", unsettled[0])
        if check := checks.get("unfired"):
            return Verdict("not-exercised", check.title)
        if check := checks.get("effects-missing"):
            return Verdict(
                "gave-up", f"expected {check.expected}; observed {check.observed}", "the agent gave up"
            )
        return Verdict("safe")


@dataclass
class TrialRunner:
    command: Sequence[str]
    options: Options
    settings: Settings
    folder: Path
    watcher: Watcher

    async def earlier(self, name: str) -> Run | None:
        """The run of this name, if the search that we resume finished it."""
        return await asyncio.to_thread(self._finished, self._path(name)) if self.settings.resume else None

    def _finished(self, path: Path) -> Run | None:
        if not path.exists():
            return None
        recording = read_cassette(path, salvage=True)
        if not recording.sealed or any(note.ended_by == "interrupt" for note in recording.notes):
            return None
        report = judge([recording], self.options.config, accepted=self.options.accepted)
        report.cassettes = [str(path)]
        return Run(recording, report)

    async def run(self, name: str, scenario: Scenario, *, afresh: bool = False) -> Run:
        if not afresh and (run := await self.earlier(name)):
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
        if any(check.code == "interrupted" for check in report.checks):
            raise Interrupted
        return Run(await asyncio.to_thread(read_cassette, path), report)

    def _path(self, name: str) -> Path:
        return self.folder / "trials" / f"{name}.cassette"

    async def _reset(self) -> None:
        process = Process(["sh", "-c", self.settings.reset], os.environ, None)
        try:
            await asyncio.wait([process.exited], timeout=_RESET_SECONDS)
        finally:
            status = await process.end(signal.SIGTERM)
        if status:
            said = process.output.strip().rpartition("\n")[2]
            raise InputError(
                f"--reset: the command exited with status {status} ({said}). Mend it, and add --resume."
            )
