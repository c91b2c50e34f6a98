"""Reads requests and answers in whichever vendor's format they have, and writes answers."""

import re
import sys
from collections.abc import Callable
from typing import Any

import msgspec

from retrytrap.formats.forms import params_of
from retrytrap.formats.json import id_of, parsed
from retrytrap.formats.sse import documents_of
from retrytrap.llm.conversation import Conversation, json_text
from retrytrap.llm.vendors import (
    Anthropic,
    Chat,
    Gemini,
    Json,
    Responses,
    input_of,
    objects,
    response_in,
    string_at,
)
from retrytrap.model.http import Request, Response, json_response

# The fields by which a request to OpenAI's Responses refers to an earlier one.
_REFERENCES = ("previous_response_id", "conversation")

# Removes from a body the values that the user's settings call volatile.
Steady = Callable[[Json], Json]

_DIALECTS = {dialect.name: dialect for dialect in (Chat(), Responses(), Anthropic(), Gemini())}
# The fields of a request that do not affect what the model says.
_LABELS = frozenset(
    """stream stream_options prompt_cache_key prompt_cache_retention cache_control user safety_identifier
    metadata labels store include service_tier session_id""".split()  # noqa: SIM905
)
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")


class StoredItems:
    """What OpenAI stores of a conversation, so that a request can refer to earlier items by id."""

    def __init__(self) -> None:
        # By the id of an item, a response or a conversation. Items are interned JSON, since most are repeated.
        self._items: dict[str, list[str]] = {}

    def learn(self, body: Json, answer: list[Json]) -> None:
        response = response_in(answer)
        output = [sys.intern(json_text(item)) for item in response["output"]]
        for item, text in zip(response["output"], output, strict=True):
            self._items[string_at(item, "id")] = [text]
        whole = [sys.intern(json_text(item)) for item in self.spelt_out(body)["input"]] + output
        for id in filter(None, (id_of(response), id_of(body.get("conversation")))):
            self._items[id] = whole

    def spelt_out(self, body: Json) -> Json:
        """The request with every item that it refers to, as far as we have seen them."""
        body, items = dict(body), list[Json]()
        for name in _REFERENCES:
            if (id := id_of(body.get(name))) in self._items or name == "conversation":
                items += map(parsed, self._items.get(id or "", ()))
                body.pop(name, None)
        for item in input_of(body):
            is_reference = item.get("type") == "item_reference" or item.keys() == {"id"}
            known = self._items.get(string_at(item, "id")) if is_reference else None
            items += map(parsed, known) if known else [item]
        return body | {"input": items}


class Reader:
    """Reads the requests of one run. They must come in order, since one may refer to an earlier answer."""

    def __init__(self, steady: Steady = lambda body: body) -> None:
        self.stored = StoredItems()
        self._steady = steady

    def read(self, request: Request) -> Conversation:
        body = body if isinstance(body := request.json(), dict) else {}
        dialect = next(
            (each for each in _DIALECTS.values() if body and each.is_spoken_in(request, body)), None
        )
        if not dialect:
            params = {name: value for name, value in params_of(request).items() if name != "key"}
            unread = {"body": request.body} if request.body and not params else {}
            return Conversation(
                settings={"request": f"{request.method} {request.path}", **self._steady(params), **unread}
            )
        body = self._steady(self.stored.spelt_out(body) if dialect.name == Responses.name else body)
        conversation = Conversation(
            dialect.name, streamed=body.get("stream") is True or ":stream" in request.path
        )
        dialect.read(body, conversation)
        if model := _MODEL_IN_PATH.search(request.path):
            conversation.settings["model"] = model[1]
        for name, value in body.items():
            if name not in dialect.parts and value not in (None, [], {}):
                kept = conversation.labels if name in _LABELS else conversation.settings
                kept[name] = _by_name(value) if name == "tools" else value
        return conversation

    def learn(self, request: Request, answer: Response) -> None:
        if request.path.rstrip("/").endswith("/responses") and isinstance(body := request.json(), dict):
            self.stored.learn(body, documents_in(answer))


def documents_in(answer: Response) -> list[Json]:
    documents = list(map(parsed, documents_of(answer)))
    return objects(documents[0] if documents and isinstance(documents[0], list) else documents)


def read_answer(dialect: str, answer: Response) -> Conversation:
    said = Conversation(dialect)
    if dialect:
        _DIALECTS[dialect].read_answer(documents_in(answer), said)
    return said


def write_answer(said: Conversation, asked: Conversation, request: Request) -> Response:
    """The answer in the format that the request asks for, with new ids."""
    dialect = _DIALECTS[asked.dialect]
    written = dialect.write(said, string_at(asked.settings, "model"))
    if not asked.streamed:
        return json_response(200, written)
    if dialect.name == Gemini.name and "alt=sse" not in request.query:
        return json_response(200, dialect.events(written))
    events = [
        (f"event: {event['type']}\n".encode() if "type" in event else b"")
        + b"data: %s\n\n" % msgspec.json.encode(event)
        for event in dialect.events(written)
    ]
    events += [b"data: [DONE]\n\n"] * (dialect.name == Chat.name)
    headers, chunks = [("Content-Type", "text/event-stream")], [(0.0, len(event)) for event in events]
    return Response(status=200, headers=headers, body=b"".join(events), chunks=chunks)


def _by_name(tools: Any) -> Any:
    """Keys the tools by name, so that their order is ignored and a difference can name its tool."""
    named = {}
    for tool in objects(tools):
        for each in objects(tool.get("functionDeclarations") or [tool.get("function") or tool]) or [tool]:
            spec = {name: value for name, value in each.items() if name != "cache_control"}
            named[string_at(each, "name") or json_text(spec)] = spec
    return named or tools
