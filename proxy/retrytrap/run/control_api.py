"""The control API of `serve`, on the direct port. The routes under trial/ are private to `--attach`."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace as with_fields
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retrytrap.cassette.text_form import exchange_data
from retrytrap.formats.files import decode_text
from retrytrap.formats.forms import parse_form
from retrytrap.formats.json import integer
from retrytrap.formats.yaml import parse_yaml
from retrytrap.judge.verdict import Verdict
from retrytrap.model.errors import InputError, did_you_mean
from retrytrap.model.http import Request, Response, json_response
from retrytrap.model.recording import Awaited, Note
from retrytrap.model.results import Report
from retrytrap.net.listener import CONTROL_PREFIX
from retrytrap.run.server import Server
from retrytrap.run.session import Session
from retrytrap.scenario.load import (
    builtin_names,
    from_data,
    load_scenario,
    parse_rule,
    parse_scenario,
    to_data,
)
from retrytrap.scenario.schema import MAX_SCENARIO, Scenario

_PAGE = 1000
TRIALS = "trial/"


class ControlApi:
    server: Server

    def __init__(self, report_of: Callable[[Verdict], Report]) -> None:
        self._report_of = report_of
        self.token = secrets.token_urlsafe(24)
        self._routes: dict[str, Callable[[Request], Awaitable[Any]]] = {
            "GET health": self._health,
            "POST scenario": self._load,
            "POST faults": self._arm,
            "POST reset": self._reset,
            "GET exchanges": self._exchanges,
            "GET findings": self._findings,
        }

    async def __call__(self, request: Request) -> Response:
        # Defence in depth: a page cannot send the token without a preflight, which nothing here answers.
        if request.header("origin") or request.header("sec-fetch-site") not in ("", "none"):
            return _error(403, "the control API does not serve web pages.")
        if not hmac.compare_digest(request.header("authorization").encode(), f"Bearer {self.token}".encode()):
            return _error(401, "send `Authorization: Bearer TOKEN`, with the token from the ready file.")
        path = request.path.removeprefix(CONTROL_PREFIX).rstrip("/")
        name, of_trial = f"{request.method} {path}", path.startswith(TRIALS)
        if not of_trial and name not in self._routes:
            return _error(404, f"there is no such route. {did_you_mean(name[:80], self._routes)}")
        if not of_trial and len(request.body) > MAX_SCENARIO:
            return _error(413, "the body is larger than the limit of 1 MiB.")
        try:
            return json_response(200, await (self._trial if of_trial else self._routes[name])(request))
        except InputError as error:
            return _error(400, self.server.session.recorder.redactor.text(str(error)))

    async def _trial(self, request: Request) -> Any:
        return await _answer_trial(self.server, request.path.rpartition("/")[2], request.body)

    async def _health(self, request: Request) -> Any:
        recorder = self.server.session.recorder
        return {
            "ok": not recorder.failure,
            "exchanges": recorder.exchanges,
            "cassette": str(recorder.cassettes.paths[-1]),
        }

    async def _load(self, request: Request) -> Any:
        """The body is a scenario, or the name of a built-in one. It is never a path: no file is read."""
        options = self.server.listeners.options
        if options.replay:
            raise InputError("a replay has only its recorded scenario.")
        text = decode_text(request.body, "the body")
        name = text.strip().strip('"')
        built_in = name in builtin_names()
        parse = partial(load_scenario, name) if built_in else partial(parse_scenario, text, "the body")
        await self.server.load(await asyncio.to_thread(parse, options.config))
        return await self._describe_session(request)

    async def _reset(self, request: Request) -> Any:
        await self.server.load(self.server.scenario)
        return await self._describe_session(request)

    async def _describe_session(self, request: Request) -> Any:
        scenario = self.server.session.scenario
        return await self._health(request) | {"prompt": scenario.prompt, "env": scenario.env}

    async def _arm(self, request: Request) -> Any:
        data = parse_yaml(decode_text(request.body, "the body"), "the body")
        rule = parse_rule(data, self.server.listeners.options.config)
        self.server.arm(rule)
        return {"armed": str(rule)}

    async def _exchanges(self, request: Request) -> Any:
        after, session = max(integer(parse_form(request.query).get("after")) or 0, 0), self.server.session
        await session.flush()
        page = await asyncio.to_thread(_page, session, after)
        return {"exchanges": page, "next": after + len(page)}

    async def _findings(self, request: Request) -> Any:
        return await asyncio.to_thread(self._report_of, await self.server.session.peek())


def _page(session: Session, skip: int) -> list[dict[str, Any]]:
    pages = []
    for recording in session.recordings():
        pages.append(recording.exchanges[skip : skip + _PAGE])
        skip = max(skip - len(recording.exchanges), 0)
    return [exchange_data(exchange) for exchange in islice(chain(*pages), _PAGE)]


def _error(status: int, message: str) -> Response:
    return json_response(status, {"error": message})


class TrialMessage(Struct, kw_only=True):
    trial: str = ""  # its id
    scenario: dict[str, Any] = {}
    command: list[str] = []
    allow_connect: list[str] = []
    note: Note | None = None
    flag: bool = False
    awaited: Awaited | None = None


async def _answer_trial(server: Server, name: str, body: bytes) -> Any:
    try:
        message = msgspec.json.decode(body, type=TrialMessage)
    except msgspec.DecodeError:
        raise InputError(
            "this message is from another version of retrytrap. Use the same on both sides."
        ) from None
    _check_server(server)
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
            return TrialMessage(awaited=await session.awaited_request(message.flag))
        case "end":
            return await _end(server, session)
    raise InputError("there is no such route.")


def _check_server(server: Server) -> None:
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
