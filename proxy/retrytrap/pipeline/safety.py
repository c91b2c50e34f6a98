"""What a run that can cause repeats may send to real hosts: only the writes that are allowed, and each read once."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from retrytrap.formats.compression import decode
from retrytrap.formats.forms import flatten
from retrytrap.formats.jsonrpc import new_ids, with_ids, without_ids
from retrytrap.model.http import Request, Response, names_host
from retrytrap.model.recording import Problem
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.interfaces import Answer, Forward, Pieces, Unreachable
from retrytrap.pipeline.open_exchange import OpenExchange
from retrytrap.providers import Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.operations import READ, SIGN_IN
from retrytrap.providers.remote_tools import RemoteServer, servers_in
from retrytrap.redact import credential_of

_MOST_BYTES = 2**29
_MOST_COMPARED = 100
_ID = re.compile(r"[^/]*\d[^/]*")


@dataclass
class Safety:
    """Decides which requests may go out."""

    providers: Providers
    repeats: bool = False  # the run has a fault, a seed, a rerun, copies or several runs
    routed: Collection[str] = ()
    allowed: Collection[str] = ()  # hosts whose writes the user lets be repeated

    def allows(self, request: Request) -> bool:
        return names_host(self.routed, request) or names_host(self.allowed, request)

    def goes_out_once(self, exchange: OpenExchange) -> bool:
        """Whether `SentOnce` should take this request. It cannot play an MCP handshake or an event stream again."""
        request, api_request = exchange.raw, exchange.api_request
        is_stream = request.method == "GET" and request.header("accept").startswith("text/event-stream")
        if (
            is_stream
            or api_request.is_handshake
            or exchange.host_provider.has_test_mode
            or self.allows(request)
        ):
            return False
        return api_request.operation in (READ, SIGN_IN)

    def objection(self, exchange: OpenExchange) -> Problem | None:
        if not self.repeats:
            return None
        request, api_request = exchange.raw, exchange.api_request
        params = exchange.stored_api_request.params  # read from the decompressed body, and safe to quote
        for server in servers_in(params):
            if problem := self._objection_to_server(server):
                return problem
        if exchange.host_provider.has_test_mode:
            return exchange.host_provider.objection(credential_of(request), write=api_request.write)
        may_repeat = api_request.repeatable or api_request.operation is SIGN_IN or is_model_api(request)
        if not api_request.write or may_repeat or self.allows(request):
            return None
        host = request.authority
        text = (
            f"a write to {host} was not sent, because this run can make the agent repeat it."
            f" To have a stand-in answer it, describe it under `[[apis.effects]]`. Or send it to your own server"
            f" with --route {host}=URL, or allow it with --allow-writes {host}."
        )
        if api_request.mcp and (tool := params.get("name")):
            text += f" If the tool {tool} only reads, name it in `read_only_tools`."
        return Problem("refused", text)

    def _objection_to_server(self, server: RemoteServer) -> Problem | None:
        """Checks an MCP server that a model request names. A route is no help, since the model's vendor dials it."""
        request = Request(method="POST", host=server.host, path="")
        if names_host(self.allowed, request):
            return self.providers.at(request).objection(server.credential, write=True)
        return Problem(
            "refused",
            f"a model request that names the remote MCP server {server.host} was not sent. The vendor would call"
            " its tools where retrytrap cannot see them, and this run can make the agent repeat the request. Have"
            f" the agent connect to the server itself, or allow it with --allow-writes {server.host}.",
        )


class Unanswerable(Exception):
    """The request has gone out as often as it may, and we do not have its answer."""


@dataclass(eq=False)
class _Sent:
    request: Request
    words: set[str]
    result: Response | Exception | None = None  # None until the answer is whole


