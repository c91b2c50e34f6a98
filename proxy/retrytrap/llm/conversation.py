"""The one form to which every request to a model is reduced."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

_KEY_NAME = re.compile(r"idempoten|dedup|nonce|request_?id", re.I)


@dataclass
class TextItem:
    role: Literal["system", "user", "assistant", "other"]
    text: str


@dataclass
class ToolCall:
    """It holds its own result, so the order in which parallel results came plays no part."""

    id: str
    name: str
    arguments: Any
    result: str | None = None
    is_error: bool = False  # the request marks the result as one

    @property
    def idempotency_keys(self) -> dict[str, str]:
        """The arguments that are named like one."""
        given = self.arguments.items() if isinstance(self.arguments, dict) else ()
        return {name: value for name, value in given if isinstance(value, str) and _KEY_NAME.search(name)}


Item = TextItem | ToolCall


@dataclass
class Conversation:
    """Also the form of an answer, which has items alone."""

    dialect: str = ""  # "" for a request that is no conversation, or in a format that we do not read
    streamed: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # the model, its tools, and all else that counts
    labels: dict[str, Any] = field(default_factory=dict)  # what changes no answer, such as a cache key
    items: list[Item] = field(default_factory=list)
    result_order: list[str] = field(default_factory=list)  # of the tools, by name

    def __post_init__(self) -> None:
        # So that a result need not search all of a long conversation for its call.
        self._waiting: list[ToolCall] = []
        self._looked_at = 0

    @property
    def calls(self) -> list[ToolCall]:
        return [item for item in self.items if isinstance(item, ToolCall)]

    def say(self, role: object, text: str) -> None:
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
        """Gemini's calls need have no id, and are then answered by name, in order."""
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
