"""Stripe's v1 idempotency rules.

A key belongs to one account, across all endpoints, and only a POST uses it. It is in one of three states:

    state    a request under the key                      what ends the state
    free     runs                                         `begin`
    running  gets 409                                     `finish`
    stored   gets the stored answer, or 400 if its path   24 hours from the first request
             or parameters are not those of the first

Any answer from a request that ran is stored, even an error. A request that fails validation has not run, and
leaves the key free. `begin` and `finish` are separate so that a key can stay running for as long as needed.
"""

import hashlib
from typing import Literal

import msgspec

from retrytrap.formats.forms import flatten, form_text, params_of
from retrytrap.model.http import Request, Response, json_response

KEY_LIFETIME = 24 * 3600
MAX_KEY_LENGTH = 255


class _KeyRecord(msgspec.Struct, frozen=True, gc=False):
    began: float
    path: str
    digest: bytes
    answer: Response | None = None  # None while the first request still runs


class IdempotencyStore:
    def __init__(self) -> None:
        self._records: dict[tuple[str, str], _KeyRecord] = {}

    def begin(self, request: Request, now: float, account: str = "") -> Response | None:
        """The answer that the key dictates, or None: run the request, and then call `finish`."""
        key = key_of(request)
        if not key:
            return None
        if len(key) > MAX_KEY_LENGTH:
            return _misuse(f"Idempotency keys can be at most {MAX_KEY_LENGTH} characters long.")
        digest = _digest(request)
        record = self._records.get((account, key))
        if record is None or now - record.began > KEY_LIFETIME:
            self._records[account, key] = _KeyRecord(now, request.path, digest)
            return None
        if record.answer is None:
            return _key_in_use(key)
        if record.path != request.path or record.digest != digest:
            return _key_misused(key, "parameters" if record.path == request.path else "endpoint")
        headers = [*record.answer.headers, ("Idempotent-Replayed", "true")]
        return msgspec.structs.replace(record.answer, headers=headers)

    def finish(self, request: Request, answer: Response | None, account: str = "") -> None:
        """Stores the answer under the key. None frees the key: the request was refused before it ran."""
        if key := key_of(request):
            record = self._records.pop((account, key))
            if answer is not None:
                self._records[account, key] = msgspec.structs.replace(record, answer=answer)

    def copy(self) -> "IdempotencyStore":
        other = IdempotencyStore()
        other._records = self._records.copy()
        return other


def key_of(request: Request) -> str:
    key = request.header("idempotency-key") if request.method == "POST" else ""
    return key.encode(errors="backslashreplace").decode()  # a header need not be UTF-8


def _key_in_use(key: str) -> Response:
    error = {
        "type": "invalid_request_error",
        "code": "idempotency_key_in_use",
        "message": f"There is currently another in-progress request using this Idempotent Key: {key}.",
    }
    return json_response(409, {"error": error})


def _key_misused(key: str, what: Literal["parameters", "endpoint"]) -> Response:
    return _misuse(
        f"Keys for idempotent requests can only be used with the same {what} they were first used "
        f"with. Try using a key other than '{key}' if you meant to execute a different request."
    )


def _misuse(message: str) -> Response:
    return json_response(400, {"error": {"type": "idempotency_error", "message": message}})


def _digest(request: Request) -> bytes:
    """Equal for equal parameters, whatever their order and encoding."""
    pairs = sorted((name, form_text(value)) for name, value in flatten(params_of(request)))
    return hashlib.blake2b(repr(pairs).encode(), digest_size=16).digest()
