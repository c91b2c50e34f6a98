"""Products, prices and coupons, and what a quantity of a price costs."""

from decimal import Decimal, InvalidOperation

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import at_least, checked_currency
from retrytrap.twin.errors import ApiError, Invalid, missing
from retrytrap.twin.render import emit
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, assign, omit, pick, remove


@route("POST /v1/products")
def create_product(tx: Transaction) -> Obj:
    product = _new_product(tx, tx.params)
    if data := tx.params.get("default_price_data"):
        product["default_price"] = new_price(tx, data | {"product": product["id"]})["id"]
    return product


def _new_product(tx: Transaction, given: Params) -> Obj:
    product = tx.new("product", {"type": "service"} | given, id=given.get("id"), updated=tx.now)
    emit(tx, "product.created", product)
    return product


@route("DELETE /v1/products/{id}")
def delete_product(tx: Transaction, product: Obj) -> Obj:
    if any(tx.select("price", product=product["id"])):
        raise ApiError("This product cannot be deleted because it has one or more user-created prices.")
    emit(tx, "product.deleted", product)
    return remove(product)


@route("POST /v1/prices")
def create_price(tx: Transaction) -> Obj:
    return new_price(tx, tx.params)


def new_price(tx: Transaction, given: Params, id: str | None = None) -> Obj:
    if given.get("product_data"):
        product = _new_product(tx, given["product_data"])
    elif given.get("product"):
        product = tx.get("product", given["product"], "product")
    else:
        raise Invalid(
            "You must specify either `product` or `product_data` when creating a price.",
            code="parameter_missing",
        )
    price = tx.new("price", {"billing_scheme": "per_unit", "tax_behavior": "unspecified"} | given, id=id)
    price |= {"product": product["id"], "currency": checked_currency(given["currency"]), "type": "one_time"}
    if price["unit_amount"] is not None:
        price["unit_amount_decimal"] = str(at_least(0, price["unit_amount"], "unit_amount"))
    elif price["unit_amount_decimal"] is not None:
        exact = decimal(price["unit_amount_decimal"], "unit_amount_decimal")
        price["unit_amount"] = int(exact) if exact == int(exact) else None
    elif not pick(given, "tiers custom_unit_amount"):
        raise missing("unit_amount")
    if recurring := price["recurring"]:
        price |= {
            "type": "recurring",
            "recurring": {"interval_count": 1, "usage_type": "licensed"} | recurring,
        }
        _mirror_as_plan(tx, price)
    _claim_lookup_key(tx, price, given)
    emit(tx, "price.created", price)
    return price


def _mirror_as_plan(tx: Transaction, price: Obj) -> None:
    """Every recurring price is also a plan, the older name for one."""
    shared = pick(price, "active billing_scheme currency metadata nickname product") | price["recurring"]
    tx.new(
        "plan",
        shared,
        id=price["id"],
        amount=price["unit_amount"],
        amount_decimal=price["unit_amount_decimal"],
    )


def _claim_lookup_key(tx: Transaction, price: Obj, given: Params) -> None:
    for other in list(tx.select("price", lookup_key=given["lookup_key"])) if given.get("lookup_key") else ():
        if other is not price:
            if not given.get("transfer_lookup_key"):
                raise ApiError(f"A price (`{other['id']}`) already uses that lookup key.", param="lookup_key")
            other["lookup_key"] = None


@route("POST /v1/prices/{price}")
def update_price(tx: Transaction, price: Obj) -> Obj:
    assign(price, tx.params)
    _claim_lookup_key(tx, price, tx.params)
    emit(tx, "price.updated", price)
    return price


@route("POST /v1/plans")
def create_plan(tx: Transaction) -> Obj:
    params = tx.params
    given = omit(params, "product") | {
        "recurring": pick(params, "interval interval_count usage_type trial_period_days"),
        "unit_amount": params.get("amount"),
        "unit_amount_decimal": params.get("amount_decimal"),
    }
    product = params.get("product") or {"name": params.get("name")}
    given["product_data" if isinstance(product, dict) else "product"] = product
    price = new_price(tx, given, params.get("id") or tx.new_id("plan", 14))
    return tx.get("plan", price["id"])


@route("POST /v1/coupons")
def create_coupon(tx: Transaction) -> Obj:
    if not pick(tx.params, "amount_off percent_off"):
        raise Invalid("You must pass either `amount_off` or `percent_off`.", code="parameter_missing")
    coupon = tx.new("coupon", {"duration": "once"} | tx.params, id=tx.params.get("id"), valid=True)
    emit(tx, "coupon.created", coupon)
    return coupon


def price_for(tx: Transaction, item: Params, place: str) -> Obj:
    """The price that a line names or describes. `place` is the line's parameter, such as items[0]."""
    if data := item.get("price_data"):
        return new_price(tx, data | {"active": False})
    name = "plan" if item.get("plan") else "price"
    id = item.get(name) or (item.get("pricing") or {}).get("price")
    param = f"{place}[{name}]" if place else name
    if not id:
        raise missing(param)
    price = tx.get("price", id, param)
    if not price["active"]:
        raise ApiError("The price specified is inactive. This field only accepts active prices.", param=param)
    return price


def cost(price: Obj, quantity: int) -> int:
    if price["unit_amount_decimal"] is None or price["transform_quantity"]:
        raise Unsupported("billing by tiers, packages or an amount that the customer chooses")
    if (price["recurring"] or {}).get("usage_type") == "metered":
        return 0  # billed when the period ends
    return round(Decimal(price["unit_amount_decimal"]) * at_least(0, quantity, "quantity"))


def decimal(text: str, param: str) -> Decimal:
    try:
        if 0 <= (number := Decimal(text)) < 10**12:
            return number
    except InvalidOperation:
        pass
    raise Invalid(f"Invalid decimal: {text[:100]}", param=param)
