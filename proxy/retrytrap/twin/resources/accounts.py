"""Connected accounts, their persons and their bank accounts. Nothing is verified: details count as true."""

from retrytrap.twin.failures import ApiError, Invalid
from retrytrap.twin.kinds import SUBLISTS
from retrytrap.twin.listing import list_of, page_of
from retrytrap.twin.render import emit, snapshot, sublist
from retrytrap.twin.resources import methods
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.world import PLATFORM, Obj, Transaction, assign, omit, remove

_CURRENCIES = dict(
    pair.split(":")
    for pair in """AE:aed AU:aud BG:bgn BR:brl CA:cad CH:chf CZ:czk DK:dkk GB:gbp HK:hkd HU:huf IN:inr JP:jpy
    MX:mxn MY:myr NO:nok NZ:nzd PL:pln RO:ron SE:sek SG:sgd TH:thb US:usd""".split()  # noqa: SIM905
)
_EXTERNAL = SUBLISTS["account"]["external_accounts"]
_NOTHING_DUE: Obj = {
    "currently_due": [],
    "disabled_reason": None,
    "errors": [],
    "eventually_due": [],
    "past_due": [],
}


def open_platform(call: Transaction) -> None:
    enabled = dict.fromkeys(("charges_enabled", "payouts_enabled", "details_submitted"), True)
    call.new("account", enabled, id=PLATFORM, country="US", default_currency="usd", type="standard")
    bank = methods.new_bank_account(call, {"account_number": "000123456789", "country": "US"}, "")
    bank |= {"account": PLATFORM, "default_for_currency": True}


@route("GET /v1/account")
def own_account(call: Transaction) -> Obj:
    return call.linked(call.account)


@route("GET /v1/accounts")
def list_accounts(call: Transaction) -> Obj:
    return list_of(call, "account", _connected=True)


@route("POST /v1/accounts")
def create(call: Transaction) -> Obj:
    country = (call.params.get("country") or "US").upper()
    account = call.new(
        "account",
        capabilities={},
        country=country,
        default_currency=_CURRENCIES.get(country, "eur"),
        requirements=_NOTHING_DUE,
        type="none",
        _connected=True,
    )
    return _apply(call, account)


@route("POST /v1/accounts/{account}")
def update(call: Transaction, account: Obj) -> Obj:
    emit(call, "account.updated", _apply(call, account))
    return account


def _apply(call: Transaction, account: Obj) -> Obj:
    params = call.params
    assign(account, omit(params, "capabilities individual country documents"))
    account["default_currency"] = (account["default_currency"] or "usd").lower()
    asked = [
        name for name, wish in (params.get("capabilities") or {}).items() if (wish or {}).get("requested")
    ]
    asked += params.get("requested_capabilities") or []
    account["capabilities"] = (account["capabilities"] or {}) | dict.fromkeys(asked, "active")
    if details := params.get("individual"):
        person = call.follow((account["individual"] or {}).get("id", "")) or call.new(
            "person", account=account["id"], relationship={"representative": True}, requirements=_NOTHING_DUE
        )
        assign(person, details)
        account["individual"] = snapshot(person)
    for param in ("external_account", "bank_account", "card"):
        if params.get(param):
            _add_external(call, account, methods.source_from(call, params[param], param), default=True)
    accepted = bool((account["tos_acceptance"] or {}).get("date"))
    payable = accepted and bool(sublist(call, account, _EXTERNAL))
    if account["id"] != PLATFORM:
        account |= {"charges_enabled": accepted, "details_submitted": payable, "payouts_enabled": payable}
    return account


def _add_external(call: Transaction, account: Obj, external: Obj, *, default: bool) -> Obj:
    external["currency"] = (external["currency"] or account["default_currency"]).lower()
    others = [row for row in sublist(call, account, _EXTERNAL) if row["currency"] == external["currency"]]
    for other in others:
        other["default_for_currency"] &= not default
    external |= {"account": account["id"], "default_for_currency": default or not others}
    return external


@route("POST /v1/accounts/{account}/external_accounts")
def add_external(call: Transaction, account: Obj) -> Obj:
    external = methods.source_from(call, call.params["external_account"], "external_account")
    assign(external, {"metadata": call.params.get("metadata") or {}})
    return _add_external(call, account, external, default=bool(call.params.get("default_for_currency")))


@route("GET /v1/accounts/{account}/external_accounts")
def list_external(call: Transaction, account: Obj) -> Obj:
    rows = sublist(call, account, _EXTERNAL)
    return page_of(call, (row for row in rows if call.params.get("object") in (None, row["object"])))


@route("GET /v1/accounts/{account}/external_accounts/{id}")
def get_external(call: Transaction, account: Obj, id: str, param: str | None = None) -> Obj:
    for row in sublist(call, account, _EXTERNAL):
        if row["id"] == id:
            return row
    status = 400 if param else 404
    raise Invalid(
        f"No such external account: '{id}'", code="resource_missing", param=param or "id", status=status
    )


@route("DELETE /v1/accounts/{account}/external_accounts/{id}")
def delete_external(call: Transaction, account: Obj, id: str) -> Obj:
    return remove(get_external(call, account, id))


def payout_destination(call: Transaction, currency: str) -> Obj:
    account = call.linked(call.account)
    if id := call.params.get("destination"):
        return get_external(call, account, id, "destination")
    for row in sublist(call, account, _EXTERNAL):
        if row["default_for_currency"] and (row["currency"] == currency or call.account == PLATFORM):
            return row
    raise ApiError(f"Sorry, you don't have any external accounts in that currency ({currency}).")


@route("POST /v1/accounts/{account}/capabilities/{capability}")
def request_capability(call: Transaction, account: Obj, name: str) -> Obj:
    requested = bool(call.params.get("requested"))
    status = "active" if requested else "unrequested"
    account["capabilities"] = (account["capabilities"] or {}) | {name: status}
    return {
        "id": name,
        "object": "capability",
        "account": account["id"],
        "requested": requested,
        "status": status,
    }


@route("POST /v1/account_links")
def create_link(call: Transaction) -> Obj:
    account = call.get("account", call.params["account"], "account")
    url = f"https://connect.stripe.com/setup/c/{account['id']}/{call.new_id('link', 12)}"
    return {"object": "account_link", "created": call.now, "expires_at": call.now + 300, "url": url}


@route("POST /v1/accounts/{account}/login_links")
def create_login_link(call: Transaction, account: Obj) -> Obj:
    url = f"https://connect.stripe.com/express/{account['id']}/{call.new_id('login', 12)}"
    return {"object": "login_link", "created": call.now, "url": url}


def _resolve(call: Transaction, id: str) -> Obj:
    """Accounts and their persons belong to the platform, whichever account the request acts for."""
    call.account = PLATFORM
    if account := call.find("account", id):
        return account
    raise ApiError(
        f"The provided key does not have access to account {id!r}.", code="account_invalid", status=403
    )


RESOLVERS["account"] = _resolve
