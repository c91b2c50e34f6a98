"""The provider for an API that the user describes in an `[[apis]]` table."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import force_setattr

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, id_of, integer
from retrytrap.model.http import Request, normalise_host
from retrytrap.model.money import decimals
from retrytrap.model.movements import Flow, Movement
from retrytrap.providers.answers import WriteFacts
from retrytrap.providers.idempotency import KeyRules
from retrytrap.providers.interface import KEY_PARAMS, Memory
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.plain_http import PlainHttp
from retrytrap.providers.requests import READ, UPDATE, ApiRequest, Operation

# Operations whose names say which way the money goes.
_FLOWS: dict[str, Flow] = {"refund": "to customer", "payment": "from customer"}


class EffectSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request that has an effect each time it is made.

    A place is a `{name}` from `match`, a parameter such as `amount.value`, or `header:Name`.
    """

    operation: str
    match: str  # "POST /orders/{order}/refunds"
    target: str = ""  # a place
    amount: str = ""  # a place. An effect with an amount moves money
    currency: str = ""  # a place
    major_units: bool = False  # the amount is 75.00 rather than 7500
    id: str = ""  # where the answer names what was made, such as `data.id`
    recurs: bool = False  # an equal one, later, is normal

    def __post_init__(self) -> None:
        _pattern(self.match)
        force_setattr(self, "operation", self.operation.strip().lower())
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", self.operation):
            raise ValueError(f"`operation` is {self.operation!r}: write one word, such as refund")


class ApiSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: str  # `*` stands for any text
    key: str = ""  # the place of the idempotency key, if it is not a usual one
    effects: list[EffectSpec] = []
    harmless: list[str] = []  # requests that are harmless to repeat, such as "POST /search"
    read_only_tools: list[str] = []  # of an MCP server. `*` stands for any text

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\s]+", self.host):
            raise ValueError(f"`host` is {self.host!r}: write the name alone, such as api.example.com")
        for match in self.harmless:
            _pattern(match)

    def serves(self, host: str) -> bool:
        return fnmatchcase(host, normalise_host(self.host))


class Described(PlainHttp):
    keys = KeyRules()

    def __init__(self, apis: Sequence[ApiSpec]) -> None:
        """Of several tables for one host, the later wins."""
        self._apis = apis
        self.key_params = (*(api.key for api in apis if api.key), *KEY_PARAMS)

    def describe(self, request: Request, headers: Mapping[str, str], tools: ToolLists) -> ApiRequest:
        api_request = super().describe(request, headers, tools)
        for api in self._apis:
            _refine(api_request, api, headers)
        return api_request

    def read_answer(self, write: WriteFacts, api_request: ApiRequest, made: Params, memory: Memory) -> None:
        super().read_answer(write, api_request, made, memory)
        if (flow := api_request.operation.flow) and write.amount:
            write.movements = [Movement(flow, abs(write.amount), write.currency)]
        if api_request.id_field:
            write.made = id_of(dig(made, api_request.id_field)) or ""


def _refine(api_request: ApiRequest, api: ApiSpec, headers: Mapping[str, str]) -> None:
    line = f"{api_request.method} {api_request.path.rstrip('/')}"
    in_path: dict[str, str] = {}

    def at(place: str) -> Any:
        if place.lower().startswith("header:"):
            return headers.get(place[7:].strip().lower())
        if (name := place.strip("{}")) in in_path:
            return unquote(in_path[name])
        return dig(api_request.params, place.replace("[", ".").replace("]", "")) if place else None

    if api_request.mcp and any(
        fnmatchcase(str(api_request.params.get("name")), tool) for tool in api.read_only_tools
    ):
        api_request.operation = READ
        return
    if api.key:
        api_request.key = id_of(at(api.key)) or headers.get(api.key.lower(), "")
    for effect in api.effects:
        if match := _pattern(effect.match).fullmatch(line):
            in_path.update(match.groupdict())
            api_request.operation = Operation(
                effect.operation,
                "money" if effect.amount else "effect",
                "moved",
                effect.recurs,
                flow=_FLOWS.get(effect.operation) if effect.amount else None,
            )
            api_request.target = id_of(at(effect.target)) if effect.target else api_request.path
            api_request.currency = (id_of(at(effect.currency)) or "").lower() or None
            amount = at(effect.amount)
            api_request.amount = (
                _smallest_units(amount, api_request.currency) if effect.major_units else integer(amount)
            )
            api_request.id_field = effect.id
            return
    if api_request.write and any(_pattern(match).fullmatch(line) for match in api.harmless):
        api_request.operation, api_request.repeatable = UPDATE, True


def _smallest_units(amount: Any, currency: str | None) -> int | None:
    if not re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]{0,20})?", text := str(amount).strip()):
        return None
    return round(Decimal(text).scaleb(decimals(currency)))


@cache
def _pattern(match: str) -> re.Pattern[str]:
    if not (parts := re.fullmatch(r"\s*([A-Za-z]+|\*)\s+(/[^\s?]*|\*)\s*", match)):
        raise ValueError(
            f"{match!r} is not a request: write a method and a path, such as POST /orders/{{order}}"
        )
    text = re.escape(f"{parts[1].upper()} {parts[2].rstrip('/')}").replace(r"\*", ".*")
    try:
        return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", text))
    except re.error:
        raise ValueError(f"in {match!r}, each {{name}} must start with a letter and appear once") from None
