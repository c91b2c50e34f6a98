"""Stripe's MCP tools, most of which stand for a REST request."""

import re
from functools import lru_cache

from retrytrap.formats.forms import Params
from retrytrap.formats.json import id_of, parsed
from retrytrap.providers.stripe.routes import ROUTES

# Tools whose names do not follow `create_THING` or `list_THINGS`, under their operation ids.
_TOOLS = {
    "create_invoice_item": "PostInvoiceitems",
    "finalize_invoice": "PostInvoicesInvoiceFinalize",
    "cancel_subscription": "DeleteSubscriptionsSubscription",
    "update_subscription": "PostSubscriptionsSubscription",
    "update_dispute": "PostDisputesDispute",
}
# Stripe's tools that read, and stand for no one REST request.
READING_TOOLS = frozenset(
    """retrieve_balance get_stripe_account_info search_documentation search_stripe_documentation
    search_stripe_resources fetch_stripe_resources stripe_api_read stripe_api_search stripe_api_details
    stripe_integration_recommender stripe_implementation_planner list_available_accounts_or_orgs""".split()  # noqa: SIM905
)
# Arguments for the MCP server itself, which are no part of the request that it makes.
_ENVELOPE = ("stripe_context", "livemode", "approval_token", "human_confirmation")


def rest_request(tool: str, arguments: Params) -> tuple[str, str, Params] | None:
    """Method, path and parameters."""
    verb, _, noun = tool.partition("_")
    if tool in READING_TOOLS and tool != "stripe_api_read":
        return None  # stripe_api_details names an operation, and does not perform it
    if "stripe_api_operation_id" in arguments:
        operation_id, given = str(arguments["stripe_api_operation_id"]), arguments.get("parameters")
        given = parsed(given) if isinstance(given, str) else given  # models do send JSON as text
    elif tool in _TOOLS:
        operation_id, given = _TOOLS[tool], arguments
    elif verb in ("create", "list"):
        operation_id, given = f"Post{_camel(noun)}s" if verb == "create" else f"Get{_camel(noun)}", arguments
    else:
        return None
    if not (found := _rest_route(operation_id[:200])):
        return None
    method, pattern, id_name = found
    fields = given if isinstance(given, dict) else {}
    params = {name: value for name, value in fields.items() if name not in _ENVELOPE and value is not None}
    if id_name:
        spellings = (id_name, id_name.removesuffix("_exposed_id"), "id")
        id = next((params.pop(name) for name in spellings if name in params), None)
        pattern = pattern.replace("*", id_of(id) or "*")
    return method, pattern, params


@lru_cache(maxsize=256)
def _rest_route(operation_id: str) -> tuple[str, str, str] | None:
    """Method, path and the id's parameter. PostChargesChargeRefunds is POST /v1/charges/{charge}/refunds."""
    if not (match := re.fullmatch(r"(Get|Post|Delete)(?:V1)?(\w+)", operation_id, re.ASCII)):
        return None
    method, words = match[1].upper(), match[2]
    if words.endswith("Search") and (path := f"/v1/{_snake(words.removesuffix('Search'))}") in ROUTES:
        return method, f"{path}/search", ""
    objects = [f"{path}/*" for path in (*ROUTES, "/v1/disputes") if "*" not in path]
    for path in (*ROUTES, *objects):
        spelling = _camel(path.removeprefix("/v1")).replace("*", r"([A-Z]\w*)")
        if named := re.fullmatch(spelling, words):
            return method, path, _snake(named[1]) if "*" in path else ""
    return method, f"/v1/{_snake(words)}", ""


def _camel(text: str) -> str:
    return "".join(word.capitalize() for word in re.split("[_/]", text))


def _snake(text: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", text).lower()
