"""Coupons, promotion codes, and the discounts that come of redeeming them."""

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.twin.amounts import at_least, checked_currency
from retrytrap.twin.errors import ApiError, Invalid, exclusive, missing
from retrytrap.twin.events import emit
from retrytrap.twin.params import omit, pick, present
from retrytrap.twin.periods import NEVER, after, check_interval
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction

_FIELD_OF = {"invoiceitem": "invoice_item", "checkout.session": "checkout_session"}


@route("POST /v1/coupons")
def create_coupon(tx: Transaction) -> Obj:
    params = tx.params
    if not (off := pick(params, "amount_off percent_off")):
        raise Invalid("You must pass either `amount_off` or `percent_off`.", code="parameter_missing")
    if len(off) > 1:
        raise exclusive(*off)
    coupon = tx.new("coupon", {"duration": "once"} | present(params), id=params.get("id"))
    coupon["valid"] = True
    if "amount_off" in off:
        at_least(1, off["amount_off"], "amount_off")
        coupon["currency"] = checked_currency(tx.need("currency"))
    elif not 0 < off["percent_off"] <= 100:
        raise Invalid("`percent_off` must be more than 0, and at most 100.", param="percent_off")
    if coupon["duration"] == "repeating":
        check_interval(_duration(tx.need("duration_in_months")), "duration_in_months", years=100)
    return emit(tx, "coupon.created", coupon)


def _duration(months: int) -> Params:
    return {"interval": "month", "interval_count": months}


@route("POST /v1/promotion_codes")
def create_code(tx: Transaction) -> Obj:
    params = tx.params
    if not (id := params.get("coupon") or dig(params, "promotion.coupon")):
        raise missing("promotion[coupon]")
    coupon, code = tx.get("coupon", id, "coupon"), params.get("code") or tx.new_id("", 8).upper()
    tx.given("customer")
    for other in tx.select("promotion_code", active=True, customer=params.get("customer")):
        if other["code"].lower() == code.lower():
            raise ApiError(f"An active promotion code with `code: {code}` already exists.", param="code")
    promotion = tx.new(
        "promotion_code",
        omit(params, "coupon"),
        code=code,
        coupon=snapshot(coupon),
        promotion={"coupon": id, "type": "coupon"},
    )
    return emit(tx, "promotion_code.created", promotion)


def take(tx: Transaction, holder: Obj, given: Params, customer: str | None) -> None:
    """Replaces the holder's discounts, if the parameters speak of them in any API version's way."""
    if not {"coupon", "promotion_code", "discounts"} & given.keys():
        return
    wanted = given.get("discounts") or filter(None, [pick(given, "coupon promotion_code")])
    ids = [redeem(tx, holder, each, customer)["id"] for each in wanted]
    keep_only(tx, holder, ids)


def ids_of(holder: Obj) -> list[str]:
    """The ids of the holder's discounts. A customer has at most one."""
    if holder["object"] == "customer":
        return [holder["discount"]["id"]] if holder["discount"] else []
    return list(holder["discounts"])


def keep_only(tx: Transaction, holder: Obj, ids: list[str]) -> None:
    before = ids_of(holder)
    if holder["object"] != "customer":
        holder["discounts"] = ids
    if "discount" in holder:
        holder["discount"] = snapshot(tx.linked(ids[0])) if len(ids) == 1 else None
    if holder["object"] in ("customer", "subscription"):
        for id in (*before, *ids):
            if (id in before) != (id in ids):
                emit(tx, f"customer.discount.{'created' if id in ids else 'deleted'}", tx.linked(id))


def in_force(tx: Transaction, holder: Obj) -> list[str]:
    """The holder's discounts, once those that have run out are dropped."""
    discounts = [tx.linked(id) for id in ids_of(holder)]
    ids = [d["id"] for d in discounts if not d.get("_used") and (d["end"] or NEVER) > tx.billing_time]
    if len(ids) < len(discounts):
        keep_only(tx, holder, ids)
    return ids


def use(tx: Transaction, ids: list[str]) -> None:
    """Notes that an invoice has applied these discounts, which ends any that are good only once."""
    for discount in map(tx.linked, ids):
        discount["_used"] = discount["coupon"]["duration"] == "once"


def redeem(tx: Transaction, holder: Obj, given: Params, customer: str | None) -> Obj:
    if given.get("discount"):
        return tx.get("discount", given["discount"], "discounts")
    discount = offer(tx, holder, given, customer)
    coupon, promotion = tx.get("coupon", discount["coupon"]["id"]), tx.follow(discount["promotion_code"])
    for counted in filter(None, (coupon, promotion)):
        counted["times_redeemed"] += 1
        if counted["times_redeemed"] == counted["max_redemptions"]:
            counted["valid" if counted is coupon else "active"] = False
    discount["coupon"] = snapshot(coupon)
    return discount


def offer(tx: Transaction, holder: Obj, given: Params, customer: str | None) -> Obj:
    """A discount that does not yet count as a redemption."""
    coupon, promotion = _coupon_for(tx, given, customer)
    kind: str = holder["object"]
    months = coupon["duration_in_months"] if coupon["duration"] == "repeating" else None
    return tx.new(
        "discount",
        {"customer": customer, _FIELD_OF.get(kind, kind): holder["id"]},
        coupon=snapshot(coupon),
        end=months and after(tx.billing_time, _duration(months)),
        promotion_code=promotion and promotion["id"],
        source={"coupon": coupon["id"], "type": "coupon"},
        start=tx.billing_time,
    )


def _coupon_for(tx: Transaction, given: Params, customer: str | None) -> tuple[Obj, Obj | None]:
    """The coupon that the customer may redeem, and its promotion code if it was named by one."""
    promotion, id = None, given.get("coupon")
    if given.get("promotion_code"):
        promotion = tx.get("promotion_code", given["promotion_code"], "promotion_code")
        id, is_over = promotion["coupon"]["id"], (promotion["expires_at"] or NEVER) <= tx.billing_time
        if not promotion["active"] or is_over or promotion["customer"] not in (None, customer):
            raise ApiError("This promotion code cannot be redeemed.", param="promotion_code")
    if not id:
        raise missing("discounts[0][coupon]")
    coupon = tx.get("coupon", id, "coupon")
    if not coupon["valid"] or (coupon["redeem_by"] or NEVER) < tx.billing_time:
        raise ApiError(f"Coupon expired: {id}", code="coupon_expired", param="coupon")
    return coupon, promotion


@route("DELETE /v1/customers/{customer}/discount")
def drop(tx: Transaction, holder: Obj) -> Obj:
    if not (ids := ids_of(holder)):
        raise Invalid(f"No active discount for {holder['id']}", code="resource_missing", status=404)
    keep_only(tx, holder, [])
    return {"id": ids[0], "object": "discount", "_deleted": True}
