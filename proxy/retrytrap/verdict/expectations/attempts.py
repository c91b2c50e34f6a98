"""Expectations about the requests themselves: how many, how far apart, under which keys."""

from collections.abc import Iterator
from itertools import chain, pairwise

from retrytrap.faults.rules import parse_selector
from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.recording import Exchange, Recording
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.scenario.schema import Attempts, Scenario
from retrytrap.verdict.expectations.objects import answered_objects, seeded_objects


def check_attempts(scenario: Scenario, recording: Recording, providers: Providers) -> Iterator[Check]:
    if not scenario.expect.attempts:
        return
    requests = [(exchange, providers.read(exchange)) for exchange in recording.exchanges]
    main_ids = DEFAULT_PROVIDER.main_ids(chain(seeded_objects(scenario.seed), answered_objects(recording)))
    for wanted in scenario.expect.attempts:
        made = [
            (exchange, api_request)
            for exchange, api_request in requests
            if _selects(wanted, exchange, api_request, main_ids)
        ]
        what = f"{wanted.match} on {wanted.target}" if wanted.target else wanted.match
        if wanted.count is not None and len(made) != wanted.count:
            yield Check(
                level="fail",
                code="attempts",
                title=f"too {'many' if len(made) > wanted.count else 'few'} attempts at {what}",
                expected=str(wanted.count),
                observed=str(len(made)),
            )
        if wanted.min_gap is not None:
            yield from _check_gaps(what, wanted.min_gap, [exchange for exchange, _ in made])
        if wanted.same_key:
            yield from _check_keys(what, wanted, [api_request.key for _, api_request in made])


def _selects(wanted: Attempts, exchange: Exchange, api_request: ApiRequest, main_ids: dict[str, str]) -> bool:
    def main_id(name: str | None) -> str | None:
        return main_ids.get(name or "", name)

    if not parse_selector(wanted.match).selects(exchange.request, api_request):
        return False
    if wanted.target is not None and main_id(wanted.target) != main_id(api_request.target):
        return False
    sent = {(name, form_text(value)) for name, value in flatten(api_request.params)}
    return all((name, form_text(value)) in sent for name, value in flatten(wanted.params))


def _check_gaps(what: str, least: float, made: list[Exchange]) -> Iterator[Check]:
    for first, second in pairwise(made):
        gap = second.started - (first.outcome.ended or first.started)
        if round(gap, 4) < least:
            apart = f"{gap * 1000:.1f} ms apart" if gap >= 0 else "at the same time"
            yield Check(
                level="fail",
                code="backoff",
                title=f"attempts at {what} came too close together",
                expected=f"at least {least * 1000:g} ms apart",
                observed=f"#{first.seq} and #{second.seq} were {apart}",
                advice="Wait before each retry.",
            )
            return


def _check_keys(what: str, wanted: Attempts, keys: list[str]) -> Iterator[Check]:
    if len(keys) > 1 and (len(set(keys)) > 1 or "" in keys):
        yield Check(
            level="warning" if wanted.same_key == "warn" else "fail",
            code="same-key",
            title=f"attempts at {what} did not share an idempotency key",
            expected="one key on every attempt",
            observed=f"no key on {keys.count('')} of {len(keys)}" if "" in keys else f"{len(set(keys))} keys",
            advice="Derive one key from the ticket or order id, and send it on every attempt.",
        )
