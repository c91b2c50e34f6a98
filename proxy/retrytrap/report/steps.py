"""One exchange in a few words: what was asked, what the upstream did, and what the agent saw."""

from collections.abc import Iterable
from string import ascii_uppercase

from retrytrap.history.events import Event
from retrytrap.model.recording import SCRIPTED
from retrytrap.model.results import Step
from retrytrap.providers.interface import ApiRequest
from retrytrap.report.text import count


class KeyLetters(dict[str, str]):
    """Names keys A, B, ... Z, AA, in order of first use. What matters of a key is whether it came before."""

    def __missing__(self, key: str) -> str:
        name, number = "", len(self) + 1
        while number:
            number, letter = divmod(number - 1, 26)
            name = ascii_uppercase[letter] + name
        self[key] = name
        return name

    def of(self, request: ApiRequest) -> str:
        return self[request.key] if request.key and request.write else ""


def steps_of(events: Iterable[Event]) -> list[Step]:
    keys = KeyLetters()
    return [
        Step(
            file=event.source.path,
            seq=event.seq,
            # An API with a host of its own has its tools told as the REST calls that they stand for.
            request=f"{asked(event)} {'' if event.request.provider.home_host else event.request.called}".strip(),
            key=keys.of(event.request),
            upstream=event.request.api,
            did=did(event),
            saw=saw(event),
            site=event.site.line if event.site else "",
            callers=list(event.site.callers) if event.site else [],
        )
        for event in events
    ]


def place_of(event: Event) -> str:
    return (
        "" if event.host.partition(":")[0] == event.request.provider.home_host else event.host
    ) + event.path


def asked(event: Event) -> str:
    return f"{event.method} {place_of(event)}" + f"?{event.query}" * bool(event.query)


def did(event: Event) -> str:
    if not (answer := event.answer):
        return ("no answer" if event.sent else "not sent") + (
            f" ({event.problem.kind})" if event.problem else ""
        )
    if event.model:
        return f"{answer.status} ({'scripted: ' * (event.model in SCRIPTED)}{event.model})"
    gist = answer.names or (
        "with a failure" if answer.hides else "" if answer.items is None else count(answer.items, "item")
    )
    return " ".join(filter(None, (str(answer.status), gist, "(replayed)" * event.replayed)))


def saw(event: Event) -> str:
    seen = (
        f"{event.seen.status}{f' with a {event.seen.hides}' * bool(event.seen.hides)}"
        if event.seen
        else "no answer"
    )
    return f"{seen} ({reason})" if (reason := interference(event)) else seen


def interference(event: Event) -> str:
    """Why the agent may have seen something other than the upstream's answer."""
    if event.fault:
        return str(event.fault)
    return "from retrytrap" if event.problem and event.seen and not event.is_untouched else ""
