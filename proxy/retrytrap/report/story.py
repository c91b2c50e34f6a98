"""A recording in a few words an exchange, for `show` and the HTML report. The text is not yet made safe."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from string import ascii_uppercase

import msgspec

from retrytrap.model import STRIPE_API_HOST, Exchange, Note, Outcome, Recording, Response
from retrytrap.money import format_money
from retrytrap.profiles import Call, Profiles, mcp
from retrytrap.profiles.call import dig, id_of
from retrytrap.profiles.http import created_id
from retrytrap.report.text import count

_ENDINGS = {
    "timeout": "agent stopped: it ran out of time",
    "fault": "agent killed (injected crash)",
    "interrupt": "agent interrupted",
    "done": "agent stopped: its webhooks were delivered",
}
_NOTES = {
    "handshake": "a client refused our certificate for",
    "tunnel": "not recorded: a tunnel to",
    "websocket": "not recorded: a WebSocket to",
    "unfired": "a fault never fired:",
}


@dataclass
class Story:
    """One exchange. Its key is a letter, since what matters of a key is whether it came before."""

    exchange: Exchange
    call: Call
    key: str

    @property
    def request(self) -> str:
        request = self.exchange.request
        host = "" if request.host == STRIPE_API_HOST else request.authority
        return f"{request.method} {host}{request.target}"

    @property
    def meaning(self) -> str:
        """Such as "refund $75.00 on ch_1". Empty where the request says it all."""
        call = self.call
        if call.kind.nature in ("harmless", "unclassified"):
            return (
                f"{call.method} {call.path}" if call.mcp and call.path != self.exchange.request.path else ""
            )
        amount = "" if call.amount is None else f" {format_money(call.amount, self._currency)}"
        return f"{call.operation}{amount}{f' on {call.target}' if call.target else ''}"

    @property
    def answer(self) -> Response | None:
        """The upstream's answer; for an MCP tool, that of the call which it made."""
        answer = self.exchange.outcome.answer
        return mcp.unwrap(answer) if answer and self.call.mcp else answer

    @property
    def replayed(self) -> bool:
        return bool(self.answer and self.answer.header("idempotent-replayed").lower() == "true")

    @property
    def did(self) -> str:
        outcome = self.exchange.outcome
        if not (answer := self.answer):
            if outcome.problem:
                return f"{'no answer' if outcome.sent else 'not sent'} ({outcome.problem.kind})"
            return "no answer" if outcome.sent else "not sent"
        return " ".join(filter(None, (str(answer.status), gist(answer), "(replayed)" * self.replayed)))

    @property
    def saw(self) -> str:
        outcome = self.exchange.outcome
        seen = str(outcome.seen.status) if outcome.seen else "no answer"
        return f"{seen} ({reason})" if (reason := interference(outcome)) else seen

    @property
    def _currency(self) -> str | None:
        return self.call.currency or id_of(dig(self.answer and self.answer.json(), "currency"))


def gist(response: Response) -> str:
    """What an answer names: an object, the length of a list, or an error."""
    document = response.json()
    if response.status >= 400:
        return id_of(dig(document, "error.code")) or id_of(dig(document, "error.type")) or ""
    if isinstance(items := dig(document, "data"), list):
        return count(len(items), "item")
    return created_id(document) or ""


def interference(outcome: Outcome) -> str:
    """Why the agent's story may differ from the upstream's."""
    if outcome.fault:
        return str(outcome.fault)
    return "from retrytrap" if outcome.problem and outcome.shown and outcome.delivered else ""


class Keys(dict[str, str]):
    """Names keys A, B, ... Z, AA, in order of first use."""

    def __missing__(self, key: str) -> str:
        name, number = "", len(self) + 1
        while number:
            number, letter = divmod(number - 1, 26)
            name = ascii_uppercase[letter] + name
        self[key] = name
        return name

    def of(self, call: Call) -> str:
        return self[call.key] if call.key and call.write else ""


def timeline(recording: Recording, profiles: Profiles) -> Iterator[Story | Note]:
    """Exchanges and events in order of time. Exchanges are read one at a time."""
    keys = Keys()
    notes = sorted((note for note in recording.notes if note.kind != "object"), key=_time)
    events: Iterator[Exchange | Note] = merge(notes, recording.exchanges, key=_time)
    for event in events:
        if isinstance(event, Note):
            yield event
        else:
            call = profiles.describe(event.request)
            yield Story(event, call, keys.of(call))


def _time(event: Exchange | Note) -> float:
    return event.at if isinstance(event, Note) else event.started


def tell_note(note: Note) -> tuple[str, str]:
    """A line, and the longer text under it, if any."""
    if note.kind == "launch":
        return ("agent started" if note.launch < 2 else f"agent started again (launch {note.launch})"), ""
    if note.kind == "exit":
        return _ENDINGS.get(note.ended_by, f"agent exited with status {note.status}"), note.text
    if note.kind == "webhook":
        try:
            event = msgspec.json.decode(note.text)
        except (ValueError, RecursionError):
            event = None
        name = " ".join(filter(None, ("webhook", id_of(dig(event, "type")), id_of(dig(event, "id")))))
        return f"{name}: {f'the agent answered {note.status}' if note.status else 'no answer'}", note.text
    return f"{_NOTES.get(note.kind, f'{note.kind}:')} {note.text}", ""
