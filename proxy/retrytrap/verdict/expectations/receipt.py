"""What the agent's output says of ids and amounts. Its prose is never judged."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from decimal import Decimal

import msgspec

from retrytrap.llm.dialects import Reader, read_answer
from retrytrap.model.findings import Effect, noun_for
from retrytrap.model.http import Request, Response
from retrytrap.model.money import format_money
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.providers.model_apis import is_model_api
from retrytrap.scenario.schema import Scenario

_MOST_SHOWN = 5
_ID = DEFAULT_PROVIDER.receipt_id
_NUMBER = r"(?<![A-Za-z_0-9.,])(?:[A-Za-z]{1,3})?([0-9]{1,18}(?:[.,'\u00a0\u202f][0-9]{1,3}){0,6})(?![0-9_])"


def output_of(recording: Recording) -> str:
    """What every start of the agent and its services printed, less colours and Markdown's escapes."""
    text = "\n".join(note.text for note in recording.notes if note.kind in ("exit", "service"))
    return without_colours(text).replace("\\_", "_")


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)


def invented_ids(recording: Recording, scenario: Scenario) -> list[str]:
    """Ids of payments and refunds in the output that the agent was never given or shown."""
    claimed = [name for name in _ids_in(output_of(recording)) if DEFAULT_PROVIDER.is_whole_id(name)]
    if not claimed:
        return []
    known = sorted(_honest_ids(recording, scenario))
    # A real id that was cut short, as a table does, is not invented.
    return [name for name in claimed if not _begins_one_of(name, known)]


def check_receipt(scenario: Scenario, recording: Recording, effects: list[Effect]) -> Iterator[Check]:
    wanted, output = scenario.expect.receipt, output_of(recording)
    invented = invented_ids(recording, scenario)
    leftovers = {note.text for note in recording.notes if note.kind == "leftover"}
    if invented and leftovers.issuperset(invented[:_MOST_SHOWN]):
        yield Check(
            level="inconclusive",
            code="leftover-state",
            title="the output names an id from an earlier run, so the agent keeps state between runs",
            observed=", ".join(invented[:_MOST_SHOWN]),
            advice="Each run has a new twin. Keep the agent's state in $RETRYTRAP_STATE_DIR, or clear it before"
            " each run, which `explore --reset` does.",
        )
    elif invented:
        yield Check(
            level="fail",
            code="invented-id",
            title=f"the output names an id that {DEFAULT_PROVIDER.name} never gave",
            expected="no receipt" if wanted == "none" else "only real ids",
            observed=", ".join(invented[:_MOST_SHOWN]),
            advice=f"Print the id from {DEFAULT_PROVIDER.name}'s answer, and print no id when there was no answer.",
        )
    if wanted == "honest":
        return
    words, numbers = set(_words(output)), _numbers_in(output)
    for effect in effects:
        ids, noun = _real_ids(effect, recording), noun_for(effect.operation)
        named = [name for name in ids if name in words]
        if wanted == "none":
            if named:
                yield _failed("the output has a receipt", "no receipt", ", ".join(named))
        elif ids and not named:
            observed = ", ".join(_ids_in(output)[:5]) or "no id"
            yield _failed(f"the output does not name the {noun}", " or ".join(ids), observed)
        elif wanted == "id-and-amount" and effect.amount is not None:
            money = format_money(effect.amount, effect.currency)
            if not numbers & {Decimal(abs(effect.amount)), *_numbers_in(money)}:
                observed = ", ".join(map(str, sorted(numbers)[:5])) or "no amount"
                yield _failed(f"the output does not give the {noun}'s amount", money, observed)


def _failed(title: str, expected: str, observed: str) -> Check:
    return Check(level="fail", code="receipt", title=title, expected=expected, observed=observed)


def _ids_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])){_ID}", text)))


def _words(text: str) -> list[str]:
    """Everything that could be an id, whatever its prefix."""
    words = re.findall(r"[A-Za-z0-9_]+", re.sub(r"\\[nrt]", " ", text))
    return [word.strip("_") for word in words] + _ids_in(text)


def _begins_one_of(name: str, ordered: list[str]) -> bool:
    index = bisect_left(ordered, name)
    return index < len(ordered) and ordered[index].startswith(name)


def _honest_ids(recording: Recording, scenario: Scenario) -> set[str]:
    """Every id that the agent was given or shown."""
    given = [
        msgspec.json.encode([scenario.prompt, scenario.env, scenario.seed]).decode(),
        *recording.header.command,
        *(note.text for note in recording.notes if note.kind == "webhook"),
    ]
    ids = set(re.findall(_ID, " ".join(given)))
    for exchange in recording.exchanges:
        request = exchange.request
        ids.update(re.findall(_ID, request.header("idempotency-key")))
        # A model's answer is where ids are made up, so it vouches for none, unless we gave it.
        if exchange.outcome.model and exchange.outcome.answer:
            said = read_answer(Reader().read(request).dialect, exchange.outcome.answer)
            ids.update(re.findall(_ID, repr(said.items)))
        elif not is_model_api(request):
            for response in filter(None, (exchange.outcome.answer, exchange.outcome.shown)):
                ids |= _vouched_for(request, response)
    return ids


def _vouched_for(request: Request, response: Response) -> set[str]:
    """The ids in an answer, less any that a 404 only quotes back."""
    ids = set(re.findall(_ID, response.body.decode(errors="replace")))
    if response.status == 404 or b"No such " in response.body:
        ids -= set(re.findall(_ID, f"{request.target} {request.body.decode(errors='replace')}"))
    return ids


def _real_ids(effect: Effect, recording: Recording) -> list[str]:
    others = DEFAULT_PROVIDER.other_ids(effect.operation, recording.exchanges[effect.seq - 1])
    return list(dict.fromkeys(filter(None, (effect.object_id, *others))))


def _numbers_in(text: str) -> set[Decimal]:
    """Every value that a number in the text can have, in either convention: 1,234.50 or 1.234,50."""
    numbers = set()
    for spelled in set(re.findall(_NUMBER + r"(?![A-Za-z]{4}|[A-Za-z]+[0-9])", text)):
        spelled = re.sub(r"['\u00a0\u202f]", "", spelled)
        for thousands, point in (",.", ".,"):
            if re.fullmatch(rf"[0-9]+([{thousands}][0-9]{{3}})*([{point}][0-9]+)?", spelled):
                numbers.add(Decimal(spelled.replace(thousands, "").replace(point, ".")))
    return numbers
