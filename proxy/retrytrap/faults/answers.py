"""What the agent is shown in place of the truth."""

from msgspec.structs import replace

from retrytrap.faults.rules import Rule
from retrytrap.formats import compression
from retrytrap.formats.forms import form_text
from retrytrap.model.http import STATUS_PHRASES, Request, Response, json_response
from retrytrap.providers.mcp import messages as mcp
from retrytrap.providers.requests import ApiRequest

_INVALID = "invalid_request_error"
_ERRORS: dict[int, dict[str, str]] = {
    400: {"type": _INVALID, "message": "The request could not be processed."},
    401: {"type": _INVALID, "message": "Invalid API Key provided."},
    402: {
        "type": "card_error",
        "code": "card_declined",
        "decline_code": "generic_decline",
        "message": "Your card was declined.",
    },
    404: {"type": _INVALID, "code": "resource_missing", "message": "No such object."},
    409: {
        "type": _INVALID,
        "code": "idempotency_key_in_use",
        "message": "There is currently another in-progress request using this Idempotency Key.",
    },
    429: {"type": _INVALID, "code": "rate_limit", "message": "Request rate limit exceeded."},
    500: {"type": "api_error", "message": "An unknown error occurred"},
}
_LOCK_TIMEOUT = {
    "type": _INVALID,
    "code": "lock_timeout",
    "message": "This object cannot be accessed right now.",
}
_GATEWAY = (502, 503, 504)


def envelope(status: int, *, should_retry: bool = False) -> Response:
    """What Stripe, or a gateway in front of it, sends with this status."""
    phrase = STATUS_PHRASES.get(status, "Error")
    if status in _GATEWAY:
        page = f"<html><body><h1>{status} {phrase}</h1></body></html>\n"
        return Response(status=status, headers=[("Content-Type", "text/html")], body=page.encode())
    if status < 400:
        return json_response(status, {})
    other = {"type": "api_error" if status >= 500 else _INVALID, "message": phrase}
    error = _LOCK_TIMEOUT if status == 429 and should_retry else _ERRORS.get(status, other)
    return json_response(status, {"error": error})


def injected(rule: Rule, status: int, request: Request, call: ApiRequest) -> Response:
    """The rule's answer. Over MCP, one that stands for an error of Stripe's is a tool error."""
    headers = {name: form_text(value) for name, value in rule.headers.items()}
    named = {name.lower(): value for name, value in headers.items()}
    if rule.body is None:
        response = envelope(status, should_retry=named.get("stripe-should-retry") == "true")
    elif isinstance(rule.body, str):
        response = Response(status=status, headers=[("Content-Type", "text/plain")], body=rule.body.encode())
    else:
        response = json_response(status, rule.body)
    if call.mcp and not call.is_handshake and status >= 400 and status not in _GATEWAY:
        return mcp.tool_error(request, _message_of(response))
    if rule.kind == "stored-500":
        response.headers.append(("Stripe-Should-Retry", "false"))
    kept = [(name, value) for name, value in response.headers if name.lower() not in named]
    return replace(response, headers=[*kept, *headers.items()])


def _message_of(response: Response) -> str:
    match response.json():
        case {"error": {"message": str(message)}}:
            return message
        case _:
            return response.body.decode()


def truncated(response: Response) -> Response:
    """The first half of the body."""
    plain = compression.decode(response)
    return replace(plain, body=plain.body[: len(plain.body) // 2], chunks=[], cut=True)


def garbled(response: Response) -> Response:
    """A whole answer whose body no parser accepts."""
    half = truncated(response)
    return replace(half, body=half.body + b'\\"<garbled>', cut=False)
