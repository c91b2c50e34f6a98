"""Runs the agent as the scenario says: in copies, again after a crash or a failure, or twice."""

import asyncio
import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from retrytrap.agent.isolate import Isolation
from retrytrap.agent.locks import lock_waiters
from retrytrap.agent.process import Outputs, Process, check_command
from retrytrap.cassette.journal import check_target
from retrytrap.model.errors import InputError
from retrytrap.model.findings import Finding
from retrytrap.model.recording import EndedBy, Note
from retrytrap.model.results import Check, Report
from retrytrap.pipeline import sites
from retrytrap.pipeline.cassettes import numbered
from retrytrap.run.listeners import open_listeners
from retrytrap.run.options import DEFAULT_TIMEOUT, Options
from retrytrap.run.session import Session
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import amended, combine

_MOST_RESTARTS = 10
_MOST_RETRIES = 3
# A fault that has held a request this long is likely to go on holding it.
_HELD_SECONDS = 0.5
_POLL_SECONDS = 0.05
_RELAY_SECONDS = 10
# How long an agent that serves webhooks must have been quiet for its work to count as done.
_QUIET_SECONDS = 1.0
# The same, while a retry or a declared write may yet come from work in the background.
_BACK_OFF_SECONDS = 10.0


@dataclass
class Watcher:
    """How a run reaches whoever started it: its output and duplicates go out, and an interrupt comes in."""

    outputs: Outputs = None
    on_duplicate: Callable[[Finding], None] | None = None
    interrupted: asyncio.Event = field(default_factory=asyncio.Event)
    on_held: Callable[[], None] = lambda: None  # the run only waits, as while a fault holds a request


async def run_agent(
    scenario: Scenario | None, options: Options, command: Sequence[str], cassette: Path, watcher: Watcher
) -> Report:
    """Each of the scenario's runs has a world, a state folder and a cassette of its own."""
    runs = scenario.runs if scenario else 1
    cassettes = [numbered(cassette, number + 1) for number in range(runs)]
    for path in cassettes:
        check_target(path, options.force)
    reports: list[Report] = []
    for number, path in enumerate(cassettes):
        reports.append(
            await run_once(
                scenario, replace(options, fault_seed=options.fault_seed + number), command, path, watcher
            )
        )
        stops = scenario and scenario.stop_on_failure and reports[-1].result == "fail"
        if stops or watcher.interrupted.is_set() or reports[-1].exit_status == 2:
            break
    if watcher.interrupted.is_set() and len(reports) < runs:
        cut = Check(level="inconclusive", code="interrupted", title="the run was interrupted")
        reports[-1] = amended(reports[-1], [*reports[-1].checks, cut])
    report = combine(reports)
    report.runs = [each.result for each in reports] if runs > 1 else []
    return report


async def run_once(
    scenario: Scenario | None, options: Options, command: Sequence[str], cassette: Path, watcher: Watcher
) -> Report:
    check_command(command, scenario.env if scenario else {})
    if options.isolate and scenario and scenario.webhook:
        raise InputError("--isolate also keeps webhooks from the agent. Leave out one of the two.")
    async with open_listeners(options) as listeners, contextlib.AsyncExitStack() as stack:
        # Other runs may share the loop, so what touches the disk is done on a thread.
        isolation = None
        if options.isolate:
            isolation = stack.enter_context(await asyncio.to_thread(Isolation, command, listeners.ports))
        state = tempfile.TemporaryDirectory(prefix="retrytrap-", ignore_cleanup_errors=True)
        stack.push_async_callback(asyncio.to_thread, state.cleanup)
        session = await listeners.begin(scenario, cassette, command)
        session.on_duplicate = watcher.on_duplicate
        try:
            env = (
                os.environ
                | {"RETRYTRAP_STATE_DIR": state.name}
                | await asyncio.to_thread(listeners.environment)
            )
            await launch(session, isolation.command if isolation else command, env, watcher)
            if isolation:
                await session.recorder.clock.wait(_RELAY_SECONDS, isolation.is_relaying)
        except InputError:
            if not session.recorder.exchanges:
                session.recorder.cassettes.discard()
            raise
        finally:
            await session.close(hurry=watcher.interrupted.is_set())
    return await asyncio.to_thread(session.report)


async def launch(
    session: Session, command: Sequence[str], env: dict[str, str], watcher: Watcher
) -> list[Note]:
    """Returns how each start of the agent ended."""
    with await asyncio.to_thread(tempfile.NamedTemporaryFile, "rb", 0, prefix="retrytrap-") as file:
        session.recorder.sites = sites.Sites(file)
        launcher = _Launcher(session, command, env | {sites.VARIABLE: file.name}, watcher)
        try:
            await launcher.run()
        finally:
            session.recorder.sites = None
    return launcher.exits


