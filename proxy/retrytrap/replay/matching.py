"""When two requests mean the same, however each was spelled."""

import hashlib
import re
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import msgspec

from retrytrap.forms import flatten, form_pairs, multipart_pairs, nest
from retrytrap.model import Request, is_stripe
from retrytrap.replay import jsonrpc
from retrytrap.replay.settings import ReplaySettings

Route = tuple[str, str, str]
Fields = list[tuple[str, str]]

# These say whose data is meant, or which part of it.
_MATCHED_HEADERS = ("stripe-account", "stripe-context", "range", "x-amz-target")
# A replay usually runs with a dummy credential, wherever the API takes it.
_QUERY_CREDENTIALS = frozenset({"key", "api_key", "apikey", "api-key", "access_token", "client_secret"})
_BODY_CREDENTIALS = _QUERY_CREDENTIALS - {"key"}

_NOT_JSON = object()
_name = itemgetter(0)


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode
_encode = msgspec.json.Encoder(order="sorted").encode


class Matcher:
    def __init__(self, settings: ReplaySettings) -> None:
        self._headers = {*_MATCHED_HEADERS, *(name.lower() for name in settings.match_headers)}
        self._patterns = [re.compile(pattern) for pattern in settings.volatile_patterns]
        names = "|".join(_field_pattern(name) for name in settings.volatile)
        self._volatile = re.compile(names).match if names else None

    def route(self, request: Request) -> Route:
        return request.method, request.authority, self._steady(unquote(request.path))

    def fingerprint(self, request: Request, route: Route | None = None) -> int:
        """Equal for requests that match. Only good within one process."""
        return hash((route or self.route(request), *self.fields(request, whole_json=True)))

    def fields(self, request: Request, *, whole_json: bool = False) -> Fields:
        """All that is matched beside the route, in order of name.

        `whole_json` lets a JSON body be one field, which is much quicker and no use to a reader.
        """
        fields = _form_fields(form_pairs(request.query), _QUERY_CREDENTIALS) if request.query else []
        content_type = ""
        for name, value in request.headers:
            name = name.lower()
            if name == "content-type":
                content_type = value
            elif name in self._headers:
                fields.append((f"header {name}", value))
        adjusted = self._volatile or self._patterns
        if request.body:
            fields += _body_fields(request.body, content_type, whole_json and not adjusted)
        if adjusted:
            fields = [(name, self._steady(value)) for name, value in fields if not self._is_volatile(name)]
        if is_stripe(request.host):
            fields = _expand_as_set(fields)
        fields.sort(key=_name)  # stable: the values of a repeated name keep their order
        return fields

    def _is_volatile(self, name: str) -> bool:
        return bool(self._volatile and self._volatile(name))

    def _steady(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub("*", text)
        return text


def _field_pattern(name: str) -> str:
    """Matches the bracketed names of a field and of all within it."""
    name = name.strip()
    words = re.findall(r"[^\[\].]+", name.replace("[]", "[*]"))
    first, *rest = (re.escape(word).replace(r"\*", r"[^\[\]]*") for word in words)
    nested = first + "".join(rf"\[{word}\]" for word in rest) if rest else rf"{first}|.*\[{first}\]"
    return rf"(?:{nested}|{re.escape(name)})(?:\[|$)"


def _body_fields(body: bytes, content_type: str, whole_json: bool) -> Fields:
    document = _json(body)
    if document is not _NOT_JSON:
        if whole_json or not document:
            return [("body", _encode(document).decode())]
        return [(name, _encode(value).decode()) for name, value in flatten(document)]
    kind = content_type.lower()
    if not kind or "x-www-form-urlencoded" in kind:
        text = body.decode(errors="backslashreplace")
        return _form_fields(form_pairs(text), _BODY_CREDENTIALS)
    if kind.startswith("multipart/") and (parts := multipart_pairs(body, content_type)):
        return _form_fields([(name, _text(value)) for name, value in parts], _BODY_CREDENTIALS)
    return [("body", _text(body))]


def _json(body: bytes) -> Any:
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not body.startswith((b"{", b"[")):
        return _NOT_JSON
    try:
        document = jsonrpc.without_ids(_decode(body))
    except (ValueError, RecursionError):
        return _NOT_JSON
    if isinstance(document, dict):
        for name in _BODY_CREDENTIALS.intersection(document):
            del document[name]
    return document


def _form_fields(pairs: Fields, credentials: frozenset[str]) -> Fields:
    fields = [pair for pair in pairs if pair[0] not in credentials and "[]" not in pair[0]]
    if len(fields) < len(pairs):  # `a[]=x` is `a[0]=x`
        fields += flatten(nest([pair for pair in pairs if "[]" in pair[0]]))
    return fields


def _expand_as_set(fields: Fields) -> Fields:
    others = [field for field in fields if not field[0].startswith("expand[")]
    if len(others) == len(fields):
        return fields
    return [*others, ("expand", ", ".join(sorted(v for name, v in fields if name.startswith("expand["))))]


def _text(content: str | bytes) -> str:
    if isinstance(content, str):
        return content
    try:
        return content.decode()
    except UnicodeDecodeError:
        return f"({len(content)} bytes, SHA-256 {hashlib.sha256(content).hexdigest()})"
