"""The facts of one run. What only some rules need is read from the recording when they ask."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from retrytrap.config.schema import Config
from retrytrap.faults.rules import parse_selector
from retrytrap.formats.forms import Params, flatten, form_text
from retrytrap.formats.json import dig, outline_of
from retrytrap.history.events import Event, event_of, source_of
from retrytrap.history.lifecycle import Lifecycle
from retrytrap.history.output import Printed
from retrytrap.history.traffic import Traffic
from retrytrap.llm.dialects import Reader, read_answer
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.operations import MODEL, TELEMETRY
from retrytrap.replay.outcomes import may_have_acted
from retrytrap.scenario.load import from_data
from retrytrap.scenario.schema import EMPTY, Attempts, Expect, Scenario

_MOST_CITED = 100
_MOST_SEARCHED = 50
_ID = DEFAULT_PROVIDER.receipt_id


class FailedRequest(NamedTuple):
    """A request that failed with no fault of ours, and so is likely to be what stopped the agent."""

    event: Event
    message: str  # from the upstream's answer
    is_models_fault: bool


class Run:
    def __init__(self, recording: Recording, providers: Providers, config: Config) -> None:
        header = recording.header
        given = None if header.scenario is None else from_data(header.scenario)
        self.recording, self.providers = recording, providers
        self.source = source_of(recording)
        self.scenario = given or Scenario()
        expect = self.scenario.expect
        self.expect = expect if header.declared is None else replace(expect, effects=header.declared)
        self.life = Lifecycle(recording.notes, self.scenario)
        self.traffic = Traffic(self.source, self.life, given, providers, config.allow_unsupported)

    def __len__(self) -> int:
        return len(self.recording.exchanges)

    @property
    def empty_scenario(self) -> str:
        """The name of the scenario's file, if that said nothing."""
        scenario = self.scenario
        is_filled = scenario.seed or scenario.faults or scenario.expect != Expect()
        is_marked = scenario.description.startswith(EMPTY)
        return scenario.description.removeprefix(EMPTY) if is_marked and not is_filled else ""

    # Requests.

    def requests(self) -> Iterator[tuple[Exchange, ApiRequest]]:
        """Each exchange but telemetry, with its meaning."""
        for exchange in self.recording.exchanges:
            if (api_request := self.providers.read(exchange)).operation is not TELEMETRY:
                yield exchange, api_request

    def events(self, since: float | None = None) -> Iterator[Event]:
        for exchange, api_request in self.requests():
            if since is None or exchange.started > since:
                yield event_of(exchange, api_request, self.source)

    def event_at(self, position: int) -> Event:
        exchange = self.recording.exchanges[position]
        return event_of(exchange, self.providers.describe(exchange.request), self.source)

    def cite(self, seqs: Iterable[int]) -> list[Event]:
        return [self.event_at(seq - 1) for seq in list(seqs)[:_MOST_CITED]]

    def may_have_acted(self, seq: int) -> bool:
        return may_have_acted(self.recording.exchanges[seq - 1], self.providers)

    def answered_without(self, position: int, id: str) -> bool:
        """Whether the upstream answered this read, and did not name the object."""
        answer = self.recording.exchanges[position].outcome.answer
        return answer is not None and answer.status < 300 and id.encode() not in answer.body

    def selected_by(self, wanted: Attempts) -> list[Event]:
        selector, params = parse_selector(wanted.match), _fields(wanted.params)

        def main_id(name: str | None) -> str | None:
            return self._main_ids.get(name or "", name)

        requests = ((each, self.providers.read(each)) for each in self.recording.exchanges)
        return [
            event_of(exchange, api_request, self.source)
            for exchange, api_request in requests
            if selector.selects(exchange.request, api_request)
            and (wanted.target is None or main_id(wanted.target) == main_id(api_request.target))
            and params <= _fields(api_request.params)
        ]

    @cached_property
    def last_failure(self) -> FailedRequest | None:
        for position in reversed(range(len(self))[-_MOST_SEARCHED:]):
            exchange = self.recording.exchanges[position]
            outcome, problem = exchange.outcome, exchange.outcome.problem
            response = outcome.shown or outcome.answer
            has_failed = response.status >= 400 if response else problem
            if has_failed and not outcome.fault and not self.providers.is_telemetry(exchange.request):
                event = self.event_at(position)
                message = None if problem else dig(outline_of(outcome.seen), "error.message")
                is_models = event.request.operation is MODEL and (not problem or problem.kind == "network")
                return FailedRequest(event, message if isinstance(message, str) else "", is_models)
        return None

    # The default API's objects.

    @cached_property
    def errors_seen(self) -> set[str]:
        return {name for each in self._to_default_api() for name in DEFAULT_PROVIDER.errors_in(each)}

    @property
    def shows_every_object(self) -> bool:
        """Only the twin can list all that it holds."""
        return self.source.is_twin and self.source.is_sealed

    @cached_property
    def objects(self) -> list[Params]:
        """The latest state of each object that we know of."""
        passed_by: dict[str, Params] = {}
        for each in () if self.shows_every_object else self._objects_passed_by():
            passed_by[each.get("id") or str(len(passed_by))] = each
        return list((passed_by | self.life.final_objects).values())

    def other_ids(self, operation: str, seq: int) -> list[str]:
        """Further ids by which the effect of an exchange is known."""
        return DEFAULT_PROVIDER.other_ids(operation, self.recording.exchanges[seq - 1])

    @cached_property
    def _main_ids(self) -> dict[str, str]:
        return DEFAULT_PROVIDER.main_ids(self._objects_passed_by())

    def _objects_passed_by(self) -> Iterator[Params]:
        """The seed's, and then those in the upstream's true answers."""
        for collection, rows in self.scenario.seed.items():
            for row in rows if isinstance(rows, list) else ():
                if isinstance(row, dict):
                    yield row | {"object": collection.removesuffix("s")}
        yield from chain.from_iterable(map(DEFAULT_PROVIDER.objects_in, self._to_default_api()))

    def _to_default_api(self) -> Iterator[Exchange]:
        return (each for each in self.recording.exchanges if DEFAULT_PROVIDER.owns(each.request.host))

    # What the agent printed.

    @cached_property
    def printed(self) -> Printed:
        return Printed("\n".join(each.output for each in self.life.endings))

    @cached_property
    def invented_ids(self) -> list[str]:
        """Ids of payments and refunds in the output that the agent was never given or shown."""
        return self.printed.ids_not_among(self._given_ids())

    def _given_ids(self) -> Iterator[str]:
        scenario = self.scenario
        given = msgspec.json.encode([scenario.prompt, scenario.env, scenario.seed]).decode()
        payloads = (each.payload for each in self.life.deliveries)
        yield from re.findall(_ID, " ".join((given, *self.source.command, *payloads)))
        for exchange in self.recording.exchanges:
            request, outcome = exchange.request, exchange.outcome
            yield from re.findall(_ID, request.header("idempotency-key"))
            # A model's answer is where ids are made up, so it vouches for none, unless we gave that answer.
            if outcome.model and outcome.answer:
                said = read_answer(Reader().read(request).dialect, outcome.answer)
                yield from re.findall(_ID, repr(said.items))
            elif not is_model_api(request):
                for response in filter(None, (outcome.answer, outcome.shown)):
                    ids = set(re.findall(_ID, response.body.decode(errors="replace")))
                    if response.status == 404 or b"No such " in response.body:  # it only quotes the request
                        ids -= set(
                            re.findall(_ID, f"{request.target} {request.body.decode(errors='replace')}")
                        )
                    yield from ids


def _fields(params: Params) -> set[tuple[str, str]]:
    return {(name, form_text(value)) for name, value in flatten(params)}
