"""`match` in a scenario: an operation, `tool NAME`, `mutation NAME` or `[METHOD] [HOST][/PATH]`. `*` is any text."""

import fnmatch
import re
from dataclasses import dataclass
from functools import lru_cache

from retrytrap.model.http import Request, normalise_host
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.operations import MODEL

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"}
_CALLED = re.compile(r"(?i:tool|query|mutation) [\w*][\w./*-]*")
_OPERATION = re.compile(r"[a-z][a-z0-9_-]*")


@dataclass(frozen=True)
class Selector:
    operation: str = ""
    called: str = ""
    method: str = "*"
    host: str = ""  # "" is any of the default provider's
    path: str = "*"

    def selects(self, request: Request, api_request: ApiRequest) -> bool:
        if self.operation:
            return api_request.operation.is_named(self.operation)
        if self.called:
            return fnmatch.fnmatchcase(api_request.called, self.called)
        if self.host:
            on_host = any(fnmatch.fnmatchcase(name, self.host) for name in (request.host, request.authority))
        else:
            on_host = DEFAULT_PROVIDER.owns(request.host)
        return (
            on_host and self.method in ("*", request.method) and fnmatch.fnmatchcase(request.path, self.path)
        )


@lru_cache(maxsize=1024)
def parse_selector(text: str) -> Selector:
    """Raises ValueError, with the cure, if the text is neither form."""
    words = text.split()
    if _CALLED.fullmatch(" ".join(words)):
        return Selector(called=f"{words[0].lower()} {words[1]}")
    method = words.pop(0).upper() if words and words[0].upper() in _METHODS else ""
    if not method and len(words) == 1 and _OPERATION.fullmatch(name := words[0].lower()):
        return Selector(operation=name)
    if len(words) == 2 and "." in words[0] and words[1].startswith("/"):
        words = ["".join(words)]
    if len(words) > 1 or not (method or words) or "?" in text:
        raise ValueError(
            f"{text!r} is neither an operation, such as refund, nor a request, such as POST /v1/refunds"
            " (a query goes in `params`)"
        )
    host, slash, path = re.sub(r"^https?://", "", words[0] if words else "").partition("/")
    pattern = re.sub(r"\{[^/{}]*\}", "*", slash + path) or "*"
    return Selector(method=method or "*", host=normalise_host(host), path=pattern)


def selector_for(request: Request, api_request: ApiRequest) -> str:
    """An operation where that says enough. A path's ids and a host's port may differ from run to run."""
    is_nameless = api_request.operation.nature == "unclassified" or (
        api_request.graphql and api_request.harmless
    )
    if is_nameless and _CALLED.fullmatch(api_request.called):
        return api_request.called
    if (
        api_request.operation.nature not in ("harmless", "unclassified")
        or api_request.operation is MODEL
        or api_request.mcp
    ):
        return api_request.operation.name
    path = re.sub(r"(?<=/)(?!v\d+(?:/|$))[^/]*[\d\[*?][^/]*", "*", request.path)
    return f"{request.method} {'' if DEFAULT_PROVIDER.owns(request.host) else request.host}{path}"
