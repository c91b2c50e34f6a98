"""--attach: a run behind a `serve` that is already there, in front of the user's own stack."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retrytrap.agent.environment import exempt_hosts
from retrytrap.cassette.reader import read_cassette
from retrytrap.formats.files import atomic_write, read_text
from retrytrap.formats.json import dig
from retrytrap.judge import Judged, judge_recordings
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request
from retrytrap.model.recording import Awaited, Note
from retrytrap.net.forwarder import Forwarder
from retrytrap.net.routes import check_url
from retrytrap.pipeline.interfaces import Unreachable
from retrytrap.redact import Redactor, secrets_in
from retrytrap.run.control_api import TRIALS, TrialMessage
from retrytrap.run.guard import guarded
from retrytrap.run.launcher import Launcher, Watcher
from retrytrap.run.options import Options
from retrytrap.run.status import SessionStatus
from retrytrap.run.waiting import READY_SECONDS, Probes
from retrytrap.scenario.load import from_data, to_data
from retrytrap.scenario.schema import Scenario

T = TypeVar("T")

_MAX_READY_FILE = 2**22
_LOOPBACK = "localhost,127.0.0.1,::1"


class _ReadyFile(Struct):
    control: str
    token: str
    env: dict[str, str]


class _AttachedSession:
    """A `LaunchedSession` in another process."""

    def __init__(self, scenario: Scenario, options: Options, forwarder: Forwarder) -> None:
        assert options.attach
        self.scenario, self.options = scenario, options
        self.ready_file = _read(options.attach)
        self.trial = ""
        # `serve` knows only the secrets of its own environment.
        self.redactor = Redactor(options.config.redact, secrets_in(os.environ | scenario.env))
        self._forwarder = forwarder

    async def status(self) -> SessionStatus:
        return await self.call("status", SessionStatus)

    async def note(self, note: Note) -> None:
        await self.call("note", object, note=replace(note, text=self.redactor.text(note.text)))

    async def commit_held_writes(self) -> None:
        await self.call("commit-held-writes", object)

    async def rerun(self) -> None:
        await self.call("rerun", object)

    async def needs_retry(self, retried: bool) -> bool:
        return await self.call("needs-retry", bool, flag=retried)

    async def awaited_request(self, may_be_slow: bool) -> Awaited | None:
        return (await self.call("awaited-request", TrialMessage, flag=may_be_slow)).awaited

    async def call(self, name: str, result: type[T], **fields: Any) -> T:
        request = Request(
            method="POST",
            host="",
            path=f"/{TRIALS}{name}",
            headers=[("Authorization", f"Bearer {self.ready_file.token}")],
            body=msgspec.json.encode(TrialMessage(trial=self.trial, **fields)),
        )
        try:
            response = await self._forwarder.fetch(request, self.ready_file.control)
            if response.status == 200:
                return msgspec.json.decode(response.body, type=result)
            why = response.status == 400 and dig(response.json(), "error")
        except (Unreachable, msgspec.DecodeError):
            why = ""
        why = (
            why
            or "no `serve` of this version answers there. Start one with this --ready-file, and keep it running."
        )
        raise InputError(f"{self.options.attach}: {why}")


async def served_scenario(options: Options) -> Scenario:
    async with Forwarder() as forwarder:
        return from_data(await _AttachedSession(Scenario(), options, forwarder).call("scenario", dict))


async def run_attached(
    scenario: Scenario,
    options: Options,
    command: Sequence[str],
    env: dict[str, str],
    cassette: Path,
    watcher: Watcher,
) -> Judged:
    async with Forwarder() as forwarder:
        session = _AttachedSession(scenario, options, forwarder)
        env = _environment(env, session.ready_file, scenario)
        await _until_ready(Probes(options.services, env), options.timeout or READY_SECONDS, watcher)
        async with _trial(session, command, cassette):
            await Launcher(session, await guarded(env, session, is_contained=True), watcher, None).run(
                command
            )
    recording = await asyncio.to_thread(read_cassette, cassette)
    return await asyncio.to_thread(judge_recordings, [recording], options.config, options.accepted)


@contextlib.asynccontextmanager
async def _trial(session: _AttachedSession, command: Sequence[str], cassette: Path) -> AsyncIterator[None]:
    words = session.redactor.value(list(command))
    session.trial = await session.call(
        "begin",
        str,
        scenario=to_data(session.scenario),
        command=words,
        allow_connect=session.options.config.allow_connect,
    )
    try:
        yield
    finally:
        await asyncio.to_thread(_save, await session.call("end", bytes), cassette)


def _save(data: bytes, cassette: Path) -> None:
    with atomic_write(cassette, 0o600, keep_mode=False) as out:
        out.buffer.write(data)


async def _until_ready(probes: Probes, seconds: float, watcher: Watcher) -> None:
    """The stack must be idle too, or work from before would be taken for the trial's."""

    async def wait() -> None:
        await probes.until_ready({})
        await probes.until_idle()

    ready = asyncio.create_task(wait())
    interrupted = asyncio.create_task(watcher.interrupted.wait())
    waits: list[asyncio.Task[Any]] = [ready, interrupted]
    done, _ = await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for task in waits:
        task.cancel()
    await asyncio.wait(waits)
    if not done:
        raise InputError(f"the stack was not ready after {seconds:g} s: {probes.waiting_because}.")
    done.pop().result()


def _environment(own: dict[str, str], ready_file: _ReadyFile, scenario: Scenario) -> dict[str, str]:
    """The command may call Stripe too, so it gets the proxy. It reaches the stack directly."""
    hosts = ready_file.env.get("RETRYTRAP_HOSTS", "").split()
    env = own | ready_file.env | scenario.env | {"RETRYTRAP_PROMPT": scenario.prompt}
    exempt = ",".join(filter(None, (_LOOPBACK, ready_file.env.get("no_proxy"), *exempt_hosts(own, hosts))))
    return env | {"no_proxy": exempt, "NO_PROXY": exempt}


def _read(path: Path) -> _ReadyFile:
    try:
        ready_file = msgspec.json.decode(read_text(path, _MAX_READY_FILE), type=_ReadyFile)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path}: is not a ready file ({error}). Name the one that `retrytrap serve --ready-file` wrote."
        ) from None
    check_url(ready_file.control, f"{path}: `control`")
    return ready_file
