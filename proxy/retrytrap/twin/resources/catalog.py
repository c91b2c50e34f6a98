"""Products, prices and tax rates, and what a quantity of a price costs."""

from decimal import ROUND_HALF_UP, Decimal

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import at_least, checked_currency, checked_decimal
from retrytrap.twin.errors import ApiError, Invalid, missing
from retrytrap.twin.events import emit
from retrytrap.twin.params import omit, pick, present
from retrytrap.twin.periods import check_interval
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign, remove

_OF_A_PLAN = "active billing_scheme currency metadata nickname product tiers tiers_mode"


@route("POST /v1/products")
def create_product(tx: Transaction) -> Obj:
    product = _new_product(tx, tx.params)
    if data := tx.params.get("default_price_data"):
        product["default_price"] = new_price(tx, data | {"product": product["id"]})["id"]
    return product


def _new_product(tx: Transaction, given: Params, *, inline: bool = False) -> Obj:
    product = tx.new("product", {"type": "service"} | given, id=given.get("id"), updated=tx.now)
    return _published(tx, product, inline=inline)


def _published(tx: Transaction, obj: Obj, *, inline: bool) -> Obj:
    """Emits the object's `created` event, unless it was given inline. An inline one can be read, but is not listed."""
    if inline:
        obj |= {"active": False, "_unlisted": True}
    else:
        emit(tx, f"{obj['object']}.created", obj)
    return obj


@route("DELETE /v1/products/{id}")
def delete_product(tx: Transaction, product: Obj) -> Obj:
    if any(tx.select("price", product=product["id"])):
        raise ApiError("This product cannot be deleted because it has one or more user-created prices.")
    emit(tx, "product.deleted", product)
    return remove(product)


@route("POST /v1/products/{product}/features")
def attach_feature(tx: Transaction, product: Obj) -> Obj:
    feature = tx.required("entitlements.feature", "entitlement_feature")
    return tx.new("product_feature", entitlement_feature=snapshot(feature), _product=product["id"])


@route("POST /v1/prices")
def create_price(tx: Transaction) -> Obj:
    return new_price(tx, tx.params)


def new_price(tx: Transaction, given: Params, id: str | None = None, *, inline: bool = False) -> Obj:
    if given.get("product_data"):
        product = _new_product(tx, given["product_data"], inline=inline)
    elif given.get("product"):
        product = tx.get("product", given["product"], "product")
    else:
        raise Invalid(
            "You must specify either `product` or `product_data` when creating a price.",
            code="parameter_missing",
        )
    price = tx.new("price", {"billing_scheme": "per_unit", "tax_behavior": "unspecified"} | given, id=id)
    price |= {"product": product["id"], "currency": checked_currency(given["currency"]), "type": "one_time"}
    if price["tiers"] or price["billing_scheme"] == "tiered":
        _set_tiers(price)
    elif not (_set_amount(price, "unit_amount", signed=inline) or price["custom_unit_amount"]):
        raise missing("unit_amount")
    if package := price["transform_quantity"]:
        at_least(1, package["divide_by"], "transform_quantity[divide_by]")
    if recurring := price["recurring"]:
        check_interval(recurring, "recurring[interval_count]")
        recurring = {"interval_count": 1, "usage_type": "licensed"} | present(recurring)
        if recurring.get("meter"):
            tx.get("billing.meter", str(recurring["meter"]), "recurring[meter]")
        elif recurring["usage_type"] == "metered":
            recurring.setdefault("aggregate_usage", "sum")
        price |= {"type": "recurring", "recurring": recurring}
        _mirror_as_plan(tx, price, inline=inline)
    _claim_lookup_key(tx, price, given)
    return _published(tx, price, inline=inline)


def _set_amount(holder: Obj, name: str, *, signed: bool = False) -> bool:
    """Fills in the whole or the decimal spelling of an amount from the other. False if neither is there."""
    given = holder.get(f"{name}_decimal") if holder.get(name) is None else holder[name]
    if given is None:
        return False
    exact = checked_decimal(str(given), name)
    if exact < 0 and not signed:
        at_least(0, exact, name)
    holder |= {name: int(exact) if exact == int(exact) else None, f"{name}_decimal": str(given)}
    return True


def _set_tiers(price: Obj) -> None:
    for name in ("tiers", "tiers_mode"):
        if not price[name]:
            raise missing(name)
    price["billing_scheme"] = "tiered"
    for tier in price["tiers"]:
        tier["up_to"] = None if tier["up_to"] == "inf" else tier["up_to"]
        if not _set_amount(tier, "unit_amount") | _set_amount(tier, "flat_amount"):
            raise missing("tiers[unit_amount]")
    *bounds, last = (tier["up_to"] for tier in price["tiers"])
    if last is not None or None in bounds or bounds != sorted(set(bounds)):
        raise Invalid("Tiers must be in ascending order, and the last must be `inf`.", param="tiers")


def _mirror_as_plan(tx: Transaction, price: Obj, *, inline: bool) -> None:
    """Every recurring price is also a plan, the older name for one."""
    plan = tx.new(
        "plan",
        pick(price, _OF_A_PLAN) | price["recurring"],
        id=price["id"],
        amount=price["unit_amount"],
        amount_decimal=price["unit_amount_decimal"],
        transform_usage=price["transform_quantity"],
    )
    _published(tx, plan, inline=inline)


