"""What HTTP itself says of a request to an API that nothing describes."""

import re
from fnmatch import fnmatchcase
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.formats.json import id_of
from retrytrap.model.http import Request
from retrytrap.providers.requests import DELETE, MODEL, READ, UNCLASSIFIED, UPDATE, ApiRequest, Operation

_KEY_HEADERS = ("idempotency-key", "x-idempotency-key", "idempotency-token", "paypal-request-id")
KEY_PARAMS = ("idempotency_key", "idempotencyKey", "IdempotencyKey", "ClientToken")
_ID_FIELDS = ("id", "Id", "ID", "uuid", "sid", "message_id", "messageId", "MessageId", "MessageID", "ts")
_METHODS = {"GET": READ, "HEAD": READ, "OPTIONS": READ, "PUT": UPDATE, "PATCH": UPDATE, "DELETE": DELETE}

_MODEL_HOSTS = frozenset(
    """api.openai.com api.anthropic.com generativelanguage.googleapis.com api.mistral.ai api.cohere.com
    api.cohere.ai api.groq.com api.together.xyz api.together.ai api.deepseek.com api.x.ai api.perplexity.ai
    api.fireworks.ai api.cerebras.ai api.voyageai.com openrouter.ai router.huggingface.co""".split()  # noqa: SIM905
)
_MODEL_HOST_PATTERNS = ("*.openai.azure.com", "*aiplatform.googleapis.com", "bedrock-runtime.*.amazonaws.com")
_MODEL_PATHS = (
    "/chat/completions",
    "/v1/completions",
    "/embeddings",
    ":generateContent",
    ":streamGenerateContent",
)
# Other services send real messages at paths like these, so the body must name a model too.
_SHARED_PATHS = ("/v1/messages", "/v1/messages/count_tokens", "/responses", "/api/chat", "/api/generate")
# These start work that is paid for each time, though they are on a model's host.
_JOBS = re.compile(r"(?:/batches|/(?:batch|fine_tuning)/jobs|/tunedModels|[a-z]Jobs|:batchGenerateContent)$")


def is_model_api(request: Request) -> bool:
    host, path = request.host, request.path.rstrip("/")
    if request.method == "POST" and _JOBS.search(path):
        return False
    if host in _MODEL_HOSTS or path.endswith(_MODEL_PATHS):
        return True
    if path.endswith(_SHARED_PATHS) and isinstance(body := request.json(), dict) and "model" in body:
        return True
    return any(fnmatchcase(host, pattern) for pattern in _MODEL_HOST_PATTERNS)


def describe(request: Request, headers: dict[str, str], params: Params) -> ApiRequest:
    keys = [*map(headers.get, _KEY_HEADERS), *map(id_of, map(params.get, KEY_PARAMS))]
    return ApiRequest(
        kind=_operation(request, params),
        api=request.host,
        method=request.method,
        path=request.path,
        params=params,
        key=next(filter(None, keys), ""),
    )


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
