"""What programs set up on the side: endpoints, domains and short-lived keys. None of it moves money."""

from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, assign, token


@route("POST /v1/webhook_endpoints")
def create_endpoint(call: Transaction) -> Obj:
    """It receives nothing: the twin sends events only where the scenario says."""
    endpoint = call.new("webhook_endpoint", call.params, status="enabled")
    return endpoint | {"secret": f"whsec_{token(endpoint['id'], 32)}"}


@route("POST /v1/webhook_endpoints/{webhook_endpoint}")
def update_endpoint(call: Transaction, endpoint: Obj) -> Obj:
    assign(endpoint, call.params)
    if (disabled := call.params.get("disabled")) is not None:
        endpoint["status"] = "disabled" if disabled else "enabled"
    return endpoint


@route("POST /v1/payment_method_domains")
def register_domain(call: Transaction) -> Obj:
    wallets = {name: {"status": "active"} for name in ("apple_pay", "google_pay", "link", "paypal")}
    return call.new("payment_method_domain", {"enabled": True} | wallets | call.params)


@route("POST /v1/ephemeral_keys")
def create_key(call: Transaction) -> Obj:
    call.given("customer")
    key = call.new("ephemeral_key", expires=call.now + 3600)
    return key | {"secret": f"ek_test_{token(key['id'], 40)}"}


@route("POST /v1/billing_portal/sessions")
def open_portal(call: Transaction) -> Obj:
    call.get("customer", call.need("customer"), "customer")
    session = call.new("billing_portal.session", call.params)
    return session | {"url": f"https://billing.stripe.com/p/session/test_{session['id'][-24:]}"}
