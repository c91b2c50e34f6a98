"""Plays described APIs in this process, so that a run which can cause repeats sends them nothing.

This file finds a request's route in its description, and keeps the API's idempotency keys.
"""

import copy
import time
from collections import defaultdict
from typing import NamedTuple

from retrytrap.formats.compression import decode
from retrytrap.formats.expressions import ExpressionError
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Request, Response
from retrytrap.providers import Providers
from retrytrap.providers.described.description import Description, Match
from retrytrap.providers.described.spec import EffectSpec
from retrytrap.providers.described_api import Described
from retrytrap.providers.interface import ApiRequest
from retrytrap.stand_in.protocols import answer_handshake
from retrytrap.stand_in.routes import Reply, RouteRun, Store

_CURE = (
    "Nothing was sent. Describe it in an `[[apis]]` table, send the host to your own server with --route {host}=URL,"
    " or to the real one with --allow-writes {host}."
)


class _StoredReply(NamedTuple):
    digest: int
    reply: Reply
    until: float


class StandIn:
    """Answers for every host whose description has an effect. It begins with no objects, or a copy of `earlier`'s."""

    def __init__(self, providers: Providers, earlier: "StandIn | None" = None) -> None:
        self._providers = providers
        self._stores: defaultdict[str, Store] = (
            copy.deepcopy(earlier._stores) if earlier else defaultdict(Store)
        )
        self._keys: dict[tuple[str, str, str], _StoredReply] = dict(earlier._keys) if earlier else {}
        self._ahead = 0.0

    def serves(self, request: Request) -> bool:
        provider = self._providers.at(request)
        return isinstance(provider, Described) and bool(provider.description.effects)

    def advance(self, seconds: float) -> None:
        self._ahead += seconds

    def handle(self, request: Request) -> Response:
        """Raises Unsupported if it cannot answer, and has then changed nothing."""
        request = decode(request)
        provider, api_request = self._providers.at(request), self._providers.describe(request)
        assert isinstance(provider, Described)
        description = provider.description
        if handshake := answer_handshake(request, api_request, description):
            return handshake
        # If the user describes a built-in route again without an answer, the built-in answer still applies.
        matches = provider.matches(request)
        answerable = [match for match in matches if match.route.is_answered]
        answerable += [match for match in matches if isinstance(match.route, EffectSpec)]
        try:
            if not answerable:
                raise Unsupported("its description has no answer for it")
            return self._answer(request, api_request, description, answerable[0])
        except (Unsupported, ExpressionError) as error:
            asked = f"{request.method} {request.url.partition('?')[0]} {api_request.called}".strip()
            cure = _CURE.format(host=request.authority)
            raise Unsupported(f"the stand-in cannot answer {asked}: {error}. {cure}") from None

    def _answer(
        self, request: Request, api_request: ApiRequest, description: Description, match: Match
    ) -> Response:
        now = time.time() + self._ahead
        run = RouteRun(request, api_request, description, match, self._stores[request.authority], now)
        lifetime = description.key_rules((api_request.match or match).route).lifetime
        if not (lifetime and api_request.key and api_request.write):
            return run.respond(run.apply())
        name = request.authority, str(match.route.match), api_request.key
        digest = api_request.provider.digest(request, api_request)
        if (stored := self._keys.get(name)) and now < stored.until:
            refusal = description.key_reused if stored.digest != digest else None
            return run.respond(run.reply(refusal) if refusal else stored.reply)
        reply = run.apply()
        if not reply.is_refusal:
            self._keys[name] = _StoredReply(digest, reply, now + lifetime)
        return run.respond(reply)
