"""What the agent does when nothing fails: its effects, and the writes that lead to them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from retrytrap.audit import audit
from retrytrap.config.schema import Config
from retrytrap.faults.selector import selector_for
from retrytrap.model.findings import Effect
from retrytrap.model.recording import Declared, Recording
from retrytrap.providers import Providers
from retrytrap.providers.stripe.hosts import is_stripe
from retrytrap.scenario.schema import Scenario


@dataclass(frozen=True)
class Write:
    """One call of a clean run, addressed as a fault rule would."""

    match: str
    target: str | None
    occurrence: int  # among the calls that `match` and `target` select
    keyed: bool
    on_stripe: bool
    next_call: str = ""  # selects the first call to another host that comes after it

    def __str__(self) -> str:
        return f"{self.match}{f' {self.target}' if self.target else ''} #{self.occurrence}"


def given_ids(scenario: Scenario) -> set[str]:
    """Only these ids are sure to be the same in every run."""
    return set(re.findall(r"\w+", msgspec.json.encode(scenario.seed).decode()))


def effects_of(recording: Recording, scenario: Scenario, config: Config) -> Counter[Declared]:
    found = audit([recording], Providers(config.apis), config.audit, effects=True).effects
    known = given_ids(scenario)
    # Money, if there is any. A spare customer is a risk, not a changed outcome.
    relevant = [effect for effect in found if effect.moves_money] or found
    return Counter(_declared(effect, known) for effect in relevant if effect.certain)


def _declared(effect: Effect, known: set[str]) -> Declared:
    target = effect.target if effect.target in known else None
    return Declared(operation=effect.operation, target=target, amount=effect.amount, currency=effect.currency)


def writes_of(recordings: Sequence[Recording], scenario: Scenario, providers: Providers) -> list[Write]:
    """The first run's writes. One is addressed by its target only if every run names that target alike."""
    runs = [[(e.request, providers.read(e)) for e in recording.exchanges] for recording in recordings]
    steady = given_ids(scenario).intersection(
        *({call.target for _, call in run if call.write} for run in runs)
    )
    counts: Counter[tuple[str, str | None]] = Counter()
    keys, writes = set(), []
    for index, (request, call) in enumerate(runs[0]):
        if call.harmless or (call.key and call.key in keys):
            continue
        keys.add(call.key)
        match, target = selector_for(request, call), call.target if call.target in steady else None
        counts.update({(match, target), (match, None)})
        later = (
            pair for pair in runs[0][index + 1 :] if not is_stripe(pair[0].host) and pair[1].api != call.api
        )
        following = next(later, None)
        write = Write(
            match,
            target,
            counts[match, target],
            keyed=bool(call.key),
            on_stripe=is_stripe(request.host),
            next_call=selector_for(*following) if following else "",
        )
        writes.append(write)
    return writes
