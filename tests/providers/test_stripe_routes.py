"""Every POST and DELETE route of the installed SDK, so that a new one cannot be harmless by omission."""

import re
from pathlib import Path

import pytest
import stripe
from msgspec.structs import replace

from retrytrap.providers import Providers
from tests.support.recordings import post

SDK = Path(stripe.__file__).parent
ROUTES = sorted(
    {
        (method.upper(), re.sub(r"\{\w+\}", "*", path))
        for file in SDK.rglob("*.py")
        for method, path in re.findall(r'"(post|delete)",\s*"(/v[12]/[^"]*)"', file.read_text())
    }
)
# The parameters by which an update or a deletion bills.
BILLING = {
    "add_invoice_items": "add_invoice_items[0][price]=price_1",
    "balance": "balance=-1000",
    "billing_cycle_anchor": "billing_cycle_anchor=now",
    "invoice_now": "invoice_now=true",
    "items": "items[0][price]=price_1",
    "phases": "phases[0][add_invoice_items][0][price]=price_1",
    "prorate": "prorate=true",
    "trial_end": "trial_end=now",
}
MONEY_WORDS = (
    r"pay|refunds?|capture|reversals?|reverse|transfers|payouts|topups|fund_cash_balance|credits?|debits?"
)


def operation(method, path, body=""):
    return Providers().describe(replace(post(path.replace("*", "xx_1A"), body), method=method)).operation


def parameters(method, path):
    """Those that the SDK's types give to an update or a deletion of this collection's objects."""
    noun = "_".join(path.split("/")[2:-1]).removesuffix("s")
    verbs = ("update",) if method == "POST" else ("cancel", "delete")
    files = [SDK / "params" / f"_{noun}_{verb}_params.py" for verb in verbs]
    classes = [file.read_text().split("\nclass ")[1] for file in files if file.exists()]
    return set(re.findall(r"^    (\w+):", "".join(classes), re.MULTILINE))


def test_no_route_is_harmless_with_a_parameter_that_bills():
    billed = {
        (method, path, name): operation(method, path, BILLING[name]).nature
        for method, path in ROUTES
        if path.endswith("*")
        for name in parameters(method, path) & BILLING.keys()
    }
    assert len(ROUTES) > 300
    assert {name for _, _, name in billed} == BILLING.keys()
    assert [route for route, nature in billed.items() if nature == "harmless"] == []


def test_no_route_that_is_named_for_moving_money_is_harmless():
    named = [route for route in ROUTES if re.search(rf"[/_]({MONEY_WORDS})$", route[1])]
    assert len(named) > 20
    assert [route for route in named if operation(*route).nature == "harmless"] == []


def test_a_new_action_or_collection_beside_any_route_is_not_harmless():
    objects = {path for _, path in ROUTES if path.endswith("*")}
    new = [f"{path}/{tail}" for path in objects for tail in ("rebill", "surcharges/*")] + ["/v1/levies/*"]
    assert {operation(method, path).nature for path in new for method in ("POST", "DELETE")} == {
        "unclassified"
    }


@pytest.mark.parametrize(
    ("method", "path", "body", "name", "selected_as"),
    [
        ("POST", "/v1/customers/*", "name=Ann", "update", "update"),
        ("POST", "/v1/customers/*", "balance=5", "balance_update", "update"),
        ("POST", "/v1/subscriptions/*", "items[0][price]=p", "billing_update", "update"),
        ("POST", "/v1/subscriptions/*", "items[0][id]=si_1&items[0][quantity]=2", "plan_change", "update"),
        ("POST", "/v1/subscriptions/*", "billing_cycle_anchor=unchanged", "update", "update"),
        ("DELETE", "/v1/subscriptions/*", "", "delete", "delete"),
        ("DELETE", "/v1/subscriptions/*", "prorate=true", "final_invoice", "delete"),
    ],
)
def test_an_update_that_bills_is_still_selected_as_an_update(method, path, body, name, selected_as):
    found = operation(method, path, body)
    assert (found.name, found.is_named(selected_as)) == (name, True)
