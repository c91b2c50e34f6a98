"""The errors that a fault shows, unless a provider has its own. Payment and model SDKs both read this shape."""

import re
from collections.abc import Mapping, Sequence

from retrytrap.model.http import NO_RETRY, STATUS_PHRASES, Response, json_response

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
GATEWAY_STATUSES = (502, 503, 504)

APPROVAL_REQUIRED = "approval_required"  # the error code of a write that waits for a person's approval
# Words in an error that leave open whether the write took place.
UNSURE = re.compile(r"timed?.?out|internal|unknown.error|server.error|unavailable|gateway|connection", re.I)


def usual_error(status: int, headers: Mapping[str, str]) -> Response:
    """`headers`, with lower-case names, are those that the fault adds."""
    phrase = STATUS_PHRASES.get(status, "Error")
    if status in GATEWAY_STATUSES:
        page = f"<html><body><h1>{status} {phrase}</h1></body></html>\n"
        return Response(status=status, headers=[("Content-Type", "text/html")], body=page.encode())
    if status < 400:
        return json_response(status, {})
    if status == 429 and headers.get("stripe-should-retry") == "true":
        return json_response(status, {"error": _LOCK_TIMEOUT})
    other = {"type": "api_error" if status >= 500 else _INVALID, "message": phrase}
    return json_response(status, {"error": _ERRORS.get(status, other)})


def error_response(
    status: int, kind: str, message: str, code: str = "", headers: Sequence[tuple[str, str]] = ()
) -> Response:
    error = {"type": kind, **({"code": code} if code else {}), "message": message}
    return json_response(status, {"error": error}, headers)


def our_error(status: int, code: str, text: str) -> Response:
    """An error of retrytrap's own, in a form that SDKs show to the user and do not retry."""
    return error_response(status, _INVALID, f"retrytrap: {text}", code, NO_RETRY)
