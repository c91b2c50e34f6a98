"""Stripe's v1 idempotency rules.

A key belongs to one account, across all endpoints, and only a POST uses it. For 24 hours after a request has run,
another under its key gets the stored answer, or 400 if its path or parameters differ. Even an error is stored, but
a request that fails validation has not run, and leaves the key free.

The twin answers one request at a time, so it never finds a key in use. Stripe's 409 for that is staged by a fault.
"""

import hashlib

import msgspec

from retrytrap.formats.forms import flatten, form_text, params_of
from retrytrap.model.http import Request, Response, json_response

KEY_LIFETIME = 24 * 3600
MAX_KEY_LENGTH = 255


class _FirstUse(msgspec.Struct, frozen=True, gc=False):
    time: float
    path: str
    digest: bytes
    answer: Response


class IdempotencyStore(dict[tuple[str, str], _FirstUse]):
    """The first use of each key, by account and key."""

    def answer_to(self, request: Request, account: str, now: float) -> Response | None:
        """The answer that the request's key dictates, or None if the request is to run."""
        key = key_of(request)
        if len(key) > MAX_KEY_LENGTH:
            return _misuse(f"Idempotency keys can be at most {MAX_KEY_LENGTH} characters long.")
        first = self.get((account, key))
        if first is None or now - first.time > KEY_LIFETIME:
            return None
        if first.path != request.path or first.digest != _digest(request):
            what = "parameters" if first.path == request.path else "endpoint"
            return _misuse(
                f"Keys for idempotent requests can only be used with the same {what} they were first used "
                f"with. Try using a key other than '{key}' if you meant to execute a different request."
            )
        headers = [*first.answer.headers, ("Idempotent-Replayed", "true")]
        return msgspec.structs.replace(first.answer, headers=headers)

    def remember(self, request: Request, account: str, now: float, answer: Response) -> None:
        if key := key_of(request):
            self[account, key] = _FirstUse(now, request.path, _digest(request), answer)


def key_of(request: Request) -> str:
    key = request.header("idempotency-key") if request.method == "POST" else ""
    return key.encode(errors="backslashreplace").decode()  # a header need not be UTF-8


def _misuse(message: str) -> Response:
    return json_response(400, {"error": {"type": "idempotency_error", "message": message}})


def _digest(request: Request) -> bytes:
    """Equal for equal parameters, whatever their order and encoding."""
    pairs = sorted((name, form_text(value)) for name, value in flatten(params_of(request)))
    return hashlib.blake2b(repr(pairs).encode(), digest_size=16).digest()
