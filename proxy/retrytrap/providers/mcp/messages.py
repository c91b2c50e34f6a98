"""MCP's JSON-RPC messages: which are calls of a tool, and what a tool's result means."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, parsed
from retrytrap.formats.jsonrpc import reply, tool_result
from retrytrap.formats.sse import events_in
from retrytrap.model.http import Request, Response, json_response
from retrytrap.model.recording import Exchange
from retrytrap.providers.errors import APPROVAL_REQUIRED, UNSURE, error_response
from retrytrap.providers.requests import READ, UNCLASSIFIED, ApiRequest, ToolHint

if TYPE_CHECKING:
    from retrytrap.providers.interface import Provider

# The protocol's own talk, beside its notifications.
_HANDSHAKE = frozenset(
    """initialize ping server/discover tools/list prompts/list prompts/get resources/list resources/read
    resources/templates/list resources/subscribe resources/unsubscribe subscriptions/listen logging/setLevel
    completion/complete tasks/get tasks/list tasks/result tasks/cancel""".split()  # noqa: SIM905
)


def is_mcp(request: Request, headers: Mapping[str, str], params: Params) -> bool:
    if "jsonrpc" in params:
        method = params.get("method")
        in_session = "mcp-session-id" in headers or "mcp-protocol-version" in headers
        return in_session if method is None else method == "tools/call" or _is_handshake(method)
    return request.method == "DELETE" and "mcp-session-id" in headers  # ends the session


def _is_handshake(method: Any) -> bool:
    """A message with no method answers a question of the server's."""
    return method is None or str(method) in _HANDSHAKE or str(method).startswith("notifications/")


def message_of(request: Request) -> Params:
    """The JSON-RPC message, or {}. Of a batch, the first tool call."""
    document = request.json()
    if isinstance(document, list):
        document = next((item for item in document if dig(item, "method") == "tools/call"), None)
    return document if isinstance(document, dict) else {}


def describe(
    request: Request,
    provider: "Provider",
    hint_of: Callable[[str], ToolHint],
    as_rest: Callable[[str, Params], ApiRequest | None] = lambda tool, arguments: None,
) -> ApiRequest:
    """A tool is a write unless it is known to read: `get_or_create_refund` shows that its name cannot tell.

    Of a batch, the message that matters most.
    """

    def one(message: Any) -> ApiRequest:
        method, name = dig(message, "method"), str(dig(message, "params.name"))
        arguments = dig(message, "params.arguments")
        arguments = arguments if isinstance(arguments, dict) else {}
        if method == "tools/call" and (rest := as_rest(name, arguments)):
            return replace(rest, mcp=True, called=f"tool {name}")
        api_request = ApiRequest(
            provider=provider,
            operation=READ if _is_handshake(method) else UNCLASSIFIED,
            api=provider.name or request.host,
            method=request.method,
            path=request.path,
            params={"method": method},
            mcp=True,
        )
        if method != "tools/call":
            return api_request
        return replace(
            api_request,
            operation=READ if hint_of(name) == "reads" else UNCLASSIFIED,
            params={"name": name, "arguments": arguments},
            called=f"tool {name}",
            arguments=arguments,
            hint=hint_of(name),
        )

    document = request.json()
    messages = document if document and isinstance(document, list) else [document]
    return max(map(one, messages), key=lambda each: (each.write, not each.is_handshake))


def tool_error(request: Request, message: str) -> Response:
    """The answer by which an MCP server says that the tool failed."""
    return reply(message_of(request).get("id"), result=tool_result(message, failed=True))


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
        return _error(500 if UNSURE.search(text) else 400, text)
    document = parsed(text) or dig(reply, "result.structuredContent")
    if _held(document, text):
        return error_response(403, "invalid_request_error", "held for approval", APPROVAL_REQUIRED)
    return json_response(200, reply["result"] if document is None else document)


def holds_error(response: Response) -> bool:
    reply = _reply(response)
    return bool(dig(reply, "error") or dig(reply, "result.isError"))


def messages_in(response: Response) -> list[Any]:
    """The JSON of a plain answer, of a batch, or of each event of a stream."""
    document = response.json()
    if document is None:
        document = [parsed(event.data.decode(errors="replace")) for event in events_in(response.body)]
    return document if isinstance(document, list) else [document]


def _reply(response: Response) -> Params | None:
    messages = (item for item in messages_in(response) if isinstance(item, dict))
    return next((item for item in messages if "result" in item or item.get("error")), None)


def _held(document: Any, text: str) -> bool:
    if isinstance(document, dict):
        # What has an id exists, though it may link to a page where a buyer approves it.
        fields = [] if document.get("id") else list(document)
        text = f"{fields} {document.get('object')} {document.get('status')}"
    elif document is not None:
        return False
    return "approval" in text.lower() or "human_confirmation" in text


def _error(status: int, message: str) -> Response:
    return error_response(status, "api_error" if status >= 500 else "invalid_request_error", message)


def true_answer(exchange: Exchange, api_request: ApiRequest) -> Response | None:
    """The upstream's answer; for an MCP tool, that of the request which it stands for."""
    answer = exchange.outcome.answer
    return unwrap(answer) if answer and api_request.mcp else answer
