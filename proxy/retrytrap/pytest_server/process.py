"""One pytest process, as seen from outside: its messages, its listeners, and the session behind them.

while                              requests go to
a job runs                         the trial's session, which alone is broken and judged
the rest of a trial runs           a session with no faults, on the trial's twin
a wider-scoped fixture runs        the shared session, whose twin every trial begins with a copy of
anything else runs                 the shared session, on a copy of its twin that the next test discards
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from retrytrap.agent import trees
from retrytrap.agent.board import Board
from retrytrap.agent.environment import DUMMY_KEY
from retrytrap.agent.seccomp import Guard
from retrytrap.formats.files import scratch_folder
from retrytrap.llm.library import DUMMY
from retrytrap.net.dial import Dial
from retrytrap.pipeline.safety import Answers
from retrytrap.run.guard import GUARD
from retrytrap.run.listeners import Listeners, open_listeners
from retrytrap.run.options import Options
from retrytrap.run.session import Session
from retrytrap.scenario.schema import Scenario

Said = dict[str, Any]

_KILL_SECONDS = 5.0


class PytestProcess:
    """It is the `Host` of its jobs, as run/launcher.py describes."""

    # Trials take turns, so a database gets only a moment to answer before a time-out is skipped to.
    server_grace = 0.05

    def __init__(
        self,
        pid: int,
        writer: asyncio.StreamWriter,
        listeners: Listeners,
        folder: Path,
        mailbox: socket.socket,
    ) -> None:
        """The process sends to `mailbox` the descriptor on which the kernel's guard hears of its calls."""
        self.pid, self.listeners, self._mailbox = pid, listeners, mailbox
        self.guard: Guard | None = None
        self.why_unguarded = ""
        self.board = Board(folder)
        self.shared = listeners.session
        self.shared.gate.runs_once = True
        self.wide_fixtures = 0  # how many have been set up or torn down
        self.inbox: asyncio.Queue[Said] = asyncio.Queue()
        self._writer = writer
        self._calls: list[JobCall] = []
        self._fixtures_children: set[int] = set()
        self._suspended: tuple[Session, Any] = self.shared, None
        self.adopt(self.shared)

    def tell(self, do: str, **values: object) -> None:
        self._writer.write(encoded(do, **values))

    def take_guard(self, why_not: str) -> None:
        self.why_unguarded = why_not
        if not (self.guard or why_not):
            self.guard = Guard(None, socket.recv_fds(self._mailbox, 1, 1)[1][0])

    def guard_with(self, proxy: object) -> object:
        """Has the kernel's guard ask this proxy, or with None let everything pass. Returns the one that it asked."""
        if not self.guard:
            return None
        before, self.guard.proxy = self.guard.proxy, proxy
        return before

    def adopt(self, session: Session) -> None:
        """Has its gate take this process's own servers for part of the run."""
        session.gate.in_test, session.gate.pids = False, lambda: [self.pid]

    async def hear(self, said: Said) -> None:
        """Answers what needs no search, and leaves the rest in the inbox."""
        shared = self.shared
        assert shared.twin
        match said["did"]:
            case "begin-test":
                shared.upstreams.twin = shared.twin.fork()
                self.tell("go-on")
            case "begin-wide":
                self.wide_fixtures += 1
                self._suspended = self.listeners.session, self.guard_with(None)
                shared.upstreams.twin = shared.twin
                await self.listeners.switch_to(shared)
                self.tell("go-on")
            case "end-wide":
                session, proxy = self._suspended
                self.guard_with(proxy)
                await self.listeners.switch_to(session)
                shared.upstreams.twin = shared.twin.fork()
                self.tell("go-on")
            case "die":
                for call in self._calls:
                    call.is_dead.set()
            case "end-call":
                self._calls[said["call"]].on_end(said["status"], said["output"])
            case _:
                self.inbox.put_nowait(said)

    def forget_job(self) -> None:
        """The test has been interrupted, or its process has ended."""
        self.inbox = asyncio.Queue()
        for call in self._calls:
            call.on_end(-signal.SIGKILL, "")

    async def stale_connections(self, session: Session) -> list[int]:
        """The descriptors of the connections that are open already, and that this session may not use."""
        peers = await asyncio.to_thread(trees.peers_of, self.pid)
        dials = {fd: Dial(address=address, port=port) for fd, (address, port) in peers.items()}
        return [fd for fd, dial in dials.items() if not await session.gate.lets_stay(dial)]

    # The job.

    def begin_job(self) -> None:
        self._calls = []
        self._fixtures_children = set()
        self._fixtures_children = {each.pid for each in self.members(self.pid)} - {self.pid}

    def launch(self) -> "JobCall":
        self.tell("call", call=len(self._calls))
        self._calls.append(JobCall(self))
        return self._calls[-1]

    def members(self, pid: int) -> list[trees.Member]:
        return (
            trees.members_apart_from(pid, self._fixtures_children) if pid == self.pid else trees.members(pid)
        )


class JobCall:
    """One call of the job. It is a `Launch`, as run/launcher.py describes."""

    def __init__(self, process: PytestProcess) -> None:
        self.pid, self.output = process.pid, ""
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.is_dead = asyncio.Event()  # none of its code can run any more
        self._process = process

    def on_end(self, status: int, output: str) -> None:
        self.output = output
        self.is_dead.set()
        if not self.exited.done():
            self.exited.set_result(status)

    async def kill(self) -> None:
        members = [] if self.is_dead.is_set() else await asyncio.to_thread(self._process.members, self.pid)
        if self.is_dead.is_set():
            return
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.kill(self.pid, signal.SIGUSR2)
            await asyncio.wait_for(self.is_dead.wait(), _KILL_SECONDS)
        for child in members:
            with contextlib.suppress(psutil.Error):
                if child.pid != self.pid:
                    psutil.Process(child.pid).kill()

    async def end(self, first_signal: int) -> int:
        await self.kill()
        return await self.exited


@contextlib.asynccontextmanager
async def open_process(
    pid: int, writer: asyncio.StreamWriter, options: Options
) -> AsyncIterator[PytestProcess]:
    # A client would try to reuse a connection on the event loop of an earlier trial, which has been closed.
    options = replace(options, keeps_alive=False, has_state=True, answers=Answers())
    with scratch_folder() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mailbox:
        mailbox.bind(str(folder / "mailbox"))
        mailbox.setblocking(False)
        async with open_listeners(options) as listeners:
            shared = await listeners.begin(Scenario(), folder / "shared.cassette")
            try:
                process = PytestProcess(pid, writer, listeners, folder, mailbox)
                process.tell(
                    "go-on",
                    **variables(await asyncio.to_thread(listeners.environment)),
                    board=str(folder),
                    pid=os.getpid(),
                )
                yield process
            finally:
                await shared.close(hurry=True)


def encoded(do: str, **values: object) -> bytes:
    return json.dumps({"do": do, **values}).encode() + b"\n"


def variables(env: dict[str, str], guard: str = "watch") -> dict[str, dict[str, str]]:
    """What an agent's environment adds to ours. A dummy key is only a default, since the suite may set its own."""
    env = {name: value for name, value in env.items() if os.environ.get(name) != value} | {GUARD: guard}
    dummies = {name: value for name, value in env.items() if value in (DUMMY_KEY, DUMMY)}
    return {"env": {name: env[name] for name in env.keys() - dummies.keys()}, "defaults": dummies}
