"""Resources that move no money: webhook endpoints, domains, short-lived keys, portal sessions and files."""

from retrytrap.formats.forms import Params
from retrytrap.twin.errors import Invalid
from retrytrap.twin.events import emit
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, assign, scrambled

_TYPES = {b"%PDF": "pdf", b"\x89PNG": "png", b"\xff\xd8\xff": "jpg", b"GIF8": "gif", b"PK": "zip"}


@route("POST /v1/webhook_endpoints")
def create_endpoint(tx: Transaction) -> Obj:
    """Creates an endpoint that receives nothing, since the twin sends events only where the scenario says."""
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
    tx.required("customer")
    kind = "billing_portal.configuration"
    configuration = tx.given(kind, "configuration") or next(tx.select(kind, is_default=True), None)
    configuration = configuration or tx.new(kind, is_default=True, updated=tx.now)
    fields = {"configuration": configuration["id"], "flow": tx.params.get("flow_data")}
    session = tx.new("billing_portal.session", tx.params | fields)
    session["url"] = f"https://billing.stripe.com/p/session/test_{session['id'][-24:]}"
    return emit(tx, "billing_portal.session.created", session)


@route("POST /v1/files")
def upload(tx: Transaction) -> Obj:
    content = tx.params["file"]
    if not isinstance(content, bytes):
        raise Invalid("`file` must be an upload, in a multipart/form-data body.", param="file")
    kind = next((name for start, name in _TYPES.items() if content.startswith(start)), None)
    file = tx.new("file", purpose=tx.params["purpose"], size=len(content), type=kind)
    file["filename"] = f"{file['id']}.{kind or 'bin'}"
    file["url"] = f"https://files.stripe.com/v1/files/{file['id']}/contents"
    if (link := tx.params.get("file_link_data") or {}).get("create"):
        _new_link(tx, link | {"file": file["id"]})
    return emit(tx, "file.created", file)


@route("POST /v1/file_links")
def create_link(tx: Transaction) -> Obj:
    tx.given("file")
    return _new_link(tx, tx.params)


def _new_link(tx: Transaction, given: Params) -> Obj:
    link = tx.new("file_link", given)
    link["url"] = f"https://files.stripe.com/links/{scrambled(link['id'], 60)}"
    return link
