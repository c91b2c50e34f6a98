"""The provider for a described API. What its description leaves out is read as plain HTTP."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from retrytrap.formats.expressions import ExpressionError, evaluate, holds
from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, outline_of
from retrytrap.formats.mail import is_reply_code
from retrytrap.model.http import STATUS_PHRASES, Request, Response, json_response
from retrytrap.model.money import Flow, Movement
from retrytrap.model.recording import ADDRESSED
from retrytrap.providers.answers import CommitState, Listed, WriteFacts
from retrytrap.providers.described.description import Description, Match
from retrytrap.providers.described.listings import listed
from retrytrap.providers.described.places import Values, values_in
from retrytrap.providers.described.spec import EffectSpec, ReadSpec, as_list
from retrytrap.providers.errors import GATEWAY_STATUSES
from retrytrap.providers.idempotency import KeyRules
from retrytrap.providers.interface import KEY_PARAMS, Memory, Provider
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.observations import Observation, ShownText
from retrytrap.providers.plain_http import PlainHttp
from retrytrap.providers.requests import READ, UNCLASSIFIED, UPDATE, ApiRequest, Operation

# Operations whose names say which way the money goes.
_FLOWS: dict[str, Flow] = {"refund": "to customer", "payment": "from customer"}
_VERBS = {"refund": "refunded", "payment": "paid", "capture": "captured"}
_MOST_ADDRESSEES = 100


class Described(PlainHttp):
    def __init__(self, description: Description) -> None:
        self.description = description
        places = [description.key, *(effect.key for effect in description.effects)]
        self.key_params = (*filter(None, dict.fromkeys(places)), *KEY_PARAMS)
        self.keys = description.key_rules(None)
        ours = {id(effect) for api in description.built_in for effect in api.effects}
        self._operations = {
            id(effect): _operation(effect, description.key_rules(effect), built_in=id(effect) in ours)
            for effect in description.effects
        }
        self._effects = {effect.operation: effect for effect in description.effects[::-1]}

    def describe(self, request: Request, headers: Mapping[str, str], tools: ToolLists) -> ApiRequest:
        api_request, description = super().describe(request, headers, tools), self.description
        if api_request.mcp and description.names_read_only(api_request):
            api_request.operation = READ
        match = api_request.match = next(description.matches(request, headers, api_request), None)
        route = match and match.route
        if key := description.key_of(route):
            values = match.values if match else Values(api_request.params, headers, {}, api_request.arguments)
            api_request.key = values.text(key) or headers.get(key.lower(), "")
        if match and isinstance(route, EffectSpec):
            api_request.operation = self._operations[id(route)]
            api_request.target = (
                match.values.text(route.target) if route.target else _default_target(route, api_request)
            )
            api_request.amount, api_request.currency = _money(route, match.values)
        elif isinstance(route, ReadSpec):
            api_request.operation = READ
        elif route and api_request.write:
            # `harmless` is the user's word that it may be sent again and again. `updates` only describes.
            api_request.operation, api_request.repeatable = UPDATE, not route.is_answered
        return api_request

    def undescribed(self, request: Request, headers: Mapping[str, str]) -> ApiRequest:
        return super().describe(request, headers, ToolLists())

    def opaque_body(self, request: Request) -> bytes:
        """A batch is the same in any order."""
        if request.body.startswith(b"[") and isinstance(items := request.json(), list):
            return b"".join(sorted(msgspec.json.encode(item, order="sorted") for item in items))
        return super().opaque_body(request)

    def commit_state(self, answer: Response) -> CommitState:
        failed, unsure = self.description.failed, self.description.unsure
        if answer.status < 300 and (failed or unsure):
            variables = {"answer": outline_of(answer)}
            if holds(unsure, variables):
                return CommitState.UNKNOWN
            if holds(failed, variables):
                return CommitState.NOT_APPLIED
        return Provider.commit_state(self, answer) if failed else super().commit_state(answer)

    def read_answer(self, write: WriteFacts, api_request: ApiRequest, made: Params, memory: Memory) -> None:
        super().read_answer(write, api_request, made, memory)
        match = api_request.match
        if not match or not isinstance(effect := match.route, EffectSpec):
            return
        values = replace(match.values, answer=_result(api_request, made))
        write.amount, write.currency = _money(effect, values)
        write.terms = values.content(effect.content)
        write.listed = write.listed if effect.listed else Listed.IN_NONE
        write.takes_rest = holds(effect.once, values.variables)
        if targets := match.targets():
            write.names = [", ".join(targets), *values.texts(effect.alias)]
        if not effect.amount and (text := values.longest_sentence()):
            write.text = hash(text)
        if targets and effect.operation in ADDRESSED:
            write.addressees, write.contents = targets[:_MOST_ADDRESSEES], values.contents(effect.content)
        if (flow := api_request.operation.flow) and write.amount:
            write.movements = [Movement(flow, abs(write.amount), write.currency)]

    def made_by(self, api_request: ApiRequest, answer: Response, document: Any, guess: str) -> str:
        match = api_request.match
        if not match or not isinstance(effect := match.route, EffectSpec) or not effect.id:
            return super().made_by(api_request, answer, document, guess)
        found = _values_of(api_request, answer, document).texts(effect.id) or values_in(document).texts(
            effect.id
        )
        return found[0] if found else super().made_by(api_request, answer, document, "")

    def observe(self, api_request: ApiRequest, answer: Response) -> Iterator[Observation]:
        for text in super().observe(api_request, answer):
            if isinstance(text, ShownText) and not holds(
                self.description.failed, {"answer": outline_of(answer)}
            ):
                yield text
                yield from (text._replace(collection=f"{api_request.api} {name}") for name in self._effects)
                yield from self._listed(api_request, api_request.match, answer)

    def collection_of(self, operation: Operation, api: str) -> str:
        return f"{api} {operation.name}" if operation.name in self._effects else api

    def has_own_error(self, status: int) -> bool:
        errors = self.description.errors
        return str(status) in errors or (
            "other" in errors and status >= 400 and status not in GATEWAY_STATUSES
        )

    def error(self, status: int, headers: Mapping[str, str]) -> Response:
        if not self.has_own_error(status):
            return super().error(status, headers)
        errors = self.description.errors
        variables = {"status": status, "phrase": STATUS_PHRASES.get(status, "Error")}
        try:
            return json_response(status, evaluate(errors.get(str(status)) or errors["other"], variables))
        except ExpressionError:
            return super().error(status, headers)

    def _listed(
        self, api_request: ApiRequest, match: Match | None, answer: Response
    ) -> Iterator[Observation]:
        if match and isinstance(read := match.route, ReadSpec) and (effect := self._effects.get(read.lists)):
            values = _values_of(api_request, answer, outline_of(answer))
            yield from listed(read, match, effect, values, f"{api_request.api} {read.lists}")


class Mail(Described):
    """SMTP has no gateways: a server that replies with an error has not taken the message."""

    def commit_state(self, answer: Response) -> CommitState:
        return CommitState.APPLIED if answer.status < 300 else CommitState.NOT_APPLIED

    def error(self, status: int, headers: Mapping[str, str]) -> Response:
        is_passing = status >= 500 or status == 429
        return Response(status=status if is_reply_code(status) else 451 if is_passing else 554)


def _operation(effect: EffectSpec, keys: KeyRules, *, built_in: bool) -> Operation:
    name, is_update = effect.operation, as_list(effect.match)[0].startswith(("PUT", "PATCH"))
    return Operation(
        name,
        "money" if effect.amount else "effect",
        _VERBS.get(name, "moved") if effect.amount else "sent" if name in ADDRESSED else "made",
        effect.recurs,
        flow=(effect.flow or _FLOWS.get(name)) if effect.amount else None,
        # An accepted finding must keep its id when we come to describe its API.
        id_name=(UPDATE if is_update else UNCLASSIFIED).name if built_in else "",
        names_its_effect=not built_in,
        keys=keys,
    )


def _default_target(effect: EffectSpec, api_request: ApiRequest) -> str:
    """The target of an effect that names none: its path, or the tool or mutation that it matches."""
    by_path = any(match.split()[1].startswith("/") for match in as_list(effect.match))
    return api_request.path if by_path else api_request.called.partition(" ")[2] or api_request.path


def _money(effect: EffectSpec, values: Values) -> tuple[int | None, str | None]:
    currency = next(iter(values.texts(effect.currency)), "").lower() or None
    return values.amount(effect.amount, currency, major_units=effect.major_units), currency


def _result(api_request: ApiRequest, document: Any) -> Any:
    """Of GraphQL, that of the field."""
    return dig(document, f"data.{api_request.graphql.main.alias}") if api_request.graphql else document


def _values_of(api_request: ApiRequest, answer: Response, document: Any) -> Values:
    return values_in(_result(api_request, document), {name.lower(): value for name, value in answer.headers})
