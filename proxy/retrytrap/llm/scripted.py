"""The scripted model that stands in when a fault has taken a conversation off its recording.

It does the worst that a model is likely to do, so that a pass says the tools are safe whatever a model decides:

    a tool's result is                          it
    the recorded one                            goes on with the recording
    a failure                                   makes the same call again, and after REPEATS times gives up
    anything else, such as "already refunded"   goes on with the recording all the same

A result is a failure if it is marked as one, if it has an error's words, or if a request failed while the tool ran.
A wrong guess does no harm: a safe tool is safe under either choice.
"""

import re
from dataclasses import dataclass, replace

from retrytrap.formats.json import parsed
from retrytrap.llm.answers import made_up_uuids
from retrytrap.llm.conversation import Conversation, TextItem, ToolCall, json_text
from retrytrap.llm.failures import call_key, looks_failed, without_repeats
from retrytrap.llm.library import Library, RecordedAnswer
from retrytrap.llm.matching import Pattern, result_template, template_of

REPEATS = 3
GIVES_UP = "I could not finish this: the {} tool kept failing, so I have stopped. A person should check what was done."


@dataclass
class Rejoined:
    """A conversation that can go on with a recorded answer."""

    now: Pattern
    recorded: Pattern
    answer: RecordedAnswer
    assumed: bool  # the recorded model never saw these results


class ScriptedModel:
    def __init__(self, library: Library) -> None:
        self.failed_requests = 0
        self._library = library
        self._called_at: dict[str, int] = {}  # how many requests had failed when a call was last made
        self._met_failure: dict[tuple[str, str, str | None, int], bool] = {}

    def note_calls(self, said: Conversation) -> None:
        self._called_at |= {call_key(call): self.failed_requests for call in said.calls}

    def reply(self, asked: Conversation) -> Conversation | Rejoined | None:
        """Its own answer or a recorded one. None if more than the tools' results differs from the recording."""
        task = _since_last_start(asked)
        settled, failed = without_repeats(task, self._has_failed)
        if not failed:
            return self._rejoined(Pattern(settled), restarted=task is not asked)
        if any(call_key(call) not in self._library.results for call, _ in failed):
            return None
        if spent := [call.name for call, tries in failed if tries > REPEATS]:
            return Conversation(items=[TextItem("assistant", GIVES_UP.format(spent[0]))])
        given = given_text(asked)
        return Conversation(items=[_again(call, given) for call, _ in failed])

    def _has_failed(self, call: ToolCall, tries: int) -> bool:
        key = call_key(call)
        if result_template(call).text in self._library.results.get(key, ()):
            return False
        # This is decided when the result is first seen, so that the call is not blamed for a later failure.
        met_failure = self.failed_requests > self._called_at.get(key, self.failed_requests)
        met_failure = self._met_failure.setdefault((call.id, key, call.result, tries), met_failure)
        return met_failure or looks_failed(call)

    def _rejoined(self, now: Pattern, *, restarted: bool) -> Rejoined | None:
        def answers_a_failure(recorded: Pattern) -> bool:
            ours = {result_template(call).text for call in now.conversation.calls}
            return any(
                looks_failed(call) and result_template(call).text not in ours
                for call in recorded.conversation.calls
            )

        found = [
            pair for pair in self._library.by_outline.get(now.outline, ()) if not answers_a_failure(pair[0])
        ]
        if not found:
            return None
        recorded, answer = min(found, key=lambda pair: (now.distance(pair[0]), -now.in_common(pair[0])))
        return Rejoined(now, recorded, answer, assumed=restarted or now.distance(recorded) > 0)


def given_text(conversation: Conversation) -> str:
    """All the text that the model did not write itself. Failures are left out, since they may quote its call."""
    said = [
        item.text for item in conversation.items if isinstance(item, TextItem) and item.role != "assistant"
    ]
    results = [call.result or "" for call in conversation.calls if not looks_failed(call)]
    return "\n".join([json_text(conversation.settings), *said, *results])


def _again(call: ToolCall, given: str) -> ToolCall:
    """The same call, with new values for the UUIDs and idempotency keys that the model made up."""
    text = json_text(call.arguments)
    for old, new in made_up_uuids(call.arguments, given).items():
        text = text.replace(old, new)
    arguments = parsed(text)
    for name, key in call.idempotency_keys.items():
        known = given + json_text(arguments | {name: ""})
        if arguments[name] == key and any(part not in known for part in re.findall(r"[^\W_]*\d[^\W_]*", key)):
            arguments[name] = f"{key}-again"
    return ToolCall(call.id, call.name, arguments)


def _since_last_start(conversation: Conversation) -> Conversation:
    """A framework that keeps its history adds the task to it again, and the scripted model then starts over."""
    items = conversation.items
    asks = [
        (at, template_of(item.text).text)
        for at, item in enumerate(items)
        if isinstance(item, TextItem) and item.role == "user"
    ]
    starts = [at for at, text in asks if text == asks[0][1]]
    if len(starts) < 2:
        return conversation
    return replace(conversation, items=items[: starts[0]] + items[starts[-1] :])
