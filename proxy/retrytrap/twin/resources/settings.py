"""What programs set up on the side: endpoints, domains and short-lived keys. None of it moves money."""

from retrytrap.twin.events import emit
from retrytrap.twin.ids import scrambled
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, assign


@route("POST /v1/webhook_endpoints")
def create_endpoint(tx: Transaction) -> Obj:
    """It receives nothing: the twin sends events only where the scenario says."""
    endpoint = tx.new("webhook_endpoint", tx.params, status="enabled")
    return endpoint | {"secret": f"whsec_{scrambled(endpoint['id'], 32)}"}


@route("POST /v1/webhook_endpoints/{webhook_endpoint}")
def update_endpoint(tx: Transaction, endpoint: Obj) -> Obj:
    assign(endpoint, tx.params)
    if (disabled := tx.params.get("disabled")) is not None:
        endpoint["status"] = "disabled" if disabled else "enabled"
    return endpoint


@route("POST /v1/payment_method_domains")
def register_domain(tx: Transaction) -> Obj:
    wallets = {name: {"status": "active"} for name in ("apple_pay", "google_pay", "link", "paypal")}
    return tx.new("payment_method_domain", {"enabled": True} | wallets | tx.params)


@route("POST /v1/ephemeral_keys")
def create_key(tx: Transaction) -> Obj:
    tx.given("customer")
    key = tx.new("ephemeral_key", expires=tx.now + 3600)
    return key | {"secret": f"ek_test_{scrambled(key['id'], 40)}"}


@route("POST /v1/billing_portal/sessions")
def open_portal(tx: Transaction) -> Obj:
    tx.get("customer", tx.need("customer"), "customer")
    kind = "billing_portal.configuration"
    configuration = tx.given(kind, "configuration") or next(tx.select(kind, is_default=True), None)
    configuration = configuration or tx.new(kind, is_default=True, updated=tx.now)
    fields = {"configuration": configuration["id"], "flow": tx.params.get("flow_data")}
    session = tx.new("billing_portal.session", tx.params | fields)
    session["url"] = f"https://billing.stripe.com/p/session/test_{session['id'][-24:]}"
    emit(tx, "billing_portal.session.created", session)
    return session
