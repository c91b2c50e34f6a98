"""The provider for an API that nothing describes: what HTTP itself says of it."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from retrytrap.formats.forms import Params, params_of
from retrytrap.formats.json import id_of
from retrytrap.model.http import Request, Response
from retrytrap.providers.answers import WriteFacts
from retrytrap.providers.interface import KEY_PARAMS, Memory, Provider, Subject
from retrytrap.providers.mcp import messages as mcp
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.observations import Observation, ShownText
from retrytrap.providers.requests import (
    DELETE,
    MODEL,
    READ,
    UNCLASSIFIED,
    UPDATE,
    ApiRequest,
    Operation,
    segments,
)

_KEY_HEADERS = ("idempotency-key", "x-idempotency-key", "idempotency-token", "paypal-request-id")
_ID_FIELDS = ("id", "Id", "ID", "uuid", "sid", "message_id", "messageId", "MessageId", "MessageID", "ts")
_METHODS = {"GET": READ, "HEAD": READ, "OPTIONS": READ, "PUT": UPDATE, "PATCH": UPDATE, "DELETE": DELETE}


class PlainHttp(Provider):
    def describe(self, request: Request, headers: Mapping[str, str], tools: ToolLists) -> ApiRequest:
        params = params_of(request)
        if mcp.is_mcp(request, headers, params):
            return mcp.describe(request, self, partial(tools.reads_only, request))
        keys = [*map(headers.get, _KEY_HEADERS), *map(id_of, map(params.get, KEY_PARAMS))]
        return ApiRequest(
            provider=self,
            operation=_operation(request, params),
            api=request.host,
            method=request.method,
            path=request.path,
            params=params,
            key=next(filter(None, keys), ""),
        )

    def read_answer(self, write: WriteFacts, api_request: ApiRequest, made: Params, memory: Memory) -> None:
        write.made = created_id(made) or ""

    def observe(self, api_request: ApiRequest, answer: Response) -> Iterator[Observation]:
        if not api_request.write and answer.status < 300:
            yield ShownText(api_request.api, answer.body)

    def subjects_of_read(self, request: Request, api_request: ApiRequest) -> list[Subject]:
        return [(request.host, *segments(request))]

    def subjects_of_write(self, request: Request, api_request: ApiRequest, made: Params) -> list[Subject]:
        """Its own path, the collections above it, and what it made."""
        path = segments(request)
        paths = [path, path[:-1], [*path, str(made.get("id"))], *([path[:-2]] if len(path) > 2 else [])]
        return [(request.host, *each) for each in paths if each or not path]


def _operation(request: Request, params: Params) -> Operation:
    by_method = _METHODS.get(request.method, UNCLASSIFIED)
    if by_method is not READ and is_model_api(request):
        return MODEL
    query = params.get("query")
    if isinstance(query, str) and "graphql" in request.path.lower() and not re.search(r"\bmutation\b", query):
        return READ
    return by_method


def created_id(document: Any) -> str | None:
    """The id in an answer: at its top, or in an envelope such as {"data": {"id": 7}}."""
    if not isinstance(document, dict):
        return None
    inner = [value for value in document.values() if isinstance(value, dict)]
    ids = (id_of(item.get(name)) for item in (document, *inner) for name in _ID_FIELDS)
    return next(filter(None, ids), None)