def _claim_lookup_key(tx: Transaction, price: Obj, given: Params) -> None:
    for other in list(tx.select("price", lookup_key=given["lookup_key"])) if given.get("lookup_key") else ():
        if other is not price:
            if not given.get("transfer_lookup_key"):
                raise ApiError(f"A price (`{other['id']}`) already uses that lookup key.", param="lookup_key")
            other["lookup_key"] = None


@route("POST /v1/prices/{price}", "POST /v1/plans/{plan}")
def update_price(tx: Transaction, price_or_plan: Obj) -> Obj:
    price = tx.get("price", price_or_plan["id"])
    tx.given("product")
    if "trial_period_days" in tx.params:
        price["recurring"]["trial_period_days"] = tx.params["trial_period_days"]
    for obj in filter(None, (price, tx.find("plan", price_or_plan["id"]))):
        assign(obj, tx.params)
        emit(tx, f"{obj['object']}.updated", obj)
    _claim_lookup_key(tx, price, tx.params)
    return price_or_plan


@route("POST /v1/plans")
def create_plan(tx: Transaction) -> Obj:
    params = tx.params
    recurring = pick(params, "aggregate_usage interval interval_count meter trial_period_days usage_type")
    given = omit(params, "product") | {
        "recurring": recurring,
        "transform_quantity": params.get("transform_usage"),
        "unit_amount": params.get("amount"),
        "unit_amount_decimal": params.get("amount_decimal"),
    }
    product = params.get("product") or {"name": params.get("name")}
    given["product_data" if isinstance(product, dict) else "product"] = product
    if tx.find("plan", params.get("id")):
        raise ApiError("Plan already exists.", code="resource_already_exists")
    price = new_price(tx, given, params.get("id") or tx.new_id("plan", 14))
    return tx.get("plan", price["id"])


@route("DELETE /v1/plans/{plan}")
def delete_plan(tx: Transaction, plan: Obj) -> Obj:
    for obj in (plan, tx.get("price", plan["id"])):
        emit(tx, f"{obj['object']}.deleted", remove(obj))
    return plan


@route("POST /v1/tax_rates")
def create_tax_rate(tx: Transaction) -> Obj:
    if not 0 <= tx.params["percentage"] <= 100:
        raise Invalid("A tax rate's percentage must be between 0 and 100.", param="percentage")
    rate = tx.new("tax_rate", tx.params, effective_percentage=tx.params["percentage"])
    return emit(tx, "tax_rate.created", rate)


def with_tax_rates(tx: Transaction, given: Params) -> Params:
    """The parameters, with whole tax rates for their ids, which is how objects show them."""
    return given | {
        name: [snapshot(tx.get("tax_rate", id, name)) for id in given[name] or ()]
        for name in ("tax_rates", "default_tax_rates")
        if name in given
    }


def price_for(tx: Transaction, item: Params, place: str) -> Obj:
    """The price that a line names or describes. `place` is the line's parameter, such as items[0]."""
    if data := item.get("price_data"):
        return new_price(tx, data, inline=True)
    name = "plan" if item.get("plan") else "price"
    id = item.get(name) or dig(item, "pricing.price")
    param = f"{place}[{name}]" if place else name
    if not id:
        raise missing(param)
    price = tx.get("price", id, param)
    if not price["active"] and "_unlisted" not in price:
        raise ApiError("The price specified is inactive. This field only accepts active prices.", param=param)
    return price


def priced_by(tx: Transaction, price: Obj) -> Obj:
    """The fields by which a line names its price, in every API version."""
    plan = tx.find("plan", price["id"], deleted=True)
    details = {"price": price["id"], "product": price["product"]}
    pricing = {"price_details": details, "unit_amount_decimal": price["unit_amount_decimal"]}
    return {"price": snapshot(price), "plan": plan and snapshot(plan), "pricing": pricing}


def is_metered(price: Obj) -> bool:
    return (price["recurring"] or {}).get("usage_type") == "metered"


def product_name(tx: Transaction, price: Obj) -> str:
    return str((tx.find("product", price["product"], deleted=True) or {}).get("name"))


def cost(price: Obj, quantity: int) -> int:
    at_least(0, quantity, "quantity")
    if package := price["transform_quantity"]:
        size = package["divide_by"]
        quantity = (quantity + size - 1 if package["round"] == "up" else quantity) // size
    if price["tiers"]:
        exact = _tiered_cost(price["tiers"], price["tiers_mode"], quantity)
    elif price["unit_amount_decimal"] is not None:
        exact = Decimal(price["unit_amount_decimal"]) * quantity
    elif preset := price["custom_unit_amount"].get("preset"):
        exact = Decimal(preset * quantity)
    else:
        raise Unsupported("an amount that the customer chooses")
    if abs(exact) >= 10**15:
        raise Invalid("The amount is too large.", code="amount_too_large", param="quantity")
    return int(exact.to_integral_value(ROUND_HALF_UP))


def _tiered_cost(tiers: list[Obj], mode: str, quantity: int) -> Decimal:
    """Graduated tiers each price their own units. By volume, the last tier reached prices them all."""
    total, below = Decimal(), 0
    for tier in tiers:
        flat, unit = (Decimal(tier.get(f"{name}_amount_decimal") or 0) for name in ("flat", "unit"))
        if tier["up_to"] is None or quantity <= tier["up_to"]:
            return flat + unit * quantity if mode == "volume" else total + flat + unit * (quantity - below)
        total, below = total + flat + unit * (tier["up_to"] - below), tier["up_to"]
    return total
