"""When services are ready, and when their work is done."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from retrytrap.agent.process import run_shell
from retrytrap.agent.services import Services
from retrytrap.agent.trees import usage
from retrytrap.model.errors import InputError
from retrytrap.run.conductor import Conductor
from retrytrap.run.status import LaunchedSession, SessionStatus

READY_SECONDS = 60.0
# How long there must have been no request for the work to count as done.
QUIET_SECONDS = 1.0
# The same, while a retry or an expected write may yet come.
SETTLE_SECONDS = 10.0

_LONGEST_SKIP_FOR_IDLE = 7 * 3600
_STEP_SECONDS = 0.2
_MOST_SECONDS_BETWEEN_ASKS = 1.0
_RESTING_SHARE = 0.1  # of one processor
_MOST_PROCESSOR_SECONDS = 5.0  # some never rest
_CANNOT_RUN = (126, 127)  # a shell's exit statuses


@dataclass
class Probes:
    """What can be asked of the agent's side of a run."""

    services: Services
    env: Mapping[str, str]
    pids: Callable[[], Collection[int]] = tuple  # of the supervisors of its processes
    waiting_because: str = ""  # why the latest wait has not ended

    async def until_ready(self, ports: Mapping[str, int], is_up: Callable[[], bool] = lambda: True) -> None:
        """`ports` are by the name that a message gives them."""
        self.waiting_because = "they were still starting"
        while True:
            await self.until_at_rest()
            closed = [name for name, port in ports.items() if not await is_open(port)]
            if closed:
                self.waiting_because = f"nothing listens on {closed[0]}"
            elif (not self.services.ready or await self.ask("--ready", self.services.ready)) and is_up():
                return

    async def until_idle(self, on_waiting: Callable[[], None] = lambda: None) -> None:
        began = time.monotonic()
        while self.services.idle and not await self.ask("--idle", self.services.idle):
            if (waited := time.monotonic() - began) > QUIET_SECONDS:
                on_waiting()
            await asyncio.sleep(min(_STEP_SECONDS + waited / 4, _MOST_SECONDS_BETWEEN_ASKS))

    async def until_at_rest(self) -> None:
        """A process that is computing is on its way to something, however long a busy machine makes that take."""
        first = before = await asyncio.to_thread(usage, self.pids())
        while True:
            await asyncio.sleep(_STEP_SECONDS)
            now = await asyncio.to_thread(usage, self.pids())
            rests = not now.running and now.seconds - before.seconds <= _RESTING_SHARE * _STEP_SECONDS
            if rests or now.seconds - first.seconds > _MOST_PROCESSOR_SECONDS:
                return
            before = now

    async def ask(self, option: str, command: str) -> bool:
        if option not in self.waiting_because:
            self.waiting_because = f"the {option} command did not end"
        status, said = await run_shell(command, self.env)
        self.waiting_because = f"the {option} command exited with status {status}{f' ({said})' * bool(said)}"
        if status in _CANNOT_RUN:
            raise InputError(
                f"{option}: the shell cannot run this command ({said}). Check its name, and PATH."
            )
        return not status


@dataclass
class Completion:
    session: LaunchedSession
    probes: Probes
    is_ready: Callable[[], bool]  # false while a service is being restarted
    on_waiting: Callable[[], None]
    conductor: Conductor | None = None
    has_outlasted: bool = False  # the latest silence was skipped to its end

    @property
    def longest_silence(self) -> float:
        return max(self.probes.services.settle or SETTLE_SECONDS, self.session.scenario.quiet or 0)

    async def until_done(self, writes: int) -> None:
        """`writes` is how many are expected to have succeeded by then."""
        if not self.conductor:
            return await self._until_done(writes)
        self.conductor.begin_wait()
        try:
            await self._until_done(writes)
        finally:
            self.conductor.end_wait()

    async def _until_done(self, writes: int) -> None:
        idle = self.probes.services.idle
        while True:
            status = await self._until_silent(writes)
            await self.probes.until_idle(self._while_not_idle)
            await self.probes.until_at_rest()
            # A job that is on its way from one list of a queue to another is in neither.
            is_idle = not idle or await self.probes.ask("--idle", idle)
            if is_idle and self.is_ready() and await self.session.status() == status:
                return

    def _while_not_idle(self) -> None:
        self.on_waiting()
        if self.conductor:
            self.conductor.outlast(_LONGEST_SKIP_FOR_IDLE, horizon=True)

    def _silence_needed(self, status: SessionStatus, writes: int) -> float:
        scenario, settle = self.session.scenario, self.probes.services.settle
        if self.probes.services.idle:
            return 0
        if status.failed or status.writes < writes:
            return settle or SETTLE_SECONDS
        if scenario.quiet:
            return scenario.quiet
        return (
            settle if settle and scenario.expect.effects is None else min(QUIET_SECONDS, self.longest_silence)
        )

    async def _until_silent(self, writes: int) -> SessionStatus:
        self.probes.waiting_because = "requests kept coming"
        earlier, since = None, 0.0
        while True:
            status = await self.session.status()
            needed, is_awaited = self._silence_needed(status, writes), status.failed or status.writes < writes
            conductor = None if status.busy or not needed else self.conductor
            self.has_outlasted = bool(conductor and conductor.outlast(needed, horizon=is_awaited))
            if self.has_outlasted and not self.probes.services.settle:
                needed = min(needed, QUIET_SECONDS)
            is_skipping = conductor and conductor.is_skipping
            if status.busy or status != earlier or not self.is_ready() or is_skipping:
                earlier, since = status, time.monotonic()
            elif (silence := time.monotonic() - since) >= needed:
                return status
            elif silence > QUIET_SECONDS:
                self.on_waiting()
            await asyncio.sleep(_STEP_SECONDS / 2)


async def is_open(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("localhost", port)
    except OSError:
        return False
    writer.close()
    return True