@dataclass
class _Route:
    owner: tuple["SentOnce", int]  # a run, and which of its rounds
    varies: bool
    sent: list[_Sent] = field(default_factory=list)
    by_content: defaultdict[Hashable, list[_Sent]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class Answers:
    """What real hosts have answered. The runs of a search share it, and it is never stored."""

    routes: dict[Hashable, _Route] = field(default_factory=dict, repr=False)
    size: int = 0


@dataclass(eq=False)
class SentOnce:
    """Sends a search's reads and sign-ins to real hosts as often as one run would, and answers the rest from memory.

    A GET can send a message, and a refresh token that is used twice revokes its grant. So the first start of the
    agent that uses a route owns it, and all its requests there go out. Any later start gets the same answers, in the
    same order.

    A later request may match none, because it holds a time or a nonce. If no fault can be the cause, the route is
    taken to vary, and gets the next answer anyway. Otherwise we cannot know the answer, and may not ask again.
    """

    answers: Answers
    round: Callable[[], int]
    is_disturbed: Callable[[], bool]
    has_copies: bool
    _asked: Counter[Hashable] = field(default_factory=Counter, init=False)  # by round and content
    _used: set[tuple[int, _Sent]] = field(default_factory=set, init=False)  # by round

    async def forward(self, request: Request, api_request: ApiRequest, forward: Forward) -> Answer:
        start = self, self.round()
        shape = request.method, request.host, _ID.sub("*", request.path), api_request.called
        route = self.answers.routes.setdefault(shape, _Route(start, api_request.operation is SIGN_IN))
        content = request.url, str(without_ids(request.json())) if api_request.mcp else request.body
        words = {*request.path.split("/"), *map(str, flatten(api_request.params))}
        earlier = self._earlier(route, content, words) if route.owner != start or self.has_copies else None
        if earlier:
            return await self._answer_like(earlier, request)
        if route.owner[0] is not self:
            raise Unanswerable("an earlier run has read this route, but not with these parameters")
        route.sent.append(sent := _Sent(request, words))
        route.by_content[content].append(sent)
        return await self._send(sent, forward)

    def _earlier(self, route: _Route, content: Hashable, words: set[str]) -> _Sent | None:
        round = self.round()
        if equal := route.by_content.get(content):
            found = equal[min(self._asked[round, content], len(equal) - 1)]
            self._asked[round, content] += 1
        else:
            route.varies |= route.owner[0] is not self and not self.is_disturbed()
            if not route.varies or not route.sent:
                return None
            unused = list(
                islice((each for each in route.sent if (round, each) not in self._used), _MOST_COMPARED)
            )
            found = max(
                unused or route.sent[: -_MOST_COMPARED - 1 : -1], key=lambda each: len(each.words & words)
            )
        self._used.add((round, found))
        return found

    async def _answer_like(self, earlier: _Sent, request: Request) -> Answer:
        while earlier.result is None:
            await asyncio.sleep(POLL_SECONDS)
        if isinstance(earlier.result, Exception):
            raise earlier.result.with_traceback(None)
        ids = new_ids(earlier.request, request)
        return Answer(with_ids(decode(earlier.result), ids) if ids else replace(earlier.result))

    async def _send(self, sent: _Sent, forward: Forward) -> Answer:
        try:
            answer = await forward(sent.request)
        except BaseException as error:
            sent.result = error if isinstance(error, Unreachable) else Unanswerable("its answer never came")
            raise
        if answer.pieces:
            return Answer(answer.response, self._keeping(sent, replace(answer.response), answer.pieces))
        sent.result = replace(answer.response) if self._has_room(answer.response.body) else _TOO_LONG
        return answer

    async def _keeping(self, sent: _Sent, head: Response, pieces: Pieces) -> Pieces:
        kept: list[bytes] | None = []
        result: Response | Exception = Unanswerable("its answer was cut short")
        try:
            async for piece in pieces:
                if kept is not None and self._has_room(piece):
                    kept.append(piece)
                else:
                    kept = None
                yield piece
            result = _TOO_LONG if kept is None else replace(head, body=b"".join(kept))
        finally:
            sent.result = result
            await pieces.aclose()

    def _has_room(self, body: bytes) -> bool:
        fits = self.answers.size + len(body) <= _MOST_BYTES
        self.answers.size += len(body) * fits
        return fits


_TOO_LONG = Unanswerable(f"the answers to keep are larger than the limit of {_MOST_BYTES >> 20} MiB")
