"""Keeps a run's services up: starts them, restarts one after a fault, adds a copy for a race, and stops them."""

import asyncio
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from retrytrap.agent import trees
from retrytrap.agent.process import Outputs, Process
from retrytrap.agent.services import RELEASE
from retrytrap.model.recording import EndedBy, Note
from retrytrap.run.session import Session
from retrytrap.run.waiting import READY_SECONDS, Probes, is_open

# One that ends while the others are starting may only have missed its broker.
_MOST_EARLY_STARTS = 4
_MOST_STARTS = 20
# A worker may rest before it takes jobs, as Celery's does while it looks for others. Nothing shows when it is done.
_JOINING_SECONDS = 3.0


@dataclass(eq=False)
class _Service:
    name: str
    command: str
    is_copy: bool = False
    process: Process | None = None  # while it runs
    ports: set[int] = field(default_factory=set)  # on which it listens
    met_fault: bool = False  # since it was last started
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class RunningServices:
    def __init__(
        self, session: Session, env: Mapping[str, str], outputs: Outputs, *, takes_webhook: bool
    ) -> None:
        """`takes_webhook`: no command will, so a service must."""
        self.ready = False
        self._failed = False
        self.restarts = 0
        self._session, self._env, self._outputs = session, env, outputs
        self._settings = session.options.services
        self._tasks: dict[_Service, asyncio.Task[None]] = {}
        self._readiness: asyncio.Task[None] | None = None
        self._was_ready = self._wants_webhooks = self._stopping = False
        self._doubled: set[str] = set()
        self._operations: set[str] = set()  # whose sender is known
        ports = session.ports
        self._awaited = {} if self._settings.ready else {f"${n}": port for n, port in ports.awaited.items()}
        for variable, port in ports.by_variable.items():
            if takes_webhook and port == ports.webhook_port:
                self._awaited[f"the webhook's port, ${variable}"] = port

    @property
    def pids(self) -> list[int]:
        return [service.process.pid for service in self._tasks if service.process]

    def start(self) -> None:
        for name, command in self._settings.commands.items():
            self._add(_Service(name, command))
        if self._tasks or self._settings.ready:
            self._await_ready()
        else:
            self.ready = True

    def open_to_webhooks(self) -> None:
        """Lets webhooks through as soon as the services are ready."""
        self._wants_webhooks = True
        if self.ready:
            self._session.webhooks.paused = False
            self._session.webhooks.start()

    async def stop(self) -> None:
        """Workers first, so that they do not find their broker gone."""
        if self._readiness and self._readiness.cancel():
            await asyncio.wait([self._readiness])
        if not self._was_ready:
            await self._find_ports()
        self._stopping = True  # from now on, one may end for want of another
        for listens in False, True:
            group = [service for service in self._tasks if bool(service.ports) == listens]
            for service in group:
                service.stop.set()
            await asyncio.gather(*(self._tasks[service] for service in group))

    def has_failed(self) -> bool:
        """Whether one has died, or they never got ready. A note says which. Raises any error of ours."""
        for task in filter(None, (self._readiness, *self._tasks.values())):
            if task.done() and not task.cancelled():
                task.result()
        return self._failed

    async def has_port(self, port: int) -> bool:
        """While they start, any port may turn out to be theirs."""
        if port in self._session.ports.by_variable.values() or any(
            port in each.ports for each in self._tasks
        ):
            return True
        if not self._tasks:
            return False
        await self._find_ports()
        return any(port in each.ports for each in self._tasks) or not (self._was_ready or await is_open(port))

    async def on_fault(self, port: int, *, crashes: bool) -> bool:
        """Returns whether it was a service that sent the request from this port."""
        if not crashes and any(service.met_fault for service in self._tasks):
            return True  # most likely its next attempt, and to look is slow
        service = await self._sender(port)
        if service and service.process:
            service.met_fault = True
            if crashes:
                self.ready = False
                self._session.crashed()
                await service.process.kill()
        return service is not None

    async def on_write(self, port: int, operation: str) -> None:
        """Notes which service sends each kind of write, and gives it another to race with."""
        if self._tasks and operation not in self._operations:
            self._operations.add(operation)
            if service := await self._sender(port):
                await self._session.note(Note(kind="first-write", at=0, service=service.name, text=operation))
                await self._add_copy(service)

    async def _add_copy(self, service: _Service) -> None:
        if not self._session.scenario.races or service.name in self._doubled:
            return
        self._doubled.add(service.name)
        if service.ports:
            await self._note_one_copy(service, "it listens on a port")
        else:
            self._add(_Service(service.name, service.command, is_copy=True))

    def _add(self, service: _Service) -> None:
        self._tasks[service] = asyncio.create_task(self._keep_running(service))

    async def _keep_running(self, service: _Service) -> None:
        for starts in count(1):
            output, status, died = await self._run(service)
            ended_by: EndedBy = ""
            if not died or (self._is_release(service) and not status):
                ended_by = "done"
            elif service.met_fault and starts < _MOST_STARTS:
                ended_by = "fault"
            elif service.is_copy:
                ended_by = "done"
                await self._note_one_copy(service, f"one exited with status {status}")
            elif self._is_starting_among_others() and starts < _MOST_EARLY_STARTS:
                await self._session.recorder.clock.wait(starts / 2, lambda: not service.stop.is_set())
                if not service.stop.is_set():
                    continue
            await self._session.note(
                Note(
                    kind="service", at=0, service=service.name, status=status, ended_by=ended_by, text=output
                )
            )
            self._failed |= not ended_by
            if ended_by != "fault" or service.stop.is_set():
                return
            self.restarts += 1
            self._session.pass_delay()
            self._await_ready()

    async def _run(self, service: _Service) -> tuple[str, int, bool]:
        """Runs a service, and returns its output, its status, and whether it ended before we asked it to."""
        width = max(map(len, self._settings.commands))
        label = f"{service.name + '.2' * service.is_copy:{width}} | "
        process = service.process = Process(["sh", "-c", service.command], self._env, self._outputs, label)
        service.met_fault = False
        stopping = asyncio.create_task(service.stop.wait())
        try:
            endings: list[asyncio.Future[Any]] = [process.exited, stopping]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            died, service.process = process.exited.done() and not self._stopping, None
            self.ready &= not died or service.is_copy
            status = await process.end(signal.SIGTERM)
        return process.output, status, died

    def _is_starting_among_others(self) -> bool:
        """Whether it may be started again. Once a request has come, that could repeat a write."""
        return len(self._tasks) > 1 and not (self._was_ready or self._session.recorder.exchanges)

    def _await_ready(self) -> None:
        self.ready = self._session.webhooks.is_up = False
        if self._readiness:
            self._readiness.cancel()
        self._readiness = asyncio.create_task(self._become_ready())

    async def _become_ready(self) -> None:
        session, probes = self._session, Probes(self._settings, self._env, lambda: self.pids)
        seconds = session.options.timeout or session.scenario.timeout or READY_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await probes.until_ready(self._awaited if self._tasks else {}, self._all_run)
                await self._find_ports()
                # Before the trigger, since a lone worker may take both jobs off the queue at once.
                for service in [each for each in self._tasks if each.name in session.scenario.workers]:
                    await self._add_copy(service)
                if self._doubled and not self._was_ready:
                    await probes.until_at_rest()
                    await asyncio.sleep(_JOINING_SECONDS)
                    await probes.until_at_rest()
        except TimeoutError:
            await session.note(Note(kind="unready", at=0, text=probes.waiting_because, seconds=seconds))
            self._failed = True
            return
        for service in () if self._was_ready else self._tasks:
            for port in sorted(service.ports - {*session.ports.by_variable.values()}):
                await session.note(Note(kind="fixed-port", at=0, service=service.name, text=str(port)))
        self.ready = self._was_ready = True
        if self._wants_webhooks:
            self.open_to_webhooks()

    def _all_run(self) -> bool:
        """Whether every service is running, or has ended in good order, as `release` must."""
        return not self._failed and all(
            task.done() or (service.process and not self._is_release(service))
            for service, task in self._tasks.items()
        )

    def _is_release(self, service: _Service) -> bool:
        return service.name == RELEASE and RELEASE in self._settings.listed

    async def _find_ports(self) -> None:
        for service in list(self._tasks):
            if service.process:
                service.ports |= await asyncio.to_thread(trees.listening_ports, service.process.pid)

    async def _sender(self, port: int) -> _Service | None:
        for service in sorted(self._tasks, key=lambda service: bool(service.ports)):
            pid = service.process.pid if service.process else 0
            if pid and await asyncio.to_thread(trees.dialler, pid, port) is not None:
                return service
        return None

    async def _note_one_copy(self, service: _Service, why: str) -> None:
        await self._session.note(Note(kind="one-copy", at=0, service=service.name, text=why))
