"""What a quantity of a price costs: by the unit, the package or the tier."""

from decimal import ROUND_HALF_UP, Decimal

from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import at_least
from retrytrap.twin.errors import Invalid
from retrytrap.twin.world import Obj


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
