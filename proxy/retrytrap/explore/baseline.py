"""What the agent does when nothing fails: its effects, and the writes that lead to them."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import msgspec

from retrytrap.audit import audit
from retrytrap.config.schema import Config
from retrytrap.faults.rules import selector_for
from retrytrap.formats.forms import flatten
from retrytrap.model.findings import Effect
from retrytrap.model.http import Request
from retrytrap.model.recording import Declared, Exchange, Recording
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.operations import MODEL, UNCLASSIFIED
from retrytrap.providers.plain_http import addressees_of
from retrytrap.scenario.schema import Scenario

_MADE_ID = re.compile(r"[a-z]_[A-Za-z0-9]{14}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Write:
    """One call of a clean run, addressed as a fault rule would."""

    match: str
    target: str | None
    occurrence: int  # among the calls that `match` and `target` select
    request: Request
    likeness: Hashable  # equal for the items of a batch
    amount: int | None  # if the request states it, and every clean run alike
    keyed: bool
    strict_keys: bool  # we know how its API treats keys
    in_process: bool  # the twin or our stand-in answered it
    own_errors: tuple[int, ...]  # the statuses for which its API's description gives a body
    takes_money: bool  # from a customer, whose card may be declined
    reads: int  # how many came before it
    read_selectors: tuple[str, ...]  # of those reads, in order of first use
    next_call: str  # selects the first call to another host that comes after it, if there is one

    def __str__(self) -> str:
        return f"{self.match}{f' {self.target}' if self.target else ''} #{self.occurrence}"


def given_ids(scenario: Scenario) -> set[str]:
    """Only these ids are sure to be the same in every run."""
    return set(re.findall(r"\w+", msgspec.json.encode(scenario.seed).decode()))


def effects_of(recording: Recording, scenario: Scenario, config: Config) -> Counter[Declared]:
    """A spare customer or an update changes no outcome, and so counts only if the agent does nothing else."""
    providers, known = config.providers(), given_ids(scenario)
    found = audit([recording], providers, config.audit, effects=True).effects
    requests = {
        effect.seq: providers.describe(recording.exchanges[effect.seq - 1].request) for effect in found
    }
    made = {effect.object_id for effect in found}

    def counts(effect: Effect) -> bool:
        api_request, answer = requests[effect.seq], recording.exchanges[effect.seq - 1].outcome.answer
        if api_request.operation is UNCLASSIFIED:
            # A POST may only search, or fetch a token.
            is_accepted = (answer and answer.status in (201, 202)) or api_request.hint == "acts"
            return bool(effect.object_id or is_accepted or addressees_of(api_request))
        return effect.moves_money or api_request.operation.nature in ("money", "effect")

    def declared(effect: Effect) -> Declared:
        target, api_request = effect.target if effect.target in known else None, requests[effect.seq]
        if api_request.operation is UNCLASSIFIED or (api_request.match and not api_request.moves_money):
            # Where it goes, so that a mail to the customer and an alert are not counted together.
            places = (place for place in effect.aliases[:1] if made.isdisjoint(re.split(r"[/#\s]", place)))
            target = next((place for place in places if not _MADE_ID.search(place)), target)
        return Declared(
            operation=effect.operation, target=target, amount=effect.amount, currency=effect.currency
        )

    return Counter(declared(effect) for effect in list(filter(counts, found)) or found if effect.certain)


def writes_of(recordings: Sequence[Recording], scenario: Scenario, providers: Providers) -> list[Write]:
    """The first run's writes. One is addressed by its target only if every run names that target alike."""
    providers.learn_tools(recordings[0].exchanges)
    runs = [
        [(each, providers.read(each)) for each in providers.judged(recording.exchanges)]
        for recording in recordings
    ]
    sent = [[api_request for _, api_request in run if api_request.write] for run in runs]
    targets = given_ids(scenario).intersection(*({each.target for each in run} for run in sent))
    amounts = set.intersection(*({_stated_amount(each) for each in run} for run in sent))
    steady_keys = set.intersection(*({each.key for each in run} for run in sent))
    counts: Counter[tuple[str, str | None]] = Counter()
    reads: Counter[str] = Counter()
    keys: set[tuple[str, str]] = set()
    writes = []
    for index, (exchange, api_request) in enumerate(runs[0]):
        match, key = selector_for(exchange.request, api_request), api_request.key
        is_retry = key and (api_request.api, key) in keys and not api_request.keys.ignored
        if not api_request.write:
            reads[match] += 1
        if api_request.harmless or is_retry:
            continue
        keys.add((api_request.api, key))
        target = api_request.target if api_request.target in targets else None
        counts.update({(match, target), (match, None)})
        fields, site = frozenset(name for name, _ in flatten(api_request.params)), exchange.site
        write = Write(
            match=match,
            target=target,
            occurrence=counts[match, target],
            request=exchange.request,
            likeness=(match, site and (site.line, site.callers), fields, bool(key), key in steady_keys),
            amount=amount if (amount := _stated_amount(api_request)) in amounts else None,
            keyed=bool(key) and not api_request.keys.ignored,
            strict_keys=providers.at(exchange.request).keys.strict,
            in_process=exchange.outcome.books is not None or exchange.outcome.stand_in,
            own_errors=tuple(filter(api_request.provider.has_own_error, (200, 500))),
            takes_money=api_request.operation.flow == "from customer",
            reads=reads.total(),
            read_selectors=tuple(reads),
            next_call=_next_call(runs[0], index),
        )
        writes.append(write)
    return writes


def _stated_amount(api_request: ApiRequest) -> int | None:
    return api_request.amount if str(api_request.params.get("amount")) == str(api_request.amount) else None


def _next_call(run: list[tuple[Exchange, ApiRequest]], index: int) -> str:
    """One that surely comes later. A model's tools may run in any order, but it is asked only after them all."""
    (written, write), sides = run[index], (run[:index], run[index + 1 :])
    if all(any(api_request.operation is MODEL for _, api_request in side) for side in sides):
        return MODEL.name
    for exchange, api_request in sides[1]:
        is_elsewhere = not DEFAULT_PROVIDER.owns(exchange.request.host) and api_request.api != write.api
        if is_elsewhere and exchange.started >= (written.outcome.ended or 0):
            return selector_for(exchange.request, api_request)
    return ""
