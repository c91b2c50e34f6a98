"""When two conversations are the same, and how they differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby

from retrytrap.formats.differences import difference
from retrytrap.formats.forms import flatten
from retrytrap.formats.json import parsed
from retrytrap.llm.conversation import Conversation, Item, ToolCall
from retrytrap.llm.dialects.interface import json_text
from retrytrap.llm.varying import Template, Token, template_of

# Each request repeats all the texts of the one before.
_template = lru_cache(maxsize=2048)(template_of)
_ASPECTS = {"id": "ids", "date": "dates", "time": "dates", "folder": "folders"}


class Pattern:
    """A conversation, less all that may differ between runs."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.parts = dict(_parts(conversation))
        # Ids may be renamed, but two that were one must stay one.
        numbers: dict[str, int] = {}
        ids = (numbers.setdefault(token.text, len(numbers)) for token in self.tokens if token.kind == "id")
        self.key = hash((*((name, part.text) for name, part in self.parts.items()), *ids))

    @cached_property
    def tokens(self) -> list[Token]:
        return [token for part in self.parts.values() for token in part.tokens]

    @property
    def outline(self) -> int:
        """Equal for conversations that differ only in the tools' results and in the model's own words."""
        counted = (
            pair for pair in self.parts.items() if not pair[0].startswith(("the result", "the model's"))
        )
        return hash(tuple((name, part.text) for name, part in counted))

    def renaming(self, recorded: "Pattern") -> dict[str, str]:
        """From the recorded tokens to ours. A date stays, or a replay's next request would not be the recorded one."""
        found: dict[str, str] = {}
        shared = [
            (recorded.parts[name], part)
            for name, part in self.parts.items()
            if part.tokens and name in recorded.parts
        ]
        for old, new in sorted(shared, key=lambda pair: pair[0].text != pair[1].text):
            ours: defaultdict[str, list[str]] = defaultdict(list)
            for token in reversed(new.tokens):
                ours[token.family].append(token.text)
            for token in old.tokens:
                if token.kind != "date" and ours[token.family]:
                    found.setdefault(token.text, ours[token.family].pop())
        return found

    def in_common(self, recorded: "Pattern") -> int:
        return (Counter(self.tokens) & Counter(recorded.tokens)).total()

    def looseness(self, recorded: "Pattern") -> tuple[str, ...]:
        """What was set aside to match the two."""
        old, new = recorded.conversation, self.conversation
        found = sorted({_ASPECTS[token.kind] for token in {*self.tokens} ^ {*recorded.tokens}})
        found += ["tool-call ids"] * ({call.id for call in old.calls} != {call.id for call in new.calls})
        is_reordered = old.result_order != new.result_order and sorted(old.result_order) == sorted(
            new.result_order
        )
        found += ["the order of tool results"] * is_reordered
        return *found, *(
            name for name in old.labels | new.labels if old.labels.get(name) != new.labels.get(name)
        )

    def distance(self, recorded: "Pattern") -> int:
        return len({name for name, _ in self._texts().items() ^ recorded._texts().items()})

    def difference(self, recorded: "Pattern") -> str:
        return difference(recorded._texts(), self._texts()) or "it repeats its ids in other places"

    def _texts(self) -> dict[str, str]:
        return {name: part.text for name, part in self.parts.items()}


def call_template(call: ToolCall) -> Template:
    """A call that is made again with another idempotency key is still the same call."""
    whole = _template(f"{call.name} {json_text(call.arguments)}")
    if not (keys := call.idempotency_keys):
        return whole
    keyless = call.arguments | dict.fromkeys(keys, "")
    return Template(_template(f"{call.name} {json_text(keyless)}").text, whole.tokens)


def result_template(call: ToolCall) -> Template:
    return _result_template(call.result or "", call.is_error)


@lru_cache(maxsize=2048)
def _result_template(text: str, is_error: bool) -> Template:
    document = parsed(text) if text.startswith(("{", "[")) else None
    return template_of("(an error) " * is_error + (text if document is None else json_text(document)))


def _parts(conversation: Conversation) -> Iterator[tuple[str, Template]]:
    """Each under a name by which a difference can be told."""
    for name, value in sorted(conversation.settings.items()):
        if name == "model":
            yield name, Template(str(value), ())  # the date in a model's name counts
        elif isinstance(value, dict):
            fields = sorted(flatten(value, name), key=lambda field: field[0])
            yield from ((field, _template(json_text(leaf))) for field, leaf in fields)
        else:
            yield name, _template(json_text(value))
    seen: Counter[str] = Counter()

    def numbered(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else f"{name} ({seen[name]})"

    for item in _in_order(conversation.items):
        if isinstance(item, ToolCall):
            yield (name := numbered(f"the call of {item.name}")), call_template(item)
            if item.result is not None:
                yield name.replace("call", "result", 1), result_template(item)
        elif item.role == "system":
            yield numbered("the system prompt"), _template(item.text, folders=True)
        else:
            name = {"user": "the user's message", "assistant": "the model's message"}.get(
                item.role, "an item"
            )
            yield numbered(name), _template(item.text)


def _in_order(items: Iterable[Item]) -> Iterator[Item]:
    """Some frameworks list parallel calls as they finish."""
    for _, run in groupby(items, key=type):
        yield from sorted(
            run, key=lambda item: call_template(item).text if isinstance(item, ToolCall) else ""
        )
