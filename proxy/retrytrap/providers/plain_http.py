"""The provider for an API that nothing describes: what HTTP itself says of it."""

import re
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from urllib.parse import unquote

from msgspec.structs import replace

from retrytrap.formats.forms import Params, flatten, params_of
from retrytrap.formats.json import dig, id_of, outline_of
from retrytrap.model.http import Request, Response
from retrytrap.providers.answers import CommitState, WriteFacts
from retrytrap.providers.errors import UNSURE
from retrytrap.providers.idempotency import KeyRules
from retrytrap.providers.interface import KEY_PARAMS, Memory, Provider, Subject
from retrytrap.providers.mcp import messages as mcp
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.observations import Observation, ShownText
from retrytrap.providers.plain_answers import MOST_FIELDS, created_id, shows_values
from retrytrap.providers.requests import (
    DELETE,
    MODEL,
    READ,
    UNCLASSIFIED,
    UNCLASSIFIED_UPDATE,
    ApiRequest,
    Operation,
    segments,
    words_of,
)

_KEY_HEADERS = ("idempotency-key", "x-idempotency-key", "idempotency-token", "paypal-request-id")
_KEY_DIRECTIVE = re.compile(r'@idempotent\s*\(\s*key\s*:\s*(?:"([^"]*)"|\$(\w+))\s*\)')  # GraphQL's
_METHODS = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), READ),
    **dict.fromkeys(("PUT", "PATCH"), UNCLASSIFIED_UPDATE),
    "DELETE": DELETE,
}
_MUTATION = re.compile(r"\bmutation\b[^{]*\{\s*(?:\w+\s*:\s*)?(\w+)")
_ADDRESSEE = re.compile(r"(?:^|\[)(?:to|recipients?|channel|chat_id)(?:$|[\[\]])", re.I)
_MOST_TOPICS = 12


class _UnknownKeys(KeyRules):
    honoured = False


class PlainHttp(Provider):
    keys: KeyRules = _UnknownKeys()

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
            key=next(filter(None, keys), "") or _directive_key(params),
        )

    def digest(self, request: Request, api_request: ApiRequest) -> int:
        if api_request.key and (key := _directive_key(params := api_request.params)):
            keyless = {name: value for name, value in flatten(params) if value != key}
            query = _KEY_DIRECTIVE.sub("", params["query"])
            api_request = replace(api_request, params=keyless | {"query": query})
        return super().digest(request, api_request)

    def commit_state(self, answer: Response) -> CommitState:
        """Many APIs report a failure inside a 200."""
        state = super().commit_state(answer)
        if state is CommitState.APPLIED and type(body := outline_of(answer)) is dict:
            status, has_errors = str(body.get("status")).lower(), body.get("errors") and not created_id(body)
            if body.get("ok") is False or body.get("success") is False or has_errors:
                return CommitState.UNKNOWN if UNSURE.search(str(body)) else CommitState.DECLINED
            if status in ("failed", "declined"):
                return CommitState.DECLINED
            if re.search("(pending|awaiting|requires|needs).approval", status):
                return CommitState.PENDING
        return state

    def read_answer(self, write: WriteFacts, api_request: ApiRequest, made: Params, memory: Memory) -> None:
        write.made = created_id(made, named=api_request.path.split("/")) or ""
        write.topics = _topics(api_request)
        if api_request.operation.nature == "unclassified":
            write.names = [_place(api_request)]
        if api_request.operation is UNCLASSIFIED_UPDATE and shows_values(made, api_request.params):
            # Two answers that show one state prove that the second write changed nothing.
            write.guard = f"state {zlib.crc32(f'{api_request.path} {made}'.encode(errors='replace'))}"

    def made_by_headers(self, answer: Response) -> str:
        location = answer.header("location") if answer.status == 201 else ""
        return answer.header("x-message-id") or location.rstrip("/").rpartition("/")[2]

    def observe(self, api_request: ApiRequest, answer: Response) -> Iterator[Observation]:
        if not api_request.write and answer.status < 300:
            yield ShownText(api_request.api, _topics(api_request), answer.body)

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


def _directive_key(params: Params) -> str:
    query = params.get("query")
    if not isinstance(query, str) or not (found := _KEY_DIRECTIVE.search(query)):
        return ""
    return found[1] or id_of(dig(params, f"variables.{found[2]}")) or ""


def addressees_of(api_request: ApiRequest) -> list[str]:
    fields = islice(flatten(api_request.params), MOST_FIELDS)
    return sorted(str(value).lower() for name, value in fields if _ADDRESSEE.search(name))


def _place(api_request: ApiRequest) -> str:
    """Where a write goes: its route, the tool, method or mutation that it calls, and whom it addresses."""
    params = api_request.params
    mutation = _MUTATION.search(str(params.get("query", ""))[:2000])
    called = params.get("name") if api_request.mcp else params.get("Action") or params.get("method")
    addressees = addressees_of(api_request)
    parts = (called, mutation and mutation[1], addressees and f"to {', '.join(addressees)}")
    return " ".join([api_request.api + api_request.path.rstrip("/"), *map(str, filter(None, parts))])


def _topics(api_request: ApiRequest) -> list[str]:
    """The words of its path, and the names and ids among its parameters."""
    words = [unquote(word) for word in words_of(api_request.path)]
    words += [value for value in api_request.params.values() if type(value) is str and 0 < len(value) < 80]
    return words[:_MOST_TOPICS]
