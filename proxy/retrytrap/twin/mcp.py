"""Stripe's MCP host: stateless JSON-RPC, whose tools describe the twin's routes and call them."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import quote

import msgspec

from retrytrap.formats.forms import Params, encode_form
from retrytrap.formats.jsonrpc import handshake_reply, reply, tool_result
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Request, Response
from retrytrap.twin.params import api_version, omit, parameters_of, present, resolved
from retrytrap.twin.resources import all_routes
from retrytrap.twin.routing import API_HOST
from retrytrap.twin.world import PLATFORM, Obj

Rest = Callable[[Request], Response]

# For each tool, what it calls and its arguments. "!" marks a required one. Stripe's current server has only the first
# six tools.
TOOLS = {
    "list_available_accounts_or_orgs": ("the one account, with its stripe_context", ""),
    "get_stripe_account_info": ("GET /v1/account", "stripe_context livemode"),
    "stripe_api_search": ("a search for operation ids", "intent! resource! limit stripe_context livemode"),
    "stripe_api_details": ("an operation's parameters", "stripe_api_operation_id! stripe_context livemode"),
    "stripe_api_read": ("any GET route", "stripe_api_operation_id! parameters stripe_context livemode"),
    "stripe_api_write": (
        "any POST or DELETE route",
        "stripe_api_operation_id! parameters stripe_context livemode",
    ),
    "create_refund": ("POST /v1/refunds", "payment_intent! amount reason"),
    "list_refunds": ("GET /v1/refunds", "charge payment_intent limit"),
    "list_payment_intents": ("GET /v1/payment_intents", "customer limit"),
    "retrieve_balance": ("GET /v1/balance", ""),
    "create_customer": ("POST /v1/customers", "name! email"),
    "list_customers": ("GET /v1/customers", "email limit"),
    "create_product": ("POST /v1/products", "name! description"),
    "list_products": ("GET /v1/products", "limit"),
    "create_price": ("POST /v1/prices", "product! unit_amount! currency!"),
    "list_prices": ("GET /v1/prices", "product limit"),
    "create_payment_link": ("POST /v1/payment_links", "price! quantity!"),
    "create_invoice": ("POST /v1/invoices", "customer! days_until_due"),
    "list_invoices": ("GET /v1/invoices", "customer limit"),
    "create_invoice_item": ("POST /v1/invoiceitems", "customer! price! invoice!"),
    "finalize_invoice": ("POST /v1/invoices/{invoice}/finalize", "invoice!"),
    "list_subscriptions": ("GET /v1/subscriptions", "customer price status limit"),
    "cancel_subscription": ("DELETE /v1/subscriptions/{subscription}", "subscription!"),
    "create_coupon": ("POST /v1/coupons", "name! percent_off amount_off currency duration"),
    "list_coupons": ("GET /v1/coupons", "limit"),
    "list_disputes": ("GET /v1/disputes", "charge payment_intent limit"),
    "update_subscription": (
        "POST /v1/subscriptions/{subscription}",
        "subscription! items proration_behavior",
    ),
    "update_dispute": ("POST /v1/disputes/{dispute}", "dispute! evidence submit"),
}
_TYPES = dict.fromkeys(
    ("amount", "amount_off", "days_until_due", "limit", "quantity", "unit_amount"), "integer"
)
_TYPES |= {"parameters": "object", "evidence": "object", "items": "array", "percent_off": "number"}
_TYPES |= {"livemode": "boolean", "submit": "boolean"}
_ENVELOPE = "stripe_context livemode approval_token human_confirmation"

_SCHEMA_TYPES = {"<int>": "integer", "<bool>": "boolean", "<float>": "number", "<map>": "object"}
_SYNONYMS = {"get": "retrieve", "read": "retrieve", "fetch": "retrieve", "find": "list", "issue": "create"}
_SYNONYMS |= {"add": "create", "make": "create", "change": "update", "cancel": "delete", "remove": "delete"}
_DEPTH = 2  # how far nested parameters are described. Any deeper would take tens of kilobytes


def answer(request: Request, rest: Rest) -> Response:
    if request.method != "POST":
        return Response(status=405, headers=[("Allow", "POST")])
    message = request.json()
    if isinstance(message, list):
        raise Unsupported("the twin's MCP host does not model JSON-RPC batches")
    if not isinstance(message, dict):
        return reply(None, status=400, error={"code": -32700, "message": "Parse error"})
    params = _mapping(message.get("params"))
    if "id" in message and message.get("method") == "tools/call":
        result = _call_tool(request, str(params.get("name")), _mapping(params.get("arguments")), rest)
        return reply(message["id"], result=result)
    version = params.get("protocolVersion") or "2025-06-18"
    return handshake_reply(message, "retrytrap-twin", version, map(_tool_listing, TOOLS))


def _mapping(value: Any) -> Params:
    if isinstance(value, str):  # models do send JSON as text
        value = Response(status=200, body=value.encode()).json()
    return present(value) if isinstance(value, dict) else {}


def _tool_listing(name: str) -> Obj:
    route, arguments = TOOLS[name]
    names = {word.rstrip("!"): word.endswith("!") for word in arguments.split()}
    schema = {
        "type": "object",
        "properties": {key: _type(key) for key in names},
        "required": [key for key, required in names.items() if required],
    }
    words = name.replace("_", " ").capitalize()
    verb = "gives" if name in _ABOUT_THE_API else "calls"
    return {"name": name, "description": f"{words}: {verb} {route}.", "inputSchema": schema}


def _type(argument: str) -> Obj:
    kind = _TYPES.get(argument, "string")
    return {"type": kind} | ({"items": {"type": "object"}} if kind == "array" else {})


def _call_tool(request: Request, tool: str, arguments: Params, rest: Rest) -> Obj:
    if tool not in TOOLS:
        raise Unsupported(f"the twin does not model the MCP tool {tool[:80]}")
    if str(arguments.get("livemode")).lower() == "true":
        return tool_result("This key is for a sandbox. Pass `livemode: false`.", failed=True)
    if tool in _ABOUT_THE_API:
        return tool_result(msgspec.json.encode(_ABOUT_THE_API[tool](arguments)).decode(), failed=False)
    route, params = TOOLS[tool][0], omit(arguments, _ENVELOPE)
    if tool.startswith("stripe_api_"):
        operation = arguments.get("stripe_api_operation_id")
        route, params = _route_of(operation), _mapping(params.get("parameters"))
        if route.startswith("GET") != (tool == "stripe_api_read"):
            return tool_result(f"{tool} cannot perform {operation}.", failed=True)
    elif tool == "create_payment_link":
        params = {"line_items": [params]}
    elif tool == "create_invoice" and "days_until_due" in params:
        params["collection_method"] = "send_invoice"
    response = rest(_as_request(request, route, params, str(arguments.get("stripe_context", ""))))
    if response.status >= 400:
        return tool_result(response.json()["error"]["message"], failed=True)
    return tool_result(msgspec.json.format(response.body, indent=0).decode(), failed=False)


def _as_request(call: Request, route: str, params: Params, context: str) -> Request:
    def id_for(name: re.Match[str]) -> str:
        spellings = (name[1], name[1].removesuffix("_exposed_id"), "id")
        return quote(str(next((params.pop(each) for each in spellings if each in params), "")), "")

    method, pattern = route.split()
    path, form = re.sub(r"\{(\w+)\}", id_for, pattern), encode_form(params)
    kept = ("authorization", "stripe-account", *(() if context else ("stripe-context",)))
    headers = [field for field in call.headers if field[0].lower() in kept]
    headers += [("Stripe-Context", context)] if context else []
    query, body = ("", form.encode()) if method == "POST" else (form, b"")
    return Request(method=method, host=API_HOST, path=path, query=query, headers=headers, body=body)


@cache
def _operations() -> dict[str, str]:
    """The routes by operation id: PostChargesChargeRefunds is POST /v1/charges/{charge}/refunds."""
    return {
        "".join(map(str.capitalize, re.findall("[A-Za-z]+", route.replace("/v1", "")))): route
        for route in all_routes()
        if "payment_pages" not in route
    }


def _route_of(operation: object) -> str:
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


def _operation_listing(operation: str, route: str) -> Obj:
    method, path = route.split()
    return {"id": operation, "method": method, "path": path, "summary": _summary(route)}


def _stems(text: str) -> set[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower().replace("invoiceitem", "invoice item")
    return {word.removesuffix("s") for word in re.findall("[a-z]+", text)} - {"one", "of", "a", "the"}


def _search_operations(arguments: Obj) -> Obj:
    """The operations that share most words with the question, and have fewest others."""
    resource = _stems(str(arguments.get("resource", "")))
    asked = resource | _stems(f"{arguments.get('intent', '')} {arguments.get('query', '')}")
    asked |= {_SYNONYMS[word] for word in asked & _SYNONYMS.keys()}

    def rank(item: tuple[str, str]) -> tuple[int, int, int]:
        words = _stems(_summary(item[1]))
        return -len(words & resource), -len(words & asked), len(words - asked)

    limit = arguments.get("limit")
    found = sorted((item for item in _operations().items() if rank(item)[1]), key=rank)
    data = [
        _operation_listing(*item) for item in found[: min(max(limit, 1), 20) if isinstance(limit, int) else 5]
    ]
    return {"openapi_spec_version": api_version(), "data": data}


def _operation_details(arguments: Obj) -> Obj:
    operation = arguments.get("stripe_api_operation_id")
    route = _route_of(operation)
    parameters: Obj = {
        "path": {name: {"type": "string", "required": True} for name in re.findall(r"\{(\w+)\}", route)},
        "query": {},
        "body": {},
    }
    parameters["body" if route.startswith("POST") else "query"] = _properties(parameters_of(route), _DEPTH)
    return _operation_listing(str(operation), route) | {
        "parameters": parameters,
        "openapi_spec_version": api_version(),
    }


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
    return {"type": next((_SCHEMA_TYPES[choice] for choice in choices if choice in _SCHEMA_TYPES), "string")}


# The tools that answer without calling a route.
_ABOUT_THE_API: dict[str, Callable[[Params], Obj]] = {
    "list_available_accounts_or_orgs": lambda _: {
        "accounts": [{"stripe_context": PLATFORM, "livemode": False, "name": "retrytrap twin"}]
    },
    "stripe_api_search": _search_operations,
    "stripe_api_details": _operation_details,
}
