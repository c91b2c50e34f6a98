"""The Model Context Protocol: JSON-RPC, in which a call of Stripe's tools stands for a REST request."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, id_of, parsed
from retrytrap.model.http import Request, Response, json_response
from retrytrap.providers.requests import READ, STRIPE, UNCLASSIFIED, ApiRequest
from retrytrap.providers.stripe import requests as stripe
from retrytrap.providers.stripe.hosts import STRIPE_MCP_HOST
from retrytrap.providers.stripe.routes import ROUTES

# Tools whose names do not follow `create_THING` or `list_THINGS`, under their operation ids.
_TOOLS = {
    "create_invoice_item": "PostInvoiceitems",
    "finalize_invoice": "PostInvoicesInvoiceFinalize",
    "cancel_subscription": "DeleteSubscriptionsSubscription",
    "update_subscription": "PostSubscriptionsSubscription",
    "update_dispute": "PostDisputesDispute",
}
# Stripe's tools that read, and stand for no one REST request.
_READING_TOOLS = frozenset(
    """retrieve_balance get_stripe_account_info search_documentation search_stripe_documentation
    search_stripe_resources fetch_stripe_resources stripe_api_read stripe_api_search stripe_api_details
    stripe_integration_recommender stripe_implementation_planner""".split()  # noqa: SIM905
)
# The protocol's own talk, beside its notifications.
_TALK = frozenset(
    """initialize ping server/discover tools/list prompts/list prompts/get resources/list resources/read
    resources/templates/list resources/subscribe resources/unsubscribe subscriptions/listen logging/setLevel
    completion/complete tasks/get tasks/list tasks/result tasks/cancel""".split()  # noqa: SIM905
)
# Arguments for the MCP server itself, which are no part of the request that it makes.
_ENVELOPE = ("stripe_context", "livemode", "approval_token", "human_confirmation")
# A tool error has no status. These words leave open whether the write took place.
_UNSURE = re.compile(r"timed? ?out|internal|unknown error|server error|unavailable|gateway|connection", re.I)


def is_mcp(request: Request, headers: dict[str, str], params: Params) -> bool:
    if "jsonrpc" in params:
        method = params.get("method")
        in_session = "mcp-session-id" in headers or "mcp-protocol-version" in headers
        return in_session if method is None else method == "tools/call" or _is_talk(method)
    return request.method == "DELETE" and "mcp-session-id" in headers  # ends the session


def _is_talk(method: Any) -> bool:
    """A message with no method answers a question of the server's."""
    return method is None or str(method) in _TALK or str(method).startswith("notifications/")


def message_of(request: Request) -> Params:
    """The JSON-RPC message, or {}. Of a batch, the first tool call."""
    document = request.json()
    if isinstance(document, list):
        document = next((item for item in document if dig(item, "method") == "tools/call"), None)
    return document if isinstance(document, dict) else {}


def describe(request: Request, reads_only: Callable[[str], bool], *, on_stripe: bool) -> ApiRequest:
    """A tool is a write unless it is known to read: `get_or_create_refund` shows that its name cannot tell."""
    document = request.json()
    messages = document if document and isinstance(document, list) else [document]
    calls = [_describe(request, message, reads_only, on_stripe) for message in messages]
    return max(calls, key=lambda call: (call.write, not call.is_handshake))


def _describe(
    request: Request, message: Any, reads_only: Callable[[str], bool], on_stripe: bool
) -> ApiRequest:
    method, name = dig(message, "method"), str(dig(message, "params.name"))
    arguments = dig(message, "params.arguments")
    arguments = arguments if isinstance(arguments, dict) else {}
    if method != "tools/call":
        kind, params = READ if _is_talk(method) else UNCLASSIFIED, {"method": method}
    elif on_stripe and (call := _stripe_call(name, arguments)):
        call.mcp = True
        return call
    else:
        kind = READ if reads_only(name) or (on_stripe and name in _READING_TOOLS) else UNCLASSIFIED
        params = {"name": name, "arguments": arguments}
    api = STRIPE if on_stripe else request.host
    return ApiRequest(kind=kind, api=api, method=request.method, path=request.path, params=params, mcp=True)


