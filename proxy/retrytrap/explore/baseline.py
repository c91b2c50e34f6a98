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
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.scenario.schema import Scenario


@dataclass(frozen=True)
class Write:
    """One call of a clean run, addressed as a fault rule would."""

    match: str
    target: str | None
    occurrence: int  # among the calls that `match` and `target` select
    keyed: bool
    strict_keys: bool  # we know how its API treats keys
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
        *({api_request.target for _, api_request in run if api_request.write} for run in runs)
    )
    counts: Counter[tuple[str, str | None]] = Counter()
    keys, writes = set(), []
    for index, (request, api_request) in enumerate(runs[0]):
        if api_request.harmless or (api_request.key and api_request.key in keys):
            continue
        keys.add(api_request.key)
        match, target = (
            selector_for(request, api_request),
            api_request.target if api_request.target in steady else None,
        )
        counts.update({(match, target), (match, None)})
        later = (
            pair
            for pair in runs[0][index + 1 :]
            if not DEFAULT_PROVIDER.owns(pair[0].host) and pair[1].api != api_request.api
        )
        following = next(later, None)
        write = Write(
            match,
            target,
            counts[match, target],
            keyed=bool(api_request.key),
            strict_keys=providers.at(request).keys.strict,
            next_call=selector_for(*following) if following else "",
        )
        writes.append(write)
    return writes
