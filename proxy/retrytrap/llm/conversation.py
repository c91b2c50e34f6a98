"""The one form to which every request to a model is reduced."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

_KEY_NAME = re.compile(r"idempoten|dedup|nonce|request_?id", re.I)
_sorted_json = msgspec.json.Encoder(order="sorted").encode


@dataclass
class TextItem:
    role: Literal["system", "user", "assistant", "other"]
    text: str


@dataclass
class ToolCall:
    """A call holds its own result, so the order in which the results of parallel calls arrived does not matter."""

    id: str
    name: str
    arguments: Any
    result: str | None = None
    is_error: bool = False  # the request marks the result as an error

    @property
    def idempotency_keys(self) -> dict[str, str]:
        """The arguments whose names suggest an idempotency key."""
        given = self.arguments.items() if isinstance(self.arguments, dict) else ()
        return {name: value for name, value in given if isinstance(value, str) and _KEY_NAME.search(name)}


Item = TextItem | ToolCall


@dataclass
class Conversation:
    """A request to a model. An answer has this form too, with only its items filled in."""

    dialect: str = ""  # "" for a request that is no conversation, or in a format that we do not read
    streamed: bool = False
    settings: dict[str, Any] = field(
        default_factory=dict
    )  # the model, its tools, and whatever else affects an answer
    labels: dict[str, Any] = field(default_factory=dict)  # what affects no answer, such as a cache key
    items: list[Item] = field(default_factory=list)
    result_order: list[str] = field(default_factory=list)  # the tools' names, in the order of their results

    def __post_init__(self) -> None:
        # The calls that still lack a result, so that `add_result` need not search all of a long conversation.
        self._waiting: list[ToolCall] = []
        self._looked_at = 0

    @property
    def calls(self) -> list[ToolCall]:
        return [item for item in self.items if isinstance(item, ToolCall)]

    def say(self, role: object, text: str) -> None:
        """Adds a message, unless it is blank. `role` is in the vendor's own words."""
        match role if text.strip() else None:
            case "system" | "developer":
                self.items.append(TextItem("system", text.strip()))
            case "assistant" | "model":
                self.items.append(TextItem("assistant", text.strip()))
            case "user" | "":
                self.items.append(TextItem("user", text.strip()))
            case str():
                self.items.append(TextItem("other", text.strip()))

    def add_result(self, id: str, name: str, result: str, *, is_error: bool = False) -> None:
        """Gives a call its result. Gemini's calls may have no id, and are then matched by name, in order."""
        self._waiting += [item for item in self.items[self._looked_at :] if isinstance(item, ToolCall)]
        self._looked_at = len(self.items)
        waiting = self._waiting = [call for call in self._waiting if call.result is None]
        found = [call for call in waiting if id and call.id == id] or [
            call for call in waiting if call.name == name or not (id or name)
        ]
        if not found:
            return self.say("other", f"result: {result}")
        found[0].result, found[0].is_error = result, is_error
        self.result_order.append(found[0].name)


def json_text(value: Any) -> str:
    """With sorted keys, so that equal values give equal text."""
    return _sorted_json(value).decode()
