"""Stripe's MCP host: stateless JSON-RPC, whose tools call the same routes as any other client."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec

from retrytrap.formats.forms import Params, encode_form
from retrytrap.formats.mcp_replies import handshake_reply, reply, tool_result
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Request, Response
from retrytrap.twin import mcp_operations
from retrytrap.twin.hosts import API_HOST
from retrytrap.twin.params import omit
from retrytrap.twin.world import PLATFORM, Obj

Rest = Callable[[Request], Response]

# tool: (what it calls, arguments). "!" marks one that is required. Today's server has the first six only.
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
_ABOUT_THE_API: dict[str, Callable[[Params], Obj]] = {
    "list_available_accounts_or_orgs": lambda _: {
        "accounts": [{"stripe_context": PLATFORM, "livemode": False, "name": "retrytrap twin"}]
    },
    "stripe_api_search": mcp_operations.search,
    "stripe_api_details": mcp_operations.details,
}
_TYPES = dict.fromkeys(
    ("amount", "amount_off", "days_until_due", "limit", "quantity", "unit_amount"), "integer"
)
_TYPES |= {"parameters": "object", "evidence": "object", "items": "array", "percent_off": "number"}
_TYPES |= {"livemode": "boolean", "submit": "boolean"}
_ENVELOPE = "stripe_context livemode approval_token human_confirmation"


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
    return handshake_reply(message, "retrytrap-twin", version, map(_listing, TOOLS))


def _mapping(value: Any) -> Params:
    if isinstance(value, str):  # models do send JSON as text
        value = Response(status=200, body=value.encode()).json()
    return {name: item for name, item in value.items() if item is not None} if isinstance(value, dict) else {}


def _listing(name: str) -> Obj:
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
        route, params = mcp_operations.route_of(operation), _mapping(params.get("parameters"))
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