def _stripe_call(tool: str, arguments: Params) -> ApiRequest | None:
    verb, _, noun = tool.partition("_")
    if "stripe_api_operation_id" in arguments:
        operation_id, given = str(arguments["stripe_api_operation_id"]), arguments.get("parameters")
        given = parsed(given) if isinstance(given, str) else given  # models do send JSON as text
    elif tool in _TOOLS:
        operation_id, given = _TOOLS[tool], arguments
    elif verb in ("create", "list"):
        operation_id, given = f"Post{_camel(noun)}s" if verb == "create" else f"Get{_camel(noun)}", arguments
    else:
        return None
    if not (found := _rest_route(operation_id[:200])):
        return None
    method, pattern, id_name = found
    fields = given if isinstance(given, dict) else {}
    params = {name: value for name, value in fields.items() if name not in _ENVELOPE and value is not None}
    if id_name:
        pattern = pattern.replace("*", id_of(params.pop(id_name, None) or params.pop("id", None)) or "*")
    return stripe.describe(method, pattern, params)


@lru_cache(maxsize=256)
def _rest_route(operation_id: str) -> tuple[str, str, str] | None:
    """Method, path and the id's parameter. PostChargesChargeRefunds is POST /v1/charges/{charge}/refunds."""
    if not (match := re.fullmatch(r"(Get|Post|Delete)(?:V1)?(\w+)", operation_id, re.ASCII)):
        return None
    method, words = match[1].upper(), match[2]
    if words.endswith("Search") and (path := f"/v1/{_snake(words.removesuffix('Search'))}") in ROUTES:
        return method, f"{path}/search", ""
    objects = [f"{path}/*" for path in (*ROUTES, "/v1/disputes") if "*" not in path]
    for path in (*ROUTES, *objects):
        spelling = _camel(path.removeprefix("/v1")).replace("*", r"([A-Z]\w*)")
        if named := re.fullmatch(spelling, words):
            return method, path, _snake(named[1]) if "*" in path else ""
    return method, f"/v1/{_snake(words)}", ""


def _camel(text: str) -> str:
    return "".join(word.capitalize() for word in re.split("[_/]", text))


def _snake(text: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", text).lower()


def tool_error(request: Request, message: str) -> Response:
    """The answer by which an MCP server says that the tool failed."""
    result = {"content": [{"type": "text", "text": message}], "isError": True}
    return json_response(200, {"jsonrpc": "2.0", "id": message_of(request).get("id"), "result": result})


def as_rest(request: Request, response: Response | None) -> Response | None:
    """The response, unwrapped if it came from Stripe's MCP host."""
    return unwrap(response) if response and request.host == STRIPE_MCP_HOST else response


def unwrap(response: Response) -> Response:
    """The object or error inside a JSON or SSE tool result, as the REST API would have answered it.

    A stream that ends with no result becomes a 502, and a call held for a person's approval a 403.
    """
    if response.status != 200:
        return response
    reply = _reply(response)
    if reply is None:
        return _error(502, "the answer holds no result")
    if reply.get("error"):
        unsure = dig(reply, "error.code") not in (-32700, -32600, -32601, -32602)
        return _error(500 if unsure else 400, str(dig(reply, "error.message")))
    content = dig(reply, "result.content")
    texts = [dig(item, "text") for item in content] if isinstance(content, list) else []
    text = next((text for text in texts if isinstance(text, str)), "")
    if dig(reply, "result.isError"):
        return _error(500 if _UNSURE.search(text) else 400, text)
    document = parsed(text) or dig(reply, "result.structuredContent")
    if _held(document, text):
        return _error(403, "held for approval")
    return json_response(200, reply["result"] if document is None else document)


def messages_in(response: Response) -> list[Any]:
    """The JSON of a plain answer, of a batch, or of each event of a stream."""
    document = response.json()
    if document is None:
        events = re.split(r"\n\n+", re.sub(r"\r\n?", "\n", response.body.decode("utf-8-sig", "replace")))
        data = ([line[5:] for line in event.split("\n") if line.startswith("data:")] for event in events)
        document = [parsed("\n".join(lines)) for lines in data]
    return document if isinstance(document, list) else [document]


def _reply(response: Response) -> Params | None:
    messages = (item for item in messages_in(response) if isinstance(item, dict))
    return next((item for item in messages if "result" in item or item.get("error")), None)


def _held(document: Any, text: str) -> bool:
    if isinstance(document, dict):
        text = f"{list(document)} {document.get('object')} {document.get('status')}"
    elif document is not None:
        return False
    return "approval" in text.lower() or "human_confirmation" in text


def _error(status: int, message: str) -> Response:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return json_response(status, {"error": {"type": kind, "message": message}})
