"""The routes by which `--attach` drives a `serve`. They are private, and attach.py is their only client."""

import asyncio
from dataclasses import replace as with_fields
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retrytrap.model.errors import InputError
from retrytrap.model.recording import Note
from retrytrap.run.server import Server
from retrytrap.run.session import Session
from retrytrap.scenario.load import from_data, to_data
from retrytrap.scenario.schema import Scenario

PREFIX = "trial/"


class TrialMessage(Struct, kw_only=True):
    trial: str = ""  # its id
    scenario: dict[str, Any] = {}
    command: list[str] = []
    allow_connect: list[str] = []
    note: Note | None = None
    flag: bool = False


async def answer(server: Server, name: str, body: bytes) -> Any:
    try:
        message = msgspec.json.decode(body, type=TrialMessage)
    except msgspec.DecodeError:
        raise InputError(
            "this message is from another version of retrytrap. Use the same on both sides."
        ) from None
    _check(server)
    if name == "scenario":
        return to_data(server.scenario or Scenario())
    if name == "begin":
        return await _begin(server, message)
    session = server.session
    if message.trial != _id(session):
        raise InputError(
            "another client has reset this `serve` during the trial. Attach one search at a time."
        )
    match name:
        case "status":
            return await session.status()
        case "note" if message.note:
            return await session.note(message.note)
        case "commit-held-writes":
            return await session.commit_held_writes()
        case "rerun":
            return await session.rerun()
        case "needs-retry":
            return await session.needs_retry(message.flag)
        case "awaited-request":
            return Note(kind="stopped-waiting", at=0, awaited=await session.awaited_request(message.flag))
        case "end":
            return await _end(server, session)
    raise InputError("there is no such route.")


def _check(server: Server) -> None:
    options = server.listeners.options
    if options.upstream != "twin" or options.replay or server.rotation:
        raise InputError(
            "each trial needs a fresh twin and one cassette. Start `serve` without --upstream, --replay or rotation."
        )


async def _begin(server: Server, message: TrialMessage) -> Any:
    scenario = from_data(message.scenario)
    if scenario.webhook and not scenario.webhook.url:
        if not server.webhook_url:
            raise InputError("nothing says where the stack takes webhooks. Add --webhook URL.")
        scenario.webhook = replace(scenario.webhook, url=server.webhook_url)
    # From now on, even between trials: the stack may be retrying what a trial broke.
    options = server.listeners.options
    config = replace(options.config, allow_connect=[*{*options.config.allow_connect, *message.allow_connect}])
    server.listeners.options = with_fields(options, repeats=True, config=config)
    server.forget_if_empty(await server.switch(scenario, message.command))
    return _id(server.session)


async def _end(server: Server, session: Session) -> bytes:
    """Returns the sealed cassette."""
    await server.switch(Scenario(seed=session.scenario.seed))
    if failure := session.recorder.failure or next(iter(session.pipeline.errors), ""):
        raise InputError(failure)
    cassette = await asyncio.to_thread(session.recorder.cassettes.paths[0].read_bytes)
    server.forget_if_empty(session)
    return cassette


def _id(session: Session) -> str:
    return session.recorder.cassettes.current.header.id