class _Launcher:
    def __init__(
        self, session: Session, command: Sequence[str], env: dict[str, str], watcher: Watcher
    ) -> None:
        self.exits: list[Note] = []
        self._session = session
        self._command = command
        self._env = env
        self._watcher = watcher
        self._launches = 0
        self._running: set[Process] = set()
        self._crashed: set[Process] = set()
        self._lock_waiters: set[int] = set()
        session.delivery.crash_agent = self._crash
        session.barrier.is_alone = self._is_alone

    async def run(self) -> None:
        scenario = self._session.scenario
        ended = await self._round(scenario.copies)
        if ended and scenario.rerun is True:
            self._session.next_round()
            ended = await self._round(scenario.copies)
        for retries in range(_MOST_RETRIES if scenario.rerun == "on-failure" else 0):
            if not (ended and await self._session.needs_retry(retried=retries > 0)):
                break
            self._session.next_round()
            ended = await self._round(1)
        # An endpoint of the user's own outlives the agent, and must still get the last events.
        if ended and scenario.webhook and scenario.webhook.url:
            await self._session.recorder.clock.wait(10, lambda: not self._session.webhooks.idle)

    async def _round(self, copies: int) -> bool:
        """Returns whether it came to its end, with no time-out or interrupt."""
        launches = [self._restart_after_crashes() for _ in range(copies)]
        endings = await asyncio.gather(*launches, return_exceptions=True)
        for ending in endings:
            if isinstance(ending, BaseException):
                raise ending
        if "timeout" in endings or "interrupt" in endings:
            return False
        await self._session.pipeline.responder.settle()
        return True

    async def _crash(self) -> None:
        """Waits for the kill, so that the agent never learns that its connection was closed."""
        is_new, running = not self._running <= self._crashed, list(self._running)
        self._crashed |= self._running
        if is_new:
            self._session.next_round()
        await asyncio.gather(*(process.kill() for process in running))

    async def _is_alone(self) -> bool:
        """A wait for a lock counts when it is seen twice, since another process may hold one for an instant."""
        if len(self._running) < 2:
            return True
        before = self._lock_waiters
        self._lock_waiters = await asyncio.to_thread(lock_waiters, {each.pid for each in self._running})
        return bool(before & self._lock_waiters)

    async def _restart_after_crashes(self) -> EndedBy:
        for _ in range(_MOST_RESTARTS):
            if (ended_by := await self._launch()) != "fault":
                break
        return ended_by

    async def _launch(self) -> EndedBy:
        self._launches += 1
        number, clock = self._launches, self._session.recorder.clock
        await self._session.note(Note(kind="launch", at=clock.now(), launch=number))
        process = Process(self._command, self._env, self._watcher.outputs)
        self._running.add(process)
        ended_by: EndedBy = "interrupt"
        try:
            ended_by = await self._watch(process)
        finally:
            status = await process.end(signal.SIGINT if ended_by == "interrupt" else signal.SIGTERM)
            self._running.remove(process)
            ended_by = "fault" if process in self._crashed and not ended_by else ended_by
            await self._session.catch_up()  # its last requests belong before its exit
            note = Note(
                kind="exit",
                at=clock.now(),
                launch=number,
                status=status,
                ended_by=ended_by,
                text=process.output,
            )
            await self._session.note(note)
            self.exits.append(note)
        return ended_by

    async def _watch(self, process: Process) -> EndedBy:
        session = self._session
        webhook = session.scenario.webhook
        is_server = webhook and (webhook.seed_events or not webhook.url)
        busy_at = time.monotonic()
        deadline = busy_at + (session.options.timeout or session.scenario.timeout or DEFAULT_TIMEOUT)
        while not self._watcher.interrupted.is_set():
            before = time.monotonic()
            await asyncio.wait([process.exited], timeout=_POLL_SECONDS)
            now = time.monotonic()
            if process.exited.done():
                # Ctrl-C at a terminal reaches it as soon as us.
                return "interrupt" if self._watcher.interrupted.is_set() else ""
            if session.pipeline.awaiting_agent > _HELD_SECONDS:
                deadline += now - before
                self._watcher.on_held()
            if now > deadline:
                return "timeout"
            if not (
                is_server and session.webhooks.answered and session.webhooks.idle and session.pipeline.idle
            ):
                busy_at = now
                continue
            quiet = now - max(busy_at, session.pipeline.last_active)
            if quiet > (_BACK_OFF_SECONDS if session.awaits_write else _QUIET_SECONDS):
                return "done"
            if quiet > _QUIET_SECONDS:
                self._watcher.on_held()
        return "interrupt"
