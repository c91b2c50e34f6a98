"""Idempotency keys."""

import re

from retrytrap.model.http import Response, json_response


def is_placeholder(key: str) -> bool:
    """Whether another recorder's filter left this. Requests that share one did not share a key."""
    return bool(re.search(r"^[<\[{*]|redacted|filtered|xxxx", key, re.IGNORECASE))


def key_in_use(key: str) -> Response:
    error = {
        "type": "invalid_request_error",
        "code": "idempotency_key_in_use",
        "message": f"There is currently another in-progress request using this Idempotent Key: {key}.",
    }
    return json_response(409, {"error": error})


def key_misused(key: str, what: str = "parameters") -> Response:
    return _misuse(
        f"Keys for idempotent requests can only be used with the same {what} they were first used "
        f"with. Try using a key other than '{key}' if you meant to execute a different request."
    )


def _misuse(message: str) -> Response:
    return json_response(400, {"error": {"type": "idempotency_error", "message": message}})
