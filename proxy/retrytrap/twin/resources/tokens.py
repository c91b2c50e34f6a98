"""The ways to pay that came before PaymentMethods: tokens, cards, bank accounts and sources."""

from datetime import UTC, datetime

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin import banks, cards
from retrytrap.twin.errors import ApiError, Invalid, missing
from retrytrap.twin.params import omit, pick
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.ways_to_pay import facts_of
from retrytrap.twin.world import Obj, Transaction, no_such, scrambled


def card_facts(tx: Transaction, number: str, given: Params, country: str = "") -> Obj:
    """The fields that a Card and a PaymentMethod's `card` have in common."""
    today = datetime.fromtimestamp(tx.now, UTC)
    month, year = _whole(given, "exp_month", today.month), _whole(given, "exp_year", today.year + 1)
    year += 2000 * (0 <= year < 100)
    if not today.year <= year <= today.year + 50:
        raise _bad_card("expiration year", "invalid_expiry_year", "exp_year")
    if not 1 <= month <= 12 or (year, month) < (today.year, today.month):
        raise _bad_card("expiration month", "invalid_expiry_month", "exp_month")
    cvc = str(given.get("cvc") or "")
    if cvc and not (cvc.isdigit() and len(cvc) in (3, 4)):
        raise _bad_card("security code", "invalid_cvc", "cvc")
    card = cards.card_of(number)
    return {
        "country": country or card.country,
        "exp_month": month,
        "exp_year": year,
        "fingerprint": scrambled(number + country, 16),
        "funding": card.funding,
        "last4": number[-4:],
    }


def _whole(given: Params, name: str, default: int) -> int:
    text = str(default if given.get(name) is None else given[name])
    return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else -1


def _bad_card(what: str, code: str, param: str) -> ApiError:
    return ApiError(f"Your card's {what} is invalid.", code=code, param=param, status=402)


def typed_number(given: Params) -> str:
    for name in ("number", "exp_month", "exp_year"):
        if given.get(name) is None:
            raise missing(f"card[{name}]")
    return cards.checked_number(str(given["number"]))


def new_card(tx: Transaction, given: Params, predefined: tuple[str, str] | None = None) -> Obj:
    number, country = predefined or (typed_number(given), "")
    own = {
        name: value for name, value in given.items() if name.startswith(("address_", "name", "meta", "curr"))
    }
    facts = card_facts(tx, number, given, country)
    return tx.new(
        "card",
        own,
        **facts,
        brand=cards.brand_of(number)[1],
        address_line1_check=own.get("address_line1") and "unchecked",
        address_zip_check=own.get("address_zip") and "unchecked",
        cvc_check=given.get("cvc") and "unchecked",
        _number=number,
        _cvc=bool(predefined or given.get("cvc")),
    )


def new_bank_account(tx: Transaction, given: Params, param: str) -> Obj:
    number = str(given.get("account_number") or "")
    if not number:
        raise missing(f"{param}[account_number]")
    if given.get("country") == "US":
        banks.checked_number(number, f"{param}[account_number]")
    return tx.new(
        "bank_account",
        given,
        bank_name="STRIPE TEST BANK",
        currency=str(given.get("currency") or "usd").lower(),
        fingerprint=scrambled(number, 16),
        last4=number[-4:],
        status="new",
        _bank=number,
    )


def source_from(tx: Transaction, given: str | Params, param: str) -> Obj:
    """What a token, a source's id or a hash of details stands for. A token works once."""
    if isinstance(given, dict):
        return new_bank_account(tx, given, param) if "account_number" in given else new_card(tx, given)
    if predefined := cards.predefined(given, "tok_"):
        return new_card(tx, {}, predefined)
    if given.startswith("btok_") and not tx.follow(given):
        terms = {"account_number": "000123456789", "country": "US", "routing_number": banks.ROUTING_NUMBER}
        account = new_bank_account(tx, terms, param)
        if given == "btok_us_verified":
            account |= {"status": "verified", "_is_verified": True}
        return account
    if given.startswith("src_"):
        return tx.get("source", given, param)
    found = tx.follow(given)
    if not found or found["object"] != "token" or "_source" not in found:
        raise no_such("token", given, param)
    if found["used"]:
        raise ApiError(f"You cannot use a Stripe token more than once: {given}.", code="token_already_used")
    found["used"] = True
    return tx.linked(found["_source"])


@route("POST /v1/tokens")
def create_token(tx: Transaction) -> Obj:
    params = tx.params
    if params.get("customer"):
        raise Unsupported("tokens that share a customer with a connected account")
    if isinstance(params.get("card"), dict):
        return _token_of(tx, new_card(tx, params["card"]))
    if params.get("bank_account"):
        return _token_of(tx, new_bank_account(tx, params["bank_account"], "bank_account"))
    if kinds := pick(params, "account person pii cvc_update"):
        return tx.new("token", type=min(kinds))
    raise Invalid("You must supply either a card, customer, PII data, or bank account to create a token.")


def _token_of(tx: Transaction, source: Obj) -> Obj:
    kind = source["object"]
    id = tx.new_id("btok") if kind == "bank_account" else None
    return tx.new("token", id=id, type=kind, _source=source["id"], **{kind: snapshot(source)})


def _resolve_token(tx: Transaction, id: str) -> Obj:
    predefined = cards.predefined(id, "tok_")
    return _token_of(tx, new_card(tx, {}, predefined)) if predefined else tx.get("token", id)


RESOLVERS["token"] = _resolve_token


def sepa_facts(iban: str) -> Obj:
    return {
        "bank_code": iban[4:12],
        "country": iban[:2],
        "fingerprint": scrambled(iban, 16),
        "last4": iban[-4:],
    }


@route("POST /v1/sources")
def create_source(tx: Transaction) -> Obj:
    params = tx.params
    kind = params.get("type") or "card"
    if kind not in ("card", banks.SEPA) or params.get("original_source"):
        raise Unsupported(f"such sources of type {kind}")
    source = tx.new("source", omit(params, "customer"), flow="none", status="chargeable", type=kind)
    source |= {
        "client_secret": f"src_client_secret_{scrambled(source['id'], 24)}",
        "owner": params.get("owner") or {},
    }
    source["usage"] = source["usage"] or "reusable"
    if kind == "card":
        card = source_from(tx, params.get("card") or tx.need("token"), "token")
        source |= pick(card, "_number _cvc") | {"card": facts_of(card) | pick(card, "brand cvc_check name")}
    else:
        iban = banks.checked_iban(tx.need(kind)["iban"])
        source |= {kind: sepa_facts(iban), "_bank": iban, "_is_verified": True}
    return source
