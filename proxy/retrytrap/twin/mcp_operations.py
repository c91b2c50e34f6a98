"""The API's operations as Stripe's MCP server names, finds and describes them."""

import re
from functools import cache
from typing import Any

from retrytrap.model.errors import Unsupported
from retrytrap.twin.routing import all_routes
from retrytrap.twin.schema import api_version, parameters_of, resolved
from retrytrap.twin.world import Obj

_JSON_TYPES = {"<int>": "integer", "<bool>": "boolean", "<float>": "number", "<map>": "object"}
_SYNONYMS = {"get": "retrieve", "read": "retrieve", "fetch": "retrieve", "find": "list", "issue": "create"}
_SYNONYMS |= {"add": "create", "make": "create", "change": "update", "cancel": "delete", "remove": "delete"}
_DEPTH = 2  # of parameters within parameters. Deeper, a description would run to tens of kilobytes


@cache
def _operations() -> dict[str, str]:
    """By id: PostChargesChargeRefunds is POST /v1/charges/{charge}/refunds."""
    return {
        "".join(map(str.capitalize, re.findall("[A-Za-z]+", route.replace("/v1", "")))): route
        for route in all_routes()
        if "payment_pages" not in route
    }


def route_of(operation: object) -> str:
    if route := _operations().get(str(operation).replace("V1", "", 1)):
        return route
    raise Unsupported(f"the twin does not model the operation {str(operation)[:80]}")


def _summary(route: str) -> str:
    method, path = route.split()
    parts = path.removeprefix("/v1/").split("/")
    words = " ".join(part for part in parts if part[0] != "{").replace("_", " ")
    if path.endswith("}"):
        return f"{ {'GET': 'Retrieve', 'POST': 'Update', 'DELETE': 'Delete'}[method] } one of {words}"
    if path.endswith("s") and method != "DELETE":
        return f"{'List' if method == 'GET' else 'Create'} {words}"
    return f"{ {'GET': 'Retrieve ', 'DELETE': 'Delete '}.get(method, '') }{words}".capitalize()


def _listing(operation: str, route: str) -> Obj:
    method, path = route.split()
    return {"id": operation, "method": method, "path": path, "summary": _summary(route)}


def _stems(text: str) -> set[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower().replace("invoiceitem", "invoice item")
    return {word.removesuffix("s") for word in re.findall("[a-z]+", text)} - {"one", "of", "a", "the"}


def search(arguments: Obj) -> Obj:
    """The operations that share most words with the question, and have fewest others."""
    resource = _stems(str(arguments.get("resource", "")))
    asked = resource | _stems(f"{arguments.get('intent', '')} {arguments.get('query', '')}")
    asked |= {_SYNONYMS[word] for word in asked & _SYNONYMS.keys()}

    def rank(item: tuple[str, str]) -> tuple[int, int, int]:
        words = _stems(_summary(item[1]))
        return -len(words & resource), -len(words & asked), len(words - asked)

    limit = arguments.get("limit")
    found = sorted((item for item in _operations().items() if rank(item)[1]), key=rank)
    data = [_listing(*item) for item in found[: min(max(limit, 1), 20) if isinstance(limit, int) else 5]]
    return {"openapi_spec_version": api_version(), "data": data}


def details(arguments: Obj) -> Obj:
    operation = arguments.get("stripe_api_operation_id")
    route = route_of(operation)
    parameters: Obj = {
        "path": {name: {"type": "string", "required": True} for name in re.findall(r"\{(\w+)\}", route)},
        "query": {},
        "body": {},
    }
    parameters["body" if route.startswith("POST") else "query"] = _properties(parameters_of(route), _DEPTH)
    return _listing(str(operation), route) | {"parameters": parameters, "openapi_spec_version": api_version()}


def _properties(shape: Obj, depth: int) -> Obj:
    return {
        name: _described(expected, depth) | {"required": name in shape.get("!", ())}
        for name, expected in shape.items()
        if name not in ("!", "=")
    }


def _described(expected: Any, depth: int) -> Obj:
    expected = resolved(expected)
    if isinstance(expected, list):
        return {"type": "array", "items": _described(expected[0], depth)}
    if isinstance(expected, dict):
        return {"type": "object"} | ({"properties": _properties(expected, depth - 1)} if depth > 1 else {})
    choices = [choice for choice in expected.split("|") if choice != "<empty>"]
    if choices and not any(choice.startswith("<") for choice in choices):
        return {"type": "string", "enum": choices}
    return {"type": next((_JSON_TYPES[choice] for choice in choices if choice in _JSON_TYPES), "string")}
