"""What lines come to, after discounts, credits and tax."""

from collections import Counter
from fractions import Fraction

from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import rounded
from retrytrap.twin.errors import ApiError
from retrytrap.twin.world import Obj, Transaction


def net(line: Obj) -> int:
    """The line's amount after discounts and credits, and before exclusive tax."""
    return int(line["amount"] - sum(credit["amount"] for credit in line["pretax_credit_amounts"]))


def apply_discounts(tx: Transaction, lines: list[Obj], shared: list[str]) -> None:
    """A line's own discounts come first. Each discount takes its share of what those before it have left."""
    for line in lines:
        line |= {"discount_amounts": [], "pretax_credit_amounts": []}
        for id in line["discounts"]:
            _spread(tx.linked(id), [line])
        line["subtotal"] = net(line)
    for id in shared:
        _spread(tx.linked(id), [line for line in lines if line["discountable"]])


def _spread(discount: Obj, lines: list[Obj]) -> None:
    coupon = discount["coupon"]
    if products := dig(coupon, "applies_to.products"):
        lines = [line for line in lines if line["price"] and line["price"]["product"] in products]
    bases = [max(net(line), 0) for line in lines]
    if coupon["percent_off"]:
        amounts = [rounded(base * Fraction(str(coupon["percent_off"])) / 100) for base in bases]
    else:
        amounts = _in_proportion(_amount_off(coupon, lines[0]["currency"]) if lines else 0, bases)
    for line, amount in zip(lines, amounts, strict=True):
        line["discount_amounts"].append({"amount": amount, "discount": discount["id"]})
        line["pretax_credit_amounts"].append(
            {"amount": amount, "discount": discount["id"], "type": "discount"}
        )


def _amount_off(coupon: Obj, currency: str) -> int:
    if coupon["currency"] == currency:
        return int(coupon["amount_off"])
    if coupon["currency_options"]:
        raise Unsupported("a coupon's other currencies")
    raise ApiError(
        f"A coupon in {coupon['currency']} cannot apply to an amount in {currency}.", param="coupon"
    )


def _in_proportion(amount: int, bases: list[int]) -> list[int]:
    whole = sum(bases)
    amount, parts = min(amount, whole), []
    for base in bases:
        parts.append(amount * base // whole if whole else 0)
        amount, whole = amount - parts[-1], whole - base
    return parts


def apply_tax(lines: list[Obj], default_rates: list[Obj], tax_exempt: str | None) -> None:
    """Sets each line's tax. `tax_exempt` is the customer's field of that name."""
    exempt = tax_exempt in ("exempt", "reverse")
    for line in lines:
        rates = [
            (rate, Fraction(str(rate["percentage"])) / 100) for rate in line["tax_rates"] or default_rates
        ]
        if exempt and any(rate["inclusive"] for rate, _ in rates):
            raise Unsupported("inclusive tax for a customer who is exempt")
        taxable = net(line) / Fraction(1 + sum(part for rate, part in rates if rate["inclusive"]))
        line["tax_amounts"] = [
            {
                "amount": 0 if exempt else rounded(taxable * part),
                "inclusive": rate["inclusive"],
                "tax_rate": rate["id"],
                "taxable_amount": 0 if exempt else rounded(taxable),
            }
            for rate, part in rates
        ]
        line["taxes"] = [_as_tax(each) for each in line["tax_amounts"]]
        line["amount_excluding_tax"] = line["amount"] - tax_of([line], inclusive=True)


def _as_tax(tax_amount: Obj) -> Obj:
    """The tax amount as API versions from basil on show it."""
    return tax_amount | {
        "tax_behavior": "inclusive" if tax_amount["inclusive"] else "exclusive",
        "tax_rate_details": {"tax_rate": tax_amount["tax_rate"]},
        "taxability_reason": "not_available",
        "type": "tax_rate_details",
    }


def tax_of(lines: list[Obj], *, inclusive: bool) -> int:
    return sum(
        tax["amount"] for line in lines for tax in line["tax_amounts"] if tax["inclusive"] == inclusive
    )


def total_of(lines: list[Obj]) -> int:
    return sum(map(net, lines)) + tax_of(lines, inclusive=False)


def sums(lines: list[Obj]) -> Obj:
    """An invoice's totals, of lines that have had their discounts and tax."""
    within, on_top = tax_of(lines, inclusive=True), tax_of(lines, inclusive=False)
    subtotal, taxes = sum(line["subtotal"] for line in lines), _merged(lines, "tax_amounts")
    total = total_of(lines)
    return {
        "subtotal": subtotal,
        "subtotal_excluding_tax": subtotal - within,
        "tax": within + on_top if taxes else None,
        "total": total,
        "total_discount_amounts": _merged(lines, "discount_amounts"),
        "total_excluding_tax": total - within - on_top,
        "total_pretax_credit_amounts": _merged(lines, "pretax_credit_amounts"),
        "total_tax_amounts": taxes,
        "total_taxes": [_as_tax(each) for each in taxes],
    }


def _merged(lines: list[Obj], field: str) -> list[Obj]:
    """One row for each discount, credit or tax rate."""
    rows: dict[tuple[tuple[str, object], ...], Counter[str]] = {}
    for row in (row for line in lines for row in line[field]):
        amounts = {name: value for name, value in row.items() if name.endswith("amount")}
        key = tuple((name, value) for name, value in row.items() if name not in amounts)
        rows.setdefault(key, Counter()).update(amounts)
    return [dict(key) | dict(amounts) for key, amounts in rows.items()]
