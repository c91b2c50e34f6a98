"""A cassette as JSON that diffs well: a field to a line, a body in lines. Nothing is lost on the way."""

import base64
import json
import re
from typing import Any, TextIO

import msgspec

from retrytrap.model.errors import InputError
from retrytrap.model.http import normalise_host
from retrytrap.model.recording import Exchange, Header, Note, Recording

FORMAT = "retrytrap"
VERSION = 1

# Common layouts of JSON. A body is stored as readable data only if one of these reproduces it byte for byte.
_LAYOUTS: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":")},
    "spaced": {},
    "indented": {"indent": 2},
}


class _TextForm(msgspec.Struct, kw_only=True):
    format: str
    version: int
    header: Header
    sealed: bool = True
    foreign: str = ""
    notes: list[Note] = []
    exchanges: list[Exchange] = []


def write_text(recording: Recording, out: TextIO) -> None:
    head = _TextForm(
        format=FORMAT,
        version=VERSION,
        header=recording.header,
        sealed=recording.sealed,
        foreign=recording.foreign,
        notes=recording.notes,
    )
    out.write(_dump(msgspec.to_builtins(head)).removesuffix("]\n}"))
    for index, exchange in enumerate(recording.exchanges):
        out.write(f"{',' * bool(index)}\n" + re.sub("(?m)^", "    ", _dump(exchange_data(exchange))))
    out.write("\n  ]\n}\n")


def exchange_data(exchange: Exchange) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(exchange, builtin_types=(bytes,))
    for message in _messages(data):
        if "headers" in message:
            message["headers"] = [f"{name}: {value}" for name, value in message["headers"]]
        if "body" in message:
            message |= _body_fields(message.pop("body"))
    return data


def is_text_cassette(document: Any) -> bool:
    return isinstance(document, dict) and str(document.get("format")).lower() == FORMAT


def read_text_cassette(document: dict[str, Any], path: str) -> Recording:
    """The recording as the file has it: not yet redacted."""
    location = "version"
    try:
        if (version := msgspec.convert(document.get("version"), int, strict=False)) > VERSION:
            raise InputError(
                f"{path}: this text cassette has format version {version}, which is newer than this retrytrap"
                f" reads (up to {VERSION}). Upgrade retrytrap."
            )
        for number, exchange in enumerate(document.get("exchanges") or [], 1):
            location = f"exchange #{number}"
            exchange["seq"], request = number, exchange["request"]
            request["method"] = request["method"].strip().upper()
            request["host"] = normalise_host(request["host"].strip())
            if not re.fullmatch(r"[A-Z][A-Z0-9_-]*", request["method"]):
                raise msgspec.ValidationError("its method is not a word such as POST")
            for message in _messages(exchange):
                message["headers"] = [line.partition(": ")[::2] for line in message.get("headers") or []]
                message["body"] = _body(message)
        location = "a field"
        found = msgspec.convert(document, _TextForm, strict=False)
        msgspec.msgpack.encode(found)  # JSON can spell half a character, which no cassette holds
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = error if isinstance(error, msgspec.ValidationError) else "it is not as `export` writes it"
        raise InputError(
            f"{path}: {location} cannot be read: {reason}. Fix it, or export it again."
        ) from None
    return Recording(
        path=path,
        header=found.header,
        exchanges=found.exchanges,
        notes=found.notes,
        sealed=found.sealed,
        foreign=found.foreign,
    )


def _dump(data: Any) -> str:
    return json.dumps(data, indent=2)


def _messages(exchange: dict[str, Any]) -> list[dict[str, Any]]:
    outcome = exchange.get("outcome") or {}
    return list(filter(None, (exchange["request"], outcome.get("answer"), outcome.get("shown"))))


def _body_fields(body: bytes) -> dict[str, Any]:
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(body).decode()}
    if text.startswith(("{", "[")) and text.count("[") + text.count("{") < 10**4 and _depth(text) < 50:
        for layout in _LAYOUTS:
            try:
                if _laid_out(data := msgspec.json.decode(body), layout) == body:
                    return {"layout": layout, "json": data}
            except ValueError:
                break
    return {"text": re.findall(r"[^\n&]*[\n&]|[^\n&]+", text)}


def _depth(text: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", re.sub(r'"(?:[^"\\]|\\.)*+"', "", text)):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    return deepest


def _laid_out(data: Any, layout: str) -> bytes:
    return json.dumps(data, ensure_ascii=False, **_LAYOUTS[layout]).encode()


def _body(message: dict[str, Any]) -> bytes:
    if "json" in message:
        return _laid_out(message["json"], message.get("layout", "compact"))
    if "base64" in message:
        return base64.b64decode(message["base64"])
    return "".join(message.get("text") or []).encode()
